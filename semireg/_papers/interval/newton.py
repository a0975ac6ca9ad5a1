"""Newton's method for a quadratic plus squared distances to intervals, on a batch of problems.

Such an objective is piecewise quadratic. Each step aims at the minimum of the current piece, and a
line search says how far to go. A method supplies the steps, since it knows how to solve its system.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats

LINE_SEARCH_STEPS = 60


@dataclass(frozen=True)
class IntervalProblems:
    """The bounds and weights of several problems, with a row for each problem.

    Past a distance of ``knee`` the squared loss turns linear, as Huber's does.
    """

    lower: Floats
    upper: Floats
    weights: Floats
    knee: float = np.inf

    def where(self, keep: Bools) -> Self:
        """Keep some of the problems."""
        if keep.all():
            return self
        return replace(
            self, lower=self.lower[keep], upper=self.upper[keep], weights=self.weights[keep]
        )

    def nearest(self, fit: Floats) -> Floats:
        """Find the point of each interval that is nearest to the fit."""
        point = np.maximum(fit, self.lower)
        return np.minimum(point, self.upper, out=point)

    def excess(self, fit: Floats) -> Floats:
        """Compute the signed distance from each interval to the fit."""
        point = self.nearest(fit)
        return np.subtract(fit, point, out=point)

    def derivatives(self, fit: Floats) -> tuple[Floats, Floats]:
        """Compute half the first and second derivatives of each interval's weighted loss."""
        excess = self.excess(fit)
        is_active = (fit <= self.lower) | (fit >= self.upper)
        if self.knee < np.inf:
            is_active &= np.abs(excess) <= self.knee
            np.clip(excess, -self.knee, self.knee, out=excess)
        return np.multiply(excess, self.weights, out=excess), is_active * self.weights


def row_dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("qi,qi->q", a, b)


def line_search(
    data: IntervalProblems, fit: Floats, move: Floats, offset: Floats, ridge: Floats, start: Floats
) -> Floats:
    """Find the t that minimises each objective along fit + t move.

    The derivative in t is piecewise linear and begins at ``start``. The quadratic's share of it is
    offset + t ridge. Bracketed Newton steps land on its root once they reach the right piece.
    """
    lengths = np.ones(len(fit))
    todo = np.arange(len(fit))
    t = np.ones(len(fit))
    low = np.zeros(len(fit))
    high = np.full(len(fit), np.inf)
    for _ in range(LINE_SEARCH_STEPS):
        lengths[todo] = t
        score, curvature = data.derivatives(fit + t[:, None] * move)
        slope = row_dots(score, move) + offset[todo] + t * ridge[todo]
        low = np.where(slope < 0, t, low)
        high = np.where(slope < 0, high, t)
        keep = (np.abs(slope) > 1e-3 * np.abs(start[todo])) & (high - low > 1e-9 * t)
        if not keep.any():
            break
        curvature *= move
        t = t - slope / (row_dots(curvature, move) + ridge[todo])
        middle = np.sqrt(np.maximum(low, high / 256) * high)
        bisected = np.where(high < np.inf, middle, low)
        t = np.where((low < t) & (t < high), t, bisected)
        if not keep.all():
            data = data.where(keep)
            todo, t, low, high, fit, move = (a[keep] for a in (todo, t, low, high, fit, move))
    return lengths


class Step(NamedTuple):
    """A Newton step for each problem that is still open."""

    direction: Floats
    settled: Bools  # where the whole step reaches the minimum
    lengths: Callable[[], Floats]  # the line search for the others


def newton(
    propose: Callable[[Floats, Bools], Step], start: Floats, most_steps: int
) -> tuple[Floats, Bools, Floats]:
    """Find each problem's minimiser, whether it converged, and the last move of any that did not.

    ``propose`` is given the open problems' current parameters, and the mask of those problems.
    """
    solution = start.copy()
    is_open = np.ones(len(start), bool)
    move = np.zeros_like(start)
    for _ in range(most_steps):
        move, settled, lengths = propose(solution[is_open], is_open)
        if not settled.all():
            move[~settled] *= lengths()[:, None]
        solution[is_open] += move
        is_open[is_open] = ~settled
        move = move[~settled]
        if not is_open.any():
            break
        heartbeat()
    return solution, ~is_open, move


def exact_step(
    direction: Floats, data: IntervalProblems, fit: Floats, move: Floats, curvature: Floats
) -> Step:
    """Make the `Step` that minimises the current piece, and which moves ``fit`` by ``move``.

    ``curvature`` is that of the objective's quadratic terms along the step. The step minimises
    them together with the active intervals, so their slope need not be given. It has settled if
    it stays on its piece, or if it gains nothing.
    """
    score, active = data.derivatives(fit)
    gain = curvature + (active * move**2).sum(axis=1)
    score_after = data.derivatives(fit + move)[0]
    off_piece = ((score_after - score - active * move) ** 2).sum(axis=1)
    total = data.weights.sum(axis=1)
    settled = (off_piece <= 1e-28 * total**2) | (gain <= 1e-24 * total)
    line = (fit, move, -gain - (score * move).sum(axis=1), curvature + 1e-300, -gain)
    rows = ~settled
    return Step(direction, settled, lambda: line_search(data.where(rows), *(a[rows] for a in line)))
