"""The correlation functions of the package's Gaussian processes, each with a length of 1.

Each takes squared distances. It returns the correlations, and -2 times their derivatives by the
squared distance, which a search for the lengths needs.
"""

from collections.abc import Callable

import numpy as np

from semireg._utils.types import Floats

Correlation = Callable[[Floats], tuple[Floats, Floats]]


def gaussian_kernel(squares: Floats) -> tuple[Floats, Floats]:
    """Compute the squared-exponential correlation, exp(-d² / 2)."""
    correlation = np.minimum(squares, 100)  # subnormal products are slow
    correlation *= -0.5
    np.exp(correlation, out=correlation)
    return correlation, correlation


def matern_kernel(squares: Floats) -> tuple[Floats, Floats]:
    """Compute the Matérn 5/2 correlation, (1 + r + r² / 3) exp(-r) with r = √5 d."""
    r = np.sqrt(5 * squares)
    decay = np.exp(-r)
    return (1 + r + r * r / 3) * decay, 5 / 3 * (1 + r) * decay
