"""`Result.plot_quantiles`: centile curves of a new response along one variable."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from semireg._formula.wording import listing
from semireg._inference.prediction import Prediction
from semireg._model.model import Model
from semireg._report.plots.curves import draw_labels, place_ticks
from semireg._report.plots.effects import held_notes
from semireg._report.plots.layout import finish, get_axes, name_ticks
from semireg._report.plots.slices import PlotVariable, Slicer
from semireg._report.plots.style import BLACK, BLUE
from semireg._utils.checks import require_levels
from semireg._utils.types import Floats

STEPS = 120
NAME_GAP = 0.04  # the least between the names of two curves, as a share of the panel's height


def plot_quantiles(
    model: Model,
    term: str | None,
    q: Any,
    at: Mapping[str, Any] | None,
    ax: Axes | None,
) -> Axes:
    model.require_numbers("plot_quantiles()", "plot() draws the probability of each.")
    levels = np.unique(require_levels(q))
    slicer = Slicer(model, at, 0.05)
    x = _variable(slicer, term)
    grid = x.grid(STEPS)
    grid = grid[slicer.points({x.name: grid})[1]]
    table = slicer.table({x.name: grid})
    curves = Prediction(model, table, random=False).quantiles(levels).to_numpy()
    ax = get_axes(ax)
    where = np.arange(len(grid)) if x.is_factor else x.column(grid)
    for level, curve in zip(levels, curves.T, strict=True):
        look: dict[str, Any] = {"linewidth": 2.2 if level == 0.5 else 1.2}
        if x.is_factor:
            look = {"linestyle": "", "marker": "_", "ms": 18, "mew": look["linewidth"]}
        ax.plot(where, curve, color=BLUE, zorder=3, gid="quantile", **look)
    notes = held_notes(slicer, [(x.name,)])
    if slicer.random:
        notes.append("The quantiles are for a row of a new group.")
    # With any other predictor, the labels are not of the rows that the curves are.
    if len(slicer.variables) == 1 and not model.frame.design.blocks:
        is_drawn = x.is_on(grid)[slicer.labels]
        values = x.values[slicer.labels[is_drawn]]
        places = np.searchsorted(grid, values) if x.is_factor else x.column(values)
        dots = {"color": BLACK, "marker": "o"}
        draw_labels(ax, slicer, places, *slicer.moved(is_drawn, None), dots)
        notes += slicer.thinning_notes()
    ax.set(xlabel=x.label, ylabel=slicer.response)
    if x.is_factor:
        name_ticks(ax, x.column(grid))
    else:
        place_ticks(ax.xaxis, x)
        ax.set_xmargin(0.08)  # room for the curves' names
    _name_curves(ax, where[-1], curves[-1], levels, 13 if x.is_factor else 4)
    finish(None, ax, {}, notes)
    return ax


def _variable(slicer: Slicer, term: str | None) -> PlotVariable:
    free = [name for name in slicer.variables if name not in slicer.given]
    if term is None and free:
        written = slicer.model.frame.design.effect_variables
        ranked = [name for name in slicer.ranking() if name in free]
        term = min(ranked, key=lambda name: (name not in written, slicer.variables[name].is_factor))
    if term not in free:
        choices = f"Choose from {listing(free, 12)}." if free else "There is none."
        raise ValueError(
            f"`term` must name one predictor that `at` does not hold; got {term!r}. {choices}"
        )
    return slicer.variables[term]


def _name_curves(ax: Axes, x: Any, ends: Floats, levels: Floats, gap: float) -> None:
    """Write each curve's level at its right end, pushed apart where the curves are close."""
    last = -np.inf
    least = NAME_GAP * np.ptp(ax.get_ylim())
    for level, end in zip(levels[np.isfinite(ends)], ends[np.isfinite(ends)], strict=True):
        last = max(end, last + least)
        name = ax.annotate(f"{100 * level:g}%", (x, last), (gap, 0), textcoords="offset points")
        name.set(color=BLUE, fontsize="small", va="center", annotation_clip=False)
