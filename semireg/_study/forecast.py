"""The error, and the precision of the mean, to expect from more labels.

The squared error is the noise's variance plus a part that more labels remove. A linear smoother's
residuals are too small by the factor by which its held-out errors are too large, so the geometric
mean of their mean squares estimates the noise. The removable part falls as a power of the labels.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from semireg._inference.multiplicity import t_limit
from semireg._model.model import Model
from semireg._study import questions
from semireg._study.answers import Answers, Precision, product_index
from semireg._study.breakdown import Breakdown
from semireg._study.design import divided
from semireg._study.evidence import gather_evidence
from semireg._study.survey import Survey
from semireg._utils.checks import require_count
from semireg._utils.exceptions import UnavailableError
from semireg._utils.types import Floats, Ints

SMOOTH_RATE = 0.7  # that power for a smooth; for a model with a fixed set of columns it is 1
PLANNED = "planned"  # the level of the index that holds the totals of labels


def read_counts(survey: Survey, labels: Any) -> Ints:
    have, rows = int(survey.response.is_known.sum()), round(survey.population.counts.sum())
    if have == rows:
        raise UnavailableError(f"All {rows:,} rows are labeled, so there is nothing to forecast.")
    if labels is None:
        return np.unique(np.minimum(have * np.array([1, 2, 4, 8]), rows))
    given = labels if isinstance(labels, Iterable) and not isinstance(labels, str) else [labels]
    counts = np.array([require_count("labels", count) for count in given], int)
    if not len(counts) or counts.min() < have or counts.max() > rows:
        raise ValueError(
            f"`labels` must be totals from the {have:,} that the fit has to its {rows:,} rows; got "
            f"{counts.tolist()}. Count the present labels in each."
        )
    return counts


def forecast(
    survey: Survey, model: Model, labels: Any, by: Any, precision: Precision
) -> tuple[Answers, Floats]:
    """Forecast the mean's interval and the RMSE of a prediction, at each total of labels."""
    model.require_numbers("forecast()", "Make a study of one of them, such as I(y == 'a').")
    model.require_exact("forecast()")
    counts = read_counts(survey, labels)
    parts = Breakdown(survey, by)
    if parts.costly:
        raise ValueError("A forecast needs `by` columns that are known on every row.")
    now = questions.mean(survey, None, by, None, precision)
    evidence = gather_evidence(survey, [survey.response.name], precision.n_jobs)
    design, fit = evidence.design, evidence.fits[survey.response.name]
    have = len(design.labeled)

    held = np.average(
        (fit.labels - fit.predicted[fit.held_out, 0]) ** 2, weights=design.weights - 1
    )
    noise = np.sqrt(held * min(np.mean(model.residuals**2), held))
    is_smooth = any(term.role in ("joint", "smooth") for term in model.sample.predictors.terms)
    squares = noise + (held - noise) * (have / counts) ** (SMOOTH_RATE if is_smooth else 1)

    # Arrays of totals by levels. Each level gets new labels in proportion to its unlabeled rows.
    rest = design.unlabeled_in(parts.levels)
    added = np.outer(counts - have, rest / rest.sum())
    drawn = np.bincount(parts.levels[design.labeled], design.is_drawn, len(rest))
    growth = 1 + added / np.maximum(drawn, 1)
    shares = divided(squares, held, 1)[:, None] * (1 - divided(added, rest)).clip(0) / growth
    scales = np.sqrt(shares).ravel()

    places = np.tile(np.arange(len(rest)), len(counts))
    later = now.take(places, product_index(pd.Index(counts, name=PLANNED), parts.index))
    errors = later.errors.combined(sparse.diags_array(scales, format="csr"))
    df = (later.df + 1) * growth.ravel() - 1
    margins = later.table[["conf_low", "conf_high"]].to_numpy() - later.values[:, None]
    scales *= t_limit(now.alpha, df) / t_limit(now.alpha, later.df)
    note = (
        "The further labels are taken to be drawn at random, and to show no structure or outliers "
        "that these have not. Each interval is centred on the present estimate."
    )
    later = replace(
        later,
        title=f"Forecast for the mean of {survey.response.name}",
        errors=replace(errors, most_df=df),
        has_tails=False,
        ends=later.values[:, None] + margins * scales[:, None],
        labels=later.labels + np.round(added.ravel()).astype(int),
        labels_only_errors=np.full(len(places), np.nan),
        notes=[*now.notes, note],
    )
    return later.sorted([*parts.by, PLANNED]), np.sqrt(squares)
