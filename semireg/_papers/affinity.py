"""Kernel weights between the nodes of a graph, and between them and new points."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from semireg._geometry.kernels import KERNELS, Patch, Window, distances, nearest_mean
from semireg._geometry.planes import floats_per_centre
from semireg._papers.space import Graph
from semireg._utils.memory import blocks, require_memory
from semireg._utils.types import Bools, Floats, Ints

FEWER_ROWS = "Use fewer `landmarks`, or `neighbors` with a compact `kernel` such as 'biweight'."


class Affinity:
    """The kernel weights between the points of a graph, and between it and new points.

    A node's weights are multiplied by its mass. With ``neighbors`` they are first divided by
    their sum over the rows, so that a wide neighbourhood counts no more than a narrow one.
    """

    def __init__(self, graph: Graph, window: Window) -> None:
        self.graph, self.window = graph, window
        self.tree, n = KDTree(graph.points), len(graph.mass)
        self.nodes, d = graph.points[:n], graph.points.shape[1]
        self.listed = window.listed(self.tree, self.nodes)
        if self.listed:  # a metric that ignores a column can put many nodes at one place
            copies = self.tree.query_ball_point(self.nodes, 0, return_length=True)
            self.listed = max(self.listed, int(copies.max()))
        width = self.listed or self.tree.n
        require_memory(2 * n * width, f"LLSR over {n:,} distinct rows", FEWER_ROWS)
        self.floats_per_point = max(n, floats_per_centre(self.tree.n, self.listed, d))
        self._rows = np.r_[graph.mass, np.ones(self.tree.n - n)]
        self._bandwidth, self._height = np.empty(n), graph.mass.copy()

    def between_nodes(self) -> Patch:
        n = len(self.nodes)
        weights = np.empty((n, self.listed or self.tree.n))
        index = np.empty(weights.shape, np.intp) if self.listed else None
        for part in blocks(n, 4 * weights.shape[1]):
            near = distances(self.tree, self.nodes[part], self.listed)
            patch = self.window.weigh(*near, self.tree.n)
            self._bandwidth[part] = patch.bandwidth
            self._height[part] = self.graph.mass[part] / self._total(patch)
            np.multiply(patch.weights, self._height[part, None], out=weights[part])
            if index is not None and patch.index is not None:
                index[part] = patch.index
        return Patch(index, weights, self._bandwidth, np.zeros(n, bool))

    def _total(self, patch: Patch) -> Floats:
        if self.window.neighbors is None:
            return np.ones(len(patch.weights))
        return (patch.weights * patch.take(self._rows)).sum(axis=1)

    def at(self, points: Floats) -> tuple[Patch, Floats | sparse.csr_array]:
        """The weights that new points give the graph, and those that its nodes give them."""
        patch, n = self.window.around(self.tree, points), len(self.nodes)
        if self.window.neighbors is None:
            heard = patch.weights * ~patch.lost[:, None]
            return patch, patch.matrix(heard, self.tree.n)[:, :n] * self._height
        patch.weights[...] /= self._total(patch)[:, None]
        if not KERNELS[self.window.kernel].compact:
            with np.errstate(over="ignore"):
                u = cdist(points, self.nodes) / self._bandwidth
                return patch, self.window.profile(u) * self._height
        rows, nodes = self._within_reach(points)
        u = np.linalg.norm(points[rows] - self.nodes[nodes], axis=1) / self._bandwidth[nodes]
        heard = self.window.profile(u) * self._height[nodes]
        return patch, sparse.csr_array((heard, (rows, nodes)), shape=(len(points), n))

    def _within_reach(self, points: Floats) -> tuple[Ints, Ints]:
        """Each point, and each node whose kernel may cover it, with room for rounding."""
        own, theirs = ((1 - 1e-12) * (one**2).sum(axis=1) for one in (points, self.nodes))
        left = np.column_stack([points, own, np.ones(len(points))])
        right = np.vstack([-2 * self.nodes.T, np.ones(len(theirs)), theirs - self._bandwidth**2])
        return np.divmod(np.flatnonzero(left @ right < 0), len(theirs))

    def nearest(self, points: Floats) -> tuple[Ints, Ints]:
        """The graph's nearest point to each, and which of them lie on a node."""
        distance, point = self.tree.query(points)
        same = distance <= 1e-14 * (self._extent + np.abs(points).max(axis=1))
        return point, np.flatnonzero(same & (point < len(self.nodes)))

    def among(self, points: Floats, flagged: Bools) -> Bools:
        """Whether all of the graph's nearest points to each are ``flagged`` nodes."""
        if not flagged.any():
            return np.zeros(len(points), bool)
        others = np.r_[~flagged, np.ones(self.tree.n - len(flagged))]
        return nearest_mean(self.tree, points, self._rows) @ others == 0

    @cached_property
    def _extent(self) -> float:
        return float(np.abs(self.graph.points).max())
