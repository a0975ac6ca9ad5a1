"""Work that may fail for one method without stopping the others."""

from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple


class Attempt(NamedTuple):
    value: Any
    seconds: float
    failure: str = ""  # the reason, where there is no value


def attempt(work: Callable[..., Any], *arguments: Any) -> Attempt:
    """Only the text of an error is kept, since its traceback would hold on to large arrays."""
    start = perf_counter()
    try:
        return Attempt(work(*arguments), perf_counter() - start)
    except Exception as error:
        reason = " ".join(str(error).split())
        if not (reason and isinstance(error, ValueError)):
            reason = f"{type(error).__name__}: {reason}".rstrip(": ")
        return Attempt(None, float("nan"), reason)
