"""Links, with the logarithms that keep a likelihood accurate far into its tails."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from semireg._utils.types import Floats

Function = Callable[[Floats], Floats]


class Link:
    """A link maps a mean to its linear predictor. This one is the identity."""

    name = "identity"

    def __call__(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def slope(self, eta: Floats) -> Floats:
        """Return the derivative of the mean."""
        return np.ones_like(eta)

    def log_mean(self, eta: Floats) -> Floats:
        return np.log(self.mean(eta))

    def log_complement(self, eta: Floats) -> Floats:
        """Return the log of one minus the mean."""
        return np.log1p(-self.mean(eta))

    def relative_slope(self, eta: Floats) -> Floats:
        """Return the slope over the mean."""
        return self.slope(eta) / self.mean(eta)

    def hazard(self, eta: Floats) -> Floats:
        """Return the slope over one minus the mean."""
        return self.slope(eta) / (1 - self.mean(eta))


class Log(Link):
    name = "log"

    def __call__(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    slope = mean

    def log_mean(self, eta: Floats) -> Floats:
        return eta

    def relative_slope(self, eta: Floats) -> Floats:
        return np.ones_like(eta)


class Distribution(NamedTuple):
    """The distribution function of one of these gives the chance of a binary response."""

    quantile: Function
    log_cdf: Function
    log_sf: Function
    log_pdf: Function


class Cumulative(Link):
    """The mean is a distribution function of the linear predictor, as in a probit model."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def _distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.name]

    def __call__(self, mean: Floats) -> Floats:
        return self._distribution.quantile(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(self._distribution.log_cdf(eta))

    def slope(self, eta: Floats) -> Floats:
        return np.exp(self._distribution.log_pdf(eta))

    def log_mean(self, eta: Floats) -> Floats:
        return self._distribution.log_cdf(eta)

    def log_complement(self, eta: Floats) -> Floats:
        return self._distribution.log_sf(eta)

    def relative_slope(self, eta: Floats) -> Floats:
        return np.exp(self._distribution.log_pdf(eta) - self._distribution.log_cdf(eta))

    def hazard(self, eta: Floats) -> Floats:
        return np.exp(self._distribution.log_pdf(eta) - self._distribution.log_sf(eta))


class Logit(Cumulative):
    def __init__(self) -> None:
        super().__init__("logit")

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    hazard = mean

    def relative_slope(self, eta: Floats) -> Floats:
        return special.expit(-eta)


class StatsmodelsLink(Link):
    """This wraps any other link of statsmodels."""

    def __init__(self, link: Any) -> None:
        self._link = link
        self.name = type(link).__name__.lower()

    def __call__(self, mean: Floats) -> Floats:
        return np.asarray(self._link(mean))

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(self._link.inverse(eta))

    def slope(self, eta: Floats) -> Floats:
        return np.nan_to_num(self._link.inverse_deriv(eta))


def _log_gumbel_cdf(eta: Floats) -> Floats:
    """Compute log(1 - exp(-exp(eta))), which is ``eta`` itself far to the left."""
    return np.where(eta < -36, eta, np.log(-np.expm1(-np.exp(np.clip(eta, -36, 36)))))


def _rate(eta: Floats) -> Floats:
    """Compute exp(eta), but go on straight where a log density would lose ``eta`` beside it."""
    return np.exp(np.minimum(eta, 25)) * (1 + np.maximum(eta - 25, 0))


DISTRIBUTIONS = {
    "logit": Distribution(
        special.logit,
        special.log_expit,
        lambda eta: special.log_expit(-eta),
        lambda eta: special.log_expit(eta) + special.log_expit(-eta),
    ),
    "probit": Distribution(
        special.ndtri,
        special.log_ndtr,
        lambda eta: special.log_ndtr(-eta),
        lambda eta: -(eta**2 + np.log(2 * np.pi)) / 2,
    ),
    "cloglog": Distribution(
        lambda mean: np.log(-np.log1p(-mean)),
        _log_gumbel_cdf,
        lambda eta: -_rate(eta),
        lambda eta: np.minimum(eta, 25) - _rate(eta),
    ),
    "loglog": Distribution(
        lambda mean: -np.log(-np.log(mean)),
        lambda eta: -_rate(-eta),
        lambda eta: _log_gumbel_cdf(-eta),
        lambda eta: np.minimum(-eta, 25) - _rate(-eta),
    ),
}
IDENTITY = Link()
LOG = Log()
LOGIT = Logit()


def read_link(link: Any) -> Link:
    """Return the link that an object of statsmodels names."""
    is_theirs = type(link).__module__.startswith("statsmodels.")
    name = type(link).__name__.lower() if is_theirs else ""
    for ours in (IDENTITY, LOG, LOGIT, *map(Cumulative, DISTRIBUTIONS)):
        if ours.name == name:
            return ours
    return StatsmodelsLink(link)
