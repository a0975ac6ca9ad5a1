"""The marginal likelihood of an exact Gaussian process on a few hundred labels, and its slopes.

The covariance is that of the noise, of some columns under diagonal penalties, and of one surface
with a length for each term. Its parameters come in that order: the variance of the noise, of each
penalty and of the surface, and then each term's rate, which is one over its squared length.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from semireg._geometry.correlation import Correlation
from semireg._utils.types import Floats, Ints

FLAT = 10.0  # the variance of an unpenalized part, which is as good as flat
LEAST_NOISE = 1e-10  # with less, rounding would decide the likelihood
LEAST_WEIGHT = 1e-6  # of a label, beside the mean


class ProcessResponse(NamedTuple):
    """Standardized labels, less their fit on the unpenalized columns."""

    y: Floats  # a column for each of several independent responses, or one
    variances: Floats  # of each label's noise, about 1 on average
    flat: Floats  # the covariance that stands for the unpenalized columns


def standardized(
    y: Floats, weights: Floats, free: Floats, spread: float | None = None
) -> tuple[ProcessResponse, float]:
    """The response, and the SD by which it was divided, unless that is given as ``spread``.

    The weights are about 1 on average.
    """
    root = np.sqrt(np.maximum(weights, LEAST_WEIGHT))[:, None]
    span, own = linalg.orth(free * root, 1e-7), y.reshape(len(y), -1) * root
    rest = own - span @ (span.T @ own)
    rest *= np.linalg.norm(rest) > 1e-12 * np.linalg.norm(own)  # or else it is rounding error
    span, spread = span / root, spread or float(np.sqrt(np.mean(rest**2))) or 1.0
    return ProcessResponse(
        rest / root / spread, root[:, 0] ** -2, FLAT * len(y) * span @ span.T
    ), spread


class ProcessParts(NamedTuple):
    """The parts of a process at the labels."""

    x: Floats  # the coordinates of the surface
    term: Ints  # of each coordinate
    columns: Floats
    diagonals: Floats  # penalties by columns
    kernel: Correlation | None  # None for no surface

    @property
    def surface(self) -> int:
        """The place of the surface's variance among the parameters."""
        return 1 + len(self.diagonals)


class Marginal:
    """``cost`` is minus the log likelihood, less a constant. It is infinite if rounding wins."""

    def __init__(self, design: ProcessParts, response: ProcessResponse, parameters: Floats) -> None:
        self._design, self._parameters, at = design, parameters, design.surface
        self._variances = 1 / (1 / parameters[1:at] @ design.diagonals)
        self.noise = (parameters[0] + LEAST_NOISE) * response.variances
        scaled = design.columns * np.sqrt(self._variances)
        covariance = response.flat.copy()  # which BLAS adds to in place, on the side that is read
        if scaled.size:
            blas.dsyrk(1, scaled, 1, covariance.T, lower=True, overwrite_c=True)
        if design.kernel:
            self._z = design.x * np.sqrt(parameters[at + 1 :])[design.term]
            self._correlation, self._slope = design.kernel(cdist(self._z, self._z, "sqeuclidean"))
            blas.daxpy(self._correlation.ravel(), covariance.ravel(), a=parameters[at])
        covariance.flat[:: len(covariance) + 1] += self.noise
        self._root, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        self.cost = np.inf
        if not failed:
            self.solved = lapack.dpotrs(self._root, response.y, lower=True)[0]
            determinant = response.y.shape[1] * np.log(self._root.diagonal()).sum()
            self.cost = np.vdot(response.y, self.solved) / 2 + determinant

    def derivatives(self) -> tuple[Floats, Floats]:
        """By the logs of the parameters: the gradient, and a root of the average information."""
        design, parameters, solved = self._design, self._parameters, self.solved
        half = lapack.dtrtri(self._root, lower=True)[0]
        inverse, at, columns = lapack.dlauum(half, lower=True)[0], design.surface, design.columns
        self.precisions = inverse.diagonal().copy()  # of each label, given the others
        lower = blas.dsyrk(-1, solved, solved.shape[1], inverse, lower=True, overwrite_c=True)
        pulls = np.add(lower, lower.T, order="C")
        np.fill_diagonal(pulls, lower.diagonal())
        # Each derivative of the covariance is summed against the pulls, and multiplies `solved`.
        each = solved.T[:, :, None]  # responses by labels
        gradient, moves = np.zeros(len(parameters)), np.zeros((*solved.T.shape, len(parameters)))
        noise = self.noise * (parameters[0] / (parameters[0] + LEAST_NOISE))
        gradient[0], moves[..., 0] = noise @ pulls.diagonal(), noise * solved.T
        shares = design.diagonals * self._variances**2 / parameters[1:at, None]
        gradient[1:at] = shares @ np.einsum("ij,ij->j", pulls @ columns, columns)
        moves[..., 1:at] = columns @ (shares.T * (solved.T @ columns)[:, :, None])
        if design.kernel:
            z, of_term = self._z, design.term[:, None] == np.arange(len(parameters) - at - 1)
            gradient[at] = np.vdot(pulls, self._correlation)
            moves[..., at] = solved.T @ self._correlation
            pairs = np.multiply(pulls, self._slope, out=pulls)
            by_column = (z * (pairs @ z)).sum(axis=0) - pairs.sum(axis=1) @ z**2
            gradient[at + 1 :] = by_column @ of_term
            squares = self._slope @ (each * z**2) + self._slope @ each * z**2
            moves[..., at + 1 :] = (z * (self._slope @ (each * z)) - squares / 2) @ of_term
            gradient[at:] *= parameters[at]
            moves[..., at:] *= parameters[at]
        return gradient / 2, (half @ moves).reshape(-1, len(parameters)) / np.sqrt(2)
