"""``s(...)``: a smooth of its own. And the joint smooth, which holds what an ``s()`` can."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from semireg._data.model_term import ModelTerm, NamedTerm, TermKind
from semireg._formula.parser import Parser
from semireg._formula.specials import Special, Spelling, arguments
from semireg._formula.syntax import split
from semireg._metrics.metric import resolve_scaling
from semireg._smoothers.penalized.assembly import Assembly
from semireg._smoothers.penalized.bases import Basis, Plane, Surfaces
from semireg._smoothers.penalized.rows import Columns, roughness_penalties
from semireg._smoothers.penalized.settings import NEIGHBORHOOD, Member
from semireg._smoothers.penalized.terms import BasisTerm, Multiplier, Penalty, Term

SMOOTH_CURVES = 30  # functions in an s() of one column
SMOOTH_NEIGHBORHOOD = NEIGHBORHOOD._replace(neighbors=8, ridge=0.01)
_BASIS_ADVICE = {
    "re": "A random intercept is (1 | g), and a random slope is (0 + x | g).",
    **dict.fromkeys(["cc", "cp"], "A cyclic smooth names its period, as in s(hour, period=24)."),
    **dict.fromkeys(["fs", "sz"], "A curve for each level is s(x, by=g) + g."),
}


class Smooth(TermKind):
    name, role = "smooth", "smooth"
    functions: tuple[str, ...] = ("s",)

    def parse(self, function: str, tokens: list[str], parser: Parser) -> list[Special]:
        plain, named = arguments(tokens)
        written = f"{function}({', '.join(''.join(one) for one in split(tokens, ',') if one)})"
        if unknown := [name for name in named if name not in ("by", "period")]:
            basis = "".join(named.get("bs", ())).strip("'\"")
            advice = _BASIS_ADVICE.get(basis) or (
                f"Leave out {unknown[0]}=: the basis and the smoothness are chosen from the data. "
                "For a spline of fixed size, write linear(cr(x, df=4, constraints='center'))."
            )
            raise ValueError(
                f"Cannot use {written}, since s() takes only by= and period=. {advice}"
            )
        if not plain or ["."] in plain or any(len(split(one, "+", ":", "*")) > 1 for one in plain):
            raise ValueError(
                f"{written} must list its columns with commas, as in s(a) or s(a, b). Arithmetic "
                "goes inside I(), as in s(I(a + b))."
            )
        operands = list(dict.fromkeys(map(parser.expression, plain)))
        if any(isinstance(operand.tree, ast.Constant) for operand in operands):
            raise ValueError(
                f"{written} must list only columns, without quotes, as in s(a, b). Its smoothness "
                "is chosen from the data."
            )
        given = {name: parser.expression(named[name]) for name in sorted(named)}

        def text(spell: Spelling) -> str:
            parts = [*map(spell, operands), *(f"{k}={spell(v)}" for k, v in given.items())]
            return f"{function}({', '.join(parts)})"

        options = {name: value for name, value in given.items() if name != "by"}
        products = tuple((one,) for one in operands)
        return [Special.spelt(self, text, products=products, by=given.get("by"), options=options)]

    def for_factor(self, column: str) -> str:
        return (
            f"Write linear({column}) or (1 | {column}) for its effect, and s(x, by={column}) for a "
            "curve in each level."
        )

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        if "period" in term.options and len(term.columns) > 1:
            raise ValueError(
                f"{term.name} has {len(term.columns)} columns, and period= needs exactly one. Give "
                "the cyclic column a term of its own, as in s(hour, period=24) + s(x)."
            )
        if "period" in term.options and not 0 < (term.period or 0) < np.inf:
            raise ValueError(
                f"The period in {term.name} must be one positive number in the units of its "
                "column, which are days for a date, as in s(hour, period=24)."
            )
        return [term]

    def build(self, term: ModelTerm, assembly: Assembly, member: Member) -> Iterator[Term]:
        """A penalized curved part and an unpenalized plane; with ``by=``, those for each level."""
        columns = Columns(assembly.sample, term.columns)
        basis: Basis | None
        if len(term.columns) == 1:
            chart, basis = columns.column_chart(0), columns.curves(0, SMOOTH_CURVES, term.period)
            chart = chart._replace(limits=None) if term.period else chart
        else:
            metric = resolve_scaling(member.scaling, columns.predictors.winsorized)
            spread = columns.metric_chart(metric).apply(columns.rows).std() or 1.0
            metric = replace(metric, matrix=metric.matrix / spread)
            chart = columns.metric_chart(metric)
            basis = columns.surfaces(metric, member.landmarks, SMOOTH_NEIGHBORHOOD, curved=True)
        dimensions = chart.matrix.shape[1]
        has_level = (term.by, term.group) != (None, None)  # other smooths have a mean of 0
        plane = np.r_[has_level, np.full(dimensions, term.period is None)]
        for name, multiplier in multipliers(term, assembly).items():
            yield BasisTerm(term.name, chart, Plane(plane), (), multiplier)
            if isinstance(basis, Surfaces):
                pair = roughness_penalties(f"{name}: ", basis.roughness, dimensions)
                yield BasisTerm(term.name, chart, basis, pair, multiplier)
            elif basis:
                penalty = Penalty(name, "smooth", np.ones(basis.size))
                yield BasisTerm(term.name, chart, basis, (penalty,), multiplier)

    def panels(self, special: Special) -> list[tuple[str, ...]]:
        """A curve for each level of its ``by``, or else a curve or surface of its own columns."""
        own = tuple(dict.fromkeys(name for one in special.operands for name in one.variables))
        return [special.variables, own]

    def holds(self, own: NamedTerm, other: NamedTerm) -> bool:
        theirs = other.term
        if theirs.role in ("random", "offset") or own.term.period not in (None, theirs.period):
            return False
        needed = set(other.names)
        if own.by != other.by:
            if own.term.by is not None:  # a smooth times a number holds only that number's slope
                return theirs.role == "linear" and needed == {own.by}
            needed |= {other.by} if other.by else set()
        return needed <= set(own.names)


class Joint(TermKind):
    name, role = "joint", "joint"

    def holds(self, own: NamedTerm, other: NamedTerm) -> bool:
        return Smooth().holds(own, other)


def multipliers(term: ModelTerm, assembly: Assembly) -> dict[str, Multiplier | None]:
    """What multiplies each copy of a smooth, by the copy's name."""
    if term.group is not None:
        levels = enumerate(term.levels)
        return {f"{term.name}: {name}": Multiplier(term.group, i) for i, name in levels}
    return {term.name: None if term.by is None else assembly.multiplier(term.by)}
