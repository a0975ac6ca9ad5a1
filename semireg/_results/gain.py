"""Whether the unlabeled rows helped."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from semireg._checks import require_alpha
from semireg._exceptions import UnavailableError
from semireg._markup import number
from semireg._numerics.paired import rmse_gap
from semireg._numerics.sample import Sample
from semireg._numerics.scores import mean_square
from semireg._search.folds import Recipe, run_jobs
from semireg._types import Floats, Ints

if TYPE_CHECKING:
    from semireg._results.result import Result


@dataclass(frozen=True, repr=False)
class UnlabeledGain:
    """Cross-validated errors with and without the unlabeled rows. It prints as its verdict.

    Attributes
    ----------
    rmse_with, rmse_without : float
        On the same folds, with the settings chosen afresh in each.
    change : float
        ``rmse_with - rmse_without``, which is negative where the unlabeled rows help.
    std_error, conf_low, conf_high : float
        Of the change, from the paired errors. They treat the labels' errors as independent,
        which is approximate.
    alpha : float
    """

    rmse_with: float
    rmse_without: float
    change: float
    std_error: float
    conf_low: float
    conf_high: float
    alpha: float

    @property
    def verdict(self) -> str:
        """One line that says whether they helped, hurt, or made no clear difference."""
        what = "made no clear difference"
        if self.conf_high < 0 or self.conf_low > 0:
            what = "helped" if self.change < 0 else "hurt"
        return (
            f"The unlabeled rows {what}: RMSE {number(self.rmse_with)} with them and "
            f"{number(self.rmse_without)} without ({100 * (1 - self.alpha):g}% interval for the "
            f"change: {number(self.conf_low)} to {number(self.conf_high)})."
        )

    def __repr__(self) -> str:
        return self.verdict


def _misses_without(recipe: Recipe, sample: Sample, fold: Ints) -> Floats:
    fit = recipe.fit(sample.hiding(fold).without_unlabeled())
    return sample.misses(fold, fit.predict(sample.x[sample.labeled[fold]]))


def unlabeled_gain(result: "Result", alpha: float, n_jobs: int | None) -> UnlabeledGain:
    alpha, sample = require_alpha(alpha), result._sample
    if not result.n_unlabeled:
        raise UnavailableError(
            f"All {result.nobs} rows are labeled, so there is no gain to measure. Add rows whose "
            f"{result._frame.design.response!r} is NaN."
        )
    refits, without = result._refits(n_jobs), np.empty(result.nobs)
    jobs = [(result._recipe, sample, fold) for fold in refits.folds]
    found = run_jobs(_misses_without, jobs, "Refitting", n_jobs, result._progress)
    without[np.concatenate(refits.folds)] = np.concatenate(found)
    rmse = [mean_square(one, sample.weights) ** 0.5 for one in (refits.residuals, without)]
    same = np.abs(refits.residuals - without) <= 1e-9 * sample.spread
    gap = rmse_gap(refits.residuals, np.where(same, refits.residuals, without), sample.weights)
    change, error = gap.difference, gap.se
    margin = float(stats.t.isf(alpha / 2, result.nobs - 1)) * error
    return UnlabeledGain(rmse[0], rmse[1], change, error, change - margin, change + margin, alpha)
