"""A score test that a smooth term is zero.

The term's smoothest functions are made orthogonal, in order, to the rest of the model and to each
other. Under the null hypothesis the response's components along them are independent and normal.
The statistic is a weighted mean of their squares over the scale, with more weight on the smoother
ones. The weights are fixed in advance, so the term's own estimated smoothness does not bias it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats

from semireg._gam.bases.functions import Plane
from semireg._gam.factor import gram_rows, penalized_triangle
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._gam.robust import GroupedProblem
from semireg._gam.term import BasisTerm, Term
from semireg._utils.types import Floats, Ints

TESTED_PER_DIMENSION = 10  # functions of one term, or of one level of its by=
MOST_TESTED = 60
UNSEEN = 1e-7  # of the labels' total weight; a function with less information is not tested
LARGE_DF = 1e6  # stands for infinite df


class Scores(NamedTuple):
    """The scores of some columns, once the rest of the model has adjusted to them."""

    values: Floats
    information: Floats  # their covariance, in units of the scale
    squares: Floats  # the columns' own weighted sums of squares, which set what is rounding


class WorkingProblem:
    """The weighted least-squares problem of a fit, with ``more`` terms beside its own."""

    def __init__(self, posterior: Posterior, x: Floats, more: Sequence[Term]) -> None:
        self.posterior = posterior
        self.layout = Layout([*posterior.layout.terms, *more])
        self.matrix = ModelMatrix(self.layout, x)
        self._system = self.matrix.system(*posterior.working)
        self._fitted = self.positions(posterior.layout.terms)

    def positions(self, terms: Sequence[Term]) -> Ints:
        """List the columns of these terms."""
        places = (self.layout.slices[term] for term in terms if term.size)
        return np.concatenate([np.zeros(0, np.intp), *(np.r_[place] for place in places)])

    def scores(self, columns: Ints, label: str) -> Scores:
        """Compute the scores of ``columns`` in the fit that lacks the terms of ``label``."""
        posterior = self.posterior
        factor = posterior.factor
        is_dropped = np.zeros(posterior.layout.size, bool)
        for term, place in posterior.layout.slices.items():
            is_dropped[place] = term.label == label
        # One vector selects each column, and the last holds the fit of the dropped terms.
        vectors = np.zeros((self.layout.size, len(columns) + 1))
        vectors[columns, np.arange(len(columns))] = 1
        vectors[self._fitted[is_dropped], -1] = posterior.coefficients[is_dropped]
        products = self._system.times(vectors)
        with_rest = products[self._fitted] * ~is_dropped[:, None]
        dense = factor.inverse_root.T @ with_rest
        eliminated = factor.eliminated.whiten(with_rest[: factor.eliminated.size])
        if is_dropped.any():
            axes = np.linalg.qr(factor.inverse_root[is_dropped].T)[0]
            dense -= axes @ (axes.T @ dense)
        left = products[columns] - dense[:, :-1].T @ dense - eliminated[:, :-1].T @ eliminated
        values = self._system.right[columns] + left[:, -1]
        return Scores(values, left[:, :-1], products[columns].diagonal())

    def residualized(self, vectors: Floats) -> Floats:
        """Subtract from some coefficient vectors the fit's own best approximation to them."""
        products = self._system.times(vectors)[self._fitted]
        result = vectors.copy()
        result[self._fitted] -= self.posterior.factor.solve(products)
        return result


class Components(NamedTuple):
    """The combinations of a term's columns that are tested, which have independent scores."""

    vectors: Floats  # of coefficients, as columns
    scores: Floats  # whose variance is the scale
    shares: Floats  # of the statistic


def smooth_test(
    problem: WorkingProblem, parts: Sequence[BasisTerm], df: float, scale: float | None = None
) -> tuple[float, float]:
    """Compute the statistic, which is about 1 if the term is zero, and its p-value.

    ``parts`` stand for the term, and must not depend on the labels. ``df`` is that of the
    ``scale``, which is by default the posterior's.
    """
    scale = problem.posterior.scale if scale is None else scale
    components = _components(problem, parts)
    if not (components and scale > 0):
        return np.nan, np.nan
    statistic = float(components.shares @ components.scores**2 / scale)
    return statistic, ratio_tail(components.shares, statistic, df)


def robust_smooth_test(
    null: Posterior, x: Floats, parts: Sequence[BasisTerm], groups: Ints | None
) -> tuple[float, float]:
    """Test ``parts``, which the ``null`` fit lacks, whatever the dependence within the groups.

    The scores are a sum of one vector for each group, and under the null hypothesis each vector is
    as likely as its negative. The statistic is compared with a shifted chi-square that has the
    three cumulants of its distribution over those signs.
    """
    problem = WorkingProblem(null, x, parts)
    components = _components(problem, parts)
    if not (components and null.scale > 0):
        return np.nan, np.nan
    vectors = problem.residualized(components.vectors) * np.sqrt(components.shares)
    grouped = GroupedProblem(null, ModelMatrix(null.layout, x), groups)
    from_prior = np.diag(components.shares)  # in the end, the variance that no group's rows carry
    by_group = []
    for directions in grouped.directions():
        columns = grouped.times(directions.rows, vectors, problem.matrix)
        corrections = grouped.corrected(directions, 0.5) - grouped.corrected(directions, 0)
        residuals = grouped.residuals[directions.rows]
        residuals = residuals + np.einsum("gk,gkm->gm", corrections, directions.on_rows)
        by_group.append(np.einsum("gm,gmj->gj", residuals, columns) / np.sqrt(null.scale))
        from_prior -= np.tensordot(columns, columns, ((0, 1), (0, 1)))
    scores = np.vstack(by_group)
    covariance = scores.T @ scores + from_prior
    squares = (scores**2).sum(axis=1)
    total = float(components.shares @ components.scores**2 / null.scale)

    # A group's own square is the same for either sign, so it adds only to the mean.
    mean = np.trace(covariance)
    variance = 2 * (np.sum(covariance**2) - squares @ squares)
    if not variance > 1e-12 * mean**2:
        return np.nan, np.nan
    forms = np.einsum("gj,gj->g", scores @ covariance, scores)
    cubes = np.sum(covariance @ covariance * covariance)
    third = 8 * (cubes - 3 * squares @ forms + 2 * np.sum(squares**3))
    skewness = max(third / variance**1.5, 1e-3)
    p_value = stats.pearson3.sf(total, skewness, mean, np.sqrt(variance))
    return float(total / mean), float(p_value)


def _components(problem: WorkingProblem, parts: Sequence[BasisTerm]) -> Components | None:
    """Make the functions that are tested orthogonal, unless the labels can see none of them."""
    posterior = problem.posterior
    parts = [part for part in parts if part.size]
    if not parts:
        return None
    has_plane = any(isinstance(part.basis, Plane) for part in parts)
    weights = np.concatenate([_weights(part, has_plane) for part in parts])
    count = min(int(np.count_nonzero(weights)), max(1, posterior.count // 2))
    tested = np.argsort(-weights, kind="stable")[:count]
    columns = problem.positions(parts)[tested]
    scores = problem.scores(columns, parts[0].label)
    # A small ridge keeps a function that the labels cannot see from taking up a component.
    least = UNSEEN * posterior.unit * posterior.count
    ridge = np.full((1, count), least / 100)
    triangle = penalized_triangle(gram_rows(scores.information, scores.squares), ridge)
    is_seen = triangle.diagonal() ** 2 > least
    if not is_seen.any():
        return None
    vectors = np.zeros((problem.layout.size, np.count_nonzero(is_seen)))
    vectors[columns] = linalg.solve_triangular(triangle, np.eye(count)[:, is_seen])
    shares = weights[tested][is_seen]
    return Components(vectors, scores.values @ vectors[columns], shares / shares.sum())


def _weights(part: BasisTerm, after_plane: bool) -> Floats:
    """Weigh a plane's functions by 1, and the others by the inverse of their rank."""
    if isinstance(part.basis, Plane):
        return np.ones(part.size)
    dimensions = part.coordinates.matrix.shape[1]
    rank = np.arange(part.size)
    is_tested = rank < min(TESTED_PER_DIMENSION * dimensions, MOST_TESTED)
    return is_tested / (1 + after_plane + rank / dimensions)


def ratio_tail(shares: Floats, statistic: float, df: float, is_within: bool = False) -> float:
    """Compute the chance that sum(shares chi2_1) over chi2_df / df exceeds ``statistic``.

    With ``is_within`` the numerator's chi-squares are among those of the denominator.
    It is Barndorff-Nielsen's saddlepoint approximation, which stays accurate far into the tail.
    """
    if not 1e-8 < statistic < 1e100:
        return float(statistic < 1)
    if abs(statistic - 1) <= 1e-3:  # the formula is 0/0 at 1
        statistic = 1.001
    df = min(df, LARGE_DF)
    # The event is that a sum of chi-squares, with these weights and these df, is positive.
    if is_within and df < LARGE_DF:
        shares = np.sort(shares[shares > 1e-9 * shares.max()])[::-1][: int(np.ceil(df)) - 1]
        weights = np.r_[shares, 0] - statistic / df
        counts = np.r_[np.ones(len(shares)), df - len(shares)]
    else:
        weights = np.r_[shares, -statistic / df]
        counts = np.r_[np.ones(len(shares)), df]
    if weights.max() <= 0:
        return 0.0
    poles = (1 - 1e-12) / (2 * np.array([weights.min(), weights.max()]))
    saddle = optimize.brentq(lambda t: counts @ (weights / (1 - 2 * t * weights)), *poles)
    signed_root = np.sign(saddle) * np.sqrt(counts @ np.log1p(-2 * saddle * weights))
    standardized = saddle * np.sqrt(2 * counts @ (weights / (1 - 2 * saddle * weights)) ** 2)
    return float(stats.norm.sf(signed_root + np.log(standardized / signed_root) / signed_root))
