"""The colours, markers and axis labels that every plot shares."""

from typing import Any

from semireg._formula import units_of
from semireg._model.model import Model
from semireg._report.wording import response_name, with_unit

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
SKY = "#56B4E9"
BLACK = "#000000"
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", SKY, BLACK)
GREY = "#767676"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
COLORMAP = "viridis"
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}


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
    return plain(with_unit(name, units_of(data)))


def response_label(model: Model) -> str:
    return plain(response_name(model))
