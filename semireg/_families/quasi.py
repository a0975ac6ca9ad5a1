"""A user's own subclass of statsmodels' ``Family``: a variance and a deviance alone."""

from copy import copy
from typing import Any

import numpy as np

from semireg._families.family import (
    Family,
    Labels,
    Loss,
    Working,
    deviance_loss,
    pearson_scale,
)
from semireg._families.links import IDENTITY, Link
from semireg._utils.types import Floats


class Quasi(Family):
    """A quasi-likelihood has no distribution function, so it gives no prediction intervals."""

    limits = (0.0, np.inf)
    requirement = "0 or more"

    def __init__(self, glm: Any, link: Link) -> None:
        super().__init__(link)
        self._glm = copy(glm)
        self.name = type(glm).__name__.lower()

    @property
    def loss(self) -> Loss:
        return deviance_loss(self.name, Quasi(self._glm, IDENTITY))

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        mean = self.mean(eta)
        slopes = self.mean_slope(eta)
        multiplier = labels.weights * slopes / np.maximum(self._glm.variance(mean), 1e-300)
        return Working.of(
            multiplier * (labels.y - mean), multiplier * slopes, labels.weights * parameters[0]
        )

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        with np.errstate(all="ignore"):
            deviances = self._glm.resid_dev(labels.y, self.mean(eta), labels.weights) ** 2
        return np.where(self.has_mean(eta), deviances, np.inf)

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = self._glm.loglike_obs(labels.y, self.mean(eta), labels.weights, parameters[0])
        return np.asarray(logs)

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        return np.full(np.broadcast(y, eta).shape, np.nan)

    next_parameters = pearson_scale
