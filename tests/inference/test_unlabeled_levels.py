"""Nothing depends on the order of a factor's levels, though a level or a cell has no label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import SemiregWarning, llsr


def table():
    """The level d has one label, and e has none."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.random(80), "g": ["d", *rng.choice(list("abc"), 69), *"e" * 10]})
    means = np.sin(4 * rows.x) + rows.g.map({"a": 0, "b": 10, "c": 20, "d": 5, "e": 3})
    return rows.assign(y=(means + rng.normal(0, 0.3, 80))[:50])


@pytest.mark.parametrize("terms", ["s(x) + g", "linear(x + g)"])
def test_a_level_with_no_label_is_nan_in_any_order(terms):
    rows, answers = table(), []
    for order in ("abcde", "dcbae", "ebadc"):
        fit = llsr(f"y ~ {terms}", rows.assign(g=pd.Categorical(rows.g, list(order))))
        with pytest.warns(SemiregWarning, match="or at that level"):
            values = fit.fittedvalues, fit.predict(rows), fit.get_prediction().se_mean
        for column in values:
            assert (column.isna() == (rows.g == "e")).all()
        answers.append([*values[0], fit.cross_validate().rmse, fit.expected_error])
    assert_allclose(answers[1:], answers[:1] * 2, rtol=1e-3)


def nested_table():
    rng = np.random.default_rng(0)
    sizes = {"A1": 6, "A2": 14, "B1": 8, "B2": 8, "B3": 20}
    site = np.repeat(list(sizes), list(sizes.values()))
    rows = pd.DataFrame({"site": site, "arm": [s[0] for s in site], "plot": [s[1] for s in site]})
    return rows.assign(plot="p" + rows["plot"], y=rng.normal(pd.factorize(site)[0]))


@pytest.mark.parametrize("inner", ["site", "plot"])
def test_the_mean_of_an_arm_averages_its_own_sites(inner):
    rows = nested_table()
    fit = llsr(f"y ~ linear(arm/{inner})", rows)
    sites = rows.groupby(["arm", "site"]).y.agg(["mean", "size"])
    by_arm = sites.groupby("arm")
    balanced = fit.adjusted_means("arm", over="grid").to_frame()
    assert_allclose(balanced.estimate, by_arm["mean"].mean())
    variances = fit.scale * (1 / sites["size"]).groupby("arm").mean() / by_arm.size()
    assert_allclose(balanced.std_error, np.sqrt(variances))
    assert_allclose(fit.adjusted_means("arm").to_frame().estimate, rows.groupby("arm").y.mean())
    overall = fit.adjusted_means(over="grid").to_frame().estimate
    assert_allclose(overall, balanced.estimate.mean())


def test_the_mean_of_a_site_is_in_its_own_arm():
    rows = nested_table()
    means = llsr("y ~ linear(arm/site)", rows).adjusted_means("site").to_frame()
    assert_allclose(means.estimate, rows.groupby("site").y.mean())
