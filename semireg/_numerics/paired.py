"""How far one method is behind the best, measured on the same labels or the same splits."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from semireg._numerics.scores import FLOOR, mean_square
from semireg._types import Floats


class Gap(NamedTuple):
    difference: float
    se: float
    pairs: int

    def verdict(self, spread: float) -> str:
        """A tie where the 95% interval holds 0, or the gap is rounding beside ``spread``."""
        if self.difference <= 100 * FLOOR**0.5 * spread:
            return "tie"
        if self.pairs < 2:
            return "unknown"
        return "worse" if self.difference > margin(self.se, self.pairs) else "tie"


def margin(se: float, count: int) -> float:
    """Half the width of the 95% interval for a mean of ``count`` values."""
    return float(stdtrit(count - 1, 0.975) * se)


def mean_gap(scores: Floats, best: Floats) -> Gap:
    differences = scores - best
    return Gap(float(differences.mean()), _standard_error(differences), len(scores))


def rmse_gap(residuals: Floats, best: Floats, weights: Floats) -> Gap:
    """The difference of two RMSEs, with the delta method's standard error over the labels."""
    (own, own_pull), (other, other_pull) = (_rmse(one, weights) for one in (residuals, best))
    return Gap(own - other, _standard_error(own_pull - other_pull), len(weights))


def _rmse(residuals: Floats, weights: Floats) -> tuple[float, Floats]:
    """The RMSE, and each label's influence on it."""
    mse = mean_square(residuals, weights)
    return mse**0.5, weights / weights.mean() * (residuals**2 - mse) / (2 * mse**0.5 or 1.0)


def _standard_error(values: Floats) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else np.nan
