"""A sum of terms with their coefficients, which is all that predicting a mean needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from semireg._core.fit import POINT_FLOATS
from semireg._gam.term import Term
from semireg._utils.memory import blocks
from semireg._utils.runtime import map_blocks
from semireg._utils.types import Floats


class LinearPredictor(NamedTuple):
    coefficients: dict[Term, Floats]  # each has a column for each of several responses, or one
    offsets: Sequence[int] = ()  # columns of the design

    @property
    def floats_per_point(self) -> int:
        return max((term.floats_per_point for term in self.coefficients), default=1)

    def block(self, x: Floats) -> Floats:
        """Evaluate it as points by responses, for as many points as fit in memory at once."""
        parts = (term.values(x, values) for term, values in self.coefficients.items())
        return sum(parts, x[:, list(self.offsets)].sum(axis=1, keepdims=True))

    def __call__(self, x: Floats) -> Floats:
        """Evaluate it as `block` does, for any number of points."""
        width = max((values.shape[1] for values in self.coefficients.values()), default=1)
        parts = blocks(len(x), max(self.floats_per_point, 20 * width), POINT_FLOATS)
        return np.concatenate(
            [np.empty((0, width)), *map_blocks(lambda at: self.block(x[at]), parts)]
        )

    def slopes(self, x: Floats) -> Floats:
        """Differentiate the first response along each column of the design."""
        slopes = np.zeros(x.shape)
        for term, values in self.coefficients.items():
            term.add_slopes(x, values[:, 0], slopes)
        return slopes

    def part(self, label: str) -> "LinearPredictor":
        """Keep only what one part of the formula adds."""
        return LinearPredictor({t: c for t, c in self.coefficients.items() if t.label == label})
