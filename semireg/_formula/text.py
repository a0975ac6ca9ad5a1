"""Text that is not really a factor: numbers, dates and identifiers as spreadsheets save them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from semireg._formula.wording import listing, quoted

MAX_LEVELS = 100

_MARKERS = {"?", "-", "--", "\u2013", ".", "na", "n/a", "n.a.", "nan", "null", "<na>", "missing"}
_MARKERS |= {"#n/a", "#value!", "#div/0!", "#num!", "#ref!", "n.d.", "nd"}
_DIGITS = r"[.,]?\d[\d.,'\u2019\s]*(?:e[+-]?\d+)?"
_NUMBER = re.compile(
    rf"[<>≤≥~(]?=?\s*[+\-\u2212]?[$€£¥]?\s*-?{_DIGITS}\s*[%$€£)*]?|[+-]?inf", re.IGNORECASE
)
_WITH_UNIT = re.compile(rf"-?{_DIGITS}\s*([a-zµ°][a-z/²³]{{0,4}})", re.IGNORECASE)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{4}|\d\d)|\d{4}-(?:0\d|1[0-2])"
    rf"|(?:\d\d?[-\s])?{_MONTH}[-\s]+(?:\d\d?,?\s+)?\d{{2,4}}|\d\d?:\d\d(?::\d\d)?)"
    r"(?:[T\s,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


def misread(name: str, values: Sequence[Any]) -> str:
    """Why these distinct values are numbers or dates left as text, or "" if they are not."""
    texts = [str(value).strip() for value in values]
    real = [text for text in texts if text.casefold() not in _MARKERS][:2000]
    dates = [text for text in real if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(real):
        return (
            f"Column {name!r} holds dates as text, such as {dates[0]!r}. Convert it with "
            "pd.to_datetime, giving format= or dayfirst= if the day comes first."
        )
    units = [match[1] for text in real if (match := _WITH_UNIT.fullmatch(text))]
    has_unit = len(units) > 10 and len(set(units)) == 1
    numbers = sum(bool(_NUMBER.fullmatch(text)) for text in real)
    if 2 * (numbers + has_unit * len(units)) <= len(real):
        return ""
    odd = [text for text in texts if not _is_float(text)]
    bad = next((text for text in odd if text[0] in "<>≤≥"), (odd or texts)[0])
    return f"Column {name!r} holds numbers as text, such as {bad!r}. {_remedy(bad)}"


def _is_float(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))


def _remedy(bad: str) -> str:
    if _is_float(bad):
        return "Convert it with pd.to_numeric."
    if bad[0] in "<>≤≥":
        return (
            "A response known only up to a limit goes in two columns, as in interval(lo, hi) ~ x; "
            "a predictor needs a number."
        )
    if bad.casefold() in _MARKERS or not re.search(r"\d", bad):
        return (
            f"If that marks a missing value, read the file with na_values=[{bad!r}] "
            "(null_values= in polars)."
        )
    if re.fullmatch(r"[-+\d.,'\u2019\s]+", bad):
        return "Read the file with decimal=',' or with thousands= set to its separator."
    return "Remove the symbols with .str.replace, then convert it with pd.to_numeric."


def require_factor(name: str, levels: Sequence[Any], n_rows: int) -> None:
    """Raise unless text that the user has not wrapped in ``C()`` makes a sensible factor."""
    explicit = f"If these really are categories, write C({quoted(name)})."
    if reason := misread(name, levels):
        raise ValueError(f"{reason} {explicit}")
    count = len(levels)
    if count > MAX_LEVELS or (count > 20 and 2 * count > n_rows) or count == n_rows >= 10:
        raise ValueError(
            f"Column {name!r} has {count:,} different values in {n_rows:,} rows "
            f"({listing(levels, 3)}), so it looks like an identifier. Leave it out, as in "
            f"y ~ . - {quoted(name)}. {explicit}"
        )


def spelling_notes(name: str, levels: Sequence[Any]) -> Iterator[str]:
    """Levels that may be slips. They are reported, since only the user can tell."""
    alike = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            alike[" ".join(level.casefold().split())].append(level)
    if twins := [level for group in alike.values() if len(group) > 1 for level in group]:
        yield f"Levels of {name} that differ only in case or spaces stay apart: {listing(twins)}."
    if markers := [level for key in alike if key in _MARKERS for level in alike[key]]:
        yield f"{name} has levels that may mean a missing value: {listing(markers)}."
    amounts = [_WITH_UNIT.fullmatch(key) for key in alike if key not in _MARKERS]
    if len(amounts) > 2 and all(amounts) and len({match[1] for match in amounts if match}) == 1:
        yield (
            f"{name} holds numbers with a unit, such as {levels[0]!r}, which count as unordered "
            "levels. For a slope, remove the unit and convert it with pd.to_numeric."
        )
