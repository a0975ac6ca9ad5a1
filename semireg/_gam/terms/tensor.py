"""``te(a, b)``: a smooth with its own smoothness along each column, whatever their units."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from semireg._core.model_term import ModelTerm
from semireg._formula.names import BASES
from semireg._formula.syntax import Expression
from semireg._gam.assembly import Assembly
from semireg._gam.columns import Columns
from semireg._gam.term import BasisTerm, CoordinateMap, Penalty, Term
from semireg._gam.terms.smooth import Smooth, curve_count, multipliers, require_options
from semireg._gam.terms.tensor_basis import Tensor
from semireg._utils.types import Floats

MARGIN_SIZES = {2: 8, 3: 5, 4: 4}  # the default k, by the number of columns
MOST_FUNCTIONS = 3000

LINE = 1e-3  # the roughness of a line: next to none, beside about 1 for the smoothest curve


class TensorProduct(Smooth):
    """A curve in each column, as ``s()`` gives, plus the products of their functions.

    As in mgcv, a product's precision is the sum over its margins of a weight times the roughness.
    """

    name = "tensor"
    functions = ("te", "t2")

    def declines(self, tokens: list[str]) -> bool:
        """Leave patsy its own te(), which multiplies the columns of fixed splines."""
        return any(name in BASES and after == "(" for name, after in pairwise(tokens))

    def _options(
        self, operands: list[Expression], given: dict[str, Expression], written: str
    ) -> dict[str, Any]:
        """Read each option as one value for all the columns, or a ``c(...)`` of one for each."""
        margins: list[dict[str, Expression]] = [{} for _ in operands]
        for name, value in given.items():
            match value.tree:
                case ast.Call(func=ast.Name(id="c"), args=each) | ast.List(each) | ast.Tuple(each):
                    values = list(map(Expression.of, each))
                case _:
                    values = [value] * len(operands)
            if len(values) != len(operands):
                raise ValueError(f"{name}= in {written} must have one value, or one a column.")
            for margin, entry in zip(margins, values, strict=True):
                if entry.source != "None":
                    margin[name] = entry
        options: dict[str, Any] = {}
        for j, margin in enumerate(margins):
            read = super()._options([operands[j]], margin, written)
            options |= {f"{name} {j}": value for name, value in read.items()}
        return options | {"margins": len(operands)}

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        require_options(term)
        count = len(term.columns)
        if count != term.options["margins"]:
            raise ValueError(f"Each argument of {term.name} must be one column. Use s() for more.")
        if count > max(MARGIN_SIZES) or np.prod(_sizes(term), dtype=float) > MOST_FUNCTIONS:
            raise ValueError(
                f"{term.name} is too large: it can have {max(MARGIN_SIZES)} columns, and "
                f"{MOST_FUNCTIONS:,} functions as the product of their k. Lower k, or use s(), "
                "which takes any number of columns."
            )
        return [term]

    def build(self, term: ModelTerm, assembly: Assembly) -> Iterator[Term]:
        for j, column in enumerate(term.columns):
            given = {name: term.options.get(f"{name} {j}") for name in ("k", "period")}
            options = {name: value for name, value in given.items() if value}
            margin = replace(term, columns=(column,), options=options)
            for part in super().build(margin, assembly):
                assert isinstance(part, BasisTerm)
                named = (p._replace(name=f"{p.name} [{j}]") for p in part.penalties)
                yield replace(part, penalties=tuple(named))
        coordinates, basis, roughness = _products(term, Columns(assembly.sample, term.columns))
        for name, by in multipliers(term, assembly).items():
            penalties = tuple(
                Penalty(f"{name}: products [{j}]", "smooth", diagonal, is_averaged=True)
                for j, diagonal in enumerate(roughness)
            )
            yield BasisTerm(term.name, coordinates, basis, penalties, by)


def _products(term: ModelTerm, columns: Columns) -> tuple[CoordinateMap, Tensor, Floats]:
    """Multiply the functions of two or more margins, and give their roughness along each.

    The smoothest products come first. In a margin, 0 picks the constant and 1 the line.
    """
    count = len(term.columns)
    spreads = columns.rows[:, columns.columns].std(axis=0)
    spreads[spreads == 0] = 1
    margins = []
    choices = []
    sds = []
    for j, k in enumerate(_sizes(term)):
        period = term.options.get(f"period {j}")
        coordinates = columns.column_coordinates(j)
        if period:
            coordinates = coordinates._replace(limits=None)
        curves = columns.curves(j, max(curve_count(k), curve_count(0)), period)
        margins.append((coordinates._replace(columns=np.array([j])), curves))
        # Curves come scaled to their prior SDs, so that their own SDs give their roughness.
        curve_sds = curves.columns(coordinates.apply(columns.rows)).std(axis=0) if curves else []
        sds.append(np.r_[1, 1, curve_sds])
        choices.append([0, *range(2 if period else 1, min(k, len(sds[-1])))])
    picks = np.array([pick for pick in product(*choices) if np.count_nonzero(pick) > 1], np.intp)
    picks = picks.reshape(-1, count)
    sizes = np.array([sd[picked] for sd, picked in zip(sds, picks.T, strict=True)])
    roughness = np.where(picks.T == 1, LINE, (picks.T > 0) * sizes**-2.0)
    order = np.argsort(roughness.sum(axis=0), kind="stable")
    basis = Tensor(tuple(margins), spreads, picks[order], 1 / sizes.prod(axis=0)[order])
    coordinates = CoordinateMap(columns.columns, np.zeros(count), np.diag(1 / spreads))
    return coordinates, basis, roughness[:, order]


def _sizes(term: ModelTerm) -> list[int]:
    usual = MARGIN_SIZES.get(len(term.columns), 3)
    return [int(term.options.get(f"k {j}", usual)) for j in range(len(term.columns))]
