"""Where each term of a model lies in the design matrix.

The joint smooth's columns come first, then the linear ones, then any others that a smooth or a
random slope needs. Level codes and offsets come last. A column that terms share is there once.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from semireg._data.terms import ModelTerm
from semireg._formula.coding import Coding, Term
from semireg._formula.evaluate import Operand, Rows
from semireg._formula.groups import Grouping
from semireg._formula.parser import Formula
from semireg._formula.specials import Special
from semireg._formula.syntax import Expression, Product
from semireg._formula.wording import listing
from semireg._types import Floats

Operands = Mapping[Expression, Operand]
Groupings = Mapping[tuple[str, ...], Grouping]


class Part:
    """Terms that are coded together, as one patsy formula would code them."""

    def __init__(
        self, products: Sequence[Product], operands: Operands, n_rows: int, intercept: bool
    ) -> None:
        self.products = list(products)
        self.expressions = list(dict.fromkeys(e for product in products for e in product))
        position = {expression: i for i, expression in enumerate(self.expressions)}
        self.coding = Coding(
            [operands[expression] for expression in self.expressions],
            [tuple(position[expression] for expression in product) for product in products],
            n_rows,
            intercept,
        )
        self.places: list[int] = []  # of its columns in the design matrix

    def build(self, values: Mapping[Expression, Any], n_rows: int) -> Floats:
        return self.coding.build([values[expression] for expression in self.expressions], n_rows)

    def spans(self) -> dict[frozenset[Expression], slice]:
        pairs = zip(self.products, self.coding.terms, strict=True)
        return {frozenset(product): term.columns for product, term in pairs}


class Layout:
    """The columns of the design matrix, and the model's terms as positions among them."""

    def __init__(
        self, parsed: Formula, operands: Operands, groupings: Groupings, data: Rows
    ) -> None:
        self.columns: list[str] = []
        self.terms: list[Term] = []
        self._parts: list[Part] = []
        self._place: dict[Any, int] = {}
        self._full: list[tuple[Part, slice]] = []
        specials = parsed.specials
        numeric = [product for term in specials for product in _numeric(term, operands)]
        joint = self._add(parsed.joint, operands, len(data))
        linear = self._add(parsed.linear, operands, len(data), parsed.has_intercept)
        other = self._add(list(dict.fromkeys(numeric)), operands, len(data))
        first = len(self.columns)
        self.groupings = groupings
        self._copied: dict[Expression, int] = {}  # offsets, and the codes of a factor by=
        for term in specials:
            if term.kind == "offset":
                self._copied[term.operands[0]] = self._column(term, term.name)
            elif term.by and operands[term.by].levels:
                self._copied[term.by] = self._column(term.by, f"level({term.by.name})")
            elif term.group:
                self._column(term.group, f"group({':'.join(term.group)})")
        if not self.columns:  # y ~ 1, whose rows are all one point
            self._column(None, "(no predictor)")
        self.auxiliary = tuple(range(first, len(self.columns)))
        found = self._model_terms(parsed, operands, data, joint, linear, other)
        self.model_terms = tuple(dict.fromkeys(found))

    def _column(self, key: Any, name: str) -> int:
        if key not in self._place:
            self._place[key] = len(self.columns)
            self.columns.append(name)
        return self._place[key]

    def _add(
        self, products: Sequence[Product], operands: Operands, n_rows: int, intercept: bool = True
    ) -> Any:
        if not products:
            return None
        part, shared = Part(products, operands, n_rows, intercept), set(self._place)
        keys = [
            (tuple(part.expressions[i] for i in block.operands), name)
            for block in part.coding.blocks
            for name in part.coding.columns[block.columns]
        ]
        for term in part.coding.terms:
            start = len(self.columns)
            for j in range(term.columns.start, term.columns.stop):
                key = keys[j]
                if key in self._place and key not in shared:  # the levels 1 and "1" look alike
                    key = (key[0], f"{key[1]} {j}")
                part.places.append(self._column(key, part.coding.columns[j]))
            if len(self.columns) > start or not self._parts:
                n_full = self.terms[-1].full.stop if self.terms else 0
                full = slice(n_full, n_full + term.full.stop - term.full.start)
                self.terms.append(replace(term, columns=slice(start, len(self.columns)), full=full))
                self._full.append((part, term.full))
        self._parts.append(part)
        return part

    @cached_property
    def full(self) -> Floats:
        full = np.zeros((len(self.columns), self.terms[-1].full.stop if self.terms else 0))
        for term, (part, span) in zip(self.terms, self._full, strict=True):
            full[part.places, term.full] = part.coding.full[:, span]
        return full

    def _model_terms(
        self, parsed: Formula, operands: Operands, data: Rows, joint: Any, linear: Any, other: Any
    ) -> Iterator[ModelTerm]:
        linear_spans = linear.spans() if linear else {}
        other_spans = other.spans() if other else {}

        def places(*products: Product) -> tuple[int, ...]:
            return tuple(j for one in products for j in other.places[other_spans[frozenset(one)]])

        pending = joint is not None
        for product in (*parsed.written, *parsed.implied):
            term = product[0]
            if not isinstance(term, Special) and joint:
                if pending:
                    name = " + ".join(one.name for one in joint.coding.terms)
                    yield ModelTerm("joint", name, tuple(joint.places))
                pending = False
            elif not isinstance(term, Special) or term.kind == "linear":
                inner = term.operands if isinstance(term, Special) else product
                for j in linear.places[linear_spans[frozenset(inner)]]:
                    yield ModelTerm("linear", self.columns[j], (j,))
            elif term.kind == "offset":
                yield ModelTerm("offset", term.name, (self._place[term],))
            elif term.kind == "random":
                grouping = self.groupings[term.group]
                grouping.require_several(f"The random effect {term.name}", "Leave the term out.")
                columns = places(term.operands) if term.operands else ()
                group = self._place[term.group]
                yield ModelTerm("random", term.name, columns, group, grouping.levels)
            else:
                columns = places(*((operand,) for operand in term.operands))
                period = _period(term, operands, data, len(columns))
                found = ModelTerm("smooth", term.name, columns, period=period)
                if term.by and (levels := operands[term.by].levels):
                    yield replace(found, group=self._place[term.by], levels=tuple(map(str, levels)))
                else:
                    yield replace(found, by=places((term.by,))[0]) if term.by else found

    def build(self, values: Mapping[Expression, Any], data: Rows) -> Floats:
        """The design matrix, from each operand's numbers or level codes."""
        if len(self._parts) == 1 and not self.auxiliary:
            return self._parts[0].build(values, len(data))
        x = np.zeros((len(data), len(self.columns)))
        for part in self._parts:
            x[:, part.places] = part.build(values, len(data))
        for expression, place in self._copied.items():
            x[:, place] = values[expression].ravel()
        for group, grouping in self.groupings.items():
            x[:, self._place[group]] = grouping.codes(data)
        return x


def _numeric(term: Special, operands: Operands) -> list[Product]:
    """The numeric columns that a smooth or a random slope reads, once their types are checked."""
    if term.kind == "linear":
        return []
    for expression in term.operands:
        if levels := operands[expression].levels:
            g = expression.source
            remedy = {
                "smooth": f"Write linear({g}) or (1 | {g}) for its effect, and s(x, by={g}) for a "
                "curve in each level.",
                "random": f"Write (1 | group:{g}) for an effect of each level within each group, "
                f"or code it as a number, as in I(({g} == {levels[-1]!r}) * 1).",
            }.get(term.kind, "Convert it to numbers.")
            raise ValueError(
                f"{term.name} needs numbers, but {expression.name} is a factor with the levels "
                f"{listing(levels, 5)}. {remedy}"
            )
    single = [term.by] if term.by else [] if term.kind == "smooth" else term.operands
    for expression in single:
        if (width := operands[expression].width) > 1:
            raise ValueError(
                f"{expression.name} must be one column in {term.name}, but it has {width}. Write "
                "a term for each."
            )
    if term.kind == "smooth":
        by = [term.by] if term.by and not operands[term.by].levels else []
        return [(expression,) for expression in (*term.operands, *by)]
    return [term.operands] if term.kind == "random" and term.operands else []


def _period(term: Special, operands: Operands, data: Rows, width: int) -> float | None:
    if term.period is None:
        return None
    if width > 1:
        raise ValueError(
            f"{term.name} has {width} columns, and period= needs exactly one. Give the cyclic "
            "column a term of its own, as in s(hour, period=24) + s(x)."
        )
    value = None if term.period.variables else operands[term.period].constant(data)
    if value is None or not 0 < value < np.inf:
        raise ValueError(
            f"The period in {term.name} must be one positive number in the units of its column, "
            "which are days for a date, as in s(hour, period=24)."
        )
    return value
