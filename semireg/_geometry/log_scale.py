"""Monotone bends of single columns, such as the logarithm of a skewed one."""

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
        """Limits that stop at the pole, since a logarithm goes on very steeply at its short end."""
        pole = self.pivot - 1 / np.where(self.curvature, self.curvature, 1)
        low = np.where(self.curvature > 0, np.maximum(low, pole), low)
        return low, np.where(self.curvature < 0, np.minimum(high, pole), high)

    def apply(self, x: Floats) -> Floats:
        """The bent columns, measured from the pivot."""
        bent = x - self.pivot
        if len(own := np.flatnonzero(self.curvature)):
            inside = np.clip(x[:, own], self.low[own], self.high[own])
            curvature, is_log = self.curvature[own], np.broadcast_to(self.is_log, x.shape[1])[own]
            rise = curvature * (inside - self.pivot[own])
            bent[:, own] = np.where(is_log, np.log1p(rise), rise / (1 + rise)) / curvature
            bent[:, own] += (x[:, own] - inside) * (1 + rise) ** (is_log - 2)
        return bent


def _skewness(values: Floats) -> Floats:
    """Of each column. The overhead of scipy's own would take most of a wide table's fit."""
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    return np.mean(standard * standard * standard, axis=0)


def unskewing(rows: Floats, box: tuple[Floats, Floats], columns: Ints) -> LogScale:
    """Logarithms of the skewed ones among ``columns``, each shifted to have the least skewness.

    ``box`` holds every row. All the bent columns have a mean of 0 over ``rows``.
    """
    pivot, curvature = rows.mean(axis=0), np.zeros(rows.shape[1])
    for column in columns[np.ptp(rows[:, columns], axis=0) > 0]:
        if abs(skew := _skewness(rows[:, column])) > SKEWED + 1e-9:
            end, sign = box[int(skew < 0)][column], np.sign(skew)
            beyond = sign * (rows[:, column] - end)
            gaps = np.array(POLE_GAPS) * np.median(beyond[beyond > 1e-9 * beyond.max()])
            logs = np.log(beyond[:, None] + gaps)
            best = np.argmin(np.abs(_skewness(logs)).round(9))
            middle = np.exp(logs[:, best].mean())
            pivot[column], curvature[column] = end + sign * (middle - gaps[best]), sign / middle
    return LogScale(pivot, curvature, *box, np.ones(len(pivot)))
