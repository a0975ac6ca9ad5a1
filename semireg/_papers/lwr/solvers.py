"""Batched solvers for linear regression on intervals, under the optimistic superset loss.

Each problem in a batch shares one design U and finds the b that minimises

    sum_i w_i loss(distance from u_i'b to [lower_i, upper_i]) + shrinkage |b|^2.

Newton's method handles the squared loss, which is piecewise quadratic. It also handles the
absolute loss, as a short sequence of Huber problems whose multipliers remove the smoothing. An
interior-point method was the other candidate, but its normal equations lose a weak shrinkage to
rounding, and the shrinkage is what decides between tied fits.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semireg._papers.interval.newton import IntervalProblems, Step, line_search, newton, row_dots
from semireg._utils.memory import BLOCK_FLOATS
from semireg._utils.types import Bools, Floats

NEWTON_STEPS = 1000
KNEES = 0.25 ** np.arange(14)  # of the Huber losses that approach the absolute loss
PLAIN_STEPS = 50_000  # of the alternation, before it gains momentum
MOMENTUM_STEPS = 500_000
PLANE_TOLERANCE = 1e-8  # in SDs of the response
ROUNDING = 1e-15  # the relative error of a sum


@dataclass(frozen=True)
class SharedRows:
    """The (n, p) matrix U that every problem shares."""

    rows: Floats

    @cached_property
    def squared_norms(self) -> Floats:
        return row_dots(self.rows, self.rows)

    @cached_property
    def _products(self) -> Floats:
        i, j = np.triu_indices(self.rows.shape[1])
        return self.rows[:, i] * self.rows[:, j]

    def solve(self, weights: Floats, ridge: float, rhs: Floats) -> Floats:
        """Solve (U' diag(w) U + ridge I) b = r for each row w of weights and r of rhs."""
        n, p = self.rows.shape
        gram = np.empty((len(weights), p, p))
        if n * p * p <= 2 * BLOCK_FLOATS:
            i, j = np.triu_indices(p)
            gram[:, i, j] = gram[:, j, i] = weights @ self._products
        else:
            for out, w in zip(gram, weights, strict=True):
                used = np.flatnonzero(w)
                scaled = self.rows[used] * np.sqrt(w[used, None])
                np.matmul(scaled.T, scaled, out=out)
        diagonal = np.einsum("qii->qi", gram)
        diagonal += np.maximum(ridge, ROUNDING * diagonal.sum(axis=1, keepdims=True))
        return np.asarray(np.linalg.solve(gram, rhs[:, :, None])[:, :, 0], float)


def least_squares(
    design: SharedRows, data: IntervalProblems, shrinkage: float, start: Floats | None = None
) -> tuple[Floats, Bools]:
    """Minimise the squared loss by Newton steps on the rows outside their intervals.

    Returns the (q, p) minimisers and which of them converged, as the other solvers do.
    """
    u = design.rows

    def propose(b: Floats, running: Bools) -> Step:
        problems = data.where(running)
        direction = np.zeros_like(b)
        fit = b @ u.T
        score, curvature = problems.derivatives(fit)
        gradient = score @ u + shrinkage * b
        size = (curvature @ design.squared_norms + shrinkage) * (1 + np.abs(b).sum(axis=1))
        keep = np.abs(gradient).max(axis=1) > ROUNDING * (size + np.abs(score).sum(axis=1))
        if not keep.all():
            b, fit, curvature, gradient = (a[keep] for a in (b, fit, curvature, gradient))
        step = design.solve(curvature, shrinkage, -gradient)
        direction[keep] = step

        def lengths() -> Floats:
            offset = shrinkage * row_dots(b, step)
            ridge = shrinkage * row_dots(step, step)
            start = row_dots(gradient, step)
            return line_search(problems.where(keep), fit, step @ u.T, offset, ridge, start)

        return Step(direction, ~keep, lengths)

    start = np.zeros((len(data.lower), u.shape[1])) if start is None else start
    return newton(propose, start, NEWTON_STEPS)[:2]


def multipliers(
    design: SharedRows, data: IntervalProblems, shrinkage: float
) -> tuple[Floats, Bools]:
    """Minimise the absolute loss by the method of multipliers.

    A row's multiplier tends to the subgradient of its loss, between -1 and 1. Each round shifts
    the intervals by the multipliers and solves a Huber problem with a smaller knee. The answer is
    exact once the multipliers settle, and by the last knee the smoothing is negligible anyway.
    """
    result = np.zeros((len(data.lower), design.rows.shape[1]))
    running = np.ones(len(result), dtype=bool)
    signs = np.zeros(data.lower.shape)
    converged = running.copy()
    for knee in KNEES:
        shift = knee * signs
        huber = IntervalProblems(data.lower - shift, data.upper - shift, data.weights, knee)
        result[running], solved = least_squares(
            design, huber, 2 * knee * shrinkage, result[running]
        )
        converged[running] = solved
        excess = np.clip(huber.excess(result[running] @ design.rows.T), -knee, knee)
        keep = ~solved | (np.abs(excess - shift).max(axis=1) > PLANE_TOLERANCE)
        running[running] = keep
        if not keep.any():
            break
        data = data.where(keep)
        signs = excess[keep] / knee
    return result, converged


def alternate(design: SharedRows, data: IntervalProblems, shrinkage: float) -> tuple[Floats, Bools]:
    """Minimise the squared loss by Lu and Hüllermeier's alternation.

    Each step takes every interval's point nearest to the fit, then refits those points by least
    squares. The problems must share their weights, so that one factorization serves every step.
    Where few rows lie outside their intervals this needs millions of steps, so problems still open
    after PLAIN_STEPS go on with Nesterov's momentum, restarted whenever it points uphill.
    """
    u = design.rows
    weights = data.weights[0]
    refit = np.linalg.solve((u.T * weights) @ u + shrinkage * np.eye(u.shape[1]), u.T * weights).T
    result = np.zeros((len(data.lower), u.shape[1]))
    running = np.ones(len(result), dtype=bool)
    b = result.copy()
    ahead = result.copy()  # b with its momentum
    age = np.zeros((len(result), 1))  # the steps since the momentum's last restart
    for step in range(PLAIN_STEPS + MOMENTUM_STEPS):
        previous = b
        b = data.nearest(ahead @ u.T) @ refit
        if step < PLAIN_STEPS:
            ahead = b
        else:
            age = (age + 1) * (row_dots(b - ahead, b - previous) > 0)[:, None]
            ahead = b + age / (age + 3) * (b - previous)
        if step % 50 == 49:
            result[running] = b
            # Steps are tiny long before the end, so judge by the distance Newton's method sees.
            score, curvature = data.derivatives(b @ u.T)
            distance = design.solve(curvature, shrinkage, score @ u + shrinkage * b)
            keep = np.abs(distance).max(axis=1) > PLANE_TOLERANCE * (1 + np.abs(b).max(axis=1))
            running[running] = keep
            if not keep.any():
                break
            data = data.where(keep)
            b, ahead, age = (a[keep] for a in (b, ahead, age))
    return result, ~running
