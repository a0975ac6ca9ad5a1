"""Penalized likelihood: the coefficients at given penalties, and the penalties by REML.

A Gaussian response takes one least-squares solve. Any other is fitted by iteratively reweighted
least squares. Its penalties take a Newton step on each working problem, with the term that the
changing weights add to the gradient, so that they converge to the optimum of Laplace's
approximation to the restricted likelihood.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from semireg._families import Family, Labels, Leverages, Working
from semireg._families.family import solved
from semireg._gam.banded import band_times
from semireg._gam.factor import Factor, NormalEquations
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import SEPARATED, Posterior, link_covariances, traces
from semireg._gam.reml import NEGLIGIBLE, Hyperprior, criterion_of
from semireg._gam.shared_columns import SharedColumns
from semireg._utils.types import Floats

MOST_ITERATIONS = 300
WARM_UP = 3  # iterations before the penalties move, as a constant fit overstates the dispersion
PATIENCE = 50  # steps of a parameter, after which a shortened step stays short, to end any cycle
LONGEST_PENALTY_STEP, LONGEST_PARAMETER_STEP = 2.0, 8.0
PACE_GROWTH, MOST_PACE, LONGEST_PACED_STEP = 1.3, 100.0, 0.3  # of the log of a scale that creeps
LEAST_NOISE = 0.01  # of the labels' df; once a serial term leaves it less, it falls no further
EXACT = 1e-15  # the tolerance of a fit at given penalties, as a gain in log likelihood
PILOT_LABELS, PILOT_SHARE = 4000, 1 / 16  # a fit to many labels starts from one to some of them
PILOT_TOLERANCE = 1e-2
# The cross-products are formed anew once a weight has moved by this share of itself for each label,
# or by the second share. The coefficients do not depend on that, and their errors by half as much.
DRIFT_PER_LABEL, MOST_DRIFT = 1e-8, 2e-3
LEVERAGE_DRIFT = 50  # times that for the leverages, which only correct the smoothing a little


class Estimate(NamedTuple):
    posterior: Posterior  # within the tolerance of the search
    cost: float  # minus the log of the restricted likelihood and hyperprior, less a constant
    finished: Callable[[], Posterior]  # the exact fit at those penalties


class Likelihood:
    """Labels under a family, with the offset of each."""

    def __init__(self, family: Family, labels: Labels, offset: Floats) -> None:
        self.family, self.labels, self.offset, self.count = family, labels, offset, len(offset)
        origin, self.first_parameters = family.start(labels, offset)
        self.origin = np.atleast_1d(origin)
        self.base = self._with_offset(self.origin)
        self.unit = float(
            family.information(family.working(labels, self.base, self.first_parameters)).mean()
        )

    def _with_offset(self, constants: Floats) -> Floats:
        if len(constants) == 1:
            return self.offset + constants
        return np.outer(self.offset, np.arange(len(constants)) == 0) + constants

    def centers(self, layout: Layout) -> tuple[Floats, Floats]:
        """The coefficients of the fit with no terms, which are worked from, and its predictors."""
        coefficients, constants = np.zeros(layout.size), np.zeros(len(self.origin))
        own = layout.predictor[layout.intercepts]
        coefficients[layout.intercepts] = constants[own] = self.origin[own]
        return coefficients, self._with_offset(constants)

    def fit(self, matrix: ModelMatrix, penalties: Floats) -> Posterior:
        if self.family.is_quadratic:
            return self._least_squares(matrix, self._system(matrix), penalties)
        iteration = _Reweighting(self, matrix, -np.log(penalties)).piloted()
        if self.family.freedom > 2 and not matrix.layout.random and iteration.run_unfactored():
            return iteration.posterior(True)
        return iteration.finished()

    def estimate(
        self, matrix: ModelMatrix, prior: Hyperprior, starts: Floats, tolerance: float
    ) -> Estimate:
        """The fit at the best penalties, searched from the best row of log variances."""
        if not matrix.layout.penalties:
            posterior = self.fit(matrix, np.zeros(0))
            return Estimate(posterior, 0.0, lambda: posterior)
        if self.family.is_quadratic:
            system = self._system(matrix)
            criterion = criterion_of(system, matrix.layout, prior, self.count, None, self.unit)
            state, converged = criterion.minimize(starts, tolerance)
            posterior = self._least_squares(matrix, system, np.exp(-state.rho), converged)
            return Estimate(posterior, state.cost, lambda: posterior)
        iteration = _Reweighting(self, matrix, np.clip(starts[0], prior.low, prior.high))
        converged = iteration.piloted(prior, starts).run(tolerance, prior, starts)
        return Estimate(iteration.posterior(converged), iteration.cost(), iteration.finished)

    def _system(self, matrix: ModelMatrix) -> NormalEquations:
        return matrix.system(self.labels.y - self.centers(matrix.layout)[1], self.labels.weights)

    def _least_squares(
        self,
        matrix: ModelMatrix,
        system: NormalEquations,
        penalties: Floats,
        converged: bool = True,
    ) -> Posterior:
        layout, (centers, base) = matrix.layout, self.centers(matrix.layout)
        precision = layout.precision(penalties, self.unit)
        factor, coefficients, _ = system.solve(precision)
        vague = precision[0] * (np.arange(layout.size) >= layout.penalized)
        coefficients += factor.solve(vague * coefficients)  # which undoes its pull on near aliases
        precision[0] -= vague
        eta = base + matrix.times(coefficients)
        working = self.family.working(self.labels, eta, self.first_parameters)
        squares = working.scores @ working.residuals
        squares += coefficients @ band_times(precision, coefficients)
        df = self.count - np.count_nonzero(system.free_sizes(layout.size - layout.penalized))
        scale = float(squares / df) if df else np.nan
        solved = layout, penalties, centers + coefficients, factor, np.array([scale]), scale
        return Posterior(*solved, self.unit, self.count, eta, working, converged)


class _Reins:
    """The longest step for each parameter. One that turns back has it halved, to end any cycle."""

    def __init__(self, count: int, most: float) -> None:
        self.longest, self._most = np.full(count, most), most
        self._last, self._steps = np.zeros(count), 0

    def record(self, step: Floats) -> None:
        longer = np.minimum((1.2 if self._steps < PATIENCE else 1.0) * self.longest, self._most)
        self.longest = np.where(step * self._last < 0, self.longest / 2, longer)
        self._last, self._steps = step, self._steps + 1


class _Reweighting:
    """The state of iteratively reweighted least squares, which starts from a constant fit."""

    def __init__(self, likelihood: Likelihood, matrix: ModelMatrix, rho: Floats) -> None:
        self.likelihood, self.matrix, self.layout, self.rho = likelihood, matrix, matrix.layout, rho
        self.family, self.labels, self.unit = likelihood.family, likelihood.labels, likelihood.unit
        self.centers, self.base = likelihood.centers(self.layout)
        self.coefficients, self.eta = np.zeros(self.layout.size), likelihood.base
        self.parameters, self.warm_up = likelihood.first_parameters, WARM_UP
        self.tilt, self.complexity = np.zeros(len(rho)), 0.0
        self._lift: Floats | None = None  # what the family's `restriction` adds to the scores
        self._penalty_reins = _Reins(len(rho), LONGEST_PENALTY_STEP)
        self._pace = 1.0, 0.0  # what multiplies the scale's step, and its last step
        self._formed: tuple[NormalEquations, Floats] | None = None  # and the weights in it
        self._covariances: tuple[tuple[Floats, Floats], Floats] | None = None  # and their pivots
        self._drift = min(DRIFT_PER_LABEL * likelihood.count, MOST_DRIFT)
        if len(self.layout.intercepts) < self.layout.predictors:  # so the constant fit is not one
            self._go_to(self._linearize().solve(self.precision).coefficients)

    @property
    def scale(self) -> float:
        return self.family.scale(self.parameters)

    @property
    def precision(self) -> Floats:
        return self.layout.precision(np.exp(-self.rho), self.unit)

    def _go_to(self, coefficients: Floats) -> None:
        self.coefficients, self.eta = coefficients, self.base + self.matrix.times(coefficients)

    def piloted(
        self, prior: Hyperprior | None = None, starts: Floats | None = None
    ) -> "_Reweighting":
        """Moved to the fit of every so many labels, if there are many and that fit is better."""
        stride = self.likelihood.count // max(
            PILOT_LABELS, int(PILOT_SHARE * self.likelihood.count)
        )
        if stride < 4 or self.layout.random:
            return self
        some = slice(None, None, stride)
        few = Likelihood(self.family, self.labels.take(some), self.likelihood.offset[some])
        pilot = _Reweighting(few, ModelMatrix(self.layout, self.matrix.x[some]), self.rho)
        pilot.run(PILOT_TOLERANCE, prior, starts)
        before, found = (self.coefficients, self.eta), pilot.centers + pilot.coefficients
        self._go_to(found - self.centers)
        old, new = (
            self.family.misfits(self.labels, at, pilot.parameters) for at in (before[1], self.eta)
        )
        if new.sum() < old.sum():
            self.rho, self.parameters, self.warm_up = pilot.rho, pilot.parameters, 0
        else:
            self.coefficients, self.eta = before
        return self

    def _linearize(self) -> NormalEquations:
        residuals, weights = self.family.working(self.labels, self.eta, self.parameters)
        if self._lift is not None:
            residuals = residuals + solved(weights, self._lift)
        self.working = Working(residuals, weights)
        self.gradient = self.matrix.transposed_times(self.working.scores)
        if self._formed and self._formed[0].rows is None:
            system, old = self._formed
            sizes = old if old.ndim == 1 else np.abs(old).max(axis=(1, 2), keepdims=True)
            if (np.abs(weights - old) <= self._drift * sizes).all():
                right = system.times(self.coefficients) + self.gradient
                # Any excess in the response's sum of squares changes no estimate.
                squares = self.coefficients @ (right + self.gradient)
                squares += 2 * np.sum(self.working.scores * residuals)
                return system.with_response(right, float(squares))
        self._formed = self.matrix.system(self.eta - self.base + residuals, weights), weights
        return self._formed[0]

    def run(
        self, tolerance: float, prior: Hyperprior | None = None, starts: Floats | None = None
    ) -> bool:
        """Iterate, with the penalties too if they have a ``prior``. Say whether it converged."""
        reins = _Reins(len(self.parameters), LONGEST_PARAMETER_STEP)
        is_serial = self.family.has_scale and any(term.is_serial for term in self.layout.terms)
        for count in range(MOST_ITERATIONS):
            system, moved, drift = self._linearize(), prior is not None, 0.0
            if prior is not None and count >= self.warm_up:
                first = starts if count == WARM_UP == self.warm_up else None
                moved = self._move_penalties(system, prior, first, tolerance)
            factor = system.solve(self.precision).factor
            gain = self._move_coefficients(factor.solve)
            if len(self.parameters):
                before = self.family.to_free(self.parameters)
                drift = self._move_parameters(self._link_covariances(factor), reins)
                if prior is not None and is_serial:
                    drift *= self._trade_noise(prior, before, factor)
            if prior is not None and count + 1 >= self.warm_up:
                self.tilt = prior.inflation * self._tilt(factor)
            if not moved and gain < tolerance and drift < max(tolerance, 1e-14):
                return True
        return bool(gain + drift < NEGLIGIBLE / 100)

    def run_unfactored(self) -> bool:
        """`run` at the given penalties, for many linear predictors that share their terms."""
        shared = SharedColumns(self.matrix, self.precision)
        for _ in range(PATIENCE):
            working = self.family.working(self.labels, self.eta, self.parameters)
            self.gradient = self.matrix.transposed_times(working.scores)
            if self._move_coefficients(partial(shared.solve, working.weights)) < EXACT:
                return True
        return False

    def _link_covariances(self, factor: Factor) -> tuple[Floats, Floats]:
        """They take a pass over the rows, and are kept while the information stays as it was."""
        pivots = np.r_[factor.own.band[0] ** 0.5, np.abs(factor.root.diagonal())]
        most = LEVERAGE_DRIFT * self._drift
        if self._covariances is None or (np.abs(pivots / self._covariances[1] - 1) > most).any():
            self._covariances = link_covariances(factor, self.matrix), pivots
        return self._covariances[0]

    def _move_penalties(
        self, system: NormalEquations, prior: Hyperprior, starts: Floats | None, tolerance: float
    ) -> bool:
        """One Newton step, or as many as it takes if a pilot has brought the weights close."""
        criterion = criterion_of(system, self.layout, prior, len(self.eta), self.scale, self.unit)
        state = first = criterion.at(self.rho) if starts is None else criterion.best_of(starts)
        for _ in range(1 if self.warm_up else PATIENCE):
            better = criterion.improve(state, tolerance, self.tilt, self._penalty_reins.longest)
            if better is None:
                break
            state = better
        self._penalty_reins.record(step := state.rho - first.rho)
        self.rho, self.complexity = state.rho, state.complexity
        return bool(first.cost - state.cost - self.tilt @ step > tolerance / 10)

    def _move_parameters(self, covariances: tuple[Floats, Floats], reins: _Reins) -> float:
        family, free = self.family, self.family.to_free(self.parameters)
        leverages = Leverages(*(traces(one, self.working.weights) for one in covariances))
        self._lift = family.restriction(covariances[1], self.working.weights, self.parameters)
        target = family.next_parameters(self.labels, self.eta, self.parameters, leverages)
        reins.record(step := np.clip(family.to_free(target) - free, -reins.longest, reins.longest))
        self.parameters = family.from_free(free + step)
        return len(self.eta) * float(step @ step)

    def _trade_noise(self, prior: Hyperprior, before: Floats, factor: Factor) -> float:
        """A serial term can stand in for the noise, so that the scale only creeps to its estimate.

        Its steps are lengthened while they keep their direction, and the terms keep their own
        variances. Return the share of the usual information that the labels have about the scale.
        """
        free, (pace, last) = self.family.to_free(self.parameters), self._pace
        step = free[0] - before[0]
        left = 1 - traces(self._link_covariances(factor)[0], self.working.weights)
        if step < 0 and left.mean() < LEAST_NOISE:
            self.parameters = self.family.from_free(before)
            return 0.0
        pace = min(PACE_GROWTH * pace, MOST_PACE) if step * last > 0 else max(pace / 4, 1.0)
        free[0] = before[0] + np.clip(
            pace * step, *np.array([-1, 1]) * max(abs(step), LONGEST_PACED_STEP)
        )
        self._pace, self.parameters = (pace, step), self.family.from_free(free)
        fall = np.log(self.family.scale(self.family.from_free(before)) / self.scale)
        is_variance = np.array([one.kind != "correlation" for one in self.layout.penalties])
        self.rho = np.clip(self.rho + is_variance * fall, prior.low, prior.high)
        return float(np.mean(left**2))

    def _move_coefficients(self, solve: Callable[[Floats], Floats]) -> float:
        """Newton's step, halved until it gains half of what it promises. Return its size."""
        precision = self.precision
        slope = self.gradient - band_times(precision, self.coefficients)
        step = solve(slope)
        rise, promise = self.matrix.times(step), float(slope @ step)
        lifted = 0.0 if self._lift is None else np.sum(self._lift * rise)

        def objective(share: float) -> float:
            deviances = self.family.misfits(self.labels, self.eta + share * rise, self.parameters)
            trial = self.coefficients + share * step
            return float(
                deviances.sum() - 2 * share * lifted + trial @ band_times(precision, trial)
            )

        most = (now := objective(0)) + 1e-11 * (abs(now) + self.scale)
        shares = (one for one in 0.5 ** np.arange(40) if objective(one) <= most - one * promise / 2)
        share = next(shares, 0.0)
        self.coefficients, self.eta = self.coefficients + share * step, self.eta + share * rise
        return share**2 * promise / self.scale

    def _tilt(self, factor: Factor) -> Floats:
        """The gradient of the log determinant through the working weights."""
        step, covariances = (
            1e-4 * np.sqrt(self.scale / self.unit),
            self._link_covariances(factor)[0],
        )
        slopes = [
            traces(
                covariances, self.family.weight_slopes(self.labels, self.eta, self.parameters, one)
            )
            for one in step * np.eye(self.layout.predictors)
        ]
        rises = np.transpose(slopes) / (2 * step) + (0 if self._lift is None else self._lift)
        pull = factor.solve(self.matrix.transposed_times(rises))
        return pull @ self.layout.pulls(
            list(self.layout.slopes(np.exp(-self.rho))), self.coefficients
        )

    def cost(self) -> float:
        fitted = self.family.log_likelihoods(self.labels, self.eta, self.parameters).sum()
        penalty = self.coefficients @ band_times(self.precision, self.coefficients)
        return float(self.complexity + penalty / (2 * self.scale) - fitted)

    def finished(self) -> Posterior:
        return self.posterior(self.run(EXACT))

    def posterior(self, converged: bool) -> Posterior:
        factor = self._linearize().solve(self.precision).factor
        solved = self.layout, np.exp(-self.rho), self.centers + self.coefficients, factor
        scales = self.parameters, self.scale, self.unit, len(self.eta)
        errors = (None, None) if self.family.is_orthogonal else self._parameter_errors(factor)
        weights = self.working.weights
        least = (weights if weights.ndim == 1 else weights.diagonal(0, 1, 2)).min()
        found = Posterior(*solved, *scales, self.eta, self.working, converged, *errors)
        return replace(found, has_weightless=bool(least < 10 * SEPARATED * self.unit))

    def _parameter_errors(self, factor: Factor) -> tuple[Floats, Floats]:
        """What independent standard errors of the parameters do to the coefficients, and to them.

        A direction of the parameters about which the labels say next to nothing is held fixed.
        """
        slopes, information = self.family.parameter_information(
            self.labels, self.eta, self.parameters
        )
        cross = np.column_stack([self.matrix.transposed_times(one) for one in slopes])
        shifts = self.scale * factor.solve(cross)
        sizes, axes = np.linalg.eigh(information - cross.T @ shifts)
        errors = axes * (sizes > 1) / np.sqrt(np.maximum(sizes, 1))
        return shifts @ errors, errors
