"""The normal distribution."""

from typing import Any

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Working, pearson_scale
from semireg._utils.types import Floats


class LinkedGaussian(Family):
    """A label is normal about a mean that may have any link."""

    name = "gaussian"
    spread_name = "residual SD"

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        slopes = self.mean_slope(eta)
        slopes = np.where(np.abs(slopes) > 1e-150, slopes, 1e-150)
        return Working((labels.y - self.mean(eta)) / slopes, labels.weights * slopes**2)

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return labels.weights * (labels.y - self.mean(eta)) ** 2

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        misfit = self.deviances(labels, eta, parameters) / parameters[0]
        return (np.log(labels.weights / (2 * np.pi * parameters[0])) - misfit) / 2

    def spread_scores(self, labels: Labels, eta: Floats) -> tuple[Floats, Any, Any]:
        return labels.weights * (labels.y - self.mean(eta)) ** 2 - 1, 2, 0

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        return special.ndtr((y - self.mean(eta)) * np.sqrt(weights / parameters[0]))

    next_parameters = pearson_scale

    def facts(self, parameters: Floats, scale: float) -> list[tuple[str, float]]:
        return [("Residual std. error", scale**0.5)]


class Gaussian(LinkedGaussian):
    """With the identity link, one least-squares solve gives the fit."""

    is_quadratic = True
    is_least_squares = True

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        return Working(labels.y - eta, labels.weights)

    def start(self, labels: Labels, offset: Floats) -> tuple[Any, Floats]:
        shifted = labels.y - offset
        center = shifted[0] + np.mean(shifted - shifted[0])  # exact if the labels are all alike
        return float(center), np.array([np.mean(labels.weights * (shifted - center) ** 2) or 1.0])
