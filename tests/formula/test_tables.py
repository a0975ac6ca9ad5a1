"""Tables as people really have them, for training and for prediction."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from semireg._formula import Reading, as_frame, model_frame

NAN, INF = np.nan, np.inf
DAYS = pd.date_range("2020-01-01", periods=8)


@pytest.fixture
def df():
    columns = {
        "y": [1, 2, NAN, 4, NAN, 6, NAN, 8],
        "x": [0, 1, 2, 3, 4, NAN, 6, 10],
        "g": list("abcabcab"),
    }
    return pd.DataFrame(columns, index=list("stuvwxyz"))


def test_labeled_unlabeled_and_dropped_rows(df):
    frame = model_frame("y ~ x", df)
    assert_array_equal(frame.kept, df.x.notna())
    assert_array_equal(frame.lower, [1, 2, -INF, 4, -INF, -INF, 8])
    assert_array_equal(frame.upper, [1, 2, INF, 4, INF, INF, 8])
    assert frame.notes == ()
    assert model_frame("y ~ x", df.dropna()).kept.all()
    with pytest.raises(ValueError, match="'x' is missing in row 'x'"):
        model_frame("y ~ x", df, Reading(missing="raise"))


@pytest.mark.parametrize("gap", [None, NAN, pd.NA, "", "  "])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_gap_in_a_factor_is_never_a_level(df, gap, dtype):
    df["g"] = pd.Series(["a", "b", gap, "a", "b", "a", "b", "a"], df.index, dtype)
    frame = model_frame("y ~ g", df)
    assert (frame.kept.sum(), frame.design.levels) == (7, {"g": ["a", "b"]})


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"g": "category", "x": "float32"}),
        lambda d: d.assign(x=d.x.map(Decimal), y=d.y.astype(object).where(d.y.notna(), " ")),
        lambda d: d.set_axis(pd.MultiIndex.from_arrays([[1] * 8, [2] * 8])),
        lambda d: d.to_dict("list"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_storage_does_not_matter(df, convert):
    df = df.assign(day=DAYS, flag=[True, False, None, True] * 2, n=[4, 6, 4, None] * 2)
    formula = "y ~ x + g + day + flag + C(n)"
    expected, frame = model_frame(formula, df), model_frame(formula, convert(df))
    assert frame.design.columns == expected.design.columns
    assert frame.design.columns[-2:] == ("flag[T.True]", "C(n)[T.6]")
    assert frame.design.levels == {"g": ["a", "b"], "flag": [False, True], "n": [4, 6]}
    assert_array_equal(frame.x, expected.x)
    assert_array_equal(frame.lower, expected.lower)
    assert_array_equal(expected.design.transform(convert(df))[0], expected.x)


def test_responses_of_other_types(df):
    flags = model_frame("y ~ g", df.assign(y=[True, False, None, True] * 2))
    assert_array_equal(flags.upper, [1, 0, INF, 1] * 2)
    for words in (df.g, df.g.astype("category")):
        with pytest.raises(ValueError, match="response 'y' must be numeric"):
            model_frame("y ~ x", df.assign(y=words))
    assert_array_equal(model_frame("I(g == 'a') ~ x", df).lower, [1, 0, 0, 1, 0, 1, 0])


@pytest.mark.parametrize("formula", ["y ~ v", "y ~ log(v)", "y ~ I(v * 2)", "v ~ g"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5"], "'1,5'.*decimal"),
        (["1,200.5", "900"], "'1,200.5'.*thousands"),
        (["1", "?"], r"'\?'.*na_values"),
        ([1.5, "n/a"], "'n/a'.*na_values"),
        (["5%", "7%"], "'5%'.*symbols"),
        (["$5", "$7"], r"'\$5'"),
        (["0.7", "<0.5"], "'<0.5'.*interval"),
        (["1", "2"], "to_numeric"),
        (["2020-01-01", "2020-02-01"], "to_datetime"),
        (["31/01/2020", "1 Feb 2020"], "to_datetime"),
    ],
)
def test_numbers_and_dates_read_as_text(df, formula, values, message):
    with pytest.raises(ValueError, match=f"'v' holds.*{message}"):
        model_frame(formula, df.assign(v=values * 4))


def test_c_declares_a_factor():
    data = pd.DataFrame({"y": 1.0, "id": [f"p{i}" for i in range(300)], "zip": ["01", "02"] * 150})
    with pytest.raises(ValueError, match="'id' has 300 different.*- id"):
        model_frame("y ~ .", data)
    assert model_frame("y ~ C(id) + factor(zip)", data).x.shape == (300, 300)


@pytest.mark.parametrize(
    "dates",
    [
        *(DAYS.as_unit(unit) for unit in ("s", "ms", "ns")),
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        DAYS.date,
        DAYS.to_period("D"),
        pd.array(DAYS.date, dtype="date32[pyarrow]"),
    ],
)
def test_dates_are_days_since_1970(df, dates):
    frame = model_frame("y ~ day", df.assign(day=dates))
    assert_array_equal(frame.x[:, 0], 18262 + np.arange(8))
    assert frame.design.variable_kinds == {"day": "date"}
    ahead = 9 / 24 if getattr(dates, "tz", None) else 0  # a date is read on Tokyo's clock
    for later in (dt.date(2021, 1, 1), "2021-01-01", pd.Timestamp("2021")):
        assert_array_equal(frame.design.transform({"day": [later, None]})[0], [[18628 - ahead]])
    for unclear in (2021, "01/02/2021"):
        with pytest.raises(ValueError, match="'day' held dates"):
            frame.design.transform({"day": [unclear]})


def test_durations_and_times_of_day_are_days(df):
    data = df.assign(wait=pd.to_timedelta(range(8), "h"), at=[dt.time(h) for h in range(8)])
    assert_allclose(model_frame("y ~ wait + at", data).x.T * 24, [range(8)] * 2)


def test_ordered_categories_keep_their_order(df):
    df["g"] = pd.Categorical(df.g, ["c", "b", "a"], ordered=True)
    design = model_frame("y ~ g + I(g > 'c')", df).design
    assert design.levels == {"g": ["c", "b", "a"]}
    assert_array_equal(design.transform({"g": ["a"]})[0], [[0, 1, 1]])


@pytest.mark.parametrize(
    ("column", "note"),
    [
        (3.0, "Constant predictors carry no information: 'v'"),
        ("only", "Constant predictors.*'v"),
        (True, "Constant predictors.*'v"),
        (pd.Categorical(list("abababab"), list("abq")), "Unused levels of v.*'q'"),
        (list("abqaqbab"), "No labeled row.*v: 'q'"),
        (["a", "n/a"] * 4, "missing value: 'n/a'"),
    ],
)
def test_notes(df, column, note):
    assert pd.Series(model_frame("y ~ x + v", df.assign(v=column)).notes).str.contains(note).any()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.replace({"x": {3: INF, 4: -INF}}), "'x' is infinite in 2 rows.*'v'"),
        (lambda d: d.replace({"y": {4: INF}}), "'y' is infinite in row 'v'"),
        (lambda d: d.assign(y=None), "no labeled rows.*7 rows"),
        (lambda d: d.assign(x=NAN), "None of the 8 rows.*'x'"),
        (lambda d: d[:0], "empty.*0 rows"),
        (lambda d: d.rename(columns={"x": " x"}), "stray spaces"),
        (lambda d: d.rename(columns={"g": "x"}), "2 columns named 'x'"),
        (lambda d: d.set_index("x"), "reset_index"),
        (lambda d: pd.DataFrame({"y;x": ["1;2"]}), "sep=';'"),
        (lambda d: pd.concat({"top": d}, axis=1), "Flatten"),
        (lambda d: d.assign(x=[["a"]] * 8), "'x' holds lists"),
        (lambda d: d.assign(x=1j), "complex"),
    ],
)
def test_unusable_tables(df, spoil, message):
    with pytest.raises(ValueError, match=message):
        model_frame("y ~ x", spoil(df))


def test_arguments_of_the_wrong_kind(df):
    for data in (df.to_numpy(), df.x, "table.csv", None, pl.LazyFrame({"x": [1]})):
        with pytest.raises(TypeError, match="newdata must be"):
            as_frame(data, "newdata")
    with pytest.raises(TypeError, match="formula comes first"):
        model_frame(df, "y ~ x")
    with pytest.raises(TypeError, match="weights must be the name"):
        model_frame("y ~ x", df, Reading(weights=df.x))
    with pytest.raises(ValueError, match="'drop' or 'raise'"):
        model_frame("y ~ x", df, Reading(missing="omit"))


def test_weights(df):
    frame = model_frame("y ~ . - g", df.assign(w=df.y * 2), Reading(weights="w"))
    assert frame.design.variables == ("x",)
    assert_array_equal(frame.weights, [2, 4, 1, 8, 1, 1, 16])
    for bad in (0, -1, NAN, INF):
        with pytest.raises(ValueError, match="'w' must be positive.*row 't'"):
            model_frame("y ~ x", df.assign(w=[1, bad, *[1] * 6]), Reading(weights="w"))


def test_the_callers_frame_is_neither_changed_nor_shared(df):
    def spoil(values):
        values[:] = 1.0
        return values

    before = df.copy()
    frame = model_frame("y ~ spoil(x) + x", df)
    pd.testing.assert_frame_equal(df, before)
    df.loc[:, "x"] = 0.0
    pd.testing.assert_frame_equal(frame.data, before)
    assert_array_equal(frame.x[:, 1], before.x.dropna())


def test_new_rows_keep_their_order_and_labels(df):
    design = model_frame("y ~ x + g", df).design
    new = pd.DataFrame({"g": pd.Categorical(["b"] * 3), "x": [5, NAN, 7]}, index=[1, 1, 0])
    x, kept, index = design.transform(new)
    assert_array_equal(x, [[5, 1, 0], [7, 1, 0]])
    assert (list(kept), list(index)) == ([True, False, True], [1, 1, 0])
    assert design.transform(new[:0])[0].shape == (0, 3)
    assert design.transform({"x": None, "g": "a"})[0].shape == (0, 3)
    assert design.bounds(df[:0])[0].shape == (0,)


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": [1], "g": ["q"]}, "g has the unknown level 'q' in row 0.*'a', 'b', 'c'"),
        ({"g": ["a"]}, "no column 'x' in newdata"),
        ({"x": ["1,5"], "g": ["a"]}, "'x' held numbers.*'1,5'"),
        ({"x": [INF], "g": ["a"]}, "'x' is infinite"),
        ({"x": [-2], "g": ["a"]}, "undefined.*row 0, where x = -2"),
    ],
)
def test_unusable_new_rows(df, dtype, new, message):
    design = model_frame(
        "y ~ sqrt(x) + g", df.astype({"g": dtype}), Reading(namespace={"x": [1]})
    ).design
    with pytest.raises(ValueError, match=message):
        design.transform(new)
