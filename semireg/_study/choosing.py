"""Two ways to choose points: to predict the others, and to estimate totals. Arrays only."""

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dger
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from semireg._core.predictors import Predictors
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats, Ints

SHAPING_POINTS = 2000  # that set the principal axes
CURVE_AXES = 40  # a wider table has one-column curves along this many principal axes
KNOTS = np.arange(-4, 4.1, 1.0)  # of those curves, in standard deviations
FIRST_NOISE = 0.5  # a label's variance before any fit, where each part of the prior has 1
LENGTH = 2.5  # of the function after a fit, in root mean square radii of the rows
DETAIL, NOISE = 0.03, 0.07  # variances beside that function's: between near labels, and of a label
SPREAD_AXES = 10  # beyond this many, nearness means little and is slow to find
DECIDED = 1e-9  # a probability this near to 0 or 1 is that


def standard_columns(predictors: Predictors, x: Floats) -> Floats:
    """With an indicator for each level, and wild values clipped. There is at least one column."""
    own = predictors.winsorized
    columns = own.expand(np.clip(x, *own.box)) * own.balanced_scales
    return columns[:, own.balanced_scales > 0] if columns.any() else np.zeros((len(x), 1))


def leading_axes(points: Floats, most: int) -> Floats:
    if points.shape[1] <= most:
        return points
    some = points[:: -(-len(points) // SHAPING_POINTS)]
    return points @ np.linalg.svd(some - some.mean(axis=0), full_matrices=False)[2][:most].T


def side_by_side(*views: Floats) -> Floats:
    """The columns of several views, which have equal shares of a mean squared radius of 1."""
    scales = (np.sqrt(len(views) * view.var(axis=0).sum()) or 1 for view in views)
    return np.hstack([(v - v.mean(axis=0)) / s for v, s in zip(views, scales, strict=True)])


def _matern(distance: Floats) -> Floats:
    r = np.sqrt(5) * distance
    return (1 + r + r * r / 3) * np.exp(-r)


def curve_features(columns: Floats) -> Floats:
    """Whose inner products are the covariances of a random plane and a curve in each column."""
    axes = leading_axes(columns, CURVE_AXES)
    axes = (axes - axes.mean(axis=0)) / (np.sqrt(axes.var(axis=0).mean()) or 1)
    bumps = np.exp(-((axes.clip(KNOTS[0], KNOTS[-1])[..., None] - KNOTS) ** 2))
    bumps /= np.linalg.norm(bumps, axis=2, keepdims=True) * np.sqrt(axes.shape[1])
    return np.hstack([side_by_side(columns), bumps.reshape(len(axes), -1)])


def prior_covariance(columns: Floats) -> Floats:
    """Of a constant, a plane, a curve in each column and a smooth surface, in units of noise."""
    points, features = side_by_side(columns), curve_features(columns)
    return (1 + features @ features.T + _matern(cdist(points, points))) / FIRST_NOISE


def later_covariance(points: Floats, known: int) -> Floats:
    """Of a smooth function, in units of noise. The first ``known`` points are labeled."""
    distance = cdist(points, points)
    gap = np.sqrt(np.mean(distance[known:, :known].min(axis=1) ** 2)) + 1e-6
    return (1 + _matern(distance / LENGTH) + DETAIL * _matern(distance / gap)) / NOISE


def reduce_variance(
    whole: Floats, precisions: Floats, strata: Ints, quotas: Ints
) -> tuple[Ints, Floats]:
    """Candidates, and the share of the candidates' total variance that each removes.

    ``whole`` is the covariance of the labels, which have these precisions, and then of the
    candidates. Each choice is the best given those before it, whose labels need not be known for
    that. So a batch spreads out, where the best points taken singly would crowd together.
    """
    m, count, left = len(precisions), quotas.sum(), quotas.copy()
    root = linalg.cholesky(whole[:m, :m] + np.diag(1 / precisions), lower=True)
    told = linalg.solve_triangular(root, whole[:m, m:], lower=True)
    covariance = np.asfortranarray(whole[m:, m:] - told.T @ told)
    total, chosen, gains = np.trace(covariance), np.empty(count, np.intp), np.empty(count)
    for step in range(count):
        gain = np.einsum("ij,ij->j", covariance, covariance) / (covariance.diagonal() + 1)
        gain[chosen[:step]] = gain[left[strata] == 0] = -np.inf
        chosen[step] = best = np.argmax(gain >= gain.max() * (1 - 1e-9))
        gains[step], column = gain[best] / total, covariance[:, best].copy()
        covariance = dger(-1 / (column[best] + 1), column, column, a=covariance, overwrite_a=1)
        left[strata[best]] -= 1
        heartbeat()
    return chosen, gains


def allocate(count: int, sizes: Floats, most: Ints, least: int) -> Ints:
    """Whole shares of ``count`` in proportion to ``sizes``, by Sainte-Laguë's rule, in bounds."""
    quotas = np.minimum(least, most)
    for _ in range(count - quotas.sum()):
        quotas[np.argmax(np.where(quotas < most, sizes / (quotas + 0.5), -1))] += 1
    return quotas


def proportional(sizes: Floats, count: int) -> Floats:
    """Probabilities that sum to ``count`` and follow ``sizes``, as far as 1 allows."""
    is_sure = np.zeros(len(sizes), bool)
    while True:
        chances = np.where(is_sure, 1, sizes * (count - is_sure.sum()) / (sizes @ ~is_sure or 1))
        if not (chances > 1).any():
            return chances
        is_sure |= chances > 1


def local_pivotal(points: Floats, chances: Floats, rng: np.random.Generator) -> Ints:
    """A well-spread sample with these probabilities (Grafström, Lundström and Schelin, 2012).

    Two undecided points that are each other's nearest compete for their joint probability, so that
    one is decided and each keeps its expectation. All such pairs compete at once.
    """
    points, chances = leading_axes(points, SPREAD_AXES), chances.copy()
    points = points + rng.normal(0, 1e-6, points.shape)  # equal points need a nearest one too
    while len(live := np.flatnonzero((chances > DECIDED) & (chances < 1 - DECIDED))) > 1:
        nearest, own = KDTree(points[live]).query(points[live], [2])[1][:, 0], np.arange(len(live))
        is_first = (nearest[nearest] == own) & (own < nearest)
        a, b = live[is_first], live[nearest[is_first]]
        total = chances[a] + chances[b]
        high, low = np.minimum(total, 1), np.maximum(total - 1, 0)
        wins = rng.random(len(a)) * (high - low) < chances[a] - low
        chances[a], chances[b] = np.where(wins, high, low), np.where(wins, low, high)
        heartbeat()
    return np.flatnonzero(chances > 0.5)
