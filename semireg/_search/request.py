"""A call's arguments, checked and with their defaults filled in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from semireg._checks import require_choice, require_number, setting_values
from semireg._numerics.sample import Predictors
from semireg._numerics.space import Metric, scaled_metric
from semireg._types import Floats

Setting = float | Sequence[float] | Floats | str | None
Settings = dict[str, Any]
Scaling = str | Mapping[str, float] | Metric

CRITERIA = {"steady": "steady score", "loocv": "LOOCV", "gcv": "GCV", "kfold": "5-fold CV"}
SCALINGS = ("learn", "standardize", "none")
SEARCHES = ("auto", "grid", "halving")


@dataclass(frozen=True)
class Request:
    values: dict[str, tuple[float, ...] | None]  # of each tunable setting; None to choose it
    options: Settings  # passed to the smoother as they are; None lets the method choose
    scaling: Scaling
    criterion: str
    search: str = "auto"
    average: bool = False  # whether to average the candidates that score about as well
    others: tuple[Settings, ...] = ()  # further members of a given average, each with a "weight"

    @property
    def is_fixed(self) -> bool:
        single = all(values is not None and len(values) == 1 for values in self.values.values())
        return single and self.scaling != "learn"

    def fixed(self) -> Settings:
        values = {name: values[0] for name, values in self.values.items() if values}
        return {**values, **self.options, "scaling": self.scaling}

    def tuned(self, settings: Settings) -> Settings:
        """The tunable part of a candidate, which has ``h`` if that stands in for ``neighbors``."""
        stands_in = "h" in settings and "h" not in self.values
        names = ("h" if name == "neighbors" and stands_in else name for name in self.values)
        return {name: settings[name] for name in names}

    def is_chosen(self, name: str) -> bool:
        values = self.values.get(name, self.values.get("neighbors") if name == "h" else ())
        return self.scaling == "learn" if name == "scaling" else values is None or len(values) > 1


def bandwidth_values(arguments: Mapping[str, Any], least: int = 1) -> dict[str, Any]:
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


def shared_arguments(
    arguments: Mapping[str, Any], scaling: str, criterion: str, criteria: Sequence[str] = ()
) -> dict[str, Any]:
    """The checked ``scaling``, ``criterion`` and ``search``, given the method's defaults."""
    given, measure = arguments.get("scaling"), arguments.get("criterion")
    if isinstance(given, Mapping):
        given = {str(k): require_number(f"scaling[{k!r}]", unit) for k, unit in given.items()}
    elif not (given is None or isinstance(given, Metric) or str(given) in SCALINGS):
        raise ValueError(
            "`scaling` must be 'learn', 'standardize', 'none', a mapping from column to its "
            f"unit length, or the Metric of an earlier fit; got {given!r}."
        )
    return {
        "scaling": scaling if given is None else given,
        "criterion": require_choice(
            "criterion", criterion if measure is None else measure, criteria or CRITERIA
        ),
        "search": require_choice("search", arguments.get("search", "auto"), SEARCHES),
    }


def resolve_scaling(scaling: Scaling, predictors: Predictors) -> Metric:
    """The metric of any ``scaling`` but "learn"."""
    coding, standard = predictors.coding, predictors.standard_scales
    if isinstance(scaling, Metric):
        if sorted(scaling.columns) != sorted(coding.columns):
            raise ValueError(
                f"`scaling` was learned for other columns: it differs from this formula's in "
                f"{sorted(set(scaling.columns) ^ set(coding.columns))}. Use scaling='learn'."
            )
        order = [scaling.columns.index(column) for column in coding.columns]
        bend = None if scaling.bend is None else scaling.bend[:, order]
        return Metric(scaling.name, scaling.matrix[order], coding.columns, bend)
    if scaling == "standardize":
        return scaled_metric("standardized", predictors, standard)
    unit = np.where(np.array(coding.kinds)[coding.term] == "factor", np.sqrt(0.5), 1.0)
    if isinstance(scaling, str):
        return scaled_metric("none", predictors, unit)
    scales = standard.copy()
    for name, length in scaling.items():
        if name not in coding.terms:
            nearest = get_close_matches(name, coding.terms, 1, 0)[0]
            raise ValueError(f"`scaling` names {name!r}, which is not a term. Try {nearest!r}.")
        own = coding.term == coding.terms.index(name)
        scales[own] = unit[own] / length
    return scaled_metric("given", predictors, scales)
