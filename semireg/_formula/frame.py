"""A formula and a table, turned into the arrays that an estimator needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula import notes
from semireg._formula.aliasing import require_full_rank
from semireg._formula.columns import Column, group_key, read_column, read_group
from semireg._formula.design import Design, TrainingFacts, complete_rows
from semireg._formula.evaluate import TableRows
from semireg._formula.groups import Grouping
from semireg._formula.impute import Imputer, MultipleImputer, draws_for
from semireg._formula.names import require_bases
from semireg._formula.parser import Formula, require_text
from semireg._formula.reading import PLAIN, FormulaOperands, Reading, checked_operands
from semireg._formula.response import Response, ResponseReader, trials_of
from semireg._formula.screening import Screened, screen_table
from semireg._formula.tables import as_frame, header_of, index_advice, select, shifted_advice
from semireg._formula.text import misread
from semireg._formula.wording import rows
from semireg._utils.exceptions import warn
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats, Ints

LARGEST = 1e153  # squares overflow not far above this, and vanish not far below its inverse


class Totals(NamedTuple):
    """The row counts of a table that is too large to hold."""

    rows: int
    complete: int  # with every predictor


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The training data as arrays. All but ``data`` and ``kept`` cover the kept rows only."""

    design: Design
    data: pd.DataFrame  # a private copy of the whole table, with its column names as text
    kept: Bools  # False where a predictor is missing
    x: Floats
    lower: Floats  # equal to upper for an exact label, and infinite on an unknown side
    upper: Floats
    weights: Floats  # 1 on unlabeled rows
    notes: tuple[str, ...]
    totals: Totals | None = None  # of the whole table, where ``data`` is a part that stands for it
    trials: Floats | None = None  # yes + no of cbind(yes, no), and 1 on unlabeled rows
    groups: Ints | None = None  # 0, 1, ... for the groups of dependent rows
    group_name: str | None = None
    imputed: dict[str, int] = field(default_factory=dict)  # gaps filled, in each column with any


def model_frame(formula: str, data: Any, reading: Reading = PLAIN) -> ModelFrame:
    """Learn a design from the labeled and unlabeled rows of a table in memory."""
    require_text(formula)
    reading = reading.with_names()
    table = as_frame(data)
    return learn_frame(formula, reading.parse(formula, header_of(table)), table, reading)


def learn_frame(formula: str, parsed: Formula, table: pd.DataFrame, reading: Reading) -> ModelFrame:
    """Do the work of `model_frame` for a formula that has been parsed."""
    header = header_of(table)
    operands = _operands(formula, parsed, table, reading)
    table = _private_copy(table, len(parsed.columns_in(header)[1]))
    screened = Screened(formula, {}, [])
    if reading.screen:
        screened = screen_table(formula, parsed, table, reading)
    if screened.formula != formula:
        formula = screened.formula
        parsed = reading.parse(formula, header)
        operands = _operands(formula, parsed, table, reading)
    if screened.codes.keys() - set(
        parsed.response.variables
    ):  # the user expects a fitted value in those rows
        reading = replace(reading, missing="impute")
    observed = _read_columns(table, parsed, reading)
    for name in observed.keys() & screened.codes:
        variable = replace(observed[name].variable, missing_code=screened.codes[name])
        observed[name] = replace(observed[name], variable=variable)
    parsed = parsed.with_arrays(column.variable for column in observed.values())

    imputer = _imputer(parsed, observed, table.index, reading)
    columns = imputer.fill(observed, draws_for(table.index)) if imputer else observed
    needed = {name: columns[name] for operand in parsed.operands for name in operand.variables}
    kept = _kept_rows(needed, table, reading.missing)
    loss = notes.loss_of_rows(parsed, observed, needed, kept, aloud=reading.screen)
    train = TableRows(columns, table.index, np.flatnonzero(kept))
    imputed = {
        name: int(observed[name].missing[kept].sum())
        for name in header
        if name in needed and needed[name] is not observed[name]
    }

    # No label rests on an imputed value, as that of I(y - x) might, and none stands beside one.
    is_filled = np.zeros(len(table), bool)
    if not reading.single_fill:
        for name in imputed:
            is_filled |= observed[name].missing
    unused_labels = np.count_nonzero(is_filled & kept & notes.has_response(parsed, observed))
    shown = observed | {
        name: replace(observed[name], missing=observed[name].missing | is_filled)
        for name in parsed.response.variables
    }
    labels = _read_labels(parsed, operands, replace(train, columns=shown), table, reading)
    is_labeled = labels.response.is_labeled
    values = [operand.learn(train, reading.screen) for operand in operands.right]
    seen = TrainingFacts.of(parsed, operands, train, imputer, reading.binary, labels.trials_column)
    design = Design(formula, parsed, header, operands, seen, train)
    x = design.matrix(values, train)
    if reading.screen:
        _require_fittable(design, x, values, labels.response)

    remarks = [*screened.notes, loss, *notes.column_notes(design, x)]
    remarks += notes.imputation_notes(imputed, int(unused_labels))
    for operand in operands.right:
        remarks += notes.level_notes(operand)
    remarks.append(notes.unlabeled_levels(operands.right, values, is_labeled))
    remarks += notes.response_notes(design, labels.response, train, reading.classes)

    for doubt in screened.notes:
        warn(doubt)

    lower, upper, trials = labels.response
    grouping = _grouping(design, reading.groups, train)
    return ModelFrame(
        design,
        table,
        kept,
        x,
        lower,
        upper,
        labels.weights,
        notes=tuple(dict.fromkeys(filter(None, remarks))),
        trials=None if trials is None else np.where(is_labeled, trials, 1.0),
        groups=grouping.codes(train) if grouping else None,
        group_name=grouping.name if grouping else None,
        imputed={name: count for name, count in imputed.items() if count},
    )


def _operands(
    formula: str, parsed: Formula, table: pd.DataFrame, reading: Reading
) -> FormulaOperands:
    """Check the formula against the table's header, before any of its rows is read."""
    if table.empty:
        raise ValueError(
            f"data is empty: it has {len(table):,} rows and {table.shape[1]:,} columns."
        )
    try:
        operands = checked_operands(formula, parsed, header_of(table), reading)
    except ValueError as error:
        named = [n for n in table.index.names if isinstance(n, str) and repr(n) in str(error)]
        raise ValueError(f"{error}{index_advice(table, named)}") from None
    if reading.screen:
        for operand in operands.right:
            require_bases(operand.expression, operand.functions)
    return operands


def _private_copy(table: pd.DataFrame, n_predictors: int) -> pd.DataFrame:
    """Copy the table, with its column names as text, if there is room for that and the design."""
    n_rows, n_columns = table.shape
    require_memory(
        n_rows * (n_columns + 4 * n_predictors + 12),
        f"A table of {n_rows:,} rows by {n_columns:,} columns",
        "Leave out the columns that the formula does not use, or pass a Dask DataFrame, whose "
        "unlabeled rows are sampled.",
        capped=False,
    )
    private = table.copy()
    private.columns = pd.Index(header_of(table))
    return private


def _read_columns(table: pd.DataFrame, parsed: Formula, reading: Reading) -> dict[str, Column]:
    """Read every column in use. One that names groups is also kept under its `group_key`."""
    uses = [(name, e) for e in (*parsed.bounds, *parsed.operands) for name in e.variables]
    # The values of a column that is only used as C(column) serve as levels just as they are.
    undeclared = {name for name, expression in uses if name != expression.declared_factor}
    raw = select(table, dict(uses))
    columns = {name: read_column(name, raw[name], name not in undeclared) for name in raw}
    for name, cells in select(table, reading.group_columns(parsed)).items():
        columns[group_key(name)] = read_group(name, cells)
        columns.setdefault(name, columns[group_key(name)])
    if reading.screen:
        notes.require_known_unlabeled(parsed, columns, imputing=reading.missing == "impute")
    return columns


def _imputer(
    parsed: Formula, columns: Mapping[str, Column], index: pd.Index, reading: Reading
) -> Imputer | None:
    if reading.missing != "impute":
        return None
    names = sorted({name for operand in parsed.predictors for name in operand.variables})
    single = {name: columns[name] for name in names if columns[name].variable.kind != "block"}
    kind = Imputer if reading.single_fill else MultipleImputer
    return kind.learn(single, index, {operand.declared_factor for operand in parsed.predictors})


def _kept_rows(columns: Mapping[str, Column], table: pd.DataFrame, missing: str) -> Bools:
    """Find the rows that have every predictor, or say why the others cannot be dropped."""
    kept = complete_rows(columns, table.index)
    if kept.all() or (missing != "raise" and kept.any()):
        return kept
    worst = sorted(columns.values(), key=lambda column: -column.missing.sum())[:3]
    gaps = "; ".join(
        f"{column.variable.name!r} is missing in {rows(table.index, column.missing)}"
        for column in worst
        if column.missing.any()
    )
    if kept.any():
        raise ValueError(f"The predictor {gaps}. Fill the gaps, or pass missing='drop'.")
    raise ValueError(
        f"None of the {len(table):,} rows has every predictor: {gaps}. Leave out the emptiest "
        f"columns, or fill their gaps. {shifted_advice(table)}".strip()
    )


class _Labels(NamedTuple):
    response: Response
    weights: Floats  # precisions, and 1 on unlabeled rows
    trials_column: str | None  # the column of weights, if it holds the trials of binomial shares


def _read_labels(
    parsed: Formula,
    operands: FormulaOperands,
    data: TableRows,
    table: pd.DataFrame,
    reading: Reading,
) -> _Labels:
    reader = ResponseReader(
        operands.sides,
        learn=True,
        is_counts=parsed.is_counts,
        binary=reading.binary,
        shares=reading.weights is not None,
        classes=reading.classes,
    )
    response = reader.read(data)
    is_labeled = response.is_labeled
    if not is_labeled.any():
        raise ValueError(
            f"There are no labeled rows: {parsed.response.name} is missing in all {len(data):,} "
            f"rows that have every predictor, of {len(table):,} in data. A fit needs some rows "
            f"with a known response. {shifted_advice(table)}".strip()
        )
    weights = np.ones(len(data))
    if reading.weights is not None:
        weights[is_labeled] = _weights(reading.weights, table, data.subset(is_labeled))
        if reading.binary and response.trials is None and (response.lower[is_labeled] % 1).any():
            trials = trials_of(operands.sides[0], response.lower, reading.weights, weights, data)
            return _Labels(response._replace(trials=trials), np.ones(len(data)), reading.weights)
    return _Labels(response, weights, None)


def _weights(name: str, table: pd.DataFrame, labeled: TableRows) -> Floats:
    raw = select(table, [name])[name].iloc[labeled.positions]
    column = read_column(name, raw)
    if column.variable.kind not in ("numeric", "boolean"):
        reason = misread(name, raw[~column.missing]) if column.variable.kind == "text" else ""
        raise ValueError(f"The weights in column {name!r} must be numbers. {reason}".strip())
    values = np.where(column.missing, np.nan, column.values)
    is_bad = ~(np.isfinite(values) & (values > 0))
    if is_bad.any():
        raise ValueError(
            f"The weights in column {name!r} must be positive and finite on labeled rows, but "
            f"are not in {labeled.describe(is_bad)} ({values[is_bad][0]:g}). To ignore a label, "
            "set the response to NaN."
        )
    return values


def weights_in(newdata: Any, name: str) -> Floats:
    """Read the weight of each new row: NaN where it has none, or if the table lacks the column."""
    table = as_frame(newdata, "newdata")
    weights = np.full(len(table), np.nan)
    if name in header_of(table, "newdata"):
        raw = select(table, [name], "newdata")[name]
        present = np.flatnonzero(~read_column(name, raw).missing)
        if len(present):
            weights[present] = _weights(name, table, TableRows({}, table.index, present))
    return weights


def _require_fittable(design: Design, x: Floats, values: Sequence[Any], response: Response) -> None:
    """Refuse numbers too large to square, a - 1 that could do nothing, and aliased terms."""
    _require_moderate(x[:, : x.shape[1] - len(design.auxiliary)], design.columns)
    for term in design.model_terms:
        if term.role == "offset":
            _require_moderate(x[:, term.columns], [term.name])
    bounds = np.r_[response.lower, response.upper]
    _require_moderate(bounds[np.isfinite(bounds), None], [design.response])

    parsed = design.parsed
    has_factor = any(term.kind == "factor" for term in design.terms)  # whose levels span a constant
    if design.has_intercept and not parsed.intercept and not has_factor:
        raise ValueError(
            "A smooth of plain terms has a level of its own, so - 1 or + 0 cannot take it through "
            "the origin. Leave that out, or write linear(0 + x) for a line through the origin."
        )
    operands = dict(zip(parsed.operands, design.operands, strict=True))
    given = dict(zip(parsed.operands, values, strict=True))
    require_full_rank(parsed.linear, operands, given, response.is_labeled, design.has_intercept)
    if parsed.dispersion:
        require_full_rank(parsed.dispersion.linear, operands, given, response.is_labeled, True)


def _require_moderate(x: Floats, names: Sequence[str]) -> None:
    """Refuse a column whose sum of squares would overflow or vanish."""
    if not x.size:
        return
    largest = LARGEST / np.sqrt(len(x))
    may_vanish = np.ptp(x[:: max(1, len(x) // 64)], axis=0) < 1 / LARGEST  # a sample clears most
    may_overflow = max(-x.min(), x.max()) > largest
    for j in np.flatnonzero(may_vanish | may_overflow).tolist():
        low, high = x[:, j].min(), x[:, j].max()
        size = max(-low, high)
        if size > largest or 0 < high - low < 1 / LARGEST:
            raise ValueError(
                f"{names[j]!r} runs from {low:.3g} to {high:.3g}, which is too "
                f"{'large' if size > 1 else 'small'} to square. Change its units or take its "
                "logarithm, or set a value that stands for 'missing' to NaN."
            )


def _grouping(design: Design, groups: str | None, train: TableRows) -> Grouping | None:
    """Find the groups of dependent rows.

    Unless ``groups`` names them, they are those of the random intercept with the fewest levels, or
    else of such a random slope.
    """
    if groups is not None:
        grouping = Grouping.of([groups], train)
        grouping.require_several("groups=", "Leave the argument out.")
        return grouping
    random = [term for term in design.parsed.specials if term.group]
    intercepts = [term for term in random if term.intercept]
    groupings = (design.groupings[term.group] for term in intercepts or random)
    return min(groupings, key=lambda grouping: len(grouping.levels), default=None)
