"""Sandwich covariances, which do not take the labels' variances from the family.

With H the penalized information and P its penalty, the posterior covariance is the scale times
H^-1 (X'WX + P) H^-1. The first part is the noise and the second is the bias of smoothing. Here the
observed scores stand in for the first, and the second is kept.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from semireg._gam.factor import NormalEquations
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._utils.types import Floats, Ints

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}  # a score is divided by this power of 1 - leverage


def with_sandwich(
    posterior: Posterior, matrix: ModelMatrix, leverages: Floats, kind: str, groups: Ints | None
) -> Posterior:
    """The corrections for small samples are statsmodels' for OLS, with edf for the rank."""
    layout, count = posterior.layout, len(leverages)
    left, scores = max(count - leverages.sum(), 1e-10), posterior.working.scores.reshape(count, -1)
    free = np.maximum(1 - leverages / layout.predictors, 1e-10)
    scores = scores / free[:, None] ** LEVERAGE_POWERS.get(kind, 0)
    if kind == "cluster":
        assert groups is not None
        assert not layout.random
        totals = np.zeros((clusters := groups.max() + 1, layout.size + 1))
        member = sparse.csc_array((np.ones(count), (groups, np.arange(count))))
        for at, rows in matrix.blocks():
            totals[:, :-1] += member[:, at] @ rows.scaled(scores[at], layout.predictor).dense
        totals *= np.sqrt(clusters / (clusters - 1) * (count - 1) / left)
        noise = NormalEquations(np.zeros((1, 0)), totals[:0], rows=totals)
    else:
        squares = scores[:, :, None] * scores[:, None] * (count / left if kind == "HC1" else 1)
        squares += (1e-12 * squares * (layout.predictors > 1) + 1e-300) * np.eye(layout.predictors)
        noise = matrix.system(0 * scores, squares.reshape(posterior.working.weights.shape))
    bias = np.nan_to_num(posterior.scale) * posterior.precision
    bias[0] += 1e-300
    return replace(posterior, meat=noise.solve(bias).factor)
