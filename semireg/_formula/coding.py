"""Terms as columns of a matrix, and the map from those to one indicator a level.

patsy decides which factors of each term need a full or a reduced coding. It is shown a single
row, and the real columns are then products of rows of its contrast matrices.
"""

from collections import defaultdict
from collections.abc import Sequence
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


@dataclass(frozen=True)
class CodedTerm:
    """One term: its slice of the design's columns, and its slice of the full coding."""

    name: str
    variables: tuple[str, ...]
    columns: slice
    full: slice
    kind: str


@dataclass(frozen=True)
class Block:
    """Adjacent columns: the products of some operands' columns, the first varying fastest."""

    operands: tuple[int, ...]
    contrasts: dict[int, Floats]  # levels by columns, for the operands that are factors
    columns: slice


class Coding:
    """The layout of a design. ``products`` gives each term as positions in ``operands``."""

    def __init__(
        self,
        operands: Sequence[Operand],
        products: Sequence[tuple[int, ...]],
        n_rows: int,
        intercept: bool,
    ) -> None:
        self._products = products
        self._is_factor = [operand.levels is not None for operand in operands]
        self._sizes = [len(o.levels) if o.levels else o.width for o in operands]
        names = [":".join(operands[i].expression.name for i in term) for term in products]
        widths = [prod(self._sizes[i] for i in term) for term in products]
        _require_room(n_rows, widths, names)
        self.blocks: list[Block] = []
        self.columns: list[str] = []
        self.terms: list[CodedTerm] = []
        n_full = 0
        subterms = _subterms(operands, products, intercept)
        for term, name, width, parts in zip(products, names, widths, subterms, strict=True):
            start = len(self.columns)
            for members, contrasts in parts:
                self._add_block(operands, members, contrasts)
            flags = {self._is_factor[i] for i in term}
            kind = "mixed" if len(flags) == 2 else "factor" if True in flags else "numeric"
            variables = dict.fromkeys(v for i in term for v in operands[i].expression.variables)
            own, full = slice(start, len(self.columns)), slice(n_full, n_full + width)
            self.terms.append(CodedTerm(name, tuple(variables), own, full, kind))
            n_full += width

    def _add_block(
        self, operands: Sequence[Operand], members: tuple[int, ...], contrasts: dict[int, Any]
    ) -> None:
        labels = []
        for i in members:
            suffixes = [f"[{k}]" for k in range(self._sizes[i])] if self._sizes[i] > 1 else [""]
            suffixes = contrasts[i].column_suffixes if i in contrasts else suffixes
            labels.append([operands[i].expression.name + suffix for suffix in suffixes])
        start = len(self.columns)
        self.columns += [":".join(parts[::-1]) for parts in product(*labels[::-1])]
        matrices = {i: np.asarray(c.matrix, dtype=float) for i, c in contrasts.items()}
        self.blocks.append(Block(members, matrices, slice(start, len(self.columns))))

    def build(self, values: Sequence[Any], n_rows: int) -> Floats:
        """The design matrix, from each operand's numbers or level codes."""
        require_memory(
            n_rows * len(self.columns),
            f"A design of {n_rows:,} rows by {len(self.columns):,} columns",
            "Pass fewer rows at a time.",
            capped=False,
        )
        x = np.empty((n_rows, len(self.columns)))
        for block in self.blocks:
            parts = [
                block.contrasts[i][values[i]] if i in block.contrasts else values[i]
                for i in block.operands
            ]
            with np.errstate(over="ignore", invalid="ignore"):
                x[:, block.columns] = reduce(_row_products, parts[::-1])
        return x

    @cached_property
    def full(self) -> Floats:
        """T such that x @ T has an indicator for every level, up to a constant a column.

        Only blocks with the same numeric operands can contribute to a term, and for those the
        problem is one about the cells of its factors. Solving it there, and not on the data,
        keeps the scale of one column out of every other.
        """
        full = np.zeros((len(self.columns), self.terms[-1].full.stop))
        by_numerics = defaultdict(list)
        for block in self.blocks:
            by_numerics[self._numerics(block.operands)].append((block, _summable(block)))
        for term, members in zip(self.terms, self._products, strict=True):
            if term.kind == "numeric":
                np.fill_diagonal(full[term.columns, term.full], 1.0)
                continue
            factors = [i for i in members if self._is_factor[i]]
            cells = np.indices([self._sizes[i] for i in factors]).reshape(len(factors), -1)
            codes = dict(zip(factors, cells, strict=True))
            ones = np.ones((cells.shape[1], 1))
            sources, designs = [], []
            for block, sums in by_numerics[self._numerics(members)]:
                if all(i in codes or i in sums for i in block.contrasts):
                    sources.append((block, sums))
                    parts = [m[codes[i]] for i, m in block.contrasts.items() if i in codes]
                    designs.append(reduce(_row_products, parts, ones))
            inverse = np.linalg.pinv(np.hstack(designs + [ones] * (term.kind == "factor")))
            targets = self._positions(members, {}, term.full)
            pieces = np.split(inverse, np.cumsum([design.shape[1] for design in designs]))
            for (block, sums), piece in zip(sources, pieces, strict=False):
                maps: list[Any] = [
                    np.eye(m.shape[1]) if i in codes else sums[i]
                    for i, m in block.contrasts.items()
                ]
                weights = reduce(np.kron, [np.eye(1), *maps]) @ piece
                weights = np.where(abs(weights - weights.round()) < 1e-11, weights.round(), weights)
                origins = self._positions(block.operands, block.contrasts, block.columns)
                for origin, target in zip(origins, targets, strict=True):
                    full[np.ix_(origin, target)] += weights
        return full

    def _numerics(self, members: Sequence[int]) -> tuple[int, ...]:
        return tuple(sorted(i for i in members if not self._is_factor[i]))

    def _positions(self, members: Sequence[int], contrasts: dict[int, Floats], span: slice) -> Ints:
        """A span's positions, as combinations of numeric columns by those of factor columns."""
        shape = [contrasts[i].shape[1] if i in contrasts else self._sizes[i] for i in members]
        numerics = self._numerics(members)
        axes = [members.index(i) for i in (*numerics, *(i for i in members if i not in numerics))]
        grid = np.arange(span.start, span.stop).reshape(shape, order="F").transpose(axes)
        return grid.reshape(prod(self._sizes[i] for i in numerics), -1)


def _require_room(n_rows: int, widths: Sequence[int], names: Sequence[str]) -> None:
    """For the design, and for what every estimator then does with it.

    The metric comes from the eigenvectors of the columns' covariance, and finding the distinct
    rows sorts two more copies of the design.
    """
    width, widest = sum(widths), int(np.argmax(widths))
    what = f"A design of {n_rows:,} rows by {width:,} columns"
    remedy = "Use fewer predictors, such as their first principal components."
    if widths[widest] > 1:
        remedy = f"Use fewer terms or levels; the widest term is {names[widest]}."
    require_memory(12 * width**2, what, remedy)
    remedy += " Or pass a Dask DataFrame, whose unlabeled rows are sampled."
    require_memory(12 * width**2 + n_rows * (3 * width + 10), what, remedy, capped=False)


def _row_products(slow: Floats, fast: Floats) -> Floats:
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(slow), -1)


def _summable(block: Block) -> dict[int, Floats]:
    """For each fully coded factor, the combination of its columns that is 1 at every level."""
    square = {i: m for i, m in block.contrasts.items() if m.shape[1] >= len(m)}
    sums = {i: np.linalg.pinv(m).sum(axis=1, keepdims=True) for i, m in square.items()}
    return {i: weights for i, weights in sums.items() if np.allclose(square[i] @ weights, 1)}


class _OneLevel:
    """A factor with one level keeps a constant column, so that no term is left without one."""

    def code_with_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix([[1.0]], [f"[{levels[0]}]"])

    def code_without_intercept(self, levels: Sequence[Any]) -> Any:
        return patsy.ContrastMatrix([[0.0]], [f"[T.{levels[0]}]"])


def _contrast(operand: Operand, levels: Sequence[Any]) -> Any:
    """The operand's contrast, tried out here so that a fault can name the term."""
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


def _subterms(
    operands: Sequence[Operand], products: Sequence[tuple[int, ...]], intercept: bool
) -> list[list[tuple[tuple[int, ...], dict[int, Any]]]]:
    """For each term, its blocks: their operands, and the contrast of each factor among them."""
    row: dict[str, Any] = {}
    for i, operand in enumerate(operands):
        if levels := operand.levels:
            first = np.fromiter(levels[:1], dtype=object)
            row[str(i)] = patsy.builtins.C(first, _contrast(operand, levels), levels)
        else:
            row[str(i)] = np.zeros(1)
    terms = [patsy.Term([patsy.LookupFactor(str(i)) for i in term]) for term in products]
    (info,) = patsy.design_matrix_builders(
        [[patsy.INTERCEPT] * intercept + terms], lambda: iter([row]), patsy.EvalEnvironment([])
    )
    return [
        [
            (
                tuple(int(factor.name()) for factor in part.factors),
                {int(factor.name()): coded for factor, coded in part.contrast_matrices.items()},
            )
            for part in info.term_codings[term]
        ]
        for term in terms
    ]
