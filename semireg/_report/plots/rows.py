"""The rows of a wide table, drawn in the two leading coordinates of the fit."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from semireg._default.size import MOST_CURVES
from semireg._geometry.views import principal_axes
from semireg._model.model import Model
from semireg._report.plots.classes import class_colors, class_keys, draw_classes
from semireg._report.plots.layout import Keys
from semireg._report.plots.style import BLACK, COLORMAP, plain

MOST_ROWS = 5000
MOST_LABELS = 500
FEWEST_ON_GRAPH = 3  # predictors; with fewer, the usual plot shows the rows as they are


def is_wide(model: Model) -> bool:
    """Say whether a panel for each predictor, with the others held still, would say little."""
    design = model.frame.design
    if design.blocks and not design.effect_variables:
        return True
    joint = {j for term in model.fit.formula_terms if term.role == "joint" for j in term.columns}
    count = sum(term.columns.start in joint for term in design.terms)
    is_on_graph = model.fit.follows_graph and not design.blocks
    return count > MOST_CURVES or (is_on_graph and count >= FEWEST_ON_GRAPH)


def draw_rows(ax: Axes, model: Model) -> tuple[Keys, list[str]]:
    """Draw the rows in the colours of their fitted values, and return a legend and notes.

    If the fit has only one coordinate, the other is the fitted value.
    """
    fit = model.fit
    sample = model.sample
    fitted_name = f"fitted {plain(model.frame.design.response)}"
    labeled = sample.labeled[sample.some_labels(MOST_LABELS)]
    count = len(labeled)
    x = sample.x[np.r_[labeled, sample.some_rows(MOST_ROWS, ~sample.is_labeled)]]
    fitted = fit.predict(x).argmax(axis=1) if sample.family.classes else fit.predict(x)
    points = fit.coordinates(x)
    points = (points - points.mean(axis=0)) @ principal_axes(points, 2)
    what = "coordinate along the graph of rows" if fit.follows_graph else "principal axis"
    ax.set(xlabel=f"first {what}", ylabel=f"second {what}")
    if points.shape[1] == 1:
        points = np.column_stack([points, fitted])
        ax.set_ylabel(fitted_name)
    across, up = points.T

    notes = ["Ringed: labeled rows."]
    if len(x) > count:
        notes.append("Dots: likeliest class." if sample.family.classes else "Dots: unlabeled.")
    if len(x) < len(sample.x):
        notes.append(f"Showing {len(x):,} of the rows.")
    if model.frame.design.effect_variables:
        notes.append("For the effect of one predictor, name it in `terms`.")

    dots: dict[str, Any] = {"s": 22 if len(x) < 300 else 9, "linewidths": 0, "gid": "unlabeled"}
    if sample.family.classes:
        ax.scatter(across[count:], up[count:], c=class_colors(model)[fitted[count:]], **dots)
        draw_classes(ax, model, across[:count], up[:count], sample.lower[labeled])
        return class_keys(model), notes
    scale: dict[str, Any] = {"cmap": COLORMAP, "vmin": fitted.min(), "vmax": fitted.max()}
    rings: dict[str, Any] = {"s": 60 if count < 100 else 24, "edgecolors": BLACK, "lw": 1.2}
    drawn = ax.scatter(across[count:], up[count:], c=fitted[count:], **scale, **dots)
    ax.scatter(across[:count], up[:count], c=fitted[:count], gid="label", **scale, **rings)
    ax.figure.colorbar(drawn, ax=ax, label=fitted_name)
    return {}, notes
