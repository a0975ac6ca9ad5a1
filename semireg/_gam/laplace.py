"""The penalties of a model that is not Gaussian, by Laplace's approximation to REML.

The search runs alongside PIRLS. On each working problem the log variances take a Newton step of
Gaussian REML. That alone would be penalized quasi-likelihood. The gradient also gets the term that
comes from the weights' dependence on the fit, so the search ends at the optimum of Laplace's
approximation.
"""

import numpy as np

from semireg._gam.banded import band_times
from semireg._gam.factor import Factor, NormalEquations
from semireg._gam.pirls import MOST_ITERATIONS, PATIENCE, Pirls, Progress, StepLimits
from semireg._gam.posterior import traces
from semireg._gam.reml import Hyperprior, criterion_of
from semireg._utils.types import Floats

WARM_UP = 3  # iterations before the penalties move, as a constant fit overstates the dispersion
LONGEST_STEP = 2.0  # of a log variance, on one working problem
ETA_STEP = 1e-4  # in SDs of a label's noise, for the derivative of the weights


class LaplaceSearch:
    """It moves the log variances of ``pirls``, starting from the best row of ``starts``.

    With no ``starts``, ``pirls`` is near the optimum already, so its weights will barely change,
    and each working problem is solved in full.
    """

    def __init__(self, pirls: Pirls, prior: Hyperprior, starts: Floats | None) -> None:
        self._pirls = pirls
        self._prior = prior
        self._starts = starts
        self._warm_up = 0 if starts is None else WARM_UP
        self._limits = StepLimits(len(prior.mean), LONGEST_STEP)
        self._weights_gradient = np.zeros(len(prior.mean))
        self._complexity = 0.0

    def converge(self, tolerance: float) -> bool:
        """Iterate until nothing gains ``tolerance``. Say whether that happened."""
        pirls = self._pirls
        parameter_limits = pirls.parameter_limits()
        is_serial = pirls.family.has_scale and any(term.is_serial for term in pirls.layout.terms)
        serial_noise = _SerialNoise(pirls, self._prior)
        for iteration in range(MOST_ITERATIONS):
            system = pirls.linearize()
            is_moving = iteration < self._warm_up or self._step_penalties(system, tolerance)
            factor = system.solve(pirls.precision).factor
            parameters_before = pirls.parameters
            progress = pirls.step(factor, parameter_limits)
            if is_serial:
                progress = serial_noise.hasten(parameters_before, factor, progress)
            if iteration + 1 >= self._warm_up:
                self._weights_gradient = self._gradient_through_weights(factor)
            if not is_moving and progress.is_within(tolerance):
                return True
        return progress.is_negligible

    def _step_penalties(self, system: NormalEquations, tolerance: float) -> bool:
        """Improve the log variances for one working problem. Say whether that gained much."""
        pirls = self._pirls
        criterion = criterion_of(
            system, pirls.layout, self._prior, len(pirls.eta), pirls.scale, pirls.unit
        )
        if self._starts is None:
            first = criterion.at(pirls.log_variances)
        else:
            first = criterion.best_of(self._starts)
            self._starts = None
        state = first
        for _ in range(1 if self._warm_up else PATIENCE):
            better = criterion.improve(
                state, tolerance, self._weights_gradient, self._limits.longest
            )
            if better is None:
                break
            state = better
        step = state.rho - first.rho
        self._limits.record(step)
        pirls.log_variances = state.rho
        self._complexity = state.complexity
        return bool(first.cost - state.cost - self._weights_gradient @ step > tolerance / 10)

    def _gradient_through_weights(self, factor: Factor) -> Floats:
        """Differentiate half of log|X'WX + P| by the log variances, through W alone.

        By the chain rule, a log variance moves the coefficients, which move the linear predictors,
        which move the weights.
        """
        pirls = self._pirls
        layout = pirls.layout
        covariances = pirls.link_covariances(factor)[0]
        length = ETA_STEP * np.sqrt(pirls.scale / pirls.unit)
        changes = []
        for step in length * np.eye(layout.predictors):
            weights = pirls.family.weight_slopes(pirls.labels, pirls.eta, pirls.parameters, step)
            changes.append(traces(covariances, weights))
        by_eta = np.transpose(changes) / (2 * length)
        if pirls.spread:
            by_eta += pirls.spread.reml_scores
        by_coefficients = pirls.matrix.transposed_times(by_eta)
        derivatives = layout.derivatives(pirls.penalties)
        by_penalties = layout.derivatives_times(derivatives, pirls.coefficients)
        return factor.solve(by_coefficients) @ by_penalties

    def cost(self) -> float:
        """Give minus the log of the restricted likelihood times the hyperprior, less a constant."""
        pirls = self._pirls
        fitted = pirls.family.log_likelihoods(pirls.labels, pirls.eta, pirls.parameters).sum()
        penalty = pirls.coefficients @ band_times(pirls.precision, pirls.coefficients)
        return float(self._complexity + penalty / (2 * pirls.scale) - fitted)


class _SerialNoise:
    """It speeds up the scale beside a serial term, such as ar1().

    Such a term can stand in for the noise, so the scale only creeps along a ridge. Its steps are
    lengthened while they keep their direction, and the terms' variances stay as they were.
    """

    GROWTH = 1.3  # of the multiple, at each step
    MOST_MULTIPLE = 100.0
    LONGEST_STEP = 0.3  # of the log of the scale, once lengthened
    LEAST_NOISE = 0.01  # the share of the labels' df below which the noise falls no further

    def __init__(self, pirls: Pirls, prior: Hyperprior) -> None:
        self._pirls = pirls
        self._prior = prior
        self._multiple = 1.0
        self._last_step = 0.0

    def hasten(self, before: Floats, factor: Factor, progress: Progress) -> Progress:
        """Lengthen the scale's step from the parameters ``before``.

        The step's ``progress`` comes back discounted by how little the labels say of the scale.
        """
        pirls = self._pirls
        family = pirls.family
        free = family.to_free(pirls.parameters)
        start = family.to_free(before)[0]
        step = free[0] - start
        noise_shares = 1 - traces(pirls.link_covariances(factor)[0], pirls.working.weights)
        if step < 0 and noise_shares.mean() < self.LEAST_NOISE:
            pirls.parameters = before
            return progress._replace(parameters=0.0)

        if step * self._last_step > 0:
            self._multiple = min(self.GROWTH * self._multiple, self.MOST_MULTIPLE)
        else:
            self._multiple = max(self._multiple / 4, 1.0)
        self._last_step = step
        longest = max(abs(step), self.LONGEST_STEP)
        free[0] = start + np.clip(self._multiple * step, -longest, longest)
        pirls.parameters = family.from_free(free)

        # The log variances are relative to the scale, so they rise as it falls.
        fall = np.log(family.scale(before) / pirls.scale)
        log_variances = pirls.log_variances + fall * pirls.layout.is_variance
        pirls.log_variances = np.clip(log_variances, self._prior.low, self._prior.high)
        return progress._replace(parameters=progress.parameters * float(np.mean(noise_shares**2)))
