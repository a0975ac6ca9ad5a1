"""Where each term of a model lies in the design matrix.

The joint smooth's columns come first, then the linear ones, then any others that a special
term needs. Level codes and offsets come last. A column that terms share is there once.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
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
    """Terms that are coded together, with the places of their columns in the design matrix."""

    def __init__(
        self, products: Sequence[Product], operands: Operands, n_rows: int, intercept: bool
    ) -> None:
        self.expressions = list(dict.fromkeys(e for product in products for e in product))
        position = {expression: i for i, expression in enumerate(self.expressions)}
        self.coding = Coding(
            [operands[expression] for expression in self.expressions],
            [tuple(position[expression] for expression in product) for product in products],
            n_rows,
            intercept,
        )
        self._terms = dict(zip(map(frozenset, products), self.coding.terms, strict=True))
        self.places: list[int] = []

    def build(self, values: Mapping[Expression, Any], n_rows: int) -> Floats:
        return self.coding.build([values[expression] for expression in self.expressions], n_rows)

    def places_of(self, products: Sequence[Product]) -> tuple[int, ...]:
        spans = (self._terms[frozenset(product)].columns for product in products)
        return tuple(place for span in spans for place in self.places[span])

    def column_keys(self) -> Iterator[tuple[Product, str]]:
        """Identify each column by its operands and its name, which are alike in any group."""
        for subterm in self.coding.subterms:
            product = tuple(self.expressions[i] for i in subterm.members)
            for name in self.coding.columns[subterm.columns]:
                yield product, name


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
        self._operands = operands
        self._groupings = groupings
        self._spans = spans
        self._groups: list[TermGroup] = []
        self._place: dict[Hashable, int] = {}  # of each column, by what identifies it
        self._full_sources: list[tuple[TermGroup, slice]] = []  # of each of ``terms``
        self._special_places: dict[Special, tuple[int, ...]] = {}
        self._by_place: dict[Special, int] = {}  # of a numeric by=
        self._copied: dict[int, Expression] = {}  # the auxiliary columns that are an operand

        specials = [term for term in parsed.specials if term.role != "linear" or term.predictor]
        for term in specials:
            _require_numbers(term, operands)
        joint = self._add_group(parsed.joint, len(data))
        linear = self._add_group(parsed.linear, len(data), parsed.has_intercept)
        for term in specials:
            group = self._add_group(term.products, len(data), term.intercept)
            self._special_places[term] = group.places_of(term.products) if group else ()
            if term.by and not operands[term.by].levels:
                self._by_place[term] = self._add_group([(term.by,)], len(data)).places[0]

        first_auxiliary = len(self.columns)
        for term in specials:
            self._add_auxiliary(term)
        if not self.columns:  # y ~ 1, whose rows are all one point
            self._add_column(None, "(no predictor)")
        self.auxiliary = tuple(range(first_auxiliary, len(self.columns)))
        self.model_terms = tuple(dict.fromkeys(self._model_terms(parsed, data, joint, linear)))

    def _add_column(self, key: Hashable, name: str) -> int:
        """Add a column unless it is there already, and return its place."""
        if key not in self._place:
            self._place[key] = len(self.columns)
            self.columns.append(name)
        return self._place[key]

    def _add_group(self, products: Sequence[Product], n_rows: int, intercept: bool = True) -> Any:
        """Code some terms together, and return their `TermGroup`, or None if there are none."""
        if not products:
            return None
        group = TermGroup(products, self._operands, n_rows, intercept)
        earlier = set(self._place)
        keys = list(group.column_keys())
        for term in group.coding.terms:
            start = len(self.columns)
            for j in range(term.columns.start, term.columns.stop):
                is_lookalike = keys[j] in self._place and keys[j] not in earlier  # 1 and "1"
                key = (keys[j], j) if is_lookalike else keys[j]
                group.places.append(self._add_column(key, group.coding.columns[j]))
            if len(self.columns) > start or not self._groups:
                full_start = self.terms[-1].full.stop if self.terms else 0
                full = slice(full_start, full_start + term.full.stop - term.full.start)
                self.terms.append(replace(term, columns=slice(start, len(self.columns)), full=full))
                self._full_sources.append((group, term.full))
        self._groups.append(group)
        return group

    def _add_auxiliary(self, term: Special) -> None:
        """Add the columns of a special term that are no predictors: offsets, times and codes."""
        if term.copied:
            place = self._add_column(term, term.name)
            self._copied[place] = term.copied
            self._special_places[term] += (place,)
        if term.by and self._operands[term.by].levels:
            place = self._add_column(term.by, f"level({term.by.name})")
            self._copied[place] = term.by
        if term.role == "random":
            self._add_column(term.group, f"group({':'.join(term.group)})")

    @cached_property
    def full(self) -> Floats:
        """The map from the design's columns to the full coding of its terms."""
        full = np.zeros((len(self.columns), self.terms[-1].full.stop if self.terms else 0))
        for term, (group, span) in zip(self.terms, self._full_sources, strict=True):
            full[group.places, term.full] = group.coding.full[:, span]
        return full

    def _model_terms(
        self, parsed: Formula, data: TableRows, joint: Any, linear: Any
    ) -> Iterator[ModelTerm]:
        """Yield the terms in the formula's order, with the joint smooth at its first plain term."""
        if joint:
            name = " + ".join(term.name for term in joint.coding.terms)
            smooth = ModelTerm("joint", name, tuple(joint.places))
        in_joint = set(parsed.joint)
        is_first = True
        for product in (*parsed.written, *parsed.implied):
            first = product[0]
            if isinstance(first, Special) and first.role == "linear":
                term = ModelTerm(first.kind, first.name, linear.places_of(first.products))
            elif isinstance(first, Special):
                term = self._model_term(first, data)
            elif product not in in_joint:
                term = ModelTerm("linear", first.name, linear.places_of([product]))
            else:
                if is_first:
                    yield smooth
                is_first = False
                continue
            yield from term.rules.placed(term, self.columns)
        for special in parsed.specials:
            if special.predictor:
                term = self._model_term(special, data)
                for part in term.rules.placed(term, self.columns):
                    name = f"dispersion: {part.name}"
                    yield replace(part, name=name, predictor=special.predictor)

    def _model_term(self, term: Special, data: TableRows) -> ModelTerm:
        options = dict(term.options)
        for name, value in term.options.items():
            if isinstance(value, Expression):
                options[name] = None if value.variables else self._operands[value].constant(data)
            elif isinstance(value, Span):
                options[name] = self._spans[value.of.source]
        codes_place = None
        levels: tuple[str, ...] = ()
        if term.role == "random":
            codes_place = self._place[term.group]
            levels = ("",)  # without groups it is one series, whose code is 0
            if term.group:
                grouping = self._groupings[term.group]
                grouping.require_several(f"The random effect {term.name}", "Leave the term out.")
                levels = grouping.levels
        elif term.by and self._operands[term.by].levels:
            codes_place = self._place[term.by]
            levels = tuple(map(str, self._operands[term.by].levels or ()))
        places = self._special_places[term]
        by_place = self._by_place.get(term)
        return ModelTerm(term.kind, term.name, places, codes_place, levels, by_place, options)

    def build(self, values: Mapping[Expression, Any], data: TableRows, random: bool) -> Floats:
        """Make the design matrix. Without ``random``, each row gets the code of a new group."""
        if len(self._groups) == 1 and not self.auxiliary:
            return self._groups[0].build(values, len(data))
        x = np.zeros((len(data), len(self.columns)))
        for group in self._groups:
            x[:, group.places] = group.build(values, len(data))
        for place, expression in self._copied.items():
            x[:, place] = values[expression].ravel()
        if random:
            for columns, grouping in self._groupings.items():
                x[:, self._place[columns]] = grouping.codes(data)
        else:
            terms = [term for term in self._special_places if term.role == "random"]
            x[:, [self._place[term.group] for term in terms]] = -1
        return x


def _require_numbers(term: Special, operands: Operands) -> None:
    """Refuse a factor or a matrix where a special term needs a column of numbers."""
    for expression in (*term.operands, *filter(None, [term.copied])):
        levels = operands[expression].levels
        remedy = term.rules.for_factor(expression.source)
        if levels and remedy:
            raise ValueError(
                f"{term.name} needs numbers, but {expression.name} is a factor with the levels "
                f"{listing(levels, 5)}. {remedy}"
            )
    for expression in filter(None, [term.by, term.copied]):
        width = operands[expression].width
        if width > 1:
            raise ValueError(
                f"{expression.name} must be one column in {term.name}, but it has {width}. Write "
                "a term for each."
            )
