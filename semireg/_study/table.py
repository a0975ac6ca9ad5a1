"""The rows that an estimate covers: the labels in memory, and the rest one part at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from semireg._formula import Design, as_frame, select, twin_notes
from semireg._inference.lazy import map_fit
from semireg._inference.levels import require_column_name
from semireg._model.model import Model
from semireg._utils.types import Bools, Floats, Ints

T = TypeVar("T")


def column_of(data: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    require_column_name(name, argument)
    try:
        return select(data, [name])[name]
    except ValueError as error:
        raise ValueError(f"`{argument}` must name a column. {error}") from None


def twin_levels(data: pd.DataFrame, design: Design, *others: str | None) -> list[str]:
    """Notes on levels that may be one typed in two ways, in the factors and in other columns."""
    factors = [name for name in design.variables if design.variable_kinds[name] == "factor"]
    columns = select(data, dict.fromkeys([*factors, *filter(None, others)]))
    return [note for name, one in columns.items() for note in twin_notes(name, [*one.unique()])]


@dataclass(frozen=True, eq=False)
class Part:
    """A table in memory, or one partition. Its arrays cover the rows that have every predictor."""

    model: Model
    data: pd.DataFrame
    kept: Ints
    x: Floats
    is_labeled: Bools

    @classmethod
    def of(cls, model: Model, data: pd.DataFrame) -> "Part":
        design = model.frame.design
        x, kept, _ = design.transform(data := as_frame(data))
        known = np.asarray(np.isfinite(design.bounds(data[kept])).any(axis=0))
        return cls(model, data, np.flatnonzero(kept), x, known)

    @property
    def rest(self) -> Ints:
        """The positions of the unlabeled rows in ``data``."""
        return self.kept[~self.is_labeled]

    @property
    def fitted(self) -> Floats:
        """At the unlabeled rows."""
        if self.x is self.model.sample.x:
            return self.model.at_rows.values[~self.is_labeled]
        return self.model.fit.predict(self.x[~self.is_labeled])

    def at_rest(self, name: str | None, argument: str) -> Any:
        """A column at the unlabeled rows, or 0 at each if none is named."""
        if name is None:
            return np.zeros(len(self.rest), np.intp)
        return column_of(self.data, name, argument).array[self.rest]

    def label_rows(self) -> pd.DataFrame:
        return self.data.iloc[self.kept[self.is_labeled]]


def _on_partition(work: Callable[[Part], Any], model: Model, data: pd.DataFrame) -> pd.Series:
    found = np.empty(min(len(data), 1), object)
    if len(data):
        found[0] = work(Part.of(model, data))
    return pd.Series(found, dtype=object)


@dataclass(frozen=True, eq=False)
class Table:
    model: Model
    lazy: Any = None  # the Dask table of a fit to one

    @property
    def held(self) -> Part:
        """The rows that the fit holds, which for a Dask table are its labels and a sample."""
        model, frame = self.model, self.model.frame
        kept = np.flatnonzero(frame.kept)
        return Part(model, frame.data, kept, model.sample.x, model.sample.is_labeled)

    def map(self, work: Callable[[Part], T]) -> list[T]:
        if self.lazy is None:
            return [work(self.held)]
        return list(map_fit(self.model, partial(_on_partition, work), self.lazy).compute())

    @cached_property
    def labels(self) -> pd.DataFrame:
        """The labeled rows with all their columns, in the order of the fit's labels."""
        return pd.concat(self.map(Part.label_rows))

    def levels(self, name: str | None, argument: str, rest: Any) -> tuple[pd.Index, Ints, Ints]:
        """A column's levels, and the codes of the labels and of some values from the ``rest``."""
        if name is None:
            return pd.Index([0]), np.zeros(self.model.counts.labeled, int), np.zeros(len(rest), int)
        own = column_of(self.labels, name, argument)
        values = pd.concat([own, pd.Series(rest)] if len(rest) else [own])
        codes, names = pd.factorize(values, sort=True, use_na_sentinel=False)
        return pd.Index(names, name=name), codes[: len(own)], codes[len(own) :]
