"""How far one method is behind the best, measured on the same labels or the same splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semireg._core.loss import FLOOR, losses, mean_loss
from semireg._core.sample import ALL, Sample
from semireg._inference.multiplicity import tukey_limit
from semireg._utils.types import Floats, Ints

# Each label helps to predict the others, so the errors of a cross-validation are correlated. The
# variance of their mean is taken to be this many times what independent errors would give.
SHARED_LABELS = 1.5


class Gap(NamedTuple):
    """The difference of two errors, with its standard error."""

    difference: float
    se: float
    pairs: int  # independent ones: labels, groups or repeats

    def margin(self, methods: int) -> float:
        """Give the half-width of 95% intervals that hold for all pairs of so many methods."""
        if self.pairs < 2:
            return np.nan
        return tukey_limit(0.05, max(methods, 2), self.pairs - 1) * self.se

    def verdict(self, unit: float, methods: int) -> str:
        """Call it a tie where the interval holds 0, or the gap is rounding beside ``unit``."""
        if self.difference <= 100 * FLOOR**0.5 * unit:
            return "tie"
        if self.pairs < 2:
            return "unknown"
        return "worse" if self.difference > self.margin(methods) else "tie"


def error_gap(sample: Sample, predicted: Floats, best: Floats) -> Gap:
    """Compare two cross-validated errors, with the delta method's standard error."""
    difference, influence = _paired(sample, predicted, best, ALL)
    variance, pairs = _variance_of_mean(influence, sample.label_groups)
    return Gap(difference, (SHARED_LABELS * variance) ** 0.5, pairs)


def repeated_gap(
    tests: Sequence[tuple[Sample, Ints]],
    predicted: Sequence[Floats],
    best: Sequence[Floats],
    kept: int,
) -> Gap:
    """Compare two mean errors over repeats that each fit to ``kept`` labels and test some others.

    The table is itself a sample, so the variance has three parts: from the finite number of
    repeats, from the labels that the fits were drawn from, and from those that they were tested
    on. The second is the repeats' variance times the share of the labels that a fit keeps.
    """
    sample = tests[0][0]
    differences = []
    influence = np.zeros(len(sample.labeled))
    for (judge, tested), ours, theirs in zip(tests, predicted, best, strict=True):
        difference, of_tested = _paired(judge, ours, theirs, tested)
        differences.append(difference)
        influence[tested] += of_tested * len(influence) / len(tested) / len(tests)
    of_mean, repeats = _variance_of_mean(np.array(differences))
    of_tests, labels = _variance_of_mean(influence, sample.label_groups)
    of_fits = of_mean * (1 + repeats * kept / len(influence))
    variance = of_fits + of_tests
    pairs = min(repeats, labels)
    if variance > 0:  # Satterthwaite's degrees of freedom for the sum
        pairs = 1 + round(variance**2 / (of_fits**2 / (repeats - 1) + of_tests**2 / (labels - 1)))
    return Gap(float(np.mean(differences)), variance**0.5, pairs)


def _paired(
    sample: Sample, predicted: Floats, best: Floats, labels: Ints | slice
) -> tuple[float, Floats]:
    """Compute the difference of two errors, and each label's influence on it."""
    power = sample.family.loss.power
    weights = sample.weights[labels] / sample.weights[labels].mean()
    errors = []
    influences = []
    for predictions in (predicted, best):
        mean = mean_loss(sample, predictions, labels)
        slope = power * mean ** (power - 1) if mean else 1.0
        errors.append(mean**power)
        influences.append(slope * weights * (losses(sample, predictions, labels) - mean))
    return errors[0] - errors[1], influences[0] - influences[1]


def _variance_of_mean(values: Floats, groups: Ints | None = None) -> tuple[float, int]:
    """Estimate the variance of a mean, allowing for any groups, and count the independent parts."""
    sums = values - values.mean()
    if groups is not None:
        sums = np.bincount(groups, sums)
    count = len(sums)
    if count < 2:
        return np.nan, count
    return float(sums @ sums * count / (count - 1)) / len(values) ** 2, count
