"""Columns as files give them: text that holds numbers or dates, time zones and odd types."""

import datetime as dt
import io
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from semireg import SemiregWarning, llr, llsr, load
from semireg._formula import Reading, model_frame
from semireg._saving.old_formats.formulas import released_frame

N = 60


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    a, b, noise = rng.uniform(1, 5, (3, N))
    return pd.DataFrame({"a": a, "b": b, "y": a + b + noise / 10, "g": list("pqqr") * 15})


def notes(formula, data, **options):
    return " ".join(model_frame(formula, data, Reading(**options)).notes)


def test_a_fit_with_groups_and_offsets_loads(df, tmp_path):
    fit = llsr("y ~ s(a) + (1 | g) + offset(log(b))", df)
    fit.save(tmp_path / "fit")
    assert load(tmp_path / "fit").predict(which="terms").equals(fit.predict(which="terms"))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_time_without_a_zone_is_on_the_training_clock(df, convert):
    data = df.assign(t=pd.date_range("2024-06-01", periods=N, freq="h", tz="America/Denver"))
    frame = model_frame("y ~ t", convert(data))
    noon = "2024-06-02 12:00"
    for times in (
        [noon, "2024-06-02T18:00Z", "2024-06-02 20:00+02:00"],
        [pd.Timestamp(noon)],
        [dt.datetime(2024, 6, 2, 12), pd.Timestamp("2024-06-02 18:00", tz="UTC")],
        [pd.Period(noon, "h")],
    ):
        assert_array_equal(frame.design.transform({"t": times})[0], frame.x[[36] * len(times)])
    assert_array_equal(frame.design.transform({"t": [dt.date(2024, 6, 2)]})[0], frame.x[[24]])
    for unclear in "2024-11-03 01:30", "2024-03-10 02:30":
        with pytest.raises(ValueError, match="'t'.*America/Denver.*not one instant"):
            frame.design.transform({"t": unclear})


def test_a_zone_that_the_training_rows_lacked(df):
    design = model_frame("y ~ t", df.assign(t=pd.date_range("2024-06-01", periods=N))).design
    for new in "2024-06-02 12:00-06:00", pd.Timestamp("2024-06-02", tz="Asia/Tokyo"):
        with pytest.raises(ValueError, match="'t' had no time zone"):
            design.transform({"t": new})
    with pytest.warns(SemiregWarning, match="taken to be in UTC"):
        design.transform({"t": "2024-06-02 12:00Z"})


@pytest.mark.parametrize(
    "form",
    [
        *("{} µg/m3", "USD {}", "${}k", "{} EUR", "R$ {},50", "₹{}", "{}°C", "{} mg kg-1"),
        *("{} beats per minute", "pH {}.5", "-{}.5 ‰", "approx. {}.0 m^2", "{}kg"),
    ],
)
def test_amounts_are_not_levels(df, form):
    cells = [form.format(100 + 37 * (i % 15)) for i in range(N)]
    with pytest.raises(ValueError, match="'v' holds numbers as text, such as '.*100.* row 0"):
        model_frame("y ~ v", df.assign(v=cells))


@pytest.mark.parametrize(
    "form",
    [
        *("%d%b%Y", "%d%b%y:%H:%M:%S", "%A, %B %d, %Y", "%a %d/%m/%Y", "%Y-%b-%d", "%d-%b"),
        *("%Y年%m月%d日", "%d de mayo de %Y", "%d. März %Y", "%m/%Y", "%Y%m%dT%H%M", "%I:%M %p"),
    ],
)
def test_dates_are_not_levels(df, form):
    days = pd.date_range("1973-05-01", periods=6, freq="755h").strftime(form)
    with pytest.raises(ValueError, match="'v' holds dates as text"):
        model_frame("y ~ v", df.assign(v=np.tile(days, 10)))


@pytest.mark.parametrize(
    "levels",
    [
        *([form.format(i) for i in range(1, 16)] for form in ("site {}", "P{:03}", "LOT {}")),
        [f"S{1000 + 97 * i}" for i in range(15)],
        [f"{5 * i}-{5 * i + 4}" for i in range(15)],
        [f"{grade}{stream}" for grade in range(1, 7) for stream in "ab"],
        ["1st", "2nd", "3rd"],
        ["Jan", "Feb", "Mar", "Apr", "May"],
        ["1. Married", "2. Separated"],
        ["Market 10", "Market 11", "decile10"],
        ["none", "trace", "heavy"],
        ["2020Q1", "2020Q2", "2020Q3"],
    ],
)
def test_ordinary_levels_pass_in_silence(df, levels):
    frame = model_frame("y ~ v", df.assign(v=np.resize(levels, N)))
    assert (len(frame.design.levels["v"]), frame.notes) == (len(levels), ())


def test_nearly_a_level_for_each_row_is_refused_but_still_loads(df):
    data = df[:16].assign(v=[*"abcdefghijklmn", "a", "b"])
    with pytest.raises(ValueError, match="'v' has 14 different values in 16 rows"):
        model_frame("y ~ v", data)
    assert released_frame("y ~ v + te(a, b)", data, Reading(namespace={})).x.shape == (16, 14)


@pytest.mark.parametrize("commas", [",", ",,"])
def test_rows_that_end_in_a_comma(df, commas):
    header, *lines = df.assign(c=df.a, d=1, e=2).drop(columns="g").to_csv(index=False).split()
    text = "\n".join([header, *(line + commas for line in lines)])
    for formula in "y ~ a", "e ~ a", "y ~ .":
        with pytest.raises(ValueError, match="index_col=False"):
            model_frame(formula, pd.read_csv(io.StringIO(text)))
    assert not notes("y ~ a", df.assign(remark=None).sort_values("a"))


@pytest.mark.parametrize("convert", [pd.DataFrame, lambda data: dd.from_pandas(data, 2)])
def test_a_dot_that_takes_in_a_mostly_empty_column(df, convert):
    data = df.assign(**{"my comment": ["wet", "dry", *[None] * 8] * 6})
    with pytest.warns(SemiregWarning, match="48 of the 60 rows.*- `my comment`"):
        llr("y ~ . - g", convert(data), h=2)
    assert "'my comment'" in notes("y ~ a + `my comment`", data)


def test_a_column_that_costs_the_labels(df):
    data = df.assign(y=df.y[:10], b=df.b[6:])
    with pytest.warns(SemiregWarning, match="6 of the 10 labeled rows.*- b"):
        model_frame("y ~ .", data)


@pytest.mark.parametrize("unit", ["kg", "µg/m3", "%", "-", "(m2)", "10^3/uL"])
@pytest.mark.parametrize("column", ["y", "a"])
def test_a_row_of_units_is_named(df, unit, column):
    data = df.astype({column: str})
    data.loc[0, column] = unit
    with pytest.raises(ValueError, match=rf"'{column}'.*in row 0.*skiprows=\[1\]"):
        model_frame("y ~ a", data)


@pytest.mark.parametrize(
    "word", ["ND", "n.d.", "BDL", "<LOD", "BLQ", "LLOQ", "not detected", "below LOD", "ND (0.5)"]
)
def test_labels_below_a_limit_are_sent_to_interval(df, word):
    with pytest.raises(ValueError, match=r"interval\(lo, hi\)") as caught:
        model_frame("y ~ a", df.assign(y=df.y.astype(str).mask(df.y < 5, word)))
    assert "na_values" not in str(caught.value)


@pytest.mark.parametrize("twin", ["Cafe\u0301", "Caf\u00e9\u200b", "\uff23af\u00e9"])
def test_levels_in_two_unicode_forms(df, twin):
    data = df.assign(g=["Caf\u00e9", twin, "Bar"] * 20)
    for formula in "y ~ g", "y ~ (1 | g)":
        with pytest.warns(SemiregWarning, match="Unicode form"):
            assert len(model_frame(formula, data).design.levels["g"]) == 2
    design = model_frame("y ~ g", data[data.g != twin]).design
    assert_array_equal(design.transform({"g": twin})[0], [[1]])


@pytest.mark.parametrize("factor", [1e160, -1e300, 1e-160])
def test_values_too_large_or_small_to_square(df, factor):
    for column in "a", "y":
        with pytest.raises(ValueError, match=f"'{column}' runs from.*units"):
            llr("y ~ a + b", df.assign(**{column: df[column] * factor}))
    scaled = model_frame("y ~ scale(a)", df.assign(a=df.a * abs(factor)))
    assert_allclose(scaled.x, model_frame("y ~ scale(a)", df).x)


@pytest.mark.parametrize(
    "formula", ["y ~ a + v", "y ~ a + C(v)", "y ~ I(a * (v == True))", "v ~ a"]
)
def test_dask_booleans_with_gaps(df, formula):
    data = df.assign(v=[True, False, None, True] * 15)
    table = dd.from_pandas(data, 3)
    ours, theirs = llr(formula, table, h=2), llr(formula, data, h=2)
    assert_allclose(ours.fittedvalues.compute(), theirs.fittedvalues)
    assert_allclose(ours.predict(data), theirs.fittedvalues)


@pytest.mark.parametrize("make", [Decimal, dt.timedelta, dt.time, lambda i: dt.date(2020, 1, i)])
def test_other_objects_that_dask_turns_into_text(df, make):
    data = df.assign(v=pd.Series([make(1), make(2), make(3)] * 20, dtype=object))
    with pytest.raises(ValueError, match="'v' holds.*Dask itself"):
        llr("y ~ v", dd.from_pandas(data, 2), h=2)


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_long_ids_with_a_null_stay_apart(make):
    table = make({"y": [1, 2, 3], "id": [2**60, 2**60 + 1, None], "__index_level_0__": [7, 5, 6]})
    frame = model_frame("y ~ C(id)", table)
    assert frame.design.levels == {"id": [2**60, 2**60 + 1]}
    assert (list(frame.data), list(frame.data.index)) == (["y", "id"], [7, 5, 6])


def test_polars_types_that_numpy_lacks(df):
    table = pl.from_pandas(df).with_columns(
        k=pl.int_range(N).cast(pl.Int128), e=pl.col("g").cast(pl.Enum(list("rqp")))
    )
    assert model_frame("y ~ e", table).design.levels == {"e": list("rqp")}
    assert_array_equal(model_frame("y ~ k", table).x[:, 0], range(N))


def test_arrow_keeps_its_index_and_the_order_of_a_dictionary(df):
    data = df.assign(g=pd.Categorical(df.g, list("rqp"), ordered=True)).set_axis(df.index * 2 + 5)
    table = pa.Table.from_pandas(data)
    for given in table, table.to_pandas(types_mapper=pd.ArrowDtype):
        frame = model_frame("y ~ g", given)
        assert frame.design.levels == {"g": list("rqp")}
        assert list(frame.data.index) == list(data.index)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_spline_with_ties_at_its_end_levels_off(df, sign):
    design = model_frame("y ~ bs(a, df=6)", df.assign(a=sign * df.a.clip(upper=3))).design
    at_end, beyond = design.transform({"a": [sign * 3, sign * 3.01]})[0]
    assert_array_equal(beyond, at_end)


def test_a_reference_level_that_no_row_has(df):
    data = df.assign(k=[1, 2, 3] * 20, g=pd.Categorical(df.g, list("opqr")))
    assert "base level is 1" in notes("y ~ C(k, Treatment(0))", data)
    assert "base level is 'q'" in notes("y ~ C(g, Treatment(1))", data)
    assert not notes("y ~ C(k, Treatment(2)) + C(g, Treatment(1))", data.assign(g=df.g))


@pytest.mark.parametrize("dtype", [">i4", ">f8", "float16"])
def test_unusual_number_formats_as_factors(df, dtype):
    data = df.assign(k=np.array([1, 2, 3] * 20, dtype=dtype), a=df.a.to_numpy().astype(">f8"))
    fit, plain = (llr("y ~ a + C(k)", d, h=2) for d in (data, df.assign(k=[1, 2, 3] * 20)))
    assert_allclose(fit.predict(data), plain.fittedvalues)
    assert_allclose(fit.tidy().estimate, plain.tidy().estimate)
    assert data.k.dtype == dtype
