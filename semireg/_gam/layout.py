"""Terms side by side: where their coefficients lie, and the precision that their penalties give."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._gam.banded import band_times, band_trace
from semireg._gam.term import INTERCEPT, Term
from semireg._utils.memory import require_memory
from semireg._utils.records import record
from semireg._utils.types import Floats

VAGUE = 1e-11  # the precision of an unpenalized coefficient, beside a typical label's


class MatrixRows(NamedTuple):
    """Rows of a model matrix. The random terms' columns come first, and are sparse."""

    random: sparse.csr_array | None
    dense: Floats

    @property
    def split(self) -> int:
        return 0 if self.random is None else self.random.shape[1]

    def __matmul__(self, right: Floats) -> Floats:
        product = self.dense @ right[self.split :]
        return product if self.random is None else product + self.random @ right[: self.split]

    def transposed_times(self, values: Floats) -> Floats:
        product = self.dense.T @ values
        return product if self.random is None else np.concatenate([self.random.T @ values, product])

    def take(self, rows: Any) -> "MatrixRows":
        return MatrixRows(None if self.random is None else self.random[rows], self.dense[rows])

    def only(self, kept: Any) -> "MatrixRows":
        """With only the columns that this mask marks."""
        random = None if self.random is None else self.random[:, kept[: self.split]]
        return MatrixRows(random, self.dense[:, kept[self.split :]])

    def scaled(self, factors: Floats, of_column: Any) -> "MatrixRows":
        """Each entry times ``factors[row, of_column[column]]``."""
        is_plain = factors.shape[1] == 1
        dense = self.dense * (factors if is_plain else factors[:, of_column[self.split :]])
        if (own := self.random) is None:
            return MatrixRows(None, dense)
        rows = np.repeat(np.arange(len(dense)), np.diff(own.indptr))
        values = own.data * factors[rows, 0 if is_plain else of_column[own.indices]]
        return MatrixRows(sparse.csr_array((values, own.indices, own.indptr), own.shape), dense)

    @classmethod
    def stacked(cls, parts: Sequence["MatrixRows"]) -> "MatrixRows":
        if len(parts) == 1:
            return parts[0]
        random = [one.random for one in parts if one.random is not None]
        dense = np.vstack([one.dense for one in parts])
        return cls(sparse.vstack(random, "csr") if random else None, dense)


class PrecisionDerivative(NamedTuple):
    """Minus the derivative of one term's precision by the log variance of one penalty."""

    penalty: int
    term: Term
    place: slice
    band: Floats


@record("layout")
class Layout:
    """The largest random term comes first, then other random terms, then other penalized terms.

    The first is eliminated before the rest are solved, so its size costs no more than its rows do.
    Penalties of one name share one weight.
    """

    def __init__(self, terms: Sequence[Term]) -> None:
        terms = [one for one in dict.fromkeys(terms) if one.size]
        self.terms = sorted(terms, key=lambda one: (-one.size * one.is_random, not one.penalties))
        ends = np.cumsum([0, *(term.size for term in self.terms)]).tolist()
        self.places = {term: slice(*ends[i : i + 2]) for i, term in enumerate(self.terms)}
        self.size: int = ends[-1]
        self.random_terms = [term for term in self.terms if term.is_random]
        self.dense_terms = self.terms[len(self.random_terms) :]
        self.eliminated = self.random_terms[0].size if self.random_terms else 0
        self.random = sum(term.size for term in self.random_terms)
        self.penalized = sum(term.size for term in self.terms if term.penalties)
        rest = self.size - self.eliminated
        require_memory(
            8 * rest**2 + 4 * rest * self.eliminated,
            f"A model with {self.size:,} coefficients",
            "Use fewer columns, or merge the levels of its factors and smaller random effects.",
        )
        self.bandwidth = max(term.bandwidth for term in self.terms)
        self.predictor = np.repeat([term.predictor for term in self.terms], np.diff(ends))
        self.predictors = int(self.predictor.max()) + 1
        self.intercepts = [at.start for term, at in self.places.items() if term.label == INTERCEPT]
        named = {penalty.name: penalty for term in self.terms for penalty in term.penalties}
        self.penalties, number = list(named.values()), {name: i for i, name in enumerate(named)}
        self.numbers = {t: [number[one.name] for one in t.penalties] for t in self.terms}
        self.diagonals = np.zeros((len(named), self.penalized - self.random))  # of the dense terms
        for term in self.dense_terms:
            own = slice(self.places[term].start - self.random, self.places[term].stop - self.random)
            for row, penalty in zip(self.numbers[term], term.penalties, strict=True):
                self.diagonals[row, own] = penalty.diagonal

    def precision(self, weights: Floats, unit: float) -> Floats:
        """As a band. The vague precisions keep a fit finite where no label speaks."""
        band = np.zeros((self.bandwidth, self.size))
        band[0, self.random : self.penalized] = weights @ self.diagonals
        band[0, self.penalized :], band[0, self.intercepts] = VAGUE * unit, 0
        for term in self.random_terms:
            band[: term.bandwidth, self.places[term]] = term.precision(weights[self.numbers[term]])
        return band

    def slopes(self, weights: Floats) -> Iterator[PrecisionDerivative]:
        for term in self.terms:
            bands = term.precision_slopes(weights[self.numbers[term]]) if term.penalties else ()
            for number, band in zip(self.numbers[term], bands, strict=True):
                yield PrecisionDerivative(number, term, self.places[term], band)

    def pulls(self, slopes: Sequence[PrecisionDerivative], coefficients: Floats) -> Floats:
        """Each penalty's slope times the coefficients, as a column."""
        pulls = np.zeros((self.size, len(self.penalties)))
        for one in slopes:
            pulls[one.place, one.penalty] = band_times(one.band, coefficients[one.place])
        return pulls

    def traces(self, slopes: Sequence[PrecisionDerivative], band: Floats) -> Floats:
        """Of each penalty's slope times a matrix that is known on this ``band``."""
        traces = np.zeros(len(self.penalties))
        for one in slopes:
            traces[one.penalty] += band_trace(one.band, band[:, one.place])
        return traces

    def join(self, parts: Mapping[Term, Any]) -> MatrixRows:
        """From each term's columns. A term that ``parts`` lacks has zeros."""
        count = next(iter(parts.values())).shape[0]
        random = [sparse.csr_array(parts.get(t, (count, t.size))) for t in self.random_terms]
        dense = [parts[t] if t in parts else np.zeros((count, t.size)) for t in self.dense_terms]
        joined = sparse.hstack(random, "csr") if random[1:] else next(iter(random), None)
        return MatrixRows(joined, np.hstack([np.empty((count, 0)), *dense]))

    def columns(self, x: Floats, known: dict[Term, Any] | None = None) -> MatrixRows:
        """``known`` holds terms that were already evaluated at this ``x``, and gains the rest."""
        known = {} if known is None else known
        for term in self.terms:
            if term.source not in known:
                known[term.source] = term.columns(x)
        return self.join({term: known[term.source] for term in self.terms})
