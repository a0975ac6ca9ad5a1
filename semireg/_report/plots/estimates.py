"""Estimates with their intervals, one to a line: average effects, and random effects."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from semireg._inference.effects import effects_table, largest, strongest_variables, usual_changes
from semireg._inference.multiplicity import t_limit
from semireg._inference.term_estimates import first_rows, random_effects
from semireg._model.model import Model
from semireg._report.plots.layout import date_ticks, finish, get_axes, short_names
from semireg._report.plots.style import BLUE, PALETTE, REFERENCE_LINE, plain, response_label
from semireg._utils.checks import require_alpha
from semireg._utils.exceptions import UnavailableError
from semireg._utils.markup import number
from semireg._utils.types import Floats

MOST_EFFECTS = 20
MOST_NAMED = 30  # levels


def plot_effects(model: Model, alpha: float, ax: Axes | None) -> Axes:
    alpha = require_alpha(alpha)
    variables = list(model.frame.design.effect_variables)
    can_rank = model.fit.has_slopes or bool(model.fit.terms)
    is_wide = can_rank and len(variables) > MOST_EFFECTS
    if is_wide:
        variables = strongest_variables(model, variables, MOST_EFFECTS)
    effects = effects_table(model, alpha, variables=variables)
    if effects.empty:
        raise UnavailableError(
            "The formula has no lone predictor that varies, so there are no average effects. "
            "Use plot()."
        )
    notes = ["Each is the average slope times one SD, or the step between two levels."]
    if is_wide or len(effects) > MOST_EFFECTS:
        effects = largest(model, effects, MOST_EFFECTS)
        notes.append(f"Showing the {len(effects)} largest.")
    changes = usual_changes(model, effects.index)
    table = effects[["estimate", "conf_low", "conf_high"]].mul(changes, axis=0)
    if not model.is_sound:
        table[["conf_low", "conf_high"]] = np.nan
    table.index = [
        name if change == 1 else f"{name} (+{number(change, 2)})"
        for name, change in zip(short_names(effects.index, 28), changes, strict=True)
    ]
    ax = get_axes(ax, (6.4, 1.7 + 0.28 * len(table)))
    order = np.argsort(table["estimate"].abs().fillna(-1).to_numpy(), kind="stable")
    _draw(ax, table.iloc[order])
    ax.set_xlabel(f"Change in {response_label(model)}")
    finish(None, ax, {}, [*notes, _bars(table, alpha)])
    return ax


def draw_random_effects(ax: Axes, model: Model, term: str, alpha: float) -> str:
    """Draw one term's levels in the order of their effects, and return a note."""
    table = random_effects(model)
    family = model.sample.family
    if family.shares_terms:
        names = {f"{term} [{predictor}]": predictor for predictor in family.predictors}
        table = table.loc[list(names)]
        table.index = pd.Index([f"{level} [{names[name]}]" for name, level in table.index])
    else:
        table = table.loc[[term]].droplevel(0)
    margin = t_limit(alpha, model.fit.error_df) * table["std_error"] if model.is_sound else np.nan
    table = table.assign(conf_low=table["estimate"] - margin, conf_high=table["estimate"] + margin)
    name = plain(term if family.link == "identity" else f"{term}, {family.link} scale")
    serial = [fitted for fitted in model.fit.terms if fitted.label == term and fitted.is_serial]
    if serial and not family.shares_terms:
        ax.set_ylabel(name)
        return _draw_series(ax, table, first_rows(model, serial[0]), serial[0].knots[:, 0], alpha)
    table = table.sort_values("estimate", kind="stable")
    table.index = short_names(table.index)
    _draw(ax, table)
    ax.set_xlabel(name)
    return _bars(table, alpha)


def _draw_series(
    ax: Axes, table: pd.DataFrame, rows: pd.DataFrame, series: Floats, alpha: float
) -> str:
    """Draw the effects at the labels' times, joined within each series."""
    times: Any = rows.iloc[:, -1]
    if isinstance(times.dtype, pd.PeriodDtype):
        times = times.dt.to_timestamp()
    elif times.dtype.kind == "m":
        times = times / pd.Timedelta(days=1)
    else:
        times = times.astype(object).infer_objects()
    codes = np.unique(series)
    ax.axhline(0, **REFERENCE_LINE)
    for code, color in zip(codes, PALETTE, strict=False):
        at = series == code
        ax.plot(times[at], table["estimate"][at], color=color, linewidth=1, gid="estimate")
    ax.set_xlabel(plain(str(times.name)))
    if times.dtype.kind == "M":
        date_ticks(ax.xaxis)
    if len(codes) > 1:
        return (
            f"Lines: {min(len(codes), len(PALETTE))} of the {len(codes):,} series that have labels."
        )
    ax.fill_between(times, table["conf_low"], table["conf_high"], color=BLUE, alpha=0.2, lw=0)
    return _bars(table, alpha).replace("Bars", "Band")


def _bars(table: pd.DataFrame, alpha: float) -> str:
    if table["conf_low"].isna().all():
        return "No intervals: the fit has no sound standard errors."
    return f"Bars: {100 * (1 - alpha):g}% intervals."


def _draw(ax: Axes, table: pd.DataFrame) -> None:
    places = np.arange(len(table))
    is_named = len(table) <= MOST_NAMED
    ax.axvline(0, **REFERENCE_LINE)
    ends = table["conf_low"], table["conf_high"]
    ax.hlines(places, *ends, BLUE, linewidth=2 if is_named else 0.7, alpha=0.6, gid="interval")
    ax.plot(table["estimate"], places, "o", color=BLUE, ms=5 if is_named else 2, gid="estimate")
    ax.set_ylim(-0.7, len(table) - 0.3)
    if is_named:
        size = "medium" if ax.bbox.height / ax.figure.dpi > 0.17 * len(table) else "xx-small"
        ax.set_yticks(places, [plain(name) for name in table.index], fontsize=size)
    else:
        ax.set(yticks=[], ylabel=f"{len(table):,} levels, in order")
