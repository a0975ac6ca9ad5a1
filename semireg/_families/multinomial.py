"""Classes that have no order."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from semireg._families.classes import Classes, own_class
from semireg._families.family import Labels, Reported, Working
from semireg._utils.types import Floats


class Multinomial(Classes):
    """The linear predictors are orthogonal contrasts of the log chances, with equal penalties.

    So the log odds of every two classes have the same prior, that of one linear predictor, and the
    order of the classes cannot change the fit.
    """

    name = "multinomial"
    class_kind = "unordered"
    shares_terms = True

    @cached_property
    def _contrasts(self) -> Floats:
        """These Helmert contrasts are a matrix of classes by linear predictors."""
        return -linalg.helmert(len(self.classes)).T / np.sqrt(2)

    def log_chances(self, eta: Floats) -> Floats:
        logs = eta @ self._contrasts.T
        logs -= logs.max(axis=1, keepdims=True)
        return logs - np.log(np.exp(logs).sum(axis=1, keepdims=True))

    def log_slopes(self, eta: Floats) -> Floats:
        contrasts = self._contrasts
        return contrasts - (self.predicted(eta) @ contrasts)[:, None]

    def information(self, working: Working) -> Floats:
        count = len(self.predictors)
        return np.einsum("ikk->i", working.weights.reshape(-1, count, count)) / count

    def start(self, labels: Labels, offset: Floats) -> tuple[Any, Floats]:
        return 2 * np.log(self.counts(labels)) @ self._contrasts, np.zeros(0)

    def cdf_bounds(self, labels: Labels, eta: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        """Order each row's classes by their chances, since they have no order of their own."""
        chances = self.predicted(eta)
        observed = own_class(labels, chances)[:, None]
        below = np.sum(chances * (chances < observed), axis=1)
        return below, np.sum(chances * (chances <= observed), axis=1)

    @property
    def coefficient_note(self) -> str:
        return f"Each coefficient is for the log odds of its class against {self.classes[0]}."

    def to_reported(self, parameters: Floats) -> Floats:
        """Readers see the log odds of each later class against the first."""
        return self._contrasts[1:] - self._contrasts[0]

    def reported(
        self, names: Sequence[Sequence[str]], values: Floats, parameters: Floats
    ) -> Reported:
        slopes: Any = np.kron(self.to_reported(parameters), np.eye(len(names[0])))
        titles = [f"{level}: {name}" for level in self.classes[1:] for name in names[0]]
        return Reported(titles, slopes @ values, slopes)
