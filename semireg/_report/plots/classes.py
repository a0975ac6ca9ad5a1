"""Plots of a fit of classes: the chance of each, the likeliest, and how well they predict."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import stats

from semireg._inference.by_row import spread_rows
from semireg._inference.rows import fitted_rows
from semireg._model.model import Model
from semireg._report.plots.curves import draw_rug, place_ticks
from semireg._report.plots.layout import Keys, finish, get_panels, name_ticks, short_names
from semireg._report.plots.slices import PlotVariable, Slicer
from semireg._report.plots.style import BLACK, BLUE, GREY, MARKERS, PALETTE, plain
from semireg._utils.types import Floats

STEPS, MAP_STEPS = 150, 120
PER_BIN, MOST_BINS = 20, 8  # of labels, whose shares are drawn
MOST_WRITTEN = 12  # classes, up to which a table of confusions shows its counts


def class_colors(model: Model) -> Any:
    """Ordered classes run from dark to light."""
    family = model.sample.family
    if family.class_kind == "ordered":
        return colormaps["viridis"](np.linspace(0, 0.9, len(family.classes)))
    palette = PALETTE if len(family.classes) <= len(PALETTE) else colormaps["tab10"].colors  # type: ignore[attr-defined]
    return to_rgba_array([palette[k % len(palette)] for k in range(len(family.classes))])


def class_keys(model: Model, linestyle: Any = "") -> Keys:
    """A legend drops a name that starts with _, so each starts with the response's."""
    names = (f"{model.frame.design.response} = {one}" for one in model.sample.family.classes)
    return {
        plain(name if len(name) <= 24 else name.partition(" = ")[2].lstrip("_")): Line2D(
            [], [], color=color, marker=MARKERS[k % len(MARKERS)], linestyle=linestyle
        )
        for k, (name, color) in enumerate(zip(names, class_colors(model), strict=True))
    }


def draw_chances(ax: Axes, slicer: Slicer, x: PlotVariable) -> Keys:
    """The chance of each class along one variable."""
    model, grid, colors = slicer.model, x.grid(STEPS), class_colors(slicer.model)
    has_bands = len(colors) <= len(PALETTE) and slicer.has_band
    chances = slicer.along({x.name: grid}, has_bands)
    for k, color in enumerate(colors):
        found, marker = chances.of_class(k), MARKERS[k % len(MARKERS)]
        look: dict[str, Any] = {"color": color, "zorder": 3}
        if x.is_factor:
            where = np.arange(len(grid)) + 0.6 * ((k + 0.5) / len(colors) - 0.5)
            ax.plot(where, found.mean, ls="", marker=marker, ms=6, gid="fit", **look)
            ax.vlines(where, found.lower, found.upper, linewidth=2, gid="band", **look)
            continue
        where, outside = x.column(grid), np.convolve(found.extrapolated, np.ones(3))[1:-1] > 0
        ax.plot(where, np.where(found.extrapolated, np.nan, found.mean), lw=2, gid="fit", **look)
        ax.plot(where, np.where(outside, found.mean, np.nan), ":", gid="extrapolated", **look)
        ax.fill_between(where, found.lower, found.upper, color=color, alpha=0.15, lw=0, gid="band")
        slicer.notes += ["Dotted: extrapolated."] * bool(outside.any())
        if has_bands and (bins := min(len(slicer.labels) // PER_BIN, MOST_BINS)) > 1:
            values = x.values[slicer.labels]
            shares = np.interp(values, grid, found.mean) + (model.sample.lower[slicer.labels] == k)
            across, up = _binned(values, shares - slicer.fitted[:, k], bins)[:2]
            ax.plot(
                x.column(across), up.clip(0, 1), ls="", marker=marker, ms=4, gid="share", **look
            )
            slicer.notes.append("Points: the fit plus the mean residual, in bins of labels.")
    slicer.notes += [f"Bands: {slicer.coverage}."] * has_bands
    ax.set(xlabel=x.label, ylabel=slicer.response, ylim=(-0.06, 1.04))
    if x.is_factor:
        name_ticks(ax, x.column(grid))
        return class_keys(model)
    place_ticks(ax.xaxis, x)
    return class_keys(model, "-") | draw_rug(ax, x.column(x.values[slicer.unlabeled]))


def _binned(x: Floats, y: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """The means of both in bins of about equal counts, which keep ties together; and the counts."""
    edges = np.quantile(x, np.arange(1, bins) / bins)
    return _means(np.searchsorted(edges, x), x, y)


def _means(codes: Any, x: Floats, y: Floats) -> tuple[Floats, Floats, Any]:
    counts, across, up = (np.bincount(codes, one) for one in (np.ones(len(x)), x, y))
    used = counts > 0
    return across[used] / counts[used], up[used] / counts[used], counts[used]


def draw_likeliest(ax: Axes, slicer: Slicer, x: PlotVariable, y: PlotVariable) -> Keys:
    """The likeliest class over two variables."""
    model, grids = slicer.model, (x.grid(MAP_STEPS), y.grid(MAP_STEPS))
    across, up = np.meshgrid(*grids)
    table, defined = slicer.rows({x.name: across.ravel(), y.name: up.ravel()})
    chances = spread_rows(fitted_rows(model, table).to_numpy(), defined, 0)
    colors, second, first = class_colors(model), *np.sort(chances, axis=1)[:, -2:].T
    strength = (0.08 * defined + 0.42 * (first - second))[:, None]
    cells = (1 - strength * (1 - colors[chances.argmax(axis=1), :3])).reshape(*across.shape, 3)
    ax.pcolormesh(x.column(grids[0]), y.column(grids[1]), cells, gid="fit", rasterized=True)
    for rows in (slicer.unlabeled, slicer.labels):
        where = x.column(x.values[rows]), y.column(y.values[rows])
        if rows is slicer.labels:
            draw_classes(ax, model, *where, model.sample.lower[rows])
        elif len(rows):
            ax.scatter(*where, s=5, c=GREY, linewidths=0, gid="unlabeled")
    ax.set(xlabel=x.label, ylabel=y.label)
    place_ticks(ax.xaxis, x)
    place_ticks(ax.yaxis, y)
    slicer.notes[:0] = ["Shade: the likeliest class, paler where another is close. Marks: labels."]
    return class_keys(model)


def draw_classes(ax: Axes, model: Model, x: Any, y: Any, codes: Floats) -> None:
    """Labels, each with the colour and marker of its class."""
    look: dict[str, Any] = {"s": 36 if len(codes) < 200 else 16, "edgecolors": BLACK, "lw": 0.6}
    for k, color in enumerate(class_colors(model)):
        own, marker = codes == k, MARKERS[k % len(MARKERS)]
        ax.scatter(x[own], y[own], color=color, marker=marker, zorder=3, gid="label", **look)


def plot_class_diagnostics(model: Model) -> Figure:
    """Whether the held-out chances are as often right as they say, and which classes get mixed."""
    fit, sample = model.require_penalized("chances"), model.sample
    chances, names = fit.predicted(fit.held_out_eta()), fit.family.classes
    events = sample.y[:, None] == np.arange(len(names))
    figure, (left, right) = get_panels(2, None)
    assert figure is not None
    bins = int(np.clip(len(chances) // PER_BIN + 2, 3, 10))
    codes = np.minimum(chances.ravel() * bins, bins - 1).astype(int)
    said, seen, counts = _means(codes, chances.ravel(), events.ravel())
    ends = stats.beta(seen * counts + 0.5, (1 - seen) * counts + 0.5).ppf([[0.025], [0.975]])
    left.axline((0, 0), slope=1, color=GREY, linestyle=":", linewidth=1)
    left.vlines(said, ends[0], ends[1], BLUE, alpha=0.6, gid="interval")
    left.plot(said, seen, "o", color=BLUE, ms=4, gid="share")
    left.set(title="Calibration", xlabel="Predicted probability", ylabel="Share of labels")

    table = events.T.astype(int) @ (chances.argmax(axis=1)[:, None] == np.arange(len(names)))
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    right.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", gid="confusion")
    for row, column in np.argwhere(table * (len(names) <= MOST_WRITTEN)):
        color = "white" if shares[row, column] > 0.6 else BLACK
        right.text(column, row, table[row, column], color=color, ha="center", va="center", size=8)
    name_ticks(right, names)
    right.set_yticks(range(len(names)), map(plain, short_names(names, 12)))
    right.set(title="Confusion", xlabel="Likeliest class", ylabel="Label")
    note = "Approximate leave-one-out fits. The left panel pools the classes, with 95% intervals."
    finish(figure, left, {}, [note])
    return figure
