"""The prior of the default's log variances and log length scales.

They are linear in independent standard normals, given how unequal the terms are. Each kind of
part has one normal that all its terms share. Each term has four of its own: its relevance, which
all its parts follow, and one each for its curve's size, its curve's detail and its length.
The response and the columns are standardized. The constants were set on `benchmarks/many.py`.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from semireg._utils.types import Floats

INEQUALITY, INEQUALITY_SD = 0.2, 0.5  # of log s, which multiplies the terms' own normals
OWN = 4  # normals for each term
WIDEST = 40.0  # of a log, which keeps every variance finite


class Belief(NamedTuple):
    """About the logs of one kind of part."""

    center: float  # for a term's own part, less the log of the number of terms
    sd: float  # of the normal that the kind shares
    own: tuple[float, ...] = (0, 0, 0, 0)  # times s, the loadings on the term's normals


BELIEFS = {
    "noise": Belief(-2.0, 2.5),
    "line": Belief(-1.5, 2.0, (1, 0, 0, 0)),
    "raw line": Belief(-2.5, 2.5, (1, 0, 0, 0)),
    "whitened": Belief(-2.0, 3.0),
    "curve": Belief(-2.5, 2.0, (0.9, 0.9, 0, 0)),
    "detail": Belief(0.0, 3.5, (0, 0, 2.5, 0)),  # beside the size of the same curve
    "surface": Belief(-1.0, 2.0),
    "rate": Belief(-1.0, 1.5, (0.8, 0, 0, 1)),  # one over a term's squared length in the surface
    "size": Belief(1.0, 2.5),  # of functions on a graph
    "roughness": Belief(-6.0, 4.0),
    "group": Belief(-1.0, 2.5),  # of an effect that the labels of one group share
    "other": Belief(0.0, 1.0),  # a multiple of the first estimate of the formula's other terms
}


class Role(NamedTuple):
    """What one log stands for. A curve's detail comes next after its size."""

    kind: str
    term: int | None = None


class Hierarchy(NamedTuple):
    """The logs are ``center + (shared + s * own) @ normals``. The first normal sets s."""

    center: Floats
    shared: Floats
    own: Floats

    def at(self, normals: Floats) -> tuple[Floats, Floats]:
        """The logs, and their derivatives by the normals."""
        own = np.exp(INEQUALITY + INEQUALITY_SD * min(normals[0], 4)) * self.own
        slopes = self.shared + own
        logs = np.clip(self.center + slopes @ normals, -WIDEST, WIDEST)
        slopes[:, 0] = INEQUALITY_SD * (normals[0] < 4) * own @ normals
        return logs, slopes


def hierarchy(roles: Sequence[Role], terms: int) -> Hierarchy:
    first = 1 + len(BELIEFS)
    prior = Hierarchy(np.zeros(len(roles)), *np.zeros((2, len(roles), first + OWN * terms)))
    for row, (kind, term) in enumerate(roles):
        center, sd, own = BELIEFS[kind]
        prior.center[row], prior.shared[row, 1 + list(BELIEFS).index(kind)] = center, sd
        if term is not None:
            prior.own[row, first + OWN * term :][:OWN] = own
        if kind == "detail":
            for part in prior:
                part[row] += part[row - 1]
        elif term is not None:
            prior.center[row] -= np.log(terms)
    return prior


@cache
def fixed_draws(pairs: int, size: int) -> Floats:
    """Rows of normals in opposite pairs. Each column has evenly spaced quantiles, with SD 1."""
    quantiles = special.ndtri((np.arange(pairs) + pairs + 0.5) / (2 * pairs))
    uniform = np.random.default_rng(0).random((size, 2, pairs))
    half = (quantiles[uniform[:, 0].argsort()] * np.sign(uniform[:, 1] - 0.5)).T
    return np.vstack([half, -half]) / np.sqrt(np.mean(quantiles**2))
