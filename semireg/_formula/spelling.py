"""Levels that are one level typed in several ways, such as ``North``, ``north`` and ``North.``."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd

from semireg._formula.text import MISSING_MARKERS, amount_in
from semireg._formula.wording import listing

# Three letters or more. In a code, such as the genotype Aa or the key ab1, case may matter.
_WORD = re.compile(r"\b[^\W\d_]{3,}\b")
FINAL_MARKS = ".,;: "


def spelling(text: str) -> str:
    """Reduce text to a form that all the ways of typing it share.

    That is one Unicode form without invisible characters or spare spaces, and with no final
    punctuation after two letters or more. Words in capitals or with an initial capital also go to
    lower case.
    """
    text = " ".join(unicodedata.normalize("NFC", text).split())
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    if sum(map(str.isalpha, text)) > 1:
        text = text.rstrip(FINAL_MARKS)
    if not _WORD.search(text):
        return text
    text = unicodedata.normalize("NFKC", text)
    has_usual_case = text.isupper() or text.istitle() or text == text.capitalize()
    return text.casefold() if has_usual_case else text


def places_by_spelling(levels: Iterable[Any]) -> dict[str, int]:
    """Map each spelling to the position of the level that has it, or to -1 if several do."""
    places: dict[str, int] = {}
    for place, level in enumerate(levels):
        form = spelling(str(level))
        places[form] = -1 if form in places else place
    return places


def _alike(levels: Iterable[Any], loosely: bool) -> list[list[str]]:
    """Gather the levels that share a spelling with another."""
    groups = defaultdict(list)
    for level in levels:
        if isinstance(level, str) and level.strip():
            form = spelling(level)
            if loosely:
                form = unicodedata.normalize("NFKC", form).casefold().rstrip(FINAL_MARKS)
            groups[form].append(level)
    return [group for group in groups.values() if len(group) > 1]


def merged_spellings(name: str, cells: pd.Series) -> tuple[pd.Series, str]:
    """Give each level its commonest spelling. Also return a note on that, or "" if none changed."""
    counts = cells.value_counts(sort=False)
    merges = {}
    for group in _alike(counts.index[counts > 0].tolist(), loosely=False):
        commonest, *others = sorted(group, key=lambda level: (-counts[level], len(level), level))
        merges.update(dict.fromkeys(others, commonest))
    if not merges:
        return cells, ""
    merged = cells.copy()
    is_changed = cells.isin(list(merges)).to_numpy()
    merged[is_changed] = cells[is_changed].astype(object).map(merges).to_numpy()
    if isinstance(merged.dtype, pd.CategoricalDtype):
        merged = merged.cat.remove_categories(list(merges))
    shown = ", ".join(f"{old!a} as {new!a}" for old, new in list(merges.items())[:5])
    more = f", and {len(merges) - 5:,} more" if len(merges) > 5 else ""
    return merged, (
        f"Some levels of {name} differ only in case, spaces, punctuation or Unicode form, so they "
        f"were read as one: {shown}{more}. If they are different levels, rename them."
    )


def twin_notes(name: str, levels: Sequence[Any]) -> Iterator[str]:
    """Note levels that stay apart, though they may be one level typed in two ways.

    Three cases of a short code, such as AA, Aa and aa, are taken to be meant.
    """
    groups = _alike(levels, loosely=True)
    suspect = [g for g in groups if len(set(map(spelling, g))) < max(len(g), 3)]
    if suspect:
        twins = ", ".join(ascii(level) for group in suspect[:5] for level in group)
        yield (
            f"Levels of {name} that differ only in case or spaces, punctuation or Unicode form "
            f"stay apart: {twins}. If they are one level, spell them alike."
        )


def spelling_notes(name: str, levels: Sequence[Any]) -> Iterator[str]:
    """Note levels that may be slips, markers of a missing value, or numbers."""
    yield from twin_notes(name, levels)
    texts = [level for level in levels if isinstance(level, str)]
    doubtful = {*MISSING_MARKERS, "nd", "n.d.", "-99", "-999", "-9999"}
    markers = [level for level in levels if str(level).strip().casefold() in doubtful]
    if markers:
        yield f"{name} has levels that may mean a missing value: {listing(markers)}."
    amounts = [amount_in(text.strip()) for text in texts if text not in markers]
    units = {amount and amount.unit for amount in amounts}
    if len(amounts) > 2 and len(units) == 1 and None not in units:
        yield (
            f"{name} holds numbers with a unit, such as {levels[0]!r}, which count as unordered "
            "levels. For a slope, remove the unit and convert it with pd.to_numeric."
        )
