"""The left side of a formula, as a lower and an upper bound for each row."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.columns import factorize, plain_levels, require_finite
from semireg._formula.evaluate import Operand, TableRows, values_of
from semireg._formula.text import misread
from semireg._formula.transforms import Declared
from semireg._formula.wording import listing, quoted
from semireg._utils.types import Bools, Floats

SLACK = 1e-3  # R's glm also takes a share times its trials for whole within this
MOST_CLASSES = 50  # a fit's size grows with the square of their number


class Response(NamedTuple):
    """Equal bounds for an exact label, and an infinite one wherever a side is unknown."""

    lower: Floats
    upper: Floats
    trials: Floats | None = None  # of cbind(yes, no), and NaN where either is missing

    @property
    def is_labeled(self) -> Bools:
        return np.isfinite(self.lower) | np.isfinite(self.upper)


class ResponseReader(NamedTuple):
    """Reads the left side of a formula. With ``learn``, its operands learn from the labels."""

    sides: Sequence[Operand]
    learn: bool
    is_counts: bool  # whether it is cbind(yes, no)
    binary: bool  # whether it is binomial
    shares: bool  # whether a binomial response may lie between 0 and 1, with its trials elsewhere
    classes: str = ""  # "unordered" or "ordered" to learn classes, which become 0, 1, ...

    @property
    def names(self) -> str:
        return ", ".join(side.expression.name for side in self.sides)

    def read(self, data: TableRows) -> Response:
        self._require_suited()
        if len(self.sides) == 2 and not self.is_counts:
            return self._interval(data)
        trials = None
        if self.is_counts:
            yes, no = (self._count(side, data) for side in self.sides)
            trials = yes + no
            y = yes / np.where(trials > 0, trials, np.nan)
        else:
            y = self._side(self.sides[0], data, np.nan)
            if self.binary:
                self._require_binomial(y, data)
        is_missing = np.isnan(y)
        return Response(np.where(is_missing, -np.inf, y), np.where(is_missing, np.inf, y), trials)

    def _require_suited(self) -> None:
        """Refuse a left side of two columns that does not go with the family."""
        if self.classes and len(self.sides) > 1:
            raise ValueError(
                "A response of classes is one column, with the class of each row, and not "
                f"{self.names}. For counts, give each class a row of its own, with the count as "
                "`weights`."
            )
        if self.is_counts and not self.binary:
            raise ValueError(
                f"cbind({self.names}) counts successes and failures, which needs "
                'family="binomial". A model has one response, and bounds on it are written '
                "interval(lo, hi)."
            )
        if self.binary and len(self.sides) == 2 and not self.is_counts:
            raise ValueError(
                f"interval({self.names}) cannot be a binomial response. Leave out family=, or "
                "write cbind(yes, no) for counts of successes and failures."
            )

    def _require_binomial(self, y: Floats, data: TableRows) -> None:
        is_allowed = (y >= 0) & (y <= 1) if self.shares else np.isin(y, (0, 1))
        is_bad = ~is_allowed & ~np.isnan(y)
        if is_bad.any():
            raise ValueError(
                f"A binomial response is 0 or 1, but {self.names} is {y[is_bad][0]:g} in "
                f"{data.describe(is_bad)}. Write cbind(yes, no) for counts, give a share its "
                "trials with weights=, or name the success, as in "
                f"I({self.sides[0].expression.source} == {np.nanmax(y):g})."
            )

    def _count(self, side: Operand, data: TableRows) -> Floats:
        counts = self._side(side, data, np.nan)
        whole = counts.round()  # a share times its trials is whole only up to rounding
        is_bad = (whole < 0) | (np.abs(counts - whole) > 1e-6)
        if is_bad.any():
            raise ValueError(
                f"cbind({self.names}) needs whole counts of 0 or more, but {side.expression.name} "
                f"is {counts[is_bad][0]:g} in {data.describe(is_bad)}. Give the successes, then "
                "the failures."
            )
        return whole

    def _interval(self, data: TableRows) -> Response:
        low, high = self.sides
        lower = self._side(low, data, -np.inf)
        upper = self._side(high, data, np.inf)
        if low.states or high.states:
            raise ValueError(
                f"interval({self.names}) would put its two sides on different scales. "
                "Use a fixed transform, such as log(), on both."
            )
        is_bad = lower > upper
        if is_bad.any():
            raise ValueError(
                f"The lower bound {low.expression.name} is above the upper bound "
                f"{high.expression.name} in {data.describe(is_bad)} ({lower[is_bad][0]:g} > "
                f"{upper[is_bad][0]:g}). Correct or swap them."
            )
        return Response(lower, upper)

    def _side(self, side: Operand, data: TableRows, unknown: float) -> Floats:
        """Compute one side, with ``unknown`` in the rows that lack it: NaN, or an open end.

        Which rows have a value is read from the raw columns, so no transform can change it.
        """
        is_present = np.ones(len(data), dtype=bool)
        for name in side.expression.variables:
            column = data.columns[name]
            is_present &= ~column.missing[data.positions]
            if np.isnan(unknown):
                require_finite(column, data.mask, data.index)
            elif column.variable.kind == "numeric":
                is_present &= np.isfinite(data[name])
        bound = np.full(len(data), unknown)
        if is_present.any():
            known = data.subset(is_present)
            values = self._classes(side, known) if self.classes else self._numbers(side, known)
            is_bad = ~np.isfinite(values) & (values != unknown)
            if is_bad.any():
                raise ValueError(side.undefined(is_bad, known))
            bound[is_present] = values
        return bound

    def _numbers(self, side: Operand, data: TableRows) -> Floats:
        """Compute the labels. Two levels of a binomial response become 0 and 1."""
        result = side.run(data, self.learn)
        is_factor = isinstance(result, Declared) or result.dtype.kind == "O"
        if self.learn and self.binary and not self.is_counts:
            side.levels = _two_levels(side, result, is_factor)
        if side.levels:
            return side.replay(data).astype(float)
        if is_factor:
            raise ValueError(self._not_numbers(side, result, data))
        _require_one_column(side, result)
        return result.astype(float).ravel()

    def _not_numbers(self, side: Operand, result: Any, data: TableRows) -> str:
        name = side.expression.name
        cells = side.cells(result, data)
        distinct = data.cells(values_of(result)).drop_duplicates().tolist()
        if not isinstance(result, Declared) and any(isinstance(value, str) for value in distinct):
            reason = misread(name, cells, is_response=True)
            if reason:
                return reason
        share = f"I({side.expression.source} == {distinct[0]!r})"
        if self.binary and not self.is_counts:
            return (
                f"A binomial response has two levels, but {name!r} has {len(distinct):,}: "
                f"{listing(distinct, 5)}. Name the success, as in {share}."
            )
        family = '"binomial"' if len(distinct) == 2 else '"multinomial" or "ordinal"'
        return (
            f"The response {name!r} must be numeric, but it holds the categories "
            f"{listing(distinct, 5)}. Fit it by llsr with family={family}, convert it to "
            f"numbers, or model the share of one value, as in {share}."
        )

    def _classes(self, side: Operand, data: TableRows) -> Floats:
        """Learn the classes: those that have a label, in their declared order or else sorted."""
        name = side.expression.name
        learned = side.learn(data)
        if side.levels is None:
            _require_one_column(side, learned)
            numbers = learned.ravel()
            is_bad = numbers % 1 > 0
            if is_bad.any():
                raise ValueError(
                    f"Classes are categories or whole numbers, but {name} is "
                    f"{numbers[is_bad][0]:g} in {data.describe(is_bad)}. If its values do name "
                    f"classes, write C({side.expression.source})."
                )
            side.levels = tuple(plain_levels(np.unique(numbers)))
        codes = side.replay(data)
        count = len(np.unique(codes))
        if not 2 <= count <= MOST_CLASSES:
            too_many = "Merge rare ones, or fit numbers"
            raise ValueError(
                f"A fit needs labels of 2 to {MOST_CLASSES} classes, but {name} has {count:,}: "
                f"{listing(side.levels, 5)}. "
                f"{'Label rows of another class' if count < 2 else too_many}."
            )
        if self.classes == "ordered":
            _require_order(side, side.run(data))
        return codes.astype(float)


def _require_one_column(side: Operand, values: np.ndarray) -> None:
    if values.size != len(values):
        raise ValueError(
            f"A model has one response, but {side.expression.name} has {values.shape[1]} columns."
        )


def _require_order(side: Operand, result: Any) -> None:
    """Refuse ordinal classes whose order is only alphabetical."""
    levels = list(side.levels or ())
    is_listed = isinstance(result, Declared) and result.levels is not None
    is_ordered = getattr(values_of(result), "ordered", False)
    is_sorted = all(isinstance(level, Real) for level in levels) and levels == sorted(levels)
    if not (is_listed or is_ordered or is_sorted):
        column = side.expression.declared_factor
        source = side.expression.source if column is None else quoted(column)
        raise ValueError(
            f"The classes of {side.expression.name} have no order: {listing(levels, 5)}. Make the "
            "column an ordered categorical, or list them from the lowest in "
            f"C({source}, levels=[...])."
        )


def _two_levels(side: Operand, result: Any, is_factor: bool) -> tuple[Any, ...] | None:
    """Find the failure and the success of a binomial response that is not 0 and 1.

    They are a factor's declared levels if there are two, and otherwise the two that occur. Numbers
    count only if they are 1 and 2, since any other pair is more likely to be counts.
    """
    if not is_factor:
        return (1, 2) if np.array_equal(np.unique(result), [1, 2]) else None
    codes, distinct = factorize(side.expression.name, pd.Series(values_of(result)))
    levels = plain_levels(distinct)
    present = {levels[code] for code in np.unique(codes[codes >= 0])}
    if isinstance(result, Declared) and result.levels is not None:
        levels = plain_levels(pd.Index(result.levels, dtype=object))
    if len(levels) != 2:
        levels = [level for level in levels if level in present]
    return tuple(levels) if len(levels) == 2 else None


def trials_of(side: Operand, shares: Floats, name: str, weights: Floats, data: TableRows) -> Floats:
    """Check that the weights of binomial shares are their trials, as in R, and return them."""
    successes = np.where(np.isfinite(shares), shares, 0) * weights
    is_bad = (np.abs(successes - successes.round()) > SLACK) | (weights % 1 > 0)
    if is_bad.any():
        raise ValueError(
            f"The weights of a binomial share are its trials, so they and the successes must be "
            f"whole numbers, but {side.expression.name} is {shares[is_bad][0]:g} of {name} = "
            f"{weights[is_bad][0]:g} in {data.describe(is_bad)}. Give the share without rounding, "
            "or write cbind(yes, no)."
        )
    return weights
