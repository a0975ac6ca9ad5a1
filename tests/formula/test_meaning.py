"""Each part of a formula, and each key in new rows, is read as it was meant, or is refused."""

import datetime as dt

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from semireg import SemiregWarning, datasets, harmonic, llr, llsr, load
from semireg._formula import Reading, design_state, model_frame, restore_design, update_formula

N = 60


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 5, (N, 3)), columns=["y", "x", "z"])
    table = table.assign(g=list("abc") * 20, h=list("pq") * 30, n=rng.integers(3, 12, N))
    return table.assign(yes=rng.binomial(table.n, table.x / 6))


@pytest.mark.parametrize(
    ("options", "in_r"),
    [
        ("scale=10", [-0.3, -0.2, 0, 0.5]),
        ("center=5, scale=2", [-2, -1.5, -0.5, 2]),
        ("center=FALSE", [0.1714986, 0.3429972, 0.6859943, 1.5434873]),
        ("center=1", [0, 0.2013468, 0.6040404, 1.6107745]),
        ("scale=FALSE", [-3, -2, 0, 5]),
    ],
)
def test_scale_is_r_s(options, in_r):
    found = model_frame(f"y ~ scale(x, {options})", {"y": [1, 3, 2, 5], "x": [1, 2, 4, 9]})
    assert_allclose(found.x[:, 0], in_r, rtol=1e-6)
    assert_allclose(found.design.transform({"x": [9]})[0], [in_r[-1:]], rtol=1e-6)


@pytest.mark.parametrize("term", ["standardize(x, center=5)", "scale(x, center=z)"])
def test_an_option_that_cannot_be_honoured_is_refused(df, term):
    with pytest.raises(ValueError, match="True"):
        model_frame(f"y ~ {term}", df)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *{"2*k %% 7": 4, "(2*k) %% 7": 4, "18/k %% 7": 9, "2*k %% 7*3": 12}.items(),
        *{"3*k %% 7": 6, "(4*k) %% 7": 1, "4*k %% 7": 8, "2*k %% 5 %% 3": 2}.items(),
        *{"2*-k %% 7": 10, "2*k^2 %% 7": 8, "3*k %% 7*k %% 5": 24, "4*k % 7": 1}.items(),
    ],
)
def test_a_remainder_binds_as_in_r_and_python_s_as_in_python(text, value):
    found = model_frame(f"y ~ I({text})", {"y": [1, 2], "k": [9, 9]})
    assert found.x[0, 0] == value
    assert restore_design(design_state(found.design), {}).transform({"k": [9]})[0] == value


@pytest.mark.parametrize("left", ["y + z + n", "log(y) + log(z)", "y + sqrt(z) + 1", "(y + z + n)"])
def test_several_responses_are_refused(df, left):
    with pytest.raises(ValueError, match="one response"):
        model_frame(f"{left} ~ x", df)


@pytest.mark.parametrize("left", ["I(y + z + n)", "y + 1", "y - z", "(y + z) / 2", "y + 2 * z"])
def test_arithmetic_is_one_response(df, left):
    assert_allclose(model_frame(f"{left} ~ x", df).lower, df.eval(left.removeprefix("I")))


def test_a_few_numerals_among_words_are_levels(df):
    kinds = ["car", "truck"] * 27 + ["1", "2", "3"] * 2
    assert len(model_frame("y ~ t", df.assign(t=kinds)).design.levels["t"]) == 5
    for cells in (["1", "2", "3"] * 18 + ["car", "truck"] * 3, ["none"] * 54 + ["1", "2"] * 3):
        with pytest.raises(ValueError, match="numbers as text"):
            model_frame("y ~ t", df.assign(t=cells))


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_predictor_hidden_with_the_labels_is_refused(missing):
    meat = datasets.load_tecator()
    meat.loc[meat.index[60:], ["fat", "water", "protein"]] = np.nan
    with pytest.raises(ValueError, match=r"unlabeled rows alone.*Leave it out.* - water"):
        llsr("fat ~ .", meat, missing=missing)
    assert model_frame("fat ~ . - water - protein", meat, Reading(missing=missing)).kept.all()


def test_blank_rows_and_named_predictors_are_still_dropped(df):
    table = df[["y", "x", "z"]].reindex(range(2 * N))
    with pytest.warns(SemiregWarning, match="were dropped"):
        assert model_frame("y ~ .", table).kept.sum() == N
    assert model_frame("y ~ x + z", table.fillna({"x": 1})).kept.sum() == N


DAYS = pd.date_range("2020-01-07", periods=3)


@pytest.mark.parametrize(
    ("known", "second", "new"),
    [
        (DAYS, "2020-01-08", "2021-01-08"),
        (DAYS, dt.date(2020, 1, 8), dt.date(2021, 1, 8)),
        (DAYS, pd.Period("2020-01-08"), pd.Period("2021-01-08")),
        (DAYS.date, DAYS[1], pd.Timestamp("2020-01-08 12:00")),
        (DAYS.astype(str), DAYS[1], pd.Timestamp("2021-01-08")),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS[1], "new"),
        (pd.period_range("2020-01", periods=3, freq="M"), "2020-02-10", dt.date(2021, 1, 1)),
        ([6, 7, 8], "7.0", "9"),
        ([6, 7, 8], "007", "new"),
        (["006", "007", "008"], 7, 9),
        (["a", "\u00e9", "\u00fc"], "e\u0301", "b2"),
    ],
)
def test_a_key_of_another_type_finds_its_group(df, known, second, new):
    design = model_frame("y ~ (1 | key)", df.assign(key=list(known) * 20)).design
    assert [design.transform({"key": [key]})[0].item() for key in (second, new)] == [1, -1]


@pytest.mark.parametrize(
    ("known", "key"),
    [
        (DAYS, "01/08/2020"),
        (DAYS, 20200108),
        ([6, 7, 8], DAYS[0]),
        ([6, 7, 8], "site 7"),
        (["a", "b", "c"], 1),
        (["07", "007", "8"], 7),
        ([(0, 1), (0, 2), (1, 1)], 1),
    ],
)
def test_a_key_that_cannot_be_compared_is_refused(df, known, key):
    design = model_frame("y ~ (1 | key)", df.assign(key=list(known) * 20)).design
    with pytest.raises(ValueError, match=r"column 'key'.*same type"):
        design.transform({"key": [key]})


@pytest.mark.parametrize(
    "level",
    [
        lambda i: (np.int64(i), np.str_("a")),
        lambda i: (dt.datetime(2020, 1, 1 + i), np.float32(0.1)),
        lambda i: dt.datetime(2020, 1, 1 + i),
        lambda i: dt.timedelta(i),
    ],
)
def test_levels_of_any_type_keep_their_names_in_a_file(df, level, tmp_path):
    table = df.assign(t=pd.Series([level(i % 2) for i in range(N)], dtype=object))
    fit = llsr("y ~ linear(x + C(t))", table)
    fit.save(tmp_path / "fit.semireg")
    again = load(tmp_path / "fit.semireg")
    assert_frame_equal(again.coefficients, fit.coefficients)
    assert_allclose(again.predict(table), fit.fittedvalues)


def test_a_one_alone_is_the_mean(df):
    table = df.assign(y=df.y.head(40))
    fit = llsr("y ~ 1", table)
    assert_allclose(fit.coefficients.iloc[0, :2], [table.y.mean(), table.y.sem()])
    assert_allclose(fit.predict(df[["x"]]), table.y.mean())
    assert_allclose(llsr("y ~ linear(x)", table).update(". ~ 1").fittedvalues, table.y.mean())
    assert_allclose(llsr("n ~ 1", df, family="poisson").fittedvalues, df.n.mean())
    for estimator in llr, harmonic:
        assert_allclose(estimator("y ~ 1", df, h=1).predict(df), df.y.mean())


@pytest.mark.parametrize("terms", ["x", "g", "g * x", "g + h", "g:h", "x:g + h", "C(g, Sum) + x"])
def test_without_an_intercept_factors_are_coded_in_full(df, terms):
    found = model_frame(f"y ~ linear(0 + {terms})", df)
    expected = patsy.dmatrix(f"0 + {terms}", df, return_type="dataframe")
    assert set(found.design.columns) == set(expected)
    assert_array_equal(found.x, expected[list(found.design.columns)])
    assert not found.design.has_intercept
    assert not restore_design(design_state(found.design), {}).has_intercept
    assert update_formula(found.design, ". ~ . + linear(z)").startswith("y ~ 0 + ")
    assert "0" not in update_formula(found.design, ". ~ . + 1")


def test_a_share_with_its_trials_as_weights_is_cbind(df, tmp_path):
    table = df.assign(yes=df.yes.head(50)).eval("share = yes / n")
    fit = llsr("share ~ linear(x)", table, family="binomial", weights="n")
    counts = llsr("cbind(yes, n - yes) ~ linear(x)", table, family="binomial")
    some = table.dropna()
    glm = sm.GLM(
        np.c_[some.yes, some.n - some.yes], sm.add_constant(some.x), sm.families.Binomial()
    )
    assert_allclose(fit.coefficients.estimate, glm.fit().params, rtol=1e-6)
    fit.save(tmp_path / "fit.semireg")
    for one in fit, load(tmp_path / "fit.semireg"), fit.update(". ~ ."):
        assert_frame_equal(one.coefficients, counts.coefficients)
        assert_allclose([one.aic, one.loocv], [counts.aic, counts.loocv])
    assert_frame_equal(*(one.get_prediction(some).summary_frame() for one in (fit, counts)))
    assert "trials:" in str(fit.summary())
    with pytest.raises(ValueError, match="whole numbers"):
        llsr("share ~ x", table.round({"share": 1}), family="binomial", weights="n")
    with pytest.raises(ValueError, match="weights="):
        llsr("share ~ x", table, family="binomial")
