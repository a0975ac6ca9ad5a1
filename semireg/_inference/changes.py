"""The changes in a number whose average effects are reported: its slope, steps and trend."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from semireg._formula.evaluate import Operand
from semireg._inference.averager import Cells
from semireg._inference.grid import Grid
from semireg._model.model import Model, kept_with_model
from semireg._model.variables import GridVariable
from semireg._utils.types import Bools, Floats, Ints

SLOPE_STEP = 0.05  # to each side, in SDs
CYCLE_STEP = 0.002  # the longest step along a cycle, as a share of its period
PROBED_ROWS = 500  # so many nearly always show that an expression has a slope
NUDGE = 1e-8  # of the way to the middle of the range: above rounding, and across no threshold
MOST_STAIRS = 10  # a staircase of more values, such as a rounding, stands for a slope
TREND_BINS = 12


class Change(NamedTuple):
    """The design's rows with a variable at two values, which are ``gap`` of its units apart."""

    name: str
    high: Floats
    low: Floats
    gap: Floats
    is_slope: bool = False  # whether it stands for a derivative
    cells: Cells | None = None  # if its rows have other shares than the grid's


def changes(grid: Grid, variable: GridVariable) -> Iterator[Change]:
    """Make a number's slope, or the change between its values if it has only two.

    A step such as ``w > 2`` is a factor of its own, and is no part of the slope.
    """
    name, seen = variable.name, variable.distinct
    ones = np.ones(len(grid.x))
    if len(seen) == 2:
        yield Change(name, grid.at(name, seen[1]), grid.at(name, seen[0]), np.ptp(seen) * ones)
    if len(seen) <= 2:
        return
    operands, variables = grid.model.frame.design.operands, grid.model.variables
    steps = {
        place: stairs
        for place, stairs in stairs_of(grid.model).items()
        if operands[place].expression in variable.expressions
    }
    if len(steps) < len(variable.expressions):
        yield _slope(grid, variable, {place: grid.operands[place] for place in steps})
    for place, stairs in steps.items():
        expression = operands[place].expression
        if name != next(other for other in expression.variables if variables[other].is_continuous):
            continue  # a step in several numbers is listed with the first
        first, *others = stairs
        is_whole = len(variable.expressions) == len(others) == len(expression.variables) == 1
        low = grid.points({}, {place: stairs[first]})
        for stair in others:
            high = grid.points({}, {place: stairs[stair]})
            yield Change(name if is_whole else f"{expression.name}[T.{stair}]", high, low, ones)


@kept_with_model
def _staircases(model: Model) -> dict[int, Operand]:
    """Find the operands that are flat in a number apart from their jumps, by their places.

    Few values do not show that: the square of -1, 0 and 1 has two, and it has a slope.
    """
    variables, design = model.variables, model.frame.design
    rows = variables.rows.subset(slice(None, None, 1 + len(variables.rows) // PROBED_ROWS))

    def nudged(operand: Operand, name: str, share: float) -> Floats | Ints:
        column = rows.columns[name]
        middle = variables[name].distinct[[0, -1]].mean()
        column = replace(column, values=column.values + share * (middle - column.values))
        return operand.replay(replace(rows, columns={**rows.columns, name: column}))

    def only_jumps(operand: Operand, name: str) -> bool:
        at, near, further = (nudged(operand, name, times * NUDGE) for times in range(3))
        is_parity = len(np.unique(at)) == 2 and np.ptp(near - at) > np.ptp(at) / 2  # k %% 2
        return bool(is_parity or np.array_equal(near, further))

    written = set(design.parsed.predictors)
    staircases = {}
    for place, operand in enumerate(design.operands):
        if operand.expression.column or operand.expression not in written:
            continue
        names = [name for name in operand.expression.variables if variables[name].is_continuous]
        is_flat = (operand.width == 1 and only_jumps(operand, name) for name in names)
        if names and (operand.levels or all(is_flat)):
            staircases[place] = operand
    return staircases


@kept_with_model
def stairs_of(model: Model) -> dict[int, dict[Any, Any]]:
    """Find the operands that make levels of a number, as ``w > 2`` does, and each level's value."""
    stairs = {}
    for place, operand in _staircases(model).items():
        if operand.levels:
            stairs[place] = {level: code for code, level in enumerate(operand.levels)}
            continue
        values = np.unique(operand.replay(model.variables.rows))
        if 2 <= len(values) <= MOST_STAIRS:
            stairs[place] = {f"{value:.12g}": value for value in values}
    return stairs


def _slope(grid: Grid, variable: GridVariable, held: Mapping[int, Any]) -> Change:
    """Make a central difference. A fit has kinks, so its step is not tiny, and spans a count.

    It shrinks where a transform magnifies it, though not to miss a jump, and is a small part of
    any cycle. It never leads out of the training range, where the transform may be undefined.
    """
    model, name, seen = grid.model, variable.name, variable.distinct
    predictors = model.sample.predictors.winsorized
    values = grid.values(name)
    least = np.diff(seen).min() / 2
    sd = np.diff(np.quantile(seen, [0.25, 0.75]))[0] / 1.35
    step = np.full(len(values), max(SLOPE_STEP * sd, least))
    cycles = [term for term in model.frame.design.model_terms if term.period]
    jumps = any(
        name in operand.expression.variables and place not in held
        for place, operand in _staircases(model).items()
    )
    for _ in range(4):
        step = np.maximum(step, np.maximum(least, 1e-12 * np.abs(values)))
        above = np.minimum(values + step, np.maximum(values, seen[-1]))
        below = np.maximum(values - step, np.minimum(values, seen[0]))
        gap = above - below
        high, low = grid.at(name, above, held), grid.at(name, below, held)
        change = high - low
        moved = np.asarray(change.any(axis=0))
        standardize = predictors.coding.matrix[moved] * predictors.standard_scales
        speed = np.linalg.norm(change[:, moved] @ standardize, axis=1) / gap / SLOPE_STEP
        speed *= not jumps
        for term in (term for term in cycles if moved[term.columns[0]]):
            turns = np.abs(change[:, term.columns[0]]) / term.period
            speed = np.maximum(speed, turns / gap / CYCLE_STEP)
            least = 0
        excess = speed * step
        is_long = (excess > 1.5) & (step > least)
        if not is_long.any():
            break
        step /= np.where(is_long, excess, 1)
    return Change(name, high, low, gap, True)


def trend(grid: Grid, variable: GridVariable, masses: Floats, codes: Ints | None) -> Change:
    """Make the change whose average is the least-squares slope of a number's accumulated effect.

    The number is cut at quantiles, and each row is moved from the lower edge of its bin to the
    upper. The bins' mean changes add up to a curve: the accumulated local effect of Apley and Zhu
    (2020). Its least-squares slope over all rows is an average of the slopes in the bins, each
    weighted by the covariance of the number with itself clipped to that bin.

    Each row of the sample counts by its ``masses``, in the cell that its ``codes`` give.
    """
    name, count = variable.name, grid.cells.size
    every = variable.values
    edges = np.unique(np.quantile(every, np.linspace(0, 1, TREND_BINS + 1), method="nearest"))
    codes = np.zeros(len(every), np.intp) if codes is None else codes
    totals = np.bincount(codes, masses, count)
    means = np.bincount(codes, masses * every, count) / np.where(totals > 0, totals, 1)
    deviations = masses * (every - means[codes])
    covariances = [
        np.bincount(codes, deviations * (every.clip(low, high) - low), count)
        for low, high in pairwise(edges)
    ]

    values = grid.values(name)
    bins = np.searchsorted(edges[1:-1], values)
    is_defined = _is_defined(grid, variable, edges[bins]) & _is_defined(
        grid, variable, edges[bins + 1]
    )
    shares = np.abs(grid.cells.shares) * is_defined
    places = bins * count + grid.cells.codes
    in_bin = np.bincount(places, shares)[places]
    shares = np.ravel(covariances)[places] * shares / np.where(in_bin > 0, in_bin, 1)
    high, low = (grid.at(name, np.where(is_defined, edges[bins + k], values)) for k in (1, 0))
    return Change(name, high, low, np.diff(edges)[bins], cells=grid.cells.reweighted(shares))


def _is_defined(grid: Grid, variable: GridVariable, values: Floats) -> Bools:
    """Say in which rows the formula is finite at these values. log(a - b) may not be."""
    is_defined = np.ones(len(values), bool)
    for operand in grid.model.frame.design.operands:
        if variable.name in operand.expression.variables and not operand.levels:
            with np.errstate(all="ignore"):
                results = np.asarray(operand.run(grid.rows_at(variable.name, values)), float)
            is_defined &= np.isfinite(results.reshape(len(values), -1)).all(axis=1)
    return is_defined
