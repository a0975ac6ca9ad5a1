"""Products of functions of one column each."""

from dataclasses import dataclass

import numpy as np

from semireg._gam.bases.functions import Basis, Curves
from semireg._gam.term import CoordinateMap
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints


@record("tensor")
@dataclass(eq=False)
class Tensor(Basis):
    """Products of one function from each margin, which a row of ``picks`` names.

    A margin's functions are a constant, its coordinate, and then any curves of that. The basis
    takes the margins' columns over their ``spreads``.
    """

    margins: tuple[tuple[CoordinateMap, Curves | None], ...]
    spreads: Floats
    picks: Ints
    scales: Floats

    def __post_init__(self) -> None:
        self.size = len(self.picks)
        self.floats_per_point = 2 * self.size

    def columns(self, z: Floats) -> Floats:
        product = np.tile(self.scales, (len(z), 1))
        for (coordinates, curves), picks in zip(self.margins, self.picks.T, strict=True):
            line = coordinates.apply(z * self.spreads)
            functions = [np.ones(len(z)), line]
            if curves:
                functions.append(curves.columns(line))
            product *= np.column_stack(functions)[:, picks]
        return product
