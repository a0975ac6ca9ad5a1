"""te(), k= and bs=."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import semireg
from semireg import anova, llsr


@pytest.fixture(scope="module")
def df():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(400, 3)), columns=list("abc"))
    table["g"], table["hour"] = rng.integers(0, 8, 400), np.arange(400) % 25
    table["truth"] = np.sin(8 * table.a) * table.b
    table["y"] = (table.truth + rng.normal(0, 0.1, 400)).head(300)
    return table.assign(z=table.y + table.g * table.c / 4 + np.sin(table.hour * np.pi / 12))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("s(a, bs='cr')", "s(a)"),
        ("s(a, k=32, bs='ps')", "s(a)"),
        ("s(hour, bs='cc')", "s(hour, period=24)"),
        ("s(hour, bs='cc', period=12)", "s(hour, period=12)"),
        ("s(a) + s(g, bs='re')", "s(a) + (1 | g)"),
        ("s(a) + s(g, by=c, bs='re')", "s(a) + (0 + c | g)"),
        ("s(a) + s(c, factor(g), bs='re')", "s(a) + (0 + c | g)"),
        ("te(a)", "s(a)"),
        ("t2(a, b, bs='cr')", "te(I(1000 * b + 5), a)"),
        ("te(hour, c, bs=c('cc', 'tp'))", "te(hour, c, period=c(24, None))"),
    ],
)
def test_spellings_of_one_model_give_one_fit(df, theirs, ours, tmp_path):
    llsr(f"z ~ {theirs}", df).save(tmp_path / "fit")
    fit, new = semireg.load(tmp_path / "fit"), df.assign(hour=df.hour + 30)
    assert_allclose(fit.predict(new), llsr(f"z ~ {ours}", df).predict(new), atol=2e-3)


@pytest.mark.parametrize("term", ["s(a, k=3)", "s(a, k=4)", "s(a, b, k=5)", "te(a, b, k=c(3, 4))"])
def test_k_bounds_the_degrees_of_freedom(df, term):
    most = 12 if "te" in term else int(term[-2]) + 3 * ("b" in term)
    assert most / 2 < llsr(f"y ~ {term}", df).edf <= most


def test_a_larger_k_follows_finer_detail():
    x = np.linspace(0, 1, 1000)
    table = pd.DataFrame(
        {"x": x, "y": np.sin(130 * x) + np.random.default_rng(0).normal(0, 0.1, 1000)}
    )
    assert np.std(llsr("y ~ s(x, k=90)", table).fittedvalues - np.sin(130 * x)) < 0.05
    assert "k=" in str(llsr("y ~ s(x)", table).summary())


def test_a_tensor_product_finds_a_surface_that_is_rough_along_one_column(df):
    fit, even = llsr("y ~ te(a, b)", df), llsr("y ~ s(a, b)", df)
    errors = [np.std(one.fittedvalues - df.truth) for one in (fit, even)]
    assert errors[0] < min(errors[1], 0.03)
    assert fit.smooth_terms.p_value["te(a, b)"] < 1e-6
    assert anova(llsr("y ~ s(a) + s(b)", df), fit).p_value.iloc[1] < 1e-6
    assert (fit.plot().get_xlabel(), fit.plot("te(a, b)").get_ylabel()) == ("a", "b")
    inner = df[df.a.between(0.1, 0.9)]
    assert np.std(fit.slopes(inner).a - 8 * np.cos(8 * inner.a) * inner.b) < 0.5


def test_a_tensor_product_takes_three_columns_and_a_factor(df):
    fit = llsr("y ~ te(a, b, c, k=c(8, 3, 3), by=I(g > 3))", df)
    assert np.std(fit.fittedvalues - df.truth) < 0.07
