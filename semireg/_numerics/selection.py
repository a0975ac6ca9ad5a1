"""Which rows to label next."""

import numpy as np
from scipy import linalg
from scipy.linalg.blas import dger

from semireg._numerics.memory import require_memory
from semireg._numerics.prior import Prior
from semireg._numerics.runtime import heartbeat
from semireg._numerics.sample import Sample
from semireg._types import Floats, Ints

CANDIDATES = 2000
KNOWN_LABELS = 3000


def select_rows(sample: Sample, prior: Prior, count: int) -> tuple[Ints, Floats]:
    """Unlabeled rows, and the share of the unlabeled rows' total variance that each removes.

    Each is the best given those before it, whose labels need not be known for that. So a batch
    spreads out, where the best rows taken singly would crowd together.
    """
    rows = sample.some_rows(max(CANDIDATES, 2 * count), ~sample.is_labeled)
    require_memory(4 * len(rows) ** 2, f"Choosing {count:,} rows at once", "Use a smaller `k`.")
    labels = sample.some_labels(KNOWN_LABELS)
    points, known = prior.project(sample.x[rows]), prior.project(sample.x[sample.labeled[labels]])
    noise = prior.noise + 1e-6 * prior.signal
    seen = prior.covariance(known, known) + np.diag(noise / sample.weights[labels])
    root = linalg.cholesky(seen, lower=True)
    told = linalg.solve_triangular(root, prior.covariance(known, points), lower=True)
    covariance = np.asfortranarray(prior.covariance(points, points) - told.T @ told)
    total, chosen, gains = np.trace(covariance), np.empty(count, np.intp), np.empty(count)
    for step in range(count):
        gain = np.einsum("ij,ij->j", covariance, covariance) / (covariance.diagonal() + noise)
        gain[chosen[:step]] = -np.inf
        chosen[step] = best = np.argmax(gain >= gain.max() * (1 - 1e-9))
        gains[step], column = gain[best] / total, covariance[:, best].copy()
        covariance = dger(-1 / (column[best] + noise), column, column, a=covariance, overwrite_a=1)
        heartbeat()
    return rows[chosen], gains
