"""The expressions inside a formula, as Python syntax trees with their columns marked.

Columns are recognised before Python parses anything, so that their names may be keywords, hold
dots or spaces, or equal a function's. ``^`` becomes ``**`` at the same stage, because afterwards
it would have the low precedence of XOR.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from semireg._formula.blocks import Block, find_block
from semireg._formula.wording import backtick_advice, quoted

MARK = "`"  # starts the id of an ast.Name that is a column or a block, as no Python name can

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


class FormulaContext(NamedTuple):
    """What gives the names in a formula their meaning."""

    text: str  # the whole formula, for messages
    header: Collection[str]
    namespace: Mapping[str, Any]  # the caller's functions and constants
    taken: Collection[str | None] = ()  # columns with a use of their own, which a block skips


@dataclass(frozen=True)
class Expression:
    """One operand of a formula: ``source`` parses back to it and ``name`` is for display."""

    source: str
    name: str = field(compare=False)
    tree: ast.expr = field(compare=False, repr=False)
    variables: tuple[str, ...] = field(compare=False)  # the columns that it reads

    @classmethod
    def of(cls, tree: ast.expr) -> "Expression":
        variables = (name for node in ast.walk(tree) for name in _columns_read(node))
        return cls(_spell(tree, quoted), _spell(tree, str), tree, tuple(dict.fromkeys(variables)))

    @classmethod
    def for_column(cls, name: str) -> "Expression":
        return cls(quoted(name), name, ast.Name(MARK + name, ast.Load()), (name,))

    @cached_property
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

    @cached_property
    def blocks(self) -> list[Block]:
        """Its calls of ``block()``."""
        return [] if self.column else list(filter(None, map(block_of, ast.walk(self.tree))))

    @property
    def single_columns(self) -> Sequence[str]:
        """The columns that it reads by their own names, outside any ``block()``."""
        if not self.blocks:
            return self.variables
        return list(dict.fromkeys(filter(None, map(column_of, ast.walk(self.tree)))))


Product = tuple[Expression, ...]


def product_text(product: Product) -> str:
    """Spell a term as a formula does."""
    plain = ast.Name | ast.Call | ast.Attribute | ast.Subscript
    return ":".join(e.source if isinstance(e.tree, plain) else f"({e.source})" for e in product)


def is_marked(node: ast.AST) -> bool:
    """Say whether a node stands for data: a column or a block."""
    return isinstance(node, ast.Name) and node.id.startswith(MARK)


def block_of(node: ast.AST) -> Block | None:
    return getattr(node, "block", None)


def column_of(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and is_marked(node) and block_of(node) is None:
        return node.id.removeprefix(MARK)
    return None


def _columns_read(node: ast.AST) -> Sequence[str]:
    block = block_of(node)
    if block is not None:
        return block.columns
    column = column_of(node)
    return [] if column is None else [column]


def _spell(tree: ast.expr, spelling: Callable[[str], str]) -> str:
    tree = deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and is_marked(node):
            name = node.id.removeprefix(MARK)
            node.id = name if block_of(node) else spelling(name)
    return ast.unparse(tree)


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def split(tokens: Sequence[str], *separators: str) -> list[list[str]]:
    """Split tokens at those separators that are outside all brackets."""
    parts: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += DEPTH.get(token, 0)
        if token in separators and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def parse_expression(tokens: Sequence[str], context: FormulaContext) -> Expression:
    """Parse one operand. Python sees a placeholder for each column, which is then put back."""
    if len(tokens) == 1 and _NAME.fullmatch(tokens[0]) and tokens[0] in context.header:
        return Expression.for_column(tokens[0])
    items = list(_with_blocks(tokens, context))
    try:
        code, placeholders = _as_python(items, context.header)
        tree = ast.parse(code, mode="eval").body
        for node in ast.walk(tree):
            _put_back(node, placeholders)
        _bind_remainders(tree, tokens)
        return Expression.of(tree)
    except RecursionError:
        advice = " It is too long: compute it as a column of the data."
    except (SyntaxError, ValueError):
        advice = backtick_advice(context.text, context.header) or _syntax_advice(tokens)
    raise ValueError(f"Cannot read {' '.join(tokens)[:200]!r} in the formula.{advice}")


def _with_blocks(tokens: Sequence[str], context: FormulaContext) -> Iterator[str | Block]:
    """Yield the tokens, with each call of ``block()`` as one item."""
    is_built_in = not callable(context.namespace.get("block"))
    position = 0
    while position < len(tokens):
        rest = tokens[position:]
        if is_built_in and list(rest[:2]) == ["block", "("]:
            inside = bracketed(rest[1:])
            position += len(inside) + 3
            if inside[:1] == ["["] or inside[:2] == ["c", "("]:  # the names come as a list
                inside = bracketed(inside[inside[0] == "c" :])
            arguments = list(filter(None, split(inside, ",")))
            try:
                yield find_block(arguments, context.header, context.namespace, context.taken)
            except ValueError as error:
                yield Block(f"block({' '.join(inside)})", (), (), {}, fault=str(error))
        else:
            yield tokens[position]
            position += 1


def bracketed(tokens: Sequence[str]) -> list[str]:
    """Return the tokens between an opening bracket, which comes first, and its partner."""
    depths = accumulate(DEPTH.get(token, 0) for token in tokens)
    end = next(position for position, depth in enumerate(depths) if depth == 0)
    return list(tokens[1:end])


def _as_python(
    items: Sequence[str | Block], header: Collection[str]
) -> tuple[str, dict[str, str | Block]]:
    """Write an expression as Python code, and say what each of its placeholders stands for."""
    code = []
    placeholders: dict[str, str | Block] = {}
    for before, item, after in zip(["", *items], items, [*items[1:], ""], strict=False):
        placeholder = f"_column_{len(placeholders)}_"
        if isinstance(item, Block):
            placeholders[placeholder] = item
            code.append(placeholder)
            continue
        is_attribute_or_keyword = before == "." or after == "="
        column = None if is_attribute_or_keyword else _column_in(item, after == "(", header)
        if column is None:
            code.append(_FROM_R.get(item, item))
        else:
            placeholders[placeholder], attributes = column
            code.append(placeholder + attributes)
    return " ".join(code), placeholders


def _put_back(node: ast.AST, placeholders: Mapping[str, str | Block]) -> None:
    if isinstance(node, ast.arg) and node.arg in placeholders:  # a lambda's argument
        node.arg = f"{MARK}{placeholders[node.arg]}"
    elif isinstance(node, ast.Name) and node.id in placeholders:
        meaning = placeholders[node.id]
        if isinstance(meaning, Block):
            vars(node).update(id=MARK + meaning.text, block=meaning)
        else:
            node.id = MARK + meaning


def _bind_remainders(tree: ast.expr, tokens: Sequence[str]) -> None:
    """Make R's ``%%`` bind more tightly than ``*`` and ``/``. Python's own ``%`` does not."""
    nodes = [n for n in ast.walk(tree) if isinstance(n, ast.BinOp) and isinstance(n.op, ast.Mod)]
    nodes.sort(key=lambda node: node.right.col_offset)
    spellings = [token for token in tokens if token in ("%", "%%")]
    for node, token in zip(nodes, spellings, strict=False):
        match node.left:
            case ast.BinOp(first, ast.Mult() | ast.Div() | ast.FloorDiv() as operator, second):
                isbracketed = node.left.col_offset != node.col_offset
                if token == "%%" and not isbracketed:
                    node.right = ast.BinOp(second, ast.Mod(), node.right)
                    node.left = first
                    node.op = operator


def _column_in(token: str, is_called: bool, header: Collection[str]) -> tuple[str, str] | None:
    """Split a token into the column that it starts with and the attributes that follow."""
    if len(token) > 1 and token[0] == "`":
        return token[1:-1], ""
    if token.startswith("Q("):
        return ast.literal_eval(token[2:-1].strip()), ""
    if not _NAME.fullmatch(token):
        return None
    if token in header and not is_called:
        return token, ""
    head = token
    while "." in head:
        head = head.rpartition(".")[0]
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
