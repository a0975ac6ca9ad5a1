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
    """The (q, n) bounds and weights of q problems. Past ``knee`` the squared loss turns linear."""

    lower: Floats
    upper: Floats
    weights: Floats
    knee: float = np.inf

    def where(self, keep: Bools) -> Self:
        if keep.all():
            return self
        return replace(
            self, lower=self.lower[keep], upper=self.upper[keep], weights=self.weights[keep]
        )

    def nearest(self, fit: Floats) -> Floats:
        point = np.maximum(fit, self.lower)
        return np.minimum(point, self.upper, out=point)

    def excess(self, fit: Floats) -> Floats:
        point = self.nearest(fit)
        return np.subtract(fit, point, out=point)

    def derivatives(self, fit: Floats) -> tuple[Floats, Floats]:
        """Half the first and second derivatives of each row's weighted loss."""
        excess = self.excess(fit)
        active = (fit <= self.lower) | (fit >= self.upper)
        if self.knee < np.inf:
            active &= np.abs(excess) <= self.knee
            np.clip(excess, -self.knee, self.knee, out=excess)
        return np.multiply(excess, self.weights, out=excess), active * self.weights


def dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("qi,qi->q", a, b)


def line_search(
    data: IntervalProblems, fit: Floats, move: Floats, offset: Floats, ridge: Floats, start: Floats
) -> Floats:
    """The t that minimises each objective along fit + t move.

    The derivative in t is piecewise linear and begins at ``start``. The quadratic's share of it is
    offset + t ridge. Bracketed Newton steps land on its root once they reach the right piece.
    """
    lengths = np.ones(len(fit))
    todo = np.arange(len(fit))
    t, low, high = np.ones(len(fit)), np.zeros(len(fit)), np.full(len(fit), np.inf)
    for _ in range(LINE_SEARCH_STEPS):
        lengths[todo] = t
        score, curvature = data.derivatives(fit + t[:, None] * move)
        slope = dots(score, move) + offset[todo] + t * ridge[todo]
        low, high = np.where(slope < 0, t, low), np.where(slope < 0, high, t)
        keep = (np.abs(slope) > 1e-3 * np.abs(start[todo])) & (high - low > 1e-9 * t)
        if not keep.any():
            break
        curvature *= move
        t = t - slope / (dots(curvature, move) + ridge[todo])
        middle = np.sqrt(np.maximum(low, high / 256) * high)
        t = np.where((low < t) & (t < high), t, np.where(high < np.inf, middle, low))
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
    """The minimiser of each problem, whether it converged, and the last move of those that did not.

    ``propose`` is given the open problems' current parameters, and the mask of those problems.
    """
    solution, running = start.copy(), np.ones(len(start), bool)
    move = np.zeros_like(start)
    for _ in range(most_steps):
        move, settled, lengths = propose(solution[running], running)
        if not settled.all():
            move[~settled] *= lengths()[:, None]
        solution[running] += move
        running[running], move = ~settled, move[~settled]
        if not running.any():
            break
        heartbeat()
    return solution, ~running, move


def exact_step(
    direction: Floats, data: IntervalProblems, fit: Floats, move: Floats, curvature: Floats
) -> Step:
    """A step that is known to minimise the current piece. It moves ``fit`` by ``move``.

    ``curvature`` is that of the objective's quadratic terms along the step. The step minimises
    them together with the active intervals, so their slope need not be given.
    """
    score, active = data.derivatives(fit)
    gain = curvature + (active * move**2).sum(axis=1)
    ahead = data.derivatives(fit + move)[0]
    surprise = ((ahead - score - active * move) ** 2).sum(axis=1)
    total = data.weights.sum(axis=1)
    settled = (surprise <= 1e-28 * total**2) | (gain <= 1e-24 * total)
    line = (fit, move, -gain - (score * move).sum(axis=1), curvature + 1e-300, -gain)
    rows = ~settled
    return Step(direction, settled, lambda: line_search(data.where(rows), *(a[rows] for a in line)))
