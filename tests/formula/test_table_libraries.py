"""Tables in and out: polars, pyarrow, the broom verbs and update."""

import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal

import semireg
from semireg import datasets, llr, llsr, load

FORMULA = "ozone ~ temp + solar_r + half"


@pytest.fixture(scope="module")
def df():
    air = datasets.load_airquality()
    return air.assign(half=np.where(air.month < 7, "early", "late"))


@pytest.fixture(scope="module")
def fit(df):
    return llsr(FORMULA, df.set_axis(df.month), h=1, gamma=0.1)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_pyarrow(df, fit, convert, tmp_path):
    table = convert(df)
    other = llsr(FORMULA, table, h=1, gamma=0.1)
    assert str(other.summary()) == str(fit.summary())
    other.save(tmp_path / "fit")
    for values in (
        other.fittedvalues,
        fit.predict(table),
        fit.augment(table)[".fitted"],
        fit.update(data=table).fittedvalues,
        load(tmp_path / "fit").predict(table),
    ):
        assert_allclose(values, fit.fittedvalues)


def test_tidy(fit):
    table = fit.tidy()
    released = ["term", "estimate", "std_error", "conf_low", "conf_high"]
    assert list(table) == [*released, "statistic", "p_value"]
    assert len(table) == 3
    assert table.estimate.between(table.conf_low, table.conf_high, "neither").all()


def test_glance(fit):
    (row,) = fit.glance().to_dict("records")
    assert row.pop("sigma") == pytest.approx(fit.scale**0.5)
    assert row == {name: getattr(fit, name) for name in row}


def test_augment(df, fit):
    table = fit.augment()
    assert_frame_equal(table[df.columns], df.set_axis(df.month))
    assert_allclose(table[".resid"], table.ozone - table[".fitted"])
    assert_array_equal(table[".hat"][table[".labeled"]], fit.hat_diag)
    assert table[".loo_resid"].count() == fit.nobs


def test_augment_new_rows(df, fit):
    assert_allclose(fit.augment(df)[".resid"], fit.augment()[".resid"])
    bare = df[["temp", "solar_r", "half"]]
    assert list(fit.augment(bare)) == [*bare, ".fitted"]


def test_update_equals_the_call(df):
    fit = llr("ozone ~ temp", df, h=[0.3, 1])
    for updated, direct in [
        (fit.update("~ . + wind"), llr("ozone ~ temp + wind", df, h=[0.3, 1])),
        (fit.update("log(.) ~ ."), llr("log(ozone) ~ temp", df, h=[0.3, 1])),
        (fit.update(data=df[:60], h=2), llr("ozone ~ temp", df[:60], h=2)),
    ]:
        assert updated.formula == direct.formula
        assert_series_equal(updated.fittedvalues, direct.fittedvalues)
    assert fit.formula == "ozone ~ temp"
    with pytest.raises(TypeError, match="llr has no argument `gamma`"):
        fit.update(gamma=1)


def test_update_sees_old_and_new_functions(df):
    def first():
        def old(x):
            return x**2

        return llr("ozone ~ old(temp)", df, h=1)

    def new(x):
        return x**3

    assert list(first().update("~ . + new(wind)").params)[1:] == ["old(temp)", "new(wind)"]


def test_importing_loads_no_plotting_dask_or_sklearn():
    script = "import sys, semireg; print({'matplotlib', 'dask', 'sklearn'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout.strip() == "set()"


@pytest.mark.parametrize("name", ["llr", "wkr", "llsr", "harmonic"])
def test_update_swaps_h_and_neighbors(name):
    air, method = semireg.datasets.load_airquality(), getattr(semireg, name)
    rest = {"scaling": "standardize"} | ({"gamma": 0.1, "ridge": 0.1} if name == "llsr" else {})
    by_h, by_count = (
        method("ozone ~ temp", air, **w, **rest) for w in ({"h": 1}, {"neighbors": 9})
    )
    assert by_count.update(h=1).settings == by_h.settings
    assert by_h.update(neighbors=9).settings == by_count.settings
    with pytest.raises(ValueError, match="not both"):
        by_h.update(h=1, neighbors=9)


def test_update_keeps_both_where_a_method_takes_both():
    fit = semireg.llreg("ozone ~ temp", semireg.datasets.load_airquality(), h=2, lam=1, neighbors=5)
    assert fit.update(h=1).settings == fit.settings | {"h": 1}


def test_a_new_setting_drops_the_other_members_of_an_average():
    air = semireg.datasets.load_airquality()
    settings = {"neighbors": 9, "ridge": 0.1, "scaling": "standardize"}
    fit = llr("ozone ~ temp", air, **settings, average=[{"weight": 0.4, "neighbors": 30}])
    again = llr("ozone ~ temp", air, **fit.settings)
    assert again.update(seed=0).settings == fit.settings
    assert "average" not in again.update(h=1).settings
    assert len(again.update(h=[0.5, 1]).search) == 2
