"""Classes in an order, with proportional odds (McCullagh, 1980)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from semireg._families.classes import Classes
from semireg._families.family import Labels, Reported
from semireg._utils.types import Floats

LOG_GAPS = -100.0, 10.0  # a gap is held within these, so that every chance stays above 0


class Ordinal(Classes):
    """The first linear predictor is the log odds of any class above the lowest.

    The others are constants: the log of each gap between neighbouring thresholds. So the thresholds
    stay in order, and are estimated together with the coefficients.
    """

    name = "ordinal"
    class_kind = "ordered"

    def _parts(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the gaps and the cumulative log odds, each with the rows on the last axis."""
        gaps = np.exp(np.ascontiguousarray(eta.T[1:]).clip(*LOG_GAPS))
        return gaps, np.tri(eta.shape[1]) @ np.vstack([-eta[:, 0], gaps])

    def log_chances(self, eta: Floats) -> Floats:
        """A difference of two logistic functions is a product, in which nothing cancels."""
        gaps, odds = self._parts(eta)
        logs = np.zeros((len(self.classes), len(eta)))
        tails = np.log1p(np.exp(-np.abs(odds)))
        logs[:-1] += np.minimum(odds, 0) - tails
        logs[1:] += np.minimum(-odds, 0) - tails
        logs[1:-1] += np.log(-np.expm1(-gaps))
        return logs.T

    def log_slopes(self, eta: Floats) -> Floats:
        gaps, odds = self._parts(eta)
        count = eta.shape[1]
        rises = np.tri(count)[:, :, None] * np.vstack([-np.ones(len(eta)), gaps])  # of the odds
        slopes = np.zeros((count + 1, count, len(eta)))
        inner = np.arange(1, count)
        slopes[:-1] += special.expit(-odds)[:, None] * rises
        slopes[1:] -= special.expit(odds)[:, None] * rises
        slopes[inner, inner] -= gaps * np.exp(-gaps) / np.expm1(-gaps)
        return np.ascontiguousarray(slopes.transpose(2, 0, 1))

    def start(self, labels: Labels, offset: Floats) -> tuple[Any, Floats]:
        counts = self.counts(labels)
        odds = special.logit(counts.cumsum()[:-1] / counts.sum())
        return np.r_[-odds[0] - offset.mean(), np.log(np.diff(odds))], np.zeros(0)

    @property
    def coefficient_note(self) -> str:
        return (
            "The log odds of at most a class are its threshold less the terms, so a positive "
            "coefficient means higher classes."
        )

    def reported(
        self, names: Sequence[Sequence[str]], values: Floats, parameters: Floats
    ) -> Reported:
        """Give the slopes, and then the thresholds in place of an intercept, as R's polr does."""
        count = len(names[0])
        gaps = np.exp(values[count:])
        slopes = np.eye(len(values))[1:]
        slopes = np.vstack([slopes[: count - 1], np.zeros((len(gaps) + 1, len(values)))])
        slopes[count - 1 :, 0] = -1
        slopes[count:, count:] = np.tri(len(gaps)) * gaps
        titles = [*names[0][1:], *(f"{low}|{high}" for low, high in pairwise(self.classes))]
        return Reported(titles, np.r_[values[1:count], np.r_[-values[0], gaps].cumsum()], slopes)
