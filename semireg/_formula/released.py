"""A formula in a file of format 1 or 2, read as the release that saved it read it.

Those releases kept the intercept, summed a list of responses, gave ``%%`` Python's precedence, and
took any option of ``scale`` or ``standardize`` for a switch. Only the loader uses this.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from semireg._formula.parser import parse_formula
from semireg._formula.syntax import split, tokenize
from semireg._formula.transforms import BUILT_IN, Standardize


class _Standardize(Standardize):
    def memorize_chunk(self, x: Any, center: Any = 1, rescale: Any = 1, ddof: int = 0) -> None:
        super().memorize_chunk(x, bool(center), bool(rescale), ddof)


class _Scale(_Standardize):
    def memorize_chunk(self, x: Any, center: Any = 1, scale: Any = 1, ddof: int = 1) -> None:
        super().memorize_chunk(x, center, scale, ddof)


LEARNERS = {"scale": _Scale, "standardize": _Standardize}
PLAIN_CALLS = {"te": BUILT_IN["te"]}  # it was always patsy's product, and never a smooth


def respelt(formula: str, header: Sequence[str], namespace: Mapping[str, Any]) -> str:
    """The formula that now means what this one meant."""
    tokens = ["%" if token == "%%" else token for token in tokenize(formula)]
    count = len(split(tokens, "~")[0])
    left, right = " ".join(tokens[:count]), " ".join(tokens[count:])
    try:
        parse_formula(f"{left} ~ 1", header, namespace=namespace)
    except ValueError:
        left = f"I({left})"
    return f"{left} {right} + 1"
