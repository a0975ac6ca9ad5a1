"""Estimates along the axes of their table: adjusted means, contrasts, and the parts of a term."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from semireg._inference.means import MOST_DISTINCT, Estimates, label
from semireg._report.plots.layout import (
    finish,
    get_panels,
    log_axis,
    name_ticks,
    share_y,
    short_names,
)
from semireg._report.plots.style import (
    GREY,
    PALETTE,
    add_legend,
    axis_label,
    get_axes,
    plain,
    response_label,
    series_style,
)
from semireg._utils.exceptions import SizeLimitError

MOST_PANELS, MOST_LINES = 12, 60
DODGE = 0.35  # the share of the gap between two places that their series spread over
ADJUSTED = {"tukey": "Tukey's", "holm": "Bonferroni's", "bonferroni": "Bonferroni's"}


def _is_ordered(axis: pd.Index) -> bool:
    return axis.dtype.kind in "iufmM" and len(axis) > 1


def plot_means(own: Estimates, ax: Axes | None) -> Axes | Figure:
    model, axes = own.model, {name: axis for name, axis in own.axes.items() if len(axis) > 1}
    numbers = [name for name in axes if name not in model.frame.design.levels]
    numbers = [name for name in numbers if _is_ordered(axes[name])]
    curve = max(numbers, key=lambda name: len(axes[name]), default=None)
    name = own.ratio or "difference"
    scale = f", {model.sample.family.link} scale" * (
        own.scale == "link" != model.sample.family.link
    )
    scale *= model.sample.family.link != "identity"
    title = f"{name.capitalize()} {'of' if own.ratio else 'in'} " * bool(own.contrasts)
    title += response_label(model) + scale
    if own.contrasts and curve is None:
        figure, panels, kind = None, [_forest(own, ax)], "Bars"
        panels[0].set_xlabel(title)
    else:
        x = curve or [*(axes or own.axes)][-1]
        others = [name for name in axes if name != x]
        series = next((n for n in reversed(others) if len(axes[n]) <= len(PALETTE)), None)
        figure, panels = _panels(own, x, series, [n for n in others if n != series], ax, title)
        kind = "Bands" if curve and len(axes[curve]) > MOST_DISTINCT else "Bars"
    note = f"{kind}: {100 * (1 - own.alpha):g}% {'pointwise ' * (kind == 'Bands')}intervals"
    if own.adjust in ADJUSTED and any(name in axes for name in own.contrasts):
        note += f", with {ADJUSTED[own.adjust]} adjustment"
    fixed = [
        label(axis[0]) if name in own.contrasts else f"{name} = {label(axis[0])}"
        for name, axis in own.axes.items()
        if name and name not in axes and (curve or not own.contrasts) and axes
    ]
    notes = [f"{'; '.join(fixed)}."] * bool(fixed) + [f"{note}."] * bool(own.table.df.notna().any())
    notes += ["What the labels cannot estimate is left out."] * bool(
        own.table.estimate.isna().any()
    )
    return finish(figure, panels[0], {}, notes)


def _panels(
    own: Estimates, x: str, series: str | None, split: list[str], ax: Axes | None, title: str
) -> tuple[Figure | None, list[Axes]]:
    cells, data = list(product(*(own.axes[name] for name in split))), own.model.frame.data
    if len(cells) > MOST_PANELS:
        raise SizeLimitError(
            f"That is {len(cells):,} panels, and the most is {MOST_PANELS}. Choose fewer values of "
            f"{' or '.join(split)} with `at`, or plot to_frame() yourself."
        )
    figure, panels = get_panels(len(cells), ax, f"Give {' and '.join(split)} one value in `at`.")
    places = own.places([*filter(None, [series]), x]).reshape(len(cells), -1, len(own.axes[x]))
    values = own.table[["estimate", "conf_low", "conf_high"]].to_numpy()
    is_factor = x in own.model.frame.design.levels or not _is_ordered(own.axes[x])
    for panel, cell, at in zip(panels, cells, places, strict=True):
        keys = draw_series(panel, own.axes[x], values[at], is_factor)
        panel.set(xlabel=axis_label(x, data), ylabel=title)
        names = (f"{name} = {label(value)}" for name, value in zip(split, cell, strict=True))
        panel.set_title(plain(", ".join(names)), fontsize="medium")
        if own.contrasts:
            _mark_null(panel, "y", own)
    if series:
        heading = None if series in own.contrasts else axis_label(series, data)
        look: dict[str, Any] = {"title": heading, "fontsize": "small", "title_fontsize": "small"}
        if ax is None:  # in a figure of our own there is room beside the panels
            look |= {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        add_legend(panels[-1], keys, list(map(label, own.axes[series])), **look)
    share_y(panels)
    return figure, panels


def draw_series(ax: Axes, x: Any, values: Any, is_factor: bool) -> list[Line2D]:
    """``values`` are series by places by an estimate and its limits. Returns a key for each."""
    is_band, keys = not is_factor and len(x) > MOST_DISTINCT, []
    x = x / pd.Timedelta(days=1) if x.dtype.kind == "m" and not is_factor else x
    where: Any = np.arange(len(x)) if is_factor else x.sort_values()
    gap = 1 if is_factor or len(x) < 2 else (where[1:] - where[:-1]).min()
    for place, own in enumerate(values if is_factor else values[:, x.argsort()]):
        style, (middle, low, high) = series_style(place), own.T
        if is_band:
            ax.fill_between(where, low, high, color=style["color"], alpha=0.18, lw=0, gid="band")
            style |= {"markevery": len(x) // 6, "ms": 5} if len(values) > 1 else {"marker": ""}
            keys += ax.plot(where, middle, linewidth=2, zorder=3, gid="estimate", **style)
            continue
        at = where + gap * DODGE * ((place + 0.5) / len(values) - 0.5)
        ax.vlines(at, low, high, style["color"], linewidth=1.6, alpha=0.7, gid="interval")
        line = "-" if len(values) > 1 or not is_factor else ""
        keys += ax.plot(at, middle, ls=line, linewidth=1, ms=6, zorder=3, gid="estimate", **style)
    if is_factor:
        name_ticks(ax, list(map(label, x)))
    elif x.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif len(x) <= 6:
        ax.set_xticks(where, list(map(label, where)))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    return keys


def _forest(own: Estimates, ax: Axes | None) -> Axes:
    """A line for each contrast, from the top down."""
    if len(table := own.table) > MOST_LINES:
        raise SizeLimitError(
            f"That is {len(table):,} contrasts, and a plot shows at most {MOST_LINES}. Use "
            "method='reference', choose fewer levels with `at`, or plot to_frame() yourself."
        )
    ax, places = get_axes(ax, (6.4, 1.5 + 0.28 * len(table))), np.arange(len(table))
    shown = [
        [label(one) if name in own.contrasts else f"{name} = {label(one)}" for one in axis]
        for name, axis in own.axes.items()
    ]
    style = series_style(0)
    ax.hlines(
        places, table.conf_low, table.conf_high, style["color"], lw=2, alpha=0.7, gid="interval"
    )
    ax.plot(table.estimate, places, ls="", ms=6, gid="estimate", **style)
    names: Sequence[str] = short_names(map(": ".join, product(*shown)), 56)
    ax.set_yticks(places, [plain(name) for name in names])
    ax.set_ylim(len(table) - 0.4, -0.6)
    _mark_null(ax, "x", own)
    return ax


def _mark_null(ax: Axes, side: str, own: Estimates) -> None:
    getattr(ax, "axvline" if side == "x" else "axhline")(
        1 if own.ratio else 0, c=GREY, ls=":", lw=1
    )
    if own.ratio:
        log_axis(ax, side)
