"""Interval labels as one-sided terms of a local objective, and Newton's method for one centre.

The squared distance from p to [lo, hi] is (lo - p)^2 where p is below lo, plus (p - hi)^2 where
it is above hi. So each finite bound acts as an exact label, which counts for a centre only while
its plane is on the wrong side. The pair of centre and bound is then "active".

A share TIE_BREAK of an interval's weight stays on its number in ``Sample.y`` as an exact label.
That decides between fits that lie inside all their intervals, and moves others by about as little.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from semireg._core.sample import Sample
from semireg._geometry.kernels import KernelWeights
from semireg._geometry.planes import Moments, solve_by_root
from semireg._papers.interval.newton import IntervalProblems, Step, exact_step, newton
from semireg._papers.space import pooling
from semireg._utils.types import Bools, Floats, Ints

TIE_BREAK = 1e-8
PLANE_STEPS = 200  # of Newton's method, before it gives up


class Bounds:
    """The labels at s points, with a column after those points for each of m distinct bounds.

    Attributes
    ----------
    size : s
    point : (m,) the point at which each bound lies; ``counts`` has their number at each point
    points : (s + m, d) the given points, then the point of each bound
    precision, y : (s + m,) each column's weight and value as an exact label
    lower, upper : (s + m,) the range in which a column's term is zero
    """

    def __init__(self, sample: Sample, points: Floats, of_label: Ints) -> None:
        self.size = len(points)
        low, high = sample.bounds
        is_wide = low < high
        exact_weights = sample.weights * np.where(is_wide, TIE_BREAK, 1)
        precision, point_means = pooling(of_label, exact_weights, self.size)
        means = point_means @ sample.response

        label, side = np.nonzero(np.isfinite(np.c_[low, high]) & is_wide[:, None])
        keys = np.c_[of_label[label], side, np.where(side, high[label], low[label])]
        keys, column = np.unique(keys, axis=0, return_inverse=True)
        is_upper = keys[:, 1] > 0
        values = keys[:, 2]
        bound_weights = np.bincount(column.ravel(), (sample.weights - exact_weights)[label])

        self.point = keys[:, 0].astype(np.intp)
        self.counts = np.bincount(self.point, minlength=self.size)
        self.points = np.vstack([points, points[self.point]])
        self.precision = np.r_[precision, bound_weights]
        self.y = np.r_[means, values]
        self.lower = np.r_[means, np.where(is_upper, -np.inf, values)]
        self.upper = np.r_[means, np.where(is_upper, values, np.inf)]

    def padded(self, values: Floats) -> Floats:
        """Extend the values of the first few columns with 0 for the others."""
        return np.r_[values, np.zeros(len(self.points) - len(values))]

    def floats_per_centre(self, without: int) -> int:
        """Give the working size for one centre, from what it is with no bounds."""
        most = len(self.point) * (self.points.shape[1] + 4)
        return without + min(most, without * int(self.counts.max()))

    def extend(self, kernel: KernelWeights) -> KernelWeights:
        """Follow each centre's weights to the points with its weights to their bounds."""
        weights = kernel.weights
        if kernel.index is None:
            return replace(kernel, weights=np.hstack([weights, weights[:, self.point]]))
        counts = self.counts[kernel.index] * (weights > 0)
        pair = np.repeat(np.arange(counts.size), counts.ravel())  # of a centre and a point
        first_bound = np.cumsum(self.counts) - self.counts
        bound = first_bound[kernel.index.ravel()[pair]] + _count_up(counts.ravel())
        totals = counts.sum(axis=1)
        place = (pair // counts.shape[1], _count_up(totals))
        bound_index = np.full((len(counts), totals.max()), self.size)
        bound_index[place] = self.size + bound
        bound_weights = np.zeros(bound_index.shape)
        bound_weights[place] = weights.ravel()[pair]
        index = np.hstack([kernel.index, bound_index])
        return replace(kernel, index=index, weights=np.hstack([weights, bound_weights]))


def _count_up(counts: Ints) -> Ints:
    """Count 0, 1, ... up to each of ``counts`` in turn."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


class SlopePenalty(NamedTuple):
    """Each centre's ridge and tangent axes, which stay as if every label were exact."""

    weight: Floats
    spectrum: tuple[Floats, ...]  # of the scatter; empty without ``tangent``
    tangent: int

    @classmethod
    def of(cls, blocks: Iterable[Moments], ridge: float, tangent: int) -> Self:
        parts = [(m.penalty(ridge), *(m.spectrum if tangent else ())) for m in blocks]
        weight, *spectrum = map(np.concatenate, zip(*parts, strict=True))
        return cls(weight, tuple(spectrum), tangent)

    def inverse_root(self, moments: Moments, offset_weight: Floats, rows: Bools | slice) -> Floats:
        """Call `Moments.inverse_root` for these centres, whatever weights the moments have."""
        if self.tangent:
            moments.spectrum = self.spectrum[0][rows], self.spectrum[1][rows]
        return moments.inverse_root(offset_weight, self.weight[rows], self.tangent)


def plane_values(
    points: Floats, index: Ints | None, centres: Floats, f: Floats, slopes: Floats
) -> Floats:
    """Evaluate each centre's plane at its neighbours."""
    if index is None:
        return slopes @ points.T + (f - (slopes * centres).sum(axis=1))[:, None]
    return f[:, None] + ((points[index] - centres[:, None]) @ slopes[..., None])[..., 0]


def solve_planes(propose: Callable[[Floats, Bools], Step], start: Floats, heights: slice) -> Floats:
    """Run Newton's method, and refuse if the planes' ``heights`` are still moving at its end."""
    solution, _, last_move = newton(propose, start, PLANE_STEPS)
    change = np.abs(last_move[:, heights]).max(initial=0)
    if change > 1e-6:
        raise ValueError(
            f"The fit to the intervals did not converge: a step still moves a fitted value by "
            f"{change:.1e} SD. Use a larger `h` or `neighbors`, or a `ridge` above 0."
        )
    return solution


@dataclass(frozen=True)
class IntervalPlanes:
    """Planes at separate centres, each fitted to the bounds and to heights that are held still."""

    bounds: Bounds
    precision: Floats  # of each given point, with every label counted as exact
    coupling: Floats  # the weight of the height at each given point
    heights: Floats
    ridge: float
    tangent: int = 0

    def solve(
        self, centres: Floats, kernel: KernelWeights, centre_weight: Floats, centre_value: Floats
    ) -> Floats:
        """Find each centre's height and slopes, given one more observation there as in `Planes`."""
        bounds = self.bounds
        width = kernel.weights.shape[1]  # the columns of the kernel that come before the bounds
        weights = kernel.weights * kernel.take(self.precision + self.coupling)
        as_exact = Moments(bounds.points[: bounds.size], centres, kernel.index, weights, self.ridge)
        penalty = SlopePenalty.of([as_exact], self.ridge, self.tangent)
        total = bounds.precision + bounds.padded(self.coupling)
        targets = bounds.precision * bounds.y + bounds.padded(self.coupling * self.heights)
        kernel = bounds.extend(kernel)
        weights, targets, lower, upper = np.broadcast_arrays(
            kernel.weights * kernel.take(total),
            *map(kernel.take, (targets / total, bounds.lower, bounds.upper)),
        )

        def propose(planes: Floats, rows: Bools, is_first: bool = False) -> Step:
            f = planes[:, 0]
            slopes = planes[:, 1:].copy()
            index = None if kernel.index is None else kernel.index[rows]
            data = IntervalProblems(lower[rows, width:], upper[rows, width:], weights[rows, width:])
            fit = plane_values(bounds.points, index, centres[rows], f, slopes)
            active = weights[rows]
            if not is_first:  # the first step counts every bound, which starts it between them
                active[:, width:] = data.derivatives(fit[:, width:])[1]

            # Regress the residuals on the active points.
            moments = Moments(bounds.points, centres[rows], index, active, self.ridge)
            mean, cross = moments.regress(targets[rows] - fit)
            centre_gap = centre_value[rows] - f
            share = moments.total / (moments.total + centre_weight[rows])
            offset_weight = centre_weight[rows] * share
            cross += (offset_weight * (mean - centre_gap))[:, None] * moments.offset
            cross -= penalty.weight[rows, None] * slopes
            slope_step = solve_by_root(penalty.inverse_root(moments, offset_weight, rows), cross)
            f_step = share * (mean - (slope_step * moments.offset).sum(axis=1))
            f_step += (1 - share) * centre_gap

            move = plane_values(bounds.points, index, centres[rows], f_step, slope_step)
            curvature = (active[:, :width] * move[:, :width] ** 2).sum(axis=1)
            curvature += centre_weight[rows] * f_step**2
            curvature += penalty.weight[rows] * (slope_step**2).sum(axis=1)
            direction = np.c_[f_step, slope_step]
            return exact_step(direction, data, fit[:, width:], move[:, width:], curvature)

        zeros = np.zeros((len(centres), 1 + centres.shape[1]))
        start = propose(zeros, np.ones(len(centres), bool), is_first=True).direction
        return solve_planes(propose, start, slice(1))
