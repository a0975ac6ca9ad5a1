"""The left side of a formula, as a lower and an upper bound for each row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from semireg._formula.columns import require_finite
from semireg._formula.evaluate import Operand, Rows
from semireg._formula.text import misread
from semireg._formula.transforms import Declared
from semireg._formula.wording import listing
from semireg._types import Floats


def response_bounds(sides: Sequence[Operand], data: Rows, learn: bool) -> tuple[Floats, Floats]:
    """Equal bounds for an exact label, and an infinite one wherever a side is unknown."""
    if len(sides) == 1:
        lower = _side(sides[0], data, learn, None)
        unlabeled = np.isnan(lower)
        return np.where(unlabeled, -np.inf, lower), np.where(unlabeled, np.inf, lower)
    lower, upper = _side(sides[0], data, learn, -np.inf), _side(sides[1], data, learn, np.inf)
    names = [side.expression.name for side in sides]
    if any(side.states for side in sides):
        raise ValueError(
            f"interval({', '.join(names)}) would put its two sides on different scales. "
            "Use a fixed transform, such as log(), on both."
        )
    if (bad := lower > upper).any():
        raise ValueError(
            f"The lower bound {names[0]} is above the upper bound {names[1]} in "
            f"{data.describe(bad)} ({lower[bad][0]:g} > {upper[bad][0]:g}). Correct or swap them."
        )
    return lower, upper


def _side(side: Operand, data: Rows, learn: bool, open_end: float | None) -> Floats:
    """Which rows have a value is read from the raw columns, so no transform can change it."""
    present = np.ones(len(data), dtype=bool)
    for name in side.expression.variables:
        column = data.columns[name]
        present &= ~column.missing[data.positions]
        if open_end is None:
            used = np.zeros(len(data.labels), dtype=bool)
            used[data.positions] = True
            require_finite(column, used, data.labels)
        elif column.variable.kind == "numeric":
            present &= np.isfinite(data[name])
    bound = np.full(len(data), np.nan if open_end is None else open_end)
    if present.any():
        known = data.subset(present)
        values = _numbers(side, known, learn)
        if (bad := ~np.isfinite(values) & (values != bound[0])).any():
            raise ValueError(side.undefined(bad, known))
        bound[present] = values
    return bound


def _numbers(side: Operand, data: Rows, learn: bool) -> Floats:
    name, result = side.expression.name, side.run(data, learn)
    if isinstance(result, Declared) or result.dtype.kind == "O":
        values = pd.Series(result.data if isinstance(result, Declared) else result)
        distinct = values.drop_duplicates().tolist()
        is_text = not isinstance(result, Declared) and values.dtype != "category"
        raise ValueError(
            (is_text and misread(name, distinct))
            or f"The response {name!r} must be numeric, but it holds the categories "
            f"{listing(distinct, 5)}. Convert it to numbers, or model the share of one value, as "
            f"in I({side.expression.source} == {distinct[0]!r})."
        )
    if result.size != len(data):
        raise ValueError(f"A model has one response, but {name} has {result.shape[1]} columns.")
    return result.astype(float).ravel()
