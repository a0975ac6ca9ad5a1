"""Where each term of a model lies in the design matrix.

The joint smooth's columns come first, then the linear ones, then any others that a special
term needs. Level codes and offsets come last. A column that terms share is there once.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from semireg._core.model_term import ModelTerm
from semireg._formula.coding import CodedTerm, Coding
from semireg._formula.evaluate import Operand, TableRows
from semireg._formula.groups import Grouping
from semireg._formula.parser import Formula
from semireg._formula.specials import Span, Special
from semireg._formula.syntax import Expression, Product
from semireg._formula.wording import listing
from semireg._utils.types import Floats

Operands = Mapping[Expression, Operand]
Groupings = Mapping[tuple[str, ...], Grouping]


class TermGroup:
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

    @cached_property
    def _spans(self) -> dict[frozenset[Expression], slice]:
        pairs = zip(self.products, self.coding.terms, strict=True)
        return {frozenset(product): term.columns for product, term in pairs}

    def places_of(self, products: Sequence[Product]) -> tuple[int, ...]:
        return tuple(j for one in products for j in self.places[self._spans[frozenset(one)]])


class ColumnLayout:
    """The columns of the design matrix, and the model's terms as positions among them."""

    def __init__(
        self,
        parsed: Formula,
        operands: Operands,
        groupings: Groupings,
        spans: Mapping[str, float],
        data: TableRows,
    ) -> None:
        self.columns: list[str] = []
        self.terms: list[CodedTerm] = []
        self._parts: list[TermGroup] = []
        self._place: dict[Any, int] = {}
        self._full: list[tuple[TermGroup, slice]] = []
        specials = [term for term in parsed.specials if term.role != "linear" or term.predictor]
        for term in specials:
            _require_numbers(term, operands)
        joint = self._add(parsed.joint, operands, len(data))
        linear = self._add(parsed.linear, operands, len(data), parsed.has_intercept)
        self._own: dict[Special, tuple[int, ...]] = {}
        self._by: dict[Special, int] = {}
        for term in specials:
            part = self._add(term.products, operands, len(data), term.intercept)
            self._own[term] = part.places_of(term.products) if part else ()
            if term.by and not operands[term.by].levels:
                self._by[term] = self._add([(term.by,)], operands, len(data)).places[0]
        first = len(self.columns)
        self.groupings, self._spans = groupings, spans
        self._copied: dict[int, Expression] = {}  # by their places
        for term in specials:
            if term.copied:
                self._copied[place := self._column(term, term.name)] = term.copied
                self._own[term] += (place,)
            if term.by and operands[term.by].levels:
                self._copied[self._column(term.by, f"level({term.by.name})")] = term.by
            if term.role == "random":
                self._column(term.group, f"group({':'.join(term.group)})")
        if not self.columns:  # y ~ 1, whose rows are all one point
            self._column(None, "(no predictor)")
        self.auxiliary = tuple(range(first, len(self.columns)))
        found = self._model_terms(parsed, operands, data, joint, linear)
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
        part, shared = TermGroup(products, operands, n_rows, intercept), set(self._place)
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
        self, parsed: Formula, operands: Operands, data: TableRows, joint: Any, linear: Any
    ) -> Iterator[ModelTerm]:
        pending = joint is not None
        for product in (*parsed.written, *parsed.implied):
            term = product[0]
            if not isinstance(term, Special) and joint:
                if pending:
                    name = " + ".join(one.name for one in joint.coding.terms)
                    yield ModelTerm("joint", name, tuple(joint.places))
                pending = False
                continue
            if not isinstance(term, Special):
                found = ModelTerm("linear", term.name, linear.places_of([product]))
            elif term.role == "linear":
                found = ModelTerm(term.kind, term.name, linear.places_of(term.products))
            else:
                found = self._model_term(term, operands, data)
            yield from found.rules.placed(found, self.columns)
        for term in (one for one in parsed.specials if one.predictor):
            found = self._model_term(term, operands, data)
            for one in found.rules.placed(found, self.columns):
                yield replace(one, name=f"dispersion: {one.name}", predictor=term.predictor)

    def _model_term(self, term: Special, operands: Operands, data: TableRows) -> ModelTerm:
        options = dict(term.options)
        for name, value in term.options.items():
            if isinstance(value, Expression):
                options[name] = None if value.variables else operands[value].constant(data)
            elif isinstance(value, Span):
                options[name] = self._spans[value.of.source]
        group, levels = None, tuple[str, ...]()
        if term.role == "random" and not term.group:  # one series, whose code is 0
            group, levels = self._place[term.group], ("",)
        elif term.role == "random":
            grouping = self.groupings[term.group]
            grouping.require_several(f"The random effect {term.name}", "Leave the term out.")
            group, levels = self._place[term.group], grouping.levels
        elif term.by and (own := operands[term.by].levels):
            group, levels = self._place[term.by], tuple(map(str, own))
        by = self._by.get(term)
        return ModelTerm(term.kind, term.name, self._own[term], group, levels, by, options)

    def build(self, values: Mapping[Expression, Any], data: TableRows, random: bool) -> Floats:
        """The design matrix, from each operand's numbers or level codes."""
        if len(self._parts) == 1 and not self.auxiliary:
            return self._parts[0].build(values, len(data))
        x = np.zeros((len(data), len(self.columns)))
        for part in self._parts:
            x[:, part.places] = part.build(values, len(data))
        for place, expression in self._copied.items():
            x[:, place] = values[expression].ravel()
        for group, grouping in self.groupings.items() if random else ():
            x[:, self._place[group]] = grouping.codes(data)
        if not random:
            x[:, [self._place[term.group] for term in self._own if term.role == "random"]] = -1
        return x


def _require_numbers(term: Special, operands: Operands) -> None:
    for expression in (*term.operands, *filter(None, [term.copied])):
        levels = operands[expression].levels
        if levels and (remedy := term.rules.for_factor(expression.source)):
            raise ValueError(
                f"{term.name} needs numbers, but {expression.name} is a factor with the levels "
                f"{listing(levels, 5)}. {remedy}"
            )
    for expression in filter(None, [term.by, term.copied]):
        if (width := operands[expression].width) > 1:
            raise ValueError(
                f"{expression.name} must be one column in {term.name}, but it has {width}. Write "
                "a term for each."
            )
