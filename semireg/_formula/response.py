"""The left side of a formula, as a lower and an upper bound for each row."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.columns import factorize, plain_levels, require_finite
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.text import misread
from semireg._formula.transforms import Declared
from semireg._formula.wording import listing
from semireg._utils.types import Floats

SLACK = 1e-3  # R's glm also takes a share times its trials for whole within this
MOST_CLASSES = 50  # a fit's size grows with the square of their number


class Response(NamedTuple):
    """Equal bounds for an exact label, and an infinite one wherever a side is unknown."""

    lower: Floats
    upper: Floats
    trials: Floats | None = None  # of cbind(yes, no), and NaN where either is missing


def read_response(
    sides: Sequence[Operand],
    data: TableRows,
    learn: bool,
    binary: bool,
    is_counts: bool,
    shares: bool,
    classes: str = "",
) -> Response:
    """``binary`` asks for a binomial response, and ``is_counts`` says that it is ``cbind``.

    ``shares`` allows a binomial response between 0 and 1, whose trials are in another column.
    ``classes`` is "unordered" or "ordered" to learn a response of classes, which become 0, 1, ...
    """
    names = ", ".join(side.expression.name for side in sides)
    if classes and len(sides) > 1:
        raise ValueError(
            f"A response of classes is one column, with the class of each row, and not {names}. "
            "For counts, give each class a row of its own, with the count as `weights`."
        )
    if is_counts and not binary:
        raise ValueError(
            f'cbind({names}) counts successes and failures, which needs family="binomial". '
            "A model has one response, and bounds on it are written interval(lo, hi)."
        )
    if len(sides) == 2 and not is_counts:
        if binary:
            raise ValueError(
                f"interval({names}) cannot be a binomial response. Leave out family=, or write "
                "cbind(yes, no) for counts of successes and failures."
            )
        return Response(*_interval(sides, data, learn))
    trials = None
    if is_counts:
        yes, no = (_count(side, data, learn, names) for side in sides)
        trials = yes + no
        y = yes / np.where(trials > 0, trials, np.nan)
    else:
        y = _side(sides[0], data, learn, None, binary, classes)
        allowed = (y >= 0) & (y <= 1) if shares else np.isin(y, (0, 1))
        if binary and (bad := ~allowed & ~np.isnan(y)).any():
            raise ValueError(
                f"A binomial response is 0 or 1, but {names} is {y[bad][0]:g} in "
                f"{data.describe(bad)}. Write cbind(yes, no) for counts, give a share its trials "
                "with weights=, or "
                f"name the success, as in I({sides[0].expression.source} == {np.nanmax(y):g})."
            )
    return Response(np.where(np.isnan(y), -np.inf, y), np.where(np.isnan(y), np.inf, y), trials)


def trials_of(side: Operand, shares: Floats, name: str, weights: Floats, data: TableRows) -> Floats:
    """The weights of binomial shares, once they are seen to be trials, as they are in R."""
    yes = np.where(np.isfinite(shares), shares, 0) * weights
    if (bad := (np.abs(yes - yes.round()) > SLACK) | (weights % 1 > 0)).any():
        raise ValueError(
            f"The weights of a binomial share are its trials, so they and the successes must be "
            f"whole numbers, but {side.expression.name} is {shares[bad][0]:g} of {name} = "
            f"{weights[bad][0]:g} in {data.describe(bad)}. Give the share without rounding, or "
            "write cbind(yes, no)."
        )
    return weights


def _count(side: Operand, data: TableRows, learn: bool, names: str) -> Floats:
    counts = _side(side, data, learn, None)
    whole = counts.round()  # a share times its trials is whole only up to rounding
    if (bad := (whole < 0) | (np.abs(counts - whole) > 1e-6)).any():
        raise ValueError(
            f"cbind({names}) needs whole counts of 0 or more, but {side.expression.name} is "
            f"{counts[bad][0]:g} in {data.describe(bad)}. Give the successes, then the failures."
        )
    return whole


def _interval(sides: Sequence[Operand], data: TableRows, learn: bool) -> tuple[Floats, Floats]:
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


def _side(
    side: Operand,
    data: TableRows,
    learn: bool,
    open_end: float | None,
    binary: bool = False,
    classes: str = "",
) -> Floats:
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
        values = _classes(side, known, classes) if classes else _numbers(side, known, learn, binary)
        if (bad := ~np.isfinite(values) & (values != bound[0])).any():
            raise ValueError(side.undefined(bad, known))
        bound[present] = values
    return bound


def _numbers(side: Operand, data: TableRows, learn: bool, binary: bool) -> Floats:
    name, result = side.expression.name, side.run(data, learn)
    if not learn and side.levels:
        return side.replay(data).astype(float)
    if isinstance(result, Declared) or result.dtype.kind == "O":
        values = pd.Series(result.data if isinstance(result, Declared) else result)
        distinct = values.drop_duplicates().tolist()
        is_text = not isinstance(result, Declared) and (
            values.dtype != "category" or any(isinstance(value, str) for value in distinct)
        )
        if binary and learn and len(levels := _two_levels(name, values, result)) == 2:
            side.levels = tuple(levels)
            return side.replay(data).astype(float)
        share = f"I({side.expression.source} == {distinct[0]!r})"
        if binary:
            message = (
                f"A binomial response has two levels, but {name!r} has {len(distinct):,}: "
                f"{listing(distinct, 5)}. Name the success, as in {share}."
            )
        else:
            family = '"binomial"' if len(distinct) == 2 else '"multinomial" or "ordinal"'
            message = (
                f"The response {name!r} must be numeric, but it holds the categories "
                f"{listing(distinct, 5)}. Fit it by llsr with family={family}, convert it to "
                f"numbers, or model the share of one value, as in {share}."
            )
        raise ValueError((is_text and misread(name, data.cells(result), True)) or message)
    if result.size != len(data):
        raise ValueError(f"A model has one response, but {name} has {result.shape[1]} columns.")
    return result.astype(float).ravel()


def _classes(side: Operand, data: TableRows, kind: str) -> Floats:
    """The classes are those that have a label, in their declared order or else sorted."""
    name, found, result = side.expression.name, side.learn(data), side.run(data)
    if side.levels is None:
        if found.shape[1] > 1:
            raise ValueError(f"A model has one response, but {name} has {found.shape[1]} columns.")
        if (bad := found[:, 0] % 1 > 0).any():
            raise ValueError(
                f"Classes are categories or whole numbers, but {name} is {found[bad][0, 0]:g} in "
                f"{data.describe(bad)}. If its values do name classes, write C({name})."
            )
        side.levels = tuple(plain_levels(np.unique(found)))
    levels = list(side.levels)
    if not 2 <= (count := len(np.unique(codes := side.replay(data)))) <= MOST_CLASSES:
        remedy = "Label rows of another class" if count < 2 else "Merge rare ones, or fit numbers"
        raise ValueError(
            f"A fit needs labels of 2 to {MOST_CLASSES} classes, but {name} has {count:,}: "
            f"{listing(levels, 5)}. {remedy}."
        )
    is_declared = isinstance(result, Declared) and result.levels is not None
    is_declared |= getattr(getattr(result, "data", result), "ordered", False)
    is_sorted = all(isinstance(one, Real) for one in levels) and levels == sorted(levels)
    if kind == "ordered" and not (is_declared or is_sorted):
        raise ValueError(
            f"The classes of {name} have no order: {listing(levels, 5)}. Make the column an "
            f"ordered categorical, or list them from the lowest in C({name}, levels=[...])."
        )
    return codes.astype(float)


def _two_levels(name: str, values: pd.Series, result: Any) -> list[Any]:
    """The declared levels if there are two, and otherwise those that occur, in their order."""
    codes, distinct = factorize(name, values)
    levels = plain_levels(distinct)
    present = {levels[code] for code in np.unique(codes[codes >= 0])}
    if isinstance(result, Declared) and result.levels is not None:
        levels = plain_levels(pd.Index(result.levels, dtype=object))
    return levels if len(levels) == 2 else [level for level in levels if level in present]
