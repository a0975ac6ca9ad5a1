"""What the families for classes share. A label is the number of its class, counted from 0."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np

from semireg._families.family import LARGEST_PEARSON, MARGIN, Family, Labels, Loss, Working, solved
from semireg._families.links import LOGIT
from semireg._utils.types import Bools, Floats

# Added to each label's information, as a share of its trace and of the label's weight, so that a
# class whose chance is next to nothing leaves the matrix positive.
RIDGE = 1e-11
FLOOR = 1e-200
FEWEST = 1e-3  # labels that a class is lent if a fold hides all its own, so that the fit is finite


def own_class(labels: Labels, by_class: Floats) -> Floats:
    """Pick each label's entry from a matrix that has a column for each class."""
    return by_class[np.arange(len(labels.y)), labels.y.astype(np.intp)]


def _deviances(labels: Labels, chances: Floats) -> Floats:
    return -2 * np.log(np.maximum(own_class(labels, chances), MARGIN))


class Classes(Family):
    """A family for classes predicts a chance for each of them. A weight repeats a label."""

    parameter_names = ()
    has_scale = False
    is_discrete = True
    limits = (0.0, 1.0)
    loss = Loss("multinomial deviance", _deviances)

    def __init__(self) -> None:
        super().__init__(LOGIT)

    @abstractmethod
    def log_chances(self, eta: Floats) -> Floats:
        """Return the logs as rows by classes, from ``eta`` as rows by linear predictors."""

    @abstractmethod
    def log_slopes(self, eta: Floats) -> Floats:
        """Return the derivatives of `log_chances`, as rows by classes by linear predictors."""

    def for_classes(self, names: Sequence[str]) -> Self:
        family = type(self)()
        family.classes = tuple(names)
        family.predictors = tuple(names[1:])
        return family

    @property
    def has_dispersion(self) -> bool:
        return True  # one label cannot vary more than its chances say

    def _columns(self, eta: Floats) -> Floats:
        return eta.reshape(len(eta), len(self.predictors))

    def _shares(self, labels: Labels) -> Floats:
        """Return each label's indicators, with a sliver for any class that has no label."""
        shares = 1.0 * (labels.y[:, None] == np.arange(len(self.classes)))
        return shares + ~shares.any(axis=0) * FEWEST / len(shares)

    def counts(self, labels: Labels) -> Floats:
        return labels.weights @ self._shares(labels)

    def predicted(self, eta: Floats) -> Floats:
        return np.exp(self.log_chances(self._columns(eta)))

    def predicted_slopes(self, eta: Floats) -> Floats:
        return self.predicted(eta)[:, :, None] * self.log_slopes(self._columns(eta))

    def log_odds(self, eta: Floats, chosen: Bools) -> tuple[Floats, Floats]:
        """Return the log odds of the ``chosen`` classes against the rest, and their gradient."""
        eta = self._columns(eta)
        logs = self.log_chances(eta)
        slopes = self.log_slopes(eta)
        odds = np.zeros(len(eta))
        gradient = np.zeros(eta.shape)
        for sign, side in ((1, chosen), (-1, ~chosen)):
            total = np.logaddexp.reduce(logs[:, side], axis=1)
            odds += sign * total
            shares = np.exp(logs[:, side] - total[:, None])
            gradient += sign * np.einsum("ic,ick->ik", shares, slopes[:, side])
        return odds, gradient

    def residuals(self, labels: Labels, predicted: Floats) -> Floats:
        return 1 - own_class(labels, predicted)

    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        return labels.weights * own_class(labels, self.log_chances(self._columns(eta)))

    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        return -2 * self.log_likelihoods(labels, eta, parameters)

    def misfits(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        logs = self.log_chances(self._columns(eta))
        return -2 * labels.weights * np.einsum("ic,ic->i", self._shares(labels), logs)

    def _information(self, eta: Floats, slopes: Floats) -> Floats:
        return (slopes * self.predicted(eta)[:, :, None]).transpose(0, 2, 1) @ slopes

    def weight_slopes(
        self, labels: Labels, eta: Floats, parameters: Floats, step: Floats | float
    ) -> Floats:
        """Give the same change as `working` would, in half the time."""
        ends = (self._columns(at) for at in (eta - step, eta + step))
        low, high = (self._information(at, self.log_slopes(at)) for at in ends)
        rise = (high - low) * labels.weights[:, None, None] / 2
        return rise if eta.ndim > 1 else rise[:, 0, 0]

    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        slopes = self.log_slopes(self._columns(eta))
        scores = np.einsum("ic,ick->ik", self._shares(labels), slopes)
        information = self._information(eta, slopes)
        added = RIDGE * np.einsum("ikk->i", information) + FLOOR
        added += (scores**2).sum(axis=1) / LARGEST_PEARSON
        information += added[:, None, None] * np.eye(scores.shape[1])
        residuals = solved(information, scores).reshape(eta.shape)
        weights = information * labels.weights[:, None, None]
        return Working(residuals, weights if eta.ndim > 1 else weights[:, 0, 0])

    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        return np.sum(self.predicted(eta) * (np.arange(len(self.classes)) <= y[:, None]), axis=1)

    def outside(self, y: Floats) -> Bools:
        return np.zeros(len(y), bool)

    def can_separate(self, labels: Labels) -> bool:
        return True
