"""``offset(...)``: a column whose coefficient is 1."""

import numpy as np

from semireg._core.model_term import ModelTerm, TermKind
from semireg._core.sample import Sample
from semireg._formula.parser import Parser
from semireg._formula.specials import Special
from semireg._formula.syntax import Product, split

WIDEST_LOG_OFFSET = 50.0  # no two exposures differ by a factor of exp(50)


class Offset(TermKind):
    name, role, functions = "offset", "offset", ("offset",)
    if_local = "An offset is one more predictor there."

    def parse(self, function: str, tokens: list[str], parser: Parser) -> list[Special]:
        if not tokens or len(split(tokens, ",")) > 1:
            raise ValueError(
                f"offset({' '.join(tokens)}) must hold one expression, as in offset(log(days))."
            )
        value = parser.expression(tokens)
        return [Special.spelt(self, lambda spell: f"offset({spell(value)})", copied=value)]

    def check(self, term: ModelTerm, sample: Sample, response: str) -> None:
        if term.predictor:
            raise ValueError(
                f"Only the formula of the mean can have an offset. Remove {term.name}."
            )
        own = sample.x[:, term.columns]
        if sample.family.link == "log" and np.ptp(own) > WIDEST_LOG_OFFSET:
            raise ValueError(
                f"{term.name} runs from {own.min():g} to {own.max():g}, but it is added to the log "
                "of the mean. For an exposure, write offset(log(exposure))."
            )

    def plain(self, special: Special) -> list[Product]:
        return [(special.copied,)] if special.copied else []
