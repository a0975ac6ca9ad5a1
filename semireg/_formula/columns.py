"""Raw columns in a few plain forms, so that the dtype they came in cannot change a fit."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any, Literal
from uuid import UUID

import numpy as np
import pandas as pd

from semireg._formula.text import canonical, misread
from semireg._formula.wording import listing, rows
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats, Ints

Kind = Literal["numeric", "date", "boolean", "text", "category", "group"]


@dataclass(frozen=True)
class Variable:
    """How a column was read in training, which is how it is read in new data."""

    name: str
    kind: Kind
    categories: tuple[Any, ...] = ()
    ordered: bool = False
    zones: tuple[dt.tzinfo, ...] = ()  # of dates: none if they are naive, and rarely several


@dataclass(frozen=True)
class Column:
    variable: Variable
    values: Any  # floats, booleans, objects or a Categorical; arbitrary where missing
    missing: Bools


def read_column(name: str, raw: pd.Series, as_factor: bool = False) -> Column:
    """Read a training column. Dates become days since 1970, and blank text is missing."""
    if raw.dtype.kind == "c":
        raise ValueError(f"Column {name!r} holds complex numbers. Use their real part or modulus.")
    is_category = isinstance(raw.dtype, pd.CategoricalDtype)
    if raw.dtype.kind in "iuf" and not (as_factor or is_category):
        numbers = raw.to_numpy(dtype=float, na_value=np.nan)
        return Column(Variable(name, "numeric"), numbers, np.isnan(numbers))
    codes, distinct = factorize(name, raw)
    if is_category or as_factor:
        levels = plain_levels(distinct)
        variable = Variable(name, "category", tuple(levels), bool(is_category and raw.cat.ordered))
        return _categorical(variable, codes)
    kind, values = _interpret(name, distinct)
    zones = _zones(distinct) if kind == "date" else ()
    return Column(Variable(name, kind, zones=zones), _spread(values, codes), codes < 0)


def group_key(name: str) -> str:
    """Where a column is kept as a grouping, apart from any reading of it as a predictor."""
    return f"`group`{name}"


def read_group(name: str, raw: pd.Series) -> Column:
    """Read a training column whose values name groups. Any other value is allowed later."""
    column = read_column(name, raw, as_factor=True)
    return replace(column, variable=replace(column.variable, kind="group"))


def reread_column(variable: Variable, raw: pd.Series) -> Column:
    """Read a column of new data as its training column was read."""
    name, wanted = variable.name, variable.kind
    if wanted in ("category", "group"):
        codes, distinct = factorize(name, raw)
        levels = plain_levels(distinct)
        if wanted == "group":
            places = _group_places(variable, levels)
            return _categorical(variable, np.array([*places, -1])[codes])
        return _categorical(variable, recode(name, codes, levels, variable.categories, raw.index))
    if isinstance(raw.dtype, pd.CategoricalDtype):
        raw = raw.astype(object)
    column = read_column(name, raw)
    found, present = column.variable.kind, ~column.missing
    if wanted == "date" and found in ("date", "text") and present.any():
        if found == "date" and not (variable.zones or column.variable.zones):
            return column
        codes, distinct = factorize(name, raw)
        if (days := _new_days(variable, distinct)) is not None:
            return Column(variable, _spread(days, codes), codes < 0)
    elif found == wanted or not present.any():
        return replace(column, variable=variable)
    if (wanted, found) == ("boolean", "text") and raw[present].isin(("True", "False")).all():
        return Column(variable, raw.isin(["True"]).to_numpy(), column.missing)
    if (wanted, found) == ("numeric", "boolean"):
        return Column(variable, column.values.astype(float), column.missing)
    if (wanted, found) == ("boolean", "numeric") and np.isin(column.values[present], (0, 1)).all():
        return Column(variable, column.values == 1, column.missing)
    held = {"numeric": "numbers", "date": "dates", "boolean": "True or False", "text": "text"}
    advice = misread(name, raw[present]) if found == "text" else ""
    raise ValueError(
        f"Column {name!r} held {held[wanted]} when the model was fitted, but newdata has "
        f"{listing(raw[present].drop_duplicates().tolist(), 3)}. "
        + (advice or "Convert it to the same type.")
    )


def factorize(name: str, raw: pd.Series) -> tuple[Ints, pd.Index]:
    """Codes (-1 where missing or blank) into the distinct values, in level order."""
    if isinstance(raw.dtype, pd.CategoricalDtype):
        codes, distinct = raw.cat.codes.to_numpy(), raw.cat.categories
        order = np.arange(len(distinct))
    else:
        try:
            codes, distinct = pd.factorize(raw.astype(float) if raw.dtype == np.float16 else raw)
        except (TypeError, NotImplementedError):
            raise ValueError(
                f"Column {name!r} holds lists or other containers. Give each cell one value."
            ) from None
        if isinstance(distinct.dtype, pd.ArrowDtype):
            distinct = pd.Index(distinct.tolist(), dtype=object)
        try:
            order = distinct.argsort()
        except TypeError:
            order = distinct.map(str).argsort()
    absent = np.asarray(distinct.isna())
    if distinct.dtype.kind in "OU":
        absent = absent | np.array([isinstance(v, str) and not v.strip() for v in distinct], bool)
    order = order[~absent[order]]
    rank = np.full(len(distinct) + 1, -1)
    rank[order] = np.arange(len(order))
    return rank[codes], distinct[order]


def plain_levels(distinct: Iterable[Any]) -> list[Any]:
    """Python values, with 4.0 as 4: one gap turns a column of integers into floats."""
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in map(_plain, distinct)]


def _plain(value: Any) -> Any:
    """One type for values that are equal, so that a level is named alike after saving."""
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, dt.datetime):
        return pd.Timestamp(value)
    if isinstance(value, dt.timedelta):
        return pd.Timedelta(value)
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def recode(
    name: str, codes: Ints, found: list[Any], known: tuple[Any, ...], index: pd.Index
) -> Ints:
    """Turn codes into ``found`` into codes into ``known``, refusing an unseen level."""
    position = {level: i for i, level in enumerate(known)}
    if any(level not in position for level in found):  # it may be a known one in another form
        forms = {canonical(str(v)): i for v, i in position.items() if isinstance(v, str | bool)}
        texts = [level for level in found if isinstance(level, str)]
        position = {level: forms.get(canonical(level), -1) for level in texts} | position
    recoded = np.array([*(position.get(level, -1) for level in found), -1])[codes]
    if (unseen := (recoded < 0) & (codes >= 0)).any():
        raise ValueError(
            f"{name} has the unknown level {found[codes[unseen][0]]!r} in {rows(index, unseen)}. "
            f"The known levels are {listing(known, 20)}. Correct the value or drop the row."
        )
    return recoded


def _group_places(variable: Variable, keys: list[Any]) -> list[int]:
    """Each key's position among the training groups, or -1 for a new group.

    Ids are read as numbers, dates or text by turns, so a key of another type is matched by its
    value. One that cannot be compared is an error, unless it is a mere word, such as "new".
    """
    known = variable.categories
    position = {level: i for i, level in enumerate(known)}
    if all(key in position for key in keys):
        return [position[key] for key in keys]
    forms = {canonical(str(level)): i for i, level in enumerate(known)}
    places = [position.get(key, forms.get(canonical(str(key)), -1)) for key in keys]
    held, open_keys = set(map(_key_type, known)), defaultdict(list)
    for i, key in enumerate(keys):
        is_word = isinstance(key, str) and not any(map(str.isdigit, key))
        if places[i] < 0 and not is_word and (_key_type(key) not in held or "dates" in held):
            open_keys[_key_type(key)].append(i)
    for found, which in open_keys.items():
        others = [keys[i] for i in which]
        old, new = _key_values(variable.name, known, others, held | {found})
        if old.isna().all() or new.hasnans or new.isin(old[old.duplicated()]).any():
            raise ValueError(
                f"The groups in column {variable.name!r} were {listing(known, 3)} when the model "
                f"was fitted, but newdata has {found} that cannot be matched with them: "
                f"{listing(others, 3)}. Convert it to the same type."
            )
        by_value = {value: i for i, value in enumerate(old)}
        for i, value in zip(which, new, strict=True):
            places[i] = by_value.get(value, -1)
    return places


def _key_type(key: Any) -> str:
    if isinstance(key, dt.date | np.datetime64 | pd.Period):
        return "dates"
    if isinstance(key, Real | Decimal):
        return "numbers"
    return "text" if isinstance(key, str | UUID) else f"{type(key).__name__} values"


def _key_values(name: str, known: Any, keys: Any, types: set[str]) -> tuple[pd.Index, pd.Index]:
    """The old and the new keys on one scale, with NaN for those that have no place on it."""
    old: Any = pd.Index(known, dtype=object, tupleize_cols=False)
    new: Any = pd.Index(keys, dtype=object, tupleize_cols=False)
    if types == {"numbers", "text"}:
        return pd.to_numeric(old, errors="coerce"), pd.to_numeric(new, errors="coerce")
    if types <= {"dates", "text"}:
        if isinstance(old[0], pd.Period):  # a date names the period that holds it
            old = pd.PeriodIndex(old)
            if not isinstance(new[0], pd.Period):
                new = pd.to_datetime(new, format="ISO8601", errors="coerce").to_period(old.freq)
            return (old, new) if pd.Index(list(new)).dtype == old.dtype else (old[:0], new)
        dates = Variable(name, "date", zones=_zones(old))
        days = _new_days(dates, old), _new_days(dates, new)
        if days[0] is not None and days[1] is not None:
            return pd.Index(days[0]), pd.Index(days[1])
    return old[:0], new


def _categorical(variable: Variable, codes: Ints) -> Column:
    categories = pd.Index(variable.categories, dtype=object, tupleize_cols=False)
    values = pd.Categorical.from_codes(codes, categories, variable.ordered)
    return Column(variable, values, codes < 0)


def _spread(values: np.ndarray, codes: Ints) -> np.ndarray:
    filler = False if values.dtype == bool else np.nan
    return np.append(values, filler)[codes]


def _interpret(name: str, distinct: pd.Index) -> tuple[Kind, np.ndarray]:
    def holds(kinds: Any) -> bool:
        return all(isinstance(value, kinds) for value in distinct)

    if len(distinct) == 0:
        return "numeric", np.empty(0)
    if isinstance(distinct, pd.DatetimeIndex) or holds(dt.date | np.datetime64):
        return "date", _days(name, distinct)
    if isinstance(distinct, pd.PeriodIndex) or holds(pd.Period):
        return "date", _days(name, pd.PeriodIndex(distinct).to_timestamp())
    if isinstance(distinct, pd.TimedeltaIndex) or holds(dt.timedelta | np.timedelta64):
        return "numeric", pd.to_timedelta(distinct).to_numpy() / np.timedelta64(1, "D")
    if holds(dt.time):
        return _interpret(name, pd.to_timedelta([str(t.replace(tzinfo=None)) for t in distinct]))
    if holds(bool | np.bool_):
        return "boolean", np.array(list(distinct), dtype=bool)
    if holds(Real | Decimal | np.bool_):
        return "numeric", np.array(list(distinct), dtype=float)
    return "text", distinct.to_numpy(dtype=object)


def _days(name: str, dates: pd.Index) -> Floats:
    try:
        instants = pd.to_datetime(dates, utc=True).tz_localize(None).to_numpy()
    except pd.errors.OutOfBoundsDatetime as error:
        raise ValueError(f"Column {name!r} has a date out of range: {error}.") from None
    return (instants - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def _zones(dates: pd.Index) -> tuple[dt.tzinfo, ...]:
    each = (
        [dates.tz]
        if isinstance(dates, pd.DatetimeIndex)
        else [getattr(d, "tzinfo", None) for d in dates]
    )
    return tuple({str(zone): zone for zone in each if zone is not None}.values())


def _new_days(variable: Variable, distinct: pd.Index) -> Floats | None:
    """New dates or ISO 8601 text as days, or None if they are neither.

    A time without a zone is read on the clock of the training rows.
    """
    name, zones = variable.name, variable.zones
    if isinstance(distinct, pd.PeriodIndex) or isinstance(distinct[0], pd.Period):
        distinct = pd.PeriodIndex(distinct).to_timestamp()
    instants = pd.to_datetime(distinct, format="ISO8601", utc=True, errors="coerce")
    if instants.hasnans:
        return None
    if isinstance(distinct, pd.DatetimeIndex):
        naive, found = np.full(len(distinct), distinct.tz is None), _zones(distinct)
    else:
        stamps = pd.Index([pd.Timestamp(value) for value in distinct], dtype=object)
        naive, found = np.array([stamp.tz is None for stamp in stamps]), _zones(stamps)
    days = np.array(_days(name, instants))
    if found and not zones:
        message = (
            f"Column {name!r} had no time zone when the model was fitted, but in newdata it has "
            f"{found[0]}. Convert it to the training rows' clock, then drop the zone with "
            ".dt.tz_localize(None)."
        )
        if any(zone.utcoffset(None) != dt.timedelta() for zone in found):
            raise ValueError(message)
        warn(f"{message} Until then the training rows are taken to be in UTC.")
    if zones and naive.any():
        clock = instants[naive].tz_localize(None)
        local = clock.tz_localize(zones[0], ambiguous="NaT", nonexistent="NaT")
        if len(zones) > 1 or local.hasnans:
            raise ValueError(
                f"Column {name!r} was fitted in the time zone {' and '.join(map(str, zones[:3]))}, "
                f"where {clock[int(np.argmax(local.isna()))]} in newdata is not one instant. Give "
                "it a zone or an offset, as in '2024-11-03 01:30-06:00'."
            )
        days[naive] = _days(name, local)
    return days


def require_finite(column: Column, used: Bools, index: pd.Index) -> None:
    if column.variable.kind == "numeric" and (bad := np.isinf(column.values) & used).any():
        raise ValueError(
            f"Column {column.variable.name!r} is infinite in {rows(index, bad)}. Correct the "
            "value, or replace it with NaN to mark it as missing."
        )
