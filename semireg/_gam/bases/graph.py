"""Two bases for rows that lie near a curve or a sheet, both built on a neighbour graph.

One applies the roughness penalty to the graph itself. With r_j the mean distance from node j to
its nearest neighbours, and w_ij = r_i r_j / |z_i - z_j|^2 on each edge, the roughness of u is

    sum_j min_b [sum_i w_ij (u_i - u_j - b'(z_i - z_j))^2 + ridge |b|^2 sum_i w_ij |z_i - z_j|^2].

Each b lies in the span of the node's neighbours, so the cost does not depend on the dimension.
The other is the usual basis, in coordinates that keep the lengths of paths along the graph.
"""

from functools import cached_property

import numpy as np
from scipy import linalg

from semireg._gam.bases.builders import build_surfaces
from semireg._gam.bases.landmarks import spread_landmarks
from semireg._gam.bases.nodes import Blend, NodeFunctions
from semireg._gam.bases.roughness import Neighborhood
from semireg._geometry.neighbors import NeighborGraph
from semireg._utils.types import Floats, Ints

NODES_PER_LANDMARK = 2.5  # a graph needs more points than a smooth does
MOST_NODES = 1000
FUNCTIONS_PER_NODE = 0.2
FEWEST_FUNCTIONS = 100
GRAPH_POWER = 2.0  # of the roughness on the graph, which then acts on the second derivative
CLUSTER_NEIGHBORS = 8  # nodes that this many neighbours do not link are in separate clusters
PATH_LANDMARKS = 150
LANDMARKS_PER_NEIGHBOR = 6  # with fewer, a neighbourhood would cover most of a short curve
BLENDED = 6  # nodes at a point, and neighbours in a node's plane
RIDGE = 0.1  # on those planes, as a share of the neighbours' total squared offset
SOFTNESS = 0.01  # keeps a node's weight finite at the node itself


def build_blend(graph: NeighborGraph) -> Blend:
    around = graph.nearest(BLENDED)
    offsets = graph.nodes[around] - graph.nodes[:, None]
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    weights = lengths.min(axis=1, keepdims=True) / lengths**2  # a far neighbour counts less
    offsets = offsets * weights
    gram = offsets @ offsets.transpose(0, 2, 1)
    gram += RIDGE * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(gram.shape[1])
    return Blend(graph.nodes, around, weights * np.linalg.solve(gram, offsets), SOFTNESS)


def graph_penalty(graph: NeighborGraph, neighbors: int, ridge: float) -> Floats:
    """Compute the matrix P for which the roughness is u'Pu."""
    edges = graph.edges(neighbors)
    nodes = graph.nodes
    reach = np.take_along_axis(graph.distances, graph.nearest(neighbors), axis=1).mean(axis=1)
    penalty = np.zeros(edges.shape)
    degrees = np.diff(edges.indptr)
    for degree in np.unique(degrees):
        centers = np.flatnonzero(degrees == degree)[:, None]
        around = edges.indices[edges.indptr[centers] + np.arange(degree)]
        roots = (np.sqrt(reach[centers] * reach[around]) / graph.distances[centers, around])[
            :, :, None
        ]
        offsets = roots * (nodes[around] - nodes[centers])
        gram = offsets @ offsets.transpose(0, 2, 1)
        gram /= max(ridge, 1e-9) * np.trace(gram, axis1=1, axis2=2)[:, None, None]
        rises = roots * np.column_stack([-np.ones(degree), np.eye(degree)])
        parts = rises.transpose(0, 2, 1) @ np.linalg.solve(gram + np.eye(degree), rises)
        both = np.hstack([centers, around])
        np.add.at(penalty, (both[:, :, None], both[:, None]), parts)
    return penalty


class RowGraph:
    """The graph on landmarks of some ``points``, and the functions that are smooth along it."""

    def __init__(self, points: Floats, landmarks: int) -> None:
        count = min(round(NODES_PER_LANDMARK * landmarks), MOST_NODES)
        self.graph = NeighborGraph(spread_landmarks(points, count))
        self._layouts: dict[int, Floats] = {}

    @cached_property
    def _blend(self) -> Blend:
        return build_blend(self.graph)

    def _layout(self, neighbors: int) -> Floats:
        if neighbors not in self._layouts:
            layout = self.graph.coordinates(neighbors)
            layout -= layout.mean(axis=0)
            self._layouts[neighbors] = layout / np.sqrt(layout.var(axis=0).sum())
        return self._layouts[neighbors]

    @cached_property
    def _pieces(self) -> Ints:
        return self.graph.pieces(CLUSTER_NEIGHBORS)

    def _functions(self, heights: Floats, roughness: Floats, layout: Floats) -> NodeFunctions:
        """Each separate cluster gains a level of its own, as free as the smoothest function.

        Otherwise the edge that joins it to the rest would carry a trend across with confidence.
        """
        pieces = self._pieces
        if pieces.any() and len(roughness):
            levels = np.eye(pieces.max() + 1)[pieces]
            heights = np.hstack([heights, levels - levels.mean(axis=0)])
            roughness = np.r_[roughness, np.full(levels.shape[1], roughness[0])]
        return NodeFunctions(self._blend, heights, roughness, layout, pieces)

    def by_penalty(self, neighbors: int, ridge: float) -> NodeFunctions:
        """Take the smoothest eigenvectors of the penalty, without the constant."""
        penalty = graph_penalty(self.graph, neighbors, ridge)
        count = len(self.graph.nodes)
        size = min(max(FEWEST_FUNCTIONS, round(FUNCTIONS_PER_NODE * count)), count - 1)
        penalty += 2 * np.trace(penalty) / count  # which makes the constant the roughest
        roughness, vectors = linalg.eigh(penalty, subset_by_index=(0, size - 1))
        roughness = np.maximum(roughness, 1e-9) ** GRAPH_POWER
        return self._functions(vectors * np.sqrt(count), roughness, self._layout(neighbors))

    def by_paths(self, neighbors: int, near: Neighborhood) -> NodeFunctions:
        layout = self._layout(neighbors)
        landmarks = spread_landmarks(layout, PATH_LANDMARKS)
        most = max(2, len(landmarks) // LANDMARKS_PER_NEIGHBOR)
        near = near._replace(neighbors=near.neighbors and min(near.neighbors, most))
        basis = build_surfaces(landmarks, near, layout)
        return self._functions(basis.columns(layout), basis.roughness, layout)
