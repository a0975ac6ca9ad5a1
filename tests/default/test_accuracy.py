"""The fit with no settings. These are its promises, whichever candidates it happens to choose."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

from semireg import Metric, datasets, llr, llsr


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


@pytest.fixture(scope="module")
def sparse_signal():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.uniform(size=(200, 5))).add_prefix("x")
    truth = np.sin(6 * df.x2)
    df["y"] = (truth + rng.normal(0, 0.1, 200))[:60]
    return df, truth, llsr("y ~ .", df)


def test_it_learns_which_term_matters(sparse_signal):
    df, truth, fit = sparse_signal
    assert fit.relevance.sum() == pytest.approx(1)
    assert fit.relevance["x2"] > 0.8
    even = llr("y ~ .", df, scaling="standardize")
    assert_allclose(even.relevance, 0.2)
    assert rmse(fit.fittedvalues - truth) < 0.5 * rmse(even.fittedvalues - truth)


def test_it_is_a_linear_smoother_that_its_settings_repeat(sparse_signal):
    df, _, fit = sparse_signal
    assert_allclose(fit.smoother_matrix() @ df.y.dropna(), fit.fittedvalues, atol=1e-8)
    assert_allclose(llsr("y ~ .", df, **fit.settings).params, fit.params, atol=1e-10)
    assert fit.search.weight.sum() == pytest.approx(1)
    assert (fit.search.weight > 0).sum() == 1 + len(fit.settings.get("average", []))


def test_a_learned_metric_follows_its_columns_by_name(sparse_signal):
    df, _, fit = sparse_signal
    assert isinstance(fit.settings["scaling"], Metric)
    backwards = llsr("y ~ x4 + x3 + x2 + x1 + x0", df, **fit.settings)
    assert_allclose(backwards.fittedvalues, fit.fittedvalues, atol=1e-8)
    with pytest.raises(ValueError, match="learned for other columns.*x4"):
        llsr("y ~ . - x4", df, **fit.settings)


def test_its_slopes_follow_the_true_derivative(sparse_signal):
    df, _, fit = sparse_signal
    assert rmse(fit.params.x2 - 6 * np.cos(6 * df.x2)) < 0.5 * rmse(6 * np.cos(6 * df.x2))
    assert rmse(fit.params.drop(columns=["Intercept", "x2"]).to_numpy()) < 0.3


def test_the_local_search_tries_both_using_and_ignoring_the_unlabeled_rows(sparse_signal):
    gammas = llsr("y ~ .", sparse_signal[0], form="local").search.gamma
    assert gammas.min() == 0 < gammas.max()


def test_without_averaging_the_best_score_is_the_fit():
    fit = llsr("ozone ~ temp + wind", datasets.load_airquality(), average=False)
    assert "average" not in fit.settings
    assert fit.search.score[fit.search.weight == 1].item() == fit.search.score.min()


def test_unlabeled_rows_trace_a_spiral():
    df = datasets.make_spiral(700, 15)
    fit, labels_only = llsr("y ~ x1 + x2", df), llsr("y ~ x1 + x2", df.dropna())
    assert fit.settings["gamma"] > 0
    assert rmse(fit.fittedvalues - df.truth) < 0.7 * rmse(labels_only.predict(df) - df.truth)
    assert_allclose(llsr("y ~ x1 + x2", df, **fit.settings).fittedvalues, fit.fittedvalues)


def test_more_columns_than_labels():
    full = datasets.load_tecator()
    fit = llsr("fat ~ . - water - protein", datasets.hide_labels(full, "fat", 60))
    assert fit.params.shape == (215, 101)
    assert rmse((fit.fittedvalues - full.fat)[~fit.labeled]) < 0.35 * full.fat.std()
    assert max(map(len, str(fit.summary()).split("\n"))) == 78


@pytest.mark.parametrize("seed", range(4))
def test_extrapolation_is_tame(seed):
    df = datasets.make_gong(200, 40, seed=seed)
    fit, low, high = llsr("y ~ x", df), df.y.min(), df.y.max()
    assert fit.fittedvalues.between(2 * low - high, 2 * high - low).all()
    near = fit.predict({"x": [0.3, 1.7]})
    assert (abs(near - df.y.mean()) < high - low).all()
    far = fit.predict({"x": [5, 10, 15]})
    assert far[2] - far[1] == pytest.approx(far[1] - far[0])


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_the_band_widens_beyond_the_data_and_holds_the_trend(family):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"year": np.repeat(np.arange(2015, 2021), 20)})
    later = pd.DataFrame({"year": [2022, 2025, 2030, 2050]})
    trend, continued = (0.4 * (rows.year - 2018) for rows in (df, later))
    inverse_link, draw = {
        "gaussian": (lambda eta: eta, lambda mean: rng.normal(mean, 0.2)),
        "poisson": (np.exp, rng.poisson),
        "binomial": (special.expit, lambda mean: rng.binomial(1, mean)),
    }[family]
    fit = llsr("y ~ year", df.assign(y=draw(inverse_link(trend))), family=family)
    band = fit.get_prediction(later).conf_int()
    assert inverse_link(continued).between(band.lower, band.upper).all()
    assert fit.predict(later).is_monotonic_increasing
    assert (np.diff(band.upper - band.lower) > 0).all()


@pytest.mark.parametrize("labeled", [False, True])
def test_one_row_of_a_rare_level_is_no_outlier(labeled):
    rng = np.random.default_rng(0)
    x = np.r_[0.3, rng.uniform(size=79)]
    y = np.where((np.arange(80) + labeled) % 2, np.sin(5 * x) + rng.normal(0, 0.05, 80), np.nan)
    df = pd.DataFrame({"x": x, "y": y, "g": ["rare", *rng.choice(["a", "b"], 79)]})
    errors = llsr("y ~ x + g", df).fittedvalues - np.sin(5 * x)
    assert abs(errors[0]) < 0.2
    assert rmse(errors) < 0.1


def test_one_wild_unlabeled_value_is_remarked_and_leaves_the_other_rows_alone():
    air = datasets.load_airquality()
    clean = llsr("ozone ~ temp + wind", air)
    wild = clean.update(data=air.assign(wind=air.wind.mask(air.index == 4, 170)))
    assert "far beyond the labels' range, in wind (1)" in " ".join(wild.summary().notes)
    assert (wild.fittedvalues - clean.fittedvalues).drop(4).std() < 0.2 * air.ozone.std()
    widths = wild.get_prediction().conf_int().diff(axis=1).iloc[:, 1]
    assert widths[4] > 5 * widths.median()


@pytest.mark.parametrize("form", ["paper", "local"])
def test_a_local_fit_levels_off_and_its_band_holds_the_trend(form):
    year = np.repeat(np.arange(2015, 2021), 10)
    df = pd.DataFrame({"year": year, "y": np.random.default_rng(0).normal(3 * (year - 2015))})
    later = pd.DataFrame({"year": [2025, 2030, 2050]})
    band = llsr("y ~ year", df, form=form).get_prediction(later).conf_int()
    assert (3 * (later.year - 2015)).between(band.lower, band.upper).all()
    assert (np.diff(band.upper - band.lower) > 0).all()
