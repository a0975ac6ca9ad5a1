"""A formula and a table, turned into the arrays that an estimator needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.aliasing import require_full_rank
from semireg._formula.columns import Column, group_key, read_column, read_group
from semireg._formula.design import Design, Seen, complete_rows
from semireg._formula.evaluate import TableRows
from semireg._formula.groups import Grouping
from semireg._formula.impute import Imputer
from semireg._formula.names import (
    require_bases,
)
from semireg._formula.notes import (
    column_notes,
    imputation_notes,
    level_notes,
    loss_note,
    require_known_unlabeled,
)
from semireg._formula.parser import Formula, require_text
from semireg._formula.reading import PLAIN, Reading, checked_operands
from semireg._formula.response import read_response, trials_of
from semireg._formula.syntax import Expression
from semireg._formula.tables import as_frame, header_of, index_advice, select, shifted_advice
from semireg._formula.text import misread, spelling_notes, twin_notes
from semireg._formula.wording import listing, rows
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
    frame = as_frame(data)
    return learn_frame(formula, reading.parse(formula, header_of(frame)), frame, reading)


def learn_frame(formula: str, parsed: Formula, frame: pd.DataFrame, reading: Reading) -> ModelFrame:
    """Do the work of `model_frame` for a formula that has been parsed."""
    header = header_of(frame)
    if frame.empty:
        raise ValueError(f"data is empty: it has {len(frame):,} rows and {len(header):,} columns.")
    screen, weights, groups = reading.screen, reading.weights, reading.groups
    missing, binary, classes = reading.missing, reading.binary, reading.classes
    try:
        sides, operands, options = checked_operands(formula, parsed, header, reading)
    except ValueError as error:
        named = [n for n in frame.index.names if isinstance(n, str) and repr(n) in str(error)]
        raise ValueError(f"{error}{index_advice(frame, named)}") from None
    for operand in operands if screen else ():
        require_bases(operand.expression, operand.functions)

    _, right = parsed.columns_in(header)
    require_memory(
        len(frame) * (len(header) + 4 * len(right) + 12),
        f"A table of {len(frame):,} rows by {len(header):,} columns",
        "Leave out the columns that the formula does not use, or pass a Dask DataFrame, whose "
        "unlabeled rows are sampled.",
        capped=False,
    )
    observed = columns = _read(frame, parsed, groups)
    if screen:
        known = np.any([~observed[name].missing for name in parsed.response.variables], axis=0)
        predictors = {name: observed[name] for e in parsed.predictors for name in e.variables}
        require_known_unlabeled(predictors, known, missing == "impute", parsed.dotted)
    imputer, imputed = None, {}
    if missing == "impute":
        names = sorted({name for e in parsed.predictors for name in e.variables})
        discrete = {expression.declared_factor for expression in parsed.predictors}
        imputer = Imputer({name: observed[name] for name in names}, frame.index, discrete)
        columns = imputer.fill(observed)
    needed = {name: columns[name] for name in right if columns[name].variable.kind != "group"}
    kept = _kept(needed, frame, missing)
    loss = _loss(parsed, observed, needed, kept, screen)
    train = TableRows(columns, frame.index, np.flatnonzero(kept))
    for name in right:
        if count := int(observed[name].missing[kept].sum()) * (columns[name] is not observed[name]):
            imputed[name] = count

    labels = TableRows(observed, frame.index, train.positions)  # no label rests on an imputed value
    lower, upper, trials = read_response(
        sides, labels, True, binary, parsed.is_counts, weights is not None, classes
    )
    labeled = np.isfinite(lower) | np.isfinite(upper)
    if not labeled.any():
        raise ValueError(
            f"There are no labeled rows: {parsed.response.name} is missing in all {len(train):,} "
            f"rows that have every predictor, of {len(frame):,} in data. A fit needs some rows "
            f"with a known response. {shifted_advice(frame)}".strip()
        )
    precision, trials_column = np.ones(len(train)), None
    if weights is not None:
        precision[labeled] = _weights(weights, frame, train.subset(labeled))
        if binary and trials is None and (lower[labeled] % 1).any():
            trials = trials_of(sides[0], lower, weights, precision, train)
            precision, trials_column = np.ones(len(train)), weights
    values = [operand.learn(train, screen) for operand in operands]
    seen = Seen.of(parsed, operands, train, imputer, binary, trials_column)
    design = Design(formula, parsed, header, sides, operands, options, seen, train)
    x = design.matrix(values, train)
    if screen:
        learned = dict(zip(parsed.operands, operands, strict=True))
        given = dict(zip(parsed.operands, values, strict=True))
        _require_moderate(x[:, : x.shape[1] - len(design.auxiliary)], design.columns)
        for term in design.model_terms:
            if term.role == "offset":
                _require_moderate(x[:, term.columns], [term.name])
        bounds = np.r_[lower, upper]
        _require_moderate(bounds[np.isfinite(bounds), None], [design.response])
        require_full_rank(parsed.linear, learned, given, labeled, design.has_intercept)
        if parsed.dispersion:
            require_full_rank(parsed.dispersion.linear, learned, given, labeled, True)
    notes = [*filter(None, [shifted_advice(frame), loss]), *column_notes(design, x)]
    notes += imputation_notes(imputed)
    for name in dict.fromkeys([*parsed.group_columns, *filter(None, [groups])]):
        notes += twin_notes(name, columns[group_key(name)].variable.categories)
    for operand, codes in zip(operands, values, strict=True):
        notes += level_notes(operand, codes, labeled)
    if classes:
        notes += spelling_notes(design.response, sides[0].levels or ())
    if classes == "unordered" and labeled.all() and -1 in (sides[0].levels or ()):
        notes.append(
            f"-1 counts as a class of {design.response}. If it marks unlabeled rows, as in "
            "scikit-learn, make it NaN."
        )
    if classes and (unused := sides[0].unused):
        notes.append(
            f"No label of {design.response} is {listing(unused, 5)}, so the fit leaves out "
            f"{'those classes' if unused[1:] else 'that class'}."
        )
    if trials is not None and (empty := trials == 0).any():
        notes.append(
            f"{design.response} has no trials, and so no label, in {train.describe(empty)}."
        )
    grouping = _grouping(design, groups, train)
    private = frame.copy()
    private.columns = pd.Index(header)
    return ModelFrame(
        design,
        private,
        kept,
        x,
        lower,
        upper,
        precision,
        tuple(dict.fromkeys(notes)),
        trials=None if trials is None else np.where(labeled, trials, 1.0),
        groups=grouping.codes(train) if grouping else None,
        group_name=grouping.name if grouping else None,
        imputed=imputed,
    )


def _read(frame: pd.DataFrame, parsed: Formula, groups: str | None) -> dict[str, Column]:
    """Every column in use. One that names groups is also kept under its `group_key`."""
    expressions = [*parsed.bounds, *parsed.operands]
    factors = _declared_only(expressions)
    raw = select(frame, dict.fromkeys(name for e in expressions for name in e.variables))
    columns = {name: read_column(name, raw[name], name in factors) for name in raw}
    grouped = [*parsed.group_columns, *([] if groups is None else [groups])]
    for name, values in select(frame, grouped).items():
        columns[group_key(name)] = read_group(name, values)
        columns.setdefault(name, columns[group_key(name)])
    return columns


def _grouping(design: Design, groups: str | None, train: TableRows) -> Grouping | None:
    if groups is not None:
        grouping = Grouping.of([groups], train)
        grouping.require_several("groups=", "Leave the argument out.")
        return grouping
    random = [term for term in design.parsed.specials if term.group]
    intercepts = [term for term in random if term.intercept]
    found = (design.groupings[term.group] for term in intercepts or random)
    return min(found, key=lambda grouping: len(grouping.levels), default=None)


def _declared_only(expressions: Sequence[Expression]) -> set[str | None]:
    """Columns used only as ``C(column)``, whose values can serve as levels just as they are."""
    others = {name for e in expressions for name in e.variables if name != e.declared_factor}
    return {e.declared_factor for e in expressions} - others


def _require_moderate(x: Floats, names: Sequence[str]) -> None:
    """Refuse a column whose sum of squares would overflow or vanish."""
    if not x.size:
        return
    for name, low, high in zip(names, x.min(axis=0), x.max(axis=0), strict=False):
        size = max(-low, high)
        if size > LARGEST / np.sqrt(len(x)) or 0 < high - low < 1 / LARGEST:
            raise ValueError(
                f"{name!r} runs from {low:.3g} to {high:.3g}, which is too "
                f"{'large' if size > 1 else 'small'} to square. Change its units or take its "
                "logarithm, or set a value that stands for 'missing' to NaN."
            )


def _loss(
    parsed: Formula,
    observed: Mapping[str, Column],
    needed: Mapping[str, Column],
    kept: Bools,
    aloud: bool,
) -> str:
    """A note if gaps cost many of the rows, or else many of the labels."""
    if kept.all():
        return ""
    known = [~observed[name].missing for name in parsed.response.variables]
    for what, among in ("rows", np.ones_like(kept)), ("labeled rows", np.any(known, axis=0)):
        gaps = {name: int(column.missing[among].sum()) for name, column in needed.items()}
        lost, total = int((among & ~kept).sum()), int(among.sum())
        if note := loss_note(gaps, lost, total, what, parsed.dotted, aloud):
            return note
    return ""


def _kept(columns: Mapping[str, Column], frame: pd.DataFrame, missing: str) -> Bools:
    index = frame.index
    kept = complete_rows(columns, index)
    if kept.all() or (missing != "raise" and kept.any()):
        return kept
    worst = sorted(columns.values(), key=lambda column: -column.missing.sum())[:3]
    gaps = "; ".join(
        f"{column.variable.name!r} is missing in {rows(index, column.missing)}"
        for column in worst
        if column.missing.any()
    )
    if kept.any():
        raise ValueError(f"The predictor {gaps}. Fill the gaps, or pass missing='drop'.")
    raise ValueError(
        f"None of the {len(index):,} rows has every predictor: {gaps}. Leave out the emptiest "
        f"columns, or fill their gaps. {shifted_advice(frame)}".strip()
    )


def _weights(name: str, frame: pd.DataFrame, labeled: TableRows) -> Floats:
    raw = select(frame, [name])[name].iloc[labeled.positions]
    column = read_column(name, raw)
    if column.variable.kind not in ("numeric", "boolean"):
        reason = misread(name, raw[~column.missing])
        raise ValueError(f"The weights in column {name!r} must be numbers. {reason}".strip())
    values = np.where(column.missing, np.nan, column.values)
    if (bad := ~(np.isfinite(values) & (values > 0))).any():
        raise ValueError(
            f"The weights in column {name!r} must be positive and finite on labeled rows, but "
            f"are not in {labeled.describe(bad)} ({values[bad][0]:g}). To ignore a label, set "
            "the response to NaN."
        )
    return values


def weights_in(newdata: Any, name: str) -> Floats:
    """The weight of each new row; NaN where it has none, or if the table lacks the column."""
    frame = as_frame(newdata, "newdata")
    if name not in header_of(frame, "newdata"):
        return np.full(len(frame), np.nan)
    raw = select(frame, [name], "newdata")[name]
    present = np.flatnonzero(~read_column(name, raw).missing)
    weights = np.full(len(frame), np.nan)
    if len(present):
        weights[present] = _weights(name, frame, TableRows({}, frame.index, present))
    return weights
