"""Fits that minimise lam f'Rf + (f - y)'C(f - y) over the distinct rows, for some matrix R.

C holds the labels' weights and is 0 on unlabeled rows, and y is centred on its weighted mean.
Eliminating the unlabeled rows leaves S, the Schur complement of R on the labeled ones. There
y - f = lam Q y with Q = (C + lam S)^-1 S, and Q also gives the leave-one-out residuals. At
lam = 0 the labels are held fixed, and the other rows minimise f'Rf.
"""

from abc import abstractmethod
from functools import cached_property, partial

import numpy as np
from scipy import linalg

from semireg._core.fit import SurfaceValues
from semireg._papers.affinity import Affinity
from semireg._papers.smoother import LeaveOneOut, Smoother, Surface, pooling
from semireg._papers.space import Graph, Space
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats, Ints

NODES = 3000
ANCHOR = 1e-14  # each unlabeled node's tie to its fallback, relative to its diagonal entry
ALONE = 1e-11  # a label with less of its diagonal entry left in S hears no other label


def field_graph(space: Space) -> Graph:
    """Every labeled row, and the others up to a limit. Refuses a graph too large to solve."""
    labeled = len(space.sites)
    graph = space.graph(max(NODES, -(-3 * labeled // 2)))
    require_memory(
        4 * len(graph.mass) ** 2 + 5 * labeled**2,
        f"A graph over {len(graph.mass):,} distinct rows",
        "Use fewer labels, or llsr, which takes any number.",
    )
    return graph


class _Elimination:
    """R with its unlabeled nodes eliminated, which leaves Q on the labeled ones."""

    def __init__(
        self, penalty: Floats, known: Ints, free: Ints, precision: Floats, lam: float
    ) -> None:
        diagonal = penalty.diagonal()
        isolated = diagonal[free] < 1e-200
        self._scale = 1 / np.sqrt(np.where(isolated, 1, diagonal[free]))[:, None]
        self._anchor = np.where(isolated, 1, ANCHOR * (1 + len(penalty) / 100))[:, None]
        block = penalty[np.ix_(free, free)]
        block *= self._scale
        block *= self._scale.T
        block[np.diag_indices(len(free))] += self._anchor[:, 0]
        self._root = linalg.cholesky(block.T, lower=True, overwrite_a=True, check_finite=False)
        self._coupling = self._solve(self._scale * penalty[np.ix_(free, known)])
        schur = penalty[np.ix_(known, known)] - self._coupling.T @ self._coupling
        self.q = linalg.solve(np.diag(precision) + lam * schur, schur) if lam else schur
        if not lam:
            self.q /= precision[:, None]
        own = diagonal[known]
        self.alone = self.q.diagonal() * (precision + lam * own) <= ALONE * own

    def _solve(self, right: Floats, trans: str = "N") -> Floats:
        if not len(right):
            return right
        return linalg.solve_triangular(self._root, right, trans, lower=True, check_finite=False)

    def spread(self, known: Floats, fallback: Floats | float) -> Floats:
        """The unlabeled nodes' values, given the labeled nodes' values."""
        right = self._solve(self._anchor * fallback / self._scale) - self._coupling @ known
        return self._scale * self._solve(right, "T")


class FieldSmoother(Smoother):
    """The minimiser for ``penalty``, which is R.

    Nodes with different numbers in ``groups`` have no bearing on each other. A node that no label
    reaches takes its nearest label's value.
    """

    exact_loo, has_slopes, can_miss = True, False, True
    large = ("_solved", "_spectrum")

    def __init__(
        self, space: Space, affinity: Affinity, lam: float, groups: Ints | None = None
    ) -> None:
        super().__init__(space)
        graph, sites, n = affinity.graph, self.sample.label_sites, len(affinity.nodes)
        self.affinity, self.lam, self.landmarks = affinity, lam, n if graph.sampled else None
        self.floats_per_point, self.floats_per_column = 4 * n, n
        self._precision, self._pool = pooling(sites.of_row, self.sample.weights, len(sites.first))
        self._known = known = graph.of_label[sites.first]
        self._free = free = np.setdiff1d(np.arange(n), known)
        self._nearest_site = space.nearest_site(affinity.nodes)
        groups = np.zeros(n, int) if groups is None else groups
        company = np.bincount(groups[known], minlength=n)[groups]
        self._alone = (company[known] == 1) | self._solved.alone
        self._unreached = company == 0
        self._unreached[free] |= self._solved.spread(np.zeros((len(known), 1)), 1.0)[:, 0] > 0.01

    @abstractmethod
    def penalty(self) -> Floats:
        """The matrix R."""

    @abstractmethod
    def extension(self, points: Floats) -> tuple[Floats, Bools]:
        """Each node's weight in the value at new points, and the points that no node reaches."""

    @cached_property
    def _solved(self) -> _Elimination:
        return _Elimination(self.penalty(), self._known, self._free, self._precision, self.lam)

    def bind(self, y: Floats) -> Surface:
        mean = self.sample.weights @ y / len(y)
        y = self._pool @ y - mean
        f = self._nearest_site @ y
        f[self._known] = y - self.lam * (self._solved.q @ y)
        spread = self._solved.spread(f[self._known], f[self._free])
        f[self._free] = np.where(self._unreached[self._free, None], f[self._free], spread)
        return partial(self._evaluate, f, y, mean)

    def _evaluate(
        self, f: Floats, y: Floats, mean: Floats, points: Floats, slopes: bool
    ) -> SurfaceValues:
        node, on_node = self.affinity.nearest(points)
        values, unreached = f[node], self._unreached[node]
        if len(new := np.delete(np.arange(len(points)), on_node)):
            weights, lost = self.extension(points[new])
            values[new] = weights @ f
            unreached[new] = lost | self.affinity.among(points[new], self._unreached)
            if len(cut_off := new[unreached[new]]):
                values[cut_off] = self.space.nearest_site(points[cut_off]) @ y
        return SurfaceValues(mean + values, unreached)

    def leverage(self, labels: Ints) -> Floats:
        site, weights = self.sample.label_sites.of_row[labels], self.sample.weights
        own = (1 - self.lam * self._solved.q[site, site]) / self._precision[site]
        through_mean = self.lam * self._solved.q.sum(axis=1)[site] / len(weights)
        return weights[labels] * (own + through_mean)

    def leverage_is_exact(self) -> bool:
        return True

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        root = np.sqrt(self._precision)
        values, vectors = np.linalg.eigh(root[:, None] * self._solved.q / root)
        return values, vectors

    def _rows(self, site: Ints, lam: Floats) -> Floats:
        """Rows of Q, each at its own ``lam``."""
        if np.allclose(lam, self.lam, rtol=1e-13, atol=0):
            return self._solved.q[site]
        (values, vectors), root = self._spectrum, np.sqrt(self._precision)
        rows = (self._solved.q[site] / root) @ vectors / (1 + np.outer(lam - self.lam, values))
        return rows @ vectors.T * root

    def leave_one_out(self, labels: Ints) -> LeaveOneOut:
        """Without a label, the others' mean moves, and their weights are rescaled to mean 1."""
        sample, sites = self.sample, self.sample.label_sites
        y, weights, site = sample.response[labels], sample.weights[labels], sites.of_row[labels]
        means, rest = self._pool @ sample.response, len(sample.y) - weights
        mean = (sample.weights @ sample.response - weights * y) / rest
        lam = self.lam * rest / (len(sample.y) - 1)
        rows = self._rows(site, lam)
        misfit, own = rows @ means - mean * rows.sum(axis=1), rows[np.arange(len(site)), site]
        single, share = sites.counts[site] == 1, weights / self._precision[site]
        alone = single & self._alone[site]
        residuals = np.where(single, misfit, y - means[site] + lam * misfit)
        residuals /= np.where(alone, 1, np.where(single, own, 1 - share + share * lam * own))
        if alone.any():
            residuals[alone] = self.fallback_residuals(labels[alone])
        return LeaveOneOut(residuals, self.leverage(labels))
