"""The scikit-learn estimator."""

import inspect
import runpy
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from sklearn.utils.validation import check_is_fitted

import semireg.sklearn
from semireg import datasets, llsr
from semireg.sklearn import LLSRRegressor, labeled_scorer

AIR = datasets.load_airquality()
X, Y = AIR[["temp", "wind"]], AIR["ozone"]


def test_the_estimator_checks():
    model = LLSRRegressor(neighbors=12, gamma=0.1, ridge=0.01, scaling="standardize")
    check_estimator(model, on_skip=None)


def test_it_has_the_settings_of_llsr():
    own = {"formula", "dispersion", "data", "weights", "groups", "cov_type", "missing", "progress"}
    defaults = {k: p.default for k, p in inspect.signature(llsr).parameters.items() if k not in own}
    assert LLSRRegressor().get_params() == defaults


def test_it_is_llsr_and_scores_the_labeled_rows():
    model, fit = LLSRRegressor().fit(X.to_numpy(), Y), llsr("ozone ~ temp + wind", AIR)
    assert_allclose(model.predict(X.to_numpy()), fit.fittedvalues)
    expected = r2_score(Y.dropna(), fit.fittedvalues[fit.labeled])
    assert model.score(X.to_numpy(), Y) == pytest.approx(expected)


def test_weights_nullable_labels_and_awkward_names():
    table = X.set_axis(["y", "wind (mph)"], axis=1)
    model = LLSRRegressor(h=1, gamma=1).fit(table, Y.astype("Float64"), weights=AIR.month)
    fit = llsr("ozone ~ temp + wind", AIR, h=1, gamma=1, weights="month")
    assert_allclose(model.predict(table), fit.fittedvalues)


@pytest.mark.parametrize("scoring", [None, labeled_scorer("neg_root_mean_squared_error")])
def test_pipeline_and_grid_search(scoring):
    pipeline = make_pipeline(StandardScaler(), LLSRRegressor(gamma=0.1, scaling="none"))
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(pipeline, {"llsrregressor__h": [0.05, 1]}, scoring=scoring, cv=folds)
    assert np.isfinite(search.fit(X, Y).cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"llsrregressor__h": 1}
    assert search.best_estimator_[-1].result_.n_unlabeled == 37


def test_bad_targets():
    model = LLSRRegressor(h=1, gamma=1)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X, Y.fillna(np.inf))
    with pytest.raises(ValueError, match="no labeled row to score"):
        model.fit(X, Y).score(X, Y * np.nan)


def test_the_import_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r"semireg\[sklearn\]"):
        runpy.run_path(semireg.sklearn.__file__)


def quick():
    return LLSRRegressor(h=1, gamma=0)


def weighted_error(model, rows, weights):
    known = Y.iloc[rows].notna().to_numpy()
    misses = np.abs(model.predict(X.iloc[rows]) - Y.iloc[rows])
    return np.average(misses[known], weights=weights[rows][known])


def test_the_scorer_uses_the_weights_of_the_labeled_rows():
    weights, rows, model = np.arange(1.0, len(Y) + 1), np.arange(len(Y)), quick().fit(X, Y)
    scorer = labeled_scorer("neg_mean_absolute_error")
    for given in (weights, list(weights), X.temp * 0 + weights):
        score = scorer(model, X, Y, sample_weight=given)
        assert_allclose(-score, weighted_error(model, rows, weights))
    with pytest.raises(ValueError, match="inconsistent"):
        scorer(model, X, Y, sample_weight=weights[1:])


def test_weights_are_routed_to_the_scorer():
    weights, folds = np.arange(1.0, len(Y) + 1), list(KFold(3).split(X))
    with config_context(enable_metadata_routing=True):
        scorer = labeled_scorer("neg_mean_absolute_error").set_score_request(sample_weight=True)
        found = cross_validate(
            quick(), X, Y, cv=folds, scoring=scorer, params={"sample_weight": weights}
        )
        search = GridSearchCV(quick(), {"h": [1]}, cv=folds, scoring={"mae": scorer}, refit=False)
        search.fit(X, Y, sample_weight=weights)
    errors = [weighted_error(quick().fit(X.iloc[a], Y.iloc[a]), b, weights) for a, b in folds]
    assert_allclose(-found["test_score"], errors)
    assert_allclose(-search.cv_results_["mean_test_mae"], np.mean(errors))


@pytest.mark.parametrize("fitted_before", [False, True])
def test_a_fit_that_fails_leaves_the_model_unfitted(fitted_before):
    model = quick().fit(X, Y) if fitted_before else quick()
    with pytest.raises(ValueError, match="label"):
        model.fit(X, Y * np.nan)
    for use in (check_is_fitted, lambda model: model.predict(X)):
        with pytest.raises(NotFittedError):
            use(model)
