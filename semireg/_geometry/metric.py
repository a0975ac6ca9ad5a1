"""Linear maps from the design's columns to the coordinates in which distance is measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from semireg._core.predictors import Predictors
from semireg._utils.checks import require_number
from semireg._utils.types import Floats


@dataclass(frozen=True, eq=False)
class Metric:
    """A map from the design's columns to the coordinates in which distance is measured.

    A fit that learned its distance, as `llsr` does by default for plain terms, has one in
    ``fit.settings["scaling"]``. Pass it as ``scaling`` to use the same distance again.

    Only a fit makes one. Its other fields are internal, and may change between releases.

    Attributes
    ----------
    name : str
        How it was found, as in the ``scaling`` column of `Result.search`.
    columns : tuple of str
        The design columns that it measures.
    """

    name: str
    matrix: Floats  # columns by directions; a distance is the length of (a - b) @ matrix
    columns: tuple[str, ...] = ()
    log_scale: Floats | None = None  # the fields of a LogScale, which applies before the matrix
    trend: Floats | None = None  # only from release 0.2.0, where it added curves to the surface
    graph: tuple[str, int] | None = None  # "penalty" or "paths", and the neighbours

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Metric)
            and self.columns == other.columns
            and np.array_equal(self.matrix, other.matrix)
            and np.array_equal(np.asarray(self.log_scale), np.asarray(other.log_scale))
            and self.graph == other.graph
        )

    def __hash__(self) -> int:
        return hash((self.columns, self.matrix.shape))

    def __repr__(self) -> str:
        return f"<Metric {self.name!r}: {len(self.matrix)} columns>"


Scaling = str | Mapping[str, float] | Metric
SCALINGS = ("learn", "standardize", "none")


def read_scaling(given: Any, default: str) -> Scaling:
    """Check the ``scaling`` argument of a call."""
    if isinstance(given, Mapping):
        given = {str(k): require_number(f"scaling[{k!r}]", unit) for k, unit in given.items()}
    elif not (given is None or isinstance(given, Metric) or str(given) in SCALINGS):
        raise ValueError(
            "`scaling` must be 'learn', 'standardize', 'none', a mapping from column to its "
            f"unit length, or the Metric of an earlier fit; got {given!r}."
        )
    return default if given is None else given


def scaled_metric(name: str, predictors: Predictors, scales: Floats) -> Metric:
    """Build the metric that multiplies each fully coded column by its scale.

    Directions along which no row varies are rotated away, which changes no distance.
    """
    live = (scales > 0) & (predictors.standard_scales > 0) & (np.diag(predictors.covariance) > 0)
    if not live.any():
        return Metric(name, np.zeros((len(predictors.center), 1)), predictors.coding.columns)
    matrix = (predictors.coding.matrix * scales)[:, live]
    covariance = predictors.covariance[np.ix_(live, live)]
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    varies = values > 1e-14 * values[-1]
    if not varies.all():
        matrix = matrix @ np.linalg.qr((sd * scales[live])[:, None] * vectors[:, varies])[0]
    return Metric(name, matrix, predictors.coding.columns)


def resolve_scaling(scaling: Scaling, predictors: Predictors) -> Metric:
    """Build the metric of any ``scaling`` but "learn"."""
    coding = predictors.coding
    if isinstance(scaling, Metric):
        if sorted(scaling.columns) != sorted(coding.columns):
            raise ValueError(
                f"`scaling` was learned for other columns: it differs from this formula's in "
                f"{sorted(set(scaling.columns) ^ set(coding.columns))}. Use scaling='learn'."
            )
        order = [scaling.columns.index(column) for column in coding.columns]
        log_scale = None if scaling.log_scale is None else scaling.log_scale[:, order]
        return Metric(
            scaling.name, scaling.matrix[order], coding.columns, log_scale, graph=scaling.graph
        )
    if scaling == "standardize":
        return scaled_metric("standardized", predictors, predictors.standard_scales)
    # In their own units, two levels of a factor are 1 apart.
    unit = np.where(np.array(coding.kinds)[coding.term] == "factor", np.sqrt(0.5), 1.0)
    if isinstance(scaling, str):
        return scaled_metric("none", predictors, unit)
    scales = predictors.standard_scales.copy()
    for name, length in scaling.items():
        if name not in coding.terms:
            nearest = get_close_matches(name, coding.terms, 1, 0)[0]
            raise ValueError(f"`scaling` names {name!r}, which is not a term. Try {nearest!r}.")
        columns = coding.term == coding.terms.index(name)
        scales[columns] = unit[columns] / length
    return scaled_metric("given", predictors, scales)
