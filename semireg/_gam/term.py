"""The terms of a model: columns, penalties on their coefficients, and values at new rows."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from semireg._gam.bases.functions import Basis, Compact
from semireg._geometry.log_scale import LogScale
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

INTERCEPT = "Intercept"
LOG_STEP = 1e-4  # for derivatives by the log of a penalty's weight


@record("penalty")
class Penalty(NamedTuple):
    """One parameter of a term's prior. Its weight is a setting, and is the inverse of a variance.

    For most terms it multiplies a weighted sum of squares of the coefficients. A random term makes
    its own precision from its weights. There the kind "correlation" marks one that is no variance.
    """

    name: str
    kind: str
    diagonal: Floats = np.zeros(0)

    @property
    def is_random(self) -> bool:
        return self.kind in ("random", "correlation")

    @property
    def is_on_curvature(self) -> bool:
        return not (self.kind == "straight" or self.is_random)


class Parameter(NamedTuple):
    """One of a random term's, as it is reported. An SD is a multiple of the root of the scale."""

    kind: str  # "sd", "cor" or "rho"
    of: str  # which effects or lag, if that needs saying
    value: float
    least: float = -1.0  # that a correlation can be


@record("chart")
class CoordinateMap(NamedTuple):
    """The coordinates of a term, as a map from some columns of the design."""

    columns: Ints
    center: Floats
    matrix: Floats
    limits: tuple[Floats, Floats] | None = None  # of the columns; beyond them the term is flat
    bend: LogScale | None = None  # stands in for subtracting the center

    def _held(self, x: Floats) -> Floats:
        own = x[:, self.columns]
        return own if self.limits is None else np.clip(own, *self.limits)

    def apply(self, x: Floats) -> Floats:
        own = self._held(x)
        return (own - self.center if self.bend is None else self.bend.apply(own)) @ self.matrix

    def column_slopes(self, x: Floats, slopes: Floats) -> Floats:
        """Slopes along the coordinates, as slopes along the columns."""
        slopes = slopes @ self.matrix.T
        return slopes if self.bend is None else slopes * self.bend.derivative(self._held(x))


@record("multiplier")
class Multiplier(NamedTuple):
    """A column of the design over its ``unit``, or the indicator of one level code in it."""

    column: int
    level: int | None = None
    unit: float = 1.0

    def at(self, x: Floats) -> Floats:
        own = x[:, self.column]
        return own / self.unit if self.level is None else (own == self.level).astype(float)

    def moved(self, shift: int) -> "Multiplier":
        return self._replace(column=self.column + shift)


class Term(ABC):
    """One additive part of the linear predictor. Points are rows of the design.

    It only evaluates. A function builds it from the rows, and `record` lets it be saved.
    """

    label: str  # the part of the formula that it belongs to
    size: int
    penalties: tuple[Penalty, ...]
    floats_per_point = 1
    predictor = 0  # which of the family's linear predictors it adds to
    is_random = False  # so that its columns are sparse, and its precision is any band
    is_serial = False  # so that it can take the place of the noise
    bandwidth = 1  # the diagonals of that band, on one side
    _source: "Term | None" = None
    attached = ("predictor", "_source")  # saved beside the arguments of its constructor

    @property
    def source(self) -> "Term":
        """The term whose columns it has: itself, unless it is a copy for another predictor."""
        return self._source or self

    def for_predictor(self, predictor: int) -> Self:
        other = copy(self)
        vars(other).update(predictor=predictor, _source=self.source)
        return other

    def settled(self, weights: Floats) -> Self:
        """Itself, unless its columns away from the labels depend on its penalties' weights."""
        return self

    def precision(self, weights: Floats) -> Floats:
        """That of the prior as a band, given the weight of each of its penalties."""
        return self.precision_slopes(weights).sum(axis=0)

    def precision_slopes(self, weights: Floats) -> Floats:
        """The derivative of `precision` by the log of each weight."""
        return weights[:, None, None] * np.array([[one.diagonal] for one in self.penalties])

    def compact(self, x: Floats) -> Compact | None:
        """Its columns in a form that takes only a few numbers for each point, if it has one."""
        return None

    @property
    @abstractmethod
    def reads(self) -> list[int]:
        """The columns of the design on which it depends."""

    @abstractmethod
    def moved(self, label: str, shift: int) -> "Term":
        """The same term under another label, for a design that has ``shift`` more columns first."""

    @abstractmethod
    def total(self, x: Floats, shares: Floats) -> Floats:
        """``shares @ columns(x)``."""

    @abstractmethod
    def columns(self, x: Floats) -> Any:
        """Points by coefficients."""

    @abstractmethod
    def values(self, x: Floats, coefficients: Floats) -> Floats:
        """``columns(x) @ coefficients``, where the coefficients are a matrix."""

    @abstractmethod
    def add_slopes(self, x: Floats, coefficients: Floats, slopes: Floats) -> None:
        """Add the term's gradient along the design's columns to ``slopes``."""


@record("basis term")
@dataclass(eq=False)
class BasisTerm(Term):
    """A basis in some coordinates, perhaps times a ``multiplier``."""

    label: str
    chart: CoordinateMap
    basis: Basis
    penalties: tuple[Penalty, ...] = ()
    multiplier: Multiplier | None = None
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size, self.floats_per_point = self.basis.size, self.basis.floats_per_point

    @property
    def reads(self) -> list[int]:
        return [
            *self.chart.columns.tolist(),
            *([self.multiplier.column] if self.multiplier else []),
        ]

    def moved(self, label: str, shift: int) -> Term:
        chart, by = self.chart._replace(columns=self.chart.columns + shift), self.multiplier
        own = BasisTerm(label, chart, self.basis, self.penalties, by and by.moved(shift))
        return own.for_predictor(self.predictor)

    def total(self, x: Floats, shares: Floats) -> Floats:
        return self.basis.total(self.chart.apply(x), self._multiplied(x, shares[:, None])[:, 0])

    def _multiplied(self, x: Floats, values: Floats) -> Floats:
        return values if self.multiplier is None else values * self.multiplier.at(x)[:, None]

    def columns(self, x: Floats) -> Floats:
        return self._multiplied(x, self.basis.columns(self.chart.apply(x)))

    def compact(self, x: Floats) -> Compact | None:
        own = self.basis.compact(self.chart.apply(x)) if self.basis.has_compact else None
        return own.scaled(self.multiplier.at(x)) if own and self.multiplier else own

    def values(self, x: Floats, coefficients: Floats) -> Floats:
        return self._multiplied(x, self.basis.values(self.chart.apply(x), coefficients))

    def add_slopes(self, x: Floats, coefficients: Floats, slopes: Floats) -> None:
        z = self.chart.apply(x)
        own = self.chart.column_slopes(x, self.basis.slopes(z, coefficients))
        slopes[:, self.chart.columns] += self._multiplied(x, own)
        if (by := self.multiplier) and by.level is None:
            slopes[:, by.column] += self.basis.values(z, coefficients[:, None])[:, 0] / by.unit


class RandomTerm(Term):
    """Effects of the levels of a group, or of times, with a covariance structure of their own.

    A row may load only on coefficients that lie within one ``bandwidth``.
    """

    is_random = True
    group: int | None  # the column of level codes

    @abstractmethod
    def columns(self, x: Floats) -> sparse.csr_array: ...

    @abstractmethod
    def precision(self, weights: Floats) -> Floats: ...

    @abstractmethod
    def innovations(self, x: Floats, weights: Floats) -> sparse.csr_array:
        """The part of each point's effect that no coefficient carries, as for a new level.

        It is given as loadings on independent normals, whose variance is the scale.
        """

    def effects(self) -> dict[str, sparse.csr_array]:
        """Rows that give each level's effects from the coefficients, named as their SDs are."""
        return {"": sparse.eye_array(self.size, format="csr")}

    def parameters(self, weights: Floats) -> list[Parameter]:
        """By default only an SD, from its first penalty."""
        return [Parameter("sd", "", weights[0] ** -0.5)]

    def precision_slopes(self, weights: Floats) -> Floats:
        steps = np.exp(LOG_STEP * np.eye(len(weights)))
        rises = [self.precision(weights * step) - self.precision(weights / step) for step in steps]
        return np.array(rises) / (2 * np.sinh(LOG_STEP))

    def compact(self, x: Floats) -> Compact:
        return Compact(self.columns(x), None)

    def total(self, x: Floats, shares: Floats) -> Floats:
        return self.columns(x).T @ shares

    def values(self, x: Floats, coefficients: Floats) -> Floats:
        return self.columns(x) @ coefficients


def one_each(places: Ints, values: Floats, is_used: Any, width: int) -> sparse.csr_array:
    """A row for each place, which is empty unless it ``is_used``."""
    starts = np.r_[0, np.cumsum(is_used)]
    return sparse.csr_array((values[is_used], places[is_used], starts), (len(places), width))


class GroupTerm(RandomTerm):
    """It has effects for the ``levels`` that have a label. Those of other levels are 0."""

    group: int

    def __init__(self, label: str, group: int, levels: Ints) -> None:
        self.label, self.group, self.levels = label, group, levels
        self._positions = np.full(levels.max() + 2, len(levels))  # the last is for any other code
        self._positions[levels] = np.arange(len(levels))

    def positions(self, x: Floats) -> Ints:
        """Of each row's level among ``levels``, or their number for a level without a label."""
        codes = x[:, self.group]
        is_code = (codes >= 0) & (codes < len(self._positions)) & (codes == np.floor(codes))
        return self._positions[np.where(is_code, codes, -1).astype(np.intp)]


@record("level effects")
class LevelEffects(GroupTerm):
    """One independent effect for each level."""

    def __init__(self, label: str, group: int, levels: Ints, slope: Multiplier | None) -> None:
        super().__init__(label, group, levels)
        self.slope, self.size, self.penalties = slope, len(levels), (Penalty(label, "random"),)
        self._unit = slope.unit if slope else 1.0

    @property
    def reads(self) -> list[int]:
        return [self.group, *([self.slope.column] if self.slope else [])]

    def moved(self, label: str, shift: int) -> Term:
        slope = self.slope and self.slope.moved(shift)
        own = LevelEffects(label, self.group + shift, self.levels, slope)
        return own.for_predictor(self.predictor)

    def precision(self, weights: Floats) -> Floats:
        return np.full((1, self.size), weights[0])

    def effects(self) -> dict[str, sparse.csr_array]:
        return {"": sparse.eye_array(self.size, format="csr") / self._unit}

    def parameters(self, weights: Floats) -> list[Parameter]:
        return [Parameter("sd", "", weights[0] ** -0.5 / self._unit)]

    def loadings(self, x: Floats) -> Floats:
        return np.ones(len(x)) if self.slope is None else self.slope.at(x)

    def columns(self, x: Floats) -> sparse.csr_array:
        places = self.positions(x)
        return one_each(places, self.loadings(x), places < self.size, self.size)

    def innovations(self, x: Floats, weights: Floats) -> sparse.csr_array:
        codes, places = np.unique(x[:, self.group], return_inverse=True)
        sds = self.loadings(x) / np.sqrt(weights[0])
        return one_each(places, sds, self.positions(x) == self.size, len(codes))

    def add_slopes(self, x: Floats, coefficients: Floats, slopes: Floats) -> None:
        if self.slope is not None:
            effects = np.r_[coefficients, 0][self.positions(x)]
            slopes[:, self.slope.column] += effects / self.slope.unit
