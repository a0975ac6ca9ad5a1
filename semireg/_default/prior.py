"""The prior of the default's variances and lengths.

The response and the columns are standardized. The function is a sum of independent parts: a line
and a curve in each of the d terms, lines in their principal axes, and one surface in them all. The
log of each part's variance, and of each term's inverse squared length in the surface, is

    center + sd * u + s * (loadings @ v).

Here u is a standard normal that all parts of one kind share, so the labels can say that curves in
general are small. Each term has four standard normals v of its own: its relevance, which all its
parts follow, and one each for its curve's size, its curve's detail and its length. So a term that
matters in one part probably matters in the others. The lognormal s says how unequal the terms are.

The constants were set on `benchmarks/many.py`.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from semireg._utils.types import Floats

INEQUALITY_MEAN = 0.2  # of log s
INEQUALITY_SD = 0.5
MOST_INEQUALITY = 4.0  # in those SDs; a larger s would make the search unstable
NORMALS_PER_TERM = 4
LARGEST_LOG = 40.0  # keeps every variance finite


class LogPrior(NamedTuple):
    """The prior of the log variances of one kind of part, in the notation of the module.

    The d terms share the variance that ``center`` gives, so each one's centre is log d lower.
    """

    center: float
    sd: float
    loadings: tuple[float, ...] = (0, 0, 0, 0)


PRIOR = {
    "noise": LogPrior(-2.0, 2.5),
    "line": LogPrior(-1.5, 2.0, (1, 0, 0, 0)),
    "raw line": LogPrior(-2.5, 2.5, (1, 0, 0, 0)),  # in a logged column, as it was before
    "whitened": LogPrior(-2.0, 3.0),  # lines in the principal axes
    "curve": LogPrior(-2.5, 2.0, (0.9, 0.9, 0, 0)),
    "detail": LogPrior(0.0, 3.5, (0, 0, 2.5, 0)),  # is added to the log variance of its curve
    "surface": LogPrior(-1.0, 2.0),
    "rate": LogPrior(-1.0, 1.5, (0.8, 0, 0, 1)),  # one over a term's squared length in the surface
    "size": LogPrior(1.0, 2.5),  # of the functions on a graph of the rows
    "roughness": LogPrior(-6.0, 4.0),  # of those functions
    "group": LogPrior(-1.0, 2.5),  # an effect that the labels of one group share
    "other": LogPrior(0.0, 1.0),  # a multiple of a first estimate of the formula's other terms
    "diffusion": LogPrior(-2.0, 2.0, (1, 0, 0, 0)),  # along the neighbour graph of a block
}


class Part(NamedTuple):
    """What one variance or rate belongs to: a kind in `PRIOR`, and perhaps a term."""

    kind: str
    term: int | None = None


class Hierarchy(NamedTuple):
    """The prior in matrices: the logs are ``center + (shared + s * by_term) @ normals``.

    The first of the normals sets s. Then come the u of each kind, and the v of each term.
    """

    center: Floats
    shared: Floats
    by_term: Floats

    def at(self, normals: Floats) -> tuple[Floats, Floats]:
        """Compute the logs at these normals, and their derivatives by the normals."""
        inequality = np.exp(INEQUALITY_MEAN + INEQUALITY_SD * min(normals[0], MOST_INEQUALITY))
        by_term = inequality * self.by_term
        jacobian = self.shared + by_term
        logs = np.clip(self.center + jacobian @ normals, -LARGEST_LOG, LARGEST_LOG)
        if normals[0] < MOST_INEQUALITY:
            jacobian[:, 0] = INEQUALITY_SD * (by_term @ normals)
        return logs, jacobian


def hierarchy(parts: Sequence[Part], terms: int) -> Hierarchy:
    """Write out `PRIOR` for these parts. A curve's detail must come next after its size."""
    first_of_terms = 1 + len(PRIOR)
    shape = (len(parts), first_of_terms + NORMALS_PER_TERM * terms)
    prior = Hierarchy(np.zeros(len(parts)), np.zeros(shape), np.zeros(shape))
    for row, (kind, term) in enumerate(parts):
        prior.center[row] = PRIOR[kind].center
        prior.shared[row, 1 + list(PRIOR).index(kind)] = PRIOR[kind].sd
        if term is not None:
            start = first_of_terms + NORMALS_PER_TERM * term
            prior.by_term[row, start : start + NORMALS_PER_TERM] = PRIOR[kind].loadings
        if kind == "detail":
            for matrix in prior:
                matrix[row] += matrix[row - 1]
        elif term is not None:
            prior.center[row] -= np.log(terms)
    return prior


@cache
def fixed_draws(pairs: int, size: int) -> Floats:
    """Give rows of ``size`` standard normals, in antithetic pairs and the same at every call.

    As in a Latin hypercube, each column holds evenly spaced quantiles. They are scaled to SD 1.
    """
    quantiles = special.ndtri((np.arange(pairs) + pairs + 0.5) / (2 * pairs))
    uniform = np.random.default_rng(0).random((size, 2, pairs))
    half = (quantiles[uniform[:, 0].argsort()] * np.sign(uniform[:, 1] - 0.5)).T
    return np.vstack([half, -half]) / np.sqrt(np.mean(quantiles**2))
