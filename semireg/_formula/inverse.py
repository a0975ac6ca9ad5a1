"""The way back from a transformed response, such as ``log(y)``, to the scale of its column.

The transform is only ever evaluated, so the caller's own functions are inverted as well. It is
tabulated over the widest stretch around the labels on which it is monotone, and each value is
then found by a root search between two entries of that table.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize.elementwise import find_root

from semireg._formula.columns import Column, Variable
from semireg._formula.evaluate import Operand, TableRows
from semireg._utils.types import Floats

POINTS = 65  # in each stretch of the table
ZOOMS = 12  # each finds the ends of the domain 32 times more closely
LARGEST = 1e300  # a domain that reaches this far counts as unbounded


def inverse_of(
    sides: Sequence[Operand], extent: tuple[float, float] | None
) -> Callable[[Any], Floats] | None:
    """The inverse that the sides share. ``extent`` is the range of their raw, numeric values."""
    sides = [side for side in sides if side.expression.variables]
    if all(side.expression.column for side in sides):
        return _identity
    if extent is None or any(len(side.expression.variables) > 1 for side in sides):
        return None
    low, high = extent
    inside = np.linspace(low, high if high > low else low + 1e-6 * (abs(low) or 1), POINTS)
    first, *others = (_evaluate(side, inside) for side in sides)
    steps = np.diff(first) if np.isfinite(first).all() else np.zeros(1)
    if not ((steps > 0).all() or (steps < 0).all()):
        return None
    if not all(np.allclose(first, other, rtol=1e-12, atol=0) for other in others):
        return None
    return _Inverse(sides[0], inside, np.sign(steps[0]))


def _identity(values: Any) -> Floats:
    return np.asarray(values, dtype=float)


def _evaluate(side: Operand, y: Floats) -> Floats:
    """The transform at ``y``, with NaN wherever it raises or gives no number."""
    (name,) = side.expression.variables
    column = Column(Variable(name, "numeric"), y, np.zeros(len(y), bool))
    try:
        with warnings.catch_warnings(action="ignore"):
            result = side.run(TableRows({name: column}, pd.RangeIndex(len(y)), np.arange(len(y))))
        return np.asarray(result, dtype=float).reshape(len(y))
    except (TypeError, ValueError):
        if len(y) < 2:
            return np.full(len(y), np.nan)
        return np.concatenate([_evaluate(side, half) for half in np.array_split(y, 2)])


class _Inverse:
    """A value that the transform never takes maps to the nearer end of its domain."""

    def __init__(self, side: Operand, inside: Floats, sign: float) -> None:
        self._side, self._sign = side, sign
        far = np.r_[np.geomspace(1 / LARGEST, LARGEST, POINTS), np.geomspace(1e-9, 1e9, POINTS)]
        near = (inside[-1] - inside[0]) * np.geomspace(1e-2, 1e2, POINTS)
        outside = np.r_[0, far, -far, inside[0] - near, inside[-1] + near]
        y = np.union1d(inside, outside[(outside < inside[0]) | (outside > inside[-1])])
        for _ in range(ZOOMS):
            z = self._rising(y)
            with np.errstate(invalid="ignore", over="ignore"):
                breaks = np.flatnonzero(~(np.isfinite(np.diff(z)) & (np.diff(z) >= 0)))
            middle = np.searchsorted(y, inside[POINTS // 2])
            start = breaks[breaks < middle].max(initial=-1) + 1
            stop = breaks[breaks >= middle].min(initial=len(y) - 1) + 1
            self._y, self._z = y[start:stop], z[start:stop]
            edges = [(start - 1, start + 1)] * bool(start) + [(stop - 2, stop)] * bool(
                stop < len(y)
            )
            y = np.unique(np.r_[self._y, *(np.linspace(y[a], y[b], POINTS) for a, b in edges)])

    def _rising(self, y: Floats) -> Floats:
        return self._sign * _evaluate(self._side, y.ravel()).reshape(y.shape)

    def __call__(self, values: Any) -> Floats:
        z = self._sign * np.asarray(values, dtype=float)
        ends = self._y[[0, -1]]
        ends = np.where(np.abs(ends) < LARGEST, ends, np.copysign(np.inf, ends))
        y = np.where(z <= self._z[0], ends[0], np.where(z > self._z[-1], ends[1], np.nan))
        if (within := (z > self._z[0]) & (z <= self._z[-1])).any():
            above = np.searchsorted(self._z, z[within])
            bracket = self._y[above - 1], self._y[above]
            with np.errstate(all="ignore"):
                found = find_root(lambda y, z: self._rising(y) - z, bracket, args=(z[within],))
            y[within] = found.x
        return y
