"""The band of a smooth of a column that has few values."""

import numpy as np
import pandas as pd
import pytest

from semireg import llsr


@pytest.mark.parametrize("values", [3, 4, 5])
@pytest.mark.parametrize("height", [0, 2])
def test_the_band_between_the_values_holds_the_curve_and_is_narrower_than_the_noise(values, height):
    x = np.resize(np.linspace(0, 1, values), 100)
    y = height * np.sin(3 * x) + np.random.default_rng(0).normal(size=100)
    between = pd.DataFrame({"x": np.linspace(0, 1, 41)})
    prediction = llsr("y ~ s(x)", pd.DataFrame({"x": x, "y": y})).get_prediction(between)
    misses = prediction.predicted_mean - height * np.sin(3 * between.x)
    assert (misses.abs() < 3 * prediction.se_mean).all()
    assert prediction.se_mean.max() < 1
