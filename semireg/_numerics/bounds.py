"""Interval labels as one-sided terms of a local objective, and Newton's method for one centre.

The squared distance from p to [lo, hi] is (lo - p)^2 where p is below lo, plus (p - hi)^2 where
it is above hi. So each finite bound acts as an exact label that a centre hears only while its
plane is on the wrong side. The pair of centre and bound is then "active".

A share TIE_BREAK of an interval's weight stays on its number in ``Sample.y`` as an exact label.
That decides between fits that lie inside all their intervals, and moves others by about as little.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from semireg._exceptions import ConvergenceWarning, warn
from semireg._numerics.kernels import Patch
from semireg._numerics.planes import Cloud
from semireg._numerics.sample import Sample
from semireg._numerics.smoother import pooling
from semireg._numerics.superset import Intervals, line_search
from semireg._types import Bools, Floats, Ints

TIE_BREAK = 1e-8
NEWTON_STEPS = 200


class Bounds:
    """The labels over some points, with a column after those points for each distinct bound.

    Attributes
    ----------
    points : (s + m, d) the given points, then the point of each bound
    trust, y : (s + m,) each column's weight and value as an exact label
    lower, upper : (s + m,) the range in which a column's term is zero
    """

    def __init__(self, sample: Sample, points: Floats, of_label: Ints) -> None:
        (low, high), self.size = sample.bounds, len(points)
        wide = low < high
        kept = sample.weights * np.where(wide, TIE_BREAK, 1)
        trust, pool = pooling(of_label, kept, self.size)
        label, side = np.nonzero(np.isfinite(np.c_[low, high]) & wide[:, None])
        keys = np.c_[of_label[label], side, np.where(side, high[label], low[label])]
        keys, column = np.unique(keys, axis=0, return_inverse=True)
        self.at, is_upper, values = keys[:, 0].astype(np.intp), keys[:, 1] > 0, keys[:, 2]
        self.counts = np.bincount(self.at, minlength=self.size)
        self.points = np.vstack([points, points[self.at]])
        self.trust = np.r_[trust, np.bincount(column.ravel(), (sample.weights - kept)[label])]
        self.y = np.r_[pool @ sample.response, values]
        self.lower = np.r_[self.y[: self.size], np.where(is_upper, -np.inf, values)]
        self.upper = np.r_[self.y[: self.size], np.where(is_upper, values, np.inf)]

    def padded(self, values: Floats) -> Floats:
        """Values of the first few columns, with 0 for the others."""
        return np.r_[values, np.zeros(len(self.points) - len(values))]

    def floats_per_centre(self, without: int) -> int:
        """The working size for one centre, given what it is with no bounds."""
        most = len(self.at) * (self.points.shape[1] + 4)
        return without + min(most, without * int(self.counts.max()))

    def extend(self, patch: Patch) -> Patch:
        """The weights to the given points, followed by those to their bounds."""
        if patch.index is None:
            return replace(patch, weights=np.hstack([patch.weights, patch.weights[:, self.at]]))
        counts = self.counts[patch.index] * (patch.weights > 0)
        pair = np.repeat(np.arange(counts.size), counts.ravel())
        first = np.cumsum(self.counts) - self.counts
        bound = first[patch.index.ravel()[pair]] + _ranks(counts.ravel())
        totals = counts.sum(axis=1)
        index = np.full((len(counts), totals.max()), self.size)
        weights = np.zeros(index.shape)
        place = pair // counts.shape[1], _ranks(totals)
        index[place], weights[place] = self.size + bound, patch.weights.ravel()[pair]
        index, weights = np.hstack([patch.index, index]), np.hstack([patch.weights, weights])
        return replace(patch, index=index, weights=weights)


def _ranks(counts: Ints) -> Ints:
    """0, 1, ... up to each count in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


class Ridge(NamedTuple):
    """Each centre's slope penalty and tangent axes, which stay as if every label were exact."""

    penalty: Floats
    spectrum: tuple[Floats, ...]  # of the scatter; empty without ``tangent``
    tangent: int

    @classmethod
    def of(cls, cloud: Cloud, ridge: float, tangent: int) -> Self:
        return cls(cloud.penalty(ridge), cloud.spectrum if tangent else (), tangent)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        spectrum = tuple(map(np.concatenate, zip(*(one.spectrum for one in parts), strict=True)))
        return cls(np.concatenate([one.penalty for one in parts]), spectrum, parts[0].tangent)

    def factor(self, cloud: Cloud, lever: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """``cloud.factor`` for these centres, whatever weights the cloud now has."""
        if self.tangent:
            cloud.spectrum = self.spectrum[0][rows], self.spectrum[1][rows]
        return cloud.factor(lever, self.penalty[rows], self.tangent)


def plane_values(
    points: Floats, index: Ints | None, centres: Floats, f: Floats, slopes: Floats
) -> Floats:
    """Each centre's plane at its points, laid out like a patch's weights."""
    if index is None:
        return slopes @ points.T + (f - (slopes * centres).sum(axis=1))[:, None]
    return f[:, None] + ((points[index] - centres[:, None]) @ slopes[..., None])[..., 0]


def step_lengths(
    data: Intervals, fit: Floats, move: Floats, curvature: Floats
) -> tuple[Floats, Bools]:
    """How far to take each Newton step, and whether that reaches the minimum.

    ``curvature`` is that of the objective's other terms along the step. They are quadratic, and
    the step minimises them with the active terms, so their slope need not be given.
    """
    score, active = data.derivatives(fit)
    gain = curvature + (active * move**2).sum(axis=1)
    ahead = data.derivatives(fit + move)[0]
    surprise = ((ahead - score - active * move) ** 2).sum(axis=1)
    total = data.weights.sum(axis=1)
    done = (surprise <= 1e-28 * total**2) | (gain <= 1e-24 * total)
    lengths = np.ones(len(fit))
    if (rows := ~done).any():
        offset = -gain - (score * move).sum(axis=1)
        rest = (fit, move, offset, curvature + 1e-300, -gain)
        lengths[rows] = line_search(data.where(rows), *(part[rows] for part in rest))
    return lengths, done


def warn_unconverged(change: float) -> None:
    if change > 1e-6:
        warn(
            f"The fit to the intervals did not converge: a step still moves a fitted value by "
            f"{change:.1e} SD. Use a larger `h` or `neighbors`, or a `ridge` above 0.",
            ConvergenceWarning,
        )


@dataclass(frozen=True)
class Neighbourhoods:
    """The problems of separate centres: all that each hears besides the bounds is held still."""

    bounds: Bounds
    trust: Floats  # of each given point, with every label counted as exact
    pull: Floats  # toward ``heights`` at each given point
    heights: Floats
    ridge: float
    tangent: int = 0

    def solve(
        self, centres: Floats, patch: Patch, anchor: Floats, heard: Floats
    ) -> tuple[Floats, Floats]:
        """Each centre's height and slopes. ``anchor`` weighs its height's gap from ``heard``."""
        bounds, size, width = self.bounds, self.bounds.size, patch.weights.shape[1]
        weights = patch.weights * patch.take(self.trust + self.pull)
        cloud = Cloud(bounds.points[:size], centres, patch.index, weights, self.ridge)
        ridge = Ridge.of(cloud, self.ridge, self.tangent)
        strength = bounds.trust + bounds.padded(self.pull)
        targets = (bounds.trust * bounds.y + bounds.padded(self.pull * self.heights)) / strength
        patch = bounds.extend(patch)
        weights, targets, lower, upper = np.broadcast_arrays(
            patch.weights * patch.take(strength),
            *map(patch.take, (targets, bounds.lower, bounds.upper)),
        )
        f, slopes = np.zeros(len(centres)), np.zeros(centres.shape)
        rows = np.arange(len(centres))
        for step in range(NEWTON_STEPS):
            index, own = None if patch.index is None else patch.index[rows], weights[rows]
            data = Intervals(lower[rows, width:], upper[rows, width:], weights[rows, width:])
            fit = plane_values(bounds.points, index, centres[rows], f[rows], slopes[rows])
            if step:  # the first step hears every bound, which starts it between them
                own[:, width:] = data.derivatives(fit[:, width:])[1]
            cloud = Cloud(bounds.points, centres[rows], index, own, self.ridge)
            mean, cross = cloud.regress(targets[rows] - fit)
            gap, share = heard[rows] - f[rows], cloud.total / (cloud.total + anchor[rows])
            lever, penalty = anchor[rows] * share, ridge.penalty[rows]
            cross += (lever * (mean - gap))[:, None] * cloud.offset
            cross -= penalty[:, None] * slopes[rows]
            factor = ridge.factor(cloud, lever, rows)
            turn = ((factor @ cross[..., None]).swapaxes(1, 2) @ factor)[:, 0]
            rise = share * (mean - (turn * cloud.offset).sum(axis=1)) + (1 - share) * gap
            lengths, done = np.ones(len(rows)), np.zeros(len(rows), bool)
            if step:
                move = plane_values(bounds.points, index, centres[rows], rise, turn)
                curvature = (own[:, :width] * move[:, :width] ** 2).sum(axis=1)
                curvature += anchor[rows] * rise**2 + penalty * (turn**2).sum(axis=1)
                lengths, done = step_lengths(data, fit[:, width:], move[:, width:], curvature)
            f[rows] += lengths * rise
            slopes[rows] += lengths[:, None] * turn
            if not len(rows := rows[~done]):
                return f, slopes
        warn_unconverged(np.abs(lengths * rise)[~done].max())
        return f, slopes
