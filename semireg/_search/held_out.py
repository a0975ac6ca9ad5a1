"""Held-out errors that include the cost of tuning, for the statements that are built on them."""

from typing import NamedTuple

import numpy as np

from semireg._numerics.sample import Sample
from semireg._search.folds import Recipe, make_folds, run_jobs
from semireg._types import Floats, Ints

PROBED_ROWS = 2000


class Refits(NamedTuple):
    """What the folds' fits predict, each tuned without its own labels."""

    folds: list[Ints]
    residuals: Floats  # of each label, from the fit that did not see it
    probed: Ints  # some unlabeled rows
    at_probed: Floats  # the folds' average fit there


def default_folds(sample: Sample) -> int:
    """Ten, or five where a fit is slow and loses little with a fifth of its labels."""
    return 10 if len(sample.labeled) <= 300 else 5


def _refit(recipe: Recipe, sample: Sample, fold: Ints, probed: Ints) -> list[Floats]:
    rows = np.r_[sample.labeled[fold], probed]
    return np.split(recipe.fit(sample.hiding(fold)).predict(sample.x[rows]), [len(fold)])


def refit_folds(
    recipe: Recipe, sample: Sample, n_jobs: int | None, progress: bool | None
) -> Refits:
    folds = make_folds(sample, default_folds(sample), recipe.labels_needed)
    probed = sample.some_rows(PROBED_ROWS, ~sample.is_labeled)
    jobs = [(recipe, sample, fold, probed) for fold in folds]
    residuals, at_probed = np.empty(len(sample.labeled)), np.zeros(len(probed))
    found = run_jobs(_refit, jobs, "Refitting", n_jobs, progress)
    for fold, (held, others) in zip(folds, found, strict=True):
        residuals[fold] = sample.misses(fold, held)
        at_probed += others * len(fold) / len(residuals)
    return Refits(folds, residuals, probed, at_probed)
