"""The normal equations of a penalized fit, and their factor.

Let A be the block of the eliminated random term, which is banded, and B its cross-products with
the other columns. With G = A^-1 B, the information is H = [[A, AG], [G'A, R'R + G'AG]]. Only the
triangle R is dense. The inverse of H is A^-1 on that block, plus UU' for U = [-G; I] R^-1.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from semireg._gam.banded import (
    BandFactor,
    band_times,
    outer_band,
    probed_band,
    quadratic_forms,
)
from semireg._gam.layout import MatrixRows
from semireg._utils.records import record
from semireg._utils.types import Floats

ROUNDING = 1e-14  # of a column's sum of squares; what others leave of it below this is noise


def gram_rows(gram: Floats, squares: Floats) -> Floats:
    """The fewest rows with these cross-products. ``squares`` set each column's rounding error."""
    sizes = np.sqrt(np.where(squares > 0, squares, 1))
    root, order, rank, _ = lapack.dpstrf(gram / sizes / sizes[:, None], ROUNDING)
    rows = np.zeros((max(rank, 1), len(gram)))
    rows[:rank, order - 1] = np.triu(root[:rank])
    return rows * sizes


def penalized_triangle(rows: Floats, precision: Floats) -> Floats:
    """The R of the QR decomposition of ``rows`` under the root of a banded ``precision``."""
    band = np.zeros((len(precision), rows.shape[1]))
    band[:, : precision.shape[1]] = precision
    band[0] += 1e-300 * (len(band) > 1)
    top = BandFactor(band).upper()
    return lapack.dtpqrt(0, min(32, len(top)), top, rows, overwrite_a=True)[0]


@record("factor")
@dataclass(frozen=True, eq=False)
class Factor:
    own: BandFactor  # of A
    coupling: Floats  # G
    root: Floats  # R

    @property
    def logdet(self) -> float:
        return self.own.logdet + 2 * float(np.log(np.abs(self.root.diagonal())).sum())

    def leading(self, size: int) -> "Factor":
        """That of the first coefficients, with the others taken as known."""
        rest = size - self.own.size
        return Factor(self.own, self.coupling[:, :rest], self.root[:rest, :rest])

    def solve(self, right: Floats) -> Floats:
        first, rest = right[: self.own.size], right[self.own.size :]
        rest = linalg.cho_solve((self.root, False), rest - self.coupling.T @ first, False, False)
        return np.concatenate([self.own.solve(first) - self.coupling @ rest, rest])

    def times(self, right: Floats) -> Floats:
        first, rest = right[: self.own.size], right[self.own.size :]
        first = band_times(self.own.band, first + self.coupling @ rest)
        return np.concatenate([first, self.coupling.T @ first + self.root.T @ (self.root @ rest)])

    def colored(self, normals: Floats) -> Floats:
        """Draws with the covariance H, from independent standard normal ones."""
        first = band_times(self.own.band, self.own.whiten(normals[: self.own.size], True))
        rest = self.coupling.T @ first + self.root.T @ normals[self.own.size :]
        return np.concatenate([first, rest])

    @cached_property
    def spread(self) -> Floats:
        """U."""
        inverse = lapack.dtrtri(self.root)[0] if self.root.size else self.root
        return np.vstack([-self.coupling @ inverse, inverse])

    def inverse_band(self, width: int) -> Floats:
        band = outer_band(self.spread, self.spread, width)
        band[: len(self.own.band), : self.own.size] += self.own.inverse[:width]
        return band

    def whiten(self, rows: MatrixRows) -> Floats:
        """``rows`` times U. Without random terms, their inner products are those under H^-1."""
        if rows.random is not None:
            return rows @ self.spread
        return linalg.solve_triangular(self.root, rows.dense.T, "T", check_finite=False).T

    def own_variances(self, rows: MatrixRows) -> Floats | float:
        """What A^-1 adds to the squared length of each whitened row."""
        if rows.random is None:
            return 0.0
        return quadratic_forms(rows.random[:, : self.own.size], self.own.inverse, self.own.solve)

    def variances(self, rows: MatrixRows) -> Floats:
        """z'H^-1 z for each row z."""
        white = self.whiten(rows)
        return np.einsum("ij,ij->i", white, white) + self.own_variances(rows)


class Sandwich:
    """H^-1 M H^-1, for a matrix M that is known by its products, and is banded where A is."""

    def __init__(self, factor: Factor, times: Callable[[Floats], Floats], band: Floats) -> None:
        own, product = factor.own, times(factor.spread)
        self._dense, self._mixed = factor.spread.T @ product, own.solve(product[: own.size])
        self._own, self._middle = own, band
        self._band = band
        if own.size:
            self._band = probed_band(self._own_times, own.size, len(own.band), own.longest_block)

    def _own_times(self, right: Floats) -> Floats:
        return self._own.solve(band_times(self._middle, self._own.solve(right)))

    def forms(self, rows: MatrixRows, white: Floats) -> Floats:
        """The quadratic form of each row, given the whitened rows."""
        if rows.random is None:
            return np.einsum("ij,ij->i", white @ self._dense, white)
        own = rows.random[:, : self._own.size]
        found = np.einsum("ij,ij->i", white @ self._dense + 2 * (own @ self._mixed), white)
        return found + quadratic_forms(own, self._band, self._own_times)


class Solution(NamedTuple):
    factor: Factor
    coefficients: Floats
    squares: float  # of the residuals, with the penalty


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The weighted cross-products of a model's columns and, last, of its response.

    ``band`` is that of the eliminated term, and ``cross`` is between it and the rest. The rest
    come as their ``gram`` matrix, or as the weighted ``rows`` themselves if those are fewer.
    """

    band: Floats
    cross: Floats
    gram: Floats | None = None
    rows: Floats | None = None

    @cached_property
    def products(self) -> Floats:
        return self.reduced.T @ self.reduced if self.gram is None else self.gram

    @cached_property
    def reduced(self) -> Floats:
        """Few rows with the cross-products of the rest."""
        return (
            gram_rows(self.products, self.products.diagonal()) if self.rows is None else self.rows
        )

    def times(self, right: Floats) -> Floats:
        """X'WX times ``right``."""
        first, rest, cross = right[: len(self.cross)], right[len(self.cross) :], self.cross[:, :-1]
        top = band_times(self.band, first) + cross @ rest
        return np.concatenate([top, cross.T @ first + self.products[:-1, :-1] @ rest])

    @property
    def right(self) -> Floats:
        """X'W times the response."""
        return np.r_[self.cross[:, -1], self.products[:-1, -1]]

    def free_sizes(self, count: int) -> Floats:
        """The eigenvalues for the last ``count`` columns before the response; 0 for rounding."""
        sizes = np.linalg.eigvalsh(self.products[-1 - count : -1, -1 - count : -1])
        return sizes * (sizes > 10 * ROUNDING * sizes.max(initial=0))

    def with_response(self, right: Floats, squares: float) -> "NormalEquations":
        cross, gram = self.cross.copy(), self.products.copy()
        cross[:, -1] = right[: len(cross)]
        gram[-1] = gram[:, -1] = np.r_[right[len(cross) :], squares]
        return replace(self, cross=cross, gram=gram, rows=None)

    def solve(self, precision: Floats) -> Solution:
        size = len(self.cross)
        own = BandFactor(self.band + precision[: len(self.band), :size])
        white, rows = own.whiten(self.cross), None
        if size:
            rows = gram_rows(self.products - white.T @ white, self.products.diagonal())
        triangle = penalized_triangle(self.reduced if rows is None else rows, precision[:, size:])
        root, solved = np.asfortranarray(triangle[:-1, :-1]), own.whiten(white, transposed=True)
        rest = linalg.solve_triangular(root, triangle[:-1, -1], check_finite=False)
        coefficients = np.r_[solved[:, -1] - solved[:, :-1] @ rest, rest]
        return Solution(Factor(own, solved[:, :-1], root), coefficients, triangle[-1, -1] ** 2)
