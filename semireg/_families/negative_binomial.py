"""Counts with the variance m + alpha m^2 at the mean m."""

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Leverages, Working
from semireg._families.links import LOG, Link
from semireg._families.power import Poisson
from semireg._utils.types import Floats

LEAST_EXCESS = 1e-3  # of the variance over Poisson's, at the labels' mean


class NegativeBinomial(Poisson):
    """Alpha is estimated unless it is given. Predictions are judged by Poisson's deviance."""

    name = "negative_binomial"

    def __init__(self, link: Link = LOG, alpha: float | None = None) -> None:
        super().__init__(link)
        self._given = alpha
        self.parameter_names = ("alpha",) if alpha is None else ()

    def _alpha(self, parameters: Floats) -> float:
        return self._given or float(parameters[0])

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        excess = 1 + self._alpha(parameters) * np.exp(self.log_mean(eta))
        return super().working(labels._replace(weights=labels.weights / excess), eta, parameters)

    def _kernel(self, y: Floats, log_mean: Floats, parameters: Floats) -> Floats:
        """Return the part of the log likelihood that has the mean, with no cancellation."""
        alpha = self._alpha(parameters)
        log_odds = log_mean + np.log(alpha)
        return special.log_expit(-log_odds) / alpha + y * special.log_expit(log_odds)

    def _unit_deviances(self, y: Floats, log_mean: Floats, parameters: Floats) -> Floats:
        best = self._kernel(y, np.log(np.maximum(y, 1e-300)), parameters)
        return 2 * np.maximum(best - self._kernel(y, log_mean, parameters), 0)

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        y = labels.y
        size = 1 / self._alpha(parameters)
        ways = -special.betaln(size, y + 1) - np.log(y + size)
        return labels.weights * (ways + self._kernel(y, self.log_mean(eta), parameters))

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        alpha = self._alpha(parameters)
        chance = special.expit(-self.log_mean(eta) - np.log(alpha))
        return special.betainc(1 / alpha, np.maximum(y + 1, 1e-300), chance)

    def next_parameters(
        self, labels: Labels, eta: Floats, parameters: Floats, leverages: Leverages
    ) -> Floats:
        least = LEAST_EXCESS / max(float(labels.y.mean()), 1.0)
        return np.maximum(Family.next_parameters(self, labels, eta, parameters, leverages), least)

    def facts(self, parameters: Floats, scale: float) -> list[tuple[str, float]]:
        return [("Theta (1 / alpha)", 1 / alpha) for alpha in parameters]
