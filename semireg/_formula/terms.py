"""R's algebra of model terms: ``+ - * / : ^`` and the dot."""

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from semireg._formula.syntax import Expression, parse_expression, tokenize
from semireg._formula.wording import backtick_advice

Product = tuple[Expression, ...]
_Terms = dict[frozenset[Expression], Product]  # an ordered set in which a:b equals b:a

_OPERATORS = {"+", "-", "*", "/", ":", "^", "**", ")"}
_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_MAX_TERMS = 100_000


@dataclass(frozen=True)
class Formula:
    response: Expression
    bounds: tuple[Expression, ...]  # the response alone, or the two sides of interval()
    terms: tuple[Product, ...]  # main effects first, as R orders them
    removed: tuple[Expression, ...]  # operands that the algebra took out

    @property
    def predictors(self) -> list[Expression]:
        return list(dict.fromkeys(operand for term in self.terms for operand in term))

    def __str__(self) -> str:
        terms = (":".join(_operand_text(operand) for operand in term) for term in self.terms)
        return f"{self.response.source} ~ {' + '.join(terms)}"


def _operand_text(operand: Expression) -> str:
    plain = isinstance(operand.tree, ast.Name | ast.Call | ast.Attribute | ast.Subscript)
    return operand.source if plain else f"({operand.source})"


def parse_formula(
    text: str, header: Sequence[str], weights: str | None = None, old: Formula | None = None
) -> Formula:
    """Parse a formula. The dot is every unused column, or the same side of ``old``."""
    if not isinstance(text, str):
        raise TypeError(
            f"formula must be a string such as 'y ~ x1 + x2', not {type(text).__name__}. "
            "The formula comes first and the data second."
        )
    left, right = _sides(text, header)
    known = dict.fromkeys(header)
    if old is not None:
        left = _fill_dots(left or ["."], old.response)
    if not left:
        raise ValueError(f"The formula {text!r} has no response. Name it before the ~.")
    response = parse_expression(left, known, text)
    taken = {*response.variables, weights}
    dot = old.terms if old else [(Expression.for_column(c),) for c in known if c not in taken]
    parser = _Parser(right, known, _unique(dot), text)
    try:
        terms = tuple(sorted(parser.parse().values(), key=len))
    except RecursionError:
        raise ValueError("The formula has too many nested brackets.") from None
    used = {operand for term in terms for operand in term}
    removed = tuple(operand for operand in parser.operands if operand not in used)
    return Formula(response, _bounds(response), terms, removed)


def _sides(text: str, header: Sequence[str]) -> tuple[list[str], list[str]]:
    tokens, depth, tildes = tokenize(text), 0, []
    for i, token in enumerate(tokens):
        depth += _DEPTH.get(token, 0)
        if depth < 0:
            break
        if token == "~" and depth == 0:
            tildes.append(i)
    if depth:
        advice = backtick_advice(text, header)
        raise ValueError(f"The brackets in the formula {text!r} do not match.{advice}")
    if len(tildes) != 1:
        raise ValueError(f"A formula has exactly one ~, as in 'y ~ x1 + x2', but got {text!r}.")
    return tokens[: tildes[0]], tokens[tildes[0] + 1 :]


def _fill_dots(tokens: list[str], response: Expression) -> list[str]:
    filled: list[str] = []
    for token in tokens:
        is_dot = token == "." and filled[-1:] not in ([")"], ["]"])
        filled += tokenize(f"({response.source})") if is_dot else [token]
    return filled


def _bounds(response: Expression) -> tuple[Expression, ...]:
    match response.tree:
        case ast.Call(func=ast.Name(id="interval"), args=[lower, upper], keywords=[]):
            return Expression.of(lower), Expression.of(upper)
        case ast.Call(func=ast.Name(id="interval")):
            raise ValueError("interval() takes two arguments, as in 'interval(lo, hi) ~ x'.")
        case ast.Tuple() | ast.BinOp(left=ast.Name(), op=ast.Add(), right=ast.Name()) if (
            len(response.variables) > 1
        ):
            raise ValueError(
                f"A model has one response, but the left side is {response.name}. Fit each in "
                "turn, or write I(a + b) for their sum."
            )
    return (response,)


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


class _Parser:
    """Recursive descent, with a loop at each level so that a long sum does not recurse."""

    def __init__(self, tokens: list[str], header: Collection[str], dot: _Terms, text: str) -> None:
        self.tokens = tokens[::-1]
        self.header, self.dot, self.text = header, dot, text
        self.operands: list[Expression] = []

    def parse(self) -> _Terms:
        terms = self._sum() if self.tokens else {}
        if self.tokens:
            raise self._error(f"it needs an operator such as + before {self.tokens[-1]!r}")
        return terms

    def _error(self, reason: str) -> ValueError:
        advice = backtick_advice(self.text, self.header)
        return ValueError(f"Cannot read the formula {self.text!r}: {reason}.{advice}")

    def _take(self, *choices: str) -> str:
        return self.tokens.pop() if self.tokens and self.tokens[-1] in choices else ""

    def _sum(self) -> _Terms:
        terms: _Terms = {}
        sign = self._take("+", "-") or "+"
        while sign:
            if sign == "+":
                sign = self._take("+", "-") or sign
            if self.tokens[-1:] in (["0"], ["1"]) and set(self.tokens[-2:-1]) <= {"+", "-", ")"}:
                self.tokens.pop()  # a local fit always has an intercept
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
                raise self._error(f"^ crosses terms, so write I({name}^{order}) for a power")
            if not order.isdecimal() or int(order) < 1:
                raise self._error("the ^ that crosses terms needs a positive whole number")
            for _ in range(min(int(order), len(base)) - 1):
                terms = _unique([*terms.values(), *_interact(terms, base).values()])
        return terms

    def _operand(self) -> _Terms:
        if self._take("."):
            return self.dot
        if self._take("("):
            terms = self._sum()
            if not self._take(")"):
                raise self._error(f"it needs an operator such as + before {self.tokens[-1]!r}")
            return terms
        tokens, depth = [], 0
        while self.tokens and (depth or self.tokens[-1] not in _OPERATORS):
            tokens.append(self.tokens.pop())
            depth += _DEPTH.get(tokens[-1], 0)
            if not depth and tokens[-1] == "|":
                raise self._error("there are no random effects, so add the group as a predictor")
            if not depth and tokens[-1] == ",":
                raise self._error("terms are joined with +, not with commas")
        if not tokens:
            raise self._error("an operator has no term beside it")
        operand = parse_expression(tokens, self.header, self.text)
        match operand.tree:
            case ast.Constant(value=str()):
                raise self._error("a column name goes between backticks, not quotes")
            case ast.Constant():
                raise self._error(f"{operand.name} is not a term, and arithmetic goes inside I()")
        self.operands.append(operand)
        return _unique([(operand,)])
