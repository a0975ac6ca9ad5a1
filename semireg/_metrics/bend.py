"""Monotone bends of single columns, for responses that change faster at one end of a range."""

from typing import NamedTuple

import numpy as np

from semireg._records import record
from semireg._types import Floats


@record("bend")
class Bend(NamedTuple):
    """t / (1 + curvature * t) of t = x - pivot between low and high, and straight beyond them.

    Each field has an entry for each column. A curvature of 0 leaves its column alone.
    """

    pivot: Floats
    curvature: Floats
    low: Floats
    high: Floats

    def derivative(self, x: Floats) -> Floats:
        return (1 + self.curvature * (np.clip(x, self.low, self.high) - self.pivot)) ** -2.0

    def apply(self, x: Floats) -> Floats:
        """The bent columns, measured from the pivot."""
        inside = np.clip(x, self.low, self.high)
        shrink = 1 / (1 + self.curvature * (inside - self.pivot))
        return (inside - self.pivot + (x - inside) * shrink) * shrink
