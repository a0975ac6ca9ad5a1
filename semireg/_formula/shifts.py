"""How the design's columns respond to a change in some raw variables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, plain_levels
from semireg._formula.design import Design, complete_rows
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.specials import Special
from semireg._formula.syntax import Expression
from semireg._utils.types import Bools, Floats, Ints

STEP = 0.05  # to each side, in SDs
CYCLE_STEP = 0.002  # the longest step along a cycle, as a share of its period
PROBED_ROWS = 500  # so many nearly always show that an expression has a slope
NUDGE = 1e-8  # of the way to the middle of the range: above rounding, and across no threshold
MOST_STEPS = 10  # a staircase of more values, such as a rounding, stands for a slope


class Contrast(NamedTuple):
    """The design's rows with a variable at two values, which are ``gap`` of its units apart."""

    name: str
    high: Floats
    low: Floats
    gap: Floats
    is_slope: bool = False  # whether it stands for a derivative


class Training:
    """The raw columns of the rows that a design kept."""

    def __init__(self, design: Design, table: pd.DataFrame, kept: Bools) -> None:
        self.design = design
        self._given, index = design.read(table, design.variables, fill=False)
        self.rows = TableRows(design.fill(self._given), index, np.flatnonzero(kept))
        self._distinct: dict[str, Floats] = {}
        self._codes: dict[str, Ints] = {}
        self.written: dict[str, set[Expression]] = {name: set() for name in design.variables}
        for expression in design.parsed.predictors:
            for name in expression.variables:
                self.written[name].add(expression)

    def distinct(self, name: str) -> Floats:
        """The values of a number or a date, in order."""
        if name not in self._distinct:
            own, kept = self._given[name], self.rows.positions
            self._distinct[name] = np.unique(own.values[kept][~own.missing[kept]])
        return self._distinct[name]

    def is_continuous(self, name: str) -> bool:
        return name not in self.design.levels and len(self.distinct(name)) > 2

    def codes(self, name: str) -> Ints:
        """The place of each row's level among those of a factor."""
        if name not in self._codes:
            self._codes[name] = level_codes(self.design, name, self.rows[name])
        return self._codes[name]

    @cached_property
    def staircases(self) -> dict[int, Operand]:
        """The operands that are flat in a number apart from their jumps, by place.

        Few values do not show that: the square of -1, 0 and 1 has two, and it has a slope.
        """
        some = self.rows.subset(slice(None, None, 1 + len(self.rows) // PROBED_ROWS))

        def nudged(operand: Operand, name: str, share: float) -> Floats | Ints:
            own, middle = some.columns[name], self.distinct(name)[[0, -1]].mean()
            column = replace(own, values=own.values + share * (middle - own.values))
            return operand.replay(replace(some, columns={**some.columns, name: column}))

        def only_jumps(operand: Operand, name: str) -> bool:
            at, near, further = (nudged(operand, name, times * NUDGE) for times in range(3))
            is_parity = len(np.unique(at)) == 2 and np.ptp(near - at) > np.ptp(at) / 2  # k %% 2
            return bool(is_parity or np.array_equal(near, further))

        written, found = set(self.design.parsed.predictors), {}
        for place, one in enumerate(self.design.operands):
            if one.expression.column or one.expression not in written:
                continue
            names = list(filter(self.is_continuous, one.expression.variables))
            is_flat = (one.width == 1 and only_jumps(one, name) for name in names)
            if names and (one.levels or all(is_flat)):
                found[place] = one
        return found

    @cached_property
    def steps(self) -> dict[int, dict[Any, Any]]:
        """The operands that make levels of a number, as ``w > 2`` does, with each level's value."""
        found = {}
        for place, one in self.staircases.items():
            if one.levels:
                found[place] = {level: code for code, level in enumerate(one.levels)}
            elif 2 <= len(values := np.unique(one.replay(self.rows))) <= MOST_STEPS:
                found[place] = {f"{value:.12g}": value for value in values}
        return found


def level_codes(design: Design, name: str, values: Any) -> Ints:
    """Places among a factor's levels, or -1."""
    codes, found = pd.factorize(values)
    places = {level: place for place, level in enumerate(design.levels[name])}
    own = (places.get(level, -1) for level in plain_levels(pd.Index(found, dtype=object)))
    return np.array([*own, -1])[codes]


class Shifts:
    """The complete rows of a table, as the design sees them with some variables changed.

    Attributes
    ----------
    x, kept, index : as ``Design.transform`` gives them
    """

    def __init__(self, training: Training, table: Any) -> None:
        self._training, self._design = training, (design := training.design)
        columns, self.index = design.read(table, design.variables)
        self.kept: Bools = complete_rows(columns, self.index)
        self.rows = TableRows(columns, self.index, np.flatnonzero(self.kept))
        self._values = [one.replay(self.rows) for one in design.operands]
        self.x, self._bare = self._matrix({}, {}), _bare_columns(design)

    def _matrix(self, changed: dict[str, Column], given: Mapping[int, Any]) -> Floats:
        """With some columns ``changed``, and the values of some operands ``given`` by place."""
        rows, values = replace(self.rows, columns={**self.rows.columns, **changed}), []
        for place, (one, own) in enumerate(zip(self._design.operands, self._values, strict=True)):
            if place in given:
                values.append(np.broadcast_to(given[place], own.shape))
            else:
                is_same = changed.keys().isdisjoint(one.expression.variables)
                values.append(own if is_same else one.replay(rows))
        x = self._design.matrix(values, rows)
        if changed or given:  # a serial term is a part of the errors, so its times stay as they are
            random = [
                j for one in self._design.model_terms if one.role == "random" for j in one.columns
            ]
            times = [j for j in random if j in self._design.auxiliary]
            x[:, times] = self.x[:, times]
        return x

    def each(self, settings: pd.DataFrame) -> Iterator[Floats]:
        """With its columns set, in every row, to each row of ``settings`` in turn."""
        columns, index = self._design.read(settings, list(settings.columns), fill=False)
        own = TableRows(columns, index, np.arange(len(index)))
        whole = {
            place: one.replay(own)
            for place, one in enumerate(self._design.operands)
            if one.expression.variables and columns.keys() >= set(one.expression.variables)
        }
        for row in range(len(index)):
            same = np.full(len(self.index), row)
            changed = {
                name: Column(one.variable, one.values[same], one.missing[same])
                for name, one in columns.items()
            }
            yield self._matrix(changed, {place: values[row] for place, values in whole.items()})

    def _at(self, name: str, values: Floats | float, given: Mapping[int, Any]) -> Floats:
        values = np.broadcast_to(values, len(self.index))
        if name in self._bare:
            x = self.x.copy()
            x[:, self._bare[name]] = values[self.kept]
            return x
        return self._matrix({name: replace(self.rows.columns[name], values=values)}, given)

    def contrasts(self, standardize: Floats, name: str) -> Iterator[Contrast]:
        """A number's slope, or the change between its values if it has only two.

        A step such as ``w > 2`` is a factor of its own, and is no part of the slope.
        ``standardize`` maps the design's columns to SDs.
        """
        design, one = self._design, np.ones(len(self.x))
        if len(seen := self._training.distinct(name)) == 2:
            high, low = self._at(name, seen[1], {}), self._at(name, seen[0], {})
            yield Contrast(name, high, low, (seen[1] - seen[0]) * one)
        if len(seen) <= 2:
            return
        written = self._training.written[name]
        steps = {
            place: levels
            for place, levels in self._training.steps.items()
            if design.operands[place].expression in written
        }
        if len(steps) < len(written):
            held = {place: self._values[place] for place in steps}
            yield self._slope(name, standardize, held)
        for place in steps:
            own, (first, *others) = design.operands[place].expression, steps[place]
            if name != next(v for v in own.variables if self._training.is_continuous(v)):
                continue  # a step in several numbers is listed with the first
            is_whole = len(written) == len(others) == len(own.variables) == 1
            low = self._matrix({}, {place: steps[place][first]})
            for level in others:
                high = self._matrix({}, {place: steps[place][level]})
                yield Contrast(name if is_whole else f"{own.name}[T.{level}]", high, low, one)

    def _slope(self, name: str, standardize: Floats, held: Mapping[int, Any]) -> Contrast:
        """A fit has kinks, so the step is not tiny, and it spans a whole count.

        It shrinks where a transform magnifies it, though not to miss a jump, and is a small part of
        any cycle. It never leads out of the training range, where the transform may be undefined.
        """
        seen, values = self._training.distinct(name), self.rows.columns[name].values
        least, sd = np.diff(seen).min() / 2, np.diff(np.quantile(seen, [0.25, 0.75]))[0] / 1.35
        step = np.full(len(values), max(STEP * sd, least))
        cycles = [term for term in self._design.model_terms if term.period]
        jumps = any(
            name in one.expression.variables and place not in held
            for place, one in self._training.staircases.items()
        )
        for _ in range(4):
            step = np.maximum(step, np.maximum(least, 1e-12 * np.abs(values)))
            high = np.minimum(values + step, np.maximum(values, seen[-1]))
            low = np.maximum(values - step, np.minimum(values, seen[0]))
            gap = (high - low)[self.kept]
            ends = self._at(name, high, held), self._at(name, low, held)
            moved = np.asarray((change := ends[0] - ends[1]).any(axis=0))
            speed = np.linalg.norm(change[:, moved] @ standardize[moved], axis=1) / gap / STEP
            speed *= not jumps
            for term in (term for term in cycles if moved[term.columns[0]]):
                turns = np.abs(change[:, term.columns[0]]) / term.period
                speed, least = np.maximum(speed, turns / gap / CYCLE_STEP), 0
            excess = speed * step[self.kept]
            if not (long := (excess > 1.5) & (step[self.kept] > least)).any():
                break
            step[self.kept] /= np.where(long, excess, 1)
        return Contrast(name, *ends, gap, True)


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


def unknown_effects(training: Training, labeled: Ints) -> list[str]:
    """The names of the effects that lack a label on one side. ``labeled`` are kept rows."""
    design, found = training.design, []
    for name in design.effect_variables:
        if levels := design.levels.get(name):
            has = np.bincount(training.codes(name)[labeled], minlength=len(levels)) > 0
            found += [f"{name}[T.{levels[i]}]" for i in range(1, len(has)) if not has[0] & has[i]]
        elif not np.ptp(training.rows[name][labeled]) and len(training.distinct(name)) > 1:
            found.append(name)
    return found
