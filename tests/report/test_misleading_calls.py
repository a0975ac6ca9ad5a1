"""Calls that are easy to write and would mislead get a note or a refusal."""

import numpy as np
import pandas as pd
import pytest

from semireg import anova, llsr


@pytest.fixture
def panel():
    rng, g, t = np.random.default_rng(0), np.repeat(np.arange(12), 8), np.tile(np.arange(8), 12)
    y = rng.normal(size=12)[g] * (t - 3.5) + rng.normal(size=96)
    return pd.DataFrame({"g": g, "t": t, "year": 2000 + t, "y": y, "kind": rng.integers(-1, 3, 96)})


def text(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize(
    ("term", "is_noted"), [("(year || g)", True), ("(year | g)", False), ("(t || g)", False)]
)
def test_independent_slopes_on_calendar_years_get_a_note(panel, term, is_noted):
    assert ("year = 0, far from" in text(llsr(f"y ~ {term}", panel))) == is_noted


def test_a_class_of_minus_one_is_fitted_and_noted(panel):
    fit = llsr("kind ~ linear(t)", panel, family="multinomial")
    assert list(fit.predict().columns) == [-1, 0, 1, 2]
    assert "marks unlabeled rows" in text(fit)
    assert "marks unlabeled rows" not in text(fit.update(family="ordinal"))


def test_anova_asks_for_a_dispersion_formula_in_both_fits(panel):
    even = llsr("y ~ linear(t)", panel)
    uneven = even.update(dispersion="~ I((t - 3.5)^2)")
    with pytest.raises(ValueError, match='dispersion="~ 1"'):
        anova(even, uneven)
    assert anova(even.update(dispersion="~ 1"), uneven).p_value["larger"] < 0.001


@pytest.mark.parametrize(("smaller", "larger"), [("0 + ", ""), ("", "0 + ")])
def test_anova_does_not_overlook_an_intercept_in_one_fit(panel, smaller, larger):
    fits = llsr(f"y ~ {smaller}linear(t)", panel), llsr(f"y ~ {larger}linear(t + g)", panel)
    with pytest.raises(ValueError, match="Only one of the fits has an intercept"):
        anova(*fits)
