"""Predictions for every row, from fits that never saw that row's label.

The drawn labels are dealt into folds, and each fold gets a fit of its own to the other labels,
which repeats the whole search. A label is predicted by its own fold's fit, and an unlabeled row by
the mean of the folds' fits. The fits' errors at the labels are then a fair sample of their errors
at the other rows, whatever the model (Sanguiao Sande and Zhang, 2020, arXiv:2003.11423).
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from semireg._core.estimator import Estimator
from semireg._core.refit import refit
from semireg._core.sample import Sample
from semireg._study.design import SamplingDesign, divided, sums_by
from semireg._utils.exceptions import SemiregWarning
from semireg._utils.runtime import run_jobs
from semireg._utils.types import Bools, Floats, Ints

# With few labels each fit must see most of them. With many, the fits are slow and stable.
FOLDS = 10
FEWER_FOLDS = 3
MANY_LABELS = 500
PROBED_ROWS = 1000  # every fold predicts so many unlabeled rows; any others get one fold each
FEW_VALUES = 12  # labels that take no more values than this are a scale, such as ratings


class Folds(NamedTuple):
    """Which fold's fit predicts which row. The arrays have an entry for each such pair."""

    size: int  # the number of folds
    of_labels: Ints  # each label's fold; -1 for one that was not drawn, which every fit sees
    rows: Ints
    folds: Ints
    shares: Floats  # of the pair in its row's prediction
    held_out: Ints  # the pair that predicts each label
    probed: (
        Ints  # folds by rows: the pairs of the labels, then of the rows that every fold predicts
    )


def make_folds(design: SamplingDesign, order: Ints, seed: int) -> Folds:
    """Deal whole units into folds, evenly within each stratum.

    ``order`` lists the rows in a way that does not depend on their order in the table.
    """
    rng = np.random.default_rng([seed, *b"folds"])
    shuffled = rng.permutation(order)
    places = np.argsort(shuffled)
    drawn = design.labeled[design.is_drawn]
    drawn = drawn[np.lexsort((places[drawn], design.strata[drawn]))]
    turns = pd.factorize(design.groups[drawn])[0]
    most = FOLDS if len(design.labeled) < MANY_LABELS else FEWER_FOLDS
    count = int(min(most, turns.max(initial=0) + 1))
    of_rows = np.full(len(order), -1)
    of_rows[drawn] = turns % count
    of_labels = of_rows[design.labeled]

    # An unlabeled row's fits count as their folds do among the labels of its stratum.
    stood_for = (design.weights - 1)[:, None] * (of_labels[:, None] == np.arange(count))
    shares = sums_by(design.strata[design.labeled] + 1, stood_for, design.strata.max() + 2)
    shares = divided(shares, shares.sum(axis=1, keepdims=True), 1 / count)

    others = shuffled[~np.isin(shuffled, design.labeled)]
    probed, single = others[:PROBED_ROWS], others[PROBED_ROWS:]
    limits = shares.cumsum(axis=1)[design.strata[single] + 1, :-1]
    single_folds = np.sum(rng.random(len(single))[:, None] > limits, axis=1)

    shared = np.r_[design.labeled, probed]
    own_fold = np.maximum(of_labels, 0)
    shared_shares = np.vstack([np.eye(count)[own_fold], shares[design.strata[probed] + 1]])
    pairs = np.arange(count * len(shared)).reshape(count, -1)
    return Folds(
        count,
        of_labels,
        rows=np.r_[np.tile(shared, count), single],
        folds=np.r_[np.repeat(np.arange(count), len(shared)), single_folds],
        shares=np.r_[shared_shares.T.ravel(), np.ones(len(single))],
        held_out=pairs[own_fold, np.arange(len(own_fold))],
        probed=pairs,
    )


class WorkingModel(NamedTuple):
    """The model that is fitted to each fold. It need not be right."""

    estimator: Estimator
    sample: Sample
    kept: Bools  # the rows of the table that the sample holds
    columns: Floats  # maps its classes to the study's, which may include some with no label


def cross_predict(
    model: WorkingModel | None,
    labels: Floats,
    design: SamplingDesign,
    folds: Folds,
    n_jobs: int | None,
    progress: bool | None,
) -> Floats:
    """Predict each pair. ``labels`` has one column, or an indicator for each class.

    Any prediction that ignores the fold's own labels is valid. So where there is no model, or its
    fit fails or gives no number, the mean of the other labels serves.
    """
    weights = design.weights * (folds.of_labels != np.arange(folds.size)[:, None])
    predicted = divided(weights @ labels, weights.sum(axis=1, keepdims=True))[folds.folds]
    if model is None:
        return predicted

    places = np.cumsum(model.kept) - 1
    sample_labels = np.flatnonzero(model.kept)[model.sample.labeled]
    pairs, jobs = [], []
    for fold in range(folds.size):
        hidden = np.flatnonzero(np.isin(sample_labels, design.labeled[folds.of_labels == fold]))
        pairs.append(np.flatnonzero((folds.folds == fold) & model.kept[folds.rows]))
        jobs.append((model.estimator, model.sample, hidden, places[folds.rows[pairs[-1]]]))
    fitted = run_jobs(_fit_fold, jobs, "Cross-fitting", n_jobs, progress)
    for at, values in zip(pairs, fitted, strict=True):
        if values is not None:
            values = values.reshape(len(at), -1) @ model.columns
            predicted[at] = np.where(np.isfinite(values), values, predicted[at])
    return predicted


def _fit_fold(estimator: Estimator, sample: Sample, hidden: Ints, rows: Ints) -> Floats | None:
    """Predict some rows from a fit without the hidden labels, or give None if there is no fit."""
    if len(sample.labeled) - len(hidden) < estimator.labels_needed:
        return None
    with suppress(ValueError, ArithmeticError), warnings.catch_warnings():
        warnings.simplefilter("ignore", SemiregWarning)
        return refit(estimator, sample, hidden, None, rows).predicted
    return None


@dataclass(frozen=True, eq=False)
class CrossFit:
    """A costly column: its labels, and what the folds' fits expect of it at each pair."""

    labels: Any  # numbers, or a Categorical of classes
    predicted: Floats  # pairs by one column of means, or by the chance of each class
    held_out: Ints

    @property
    def has_classes(self) -> bool:
        return isinstance(self.labels, pd.Categorical)

    @cached_property
    def limits(self) -> tuple[float, float]:
        """One range beyond the labels' range. No residual says anything of a fit out there."""
        low, high = self.labels.min(), self.labels.max()
        return (2 * low - high, 2 * high - low) if high > low else (-np.inf, np.inf)

    def distribution(self, count: int, has_levels: bool) -> tuple[Any, Floats]:
        """List the values that each pair's label may have, and their chances, as pairs by values.

        The values come flat. A number has ``count`` equally likely ones, about its predicted mean,
        with the spread of the held-out errors at such a mean. They keep to the labels' range, where
        any expression is defined. Whole numbers stay whole, and levels stay levels.
        """
        if self.has_classes:
            codes = np.tile(np.arange(self.predicted.shape[1]), len(self.predicted))
            return pd.Categorical.from_codes(codes, dtype=self.labels.dtype), self.predicted
        seen = np.unique(self.labels)
        means = self.predicted.clip(seen[0], seen[-1])
        if len(seen) == 2:
            chances = (means - seen[0]) / (seen[1] - seen[0])
            return np.tile(seen, len(means)), np.hstack([1 - chances, chances])

        errors = special.ndtri((np.arange(count) + 0.5) / count)
        values = (means + self._spread(means) * errors / errors.std()).clip(seen[0], seen[-1])
        if has_levels or len(seen) <= min(FEW_VALUES, len(self.labels) / 2):
            values = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]
        elif np.all(seen == seen.round()):
            values = values.round()
        return values.ravel(), np.full(values.shape, 1 / count)

    def _spread(self, means: Floats) -> Floats:
        """Estimate the SD of a normal error as a line in the predicted mean."""
        held_out = means[self.held_out, 0]
        sizes = np.abs(self.labels - held_out) * np.sqrt(np.pi / 2)
        centred = held_out - held_out.mean()
        slope = divided(centred @ sizes, centred @ centred)
        return np.maximum(sizes.mean() + slope * (means - held_out.mean()), sizes.mean() / 4)
