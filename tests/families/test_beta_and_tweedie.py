"""The beta and Tweedie families, and quantiles of a new response."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from semireg import anova, compare, llr, llsr, load

FOLDER = Path(__file__).parents[1] / "r_reference"
ROWS, R = pd.read_csv(FOLDER / "families.csv"), json.loads((FOLDER / "families.json").read_text())
RESPONSES = {"beta": "cover", "tweedie": "catch"}


def assert_agrees(table, theirs, scale=1):
    estimate, error = (np.multiply(theirs[name], scale) for name in ("estimate", "std_error"))
    assert_allclose((table.estimate - estimate) / error, 0, atol=0.1)
    assert_allclose(table.std_error, error, 0.1)


def test_beta_agrees_with_betar():
    fit = llsr("cover ~ linear(g + x)", ROWS, family="beta")
    assert_agrees(fit.coefficients, R["beta"])
    assert 1 / fit.scale == pytest.approx(R["beta"]["precision"], rel=0.005)
    assert fit.llf == pytest.approx(R["beta"]["llf"], abs=0.05)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e9])
def test_tweedie_agrees_with_tw_in_any_unit(unit):
    fit = llsr("catch ~ linear(g + x)", ROWS.assign(catch=ROWS.catch * unit), family="tweedie")
    table, power = fit.coefficients, R["tweedie"]["power"]
    table.loc["Intercept", "estimate"] -= np.log(unit)
    assert_agrees(table, R["tweedie"])
    assert f"{power:.2f}" in str(fit.summary()).split("Power:")[1][:40]
    assert fit.scale == pytest.approx(R["tweedie"]["scale"] * unit ** (2 - power), rel=0.02)


def test_a_smooth_tweedie_fit_hardly_depends_on_the_unit():
    df = ROWS.assign(y=ROWS.catch * np.exp(np.sin(6 * ROWS.u)))
    small, large = (llsr(f"I({k} * y) ~ s(u)", df, family="tweedie") for k in (1, 1e6))
    assert_allclose(large.fittedvalues / 1e6, small.fittedvalues, 0.01)


@pytest.mark.parametrize("family", RESPONSES)
def test_a_plain_formula_has_every_answer(family, tmp_path):
    df = ROWS.assign(y=ROWS[RESPONSES[family]][:120])
    fit = llsr("y ~ x + g", df, family=family, landmarks=20)
    found, truth = fit.get_prediction(df[120:]).summary_frame(), df[RESPONSES[family]][120:]
    assert 0.9 < truth.between(found.obs_ci_lower, found.obs_ci_upper).mean() < 0.995
    mean = fit.estimate_mean()
    assert mean.conf_low < df[RESPONSES[family]].mean() < mean.conf_high
    assert fit.marginal_effects().conf_low["x"] > 0
    small = llsr("y ~ linear(g)", df, family=family)
    assert anova(small, small.update("~ . + s(x)")).p_value["larger"] < 0.01
    fits = {"small": small, "x": small.update("~ . + linear(x)")}
    assert compare(fits, folds=3).to_frame().rmse.idxmin() == "x"
    fit.save(tmp_path / "fit")
    assert_allclose(
        load(tmp_path / "fit").get_prediction(df[120:]).conf_int(True), found.iloc[:, 4:6], 1e-5
    )


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("beta", ROWS.cover.round(1), "above 0 and below 1.*just inside"),
        ("beta", 100 * ROWS.cover, "divide them by 100"),
        ("tweedie", ROWS.x, "0 or more"),
        ("gamma", ROWS.catch, 'family="tweedie"'),
    ],
    ids=["ends", "percentages", "negative", "zeros"],
)
def test_labels_out_of_range_name_the_remedy(family, y, message):
    with pytest.raises(ValueError, match=message):
        llsr("y ~ x", ROWS.assign(y=y), family=family)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("beta", special.expit(ROWS.x)),
        ("beta", np.where(ROWS.x > 0, 1 - 1e-12, 1e-12)),
        ("tweedie", np.exp(ROWS.x)),
        ("tweedie", np.random.default_rng(0).poisson(np.exp(ROWS.x))),
        ("tweedie", np.random.default_rng(0).wald(np.exp(ROWS.x), 1)),
    ],
    ids=["exact shares", "nearly 0 or 1", "exact amounts", "counts", "no zeros"],
)
def test_labels_at_the_edge_of_a_family_converge(family, y):
    fit = llsr("y ~ s(x)", ROWS.assign(y=y), family=family)
    assert stats.spearmanr(fit.fittedvalues, ROWS.x)[0] > 0.7


@pytest.mark.parametrize("family", ["gaussian", "gamma", "tweedie", None])
def test_quantiles_are_the_ends_of_the_prediction_intervals(family):
    df = ROWS.assign(y=np.exp(ROWS.uneven / 3))[:100]
    fit = llsr("y ~ s(x)", df, family=family) if family else llr("y ~ x", df, h=1)
    prediction = fit.get_prediction(df[:20].assign(x=df.x.where(df.index != 3)))
    found = prediction.quantiles([0.95, 0.5, 0.05, 0.25])
    assert_allclose(found[[0.05, 0.95]], prediction.conf_int(True, 0.1))
    assert (found.sort_index(axis=1).diff(axis=1).drop(3).iloc[:, 1:] > 0).all(axis=None)
    assert found.loc[3].isna().all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        prediction.quantiles([5, 95])


def test_centile_curves_are_the_quantiles():
    plt.switch_backend("Agg")
    fit = llsr("cover ~ s(x) + g", ROWS, family="beta")
    ax = fit.plot_quantiles(q=[0.1, 0.9], at={"g": "b"})
    low, high = (line for line in ax.lines if line.get_gid() == "quantile")
    expected = fit.get_prediction(pd.DataFrame({"x": low.get_xdata(), "g": "b"})).quantiles(
        [0.1, 0.9]
    )
    assert_allclose(np.column_stack([low.get_ydata(), high.get_ydata()]), expected)
    assert [text.get_text() for text in fit.plot_quantiles("g").get_xticklabels()] == list("abc")
    with pytest.raises(ValueError, match="`term` must name"):
        fit.plot_quantiles("g", at={"g": "a"})
    plt.close("all")


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_plain_tweedie_fit_does_not_depend_on_the_unit(unit):
    fit = llsr("catch ~ g + x", ROWS[:80], family="tweedie")
    scaled = llsr("catch ~ g + x", ROWS[:80].assign(catch=ROWS.catch * unit), family="tweedie")
    assert_allclose(scaled.fittedvalues / unit, fit.fittedvalues, rtol=1e-4)


def test_tweedie_labels_that_are_all_zero_are_refused():
    with pytest.raises(ValueError, match="Every label is 0"):
        llsr("catch ~ x", ROWS.assign(catch=0.0), family="tweedie")
