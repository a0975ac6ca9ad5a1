"""A new estimator is one file and one entry. Ridge regression, defined here, shows it."""

import pickle
from functools import cached_property

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from statsmodels.formula.api import ols

import semireg
from semireg._core.estimand import SmootherErrors
from semireg._core.estimator import Choice, Description, Estimator
from semireg._core.fit import Fit, SurfaceValues
from semireg._methods import METHODS
from semireg._model.call import Call, Method, Options
from semireg._result.result import estimate, model_of

FORMULA = "ozone ~ temp + wind"


def with_constant(x):
    return np.c_[np.ones(len(x)), x]


class Posterior(SmootherErrors):
    def __init__(self, covariance, df):
        super().__init__(df)
        self.covariance = covariance

    def variance(self, rows):
        return ((rows @ self.covariance) * rows).sum(axis=-1)

    def of_values(self, x):
        return self.variance(with_constant(x))

    def of_differences(self, a, b):
        return self.variance(with_constant(a) - with_constant(b))

    def of_sum(self, x, coefficients):
        return self.variance(coefficients @ with_constant(x))


class RidgeFit(Fit):
    def __init__(self, sample, penalty):
        super().__init__(sample, {"penalty": penalty})
        self.rows = with_constant(sample.x[sample.labeled])
        ridge = np.diag([0, *[penalty] * sample.x.shape[1]])
        self.inverse = np.linalg.inv(self.rows.T @ self.rows + ridge)
        self.coefficients = self.inverse @ self.rows.T @ sample.y

    def surface(self, x, slopes):
        gradient = np.tile(self.coefficients[1:], (len(x), 1)) if slopes else None
        return SurfaceValues(with_constant(x) @ self.coefficients, np.zeros(len(x), bool), gradient)

    def bind(self, y):
        return lambda x: with_constant(x) @ self.inverse @ self.rows.T @ y

    def coordinates(self, x):
        return x / self.sample.x.std(axis=0)

    @cached_property
    def leverage(self):
        return ((self.rows @ self.inverse) * self.rows).sum(axis=1)

    @cached_property
    def loo_residuals(self):
        return self.sample.residuals(self.at_labels) / (1 - self.leverage)

    @cached_property
    def residual_df(self):
        return ((np.eye(len(self.rows)) - self.rows @ self.inverse @ self.rows.T) ** 2).sum()

    @cached_property
    def relevance(self):
        sizes = np.abs(self.coefficients[1:]) * self.sample.x.std(axis=0)
        return sizes / sizes.sum()

    @cached_property
    def errors(self):
        residuals = self.sample.residuals(self.at_labels)
        return Posterior(self.inverse * (residuals @ residuals) / self.residual_df, self.error_df)


class Ridge(Estimator):
    label = "Ridge"

    def __init__(self, arguments):
        self.is_fixed = arguments["penalty"] is not None
        self.penalties = (arguments["penalty"],) if self.is_fixed else (1.0, 100.0, 1e6)

    def choose(self, sample, progress=False):
        scores = {one: np.mean(RidgeFit(sample, one).loo_residuals ** 2) for one in self.penalties}
        return Choice(min(scores, key=scores.get), candidates=self.penalties)

    def fit(self, sample, settings):
        return RidgeFit(sample, settings)

    def describe(self, fit, choice):
        facts = [("Penalty:", f"{choice.settings:g}")]
        return Description(
            "Ridge Regression", "none", f"penalty={choice.settings:g}", fit.settings, facts
        )

    def state(self, fit, choice):
        return {"penalty": choice.settings}

    def restore(self, sample, state):
        return Choice(state["penalty"]), RidgeFit(sample, state["penalty"])


def ridge(
    formula,
    data,
    *,
    penalty=None,
    scaling=None,
    search="auto",
    weights=None,
    groups=None,
    missing="drop",
    seed=0,
    progress=None,
):
    arguments = {"penalty": penalty, "scaling": scaling, "search": search}
    return estimate(
        Call(RIDGE, formula, arguments, Options(weights, None, missing, seed, progress)), data
    )


RIDGE = Method(ridge, Ridge)


@pytest.fixture
def air(monkeypatch):
    monkeypatch.setitem(METHODS, "ridge", RIDGE)
    return semireg.datasets.load_airquality()


def test_without_a_penalty_its_answers_are_those_of_least_squares(air):
    fit, peer = ridge(FORMULA, air, penalty=0), ols(FORMULA, air).fit()
    assert_allclose(fit.fittedvalues, peer.predict(air))
    assert_allclose([fit.edf, fit.scale, fit.rsquared], [3, peer.scale, peer.rsquared])
    assert_allclose(fit.cross_validate("loo").resid, peer.get_influence().resid_press)
    assert_allclose(fit.smoother_matrix() @ air.ozone.dropna(), fit.fittedvalues)
    assert_allclose(fit.get_prediction().se_mean, peer.get_prediction(air).se_mean)
    effects = fit.marginal_effects().loc[["temp", "wind"]]
    assert_allclose(effects[["estimate", "std_error"]], np.c_[peer.params, peer.bse][1:])
    assert_allclose(fit.slopes().wind_se, peer.bse.wind)


def test_it_is_summarised_drawn_updated_saved_and_pickled(air, tmp_path):
    fit = ridge(FORMULA, air)
    assert "Ridge Regression" in str(fit.summary())
    assert "Penalty:" in str(fit.summary())
    assert "band" in {one.get_gid() for one in fit.plot("wind", ax=Figure().subplots()).collections}
    assert fit.update(penalty=1e12).edf == pytest.approx(1, abs=1e-6)
    fit.save(tmp_path / "fit")
    for again in (semireg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(again.summary()) == str(fit.summary())


def test_it_is_compared_and_evaluated(air):
    methods = {"tuned": "ridge", "flat": (ridge, {"penalty": 1e12})}
    verdicts = semireg.compare(FORMULA, air, methods=methods).to_frame().verdict
    assert verdicts.to_dict() == {"tuned": "best", "flat": "worse"}
    scores = semireg.evaluate(FORMULA, air, n_labeled=20, methods="ridge").scores
    assert (scores.opt <= scores.rmse).all()


@pytest.mark.parametrize("method", METHODS.values(), ids=list(METHODS))
def test_every_function_passes_on_each_of_its_keywords(method, air):
    fit = method.function("ozone ~ temp", air.head(20))
    assert model_of(fit).call.keywords == method.keywords({})
