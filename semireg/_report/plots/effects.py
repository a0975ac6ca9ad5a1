"""`Result.plot`: which panels to draw, and the figure that holds them."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semireg._formula.wording import listing, quoted
from semireg._model.model import Model
from semireg._report.plots.classes import draw_chances, draw_likeliest
from semireg._report.plots.curves import draw_curves
from semireg._report.plots.estimates import draw_random_effects
from semireg._report.plots.layout import Keys, finish, get_panels, share_y
from semireg._report.plots.rows import draw_rows, is_wide
from semireg._report.plots.slices import Slicer
from semireg._report.plots.style import PALETTE
from semireg._report.plots.surface import draw_surface
from semireg._utils.checks import require_alpha
from semireg._utils.exceptions import UnavailableError

Panel = tuple[str, ...]  # one variable, or two, or a random term
MOST_PANELS = 9
MOST_LISTED = 4  # held values that a note spells out
TWINS = 0.98  # the correlation at which one predictor cannot move without another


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
        figure, (own,) = get_panels(1, ax)
        return finish(figure, own, *draw_rows(own, model))
    slicer = Slicer(model, at, alpha, simultaneous)
    panels = _default_panels(slicer) if terms is None else _named_panels(slicer, terms)
    if unused := [name for name in slicer.given if all(name in panel for panel in panels)]:
        raise ValueError(
            f"`at` holds {unused[0]!r} still, but the plot varies it. Leave it out of `at`, or "
            "choose other `terms`."
        )
    figure, axes = get_panels(len(panels), ax, f"Choose one, as in terms={panels[0][0]!r}.")
    keys: Keys = {}
    curves = []
    for panel, own in zip(panels, axes, strict=True):
        if panel[0] in slicer.random:
            slicer.notes.append(draw_random_effects(own, model, panel[0], alpha))
            continue
        variables = [slicer.variables[name] for name in panel]
        if model.sample.family.classes:
            keys |= (draw_likeliest if panel[1:] else draw_chances)(own, slicer, *variables)
        elif len(panel) == 2 and not any(variable.is_factor for variable in variables):
            draw_surface(own, slicer, *variables)
        else:
            keys = draw_curves(own, slicer, *variables) | keys
            curves.append(own)
    share_y(curves)
    panels = [panel for panel in panels if panel[0] not in slicer.random]
    notes = [*held_note(slicer, panels), *_twin_note(slicer, panels), *slicer.notes]
    return finish(figure, axes[0], keys, notes)


def _default_panels(slicer: Slicer) -> list[Panel]:
    written = list(slicer.model.frame.design.effect_variables)
    free = [name for name in written if name not in slicer.given] or written[:1]
    if not free:
        if not (names := [*(slicer.random or slicer.variables)]):
            raise UnavailableError(
                "The formula has no predictor to plot the fit along. summary() shows the mean, "
                "and plot_diagnostics() the residuals."
            )
        return [(name,) for name in names]
    if smooths := _smooth_panels(slicer):
        return _term_panels(slicer, smooths, free)
    if len(free) == 1:
        return [tuple(free)]
    vary = all(len(slicer.variables[name].grid(2)) > 1 for name in free)
    if len(free) == 2 and vary and (pair := _pair(slicer, *free)):
        return [pair]
    ranked = [name for name in slicer.ranking() if name in free]
    if len(ranked) > MOST_PANELS:
        slicer.notes.append(
            f"Showing the {MOST_PANELS} of {len(ranked):,} predictors that move the fit most."
        )
    return [(name,) for name in ranked[:MOST_PANELS]]


def _smooth_panels(slicer: Slicer) -> dict[str, list[Panel]]:
    """For each smooth, the first panel that fits of those its kind offers, or one a column."""
    found: dict[str, list[Panel]] = {}
    for term in (one for one in slicer.model.frame.design.parsed.specials if not one.predictor):
        if term.role == "smooth":
            offered = term.rules.panels(term) or [term.variables]
            fitting = [one for one in offered if _fits(slicer, one)]
            found[term.name] = fitting[:1] or [(name,) for name in offered[-1]]
    return found


def _fits(slicer: Slicer, panel: Panel) -> bool:
    first, *others = (slicer.variables[name] for name in panel)
    vary = all(len(one.grid(2)) > 1 for one in (first, *others))
    if slicer.model.sample.family.classes and any(one.is_factor for one in others):
        return False  # the classes take the colours
    return not others or (len(others) == 1 and vary and not first.is_factor)


def _term_panels(slicer: Slicer, smooths: dict[str, list[Panel]], free: list[str]) -> list[Panel]:
    """The smooths in the formula's order, then the other predictors."""
    panels = [tuple(v for v in one if v in free) for own in smooths.values() for one in own]
    panels += [(name,) for name in free if not any(name in panel for panel in panels)]
    panels = list(dict.fromkeys(filter(None, panels))) or [tuple(free)]
    if len(panels) > MOST_PANELS:
        slicer.notes.append(f"Showing {MOST_PANELS} of {len(panels):,} terms; see `terms`.")
    return panels[:MOST_PANELS]


def _written_panels(slicer: Slicer) -> dict[str, list[Panel]]:
    """The panels of the special terms, by their spellings without spaces."""
    found: dict[str, list[Panel]] = {}
    smooths = _smooth_panels(slicer)
    for term in (one for one in slicer.model.frame.design.parsed.specials if not one.predictor):
        if term.role == "random":
            names = [
                name
                for name in slicer.random
                if term.name in (name, name.rpartition("): ")[0] + ")")
            ]
            own: list[Panel] = [(name,) for name in names]
            found |= {name: [(name,)] for name in names}
            if (group := ":".join(term.group or term.variables)) not in slicer.variables:
                found[group] = [*found.get(group, []), *own]
        else:
            own = smooths.get(term.name, [(name,) for name in term.variables])
        found |= {term.name: own, term.source: own}
    return {name.replace(" ", ""): own for name, own in found.items()}


def _pair(slicer: Slicer, first: str, second: str) -> Panel | None:
    """Two variables in the order to draw them, or None if the colours would not suffice."""
    for x, by in ((first, second), (second, first)):
        if 0 < len(slicer.variables[by].levels) <= len(PALETTE):
            return None if slicer.model.sample.family.classes else (x, by)
    has_factor = any(slicer.variables[name].is_factor for name in (first, second))
    return None if has_factor else (first, second)


def _named_panels(slicer: Slicer, terms: str | Sequence[str]) -> list[Panel]:
    try:
        names = [terms] if isinstance(terms, str) else list(terms)
    except TypeError:
        names = []
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"`terms` must be a predictor's name, or a list of them; got {terms!r}.")
    known = {term.name: term.variables for term in slicer.model.frame.design.terms}
    known |= {spelt: (name,) for name in slicer.variables for spelt in (quoted(name), name)}
    panels, written = [], _written_panels(slicer)
    for name in names:
        if name not in known and (own := written.get(name.replace(" ", ""))):
            panels += own
            continue
        parts = [name] if name in known else [part.strip() for part in name.split(":")]
        if not all(part in known for part in parts):
            raise ValueError(
                f"`terms` names {name!r}, which is not in the formula. Choose from "
                f"{listing([*slicer.variables, *_smooth_panels(slicer), *slicer.random], 12)}, or "
                "join two with a colon."
            )
        panel: Panel | None = tuple(dict.fromkeys(v for part in parts for v in known[part]))
        if panel and len(panel) > 1:
            panel = _pair(slicer, *panel) if len(panel) == 2 else None
        if not panel:
            raise ValueError(
                f"`terms` names {name!r}, which does not fit in a panel: that shows one variable, "
                f"two numeric ones, or one by a factor of up to {len(PALETTE)} levels. Name one "
                "variable, and hold the others with `at`."
            )
        panels.append(panel)
    return list(dict.fromkeys(panels))


def held_note(slicer: Slicer, panels: Sequence[Panel]) -> list[str]:
    held = [name for name in slicer.variables if not all(name in panel for panel in panels)]
    design = slicer.model.frame.design
    offsets = [name for name in held if name not in design.effect_variables]
    listed = held if len(held) <= MOST_LISTED else list(dict.fromkeys([*slicer.given, *offsets]))
    values = [slicer.variables[name].describe(slicer.held[name]) for name in listed]
    if len(listed) < len(held):
        values.append(f"{'otherwise ' if listed else ''}their medians or commonest levels")
    notes = [f"Other predictors are held at {', '.join(values)}."] if held else []
    return notes + ["Random effects are 0, as for a typical group."] * bool(
        slicer.random and panels
    )


def _twin_note(slicer: Slicer, panels: Sequence[Panel]) -> list[str]:
    """A warning for spectra and the like, where varying one column alone makes impossible rows."""
    rows, scores = slicer.model.sample.some_rows(1000), {}
    for name, variable in slicer.variables.items():
        if not variable.is_factor and np.ptp(values := variable.values[rows]):
            scores[name] = (values - values.mean()) / values.std()
    for panel in panels:
        for name, other in product(panel, scores):
            is_held = name in scores and other not in panel
            if is_held and abs(np.mean(scores[name] * scores[other])) > TWINS:
                return [f"{name} moves with {other}, so varying it alone leaves the data."]
    return []
