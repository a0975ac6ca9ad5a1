"""A step has a contrast and a curve has a slope, however few values either takes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llsr


def table(values, mean):
    w = np.tile(np.array(values, float), 20)
    return pd.DataFrame({"w": w, "y": mean(w) + np.random.default_rng(0).normal(0, 0.1, len(w))})


@pytest.mark.parametrize("centre", [0, 2020])
def test_a_square_at_three_coded_levels_is_part_of_the_slope(centre):
    df = table(centre + np.array([-1, 0, 1]), lambda w: (w - centre) + (w - centre) ** 2)
    fit = llsr(f"y ~ linear(w + I((w - {centre})^2))", df)
    assert list(fit.marginal_effects().index) == ["w"]
    assert np.all(np.diff(fit.slopes(df.head(3)).w) > 0.9)


@pytest.mark.parametrize("stairs", ["floor(w / 4)", "I((w > 2) * 1 + (w > 6) * 1)"])
def test_a_staircase_has_the_change_up_to_each_stair(stairs):
    fit = llsr(f"y ~ linear({stairs})", table([0, 2, 4, 6, 11], lambda w: 2 * (w // 4)))
    rise = fit.coefficients.estimate.iloc[1]
    assert_allclose(fit.marginal_effects().estimate, [rise, 2 * rise])


def test_a_rounding_keeps_its_slope():
    fit = llsr("y ~ linear(floor(w))", table(np.linspace(0, 40, 97), lambda w: 2 * w))
    assert_allclose(fit.marginal_effects().estimate["w"], 2, rtol=0.05)


def test_whole_division_as_r_writes_it_gets_our_spelling():
    with pytest.raises(ValueError, match="a // b"):
        llsr("y ~ linear(I(w %/% 4))", table([0, 4, 8], np.sqrt))


def test_odd_against_even_is_a_contrast():
    fit = llsr("y ~ linear(I(w %% 2))", table(range(12), lambda w: w % 2))
    assert_allclose(fit.marginal_effects().estimate["w"], fit.coefficients.estimate.iloc[1])
