"""Cross-validation of a result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semireg._core.loss import error, mse
from semireg._core.splitters import RandomFolds, Splitter, fold_numbers, tested_labels
from semireg._inference.by_row import by_row
from semireg._model.folds import read_folds
from semireg._model.model import HeldOutFits, Model

PROBED_ROWS = 2000
Retuned = Callable[[], HeldOutFits]  # ``retuned_fits``, which the caller keeps once it has run


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out errors from real refits. Each Series covers the labels that were tested.

    Attributes
    ----------
    predicted, resid, fold : Series
        Each row's prediction with its label hidden, its residual, and its fold's number. For
        classes, `predicted` is a DataFrame of probabilities.
    mse, rmse : float
        Weighted by any label weights. For intervals, a prediction inside one has no error.
    retuned : bool
        Whether each refit chose its own settings.
    loss : float
        The error that suits the family: the RMSE, a mean deviance or the mean absolute error.
    loss_name : str
        Its name, such as "RMSE" or "Poisson deviance".
    """

    predicted: pd.Series
    resid: pd.Series
    fold: pd.Series
    mse: float
    rmse: float
    retuned: bool
    loss: float = float("nan")
    loss_name: str = "RMSE"

    def __repr__(self) -> str:
        how = "settings chosen in each" if self.retuned else "settings held fixed"
        found = f"{self.loss_name} {self.loss:.4g}"
        return f"<CrossValidation: {found} over {self.fold.nunique()} folds, {how}>"


def cross_validate(
    model: Model, folds: Any = 10, retune: bool = False, n_jobs: int | None = None
) -> CrossValidation:
    retune = retune and not model.call.estimator.is_fixed
    sample, splitter = model.sample, read_folds(folds, model.frame, model.sample)
    parts, predicted, *_ = model.held_out(splitter, retune, n_jobs, title="Cross-validating")
    tested = tested_labels(parts)
    residuals, square = sample.residuals(predicted, tested), mse(sample, predicted, tested)
    columns = {"predicted": predicted, "resid": residuals, "fold": fold_numbers(parts)}
    every, index = np.ones(len(tested), bool), model.label_index[tested]
    values, resid, fold = (
        by_row(model, one, every, index, name, 0) for name, one in columns.items()
    )
    loss = error(sample, predicted, tested), sample.family.loss.name
    return CrossValidation(values, resid, fold, square, square**0.5, retune, *loss)


def default_splitter(model: Model) -> Splitter:
    """Ten folds, or five where a fit is slow and loses little with a fifth of its labels."""
    return RandomFolds(10 if model.counts.labeled <= 300 else 5)


def retuned_fits(model: Model, n_jobs: int | None) -> HeldOutFits:
    """Held-out predictions that include the cost of tuning, and the fits at some unlabeled rows."""
    probed = model.sample.some_rows(PROBED_ROWS, ~model.sample.is_labeled)
    return model.held_out(default_splitter(model), True, n_jobs, probed)
