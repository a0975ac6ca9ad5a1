"""Estimates for levels that have too few labels to stand alone. Arrays only.

The fit's held-out errors are given the nested-error model of small-area estimation: an error is
a common bias, plus a random effect for its level, plus noise. A level's estimate is what the fit
expects of its rows, plus the posterior mean of their errors. The size of the effects is seldom
well known, so we average over it, with a uniform prior on the effects' share of the variance.
"""

import numpy as np
from scipy import special

from semireg._utils.types import Floats, Ints

FEWEST_ALONE = 6  # drawn units; a level with fewer borrows from the others
FEWEST_LEVELS = 3  # that must have labels, to show how much levels differ
LOG_RATIOS = np.linspace(-8, 14, 89)  # of the effects' variance to the noise's


def level_errors(errors: Floats, levels: Ints, count: int) -> tuple[Floats, Floats, float]:
    """Predict each level's mean error, and give the variances of those and of the noise."""
    sizes = np.bincount(levels, minlength=count)
    means = np.bincount(levels, errors, count) / np.maximum(sizes, 1)
    within = np.sum((errors - means[levels]) ** 2)

    # A row for each ratio of the variances. Precisions are in units of the noise's.
    ratios = np.exp(LOG_RATIOS)[:, None]
    precisions = sizes / (1 + sizes * ratios)
    total_precision = precisions.sum(axis=1, keepdims=True)
    bias = (precisions @ means)[:, None] / total_precision
    squares = within + np.sum(precisions * (means - bias) ** 2, axis=1, keepdims=True)
    log_likelihood = -0.5 * (
        np.log1p(sizes * ratios).sum(axis=1, keepdims=True)
        + np.log(total_precision)
        + (len(errors) - 1) * np.log(np.maximum(squares, np.finfo(float).tiny))
    )
    log_prior = np.log(ratios) - 2 * np.log1p(ratios)
    posterior = special.softmax((log_likelihood + log_prior)[:, 0])

    noise = squares / (len(errors) - 1)
    shrinkage = 1 / (1 + sizes * ratios)
    predicted = shrinkage * bias + (1 - shrinkage) * means
    variances = noise * (shrinkage * ratios + shrinkage**2 / total_precision)
    mean = posterior @ predicted
    return mean, posterior @ (variances + (predicted - mean) ** 2), float(posterior @ noise[:, 0])
