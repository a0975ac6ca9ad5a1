"""A program written against a release keeps working, and keeps its numbers at fixed settings."""

import runpy
from functools import cache
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import semireg

FOLDER = Path(__file__).parent
RECORD = runpy.run_path(str(FOLDER / "record.py"))
read, interface = RECORD["read"], cache(RECORD["interface"])
RELEASES = ("0.1.0", "0.2.0")
INTERFACE, NUMBERS = (
    {(version, key): entry for version in RELEASES for key, entry in read(version, part).items()}
    for part in ("interface", "numbers")
)
MODELS, SETTINGS = read("0.2.0", "models"), read("0.2.0", "settings")


def test_no_public_name_is_removed():
    assert {name for _, name in INTERFACE} <= set(interface())


def test_a_fit_keeps_its_plain_attributes():
    fit = semireg.llr("ozone ~ temp", semireg.datasets.load_airquality(), h=1)
    found = fit.formula, fit.method, fit.nobs, fit.n_unlabeled, fit.n_dropped
    assert found == ("ozone ~ temp", "llr", 116, 37, 0)


@pytest.mark.parametrize(("release", "name"), [key for key, entry in INTERFACE.items() if entry])
def test_a_signature_only_gains_optional_arguments(release, name):
    """A default may also become None."""
    old, new = INTERFACE[release, name], interface()[name]
    names = [one[0] for one in old]
    kept = [one for one in new if one[0] in names]
    assert [one[:2] for one in kept] == [one[:2] for one in old]
    assert all(now[2] in (then[2], "None") for now, then in zip(kept, old, strict=True))
    assert all(one[2] != "required" for one in new if one not in kept)
    positional = [one[0] for one in old if one[1] == "POSITIONAL_OR_KEYWORD"]
    assert [one[0] for one in new[: len(positional)]] == positional


@pytest.mark.parametrize(("release", "case"), NUMBERS)
def test_fixed_settings_give_the_released_numbers(release, case):
    found = RECORD["numbers"](case)
    for quantity, expected in NUMBERS[release, case].items():
        assert_allclose(found[quantity], expected, rtol=1e-6, atol=1e-5, err_msg=quantity)


@pytest.mark.parametrize("case", MODELS)
def test_penalized_linear_and_mixed_models_give_the_released_numbers(case):
    """Variance components come from an optimiser, which may stop a little elsewhere."""
    found, tolerance = RECORD["model_numbers"](case), 5e-3 if "mixed" in case else 1e-4
    for quantity, expected in MODELS[case].items():
        assert_allclose(found[quantity], expected, tolerance, tolerance / 5, err_msg=quantity)


@pytest.mark.parametrize("formula", SETTINGS)
def test_the_stored_settings_of_a_default_fit_are_still_accepted(formula):
    """The basis may change, so the fit need only be close: the noise has an SD of 0.3."""
    fit = semireg.llsr(formula, RECORD["table"](), **SETTINGS[formula]["settings"])
    assert_allclose(fit.fittedvalues[::10], SETTINGS[formula]["fitted"], atol=0.1)
