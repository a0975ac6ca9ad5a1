"""Regression when labels are scarce."""

from semireg._exceptions import ConvergenceWarning, SemiregWarning, SizeLimitError

__all__ = ["ConvergenceWarning", "SemiregWarning", "SizeLimitError"]
