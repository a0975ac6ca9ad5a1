"""The two bases on a graph of neighbouring rows."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from semireg._gam.bases.nodes import Blend, NodeFunctions
from semireg._saving.old_formats.bases import OldNeighborhood, build_surfaces, spread_landmarks
from semireg._utils.types import Floats, Ints

SOURCES = 100  # paths start from this many nodes
MOST_COORDINATES = 10
THIN = 1e-3  # a coordinate with less than this share of the first one's variance is left out
DECIMALS = 9  # of a distance, so that rounding cannot choose between neighbours that tie
NODES_PER_LANDMARK, MOST_NODES = 2.5, 1000  # a graph needs more points than a smooth does
FUNCTIONS_PER_NODE = 0.2
FEWEST_FUNCTIONS = 100
GRAPH_POWER = 2.0  # of the roughness on the graph, which then acts on the second derivative
CLUSTER_NEIGHBORS = 8  # nodes that this many neighbours do not link are in separate clusters
PATH_LANDMARKS = 150
LANDMARKS_PER_NEIGHBOR = 6  # with fewer, a neighbourhood would cover most of a short curve
BLENDED = 6  # nodes at a point, and neighbours in a node's plane
RIDGE = 0.1  # on those planes, as a share of the neighbours' total squared offset
SOFTNESS = 0.01  # keeps a node's weight finite at the node itself


class OldNeighborGraph:
    """The ``nodes`` are distinct, and in an order whose first few cover the rest evenly."""

    def __init__(self, nodes: Floats) -> None:
        self.nodes = nodes
        self.distances = cdist(nodes, nodes)
        self._unit = 10.0**-DECIMALS * self.distances.max()

    @cached_property
    def _ranks(self) -> Ints:
        """Whole numbers in the order of the distances. Of two that tie, the earlier node wins."""
        count = len(self.nodes)
        steps = np.rint(self.distances / self._unit).astype(np.int64)
        return (steps + 1) * 2 * count + np.arange(count) + np.arange(count)[:, None]

    def nearest(self, neighbors: int) -> Ints:
        """Nodes by their nearest others, in no order."""
        ranks = self._ranks.copy()
        count = min(neighbors, len(self.nodes) - 1)
        np.fill_diagonal(ranks, ranks.max() + 1)
        return np.argpartition(ranks, count - 1, axis=1)[:, :count]

    @cached_property
    def _tree(self) -> tuple[Ints, Ints]:
        return csgraph.minimum_spanning_tree(np.triu(self._ranks, 1)).nonzero()

    def edges(self, neighbors: int, connected: bool = True) -> sparse.csr_array:
        """Their lengths, both ways. If ``connected``, a minimum spanning tree joins the pieces."""
        joined = np.zeros(self.distances.shape, bool)
        np.put_along_axis(joined, self.nearest(neighbors), True, axis=1)
        if connected:
            joined[self._tree] = True
        start, end = (ends.astype(np.int32) for ends in np.nonzero(joined | joined.T))
        return sparse.csr_array((self.distances[start, end], (start, end)), shape=joined.shape)

    def pieces(self, neighbors: int) -> Ints:
        """The piece of each node, before a spanning tree joins them."""
        return csgraph.connected_components(self.edges(neighbors, connected=False))[1]

    def _paths(self, edges: sparse.csr_array, sources: int) -> Floats:
        return csgraph.dijkstra(edges, indices=np.arange(min(sources, len(self.nodes))))

    def coordinates(self, neighbors: int) -> Floats:
        """Of the nodes, such that straight distances are close to the lengths of shortest paths."""
        squares = self._paths(self.edges(neighbors), SOURCES) ** 2
        among = squares[:, : len(squares)]
        means = among.mean(axis=1)
        variances, axes = linalg.eigh((means + means[:, None] - means.mean() - among) / 2)
        kept = np.flatnonzero(variances > THIN * variances[-1])[::-1][:MOST_COORDINATES]
        return (means - squares.T) @ axes[:, kept] / (2 * np.sqrt(variances[kept]))


def build_blend(graph: OldNeighborGraph) -> Blend:
    around = graph.nearest(BLENDED)
    offsets = graph.nodes[around] - graph.nodes[:, None]
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    weights = lengths.min(axis=1, keepdims=True) / lengths**2  # a far neighbour counts less
    offsets = offsets * weights
    gram = offsets @ offsets.transpose(0, 2, 1)
    gram += RIDGE * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(gram.shape[1])
    return Blend(graph.nodes, around, weights * np.linalg.solve(gram, offsets), SOFTNESS)


def graph_penalty(graph: OldNeighborGraph, neighbors: int, ridge: float) -> Floats:
    """The matrix P for which the roughness is u'Pu."""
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


class OldRowGraph:
    """The graph on landmarks of some ``points``, and the functions that are smooth along it."""

    def __init__(self, points: Floats, landmarks: int) -> None:
        count = min(round(NODES_PER_LANDMARK * landmarks), MOST_NODES)
        self.graph = OldNeighborGraph(spread_landmarks(points, count))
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
        """The smoothest eigenvectors of the penalty, without the constant."""
        penalty = graph_penalty(self.graph, neighbors, ridge)
        count = len(self.graph.nodes)
        size = min(max(FEWEST_FUNCTIONS, round(FUNCTIONS_PER_NODE * count)), count - 1)
        penalty += 2 * np.trace(penalty) / count  # which makes the constant the roughest
        roughness, vectors = linalg.eigh(penalty, subset_by_index=(0, size - 1))
        roughness = np.maximum(roughness, 1e-9) ** GRAPH_POWER
        return self._functions(vectors * np.sqrt(count), roughness, self._layout(neighbors))

    def by_paths(self, neighbors: int, near: OldNeighborhood) -> NodeFunctions:
        layout = self._layout(neighbors)
        landmarks = spread_landmarks(layout, PATH_LANDMARKS)
        most = max(2, len(landmarks) // LANDMARKS_PER_NEIGHBOR)
        near = near._replace(neighbors=near.neighbors and min(near.neighbors, most))
        basis = build_surfaces(landmarks, near, layout)
        return self._functions(basis.columns(layout), basis.roughness, layout)
