"""The error, and the precision of the mean, to expect from more labels.

The squared error is the noise's variance plus a part that more labels remove. A linear smoother's
residuals are too small by the factor by which its held-out errors are too large, so the geometric
mean of their mean squares estimates the noise. The removable part falls as a power of the labels.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from semireg._study.mean import estimate_mean
from semireg._study.study import Study
from semireg._study.table import Table
from semireg._utils.checks import require_count
from semireg._utils.exceptions import UnavailableError
from semireg._utils.types import Ints

SMOOTH_RATE = 0.7  # that power for a smooth; for a model with a fixed set of columns it is 1


def read_counts(table: Table, labels: Any) -> Ints:
    have, rows = table.model.counts.labeled, table.model.sample.rows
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


def forecast(study: Study, counts: Ints, alpha: float) -> pd.DataFrame:
    model, have = study.model, study.model.counts.labeled
    model.require_exact("forecast()")
    domain = study.design.plan.within(np.arange(have), model.counts.unlabeled)
    held, seen = (domain.of_rest((study.y - f) ** 2) for f in (study.held_out, model.fit.at_labels))
    now, noise = (1 + study.optimism) * held, np.sqrt(held * min(seen, held))
    squares = noise + (now - noise) * (have / counts) ** (SMOOTH_RATE if study.is_smooth else 1)

    mean = estimate_mean(study, alpha, None)
    assert not isinstance(mean, pd.DataFrame)
    drawn, left = np.count_nonzero(domain.others), domain.rows - counts
    growth = 1 + (counts - have) / drawn
    t = stats.t.isf(alpha / 2, np.r_[1, growth] * domain.drawn - 1)
    shares = squares / (now or 1) * left / domain.rest / growth
    half_widths = (mean.conf_high - mean.conf_low) / 2 * np.sqrt(shares) * t[1:] / t[0]
    found = {"labels": counts, "rmse": np.sqrt(squares), "mean_half_width": half_widths}
    return study.annotated(pd.DataFrame(found))
