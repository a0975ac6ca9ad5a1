"""Average a fit's errors over the amount of smoothing.

Weak labels cannot tell a line from a gentle curve, and REML then often chooses the line. At that
estimate the fit hardly moves with the smoothing parameter, so a first-order correction adds nothing
and the band is that of a line. Here the parameter is integrated over its posterior instead.

Multiplying one penalty P_a = R'R by t changes H to H + (t - 1) R'R. In the eigenvectors of
R H^-1 R', with the eigenvalues s, that change is diagonal. So the restricted likelihood, the fit
and its covariance have closed forms at every t, in the working problem and with the other
penalties as they are.
"""

import numpy as np
from scipy import special

from semireg._gam.posterior import Posterior
from semireg._utils.types import Floats

LOG_MULTIPLES = np.arange(-22, 8, 0.25)  # the grid of log t
# The prior is flat in this power of the term's variance. At 0.5, which is flat in the SD, bands
# from 100 binary labels miss a curve of two waves at 12% of the rows. At 1 most bands are too wide.
PRIOR_POWER = 0.75
NEGLIGIBLE_EXCESS = 1e-3  # of a direction's posterior variance


def averaged_shifts(posterior: Posterior, number: int) -> Floats:
    """Find shifts S for which SS' is what the average adds to the squared error of the fit.

    ``number`` is that of a penalty. Directions in which the average is surer than the fit keep the
    fit's own variance.
    """
    layout = posterior.layout
    if not posterior.scale > 0:
        return np.zeros((layout.size, 0))
    penalty = posterior.penalties[number] * layout.diagonals[number]
    columns = layout.random + np.flatnonzero(penalty)
    roots = np.sqrt(penalty[penalty > 0])
    selector = np.zeros((layout.size, len(columns)))
    selector[columns, np.arange(len(columns))] = roots
    solved = posterior.information.solve(selector)
    eigenvalues, axes = np.linalg.eigh(roots[:, None] * solved[columns])
    eigenvalues = eigenvalues.clip(1e-12, 1)
    sds = np.sqrt(posterior.scale * eigenvalues)
    estimates = (roots * posterior.coefficients[columns]) @ axes / sds

    # Each row is for one t. A direction keeps this share of its estimate and of its variance.
    changes = np.expm1(LOG_MULTIPLES)[:, None]
    kept = 1 / (1 + changes * eigenvalues)
    prior_logdet = np.log1p(changes * roots**2 / posterior.precisions[columns]).sum(axis=1)
    log_likelihoods = (prior_logdet + np.log(kept).sum(axis=1) - (1 - kept) @ estimates**2) / 2
    weights = special.softmax(log_likelihoods - PRIOR_POWER * LOG_MULTIPLES)

    moves = (kept - 1) * estimates
    excess = moves.T * weights @ moves + np.diag(weights @ kept - 1)
    sizes, directions = np.linalg.eigh(excess)
    is_used = sizes > NEGLIGIBLE_EXCESS
    return solved @ (axes * sds / eigenvalues) @ (directions[:, is_used] * np.sqrt(sizes[is_used]))
