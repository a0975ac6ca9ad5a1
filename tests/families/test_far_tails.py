"""Labels far in a tail, and other inputs on which a clipped likelihood goes wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.genmod import families

from semireg import SemiregWarning, llsr
from semireg._inference.goodness import deviance_explained
from semireg._result.result import model_of


def maximum(log_likelihood, start=(0, 1)):
    options = {"xatol": 1e-7, "fatol": 1e-10}
    return optimize.minimize(
        lambda beta: -log_likelihood(*beta).sum(), start, method="Nelder-Mead", options=options
    ).x


@pytest.mark.parametrize(
    ("link", "log_cdf", "far"),
    [
        (families.links.Logit(), special.log_expit, 20),
        (families.links.Probit(), special.log_ndtr, 10),
    ],
    ids=["logit", "probit"],
)
def test_a_binary_label_far_in_the_wrong_tail_counts(link, log_cdf, far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    x, y = np.r_[x, far], np.r_[rng.binomial(1, special.expit(3 * x)), 0]
    fit = llsr("y ~ linear(x)", pd.DataFrame({"x": x, "y": y}), family=families.Binomial(link))
    expected = maximum(lambda a, b: log_cdf((2 * y - 1) * (a + b * x)))
    assert_allclose(fit.coefficients.estimate, expected, atol=1e-5)


def test_gamma_labels_of_a_tiny_shape_give_the_maximum_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = rng.gamma(0.03, np.exp(1.5 + 0.8 * x) / 0.03)
    fit = llsr("y ~ linear(x)", pd.DataFrame({"x": x, "y": y}), family="gamma")
    assert_allclose(fit.coefficients.estimate, [0.408, 0.440], atol=5e-4)


def wave(rows=150, noise=0.1):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.uniform(size=(rows, 2)), columns=["x", "z"])
    return df.assign(truth=np.sin(6 * df.x), y=np.sin(6 * df.x) + rng.normal(0, noise, rows))


@pytest.mark.parametrize("terms", ["s(x)", "x", "x + z"])
def test_a_remote_bound_is_as_good_as_an_open_one(terms):
    df = wave()
    df["lo"] = df.y.clip(upper=0.8)
    errors = []
    for bound in (np.inf, 999999, 1e30):
        fit = llsr(f"interval(lo, hi) ~ {terms}", df.assign(hi=df.y.where(df.y < 0.8, bound)))
        errors.append(np.sqrt(np.mean((fit.fittedvalues - df.truth) ** 2)))
        assert fit.coefficients.std_error.notna().all()
    assert errors[1:] == pytest.approx([errors[0]] * 2, rel=0.05)
    assert errors[1] < 0.05


@pytest.mark.parametrize("terms", ["s(x)", "x", "x + z"])
@pytest.mark.parametrize("wild", [1e9, 1e15])
def test_student_resists_a_label_of_any_size(terms, wild):
    df = wave()
    df.loc[3, "y"] = wild
    fit = llsr(f"y ~ {terms}", df, family="student")
    assert np.sqrt(np.mean((fit.fittedvalues - df.truth) ** 2)) < 0.04


def shares(rows=40):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"x": rng.normal(size=rows), "n": rng.integers(5, 50, rows)})
    df["yes"] = rng.binomial(df.n, special.expit(df.x))
    return df.assign(no=df.n - df.yes, p=df.yes / df.n)


def test_a_statsmodels_family_that_was_used_before_is_as_good_as_new():
    df, used = shares(), families.Binomial()
    used.initialize(df[["yes", "no"]].to_numpy(), 1)
    old, new = (llsr("cbind(yes, no) ~ linear(x)", df, family=one) for one in (used, "binomial"))
    assert old.deviance == pytest.approx(new.deviance)


def test_a_share_with_its_trials_as_weights_is_cbind():
    df = shares()
    share = llsr("p ~ s(x)", df, family="binomial", weights="n")
    counts = llsr("cbind(yes, no) ~ s(x)", df, family="binomial")
    expected = counts.get_prediction(df).summary_frame()
    for new in (df, df[["x", "n"]]):
        pd.testing.assert_frame_equal(share.get_prediction(new).summary_frame(), expected)
    ends = (fit.get_prediction(df[["x"]]).conf_int(obs=True) for fit in (share, counts))
    assert_allclose(*ends)
    assert "p = 1" not in str(share.summary())
    assert "p of n trials" in str(share.summary())


def test_few_rows_of_many_trials_are_enough():
    df = pd.DataFrame({"x": [0, 1], "yes": [20, 60], "no": [80, 40]})
    fit = llsr("cbind(yes, no) ~ linear(x)", df, family="binomial")
    slope = fit.coefficients.loc["x"]
    assert slope.estimate == pytest.approx(np.log(6))
    assert slope.std_error == pytest.approx(np.sqrt(1 / 20 + 1 / 80 + 1 / 60 + 1 / 40))
    assert "1.79" in str(fit.summary())


def test_narrow_intervals_explain_the_deviance_of_exact_labels():
    df = wave(noise=0.6)
    exact = deviance_explained(model_of(llsr("y ~ s(x)", df)))
    for width in (1e-3, 0.1):
        fit = llsr("interval(lo, hi) ~ s(x)", df.assign(lo=df.y - width, hi=df.y + width))
        assert deviance_explained(model_of(fit)) == pytest.approx(exact, abs=0.01)


def test_tweedie_prediction_intervals_hold():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=1500)
    mean = np.exp(1 + 2 * x)
    df = pd.DataFrame({"x": x, "y": rng.gamma(rng.poisson(mean**0.5), mean**0.5)})
    fit = llsr("y ~ linear(x)", df[:500], family=families.Tweedie(var_power=1.5))
    ends = fit.get_prediction(df[500:]).conf_int(obs=True)
    assert 0.95 < df.y[500:].between(ends.lower, ends.upper).mean() < 0.985


def test_a_family_with_no_distribution_warns_of_its_intervals():
    df = wave().assign(y=lambda df: np.exp(df.y))
    fit = llsr("y ~ linear(x)", df, family=families.Tweedie(var_power=2.5))
    with pytest.warns(SemiregWarning, match="no distribution function"):
        table = fit.get_prediction().summary_frame()
    assert table.obs_ci_lower.isna().all()
    assert table.mean_ci_lower.notna().all()


@pytest.mark.parametrize("family", ["student", "gamma"])
def test_three_labels_have_a_summary(family):
    df = wave(20).assign(y=lambda df: np.exp(df.y[:3]))
    fit = llsr("y ~ s(x)", df, family=family)
    assert "separat" not in str(fit.summary())
    assert stats.spearmanr(fit.fittedvalues[:3], df.y[:3])[0] > 0
