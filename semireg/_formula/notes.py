"""Remarks on a design that do not stop a fit, as sentences for the summary."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from semireg._formula.columns import Column
from semireg._formula.design import Design
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.parser import Formula
from semireg._formula.response import Response
from semireg._formula.spelling import spelling_notes
from semireg._formula.wording import listing, removal
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats

COSTLY = 1 / 3  # to lose more than this share of the rows or labels to gaps is worth a remark
NEARLY_ALL = 0.9
FEWEST_HIDDEN = 10  # fewer rows may lack both a predictor and the response by chance


def column_notes(design: Design, x: Floats) -> Iterator[str]:
    """Note constant columns. A sample of rows clears most without a full pass."""
    singles = [term.columns for term in design.terms if not term.is_block]
    places = [j for span in singles for j in range(span.start, span.stop)]
    sample = x[:: max(1, len(x) // 64)]
    is_flat = (sample == sample[0]).all(axis=0)
    constant = [j for j in places if is_flat[j] and (x[:, j] == x[0, j]).all()]
    if constant:
        names = listing(design.columns[j] for j in constant)
        yield f"Constant predictors carry no information: {names}."


def has_response(parsed: Formula, columns: Mapping[str, Column]) -> Bools:
    """Find the rows that have any of the response's columns."""
    return np.any([~columns[name].missing for name in parsed.response.variables], axis=0)


def loss_of_rows(
    parsed: Formula,
    observed: Mapping[str, Column],
    needed: Mapping[str, Column],
    kept: Bools,
    aloud: bool,
) -> str:
    """Write a note if gaps cost many of the rows, or else many of the labels."""
    if kept.all():
        return ""
    subsets = {"rows": np.ones_like(kept), "labeled rows": has_response(parsed, observed)}
    for what, among in subsets.items():
        gaps = {name: np.count_nonzero(column.missing & among) for name, column in needed.items()}
        lost = np.count_nonzero(among & ~kept)
        note = loss_note(gaps, int(lost), int(among.sum()), what, parsed.dotted, aloud)
        if note:
            return note
    return ""


def loss_note(
    gaps: Mapping[str, Any], lost: int, total: int, what: str, dotted: Sequence[str], aloud: bool
) -> str:
    """Name the columns whose ``gaps`` cost many of the rows, if any do.

    A column that only a dot brought in may never have been noticed, so that is also a warning.
    """
    if lost <= COSTLY * total:
        return ""
    ranked = sorted(gaps, key=lambda name: -gaps[name])
    worst = [name for name in ranked if 2 * gaps[name] > gaps[ranked[0]]]
    message = (
        f"{lost:,} of the {total:,} {what} were dropped for a missing predictor, most often "
        f"{listing(worst, 5)}. Leave out what is not needed, as in y ~ . {removal(worst[:5])}. "
        "With missing='impute' such rows are predicted, but their labels are still not used."
    )
    if aloud and set(worst) & set(dotted):
        warn(message)
    return message


def require_known_unlabeled(parsed: Formula, columns: Mapping[str, Column], imputing: bool) -> None:
    """Refuse a predictor that is known only where the response is, as if measured along with it.

    Imputed, it gives errors at the labels that say nothing of the other rows. Dropped rows give a
    sound fit, so they are refused only if they are many and the column came in through a dot.
    """
    is_labeled = has_response(parsed, columns)
    n_unlabeled = np.count_nonzero(~is_labeled)
    if n_unlabeled < FEWEST_HIDDEN or not is_labeled.any():
        return
    gaps = {name: columns[name].missing for e in parsed.predictors for name in e.variables}
    hidden = [
        name
        for name, is_missing in gaps.items()
        if np.count_nonzero(is_missing & ~is_labeled) >= NEARLY_ALL * n_unlabeled
        and is_missing[is_labeled].mean() <= 1 - NEARLY_ALL
    ]
    if not imputing:  # where every predictor is missing, the rows are merely blank
        is_costly = n_unlabeled > COSTLY * len(is_labeled) and len(hidden) < len(gaps)
        hidden = [name for name in hidden if is_costly and name in parsed.dotted]
    if hidden:
        raise ValueError(
            f"A predictor that is missing on the unlabeled rows alone cannot help to predict them: "
            f"{listing(hidden, 5)}. The error at the labels would look too small. Leave it out, as "
            f"in y ~ . {removal(hidden[:5])}, or drop the unlabeled rows to study the labeled ones."
        )


def imputation_notes(imputed: Mapping[str, int], unused_labels: int) -> Iterator[str]:
    worst = sorted(filter(imputed.get, imputed), key=lambda name: -imputed[name])
    if worst:
        counts = ", ".join(f"{imputed[name]:,} in {name!r}" for name in worst[:5])
        more = f", and others in {len(worst) - 5:,} more columns" if len(worst) > 5 else ""
        note = f"Missing values were imputed from the other predictors: {counts}{more}."
        if unused_labels:
            note += (
                f" The labels of those rows ({unused_labels:,}) would bias the effects, so the fit "
                "counts them as unlabeled."
            )
        yield note


def unlabeled_levels(operands: Sequence[Operand], values: Sequence[Any], labeled: Bools) -> str:
    """Write one note on the levels of all factors that have rows but no label."""
    parts = []
    for operand, codes in zip(operands, values, strict=True):
        if operand.levels:
            rows, labels = (
                np.bincount(some, minlength=len(operand.levels)) for some in (codes, codes[labeled])
            )
            levels = [operand.levels[i] for i in np.flatnonzero((rows > 0) & (labels == 0))]
            if levels:
                parts.append(f"{operand.expression.name}: {listing(levels, 5)}")
    return f"No labeled row has these levels of {'; of '.join(parts)}." if parts else ""


def level_notes(operand: Operand) -> Iterator[str]:
    """Note a factor's levels that have no row, or that look like slips."""
    levels = operand.levels
    if levels is None:
        return
    name = operand.expression.name
    if operand.unused:
        yield f"Unused levels of {name} were left out: {listing(operand.unused)}."
    for argument in "reference", "omit":  # patsy reads a number that is no level as a position
        given = getattr(operand.contrast, argument, None)
        is_position = isinstance(given, int) and given not in levels and len(levels) > 1
        if is_position and (operand.unused or not isinstance(levels[0], str)):
            yield (
                f"No row has the level {given} in {name}, so it was read as a position, and the "
                f"contrast's base level is {levels[given or 0]!r}. Name a level that occurs."
            )
    yield from spelling_notes(name, levels)


def response_notes(
    design: Design, response: Response, data: TableRows, classes: str
) -> Iterator[str]:
    """Note doubtful classes, classes without a label, and rows without trials."""
    name = design.response
    side = design.sides[0]
    if classes:
        yield from spelling_notes(name, side.levels or ())
    if classes == "unordered" and response.is_labeled.all() and -1 in (side.levels or ()):
        yield (
            f"-1 counts as a class of {name}. If it marks unlabeled rows, as in scikit-learn, "
            "make it NaN."
        )
    if classes and side.unused:
        which = "those classes" if len(side.unused) > 1 else "that class"
        yield f"No label of {name} is {listing(side.unused, 5)}, so the fit leaves out {which}."
    if response.trials is not None and (response.trials == 0).any():
        yield f"{name} has no trials, and so no label, in {data.describe(response.trials == 0)}."
