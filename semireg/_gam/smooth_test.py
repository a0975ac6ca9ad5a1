"""A test that a smooth term is zero.

The term's smoothest functions are made orthogonal, in order, to the rest of the model and to each
other. Under the null hypothesis the response's components along them are independent and normal.
The statistic is a weighted mean of their squares over the scale, with more weight on the smoother
ones. The weights are fixed in advance, so the term's own estimated smoothness does not bias it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize, stats

from semireg._gam.bases.functions import Plane
from semireg._gam.factor import gram_rows, penalized_triangle
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._gam.term import BasisTerm, Term
from semireg._utils.types import Floats, Ints

TESTED_PER_DIMENSION, MOST_TESTED = 10, 60  # functions of one term, or of one level of its by=


class WorkingProblem:
    """The working problem of a fit, with ``more`` terms beside its own. It takes one pass."""

    def __init__(self, posterior: Posterior, x: Floats, more: Sequence[Term]) -> None:
        self.posterior, own = posterior, posterior.layout
        self.layout = Layout([*own.terms, *more])
        self._system = ModelMatrix(self.layout, x).system(*posterior.working)
        self._fitted = self.positions(own.terms)

    def positions(self, terms: Sequence[Term]) -> Ints:
        places = (self.layout.places[term] for term in terms if term.size)
        return np.concatenate([np.zeros(0, np.intp), *(np.r_[place] for place in places)])

    def given_rest(self, columns: Ints, label: str) -> tuple[Floats, Floats, Floats]:
        """Of these columns, once the fit has lost the terms of ``label`` and its others adjust.

        They are the scores, their information, and the columns' own sums of squares.
        """
        one, factor = self.posterior, self.posterior.factor
        lost = np.zeros(one.layout.size, bool)
        for term, place in one.layout.places.items():
            lost[place] = term.label == label
        chosen = np.zeros((self.layout.size, len(columns) + 1))  # and last, the lost terms' fit
        chosen[columns, np.arange(len(columns))] = 1
        chosen[self._fitted[lost], -1] = one.coefficients[lost]
        products = self._system.times(chosen)
        across = products[self._fitted] * ~lost[:, None]
        white, own = factor.spread.T @ across, factor.own.whiten(across[: factor.own.size])
        if lost.any():
            axes = np.linalg.qr(factor.spread[lost].T)[0]
            white -= axes @ (axes.T @ white)
        left = products[columns] - white[:, :-1].T @ white - own[:, :-1].T @ own
        return self._system.right[columns] + left[:, -1], left[:, :-1], products[columns].diagonal()


def smooth_test(
    scores: WorkingProblem, parts: Sequence[BasisTerm], df: float, scale: float | None = None
) -> tuple[float, float]:
    """The statistic, which is about 1 if the term is zero, and its p-value.

    ``parts`` stand for the term, and must not depend on the labels. ``df`` is that of the
    ``scale``, which is by default the posterior's.
    """
    posterior, parts = scores.posterior, [part for part in parts if part.size]
    scale = posterior.scale if scale is None else scale
    if not (parts and scale > 0):
        return np.nan, np.nan
    planes = any(isinstance(part.basis, Plane) for part in parts)
    weights = np.concatenate([_weights(part, planes) for part in parts])
    tested = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    tested = tested[: max(1, posterior.count // 2)]
    found, information, squares = scores.given_rest(scores.positions(parts)[tested], parts[0].label)
    # The floor keeps a function that the labels cannot see from taking up a component.
    floor = 1e-9 * posterior.unit * posterior.count
    triangle = penalized_triangle(gram_rows(information, squares), np.full((1, len(tested)), floor))
    if not (seen := triangle.diagonal() ** 2 > 100 * floor).any():
        return np.nan, np.nan
    components = linalg.solve_triangular(triangle, found, "T")
    shares = weights[tested][seen] / weights[tested][seen].sum()
    statistic = float(shares @ components[seen] ** 2 / scale)
    return statistic, exceeds(shares, statistic, df)


def _weights(part: BasisTerm, after_plane: bool) -> Floats:
    if isinstance(part.basis, Plane):
        return np.ones(part.size)
    dimensions, rank = part.chart.matrix.shape[1], np.arange(part.size)
    tested = rank < min(TESTED_PER_DIMENSION * dimensions, MOST_TESTED)
    return tested / (1 + after_plane + rank / dimensions)


def exceeds(shares: Floats, statistic: float, df: float, is_within: bool = False) -> float:
    """The chance that sum(shares chi2_1) over chi2_df / df exceeds ``statistic``.

    With ``is_within`` the numerator's chi-squares are among those of the denominator.
    It is Barndorff-Nielsen's saddlepoint approximation, which stays accurate far into the tail.
    """
    if not 1e-8 < statistic < 1e100:
        return float(statistic < 1)
    df = min(df, 1e6)
    statistic = statistic if abs(statistic - 1) > 1e-3 else 1.001  # the formula is 0/0 at 1
    weights, counts = np.r_[shares, -statistic / df], np.r_[np.ones(len(shares)), df]
    if is_within and df < 1e6:
        shares = np.sort(shares[shares > 1e-9 * shares.max()])[::-1][: int(np.ceil(df)) - 1]
        weights, counts = (
            np.r_[shares, 0] - statistic / df,
            np.r_[np.ones(len(shares)), df - len(shares)],
        )
        if weights.max() <= 0:
            return 0.0
    ends = (1 - 1e-12) / (2 * np.array([weights.min(), weights.max()]))
    point = optimize.brentq(lambda t: counts @ (weights / (1 - 2 * t * weights)), *ends)
    rest = 1 - 2 * point * weights
    root = np.sign(point) * np.sqrt(counts @ np.log1p(-2 * point * weights))
    slope = point * np.sqrt(2 * counts @ (weights / rest) ** 2)
    return float(stats.norm.sf(root + np.log(slope / root) / root))
