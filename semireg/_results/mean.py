"""The mean response over all rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import stats

from semireg._checks import require_alpha
from semireg._exceptions import warn
from semireg._markup import number
from semireg._numerics.support import unlabeled_outside

if TYPE_CHECKING:
    from semireg._results.result import Result


@dataclass(frozen=True, repr=False)
class MeanEstimate:
    """The mean response over a fit's rows, labeled or not, from `Result.estimate_mean`.

    Attributes
    ----------
    estimate, std_error, conf_low, conf_high : float
    labels_only, labels_only_std_error : float
        The plain mean of the labels, as an estimate of the same quantity.
    alpha : float
    """

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    labels_only: float
    labels_only_std_error: float
    alpha: float

    def __repr__(self) -> str:
        ratio = abs(self.estimate) / self.std_error if self.std_error else 1000
        digits = int(np.clip(np.log10(max(ratio, 1)) + 2.5, 3, 12))
        mean, low, high, plain = (
            number(value, digits)
            for value in (self.estimate, self.conf_low, self.conf_high, self.labels_only)
        )
        return (
            f"Mean over all rows: {mean} (SE {number(self.std_error, 2)}; "
            f"{100 * (1 - self.alpha):g}% interval {low} to {high})\n"
            f"Labels alone:       {plain} (SE {number(self.labels_only_std_error, 2)})\n"
            "Both assume that the labeled rows are a simple random sample of the rows."
        )


def estimate_mean(result: "Result", alpha: float, n_jobs: int | None) -> MeanEstimate:
    alpha, sample = require_alpha(alpha), result._sample
    result._require_exact("The mean response")
    unseen, plain = result.n_unlabeled / sample.rows, float(sample.y.mean())
    estimate, error = plain, 0.0
    if unseen:
        if (share := unlabeled_outside(sample)) is not None:
            warn(
                f"{share:.0%} of the unlabeled rows lie outside the labeled ones, so the labels "
                "do not look like a random sample, and this interval may not hold. Label some "
                "rows at random."
            )
        refits, fit = result._refits(n_jobs), result._fit
        fitted = result._fitted_total() - fit.predict(sample.x[sample.labeled]).sum()
        # The residuals correct the folds' fits, so move from the whole fit to their average.
        shift = np.mean(refits.at_probed - fit.predict(sample.x[refits.probed]))
        others = fitted / result.n_unlabeled + shift + refits.residuals.mean()
        estimate = float(plain + unseen * (others - plain))
        error = float(np.sqrt(unseen) * stats.sem(refits.residuals))
    margin = float(stats.t.isf(alpha / 2, result.nobs - 1)) * error
    plain_error = float(np.sqrt(unseen / result.nobs) * np.std(sample.y, ddof=1))
    ends = estimate - margin, estimate + margin
    return MeanEstimate(estimate, error, *ends, plain, plain_error, alpha)
