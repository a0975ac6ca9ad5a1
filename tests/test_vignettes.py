"""Every vignette runs, has the output and figures that its page shows, and bears out its prose."""

import re
import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "vignettes"
BUILD = runpy.run_path(str(FOLDER / "build.py"))
LARGEST_FIGURE = 80_000  # bytes


def getting_started(found):
    slopes = found["fit"].marginal_effects().estimate
    assert slopes["temp"] > 0 > slopes["wind"]
    assert found["table"].extrapolated.tolist() == [False, False, True]


def unlabeled_rows(found):
    along, across = (
        found[name]["All rows"] / found[name]["Labeled rows only"] for name in ("along", "across")
    )
    assert along < 0.7 < across < 1.5


def comparing_methods(found):
    table = found["comparison"].to_frame()
    assert "failed" not in set(table.verdict)
    assert table.rmse["LLSR"] == pytest.approx(table.rmse["LLR"], rel=0.15)
    assert found["larger"].marginal_effects().conf_low["model_year"] > 0
    assert found["curve"].to_frame().rmse.xs("LLR", level="name").is_monotonic_decreasing


def spectra(found):
    first, *later = found["errors"].values()
    assert max(later) < first < found["meat"].fat.std() / 2


def zinc_map(found):
    assert found["prediction"].predicted_mean.corr(found["grid"]["dist"]) < -0.6
    assert set(found["verdict"]) == {0, 1, 2}


def detection_limits(found):
    assert (found["errors"].loc["as intervals"] < found["errors"].loc["dropped"]).all()


CLAIMS = {
    "getting-started": getting_started,
    "unlabeled-rows": unlabeled_rows,
    "comparing-methods": comparing_methods,
    "spectra": spectra,
    "map": zinc_map,
    "detection-limits": detection_limits,
}


def outline(text):
    """A page with its output blocks emptied, since their digits vary by machine."""
    return re.sub(r"^```text\n.*?^```$", "```text\n```", text, flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", BUILD["PAGES"], ids=lambda page: page.stem)
def test_vignette(page):
    built = BUILD["run"](page)
    assert outline(built.text) == outline(page.read_text(encoding="utf-8")), "Run build.py."
    assert built.figures
    for path in built.figures:
        assert (FOLDER / path).stat().st_size < LARGEST_FIGURE
    CLAIMS[page.stem](built.namespace)


def test_rewriting_replaces_output_and_figures_and_keeps_the_rest(tmp_path):
    first = "```python\nimport matplotlib.pyplot as plt\nplt.plot([1, 2])\nprint(6 * 7)\n```\n"
    second, image = "```python\nx = 1\n```\n", "\n![A line](figures/page-1.png)\n"
    stale, prose = "\n```text\nold\n```\n", "\nProse.\n\n```text\nnot output\n```\n\n"
    page = tmp_path / "page.md"
    page.write_text(f"{first}{stale}{image}{prose}{second}{stale}\n![Gone](figures/page-2.png)\n")
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures" / "page-2.png").touch()
    for _ in range(2):
        BUILD["rewrite"](page)
        assert page.read_text() == f"{first}\n```text\n42\n```\n{image}{prose}{second}"
    (figure,) = (tmp_path / "figures").iterdir()
    assert figure.name == "page-1.png"
    assert figure.read_bytes().startswith(b"\x89PNG")
