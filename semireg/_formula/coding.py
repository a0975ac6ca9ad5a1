"""Terms as columns of a matrix, and the map from those to one indicator a level.

patsy decides which factors of each term need a full or a reduced coding. It is shown a single
row, and the real columns are then products of rows of its contrast matrices.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
import patsy
import patsy.builtins

from semireg._formula.evaluate import Operand
from semireg._formula.transforms import CONTRAST_FAULTS
from semireg._formula.wording import listing
from semireg._utils.memory import require_memory
from semireg._utils.types import Floats, Ints

Members = tuple[int, ...]  # the operands of a product, by their positions in a list
CACHED_ROWS = 4096  # that are filled at a time, so that writing by columns stays in the cache


@dataclass(frozen=True)
class CodedTerm:
    """One term: its slice of the design's columns, and its slice of the full coding."""

    name: str
    variables: tuple[str, ...]
    columns: slice
    full: slice
    kind: str  # "numeric", "factor", or "mixed" for a product of both
    is_block: bool = False  # whether it holds a block, whose columns mean little one by one


@dataclass(frozen=True)
class Subterm:
    """Adjacent columns: the products of some operands' columns, the first varying fastest."""

    members: Members
    contrasts: dict[int, Floats]  # levels by columns, for the operands that are factors
    columns: slice


class Coding:
    """The columns of some terms that are coded together, as one patsy formula would code them."""

    def __init__(
        self, operands: Sequence[Operand], products: Sequence[Members], n_rows: int, intercept: bool
    ) -> None:
        self._operands = operands
        self._products = products
        self._is_factor = [operand.levels is not None for operand in operands]
        self._sizes = [len(o.levels) if o.levels else o.width for o in operands]
        names = [":".join(operands[i].expression.name for i in members) for members in products]
        widths = [prod(self._sizes[i] for i in members) for members in products]
        _require_room(n_rows, widths, names)
        self.subterms: list[Subterm] = []
        self.columns: list[str] = []
        self.terms: list[CodedTerm] = []
        codings = self._patsy_codings(intercept)
        for members, name, width in zip(products, names, widths, strict=True):
            start = len(self.columns)
            for part, contrasts in codings.get(members, [(members, {})]):
                self._add_subterm(part, contrasts)
            variables = (v for i in members for v in operands[i].expression.variables)
            full_start = self.terms[-1].full.stop if self.terms else 0
            term = CodedTerm(
                name,
                tuple(dict.fromkeys(variables)),
                columns=slice(start, len(self.columns)),
                full=slice(full_start, full_start + width),
                kind=self._kind(members),
                is_block=any(operands[i].is_block for i in members),
            )
            self.terms.append(term)

    def _kind(self, members: Members) -> str:
        if not self._factors(members):
            return "numeric"
        return "mixed" if self._numerics(members) else "factor"

    def _factors(self, members: Members) -> Members:
        return tuple(i for i in members if self._is_factor[i])

    def _numerics(self, members: Members) -> Members:
        return tuple(sorted(i for i in members if not self._is_factor[i]))

    def _patsy_codings(self, intercept: bool) -> dict[Members, list[tuple[Members, Any]]]:
        """Ask patsy for each term's subterms: their operands, and each factor's contrast.

        The coding of a factor depends only on the terms with the same numeric operands. The other
        terms are their own single subterm, and patsy would be slow with hundreds of them.
        """
        crossed = {self._numerics(members) for members in self._products if self._factors(members)}
        products = [members for members in self._products if self._numerics(members) in crossed]
        if not products:
            return {}
        row: dict[str, Any] = {}
        for i in {i for members in products for i in members}:
            levels = self._operands[i].levels
            if levels:
                first = np.fromiter(levels[:1], dtype=object)
                row[str(i)] = patsy.builtins.C(first, _contrast(self._operands[i], levels), levels)
            else:
                row[str(i)] = np.zeros(1)
        terms = [patsy.Term([patsy.LookupFactor(str(i)) for i in members]) for members in products]
        with_intercept = [patsy.INTERCEPT, *terms] if intercept else terms
        (info,) = patsy.design_matrix_builders(
            [with_intercept], lambda: iter([row]), patsy.EvalEnvironment([])
        )
        codings = defaultdict(list)
        for members, term in zip(products, terms, strict=True):
            for part in info.term_codings[term]:
                contrasts = {int(f.name()): coded for f, coded in part.contrast_matrices.items()}
                codings[members].append((tuple(int(f.name()) for f in part.factors), contrasts))
        return {members: codings[members] for members in products}

    def _add_subterm(self, members: Members, contrasts: dict[int, Any]) -> None:
        labels = []
        for i in members:
            operand = self._operands[i]
            if i in contrasts:
                labels.append([operand.expression.name + s for s in contrasts[i].column_suffixes])
            else:
                labels.append(operand.column_names)
        start = len(self.columns)
        self.columns += [":".join(parts[::-1]) for parts in product(*labels[::-1])]
        matrices = {i: np.asarray(coded.matrix, dtype=float) for i, coded in contrasts.items()}
        self.subterms.append(Subterm(members, matrices, slice(start, len(self.columns))))

    def build(self, values: Sequence[Any], n_rows: int) -> Floats:
        """Make the design matrix from each operand's numbers or level codes."""
        require_memory(
            n_rows * len(self.columns),
            f"A design of {n_rows:,} rows by {len(self.columns):,} columns",
            "Pass fewer rows at a time.",
            capped=False,
        )
        x = np.empty((n_rows, len(self.columns)))
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, n_rows, CACHED_ROWS):
                rows = slice(start, start + CACHED_ROWS)
                for subterm in self.subterms:
                    parts = [
                        subterm.contrasts[i].take(values[i][rows], axis=0)
                        if i in subterm.contrasts
                        else values[i][rows]
                        for i in subterm.members
                    ]
                    x[rows, subterm.columns] = reduce(_row_products, parts[::-1])
        return x

    @cached_property
    def full(self) -> Floats:
        """T such that x @ T has an indicator for every level, up to a constant a column.

        Only subterms with the same numeric operands can contribute to a term, and for those the
        problem is one about the cells of its factors. Solving it there, and not on the data,
        keeps the scale of one column out of every other.
        """
        full = np.zeros((len(self.columns), self.terms[-1].full.stop))
        by_numerics = defaultdict(list)
        for subterm in self.subterms:
            by_numerics[self._numerics(subterm.members)].append(subterm)
        for term, members in zip(self.terms, self._products, strict=True):
            if term.kind == "numeric":
                np.fill_diagonal(full[term.columns, term.full], 1.0)
                continue
            targets = self._positions(members, {}, term.full)
            candidates = by_numerics[self._numerics(members)]
            for subterm, weights in self._indicator_weights(members, candidates):
                origins = self._positions(subterm.members, subterm.contrasts, subterm.columns)
                for origin, target in zip(origins, targets, strict=True):
                    full[np.ix_(origin, target)] += weights
        return full

    def _indicator_weights(
        self, members: Members, candidates: Sequence[Subterm]
    ) -> Iterator[tuple[Subterm, Floats]]:
        """Write the indicators of a term's cells as combinations of some subterms' columns.

        A subterm can serve if each of its factors is in the term, or can be summed out.
        """
        factors = self._factors(members)
        cells = np.indices([self._sizes[i] for i in factors]).reshape(len(factors), -1)
        codes = dict(zip(factors, cells, strict=True))
        constant = np.ones((cells.shape[1], 1))
        sources = []
        designs = []  # the columns of each source at the cells
        for subterm in candidates:
            sums = _summing_weights(subterm)
            if all(i in codes or i in sums for i in subterm.contrasts):
                sources.append((subterm, sums))
                parts = [matrix[codes[i]] for i, matrix in subterm.contrasts.items() if i in codes]
                designs.append(reduce(_row_products, parts, constant))
        ends = np.cumsum([design.shape[1] for design in designs])
        if not self._numerics(members):
            designs.append(constant)
        pieces = np.split(np.linalg.pinv(np.hstack(designs)), ends)
        for (subterm, sums), piece in zip(sources, pieces, strict=False):
            maps: list[Any] = [
                np.eye(matrix.shape[1]) if i in codes else sums[i]
                for i, matrix in subterm.contrasts.items()
            ]
            weights = reduce(np.kron, [np.eye(1), *maps]) @ piece
            is_whole = np.abs(weights - weights.round()) < 1e-11
            yield subterm, np.where(is_whole, weights.round(), weights)

    def _positions(self, members: Members, contrasts: dict[int, Floats], span: slice) -> Ints:
        """Arrange a span's positions as numeric columns by combinations of factor columns."""
        shape = [contrasts[i].shape[1] if i in contrasts else self._sizes[i] for i in members]
        numerics = self._numerics(members)
        axes = [members.index(i) for i in (*numerics, *self._factors(members))]
        grid = np.arange(span.start, span.stop).reshape(shape, order="F").transpose(axes)
        return grid.reshape(prod(self._sizes[i] for i in numerics), -1)


def _require_room(n_rows: int, widths: Sequence[int], names: Sequence[str]) -> None:
    """Refuse a design that would leave no memory for what every estimator then does with it.

    The metric comes from the eigenvectors of the columns' covariance, and finding the distinct
    rows sorts two more copies of the design.
    """
    width = sum(widths)
    widest = int(np.argmax(widths))
    what = f"A design of {n_rows:,} rows by {width:,} columns"
    remedy = "Use fewer predictors, such as their first principal components."
    if widths[widest] > 1:
        remedy = f"Use fewer terms or levels; the widest term is {names[widest]}."
    require_memory(12 * width**2, what, remedy)
    remedy += " Or pass a Dask DataFrame, whose unlabeled rows are sampled."
    require_memory(12 * width**2 + n_rows * (3 * width + 10), what, remedy, capped=False)


def _row_products(slow: Floats, fast: Floats) -> Floats:
    """Compute the Kronecker product of two matrices, row by row."""
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(slow), -1)


def _summing_weights(subterm: Subterm) -> dict[int, Floats]:
    """For each fully coded factor, find the combination of its columns that is 1 at every level."""
    square = {i: m for i, m in subterm.contrasts.items() if m.shape[1] >= len(m)}
    sums = {i: np.linalg.pinv(m).sum(axis=1, keepdims=True) for i, m in square.items()}
    return {i: weights for i, weights in sums.items() if np.allclose(square[i] @ weights, 1)}


class _OneLevel:
    """A factor with one level keeps a constant column, so that no term is left without one."""

    def code_with_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix([[1.0]], [f"[{levels[0]}]"])

    def code_without_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix([[0.0]], [f"[T.{levels[0]}]"])


def _contrast(operand: Operand, levels: Sequence[Any]) -> Any:
    """Return an operand's contrast, after trying it out so that a fault can name the term."""
    if len(levels) == 1:
        return _OneLevel()
    try:
        coded = patsy.contrasts.code_contrast_matrix(
            False, levels, operand.contrast, patsy.Treatment
        )
        if len(coded.matrix) != len(levels):
            raise ValueError("a contrast matrix needs one row for each level")
    except CONTRAST_FAULTS as error:
        raise ValueError(
            f"Cannot use the contrast in {operand.expression.name}: {error}. Give one such as "
            f"Sum or Treatment(level); the levels are {listing(levels)}."
        ) from error
    return operand.contrast
