"""Raw columns in a few plain forms, so that the dtype they came in cannot change a fit."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, Literal
from uuid import UUID

import numpy as np
import pandas as pd

from semireg._formula.blocks import is_array, stacked_cells
from semireg._formula.dates import Zones, as_days, new_days, zones_of
from semireg._formula.spelling import places_by_spelling, spelling
from semireg._formula.text import misread
from semireg._formula.wording import listing, rows
from semireg._utils.records import record
from semireg._utils.types import Bools, Ints

Kind = Literal["numeric", "date", "boolean", "text", "category", "group", "block"]
_CONTENTS = {"numeric": "numbers", "date": "dates", "boolean": "True or False", "text": "text"}


@record("variable")
@dataclass(frozen=True)
class Variable:
    """How a column was read in training, which is how it is read in new data."""

    name: str
    kind: Kind
    categories: tuple[Any, ...] = ()
    ordered: bool = False
    zones: Zones = ()  # of dates
    width: int = 1  # of a block, which is a column of arrays
    unused: tuple[Any, ...] = ()  # the categories that no row has
    missing_code: float | None = None  # a number such as -999 that stood for a missing value


@dataclass(frozen=True)
class Column:
    """A column that has been read. Its values are arbitrary where they are missing."""

    variable: Variable
    values: Any  # floats, booleans, a Categorical for text and factors, or a matrix for a block
    missing: Bools

    def take(self, rows: Ints) -> "Column":
        return Column(self.variable, self.values[rows], self.missing[rows])

    def as_cells(self) -> Any:
        """Turn the values of a column without gaps into cells that would be read as these."""
        if self.variable.kind != "date":
            return self.values
        return pd.to_datetime(self.values, unit="D", utc=bool(self.variable.zones))


class ContainerError(ValueError):
    """A column's cells are lists or the like, and so cannot be levels."""


def read_column(name: str, raw: pd.Series, as_factor: bool = False) -> Column:
    """Read a training column. Dates become days since 1970, and blank text is missing."""
    if raw.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Use their real part or modulus.")
    is_categorical = isinstance(raw.dtype, pd.CategoricalDtype)
    if as_factor or is_categorical:
        codes, distinct = factorize(name, raw)
        is_ordered = bool(is_categorical and raw.cat.ordered)
        levels = tuple(plain_levels(distinct))
        counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
        unused = tuple(levels[i] for i in np.flatnonzero(counts == 0))
        return _categorical(Variable(name, "category", levels, is_ordered, unused=unused), codes)
    if raw.dtype.kind in "iuf":
        numbers = raw.to_numpy(dtype=float, na_value=np.nan)
        return Column(Variable(name, "numeric"), numbers, np.isnan(numbers))
    if raw.dtype.kind == "M" and not isinstance(raw.dtype, pd.ArrowDtype) and raw.notna().any():
        dates = pd.DatetimeIndex(raw)
        variable = Variable(name, "date", zones=zones_of(dates))
        return Column(variable, as_days(name, dates), np.asarray(dates.isna()))
    try:
        codes, distinct = factorize(name, raw)
    except ContainerError:
        return _read_arrays(name, raw)
    if any(map(is_array, [*distinct[:1], *distinct[-1:]])):
        return _read_arrays(name, raw)
    kind, values = _interpret(name, distinct)
    if kind == "text":
        return Column(Variable(name, kind), _from_codes(codes, values), codes < 0)
    zones = zones_of(distinct) if kind == "date" else ()
    return Column(Variable(name, kind, zones=zones), _at_codes(values, codes), codes < 0)


def _read_arrays(name: str, raw: pd.Series) -> Column:
    matrix = stacked_cells(name, raw)
    variable = Variable(name, "block", width=matrix.shape[1])
    return Column(variable, matrix, np.asarray(np.isnan(matrix).any(axis=1)))


def _interpret(name: str, distinct: pd.Index) -> tuple[Kind, np.ndarray]:
    """Decide what kind of values a column's distinct objects are, and convert them."""

    def holds(kinds: Any) -> bool:
        return all(isinstance(value, kinds) for value in distinct)

    if len(distinct) == 0:
        return "numeric", np.empty(0)
    if holds(dt.date | np.datetime64):
        return "date", as_days(name, distinct)
    if isinstance(distinct, pd.PeriodIndex) or holds(pd.Period):
        return "date", as_days(name, pd.PeriodIndex(distinct).to_timestamp())
    if isinstance(distinct, pd.TimedeltaIndex) or holds(dt.timedelta | np.timedelta64):
        return "numeric", pd.to_timedelta(distinct).to_numpy() / np.timedelta64(1, "D")
    if holds(dt.time):
        return _interpret(name, pd.to_timedelta([str(t.replace(tzinfo=None)) for t in distinct]))
    if holds(bool | np.bool_):
        return "boolean", np.array(list(distinct), dtype=bool)
    if holds(Real | Decimal | np.bool_):
        return "numeric", np.array(list(distinct), dtype=float)
    return "text", distinct.to_numpy(dtype=object)


def group_key(name: str) -> str:
    """Say where a column is kept as a grouping, apart from any reading of it as a predictor."""
    return f"`group`{name}"


def read_group(name: str, raw: pd.Series) -> Column:
    """Read a training column whose values name groups. Any other value is allowed later."""
    column = read_column(name, raw, as_factor=True)
    values = without_unused(column.values)
    variable = Variable(name, "group", tuple(values.categories), column.variable.ordered)
    return Column(variable, values, column.missing)


def reread_column(variable: Variable, raw: pd.Series) -> Column:
    """Read a column of new data as its training column was read."""
    name = variable.name
    if variable.missing_code is not None:
        raw = without_code(raw, variable.missing_code)
    if variable.kind in ("category", "group"):
        codes, distinct = factorize(name, raw)
        levels = plain_levels(distinct)
        if variable.kind == "group":
            return _categorical(variable, np.array([*_group_places(variable, levels), -1])[codes])
        return _categorical(variable, recode(name, codes, levels, variable.categories, raw.index))
    if isinstance(raw.dtype, pd.CategoricalDtype):
        raw = raw.astype(object)
    column = read_column(name, raw)
    if column.missing.all() and variable.kind == "block":
        return Column(variable, np.full((len(raw), variable.width), np.nan), column.missing)
    values = column.values if column.missing.all() else _converted(variable, column, raw)
    if values is not None:
        return Column(variable, values, column.missing)

    given = raw[~column.missing]
    held = _CONTENTS.get(variable.kind, f"arrays of {variable.width:,} numbers")
    advice = misread(name, given) if column.variable.kind == "text" else ""
    if column.variable.kind == "block":
        shown = f"arrays of {column.variable.width:,} numbers"
    else:
        shown = listing(given.drop_duplicates().tolist(), 3)
    if variable.kind == "block":
        advice = "Give each row one array of that length. For a single row, put it in a list."
    raise ValueError(
        f"Column {name!r} held {held} when the model was fitted, but newdata has {shown}. "
        + (advice or "Convert it to the same type.")
    )


def without_code(raw: pd.Series, code: float) -> pd.Series:
    """Make a code such as -999 a missing value, even where it is a category."""
    forms = [code, f"{code:.7g}"]
    if isinstance(raw.dtype, pd.CategoricalDtype):
        return raw.cat.remove_categories([c for c in raw.cat.categories if c in forms])
    return raw.mask(raw.isin(forms[:1] if raw.dtype.kind in "iuf" else forms))


def _converted(variable: Variable, column: Column, raw: pd.Series) -> Any:
    """Give a new column's values the kind of the training column, or return None."""
    is_present = ~column.missing
    match variable.kind, column.variable.kind:
        case "date", "date" if not (variable.zones or column.variable.zones):
            return column.values
        case "date", "date" | "text":
            codes, distinct = factorize(variable.name, raw)
            days = new_days(variable.name, distinct, variable.zones)
            return None if days is None else _at_codes(days, codes)
        case "boolean", "text" if raw[is_present].isin(("True", "False")).all():
            return raw.isin(["True"]).to_numpy()
        case "boolean", "numeric" if np.isin(column.values[is_present], (0, 1)).all():
            return column.values == 1
        case "numeric", "boolean":
            return column.values.astype(float)
        case wanted, given if wanted == given and variable.width == column.variable.width:
            return column.values
    return None


def require_finite(column: Column, used: Bools, index: pd.Index) -> None:
    if column.variable.kind not in ("numeric", "block") or not np.isinf(column.values).any():
        return
    is_bad = used & np.isinf(column.values).reshape(len(used), -1).any(axis=1)
    if is_bad.any():
        raise ValueError(
            f"Column {column.variable.name!r} is infinite in {rows(index, is_bad)}. Correct the "
            "value, or replace it with NaN to mark it as missing."
        )


# Levels


def factorize(name: str, raw: pd.Series) -> tuple[Ints, pd.Index]:
    """Code a column by its distinct values, in level order. Missing or blank cells get -1."""
    if isinstance(raw.dtype, pd.CategoricalDtype):
        codes = raw.cat.codes.to_numpy()
        distinct = raw.cat.categories
        order = np.arange(len(distinct))
    else:
        try:
            codes, distinct = pd.factorize(raw.astype(float) if raw.dtype == np.float16 else raw)
        except (TypeError, NotImplementedError):
            raise ContainerError(
                f"Column {name!r} holds lists or other containers. Give each cell one value."
            ) from None
        if isinstance(distinct.dtype, pd.ArrowDtype):
            distinct = pd.Index(distinct.tolist(), dtype=object)
        try:
            order = distinct.argsort()
        except TypeError:
            order = distinct.map(str).argsort()
    is_absent = np.asarray(distinct.isna())
    if distinct.dtype.kind in "OU":
        is_blank = [isinstance(value, str) and not value.strip() for value in distinct.tolist()]
        is_absent = is_absent | np.array(is_blank, bool)
    order = order[~is_absent[order]]
    rank = np.full(len(distinct) + 1, -1)  # the last entry serves the code -1
    rank[order] = np.arange(len(order))
    return rank[codes], distinct[order]


def plain_levels(distinct: Iterable[Any]) -> list[Any]:
    """Turn levels into Python values, with 4.0 as 4, since one gap makes integers floats."""
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in map(_plain, distinct)]


def _plain(value: Any) -> Any:
    """Give values that are equal one type, so that a level is named alike after saving."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, dt.datetime):
        return pd.Timestamp(value)
    if isinstance(value, dt.timedelta):
        return pd.Timedelta(value)
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def without_unused(values: pd.Categorical) -> pd.Categorical:
    """Do what pandas' ``remove_unused_categories`` does, without sorting the rows."""
    counts = np.bincount(values.codes.astype(np.intp) + 1, minlength=len(values.categories) + 1)
    is_used = counts[1:] > 0
    if is_used.all():
        return values
    codes = np.append(np.cumsum(is_used) - 1, -1)[values.codes]
    return _from_codes(codes, values.categories[is_used], bool(values.ordered))


def recode(
    name: str, codes: Ints, levels: list[Any], known: tuple[Any, ...], index: pd.Index
) -> Ints:
    """Turn codes into ``levels`` into codes into ``known``, refusing an unseen level."""
    position = {level: i for i, level in enumerate(known)}
    if any(level not in position for level in levels):  # it may be a known one in another form
        forms = places_by_spelling(v if isinstance(v, str | bool) else "" for v in known)
        texts = [level for level in levels if isinstance(level, str)]
        position = {level: forms.get(spelling(level), -1) for level in texts} | position
    places = [position.get(level, -1) for level in levels]
    recoded = np.array([*places, -1])[codes]
    is_unseen = (recoded < 0) & (codes >= 0)
    if is_unseen.any():
        raise ValueError(
            f"{name} has the unknown level {levels[codes[is_unseen][0]]!r} in "
            f"{rows(index, is_unseen)}. The known levels are {listing(known, 20)}. Correct the "
            "value or drop the row."
        )
    return recoded


def _from_codes(codes: Ints, levels: Any, ordered: bool = False) -> pd.Categorical:
    categories = pd.Index(levels, dtype=object, tupleize_cols=False)
    return pd.Categorical.from_codes(codes, categories, ordered)


def _categorical(variable: Variable, codes: Ints) -> Column:
    return Column(variable, _from_codes(codes, variable.categories, variable.ordered), codes < 0)


def _at_codes(values: np.ndarray, codes: Ints) -> np.ndarray:
    filler = False if values.dtype == bool else np.nan
    return np.append(values, filler)[codes]


# The keys of groups


def _group_places(variable: Variable, keys: list[Any]) -> list[int]:
    """Find each key's position among the training groups, or -1 for a new group.

    One file's ids are read as numbers and another's as dates or text, so a key of another type is
    matched by its value. If it cannot be, that is an error, unless it is a word such as "new".
    """
    known = variable.categories
    position = {level: i for i, level in enumerate(known)}
    if all(key in position for key in keys):
        return [position[key] for key in keys]
    forms = places_by_spelling(known)
    places = [position.get(key, forms.get(spelling(str(key)), -1)) for key in keys]
    known_types = set(map(_key_type, known))
    unmatched = defaultdict(list)  # the positions of such keys, by their type
    for i, key in enumerate(keys):
        is_word = isinstance(key, str) and not any(map(str.isdigit, key))
        may_be_known = _key_type(key) not in known_types or "dates" in known_types
        if places[i] < 0 and may_be_known and not is_word:
            unmatched[_key_type(key)].append(i)
    for key_type, positions in unmatched.items():
        others = [keys[i] for i in positions]
        old, new = _comparable_keys(variable.name, known, others, known_types | {key_type})
        if old.isna().all() or new.hasnans or new.isin(old[old.duplicated()]).any():
            raise ValueError(
                f"The groups in column {variable.name!r} were {listing(known, 3)} when the model "
                f"was fitted, but newdata has {key_type} that cannot be matched with them: "
                f"{listing(others, 3)}. Convert it to the same type."
            )
        by_value = {value: i for i, value in enumerate(old)}
        for i, value in zip(positions, new, strict=True):
            places[i] = by_value.get(value, -1)
    return places


def _key_type(key: Any) -> str:
    if isinstance(key, dt.date | np.datetime64 | pd.Period):
        return "dates"
    if isinstance(key, Real | Decimal):
        return "numbers"
    return "text" if isinstance(key, str | UUID) else f"{type(key).__name__} values"


def _comparable_keys(
    name: str, known: Sequence[Any], keys: Sequence[Any], types: set[str]
) -> tuple[pd.Index, pd.Index]:
    """Put the old and the new keys on one scale, with NaN for those that have no place on it."""
    old: Any = pd.Index(known, dtype=object, tupleize_cols=False)
    new: Any = pd.Index(keys, dtype=object, tupleize_cols=False)
    if types == {"numbers", "text"}:
        return pd.to_numeric(old, errors="coerce"), pd.to_numeric(new, errors="coerce")
    if not types <= {"dates", "text"}:
        return old[:0], new
    if isinstance(old[0], pd.Period):  # a date names the period that holds it
        old = pd.PeriodIndex(old)
        if not isinstance(new[0], pd.Period):
            new = pd.to_datetime(new, format="ISO8601", errors="coerce").to_period(old.freq)
        return (old, new) if pd.Index(list(new)).dtype == old.dtype else (old[:0], new)
    old_days, other_days = (new_days(name, dates, zones_of(old)) for dates in (old, new))
    if old_days is None or other_days is None:
        return old[:0], new
    return pd.Index(old_days), pd.Index(other_days)
