"""Products of functions of one column each."""

from dataclasses import dataclass

import numpy as np

from semireg._records import record
from semireg._smoothers.penalized.bases import Basis, Curves
from semireg._smoothers.penalized.terms import Chart
from semireg._types import Floats, Ints


@record("tensor")
@dataclass(eq=False)
class Tensor(Basis):
    """Each margin has a constant, its chart's coordinate, and then any curves of that.

    A function multiplies one from each margin, which its row of ``picks`` names. The coordinates
    are the margins' columns over their ``spreads``.
    """

    margins: tuple[tuple[Chart, Curves | None], ...]
    spreads: Floats
    picks: Ints
    scales: Floats

    def __post_init__(self) -> None:
        self.size, self.floats_per_point = len(self.picks), 2 * len(self.picks)

    def of_margins(self, z: Floats) -> list[Floats]:
        found, raw = [], z * self.spreads
        for chart, curves in self.margins:
            own = chart.apply(raw)
            found.append(
                np.column_stack([np.ones(len(z)), own, *([curves.columns(own)] if curves else [])])
            )
        return found

    def columns(self, z: Floats) -> Floats:
        product = np.tile(self.scales, (len(z), 1))
        for own, picks in zip(self.of_margins(z), self.picks.T, strict=True):
            product *= own[:, picks]
        return product
