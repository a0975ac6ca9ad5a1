"""A Dask table reduced, in one pass, to a small one that stands for it.

The small table holds every labeled row, a uniform sample of the others, a row for each level of
a factor, and each column's extremes. The sample is the rows with the smallest random keys, which
can be found for each partition and then merged.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe

from semireg._formula.columns import factorize, read_column
from semireg._formula.frame import ModelFrame, Totals, model_frame
from semireg._formula.notes import loss_note
from semireg._formula.reading import PLAIN, Reading, formula_columns
from semireg._formula.tables import as_frame, header_of
from semireg._utils.checks import require_count
from semireg._utils.exceptions import SizeLimitError
from semireg._utils.types import Bools, Floats

SAMPLE_ROWS, SAMPLE_CELLS, FEWEST_ROWS = 50_000, 300_000, 10_000
MOST_LABELS, LABEL_CELLS = 1_000_000, 20_000_000
MOST_LEVELS = 1000
FAN_IN = 8


class _Plan(NamedTuple):
    sides: list[list[str]]  # a row is labeled if it has every column of one side
    predictors: list[str]
    required: list[str]  # a row that lacks one of these is dropped
    groups: list[str]
    transformed: set[str]  # numeric columns may be factors too, as in C(x)
    sample_rows: int
    most_labels: int
    seed: int


class _Digest(NamedTuple):
    table: pd.DataFrame
    keys: Floats  # uniform on (0, 1), and -1 for a labeled row
    counts: Any  # of all rows, complete rows, labeled rows, then each required column's gaps


def read_frame(formula: str, data: Any, reading: Reading = PLAIN) -> ModelFrame:
    """Do what `model_frame` does, for any table, Dask's included."""
    if not is_dask_dataframe(data):
        return model_frame(formula, data, reading)
    reading = reading.with_names()
    weights, groups, missing = reading.weights, reading.groups, reading.missing
    header = header_of(data._meta)
    left, right = formula_columns(formula, header, reading)
    parsed = reading.parse(formula, header)
    names = [*left, *right, weights, groups]
    table = data[[name for name in data.columns if str(name) in names]]  # no others are read
    used = {name for e in parsed.operands for name in e.variables}
    filled = {name for e in parsed.predictors for name in e.variables if missing == "impute"}
    plan = _Plan(
        [list(parsed.response.variables)]
        if parsed.is_counts
        else [list(side.variables) for side in parsed.bounds if side.variables],
        [name for name in right if name in used],
        [name for name in right if name in used and name not in filled],
        [*parsed.group_columns, *([] if groups is None else [groups])],
        {name for e in parsed.predictors if e.column is None for name in e.variables},
        max(FEWEST_ROWS, min(SAMPLE_ROWS, SAMPLE_CELLS // len(table.columns))),
        min(MOST_LABELS, LABEL_CELLS // len(table.columns)),
        require_count("seed", reading.seed, 0),
    )
    digest = _reduce(table, plan)
    rows, complete, labels, *gaps = map(int, digest.counts)
    if complete < rows and (missing == "raise" or not complete):
        remedy = "pass missing='drop'" if complete else "leave out the emptiest columns"
        raise ValueError(
            f"The predictor {plan.required[np.argmax(gaps)]!r} is missing in {max(gaps):,} of the "
            f"{rows:,} rows. Fill the gaps, or {remedy}."
        )
    if rows and not labels:
        raise ValueError(
            f"There are no labeled rows: {parsed.response.name} is missing in all {complete:,} "
            "rows that have every predictor. A fit needs some rows with a known response."
        )
    if labels > plan.most_labels:
        raise SizeLimitError(
            f"data has {labels:,} labeled rows, and a fit holds its labels in one process, at most "
            f"{plan.most_labels:,} at this width. Fit to data.sample(frac="
            f"{0.9 * plan.most_labels / labels:.2g}), then call predict(data)."
        )
    counted = dict(zip(plan.required, gaps, strict=True))
    loss = loss_note(counted, rows - complete, rows, "rows", parsed.dotted, aloud=True)
    try:
        frame = model_frame(
            formula, _booleans(digest.table, formula), replace(reading, narrowed=True)
        )
    except ValueError as error:
        if " as text, such as " not in str(error):
            raise
        raise ValueError(
            f"{error} Dask itself turns a column of Python objects into text: give it a numeric "
            "or datetime dtype before it goes into Dask."
        ) from None
    frame = replace(frame, notes=(*filter(None, [loss]), *frame.notes))
    return standing_for(frame, Totals(rows, complete))


def _booleans(table: pd.DataFrame, formula: str) -> pd.DataFrame:
    """Undo Dask's turning booleans with gaps into text, unless the formula treats them as text."""
    if re.search(r"""['"](True|False)['"]""", formula):
        return table
    table = table.copy(deep=False)
    for name in map(str, table.select_dtypes("string").columns):
        values = table[name]
        if values.dropna().isin(("True", "False")).all():
            table[name] = (values == "True").astype("boolean").mask(values.isna())
    return table


def standing_for(frame: ModelFrame, totals: Totals) -> ModelFrame:
    """``frame`` as the gathered part of a table with these counts."""
    notes = frame.notes
    if len(frame.x) < totals.complete:
        labels = int((np.isfinite(frame.lower) | np.isfinite(frame.upper)).sum())
        notes += (
            f"A sample of {len(frame.x) - labels:,} stood for the {totals.complete - labels:,} "
            "unlabeled rows. The slopes and the other notes describe the labels and that sample.",
        )
    return replace(frame, totals=totals, notes=notes)


def _reduce(table: Any, plan: _Plan) -> _Digest:
    from dask import delayed

    parts = [delayed(_digest)(part, n, plan) for n, part in enumerate(table.to_delayed())]
    while len(parts) > 1:
        groups = (parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN))
        parts = [delayed(_merge)(group, plan) for group in groups]
    return parts[0].compute()


def _digest(part: pd.DataFrame, number: int, plan: _Plan) -> _Digest:
    part = as_frame(part).set_axis(header_of(part), axis=1)
    absent = [read_column(name, part[name]).missing for name in plan.required]
    gaps = np.array(absent, bool).reshape(len(absent), len(part))
    complete = gaps.sum(axis=0) == 0
    # The name sets this stream apart from the one that made a simulated table with the same seed.
    keys = np.random.default_rng([plan.seed, number, *b"semireg"]).random(len(part))
    keys[np.any([_known(part, side, len(plan.sides)) for side in plan.sides], axis=0)] = -1
    counts = np.r_[len(part), complete.sum(), (keys[complete] < 0).sum(), gaps.sum(axis=1)]
    if not complete.all():
        part, keys = part.loc[complete], keys[complete]
    return _thin(_Digest(part, keys, counts), plan)


def _known(part: pd.DataFrame, side: Sequence[str], sides: int) -> Bools:
    """Whether each row has one side of the response. An infinite end of an interval is unknown."""
    known = np.ones(len(part), bool)
    for column in (read_column(name, part[name]) for name in side):
        known &= ~column.missing
        if sides > 1 and column.variable.kind == "numeric":
            known &= np.isfinite(column.values)
    return known


def _merge(digests: Sequence[_Digest], plan: _Plan) -> _Digest:
    tables = [digest.table for digest in digests if len(digest.table)] or [digests[0].table]
    for name in tables[0].columns:
        if all(isinstance(table[name].dtype, pd.CategoricalDtype) for table in tables):
            levels = dict.fromkeys(v for table in tables for v in table[name].cat.categories)
            shared = pd.CategoricalDtype(list(levels), tables[0][name].cat.ordered)
            tables = [table.astype({name: shared}) for table in tables]
    keys = np.concatenate([digest.keys for digest in digests])
    return _thin(_Digest(pd.concat(tables), keys, sum(digest.counts for digest in digests)), plan)


def _thin(digest: _Digest, plan: _Plan) -> _Digest:
    table, keys, counts = digest
    if counts[2] > plan.most_labels or table.empty:
        return _Digest(table.iloc[:0].copy(), keys[:0].copy(), counts)
    last = min(counts[2] + plan.sample_rows, len(keys)) - 1
    keep = keys <= np.partition(keys, last)[last]
    for name in plan.predictors:
        column = read_column(name, table[name])
        is_number = column.variable.kind in ("numeric", "date")
        if is_number and not column.missing.all():
            for end in (np.nanmin(column.values), np.nanmax(column.values)):
                keep[np.argmax(column.values == end)] = True
        if name in plan.transformed or not is_number:
            codes, levels = pd.factorize(table[name])
            if len(levels) <= MOST_LEVELS:
                keep[pd.Series(keys).groupby(codes).idxmin()] = True
    for name in plan.groups:  # a row with no group is kept, so that it is refused as in pandas
        keep[np.flatnonzero(factorize(name, table[name])[0] < 0)[:1]] = True
    rows = np.flatnonzero(keep)
    return _Digest(table.take(rows), keys[rows], counts)
