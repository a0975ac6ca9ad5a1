"""Remarks on a design that do not stop a fit, as sentences for the summary."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from semireg._formula.columns import Column
from semireg._formula.design import Design
from semireg._formula.evaluate import Operand
from semireg._formula.text import spelling_notes
from semireg._formula.wording import listing, quoted
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats

COSTLY = 1 / 3  # to lose more than this share of the rows or labels to gaps is worth a remark
NEARLY_ALL = 0.9
FEWEST_HIDDEN = 10  # fewer rows may lack both a predictor and the response by chance


def column_notes(design: Design, x: Floats) -> Iterator[str]:
    """Constant and identical columns. A sample of rows clears most without a full pass."""
    x = x[:, : x.shape[1] - len(design.auxiliary)]
    sample = x[:: max(1, len(x) // 64)] + 0.0  # adding zero turns -0.0 into 0.0
    flat = np.flatnonzero((sample == sample[0]).all(axis=0))
    constant = [j for j in flat if (x[:, j] == x[0, j]).all()]
    if constant:
        names = listing(design.columns[j] for j in constant)
        yield f"Constant predictors carry no information: {names}."
    suspects = defaultdict(list)
    for j in np.setdiff1d(np.arange(x.shape[1]), constant):
        suspects[sample[:, j].tobytes()].append(j)
    twins = defaultdict(list)
    for j in (j for group in suspects.values() if len(group) > 1 for j in group):
        twins[hash((x[:, j] + 0.0).tobytes())].append(design.columns[j])
    for group in [group for group in twins.values() if len(group) > 1][:5]:
        yield f"Identical predictors, whose slopes cannot be told apart: {listing(group)}."
    if "Unnamed: 0" in design.variables:
        yield "The predictor 'Unnamed: 0' is probably the row numbers of a CSV file."

    if design.has_intercept and not design.parsed.intercept:
        yield "A smooth of plain terms has a level of its own, so - 1 or + 0 changes nothing."


def loss_note(
    gaps: Mapping[str, int], lost: int, total: int, what: str, dotted: Sequence[str], aloud: bool
) -> str:
    """Name the columns whose ``gaps`` cost many of the rows, if any do.

    A column that only a dot brought in may never have been noticed, so that is also a warning.
    """
    if lost <= COSTLY * total:
        return ""
    ranked = sorted(gaps, key=lambda name: -gaps[name])
    worst = [name for name in ranked if 2 * gaps[name] > gaps[ranked[0]]]
    removal = " ".join(f"- {quoted(name)}" for name in worst[:5])
    message = (
        f"{lost:,} of the {total:,} {what} were dropped for a missing predictor, most often "
        f"{listing(worst, 5)}. Leave out what is not needed, as in y ~ . {removal}, or pass "
        "missing='impute'."
    )
    if aloud and set(worst) & set(dotted):
        warn(message)
    return message


def require_known_unlabeled(
    columns: Mapping[str, Column], labeled: Bools, imputing: bool, dotted: Sequence[str]
) -> None:
    """Refuse a predictor that is known only where the response is, as if measured along with it.

    Imputed, it gives errors at the labels that say nothing of the other rows. Dropped rows give a
    sound fit, so they are refused only if they are many and the column came in through a dot.
    """
    if (~labeled).sum() < FEWEST_HIDDEN or not labeled.any():
        return
    hidden = [
        name
        for name, column in columns.items()
        if column.missing[~labeled].mean() >= NEARLY_ALL
        and column.missing[labeled].mean() <= 1 - NEARLY_ALL
    ]
    if not imputing:  # where every predictor is missing, the rows are merely blank
        is_costly = (~labeled).mean() > COSTLY and len(hidden) < len(columns)
        hidden = [name for name in hidden if is_costly and name in dotted]
    if hidden:
        removal = " ".join(f"- {quoted(name)}" for name in hidden[:5])
        raise ValueError(
            f"A predictor that is missing on the unlabeled rows alone cannot help to predict them: "
            f"{listing(hidden, 5)}. The error at the labels would look too small. Leave it out, as "
            f"in y ~ . {removal}, or drop the unlabeled rows to study the labeled ones."
        )


def imputation_notes(imputed: Mapping[str, int]) -> Iterator[str]:
    if imputed:
        worst = sorted(imputed, key=lambda name: -imputed[name])
        counts = ", ".join(f"{imputed[name]:,} in {name!r}" for name in worst[:5])
        more = f", and others in {len(worst) - 5:,} more columns" if len(worst) > 5 else ""
        yield (
            f"Missing values were imputed from the other predictors: {counts}{more}. Standard "
            "errors treat them as if they had been observed."
        )


def level_notes(operand: Operand, codes: Any, labeled: Bools) -> Iterator[str]:
    if operand.levels is None:
        return
    name, levels = operand.expression.name, operand.levels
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
    if len(bare := np.setdiff1d(codes, codes[labeled])):
        yield f"No labeled row has these levels of {name}: {listing(levels[i] for i in bare)}."
    yield from spelling_notes(name, levels)
