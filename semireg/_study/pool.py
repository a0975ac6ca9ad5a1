"""The rows among which labels are chosen: a table in memory, or a random part of a Dask table."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe

from semireg._core.predictors import Predictors
from semireg._formula import (
    STAND_IN,
    Design,
    Reading,
    as_frame,
    caller_namespace,
    formula_columns,
    model_frame,
)
from semireg._formula.columns import read_column
from semireg._model.call import Options
from semireg._model.frames import sample_of
from semireg._model.model import Model
from semireg._study.table import Part, Table, column_of
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats, Ints

POOL_ROWS = 20_000  # of a Dask table, and at least ten for each that is to be chosen
FEWEST_UNITS = 20  # of each stratum of a Dask table, on average
SIDES = re.compile(r"((?:`[^`]*`|[^~`])*)~(.*)", re.DOTALL)
NAMES = re.compile(r"`([^`]*)`|([\w.]+)(?![\w.]|\s*\()")  # those of functions are passed over


class Wanted(NamedTuple):
    """The rows that a call of `suggest_labels` asks for."""

    k: int
    goal: str
    strata: str | None
    groups: str | None
    seed: int


class Pool(NamedTuple):
    """Arrays cover the rows that have every predictor."""

    data: pd.DataFrame
    kept: Ints
    x: Floats
    is_labeled: Bools
    chances: Floats  # that each row had of being in the pool
    predictors: Predictors
    design: Design


def _keep(
    request: Wanted, fractions: Any, is_labeled: Callable, part: pd.DataFrame, number: int
) -> tuple[pd.DataFrame, Floats]:
    part = as_frame(part)
    keys = np.random.default_rng([request.seed, number, *b"pool"]).random(len(part))
    if request.groups is not None:  # a group's key is the same in every partition
        names = f"{request.seed} " + column_of(part, request.groups, "groups").astype(str)
        keys = pd.util.hash_pandas_object(names, index=False).to_numpy() / 2.0**64
    chances = np.full(len(part), fractions.iloc[0])
    if request.strata is not None:
        strata = column_of(part, request.strata, "strata").astype(object)
        chances = strata.map(fractions).fillna(1).to_numpy(float)
    keep = (keys < chances) | is_labeled(part)
    return part[keep], chances[keep]


def _thinned(table: Any, request: Wanted, is_labeled: Callable) -> tuple[pd.DataFrame, Floats]:
    """The labeled rows and a random part of the others, with all their columns."""
    if not is_dask_dataframe(table):
        return as_frame(table), np.ones(len(as_frame(table)))
    from dask import compute, delayed

    named = {"strata": request.strata, "groups": request.groups}
    empty = table._meta  # noqa: SLF001 (Dask documents this name)
    keys = [column_of(empty, name, what).name for what, name in named.items() if name is not None]
    sizes = table.groupby(keys, observed=True).size().compute() if keys else pd.Series([len(table)])
    rows, units = sizes.sum(), sizes if request.groups is None else sizes.clip(upper=1)
    units = pd.Series([units.sum()]) if request.strata is None else units.groupby(level=0).sum()
    common = max(POOL_ROWS / max(rows, 1), 10 * request.k / max(units.sum(), 1))
    work = partial(_keep, request, (FEWEST_UNITS / units).clip(min(common, 1), 1), is_labeled)
    parts = compute(*(delayed(work)(part, n) for n, part in enumerate(table.to_delayed())))
    return pd.concat([part for part, _ in parts]), np.concatenate([own for _, own in parts])


def _has_any(names: list[str], data: pd.DataFrame) -> Bools:
    known = [~read_column(name, column_of(data, name, "formula")).missing for name in names]
    return np.logical_or.reduce([np.zeros(len(data), bool), *known])


def formula_pool(formula: str, table: Any, request: Wanted, missing: str) -> Pool:
    """The response may be absent from the formula, or from the table, or have some labels."""
    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be a string such as '~ x1 + x2', not {type(formula).__name__}. The "
            "formula comes first and the data second."
        )
    if not (sides := SIDES.fullmatch(formula)):
        raise ValueError(f"A formula has a ~, as in '~ x1 + x2', but got {formula!r}.")
    table = table if is_dask_dataframe(table) else as_frame(table)
    namespace, header, left = caller_namespace(), list(map(str, table.columns)), []
    named = {quoted or plain for quoted, plain in NAMES.findall(sides[1])}
    reading = Reading(groups=request.groups, missing=missing, namespace=namespace)
    if named & {*header}:
        left = formula_columns(formula, header, reading)[0]
    data, chances = _thinned(table, request, partial(_has_any, left))
    others = data.loc[:, [name not in left for name in header]]
    if not len(data):
        raise ValueError("data is empty, so it has no rows to offer.")
    try:
        frame = model_frame(
            f"{STAND_IN} ~{sides[2]}",
            others.copy().assign(**{STAND_IN: np.arange(len(data), dtype=float)}),
            replace(reading, narrowed=bool(left)),
        )
    except ValueError as error:
        raise ValueError(str(error).replace(f"{STAND_IN} ~", f"{sides[1]}~")) from None
    folded = {name.casefold() for name in named}
    if not left and (near := [name for name in header if name.strip().casefold() in folded]):
        warn(
            f"The response {sides[1].strip()} is not in data, so no row counts as labeled. Did you "
            f"mean {near[0]!r}?"
        )
    kept, predictors = np.flatnonzero(frame.kept), sample_of(frame, Options()).predictors
    is_labeled = _has_any(left, data)[kept]
    return Pool(data, kept, predictors.x, is_labeled, chances[kept], predictors, frame.design)


def fit_pool(model: Model, lazy: Any, request: Wanted) -> Pool:
    design = model.frame.design
    part, chances = Table(model).held, np.ones(len(model.frame.data))
    if lazy is not None:
        data, chances = _thinned(lazy, request, partial(_has_any, [*design.response_variables]))
        part = Part.of(model, data)
    rows = part.data, part.kept, part.x, part.is_labeled
    return Pool(*rows, chances[part.kept], model.sample.predictors, design)
