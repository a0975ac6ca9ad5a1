"""What every plot shares: colours, labels, and where to draw."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from semireg._formula import units_of
from semireg._model.model import Model

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, PURPLE = "#0072B2", "#D55E00", "#009E73", "#CC79A7"
ORANGE, SKY, BLACK, GREY = "#E69F00", "#56B4E9", "#000000", "#767676"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
COLORMAP = "viridis"


def series_style(place: int) -> dict[str, Any]:
    """The colour and marker of one of several series, so that colour is never the only cue."""
    return {"color": PALETTE[place % len(PALETTE)], "marker": MARKERS[place % len(MARKERS)]}


def plain(text: object) -> str:
    """A name or level that matplotlib will draw as it is spelt, and not as mathtext."""
    return str(text).replace("$", r"\$")


def axis_label(name: str, data: Any = None) -> str:
    """A column's name, with its unit where ``data`` has one for exactly that name.

    Examples
    --------
    >>> from semireg.datasets import load_alligators
    >>> axis_label("length", load_alligators()), axis_label("log(length)", load_alligators())
    ('length (in)', 'log(length)')
    """
    unit = units_of(data).get(name)
    return plain(f"{name} ({unit})" if unit else name)


def response_label(model: Model) -> str:
    """The name of what is fitted, which for a binomial response is a probability."""
    design = model.frame.design
    if model.sample.family.classes:
        return plain(f"P({design.response})")
    if not model.sample.family.is_binary:
        return axis_label(design.response, model.frame.data)
    if design.parsed.is_counts:
        return plain(f"P({design.sides[0].expression.name})")
    return plain(f"P({design.response} = {(design.response_levels or '01')[1]})")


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
