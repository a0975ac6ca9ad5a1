"""Plots of a fit of classes: the chance of each along a variable, and the likeliest over two."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from semireg._inference.rows import spread_rows
from semireg._model.model import Model
from semireg._report.plots.curves import draw_shares, finish_x_axis, with_neighbors
from semireg._report.plots.layout import Keys
from semireg._report.plots.slices import PlotVariable, Slice, Slicer
from semireg._report.plots.style import BLACK, GREY, MARKERS, PALETTE, plain
from semireg._report.plots.surface import MAP_STEPS, far_from_rows, label_axes, map_aspect
from semireg._utils.types import Floats

STEPS = 150
LONGEST_KEY = 24  # characters


def class_colors(model: Model) -> Any:
    """Give each class a colour. Ordered classes run from dark to light."""
    count = len(model.sample.family.classes)
    if model.sample.family.class_kind == "ordered":
        return colormaps["viridis"](np.linspace(0, 0.9, count))
    if count <= len(PALETTE):
        return to_rgba_array(PALETTE[:count])
    palette = colormaps["tab10" if count <= 10 else "tab20"]
    return palette(np.arange(count) % palette.N)


def class_keys(model: Model, linestyle: Any = "") -> Keys:
    """Make a legend's entries. It drops a name that starts with _, so each has the response's."""
    keys: Keys = {}
    for k, color in enumerate(class_colors(model)):
        level = model.sample.family.classes[k]
        name = f"{model.frame.design.response} = {level}"
        name = name if len(name) <= LONGEST_KEY else level.lstrip("_")
        keys[plain(name)] = Line2D([], [], color=color, marker=_marker(k), linestyle=linestyle)
    return keys


def _marker(k: int) -> str:
    return MARKERS[k % len(MARKERS)]


def draw_chances(ax: Axes, slicer: Slicer, x: PlotVariable, within: Mapping[str, float]) -> Keys:
    """Draw the chance of each class along one variable, ``within`` a level of any other."""
    model = slicer.model
    grid = x.grid(STEPS)
    colors = class_colors(model)
    has_bands = len(colors) <= len(PALETTE) and slicer.has_band
    varied = {x.name: grid}
    is_drawn = np.ones(len(slicer.labels), bool)
    for name, level in within.items():
        varied[name] = np.full(len(grid), level)
        is_drawn &= slicer.variables[name].values[slicer.labels] == level
        ax.set_title(plain(slicer.variables[name].describe(level)), fontsize="medium")
    chances = slicer.along(varied, has_bands)

    rows = slicer.labels[is_drawn]
    for k, color in enumerate(colors):
        chance = chances.of_class(k)
        look: dict[str, Any] = {"color": color, "zorder": 3}
        if x.is_factor:
            where = np.arange(len(grid)) + 0.6 * ((k + 0.5) / len(colors) - 0.5)
            ax.plot(where, chance.mean, ls="", marker=_marker(k), ms=6, gid="fit", **look)
            ax.vlines(where, chance.lower, chance.upper, linewidth=2, gid="band", **look)
            continue
        _draw_chance(ax, x.column(grid), chance, color)
        if has_bands:
            residuals = (model.sample.lower[rows] == k) - slicer.fitted[is_drawn, k]
            shares = np.interp(x.values[rows], grid, chance.mean) + residuals
            if draw_shares(ax, x, x.values[rows], shares, look | {"marker": _marker(k)}):
                slicer.notes.append("Points: the fit plus the mean residual, in bins of labels.")
    if chances.extrapolated.any() and not x.is_factor:
        slicer.notes.append("Dotted: extrapolated.")
    if has_bands:
        slicer.notes.append(f"Bands: {slicer.coverage}.")
    ax.set(xlabel=x.label, ylabel=slicer.response, ylim=(-0.06, 1.04))
    return class_keys(model, "" if x.is_factor else "-") | finish_x_axis(ax, slicer, x)


def _draw_chance(ax: Axes, x: Any, chance: Slice, color: Any) -> None:
    solid = np.where(chance.extrapolated, np.nan, chance.mean)
    dotted = np.where(with_neighbors(chance.extrapolated), chance.mean, np.nan)
    ax.plot(x, solid, color=color, lw=2, zorder=3, gid="fit")
    ax.plot(x, dotted, ":", color=color, zorder=3, gid="extrapolated")
    ax.fill_between(x, chance.lower, chance.upper, color=color, alpha=0.15, lw=0, gid="band")


def draw_likeliest(ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable) -> Keys:
    """Shade the likeliest class over two variables, more strongly as its lead grows."""
    model = slicer.model
    grids = (x.grid(MAP_STEPS), y.grid(MAP_STEPS))
    across, up = np.meshgrid(*grids)
    points, defined = slicer.points({x.name: across.ravel(), y.name: up.ravel()})
    chances = spread_rows(model.fit.predict(points), defined, 0)
    second, first = np.sort(chances, axis=1)[:, -2:].T
    strength = np.where(defined, 0.08 + 0.42 * (first - second), 0)
    aspect = map_aspect(model, x, y)
    if aspect:
        strength[far_from_rows(x.values, y.values, *grids).ravel()] = 0
    colors = class_colors(model)[chances.argmax(axis=1), :3]
    cells = (1 - strength[:, None] * (1 - colors)).reshape(*across.shape, 3)
    ax.pcolormesh(x.column(grids[0]), y.column(grids[1]), cells, gid="fit", rasterized=True)

    def places(rows: np.ndarray) -> tuple[Any, Any]:
        return x.column(x.values[rows]), y.column(y.values[rows])

    if len(slicer.unlabeled):
        ax.scatter(*places(slicer.unlabeled), s=5, c=GREY, linewidths=0, gid="unlabeled")
    draw_classes(ax, model, *places(slicer.labels), model.sample.lower[slicer.labels])
    label_axes(ax, x, y, aspect)
    slicer.notes[:0] = ["Shade: the likeliest class, paler where another is close. Marks: labels."]
    return class_keys(model)


def draw_classes(ax: Axes, model: Model, x: Any, y: Any, codes: Floats) -> None:
    """Draw labels, each with the colour and marker of its class."""
    look: dict[str, Any] = {"s": 36 if len(codes) < 200 else 16, "edgecolors": BLACK, "lw": 0.6}
    for k, color in enumerate(class_colors(model)):
        where = (x[codes == k], y[codes == k])
        ax.scatter(*where, color=color, marker=_marker(k), zorder=3, gid="label", **look)
