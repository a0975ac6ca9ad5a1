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
UNBOUNDED = 1e300  # a domain that reaches this far counts as unbounded

Extent = tuple[float, float]


def monotone_extent(sides: Sequence[Operand], data: TableRows) -> Extent | None:
    """Find a stretch on which a transformed response is known to be invertible, if there is one.

    The transform must be monotone over the range of the labels. Only a middle part of that range
    is kept, with round ends, since a fit that is saved without its data must hold no label.
    """
    sides = [side for side in sides if side.expression.variables]
    names = [name for side in sides for name in side.expression.variables]
    if all(side.expression.column for side in sides) or len(names) > len(sides):
        return None
    if any(data.columns[name].variable.kind != "numeric" for name in names):
        return None
    values = np.concatenate([data[name] for name in names])
    values = values[np.isfinite(values)]
    if not len(values) or not _direction(sides, (values.min(), values.max())):
        return None
    low, high = values.min(), values.max()
    if low == high:
        return low, high
    unit = 2.0 ** np.floor(np.log2((high - low) / 4))
    return unit * (np.floor(low / unit) + 1), unit * (np.ceil(high / unit) - 1)


def inverse_of(sides: Sequence[Operand], extent: Extent | None) -> Callable[[Any], Floats] | None:
    """Make the inverse that the sides share, starting from their `monotone_extent`."""
    sides = [side for side in sides if side.expression.variables]
    if all(side.expression.column for side in sides):
        return _identity
    if extent is None or any(len(side.expression.variables) > 1 for side in sides):
        return None
    direction = _direction(sides, extent)
    return _Inverse(sides[0], _grid(extent), direction) if direction else None


def _grid(extent: Extent) -> Floats:
    low, high = extent
    return np.linspace(low, high if high > low else low + 1e-6 * (abs(low) or 1), POINTS)


def _direction(sides: Sequence[Operand], extent: Extent) -> float:
    """Return 1 if the sides share a transform that rises there, -1 if it falls, and else 0."""
    first, *others = (_evaluate(side, _grid(extent)) for side in sides)
    if not np.isfinite(first).all():
        return 0
    if not all(np.allclose(first, other, rtol=1e-12, atol=0) for other in others):
        return 0
    signs = np.unique(np.sign(np.diff(first)))
    return signs[0] if len(signs) == 1 else 0


def _identity(values: Any) -> Floats:
    return np.asarray(values, dtype=float)


def _evaluate(side: Operand, y: Floats) -> Floats:
    """Compute the transform at ``y``, with NaN wherever it raises or gives no number."""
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

    def __init__(self, side: Operand, inside: Floats, direction: float) -> None:
        self._side = side
        self._direction = direction
        far = np.r_[np.geomspace(1 / UNBOUNDED, UNBOUNDED, POINTS), np.geomspace(1e-9, 1e9, POINTS)]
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
            self._y = y[start:stop]
            self._z = z[start:stop]
            refined = [self._y]  # with more points around each end of the monotone stretch
            if start > 0:
                refined.append(np.linspace(y[start - 1], y[start + 1], POINTS))
            if stop < len(y):
                refined.append(np.linspace(y[stop - 2], y[stop], POINTS))
            y = np.unique(np.concatenate(refined))

    def _rising(self, y: Floats) -> Floats:
        return self._direction * _evaluate(self._side, y.ravel()).reshape(y.shape)

    def __call__(self, values: Any) -> Floats:
        z = self._direction * np.asarray(values, dtype=float)
        ends = self._y[[0, -1]]
        ends = np.where(np.abs(ends) < UNBOUNDED, ends, np.copysign(np.inf, ends))
        y = np.select([z <= self._z[0], z > self._z[-1]], list(ends), np.nan)
        is_within = (z > self._z[0]) & (z <= self._z[-1])
        if is_within.any():
            above = np.searchsorted(self._z, z[is_within])
            bracket = self._y[above - 1], self._y[above]
            with np.errstate(all="ignore"):
                roots = find_root(lambda y, z: self._rising(y) - z, bracket, args=(z[is_within],))
            y[is_within] = roots.x
        return y
