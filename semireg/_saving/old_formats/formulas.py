"""A formula in a file of format 1 or 2, read as the release that saved it read it.

Those releases kept the intercept, summed a list of responses, gave ``%%`` Python's precedence, and
took any option of ``scale`` or ``standardize`` for a switch. Their ``te`` was patsy's product.
"""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from semireg._formula.frame import ModelFrame, learn_frame
from semireg._formula.parser import parse_formula
from semireg._formula.reading import Reading
from semireg._formula.safety import require_allowed
from semireg._formula.syntax import split, tokenize
from semireg._formula.tables import header_of
from semireg._formula.transforms import BUILT_IN


def released_frame(formula: str, table: pd.DataFrame, reading: Reading) -> ModelFrame:
    """Learn the design again from the saved table. The formula must pass the allow-list."""
    header = header_of(table)
    namespace = reading.names
    with_product = replace(reading, namespace={"te": BUILT_IN["te"], **namespace})
    parsed = with_product.parse(respelt(formula, header, namespace), header)
    for expression in parsed.expressions:
        require_allowed(expression, namespace)
        for node in list(ast.walk(expression.tree)):
            match node:
                case ast.Call(ast.Name("scale" | "standardize" as name)) if name not in namespace:
                    _with_switches(node, ddof=int(name == "scale"))
    return learn_frame(formula, parsed, table, replace(reading, screen=False))


def respelt(formula: str, header: Sequence[str], namespace: Mapping[str, Any]) -> str:
    """Write the formula that means today what this one meant."""
    tokens = ["%" if token == "%%" else token for token in tokenize(formula)]
    count = len(split(tokens, "~")[0])
    left = " ".join(tokens[:count])
    right = " ".join(tokens[count:])
    try:
        parse_formula(f"{left} ~ 1", header, namespace=namespace)
    except ValueError:
        left = f"I({left})"
    return f"{left} {right} + 1"


def _with_switches(call: ast.Call, ddof: int) -> None:
    """Rewrite a call of ``scale`` or ``standardize`` in place. Its term keeps its name."""
    given = dict(zip(["x", "center", "rescale", "ddof"], call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    on = ast.Constant(1)
    options = given.get("center", on), given.get("rescale", given.get("scale", on))
    switches = [ast.Compare(option, [ast.NotEq()], [ast.Constant(0)]) for option in options]
    call.args = [given["x"], *switches, given.get("ddof", ast.Constant(ddof))]
    call.func = ast.Name("standardize", ast.Load())
    call.keywords = []
