"""The model matrix of the labeled rows, which is worked through in blocks if it is large."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from semireg._gam.banded import sparse_band
from semireg._gam.factor import NormalEquations
from semireg._gam.layout import Layout, MatrixRows
from semireg._gam.term import Term
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats, Ints

KEPT_FLOATS = 2**24  # a larger matrix is evaluated afresh at each pass, so memory stays bounded
BLOCK_FLOATS = 2**19


def weight_roots(weights: Floats) -> Floats:
    """For each label a lower triangle T, such that T'T is its matrix of weights."""
    if weights.ndim == 1:
        return np.sqrt(weights)[:, None, None]
    lower = np.asarray(np.linalg.cholesky(weights[:, ::-1, ::-1]), float)
    return lower[:, ::-1, ::-1].transpose(0, 2, 1)


class ModelMatrix:
    """With several linear predictors, values at the labels have one more axis, for those."""

    def __init__(self, layout: Layout, x: Floats, known: dict[Term, Any] | None = None) -> None:
        self.layout, self.x, self._width = layout, x, layout.size - layout.random
        self._whole = layout.columns(x, known) if len(x) * self._width <= KEPT_FLOATS else None
        compact = () if self._whole else ((term, term.compact(x)) for term in layout.terms)
        self._compact = {term: own for term, own in compact if own is not None}
        self._shape = (len(x), layout.predictors)[: 1 + (layout.predictors > 1)]

    def at(self, rows: slice | Ints) -> MatrixRows:
        if self._whole:
            return self._whole.take(rows)
        known = {term.source: own.columns(rows) for term, own in self._compact.items()}
        return self.layout.columns(self.x[rows], known)

    def blocks(self) -> Iterator[tuple[slice, MatrixRows]]:
        """A block has at least as many rows as columns, or summing its products would cost more."""
        rest = self.layout.size - self.layout.eliminated + 1
        for part in blocks(
            len(self.x), rest, max(BLOCK_FLOATS, min(rest * self.layout.size, 2**23))
        ):
            heartbeat()
            is_all = self._whole and part.stop - part.start == len(self.x)
            yield part, self._whole if self._whole and is_all else self.at(part)

    def _term_blocks(self, term: Term) -> Iterator[slice]:
        return blocks(len(self.x), term.floats_per_point)

    def times(self, coefficients: Floats) -> Floats:
        layout = self.layout
        if self._whole:
            own = layout.predictor[:, None] == np.arange(layout.predictors)
            return (self._whole @ (coefficients[:, None] * own)).reshape(self._shape)
        values = np.zeros((layout.predictors, len(self.x)))
        for term, place in layout.places.items():
            if term in self._compact:
                values[term.predictor] += self._compact[term].times(coefficients[place])
                continue
            for at in self._term_blocks(term):
                values[term.predictor, at] += term.values(self.x[at], coefficients[place, None])[
                    :, 0
                ]
        return values.T.reshape(self._shape)

    def transposed_times(self, values: Floats) -> Floats:
        layout, values = self.layout, values.reshape(len(self.x), -1)
        if self._whole:
            return self._whole.transposed_times(values)[np.arange(layout.size), layout.predictor]
        found = np.zeros(layout.size)
        for term, place in layout.places.items():
            own = np.ascontiguousarray(values[:, term.predictor])
            if term in self._compact:
                found[place] = self._compact[term].total(own)
                continue
            for at in self._term_blocks(term):
                found[place] += term.total(self.x[at], own[at])
        return found

    def weighted(self, rows: MatrixRows, roots: Floats) -> MatrixRows:
        """The rows of the working problem: all the labels' first, then all their second."""
        return MatrixRows.stacked(
            [rows.scaled(one, self.layout.predictor) for one in roots.swapaxes(0, 1)]
        )

    def system(self, response: Floats, weights: Floats) -> NormalEquations:
        layout, roots, size = self.layout, weight_roots(weights), self.layout.eliminated
        targets = np.einsum("ikl,il->ki", roots, response.reshape(len(roots), -1))
        bandwidth = layout.terms[0].bandwidth
        if not layout.random and targets.size <= layout.size + 1:
            rows = np.column_stack(
                [self.weighted(self.at(slice(None)), roots).dense, targets.ravel()]
            )
            return NormalEquations(np.zeros((1, 0)), np.zeros((0, layout.size + 1)), rows=rows)
        products = np.zeros((layout.size + 1, self._width + 1))  # with the dense columns
        among = sparse.csr_array((layout.random, layout.random)) if layout.random else None
        for part, columns in self.blocks():
            if (
                layout.predictors > 1 and not layout.random
            ):  # each predictor's own columns at a time
                pulls = np.einsum("ikl,ki->il", roots[part], targets[:, part])
                for k in range(layout.predictors):
                    mine = np.flatnonzero(layout.predictor == k)
                    right = columns.scaled(weights[part, k], layout.predictor).dense
                    products[mine] += columns.dense[:, mine].T @ np.column_stack(
                        [right, pulls[:, k]]
                    )
                products[-1, -1] += np.sum(targets[:, part] ** 2)
                continue
            for k, target in enumerate(targets[:, part]):
                own = columns.scaled(roots[part, k], layout.predictor)
                products[:-1, :-1] += own.transposed_times(own.dense)
                products[:, -1] += np.r_[own.transposed_times(target), target @ target]
                if own.random is not None:
                    among += own.random.T @ own.random
        products[-1, :-1] = products[layout.random : -1, -1]
        if among is None:
            return NormalEquations(np.zeros((1, 0)), products[:0], products)
        others = np.vstack([among[:, size:].toarray(), products[size : layout.random].T])
        products = np.hstack([others, products])
        return NormalEquations(
            sparse_band(among[:size, :size], bandwidth), products[:size], products[size:]
        )
