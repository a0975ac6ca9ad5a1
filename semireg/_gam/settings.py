"""What fixes one penalized model, beyond its formula and its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.layout import Layout
from semireg._gam.term import Penalty
from semireg._geometry.metric import Metric
from semireg._utils.types import Floats

NEIGHBORHOOD = Neighborhood(neighbors=12, ridge=0.1)
LINE_NEIGHBORHOOD = Neighborhood(neighbors=3, ridge=1e-4)  # a line has few landmarks, in order


@dataclass(frozen=True, eq=False)
class JointSettings:
    """The joint smooth. With no neighbourhood, it is the default's model of the metric's name."""

    metric: Metric
    neighborhood: Neighborhood | None = None


@dataclass(frozen=True, eq=False)
class Member:
    """One model of an average. A penalty on curvature is held as a multiple of ``gamma``."""

    joint: JointSettings | None
    landmarks: int
    scaling: str = "standardize"  # of the columns inside an s() of several
    gamma: float = 1.0
    penalties: Mapping[str, float] = field(default_factory=dict)

    def with_weights(
        self, penalties: Sequence[Penalty], weights: Mapping[str, float], gamma: float | None = None
    ) -> "Member":
        """By default ``gamma`` is the weight of the first penalty on roughness."""
        first = (weights[one.name] for one in penalties if one.kind in ("roughness", "smooth"))
        gamma = gamma or next(first, 1.0)
        own = {p.name: weights[p.name] / (gamma if p.is_on_curvature else 1) for p in penalties}
        return replace(self, gamma=gamma, penalties=own)

    def penalty_weights(self, layout: Layout) -> Floats:
        names = [penalty.name for penalty in layout.penalties]
        units = [self.gamma if penalty.is_on_curvature else 1 for penalty in layout.penalties]
        return np.array([self.penalties[name] for name in names], float) * units


Members = tuple[
    tuple[float, Member], ...
]  # with weights that sum to 1, those of the likeliest model first
