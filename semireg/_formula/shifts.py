"""How the design's columns respond to a change in one raw variable."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, plain_levels, reread_column
from semireg._formula.design import Design, complete_rows
from semireg._formula.evaluate import Rows
from semireg._formula.frame import ModelFrame
from semireg._formula.specials import Special
from semireg._types import Bools, Floats, Ints

STEP = 0.05  # to each side, in SDs


class Contrast(NamedTuple):
    """The design's rows with a variable at two values, which are ``gap`` of its units apart."""

    name: str
    variable: str
    high: Floats
    low: Floats
    gap: Floats
    is_step: bool = False  # whether it stands for a derivative


class Shifts:
    """The complete rows of a table, as the design sees them with one variable changed.

    Attributes
    ----------
    x, kept, index : as ``Design.transform`` gives them
    """

    def __init__(self, design: Design, training: pd.DataFrame, table: Any) -> None:
        self._design = design
        self._training, index = design.read(training, design.variables, fill=False)
        self._seen = complete_rows(design.fill(self._training), index)
        self._columns, self.index = design.read(table, design.variables)
        self.kept: Bools = complete_rows(self._columns, self.index)
        self.x, self._bare = self._matrix({}), _bare_columns(design)

    def _matrix(self, changed: dict[str, Column]) -> Floats:
        return self._design.replay(
            Rows(self._columns | changed, self.index, self.kept.nonzero()[0])
        )

    def _at_level(self, name: str, level: Any) -> Floats:
        constant = pd.Series([level]).repeat(len(self.index)).set_axis(self.index)
        return self._matrix({name: reread_column(self._columns[name].variable, constant)})

    def _at(self, name: str, values: Floats | float) -> Floats:
        values = np.broadcast_to(values, len(self.index))
        if name in self._bare:
            x = self.x.copy()
            x[:, self._bare[name]] = values[self.kept]
            return x
        return self._matrix({name: replace(self._columns[name], values=values)})

    def contrasts(self, standardize: Floats) -> Iterator[Contrast]:
        """Each level against the first, a two-valued number likewise, else a small step.

        ``standardize`` maps the design's columns to SDs.
        """
        one = np.ones(len(self.x))
        for name in self._design.effect_variables:
            if name in self._design.levels:
                first, *others = self._design.levels[name]
                low = self._at_level(name, first)
                for level in others:
                    yield Contrast(
                        f"{name}[T.{level}]", name, self._at_level(name, level), low, one
                    )
                continue
            training = self._training[name]
            seen = np.unique(training.values[self._seen & ~training.missing])
            if len(seen) == 2:
                high, low = self._at(name, seen[1]), self._at(name, seen[0])
                yield Contrast(name, name, high, low, (seen[1] - seen[0]) * one)
            elif len(seen) > 2:
                yield self._step(name, seen, standardize)

    def _step(self, name: str, seen: Floats, standardize: Floats) -> Contrast:
        """A fit has kinks, so the step is not tiny, and it spans a whole count.

        It shrinks where a transform magnifies it, and never leads out of the training range,
        where the transform may be undefined.
        """
        values, least = self._columns[name].values, np.diff(seen).min() / 2
        sd = np.diff(np.quantile(seen, [0.25, 0.75]))[0] / 1.35
        step = np.full(len(values), max(STEP * sd, least))
        for _ in range(4):
            step = np.maximum(step, np.maximum(least, 1e-12 * np.abs(values)))
            high = np.minimum(values + step, np.maximum(values, seen[-1]))
            low = np.maximum(values - step, np.minimum(values, seen[0]))
            gap = (high - low)[self.kept]
            found = Contrast(name, name, self._at(name, high), self._at(name, low), gap, True)
            moved = (change := found.high - found.low).any(axis=0)
            speed = np.linalg.norm(change[:, moved] @ standardize[moved], axis=1) / gap
            excess = speed * step[self.kept] / STEP
            if not (long := (excess > 1.5) & (step[self.kept] > least)).any():
                break
            step[self.kept] /= np.where(long, excess, 1)
        return found


def _bare_columns(design: Design) -> dict[str, int]:
    """The variables that are one column of the design, as they are, and are in no other column."""
    mixed = {v for e in design.parsed.operands if e.column is None for v in e.variables}
    for product in design.parsed.written:
        if isinstance(term := product[0], Special):
            crossed = [one for product in term.products if product[1:] for one in product]
            others = [*crossed, *filter(None, [term.copied])]
            mixed.update(term.group, *(one.variables for one in others))
        elif len(product) > 1:
            mixed.update(name for operand in product for name in operand.variables)
    kinds, columns = design.variable_kinds, enumerate(design.columns)
    return {name: j for j, name in columns if kinds.get(name) == "numeric" and name not in mixed}


def unknown_effects(frame: ModelFrame, labeled: Ints) -> list[str]:
    """The names of the contrasts that lack a label on one side. ``labeled`` are kept rows."""
    design, found = frame.design, []
    table = frame.data.iloc[np.flatnonzero(frame.kept)[labeled]]
    columns, index = design.read(table, design.variables)
    rows = Rows(columns, index, np.arange(len(index)))
    for name in design.effect_variables:
        if name in design.levels:
            seen = set(plain_levels(pd.Index(pd.factorize(rows[name])[1], dtype=object)))
            first, *others = design.levels[name]
            found += [f"{name}[T.{level}]" for level in others if not {first, level} <= seen]
        elif not np.ptp(columns[name].values) and frame.data[name][frame.kept].nunique() > 1:
            found.append(name)
    return found
