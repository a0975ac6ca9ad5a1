"""``(1 | g)`` and the like: effects that vary at random between the levels of a group."""

import ast
from collections.abc import Iterator, Sequence

import numpy as np

from semireg._core.model_term import ModelTerm, NamedTerm, TermKind
from semireg._core.sample import Sample
from semireg._formula.parser import Parser, distinct_products
from semireg._formula.specials import Special, Spelling
from semireg._formula.syntax import Product, split
from semireg._formula.wording import listing, no_column
from semireg._gam.assembly import Assembly
from semireg._gam.settings import Member
from semireg._gam.term import INTERCEPT, LevelEffects, Term
from semireg._gam.terms.correlated import CorrelatedEffects
from semireg._utils.types import Floats

MOST_EFFECTS = 12  # in one term, which then has 78 parameters
COLLINEAR = 1e-11  # the least eigenvalue of the slopes' correlations, below which rounding wins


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
        each = [(tuple(distinct_products(slopes)), intercept)]
        if len(sides) == 3:  # || gives each effect a term of its own
            each = [*[((), True)] * intercept, *(((one,), False) for one in slopes)]
        return [self.special(*effects, group) for group in groups for effects in each]

    def special(
        self, slopes: tuple[Product, ...], intercept: bool, group: tuple[str, ...]
    ) -> Special:
        def text(spell: Spelling) -> str:
            left = " + ".join(["0"] * (not intercept) + list(map(spell, slopes))) or "1"
            return f"({left} | {':'.join(map(spell, group))})"

        options = {} if intercept else {"intercept": False}
        parts = {"products": slopes, "intercept": intercept, "group": group, "options": options}
        return Special.spelt(self, text, **parts)

    def for_factor(self, column: str) -> None:
        return None

    def placed(self, term: ModelTerm, columns: Sequence[str]) -> list[ModelTerm]:
        if (count := len(term.columns) + _has_intercept(term)) > MOST_EFFECTS:
            raise ValueError(
                f"{term.name} has {count} correlated effects, and the most is {MOST_EFFECTS}. For "
                "an effect of each level of a factor f within each group, write (1 | g:f)."
            )
        return [term]

    def check(self, term: ModelTerm, sample: Sample, response: str) -> None:
        if not np.ptp(codes := sample.x[sample.labeled, term.group]):
            raise ValueError(
                f"{term.name} needs labels in at least two groups, but every label of "
                f"{response!r} is in {term.levels[int(codes[0])]!r}. Label rows of "
                "other groups, or leave out the term and `groups`."
            )
        if len(names := _names(term, sample)) > 1 and _orthonormal(term, sample) is None:
            raise ValueError(
                f"The effects in {term.name} cannot be told apart: {listing(names)} are collinear, "
                "or one of them is constant. Leave one out."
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
        if len(names := _names(term, assembly.sample)) > 1:
            slopes, matrix = np.array(term.columns), _orthonormal(term, assembly.sample)
            assert matrix is not None
            yield CorrelatedEffects(term.name, term.group, levels, slopes, matrix, names)
        else:
            slope = assembly.multiplier(term.columns[0]) if term.columns else None
            yield LevelEffects(term.name, term.group, levels, slope)

    def holds(self, own: NamedTerm, other: NamedTerm) -> bool:
        return self._is_alike(own, other) and _effects(other) <= _effects(own)

    def _is_alike(self, own: NamedTerm, other: NamedTerm) -> bool:
        return other.term.kind == self.name and own.by == other.by

    def require_testable(self, own: NamedTerm, smaller: Sequence[NamedTerm]) -> None:
        alike = (_effects(one) for one in smaller if self._is_alike(own, one))
        if _effects(own) <= set().union(*alike):
            raise ValueError(
                f"{own.term.name} adds only correlations, which anova does not test. Read their "
                "intervals in the larger fit's covariance_parameters."
            )


def _has_intercept(term: ModelTerm) -> bool:
    return bool(term.options.get("intercept", True))


def _effects(own: NamedTerm) -> set[frozenset[str]]:
    return {*own.names, *[frozenset[str]()] * _has_intercept(own.term)}


def _names(term: ModelTerm, sample: Sample) -> tuple[str, ...]:
    columns = sample.predictors.coding.columns
    return (*[INTERCEPT] * _has_intercept(term), *(columns[j] for j in term.columns))


def _orthonormal(term: ModelTerm, sample: Sample) -> Floats | None:
    """What makes a constant and the slopes' columns into orthonormal effects, if anything does."""
    own, has_intercept = sample.predictors.winsorized, _has_intercept(term)
    center = own.center[list(term.columns)] * has_intercept
    x = own.x[:, term.columns] - center
    gram = x.T @ x / len(x)
    units = np.sqrt(gram.diagonal())
    if not units.all() or np.linalg.eigvalsh(gram / units / units[:, None])[0] < COLLINEAR:
        return None
    slopes = np.linalg.inv(np.linalg.cholesky(gram)).T
    matrix = np.vstack([-center @ slopes, slopes])
    return np.column_stack([np.eye(len(matrix))[:, :1], matrix]) if has_intercept else matrix


RANDOM = Random()
