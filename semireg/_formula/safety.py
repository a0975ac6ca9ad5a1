"""The allow-list for a formula that comes from a file, checked before any of it runs.

Everything on the list also works row by row, so an expression that passes without the caller's
names cannot depend on the rest of its batch.
"""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from semireg._formula.syntax import Expression, is_marked
from semireg._formula.transforms import BUILT_IN

_CONSTANTS = {"pi", "e", "inf", "nan"}
_POSITIONAL = {"where": 3, "clip": 3, "round": 2, "isin": 2, "sinc": 1, "digitize": 2}
_KEYWORDS = {"a_min", "a_max", "min", "max", "decimals", "invert", "bins", "right"}
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
_LOGIC = (ast.BitAnd, ast.BitOr)
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE)


def require_allowed(expression: Expression, namespace: Mapping[str, Any]) -> None:
    if (node := first_forbidden(expression.tree, namespace)) is not None:
        part = Expression.of(node).name
        within = "" if part == expression.name else f" (in {expression.name})"
        raise ValueError(
            f"{part}{within} is not allowed in a saved formula, which may use only its columns, "
            "arithmetic, the built-in transforms, NumPy's elementwise functions, and functions "
            "passed by name when it is loaded. Move it into such a function, or into a column."
        )


def first_forbidden(node: ast.expr, namespace: Mapping[str, Any]) -> ast.expr | None:
    """The first part of the tree that is not on the list."""
    parts = _parts(node, namespace)
    if parts is None:
        return node
    return next(filter(None, (first_forbidden(part, namespace) for part in parts)), None)


def _parts(node: ast.expr, namespace: Mapping[str, Any]) -> list[ast.expr] | None:
    """What remains to check of an allowed node, or None for a forbidden one."""
    match node:
        case ast.Constant():
            return []
        case ast.Name(id=name):
            is_known = (name in BUILT_IN or name in namespace) and not name.startswith("__")
            is_module = name == "np" or isinstance(namespace.get(name), type(np))
            return [] if is_marked(node) or (is_known and not is_module) else None
        case ast.Attribute():
            return [] if _numpy_name(node, namespace) in _CONSTANTS else None
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return items
        case ast.UnaryOp(operand=operand):
            return [operand]
        case ast.BinOp(left, op, right) if isinstance(op, _ARITHMETIC + _LOGIC):
            return [left, right]
        case ast.Compare(left, ops, others) if all(isinstance(op, _COMPARISONS) for op in ops):
            return [left, *others]
        case ast.Call(function, args, keywords):
            options = {keyword.arg for keyword in keywords}
            parts = [*args, *(keyword.value for keyword in keywords)]
            if options & {None, "out"}:
                return None
            if isinstance(function, ast.Name) and not isinstance(
                BUILT_IN.get(function.id), np.ufunc
            ):
                return [function, *parts]
            bare = function.id if isinstance(function, ast.Name) else ""
            most = _positional(bare or _numpy_name(function, namespace))
            if not most:
                return [function]
            # One positional argument too many is NumPy's other way to spell out=.
            return parts if len(args) <= most and options <= _KEYWORDS else None
    return None


def _numpy_name(node: ast.expr, namespace: Mapping[str, Any]) -> str:
    match node:
        case ast.Attribute(ast.Name(id=module), name) if module == "np" or (
            namespace.get(module) is np and module not in BUILT_IN
        ):
            return name
    return ""


def _positional(name: str) -> int:
    """How many inputs an allowed NumPy function takes, and 0 for any other."""
    function = vars(np).get(name)
    if isinstance(function, np.ufunc) and function.signature is None:
        return function.nin
    return _POSITIONAL.get(name, 0)
