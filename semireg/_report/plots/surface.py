"""The fit over two numeric variables, as filled contours."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import RegularGridInterpolator

from semireg._report.plots.curves import place_ticks
from semireg._report.plots.slices import FADE_NOTE, PlotVariable, Slice, Slicer
from semireg._report.plots.style import BLACK, COLORMAP
from semireg._utils.exceptions import UnavailableError
from semireg._utils.types import Floats

STEPS, DOUBT_STEPS = 60, 24  # standard errors cost more than the fit, and vary slowly
VEILS, PALEST = 8, 0.85


def draw_surface(ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable) -> None:
    across, up = x.grid(STEPS), y.grid(STEPS)
    if min(len(across), len(up)) < 2:
        still, other = (x, y) if len(across) < 2 else (y, x)
        raise UnavailableError(
            f"{still.name!r} is constant, so there is no surface. Use terms={other.name!r}."
        )
    found = _slice(slicer, x, y, (across, up), False)
    mean, outside = found.mean.reshape(len(up), -1), found.extrapolated.reshape(len(up), -1)
    sample, rows = slicer.model.sample, slicer.labels

    # The colours span the fit where it has support, so that a wild corner cannot flatten them.
    coarse = x.grid(DOUBT_STEPS), y.grid(DOUBT_STEPS)
    doubt = _slice(slicer, x, y, coarse, True).doubt.reshape(len(coarse[1]), -1)
    is_sure = RegularGridInterpolator(coarse, doubt.T)(tuple(np.meshgrid(across, up))) < 1 / VEILS
    span = np.r_[mean[is_sure & ~outside & np.isfinite(mean)], slicer.fitted]
    levels = MaxNLocator(12).tick_values(span.min(), span.max())
    axes = x.column(across), y.column(up)
    filled = ax.contourf(*axes, mean, levels, cmap=COLORMAP, extend="both")
    filled.set_gid("fit")
    ax.figure.colorbar(filled, ax=ax, label=slicer.response)
    notes = ["Circles: labels."]

    if len(others := slicer.unlabeled):
        ax.scatter(
            x.column(x.values[others]),
            y.column(y.values[others]),
            s=11 if len(others) < 300 else 4,
            c=BLACK,
            edgecolors="white",
            linewidths=0.4 if len(others) < 300 else 0,
            alpha=1 if len(others) < 300 else 0.45,
            zorder=2,
            gid="unlabeled",
        )
        notes.append("Dots: unlabeled.")
    # A label's colour is comparable with the surface only if no other variable bears on it.
    colors = np.tile([1.0, 1.0, 1.0, 1.0], (len(rows), 1))
    if not slicer.holds_others(x, y):
        exact = sample.lower[rows] == sample.upper[rows]
        norm = BoundaryNorm(levels, filled.cmap.N, extend="both")
        colors[exact] = filled.cmap(norm(sample.lower[rows]))[exact]
    ax.scatter(
        x.column(x.values[rows]),
        y.column(y.values[rows]),
        s=30 if len(rows) < 300 else 12,
        c=colors,
        edgecolors="white",
        linewidths=0.8,
        path_effects=[withStroke(linewidth=1.8, foreground=BLACK)],
        zorder=3,
        clip_on=False,
        gid="label",
    )
    if doubt.max() > 0.5 / VEILS:
        _fade(ax, x.column(coarse[0]), y.column(coarse[1]), doubt)
        notes.append(FADE_NOTE)
    if outside.any() and slicer.has_band and not outside.all():
        edge = ax.contour(*axes, 1.0 * outside, [0.5], colors=BLACK, linestyles=":", linewidths=1)
        edge.set_gid("extrapolated")
        notes.append("Beyond the dotted line: extrapolated.")
    elif outside.any():
        veil = ax.contourf(*axes, outside.astype(float), [0.5, 1.5], colors="white", alpha=0.6)
        veil.set_gid("extrapolated")
        notes.append("Pale: extrapolated.")
    slicer.notes[:0] = notes
    ax.set(xlabel=x.label, ylabel=y.label)
    place_ticks(ax.xaxis, x)
    place_ticks(ax.yaxis, y)


def _slice(
    slicer: Slicer, x: PlotVariable, y: PlotVariable, grids: tuple[Floats, Floats], band: bool
) -> Slice:
    across, up = np.meshgrid(*grids)
    return slicer.along({x.name: across.ravel(), y.name: up.ravel()}, band)


def _fade(ax: Axes, across: Any, up: Any, doubt: Floats) -> None:
    """Veil the surface in white, more thickly as its standard error nears the labels' SD."""
    shares = np.arange(1, VEILS + 1) / VEILS
    colors = [(1.0, 1.0, 1.0, PALEST * share) for share in shares]
    ax.contourf(across, up, doubt, np.r_[shares - 0.5 / VEILS, 2], colors=colors).set_gid("doubt")
