"""The changes in a number whose average effects are reported: its slope, steps and trend."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from semireg._inference.averager import Cells
from semireg._inference.grid import Grid, plain_columns
from semireg._model.model import Model, kept_with_model
from semireg._model.variables import GridVariable
from semireg._utils.types import Bools, Floats, Ints

SLOPE_STEP = 0.05  # to each side, in SDs
CYCLE_STEP = 0.002  # the longest step along a cycle, as a share of its period
SETTLED = 1e-3  # a difference quotient that a tenfold shorter step changes by less is a derivative
MOST_SHORTENINGS = 14  # after which the step is lost in rounding
PROBED_ROWS = 200  # so many nearly always show that an expression has a slope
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
    infinite: Ints = np.empty(0, np.intp)  # the rows with no finite derivative


def changes(grid: Grid, variable: GridVariable) -> Iterator[Change]:
    """Make a number's slope, or the change between its values if it has only two.

    A step such as ``w > 2`` is a factor of its own, and is no part of the slope.
    """
    name = variable.name
    seen = variable.distinct
    ones = np.ones(len(grid.x))
    if len(seen) == 2:
        yield Change(name, grid.at(name, seen[1]), grid.at(name, seen[0]), np.ptp(seen) * ones)
    if len(seen) <= 2:
        return
    model = grid.model
    steps = {place: _stairs(grid, place, name) for place in _flat_operands(model, name)}
    steps = {place: stairs for place, stairs in steps.items() if stairs}
    if len(steps) < len(variable.expressions):
        is_rounded = len(steps) < len(_flat_operands(model, name))
        yield _slope(grid, variable, {place: grid.operands[place] for place in steps}, is_rounded)
    for place, stairs in steps.items():
        expression = model.frame.design.operands[place].expression
        numbers = _numbers_in(model, place)
        if _is_staircase(model, place) and name != numbers[0]:
            continue  # a step in several numbers is listed with the first
        first, *others = stairs
        is_alone = len(expression.variables) == 1 or not _is_staircase(model, place)
        is_whole = is_alone and len(variable.expressions) == len(others) == 1
        low = grid.points({}, {place: stairs[first]})
        for stair in others:
            high = grid.points({}, {place: stairs[stair]})
            yield Change(name if is_whole else f"{expression.name}[{stair}]", high, low, ones)


def only_steps(model: Model, name: str) -> bool:
    """Say whether the formula reads a number only through steps, so that it has no slope."""
    places = _flat_operands(model, name)
    is_step = (_staircase_levels(model, p) or not _is_staircase(model, p) for p in places)
    return len(places) == len(model.variables[name].expressions) and all(is_step)


def _numbers_in(model: Model, place: int) -> list[str]:
    names = model.frame.design.operands[place].expression.variables
    return [name for name in names if model.variables[name].is_continuous]


def _probed(model: Model, place: int, name: str, move: Callable[[Floats], Floats]) -> Any:
    """Evaluate an operand on some of the rows, with a number moved."""
    rows = model.variables.rows
    rows = rows.subset(slice(None, None, 1 + len(rows) // PROBED_ROWS))
    column = replace(rows.columns[name], values=move(rows.columns[name].values))
    operand = model.frame.design.operands[place]
    return operand.replay(replace(rows, columns={**rows.columns, name: column}))


@kept_with_model
def _flat_operands(model: Model, name: str) -> list[int]:
    """Find the places of the operands that are flat in a number, apart from their jumps.

    Few values do not show that: the square of -1, 0 and 1 has two, and it has a slope.
    """
    variable = model.variables[name]
    middle = variable.distinct[[0, -1]].mean()

    def only_jumps(place: int) -> bool:
        at, near, further = (
            _probed(model, place, name, lambda v, share=share: v + share * (middle - v))  # type: ignore[misc]
            for share in (0, NUDGE, 2 * NUDGE)
        )
        is_parity = len(np.unique(at)) == 2 and np.ptp(near - at) > np.ptp(at) / 2  # k %% 2
        return bool(is_parity or np.array_equal(near, further))

    transforms = {expression for expression in variable.expressions if not expression.column}
    return [
        place
        for place, operand in enumerate(model.frame.design.operands if transforms else ())
        if operand.expression in transforms
        and (operand.levels or (operand.width == 1 and only_jumps(place)))
    ]


def _is_staircase(model: Model, place: int) -> bool:
    """Say whether an operand is flat in all its numbers, as a > b is and x * (t > 5) is not."""
    return all(place in _flat_operands(model, name) for name in _numbers_in(model, place))


@kept_with_model
def _staircase_levels(model: Model, place: int) -> dict[str, Any]:
    operand = model.frame.design.operands[place]
    if operand.levels:
        return {f"T.{level}": code for code, level in enumerate(operand.levels)}
    values = np.unique(operand.replay(model.variables.rows))
    return {f"T.{value:.12g}": value for value in values} if 1 < len(values) <= MOST_STAIRS else {}


def _stairs(grid: Grid, place: int, name: str) -> dict[str, Any]:
    """Name the stairs of an operand that is flat in a number, and give its values on each.

    There are none if it has so many that it stands for a slope.
    """
    model = grid.model
    if _is_staircase(model, place):
        return _staircase_levels(model, place)
    operand = model.frame.design.operands[place]
    starts = _stair_starts(model, place, name)
    return {f"{name} = {value:.6g}": operand.replay(grid.rows_at(name, value)) for value in starts}


@kept_with_model
def _stair_starts(model: Model, place: int, name: str) -> list[float]:
    seen = model.variables[name].distinct
    starts: dict[bytes, float] = {}
    for value in np.unique(np.quantile(seen, np.linspace(0, 1, PROBED_ROWS), method="nearest")):
        results = _probed(model, place, name, partial(np.full_like, fill_value=value))
        starts.setdefault((results + 0.0).tobytes(), value)
    return list(starts.values()) if 1 < len(starts) <= MOST_STAIRS else []


def _slope(grid: Grid, variable: GridVariable, held: Mapping[int, Any], is_rounded: bool) -> Change:
    """Make a central difference along the tangent of the design's columns, within their range.

    A fit has kinks, so the step is not tiny, and it spans a whole count. It is shorter where a
    transform magnifies it, and is a small part of any cycle.
    """
    model = grid.model
    name = variable.name
    seen = variable.distinct
    values = grid.values(name)
    least = np.maximum(np.diff(seen).min() / 2, 1e-12 * np.abs(values))
    sd = np.diff(np.quantile(seen, [0.25, 0.75]))[0] / 1.35
    steps = np.maximum(SLOPE_STEP * sd, least)
    room = np.maximum([seen[-1] - values, values - seen[0]], 0)  # above and below
    if is_rounded:  # its jumps stand for the slope, so the difference must cross them
        up, down = np.minimum(steps, room)
        ends = grid.at(name, values + up, held), grid.at(name, values - down, held)
        return Change(name, *ends, up + down, True)

    columns, tangent = _tangent(grid, variable, held, np.minimum(steps, room))
    is_infinite = np.isnan(tangent).any(axis=1)
    tangent[is_infinite] = 0
    predictors = model.sample.predictors.winsorized
    standardize = predictors.coding.matrix[columns] * predictors.standard_scales
    excess = steps * np.linalg.norm(tangent @ standardize, axis=1) / SLOPE_STEP
    steps = np.maximum(steps / np.where(excess > 1.5, excess, 1), least)
    for term in model.frame.design.model_terms:
        if term.period and term.columns[0] in columns:
            speed = np.abs(tangent[:, columns.index(term.columns[0])]) / term.period
            steps = steps / np.maximum(steps * speed / CYCLE_STEP, 1)
    up, down = np.minimum(steps, room)
    high, low = grid.x.copy(), grid.x.copy()
    high[:, columns] += up[:, None] * tangent
    low[:, columns] -= down[:, None] * tangent
    return Change(name, high, low, up + down, True, infinite=np.flatnonzero(is_infinite))


def _tangent(
    grid: Grid, variable: GridVariable, held: Mapping[int, Any], steps: Floats
) -> tuple[list[int], Floats]:
    """Find the design's columns that move with a number, and their derivatives at each row.

    The ``steps`` above and below each row shrink until the difference quotient settles on either
    side, so no jump is crossed. Where it never does, as for a root at 0, the derivative is NaN.
    """
    name = variable.name
    values = grid.values(variable.name)
    place = plain_columns(grid.model).get(name)
    if place is not None:
        return [place], np.ones((len(values), 1))
    low, high = grid.model.sample.predictors.box
    usual = (high - low) / np.ptp(variable.distinct)

    def quotients(step: Floats) -> Floats:
        moved = np.where(_is_defined(grid, variable, values + step), values + step, values)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (grid.at(name, moved, held) - grid.x) / (moved - values)[:, None]

    steps = steps * [[1], [-1]]
    tangent = np.full(grid.x.shape, np.nan)
    longer = np.array([quotients(step) for step in steps])
    for _ in range(MOST_SHORTENINGS):
        steps = steps / 10
        shorter = np.array([quotients(step) for step in steps])
        is_settled = (np.abs(shorter - longer) <= SETTLED * (np.abs(shorter) + usual)).all(axis=2)
        rows = np.isnan(tangent[:, 0]) & is_settled.any(axis=0)
        tangent[rows] = np.mean(shorter[:, rows], axis=0, where=is_settled[:, rows, None])
        if not np.isnan(tangent[:, 0]).any():
            break
        longer = shorter
    columns = np.flatnonzero((tangent != 0).any(axis=0)).tolist()
    return columns, tangent[:, columns]


def trend(grid: Grid, variable: GridVariable, masses: Floats, codes: Ints | None) -> Change:
    """Make the change whose average is the least-squares slope of a number's accumulated effect.

    The number is cut at quantiles, and each row is moved from the lower edge of its bin to the
    upper. The bins' mean changes add up to a curve: the accumulated local effect of Apley and Zhu
    (2020). Its least-squares slope over all rows is an average of the slopes in the bins, each
    weighted by the covariance of the number with itself clipped to that bin. Beyond the labels
    the curve would be a guess, so a row there counts at the end of their range.

    Each row of the sample counts by its ``masses``, in the cell that its ``codes`` give.
    """
    name = variable.name
    count = grid.cells.size
    every = variable.values
    if np.ptp(variable.at_labels):
        every = every.clip(variable.at_labels.min(), variable.at_labels.max())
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
        expression = operand.expression
        if variable.name in expression.variables and not (expression.column or operand.levels):
            with np.errstate(all="ignore"):
                results = np.asarray(operand.run(grid.rows_at(variable.name, values)), float)
            is_defined &= np.isfinite(results.reshape(len(values), -1)).all(axis=1)
    return is_defined
