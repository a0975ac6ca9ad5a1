"""The settings of one smoother, and the values that a search may try for each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from semireg._geometry.metric import Scaling


@dataclass(frozen=True, kw_only=True)
class Settings:
    """One value for each setting. A subclass adds its fields, and says here what they are like."""

    scaling: Scaling

    labels: ClassVar[Mapping[str, str]] = {}  # in a summary, where the name will not do
    least: ClassVar[Mapping[str, float]] = {}  # the smallest value with a meaning, if not 0
    alternatives: ClassVar[Mapping[str, str]] = {}  # what stands in for a setting that is None
    on_paper_grid: ClassVar[tuple[str, ...]] = ()  # those that "grid" and "halving" search
    off_at_zero: ClassVar[tuple[str, ...]] = ()  # those that are not worth printing at 0
    computational: ClassVar[tuple[str, ...]] = ()  # those that say only how a fit is computed

    @property
    def bandwidth(self) -> float | None:
        """The one bandwidth of every row, if there is one."""
        return None

    def with_value(self, name: str, value: Any) -> Self:
        return replace(self, **{name: value})


C = TypeVar("C", bound=Settings)
Members = tuple[tuple[float, C], ...]  # of an average, with their weights, the heaviest first


class Axis(NamedTuple):
    """The ascending values of one setting. The search scans ``coarse``, then climbs on all."""

    name: str
    values: tuple[float, ...]
    coarse: tuple[float, ...]
    open_below: bool = True  # whether smaller values would give a different fit
    open_above: bool = True

    @classmethod
    def logarithmic(cls, name: str, low: float, high: float, ratio: float, stride: int) -> "Axis":
        steps = np.arange(np.ceil(np.log(high / low) / np.log(ratio) - 1e-6) + 1)
        values = tuple(float(f"{value:.3g}") for value in low * ratio**steps)
        return cls(name, values, values[::stride])
