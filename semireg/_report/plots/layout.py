"""Where a plot is drawn: its panels, their ticks, the legend and the notes under them."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from semireg._report.plots.style import GREY, plain

Keys = dict[str, Artist]  # the entries of a legend
PANEL_INCHES = (3.2, 2.6)
KEY_INCHES = 1.4  # the width of an entry in a legend
TICK_LETTERS = 12  # that fit in an inch
NOTE_LETTERS = 16


def get_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> Axes:
    """The caller's Axes, or those of a new pyplot figure of ``size`` inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    elif not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one matplotlib Axes, or None; got {type(ax).__name__}.")
    return ax


def add_legend(ax: Axes, handles: Sequence[Artist], names: Sequence[object], **where: Any) -> None:
    """A legend of the user's names. Left to itself, matplotlib drops any that starts with _."""
    legend = ax.legend(handles, ["name"] * len(names), frameon=False, **where)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(plain(name))


def caption(ax: Axes, text: str) -> None:
    """A line under the x label, which leaves the title to the caller."""
    note = ax.annotate(text, (0.5, 0), (0, -4), ax.xaxis.label, "offset points")
    note.set(color=GREY, fontsize="small", ha="center", va="top")


def get_panels(count: int, ax: Axes | None, remedy: str = "") -> tuple[Figure | None, list[Axes]]:
    """Give one Axes and no figure, or else a new pyplot figure and its ``count`` panels."""
    if count == 1:
        return None, [get_axes(ax)]
    if ax is not None:
        raise ValueError(f"`ax` holds one panel, and this plot has {count}. {remedy}")
    return new_figure(count)


def new_figure(count: int) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    columns = 2 if count in (2, 4) else 3
    rows = -(-count // columns)
    size = (PANEL_INCHES[0] * columns + 0.6, PANEL_INCHES[1] * rows + 0.8)
    figure = pyplot.figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def finish(figure: Figure | None, ax: Axes, keys: Keys, notes: Sequence[str]) -> Axes | Figure:
    """Add the legend and the notes to the figure, or to the only Axes, and return that."""
    text = " ".join(dict.fromkeys(notes))
    handles = list(keys.values())
    if figure is None:
        if keys and ax.get_legend() is None:
            ax.legend(handles, list(keys), fontsize="small", framealpha=0.8, edgecolor="none")
        if text:
            caption(ax, _wrap(text, ax.bbox.width / ax.figure.dpi))
        return ax
    if keys:
        rows = np.ceil(len(keys) * KEY_INCHES / figure.get_figwidth())
        columns = int(np.ceil(len(keys) / rows))
        figure.legend(handles, list(keys), loc="outside upper center", ncols=columns, frameon=False)
    if text:
        figure.supxlabel(_wrap(text, figure.get_figwidth() - 0.8), color=GREY, fontsize="small")
    return figure


def share_y(panels: Sequence[Axes]) -> None:
    """Give the panels one vertical scale, which covers them all."""
    for panel in panels[1:]:
        panel.sharey(panels[0])
    for panel in panels:
        panel.autoscale(axis="y")


def short_names(names: Iterable[object], most: int = 20) -> list[str]:
    return [text if len(text) <= most else text[: most - 1] + "…" for text in map(str, names)]


def name_ticks(ax: Axes, names: Sequence[object]) -> None:
    """Name the positions 0, 1, ... of the x axis, on a slant if the names would collide."""
    texts = short_names(names)
    ax.set_xticks(range(len(texts)), [plain(text) for text in texts])
    ax.set_xlim(-0.6, len(texts) - 0.4)
    if len(texts) * (max(map(len, texts)) + 1) > TICK_LETTERS * ax.bbox.width / ax.figure.dpi:
        size = "x-small" if len(texts) > 12 else "medium"
        for text in ax.get_xticklabels():
            text.set(rotation=50, ha="right", rotation_mode="anchor", fontsize=size)


def number_ticks(axis: Axis, integer: bool = False) -> None:
    """Set few enough ticks for a small panel."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=integer))


def date_ticks(axis: Axis) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def log_axis(ax: Axes, side: str) -> None:
    """Give one side a log scale, with plain numbers and enough ticks over a short range."""
    ax.set(**{f"{side}scale": "log"})
    axis = ax.xaxis if side == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    decades = np.log10(high / low)
    if decades < 1:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif decades < 2.7:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _wrap(text: str, inches: float) -> str:
    return plain(textwrap.fill(text, max(int(NOTE_LETTERS * inches), 55)))
