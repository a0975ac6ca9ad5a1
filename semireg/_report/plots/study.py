"""The balance of the labels, and the forecast for more of them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semireg._model.model import Model
from semireg._report.plots.layout import Keys, finish, get_axes, get_panels, short_names
from semireg._report.plots.style import BLUE, GREY, REFERENCE_LINE, VERMILION, plain, response_label
from semireg._study.balance import LEVEL
from semireg._utils.exceptions import UnavailableError

MOST_TERMS = 25


def plot_balance(table: pd.DataFrame, ax: Axes | None) -> Axes:
    if table.empty:
        raise UnavailableError("The formula has no predictor on which to compare the rows.")
    notes = ["Zero means that the labeled rows have the mean of all rows."]
    if len(table) > MOST_TERMS:
        notes.append(f"Showing the {MOST_TERMS} of {len(table):,} that differ most.")
    table = table.assign(gap=table["difference"].abs(), is_clear=table["p_value"] <= LEVEL)
    table = table.sort_values(["is_clear", "gap"], kind="stable").tail(MOST_TERMS)
    ax = get_axes(ax, (6.4, 1.9 + 0.26 * len(table)))
    places = np.arange(len(table))
    ax.axvline(0, **REFERENCE_LINE)
    ax.hlines(places, 0, table["difference"], GREY, linewidth=0.7)
    keys: Keys = {}
    for name, is_shown, color, marker in (
        ("within chance", ~table["is_clear"], BLUE, "o"),
        ("mean or spread clearly differs", table["is_clear"], VERMILION, "D"),
    ):
        if is_shown.any():
            (keys[name],) = ax.plot(
                table["difference"][is_shown], places[is_shown], marker, c=color, gid=name
            )
    reach = max(1.15 * table["gap"].max(), 0.5)
    ax.set(xlim=(-reach, reach), ylim=(-0.7, len(table) - 0.3))
    ax.set_yticks(places, [plain(name) for name in short_names(table.index, 28)])
    ax.set_xlabel("Labeled rows less all rows, in SDs")
    finish(None, ax, keys, notes)
    return ax


def plot_forecast(model: Model, table: pd.DataFrame, alpha: float) -> Figure:
    """The table's first line is for the present labels."""
    figure, panels = get_panels(2, None)
    titles = {"rmse": "RMSE of a prediction"}
    titles["mean_half_width"] = f"Half-width of the mean's {100 * (1 - alpha):g}% interval"
    for ax, (column, title) in zip(panels, titles.items(), strict=True):
        (line,) = ax.plot(table["labels"], table[column], "--", color=BLUE, gid="forecast")
        (dot,) = ax.plot(*table[["labels", column]].iloc[0], "o", color=VERMILION, gid="now")
        ax.set(xlabel="Labels in all", ylabel=response_label(model))
        ax.set_title(title, fontsize="medium")
        ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
        ax.grid(alpha=0.25)
    notes = ["The further labels are taken to be drawn at random."]
    finish(figure, panels[0], {"now": dot, "forecast": line}, notes)
    assert figure is not None
    return figure
