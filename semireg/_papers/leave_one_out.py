"""Leave-one-out local linear fits, under many bandwidths and ridges at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semireg._geometry.kernels import Patch, Window, is_nearest, with_ties
from semireg._geometry.planes import Moments, floats_per_centre, invert
from semireg._utils.memory import blocks
from semireg._utils.types import Floats, Ints

CONSTANT = np.inf  # the ridge that leaves no slope: weighted kernel regression


class SiteLabels(NamedTuple):
    """Labels at distinct sites."""

    tree: KDTree
    site: Ints
    y: Floats
    weights: Floats


class Path(NamedTuple):
    """Leave-one-out fits; the first two axes are windows and ridges, the third labels."""

    residuals: Floats
    leverage: Floats  # exact at a fixed bandwidth with no ridge, and close otherwise
    slopes: Floats


def working_floats(tree: KDTree, windows: Sequence[Window]) -> int:
    return floats_per_centre(tree.n, _listed(tree, windows, tree.data[:200]), tree.m)


def _listed(tree: KDTree, windows: Sequence[Window], centres: Floats) -> int | None:
    counts = [window.listed(tree, centres) for window in windows]
    return None if None in counts else max(count or 0 for count in counts)


def leave_one_out_path(
    labels: SiteLabels,
    scored: Ints,
    windows: Sequence[Window],
    ridges: Sequence[float],
    groups: Ints | None = None,
) -> Path:
    """Predict each scored label from the others, bandwidth and all, under many settings.

    Distances are shared by the windows, and moments and their eigenvectors by the ridges.
    ``groups`` has a code for each site, and leaves whole groups out; it needs smooth kernels.
    """
    tree, site, y, weights = labels
    counts, precision = np.bincount(site), np.bincount(site, weights)
    sums = np.bincount(site, weights * y)
    shape = (len(windows), len(ridges), len(scored))
    path = Path(np.empty(shape), np.empty(shape), np.zeros((*shape, tree.m)))
    for part in blocks(len(scored), working_floats(tree, windows)):
        held = scored[part]
        own, centres = site[held], tree.data[site[held]]
        index, distance = with_ties(tree, centres, _listed(tree, windows, centres))
        frame = Patch(index, distance, np.empty(0), np.empty(0, bool))
        rows, columns = frame.locate(own)
        alone = counts[own] == 1
        distance[rows[alone[rows]], columns[alone[rows]]] = np.inf
        absent = alone.astype(int)
        if groups is not None:
            distance[groups[own, None] == groups] = np.inf
            absent = np.bincount(groups)[groups[own]]
        rest = np.where(alone, 1.0, np.maximum(precision[own] - weights[held], 1e-300))
        site_weights = np.broadcast_to(frame.take(precision.astype(float)), distance.shape).copy()
        values = np.broadcast_to(frame.take(sums / precision), distance.shape).copy()
        site_weights[rows, columns] = rest[rows]
        values[rows, columns] = ((sums[own] - weights[held] * y[held]) / rest)[rows]
        tied = 1 + is_nearest(distance).sum(axis=1).max()
        for w, window in enumerate(windows):
            near = slice(None if index is None else max(window.listed(tree, centres) or 0, tied))
            patch = window.weigh(
                None if index is None else index[:, near], distance[:, near], tree.n - absent
            )
            closest = window.profile(distance.min(axis=1) / patch.bandwidth)
            scale = patch.weights.max(axis=1) / np.maximum(closest, 1e-100)
            local = patch.weights * site_weights[:, near]
            for r, (height, variance, slopes) in enumerate(
                _ridge_path(tree.data, centres, patch.index, local, values[:, near], ridges)
            ):
                odds = weights[held] * scale * np.minimum(variance, 1e100)
                path.residuals[w, r, part] = y[held] - height
                path.leverage[w, r, part] = odds / (1 + odds)
                path.slopes[w, r, part] = slopes
    return path


def _ridge_path(
    points: Floats,
    centres: Floats,
    index: Ints | None,
    weights: Floats,
    values: Floats,
    ridges: Sequence[float],
) -> list[tuple[Floats, Floats, Floats]]:
    """For each ridge: the height at the centres, its variance per unit weight, and the slopes."""
    if min(ridges) == CONSTANT:
        total = weights.sum(axis=1)
        return [((weights * values).sum(axis=1) / total, 1 / total, np.zeros_like(centres))]
    moments = Moments(points, centres, index, weights, min(ridges))
    mean, cross = moments.regress(values)
    spectrum, axes = moments.spectrum
    offset, cross = (moments.offset[:, None] @ axes)[:, 0], (cross[:, None] @ axes)[:, 0]
    unit, fits = moments.penalty(1.0)[:, None], []
    for ridge in ridges:
        inverse = invert(spectrum + ridge * unit, moments.floor)
        slopes = inverse * cross
        height = mean - (offset * slopes).sum(axis=1)
        variance = 1 / moments.total + (inverse * offset**2).sum(axis=1)
        fits.append((height, variance, (axes @ slopes[..., None])[..., 0]))
    return fits
