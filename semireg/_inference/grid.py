"""The reference grid: some rows, in which chosen variables are set and the fit is averaged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from semireg._core.estimand import Estimand
from semireg._formula.columns import Column
from semireg._formula.evaluate import TableRows
from semireg._formula.specials import Special
from semireg._inference.averager import Averager, Cells
from semireg._model.model import Model, kept_with_model
from semireg._model.variables import Settings
from semireg._utils.types import Floats, Ints

SETTING, WEIGHT = "`setting`", "`weight`"  # names that no variable has


class Grid:
    """The rows of a table, which must be complete, and the ``cells`` in which they are averaged.

    Without ``cells`` they are a balanced grid, with one average. ``options`` are those of an
    `Averager`.
    """

    def __init__(
        self, model: Model, table: pd.DataFrame, cells: Cells | None = None, **options: Any
    ) -> None:
        self.model = model
        self._is_balanced = cells is None
        self._design = design = model.frame.design
        columns, index = design.read(table, design.variables)
        self.rows = TableRows(columns, index, np.arange(len(index)))
        self.operands = [operand.replay(self.rows) for operand in design.operands]
        self.x = design.matrix(self.operands, self.rows)
        self.cells = cells or Cells.single(len(self.x))
        self.averager = Averager(model.fit, self.x, self.cells, **options)

    @classmethod
    def of_rows(cls, model: Model, rows: Ints, cells: Cells, **options: Any) -> "Grid":
        """Make the grid of these rows of the sample."""
        return cls(model, model.table_of(rows), cells, **options)

    # The design's columns, with some variables set

    def values(self, name: str) -> Any:
        """Give a variable's numbers in the rows."""
        return self.model.variables[name].numbers_in(self.rows)

    def rows_at(self, name: str, values: Any) -> TableRows:
        """Give the rows with a number or a date set to these values."""
        column = replace(self.rows.columns[name], values=np.broadcast_to(values, len(self.x)))
        return replace(self.rows, columns={**self.rows.columns, name: column})

    def at(self, name: str, values: Any, held: Mapping[int, Any] | None = None) -> Floats:
        """Build the design with a number set to these values, and any operands ``held``."""
        place = plain_columns(self.model).get(name)
        if place is None:
            return self.points({name: self.rows_at(name, values).columns[name]}, held or {})
        x = self.x.copy()
        x[:, place] = values
        return x

    def points(self, changed: Mapping[str, Column], given: Mapping[int, Any]) -> Floats:
        """Build the design with some columns ``changed``, and some operands ``given`` by place."""
        design = self._design
        rows = replace(self.rows, columns={**self.rows.columns, **changed})
        operands = list(self.operands)
        for place, operand in enumerate(design.operands):
            if place in given:
                operands[place] = np.broadcast_to(given[place], operands[place].shape)
            elif not changed.keys().isdisjoint(operand.expression.variables):
                operands[place] = operand.replay(rows)
        x = design.matrix(operands, rows)
        # A serial term is a part of the errors, so its times stay as they are.
        random = [j for term in design.model_terms if term.role == "random" for j in term.columns]
        times = [j for j in random if j in design.auxiliary]
        x[:, times] = self.x[:, times]
        return x

    def _each(self, settings: Settings) -> Iterator[Floats]:
        """Build the design with all rows given each of the settings in turn."""
        table = self.model.variables.table(settings)
        columns, index = self._design.read(table, list(settings), fill=False)
        setting_rows = TableRows(columns, index, np.arange(len(index)))
        settled = {
            place: operand.replay(setting_rows)
            for place, operand in enumerate(self._design.operands)
            if operand.expression.variables and columns.keys() >= {*operand.expression.variables}
        }
        for row in range(len(index)):
            same = np.full(len(self.x), row)
            changed = {
                name: Column(column.variable, column.values[same], column.missing[same])
                for name, column in columns.items()
            }
            yield self.points(changed, {place: values[row] for place, values in settled.items()})

    # Averages of the fit

    def means(self, settings: Settings, holds_slopes: bool = False) -> Estimand:
        """Average the fit at each of the settings in turn, for each cell and class.

        A setting of only some nested factors averages over the labeled cells that agree with it.
        """
        nested = self.model.variables.nested
        is_set = [name in settings for name in nested]
        if not all(is_set) and (any(is_set) or (nested and self._is_balanced)):
            completed, weights = self._within_nested(settings)
            averaged = across(weights, self.means(completed, holds_slopes))
            is_empty = np.diff(weights.indptr) == 0
            return averaged.without(is_empty.repeat(len(averaged.values) // len(is_empty)))
        factors = [name for name in settings if self.model.variables[name].is_factor]
        means = []
        for row, points in enumerate(self._each(settings)):
            lacks_labels = self._lacks_labels({name: settings[name][row] for name in factors})
            means.append(self.checked(self.averager.mean(points, holds_slopes), lacks_labels))
        return Estimand.stacked(means)

    def _within_nested(self, settings: Settings) -> tuple[Settings, sparse.csr_array]:
        """Complete each setting with each nested cell that agrees with it, and weigh those.

        Cells count by their rows, or on a balanced grid alike within the factor above.
        """
        variables = self.model.variables
        names = list(variables.nested)
        rows = pd.DataFrame({name: variables[name].values for name in names})
        counts = rows.value_counts()
        labeled = rows.iloc[variables.labeled].drop_duplicates()
        cells = counts[pd.MultiIndex.from_frame(labeled)].rename(WEIGHT).reset_index()
        table = pd.DataFrame(settings) if settings else pd.DataFrame(index=[0])
        shared = [name for name in names if name in settings]
        joined = table.assign(**{SETTING: table.index})
        joined = joined.merge(cells, on=shared) if shared else joined.merge(cells, "cross")
        if self._is_balanced:
            joined[WEIGHT] = 1.0
            for depth, name in enumerate(names):
                siblings = joined.groupby([SETTING, *names[:depth]])[name].transform("nunique")
                joined[WEIGHT] /= siblings
        shares = joined[WEIGHT] / joined.groupby(SETTING)[WEIGHT].transform("sum")
        # The last setting has no weight. It gives the estimand its shape if no cell agrees.
        last = table.head(1).assign(**cells[names].iloc[0])
        completed = pd.concat([joined[last.columns], last])
        places = joined[SETTING], np.arange(len(joined))
        weights = sparse.csr_array((shares, places), (len(table), len(completed)))
        return {name: completed[name].to_numpy() for name in completed.columns}, weights

    def _lacks_labels(self, codes: Mapping[str, int]) -> Any:
        """Say for each cell whether these levels take a row to a level or a cell with no label."""
        variables = self.model.variables
        if not all(variables[name].has_label[code] for name, code in codes.items()):
            return True
        in_empty_cell = np.zeros(len(self.x), bool)
        for names, is_empty in variables.empty_cells.items():
            if not codes.keys().isdisjoint(names):
                cell = (codes[name] if name in codes else self.values(name) for name in names)
                in_empty_cell |= is_empty[tuple(cell)]
        return np.bincount(self.cells.codes, in_empty_cell, self.cells.size) > 0

    def checked(self, estimand: Estimand, is_unknown: Any) -> Estimand:
        """Make NaN of the cells that are unknown or empty, and of errors where the fit runs off."""
        count = self.cells.size
        is_unknown = is_unknown | (np.bincount(self.cells.codes, minlength=count) == 0)
        runs_off: Any = False
        if self.model.fit.is_separated and estimand.loadings:
            heaviest = self.model.require_penalized("coefficients").heaviest
            runs_off = heaviest.is_undetermined(heaviest.layout.join(estimand.loadings))
        return estimand.without(is_unknown.repeat(len(estimand.values) // count), runs_off)


@kept_with_model
def plain_columns(model: Model) -> dict[str, int]:
    """Find the variables that are one column of the design, as they are, and in no other column."""
    design = model.frame.design
    mixed = {name for e in design.parsed.operands if e.column is None for name in e.variables}
    for product in design.parsed.written:
        term = product[0]
        if isinstance(term, Special):
            crossed = [factor for inner in term.products if inner[1:] for factor in inner]
            others = [*crossed, *filter(None, [term.copied])]
            mixed.update(term.group, *(expression.variables for expression in others))
        elif len(product) > 1:
            mixed.update(name for operand in product for name in operand.variables)
    numbers = {name for name, kind in design.variable_kinds.items() if kind == "numeric"} - mixed
    return {name: place for place, name in enumerate(design.columns) if name in numbers}


def against_first(count: int) -> sparse.csr_array:
    """Make the weights that take the first of so many values from each of the others."""
    each = sparse.eye_array(count, format="csr")
    return each[np.arange(1, count)] - each[np.zeros(count - 1, np.intp)]


def across(weights: Any, estimand: Estimand) -> Estimand:
    """Combine the blocks of an estimand, such as its settings, by a column of weights for each."""
    size = len(estimand.values) // weights.shape[1]
    return estimand.combined(sparse.kron(weights, sparse.eye_array(size), "csr"))
