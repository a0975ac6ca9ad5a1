"""Small summaries of a fit's rows, which stand in for them in a fit that is saved without data."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Cases = Callable[[Any], Iterable[tuple]]
_REGISTERED: dict[str, tuple[Callable[..., Any], Cases]] = {}


def row_summary(name: str, cases: Cases = lambda fit: [()]) -> Callable[[F], F]:
    """Mark a function of a fit whose value is kept with the fit, and saved under ``name``.

    The value is made of plain values, arrays and records. It must hold no label, and must not
    grow with the rows. ``cases`` lists the further arguments for which a penalized fit needs it.
    """

    def register(build: Any) -> Any:
        @wraps(build)
        def kept(fit: Any, *arguments: Any) -> Any:
            key = (name, *arguments)
            if key not in fit.row_summaries:
                fit.row_summaries[key] = build(fit, *arguments)
            return fit.row_summaries[key]

        _REGISTERED[name] = kept, cases
        return kept

    return register


def all_row_summaries(fit: Any) -> dict[tuple, Any]:
    return {
        (name, *arguments): summary(fit, *arguments)
        for name, (summary, cases) in _REGISTERED.items()
        for arguments in cases(fit)
    }
