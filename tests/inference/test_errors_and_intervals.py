"""Robust errors, degrees of freedom, intervals for new rows and back-transformed means."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

from semireg import UnavailableError, datasets, llr, llsr, load, lwr


def table(rows=120, seed=0, size=4):
    rng, own = np.random.default_rng(seed), np.arange(rows) // size
    x, noise = rng.uniform(-1, 1, rows), rng.normal(size=rows)
    level = rng.normal(size=rows)[own]
    found = pd.DataFrame({"x": x, "id": own, "treated": own % 2, "y": x + noise})
    found["uneven"], found["grouped"] = x + noise * (1.1 + x), x + level + 0.3 * noise
    found["n"], found["positive"] = rng.poisson(np.exp(1.5 + x)), np.exp(x + 0.7 * noise)
    found["clumped"] = rng.negative_binomial(2, 2 / (2 + np.exp(2 + x)))
    found["yes"] = rng.binomial(20, special.expit(x))
    return found.assign(no=20 - found.yes)


DF, NEW = table(), pd.DataFrame({"x": [-0.8, 0.1, 0.9], "treated": [0, 1, 1]})


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_robust_errors_are_those_of_statsmodels(kind):
    groups = {"groups": DF.id} if kind == "cluster" else None
    theirs = smf.ols("uneven ~ x + treated", DF).fit(cov_type=kind, cov_kwds=groups, use_t=True)
    formula = "uneven ~ linear(x) + linear(treated)"
    fit = llsr(formula, DF, cov_type=kind, groups="id" if groups else None)
    assert_allclose(fit.coefficients[["conf_low", "conf_high"]], theirs.conf_int(), rtol=1e-6)
    assert_allclose(fit.get_prediction(NEW).se_mean, theirs.get_prediction(NEW).se_mean, rtol=1e-6)
    assert fit.marginal_effects().std_error["x"] == pytest.approx(theirs.bse["x"], rel=1e-6)
    assert_allclose(fit.slopes(NEW).x_se, theirs.bse["x"], rtol=1e-6)


def test_robust_errors_of_a_count_are_those_of_a_glm():
    theirs = smf.glm("clumped ~ x", DF, family=sm.families.Poisson()).fit(cov_type="HC0")
    fit = llsr("clumped ~ linear(x)", DF, family="poisson", cov_type="HC0")
    assert_allclose(fit.coefficients.std_error, theirs.bse, rtol=1e-6)


def test_cov_type_follows_the_noise_and_stays_with_the_fit(tmp_path):
    fit = llsr("uneven ~ x", DF, cov_type="HC3")
    fit.save(tmp_path / "fit")
    errors = fit.get_prediction(NEW).se_mean
    assert errors[2] > 1.3 * errors[0]
    for again in (load(tmp_path / "fit"), fit.update(), llsr("uneven ~ x", DF, **fit.settings)):
        assert_allclose(again.get_prediction(NEW).se_mean, errors, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("y ~ x", {"cov_type": "HC4"}, "`cov_type`"),
        ("y ~ x", {"cov_type": "cluster"}, "needs `groups`"),
        ("y ~ x + (1 | id)", {"cov_type": "cluster"}, "Leave one of them out"),
        ("y ~ x", {"cov_type": "HC1", "h": 1}, "takes no `cov_type`"),
    ],
)
def test_a_cov_type_that_cannot_apply_is_refused(formula, arguments, message):
    with pytest.raises(ValueError, match=message):
        llsr(formula, DF, **arguments)


def test_a_balanced_effect_between_groups_has_the_t_test_of_their_means():
    df = table(48, size=8)
    theirs = smf.ols("grouped ~ treated", df.groupby("id").mean()).fit()
    fit = llsr("grouped ~ linear(treated) + (1 | id)", df)
    assert_allclose(fit.coefficients[["conf_low", "conf_high"]], theirs.conf_int(), rtol=5e-3)
    assert_allclose(fit.coefficients.p_value, theirs.pvalues, rtol=5e-3)


def test_a_local_fit_allows_for_groups_in_its_errors():
    df = table(200, size=20)
    theirs = smf.ols("grouped ~ treated", df.groupby("id").mean()).fit()
    fit = llr("grouped ~ x + treated", df, h=5, groups="id")
    assert 0.7 < fit.marginal_effects().std_error["treated"] / theirs.bse["treated"] < 1.4


def width(fit, new):
    return fit.get_prediction(new).conf_int(obs=True).diff(axis=1).upper


@pytest.mark.parametrize("rows", [12, 200])
def test_intervals_of_a_line_are_near_those_of_statsmodels(rows):
    ratios = []
    for seed in range(9):
        df = table(rows, seed)
        theirs = np.ptp(smf.ols("y ~ x", df).fit().get_prediction(NEW).conf_int(obs=True), axis=1)
        ratios.append(width(llsr("y ~ linear(x)", df), NEW) / theirs)
    assert np.median(np.abs(np.log(ratios))) < 0.01


def test_intervals_are_wide_for_a_new_group_and_narrow_for_a_known_one():
    fit = llsr("grouped ~ linear(x)", df := table(400), groups="id")
    assert_allclose(width(fit, NEW), 3.92 * (df.grouped - df.x).std(), rtol=0.1)
    assert_allclose(width(fit, NEW.assign(id=3)), 3.92 * 0.3 * 1.25**0.5, rtol=0.2)


@pytest.mark.parametrize("groups", [None, "chick"])
def test_intervals_follow_noise_that_grows_with_the_mean(groups):
    fit = llsr("weight ~ time + diet", chicks := datasets.load_chickweight(), groups=groups)
    widths = width(fit, chicks[["time", "diet"]]).groupby(chicks.time).mean()
    assert widths[0] < widths[21] / 4


@pytest.mark.parametrize("case", ["poisson", "negative_binomial", "binomial", "gamma", "student"])
def test_intervals_are_quantiles_of_simulated_labels(case):
    response = {"poisson": "n", "negative_binomial": "clumped", "gamma": "positive", "student": "y"}
    fit = llsr(f"{response.get(case, 'cbind(yes, no)')} ~ linear(x)", table(400), family=case)
    found, rng = fit.get_prediction(NEW), np.random.default_rng(0)
    mean = rng.normal(found.predicted_mean, found.se_mean, (200_000, 3))
    dispersion = np.r_[fit._model.fit.parameters, 1][0]
    draw = {
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(rng.gamma(1 / dispersion, mean * dispersion)),
        "binomial": lambda: rng.binomial(20, mean) / 20,
        "gamma": lambda: rng.gamma(1 / dispersion, mean * dispersion),
        "student": lambda: mean + dispersion**0.5 * rng.standard_t(4, mean.shape),
    }
    expected = np.quantile(draw[case](), [0.025, 0.975], axis=0, method="inverted_cdf").T
    assert_allclose(found.conf_int(obs=True), expected, rtol=0.04)


def test_intervals_of_a_binary_and_a_censored_response():
    binary = llsr("I(y > 1.3) ~ linear(x)", table(400), family="binomial")
    ends = binary.get_prediction({"x": [-3, 1, 6]}).conf_int(obs=True)
    assert ends.to_numpy().tolist() == [[0, 0], [0, 1], [1, 1]]
    df = table(2000).assign(lo=lambda one: one.y.where(one.y > 0), hi=lambda one: one.y.clip(0))
    fit = llsr("interval(lo, hi) ~ linear(x)", df)
    found = fit.get_prediction(NEW)
    latent = stats.norm(found.predicted_mean, np.sqrt(fit.scale + found.se_mean**2))
    assert_allclose(found.conf_int(obs=True).T, latent.interval(0.95), atol=0.005)


def test_the_simultaneous_band_of_a_long_line_is_scheffes():
    grid = {"x": np.tan(np.linspace(-1.55, 1.55, 200))}
    found = llsr("y ~ linear(x)", DF).get_prediction(grid)
    band = found.conf_int(simultaneous=True)
    reach = (band.upper - found.predicted_mean) / found.se_mean
    assert_allclose(reach, np.sqrt(2 * stats.f.isf(0.05, 2, 118)), rtol=0.03)
    assert found.summary_frame(simultaneous=True).mean_ci_upper.equals(band.upper)
    with pytest.raises(ValueError, match="`simultaneous`"):
        found.conf_int(obs=True, simultaneous=True)


@pytest.mark.parametrize("settings", [{}, {"h": 0.3, "gamma": 0}, {"groups": "id"}])
def test_a_simultaneous_band_is_between_the_pointwise_and_bonferronis(settings):
    fit = llsr("grouped ~ x", DF, **settings)
    found = fit.get_prediction({"x": np.linspace(-1, 1, 100)})
    upper = found.conf_int(simultaneous=True).upper
    assert (found.conf_int().upper <= upper + 1e-12).all()
    assert (upper < found.conf_int(alpha=0.002).upper).all()


@pytest.mark.parametrize(("name", "back"), [("log", np.exp), ("sqrt", lambda z: z.clip(0) ** 2)])
@pytest.mark.parametrize(("estimator", "settings"), [(llsr, {}), (llr, {"h": 1})])
def test_the_original_mean_is_the_literal_smearing_estimate(name, back, estimator, settings):
    fit = estimator(f"{name}(positive) ~ x", DF, **settings)
    new = pd.DataFrame({"x": [-2.5, -0.3, np.nan, 0.7, 2.9]})
    expected = back(fit.predict(new).to_numpy()[:, None] + fit.loo_resid.to_numpy()).mean(axis=1)
    assert_allclose(fit.predict(new, which="original"), expected, rtol=1e-5)


def test_the_original_mean_of_other_responses():
    assert_allclose((fit := llr("y ~ x", DF, h=1)).predict(which="original"), fit.fittedvalues)
    df = table(1500).assign(lo=lambda one: one.positive.where(one.positive > 0.6))
    df["hi"] = df.positive.clip(0.6)
    for fit in (
        llsr("interval(log(lo), log(hi)) ~ linear(x)", df),
        lwr("log(positive) ~ x", df.head(300), lam=0.3, loss="absolute"),
    ):
        assert_allclose(fit.predict(NEW, which="original"), np.exp(NEW.x + 0.49 / 2), rtol=0.2)
    with pytest.raises(UnavailableError, match="cannot undo"):
        llr("I(y ** 2) ~ x", DF, h=1).predict(which="original")


def test_the_original_mean_of_a_dask_table_is_that_of_pandas():
    dask = pytest.importorskip("dask.dataframe")
    fit = llr("log(positive) ~ x", DF, h=1)
    lazy = fit.predict(dask.from_pandas(DF, 3), which="original")
    assert_allclose(lazy.compute(), fit.predict(DF, which="original"))


@pytest.mark.parametrize("groups", [None, "id"])
def test_a_plot_can_have_a_simultaneous_band(groups):
    figure = pytest.importorskip("matplotlib.figure")
    fit, heights = llsr("grouped ~ s(x)", DF, groups=groups), []
    for simultaneous in (False, True):
        ax = fit.plot("x", simultaneous=simultaneous, ax=figure.Figure().subplots())
        band = next(one for one in ax.collections if one.get_gid() == "band")
        heights.append(band.get_datalim(ax.transData).height)
    assert heights[1] > heights[0]
