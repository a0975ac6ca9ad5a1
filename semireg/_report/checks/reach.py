"""Checks for rows that the labels do not reach, or do not resemble."""

from collections.abc import Iterator

import numpy as np

from semireg._model.model import Model
from semireg._study.balance import imbalance_note

MOST_COLUMNS = 5  # that a note names


def unreached_rows(model: Model) -> Iterator[str]:
    """Count the rows at which every label has a kernel weight of 0."""
    count = int(model.at_rows.unreached.sum()) if model.fit.can_miss else 0
    if count:
        yield (
            f"No label reaches {count} of the rows, so each takes its nearest label's value; "
            "see unreached. A larger bandwidth would reach them."
        )


def unbalanced_labels(model: Model) -> Iterator[str]:
    """Say so if the tests of `Result.balance` find that the labels are no random sample."""
    note = imbalance_note(model)
    if note:
        yield note


def wild_rows(model: Model) -> Iterator[str]:
    """Count the unlabeled rows with a value so wild that the predictors' scales leave it out."""
    sample = model.sample
    predictors = sample.predictors
    if predictors.winsorized is predictors:
        return
    labeled = sample.x[sample.labeled]
    low = np.minimum(predictors.winsorized.box[0], labeled.min(axis=0))
    high = np.maximum(predictors.winsorized.box[1], labeled.max(axis=0))
    counts = ((sample.x < low) | (sample.x > high)).sum(axis=0)
    names = [f"{predictors.coding.columns[j]} ({counts[j]})" for j in np.flatnonzero(counts)]
    if names:
        more = " and more" if len(names) > MOST_COLUMNS else ""
        yield (
            "Some unlabeled rows lie far beyond the labels' range, in "
            f"{', '.join(names[:MOST_COLUMNS])}{more}. Their fitted values are extrapolations: "
            "check those rows for mistyped values."
        )
