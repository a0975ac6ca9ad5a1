"""How the design's columns respond to a change in one raw variable."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, reread_column
from semireg._formula.design import Design, complete_rows
from semireg._formula.evaluate import Rows
from semireg._types import Bools, Floats


class Contrast(NamedTuple):
    """The design's rows with a variable at two values, which are ``gap`` of its units apart."""

    name: str
    high: Floats
    low: Floats
    gap: float = 1.0


class Tangent(NamedTuple):
    """The derivative of the design's rows by a variable, and the least gap between its values."""

    name: str
    derivative: Floats
    resolution: float


class Shifts:
    """The complete rows of a table, as the design sees them with one variable changed.

    Attributes
    ----------
    x, kept, index : as ``Design.transform`` gives them
    """

    def __init__(self, design: Design, training: pd.DataFrame, table: Any) -> None:
        self._design = design
        self._training, index = design._read(training, design.variables)
        self._seen = complete_rows(self._training, index)
        self._columns, self.index = design._read(table, design.variables)
        self.kept: Bools = complete_rows(self._columns, self.index)
        self.x = self._matrix({})

    def _matrix(self, changed: dict[str, Column]) -> Floats:
        return self._design.replay(
            Rows(self._columns | changed, self.index, self.kept.nonzero()[0])
        )

    def _at_level(self, name: str, level: Any) -> Floats:
        constant = pd.Series([level]).repeat(len(self.index)).set_axis(self.index)
        return self._matrix({name: reread_column(self._columns[name].variable, constant)})

    def _at(self, name: str, values: Floats | float) -> Floats:
        values = np.broadcast_to(values, len(self.index))
        return self._matrix({name: replace(self._columns[name], values=values)})

    def __iter__(self) -> Iterator[Contrast | Tangent]:
        """Each level against the first, a two-valued number likewise, else the derivative."""
        for name in self._design.variables:
            if name in self._design.levels:
                first, *others = self._design.levels[name]
                low = self._at_level(name, first)
                for level in others:
                    yield Contrast(f"{name}[T.{level}]", self._at_level(name, level), low)
                continue
            seen = np.unique(self._training[name].values[self._seen])
            if len(seen) == 2:
                high, low = self._at(name, seen[1]), self._at(name, seen[0])
                yield Contrast(name, high, low, seen[1] - seen[0])
            elif len(seen) > 2:
                yield Tangent(name, self._derivative(name, seen), np.diff(seen).min())

    def _derivative(self, name: str, seen: Floats) -> Floats:
        """The nudges never lead out of the training range, where a transform may be undefined."""
        values = self._columns[name].values
        nudge = np.maximum(1e-6 * np.diff(np.quantile(seen, [0.25, 0.75])), 1e-13 * np.abs(values))
        high = np.minimum(values + nudge, np.maximum(values, seen[-1]))
        low = np.maximum(values - nudge, np.minimum(values, seen[0]))
        return (self._at(name, high) - self._at(name, low)) / (high - low)[self.kept, None]
