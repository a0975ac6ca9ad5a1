"""The design matrix, with the scales and distinct rows that follow from it alone."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from semireg._core.model_term import ModelTerm
from semireg._utils.memory import blocks
from semireg._utils.types import Bools, Floats, Ints

WILD = 3.0  # how far beyond the middle 98% of a column a wild value is, in widths of that middle
LEVEL_GAP = 2.0  # between two levels of a factor: that of a balanced 0/1 column, standardized
RECENT = 16  # the values that `Predictors.recent` keeps
SUMMARIES = ("box", "center", "covariance", "is_binary")  # from which all the scales follow
T = TypeVar("T")


class Indicators(NamedTuple):
    """How design columns become columns in which each level of a factor has an indicator."""

    matrix: Floats  # design columns by full columns
    term: Ints  # the term of each full column
    kinds: tuple[str, ...]  # of each term: "numeric", "factor" or "mixed"
    terms: tuple[str, ...]
    columns: tuple[str, ...]
    blocks: frozenset[str] = frozenset()  # the names of the terms that hold a block of columns


class Sites(NamedTuple):
    """The distinct rows of a matrix."""

    first: Ints  # one row at each site
    of_row: Ints
    counts: Floats


@dataclass(frozen=True, eq=False)
class Predictors:
    """The design matrix and all that follows from it alone, which folds can share."""

    x: Floats
    coding: Indicators
    terms: tuple[ModelTerm, ...] = ()
    has_intercept: bool = True
    _kept: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)
    _recent: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": {}, "_recent": {}}

    def kept(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return something that follows from these predictors, and build it the first time."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    def recent(self, key: Hashable, build: Callable[[], T]) -> T:
        """Do as ``kept``, for things that differ between folds. Only the latest few stay."""
        value = self._recent.pop(key, None)
        if value is None:
            value = build()
        self._recent[key] = value
        for old in list(self._recent)[:-RECENT]:
            self._recent.pop(old, None)
        return value

    def subset(self, columns: tuple[int, ...]) -> "Predictors":
        """Take some of the columns, which must make up whole terms."""
        if columns == tuple(range(self.x.shape[1])):
            return self

        def build() -> Predictors:
            coding = self.coding
            matrix = coding.matrix[list(columns)]
            full = matrix.any(axis=0)
            terms, term = np.unique(coding.term[full], return_inverse=True)
            kinds = tuple(coding.kinds[i] for i in terms)
            names = tuple(coding.terms[i] for i in terms)
            named = tuple(coding.columns[i] for i in columns)
            blocks = coding.blocks.intersection(names)
            part = Indicators(matrix[:, full], term, kinds, names, named, blocks)
            return Predictors(self.x[:, list(columns)], part)

        return self.kept(columns, build)

    def excerpt(self, rows: Ints) -> "Predictors":
        """Take these rows alone, with the ranges and scales of all."""
        part = _LabeledExcerpt(self.x[rows], self.coding, self.terms, self.has_intercept)
        vars(part).update({name: getattr(self, name) for name in SUMMARIES})
        vars(part)["winsorized"] = (
            part if self.winsorized is self else self.winsorized.excerpt(rows)
        )
        return part

    @cached_property
    def box(self) -> tuple[Floats, Floats]:
        ends = np.array([(part.min(axis=0), part.max(axis=0)) for part in self._by_column()])
        return ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)

    @cached_property
    def center(self) -> Floats:
        low = self.box[0]
        return low + sum((self.x[b] - low).sum(axis=0) for b in self._blocks()) / len(self.x)

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of the fully coded columns."""
        parts = (self.expand(self.x[b]) for b in self._blocks())
        return np.asarray(sum(part.T @ part for part in parts)) / max(1, len(self.x) - 1)

    @cached_property
    def standard_scales(self) -> Floats:
        """What multiplies each full column to standardize it; 0 for a constant one.

        Indicators share one multiplier: their own SDs would make a rare level an outlier.
        """
        variance = np.diag(self.covariance).copy()
        low, high = self.box
        varies = np.abs(self.coding.matrix).T @ (high - low > 4e-16 * np.abs(high)) > 0
        for term, kind in enumerate(self.coding.kinds):
            at = self.coding.term == term
            if kind != "numeric":
                variance[at] = 2 / LEVEL_GAP**2 if kind == "factor" else variance[at].sum()
        varies &= variance > 0
        return varies / np.sqrt(np.where(varies, variance, 1))

    @cached_property
    def is_binary(self) -> Bools:
        """Whether each full column is a numeric one with only two values."""
        low, high = self.box
        inner = np.any([((part > low) & (part < high)).any(0) for part in self._by_column()], 0)
        return self.is_numeric & (np.abs(self.coding.matrix).T @ inner == 0)

    @cached_property
    def is_numeric(self) -> Bools:
        """Whether each full column belongs to a term without factors, and varies."""
        numeric = np.array(self.coding.kinds)[self.coding.term] == "numeric"
        return numeric & (self.standard_scales > 0)

    @cached_property
    def balanced_scales(self) -> Floats:
        """The standard scales, with a two-valued numeric column treated as a factor."""
        scales = self.standard_scales.copy()
        spans = (self.box[1] - self.box[0]) @ self.coding.matrix
        scales[self.is_binary] = LEVEL_GAP / spans[self.is_binary]
        return scales

    @cached_property
    def winsorized(self) -> "Predictors":
        """The predictors with extreme values clipped, so that none can set a column's scale."""
        low, high = (side.copy() for side in self.box)
        inner = [max(1, len(self.x) // 100), -1 - max(1, len(self.x) // 100)]
        numeric = np.abs(self.coding.matrix) @ self.is_numeric > 0
        for column in np.flatnonzero(numeric & (len(self.x) >= 20)):
            first, last = (np.partition(self.x[:, column], place)[place] for place in inner)
            reach = WILD * (last - first)
            if reach > 0:
                low[column] = max(low[column], first - reach)
                high[column] = min(high[column], last + reach)
        if np.array_equal([low, high], self.box):
            return self
        return Predictors(np.clip(self.x, low, high), self.coding)

    @cached_property
    def sites(self) -> Sites:
        return self.distinct(self.x)

    def some_rows(self, most: int, among: Bools | None = None) -> Ints:
        """Choose rows spread evenly from the middle of the data outward, whatever their order."""
        rows = self._outward if among is None else self._outward[among[self._outward]]
        count = min(most, len(rows))
        return rows[((np.arange(count) + 0.5) * len(rows) / max(count, 1)).astype(int)]

    @cached_property
    def _outward(self) -> Ints:
        first, of_row, _ = self.sites
        return first if len(first) == len(of_row) else _stable_order(of_row)

    def expand(self, x: Floats) -> Floats:
        return (x - self.center) @ self.coding.matrix

    def radius(self, x: Floats) -> Floats:
        """Compute a sort key that ignores row order, units and reference levels."""
        return np.round(((self.expand(x) * self.standard_scales) ** 2).sum(axis=1), 4)

    def distinct(self, x: Floats) -> Sites:
        """Find the distinct rows of ``x``, in an order that does not depend on that of ``x``."""
        rank = _row_ranks(x)
        first = np.full(rank.max() + 1, len(x))
        np.minimum.at(first, rank, np.arange(len(x)))
        radii = np.concatenate([self.radius(x[b]) for b in blocks(len(x), len(self.coding.term))])
        by_radius = _stable_order(radii[first])
        position = np.empty_like(by_radius)
        position[by_radius] = np.arange(len(first))
        of_row = position[rank]
        return Sites(first[by_radius], of_row, np.bincount(of_row).astype(float))

    def _by_column(self) -> Iterator[Floats]:
        """Yield blocks of rows in column order, in which a narrow table reduces much faster."""
        return (np.asfortranarray(self.x[b]) for b in self._blocks())

    def _blocks(self) -> list[slice]:
        return list(blocks(len(self.x), len(self.coding.term)))


class _LabeledExcerpt(Predictors):
    @cached_property
    def sites(self) -> Sites:
        raise RuntimeError("This copy of a fit predicts, but does not hold the unlabeled rows.")


def _row_ranks(x: Floats) -> Ints:
    """Find each row's place among the distinct rows, sorted by one column after another."""
    values, rank = np.unique(x[:, 0], return_inverse=True)
    count = len(values)
    for column in x.T[1:] if count < len(x) else ():
        values, codes = np.unique(column, return_inverse=True)
        rank = rank * len(values) + codes
        count *= len(values)
        if count >= len(x):
            values, rank = np.unique(rank, return_inverse=True)
            count = len(values)
            if count == len(x):
                return rank
    return (np.cumsum(np.bincount(rank) > 0) - 1)[rank]


def _stable_order(keys: Floats | Ints) -> Ints:
    """Sort keys of 0 or more stably, by 16-bit digits, which NumPy does in linear time."""
    return np.lexsort(keys.astype("<f8").view("<u2").reshape(-1, 4).T)
