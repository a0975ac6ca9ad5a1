"""The record of a method's settings, which serves for the call, each candidate, and the fit."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, TypeVar

from semireg._core.estimator import Arguments
from semireg._geometry.metric import Scaling
from semireg._utils.checks import setting_values

AUTO = "auto"
COMPUTATIONAL = ("solver", "landmarks")  # the settings that say only how a fit is computed

# A number. In the record of a call it may also be a tuple of numbers to search, or AUTO for the
# search to choose. It is None where another setting takes its place, as `neighbors` does for `h`.
Tunable = Any


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """Each method adds a field for each of its own settings, named as its argument is."""

    scaling: Scaling

    tunable: ClassVar[tuple[str, ...]]  # the fields that a search can choose

    @property
    def tuned(self) -> dict[str, Tunable]:
        """The tunable settings that are in use."""
        values = vars(self)
        return {name: values[name] for name in self.tunable if values[name] is not None}

    @property
    def options(self) -> dict[str, Any]:
        """The other settings, apart from the scaling."""
        others = (*self.tunable, "scaling")
        return {name: value for name, value in vars(self).items() if name not in others}

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments that ask for exactly these settings."""
        return self.tuned | self.options | {"scaling": self.scaling}

    def fixes(self, name: str) -> bool:
        """Say whether a tunable setting has just one value."""
        return isinstance(getattr(self, name), Real)

    @property
    def is_fixed(self) -> bool:
        return all(map(self.fixes, self.tuned)) and self.scaling != "learn"


S = TypeVar("S", bound=MethodSettings)
Members = tuple[tuple[float, S], ...]  # of an average, with their weights, the heaviest first


def read_setting(name: str, given: Any, *, zero: bool = False, least: int | None = None) -> Tunable:
    """Check an argument, as `setting_values` does. None means AUTO."""
    values = setting_values(name, given, zero=zero, least=least)
    if values is None:
        return AUTO
    return values[0] if len(values) == 1 else values


def read_bandwidth(arguments: Arguments, least: int = 1) -> dict[str, Tunable]:
    """Read ``h`` if it or one of the paper's searches is given, and otherwise ``neighbors``."""
    h = arguments["h"]
    neighbors = arguments["neighbors"]
    if h is not None and neighbors is not None:
        raise ValueError(
            "Give `h` or `neighbors`, not both: `h` is one bandwidth for every row, and "
            "`neighbors` gives each row its own. Set the other to None."
        )
    if h is not None or (neighbors is None and arguments["search"] != "auto"):
        return {"h": read_setting("h", h)}
    return {"neighbors": read_setting("neighbors", neighbors, least=least)}
