"""Monotone transforms of single columns, such as the logarithm of a skewed one."""

from typing import NamedTuple

import numpy as np

from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

SKEWED = 1.0  # a column with more skewness than this is taken to a log scale
POLE_GAPS = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)  # in distances from the short end to the median


@record("bend")
class LogScale(NamedTuple):
    """A function of t = x - pivot between low and high, which is straight beyond them.

    It is log(1 + curvature * t) / curvature where ``is_log``, and else t / (1 + curvature * t).
    Each field has an entry for each column. A curvature of 0 leaves its column alone.
    """

    pivot: Floats
    curvature: Floats
    low: Floats
    high: Floats
    is_log: Floats | float = 0.0

    def derivative(self, x: Floats) -> Floats:
        inside = np.clip(x, self.low, self.high)
        return (1 + self.curvature * (inside - self.pivot)) ** (self.is_log - 2)

    def within_poles(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Stop some limits at the pole, since a logarithm is very steep at its short end."""
        pole = self.pivot - 1 / np.where(self.curvature, self.curvature, 1)
        low = np.where(self.curvature > 0, np.maximum(low, pole), low)
        return low, np.where(self.curvature < 0, np.minimum(high, pole), high)

    def apply(self, x: Floats) -> Floats:
        """Transform the columns, and measure them from the pivot."""
        transformed = x - self.pivot
        curved = np.flatnonzero(self.curvature)
        if len(curved):
            inside = np.clip(x[:, curved], self.low[curved], self.high[curved])
            curvature = self.curvature[curved]
            is_log = np.broadcast_to(self.is_log, x.shape[1])[curved]
            rise = curvature * (inside - self.pivot[curved])
            transformed[:, curved] = np.where(is_log, np.log1p(rise), rise / (1 + rise)) / curvature
            transformed[:, curved] += (x[:, curved] - inside) * (1 + rise) ** (is_log - 2)
        return transformed


def _skewness(values: Floats) -> Floats:
    """Compute each column's skewness. SciPy's overhead would take most of a wide table's fit."""
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    return np.mean(standard * standard * standard, axis=0)


def unskewing(rows: Floats, box: tuple[Floats, Floats], columns: Ints) -> LogScale:
    """Take logarithms of the skewed ones among ``columns``, each shifted to be least skewed.

    ``box`` holds every row. All the transformed columns have a mean of 0 over ``rows``.
    """
    pivot = rows.mean(axis=0)
    curvature = np.zeros(rows.shape[1])
    for column in columns[np.ptp(rows[:, columns], axis=0) > 0]:
        skewness = _skewness(rows[:, column])
        if abs(skewness) <= SKEWED + 1e-9:
            continue
        sign = np.sign(skewness)
        short_end = box[int(skewness < 0)][column]
        beyond = sign * (rows[:, column] - short_end)
        gaps = np.array(POLE_GAPS) * np.median(beyond[beyond > 1e-9 * beyond.max()])
        logs = np.log(beyond[:, None] + gaps)
        best = np.argmin(np.abs(_skewness(logs)).round(9))
        middle = np.exp(logs[:, best].mean())
        pivot[column] = short_end + sign * (middle - gaps[best])
        curvature[column] = sign / middle
    return LogScale(pivot, curvature, *box, np.ones(len(pivot)))
