"""The package's own warnings and errors. Other bad input raises ValueError or TypeError."""


class SemiregWarning(UserWarning):
    """Base class of every warning that semireg gives."""


class ConvergenceWarning(SemiregWarning):
    """An iterative solver stopped before it reached its tolerance."""


class SizeLimitError(MemoryError, ValueError):
    """A request was refused before it allocated. The message gives the size and the remedy."""


class UnavailableError(ValueError):
    """The fitted method has no such quantity. The message says why, and what to use instead."""
