"""`Result.plot`: which panels to draw, and the figure that holds them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from semireg._formula.wording import listing, quoted
from semireg._model.model import Model
from semireg._report.plots.classes import draw_chances, draw_likeliest
from semireg._report.plots.curves import draw_curves
from semireg._report.plots.estimates import draw_random_effects
from semireg._report.plots.layout import Keys, finish, get_axes, get_panels, share_y
from semireg._report.plots.rows import draw_rows, is_wide
from semireg._report.plots.slices import Slicer
from semireg._report.plots.style import PALETTE
from semireg._report.plots.surface import draw_surface
from semireg._utils.checks import require_alpha
from semireg._utils.exceptions import UnavailableError

Panel = tuple[str, ...]  # one variable, or two, or a random term
MOST_PANELS = 9
MOST_LISTED = 4  # held values that a note spells out
COLLINEAR = 0.98  # the correlation at which one predictor cannot move without another


def plot_fit(
    model: Model,
    terms: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    alpha: float,
    ax: Axes | None,
    simultaneous: bool = False,
) -> Axes | Figure:
    alpha = require_alpha(alpha)
    if terms is None and at is None and is_wide(model):
        ax = get_axes(ax)
        return finish(None, ax, *draw_rows(ax, model))
    slicer = Slicer(model, at, alpha, simultaneous)
    panels = _default_panels(slicer) if terms is None else _named_panels(slicer, terms)
    for name in slicer.given:
        if all(name in panel for panel in panels):
            raise ValueError(
                f"`at` holds {name!r} still, but the plot varies it. Leave it out of `at`, or "
                "choose other `terms`."
            )
    cells = [(panel, level) for panel in panels for level in _split_levels(slicer, panel)]
    figure, axes = get_panels(len(cells), ax, f"Choose one, as in terms={panels[0][0]!r}.")

    keys: Keys = {}
    with_curves = []
    for (panel, level), panel_ax in zip(cells, axes, strict=True):
        if panel[0] in slicer.random:
            slicer.notes.append(draw_random_effects(panel_ax, model, panel[0], alpha))
            continue
        x, *others = (slicer.variables[name] for name in panel)
        is_surface = bool(others) and not others[0].is_factor
        if model.sample.family.classes and is_surface:
            keys |= draw_likeliest(panel_ax, slicer, x, others[0])
        elif model.sample.family.classes:
            keys |= draw_chances(panel_ax, slicer, x, {by.name: level for by in others})
        elif is_surface:
            draw_surface(panel_ax, slicer, x, others[0])
        else:
            keys = draw_curves(panel_ax, slicer, x, *others) | keys
            with_curves.append(panel_ax)
    share_y(with_curves)
    panels = [panel for panel in panels if panel[0] not in slicer.random]
    notes = [*held_notes(slicer, panels), *_collinearity_notes(slicer, panels), *slicer.notes]
    if slicer.random and panels:
        notes.insert(0, "Random effects are 0, as for a typical group.")
    return finish(figure, axes[0], keys, [*notes, *slicer.thinning_notes()])


def _split_levels(slicer: Slicer, panel: Panel) -> list[float]:
    """List the levels that get a panel each, since classes take the colours; else one NaN."""
    if slicer.model.sample.family.classes and panel[1:] and slicer.variables[panel[1]].is_factor:
        return list(slicer.variables[panel[1]].grid())
    return [np.nan]


def _default_panels(slicer: Slicer) -> list[Panel]:
    """Choose the smooths' own panels, or one for up to two variables, or one for each variable."""
    written = list(slicer.model.frame.design.effect_variables)
    free = [name for name in written if name not in slicer.given] or written[:1]
    if not free:
        names = slicer.random or list(slicer.variables)
        if not names:
            raise UnavailableError(
                "The formula has no predictor to plot the fit along. summary() shows the mean, "
                "and plot_diagnostics() the residuals."
            )
        return [(name,) for name in names]
    smooths = _smooth_panels(slicer)
    if smooths:
        return _term_panels(slicer, smooths, free)
    pair = _ordered_pair(slicer, *free) if len(free) == 2 else None
    if pair and _fits_one_panel(slicer, pair):
        return [pair]
    ranked = free if len(free) == 1 else [name for name in slicer.ranking() if name in free]
    if len(ranked) > MOST_PANELS:
        slicer.notes.append(
            f"Showing the {MOST_PANELS} of {len(ranked):,} predictors that move the fit most."
        )
    return [(name,) for name in ranked[:MOST_PANELS]]


def _mean_specials(slicer: Slicer) -> list[Any]:
    """List the formula's special terms, such as ``s(x)``, but for those of the dispersion."""
    return [term for term in slicer.model.frame.design.parsed.specials if not term.predictor]


def _smooth_panels(slicer: Slicer) -> dict[str, list[Panel]]:
    """Give each smooth the first panel that fits of those its kind offers, or one a column."""
    panels: dict[str, list[Panel]] = {}
    for term in _mean_specials(slicer):
        if term.role == "smooth":
            offered = term.rules.panels(term) or [term.variables]
            fitting = [
                panel
                for panel in offered
                if _fits_one_panel(slicer, panel) and not slicer.variables[panel[0]].is_factor
            ]
            panels[term.name] = fitting[:1] or [(name,) for name in offered[-1]]
    return panels


def _fits_one_panel(slicer: Slicer, panel: Panel) -> bool:
    if len(panel) == 1:
        return True
    all_vary = all(len(slicer.variables[name].grid(2)) > 1 for name in panel)
    return len(panel) == 2 and all_vary and len(_split_levels(slicer, panel)) == 1


def _term_panels(slicer: Slicer, smooths: dict[str, list[Panel]], free: list[str]) -> list[Panel]:
    """List the smooths in the formula's order, and then the other predictors."""
    panels = [
        tuple(name for name in panel if name in free)
        for of_smooth in smooths.values()
        for panel in of_smooth
    ]
    panels += [(name,) for name in free if not any(name in panel for panel in panels)]
    panels = list(dict.fromkeys(filter(None, panels))) or [tuple(free)]
    if len(panels) > MOST_PANELS:
        slicer.notes.append(f"Showing {MOST_PANELS} of {len(panels):,} terms; see `terms`.")
    return panels[:MOST_PANELS]


def _written_panels(slicer: Slicer) -> dict[str, list[Panel]]:
    """Give the panels of the special terms, by their spellings without spaces."""
    by_name: dict[str, list[Panel]] = {}
    smooths = _smooth_panels(slicer)
    for term in _mean_specials(slicer):
        if term.role == "random":
            effects = [
                name
                for name in slicer.random
                if name == term.name or name.startswith(f"{term.name}: ")
            ]
            panels: list[Panel] = [(name,) for name in effects]
            by_name |= {name: [(name,)] for name in effects}
            group = ":".join(term.group or term.variables)
            if group not in slicer.variables:
                by_name[group] = [*by_name.get(group, []), *panels]
        else:
            panels = smooths.get(term.name, [(name,) for name in term.variables])
        by_name |= {term.name: panels, term.source: panels}
    return {name.replace(" ", ""): panels for name, panels in by_name.items()}


def _ordered_pair(slicer: Slicer, first: str, second: str) -> Panel | None:
    """Order two variables for drawing, or give None if the colours would not suffice."""
    for x, by in ((first, second), (second, first)):
        if 0 < slicer.variables[by].level_count <= len(PALETTE):
            return (x, by)
    has_factor = any(slicer.variables[name].is_factor for name in (first, second))
    return None if has_factor else (first, second)


def _named_panels(slicer: Slicer, terms: str | Sequence[str]) -> list[Panel]:
    variables_of = {
        term.name: term.variables
        for term in slicer.model.frame.design.terms
        if set(term.variables) <= set(slicer.variables)
    }
    variables_of |= {spelt: (name,) for name in slicer.variables for spelt in (quoted(name), name)}
    written = _written_panels(slicer)
    panels = []
    for name in term_names(terms):
        if name not in variables_of and written.get(name.replace(" ", "")):
            panels += written[name.replace(" ", "")]
            continue
        parts = [name] if name in variables_of else [part.strip() for part in name.split(":")]
        if not all(part in variables_of for part in parts):
            choices = [*slicer.variables, *_smooth_panels(slicer), *slicer.random]
            raise ValueError(
                f"`terms` names {name!r}, which is no single predictor of the formula. Choose "
                f"from {listing(choices, 12)}, or join two with a colon."
            )
        panel: Panel | None = tuple(dict.fromkeys(v for part in parts for v in variables_of[part]))
        if panel and len(panel) > 1:
            panel = _ordered_pair(slicer, *panel) if len(panel) == 2 else None
        if not panel:
            raise ValueError(
                f"`terms` names {name!r}, which does not fit in a panel: that shows one variable, "
                f"two numeric ones, or one by a factor of up to {len(PALETTE)} levels. Name one "
                "variable, and hold the others with `at`."
            )
        panels.append(panel)
    return list(dict.fromkeys(panels))


def term_names(terms: Any) -> list[str]:
    """Check a plot's argument `terms`, and return it as a list."""
    is_list = isinstance(terms, Iterable) and not isinstance(terms, str)
    names = list(terms) if is_list else [terms]
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`terms` must be a term's name, or a list of them; got {terms!r}.")
    return names


def held_notes(slicer: Slicer, panels: Sequence[Panel]) -> list[str]:
    """Say at what values the other predictors are held."""
    held = [name for name in slicer.variables if not all(name in panel for panel in panels)]
    listed = held
    if len(held) > MOST_LISTED:
        offsets = [name for name in held if name not in slicer.model.frame.design.effect_variables]
        listed = list(dict.fromkeys([*slicer.given, *offsets]))
    values = [slicer.variables[name].describe(slicer.held(name)) for name in listed]
    if len(listed) < len(held):
        values.append(f"{'otherwise ' if listed else ''}their medians or commonest levels")
    notes = [f"Other predictors are held at {', '.join(values)}."] if held else []
    blocks = [term.name for term in slicer.model.frame.design.blocks]
    if blocks:
        notes.append(f"The columns of {' and '.join(blocks)} are held at their means.")
    return notes


def _collinearity_notes(slicer: Slicer, panels: Sequence[Panel]) -> list[str]:
    """Warn of spectra and the like, where varying one column alone makes impossible rows."""
    rows = slicer.model.sample.some_rows(1000)
    scores = {
        name: stats.zscore(variable.values[rows])
        for name, variable in slicer.variables.items()
        if not variable.is_factor and np.ptp(variable.values[rows])
    }
    for panel in panels:
        for name in filter(scores.__contains__, panel):
            for other, score in scores.items():
                if other not in panel and abs(np.mean(scores[name] * score)) > COLLINEAR:
                    return [f"{name} moves with {other}, so varying it alone leaves the data."]
    return []
