"""The share of successes in some trials."""

import numpy as np
from scipy import special

from semireg._families.family import Family, Labels, Loss, Working, deviance_loss
from semireg._families.links import IDENTITY, LOGIT, Link
from semireg._utils.types import Floats


def _times(share: Floats, values: Floats) -> Floats:
    """Their product, in which 0 times anything is 0."""
    return share * np.where(share == 0, 0, values)


class Binomial(Family):
    name, parameter_names, has_scale = "binomial", (), False
    limits, requirement = (0.0, 1.0), "from 0 to 1"
    is_binary = is_discrete = True
    overdispersion_remedy = "add (1 | row), where the column row has a level for each row"

    def __init__(self, link: Link = LOGIT) -> None:
        super().__init__(link)

    @property
    def loss(self) -> Loss:
        return deviance_loss("binomial", Binomial(IDENTITY))

    def _per_trial(self, y: Floats, eta: Floats) -> Floats:
        link = self.link_function
        with np.errstate(all="ignore"):
            found = _times(y, link.log_mean(eta)) + _times(1 - y, link.log_complement(eta))
        return np.where(self.has_mean(eta), found, -np.inf)

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        link, y = self.link_function, labels.y
        with np.errstate(all="ignore"):
            up, down = (np.clip(f(eta), -1e14, 1e14) for f in (link.relative_slope, link.hazard))
        scores = labels.weights * (y * up - (1 - y) * down)
        return Working.of(scores, labels.weights * up * down, labels.weights)

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        y = labels.y
        saturated = special.xlogy(y, y) + special.xlog1py(1 - y, -y)
        return 2 * labels.weights * np.maximum(saturated - self._per_trial(y, eta), 0)

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        trials, count = labels.trials, labels.y * labels.trials
        ways = -special.betaln(count + 1, trials - count + 1) - np.log1p(trials)
        return labels.weights * (ways / trials + self._per_trial(labels.y, eta))

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        above, below = (np.maximum(one, 1e-300) for one in (weights * (1 - y), weights * y + 1))
        return special.betainc(above, below, np.clip(1 - self.mean(eta), 1e-300, 1 - 1e-16))

    def sample(
        self, eta: Floats, parameters: Floats, weights: Floats, rng: np.random.Generator
    ) -> Floats:
        return rng.binomial(np.rint(weights).astype(int), self.mean(eta)) / weights
