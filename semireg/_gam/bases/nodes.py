"""Functions that are given at the nodes of a neighbour graph, and blended in between.

Each node has the plane through its own value that best fits its neighbours'. A point takes a
weighted mean of its nearest nodes' planes. A node's weight falls to 0 as it leaves the nearest,
so the blend is continuous, and it never reaches across a gap in the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from semireg._gam.bases.functions import Basis
from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints


class Nearby(NamedTuple):
    """The nearest nodes of some points. The next nearest, the rim, sets the scale."""

    nodes: Ints
    offsets: Floats  # points by nodes by coordinates: the point minus the node
    rim: Floats  # the point minus the rim, over their squared distance
    ratios: Floats  # squared distances, over the rim's
    weights: Floats


@record("blend")
@dataclass(eq=False)
class Blend:
    """The interpolation that carries values at the nodes to any point."""

    nodes: Floats
    around: Ints  # each node's neighbours; a point blends as many nodes
    slopes: Floats  # of each node's plane, for a unit rise to each neighbour
    softness: float  # keeps a node's weight finite at the node itself

    def __post_init__(self) -> None:
        self._tree = KDTree(self.nodes)
        count = self.around.shape[1]
        self.floats_per_point = 2 * count * self.slopes[0].size + 10 * count**2

    def nearest(self, z: Floats) -> Ints:
        return self._tree.query(z)[1]

    def _nearby(self, z: Floats) -> Nearby:
        nodes = self._tree.query(z, self.around.shape[1] + 1)[1]
        offsets = z[:, None] - self.nodes[nodes]
        squares = np.einsum("nkd,nkd->nk", offsets, offsets)
        ratios = squares[:, :-1] / squares[:, -1:]
        weights = ((1 - ratios) / (ratios + self.softness)) ** 2 + 1e-18
        rim = offsets[:, -1] / squares[:, -1:]
        return Nearby(nodes[:, :-1], offsets[:, :-1], rim, ratios, weights)

    def matrix(self, z: Floats) -> sparse.csr_array:
        """Find what each node's value adds to the blend, as points by nodes."""
        near = self._nearby(z)
        rises = np.einsum("nkad,nkd->nka", self.slopes[near.nodes], near.offsets)
        shares = np.concatenate([1 - rises.sum(axis=2, keepdims=True), rises], axis=2)
        shares *= (near.weights / near.weights.sum(axis=1, keepdims=True))[:, :, None]
        nodes = np.concatenate([near.nodes[:, :, None], self.around[near.nodes]], axis=2)
        starts = np.arange(len(z) + 1) * nodes.shape[1] * nodes.shape[2]
        return sparse.csr_array((shares.ravel(), nodes.ravel(), starts), (len(z), len(self.nodes)))

    def apply(self, z: Floats, heights: Floats) -> Floats:
        """Interpolate ``heights``, which are nodes by functions."""
        parts = [self.matrix(z[at]) @ heights for at in blocks(len(z), self.floats_per_point)]
        return np.vstack([np.empty((0, heights.shape[1])), *parts])

    def gradient(self, z: Floats, heights: Floats) -> Floats:
        """Compute the gradient of one function, as points by coordinates."""
        near = self._nearby(z)
        rises = heights[self.around] - heights[:, None]
        slopes = np.einsum("ja,jad->jd", rises, self.slopes)[near.nodes]
        planes = heights[near.nodes] + (slopes * near.offsets).sum(axis=2)
        total = near.weights.sum(axis=1, keepdims=True)
        planes -= (near.weights * planes).sum(axis=1, keepdims=True) / total
        soft = self.softness
        pulls = -4 * (1 + soft) * (1 - near.ratios) / (near.ratios + soft) ** 3 * planes
        inverse_square = (near.rim**2).sum(axis=1, keepdims=True)
        # The planes' slopes, then what the weights add as the nodes and the rim come nearer.
        gradient = np.einsum("nk,nkd->nd", near.weights, slopes)
        gradient += np.einsum("nk,nkd->nd", pulls * inverse_square, near.offsets)
        gradient -= (pulls * near.ratios).sum(axis=1, keepdims=True) * near.rim
        return gradient / total


@record("node functions")
class NodeFunctions(Basis):
    """Functions that a `Blend` interpolates from their ``heights``, which are nodes by functions.

    ``layout`` places the nodes by paths along the graph, and ``clusters`` numbers their clusters.
    """

    def __init__(
        self, blend: Blend, heights: Floats, roughness: Floats, layout: Floats, clusters: Ints
    ) -> None:
        self.blend = blend
        self.heights = heights
        self.roughness = roughness
        self.layout = layout
        self.clusters = clusters
        self.size = heights.shape[1]
        self.floats_per_point = blend.floats_per_point

    def columns(self, z: Floats) -> Floats:
        return self.blend.apply(z, self.heights)

    def values(self, z: Floats, coefficients: Floats) -> Floats:
        return self.blend.apply(z, self.heights @ coefficients)

    def slopes(self, z: Floats, coefficients: Floats) -> Floats:
        return self.blend.gradient(z, self.heights @ coefficients)
