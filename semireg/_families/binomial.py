"""The share of successes in some trials."""

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Loss, Working, deviance_loss
from semireg._families.links import IDENTITY, LOGIT, Link
from semireg._utils.types import Floats


def _times(share: Floats, values: Floats) -> Floats:
    """Multiply them, so that 0 times anything is 0."""
    return share * np.where(share == 0, 0, values)


class Binomial(Family):
    """A label is the share of successes in its trials, which are part of its weight."""

    name = "binomial"
    parameter_names = ()
    has_scale = False
    limits = (0.0, 1.0)
    requirement = "from 0 to 1"
    is_binary = is_discrete = True
    overdispersion_remedy = "add (1 | row), where the column row has a level for each row"

    def __init__(self, link: Link = LOGIT) -> None:
        super().__init__(link)

    @property
    def loss(self) -> Loss:
        return deviance_loss("binomial", Binomial(IDENTITY))

    def _log_likelihood_per_trial(self, y: Floats, eta: Floats) -> Floats:
        link = self.link_function
        with np.errstate(all="ignore"):
            logs = _times(y, link.log_mean(eta)) + _times(1 - y, link.log_complement(eta))
        return np.where(self.has_mean(eta), logs, -np.inf)

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        with np.errstate(all="ignore"):
            per_success = np.clip(self.link_function.relative_slope(eta), -1e14, 1e14)
            per_failure = np.clip(self.link_function.hazard(eta), -1e14, 1e14)
        scores = labels.weights * (labels.y * per_success - (1 - labels.y) * per_failure)
        return Working.of(scores, labels.weights * per_success * per_failure, labels.weights)

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        y = labels.y
        saturated = special.xlogy(y, y) + special.xlog1py(1 - y, -y)
        return (
            2 * labels.weights * np.maximum(saturated - self._log_likelihood_per_trial(y, eta), 0)
        )

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        trials = labels.trials
        count = labels.y * trials
        ways = -special.betaln(count + 1, trials - count + 1) - np.log1p(trials)
        return labels.weights * (ways / trials + self._log_likelihood_per_trial(labels.y, eta))

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        above = np.maximum(weights * (1 - y), 1e-300)
        below = np.maximum(weights * y + 1, 1e-300)
        return special.betainc(above, below, np.clip(1 - self.mean(eta), 1e-300, 1 - 1e-16))
