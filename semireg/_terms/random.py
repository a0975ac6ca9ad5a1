"""``(1 | g)`` and the like: effects that vary at random between the levels of a group."""

import ast
from collections.abc import Iterator, Sequence

import numpy as np

from semireg._data.model_term import ModelTerm, TermKind
from semireg._data.sample import Sample
from semireg._formula.parser import Parser
from semireg._formula.specials import Special, Spelling
from semireg._formula.syntax import Product, split
from semireg._formula.wording import no_column
from semireg._smoothers.penalized.assembly import Assembly
from semireg._smoothers.penalized.settings import Member
from semireg._smoothers.penalized.terms import LevelEffects, Term


def groups_in(tokens: list[str], parser: Parser, written: str) -> list[tuple[str, ...]]:
    """The columns of each group that the right of a bar names: ``a/b`` names two."""
    found = []
    for group in parser.inner(tokens)[0]:
        columns = [operand.column or operand.declared_factor or "" for operand in group]
        if computed := [one for one, column in zip(group, columns, strict=True) if not column]:
            name = computed[0].name
            advice = f"Compute {name!r} as a column."
            if isinstance(computed[0].tree, ast.Name):
                advice = no_column(name, list(parser.header))
            raise ValueError(f"The group in {written} must be a column of data. {advice}")
        found.append(tuple(columns))
    return found


class Random(TermKind):
    name, role, functions = "random", "random", ("|",)
    if_local = "Random effects are left out, and only their groups are kept."

    def parse(self, function: str, tokens: list[str], parser: Parser) -> list[Special]:
        sides, written = split(tokens, "|"), f"({' '.join(tokens).replace('| |', '||')})"
        if sides[1:-1] not in ([], [[]]) or not sides[0]:
            raise parser.error("a random effect is written (1 | g), (0 + x | g) or (x || g)")
        (slopes, intercept), groups = parser.inner(sides[0]), groups_in(sides[-1], parser, written)
        if not ((slopes or intercept) and groups):
            raise ValueError(
                f"{written} needs an effect and a group, as in (1 | g) or (0 + x | g)."
            )
        each = [*[((), True)] * intercept, *(((one,), False) for one in slopes)]
        terms = [self.special(*effects, group) for group in groups for effects in each]
        if len(each) > 1 and len(sides) == 2:
            raise ValueError(
                f"{written} asks for correlated random effects, and only independent ones can be "
                f"fitted. Write {' + '.join(term.source for term in terms)}, or || in place of |."
            )
        return terms

    def special(
        self, slopes: tuple[Product, ...], intercept: bool, group: tuple[str, ...]
    ) -> Special:
        def text(spell: Spelling) -> str:
            left = " + ".join([str(int(intercept)), *map(spell, slopes)])
            return f"({left} | {':'.join(map(spell, group))})"

        options = {} if intercept else {"intercept": False}
        parts = {"products": slopes, "intercept": intercept, "group": group, "options": options}
        return Special.spelt(self, text, **parts)

    def for_factor(self, column: str) -> str | None:
        return f"Write (1 | group:{column}) for an effect of each level within each group."

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        if len(term.columns) > 1:
            raise ValueError(f"The slope must be one column in {term.name}. Write a term for each.")
        return [term]

    def check(self, term: ModelTerm, sample: Sample, response: str) -> None:
        if not np.ptp(codes := sample.x[sample.labeled, term.group]):
            raise ValueError(
                f"{term.name} needs labels in at least two groups, but every label of "
                f"{response!r} is in {term.levels[int(codes[0])]!r}. Label rows of "
                "other groups, or leave out the term and `groups`."
            )

    def left_out(self, term: ModelTerm, sample: Sample) -> str | None:
        """A random intercept with one label a level only adds to the noise."""
        if term.columns or not sample.likelihood.has_scale:
            return None
        codes = sample.x[sample.labeled, term.group]
        if len(np.unique(codes)) < len(codes) or np.ptp(sample.labels().weights):
            return None
        return (
            f"No level of {term.name} has two labels, so its variance cannot be "
            "told from the noise. The term is left out, and the residual SD includes it."
        )

    def build(self, term: ModelTerm, assembly: Assembly, member: Member) -> Iterator[Term]:
        assert term.group is not None
        levels = np.unique(assembly.x[:, term.group]).astype(np.intp)
        slope = assembly.multiplier(term.columns[0]) if term.columns else None
        yield LevelEffects(term.name, term.group, levels, slope)


RANDOM = Random()
