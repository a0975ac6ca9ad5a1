"""The LLSR objective with its slopes eliminated: the system A f = B y over the nodes.

Centre j has a height f_j and slopes b_j. With z = x_i - x_j and p = f_j + b_j'z, it adds

    sum_i W_ji [precision_i (y_i - p)^2 + coupling_i (f_i - p)^2] + penalty_j |b_j|^2

to the objective. b_j occurs nowhere else, so it is solved for from a d x d block, and what
remains is a positive semi-definite quadratic in f.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dgemm, dsyrk

from semireg._geometry.kernels import Patch
from semireg._geometry.planes import Moments, floats_per_centre
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats, Ints


def local_moments(
    points: Floats, patch: Patch, weights: Floats, ridge: float
) -> Iterator[tuple[slice, Moments]]:
    """The moments around each block of nodes, with a further weight on each point."""
    listed = None if patch.index is None else patch.index.shape[1]
    for part in blocks(len(patch.weights), floats_per_centre(len(points), listed, points.shape[1])):
        index = None if patch.index is None else patch.index[part]
        own = patch.weights[part] * replace(patch, index=index).take(weights)
        yield part, Moments(points, points[part], index, own, ridge)


def sum_of_planes(weights: Floats | sparse.sparray, planes: Floats, points: Floats) -> Floats:
    """At each point, the heights of ``System.planes`` summed by that point's row of weights."""
    summed = (weights @ planes.reshape(len(planes), -1))[: len(points)]
    summed = summed.reshape(len(points), *planes.shape[1:])
    return summed[:, 0] + (points[:, None] @ summed[:, 1:])[:, 0]


class LLSRSystem:
    """The linear system for the fitted values at the nodes.

    Parameters
    ----------
    points : (s, d) the n nodes, then any other labeled points
    patch : the weights W from the nodes to the points; the system takes them over
    coupling : (s,) gamma times the mass of each node, and 0 for the other points
    precision : (s,) the total weight of the labels at each point
    ridge, tangent : as in ``llsr``
    """

    def __init__(
        self,
        points: Floats,
        patch: Patch,
        coupling: Floats,
        precision: Floats,
        ridge: float,
        tangent: int,
    ) -> None:
        n, d = len(patch.weights), points.shape[1]
        self.points, self.nodes, self.patch = points, points[:n], patch
        self.coupling, self.precision = coupling, precision
        self.lever = np.empty((n, d))  # sum_i W_ji (precision_i + coupling_i) z
        self.whiten = np.empty((n, tangent if 0 < tangent < d else d, d))
        for part, moments in local_moments(points, patch, coupling + precision, ridge):
            self.lever[part] = moments.offset * moments.total[:, None]
            self.whiten[part] = self.factor(moments, part, ridge, tangent)
            heartbeat()
        # A node's tie to itself cancels in exact arithmetic, and would swamp its weak ties here.
        rows, columns = patch.locate(np.arange(n))
        self.own = np.zeros(n)
        self.own[rows] = patch.weights[rows, columns] * precision[rows]
        patch.weights[rows, columns] = 0
        self.weights = patch.matrix(patch.weights, len(points))
        self.outgoing = self.weights @ (coupling + precision)
        self.incoming = coupling[:n] * (np.ones(n) @ self.weights)[:n]
        self.degree = self.outgoing + self.own + self.incoming

    def factor(self, moments: Moments, part: slice, ridge: float, tangent: int) -> Floats:
        """C with C'C the inverse of the slopes' block, for the centres in ``part``."""
        return moments.factor(moments.total, moments.penalty(ridge), tangent)

    def targets(self, f: Floats, y: Floats) -> Floats:
        """precision * y + coupling * f at each point; both have a column for each response."""
        targets = self.precision[:, None] * y
        targets[: len(f)] += self.coupling[: len(f), None] * f
        return targets

    def _sums(self, f: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Each centre's weighted sum of the targets, and its best slopes: (n, d, columns)."""
        targets = self.targets(f, y)
        total = self.weights @ targets
        products = (self.points[..., None] * targets[:, None]).reshape(len(targets), -1)
        moments = (self.weights @ products).reshape(*self.nodes.shape, -1)
        moments -= self.nodes[..., None] * total[:, None]
        moments -= self.lever[..., None] * f[:, None]
        return total, self.whiten.swapaxes(1, 2) @ (self.whiten @ moments)

    def slopes(self, f: Floats, y: Floats) -> Floats:
        return self._sums(f, y)[1]

    def planes(self, f: Floats, slopes: Floats) -> Floats:
        """Each node's plane as its height at the origin and its slopes: (n, 1 + d, columns)."""
        return np.concatenate([f[:, None] - self.nodes[:, None] @ slopes, slopes], axis=1)

    def residual(self, f: Floats, y: Floats) -> Floats:
        """B y - A f, with neither matrix formed."""
        n = len(f)
        total, slopes = self._sums(f, y)
        heard = sum_of_planes(self.weights.T, self.planes(f, slopes), self.nodes)
        return (
            total
            - (self.lever[:, None] @ slopes)[:, 0]
            + self.own[:, None] * y[:n]
            + self.coupling[:n, None] * heard
            - self.degree[:, None] * f
        )

    def is_sparse(self) -> bool:
        """Whether adding up small blocks costs less than a dense matrix product."""
        if self.patch.index is None:
            return False
        n, listed = self.patch.index.shape
        return bool(n > 4000 or 18 * listed < n * np.sqrt(self.whiten.shape[1]))

    def dense_matrix(self) -> Floats:
        """The lower triangle of A, in Fortran order."""
        n, rank = self.whiten.shape[:2]
        ties = self.weights[:, :n] * self.coupling[:n]
        ties = ties if isinstance(ties, np.ndarray) else ties.toarray()
        matrix = np.add(ties, ties.T).T
        np.fill_diagonal(matrix, -self.degree)
        np.negative(matrix, out=matrix)
        lifted = np.vstack([self.nodes.T, np.ones(n)])
        for part in blocks(n, n * rank, max(2**19, 256 * n)):
            whiten, size = self.whiten[part], part.stop - part.start
            shifted = np.concatenate([whiten, -whiten @ self.nodes[part, :, None]], axis=2)
            # SciPy's product: NumPy has its own BLAS threads, which would fight those of dsyrk.
            rows = dgemm(1.0, lifted.T, shifted.reshape(size * rank, -1).T).T.reshape(size, rank, n)
            rows *= ties[part, None]
            own = -(whiten @ self.lever[part, :, None])[..., 0]
            rows[np.arange(size), :, np.arange(part.start, part.stop)] = own
            matrix = dsyrk(-1.0, rows.reshape(-1, n).T, 1.0, matrix, lower=True, overwrite_c=True)
            heartbeat()
        return matrix

    @cached_property
    def cliques(self) -> Ints:
        """The nodes that each centre ties together, itself last and in place of other points."""
        assert self.patch.index is not None
        centre = np.arange(len(self.nodes))[:, None]
        index = np.where(self.patch.index < len(centre), self.patch.index, centre)
        return np.hstack([index, centre])

    def add_blocks(self, lower: Floats, place: Ints, stride: int, scale: Floats) -> None:
        """Add A, scaled on both sides and reordered, to a flat store of its lower triangle.

        Node i takes row ``place[i]``, and entry (row, column) lies at row + stride * column,
        which describes dense and banded storage alike.
        """
        assert self.patch.index is not None
        n, size = self.cliques.shape
        first, second = np.triu_indices(size)
        np.add.at(lower, place * (stride + 1), self.degree * scale**2)
        for part in blocks(n, size * max(size, self.nodes.shape[1])):
            index, clique = self.patch.index[part], self.cliques[part]
            ties = self.patch.weights[part] * self.coupling[index]
            rows = (self.points[index] - self.nodes[part, None]) * ties[..., None]
            rows = np.concatenate([rows, -self.lever[part, None]], axis=1)
            rows = rows @ self.whiten[part].swapaxes(1, 2) * scale[clique, None]
            block = rows @ rows.swapaxes(1, 2)
            block[:, :-1, -1] += ties * scale[clique[:, :-1]] * scale[part, None]
            a, b = place[clique][:, first], place[clique][:, second]
            where = np.maximum(a, b) + stride * np.minimum(a, b)
            np.subtract.at(lower, where.ravel(), block[:, first, second].ravel())
            heartbeat()
