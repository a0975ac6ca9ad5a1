"""Every vignette runs, has the output and figures that its page shows, and bears out its prose."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[1] / "vignettes"
BUILD = runpy.run_path(str(FOLDER / "build.py"))
LARGEST_FIGURE = 80_000  # bytes
MGCV = json.loads((Path(__file__).parent / "r_reference" / "vignettes.json").read_text())


def getting_started(found):
    slopes = found["fit"].marginal_effects().estimate
    assert slopes["temp"] > 0 > slopes["wind"]
    assert found["table"].extrapolated.tolist() == [False, False, True]
    by_month = found["fit"].marginal_effects(by="month").estimate.xs("temp", level="term")
    assert by_month[5] < by_month[[6, 7, 8]].min()


def unlabeled_rows(found):
    video, cars = (
        found[name].loc["all rows"] / found[name].loc["labeled rows only"]
        for name in ("on_video", "on_cars")
    )
    assert video.max() < 0.6
    assert cars.between(0.97, 1.03).all()
    assert "traced the shape" in str(found["fit"].summary())
    gain = found["gain"]
    assert gain.rmse_with < gain.rmse_without / 3
    assert gain.conf_high > 0
    assert found["after"] < found["before"]


def agrees_with_mgcv(found, reference):
    """The page quotes the figures that R stored, and ours are as close to them as it says."""
    assert found["mgcv"] == {name: reference[name] for name in ("estimate", "std_error")}
    table = found["beside"]
    assert ((table.estimate - table.mgcv_estimate).abs() < table.mgcv_std_error / 20).all()
    np.testing.assert_allclose(table.std_error, table.mgcv_std_error, rtol=0.02)
    np.testing.assert_allclose(found["fit"].variance_components, reference["sd"], rtol=0.05)


def tick_counts(found):
    agrees_with_mgcv(found, MGCV["tick-counts"])
    assert found["fit"].smooth_terms.edf["s(height)"] < 1.5
    assert found["test"].p_value["larger"] > 0.1
    np.testing.assert_allclose(found["ratios"].estimate, [0.8, 3, 0.4], rtol=0.05)


def chick_growth(found):
    agrees_with_mgcv(found, MGCV["chick-growth"])
    assert (found["final"].conf_low > 0).tolist() == [False, True, True]
    hatching = found["effects"].loc[0].drop("time")
    assert (hatching.estimate.abs() < hatching.std_error).all()
    errors = found["accounts"].std_error
    assert errors.iloc[:2].max() < 0.7 * errors.iloc[2:].min()
    grams = found["grams"]
    assert (grams.upper / grams.lower).is_monotonic_increasing
    np.testing.assert_allclose(grams["mean"] / grams.typical, [1.005, 1.025, 1.1], atol=0.005)


def comparing_methods(found):
    table = found["comparison"].to_frame()
    assert "failed" not in set(table.verdict)
    assert table.rmse["Default"] == pytest.approx(table.rmse["LLR"], rel=0.15)
    assert found["comparison"].fits["LLSR (paper)"].settings["gamma"] == 0
    assert found["larger"].marginal_effects().conf_low["model_year"] > 0
    assert found["curve"].to_frame().rmse.xs("Default", level="name").is_monotonic_decreasing


def spectra(found):
    first, *later = found["errors"].values()
    assert max(later) < first < found["meat"].fat.std() / 2
    assert 1 < found["local_error"] / found["errors"]["15 more, at random"] < 1.2


def zinc_map(found):
    assert found["prediction"].predicted_mean.corr(found["grid"]["dist"]) < -0.6
    assert set(found["verdict"]) == {0, 1, 2}
    alone = found["fit"].update(data=found["samples"]).predict(found["grid"])
    assert alone.corr(found["prediction"].predicted_mean) > 0.98


def detection_limits(found):
    assert set(found["errors"].idxmin()) == {"as intervals"}
    assert set(found["errors"].drop("as intervals").idxmin()) == {"at half the limit"}


def labelling_study(found):
    table, regions = found["table"], found["by_region"].to_frame()
    assert ((table.estimate - table.truth).abs() < 3 * table.std_error).all()
    truth = found["true_scores"].groupby(found["schools"].region).mean()
    assert ((regions.estimate - truth).abs() < 3 * regions.std_error).all()
    assert found["study"].rounds.missing.tolist() == [2, 0]
    assert "small area" in set(found["counties"].method)


def designed_experiment(found):
    tests, pairs, steps = found["tests"], found["pairs"].to_frame(), found["steps"].to_frame()
    np.testing.assert_allclose(tests.df_resid[:3], [10, 45, 45], rtol=1e-3)
    assert (tests.p_value[:3] < 0.05).tolist() == [False, True, False]
    assert pairs.conf_low.max() < 0 < pairs.conf_high.min()
    assert pairs.conf_high["Marvellous - Victory"] > 30
    assert steps.estimate.is_monotonic_decreasing
    assert steps.p_value.iloc[-1] < 0.05 < min(-steps.conf_low.iloc[-1], *found["returns"].p_value)
    assert found["gain"].std_error.max() < found["table"].std_error.min()


CLAIMS = {
    "designed-experiment": designed_experiment,
    "labelling-study": labelling_study,
    "getting-started": getting_started,
    "unlabeled-rows": unlabeled_rows,
    "tick-counts": tick_counts,
    "chick-growth": chick_growth,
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
