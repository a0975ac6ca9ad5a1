"""The parts of a table that `by=` names, and the classes that are shared out within them."""

from typing import Any

import numpy as np
import pandas as pd

from semireg._formula.columns import plain_levels
from semireg._study.answers import (
    product_index,
)
from semireg._study.evidence import Cases
from semireg._study.survey import Survey
from semireg._study.table import column_names, column_of, levels_of
from semireg._utils.types import Floats, Ints


class Breakdown:
    """The parts of the table that get an estimate each.

    A cheap column splits the rows into levels. A costly one cannot, since most rows' levels are
    unknown, so each row counts in each of its classes by its chance of being there.
    """

    def __init__(self, survey: Survey, by: Any, classes: str | None = None) -> None:
        self.by = column_names(by, "by")
        for name in self.by:
            column_of(survey.data, name, "by")
        self.costly = [name for name in self.by if survey.is_costly(name)]
        cheap = [name for name in self.by if name not in self.costly]
        self.levels, self.index = levels_of(survey.data, cheap, "by")
        self.level_count = len(self.index)
        self.split = [*self.costly, *filter(None, [classes])]
        if classes in self.by:
            raise ValueError(f"{classes!r} is both shared out and in `by`. Name it once.")
        self.classes = [self._classes_of(survey, name) for name in self.split]
        for names in self.classes:
            self.index = product_index(self.index, names)
        self.width = len(self.index) // self.level_count
        self.names = [*self.by, *filter(None, [classes])]

    @staticmethod
    def _classes_of(survey: Survey, name: str) -> pd.Index:
        column = survey.measurement(name)
        if column.has_classes:
            return pd.Index(column.values.categories, name=name)
        seen = np.unique(column.values[column.is_known])
        return pd.Index(plain_levels(seen > 0.5 if column.is_boolean else seen), name=name)

    def _classes(self, cases: Cases, count: int) -> Ints:
        """Code each case by the first ``count`` split columns; -1 if one of them has a gap."""
        codes = np.zeros(cases.chances.size, int)
        for name, classes in zip(self.split[:count], self.classes, strict=False):
            places = classes.get_indexer(pd.Index(cases.column(name)))
            codes = np.where((places < 0) | (codes < 0), -1, codes * len(classes) + places)
        return codes.reshape(cases.chances.shape)

    def targets(self, cases: Cases) -> Ints:
        """Give the place in the index of each case."""
        return self.levels[cases.rows, None] * self.width + self._classes(cases, len(self.split))

    def totals(self, cases: Cases, values: Floats, count: int) -> Floats:
        """Find each row's expected value in each class of the first ``count`` split columns."""
        values = cases.chances * values
        if not count:
            return np.repeat(values.sum(axis=1, keepdims=True), self.width, axis=1)
        codes = self._classes(cases, count)
        width = int(np.prod([len(classes) for classes in self.classes[:count]]))
        places = np.arange(len(codes))[:, None] * width + codes
        sums = np.bincount(places[codes >= 0], values[codes >= 0], len(codes) * width)
        return np.repeat(sums.reshape(-1, width), self.width // width, axis=1)

    def each(self, of_levels: Any) -> Any:
        """Repeat a value of each level for each of its targets."""
        return np.repeat(of_levels, self.width)
