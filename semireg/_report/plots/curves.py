"""The fit along one variable, as a curve or as points, perhaps for each level of a factor."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from semireg._report.plots.layout import Keys, add_legend, log_axis, name_ticks
from semireg._report.plots.slices import FADE_NOTE, PlotVariable, Slice, Slicer
from semireg._report.plots.style import BLACK, GREY, PALETTE, VERMILION, series_style
from semireg._utils.types import Floats

STEPS, STEPS_A_TURN, MOST_STEPS = 300, 16, 6000  # along a curve; the second is for a cycle
INK = 4.0  # a dot's opacity, times the root of the number of dots
SHADES = 5  # steps in which a curve fades
PER_GROUP, MOST_GROUPS = 15, 10  # of 0/1 labels, whose means are drawn
BAND_ROOM = 1.5  # times the highest label or fit
OFF_THE_PLOT = 1e4  # times the fit: where an open band is drawn to, as matplotlib skips infinity
RUG_HEIGHT = 0.018  # of the panel


def draw_curves(ax: Axes, slicer: Slicer, x: PlotVariable, by: PlotVariable | None = None) -> Keys:
    """Draw one panel, and return the entries for a legend."""
    keys: Keys = {}
    grid, named = x.grid(int(np.clip(STEPS_A_TURN * x.turns, STEPS, MOST_STEPS))), []
    groups = [None] if by is None else list(by.grid(0))
    partial = slicer.holds_others(*([x] if by is None else [x, by]))
    is_binary = slicer.model.sample.family.is_binary and slicer.model.sample.trials is None
    for place, level in enumerate(groups):
        varied, own = {x.name: grid}, np.isin(x.values[slicer.labels], grid) | (not x.is_factor)
        style, offset = series_style(place), 0.0
        if by is not None:
            varied[by.name] = np.full(len(grid), level)
            own &= by.values[slicer.labels] == level
            offset = 0.7 * ((place + 0.5) / len(groups) - 0.5)
        found = slicer.along(varied)
        far = OFF_THE_PLOT * np.abs(found.mean)
        found = found._replace(upper=np.where(np.isposinf(found.upper), far, found.upper))
        values = x.values[slicer.labels[own]]
        fits = np.interp(values, grid, found.mean)
        if len(groups) > len(PALETTE):  # so many bands would hide the curves
            found = found._replace(lower=np.nan * grid, upper=np.nan * grid)
        if x.is_factor:
            jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values)) / len(groups)
            where = np.searchsorted(grid, values) + offset + jitter
            drawn = _points(ax, slicer, np.arange(len(grid), dtype=float) + offset, found, style)
        else:
            where = x.column(values)
            marker = style["marker"] if by is not None or len(grid) == 1 else ""
            drawn = _curve(ax, slicer, x.column(grid), found, style["color"], marker)
        dots = style | {"color": BLACK} if by is None else style
        marks = draw_labels(ax, slicer, where, *slicer.moved(own, fits if partial else None), dots)
        if is_binary and by is None and not x.is_factor:
            marks |= _shares(ax, slicer, x, fits)
        name = "partial residual" if partial and not is_binary else "label"
        keys |= drawn | {(name if k == "label" else k): v for k, v in marks.items()}
        named.append(Line2D([], [], linestyle="" if x.is_factor else "-", **style))
    ax.set(xlabel=x.label, ylabel=slicer.response)
    if (
        np.isinf(slicer.model.sample.family.limits[1])
        and slicer.model.sample.family.link != "identity"
    ):
        _cap(ax)
    if x.is_factor:
        name_ticks(ax, x.column(grid))
    else:
        keys |= draw_rug(ax, x.column(x.values[slicer.unlabeled]))
        place_ticks(ax.xaxis, x)
    for factor in (x, by):
        if factor and (count := len(factor.grid(0))) < len(factor.levels):
            slicer.notes.append(
                f"Showing the {count} commonest of {len(factor.levels):,} levels of {factor.name}."
            )
    if by is None:
        return keys
    look = {"title": by.label, "fontsize": "small", "ncols": -(-len(groups) // len(PALETTE))}
    add_legend(ax, named, list(by.column(by.grid(0))), **look)
    if slicer.has_band and len(groups) <= len(PALETTE):
        slicer.notes.append(f"Bands: {slicer.coverage}.")
    if "extrapolated" in keys:
        slicer.notes.append(f"{'Hollow' if x.is_factor else 'Dotted'}: extrapolated.")
    return {}


def place_ticks(axis: Axis, variable: PlotVariable) -> None:
    """Few enough ticks for a small panel, at whole numbers for a count."""
    if variable.kind == "date":
        locator = AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(ConciseDateFormatter(locator))
    elif variable.is_logged:
        log_axis(cast(Axes, axis.axes), "x" if isinstance(axis, XAxis) else "y")
    else:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=variable.is_count))


def _cap(ax: Axes) -> None:
    """Through a log link a wide band is vast, and it must not flatten the curve and the labels."""
    lines = [line.get_ydata() for line in ax.lines]
    top = np.nanmax(np.concatenate(lines))
    ax.dataLim.y1 = min(ax.dataLim.y1, BAND_ROOM * top)


def _shades(doubt: Floats) -> Floats:
    """From 1, the palest, to full colour."""
    return np.round(SHADES - doubt * (SHADES - 1))


def _shares(ax: Axes, slicer: Slicer, x: PlotVariable, fits: Floats) -> Keys:
    """The curve plus the mean residual, in equal groups: 0s and 1s alone show no shape."""
    if (count := min(len(fits) // PER_GROUP, MOST_GROUPS)) < 2:
        return {}
    values = x.values[slicer.labels]
    shares = fits + slicer.model.sample.lower[slicer.labels] - slicer.fitted
    edges = np.quantile(values, np.arange(1, count) / count)
    means = pd.DataFrame({"x": values, "y": shares}).groupby(np.searchsorted(edges, values)).mean()
    where, heights = x.column(means["x"].to_numpy()), means["y"].clip(0, 1)
    (dots,) = ax.plot(where, heights, "D", color=VERMILION, ms=4, zorder=4, gid="share")
    return {"share in a group": dots}


def _curve(ax: Axes, slicer: Slicer, x: Any, found: Slice, color: str, marker: str) -> Keys:
    keys: Keys = {}
    style: dict[str, Any] = {
        "color": color,
        "linewidth": 2 if len(x) <= STEPS else 0.8,
        "zorder": 3,
    }
    style |= {"marker": marker, "markevery": max(len(x) // 6, 1)}
    solid, shades = np.where(found.extrapolated, np.nan, found.mean), _shades(found.doubt)
    keys["fit"] = Line2D([], [], **style)
    if (shades[~found.extrapolated] == SHADES).all():
        ax.plot(x, solid, gid="fit", **style)
    else:
        # Each layer covers less of the curve, and takes it one even step nearer to full colour.
        for layer in range(SHADES):
            part, gid = np.where(shades > layer, solid, np.nan), "layer" if layer else "fit"
            ax.plot(x, part, alpha=1 / (SHADES - layer), solid_capstyle="butt", gid=gid, **style)
    if found.extrapolated.any():
        joined = np.convolve(found.extrapolated, np.ones(3))[1:-1] > 0
        dashed, opacity = np.where(joined, found.mean, np.nan), shades[joined].mean() / SHADES
        ax.plot(x, dashed, ":", alpha=opacity, gid="extrapolated", **style)
        keys["extrapolated"] = Line2D([], [], linestyle=":", **style)
    if (shades < SHADES).any():
        slicer.notes.append(FADE_NOTE)
    if slicer.has_band:
        keys[f"{slicer.coverage} band"] = ax.fill_between(
            x, found.lower, found.upper, color=color, alpha=0.18, linewidth=0, gid="band"
        )
    return keys


def _points(ax: Axes, slicer: Slicer, x: Floats, found: Slice, style: dict[str, Any]) -> Keys:
    keys: Keys = {}
    for name, shown, face in (
        ("fit", ~found.extrapolated, style["color"]),
        ("extrapolated", found.extrapolated, "white"),
    ):
        if shown.any():
            (keys[name],) = ax.plot(
                x[shown], found.mean[shown], ls="", ms=7, mfc=face, zorder=4, gid=name, **style
            )
    if slicer.has_band:
        keys[f"{slicer.coverage} band"] = ax.vlines(
            x, found.lower, found.upper, style["color"], linewidth=2, zorder=3, gid="band"
        )
    return keys


def draw_labels(
    ax: Axes, slicer: Slicer, x: Any, lower: Floats, upper: Floats, style: dict[str, Any]
) -> Keys:
    """Exact labels as dots, intervals as bars, and one-sided ones as arrowheads at the bound."""
    keys: Keys = {}
    crowded = len(slicer.labels) > 300
    opacity = float(np.clip(INK / np.sqrt(len(slicer.labels)), 0.12, 0.5))
    faint: dict[str, Any] = {"alpha": opacity, "zorder": 0.9 if crowded else 2}  # under the band
    bounds = style | {"color": VERMILION} if style["color"] == BLACK else style
    for name, shown, y, look in (
        ("label", lower == upper, lower, style | {"ms": 2.5 if crowded else 4}),
        ("at most", np.isneginf(lower), upper, bounds | {"marker": "v", "ms": 6}),
        ("at least", np.isposinf(upper), lower, bounds | {"marker": "^", "ms": 6}),
    ):
        if shown.any():
            (keys[name],) = ax.plot(x[shown], y[shown], ls="", mew=0, gid=name, **look, **faint)
    if (shown := np.isfinite(lower) & np.isfinite(upper) & (lower < upper)).any():
        keys["interval"] = ax.vlines(
            x[shown], lower[shown], upper[shown], bounds["color"], gid="interval", **faint
        )
    return keys


def draw_rug(ax: Axes, x: Any) -> Keys:
    if not len(x):
        return {}
    style: dict[str, Any] = {"color": GREY, "ms": 8, "alpha": 0.7 if len(x) < 200 else 0.25}
    heights, along_x = np.full(len(x), RUG_HEIGHT), ax.get_xaxis_transform()
    ax.plot(x, heights, "|", transform=along_x, gid="unlabeled", **style)
    ax.set_ymargin(0.08)
    return {"unlabeled row": Line2D([], [], color=GREY, marker="|", ms=8, ls="")}
