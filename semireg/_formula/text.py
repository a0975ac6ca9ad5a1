"""Text that is not really a factor: numbers, dates and identifiers as spreadsheets save them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from semireg._formula.wording import listing, quoted, rows

MAX_LEVELS = 100
FEW_LEVELS = 10  # so many doses or depths may well be meant as a factor
EXAMINED = 2000  # distinct values, which is plenty to tell what a column holds

_MARKERS = {"?", "-", "--", "\u2013", ".", "na", "n/a", "n.a.", "nan", "null", "<na>", "missing"}
_MARKERS |= {"#n/a", "#value!", "#div/0!", "#num!", "#ref!"}
_LIMIT = re.compile(  # how a laboratory reports a value beyond what it can measure
    r"[<>≤≥].*|trace"
    r"|(?:n\W?d|b\W?d(?:\W?l)?|[ablu]{0,2}l?o[dq]|[ab][lq][lq]|[lm]dl|tntc)\b\W*[\d.,()\s]*"
    r"|(?:below|above|under|over|less than|not|non|un)\W*(?:\w+\W+)?"
    r"(?:detect|quanti|lo[dq]|limit).*",
    re.IGNORECASE,
)
_DIGITS = r"[.,]?\d[\d.,'\u2019\s]*(?:e[+-]?\d+)?"
_NUMBER = re.compile(
    rf"[<>≤≥~(]?=?\s*[+\-\u2212]?[$€£¥]?\s*-?{_DIGITS}\s*[%$€£)*]?|[+-]?inf", re.IGNORECASE
)
_AMOUNT = re.compile(  # one number, with any words or signs around it; a unit may hold a power
    r"(\D*?)(\d+(?:[.,'\u2019\s]\d+)*)((?:\D*(?:[^\W\d]|\^)[-\u2212]?[123](?!\d))*\D*)"
)
_MONTH = (
    r"(?:(?:jan|febr?)(?:uary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|oct(?:ober)?"
    r"|(?:sept?|nov|dec)(?:ember)?)"
)
_YEAR, _DAY, _GAP = r"(?:1[89]|2[01])\d\d", r"(?:[0-2]?\d|3[01])(?:st|nd|rd|th)?", r"[\W_]*"
_DATE = re.compile(
    rf"(?:[^\W\d]+,?\s+(?={_DAY}\W+\w+\W+\d\d|{_MONTH}\W+\d+\w*\W+\d))?"  # a weekday
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d{{4}}|\d\d)|\d{{4}}-(?:0\d|1[0-2])"
    rf"|(?:{_DAY}{_GAP})?{_MONTH}{_GAP}(?:{_DAY}\W+)?\d{{2,4}}|{_DAY}{_GAP}{_MONTH}"
    rf"|{_YEAR}{_GAP}{_MONTH}(?:{_GAP}{_DAY})?|(?:0?\d|1[0-2])/{_YEAR}"
    rf"|{_DAY}\W+[^\d]{{3,18}}\W{_YEAR}|{_YEAR}\D{{1,2}}\d\d?\D{{1,2}}{_DAY}\D?"  # any language
    rf"|{_YEAR}\d{{4}}T\d+Z?|(?:-?\d+ days?,? \+?)?\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\s?[ap]m)?)"
    r"(?:[T\s,:_]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)


class _Amount(NamedTuple):
    unit: str
    digits: str


def _amount(text: str) -> _Amount | None:
    """The parts of "12 µg/m3", "$56k" or "USD 1120". In "site 12" the number is only a name."""
    if len(text) > 40 or not (match := _AMOUNT.fullmatch(text)):
        return None
    before, digits, after = match.groups()
    if any(map(str.isalpha, before)):
        is_money = any(unicodedata.category(sign) == "Sc" for sign in before + after)
        has_code = re.fullmatch(r"[A-Z]{3}\s", before) and len(digits) > 2 and digits[0] != "0"
        if not (is_money or has_code or (not digits.isdecimal() and before[-1].isspace())):
            return None
    unit = f"{before.strip('+-<>~ ')} {after}".strip().casefold()
    return _Amount(unit, digits) if unit else None


def _measurements(texts: Sequence[str]) -> int:
    """How many are numbers with units, if there are too many for doses or other chosen levels.

    Mixed units count only if the numbers do not run 1, 2, 3, as those of "1st" or "2b" do.
    """
    amounts = [amount for text in texts if (amount := _amount(text))]
    if len(amounts) <= FEW_LEVELS:
        return 0
    whole = {int(amount.digits) for amount in amounts if amount.digits.isdecimal()}
    is_numbering = all(a.digits.isdecimal() for a in amounts) and max(whole) - min(whole) < 2 * len(
        whole
    )
    return 0 if is_numbering and len({a.unit for a in amounts}) > 1 else len(amounts)


def misread(name: str, cells: pd.Series, is_response: bool = False) -> str:
    """Why these cells are numbers or dates left as text, or "" if they are not."""
    distinct = {str(value).strip(): value for value in cells.drop_duplicates()}
    real = [text for text in distinct if not _is_marker(text) and not _is_limit_word(text)]
    real = real[:EXAMINED]

    def example(text: str) -> tuple[str, bool]:
        """The text with its rows, and whether only the first row has it."""
        found = cells.isin([distinct[text]]).to_numpy()
        return f"{text!r} in {rows(cells.index, found)}", found[0] and found.sum() == 1

    dates = [text for text in real if _DATE.fullmatch(text)]
    if 2 * len(dates) > len(real):
        stray = "" if real[0] == dates[0] else f" It also has {example(real[0])[0]}."
        return (
            f"Column {name!r} holds dates as text, such as {dates[0]!r}. Convert it with "
            "pd.to_datetime, giving format= or dayfirst= if the day comes first, or with "
            f"pd.to_timedelta for durations.{stray}"
        )
    others = [text for text in real if not _NUMBER.fullmatch(text)]
    if 2 * (len(real) - len(others) + _measurements(others)) <= len(real):
        return ""
    if len(real) - len(others) <= FEW_LEVELS and not _measurements(others):
        words = cells.isin([distinct[text] for text in others]).sum()
        if 2 * words > cells.isin([distinct[text] for text in real]).sum() and len(others) > 1:
            return ""  # a few numerals among the names that fill most rows
    odd = [text for text in distinct if not _is_float(text)] or list(distinct)
    bad = next((text for text in odd if _LIMIT.fullmatch(text)), odd[0])
    shown, is_first = example(bad)
    remedy = _remedy(bad, is_response)
    if bad == name.strip():
        remedy = "That repeats the header: drop such rows, then convert it with pd.to_numeric."
    elif (
        is_first
        and len(odd) < len(distinct)
        and not (_NUMBER.fullmatch(bad) or _LIMIT.fullmatch(bad))
    ):
        remedy = f"If that row holds units, read the file with skiprows=[1]. {remedy}"
    return f"Column {name!r} holds numbers as text, such as {shown}. {remedy}"


def _is_marker(text: str) -> bool:
    return text.casefold() in _MARKERS


def _is_limit_word(text: str) -> bool:
    return bool(_LIMIT.fullmatch(text)) and not _NUMBER.fullmatch(text)


def _is_float(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text))


def _remedy(bad: str, is_response: bool) -> str:
    if _is_float(bad):
        return "Convert it with pd.to_numeric."
    if _LIMIT.fullmatch(bad):
        return (
            "A response known only up to a limit goes in two columns, as in interval(lo, hi) ~ x, "
            "since leaving such rows out would bias the fit; a predictor needs a number."
        )
    if (
        _is_marker(bad)
        or not re.search(r"(?<![^\W\d])\d", bad)
        or (bad[0].isalpha() and not _amount(bad))
    ):
        limit = " If it marks a value beyond a limit, write interval(lo, hi) ~ x instead."
        return (
            f"If that marks a missing value, read the file with na_values=[{bad!r}] "
            f"(null_values= in polars).{limit * (is_response and not _is_marker(bad))}"
        )
    if re.fullmatch(r"[-+\d.,'\u2019\s]+", bad):
        return "Read the file with decimal=',' or with thousands= set to its separator."
    return "Remove the units or symbols with .str.replace, then convert it with pd.to_numeric."


def require_factor(name: str, levels: Sequence[Any], cells: pd.Series) -> None:
    """Raise unless text that the user has not wrapped in ``C()`` makes a sensible factor."""
    explicit = f"If these really are categories, write C({quoted(name)})."
    if reason := misread(name, cells):
        raise ValueError(f"{reason} {explicit}")
    count, n_rows = len(levels), len(cells)
    share = 1 / 2 if count > 2 * FEW_LEVELS else 2 / 3  # of the rows, that the levels may number
    if count > MAX_LEVELS or (count >= FEW_LEVELS and count > share * n_rows):
        raise ValueError(
            f"Column {name!r} has {count:,} different values in {n_rows:,} rows "
            f"({listing(levels, 3)}), so it looks like an identifier. Leave it out, as in "
            f"y ~ . - {quoted(name)}, or give its groups a random effect, (1 | {quoted(name)}). "
            f"{explicit}"
        )


def canonical(text: str) -> str:
    """The text in one Unicode form, without invisible characters."""
    text = unicodedata.normalize("NFKC", text)
    return text if text.isascii() else "".join(c for c in text if unicodedata.category(c) != "Cf")


def twin_notes(name: str, levels: Sequence[Any]) -> Iterator[str]:
    """Levels that may be one level typed in two ways. Only the user can tell."""
    alike = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            alike[" ".join(canonical(level).casefold().split())].append(level)
    twins = [level for group in alike.values() if len(group) > 1 for level in group]
    if any(canonical(level) != level for level in twins):
        escaped = listing(twins).encode("ascii", "backslashreplace").decode()
        yield (
            f"Levels of {name} that differ only in Unicode form, case or spaces stay apart: "
            f"{escaped}. Merge them, as with .str.normalize('NFKC')."
        )
    elif twins:
        yield f"Levels of {name} that differ only in case or spaces stay apart: {listing(twins)}."


def spelling_notes(name: str, levels: Sequence[Any]) -> Iterator[str]:
    """Levels that may be slips, markers of a missing value, or numbers."""
    yield from twin_notes(name, levels)
    texts = [level for level in levels if isinstance(level, str)]
    markers = [text for text in texts if text.strip().casefold() in {*_MARKERS, "nd", "n.d."}]
    if markers:
        yield f"{name} has levels that may mean a missing value: {listing(markers)}."
    amounts = [_amount(text.strip()) for text in texts if text not in markers]
    if len(amounts) > 2 and all(amounts) and len({one.unit for one in amounts if one}) == 1:
        yield (
            f"{name} holds numbers with a unit, such as {levels[0]!r}, which count as unordered "
            "levels. For a slope, remove the unit and convert it with pd.to_numeric."
        )
