"""Figures of several panels, and the notes under them."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from semireg._report.plots.style import GREY, caption, get_axes, plain

Keys = dict[str, Artist]  # the entries of a legend
PANEL = (3.2, 2.6)  # inches
KEY_WIDTH = 1.4  # inches, of an entry in a legend
TICK_LETTERS, NOTE_LETTERS = 12, 16  # that fit in an inch


def get_panels(count: int, ax: Axes | None, remedy: str = "") -> tuple[Figure | None, list[Axes]]:
    """One Axes and no figure, or a new pyplot figure and its ``count`` panels."""
    if count == 1:
        return None, [get_axes(ax)]
    if ax is not None:
        raise ValueError(f"`ax` holds one panel, and this plot has {count}. {remedy}")
    from matplotlib import pyplot

    columns = 2 if count in (2, 4) else 3
    rows = -(-count // columns)
    size = (PANEL[0] * columns + 0.6, PANEL[1] * rows + 0.8)
    figure = pyplot.figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def finish(figure: Figure | None, ax: Axes, keys: Keys, notes: Sequence[str]) -> Axes | Figure:
    """Add the legend and the notes to the figure, or to the only Axes, and return that."""
    text, handles = " ".join(dict.fromkeys(notes)), list(keys.values())
    if figure is None:
        if keys and ax.get_legend() is None:
            ax.legend(handles, list(keys), fontsize="small", framealpha=0.8, edgecolor="none")
        if text:
            caption(ax, _wrap(text, ax.bbox.width / ax.figure.dpi))
        return ax
    if keys:
        rows = np.ceil(len(keys) * KEY_WIDTH / figure.get_figwidth())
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


def log_axis(ax: Axes, side: str) -> None:
    """With plain numbers at the ticks, and enough of them over a short range."""
    ax.set(**{f"{side}scale": "log"})
    axis = ax.xaxis if side == "x" else ax.yaxis
    low, high = axis.get_view_interval()
    if (decades := np.log10(high / low)) < 1:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    elif decades < 2.7:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def _wrap(text: str, inches: float) -> str:
    return plain(textwrap.fill(text, max(int(NOTE_LETTERS * inches), 55)))
