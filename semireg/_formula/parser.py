"""R's algebra of model terms: ``+ - * / : ^`` and the dot."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from semireg._core.model_term import KINDS, TermKind
from semireg._formula.specials import Special
from semireg._formula.syntax import (
    DEPTH,
    Expression,
    Product,
    parse_expression,
    product_text,
    split,
    tokenize,
)
from semireg._formula.wording import backtick_advice, quoted

_Terms = dict[frozenset[Expression], Product]  # an ordered set in which a:b equals b:a

_OPERATORS = {"+", "-", "*", "/", ":", "^", "**", ")"}
_MAX_TERMS = 100_000


@dataclass(frozen=True)
class Formula:
    response: Expression
    bounds: tuple[Expression, ...]  # the response alone, or the arguments of interval() or cbind()
    is_counts: bool  # whether it is cbind()
    written: tuple[Product, ...]  # the terms in the order in which they appear
    removed: tuple[Expression, ...]  # operands that the algebra took out
    dotted: tuple[str, ...]  # the columns that a dot stood for
    intercept: bool  # as written: False after - 1 or + 0, also within linear()
    is_mean: bool  # whether the right side is a 1, and no term is left
    implied: tuple[Product, ...] = ()  # the random intercept that groups= adds
    dispersion: "Formula | None" = None  # that of the second linear predictor, all of it specials

    @property
    def terms(self) -> tuple[Product, ...]:
        """Main effects first, as R orders them."""
        return tuple(sorted(self.written, key=len))

    @property
    def further(self) -> tuple[Product, ...]:
        """The terms of the dispersion."""
        return self.dispersion.written if self.dispersion else ()

    @cached_property
    def specials(self) -> list[Special]:
        terms = (*self.written, *self.implied, *self.further)
        return [e for e, *_ in terms if isinstance(e, Special)]

    @property
    def joint(self) -> list[Product]:
        """The plain terms, unless an ``s()`` makes them linear, as it does in mgcv."""
        if any(term.role == "smooth" and not term.predictor for term in self.specials):
            return []
        return [term for term in self.terms if not isinstance(term[0], Special)]

    @property
    def linear(self) -> list[Product]:
        found, has_joint = [], bool(self.joint)
        for term in self.written:
            if not isinstance(term[0], Special):
                found += [] if has_joint else [term]
            elif term[0].role == "linear":
                found += term[0].products
        return distinct_products(found)

    @property
    def has_intercept(self) -> bool:
        """A joint smooth has a level of its own, so only a formula with coefficients drops it."""
        return self.intercept or bool(self.joint and not self.linear)

    @cached_property
    def predictors(self) -> list[Expression]:
        """The operands that can have an effect, in the order in which they appear."""
        return self.operands_in((*self.written, *self.further))

    @staticmethod
    def operands_in(terms: Iterable[Product]) -> list[Expression]:
        found: list[Expression] = []
        for term in terms:
            if not isinstance(first := term[0], Special):
                found += term
            else:
                found += [*first.operands, *filter(None, [first.by])]
        return list(dict.fromkeys(found))

    @property
    def operands(self) -> list[Expression]:
        """All that the right side computes for each row: the predictors, then the others."""
        copied = [term.copied for term in self.specials if term.copied]
        return list(dict.fromkeys([*self.predictors, *copied]))

    @property
    def options(self) -> list[Expression]:
        values = (value for term in self.specials for value in term.options.values())
        return [value for value in values if isinstance(value, Expression)]

    @property
    def group_columns(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.specials for name in term.group))

    @property
    def expressions(self) -> list[Expression]:
        """Everything that is run as code."""
        return [*self.bounds, *self.operands, *self.options]

    def columns_in(self, header: Sequence[str]) -> tuple[list[str], list[str]]:
        """List the columns of each side in the order of the data, which narrowing preserves."""
        order = {name: i for i, name in enumerate(header)}
        right = {name for operand in self.operands for name in operand.variables}
        right.update(self.group_columns)
        return (
            sorted(self.response.variables, key=order.__getitem__),
            sorted(right, key=order.__getitem__),
        )

    def with_random_intercept(self, column: str) -> "Formula":
        text = f"(1 | {quoted(column)})"
        ((term,),) = Parser(tokenize(text), [column], {}, text, _kinds({})).parse().values()
        return self if term in self.specials else replace(self, implied=((term,),))

    def with_dispersion(
        self,
        text: str | None,
        header: Sequence[str],
        reserved: Collection[str | None],
        namespace: Mapping[str, Any],
    ) -> "Formula":
        """``text`` is a right side with its ~. Its plain terms are linear."""
        if text is None:
            return self
        if not (isinstance(text, str) and text.lstrip().startswith("~")):
            raise ValueError(f'`dispersion` must be a formula such as "~ s(x) + g"; got {text!r}.')
        own = parse_formula(f"{self.response.source} {text}", header, reserved, namespace)
        terms = [term for term in own.specials if term.role != "linear"]
        if any(term.role != "smooth" for term in terms) or not own.intercept:
            raise ValueError(
                f"`dispersion` takes an intercept, smooths and linear terms; got {text!r}. Known "
                "differences in precision are `weights`."
            )
        if products := tuple(distinct_products([*own.joint, *own.linear])):
            terms.append(
                Special.spelt(
                    KINDS["linear"],
                    lambda spell: f"linear({' + '.join(map(spell, products))})",
                    products=products,
                )
            )
        own = replace(own, written=tuple((replace(term, predictor=1),) for term in terms))
        return replace(self, dispersion=own, removed=(*self.removed, *own.removed))

    def __str__(self) -> str:
        terms = ["0"] * (not self.has_intercept) + [product_text(term) for term in self.terms]
        return f"{self.response.source} ~ {' + '.join(terms) or 1}"


def distinct_products(products: Iterable[Product]) -> list[Product]:
    """Each product once, with main effects first."""
    return sorted(_unique(products).values(), key=len)


def require_text(formula: Any) -> None:
    if not isinstance(formula, str):
        raise TypeError(
            f"formula must be a string such as 'y ~ x1 + x2', not {type(formula).__name__}. "
            "The formula comes first and the data second."
        )


def parse_formula(
    text: str,
    header: Sequence[str],
    reserved: Collection[str | None] = (),
    namespace: Mapping[str, Any] | None = None,
    old: Formula | None = None,
) -> Formula:
    """Parse a formula. The dot is the same side of ``old``, or else every column that is not
    the response, ``reserved`` or in a special term. A function in ``namespace`` is never special.
    """
    require_text(text)
    left, right = _sides(text, header)
    known = dict.fromkeys(header)
    if old is not None:
        left = _fill_dots(left or ["."], old.response)
    if not left:
        raise ValueError(f"The formula {text!r} has no response. Name it before the ~.")
    response = parse_expression(left, known, text)
    try:
        parser = Parser(
            right, known, _unique(old.terms if old else ()), text, _kinds(namespace or {})
        )
        parser.intercept = old is None or old.has_intercept or "." not in right
        terms, dotted = parser.parse(), []
        if old is None and "." in right:
            taken = {*response.variables, *reserved}
            taken |= {v for e in parser.operands if isinstance(e, Special) for v in e.variables}
            dotted = [name for name in known if name not in taken]
            dot = _unique((Expression.for_column(name),) for name in dotted)
            parser = Parser(right, known, dot, text, parser.special)
            terms = parser.parse()
    except RecursionError:
        raise ValueError("The formula has too many nested brackets.") from None
    _require_alone(terms.values())
    used = {operand for term in terms.values() for operand in term}
    removed = tuple(e for e in parser.operands if e not in used and not isinstance(e, Special))
    counts = () if callable((namespace or {}).get("cbind")) else _counts(response)
    bounds, written = counts or _bounds(response), tuple(terms.values())
    intercept, is_mean = parser.intercept, not written and parser.intercept and "1" in right
    return Formula(response, bounds, bool(counts), written, removed, (*dotted,), intercept, is_mean)


def _kinds(namespace: Mapping[str, Any]) -> dict[str, TermKind]:
    """By the functions that spell them, less any that the caller has a function for."""
    pairs = ((name, kind) for kind in KINDS.values() for name in kind.functions)
    return {name: kind for name, kind in pairs if not callable(namespace.get(name))}


def _require_alone(terms: Iterable[Product]) -> None:
    for term in terms:
        if len(term) > 1 and any(isinstance(operand, Special) for operand in term):
            raise ValueError(
                f"Cannot cross the terms in {product_text(term)}. Write s(x, by=g) for a curve in "
                "each level, s(a, b) for a surface, linear(a*b) for a linear interaction, or "
                "(1 | a:b) for crossed groups, and join these to other terms with +."
            )


def _sides(text: str, header: Sequence[str]) -> tuple[list[str], list[str]]:
    tokens, depth, tildes = tokenize(text), 0, []
    for i, token in enumerate(tokens):
        depth += DEPTH.get(token, 0)
        if depth < 0:
            break
        if token == "~" and depth == 0:
            tildes.append(i)
    if depth:
        advice = backtick_advice(text, header)
        raise ValueError(f"The brackets in the formula {text!r} do not match.{advice}")
    if len(tildes) != 1:
        advice = " A random effect is a term, as in y ~ x + (1 | g)." * ("|" in tokens)
        raise ValueError(
            f"A formula has exactly one ~, as in 'y ~ x1 + x2', but got {text!r}.{advice}"
        )
    return tokens[: tildes[0]], tokens[tildes[0] + 1 :]


def _fill_dots(tokens: list[str], response: Expression) -> list[str]:
    filled: list[str] = []
    for token in tokens:
        is_dot = token == "." and filled[-1:] not in ([")"], ["]"])
        filled += tokenize(f"({response.source})") if is_dot else [token]
    return filled


def _counts(response: Expression) -> tuple[Expression, ...]:
    match response.tree:
        case ast.Call(func=ast.Name(id="cbind"), args=[yes, no], keywords=[]):
            return Expression.of(yes), Expression.of(no)
    return ()


def _bounds(response: Expression) -> tuple[Expression, ...]:
    match response.tree:
        case ast.Call(func=ast.Name(id="interval"), args=[lower, upper], keywords=[]):
            return Expression.of(lower), Expression.of(upper)
        case ast.Call(func=ast.Name(id="interval")):
            raise ValueError("interval() takes two arguments, as in 'interval(lo, hi) ~ x'.")
    if len(response.variables) > 1 and _is_list(response.tree):
        raise ValueError(
            f"A model has one response, but the left side is {response.name}. Fit each in "
            "turn, or write I(a + b) for their sum."
        )
    return (response,)


def _is_list(tree: ast.expr) -> bool:
    """Whether the left side joins columns or their transforms, as the right side joins terms."""
    parts: list[ast.expr] = []
    while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        parts.append(tree.right)
        tree = tree.left
    terms = [part for part in (tree, *parts) if isinstance(part, ast.Name | ast.Call)]
    return isinstance(tree, ast.Tuple) or sum(bool(Expression.of(t).variables) for t in terms) > 1


def _unique(terms: Iterable[Product]) -> _Terms:
    unique: _Terms = {}
    for term in terms:
        unique.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return unique


def _interact(left: _Terms, right: _Terms) -> _Terms:
    if len(left) * len(right) > 10 * _MAX_TERMS or len(left) + len(right) > _MAX_TERMS:
        raise ValueError(
            f"The formula crosses {len(left):,} terms with {len(right):,}, which is too many. "
            "A local fit finds interactions by itself: join the predictors with +."
        )
    return _unique(a + b for a in left.values() for b in right.values())


class Parser:
    """Recursive descent, with a loop at each level so that a long sum does not recurse."""

    def __init__(
        self,
        tokens: list[str],
        header: Collection[str],
        dot: _Terms,
        text: str,
        special: Mapping[str, TermKind],
    ) -> None:
        self.tokens = tokens[::-1]
        self.header, self.dot, self.text, self.special = header, dot, text, special
        self.operands: list[Expression] = []
        self.intercept = True

    def parse(self) -> _Terms:
        terms = self._sum() if self.tokens else {}
        if self.tokens:
            raise self.error(f"it needs an operator such as + before {self.tokens[-1]!r}")
        return terms

    def error(self, reason: str) -> ValueError:
        advice = backtick_advice(self.text, self.header)
        return ValueError(f"Cannot read the formula {self.text!r}: {reason}.{advice}")

    def expression(self, tokens: Sequence[str]) -> Expression:
        return parse_expression(tokens, self.header, self.text)

    def _take(self, *choices: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in choices else ""

    def _sum(self) -> _Terms:
        terms: _Terms = {}
        sign = self._take("+", "-") or "+"
        while sign:
            if sign == "+":
                sign = self._take("+", "-") or sign
            if self.tokens[-1:] in (["0"], ["1"]) and set(self.tokens[-2:-1]) <= {"+", "-", ")"}:
                self.intercept = (self.tokens.pop() == "1") == (sign == "+")
            else:
                for key, term in self._product().items():
                    if sign == "+":
                        terms.setdefault(key, term)
                    else:
                        terms.pop(key, None)
            sign = self._take("+", "-")
        return terms

    def _product(self) -> _Terms:
        terms = self._interaction()
        while operator := self._take("*", "/"):
            right = self._interaction()
            if operator == "*":
                added = [*right.values(), *_interact(terms, right).values()]
            else:
                outer = tuple(operand for term in terms.values() for operand in term)
                added = [outer + term for term in right.values()]
            terms = _unique([*terms.values(), *added])
        return terms

    def _interaction(self) -> _Terms:
        terms = self._power()
        while self._take(":"):
            terms = _interact(terms, self._power())
        return terms

    def _power(self) -> _Terms:
        is_single = self.tokens[-1:] != ["."]
        terms = base = self._operand()
        if self._take("^", "**"):
            order = self.tokens.pop() if self.tokens else ""
            if is_single and len(base) == 1:
                name = ":".join(operand.source for operand in next(iter(base.values())))
                raise self.error(f"^ crosses terms, so write I({name}^{order}) for a power")
            if not order.isdecimal() or int(order) < 1:
                raise self.error("the ^ that crosses terms needs a positive whole number")
            for _ in range(min(int(order), len(base)) - 1):
                terms = _unique([*terms.values(), *_interact(terms, base).values()])
        return terms

    def _specials(self) -> list[Special] | None:
        """The special terms that the next operand stands for, or None if it is an ordinary one."""
        name = self.tokens[-1] if self.tokens and self.tokens[-1] in self.special else ""
        name = name.strip("|")
        start = len(self.tokens) - 1 - bool(name)
        if start < 0 or self.tokens[start] != "(":
            return None
        end, depth = start, 1
        while depth:
            end -= 1
            depth += DEPTH.get(self.tokens[end], 0)
        inside = self.tokens[start - 1 : end : -1]
        if self.special[name].declines(inside) if name else len(split(inside, "|")) == 1:
            return None
        del self.tokens[end:]
        return self.special[name or "|"].parse(name or "|", inside, self)

    def inner(self, tokens: list[str], has_dot: bool = False) -> tuple[list[Product], bool]:
        """The terms of a formula within a special term, and whether it keeps its intercept."""
        parser = Parser(tokens, self.header, self.dot if has_dot else {}, self.text, self.special)
        terms = list(parser.parse().values())
        if nested := [e for term in terms for e in term if isinstance(e, Special)]:
            raise self.error(f"{nested[0].name} must be a term of its own, joined with +")
        used = {operand for term in terms for operand in term}
        self.operands += [operand for operand in parser.operands if operand not in used]
        return terms, parser.intercept

    def _operand(self) -> _Terms:
        if self._take("."):
            return self.dot
        if (found := self._specials()) is not None:
            self.operands += found
            return _unique((term,) for term in found)
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                raise self.error(f"it needs an operator such as + before {self.tokens[-1]!r}")
            return terms
        tokens, depth = [], 0
        while self.tokens and (depth or self.tokens[-1] not in _OPERATORS):
            tokens.append(self.tokens.pop())
            depth += DEPTH.get(tokens[-1], 0)
            if not depth and tokens[-1] == "|":
                raise self.error("random effects go in brackets, as in y ~ x + (1 | g)")
            if not depth and tokens[-1] == ",":
                raise self.error("terms are joined with +, not with commas")
        if not tokens:
            raise self.error("an operator has no term beside it")
        operand = self.expression(tokens)
        match operand.tree:
            case ast.Constant(value=str()):
                raise self.error("a column name goes between backticks, not quotes")
            case ast.Constant():
                raise self.error(f"{operand.name} is not a term, and arithmetic goes inside I()")
        self.operands.append(operand)
        return _unique([(operand,)])
