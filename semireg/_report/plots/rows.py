"""The rows of a wide table, drawn in the two leading coordinates of the fit."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from semireg._default.size import MOST_CURVES
from semireg._gam.fit import PenalizedFit
from semireg._geometry.views import principal_axes
from semireg._model.model import Model
from semireg._report.plots.classes import class_colors, class_keys, draw_classes
from semireg._report.plots.layout import Keys
from semireg._report.plots.style import BLACK, COLORMAP, plain

MOST_ROWS, MOST_LABELS = 5000, 500
FEWEST_ON_GRAPH = 3  # predictors; with fewer, the usual plot shows the rows as they are


def is_wide(model: Model) -> bool:
    """Whether a panel for one predictor, with the others held still, would say little."""
    fit = model.fit
    if not isinstance(fit, PenalizedFit) or (joint := fit.assembly.joint) is None:
        return False
    return joint.count > MOST_CURVES or (fit.follows_graph and joint.count >= FEWEST_ON_GRAPH)


def draw_rows(ax: Axes, model: Model) -> tuple[Keys, list[str]]:
    """Returns keys and notes. If the fit has only one coordinate, the other is the fitted value."""
    fit, sample, response = model.fit, model.sample, plain(model.frame.design.response)
    labeled = sample.labeled[sample.some_labels(MOST_LABELS)]
    x = sample.x[np.r_[labeled, sample.some_rows(MOST_ROWS, ~sample.is_labeled)]]
    points, fitted = fit.coordinates(x), fit.predict(x)
    fitted = fitted.argmax(axis=1) if sample.family.classes else fitted
    points = (points - points.mean(axis=0)) @ principal_axes(points, 2)
    is_on_graph = isinstance(fit, PenalizedFit) and fit.follows_graph
    what = "coordinate along the graph of rows" if is_on_graph else "principal axis"
    has_two = points.shape[1] > 1
    across, up = points[:, 0], points[:, 1] if has_two else fitted
    ax.set(xlabel=f"first {what}", ylabel=f"second {what}" if has_two else f"fitted {response}")

    count, norm = len(labeled), Normalize(fitted.min(), fitted.max())
    notes = ["Ringed: labeled rows."] + ["Dots: unlabeled."] * (len(x) > count)
    notes += [f"Showing {len(x):,} of the rows."] * (len(x) < len(sample.x))
    notes += ["For the effect of one predictor, name it in `terms`."]
    if sample.family.classes:
        colors = class_colors(model)[fitted[count:].astype(int)]
        ax.scatter(across[count:], up[count:], s=9, c=colors, linewidths=0, gid="unlabeled")
        draw_classes(ax, model, across[:count], up[:count], sample.lower[labeled])
        return class_keys(model), [one.replace("unlabeled", "likeliest class") for one in notes]
    dots = ax.scatter(
        across[count:],
        up[count:],
        s=22 if len(x) < 300 else 9,
        c=fitted[count:],
        cmap=COLORMAP,
        norm=norm,
        linewidths=0,
        gid="unlabeled",
    )
    ax.scatter(
        across[:count],
        up[:count],
        s=60 if count < 100 else 24,
        c=fitted[:count],
        cmap=COLORMAP,
        norm=norm,
        edgecolors=BLACK,
        linewidths=1.2,
        gid="label",
    )
    ax.figure.colorbar(dots, ax=ax, label=f"fitted {response}")
    return {}, notes
