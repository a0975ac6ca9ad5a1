"""The fit over two numeric variables, as filled contours. Over coordinates it is a map."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.contour import ContourSet
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

from semireg._formula import units_of
from semireg._inference.support import wide_gap
from semireg._model.model import Model
from semireg._report.plots.curves import place_ticks
from semireg._report.plots.slices import FADE_NOTE, PlotVariable, Slice, Slicer
from semireg._report.plots.style import BLACK, COLORMAP
from semireg._report.wording import coordinate_pair
from semireg._utils.exceptions import UnavailableError
from semireg._utils.types import Bools, Floats

STEPS = 60
MAP_STEPS = 120
FADING_STEPS = 24  # standard errors cost more than the fit, and vary slowly
VEILS = 8  # steps in which a surface fades
PALEST = 0.85
BLANK_GAPS = 1.5  # of random points' own ground, a thousandth is so many wide gaps from them all
LONGEST_MAP = 10  # the most that one side of a map may be over the other


def draw_surface(ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable) -> None:
    aspect = map_aspect(slicer.model, x, y)
    across, up = (variable.grid(MAP_STEPS if aspect else STEPS) for variable in (x, y))
    if min(len(across), len(up)) < 2:
        constant, other = (x, y) if len(across) < 2 else (y, x)
        raise UnavailableError(
            f"{constant.name!r} is constant, so there is no surface. Use terms={other.name!r}."
        )
    surface = _slice(slicer, x, y, (across, up), band=False)
    mean = surface.mean.reshape(len(up), -1)
    outside = surface.extrapolated.reshape(len(up), -1)
    coarse = (x.grid(FADING_STEPS), y.grid(FADING_STEPS))
    coarse_fading = _slice(slicer, x, y, coarse, band=True).fading.reshape(len(coarse[1]), -1)
    fading = RegularGridInterpolator(coarse, coarse_fading.T)(tuple(np.meshgrid(across, up)))
    notes = ["Circles: labels."]
    if aspect:
        is_blank = far_from_rows(x.values, y.values, across, up)
        mean[is_blank] = np.nan
        fading[is_blank] = 0
        outside = np.ma.masked_array(outside, is_blank)
        notes.append("Blank: far from every row.")

    # The colours span the fit where it has support, so that a wild corner cannot flatten them.
    is_sure = (fading < 1 / VEILS) & np.isfinite(mean) & ~np.asarray(outside)
    span = np.r_[mean[is_sure], slicer.fitted]
    levels = MaxNLocator(12).tick_values(span.min(), span.max())
    axes = (x.column(across), y.column(up))
    filled = ax.contourf(*axes, mean, levels, cmap=COLORMAP, extend="both")
    filled.set_gid("fit")
    ax.figure.colorbar(filled, ax=ax, label=slicer.response)

    _draw_labels(ax, slicer, x, y, filled)
    # The colours outline a map's rows, and a sample of a grid's cells would only speckle it.
    if aspect and slicer.thins_unlabeled:
        slicer.thins_unlabeled = False
    elif len(slicer.unlabeled):
        _draw_unlabeled(ax, slicer, x, y)
        notes.append("Dots: unlabeled.")
    if fading.max() > 0.5 / VEILS:
        _fade(ax, axes, fading)
        notes.append(FADE_NOTE)
    if outside.any():
        notes.append(_mark_outside(ax, axes, outside, as_line=slicer.has_band))
    slicer.notes[:0] = notes
    label_axes(ax, x, y, aspect)


def label_axes(ax: Axes, x: PlotVariable, y: PlotVariable, aspect: float | None) -> None:
    """Name both axes and place their ticks. A map is narrow, and its numbers are long."""
    ax.set(xlabel=x.label, ylabel=y.label)
    place_ticks(ax.xaxis, x)
    place_ticks(ax.yaxis, y)
    if aspect:
        ax.set_aspect(aspect)
        ax.locator_params("x", nbins=3)


def map_aspect(model: Model, x: PlotVariable, y: PlotVariable) -> float | None:
    """Give the aspect that keeps distances true, if the two variables are a map's coordinates.

    Their names must say so, and their units and extents must not deny it.
    """
    data = model.frame.data
    pair = coordinate_pair(data[[x.name, y.name]].head(0))
    units = units_of(data)
    if pair is None or x.is_logged or y.is_logged:
        return None
    if pair[1].lower().startswith("lat"):  # a degree of longitude shrinks toward the poles
        latitudes = (y if y.name == pair[1] else x).values
        shrinkage = max(np.cos(np.radians(np.median(latitudes))), 1 / LONGEST_MAP)
        return float(1 / shrinkage if y.name == pair[1] else shrinkage)
    shorter, longer = sorted([np.ptp(x.values), np.ptp(y.values)])
    return (
        1.0 if units.get(x.name) == units.get(y.name) and longer <= LONGEST_MAP * shorter else None
    )


def far_from_rows(x: Floats, y: Floats, across: Floats, up: Floats) -> Bools:
    """Mark the cells of a grid that are farther from every row than rows are from one another."""
    spans = np.array([np.ptp(across), np.ptp(up)])
    points = np.unique(np.column_stack([x, y]), axis=0) / spans
    cells = np.stack(np.meshgrid(across, up), axis=-1) / spans
    reach = BLANK_GAPS * max(wide_gap(points), 1 / len(across), 1 / len(up))
    return np.asarray(KDTree(points).query(cells)[0] > reach)


def _slice(
    slicer: Slicer, x: PlotVariable, y: PlotVariable, grids: tuple[Floats, Floats], band: bool
) -> Slice:
    across, up = np.meshgrid(*grids)
    return slicer.along({x.name: across.ravel(), y.name: up.ravel()}, band)


def _draw_labels(
    ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable, filled: ContourSet
) -> None:
    """Draw the labels as circles, in the surface's colours if no other variable bears on them."""
    sample = slicer.model.sample
    rows = slicer.labels
    colors = np.ones((len(rows), 4))
    if not slicer.holds_others(x, y):
        is_exact = sample.lower[rows] == sample.upper[rows]
        norm = BoundaryNorm(list(filled.levels), filled.cmap.N, extend="both")
        colors[is_exact] = filled.cmap(norm(sample.lower[rows]))[is_exact]
    ax.scatter(
        x.column(x.values[rows]),
        y.column(y.values[rows]),
        s=30 if len(rows) < 150 else 16,
        c=colors,
        edgecolors="white",
        linewidths=0.8,
        path_effects=[withStroke(linewidth=1.8, foreground=BLACK)],
        zorder=3,
        clip_on=False,
        gid="label",
    )


def _draw_unlabeled(ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable) -> None:
    rows = slicer.unlabeled
    look: dict[str, Any] = {"s": 11, "edgecolors": "white", "linewidths": 0.4}
    if len(rows) >= 300:
        look = {"s": 4, "linewidths": 0, "alpha": 0.45}
    where = (x.column(x.values[rows]), y.column(y.values[rows]))
    ax.scatter(*where, c=BLACK, zorder=2, gid="unlabeled", **look)


def _fade(ax: Axes, axes: tuple[Any, Any], fading: Floats) -> None:
    """Veil the surface in white, more thickly as its standard error nears the labels' SD."""
    shares = np.arange(1, VEILS + 1) / VEILS
    colors = [(1.0, 1.0, 1.0, PALEST * share) for share in shares]
    ax.contourf(*axes, fading, np.r_[shares - 0.5 / VEILS, 2], colors=colors).set_gid("doubt")


def _mark_outside(ax: Axes, axes: tuple[Any, Any], outside: Bools, as_line: bool) -> str:
    """Outline the extrapolated part, or veil it if nothing else fades, and return a note."""
    heights = outside.astype(float)
    if as_line and not outside.all():
        edge = ax.contour(*axes, heights, [0.5], colors=BLACK, linestyles=":", linewidths=1)
        edge.set_gid("extrapolated")
        return "Beyond the dotted line: extrapolated."
    ax.contourf(*axes, heights, [0.5, 1.5], colors="white", alpha=0.6).set_gid("extrapolated")
    return "Pale: extrapolated."
