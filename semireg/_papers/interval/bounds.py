"""Interval labels as one-sided terms of a local objective, and Newton's method for one centre.

The squared distance from p to [lo, hi] is (lo - p)^2 where p is below lo, plus (p - hi)^2 where
it is above hi. So each finite bound acts as an exact label that a centre hears only while its
plane is on the wrong side. The pair of centre and bound is then "active".

A share TIE_BREAK of an interval's weight stays on its number in ``Sample.y`` as an exact label.
That decides between fits that lie inside all their intervals, and moves others by about as little.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from semireg._core.sample import Sample
from semireg._geometry.kernels import Patch
from semireg._geometry.planes import Moments
from semireg._papers.interval.newton import IntervalProblems, Step, exact_step, newton
from semireg._papers.smoother import pooling
from semireg._utils.exceptions import ConvergenceWarning, warn
from semireg._utils.types import Bools, Floats, Ints

TIE_BREAK = 1e-8
NEWTON_STEPS = 200


class Bounds:
    """The labels over some points, with a column after those points for each distinct bound.

    Attributes
    ----------
    points : (s + m, d) the given points, then the point of each bound
    precision, y : (s + m,) each column's weight and value as an exact label
    lower, upper : (s + m,) the range in which a column's term is zero
    """

    def __init__(self, sample: Sample, points: Floats, of_label: Ints) -> None:
        (low, high), self.size = sample.bounds, len(points)
        wide = low < high
        kept = sample.weights * np.where(wide, TIE_BREAK, 1)
        precision, pool = pooling(of_label, kept, self.size)
        label, side = np.nonzero(np.isfinite(np.c_[low, high]) & wide[:, None])
        keys = np.c_[of_label[label], side, np.where(side, high[label], low[label])]
        keys, column = np.unique(keys, axis=0, return_inverse=True)
        self.at, is_upper, values = keys[:, 0].astype(np.intp), keys[:, 1] > 0, keys[:, 2]
        self.counts = np.bincount(self.at, minlength=self.size)
        self.points = np.vstack([points, points[self.at]])
        self.precision = np.r_[
            precision, np.bincount(column.ravel(), (sample.weights - kept)[label])
        ]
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
    def of(cls, moments: Moments, ridge: float, tangent: int) -> Self:
        return cls(moments.penalty(ridge), moments.spectrum if tangent else (), tangent)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        spectrum = tuple(map(np.concatenate, zip(*(one.spectrum for one in parts), strict=True)))
        return cls(np.concatenate([one.penalty for one in parts]), spectrum, parts[0].tangent)

    def factor(self, moments: Moments, lever: Floats, rows: Bools | slice = slice(None)) -> Floats:
        """``Moments.factor`` for these centres, whatever weights the moments now have."""
        if self.tangent:
            moments.spectrum = self.spectrum[0][rows], self.spectrum[1][rows]
        return moments.factor(lever, self.penalty[rows], self.tangent)


def plane_values(
    points: Floats, index: Ints | None, centres: Floats, f: Floats, slopes: Floats
) -> Floats:
    """Each centre's plane at its points, laid out like a patch's weights."""
    if index is None:
        return slopes @ points.T + (f - (slopes * centres).sum(axis=1))[:, None]
    return f[:, None] + ((points[index] - centres[:, None]) @ slopes[..., None])[..., 0]


def solve_planes(propose: Callable[[Floats, Bools], Step], start: Floats, heights: slice) -> Floats:
    """Newton's method, with a warning if the planes' ``heights`` are still moving at its end."""
    solution, _, last = newton(propose, start, NEWTON_STEPS)
    if (change := np.abs(last[:, heights]).max(initial=0)) > 1e-6:
        warn(
            f"The fit to the intervals did not converge: a step still moves a fitted value by "
            f"{change:.1e} SD. Use a larger `h` or `neighbors`, or a `ridge` above 0.",
            ConvergenceWarning,
        )
    return solution


@dataclass(frozen=True)
class Neighbourhoods:
    """The problems of separate centres: all that each hears besides the bounds is held still."""

    bounds: Bounds
    precision: Floats  # of each given point, with every label counted as exact
    coupling: Floats  # toward ``heights`` at each given point
    heights: Floats
    ridge: float
    tangent: int = 0

    def solve(
        self, centres: Floats, patch: Patch, anchor: Floats, heard: Floats
    ) -> tuple[Floats, Floats]:
        """Each centre's height and slopes. ``anchor`` weighs its height's gap from ``heard``."""
        bounds, size, width = self.bounds, self.bounds.size, patch.weights.shape[1]
        weights = patch.weights * patch.take(self.precision + self.coupling)
        moments = Moments(bounds.points[:size], centres, patch.index, weights, self.ridge)
        ridge = Ridge.of(moments, self.ridge, self.tangent)
        strength = bounds.precision + bounds.padded(self.coupling)
        targets = (
            bounds.precision * bounds.y + bounds.padded(self.coupling * self.heights)
        ) / strength
        patch = bounds.extend(patch)
        weights, targets, lower, upper = np.broadcast_arrays(
            patch.weights * patch.take(strength),
            *map(patch.take, (targets, bounds.lower, bounds.upper)),
        )

        def propose(planes: Floats, rows: Bools, first: bool = False) -> Step:
            f, slopes = planes[:, 0], planes[:, 1:].copy()
            index, own = None if patch.index is None else patch.index[rows], weights[rows]
            data = IntervalProblems(lower[rows, width:], upper[rows, width:], weights[rows, width:])
            fit = plane_values(bounds.points, index, centres[rows], f, slopes)
            if not first:  # the first step counts every bound, which starts it between them
                own[:, width:] = data.derivatives(fit[:, width:])[1]
            moments = Moments(bounds.points, centres[rows], index, own, self.ridge)
            mean, cross = moments.regress(targets[rows] - fit)
            gap, share = heard[rows] - f, moments.total / (moments.total + anchor[rows])
            lever, penalty = anchor[rows] * share, ridge.penalty[rows]
            cross += (lever * (mean - gap))[:, None] * moments.offset
            cross -= penalty[:, None] * slopes
            factor = ridge.factor(moments, lever, rows)
            turn = ((factor @ cross[..., None]).swapaxes(1, 2) @ factor)[:, 0]
            rise = share * (mean - (turn * moments.offset).sum(axis=1)) + (1 - share) * gap
            if first:
                return Step(np.c_[rise, turn], rows, lambda: np.empty(0))
            move = plane_values(bounds.points, index, centres[rows], rise, turn)
            curvature = (own[:, :width] * move[:, :width] ** 2).sum(axis=1)
            curvature += anchor[rows] * rise**2 + penalty * (turn**2).sum(axis=1)
            return exact_step(np.c_[rise, turn], data, fit[:, width:], move[:, width:], curvature)

        zero = np.zeros((len(centres), 1 + centres.shape[1]))
        start = propose(zero, np.ones(len(centres), bool), first=True).direction
        planes = solve_planes(propose, start, slice(1))
        return planes[:, 0], planes[:, 1:]
