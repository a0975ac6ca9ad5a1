"""What fixes one penalized model, beyond its formula and its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from semireg._metrics.metric import Metric
from semireg._smoothers.penalized.layout import Layout
from semireg._smoothers.penalized.roughness import Neighborhood
from semireg._types import Floats

NEIGHBORHOOD = Neighborhood(neighbors=12, ridge=0.1)
LINE_NEIGHBORHOOD = Neighborhood(neighbors=3, ridge=1e-4)  # a line has few landmarks, in order


@dataclass(frozen=True, eq=False)
class Joint:
    """The joint smooth. If its metric has a trend, curves of that and of each column are added."""

    metric: Metric
    neighborhood: Neighborhood


@dataclass(frozen=True, eq=False)
class Member:
    """One model of an average. A penalty on curvature is held as a multiple of ``gamma``."""

    joint: Joint | None
    landmarks: int
    scaling: str = "standardize"  # of the columns inside an s() of several
    gamma: float = 1.0
    penalties: Mapping[str, float] = field(default_factory=dict)

    def penalty_weights(self, layout: Layout) -> Floats:
        names = [penalty.name for penalty in layout.penalties]
        units = [self.gamma if penalty.is_on_curvature else 1 for penalty in layout.penalties]
        return np.array([self.penalties[name] for name in names], float) * units


Members = tuple[tuple[float, Member], ...]  # with weights that sum to 1, the heaviest first
