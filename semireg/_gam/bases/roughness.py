"""The paper's roughness penalty on a set of landmarks, and the functions that it finds smoothest.

Each landmark j has Gaussian weights w_ij over the landmarks z_i, which sum to 1 and have the mean
m_j and the covariance C_j. The roughness of a vector u is how badly local planes fit it:

    sum_j min_ab [sum_i w_ij (u_i - a - b'(z_i - m_j))^2 + ridge tr(C_j) |b|^2] = u'(D - H)u,

where D holds the row sums of w. A solution of H v = s D v has the smoothness s, between 0 and 1.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from semireg._utils.types import Floats

LEAST_SMOOTHNESS = 1e-3  # rougher vectors are almost erased by their own planes, and are left out


class Neighborhood(NamedTuple):
    """How the local planes are fitted. Either ``neighbors`` or ``h`` sets their bandwidths."""

    neighbors: int | None
    ridge: float
    h: float | None = None
    tangent: int = 0


class Spectrum(NamedTuple):
    """The vectors v of the penalty, smoothest first and without the constant, and their planes."""

    smoothness: Floats
    vectors: Floats  # landmarks by vectors, with a mean square of 1
    planes: Floats  # landmarks by (height at the landmark, slopes) by vectors
    bandwidths: Floats
    totals: Floats  # of each landmark's Gaussian weights, before they were made to sum to 1


def roughness_spectrum(offsets: Floats, neighborhood: Neighborhood) -> Spectrum:
    """Solve H v = s D v, where ``offsets[j, i]`` is landmark i minus landmark j."""
    count, _, dimensions = offsets.shape
    squares = np.einsum("jid,jid->ji", offsets, offsets)
    bandwidths = _bandwidths(squares, neighborhood)
    weights = np.exp(-squares / (2 * bandwidths[:, None] ** 2))
    weights[weights < 1e-30] = 0  # subnormal products are slow
    totals = weights.sum(axis=1)
    weights /= totals[:, None]
    means = weights[:, None] @ offsets
    weighted = offsets - means
    weighted *= weights[:, :, None]
    whiten = _inverse_roots(weighted.transpose(0, 2, 1) @ offsets, bandwidths, neighborhood)
    # H is the Gram matrix of these rows: a weighted mean and some whitened slopes at each landmark.
    rows = np.empty((count, dimensions + 1, count))
    rows[:, 0] = weights
    np.matmul(whiten, weighted.transpose(0, 2, 1), out=rows[:, 1:])
    flat = rows.reshape(-1, count)
    root = np.sqrt(weights.sum(axis=0))  # of D
    gram = flat.T @ flat / np.outer(root, root) - np.outer(root, root) / count
    smoothness, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    order = np.flatnonzero(smoothness > LEAST_SMOOTHNESS)[::-1]
    vectors = vectors[:, order] * (np.sqrt(count) / root[:, None])
    planes = (flat @ vectors).reshape(count, dimensions + 1, -1)
    planes[:, 1:] = whiten.transpose(0, 2, 1) @ planes[:, 1:]
    planes[:, :1] -= means @ planes[:, 1:]
    return Spectrum(np.minimum(smoothness[order], 1), vectors, planes, bandwidths, totals)


def _bandwidths(squares: Floats, neighborhood: Neighborhood) -> Floats:
    """Go midway, on a log scale, from each landmark's distance to its neighbours to the median."""
    if neighborhood.neighbors is None:
        return np.full(len(squares), neighborhood.h)
    count = min(2 * neighborhood.neighbors, len(squares) - 1)
    nearest = np.partition(squares, count, axis=1)[:, : count + 1]  # with the landmark itself
    distances = np.sqrt(nearest).sum(axis=1) / count
    return np.sqrt(distances * np.median(distances) / 2)


def _inverse_roots(covariances: Floats, bandwidths: Floats, neighborhood: Neighborhood) -> Floats:
    """Find a matrix G for each landmark, such that G'G inverts its covariance plus the ridge."""
    dimensions = covariances.shape[1]
    size = np.trace(covariances, axis1=1, axis2=2) + 1e-3 * bandwidths**2
    ridges = max(neighborhood.ridge, 1e-9) * size
    ridged = covariances + ridges[:, None, None] * np.eye(dimensions)
    if not 0 < neighborhood.tangent < dimensions:
        return np.linalg.inv(np.linalg.cholesky(ridged))
    values, axes = np.linalg.eigh(ridged)
    kept = np.arange(dimensions) >= dimensions - neighborhood.tangent
    return (axes * (kept / np.sqrt(values))[:, None]).transpose(0, 2, 1)
