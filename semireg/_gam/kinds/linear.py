"""``linear(...)``: columns with a coefficient each. Beside a smooth, plain terms are these too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from semireg._core.model_term import ModelTerm, NamedTerm, TermKind
from semireg._formula.parser import Parser
from semireg._formula.specials import Special
from semireg._formula.syntax import Product
from semireg._gam.assembly import Assembly
from semireg._gam.bases.functions import Plane
from semireg._gam.settings import Member
from semireg._gam.term import BasisTerm, CoordinateMap, Term


class Linear(TermKind):
    name, role, functions = "linear", "linear", ("linear",)

    def parse(self, function: str, tokens: list[str], parser: Parser) -> list[Special]:
        if not tokens:
            raise parser.error("linear() needs a term, as in linear(x)")
        products, intercept = parser.inner(tokens, has_dot=True)
        parser.intercept &= intercept
        return [self._special(product) for product in products]

    def _special(self, product: Product) -> Special:
        return Special.spelt(self, lambda spell: f"linear({spell(product)})", products=(product,))

    def for_factor(self, column: str) -> None:
        return None

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        return [replace(term, name=columns[j], columns=(j,)) for j in term.columns]

    def build(self, term: ModelTerm, assembly: Assembly, member: Member) -> Iterator[Term]:
        """The column is centred, unless there is no intercept to take up its mean."""
        winsorized, own = assembly.sample.predictors.winsorized, np.array(term.columns)
        ends, center = np.array(winsorized.box)[:, own[0]], winsorized.center[own]
        if not assembly.has_intercept(term.predictor):
            ends, center = np.r_[ends, 0], np.zeros(1)
        chart = CoordinateMap(own, center, np.array([[2 / (np.ptp(ends) or 1.0)]]))
        yield BasisTerm(term.name, chart, Plane(np.array([False, True])))

    def holds(self, own: NamedTerm, other: NamedTerm) -> bool:
        return other.term.role == "linear" and own.names.keys() == other.names.keys()
