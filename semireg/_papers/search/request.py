"""A call's arguments, checked and with their defaults filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from semireg._core.estimator import Arguments
from semireg._core.sample import Sample
from semireg._geometry.metric import Scaling, read_scaling
from semireg._papers.search.settings import C, Members
from semireg._utils.checks import require_choice
from semireg._utils.types import Floats

Setting = float | Sequence[float] | Floats | str | None

CRITERIA = {"steady": "weighted LOOCV", "loocv": "LOOCV", "gcv": "GCV", "kfold": "5-fold CV"}
SEARCHES = ("auto", "grid", "halving")


@dataclass(frozen=True)
class Request(Generic[C]):
    """The settings that a call fixes, and those that it leaves to the search."""

    kind: type[C]
    values: dict[str, tuple[float, ...] | None]  # of each tunable setting; None to choose it
    options: dict[str, Any]  # the other settings; None lets the estimator choose
    scaling: Scaling
    criterion: str
    search: str = "auto"
    average: bool = False  # whether to average the candidates that score about as well
    others: Members[C] = ()  # further members of a given average

    @property
    def is_fixed(self) -> bool:
        single = all(values is not None and len(values) == 1 for values in self.values.values())
        return single and self.scaling != "learn"

    def criterion_for(self, sample: Sample) -> str:
        """Only refits can leave a whole group out of a local fit."""
        return self.criterion if sample.groups is None or self.criterion == "steady" else "kfold"

    def settings(self, values: Mapping[str, Any], scaling: Scaling) -> C:
        return self.kind(**{**self.options, **values}, scaling=scaling)

    def fixed(self) -> C:
        return self.settings(
            {k: given[0] for k, given in self.values.items() if given}, self.scaling
        )

    def tuned(self, settings: C) -> dict[str, Any]:
        """The tunable settings of a candidate, by name."""
        other, own = self.kind.alternatives, vars(settings)
        names = (other[name] if own[name] is None else name for name in self.values)
        return {name: own[name] for name in names}

    def arguments(self, settings: C) -> dict[str, Any]:
        """The keywords that ask for exactly these settings."""
        rest = {name: getattr(settings, name) for name in (*self.options, "scaling")}
        return self.tuned(settings) | rest

    def is_chosen(self, name: str) -> bool:
        values = self.values.get(name, self.values.get(self.kind.alternatives.get(name, name), ()))
        return values is None or len(values) > 1


def shared_arguments(
    arguments: Arguments, scaling: str, criterion: str, criteria: Sequence[str] = ()
) -> dict[str, Any]:
    """The checked ``scaling``, ``criterion`` and ``search``, given the method's defaults."""
    measure = arguments.get("criterion")
    return {
        "scaling": read_scaling(arguments.get("scaling"), scaling),
        "criterion": require_choice(
            "criterion", criterion if measure is None else measure, criteria or CRITERIA
        ),
        "search": require_choice("search", arguments.get("search", "auto"), SEARCHES),
    }
