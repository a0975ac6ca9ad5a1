"""The package's own warnings and errors. Other bad input raises ValueError or TypeError."""

import inspect
import warnings


class SemiregWarning(UserWarning):
    """Base class of every warning that semireg gives."""


class ConvergenceWarning(SemiregWarning):
    """An iterative solver stopped before it reached its tolerance."""


class SizeLimitError(MemoryError, ValueError):
    """A request was refused before it allocated. The message gives the size and the remedy."""


class UnavailableError(ValueError):
    """The fitted method has no such quantity. The message says why, and what to use instead."""


def warn(message: str, category: type[Warning] = SemiregWarning) -> None:
    """Warn at the line of the user's code that called into the package."""
    frame = inspect.currentframe()
    level = 1
    inside = ("semireg", "functools", "joblib")
    while frame and frame.f_globals.get("__name__", "").startswith(inside):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
