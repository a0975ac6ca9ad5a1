"""A family that is added from outside the package gets everything that the others have."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

from semireg import llsr, load
from semireg._families import FAMILIES, Family, Working


class Logistic(Family):
    """Logistic noise. Its one parameter, the spread, is estimated by the contract's default."""

    name, parameter_names, has_scale = "logistic", ("spread",), False

    def log_likelihoods(self, labels, eta, parameters):
        return labels.weights * stats.logistic.logpdf(labels.y, eta, parameters[0])

    def working(self, labels, eta, parameters):
        scores = np.tanh((labels.y - eta) / (2 * parameters[0])) / parameters[0]
        return Working(3 * parameters[0] ** 2 * scores, labels.weights / (3 * parameters[0] ** 2))

    def deviances(self, labels, eta, parameters):
        best = self.log_likelihoods(labels, labels.y, parameters)
        return 2 * (best - self.log_likelihoods(labels, eta, parameters))

    def cdf(self, y, eta, parameters, weights):
        return stats.logistic.cdf(y, eta, parameters[0])


class Uneven(Family):
    """Normal noise, whose log SD is a second linear predictor with the same terms."""

    name, parameter_names, has_scale = "uneven", (), False
    predictors, shares_terms = ("mean", "log SD"), True

    def start(self, labels, offset):
        return np.array([labels.y.mean(), np.log(labels.y.std())]), np.zeros(0)

    def log_likelihoods(self, labels, eta, parameters):
        return stats.norm.logpdf(labels.y, eta[:, 0], np.exp(eta[:, 1]))

    def working(self, labels, eta, parameters):
        misses, precision = labels.y - eta[:, 0], np.exp(-2 * eta[:, 1])
        weights = np.zeros((len(eta), 2, 2))
        weights[:, 0, 0], weights[:, 1, 1] = precision, 2
        return Working(np.column_stack([misses, (precision * misses**2 - 1) / 2]), weights)

    def deviances(self, labels, eta, parameters):
        return -2 * self.log_likelihoods(labels, eta, parameters)

    def cdf(self, y, eta, parameters, weights):
        return stats.norm.cdf(y, eta[..., 0], np.exp(eta[..., 1]))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    for family in (Logistic, Uneven):
        monkeypatch.setitem(FAMILIES, family.name, family)


def table(name):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"a": rng.uniform(-1, 1, 1200), "g": rng.integers(8, size=1200)})
    df["mean"] = np.sin(3 * df.a)
    if name == "logistic":
        df["truth"] = rng.logistic(df["mean"], 0.2)
    else:
        df["truth"] = rng.normal(df["mean"], np.exp(df.a - 1.5))
    return df.assign(y=df.truth[:200])


@pytest.mark.parametrize("name", ["logistic", "uneven"])
@pytest.mark.parametrize("terms", ["a", "s(a) + (1 | g)"])
def test_it_gets_a_summary_intervals_plots_and_saving(name, terms, tmp_path):
    df = table(name)
    fit = llsr(f"y ~ {terms}", df, family=name)
    assert f"{name} (identity)" in str(fit.summary())
    found = fit.get_prediction().summary_frame()
    assert df["mean"].between(found.mean_ci_lower, found.mean_ci_upper).mean() > 0.8
    for half in (df.a < 0, df.a > 0):
        assert 0.9 < df.truth.between(found.obs_ci_lower, found.obs_ci_upper)[half].mean() < 0.99
    plt.switch_backend("Agg")
    assert fit.plot("a").lines
    assert fit.plot_diagnostics().axes
    plt.close("all")
    fit.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").fittedvalues, fit.fittedvalues, atol=1e-6)


def test_two_linear_predictors_give_the_maximum_likelihood():
    df = table("uneven").dropna()

    def cost(b):
        return -stats.norm.logpdf(df.y, b[0] + b[1] * df.a, np.exp(b[2] + b[3] * df.a)).sum()

    best, fit = optimize.minimize(cost, np.zeros(4)), llsr("y ~ linear(a)", df, family="uneven")
    assert fit.llf == pytest.approx(-best.fun)
    weights = np.exp(-2 * (best.x[2] + best.x[3] * df.a))
    weighted = smf.wls("y ~ a", df, weights=weights).fit(cov_type="fixed scale")
    assert_allclose(fit.coefficients.estimate[:2], best.x[:2], rtol=1e-4)
    assert_allclose(fit.coefficients.std_error[:2], weighted.bse, rtol=1e-4)
    again = llsr("y ~ linear(a)", df.drop(7), family="uneven")
    assert df.y[7] - again.predict(df)[7] == pytest.approx(fit.loo_resid[7], abs=2e-3)
