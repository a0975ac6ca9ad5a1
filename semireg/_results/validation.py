"""Cross-validation of a result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from semireg._checks import require_count
from semireg._numerics.scores import mean_square
from semireg._search.folds import make_folds, run_jobs
from semireg._search.tuner import Choice

if TYPE_CHECKING:
    from semireg._results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out errors from real refits. Each Series covers the labeled rows.

    Attributes
    ----------
    predicted, resid, fold : Series
        Each row's prediction with its label hidden, its residual, and its fold's number.
    mse, rmse : float
        Weighted by any label weights. For intervals, a prediction inside one has no error.
    retuned : bool
    """

    predicted: pd.Series
    resid: pd.Series
    fold: pd.Series
    mse: float
    rmse: float
    retuned: bool

    def __repr__(self) -> str:
        how = "settings chosen in each" if self.retuned else "settings held fixed"
        return f"<CrossValidation: RMSE {self.rmse:.4g} over {self.fold.nunique()} folds, {how}>"


def cross_validate(
    result: "Result", folds: int | str, retune: bool, n_jobs: int | None
) -> CrossValidation:
    sample, recipe = result._sample, result._recipe
    if isinstance(folds, str) and folds != "loo":
        raise ValueError(f"`folds` must be a count of 2 or more, or 'loo'; got {folds!r}.")
    count = result.nobs if folds == "loo" else require_count("folds", folds, 2)
    if not (retune := retune and not recipe.request.is_fixed):
        recipe = recipe._replace(choice=Choice(result._choice.members))
    parts = make_folds(sample, count, recipe.labels_needed)
    jobs = [(sample, part) for part in parts]
    found = run_jobs(recipe.predict_fold, jobs, "Cross-validating", n_jobs, result._progress)
    predicted, number = np.empty(result.nobs), np.empty(result.nobs, int)
    for fold, (part, values) in enumerate(zip(parts, found, strict=True)):
        predicted[part], number[part] = values, fold
    residuals = sample.misses(slice(None), predicted)
    mse = mean_square(residuals, sample.weights)
    columns = {"predicted": predicted, "resid": residuals, "fold": number}
    predictions, misses, numbers = (result._by_label(v, name) for name, v in columns.items())
    return CrossValidation(predictions, misses, numbers, mse, mse**0.5, retune)
