"""How far one method is behind the best, measured on the same labels or the same splits."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from semireg._core.loss import FLOOR, losses, mean_loss
from semireg._core.sample import Sample
from semireg._utils.types import Floats, Ints

# Each label helps to predict the others, so the errors of a cross-validation are correlated, which
# their standard error cannot see. A verdict takes their variance to be this many times as large.
SHARED_LABELS = 1.5


class Gap(NamedTuple):
    difference: float
    se: float
    pairs: int  # independent ones: labels, groups or repeats
    inflation: float = 1.0  # of the variance, in a verdict

    def margin(self, methods: int) -> float:
        """Half the width of 95% intervals that hold for all pairs of so many methods at once."""
        if self.pairs < 2:
            return np.nan
        return float(_tukey(max(methods, 2), self.pairs - 1) * self.se * self.inflation**0.5)

    def verdict(self, unit: float, methods: int) -> str:
        """A tie where the interval holds 0, or the gap is rounding beside ``unit``."""
        if self.difference <= 100 * FLOOR**0.5 * unit:
            return "tie"
        if self.pairs < 2:
            return "unknown"
        return "worse" if self.difference > self.margin(methods) else "tie"


@cache
def _tukey(methods: int, df: int) -> float:
    return float(stats.studentized_range.isf(0.05, methods, df) / np.sqrt(2))


def mean_gap(scores: Floats, best: Floats) -> Gap:
    differences = scores - best
    return Gap(float(differences.mean()), *standard_error(differences))


def error_gap(sample: Sample, predicted: Floats, best: Floats) -> Gap:
    """The difference of two errors, with the delta method's standard error over the labels."""
    (own, influence), (other, theirs) = (_error(sample, one) for one in (predicted, best))
    groups = None if sample.groups is None else sample.groups[sample.labeled]
    return Gap(own - other, *standard_error(influence - theirs, groups), SHARED_LABELS)


def _error(sample: Sample, predicted: Floats) -> tuple[float, Floats]:
    """The error, and each label's influence on it."""
    mean, power = mean_loss(sample, predicted), sample.family.loss.power
    slope = power * mean ** (power - 1) if mean else 1.0
    return mean**power, slope * sample.weights * (losses(sample, predicted) - mean)


def standard_error(values: Floats, groups: Ints | None = None) -> tuple[float, int]:
    """Of the mean of ``values``, allowing for any groups; and how many of them are independent."""
    sums = values - values.mean()
    if groups is not None:
        sums = np.bincount(np.unique(groups, return_inverse=True)[1], sums)
    if (count := len(sums)) < 2:
        return np.nan, count
    return float(np.sqrt(sums @ sums * count / (count - 1)) / len(values)), count
