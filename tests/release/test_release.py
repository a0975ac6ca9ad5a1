"""A program that follows the user docs of the latest release keeps working."""

import json
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from semireg import datasets, sklearn

FOLDER = Path(__file__).parent
RELEASED = json.loads((FOLDER / "0.3.0_interface.json").read_text())
CURRENT = runpy.run_path(str(FOLDER / "record.py"))["interface"](FOLDER.parents[1])
_, *SECTIONS = re.split(r"(?m)^### (.+)\n", (FOLDER / "0.3.0_examples.txt").read_text("utf-8"))
EXAMPLES = dict(zip(SECTIONS[::2], SECTIONS[1::2], strict=True))

# An example in the reference uses the names of its own module without importing them.
OWN_MODULE = {
    name: getattr(module, name) for module in (datasets, sklearn) for name in module.__all__
}
OWN_MODULE["pd"] = pd
# Each of these breaks has its step in docs/upgrading.md.
REMOVED = {"LLSRClassifier.results_"}


def test_no_documented_name_is_removed():
    assert set(RELEASED) - set(CURRENT) <= REMOVED


@pytest.mark.parametrize("name", [name for name, arguments in RELEASED.items() if arguments])
def test_a_signature_only_gains_optional_arguments(name):
    """A default may also become None, which leaves the choice to semireg."""
    old, new = RELEASED[name], CURRENT[name]
    defaults = {argument: default for argument, _, default in new}
    for argument, _, default in old:
        assert defaults.pop(argument) in (default, "None")
    assert "required" not in defaults.values()
    positional = [argument for argument, kind, _ in old if kind == "POSITIONAL_OR_KEYWORD"]
    assert [argument for argument, *_ in new[: len(positional)]] == positional


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_documented_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    try:
        exec(compile(EXAMPLES[name], name, "exec"), {"__name__": "__main__"} | OWN_MODULE)
    finally:
        plt.close("all")
