"""Tweedie's distributions. With a power between 1 and 2, a label is a Poisson sum of gammas."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Leverages, Loss, deviance_loss, least_scale
from semireg._families.gaussian import LinkedGaussian
from semireg._families.links import IDENTITY, LOG, Link
from semireg._families.power import Gamma, InverseGaussian, PowerVariance
from semireg._utils.types import Floats

SUMMANDS = 32  # counts of gammas over which a density or distribution function is summed
REACH = 6.0  # in SDs of that count
SPECIAL_CASES: dict[float, Callable[[Link], Family]] = {
    0: LinkedGaussian,
    2: Gamma,
    3: InverseGaussian,
}
MOST_COUNT = 1e5  # past this the saddlepoint density is the more accurate
POWERS = 1.01, 1.99  # the range of an estimated power, as in mgcv


def _counts(mean: Floats, sd: Floats, least: int) -> tuple[Floats, Floats]:
    """The first of the counts to sum over, and the step between them."""
    first = np.maximum(np.floor(mean - REACH * sd), least)
    return first, np.ceil((mean + REACH * sd + REACH - first) / SUMMANDS)


def _log_series(count: Floats, shape: float) -> Floats:
    """The log of a label times its density, if it is its own mean (Dunn and Smyth, 2005).

    The terms are nearly a normal curve in the number of gammas, so evenly spaced ones suffice.
    """
    first, stride = _counts(count, np.sqrt(count / (1 + shape)), 1)
    own = first + np.arange(SUMMANDS)[:, None] * stride
    terms = own * (np.log(count) + shape * np.log(count * shape))
    terms -= special.gammaln(own + 1) + special.gammaln(own * shape)
    top = terms.max(axis=0)
    return top + np.log(stride * np.exp(terms - top).sum(axis=0)) - count * (1 + shape)


class Tweedie(PowerVariance):
    """Other powers than those from 1 to 2, 0 and 3 have no distribution function here."""

    name = "tweedie"

    def __init__(self, link: Link, power: float) -> None:
        super().__init__(link)
        self._power = float(power)
        self.requirement = "0 or more" if power < 2 else "above 0"

    @property
    def loss(self) -> Loss:
        return deviance_loss("tweedie", Tweedie(IDENTITY, self._power))

    def power(self, parameters: Floats) -> float:
        return self._power

    def _compound(self, eta: Floats, parameters: Floats, weights: Floats) -> tuple[Floats, ...]:
        """The mean count of gammas, and the shape and scale of each."""
        p, log_mean = max(self.power(parameters), 1 + 1e-6), self.log_mean(eta)
        scale = parameters[0] / weights
        count = np.exp((2 - p) * log_mean) / (scale * (2 - p))
        return count, np.array((2 - p) / (p - 1)), scale * (p - 1) * np.exp((p - 1) * log_mean)

    def saturated(self, labels: Labels, parameters: Floats) -> Floats:
        """Exact for powers between 1 and 2, and otherwise the saddlepoint approximation."""
        p, scale = self.power(parameters), parameters[0] / labels.weights
        y = np.where(labels.y > 0, labels.y, 1)
        found = -np.log(2 * np.pi * scale * y**p) / 2
        if 1 < p < 2:
            count = y ** (2 - p) / (scale * (2 - p))
            summed = (labels.y > 0) & (count < MOST_COUNT)
            found[summed] = _log_series(count[summed], (2 - p) / (p - 1)) - np.log(y[summed])
        return np.where(labels.y > 0, found, 0)

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        if (p := self.power(parameters)) in SPECIAL_CASES:
            return SPECIAL_CASES[p](self.link_function).cdf(y, eta, parameters, weights)
        if not 1 <= p < 2:
            return np.full(np.broadcast(y, eta).shape, np.nan)
        count, shape, scale = self._compound(eta, parameters, weights)
        first, stride = _counts(count, np.sqrt(count), 0)
        found = total = np.zeros(np.broadcast(y, count).shape)
        for number in range(SUMMANDS):
            own = first + number * stride
            mass = np.exp(special.xlogy(own, count) - count - special.gammaln(own + 1))
            below = special.gammainc(np.maximum(own * shape, 1e-300), np.maximum(y, 0) / scale)
            found, total = found + mass * np.where(own, below, y >= 0), total + mass
        return found / total

    def places(self, labels: Labels, eta: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        low, high = super().places(labels, eta, parameters)
        return low * (labels.y > 0), high



class EstimatedTweedie(Tweedie):
    """Its scale and power are found by REML. Predictions are judged at the power 1.5."""

    parameter_names = ("scale", "power")

    def __init__(self) -> None:
        super().__init__(LOG, 1.5)

    def power(self, parameters: Floats) -> float:
        return float(parameters[1])

    def start(self, labels: Labels, offset: Floats) -> tuple[Any, Floats]:
        center, scale = Tweedie(LOG, self._power).start(labels, offset)
        return center, np.r_[scale, self._power]

    def to_free(self, parameters: Floats) -> Floats:
        return np.array([np.log(parameters[0]), special.logit(parameters[1] - 1)])

    def from_free(self, free: Floats) -> Floats:
        return np.array([np.exp(free[0]), 1 + special.expit(free[1])])

    def next_parameters(
        self, labels: Labels, eta: Floats, parameters: Floats, leverages: Leverages
    ) -> Floats:
        """At either end of the power's range, the scale moves alone."""
        given = labels, eta, parameters, leverages.restricted
        scale, power = Family.next_parameters(self, *given)
        if (held := np.clip(power, *POWERS)) != power:
            fixed = Tweedie(LOG, held)
            (scale,) = Family.next_parameters(fixed, labels, eta, parameters[:1], given[3])
        return np.array([max(scale, least_scale(self, labels)), held])
