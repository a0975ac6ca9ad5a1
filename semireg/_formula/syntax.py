"""The expressions inside a formula, as Python syntax trees with their columns marked.

Columns are recognised before Python parses anything, so that their names may be keywords, hold
dots or spaces, or equal a function's. ``^`` becomes ``**`` at the same stage, because afterwards
it would have the low precedence of XOR.
"""

import ast
import re
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from semireg._formula.wording import backtick_advice, quoted

MARK = "`"  # starts the id of an ast.Name that is a column, as no Python name can

_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_NAME = re.compile(rf"{_LETTER}(?:{_LETTER}|[0-9.])*")
_TOKEN = re.compile(
    rf"`[^`]*`|Q\(\s*{_STRING}\s*\)|{_STRING}|{_NAME.pattern}"
    r"|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|\*\*|//|%%|%in%|[<>=!]=|\S"
)
DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_FROM_R = {"^": "**", "%%": "%", "TRUE": "True", "FALSE": "False", "as.factor": "factor"}
_FROM_R["#"] = "?"  # a syntax error, where Python would silently drop the rest as a comment


@dataclass(frozen=True)
class Expression:
    """One operand of a formula: ``source`` parses back to it and ``name`` is for display."""

    source: str
    name: str = field(compare=False)
    tree: ast.expr = field(compare=False, repr=False)
    variables: tuple[str, ...] = field(compare=False)

    @classmethod
    def of(cls, tree: ast.expr) -> "Expression":
        columns = (column_of(node) for node in ast.walk(tree))
        variables = tuple(dict.fromkeys(name for name in columns if name is not None))
        return cls(_spell(tree, quoted), _spell(tree, str), tree, variables)

    @classmethod
    def for_column(cls, name: str) -> "Expression":
        return cls(quoted(name), name, ast.Name(MARK + name, ast.Load()), (name,))

    @property
    def column(self) -> str | None:
        """The column, when the expression is nothing more."""
        return column_of(self.tree)

    @property
    def declared_factor(self) -> str | None:
        """The column, when the expression is ``C(column, ...)``."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C" | "factor"), args=[first, *_]):
                return column_of(first)
        return None


Product = tuple[Expression, ...]


def product_text(product: Product) -> str:
    """A term as a formula spells it."""
    plain = ast.Name | ast.Call | ast.Attribute | ast.Subscript
    return ":".join(e.source if isinstance(e.tree, plain) else f"({e.source})" for e in product)


def column_of(node: ast.AST) -> str | None:
    return node.id[1:] if isinstance(node, ast.Name) and node.id.startswith(MARK) else None


def _spell(tree: ast.expr, spelling: Callable[[str], str]) -> str:
    tree = deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id.startswith(MARK):
            node.id = spelling(node.id[1:])
    return ast.unparse(tree)


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def split(tokens: Sequence[str], *separators: str) -> list[list[str]]:
    """The stretches between those separators that are outside all brackets."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += DEPTH.get(token, 0)
        if token in separators and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def parse_expression(tokens: Sequence[str], header: Collection[str], formula: str) -> Expression:
    """Parse one operand. ``formula`` is the whole text, for messages."""
    marks: dict[str, str] = {}
    code = []
    try:
        for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
            is_attribute_or_keyword = before == "." or after == "="
            column = None if is_attribute_or_keyword else _column_in(token, after, header)
            if column is None:
                code.append(_FROM_R.get(token, token))
            else:
                code.append(f"_column_{len(marks)}_{column[1]}")
                marks[f"_column_{len(marks)}_"] = MARK + column[0]
        tree = ast.parse(" ".join(code), mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = marks.get(node.id, node.id)
            elif isinstance(node, ast.arg):
                node.arg = marks.get(node.arg, node.arg)
        _bind_remainders(tree, tokens)
        return Expression.of(tree)
    except RecursionError:
        advice = " It is too long: compute it as a column of the data."
    except (SyntaxError, ValueError):
        advice = backtick_advice(formula, header) or _syntax_advice(tokens)
    raise ValueError(f"Cannot read {' '.join(tokens)[:200]!r} in the formula.{advice}")


def _bind_remainders(tree: ast.expr, tokens: Sequence[str]) -> None:
    """R's ``%%`` binds more tightly than ``*`` and ``/``. Python's own ``%`` does not."""
    nodes = [n for n in ast.walk(tree) if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mod)]
    nodes.sort(key=lambda node: node.right.col_offset)
    for node, token in zip(nodes, (t for t in tokens if t in ("%", "%%")), strict=False):
        match node.left:
            case ast.BinOp(first, ast.Mult() | ast.Div() | ast.FloorDiv() as operator, second):
                if token == "%%" and node.left.col_offset == node.col_offset:  # not in brackets
                    remainder = ast.BinOp(second, ast.Mod(), node.right)
                    node.left, node.op, node.right = first, operator, remainder


def _column_in(token: str, after: str, header: Collection[str]) -> tuple[str, str] | None:
    """The column that a token starts with, and the attributes that follow it."""
    if len(token) > 1 and token[0] == "`":
        return token[1:-1], ""
    if token.startswith("Q("):
        return ast.literal_eval(token[2:-1].strip()), ""
    if not _NAME.fullmatch(token):
        return None
    if after != "(" and token in header:
        return token, ""
    head = token
    while head := head.rpartition(".")[0]:
        if head in header and head != "np":
            return head, token[len(head) :]
    return None


def _syntax_advice(tokens: Sequence[str]) -> str:
    if "$" in tokens:
        return " Name the column alone, without the table and the $."
    if "%in%" in tokens:
        return " Write a/b for nesting, or np.isin(a, [...]) for membership."
    if "%/%" in "".join(tokens):
        return " Write (a // b) for R's a %/% b."
    if "!" in tokens:
        return " Write I(~a) for 'not a'."
    return " Join terms with +, and put a name that has spaces or symbols between backticks."
