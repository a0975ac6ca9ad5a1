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
    node = first_forbidden(expression.tree, namespace)
    if node is not None:
        part = Expression.of(node).name
        within = "" if part == expression.name else f" (in {expression.name})"
        raise ValueError(
            f"{part}{within} is not allowed in a saved formula, which may use only its columns, "
            "arithmetic, the built-in transforms, NumPy's elementwise functions, and functions "
            "passed by name when it is loaded. Move it into such a function, or into a column."
        )


def first_forbidden(node: ast.expr, namespace: Mapping[str, Any]) -> ast.expr | None:
    """Find the first part of a tree that is not on the list."""
    parts = _parts(node, namespace)
    if parts is None:
        return node
    return next(filter(None, (first_forbidden(part, namespace) for part in parts)), None)


def _parts(node: ast.expr, namespace: Mapping[str, Any]) -> list[ast.expr] | None:
    """List what remains to check of an allowed node, or return None for a forbidden one."""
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
        case ast.Call():
            return _call_parts(node, namespace)
    return None


def _call_parts(call: ast.Call, namespace: Mapping[str, Any]) -> list[ast.expr] | None:
    """Do what `_parts` does, for a call. NumPy's functions must not be given ``out=``."""
    options = {keyword.arg for keyword in call.keywords}
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    if options & {None, "out"}:
        return None
    name = call.func.id if isinstance(call.func, ast.Name) else ""
    if name and not isinstance(BUILT_IN.get(name), np.ufunc):
        return [call.func, *arguments]
    most = _positional(name or _numpy_name(call.func, namespace))
    if not most:
        return [call.func]
    # One positional argument too many is NumPy's other way to spell out=.
    return arguments if len(call.args) <= most and options <= _KEYWORDS else None


def _numpy_name(node: ast.expr, namespace: Mapping[str, Any]) -> str:
    match node:
        case ast.Attribute(ast.Name(id=module), name) if module == "np" or (
            namespace.get(module) is np and module not in BUILT_IN
        ):
            return name
    return ""


def _positional(name: str) -> int:
    """Count the inputs that an allowed NumPy function takes. Any other function gets 0."""
    function = vars(np).get(name)
    if isinstance(function, np.ufunc) and function.signature is None:
        return function.nin
    return _POSITIONAL.get(name, 0)
