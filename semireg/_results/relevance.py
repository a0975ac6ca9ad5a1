"""How much each term counts in a fit's distance."""

import numpy as np

from semireg._numerics.fit import Fit
from semireg._types import Floats


def term_relevance(fit: Fit) -> Floats:
    """The variance that each term alone gives the coordinates, as a share, over the members."""
    predictors = fit.sample.predictors.tamed
    coding = predictors.coding
    to_design = np.linalg.pinv(coding.matrix)
    shares = np.zeros(len(coding.terms))
    for weight, smoother in fit.members:
        loading, variances = to_design @ smoother.space.metric.matrix, np.zeros_like(shares)
        for term in range(len(shares)):
            own = coding.term == term
            block = predictors.covariance[np.ix_(own, own)]
            variances[term] = ((block @ loading[own]) * loading[own]).sum()
        shares += weight * variances / (variances.sum() or 1)
    return shares
