"""Correlated random effects and ar1(), beside R and beside their covariances written out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

import semireg
from semireg import anova, llsr
from semireg._gam.terms.ar1_effects import Clock, SerialEffects

FOLDER = Path(__file__).parents[1] / "r_reference"
STORED = json.loads((FOLDER / "dependence.json").read_text())
FAMILIES = {"count": "poisson", "visit": "poisson", "cbind": "binomial"}


@pytest.fixture(scope="module")
def df():
    return pd.read_csv(FOLDER / "dependence.csv")


def series(seed, rho, count=200):
    rng = np.random.default_rng(seed)
    noise = lfilter([(1 - rho**2) ** 0.5], [1, -rho], rng.normal(size=count + 50))[50:]
    x = rng.normal(size=count)
    return pd.DataFrame({"t": range(count), "x": x, "y": x + noise, "g": np.arange(count) // 20})


def text(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("formula", STORED)
def test_it_agrees_with_lme4_glmmtmb_and_nlme(df, formula):
    theirs, fit = STORED[formula], llsr(formula, df, family=FAMILIES.get(formula[:5], "gaussian"))
    estimates, errors = fit.coefficients.estimate, np.array(theirs["std_error"])
    assert np.abs((estimates - theirs.get("restricted", theirs["estimate"])) / errors).max() < 0.01
    assert np.abs((estimates - theirs["estimate"]) / errors).max() < 0.15
    tolerance = 0.06 if "restricted" in theirs else 0.01
    assert_allclose(fit.coefficients.std_error, errors, tolerance)
    table = fit.covariance_parameters
    assert_allclose(table.estimate, theirs["parameters"], tolerance, 1e-3)
    assert (table.conf_low < table.estimate).all() & (table.estimate < table.conf_high).all()
    if "effects" in theirs:
        assert_allclose(fit.random_effects.estimate, theirs["effects"], atol=tolerance)
        assert_allclose(fit.random_effects.std_error, theirs["effect_errors"], tolerance)


@pytest.mark.parametrize("slope", ["year", "I(1e6 * t)", "I(1e7 - t / 50)"])
def test_correlated_effects_ignore_the_origin_and_units_of_the_slope(df, slope):
    table = df.assign(growth=df.growth.mask(df.g == "g01"))
    usual, moved = (llsr(f"growth ~ linear(t) + ({one} | g)", table) for one in ("t", slope))
    assert_allclose(moved.coefficients, usual.coefficients, 1e-4, 1e-6)
    assert_allclose(moved.get_prediction().se_mean, usual.get_prediction().se_mean, 1e-4)


def test_the_interval_of_an_sd_between_groups_is_that_of_the_analysis_of_variance():
    table = series(0, 0).eval("y = y - x + (g % 3) / 2")
    within, between = table.groupby("g").y.var().mean() / 20, table.groupby("g").y.mean().var()
    found = llsr("y ~ (1 | g)", table).covariance_parameters.iloc[0]
    assert_allclose(
        found**2, between * np.r_[1, 9 / stats.chi2.isf([0.025, 0.975], 9)] - within, 0.01
    )


def test_groups_of_few_0_1_labels_have_no_interval_for_their_sd():
    table = series(0, 0.9).eval("y = 1.0 * (y > x)")
    large, small = (
        llsr("y ~ (1 | g)", table.assign(g=table.t // size), family="binomial") for size in (20, 4)
    )
    assert large.covariance_parameters.notna().all(axis=None)
    with pytest.warns(semireg.SemiregWarning, match="under 8 0/1 labels for each effect"):
        assert small.covariance_parameters.conf_low.isna().all()


def test_slopes_that_do_not_vary_give_the_fit_of_the_intercepts(df):
    rng = np.random.default_rng(2)
    table = df.assign(y=pd.factorize(df.g)[0] % 5 + rng.normal(size=len(df)))
    fit, plain = (llsr(f"y ~ linear(x) + ({one} | g)", table) for one in ("x", "1"))
    assert_allclose(fit.coefficients.std_error, plain.coefficients.std_error, 0.15)
    assert fit.covariance_parameters.notna().all(axis=None)


def kriged(covariance, noise, x, y, known):
    """The best linear unbiased prediction of the mean at every row, and its standard error."""
    inverse = np.linalg.inv(covariance[np.ix_(known, known)] + noise * np.eye(known.sum()))
    gains, information = covariance[:, known] @ inverse, x[known].T @ inverse @ x[known]
    rest, slopes = x - gains @ x[known], np.linalg.solve(information, x[known].T @ inverse)
    variances = np.diag(
        covariance - gains @ covariance[known] + rest @ np.linalg.solve(information, rest.T)
    )
    return (gains + rest @ slopes) @ y[known], np.sqrt(variances)


@pytest.mark.parametrize(
    "formula",
    [
        "serial ~ ar1(t | g)",
        "negative ~ ar1(t | g)",
        "serial ~ ar1(uneven | g)",
        "slopes ~ (x | g)",
    ],
)
def test_unlabeled_rows_get_the_best_linear_prediction(df, formula):
    name, hidden = formula.split()[0], np.random.default_rng(0).random(len(df)) < 0.4
    known = np.asarray(~hidden & (df.g != "g02") & (df.t < 18))
    fit = llsr(f"{formula} + linear(x)", df.assign(**{name: df[name].where(known)}))
    x, same = np.c_[np.ones(len(df)), df.x], np.equal.outer(*[df.g.to_numpy()] * 2)
    table = fit.covariance_parameters.estimate
    if name == "slopes":
        a, b, rho, noise = table
        covariance = x @ np.array([[a * a, rho * a * b], [rho * a * b, b * b]]) @ x.T
    else:
        (sd, rho, noise), times = table, df["uneven" if "uneven" in formula else "t"].to_numpy()
        lag = float(table.index[1][1].strip("rho(lag )") or 1)
        covariance = sd**2 * rho ** (np.abs(times - times[:, None]) / lag)
    mean, error = kriged(covariance * same, noise**2, x, df[name].to_numpy(), known)
    assert_allclose(fit.fittedvalues, mean, atol=1e-3)
    assert_allclose(fit.get_prediction().se_mean, error, 1e-3)


@pytest.mark.parametrize("free", [0.8, -1.5])
def test_new_times_have_the_joint_covariance_of_the_process(free):
    knots, weights = np.array([[0, 3.0], [0, 4], [0, 30], [1, 9]]), np.exp([-0.5, -free])
    term = SerialEffects("", 0, 1, Clock(0.0, 1.0, True), knots).settled(weights)
    x = np.random.default_rng(0).integers([-1, 0], [2, 40], (90, 2)).astype(float)
    band, own = term.precision(weights), term.columns(x).toarray()
    precision = np.diag(band[0]) + np.diag(band[1, :-1], 1) + np.diag(band[1, :-1], -1)
    new = term.innovations(x, weights).toarray()
    same, gaps = np.equal.outer(x[:, 0], x[:, 0]), np.abs(x[:, 1] - x[:, 1:])
    expected = same * term.rho**gaps / weights[0]
    assert_allclose(own @ np.linalg.solve(precision, own.T) + new @ new.T, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("unit", "lag"), [("D", "rho"), ("W", "rho(lag 7)"), ("h", "rho(lag 0.04167)")]
)
def test_dates_and_the_order_of_the_rows_change_nothing(df, unit, lag):
    table = df.assign(day=pd.Timestamp("2024-03-01") + pd.to_timedelta(df.t, unit))
    usual = llsr("negative ~ linear(x) + ar1(t | g)", df)
    fit = llsr("negative ~ linear(x) + ar1(day | g)", table.sample(frac=1, random_state=0))
    assert_allclose(fit.covariance_parameters, usual.covariance_parameters, 1e-4)
    assert fit.covariance_parameters.index[1] == ("ar1(day | g)", lag)
    assert fit.random_effects.index[0][1].startswith("g01:2024-03-")


def test_a_repeated_time_shares_its_effect():
    table = series(0, 0.7).assign(t=lambda own: own.t // 2)
    parts = llsr("y ~ linear(x) + ar1(t)", table).predict(which="terms")["ar1(t)"]
    assert_allclose(parts[::2], parts[1::2])
    assert parts.std() > 0.3


@pytest.mark.parametrize("term", ["(x | g)", "ar1(t | g)", "ar1(t)"])
def test_without_its_random_terms_a_fit_is_its_coefficients(df, term, tmp_path):
    fit, new = llsr(f"nested ~ linear(x) + {term}", df), pd.DataFrame({"x": [0.0, 2]})
    own, found = fit.coefficients, fit.get_prediction(new, random=False).summary_frame()
    assert_allclose(fit.predict(df, random=False), own.estimate @ np.array([df.x**0, df.x]))
    columns = ["mean", "mean_se", "mean_ci_lower"]
    assert_allclose(
        found.loc[0, columns].tolist(), own.iloc[0][["estimate", "std_error", "conf_low"]], 1e-6
    )
    assert not found.extrapolated.any()
    fit.save(tmp_path / "fit", data=term == "ar1(t | g)")  # which has an effect for each label
    loaded, later = semireg.load(tmp_path / "fit"), df.assign(t=df.t + 2.5)
    assert_allclose(loaded.get_prediction(later).conf_int(), fit.get_prediction(later).conf_int())
    assert_allclose(loaded.covariance_parameters, fit.covariance_parameters)


def test_a_serial_term_is_no_part_of_the_slope_in_time():
    fit = llsr("y ~ linear(x + t) + ar1(t)", series(0, 0.6))
    assert_allclose(fit.slopes().t, fit.coefficients.estimate["t"])
    assert_allclose(fit.marginal_effects().std_error, fit.coefficients.std_error[1:])


def test_the_summary_and_plots_show_the_dependence(df):
    fit = llsr("serial ~ s(x) + (x | g) + ar1(t | g)", df)
    assert f"{fit.covariance_parameters.estimate['ar1(t | g)', 'rho']:.2f} 24 24" in text(fit)
    assert [ax.get_xlabel() for ax in fit.plot("(x | g)").axes] == [
        "(x | g): Intercept",
        "(x | g): x",
    ]
    assert fit.plot("ar1(t | g)").get_xlabel() == "t"
    assert fit.plot().get_xlabel() == "x"
    assert fit.plot_diagnostics().axes[-1].get_title() == "Autocorrelation"


def test_the_autocorrelation_drawn_is_that_of_the_residuals():
    fit = llsr("y ~ linear(x)", series(0, 0.6))
    bars = fit.plot_diagnostics().axes[-1].collections[-1].get_segments()
    assert_allclose(
        [one[1, 1] for one in bars[:3]], [fit.resid.autocorr(k) for k in (1, 2, 3)], atol=0.02
    )
    assert len(llsr("y ~ linear(x)", series(0, 0)).plot_diagnostics().axes) == 4


def test_anova_tests_slopes_and_serial_correlation(df):
    def p_value(table, left, *rights):
        return anova(*(llsr(f"{left} ~ {one}", table) for one in rights)).p_value.iloc[1]

    assert p_value(df, "slopes", "linear(x) + (1 | g)", "linear(x) + (x + f | g)") < 1e-4
    assert p_value(series(0, 0.5), "y", "linear(x)", "linear(x) + ar1(t)") < 1e-4
    assert p_value(series(0, 0), "y", "linear(x)", "linear(x) + ar1(t)") > 0.05
    fit = llsr("y ~ linear(x + t) + ar1(t)", table := series(1, 0.5))
    found = p_value(table, "y", "linear(x) + ar1(t)", "linear(x + t) + ar1(t)")
    assert found == pytest.approx(fit.coefficients.p_value["t"], abs=0.1)
    with pytest.raises(ValueError, match="only correlations"):
        p_value(df, "slopes", "linear(x) + (x || g)", "linear(x) + (x | g)")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(t + year | g)", "collinear"),
        ("ar1(t | t)", "follow another"),
        ("ar1(I(0 * t))", "follow another"),
    ],
)
def test_structures_that_the_rows_cannot_show_are_refused(df, right, message):
    with pytest.raises(ValueError, match=message):
        llsr(f"serial ~ linear(x) + {right}", df)


@pytest.mark.parametrize(
    ("right", "remedy"), [("s(t) + x", "add ar1(t)"), ("linear(x) + (1 | g)", "add ar1(t | g)")]
)
def test_serial_noise_gets_a_note_until_it_is_modelled(right, remedy):
    assert remedy in text(llsr(f"y ~ {right}", series(0, 0.5)))
    assert "alike" not in text(llsr(f"y ~ {right}", series(0, 0)))
    modelled = text(llsr(f"y ~ {right} + {remedy[4:]}", series(0, 0.5)))
    assert not any(words in modelled for words in ("alike", "passes through"))


@pytest.mark.parametrize("by", ["y", ["g", "y"], "x"])
def test_a_sorted_table_gets_no_such_note(by):
    table = series(0, 0).eval("y = y // 1").sort_values(by)
    assert "alike" not in text(llsr("y ~ linear(x)", table))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_gamma_fit_converges_where_the_serial_term_is_all_the_noise(seed):
    table = series(seed, 0.7)
    fit = llsr("exp(y / 2) ~ linear(x) + ar1(t)", table, family="gamma")
    logs = llsr("I(y / 2) ~ linear(x) + ar1(t)", table)
    assert_allclose(fit.variance_components, logs.variance_components, 0.05)
    assert_allclose(fit.coefficients.std_error, logs.coefficients.std_error, 0.05)


@pytest.mark.parametrize(
    ("left", "options", "reason"),
    [
        ("y", {"family": "student"}, "take up the outliers"),
        ("interval(y - 1, y + 1)", {}, "pass through them all"),
        ("y", {"cov_type": "HC3"}, "independent"),
    ],
)
def test_what_cannot_stand_beside_a_serial_term_says_why(left, options, reason):
    with pytest.raises(ValueError, match=reason):
        llsr(f"{left} ~ linear(x) + ar1(t)", series(0, 0.5), **options)


@pytest.mark.parametrize("others", ["", " + (1 | many)"])
def test_intervals_along_a_long_series_come_from_the_exact_information(others):
    table = series(0, 0.97, 300).assign(t=lambda own: own.t // 2)
    table["many"] = np.random.default_rng(0).permutation(300) % 200
    table["y"] += np.random.default_rng(1).normal(0, 0.5, 300) + table.many % 3
    found = llsr(f"y ~ linear(x) + ar1(t){others}", table).covariance_parameters
    (sd, rho, *rest), t, x = found.estimate, table.t.to_numpy(), np.c_[np.ones(300), table.x]
    serial, same = sd**2 * rho ** (gaps := np.abs(t - t[:, None])), np.eye(200)[table.many]
    parts = [one**2 * m for one, m in zip(rest[::-1], (np.eye(300), same @ same.T), strict=False)]
    inverse = np.linalg.inv(serial + sum(parts))
    inverse -= inverse @ x @ np.linalg.solve(x.T @ inverse @ x, x.T @ inverse)
    slopes = [2 * serial, serial * gaps * (1 - rho**2) / rho, *(2 * one for one in parts)]
    each = [inverse @ one for one in slopes]
    errors = np.diag(np.linalg.inv([[np.sum(a * b.T) / 2 for a in each] for b in each])) ** 0.5
    high = sd * np.exp(1.96 * errors[0]), np.tanh(np.arctanh(rho) + 1.96 * errors[1])
    assert_allclose(found.conf_high[:2], high, 1e-3)
