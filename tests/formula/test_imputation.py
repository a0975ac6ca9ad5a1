"""missing="impute": unbiased effects, and honest predictions at the rows with gaps."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from semireg import UnavailableError, datasets, llr, llsr, load
from semireg._formula import Reading, model_frame

N = 60
IMPUTE = Reading(missing="impute")
FILL = Reading(missing="impute", single_fill=True)


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    a, b, noise = rng.uniform(1, 5, (3, N))
    return pd.DataFrame({"a": a, "b": b, "y": a + b + noise / 10, "g": list("pqqr") * 15})


@pytest.fixture
def gappy(df):
    return df.assign(a=df.a.mask(df.index % 5 == 0), g=df.g.mask(df.index == 3))


def related(rows=4000):
    rng = np.random.default_rng(1)
    a, b, noise = rng.normal(size=(3, rows))
    g = rng.choice(["p", "q"], rows)
    whole = pd.DataFrame({"y": noise, "a": a, "b": b, "g": g, "c": a - b + (g == "q") + noise / 9})
    return whole.assign(c=whole.c.mask(a > 0.5), b=whole.b.mask(rng.random(rows) < 0.2))


def test_a_single_fill_is_close_to_the_regression_on_what_a_row_has():
    frame = model_frame("y ~ c + a + b + g", related(), FILL)
    new = {"a": [1, 1], "b": [-0.5, None], "g": "q", "c": None}
    assert_allclose(frame.design.transform(new)[0][:, 0], [2.5, 2], atol=0.1)
    assert np.isfinite(frame.lower).all()


def test_the_draws_follow_the_conditional_distribution():
    design = model_frame("y ~ c + a + b + g", related(), IMPUTE).design
    new = {"a": [0, 0], "b": [None, 0], "g": ["q", None], "c": [None, 1]}
    ((rows, completed),) = design.completions(new)
    first, second = completed.loc[0], completed.loc[1]
    assert rows.tolist() == [0, 1]
    assert_allclose([first.c.mean(), first.c.std(), first.b.std()], [1, 1, 1], atol=0.2)
    assert first.c.corr(first.b) < -0.9
    assert (second.g == "q").mean() > 0.8


@pytest.mark.parametrize("reading", [IMPUTE, FILL])
def test_a_filled_row_depends_on_no_label_and_no_other_row(reading):
    data = related(500)
    frame = model_frame("y ~ c + a + b + g", data, reading)
    assert frame.kept.all()
    assert frame.imputed == {"b": data.b.isna().sum(), "c": data.c.isna().sum()}
    assert "imputed" in frame.notes[0]
    assert_array_equal(model_frame("y ~ c + a + b + g", data.assign(y=data.a), reading).x, frame.x)
    assert_allclose(frame.design.transform(data[5:9])[0], frame.x[5:9])


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("reading", [IMPUTE, FILL])
def test_imputed_values_suit_their_columns(df, dtype, reading):
    data = df.assign(
        g=df.g.astype(dtype),
        flag=(df.a > 2).astype("boolean"),
        k=df.a.round(),
        day=pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(df.b, "D"),
    )
    data.loc[[0, 7], ["a", "g", "flag", "k", "day"]] = None
    frame = model_frame("I(y - a) ~ g + flag + C(k) + k + log(a) + day", data, reading)
    assert frame.design.levels["k"] == [1, 2, 3, 4, 5]
    assert np.isinf(frame.lower[[0, 7]]).all()
    assert np.isinf(frame.design.bounds(data)[0][[0, 7]]).all()
    assert frame.design.transform(dict.fromkeys(frame.design.variables))[1].all()
    for _, completed in frame.design.completions(data):
        x = frame.design.transform(completed)[0]
        assert (x.min(axis=0) >= frame.x.min(axis=0)).all()
        assert (x.max(axis=0) <= frame.x.max(axis=0)).all()


def test_an_offset_and_an_empty_column_are_not_imputed(df):
    data = df.assign(b=df.b.mask(df.index < 2))
    assert model_frame("y ~ a + offset(b)", data, IMPUTE).kept.sum() == N - 2
    with pytest.raises(ValueError, match="'b' is missing in every row"):
        model_frame("y ~ a + b", df.assign(b=np.nan), IMPUTE)


def test_the_coefficients_are_those_of_the_complete_rows(gappy):
    formula = "y ~ linear(a + b + g)"
    fit = llsr(formula, gappy, missing="impute")
    assert (fit.nobs, fit.n_unlabeled, fit.n_dropped) == (47, 13, 0)
    assert "labels of those rows (13)" in " ".join(fit.summary().notes)
    assert_allclose(fit.coefficients, llsr(formula, gappy.dropna()).coefficients)


def test_the_prediction_at_a_gap_is_that_of_the_true_mixture():
    rng = np.random.default_rng(2)
    x, noise = rng.normal(size=(2, 3000))
    data = pd.DataFrame({"x": x, "y": 3 * x + noise})
    fit = llsr("y ~ linear(x)", data, missing="impute")
    (row,) = fit.get_prediction({"x": [None]}).summary_frame().itertuples()
    assert_allclose([row.mean, row.mean_se], [0, 3], atol=0.2)
    assert_allclose([row.mean_ci_lower, row.mean_ci_upper], stats.norm.interval(0.95, 0, 3), 0.1)
    assert_allclose([row.obs_ci_lower, row.obs_ci_upper], stats.norm.interval(0.95, 0, 3.16), 0.1)
    assert fit.draws({"x": [None]}, 400).to_numpy().std() == pytest.approx(3, rel=0.25)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ s(x) + g"])
def test_bands_hold_at_rows_with_gaps(formula):
    rng = np.random.default_rng(3)
    x = rng.lognormal(0, 0.7, 600)
    g = rng.random(600) < 0.3
    truth = 2 * np.log(x) + 2 * g
    data = pd.DataFrame({"x": x, "g": np.where(g, "b", "a"), "y": rng.normal(truth, 0.3)})
    data.loc[200:, "y"] = np.nan
    data = data.assign(x=data.x.mask(rng.random(600) < 0.3), g=data.g.mask(rng.random(600) < 0.3))
    band = llsr(formula, data, missing="impute").get_prediction().conf_int()
    holds = (band.lower <= truth) & (truth <= band.upper)
    assert holds[data.x.isna()].mean() > 0.9
    assert holds[data.g.isna()].mean() > 0.9


@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ a + g", "gaussian"), ("k ~ a", "poisson"), ("k ~ a", "ordinal")]
)
def test_every_kind_of_prediction_agrees(gappy, formula, family, tmp_path):
    data = gappy.assign(k=gappy.y // 3)
    fit = llsr(formula, data, missing="impute", family=family)
    fit.save(tmp_path / "fit")
    prediction = fit.get_prediction()
    for other in fit.predict(data), prediction.predicted_mean, load(tmp_path / "fit").predict(data):
        assert_allclose(other, fit.fittedvalues)
    assert_allclose(fit.predict(dd.from_pandas(data, 2)).compute(), fit.fittedvalues)
    assert_allclose(fit.augment(data)[".fitted"], fit.augment()[".fitted"])
    assert prediction.conf_int(obs=True).notna().all(axis=None)
    assert prediction.summary_frame().notna().all(axis=None)
    with pytest.raises(UnavailableError, match="every predictor"):
        prediction.conf_int(simultaneous=True)


def test_a_local_fit_imputes(gappy):
    fit = llr("y ~ g + b + a", gappy, h=2, missing="impute")
    assert list(fit.tidy().term) == ["g[T.q]", "g[T.r]", "b", "a"]
    assert fit.slopes().notna().all(axis=None)
    assert fit.plot("a", ax=Figure().subplots()).lines


@pytest.mark.parametrize("estimator", [llsr, llr])
def test_settings_repeat_a_fit_that_imputed(estimator):
    air = datasets.load_airquality()
    fit = estimator("ozone ~ temp + solar_r", air, missing="impute")
    again = estimator(fit.formula, air, **fit.settings)
    assert again.n_dropped == 0
    assert_allclose(again.fittedvalues, fit.fittedvalues)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_the_expected_error_counts_the_gaps(family):
    rng = np.random.default_rng(4)
    x, z, noise = rng.normal(size=(3, 2000))
    y = 3 * x + z + noise if family == "gaussian" else 1.0 * (3 * x + z + noise > 0)
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    data = data.assign(x=data.x.mask(rng.random(2000) < 0.4), y=data.y[:500])
    fit = llsr("y ~ linear(x + z)", data, missing="impute", family=family)
    errors = (fit.fittedvalues - y)[~fit.labeled]
    actual = np.sqrt(np.mean(errors**2)) if family == "gaussian" else np.mean(errors.abs() > 0.5)
    assert fit.expected_error == pytest.approx(actual, rel=0.15)
