"""Dates as numbers: days since 1970-01-01 in UTC."""

import datetime as dt

import numpy as np
import pandas as pd

from semireg._utils.exceptions import warn
from semireg._utils.types import Floats

Zones = tuple[dt.tzinfo, ...]


def as_days(name: str, dates: pd.Index) -> Floats:
    try:
        instants = pd.to_datetime(dates, utc=True).tz_localize(None).to_numpy()
    except pd.errors.OutOfBoundsDatetime as error:
        raise ValueError(f"Column {name!r} has a date out of range: {error}.") from None
    return (instants - np.datetime64(0, "s")) / np.timedelta64(1, "D")


def zones_of(dates: pd.Index) -> Zones:
    """List the time zones of some dates: none if they are naive, and rarely several."""
    if isinstance(dates, pd.DatetimeIndex):
        return () if dates.tz is None else (dates.tz,)
    zones = (getattr(date, "tzinfo", None) for date in dates)
    return tuple({str(zone): zone for zone in zones if zone is not None}.values())


def new_days(name: str, dates: pd.Index, fitted_zones: Zones) -> Floats | None:
    """Turn new dates or ISO 8601 text into days, or return None if they are neither.

    A time without a zone is read on the clock of the training rows.
    """
    if isinstance(dates[0], pd.Period):
        dates = pd.PeriodIndex(dates).to_timestamp()
    instants = pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce")
    if instants.hasnans:
        return None
    if isinstance(dates, pd.DatetimeIndex):
        is_naive = np.full(len(dates), dates.tz is None)
    else:
        dates = pd.Index([pd.Timestamp(date) for date in dates], dtype=object)
        is_naive = np.array([date.tz is None for date in dates])
    days = np.array(as_days(name, instants))
    if not fitted_zones:
        _require_naive(name, zones_of(dates))
    elif is_naive.any():
        clock_times = instants[is_naive].tz_localize(None)
        local = clock_times.tz_localize(fitted_zones[0], ambiguous="NaT", nonexistent="NaT")
        if len(fitted_zones) > 1 or local.hasnans:
            zones = " and ".join(map(str, fitted_zones[:3]))
            raise ValueError(
                f"Column {name!r} was fitted in the time zone {zones}, where "
                f"{clock_times[int(np.argmax(local.isna()))]} in newdata is not one instant. Give "
                "it a zone or an offset, as in '2024-11-03 01:30-06:00'."
            )
        days[is_naive] = as_days(name, local)
    return days


def _require_naive(name: str, zones: Zones) -> None:
    """Refuse new dates with a zone when the training rows had none. UTC is only doubted."""
    if not zones:
        return
    message = (
        f"Column {name!r} had no time zone when the model was fitted, but in newdata it has "
        f"{zones[0]}. Convert it to the training rows' clock, then drop the zone with "
        ".dt.tz_localize(None)."
    )
    if any(zone.utcoffset(None) != dt.timedelta() for zone in zones):
        raise ValueError(message)
    warn(f"{message} Until then the training rows are taken to be in UTC.")
