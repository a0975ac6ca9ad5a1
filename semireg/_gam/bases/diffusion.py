"""Functions that vary slowly along a neighbour graph, for a block such as an embedding.

With S the normalized adjacency matrix of the graph, their covariance is (I - 0.99 S)⁻², cut to its
leading eigenvectors and scaled to a unit diagonal. Rows that many short paths join are then alike,
so one label speaks for its whole cluster.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from semireg._gam.bases.functions import Basis
from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

DIFFUSION_NODES = 1000
DIFFUSION_NEIGHBORS = 10
DIFFUSION_FUNCTIONS = 30
CONTINUATION = 0.99  # the chance that a walk along the graph takes another step


@record("node means")
@dataclass(eq=False)
class NodeMeans(Basis):
    """Functions with given ``heights`` at the nodes. A point takes a mean of its nearest nodes'.

    A node's weight falls to 0 as it leaves the nearest, so the functions are continuous.
    """

    nodes: Floats
    heights: Floats  # nodes by functions

    def __post_init__(self) -> None:
        self.size = self.heights.shape[1]
        self.floats_per_point = 2 * len(self.nodes)

    def columns(self, z: Floats) -> Floats:
        return self.values(z, np.eye(self.size))

    def values(self, z: Floats, coefficients: Floats) -> Floats:
        heights = self.heights @ coefficients
        values = np.empty((len(z), heights.shape[1]))
        for part in blocks(len(z), self.floats_per_point):
            nearest, squares = _nearest(z[part], self.nodes)
            weights = (squares.max(axis=1, keepdims=True) - squares) ** 2 + 1e-18
            weights /= weights.sum(axis=1, keepdims=True)
            values[part] = np.einsum("nk,nkf->nf", weights, heights[nearest])
        return values


def _nearest(points: Floats, nodes: Floats) -> tuple[Ints, Floats]:
    """Find each point's nearest nodes and one more, and their squared distances less a constant.

    In tens of dimensions, one product of matrices is quicker than a tree.
    """
    squares = (nodes**2).sum(axis=1) - 2 * points @ nodes.T
    nearest = np.argpartition(squares, DIFFUSION_NEIGHBORS, axis=1)[:, : DIFFUSION_NEIGHBORS + 1]
    return nearest, np.take_along_axis(squares, nearest, axis=1)


def build_diffusion(points: Floats) -> NodeMeans | None:
    """Build the functions on some of the points, unless too few of them are distinct."""
    distinct = points[np.sort(np.unique(points.round(9), axis=0, return_index=True)[1])]
    nodes = distinct[:: -(-len(distinct) // DIFFUSION_NODES)]
    count = len(nodes)
    if count < 2 * DIFFUSION_FUNCTIONS:
        return None
    joined = np.zeros((count, count))
    np.put_along_axis(joined, _nearest(nodes, nodes)[0], 1, axis=1)
    np.fill_diagonal(joined, 0)
    joined = np.maximum(joined, joined.T)
    root_degrees = np.sqrt(joined.sum(axis=1))
    leading = (count - DIFFUSION_FUNCTIONS, count - 1)
    adjacency = joined / np.outer(root_degrees, root_degrees)
    eigenvalues, vectors = linalg.eigh(adjacency, subset_by_index=leading)
    heights = vectors / (1 - CONTINUATION * eigenvalues)
    heights /= np.linalg.norm(heights, axis=1, keepdims=True) + 1e-12
    at_nodes = NodeMeans(nodes, heights).columns(nodes)
    return NodeMeans(nodes, (heights - at_nodes.mean(axis=0)) / np.sqrt(at_nodes.var(axis=0).sum()))
