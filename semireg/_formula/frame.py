"""A formula and a table, turned into the arrays that an estimator needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.aliasing import require_full_rank
from semireg._formula.columns import Column, group_key, read_column, read_group
from semireg._formula.design import Design, Seen, complete_rows, variables_of
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.groups import Grouping
from semireg._formula.impute import Imputer
from semireg._formula.names import (
    Functions,
    caller_namespace,
    require_bases,
    require_column,
    resolve,
)
from semireg._formula.notes import (
    column_notes,
    imputation_notes,
    level_notes,
    loss_note,
    require_known_unlabeled,
)
from semireg._formula.parser import Formula, parse_formula
from semireg._formula.released import LEARNERS, PLAIN_CALLS, respelt
from semireg._formula.response import read_response, trials_of
from semireg._formula.safety import require_allowed
from semireg._formula.syntax import Expression
from semireg._formula.tables import as_frame, header_of, index_advice, select, shifted_advice
from semireg._formula.text import misread, spelling_notes, twin_notes
from semireg._formula.wording import listing, no_column, rows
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


def model_frame(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    missing: str = "drop",
    namespace: Mapping[str, Any] | None = None,
    trusted: bool = True,
    narrowed: bool = False,
    binary: bool = False,
    classes: str = "",
    dispersion: str | None = None,
    groups: str | None = None,
    random_groups: bool = False,
    released: bool = True,
) -> ModelFrame:
    """Learn a design from labeled and unlabeled rows together.

    ``trusted=False`` is for a formula from a file: it must pass an allow-list, and it sees no
    name of the caller's that is not in ``namespace``. ``narrowed`` says that ``data`` was cut
    down to the columns in use, so the ``id`` of ``y ~ . - id`` is absent and not misspelt. That
    is implied for a formula from a file, and when ``namespace`` is a design's ``functions``.
    Both rebuild a design that was once accepted, so they also skip the checks for likely mistakes.
    ``released`` says that the file has format 1 or 2, whose formulas keep the meaning they had.

    ``binary`` and ``classes`` are as in `read_response`, and ``dispersion`` is the formula of a
    second linear predictor.

    ``groups`` names the column that marks dependent rows, and ``random_groups`` gives it a random
    intercept. Without ``groups``, the groups are those of the random intercept with the fewest
    levels, or else of such a random slope.
    """
    require_missing(missing)
    if namespace is None:
        namespace = caller_namespace() if trusted else {}
    frame = as_frame(data) if isinstance(formula, str) else pd.DataFrame()
    header = header_of(frame)
    is_old = released and not trusted and isinstance(formula, str)
    text = respelt(formula, header, namespace) if is_old else formula
    functions = {**PLAIN_CALLS, **namespace} if is_old else namespace
    parsed = parse_with(text, header, weights, groups, functions, dispersion)
    if frame.empty:
        raise ValueError(f"data is empty: it has {len(frame):,} rows and {len(header):,} columns.")
    if not trusted:
        for expression in (*parsed.bounds, *parsed.operands, *parsed.options):
            require_allowed(expression, namespace)
    screen = trusted and not isinstance(namespace, Functions)
    if groups is not None and random_groups:
        parsed = parsed.with_random_intercept(groups)
    try:
        _require_named(header, weights=weights, groups=groups)
        sides, operands, options = _operands(
            parsed, header, namespace, formula, narrowed or not screen
        )
    except ValueError as error:
        named = [n for n in frame.index.names if isinstance(n, str) and repr(n) in str(error)]
        raise ValueError(f"{error}{index_advice(frame, named)}") from None
    for operand in (*sides, *operands) if is_old else ():
        operand.learners = LEARNERS
    for operand in operands if screen else ():
        require_bases(operand.expression, operand.functions)

    _, right = variables_of(parsed, header)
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


def formula_columns(
    formula: str,
    columns: Sequence[str],
    weights: str | None = None,
    namespace: Mapping[str, Any] | None = None,
    groups: str | None = None,
    dispersion: str | None = None,
) -> tuple[list[str], list[str]]:
    """The response columns and the predictor columns that a formula reads, without any data."""
    header = [str(name) for name in columns]
    namespace = caller_namespace() if namespace is None else namespace
    parsed = parse_with(formula, header, weights, groups, namespace, dispersion)
    _require_named(header, weights=weights, groups=groups)
    _operands(parsed, header, namespace, formula, narrowed=False)
    return variables_of(parsed, header)


def require_missing(missing: Any) -> None:
    if not isinstance(missing, str) or missing not in ("impute", "drop", "raise"):
        raise ValueError(f"missing must be 'impute', 'drop' or 'raise', not {missing!r}.")


def parse_with(
    formula: str,
    header: Sequence[str],
    weights: Any,
    groups: Any,
    namespace: Mapping[str, Any],
    dispersion: str | None = None,
) -> Formula:
    """Parse a formula whose dot leaves out the columns of weights and of groups."""
    for argument, name in ("weights", weights), ("groups", groups):
        if name is not None and not isinstance(name, str):
            raise TypeError(
                f"{argument} must be the name of a column, not {type(name).__name__}. Add the "
                f"{argument} to data and pass that column's name."
            )
    parsed = parse_formula(formula, header, (weights, groups), namespace)
    return parsed.with_dispersion(dispersion, header, (weights, groups), namespace)


def _require_named(header: Sequence[str], **arguments: str | None) -> None:
    for argument, name in arguments.items():
        if name is not None and name not in header:
            raise ValueError(
                f"{argument} must name a column. {no_column(name, header, spell=repr)}"
            )


def _operands(
    parsed: Formula,
    header: Sequence[str],
    namespace: Mapping[str, Any],
    formula: str,
    narrowed: bool,
) -> tuple[list[Operand], list[Operand], list[Operand]]:
    """The operands of each side and the options, once every name in them is accounted for."""
    known = set(header)

    def operand(expression: Expression, needs_column: bool = True) -> Operand:
        for name in expression.variables:
            if name not in known:
                raise ValueError(no_column(name, header))
        functions = resolve(expression, namespace, header, formula)
        if needs_column:
            require_column(expression, header, formula)
        return Operand(expression, functions)

    sides = [operand(expression, needs_column=False) for expression in parsed.bounds]
    require_column(parsed.response, header, formula)
    operands = [operand(expression) for expression in parsed.operands]
    options = [operand(expression, needs_column=False) for expression in parsed.options]
    for expression in (
        *map(Expression.for_column, parsed.group_columns),
        *(() if narrowed else parsed.removed),
    ):
        operand(expression)
    is_offset = [term.role == "offset" for term in parsed.specials if not term.predictor]
    if not parsed.intercept and parsed.written and sum(is_offset) == len(parsed.written):
        raise ValueError(f"The formula {formula!r} has nothing to estimate. Keep its intercept.")
    if not parsed.written and not parsed.is_mean:
        raise ValueError(f"The formula {formula!r} has no predictors. Name one after the ~.")
    left, right = variables_of(parsed, header)
    if set(left) <= set(right):
        raise ValueError(
            f"The response {left[0]!r} is also on the right side of the formula, where the "
            "unlabeled rows would lack it. Remove it from the predictors."
        )
    return sides, operands, options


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
