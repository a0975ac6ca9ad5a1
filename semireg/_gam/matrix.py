"""The model matrix X of the labeled rows, which is worked through in blocks if it is large.

With several linear predictors, a value at the labels has a column for each, and a label's weight
is a matrix.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from semireg._gam.banded import sparse_band
from semireg._gam.factor import NormalEquations
from semireg._gam.layout import Layout, MatrixRows
from semireg._gam.term import Term
from semireg._utils.memory import BLOCK_FLOATS, blocks
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats, Ints

KEPT_FLOATS = 2**24  # a larger matrix is evaluated afresh at each pass, so memory stays bounded


def weight_roots(weights: Floats) -> Floats:
    """Find a lower triangle T for each label, such that T'T is its matrix of weights."""
    if weights.ndim == 1:
        return np.sqrt(weights)[:, None, None]
    lower = np.asarray(np.linalg.cholesky(weights[:, ::-1, ::-1]), float)
    return lower[:, ::-1, ::-1].transpose(0, 2, 1)


class ModelMatrix:
    """The columns of a layout at the rows ``x``. ``known`` is as in `Layout.columns`."""

    def __init__(self, layout: Layout, x: Floats, known: dict[Term, Any] | None = None) -> None:
        self.layout = layout
        self.x = x
        self._whole: MatrixRows | None = None
        self._shared: Floats | None = None  # in its place, the columns that classes share
        self._compact: dict[Term, Any] = {}  # or else those terms that take little memory
        floats = len(x) * (layout.size - layout.random)
        is_shared = layout.predictors > 1 and layout.shared_index is not None and not layout.random
        if is_shared and floats <= KEPT_FLOATS * layout.predictors:
            self._shared = layout.shared_columns(x, known)
        elif floats <= KEPT_FLOATS:
            self._whole = layout.columns(x, known)
        else:
            forms = {term: term.compact(x) for term in layout.terms}
            self._compact = {term: form for term, form in forms.items() if form is not None}

    def shared_columns(self) -> Floats:
        """Give the columns of one linear predictor, in a layout that has `shared_index`."""
        if self._whole is not None and not self.layout.random:
            return self._whole.dense
        return self.layout.shared_columns(self.x) if self._shared is None else self._shared

    def at(self, rows: slice | Ints) -> MatrixRows:
        if self._whole is not None:
            return self._whole.take(rows)
        if self._shared is not None:
            assert self.layout.shared_index is not None
            columns = np.argsort(self.layout.shared_index, axis=None) % self._shared.shape[1]
            return MatrixRows(None, self._shared[rows].take(columns, axis=1))
        known = {term.source: form.columns(rows) for term, form in self._compact.items()}
        return self.layout.columns(self.x[rows], known)

    def blocks(self) -> Iterator[tuple[slice, MatrixRows]]:
        """Yield all the rows, a block at a time.

        A block has at least as many rows as columns, or summing its products would cost more.
        """
        width = self.layout.size - self.layout.eliminated + 1
        budget = max(BLOCK_FLOATS, min(width * self.layout.size, KEPT_FLOATS // 2))
        for part in blocks(len(self.x), width, budget):
            heartbeat()
            if self._whole is not None and part.stop - part.start == len(self.x):
                yield part, self._whole
            else:
                yield part, self.at(part)

    def times(self, coefficients: Floats) -> Floats:
        """Give the linear predictors at the labels."""
        layout = self.layout
        if self._shared is not None:
            eta = self._shared @ coefficients[layout.shared_index].T
        elif self._whole is not None:
            is_of_predictor = layout.predictor[:, None] == np.arange(layout.predictors)
            eta = self._whole @ (coefficients[:, None] * is_of_predictor)
        else:
            eta = np.zeros((len(self.x), layout.predictors), order="F")
            for term, place in layout.slices.items():
                eta[:, term.predictor] += self._term_times(term, coefficients[place])
        return eta if layout.predictors > 1 else eta[:, 0]

    def _term_times(self, term: Term, coefficients: Floats) -> Floats:
        if term in self._compact:
            return self._compact[term].times(coefficients)
        parts = blocks(len(self.x), term.floats_per_point)
        return np.vstack([term.values(self.x[at], coefficients[:, None]) for at in parts])[:, 0]

    def transposed_times(self, values: Floats) -> Floats:
        """Sum each column over the labels, times the ``values`` for its linear predictor."""
        layout = self.layout
        values = values.reshape(len(self.x), -1)
        if self._whole is not None:
            return self._whole.transposed_times(values)[np.arange(layout.size), layout.predictor]
        totals = np.zeros(layout.size)
        if self._shared is not None:
            totals[layout.shared_index] = values.T @ self._shared
            return totals
        for term, place in layout.slices.items():
            shares = np.ascontiguousarray(values[:, term.predictor])
            if term in self._compact:
                totals[place] = self._compact[term].total(shares)
                continue
            for at in blocks(len(self.x), term.floats_per_point):
                totals[place] += term.total(self.x[at], shares[at])
        return totals

    def weighted(self, rows: MatrixRows, roots: Floats) -> MatrixRows:
        """Give the rows of the working problem: all the labels' first, then all their second."""
        parts = [rows.scaled(factors, self.layout.predictor) for factors in roots.swapaxes(0, 1)]
        return MatrixRows.stacked(parts)

    def system(self, response: Floats, weights: Floats) -> NormalEquations:
        """Form the normal equations for the weighted least-squares fit of a response."""
        layout = self.layout
        layout.require_memory()
        roots = weight_roots(weights)
        targets = np.einsum("ikl,il->ki", roots, response.reshape(len(roots), -1))
        if layout.random:
            return self._mixed_system(roots, targets)
        if targets.size <= layout.size + 1:
            weighted = self.weighted(self.at(slice(None)), roots).dense
            return NormalEquations.of_rows(np.column_stack([weighted, targets.ravel()]))

        gram = np.zeros((layout.size + 1, layout.size + 1))
        for part, rows in self.blocks():
            if layout.predictors == 1:
                scaled = rows.dense * roots[part, 0]
                gram[:-1, :-1] += scaled.T @ scaled
                gram[:-1, -1] += targets[0, part] @ scaled
                continue
            scores = np.einsum("ikl,ki->il", roots[part], targets[:, part])
            for k in range(layout.predictors):
                places = np.flatnonzero(layout.predictor == k)
                scaled = rows.scaled(weights[part, k], layout.predictor).dense
                gram[places] += rows.dense[:, places].T @ np.column_stack([scaled, scores[:, k]])
        gram[-1] = np.r_[gram[:-1, -1], np.sum(targets**2)]
        return NormalEquations(np.zeros((1, 0)), gram[:0], gram)

    def _mixed_system(self, roots: Floats, targets: Floats) -> NormalEquations:
        """Form the equations with random terms, whose products with each other stay sparse."""
        layout = self.layout
        among_random = sparse.csr_array((layout.random, layout.random))
        with_dense = np.zeros((layout.size + 1, layout.size - layout.random + 1))
        for part, rows in self.blocks():
            for k, target in enumerate(targets[:, part]):
                scaled = rows.scaled(roots[part, k], layout.predictor)
                assert scaled.random is not None
                among_random += scaled.random.T @ scaled.random
                with_dense[:-1, :-1] += scaled.transposed_times(scaled.dense)
                with_dense[:, -1] += np.r_[scaled.transposed_times(target), target @ target]
        with_dense[-1, :-1] = with_dense[layout.random : -1, -1]

        first = layout.eliminated
        with_other_random = np.vstack(
            [among_random[:, first:].toarray(), with_dense[first : layout.random].T]
        )
        products = np.hstack([with_other_random, with_dense])
        band = sparse_band(among_random[:first, :first], layout.terms[0].bandwidth)
        return NormalEquations(band, products[:first], products[first:])
