"""The rows over which a fit is averaged, and its averages there with some variables set."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from semireg._core.estimand import Estimand
from semireg._formula import CodedTerm, Shifts, unknown_effects
from semireg._formula.shifts import Training, level_codes
from semireg._gam.fit import PenalizedFit
from semireg._gam.undetermined import is_unknown_at
from semireg._inference.averager import Averager, Cells
from semireg._inference.levels import members
from semireg._model.model import Model
from semireg._utils.types import Bools, Floats, Ints

AVERAGED_ROWS, FEWEST_ROWS, LEVEL_ROWS = 5000, 300, 40
WORK = 4e6  # a penalized fit averages fewer rows where rows x variables x basis would exceed this
FEWEST_POINTS = 12_000  # rows x settings; the effects of very many levels take fewer rows still
ROWS_PER_CONTROL = 10  # of a sample, for each column to which it is calibrated
RANDOM_GROUPS = 200  # into which a sample is dealt, to find the error of its average
LOGARITHMS = ("log", "log2", "log10", "np.log", "np.log2", "np.log10")
_known: "WeakKeyDictionary[Model, Labeled]" = WeakKeyDictionary()


class Labeled:
    """Which levels of a fit's factors, and which cells of their interactions, have labels."""

    def __init__(self, model: Model) -> None:
        self.training = Training(model.frame.design, model.frame.data, model.frame.kept)
        self.design, self._rows = model.frame.design, model.sample.labeled
        self._levels: dict[str, Bools] = {}

    @staticmethod
    def of(model: Model) -> "Labeled":
        if model not in _known:
            _known[model] = Labeled(model)
        return _known[model]

    def levels(self, name: str) -> Bools:
        if name not in self._levels:
            codes, count = self.training.codes(name)[self._rows], len(self.design.levels[name])
            self._levels[name] = np.bincount(codes, minlength=count) > 0
        return self._levels[name]

    def values(self, name: str) -> Floats:
        """Of a number or a date, at the labels."""
        return np.asarray(self.training.rows[name][self._rows], float)

    @cached_property
    def unknown_effects(self) -> list[str]:
        return unknown_effects(self.training, self._rows)

    @cached_property
    def gaps(self) -> dict[tuple[str, ...], Bools]:
        """For each written interaction that has any, its empty cells of levels that have labels."""
        found = {}
        for term in self.design.terms:
            names = tuple(name for name in term.variables if name in self.design.levels)
            if len(names) > 1 and ":" in term.name:
                is_empty = np.ones([len(self.design.levels[name]) for name in names], bool)
                is_empty[tuple(self.training.codes(name)[self._rows] for name in names)] = False
                for axis, name in enumerate(names):
                    np.moveaxis(is_empty, axis, 0)[~self.levels(name)] = False
                if is_empty.any():
                    found[names] = is_empty
        return found


class Effect(NamedTuple):
    """The effects of one variable: for each name in turn, a value for each cell and class."""

    variable: str
    names: list[str]
    estimand: Estimand


class Averaging:
    """Averages over the complete rows of a table, within ``cells``."""

    def __init__(self, model: Model, shifts: Shifts, cells: Cells, **options: Any) -> None:
        """``options`` are those of an `Averager`."""
        self.model, self.shifts, self.cells = model, shifts, cells
        self._labeled, self._design = Labeled.of(model), model.frame.design
        self.averager = Averager(model.fit, shifts.x, cells, **options)

    @classmethod
    def of_table(cls, model: Model, table: Any, each: bool = False, **options: Any) -> "Averaging":
        """Over all its rows alike, or at ``each`` alone."""
        shifts = Shifts(Labeled.of(model).training, table)
        cells = (Cells.each if each else Cells.single)(len(shifts.x))
        return cls(model, shifts, cells, **options)

    @classmethod
    def of_rows(cls, model: Model, rows: Ints, cells: Cells, **options: Any) -> "Averaging":
        """Over these rows of the sample."""
        table = model.frame.data.iloc[np.flatnonzero(model.frame.kept)[rows]]
        return cls(model, Shifts(Labeled.of(model).training, table), cells, **options)

    def _lacks_labels(self, codes: Mapping[str, int]) -> Any:
        """For each cell, whether these levels take a row to a level or a cell with no label."""
        if not all(self._labeled.levels(name)[code] for name, code in codes.items()):
            return True
        is_gap = np.zeros(len(self.shifts.x), bool)
        for names, is_empty in self._labeled.gaps.items():
            if not codes.keys().isdisjoint(names):
                own = (
                    codes[n] if n in codes else level_codes(self._design, n, self.shifts.rows[n])
                    for n in names
                )
                is_gap |= is_empty[tuple(own)]
        return np.bincount(self.cells.codes, is_gap, self.cells.size) > 0

    def _checked(self, estimand: Estimand, lacks: Any) -> Estimand:
        """NaN where there are no labels or no rows, and with no error where the fit runs off."""
        fit, count = self.model.fit, self.cells.size
        lacks = lacks | (np.bincount(self.cells.codes, minlength=count) == 0)
        is_lost: Any = False
        if isinstance(fit, PenalizedFit) and fit.is_separated and estimand.loadings:
            is_lost = fit.leader.is_undetermined(fit.leader.layout.join(estimand.loadings))
        return estimand.without(lacks.repeat(len(estimand.values) // count), is_lost)

    def means(self, settings: pd.DataFrame, holds_slopes: bool = False) -> Estimand:
        """For each row of ``settings`` in turn, a value for each cell and class."""
        factors = [name for name in settings if name in self._design.levels]
        columns = self._design.read(settings, factors, fill=False)[0]
        codes = {name: level_codes(self._design, name, columns[name].values) for name in factors}
        found = []
        for row, points in enumerate(self.shifts.each(settings)):
            lacks = self._lacks_labels({name: own[row] for name, own in codes.items()})
            found.append(self._checked(self.averager.mean(points, holds_slopes), lacks))
        return Estimand.stacked(found)

    @cached_property
    def _standardize(self) -> Floats:
        predictors = self.model.sample.predictors.winsorized
        return predictors.coding.matrix * predictors.standard_scales

    def effects(self, variables: Collection[str]) -> Iterator[Effect]:
        """A factor's levels against its first, and a number's slope."""
        for name in variables:
            if len(levels := self._design.levels.get(name, [])) > 1:
                means = self.means(pd.DataFrame({name: pd.Series(levels)}), holds_slopes=True)
                size = len(means.values) // len(levels)
                names = [f"{name}[T.{level}]" for level in levels[1:]]
                yield Effect(name, names, means.combined(each_of(against(len(levels)), size)))
            elif not levels:
                lacks, found = name in self._labeled.unknown_effects, {}
                for one in self.shifts.contrasts(self._standardize, name):
                    change = self.averager.change(one.high, one.low, one.gap, one.is_slope)
                    found[one.name] = self._checked(change, lacks)
                if found:
                    yield Effect(name, list(found), Estimand.stacked(list(found.values())))


def against(count: int, reference: int = 0) -> sparse.csr_array:
    """Weights for each other value less the ``reference``."""
    each = sparse.eye_array(count, format="csr")
    return each[np.delete(np.arange(count), reference)] - each[np.full(count - 1, reference)]


def each_of(weights: Any, size: int) -> sparse.csr_array:
    """The same weights for each of ``size`` values that vary fastest."""
    return sparse.csr_array(sparse.kron(weights, sparse.eye_array(size), "csr"))


def usable_rows(model: Model, varied: Collection[str]) -> Bools:
    """All but those that a linear term places at a level with no label, unless that is varied."""
    fit, labeled = model.fit, Labeled.of(model)
    is_bare = np.zeros(len(model.sample.x), bool)
    if isinstance(fit, PenalizedFit) and fit.leader.undetermined.size:
        for name in set(model.frame.design.levels).difference(varied):
            is_bare |= ~labeled.levels(name)[labeled.training.codes(name)]
        is_bare[is_bare] = is_unknown_at(fit, model.sample.x[is_bare])
    return ~is_bare


def row_budget(model: Model, settings: int = 0, effort: float = 1) -> int:
    """How many rows to average, for each variable's effect or for so many ``settings``."""
    fit, design = model.fit, model.frame.design
    if not isinstance(fit, PenalizedFit):
        return AVERAGED_ROWS
    passes = max(len(design.effect_variables), settings / 2, 1)
    fewest = np.clip(effort * FEWEST_POINTS / max(settings, 1), LEVEL_ROWS, FEWEST_ROWS)
    rows = effort * WORK / passes / max(fit.floats_per_point, len(design.columns))
    return int(min(max(rows, fewest), AVERAGED_ROWS))


def sampled_rows(
    model: Model,
    usable: Bools,
    codes: Ints | None = None,
    count: int = 1,
    most: int | None = None,
    of_fit: bool = False,
) -> tuple[Ints, Cells]:
    """For each code its rows, or some that are spread evenly through them, with their shares.

    A sample is weighted to have the means of all rows in each column of the design, and with
    ``of_fit`` in the fitted values. Its average of anything linear in those is then exact.
    """
    sample, fit, design = model.sample, model.fit, model.frame.design
    most = most or row_budget(model)
    # From a Dask table, each unlabeled row at hand stands for many.
    each = model.counts.unlabeled / max(1, len(sample.x) - model.counts.labeled)
    mass, order = np.where(sample.is_labeled, 1, each), sample.some_rows(len(sample.x), usable)
    columns = [range(*term.columns.indices(len(design.columns))) for term in design.terms]
    columns.sort(key=len)
    rows, shares, errors, start = [], [], {}, 0
    for code, own in enumerate([order] if codes is None else members(codes[order], count)):
        own = own if codes is None else order[own]
        size = min(len(own), max(LEVEL_ROWS, most * len(own) // max(len(order), 1)))
        rows.append(some := own[((np.arange(size) + 0.5) * len(own) / max(size, 1)).astype(int)])
        shares.append(mass[some] / mass[some].sum())
        if size < mass[own].sum():
            room = np.searchsorted(
                np.cumsum(list(map(len, columns))), size / ROWS_PER_CONTROL, "right"
            )
            controls = sample.x[:, list(chain(*columns[:room]))]
            if of_fit and isinstance(fit, PenalizedFit):
                controls = np.column_stack([controls, model.at_rows.values])
            shares[-1], errors[code] = _calibrated(controls, mass, own, some)
            errors[code] = slice(start, start + size), errors[code]
        start += size
    sampling = partial(_sampling_errors, errors, count) if errors else None
    of_row = np.repeat(np.arange(count), list(map(len, rows)))
    return np.concatenate(rows), Cells(of_row, np.concatenate(shares), count, sampling)


def _calibrated(controls: Floats, mass: Floats, rows: Ints, some: Ints) -> tuple[Floats, Any]:
    """The shares of ``some`` of the ``rows``, and what turns their values into errors of a mean."""
    total, roots = mass[rows].sum(), np.sqrt(mass[some] / mass[some].sum())
    own = controls[some] - np.bincount(rows, mass[rows], len(mass)) @ controls / total
    own = own[:, np.isfinite(own).all(axis=0) & (np.ptp(own, axis=0) > 0)]
    own = roots[:, None] * np.column_stack([np.ones(len(some)), own / own.std(axis=0)])
    left, sizes, right = linalg.svd(own, full_matrices=False)
    is_kept = sizes > 1e-7 * sizes[0]
    axes, shares = left[:, is_kept], roots * (left[:, is_kept] @ (right[:, 0] / sizes)[is_kept])
    # The rows at hand may be a sample too, whose error no calibration to them removes.
    inherited = np.sqrt(np.sum(mass[rows] ** 2 - mass[rows]) / np.sum(roots**4)) / total
    signs = np.random.default_rng(0).choice([-1, 1], len(some))
    signs = signs * roots * np.sqrt(1 - len(some) / total)
    places = np.arange(len(some)) % RANDOM_GROUPS, np.arange(len(some))
    deal = sparse.csr_array((signs, places), (RANDOM_GROUPS, len(some)))

    def errors(values: Floats) -> Floats:
        values = roots[:, None] * (values - roots**2 @ values)
        return (deal @ (values - (1 - min(inherited, 1)) * axes @ (axes.T @ values))).T

    return shares / shares.sum(), errors


def _sampling_errors(errors: dict[int, Any], count: int, values: Floats) -> Floats:
    found = np.zeros((count, values.shape[1], RANDOM_GROUPS))
    for code, (rows, of_values) in errors.items():
        found[code] = of_values(values[rows])
    return found


def crossed(values: Mapping[str, Any]) -> pd.DataFrame:
    """Every combination, with the last column varying fastest."""
    if not values:
        return pd.DataFrame(index=[0])
    places = np.indices([len(own) for own in values.values()]).reshape(len(values), -1)
    pairs = zip(values.items(), places, strict=True)
    return pd.DataFrame({name: pd.Series(own).array[at] for (name, own), at in pairs})


def raw_values(model: Model, name: str, numbers: Floats) -> Any:
    """Numbers as the column's own kind of value. The formula reads a date as days since 1970."""
    design, kind = model.frame.design, model.frame.data[name].dtype.kind
    if design.variable_kinds[name] != "date":
        return numbers
    spans = pd.to_timedelta(np.round(numbers * 86_400e6), "us")
    dates = spans + pd.Timestamp(0)
    if name in design.zones:
        return dates.tz_localize("UTC").tz_convert(design.zones[name])
    return spans if kind == "m" else dates


def span_of(model: Model, name: str, cycle: float | None = None) -> tuple[float, float]:
    """A number's range; or one ``cycle`` of it, which is by default that of all its terms."""
    seen, cycle = Labeled.of(model).training.distinct(name), cycle or cycle_of(model, name)
    if cycle and seen[-1] - seen[0] > cycle:
        start = cycle * np.floor(seen[0] / cycle)
        return start, start + cycle
    return seen[0], seen[-1]


def is_logged(model: Model, name: str) -> bool:
    """Whether the formula reads a number only through its logarithm."""
    own = {one.name for one in Labeled.of(model).training.written[name]}
    return bool(own) and own <= {f"{log}({name})" for log in LOGARITHMS}


def periods_of(model: Model, name: str) -> list[float | None]:
    """For each term that reads a number, the period with which it repeats along that, if any."""
    design, periods = model.frame.design, []
    own = {j for t in design.terms if name in t.variables for j in range(*t.columns.indices(2**31))}
    for term in design.model_terms:
        if own.intersection([*term.columns, term.by]):
            is_bare = term.period and design.columns[term.columns[0]] == name
            periods.append(term.period if is_bare else None)
    return periods


def cycle_of(model: Model, name: str) -> float | None:
    """The period with which the whole fit repeats along a number, if it does."""
    if not ((periods := periods_of(model, name)) and all(periods)):
        return None
    longest = max(filter(None, periods))
    return longest if all(one and (longest / one).is_integer() for one in periods) else None


def joint_terms(model: Model) -> list[CodedTerm]:
    """The written terms that the joint smooth of a penalized fit is made of."""
    design = model.frame.design
    columns = {j for term in design.model_terms if term.role == "joint" for j in term.columns}
    own = [term for term in design.terms if term.columns.start in columns]
    return own if isinstance(model.fit, PenalizedFit) else []


def corners(model: Model, names: Sequence[str], points: int = 2) -> dict[str, Any]:
    """The levels of each factor that have labels, and a few quantiles of each number."""
    labeled, found = Labeled.of(model), dict[str, Any]()
    for name in names:
        if levels := model.frame.design.levels.get(name):
            found[name] = [levels[place] for place in np.flatnonzero(labeled.levels(name))]
            continue
        own, middles = labeled.values(name), (np.arange(points) + 0.5) / points
        values = np.unique(np.quantile(own, middles, method="nearest"))
        if len(values) < points:  # many ties
            values = np.unique(np.quantile(np.unique(own), middles, method="nearest"))
        found[name] = raw_values(model, name, values)
    return found


def written_contrasts(
    over: Averaging, variables: Collection[str], own: Estimand | None = None
) -> Estimand | None:
    """What the joint smooth must not shrink, if these variables are to be compared.

    That is the differences between the cells of the largest written terms that hold any of them.
    ``own`` are the effects of one variable, which serve if it is in no interaction.
    """
    model = over.model
    sets = {frozenset(term.variables) for term in joint_terms(model)}
    sets = {one for one in sets if not one.isdisjoint(variables)}
    if own is not None and sets == {frozenset(variables)}:
        return own
    found, order = [], model.frame.design.effect_variables
    for names in sorted([name for name in order if name in one] for one in sets):
        if not any(set(names) < other for other in sets):
            means = over.means(settings := crossed(corners(model, names)))
            size = len(means.values) // len(settings)
            known = np.flatnonzero(np.isfinite(means.values.reshape(-1, size)).all(axis=1))
            if len(known) > 1:
                weights = against(len(known)) @ sparse.eye_array(len(settings), format="csr")[known]
                found.append(means.combined(each_of(weights, size)))
    return Estimand.stacked(found) if found else None
