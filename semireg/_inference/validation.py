"""Cross-validation of a result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from semireg._core.loss import error, mse
from semireg._core.splitters import RandomFolds, Splitter, fold_numbers, tested_labels
from semireg._inference.by_row import by_row
from semireg._model.folds import read_folds
from semireg._model.model import Model
from semireg._utils.types import Floats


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
        loss = f"{self.loss_name} {self.loss:.4g}"
        return f"<CrossValidation: {loss} over {self.fold.nunique()} folds, {how}>"


def cross_validate(
    model: Model, folds: Any = 10, retune: bool = False, n_jobs: int | None = None
) -> CrossValidation:
    retune = retune and not model.call.estimator.is_fixed
    sample = model.sample
    splitter = read_folds(folds, model.frame, sample)
    parts, predicted = model.held_out(splitter, retune, n_jobs, title="Cross-validating")
    tested = tested_labels(parts)
    index = model.label_index[tested]
    square = mse(sample, predicted, tested)
    return CrossValidation(
        by_row(model, predicted, np.ones(len(tested), bool), index, "predicted"),
        pd.Series(sample.residuals(predicted, tested), index, name="resid"),
        pd.Series(fold_numbers(parts), index, name="fold"),
        square,
        square**0.5,
        retune,
        error(sample, predicted, tested),
        sample.family.loss.name,
    )


def default_splitter(model: Model) -> Splitter:
    """Choose ten folds, or five where a fit is slow and loses little with a fifth of its labels."""
    return RandomFolds(10 if model.counts.labeled <= 300 else 5)


def retuned_predictions(model: Model, n_jobs: int | None) -> Floats:
    """Predict each label by a refit that repeats the search. The model keeps the answer."""
    key = (retuned_predictions,)
    if key not in model.kept:
        model.kept[key] = model.held_out(default_splitter(model), True, n_jobs).predicted
    return model.kept[key]
