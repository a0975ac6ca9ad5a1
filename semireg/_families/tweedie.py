"""Tweedie's distributions. With a power between 1 and 2, a label is a Poisson sum of gammas."""

from collections.abc import Callable

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Loss, deviance_loss
from semireg._families.gaussian import LinkedGaussian
from semireg._families.links import IDENTITY, Link
from semireg._families.power import Gamma, InverseGaussian, PowerVariance
from semireg._types import Floats

SUMMANDS = 24  # counts of gammas over which the distribution function is summed
REACH = 6.0  # in SDs of that count
SPECIAL_CASES: dict[float, Callable[[Link], Family]] = {
    0: LinkedGaussian,
    2: Gamma,
    3: InverseGaussian,
}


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
            count, shape = y ** (2 - p) / (scale * (2 - p)), (2 - p) / (p - 1)
            with np.errstate(all="ignore"):
                series = special.log_wright_bessel(shape, 0, count * (count * shape) ** shape)
                exact = series - count * (1 + shape) - np.log(y)
            found = np.where(np.isfinite(exact) & (count < 1e6), exact, found)
        return np.where(labels.y > 0, found, 0)

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        if (p := self.power(parameters)) in SPECIAL_CASES:
            return SPECIAL_CASES[p](self.link_function).cdf(y, eta, parameters, weights)
        if not 1 <= p < 2:
            return np.full(np.broadcast(y, eta).shape, np.nan)
        count, shape, scale = self._compound(eta, parameters, weights)
        first = np.maximum(np.floor(count - REACH * np.sqrt(count)), 0)
        stride = np.ceil((count + REACH * np.sqrt(count) + REACH - first) / SUMMANDS)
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

    def sample(
        self, eta: Floats, parameters: Floats, weights: Floats, rng: np.random.Generator
    ) -> Floats:
        if (p := self.power(parameters)) in SPECIAL_CASES:
            return SPECIAL_CASES[p](self.link_function).sample(eta, parameters, weights, rng)
        if not 1 <= p < 2:
            return np.full(eta.shape, np.nan)
        count, shape, scale = self._compound(eta, parameters, weights)
        return rng.gamma(rng.poisson(count) * shape, scale)
