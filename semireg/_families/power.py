"""Exponential families whose variance is a power of the mean."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special, stats

from semireg._families.family import (
    Family,
    Labels,
    Loss,
    Working,
    deviance_loss,
    pearson_scale,
    trigamma,
)
from semireg._families.links import IDENTITY, LOG, Link
from semireg._utils.types import Bools, Floats

FARTHEST = 230.0  # the log of a mean is held within this, so that its powers stay finite
LARGE_SHAPE = 1e6  # past this a gamma is normal, and its own formulas lose their digits


def power_deviances(y: Floats, log_mean: Floats, power: float) -> Floats:
    """Return twice the integral of (y - m) / m^power from the mean to y."""
    with np.errstate(all="ignore"):
        t = np.log(y) - log_mean
        rises = special.exprel((2 - power) * t), np.exp(t) * special.exprel((1 - power) * t)
        share = np.where(y > 0, t * (rises[1] - rises[0]), np.divide(1, 2 - power))
        return 2 * np.exp((2 - power) * log_mean) * np.maximum(share, 0)


class PowerVariance(Family):
    """A label with the mean m has the variance scale * m^power / weight."""

    limits = (0.0, np.inf)
    requirement = "above 0"

    def __init__(self, link: Link = LOG) -> None:
        super().__init__(link)

    @abstractmethod
    def power(self, parameters: Floats) -> float: ...

    def log_mean(self, eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.clip(self.link_function.log_mean(eta), -FARTHEST, FARTHEST)

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        log_mean = self.log_mean(eta)
        with np.errstate(all="ignore"):
            slopes = self.link_function.relative_slope(eta).clip(-1e100, 1e100)
        multiplier = labels.weights * slopes * np.exp((2 - self.power(parameters)) * log_mean)
        scores = multiplier * (labels.y * np.exp(-log_mean) - 1)
        return Working.of(scores, multiplier * slopes, labels.weights * self.scale(parameters))

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        deviances = labels.weights * self._unit_deviances(labels.y, self.log_mean(eta), parameters)
        return np.where(np.isnan(deviances), np.inf, deviances)

    def _unit_deviances(self, y: Floats, log_mean: Floats, parameters: Floats) -> Floats:
        return power_deviances(y, log_mean, self.power(parameters))

    @abstractmethod
    def saturated(self, labels: Labels, parameters: Floats) -> Floats:
        """Return each label's log likelihood if it were its own mean."""

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        misfit = self.deviances(labels, eta, parameters) / (2 * self.scale(parameters))
        return self.saturated(labels, parameters) - misfit

    def outside(self, y: Floats) -> Bools:
        return super().outside(y) | ((y == 0) & (self.requirement == "above 0"))

    next_parameters = pearson_scale


class Poisson(PowerVariance):
    """A weight repeats a count, and does not make it more precise."""

    name = "poisson"
    parameter_names: tuple[str, ...] = ()
    has_scale = False
    is_discrete = True
    requirement = "whole numbers of 0 or more"
    overdispersion_remedy = 'try family="negative_binomial"'

    @property
    def loss(self) -> Loss:
        return deviance_loss("Poisson", Poisson(IDENTITY))

    def power(self, parameters: Floats) -> float:
        return 1.0

    def _unit_deviances(self, y: Floats, log_mean: Floats, parameters: Floats) -> Floats:
        t = np.log(np.maximum(y, 1e-300)) - log_mean
        return 2 * np.maximum(y * t - y + np.exp(log_mean), 0)

    def saturated(self, labels: Labels, parameters: Floats) -> Floats:
        y = labels.y
        return labels.weights * (special.xlogy(y, y) - y - special.gammaln(y + 1))

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        return special.gammaincc(np.maximum(y + 1, 1e-300), np.exp(self.log_mean(eta)))


class Gamma(PowerVariance):
    name = "gamma"
    spread_name = "coeff. of variation"

    @property
    def loss(self) -> Loss:
        return deviance_loss("gamma", Gamma(IDENTITY))

    def power(self, parameters: Floats) -> float:
        return 2.0

    def saturated(self, labels: Labels, parameters: Floats) -> Floats:
        shape = labels.weights / parameters[0]
        return shape * np.log(shape) - shape - special.gammaln(shape) - np.log(labels.y)

    def spread_scores(self, labels: Labels, eta: Floats) -> tuple[Floats, Any, Any]:
        shape = labels.weights
        capped = np.minimum(shape, LARGE_SHAPE)
        expected = 2 * capped * (np.log(capped) - special.digamma(capped))
        information = 4 * capped * (capped * trigamma(capped) - 1)
        return shape * power_deviances(labels.y, self.log_mean(eta), 2) - expected, information, 0

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        shape = weights / parameters[0]
        return special.gammainc(shape, shape * np.maximum(y, 0) * np.exp(-self.log_mean(eta)))

    def facts(self, parameters: Floats, scale: float) -> list[tuple[str, float]]:
        return [("Shape (1 / scale)", 1 / scale)]


class InverseGaussian(PowerVariance):
    name = "inversegaussian"

    @property
    def loss(self) -> Loss:
        return deviance_loss("inverse Gaussian", InverseGaussian(IDENTITY))

    def power(self, parameters: Floats) -> float:
        return 3.0

    def saturated(self, labels: Labels, parameters: Floats) -> Floats:
        return -np.log(2 * np.pi * parameters[0] * labels.y**3 / labels.weights) / 2

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        shape = weights / parameters[0]
        return stats.invgauss.cdf(y, np.exp(self.log_mean(eta)) / shape, scale=shape)
