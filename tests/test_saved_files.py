"""Penalized fits saved by a release load with the numbers that the release gave."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import load

FOLDER = Path(__file__).parent / "saved" / "v2_bases"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
numbers = runpy.run_path(str(FOLDER.parent / "write_bases.py"))["numbers"]


@pytest.mark.filterwarnings("error:The fit loaded from")
@pytest.mark.parametrize("name", EXPECTED)
def test_format_2_keeps_its_predictions_errors_edf_and_loocv(name):
    expected = EXPECTED[name]
    found = numbers(load(FOLDER / f"{name}.semireg"), pd.DataFrame(**expected["new"]))
    for quantity, values in found.items():
        assert_allclose(values, expected[quantity], 1e-5, 1e-6, equal_nan=False, err_msg=quantity)


@pytest.mark.filterwarnings("error:The fit loaded from")
@pytest.mark.parametrize("name", ["intercept", "responses", "remainder", "scale"])
def test_a_format_2_formula_keeps_the_meaning_that_it_had(name):
    folder = FOLDER.with_name("v2_readings")
    fitted = load(folder / f"{name}.semireg").fittedvalues
    assert_allclose(fitted, pd.read_csv(folder / "expected.csv")[name], rtol=1e-8)
