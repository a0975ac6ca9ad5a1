"""`Result.plot_terms`: each term of a penalized fit, centred, on the scale of the link."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure

from semireg._formula import listing
from semireg._inference.averager import class_names
from semireg._inference.term_parts import PartialEffect, part_table, parts_of
from semireg._model.model import Model
from semireg._report.plots.curves import draw_rug, place_ticks
from semireg._report.plots.effects import term_names
from semireg._report.plots.estimates import draw_random_effects
from semireg._report.plots.layout import add_legend, finish, get_panels, share_y, short_names
from semireg._report.plots.means import COLUMNS, draw_series
from semireg._report.plots.slices import PlotVariable
from semireg._report.plots.style import BLACK, PALETTE, REFERENCE_LINE, plain
from semireg._report.plots.surface import far_from_rows, label_axes, map_aspect
from semireg._utils.checks import require_alpha
from semireg._utils.exceptions import UnavailableError
from semireg._utils.runtime import single_threaded

MOST_PANELS = 12
STEPS = 200
COSTLY_STEPS = 40  # along each side of a surface, or along a curve that averages other variables
LONGEST_TITLE = 28
RUG_LABELS = 500


def plot_terms(
    model: Model, terms: str | Sequence[str] | None, alpha: float, ax: Axes | None
) -> Axes | Figure:
    alpha = require_alpha(alpha)
    link = model.require_penalized("separate terms").family.link
    parts = _chosen(parts_of(model), terms)
    scale = "" if link == "identity" else f", on the {link} scale"
    intervals = f", with {100 * (1 - alpha):g}% intervals" if model.is_sound else ""
    notes = [f"Each term is centred{scale}{intervals}."]
    if terms is None and len(parts) > MOST_PANELS:
        notes.append(f"Showing {MOST_PANELS} of {len(parts):,} terms; see `terms`.")
        parts = parts[:MOST_PANELS]

    figure, panels = get_panels(len(parts), ax, f"Choose one, as in terms={parts[0].title!r}.")
    on_one_scale = []
    for part, panel in zip(parts, panels, strict=True):
        with single_threaded():
            if not part.along:
                draw_random_effects(panel, model, part.title, alpha)
            elif part.along[1:] and not any(PlotVariable(model, n).is_factor for n in part.along):
                _draw_surface(panel, model, part, alpha)
                notes.append("Dots: labels. A surface is blank far from them.")
            else:
                notes += _draw_curves(panel, model, part, alpha)
                if not (part.multiplier or part.predictor):
                    on_one_scale.append(panel)
    share_y(on_one_scale)
    return finish(figure, panels[0], {}, notes)


def _chosen(parts: list[PartialEffect], terms: Any) -> list[PartialEffect]:
    if not parts:
        raise UnavailableError("The formula has no term to draw. summary() shows the mean.")
    if terms is None:
        return parts
    chosen = []
    for name in term_names(terms):
        named = [part for part in parts if part.title.replace(" ", "") == name.replace(" ", "")]
        named = named or [part for part in parts if name in (*part.along, *part.labels)]
        if not named:
            raise ValueError(
                f"`terms` names {name!r}, which is not in the formula. Choose from "
                f"{listing(dict.fromkeys(part.title for part in parts), 12)}, or their variables."
            )
        chosen += named
    return list(dict.fromkeys(chosen))


def _at_labels(model: Model, variable: PlotVariable) -> Any:
    sample = model.sample
    return variable.column(variable.values[sample.labeled[sample.some_labels(RUG_LABELS)]])


def _draw_curves(ax: Axes, model: Model, part: PartialEffect, alpha: float) -> list[str]:
    """Draw a part along one variable, for each level of any factor and each class."""
    variables = [PlotVariable(model, name, part.period) for name in part.along]
    x, *others = sorted(variables, key=lambda variable: variable.is_factor)
    grid = x.grid(STEPS if part.is_whole else COSTLY_STEPS)
    values = {by.name: by.source.steps(len(PALETTE)) for by in others} | {x.name: grid}
    classes = class_names(model.fit, link=True)
    table = part_table(model, part, values, alpha)[COLUMNS].to_numpy()
    by_level = table.reshape(-1, len(grid), len(classes) or 1, len(COLUMNS)).swapaxes(1, 2)
    series = by_level.reshape(-1, len(grid), len(COLUMNS))
    ax.axhline(0, **REFERENCE_LINE)
    keys = draw_series(ax, pd.Index(x.column(grid)), series, x.is_factor)
    ax.set(xlabel=x.label, ylabel=plain(_title(part)))
    if len(keys) > 1:
        axes = [by.column(values[by.name]) for by in others] + ([classes] if classes else [])
        names = [", ".join(cell) for cell in product(*axes)]
        add_legend(ax, keys, names, title=others[0].label if others else None, fontsize="small")

    notes = x.hidden_levels()
    for by in others:
        notes += by.hidden_levels(len(PALETTE))
    if not x.is_factor:
        draw_rug(ax, _at_labels(model, x), color=BLACK, alpha=0.4, gid="labels")
        notes.append("Ticks: labels.")
    if x.is_logged:
        place_ticks(ax.xaxis, x)
    if not part.is_whole:
        notes.append("A term's other variables are averaged over.")
    if part.multiplier:
        notes.append(f"{part.title} is the coefficient of {part.multiplier}.")
    return notes


def _title(part: PartialEffect) -> str:
    title = part.title if len(part.title) <= LONGEST_TITLE else " and ".join(part.along)
    if not (title.endswith(")") and title in part.labels):
        title = f"Partial for {title}"
    return short_names([title], LONGEST_TITLE + 8)[0]


def _draw_surface(ax: Axes, model: Model, part: PartialEffect, alpha: float) -> None:
    x, y = (PlotVariable(model, name) for name in part.along)
    across, up = (variable.grid(COSTLY_STEPS) for variable in (x, y))
    table = part_table(model, part, {y.name: up, x.name: across}, alpha)
    heights = table["estimate"].to_numpy().reshape(len(up), len(across), -1)[..., 0]
    labeled = model.sample.labeled
    is_far = far_from_rows(x.values[labeled], y.values[labeled], across, up)
    axes = (x.column(across), y.column(up))
    look: dict[str, Any] = {"cmap": "RdBu_r", "norm": CenteredNorm()}
    filled = ax.contourf(*axes, np.where(is_far, np.nan, heights), 12, **look)
    filled.set_gid("estimate")
    title = ", ".join([part.title, *class_names(model.fit, link=True)[:1]])
    ax.figure.colorbar(filled, ax=ax, label=plain(title))
    ax.plot(_at_labels(model, x), _at_labels(model, y), ".", c=BLACK, ms=2.5, gid="labels")
    label_axes(ax, x, y, map_aspect(model, x, y))
