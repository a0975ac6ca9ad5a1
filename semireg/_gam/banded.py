"""Symmetric banded matrices, such as the precision of random effects or of a series.

A ``band`` holds entry (i + d, i) of its matrix at [d, i], as in LAPACK's lower storage.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

PROBES = 96  # entries this far from the diagonal are taken to be 0 by `probed_band`
NUDGE = 1e-3  # of a band that is about the size of the matrix, for a derivative along it


def _by_row(vector: Floats, like: Floats) -> Floats:
    """Shape a vector so that it multiplies the rows of ``like``."""
    return vector if like.ndim == 1 else vector[:, None]


def band_times(band: Floats, right: Floats) -> Floats:
    """Multiply a vector or a matrix by a banded matrix."""
    product = _by_row(band[0], right) * right
    for d in range(1, len(band)):
        diagonal = _by_row(band[d, :-d], right)
        product[d:] += diagonal * right[:-d]
        product[:-d] += diagonal * right[d:]
    return product


def band_trace(a: Floats, b: Floats) -> float:
    """Give the trace of a product. The wider matrix needs to be known only on the other's band."""
    return float(sum((2 if d else 1) * (a[d] @ b[d]) for d in range(min(len(a), len(b)))))


def outer_band(left: Floats, right: Floats, width: int) -> Floats:
    """Give the band of the symmetric part of ``left @ right.T``."""
    band = np.zeros((width, len(left)))
    band[0] = np.einsum("ij,ij->i", left, right)
    for d in range(1, width):
        for a, b in (left, right), (right, left):
            band[d, :-d] += np.einsum("ij,ij->i", a[d:], b[:-d]) / 2
    return band


def sparse_band(matrix: sparse.csr_array, width: int) -> Floats:
    band = np.zeros((width, matrix.shape[0]))
    for d in range(min(width, matrix.shape[0])):
        band[d, : matrix.shape[0] - d] = matrix.diagonal(-d)
    return band


def probed_band(times: Callable[[Floats], Floats], size: int, width: int, reach: int) -> Floats:
    """Find the band of a symmetric matrix that is known by its products, and is 0 past ``reach``.

    Columns that far apart share one product. Along a longer series, whose correlations die away,
    the result is approximate.
    """
    count = min(reach + width - 1, PROBES, size)
    positions = np.arange(size)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size)
    probes = np.zeros((size, count))
    probes[positions, positions % count] = signs
    products = times(probes)
    band = np.zeros((width, size))
    for d in range(min(width, size)):
        columns = positions[: size - d]
        band[d, columns] = products[columns + d, columns % count] * signs[columns]
    return band


def band_between(bands: Sequence[Floats], middle: Floats) -> Floats:
    """Find the band of N E N, where N is the inverse of the first band less that of any second.

    It is exact however far N reaches. Interleave the bands, and add t E to each and -t E between
    them. The blocks of that matrix's inverse then add up to a sum whose slope in t is -N E N.
    """
    count = len(bands)
    width, size = middle.shape
    joined, moved = np.zeros((2, count * width, size, count))
    every = itertools.product(range(width), range(count), range(count))
    entries = [(d, a, b, count * d + a - b) for d, a, b in every if d or a >= b]
    for d, a, b, diagonal in entries:  # row i + d of block a, and column i of block b
        if a == b:
            joined[diagonal, :, b] = bands[a][d]
        moved[diagonal, :, b] = middle[d] * (-1) ** (a + b)
    low = BandFactor((joined - NUDGE * moved).reshape(count * width, -1))
    high = BandFactor((joined + NUDGE * moved).reshape(count * width, -1))
    slopes = (low.inverse - high.inverse).reshape(joined.shape)
    band = np.zeros(middle.shape)
    for d, a, b, diagonal in entries:
        copies = 2 if d == 0 and a != b else 1  # its mirror image is not among the entries
        band[d] += copies * slopes[diagonal, :, b]
    return band / (2 * NUDGE)


def quadratic_forms(
    rows: sparse.csr_array, band: Floats, times: Callable[[Floats], Floats]
) -> Floats:
    """Give z'Mz for each row z. M's ``band`` serves the rows within it, and ``times`` the rest."""
    rows.sort_indices()
    owner = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    at = rows.indices
    values = rows.data
    forms = np.bincount(owner, values**2 * band[0, at], rows.shape[0]).astype(float)
    for d in range(1, len(band)):
        gaps = at[d:] - at[:-d]
        pairs = np.flatnonzero((owner[d:] == owner[:-d]) & (gaps < len(band)))
        products = 2 * values[pairs] * values[pairs + d] * band[gaps[pairs], at[pairs]]
        forms += np.bincount(owner[pairs], products, len(forms))
    wide = np.unique(owner[at - at[rows.indptr[owner]] >= len(band)])
    for part in blocks(len(wide), rows.shape[1]):
        dense = rows[wide[part]].toarray().T
        forms[wide[part]] = np.einsum("ij,ij->j", dense, times(dense))
    return forms


@record("band factor")
class BandFactor:
    """The Cholesky factor L of a positive definite band."""

    def __init__(self, band: Floats) -> None:
        self.band = band
        self.size = band.shape[1]
        if len(band) == 1 or not self.size:
            self._root = np.sqrt(np.abs(band))
        else:
            self._root = linalg.cholesky_banded(band, lower=True)

    @property
    def logdet(self) -> float:
        return 2 * float(np.log(self._root[0]).sum())

    def whiten(self, right: Floats, transposed: bool = False) -> Floats:
        """Multiply by the inverse of L, or of its transpose."""
        if len(self.band) == 1 or not right.size:
            return right / _by_row(self._root[0], right)
        columns = right.reshape(self.size, -1)
        solved = lapack.dtbtrs(self._root, columns, "L", "T" if transposed else "N")[0]
        return solved.reshape(right.shape)

    def solve(self, right: Floats) -> Floats:
        return self.whiten(self.whiten(right), transposed=True)

    def upper(self) -> Floats:
        """Give the transpose of L, as a dense matrix."""
        root = np.zeros((self.size, self.size), order="F")
        at = np.arange(self.size)
        for d, values in enumerate(self._root[: self.size]):
            root[at[: self.size - d], at[d:]] = values[: self.size - d]
        return root

    @cached_property
    def inverse(self) -> Floats:
        """The same band of the inverse, from Takahashi's recurrences as one triangular system."""
        width = len(self.band)
        if width == 1 or not self.size:
            return 1 / self.band
        ratios = self._root / self._root[0]
        system = np.zeros((width**2, self.size, width))  # unknown [i, d] is entry (i + d, i)
        for m in range(1, width):
            ratios[m, -m:] = 0
            for d in range(width):
                system[min(m, d) * width + abs(m - d) - d, :, d] += ratios[m]
        right = np.zeros((self.size, width))
        right[:, 0] = self._root[0] ** -2.0
        solved = lapack.dtbtrs(system.reshape(width**2, -1), right.reshape(-1, 1), "L", "T", "U")
        return np.ascontiguousarray(solved[0].reshape(self.size, width).T)

    @cached_property
    def starts(self) -> Ints:
        """Where each of its independent blocks starts, and last its size."""
        is_tied = np.zeros(self.size + len(self.band), bool)
        for d in range(1, len(self.band)):
            for step in range(1, d + 1):
                is_tied[step : step + self.size] |= self.band[d] != 0
        return np.r_[np.flatnonzero(~is_tied[: self.size]), self.size]

    @property
    def longest_block(self) -> int:
        return int(np.diff(self.starts).max(initial=1))
