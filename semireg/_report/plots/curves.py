"""The fit along one variable, as a curve or as points, perhaps for each level of a factor."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.lines import Line2D

from semireg._report.plots.layout import (
    Keys,
    add_legend,
    date_ticks,
    log_axis,
    name_ticks,
    number_ticks,
)
from semireg._report.plots.slices import FADE_NOTE, PlotVariable, Slice, Slicer
from semireg._report.plots.style import BLACK, GREY, PALETTE, VERMILION, series_style
from semireg._utils.types import Floats

STEPS = 300  # along a curve, unless it has many cycles
STEPS_A_CYCLE = 16
MOST_STEPS = 6000
INK = 4.0  # a dot's opacity, times the root of the number of dots
SHADES = 5  # steps in which a curve fades
PER_BIN = 15  # labels, where the means of bins are drawn
MOST_BINS = 10
BAND_ROOM = 1.5  # times the highest label or fit
OFF_THE_PLOT = 1e4  # times the fit: where an open band is drawn to, as matplotlib skips infinity
RUG_HEIGHT = 0.018  # of the panel


def draw_curves(ax: Axes, slicer: Slicer, x: PlotVariable, by: PlotVariable | None = None) -> Keys:
    """Draw one panel, and return the entries for the figure's legend."""
    family = slicer.model.sample.family
    grid = x.grid(int(np.clip(STEPS_A_CYCLE * x.cycles, STEPS, MOST_STEPS)))
    keys: Keys = {}
    for place in range(1 if by is None else len(by.grid())):
        keys |= _draw_level(ax, slicer, x, grid, by, place)
    ax.set(xlabel=x.label, ylabel=slicer.response)
    if np.isinf(family.limits[1]) and family.link != "identity":
        _limit_height(ax)
    keys |= finish_x_axis(ax, slicer, x)
    if by is None:
        return keys

    levels = by.column(by.grid())
    line: Any = "" if x.is_factor else "-"
    handles = [Line2D([], [], linestyle=line, **series_style(k)) for k in range(len(levels))]
    columns = -(-len(levels) // len(PALETTE))
    add_legend(ax, handles, list(levels), title=by.label, fontsize="small", ncols=columns)
    slicer.notes += by.hidden_levels()
    if slicer.has_band and len(levels) <= len(PALETTE):
        slicer.notes.append(f"Bands: {slicer.coverage}.")
    if "extrapolated" in keys:
        slicer.notes.append(f"{'Hollow' if x.is_factor else 'Dotted'}: extrapolated.")
    return {}


def _draw_level(
    ax: Axes, slicer: Slicer, x: PlotVariable, grid: Floats, by: PlotVariable | None, place: int
) -> Keys:
    """Draw the fit and the labels along ``x``, for the level of ``by`` that has this place."""
    sample = slicer.model.sample
    style = series_style(place)
    varied = {x.name: grid}
    is_drawn = x.is_on(grid)[slicer.labels]
    count = 1
    if by is not None:
        levels = by.grid()
        count = len(levels)
        varied[by.name] = np.full(len(grid), levels[place])
        is_drawn &= by.values[slicer.labels] == levels[place]
    curve = slicer.along(varied, band=count <= len(PALETTE))  # more bands would hide the curves
    far = OFF_THE_PLOT * np.abs(curve.mean)
    curve = curve._replace(upper=np.where(np.isposinf(curve.upper), far, curve.upper))

    values = x.values[slicer.labels[is_drawn]]
    if x.is_factor:
        offset = 0.7 * ((place + 0.5) / count - 0.5)
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(values)) / count
        where = np.searchsorted(grid, values) + offset + jitter
        keys = _draw_points(ax, slicer, np.arange(len(grid), dtype=float) + offset, curve, style)
    else:
        where = x.column(values)
        marker = style["marker"] if by is not None or len(grid) == 1 else ""
        keys = _draw_curve(ax, slicer, x.column(grid), curve, style["color"], marker)

    is_partial = slicer.holds_others(x) if by is None else slicer.holds_others(x, by)
    is_yes_or_no = sample.family.is_binary and sample.trials is None
    on_curve = np.interp(values, grid, curve.mean)
    bounds = slicer.moved(is_drawn, on_curve if is_partial else None)
    dots = style | {"color": BLACK} if by is None else style
    keys |= draw_labels(ax, slicer, where, *bounds, dots)
    if is_partial and not is_yes_or_no and "label" in keys:
        keys["partial residual"] = keys.pop("label")
    if is_yes_or_no and by is None and not x.is_factor:
        shares = on_curve + sample.lower[slicer.labels] - slicer.fitted
        look = {"color": VERMILION, "marker": "D", "zorder": 4}
        keys |= draw_shares(ax, x, values, shares, look)
    return keys


def finish_x_axis(ax: Axes, slicer: Slicer, x: PlotVariable) -> Keys:
    """Name the levels, or else place the ticks and draw the unlabeled rows as a rug."""
    if x.is_factor:
        name_ticks(ax, x.column(x.grid()))
        slicer.notes += x.hidden_levels()
        return {}
    rows = slicer.unlabeled
    keys: Keys = {}
    if len(rows):
        opacity = 0.7 if len(rows) < 200 else 0.25
        draw_rug(ax, x.column(x.values[rows]), color=GREY, alpha=opacity, gid="unlabeled")
        keys["unlabeled row"] = Line2D([], [], color=GREY, marker="|", ms=8, ls="")
    place_ticks(ax.xaxis, x)
    return keys


def place_ticks(axis: Axis, variable: PlotVariable) -> None:
    if variable.is_date:
        date_ticks(axis)
    elif variable.is_logged:
        log_axis(cast(Axes, axis.axes), "x" if isinstance(axis, XAxis) else "y")
    else:
        number_ticks(axis, integer=variable.source.is_count)


def _limit_height(ax: Axes) -> None:
    """Through a log link a wide band is vast, and it must not flatten the curve and the labels."""
    top = np.nanmax(np.concatenate([line.get_ydata() for line in ax.lines]))
    ax.dataLim.y1 = min(ax.dataLim.y1, BAND_ROOM * top)


def draw_shares(
    ax: Axes, x: PlotVariable, values: Floats, shares: Floats, look: dict[str, Any]
) -> Keys:
    """Draw the mean of ``shares`` in bins of equal counts, since 0s and 1s alone show no shape."""
    bins = min(len(values) // PER_BIN, MOST_BINS)
    if bins < 2:
        return {}
    codes = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
    means = pd.DataFrame({"x": values, "y": shares}).groupby(codes).mean()
    where = x.column(means["x"].to_numpy())
    (dots,) = ax.plot(where, means["y"].clip(0, 1), ls="", ms=4, gid="share", **look)
    return {"share in a group": dots}


def with_neighbors(flags: np.ndarray) -> np.ndarray:
    """Extend the flags by one place each way, so that a dotted line joins the solid one."""
    return np.convolve(flags, np.ones(3))[1:-1] > 0


def _draw_curve(ax: Axes, slicer: Slicer, x: Any, curve: Slice, color: str, marker: str) -> Keys:
    """Draw a curve with its band. It is dotted where extrapolated, and fades where in doubt."""
    style: dict[str, Any] = {
        "color": color,
        "linewidth": 2 if len(x) <= STEPS else 0.8,
        "zorder": 3,
        "marker": marker,
        "markevery": max(len(x) // 6, 1),
    }
    keys: Keys = {"fit": Line2D([], [], **style)}
    solid = np.where(curve.extrapolated, np.nan, curve.mean)
    shades = np.round(SHADES - curve.fading * (SHADES - 1))  # from 1, the palest, to full colour
    if (shades[~curve.extrapolated] == SHADES).all():
        ax.plot(x, solid, gid="fit", **style)
    else:
        # Each layer covers less of the curve, and takes it one even step nearer to full colour.
        for layer in range(SHADES):
            part = np.where(shades > layer, solid, np.nan)
            gid = "layer" if layer else "fit"
            ax.plot(x, part, alpha=1 / (SHADES - layer), solid_capstyle="butt", gid=gid, **style)
    if curve.extrapolated.any():
        joined = with_neighbors(curve.extrapolated)
        dotted = np.where(joined, curve.mean, np.nan)
        ax.plot(x, dotted, ":", alpha=shades[joined].mean() / SHADES, gid="extrapolated", **style)
        keys["extrapolated"] = Line2D([], [], linestyle=":", **style)
    if (shades < SHADES).any():
        slicer.notes.append(FADE_NOTE)
    if slicer.has_band:
        keys[f"{slicer.coverage} band"] = ax.fill_between(
            x, curve.lower, curve.upper, color=color, alpha=0.18, linewidth=0, gid="band"
        )
    return keys


def _draw_points(ax: Axes, slicer: Slicer, x: Floats, points: Slice, style: dict[str, Any]) -> Keys:
    keys: Keys = {}
    for name, is_kind, face in (
        ("fit", ~points.extrapolated, style["color"]),
        ("extrapolated", points.extrapolated, "white"),
    ):
        if is_kind.any():
            (keys[name],) = ax.plot(
                x[is_kind], points.mean[is_kind], ls="", ms=7, mfc=face, zorder=4, gid=name, **style
            )
    if slicer.has_band:
        keys[f"{slicer.coverage} band"] = ax.vlines(
            x, points.lower, points.upper, style["color"], linewidth=2, zorder=3, gid="band"
        )
    return keys


def draw_labels(
    ax: Axes, slicer: Slicer, x: Any, lower: Floats, upper: Floats, style: dict[str, Any]
) -> Keys:
    """Draw exact labels as dots, intervals as bars, and one-sided ones as arrowheads."""
    keys: Keys = {}
    crowded = len(slicer.labels) > 300
    opacity = float(np.clip(INK / np.sqrt(len(slicer.labels)), 0.12, 0.5))
    faint: dict[str, Any] = {"alpha": opacity, "zorder": 0.9 if crowded else 2}  # under the band
    bounds = style | {"color": VERMILION} if style["color"] == BLACK else style
    for name, is_kind, y, look in (
        ("label", lower == upper, lower, style | {"ms": 2.5 if crowded else 4}),
        ("at most", np.isneginf(lower), upper, bounds | {"marker": "v", "ms": 6}),
        ("at least", np.isposinf(upper), lower, bounds | {"marker": "^", "ms": 6}),
    ):
        if is_kind.any():
            (keys[name],) = ax.plot(x[is_kind], y[is_kind], ls="", mew=0, gid=name, **look, **faint)
    is_kind = np.isfinite(lower) & np.isfinite(upper) & (lower < upper)
    if is_kind.any():
        keys["interval"] = ax.vlines(
            x[is_kind], lower[is_kind], upper[is_kind], bounds["color"], gid="interval", **faint
        )
    return keys


def draw_rug(ax: Axes, x: Any, **style: Any) -> None:
    ax.plot(x, np.full(len(x), RUG_HEIGHT), "|", ms=8, transform=ax.get_xaxis_transform(), **style)
    ax.set_ymargin(0.08)
