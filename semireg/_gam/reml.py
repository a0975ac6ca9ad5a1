"""Restricted maximum likelihood for the weights of a Gaussian model's penalties.

The parameters are log variances: penalty a has the weight exp(-rho_a). They are found by Newton's
method, with the average information in place of the Hessian.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from semireg._gam.banded import BandFactor
from semireg._gam.factor import NormalEquations
from semireg._gam.layout import VAGUE, Layout
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats

LONGEST_STEP = 4.0
DAMPING = 0.4  # far from the optimum, a log variance moves by about its inverse in a step
MOST_STEPS = 60
NEGLIGIBLE = 0.01  # a gain in log likelihood; steps can creep along a flat ridge for less
LEAST_GAIN = 0.05  # of what the gradient promises; with less, steps can hop across a valley forever


class Hyperprior(NamedTuple):
    """A normal prior on the log variances, their bounds, and the price of flexibility."""

    mean: Floats
    precision: Floats
    low: Floats
    high: Floats
    inflation: float  # multiplies the log determinant, as mgcv's `gamma` does; 1 is plain REML

    def cost(self, rho: Floats) -> float:
        return float((rho - self.mean) @ self.precision @ (rho - self.mean) / 2)


class State(NamedTuple):
    """The criterion at some log variances, with what its derivatives need."""

    rho: Floats
    cost: float
    complexity: float  # the part of the cost that is not misfit
    scale: float
    detail: Any


class Criterion(ABC):
    """Minus the log of the restricted likelihood times the hyperprior.

    ``scale`` is the noise variance, or None to estimate it with ``df`` degrees of freedom.
    """

    def __init__(self, prior: Hyperprior, df: int, scale: float | None, total: float) -> None:
        self.prior, self._df, self._scale = prior, max(df, 1), scale
        self._least = 1e-22 * total or 1e-100  # the rounding error in the ``total`` sum of squares

    @abstractmethod
    def at(self, rho: Floats) -> State: ...

    @abstractmethod
    def _moments(self, state: State) -> tuple[Floats, Floats, Floats]:
        """Twice each of: the determinant's gradient, minus the misfit's, and the information."""

    def _state(self, rho: Floats, determinant: float, squares: float, detail: Any) -> State:
        complexity, squares = determinant + self.prior.cost(rho), squares + self._least
        scale = self._scale or squares / self._df
        misfit = squares / (2 * scale) if self._scale else self._df / 2 * np.log(scale)
        return State(rho, complexity + misfit, complexity, scale, detail)

    def derivatives(self, state: State) -> tuple[Floats, Floats]:
        """The gradient, and the average information."""
        prior, (spent, earned, information) = self.prior, self._moments(state)
        if not self._scale:
            information -= np.outer(earned, earned) / self._df
        gradient = (spent - earned) / 2 + prior.precision @ (state.rho - prior.mean)
        return gradient, information / 2 + prior.precision

    def improve(
        self,
        state: State,
        tolerance: float,
        tilt: Floats | float = 0.0,
        longest: Floats | float = LONGEST_STEP,
    ) -> State | None:
        """A better state for the cost plus ``tilt @ rho``; None if none gains ``tolerance``."""
        heartbeat()
        (gradient, information), prior, rho = self.derivatives(state), self.prior, state.rho
        gradient = gradient + tilt
        free = np.where(gradient > 0, rho > prior.low, rho < prior.high)
        step = np.zeros(len(rho))
        damped = information + np.diag(DAMPING * np.abs(gradient) + 1e-9)
        step[free] = -np.linalg.solve(damped[np.ix_(free, free)], gradient[free])
        if -gradient @ step < tolerance:
            return None
        clipped = np.clip(step, -longest, longest)
        step = clipped if gradient @ clipped < 0 else step / np.max(np.abs(step) / longest)
        for _ in range(6):
            trial = self.at(np.clip(rho + step, prior.low, prior.high))
            due = LEAST_GAIN * min(float(gradient @ (trial.rho - rho)), 0)
            if trial.cost + np.sum(tilt * (trial.rho - rho)) < state.cost + due:
                return trial
            step /= 3
        return None

    def best_of(self, starts: Floats) -> State:
        states = (self.at(rho) for rho in np.clip(starts, self.prior.low, self.prior.high))
        return min(states, key=lambda state: round(state.cost, 8))

    def minimize(self, starts: Floats, tolerance: float) -> tuple[State, bool]:
        """The optimum from the best row of ``starts``, and whether it was reached."""
        state = self.best_of(starts)
        for _ in range(MOST_STEPS):
            if (better := self.improve(state, tolerance)) is None:
                return state, True
            state, gain = better, state.cost - better.cost
        return state, gain < NEGLIGIBLE


class DenseCriterion(Criterion):
    """For diagonal penalties. It factors the covariance of the rows, of which there may be few.

    ``reduced`` has the penalized columns, the unpenalized ones, and the response. It stands for so
    many ``labels``.
    """

    def __init__(
        self,
        reduced: Floats,
        diagonals: Floats,
        prior: Hyperprior,
        labels: int,
        scale: float | None = None,
    ) -> None:
        free = linalg.orth(reduced[:, diagonals.shape[1] : -1], 1e-7)
        rest = np.column_stack([reduced[:, : diagonals.shape[1]], reduced[:, -1]])
        super().__init__(prior, labels - free.shape[1], scale, float(rest[:, -1] @ rest[:, -1]))
        rest -= free @ (free.T @ rest)
        self._diagonals, self._columns, self._response = diagonals, rest[:, :-1], rest[:, -1]

    def at(self, rho: Floats) -> State:
        columns = self._columns / np.sqrt(np.exp(-rho) @ self._diagonals)
        covariance = columns @ columns.T
        covariance.flat[:: len(covariance) + 1] += 1
        root, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if failed:  # rounding wins
            return State(rho, np.inf, np.inf, 1.0, (columns, root, self._response))
        white = lapack.dtrtrs(root, self._response, lower=True)[0]
        determinant = self.prior.inflation * float(np.log(root.diagonal()).sum())
        return self._state(rho, determinant, float(white @ white), (columns, root, white))

    def _moments(self, state: State) -> tuple[Floats, Floats, Floats]:
        (columns, root, white), precisions = state.detail, np.exp(-state.rho)[:, None]
        shares = precisions * self._diagonals / (precisions.T @ self._diagonals)
        loadings = lapack.dtrtrs(root, columns, lower=True)[0]
        spent = self.prior.inflation * np.einsum("ij,ij->j", loadings, loadings)
        coefficients = white @ loadings / np.sqrt(state.scale)
        moves = loadings @ (shares * coefficients).T
        return shares @ spent, shares @ coefficients**2, moves.T @ moves


class MixedCriterion(Criterion):
    """For a model with random terms, whose own part of the determinant is never inflated."""

    def __init__(
        self,
        system: NormalEquations,
        layout: Layout,
        prior: Hyperprior,
        labels: int,
        scale: float | None,
        unit: float,
    ) -> None:
        self._system, self._layout, self._unit = system, layout, unit
        sizes = system.free_sizes(layout.size - layout.penalized)
        self._constant = float(np.log(sizes + VAGUE * unit).sum())
        df = labels - int(np.count_nonzero(sizes))
        super().__init__(prior, df, scale, system.products[-1, -1])

    def at(self, rho: Floats) -> State:
        layout, inflation = self._layout, self.prior.inflation
        precision = layout.precision(np.exp(-rho), self._unit)
        try:
            before = BandFactor(precision[:, : layout.penalized])
            factor, coefficients, squares = self._system.solve(precision)
        except np.linalg.LinAlgError:  # rounding wins
            return State(rho, np.inf, np.inf, 1.0, None)
        determinant = inflation * (factor.logdet - before.logdet - self._constant)
        if inflation != 1:
            own = BandFactor(precision[:, : layout.random]).logdet
            determinant -= (inflation - 1) * (factor.leading(layout.random).logdet - own)
        return self._state(rho, determinant / 2, squares, (before, factor, coefficients))

    def _moments(self, state: State) -> tuple[Floats, Floats, Floats]:
        (before, factor, coefficients), layout = state.detail, self._layout
        slopes, inflation = list(layout.slopes(np.exp(-state.rho))), self.prior.inflation
        learned = before.inverse - factor.inverse_band(layout.bandwidth)[:, : layout.penalized]
        learned *= inflation
        if inflation != 1:
            after = factor.leading(layout.random).inverse_band(layout.bandwidth)
            learned[:, : layout.random] -= (inflation - 1) * (
                before.inverse[:, : layout.random] - after
            )
        pulls = layout.pulls(slopes, coefficients / np.sqrt(state.scale))
        white = before.whiten(pulls[: layout.penalized])
        information = white.T @ white - pulls.T @ factor.solve(pulls)
        earned = coefficients @ pulls / np.sqrt(state.scale)
        return layout.traces(slopes, learned), earned, information


def criterion_of(
    system: NormalEquations,
    layout: Layout,
    prior: Hyperprior,
    labels: int,
    scale: float | None,
    unit: float,
) -> Criterion:
    if layout.random:
        return MixedCriterion(system, layout, prior, labels, scale, unit)
    return DenseCriterion(system.reduced, layout.diagonals, prior, labels, scale)
