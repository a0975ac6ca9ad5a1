"""A design as plain values and arrays, from which it is rebuilt without its training rows.

The keys are part of the saved format. A state reveals the names of the columns in use, all levels
and group keys with the combinations that occur, the least and greatest label, and what transforms
learned: means, SDs and knots, which may be values of single rows. After ``missing="impute"`` it
also has the predictors' ranges, means and covariances, and their levels in order of frequency.
"""

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula.columns import Variable, group_key
from semireg._formula.design import Design, Seen
from semireg._formula.evaluate import Operand
from semireg._formula.groups import Grouping
from semireg._formula.impute import Imputer
from semireg._formula.names import resolve
from semireg._formula.parser import parse_formula
from semireg._formula.safety import require_allowed
from semireg._formula.syntax import Expression, product_text
from semireg._formula.transforms import FixedContrast

_ATTRIBUTES = {  # of the built-in transforms, by their saved keys
    "center": "shift",
    "scale": "unit",
    "recurrence_centers": "centres",
    "recurrence_norms": "norms",
    "knots": "_all_knots",
    "degree": "_degree",
    "constraints": "_constraints",
    "cyclic": "_cyclic",
    "spline": "_name",
}
_KEYS = {attribute: key for key, attribute in _ATTRIBUTES.items()}


def design_state(design: Design) -> dict[str, Any]:
    """All that `restore_design` needs, apart from the caller's own ``design.functions``."""
    parsed, seen = design.parsed, design.seen
    used = {*design.response_variables, *design.variables}
    read = [name for name in design.header if name in used]
    terms = [str(int(parsed.intercept)), *map(product_text, parsed.written)]
    further = map(product_text, parsed.further)
    return {
        "formula": design.formula,
        "expanded": f"{parsed.response.source} ~ {' + '.join(terms)}",
        "implied_groups": [term.variables[0] for (term,) in parsed.implied],
        "dispersion": parsed.dispersion and f"~ {' + '.join(['1', *further])}",
        "binomial": seen.binary,
        "trials": seen.trials,
        "spans": dict(seen.spans),
        "columns": list(design.columns),
        "header": read,
        "variables": {
            name: _variable_state(seen.variables[name]) | {"occurring": _packed(seen.levels[name])}
            if name in seen.levels
            else _variable_state(seen.variables[name])
            for name in read
            if name not in design.group_variables
        },
        "group_keys": {
            name: _variable_state(seen.variables[group_key(name)]) for name in parsed.group_columns
        },
        "groups": [{"columns": list(k), "cells": one.cells} for k, one in seen.groupings.items()],
        "response": list(map(_operand_state, design.sides)),
        "response_range": seen.response_range,
        "operands": list(map(_operand_state, design.operands)),
        "imputer": seen.imputer and seen.imputer.state(),
    }


def restore_design(state: Mapping[str, Any], namespace: Mapping[str, Any]) -> Design:
    """The formula is not trusted: it must pass the allow-list, and sees only ``namespace``."""
    formula, header = state["formula"], state["header"]
    parsed = parse_formula(state["expanded"], header, namespace=namespace)
    parsed = parsed.with_dispersion(state["dispersion"], header, (), namespace)
    for name in state["implied_groups"]:
        parsed = parsed.with_random_intercept(name)

    def operands(expressions: Sequence[Expression], states: Sequence[Any]) -> list[Operand]:
        found = []
        for expression, own in zip(expressions, states, strict=True):
            require_allowed(expression, namespace)
            operand = Operand(expression, resolve(expression, namespace, header, formula))
            found.append(operand if own is None else _learned(operand, own))
        return found

    design = Design(
        formula,
        parsed,
        header,
        operands(parsed.bounds, state["response"]),
        operands(parsed.operands, state["operands"]),
        operands(parsed.options, [None] * len(parsed.options)),
        _seen(state),
    )
    if list(design.columns) != state["columns"]:
        raise ValueError(
            f"The saved formula {formula!r} now gives other columns than when it was saved. Pass "
            "the same `functions` that the fit was made with."
        )
    return design


def _seen(state: Mapping[str, Any]) -> Seen:
    own = state["variables"]
    variables = {name: _variable(name, one) for name, one in own.items()}
    levels = {name: _unpacked(one["occurring"]) for name, one in own.items() if "occurring" in one}
    keys = {name: _variable(name, one) for name, one in state["group_keys"].items()}
    groupings = {}
    for group in state["groups"]:
        columns, cells = tuple(group["columns"]), group["cells"]
        groupings[columns] = Grouping([keys[name] for name in columns], cells)
        for name, codes in zip(columns, cells.T, strict=True):
            if name not in own:
                levels[name] = [keys[name].categories[code] for code in np.unique(codes).tolist()]
    variables = keys | variables | {group_key(name): one for name, one in keys.items()}
    imputer = state["imputer"] and Imputer.restored(state["imputer"])
    extent, binary, trials = state["response_range"], state["binomial"], state["trials"]
    return Seen(
        variables, levels, groupings, extent, imputer, binary, trials, state.get("spans", {})
    )


def _variable_state(variable: Variable) -> dict[str, Any]:
    return {
        "kind": variable.kind,
        "categories": _packed(variable.categories),
        "ordered": variable.ordered,
        "zones": list(map(_zone_state, variable.zones)),
    }


def _variable(name: str, state: Mapping[str, Any]) -> Variable:
    categories, zones = tuple(_unpacked(state["categories"])), tuple(map(_zone, state["zones"]))
    return Variable(name, state["kind"], categories, state["ordered"], zones)


def _zone_state(zone: dt.tzinfo) -> str | float:
    """A fixed offset in seconds, or the zone's name, which dateutil keeps only as a file's."""
    if (offset := zone.utcoffset(None)) is not None:
        return offset.total_seconds()
    return str(getattr(zone, "_filename", zone)).rpartition("zoneinfo/")[2]


def _zone(state: str | float) -> Any:
    if isinstance(state, str):
        return pd.DatetimeTZDtype(tz=state).tz
    return dt.timezone(dt.timedelta(seconds=state))


def _operand_state(operand: Operand) -> dict[str, Any]:
    contrast = operand.fixed_contrast()
    return {
        "levels": None if operand.levels is None else _packed(operand.levels),
        "contrast": contrast and {"reduced": contrast.reduced, "full": contrast.full},
        "width": operand.width,
        "transforms": [
            {_KEYS[name]: value for name, value in one.items()}
            if one.keys() <= _KEYS.keys()
            else {"attributes": one}  # of the caller's own stateful transform
            for one in operand.states
        ],
    }


def _learned(operand: Operand, state: Mapping[str, Any]) -> Operand:
    levels, contrast = state["levels"], state["contrast"]
    return replace(
        operand,
        levels=None if levels is None else tuple(_unpacked(levels)),
        contrast=contrast and FixedContrast(contrast["reduced"], contrast["full"]),
        width=state["width"],
        states=[
            one.get("attributes") or {_ATTRIBUTES[key]: value for key, value in one.items()}
            for one in state["transforms"]
        ],
    )


def _packed(levels: Sequence[Any]) -> Any:
    """Whole numbers as an array, since there may be very many."""
    is_whole = all(type(level) is int and abs(level) < 2**63 for level in levels)
    return np.array(levels, np.int64) if levels and is_whole else list(levels)


def _unpacked(levels: Any) -> list[Any]:
    return levels.tolist() if isinstance(levels, np.ndarray) else levels
