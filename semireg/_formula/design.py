"""What a formula learned from its training data, replayed on new rows."""

import ast
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from semireg._formula.columns import (
    Column,
    Variable,
    group_key,
    plain_levels,
    require_finite,
    reread_column,
)
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.groups import Grouping
from semireg._formula.impute import Imputer
from semireg._formula.inverse import inverse_of
from semireg._formula.layout import ColumnLayout, Groupings
from semireg._formula.names import Functions, caller_namespace, require_column
from semireg._formula.parser import Formula, parse_formula
from semireg._formula.response import Response, read_response
from semireg._formula.safety import require_allowed
from semireg._formula.specials import Span, Special
from semireg._formula.syntax import Expression, product_text
from semireg._formula.tables import as_frame, header_of, select
from semireg._utils.types import Bools, Floats

NO_ROWS = TableRows({}, pd.RangeIndex(0), np.empty(0, np.intp))


class Seen(NamedTuple):
    """What a design keeps of its training columns, beyond what its operands learned."""

    variables: Mapping[str, Variable]  # by name, or by `group_key`
    levels: dict[str, list[Any]]
    groupings: Groupings
    response_range: tuple[float, float] | None
    imputer: Imputer | None
    binary: bool  # whether the response is binomial
    trials: str | None  # the column of weights that holds the trials of a binomial share
    spans: Mapping[str, float]  # of each `Span`, by its expression's source

    @classmethod
    def of(
        cls,
        parsed: Formula,
        operands: Sequence[Operand],
        data: TableRows,
        imputer: Imputer | None,
        binary: bool,
        trials: str | None,
    ) -> Self:
        variables = {name: column.variable for name, column in data.columns.items()}
        coded = {o.expression.declared_factor: o.levels for o in operands if o.levels}
        levels = {}
        for name in parsed.columns_in(list(variables))[1]:
            kind = variables[name].kind
            if kind != "date" and (kind != "numeric" or name in coded):
                occurring = plain_levels(pd.factorize(data[name], sort=True)[1])
                seen = set(occurring)
                levels[name] = [v for v in coded.get(name, occurring) if v in seen]
        groupings = {t.group: Grouping.of(t.group, data) for t in parsed.specials if t.group}
        extent = _range_of(parsed.response.variables, data)
        options = [value for term in parsed.specials for value in term.options.values()]
        spanned = (one for one in operands if Span(one.expression) in options and not one.levels)
        spans = {one.expression.source: float(np.ptp(one.replay(data))) for one in spanned}
        return cls(variables, levels, groupings, extent, imputer, binary, trials, spans)


class Design:
    """A fitted formula. It holds levels and transform states, but none of the training rows.

    Attributes
    ----------
    formula, response : str
        The formula as typed, and the display name of its left side.
    is_interval : bool
        Whether the left side is ``interval(lo, hi)``.
    has_intercept : bool
        If not, the first factor among the linear terms has a column for every level, as in R.
    response_levels : tuple of str, or None
        The classes, or the failure and the success of a binomial response that is not numbers.
    response_variables, variables : tuple of str
        The raw columns that each side reads, in the order of the data.
    effect_variables : tuple of str
        Those of ``variables`` that are more than a group or an offset, in the formula's order.
    group_variables : tuple of str
        Those that only name the groups of random terms. New data may lack them.
    time_variables : tuple of str
        Those that only give the times of a serial term.
    zones : dict
        The time zone of each date column that has one. New dates without a zone are read in it.
    variable_kinds : dict
        ``"numeric"``, ``"date"`` or ``"factor"`` for each of ``variables``.
    levels : dict
        The levels that occur, in order, for each factor among ``variables``.
    columns, terms : tuple
        The names of the design's columns, without an intercept, and their grouping into terms.
    auxiliary : tuple of int
        The last columns, which hold level codes and offsets. They belong to none of ``terms``.
    model_terms : tuple of ModelTerm
        The additive parts of the model, in the formula's order.
    groupings : dict
        The `Grouping` of each random term, by the columns that it crosses.
    full_coding : ndarray
        T such that ``x @ T`` has one indicator for every level, up to a constant a column.
        Distances taken there do not depend on reference levels or contrasts.
    parsed, header
        The parsed formula, and the names of all columns of the training table.
    sides, operands, options : tuple
        The expressions of each side and of the terms' options, with what they learned.
    functions : dict
        The caller's own functions and constants that the formula uses.
    """

    def __init__(
        self,
        formula: str,
        parsed: Formula,
        header: Sequence[str],
        sides: Sequence[Operand],
        operands: Sequence[Operand],
        options: Sequence[Operand],
        seen: Seen,
        data: TableRows = NO_ROWS,
    ) -> None:
        """Lay out a design whose operands have learned. There must be room for ``data``."""
        self.parsed, self.header, self.seen = parsed, tuple(header), seen
        self.sides, self.operands, self.options = tuple(sides), tuple(operands), tuple(options)
        self._read_as = seen.variables
        by_expression = {o.expression: o for o in (*options, *operands)}
        self._layout = ColumnLayout(parsed, by_expression, seen.groupings, seen.spans, data)

        self.formula = formula
        self.response = parsed.response.name
        self.is_interval = len(sides) == 2 and not parsed.is_counts
        self.has_intercept = parsed.has_intercept
        self.response_levels = tuple(map(str, sides[0].levels or ())) or None
        self.response_variables, self.variables = map(tuple, parsed.columns_in(header))
        written = (
            name
            for expression in parsed.operands_in(parsed.written)
            for name in expression.variables
        )
        self.effect_variables = tuple(dict.fromkeys(written))
        self.group_variables = tuple(n for n in self.variables if self._read_as[n].kind == "group")
        fixed = [*parsed.predictors, *(t.copied for t in parsed.specials if t.role != "random")]
        needed = {name for one in filter(None, fixed) for name in one.variables}
        self.time_variables = tuple(
            n for n in self.variables if n not in {*needed, *self.group_variables}
        )
        self.zones = {n: zones[0] for n in self.variables if (zones := self._read_as[n].zones)}
        self.columns = tuple(self._layout.columns)
        self.terms = tuple(self._layout.terms)
        self.auxiliary, self.model_terms = self._layout.auxiliary, self._layout.model_terms
        self.groupings = self._layout.groupings
        self.functions: dict[str, Any] = Functions(
            item for operand in (*sides, *operands, *options) for item in operand.functions.items()
        )
        self.levels = {name: seen.levels[name] for name in self.variables if name in seen.levels}
        self.variable_kinds: dict[str, str] = {
            name: "factor" if name in self.levels else self._read_as[name].kind
            for name in self.variables
        }

    def __repr__(self) -> str:
        return f"<Design {self.formula!r}: {len(self.columns)} columns>"

    @property
    def full_coding(self) -> Floats:
        return self._layout.full

    @property
    def is_bare(self) -> bool:
        """Whether the left side is its columns as they are, with no transform."""
        return all(side.expression.column for side in self.sides if side.expression.variables)

    @cached_property
    def invert_response(self) -> Callable[[Any], Floats] | None:
        """The map from the left side's scale back to its column's, or None if there is none.

        A value that the transform never takes, such as a negative root, goes to the nearer end
        of the transform's domain, which may be infinite.
        """
        if self.parsed.is_counts:
            return None
        return inverse_of(self.sides, self.seen.response_range)

    def transform(self, newdata: Any, random: bool = True) -> tuple[Floats, Bools, pd.Index]:
        """The design's columns for the complete rows, the mask of those rows, and the index.

        Without ``random``, each row is of a new group, and its group and time are not read.
        """
        unread = () if random else (*self.group_variables, *self.time_variables)
        columns, index = self.read(newdata, [name for name in self.variables if name not in unread])
        kept = complete_rows(columns, index)
        return self.replay(TableRows(columns, index, np.flatnonzero(kept)), random), kept, index

    def replay(self, data: TableRows, random: bool = True) -> Floats:
        if not len(data):
            return np.empty((0, len(self.columns)))
        unread = set() if random else set(self.time_variables)
        values = [
            np.zeros(len(data)) if unread & {*one.expression.variables} else one.replay(data)
            for one in self.operands
        ]
        return self.matrix(values, data, random)

    def bounds(self, newdata: Any) -> tuple[Floats, Floats]:
        """The left side's lower and upper bound for every row, infinite where it is unknown."""
        return self.labels(newdata)[:2]

    def labels(self, newdata: Any) -> Response:
        """As `bounds`, with the number of trials in each row of ``cbind`` or of a share."""
        columns, index = self.read(newdata, self.response_variables, fill=False)
        data = TableRows(columns, index, np.arange(len(index)))
        binary, name = self.seen.binary, self.seen.trials
        found = read_response(self.sides, data, False, binary, self.parsed.is_counts, bool(name))
        return found._replace(trials=_numbers_in(newdata, name)) if name else found

    def matrix(self, values: Sequence[Any], data: TableRows, random: bool = True) -> Floats:
        """Multiply out the operands' values. Each is finite, but a product may overflow."""
        pairs = zip(self.operands, values, strict=True)
        x = self._layout.build(
            {operand.expression: value for operand, value in pairs}, data, random
        )
        if not (finite := np.isfinite(x)).all():
            name = self.columns[np.argmin(finite.all(axis=0))]
            where = data.describe(np.count_nonzero(~finite, axis=1) > 0)
            raise ValueError(f"{name} overflows in {where}. Rescale its columns.")
        return x

    def read(
        self, newdata: Any, names: Sequence[str], fill: bool = True
    ) -> tuple[dict[str, Column], pd.Index]:
        """The named raw columns of new rows, read as the training rows were, and the index.

        ``fill`` imputes their gaps if the training rows' gaps were imputed.
        """
        frame = as_frame(newdata, "newdata")
        absent = set(self.group_variables).difference(header_of(frame, "newdata"))
        raw = select(frame, [name for name in names if name not in absent], "newdata")
        raw |= {name: pd.Series(np.nan, frame.index) for name in names if name in absent}
        columns = {name: reread_column(self._read_as[name], raw[name]) for name in names}
        for name in names:
            if (key := group_key(name)) in self._read_as:
                is_read = name in self.group_variables
                columns[key] = (
                    columns[name] if is_read else reread_column(self._read_as[key], raw[name])
                )
        return self.fill(columns) if fill else columns, frame.index

    def fill(self, columns: dict[str, Column]) -> dict[str, Column]:
        return self.seen.imputer.fill(columns) if self.seen.imputer else columns


def _numbers_in(newdata: Any, name: str) -> Floats:
    """A numeric column, or NaN if the table lacks it."""
    frame = as_frame(newdata, "newdata")
    if name not in header_of(frame, "newdata"):
        return np.full(len(frame), np.nan)
    column = reread_column(Variable(name, "numeric"), select(frame, [name], "newdata")[name])
    return np.where(column.missing, np.nan, column.values)


def _range_of(names: Sequence[str], data: TableRows) -> tuple[float, float] | None:
    if any(data.columns[name].variable.kind != "numeric" for name in names):
        return None
    values = np.concatenate([data[name] for name in names])
    values = values[np.isfinite(values)]
    return (values.min(), values.max()) if len(values) else None


def complete_rows(columns: Mapping[str, Column], index: pd.Index) -> Bools:
    """The rows that have every predictor. An infinite value in one of them is an error."""
    needed = [column for column in columns.values() if column.variable.kind != "group"]
    kept = ~np.logical_or.reduce([np.zeros(len(index), bool), *(c.missing for c in needed)])
    for column in needed:
        require_finite(column, kept, index)
    return kept


def update_formula(old: Design, change: str) -> str:
    """R's ``update``: a dot in ``change`` stands for the same side of the old formula."""
    namespace = ChainMap(old.functions, dict(caller_namespace()))
    updated = parse_formula(change, old.header, namespace=namespace, old=old.parsed)
    if not updated.terms and not updated.is_mean:
        raise ValueError(f"{change!r} leaves {old.formula!r} with no predictors.")
    for operand in updated.removed:
        if operand not in old.parsed.predictors:
            require_column(operand, old.header, change)
    return str(updated)


def plain_formula(design: Design, numeric_response: bool, plain_terms: bool) -> str:
    """The formula with a two-level response as 0 and 1, or each special term as its variables."""
    parsed, levels = design.parsed, design.sides[0].levels if numeric_response else None
    if not (levels or (plain_terms and parsed.specials)):
        return design.formula

    def alone(one: Expression) -> str:
        return one.source if isinstance(one.tree, ast.Name | ast.Call) else f"I({one.source})"

    terms = []
    for product in parsed.written:
        if not (plain_terms and isinstance(term := product[0], Special)):
            terms.append(product_text(product))
        else:
            terms += (":".join(map(alone, one)) for one in term.rules.plain(term))
    if not terms:
        raise ValueError("It takes no random effects, and the formula has no other term.")
    left = f"I({parsed.response.source} == {levels[1]!r})" if levels else parsed.response.source
    return f"{left} ~ {' + '.join(dict.fromkeys(terms))}"


def check_portable(design: Design) -> None:
    """Raise the error that loading this design's formula from a file would raise."""
    for operand in (*design.sides, *design.operands, *design.options):
        require_allowed(operand.expression, design.functions)
