"""What a result reports, against its definition in terms of the smoother matrix or of refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal

from semireg import llr, llsr, wkr

FORMULA = "y ~ a + b"
CALLS = {
    "llsr": (llsr, {"h": 0.6, "gamma": 0.3}),
    "weighted llsr": (llsr, {"h": 0.6, "gamma": 0.3, "weights": "w"}),
    "graph": (llsr, {"neighbors": 12, "gamma": 2, "ridge": 0.05, "scaling": "standardize"}),
    "landmarks": (llsr, {"h": 0.6, "gamma": 0.3, "landmarks": 20}),
    "default": (llsr, {"weights": "w"}),
    "llr": (llr, {"h": 0.6}),
    "weighted llr": (llr, {"neighbors": 9, "ridge": 0.1, "kernel": "tricube", "weights": "w"}),
    "wkr": (wkr, {"h": 0.4}),
}


def table():
    """Shuffled labels on the index, two repeated points, and two rows that lack a predictor."""
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 100, 50), rng.uniform(-0.01, 0.01, 50)
    a[[2, 3]], b[[2, 3]] = a[0], b[0]
    y = 20 + 3 * np.sin(a / 20) + 100 * b + rng.normal(0, 0.3, 50)
    y[1::2], a[[10, 11]] = np.nan, np.nan
    columns = {"a": a, "b": b, "y": y, "w": rng.uniform(1, 4, 50)}
    return pd.DataFrame(columns, [f"r{i}" for i in rng.permutation(50)])


DF = table()
KNOWN = DF.dropna()


@pytest.fixture(scope="module", params=CALLS)
def fit(request):
    estimator, settings = CALLS[request.param]
    return estimator(FORMULA, DF, **settings)


def refit(fit, data):
    return {"llsr": llsr, "llr": llr, "wkr": wkr}[fit.method](FORMULA, data, **fit.settings)


def label_weights(fit):
    return (KNOWN.w / KNOWN.w.mean()).to_numpy() if "weights" in fit.settings else np.ones(24)


def test_everything_is_on_the_callers_index(fit):
    assert (fit.nobs, fit.n_unlabeled, fit.n_dropped) == (24, 24, 2)
    for by_row in (fit.fittedvalues, fit.labeled, fit.unreached, fit.params, fit.smoother_matrix()):
        assert_index_equal(by_row.index, DF.index)
    for by_label in (fit.resid, fit.loo_resid, fit.hat_diag, fit.smoother_matrix().T):
        assert_index_equal(by_label.index, KNOWN.index)
    assert fit.fittedvalues.isna().tolist() == DF.a.isna().tolist()
    assert fit.labeled.tolist() == DF.index.isin(KNOWN.index).tolist()


def test_predict_repeats_the_fitted_values(fit):
    assert_series_equal(fit.predict(DF.drop(columns=["y", "w"])), fit.fittedvalues, rtol=1e-12)
    assert_series_equal(fit.predict(), fit.fittedvalues)


def test_a_prediction_ignores_the_rest_of_its_batch(fit):
    new = pd.DataFrame({"a": [5, 50, 400], "b": [0, 0.004, -0.1]})
    assert_allclose([fit.predict(new[i : i + 1]).item() for i in range(3)], fit.predict(new))
    assert fit.predict(new[:0]).empty


def test_the_smoother_matrix_maps_any_labels_to_their_fit(fit):
    matrix = fit.smoother_matrix()
    assert_allclose(matrix @ KNOWN.y, fit.fittedvalues, rtol=0, atol=1e-8)
    other = DF.assign(y=DF.y * np.random.default_rng(1).normal(size=50))
    assert_allclose(matrix @ other.y[KNOWN.index], refit(fit, other).fittedvalues, atol=1e-8)
    assert_allclose(matrix.dropna().sum(axis=1), 1)


def test_statistics_follow_from_the_smoother_matrix(fit):
    hat, y, w = fit.smoother_matrix().loc[KNOWN.index].to_numpy(), KNOWN.y, label_weights(fit)
    white, n, resid = hat * np.sqrt(w[:, None] / w), len(y), y - hat @ y
    df_resid, squares = n - 2 * np.trace(hat) + np.trace(white.T @ white), w @ resid**2
    assert_allclose(fit.resid, resid, atol=1e-8)
    assert_allclose(fit.hat_diag, np.diag(hat), atol=1e-8)
    assert fit.edf == pytest.approx(np.trace(hat))
    assert fit.df_resid == pytest.approx(df_resid)
    assert fit.scale == pytest.approx(squares / df_resid)
    assert fit.gcv == pytest.approx(squares / n / (1 - np.trace(hat) / n) ** 2)
    assert fit.rsquared == pytest.approx(1 - squares / (w @ (y - np.average(y, weights=w)) ** 2))
    assert fit.loocv == pytest.approx(w @ fit.loo_resid**2 / n)


def test_params_start_with_the_fitted_value(fit):
    assert list(fit.params) == (["Intercept"] if fit.method == "wkr" else ["Intercept", "a", "b"])
    assert_allclose(fit.params.Intercept, fit.fittedvalues)


@pytest.mark.parametrize(("estimator", "settings"), [CALLS["llsr"], CALLS["llr"], (llsr, {})])
def test_slopes_are_in_the_predictors_units(estimator, settings):
    fit = estimator(FORMULA, DF.assign(y=0 * DF.y + 7 + 0.02 * DF.a - 300 * DF.b), **settings)
    assert_allclose(fit.params.dropna()[["a", "b"]], [[0.02, -300]] * 48, rtol=1e-6)


def test_settings_repeat_the_fit_without_a_search(fit):
    again = refit(fit, DF)
    assert_frame_equal(again.params, fit.params, rtol=1e-9)
    assert len(again.search) == 1
    assert "Settings tried" not in str(again.summary())


def test_cross_validation_hides_labels_and_keeps_their_rows(fit):
    held_out = fit.cross_validate(4, retune=False)
    assert held_out.fold.value_counts().tolist() == [6] * 4
    for _, fold in held_out.predicted.groupby(held_out.fold):
        hidden = DF.assign(y=DF.y.mask(DF.index.isin(fold.index)))
        assert_allclose(fold, refit(fit, hidden).fittedvalues[fold.index], rtol=0, atol=1e-8)
    assert_allclose(held_out.resid, KNOWN.y - held_out.predicted)
    assert held_out.rmse**2 == pytest.approx(label_weights(fit) @ held_out.resid**2 / 24)


def test_retuning_repeats_the_search_in_each_fold():
    settings = {"h": np.geomspace(0.2, 2, 15), "gamma": [0.01, 1]}
    fit = llsr(FORMULA, DF, **settings)
    held_out = fit.cross_validate(3)
    for _, fold in held_out.predicted.groupby(held_out.fold):
        hidden = DF.assign(y=DF.y.mask(DF.index.isin(fold.index)))
        assert_allclose(fold, llsr(FORMULA, hidden, **settings).fittedvalues[fold.index])
    assert held_out.retuned
    assert held_out.mse != pytest.approx(fit.cross_validate(3, retune=False).mse)


def test_folds_follow_the_seed():
    first, same, other = (llr(FORMULA, DF, h=1, seed=s).cross_validate(4).fold for s in (0, 0, 1))
    assert first.equals(same)
    assert not first.equals(other)


@pytest.mark.parametrize("folds", [1, 2.5, "all"])
def test_bad_folds(folds):
    with pytest.raises(ValueError, match="`folds`"):
        llr(FORMULA, DF, h=1).cross_validate(folds)


def test_changing_what_a_fit_returns_does_not_change_the_fit():
    fit = llsr(FORMULA, DF, h=[0.6, 1], gamma=0.3, scaling={"a": 30})
    for name in ("fittedvalues", "resid", "loo_resid", "hat_diag", "params"):
        before, given = getattr(fit, name).copy(), getattr(fit, name)
        given.iloc[:] = 0
        assert getattr(fit, name).equals(before)
    fit.settings["scaling"]["a"] = 1
    assert fit.settings["scaling"] == {"a": 30}


@pytest.mark.parametrize("estimator", [llsr, llr, wkr])
def test_the_callers_frame_is_neither_changed_nor_relied_on(estimator):
    df = table()
    fit = estimator("log(y) ~ standardize(a) + b", df, h="auto", weights="w")
    fit.predict(df), fit.summary(), fit.cross_validate(2)
    assert_frame_equal(df, DF)
    later = estimator(FORMULA, df, h=1)
    df.iloc[:, :] = 0.0
    assert_series_equal(later.fittedvalues, estimator(FORMULA, DF, h=1).fittedvalues)
