"""Small summaries of a fit's rows, which stand in for them in a fit that is saved without data."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Cases = Callable[[Any], Iterable[tuple]]
_DIGESTS: dict[str, tuple[Callable[..., Any], Cases]] = {}


def digest(name: str, cases: Cases = lambda fit: [()]) -> Callable[[F], F]:
    """For a function of a fit, whose value is kept with the fit and saved under ``name``.

    The value is made of plain values, arrays and records. It must hold no label, and must not
    grow with the rows. ``cases`` lists the further arguments for which a penalized fit needs it.
    """

    def register(build: Any) -> Any:
        @wraps(build)
        def kept(fit: Any, *arguments: Any) -> Any:
            if (key := (name, *arguments)) not in fit.digests:
                fit.digests[key] = build(fit, *arguments)
            return fit.digests[key]

        _DIGESTS[name] = kept, cases
        return kept

    return register


def all_digests(fit: Any) -> dict[tuple, Any]:
    entries = _DIGESTS.items()
    return {(name, *own): kept(fit, *own) for name, (kept, cases) in entries for own in cases(fit)}
