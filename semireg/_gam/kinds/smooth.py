"""``s(...)``: a smooth of its own. And the joint smooth, which holds what an ``s()`` can."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from semireg._core.model_term import ModelTerm, NamedTerm, TermKind
from semireg._formula.parser import Parser
from semireg._formula.specials import Span, Special, Spelling, arguments
from semireg._formula.syntax import Expression, split
from semireg._formula.wording import listing
from semireg._gam.assembly import Assembly
from semireg._gam.bases.builders import CURVE_POWER, build_curves
from semireg._gam.bases.functions import Basis, Plane
from semireg._gam.columns import Columns, roughness_penalties
from semireg._gam.kinds.random import RANDOM
from semireg._gam.settings import NEIGHBORHOOD, Member
from semireg._gam.term import BasisTerm, CoordinateMap, Multiplier, Penalty, Term
from semireg._geometry.metric import resolve_scaling

SMOOTH_CURVES = 30  # functions in an s() of one column
SMOOTH_POWER = 1.25  # of their roughness; with more, bands are too sure at a sharp peak
SMOOTH_NEIGHBORHOOD = NEIGHBORHOOD._replace(neighbors=8, ridge=0.01)
LEAST_K, MOST_K = 3, 500
SPLINES = ("tp", "ts", "cr", "cs", "ps", "bs", "ds", "gp")  # of mgcv; each gets our own basis
CYCLIC = ("cc", "cp")
FIXED_SPLINE = "For a spline of fixed size, write linear(cr(x, df=4, constraints='center'))."


class Smooth(TermKind):
    name, role = "smooth", "smooth"
    functions: tuple[str, ...] = ("s",)

    def parse(self, function: str, tokens: list[str], parser: Parser) -> list[Special]:
        plain, named = arguments(tokens)
        written = f"{function}({', '.join(''.join(one) for one in split(tokens, ',') if one)})"
        if unknown := [name for name in named if name not in ("by", "period", "k", "bs")]:
            raise ValueError(
                f"Cannot use {written}, since {function}() takes only by=, period=, k= and bs=. "
                f"Leave out {unknown[0]}=: the smoothness is chosen from the data. {FIXED_SPLINE}"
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

        if "bs" in given and _basis(given["bs"]) == "re" and function == "s":
            return [_random(operands, given, written)]
        options = self._options(operands, {k: v for k, v in given.items() if k != "by"}, written)
        products = tuple((one,) for one in operands)
        return [Special.spelt(self, text, products=products, by=given.get("by"), options=options)]

    def _options(
        self, operands: list[Expression], given: dict[str, Expression], written: str
    ) -> dict[str, Any]:
        """As in mgcv, a cyclic basis with no period joins the two ends of its column's range."""
        options: dict[str, Any] = {name: one for name, one in given.items() if name != "bs"}
        if "bs" not in given or (basis := _basis(given["bs"])) in SPLINES:
            return options
        if basis in CYCLIC:
            return {"period": Span(operands[0])} | options
        advice = f"bs= can be {listing([*SPLINES, *CYCLIC], 12)}, or 're' in s(). Leave out bs=."
        if basis in ("fs", "sz"):
            advice = "A curve for each level is s(x, by=g) + g."
        raise ValueError(f"Cannot use {written}. {advice}")

    def for_factor(self, column: str) -> str:
        return (
            f"Write linear({column}) or (1 | {column}) for its effect, and s(x, by={column}) for a "
            "curve in each level."
        )

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        if "period" in term.options and len(term.columns) > 1:
            raise ValueError(
                f"{term.name} has {len(term.columns)} columns, and a cycle needs exactly one. Give "
                "the cyclic column a term of its own, as in s(hour, period=24) + s(x)."
            )
        require_options(term)
        return [term]

    def build(self, term: ModelTerm, assembly: Assembly, member: Member) -> Iterator[Term]:
        """A penalized curved part and an unpenalized plane; with ``by=``, those for each level."""
        columns = Columns(assembly.sample, term.columns)
        k, copies = int(term.options.get("k", 0)), multipliers(term, assembly)
        if len(term.columns) == 1:
            chart = columns.column_chart(0)
            chart = chart._replace(limits=None) if term.period else chart
            is_released = not member.penalties.keys().isdisjoint(copies)
            parts = list(_curves(columns, chart, curve_count(k), term.period, is_released))
        else:
            metric = resolve_scaling(member.scaling, columns.predictors.winsorized)
            spread = columns.metric_chart(metric).apply(columns.rows).std() or 1.0
            metric = replace(metric, matrix=metric.matrix / spread)
            chart, parts, count = columns.metric_chart(metric), [], k or member.landmarks
            if basis := columns.surfaces(metric, count, SMOOTH_NEIGHBORHOOD, curved=True):
                pair = roughness_penalties(": ", basis.roughness, chart.matrix.shape[1])
                parts = [(chart, basis, pair)]
        has_level = (term.by, term.group) != (None, None)  # other smooths have a mean of 0
        plane = np.r_[has_level, np.full(chart.matrix.shape[1], term.period is None)]
        for name, multiplier in copies.items():
            yield BasisTerm(term.name, chart, Plane(plane), (), multiplier)
            for own, functions, penalties in parts:
                named = tuple(one._replace(name=name + one.name) for one in penalties)
                yield BasisTerm(term.name, own, functions, named, multiplier)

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


class JointKind(TermKind):
    name, role = "joint", "joint"

    def holds(self, own: NamedTerm, other: NamedTerm) -> bool:
        return Smooth().holds(own, other)


def _curves(
    columns: Columns, chart: CoordinateMap, size: int, period: float | None, is_released: bool
) -> Iterator[tuple[CoordinateMap, Basis, tuple[Penalty, ...]]]:
    """A skewed column has curves on a log scale too, which can turn quickly where it is dense.

    A penalty with no suffix to its name is that of release 0.2.0, whose settings keep their fit.
    """

    def part(
        own: CoordinateMap, basis: Basis, suffix: str
    ) -> tuple[CoordinateMap, Basis, tuple[Penalty, ...]]:
        return own, basis, (Penalty(suffix, "smooth", np.ones(basis.size)),)

    if basis := columns.curves(0, size, period, CURVE_POWER if is_released else SMOOTH_POWER):
        yield part(chart, basis, "" if is_released else ": roughness")
        if not (is_released or period) and (logged := columns.log_chart()):
            values = logged.apply(columns.rows)[:, 0]
            yield part(logged, Plane(np.array([False, True])), ": log")
            curves = build_curves(values, max(size // 2, 1), power=SMOOTH_POWER)
            yield part(logged, curves, ": log roughness")


def _basis(given: Expression) -> Any:
    return given.tree.value if isinstance(given.tree, ast.Constant) else None


def _random(operands: list[Expression], given: dict[str, Expression], written: str) -> Special:
    """``s(g, bs="re")`` is ``(1 | g)``, and a number that multiplies it makes it a slope.

    Among several columns, nothing but ``C()`` says which are groups.
    """
    slopes = [one for one in operands if operands[1:] and not one.declared_factor]
    group = [one.column or one.declared_factor or "" for one in operands if one not in slopes]
    if not (group and all(group)) or given.keys() - {"bs", "by"}:
        raise ValueError(
            f"{written} must say which columns are groups, and takes no k= or period=. Write "
            "(1 | g) for a random intercept, (0 + x | g) for a slope, or (1 | a:b)."
        )
    slope = (*slopes, *filter(None, [given.get("by")]))
    return RANDOM.special((slope,) if slope else (), not slope, tuple(group))


def require_options(term: ModelTerm) -> None:
    for name, value in term.options.items():
        if name.startswith("period") and not 0 < (value or 0) < np.inf:
            raise ValueError(
                f"The period in {term.name} must be one positive number in the units of its "
                "column, which are days for a date, as in s(hour, period=24)."
            )
        if name.startswith("k") and value not in range(LEAST_K, MOST_K + 1):
            raise ValueError(
                f"The k in {term.name} must be a whole number from {LEAST_K} to {MOST_K}. Leave "
                "out k= for the default."
            )


def curve_count(k: int) -> int:
    """As in mgcv, ``k`` counts the constant and the line. 0 stands for the default."""
    return k - 2 if k else SMOOTH_CURVES


def multipliers(term: ModelTerm, assembly: Assembly) -> dict[str, Multiplier | None]:
    """What multiplies each copy of a smooth, by the copy's name."""
    if term.group is not None:
        levels = enumerate(term.levels)
        return {f"{term.name}: {name}": Multiplier(term.group, i) for i, name in levels}
    return {term.name: None if term.by is None else assembly.multiplier(term.by)}
