"""Headers and cells as a spreadsheet saves them, and the advice that they get."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from semireg import llr

FORMULA = "`SOC (g/kg)` ~ `Depth (cm)` + `Clay %`"


@pytest.fixture
def soil():
    depth, clay = np.tile([5, 10, 20], 4), np.arange(12.0)
    return pd.DataFrame({"SOC (g/kg)": np.sin(clay), "Depth (cm)": depth, "Clay %": clay})


def test_every_name_that_needs_backticks_is_listed(soil):
    with pytest.raises(ValueError, match=r"columns 'SOC \(g/kg\)', 'Depth \(cm\)' between"):
        llr("SOC (g/kg) ~ Depth (cm)", soil.assign(**{"(cm)": 1}), h=1)


def test_weights_are_suggested_without_backticks(soil):
    with pytest.raises(ValueError, match="Did you mean 'Clay %'"):
        llr(FORMULA, soil, h=1, weights="`Clay %`")


def test_plot_terms_may_be_spelt_as_in_the_formula(soil):
    fit = llr(FORMULA, soil, h=1)
    assert fit.plot("`Clay %`", ax=Figure().subplots()).get_xlabel() == "Clay %"
    surface = fit.plot("`Clay %`:`Depth (cm)`", ax=Figure().subplots())
    assert surface.get_ylabel() == "Depth (cm)"


def test_an_error_cell_is_missing_and_not_a_zero_among_symbols(soil):
    soil["Clay %"] = ["#DIV/0!", *map(str, range(11))]
    with pytest.raises(ValueError, match=r"na_values=\['#DIV/0!'\]"):
        llr(FORMULA, soil, h=1)


def test_a_few_numbers_with_a_unit_are_noted(soil):
    soil["Depth (cm)"] = soil["Depth (cm)"].astype(str) + " cm"
    assert "numbers with a unit" in llr(FORMULA, soil, h=1).summary().as_text()


def test_a_title_above_the_header(soil):
    table = pd.read_csv(io.StringIO("Survey,,\n" + soil.to_csv(index=False)))
    with pytest.raises(ValueError, match="skiprows="):
        llr(FORMULA, table, h=1)


def test_a_file_name_in_place_of_a_table():
    with pytest.raises(TypeError, match="read_csv"):
        llr(FORMULA, "soil.csv", h=1)


def test_more_folds_are_not_advised_when_each_label_is_a_fold(soil):
    with pytest.raises(ValueError, match="Label more rows"):
        llr("`SOC (g/kg)` ~ `Clay %`", soil.head(3)).cross_validate()
