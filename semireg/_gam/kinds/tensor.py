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
from semireg._gam.kinds.smooth import Smooth, curve_count, multipliers, require_options
from semireg._gam.settings import Member
from semireg._gam.term import BasisTerm, CoordinateMap, Penalty, Term
from semireg._gam.terms.tensor import Tensor
from semireg._utils.types import Floats

MARGIN_SIZES = {2: 8, 3: 5, 4: 4}  # the default k, by the number of columns
MOST_FUNCTIONS = 3000

LINE = 1e-3  # the roughness of a line: next to none, beside about 1 for the smoothest curve


class TensorProduct(Smooth):
    """It is a curve in each column, as ``s()`` gives, plus the products of their functions.

    As in mgcv, a product's precision is the sum over its margins of a weight times the roughness.
    """

    name, functions = "tensor", ("te", "t2")

    def declines(self, tokens: list[str]) -> bool:
        """patsy has a te() too, which multiplies the columns of fixed splines."""
        return any(name in BASES and after == "(" for name, after in pairwise(tokens))

    def _options(
        self, operands: list[Expression], given: dict[str, Expression], written: str
    ) -> dict[str, Any]:
        """Each is one value for all the columns, or a ``c(...)`` of one for each."""
        margins: list[dict[str, Expression]] = [{} for _ in operands]
        for name, value in given.items():
            match value.tree:
                case ast.Call(func=ast.Name(id="c"), args=each) | ast.List(each) | ast.Tuple(each):
                    values = list(map(Expression.of, each))
                case _:
                    values = [value] * len(operands)
            if len(values) != len(operands):
                raise ValueError(f"{name}= in {written} must have one value, or one a column.")
            for own, one in zip(margins, values, strict=True):
                own |= {} if one.source == "None" else {name: one}
        options: dict[str, Any] = {}
        for j, own in enumerate(margins):
            found = super()._options([operands[j]], own, written)
            options |= {f"{name} {j}": value for name, value in found.items()}
        return options | {"margins": len(operands)}

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        require_options(term)
        if (count := len(term.columns)) != term.options["margins"]:
            raise ValueError(f"Each argument of {term.name} must be one column. Use s() for more.")
        if count > max(MARGIN_SIZES) or np.prod(_sizes(term), dtype=float) > MOST_FUNCTIONS:
            raise ValueError(
                f"{term.name} is too large: it can have {max(MARGIN_SIZES)} columns, and "
                f"{MOST_FUNCTIONS:,} functions as the product of their k. Lower k, or use s(), "
                "which takes any number of columns."
            )
        return [term]

    def build(self, term: ModelTerm, assembly: Assembly, member: Member) -> Iterator[Term]:
        for j, column in enumerate(term.columns):
            options = {name: term.options.get(f"{name} {j}") or 0 for name in ("k", "period")}
            margin = replace(
                term, columns=(column,), options={n: v for n, v in options.items() if v}
            )
            for part in super().build(margin, assembly, member):
                assert isinstance(part, BasisTerm)
                named = (one._replace(name=f"{one.name} [{j}]") for one in part.penalties)
                yield replace(part, penalties=tuple(named))
        chart, basis, roughness = _products(term, Columns(assembly.sample, term.columns))
        for name, by in multipliers(term, assembly).items():
            along = enumerate(roughness)
            penalties = tuple(Penalty(f"{name}: products [{j}]", "smooth", one) for j, one in along)
            yield BasisTerm(term.name, chart, basis, penalties, by)


def _products(term: ModelTerm, columns: Columns) -> tuple[CoordinateMap, Tensor, Floats]:
    """Those of two or more margins' functions, smoothest first, and their roughness along each."""
    count, spreads = len(term.columns), columns.rows[:, columns.columns].std(axis=0)
    spreads[spreads == 0] = 1
    margins, kept, sds = [], [], []
    for j, k in enumerate(_sizes(term)):
        own, period = columns.column_chart(j), term.options.get(f"period {j}")
        curves = columns.curves(j, max(curve_count(k), curve_count(0)), period)
        own = own._replace(limits=None) if period else own
        margins.append((own._replace(columns=np.array([j])), curves))
        # Curves come scaled to their prior SDs, so that their own SDs give their roughness.
        sds.append(np.r_[1, 1, curves.columns(own.apply(columns.rows)).std(0) if curves else []])
        kept.append([0, *range(2 if period else 1, min(k, len(sds[-1])))])
    picks = np.array([one for one in product(*kept) if np.count_nonzero(one) > 1], np.intp)
    picks = picks.reshape(-1, count)
    sizes = np.array([sd[own] for sd, own in zip(sds, picks.T, strict=True)])
    roughness = np.where(picks.T == 1, LINE, (picks.T > 0) * sizes**-2.0)
    order = np.argsort(roughness.sum(axis=0), kind="stable")
    basis = Tensor(tuple(margins), spreads, picks[order], 1 / sizes.prod(axis=0)[order])
    return (
        CoordinateMap(columns.columns, np.zeros(count), np.diag(1 / spreads)),
        basis,
        roughness[:, order],
    )


def _sizes(term: ModelTerm) -> list[int]:
    usual = MARGIN_SIZES.get(len(term.columns), 3)
    return [int(term.options.get(f"k {j}", usual)) for j in range(len(term.columns))]
