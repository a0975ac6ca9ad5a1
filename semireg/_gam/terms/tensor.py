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
    """Each margin has a constant, its chart's coordinate, and then any curves of that.

    A function multiplies one from each margin, which its row of ``picks`` names. The coordinates
    are the margins' columns over their ``spreads``.
    """

    margins: tuple[tuple[CoordinateMap, Curves | None], ...]
    spreads: Floats
    picks: Ints
    scales: Floats

    def __post_init__(self) -> None:
        self.size, self.floats_per_point = len(self.picks), 2 * len(self.picks)

    def columns(self, z: Floats) -> Floats:
        product = np.tile(self.scales, (len(z), 1))
        for (chart, curves), picks in zip(self.margins, self.picks.T, strict=True):
            own = chart.apply(z * self.spreads)
            functions = [np.ones(len(z)), own, *([curves.columns(own)] if curves else [])]
            product *= np.column_stack(functions)[:, picks]
        return product
