"""The marginal likelihood of an exact Gaussian process on a few hundred labels, and its slopes.

The covariance of the labels is

    K = noise * diag(variances) + X diag(1 / (precisions @ diagonals)) X' + signal * R + flat,

where X holds some columns under diagonal penalties, and R is the correlation of one surface with a
length for each term. The parameters come in this order: the variance of the noise, of each
penalty and of the surface, and then each term's rate, which is one over its squared length.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.spatial.distance import cdist

from semireg._geometry.correlation import Correlation
from semireg._utils.types import Floats, Ints

UNPENALIZED_VARIANCE = 10.0  # for a standardized response this is as good as a flat prior
LEAST_NOISE = 1e-10  # with less, rounding would decide the likelihood
LEAST_LABEL_WEIGHT = 1e-6  # beside the mean


class ProcessResponse(NamedTuple):
    """Standardized labels, less their fit on the unpenalized columns."""

    y: Floats  # a column for each of several independent responses, or one
    variances: Floats  # of each label's noise, about 1 on average
    flat: Floats  # the covariance that stands for the unpenalized columns


def standardized(
    y: Floats, weights: Floats, unpenalized: Floats, spread: float | None = None
) -> tuple[ProcessResponse, float]:
    """Regress ``y`` on the unpenalized columns, and divide the residuals by their SD.

    That SD is returned too, or it can be given as ``spread``. The weights are about 1 on average.
    """
    root = np.sqrt(np.maximum(weights, LEAST_LABEL_WEIGHT))[:, None]
    span = linalg.orth(unpenalized * root, 1e-7)
    weighted = y.reshape(len(y), -1) * root
    residuals = weighted - span @ (span.T @ weighted)
    if np.linalg.norm(residuals) <= 1e-12 * np.linalg.norm(weighted):  # they are rounding errors
        residuals[:] = 0
    spread = spread or float(np.sqrt(np.mean(residuals**2))) or 1.0
    span = span / root
    flat = UNPENALIZED_VARIANCE * len(y) * span @ span.T
    return ProcessResponse(residuals / root / spread, root[:, 0] ** -2, flat), spread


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
    """The likelihood at one value of the parameters, from a Cholesky factor of K.

    ``cost`` is minus the log likelihood, less a constant. It is infinite if rounding wins.
    ``solved`` is a = K⁻¹y.
    """

    def __init__(self, design: ProcessParts, response: ProcessResponse, parameters: Floats) -> None:
        self._design = design
        self._parameters = parameters
        surface = design.surface
        self._variances = 1 / (1 / parameters[1:surface] @ design.diagonals)
        self.noise = (parameters[0] + LEAST_NOISE) * response.variances
        covariance = response.flat.copy()  # BLAS adds to this in place, on the side that is read
        if design.columns.size:
            scaled = design.columns * np.sqrt(self._variances)
            blas.dsyrk(1, scaled, 1, covariance.T, lower=True, overwrite_c=True)
        if design.kernel:
            self._z = design.x * np.sqrt(parameters[surface + 1 :])[design.term]
            self._correlation, self._slope = design.kernel(cdist(self._z, self._z, "sqeuclidean"))
            blas.daxpy(self._correlation.ravel(), covariance.ravel(), a=parameters[surface])
        covariance.flat[:: len(covariance) + 1] += self.noise
        self._root, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        self.cost = np.inf
        if not failed:
            self.solved = lapack.dpotrs(self._root, response.y, lower=True)[0]
            half_determinant = response.y.shape[1] * np.log(self._root.diagonal()).sum()
            self.cost = np.vdot(response.y, self.solved) / 2 + half_determinant

    def derivatives(self) -> tuple[Floats, Floats]:
        """Compute the cost's gradient by the log parameters, and a root of its average information.

        With K_i the derivative of K by parameter i, the gradient is tr[(K⁻¹ - aa') K_i] / 2. The
        average information is (K_i a)' K⁻¹ (K_j a) / 2, and needs no further product of matrices.
        """
        parameters = self._parameters
        solved = self.solved
        surface = self._design.surface
        inverse_root = lapack.dtrtri(self._root, lower=True)[0]
        inverse = lapack.dlauum(inverse_root, lower=True)[0]
        self.precisions = inverse.diagonal().copy()  # of each label, given the others
        lower = blas.dsyrk(-1, solved, solved.shape[1], inverse, lower=True, overwrite_c=True)
        excess = np.add(lower, lower.T, order="C")  # K⁻¹ - aa', summed over the responses
        np.fill_diagonal(excess, lower.diagonal())

        traces = np.zeros(len(parameters))
        products = np.zeros((*solved.T.shape, len(parameters)))  # K_i a, for each response
        noise = self.noise * (parameters[0] / (parameters[0] + LEAST_NOISE))
        traces[0] = noise @ excess.diagonal()
        products[..., 0] = noise * solved.T
        traces[1:surface], products[..., 1:surface] = self._by_penalties(excess)
        if self._design.kernel:
            traces[surface] = np.vdot(excess, self._correlation)
            products[..., surface] = solved.T @ self._correlation
            traces[surface + 1 :], products[..., surface + 1 :] = self._by_rates(excess)
            traces[surface:] *= parameters[surface]
            products[..., surface:] *= parameters[surface]
        return traces / 2, (inverse_root @ products).reshape(-1, len(parameters)) / np.sqrt(2)

    def _by_penalties(self, excess: Floats) -> tuple[Floats, Floats]:
        """Compute the traces and products for the penalties, where K_i = X diag(slopes_i) X'."""
        design = self._design
        columns = design.columns
        slopes = design.diagonals * self._variances**2 / self._parameters[1 : design.surface, None]
        traces = slopes @ np.einsum("ij,ij->j", excess @ columns, columns)
        return traces, columns @ (slopes.T * (self.solved.T @ columns)[:, :, None])

    def _by_rates(self, excess: Floats) -> tuple[Floats, Floats]:
        """Compute them for the rates, where K_i over the signal is -slope * (z - z')² / 2.

        The square is expanded, so that no array of labels by labels by coordinates is formed.
        """
        z = self._z
        slope = self._slope
        terms = len(self._parameters) - self._design.surface - 1
        of_term = self._design.term[:, None] == np.arange(terms)
        pairs = excess * slope
        traces = (z * (pairs @ z)).sum(axis=0) - pairs.sum(axis=1) @ z**2
        solved = self.solved.T[:, :, None]
        squares = slope @ (solved * z**2) + slope @ solved * z**2
        return traces @ of_term, (z * (slope @ (solved * z)) - squares / 2) @ of_term
