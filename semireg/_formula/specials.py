"""A term that is not a plain one, such as ``s(x)`` or ``(1 | g)``, as it is written.

R calls such terms specials. To the algebra of terms each is one operand, so that ``-`` and
``update`` treat it like any other. Its `TermKind` makes it.
"""

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from semireg._core.model_term import KINDS, Role, TermKind
from semireg._formula.syntax import Expression, Product, product_text, split
from semireg._formula.wording import quoted

Spelling = Callable[[Expression | Product | str], str]


class Span(NamedTuple):
    """An option whose value is the width of the range of an operand over the training rows."""

    of: Expression


@dataclass(frozen=True)
class Special(Expression):
    """A special term. Its ``variables`` are the columns that the dot must leave out.

    Attributes
    ----------
    products : tuple
        What becomes its columns, coded as in a linear model with or without an ``intercept``.
    copied : Expression, optional
        A further column that is no predictor, such as an offset. It comes last.
    by : Expression, optional
        A number that multiplies it, or a factor with a copy of it for each level.
    group : tuple of str
        The columns of the data whose combinations are the levels of a random term.
    options : mapping
        The `ModelTerm` gets the value of a `Span`, and of an expression, which must be a constant.
    """

    kind: str = field(compare=False)
    products: tuple[Product, ...] = field(compare=False, default=())
    intercept: bool = field(compare=False, default=True)
    copied: Expression | None = field(compare=False, default=None)
    by: Expression | None = field(compare=False, default=None)
    group: tuple[str, ...] = field(compare=False, default=())
    options: Mapping[str, Any] = field(compare=False, default_factory=dict)
    predictor: int = 0  # the linear predictor that it adds to

    @classmethod
    def spelt(cls, kind: TermKind, text: Callable[[Spelling], str], **parts: Any) -> Self:
        """``text`` writes the term, given how to write an expression, a product or a column."""
        bare = cls("", "", ast.Name(kind.name), (), kind.name, **parts)
        read = [*bare.operands, *filter(None, [bare.by, bare.copied])]
        slopes = bare.operands if bare.group else []  # whose fixed effects the dot still gives
        names = [
            *(name for one in read if one not in slopes for name in one.variables),
            *bare.group,
        ]
        variables = (*dict.fromkeys(names),)
        return cls(text(_source), text(_name), bare.tree, variables, kind.name, **parts)

    @property
    def rules(self) -> TermKind:
        return KINDS[self.kind]

    @property
    def role(self) -> Role:
        return self.rules.role

    @property
    def operands(self) -> list[Expression]:
        return list(dict.fromkeys(one for product in self.products for one in product))


def _source(part: Expression | Product | str) -> str:
    if isinstance(part, tuple):
        return product_text(part)
    return quoted(part) if isinstance(part, str) else part.source


def _name(part: Expression | Product | str) -> str:
    if isinstance(part, tuple):
        return ":".join(one.name for one in part)
    return part if isinstance(part, str) else part.name


def arguments(tokens: Sequence[str]) -> tuple[list[list[str]], dict[str, list[str]]]:
    """The tokens of a call's positional arguments, and of its named ones."""
    found = [argument for argument in split(tokens, ",") if argument]
    named = {argument[0]: argument[2:] for argument in found if argument[1:2] == ["="]}
    return [argument for argument in found if argument[1:2] != ["="]], named
