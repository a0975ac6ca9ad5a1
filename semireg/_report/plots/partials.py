"""`Result.plot_terms`: each term of a penalized fit, centred, on the scale of the link."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from semireg._formula import listing
from semireg._inference.averager import class_names
from semireg._inference.averaging import Labeled, crossed, is_logged, raw_values, span_of
from semireg._inference.means import label
from semireg._inference.term_parts import PartialEffect, part_table, parts_of
from semireg._model.model import Model
from semireg._report.plots.estimates import draw_random_effects
from semireg._report.plots.layout import (
    add_legend,
    finish,
    get_panels,
    log_axis,
    share_y,
    short_names,
)
from semireg._report.plots.means import draw_series
from semireg._report.plots.slices import MOST_LEVELS, TOO_FAR
from semireg._report.plots.style import BLACK, GREY, PALETTE, axis_label, plain
from semireg._utils.checks import require_alpha
from semireg._utils.exceptions import UnavailableError
from semireg._utils.runtime import single_threaded

MOST_PANELS = 12
STEPS, AVERAGED_STEPS, SURFACE_STEPS = 200, 40, 40
LONGEST_TITLE = 28
RUG_LABELS, RUG_HEIGHT = 500, 0.018  # the most that are drawn; as a share of the panel


def plot_terms(
    model: Model, terms: str | Sequence[str] | None, alpha: float, ax: Axes | None
) -> Axes | Figure:
    alpha, link = require_alpha(alpha), model.require_penalized("separate terms").family.link
    parts, notes, curves = _chosen(parts_of(model), terms), [], []
    if terms is None and len(parts) > MOST_PANELS:
        notes.append(f"Showing {MOST_PANELS} of {len(parts):,} terms; see `terms`.")
        parts = parts[:MOST_PANELS]
    figure, panels = get_panels(len(parts), ax, f"Choose one, as in terms={parts[0].title!r}.")
    for part, panel in zip(parts, panels, strict=True):
        with single_threaded():
            if not part.along:
                draw_random_effects(panel, model, part.title, alpha)
            elif part.along[1:] and part.along[1] not in model.frame.design.levels:
                _surface(panel, model, part, alpha)
                notes.append("Dots: labels. A surface is blank far from them.")
            else:
                notes += _curves(panel, model, part, alpha)
                curves += [panel] * (not (part.multiplier or part.predictor))
    share_y(curves)
    first = "Each term is centred" + f", on the {link} scale" * (link != "identity")
    first += f", with {100 * (1 - alpha):g}% intervals." if model.is_sound else "."
    return finish(figure, panels[0], {}, [first, *notes])


def _chosen(parts: list[PartialEffect], terms: Any) -> list[PartialEffect]:
    if not parts:
        raise UnavailableError("The formula has no term to draw. summary() shows the mean.")
    names = list(terms) if isinstance(terms, list | tuple) else [terms]
    if terms is None:
        return parts
    if not (names and all(isinstance(name, str) for name in names)):
        raise TypeError(f"`terms` must be a term's name, or a list of them; got {terms!r}.")
    found = []
    for name in names:
        own = [one for one in parts if one.title.replace(" ", "") == name.replace(" ", "")]
        if not (own := own or [one for one in parts if name in (*one.along, *one.labels)]):
            raise ValueError(
                f"`terms` names {name!r}, which is not in the formula. Choose from "
                f"{listing(dict.fromkeys(one.title for one in parts), 12)}, or their variables."
            )
        found += own
    return list(dict.fromkeys(found))


def _values(
    model: Model, part: PartialEffect, name: str, steps: int, most: int = MOST_LEVELS
) -> pd.Index:
    """The commonest levels, the two values of a 0/1 column, or steps over the range."""
    training = Labeled.of(model).training
    if levels := model.frame.design.levels.get(name):
        commonest = np.argsort(-np.bincount(training.codes(name)), kind="stable")[:most]
        return pd.Index([levels[code] for code in np.sort(commonest)], tupleize_cols=False)
    if len(numbers := training.distinct(name)) > 2:
        spaced = np.geomspace if is_logged(model, name) else np.linspace
        numbers = spaced(*span_of(model, name, part.period), steps)
    return pd.Index(raw_values(model, name, numbers))


def _labels(model: Model, part: PartialEffect, name: str) -> Any:
    """Where some of them lie along a number; within the cycle that is drawn, if it has one."""
    values = Labeled.of(model).values(name)[model.sample.some_labels(RUG_LABELS)]
    low, high = span_of(model, name, part.period)
    values = np.where(values > high, low + (values - low) % (high - low or 1), values)
    is_span = model.frame.data[name].dtype.kind == "m"
    return values if is_span else raw_values(model, name, values)


def _curves(ax: Axes, model: Model, part: PartialEffect, alpha: float) -> list[str]:
    (x, *by), design, data = part.along, model.frame.design, model.frame.data
    values = {name: _values(model, part, name, 0, len(PALETTE)) for name in by}
    values[x] = _values(model, part, x, STEPS if part.is_whole else AVERAGED_STEPS)
    table = part_table(model, part, values, alpha)[["estimate", "conf_low", "conf_high"]]
    classes = class_names(model.fit, link=True)
    found = table.to_numpy().reshape(-1, len(values[x]), len(classes) or 1, 3).swapaxes(1, 2)
    is_factor = x in design.levels
    ax.axhline(0, color=GREY, linestyle=":", linewidth=1)
    keys = draw_series(ax, values[x], found.reshape(-1, len(values[x]), 3), is_factor)
    title = part.title if len(part.title) <= LONGEST_TITLE else " and ".join(part.along)
    is_named = title.endswith(")") and title in part.labels
    title = short_names([title if is_named else f"Partial for {title}"], LONGEST_TITLE + 8)[0]
    ax.set(xlabel=axis_label(x, data), ylabel=plain(title))
    if len(keys) > 1:
        levels = [[label(one)] for one in values[by[0]]] if by else [[]]
        names = [
            ", ".join([*one, *own]) for one in levels for own in [[c] for c in classes] or [[]]
        ]
        add_legend(ax, keys, names, title=axis_label(by[0], data) if by else None, fontsize="small")
    if not is_factor:
        at = _labels(model, part, x)
        look: dict[str, Any] = {"color": BLACK, "ms": 7, "alpha": 0.4, "gid": "labels"}
        ax.plot(at, np.full(len(at), RUG_HEIGHT), "|", transform=ax.get_xaxis_transform(), **look)
        ax.set_ymargin(0.08)
        if is_logged(model, x):
            log_axis(ax, "x")
    notes = [
        f"Showing the {len(own)} commonest of {len(design.levels[name]):,} levels of {name}."
        for name, own in values.items()
        if len(own) < len(design.levels.get(name, ()))
    ]
    notes += ["Ticks: labels."] * (not is_factor)
    notes += ["A term's other variables are averaged over."] * (not part.is_whole)
    return notes + [f"{part.title} is the coefficient of {part.multiplier}."] * bool(
        part.multiplier
    )


def _surface(ax: Axes, model: Model, part: PartialEffect, alpha: float) -> None:
    (x, y), data = part.along, model.frame.data
    values = {name: _values(model, part, name, SURFACE_STEPS) for name in (y, x)}
    heights = part_table(model, part, values, alpha)["estimate"].to_numpy()
    heights = heights.reshape(len(values[y]), len(values[x]), -1)[..., 0]
    labeled, grid = Labeled.of(model), crossed(values)
    points = model.frame.design.read(grid, [x, y], fill=False)[0]
    at, own = (
        np.column_stack([read(name) / np.ptp(points[name].values) for name in (x, y)])
        for read in (lambda name: points[name].values, labeled.values)
    )
    heights = np.where(KDTree(own).query(at)[0].reshape(heights.shape) > TOO_FAR, np.nan, heights)
    filled = ax.contourf(values[x], values[y], heights, 12, cmap="RdBu_r", norm=CenteredNorm())
    filled.set_gid("estimate")
    title = ", ".join([part.title, *class_names(model.fit, link=True)[:1]])
    ax.figure.colorbar(filled, ax=ax, label=plain(title))
    ax.plot(*(_labels(model, part, name) for name in (x, y)), ".", c=BLACK, ms=2.5, gid="labels")
    ax.set(xlabel=axis_label(x, data), ylabel=axis_label(y, data))
    for side, name in (("x", x), ("y", y)):
        if is_logged(model, name):
            log_axis(ax, side)
