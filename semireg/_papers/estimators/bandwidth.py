"""A kernel's bandwidth: ``h`` for every row, or one for each row from its ``neighbors``."""

from dataclasses import dataclass
from typing import Any, ClassVar

from semireg._core.estimator import Arguments
from semireg._papers.search.settings import Settings
from semireg._utils.checks import setting_values


@dataclass(frozen=True, kw_only=True)
class BandwidthSettings(Settings):
    h: float | None = None
    neighbors: int | None = None

    labels: ClassVar = {"h": "Bandwidth h", "neighbors": "Neighbors"}
    least: ClassVar = {"neighbors": 1}
    alternatives: ClassVar = {"h": "neighbors", "neighbors": "h"}

    @property
    def bandwidth(self) -> float | None:
        return self.h


def bandwidth_values(arguments: Arguments, least: int = 1) -> dict[str, Any]:
    """The values of ``h`` if it is given or one of the paper's searches is, else ``neighbors``."""
    h, neighbors = arguments.get("h"), arguments.get("neighbors")
    if h is not None and neighbors is not None:
        raise ValueError(
            "Give `h` or `neighbors`, not both: `h` is one bandwidth for every row, and "
            "`neighbors` gives each row its own. Set the other to None."
        )
    if h is not None or (neighbors is None and arguments.get("search", "auto") != "auto"):
        return {"h": setting_values("h", h)}
    return {"neighbors": setting_values("neighbors", neighbors, least=least)}
