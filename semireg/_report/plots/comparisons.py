"""Pictures of a comparison and of an evaluation."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from semireg._report.heading import Heading
from semireg._report.plots.layout import add_legend, caption, get_axes
from semireg._report.plots.style import (
    BLACK,
    BLUE,
    REFERENCE_LINE,
    SKY,
    VERMILION,
    axis_label,
    plain,
    series_style,
)
from semireg._utils.exceptions import UnavailableError

VERDICTS = {"best": (BLACK, "D"), "tie": (BLUE, "o"), "worse": (VERMILION, "s")}
VERDICT_NAMES = {"best": "best", "tie": "tied with the best", "worse": "worse"}
ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3, "handletextpad": 0.1}
NAME_WIDTH = 24  # characters in one line of a method's name


def plot_comparison(
    table: pd.DataFrame, margins: Mapping[str, float], heading: Heading, ax: Axes | None
) -> Axes:
    ax = _method_rows(ax, list(table.index), list(table["verdict"]))
    errors = table[heading.measure]
    ax.axvline(errors.iloc[0], **REFERENCE_LINE)
    handles = {}
    for place, (name, verdict) in enumerate(zip(table.index, table["verdict"], strict=True)):
        if verdict in VERDICTS:
            color, marker = VERDICTS[verdict]
            error = errors[name]
            ax.hlines(place, error - margins[name], error + margins[name], color=color)
            (handles[verdict],) = ax.plot(error, place, marker, color=color)
    shown = [verdict for verdict in VERDICTS if verdict in handles]
    add_legend(ax, [handles[v] for v in shown], [VERDICT_NAMES[v] for v in shown], **ABOVE)
    ax.set_xlabel(f"Cross-validated {heading.loss} of {_response(heading)}")
    caption(ax, "Bars: simultaneous 95% intervals of the difference from the best")
    return ax


def plot_evaluation(
    table: pd.DataFrame, scores: pd.DataFrame, heading: Heading, ax: Axes | None
) -> Axes:
    label = f"{heading.loss[0].upper()}{heading.loss[1:]} of hidden {_response(heading)}"
    table = table.assign(error=table[heading.measure], error_sd=table[f"{heading.measure}_sd"])
    scores = scores.assign(error=scores[heading.measure])
    draw = _learning_curves if scores["n_labeled"].nunique() > 1 else _repeats
    return draw(table, scores, ax, label)


def _response(heading: Heading) -> str:
    """Name the response, with its units unless the loss is a deviance, which is not in them."""
    is_deviance = heading.short_loss == "deviance"
    return plain(heading.response) if is_deviance else axis_label(heading.response, heading.columns)


def _repeats(table: pd.DataFrame, scores: pd.DataFrame, ax: Axes | None, label: str) -> Axes:
    count = scores["n_labeled"].iloc[0]
    table = table.droplevel("n_labeled")
    ax = _method_rows(ax, list(table.index), list(table["verdict"]))
    table = table[table["verdict"] != "failed"]
    places = np.arange(len(table))
    for place, name in enumerate(table.index):
        errors = scores.loc[scores["name"] == name, "error"]
        (dots,) = ax.plot(errors, np.full(len(errors), place + 0.22), ".", color=SKY)
    ax.hlines(places, table["error"] - table["error_sd"], table["error"] + table["error_sd"], BLUE)
    handles = {"mean ± SD": ax.plot(table["error"], places, "o", color=BLUE)[0], "one repeat": dots}
    if table["opt"].notna().any():
        (handles["OPT"],) = ax.plot(table["opt"], places - 0.2, "v", color=VERMILION)
    add_legend(ax, list(handles.values()), list(handles), **ABOVE)
    ax.set_xlabel(f"{label}, with {count} labels")
    return ax


def _learning_curves(
    table: pd.DataFrame, scores: pd.DataFrame, ax: Axes | None, label: str
) -> Axes:
    names = scores["name"].unique()
    counts = sorted(set(scores["n_labeled"]))
    repeats = scores["repeat"].nunique()
    _require_results(list(table["verdict"]))
    ax = get_axes(ax, (7.2, 4.2))
    # Each method is moved a little sideways, so that no bar hides another.
    step = min(0.012 * np.log(counts[-1] / counts[0]), np.diff(np.log(counts)).min() / len(names))
    handles: list[Line2D] = []
    legend = []
    for place, name in enumerate(names):
        rows = table.xs(name, level="name")
        style = series_style(place)
        x = np.array(counts) * np.exp(step * (place - (len(names) - 1) / 2))
        mean = rows["error"].to_numpy()
        se = rows["error_sd"].to_numpy() / repeats**0.5
        ax.vlines(x, mean - se, mean + se, color=style["color"], linewidth=1)
        handles += ax.plot(x, mean, markersize=5, **style)
        legend.append(_name(name, bool(np.isnan(mean).all())))
    ax.set_xscale("log")
    ticks = counts[:: -(-len(counts) // 10)]
    ax.set_xticks(ticks, [f"{count:,}" for count in ticks])
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set(xlabel="Labels kept", ylabel=label)
    add_legend(ax, handles, legend, loc="upper left", bbox_to_anchor=(1, 1))
    if repeats > 1:
        caption(ax, f"Bars: one standard error of the mean of {repeats} repeats")
    return ax


def _method_rows(ax: Axes | None, names: Sequence[str], verdicts: Sequence[str]) -> Axes:
    """Make Axes with a row for each method, the first at the top."""
    _require_results(verdicts)
    ax = get_axes(ax, (6.4, 1.4 + 0.45 * len(names)))
    labels = [
        plain(_name(name, verdict == "failed"))
        for name, verdict in zip(names, verdicts, strict=True)
    ]
    ax.set_yticks(range(len(names)), labels)
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def _name(name: str, failed: bool) -> str:
    return textwrap.fill(f"{name} (failed)" if failed else name, NAME_WIDTH)


def _require_results(verdicts: Sequence[str]) -> None:
    if set(verdicts) == {"failed"}:
        raise UnavailableError("Every method failed, so there is no plot. Print the reasons.")
