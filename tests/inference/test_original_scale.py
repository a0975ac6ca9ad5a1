"""Means of y from a fit to log(y), against the mean of a lognormal."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llsr


def test_a_new_group_has_the_variance_of_its_random_slope():
    rng = np.random.default_rng(0)
    g, x = np.arange(1500) // 10, rng.uniform(0, 2, 1500)
    logs = rng.normal(0, 0.2, 150)[g] + rng.normal(0, 0.7, 150)[g] * x + rng.normal(0, 0.2, 1500)
    fit = llsr("log(y) ~ linear(x) + (x | g)", pd.DataFrame({"g": g, "x": x, "y": np.exp(logs)}))
    new = pd.DataFrame({"g": -1, "x": [0.0, 2.0]})
    ratios = fit.predict(new, which="original") / np.exp(fit.predict(new))
    assert_allclose(np.log(ratios), (0.2**2 + 0.2**2 + (0.7 * new.x) ** 2) / 2, rtol=0.2)


@pytest.mark.parametrize("over", ["rows", "grid"])
def test_adjusted_means_on_the_original_scale_have_the_error_of_a_lognormal_mean(over):
    rows = pd.DataFrame({"arm": np.repeat(["a", "b"], 2000)})
    rows["y"] = np.random.default_rng(0).lognormal(1.0 * (rows.arm == "b"), 0.8)
    fit = llsr("log(y) ~ linear(arm)", rows)
    means = fit.adjusted_means("arm", over=over, scale="original")
    table = means.to_frame()
    assert_allclose(table.estimate, np.exp(np.array([0, 1]) + 0.8**2 / 2), rtol=0.05)
    assert_allclose(table.estimate, fit.predict(rows, which="original").iloc[[0, -1]])
    relative = np.sqrt(0.8**2 / 2000 + (np.exp(0.8**2) - 1 - 0.8**2) / 4000)
    assert_allclose(table.std_error / table.estimate, relative, rtol=0.05)
    assert means.contrast().to_frame().estimate.item() == pytest.approx(-np.diff(table.estimate)[0])
