"""Kernels, and the weights that they give to the points around each of some centres."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from semireg._utils.types import Bools, Floats, Ints

UNDERFLOW = 700.0  # exp(-700) is about the smallest normal float
NEGLIGIBLE_LOG = UNDERFLOW / 3  # a lighter weight is 0, since subnormal products are slow
EDGE = 1 - 1e-9  # a point this close to the rim of a compact kernel is on it, whatever the rounding


class Kernel(NamedTuple):
    """The shape of a kernel, as a function of distance over bandwidth."""

    shape: Callable[[Floats], Floats]  # the weight if the kernel is compact, else minus its log
    compact: bool
    reach: float  # the distance to the k-th neighbour, in bandwidths
    support: float = 1.0  # the bandwidths past which the weight is 0, beside a point at the centre


def _one_minus(u: Floats) -> Floats:
    return np.where(u < EDGE, 1 - u, 0.0)


KERNELS = {
    "gaussian": Kernel(lambda u: u * u / 2, False, np.sqrt(2), np.sqrt(2 * NEGLIGIBLE_LOG)),
    "exponential": Kernel(lambda u: u, False, 3.0, NEGLIGIBLE_LOG),
    "epanechnikov": Kernel(lambda u: _one_minus(u * u), True, 1.0),
    "biweight": Kernel(lambda u: _one_minus(u * u) ** 2, True, 1.0),
    "tricube": Kernel(lambda u: _one_minus(u * u * u) ** 3, True, 1.0),
}


@dataclass(frozen=True)
class Neighbors:
    """The points that each centre weighs: those in its row of ``index``, or all if that is None.

    An array in this layout has a row for each centre, and a column for each of its neighbours.
    """

    index: Ints | None

    def take(self, values: Floats) -> Floats:
        """Put a value for each point into this layout."""
        return values if self.index is None else values[self.index]

    def matrix(self, entries: Floats, points: int) -> Floats | sparse.csr_array:
        """Turn entries in this layout into a matrix of centres by points."""
        if self.index is None:
            return entries
        starts = np.arange(len(entries) + 1) * entries.shape[1]
        shape = (len(entries), points)
        return sparse.csr_array((entries.ravel(), self.index.ravel(), starts), shape=shape)

    def locate(self, points: Ints) -> tuple[Ints, Ints]:
        """Find the row and column of one given point for each centre, where the centre lists it."""
        if self.index is None:
            return np.arange(len(points)), points
        rows, columns = np.nonzero(self.index == points[:, None])
        return rows, columns


@dataclass(frozen=True)
class KernelWeights(Neighbors):
    """The weight that each centre gives to each of its neighbours."""

    weights: Floats
    bandwidth: Floats  # of each centre
    is_empty: Bools  # centres whose kernel covers no point; their nearest points have weight 1


@dataclass(frozen=True)
class Window:
    """A kernel with one bandwidth ``h``, or with one for each centre from its ``neighbors``."""

    kernel: str
    h: float | None = None
    neighbors: int | None = None

    def profile(self, u: Floats) -> Floats:
        """Compute the weight at a distance of ``u`` bandwidths."""
        kernel = KERNELS[self.kernel]
        return kernel.shape(u) if kernel.compact else np.exp(-kernel.shape(u))

    def listed(self, tree: KDTree, centres: Floats, are_points: bool = False) -> int | None:
        """Count the nearest points that can have weight, or give None if a list saves nothing.

        A smooth kernel has a bounded support only around centres that ``are_points`` of the tree.
        """
        kernel = KERNELS[self.kernel]
        if self.h is not None and (kernel.compact or are_points):
            counts = tree.query_ball_point(centres, self.h * kernel.support, return_length=True)
            most = int(counts.max(initial=1))
        elif self.neighbors is not None and kernel.compact:
            most = self.neighbors
        else:
            return None
        return most + 1 if 4 * (most + 1) <= tree.n else None

    def around(self, tree: KDTree, centres: Floats) -> KernelWeights:
        """Weigh the points of ``tree`` around each centre."""
        index, distance = distances_with_ties(tree, centres, self.listed(tree, centres))
        return self.weigh(index, distance, tree.n)

    def weigh(self, index: Ints | None, distance: Floats, points: int | Ints) -> KernelWeights:
        """Turn distances into weights. ``points`` counts those that lie at a finite distance.

        Smooth kernels are scaled so that the nearest point has weight 1, which no local fit
        notices and which keeps them from underflowing.
        """
        kernel = KERNELS[self.kernel]
        if self.neighbors is None:
            bandwidth = np.full(len(distance), self.h, dtype=float)
        else:
            bandwidth = _neighbor_distance(distance, self.neighbors, points) / kernel.reach
        with np.errstate(over="ignore", invalid="ignore"):
            inverse = 1 / bandwidth[:, None]
            weights = kernel.shape(distance * inverse)
            at_nearest = kernel.shape(distance.min(axis=1, keepdims=True) * inverse)
            if kernel.compact:
                is_empty = at_nearest[:, 0] == 0
            else:
                is_empty = at_nearest[:, 0] > UNDERFLOW
                np.subtract(at_nearest, weights, out=weights)
                np.putmask(weights, weights < -NEGLIGIBLE_LOG, -np.inf)
                np.exp(weights, out=weights)
        weights[is_empty] = is_nearest(distance[is_empty])
        return KernelWeights(index, weights, bandwidth, is_empty & (self.neighbors is None))


def distances(tree: KDTree, centres: Floats, listed: int | None) -> tuple[Ints | None, Floats]:
    """Find each centre's ``listed`` nearest points and their distances, or all the distances."""
    if listed is None:
        return None, cdist(centres, tree.data)
    distance, index = tree.query(centres, listed)
    return index.reshape(len(centres), listed), distance.reshape(len(centres), listed)


def distances_with_ties(
    tree: KDTree, centres: Floats, listed: int | None
) -> tuple[Ints | None, Floats]:
    """Lengthen `distances` until it holds every point that is as near as the second nearest.

    Points tied further out lie on the kernel's rim and have no weight. The nearest have weight
    even there, and the second nearest take their place when a centre's own label is left out.
    """
    index, distance = distances(tree, centres, listed)
    while listed and listed < tree.n and (distance[:, -1] * EDGE <= distance[:, 1]).any():
        listed = min(2 * listed, tree.n)
        index, distance = distances(tree, centres, listed)
    return index, distance


def is_nearest(distance: Floats) -> Bools:
    """Mark the least distance in each row, and those that differ from it only by rounding."""
    return distance * EDGE <= distance.min(axis=1, keepdims=True)


def nearest_mean(
    tree: KDTree, centres: Floats, mass: Floats, without: Ints | None = None
) -> Floats | sparse.csr_array:
    """Build the matrix that gives each centre the value of its nearest point.

    Tied points share by ``mass``. ``without`` names a point for each centre to pass over, unless
    it is the only one.
    """
    index, distance = distances_with_ties(tree, centres, min(3, tree.n))
    if without is not None:
        distance[index == without[:, None]] = np.inf
    shares = is_nearest(distance) * mass[index]
    shares /= shares.sum(axis=1, keepdims=True)
    return Neighbors(index).matrix(shares, tree.n)


def _neighbor_distance(distance: Floats, neighbors: int, points: int | Ints) -> Floats:
    """Find the distance to the k-th nearest point. Past the last it grows with k, as in loess."""
    count = np.broadcast_to(np.minimum(neighbors, points), len(distance))
    radius = np.empty(len(distance))
    for k in np.unique(count):
        rows = slice(None) if (count == k).all() else count == k
        radius[rows] = np.partition(distance[rows], k - 1, axis=1)[:, k - 1] * (neighbors / k)
    return np.maximum(radius, 1e-100)
