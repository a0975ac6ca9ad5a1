"""Kernels, and the weights that they give the points around a centre."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from semireg._utils.types import Bools, Floats, Ints

UNDERFLOW = 700.0  # exp(-700) is about the smallest normal float
EDGE = 1 - 1e-9  # a point this close to the rim of a compact kernel is on it, whatever the rounding


class Kernel(NamedTuple):
    """``shape`` maps distance over bandwidth to the weight if compact, else to minus its log."""

    shape: Callable[[Floats], Floats]
    compact: bool
    reach: float  # the distance to the k-th neighbour, in bandwidths


def _cap(u: Floats) -> Floats:
    return np.where(u < EDGE, 1 - u, 0.0)


KERNELS = {
    "gaussian": Kernel(lambda u: u * u / 2, False, np.sqrt(2)),
    "exponential": Kernel(lambda u: u, False, 3.0),
    "epanechnikov": Kernel(lambda u: _cap(u * u), True, 1.0),
    "biweight": Kernel(lambda u: _cap(u * u) ** 2, True, 1.0),
    "tricube": Kernel(lambda u: _cap(u * u * u) ** 3, True, 1.0),
}


@dataclass(frozen=True)
class Patch:
    """Weights from some centres to the points in ``index``, or to every point if that is None."""

    index: Ints | None
    weights: Floats
    bandwidth: Floats
    lost: Bools  # centres at which every weight is zero; their nearest points have weight 1

    def take(self, values: Floats) -> Floats:
        """A value of each point, laid out like ``weights``."""
        return values if self.index is None else values[self.index]

    def matrix(self, entries: Floats, points: int) -> Floats | sparse.csr_array:
        """Entries laid out like ``weights``, as a matrix of centres by points."""
        if self.index is None:
            return entries
        starts = np.arange(len(entries) + 1) * entries.shape[1]
        shape = (len(entries), points)
        return sparse.csr_array((entries.ravel(), self.index.ravel(), starts), shape=shape)

    def locate(self, points: Ints) -> tuple[Ints, Ints]:
        """Where each centre's entry for its given point is, for the centres that list it."""
        if self.index is None:
            return np.arange(len(points)), points
        rows, columns = np.nonzero(self.index == points[:, None])
        return rows, columns


@dataclass(frozen=True)
class Window:
    """A kernel with one bandwidth ``h``, or one for each centre from its ``neighbors``."""

    kernel: str
    h: float | None = None
    neighbors: int | None = None

    def profile(self, u: Floats) -> Floats:
        """The weight at ``u`` bandwidths."""
        kernel = KERNELS[self.kernel]
        return kernel.shape(u) if kernel.compact else np.exp(-kernel.shape(u))

    def listed(self, tree: KDTree, centres: Floats) -> int | None:
        """How many nearest points can have weight, or None where listing them saves nothing."""
        if not KERNELS[self.kernel].compact:
            return None
        if self.neighbors is None:
            most = tree.query_ball_point(centres, self.h, return_length=True).max(initial=1)
        else:
            most = self.neighbors
        return int(most) + 1 if 4 * (most + 1) <= tree.n else None

    def around(self, tree: KDTree, centres: Floats) -> Patch:
        return self.weigh(*with_ties(tree, centres, self.listed(tree, centres)), tree.n)

    def weigh(self, index: Ints | None, distance: Floats, points: int | Ints) -> Patch:
        """Turn distances into weights. Infinite distances are not among the ``points`` counted.

        Smooth kernels are scaled so that the nearest point has weight 1, which no local fit
        notices and which keeps them from underflowing.
        """
        kernel = KERNELS[self.kernel]
        nearest = distance.min(axis=1, keepdims=True)
        if self.neighbors is None:
            bandwidth = np.full(len(distance), self.h, dtype=float)
        else:
            bandwidth = _neighbour_distance(distance, self.neighbors, points) / kernel.reach
        with np.errstate(over="ignore", invalid="ignore"):
            inverse = 1 / bandwidth[:, None]
            weights, peak = kernel.shape(distance * inverse), kernel.shape(nearest * inverse)
            empty = (peak == 0 if kernel.compact else peak > UNDERFLOW)[:, 0]
            if not kernel.compact:
                np.subtract(peak, weights, out=weights)
                np.putmask(weights, weights < -UNDERFLOW / 3, -np.inf)  # no slow subnormal sums
                np.exp(weights, out=weights)
        weights[empty] = is_nearest(distance[empty])
        return Patch(index, weights, bandwidth, empty & (self.neighbors is None))


def distances(tree: KDTree, centres: Floats, listed: int | None) -> tuple[Ints | None, Floats]:
    """From each centre to its ``listed`` nearest points, or to all of them."""
    if listed is None:
        return None, cdist(centres, tree.data)
    distance, index = tree.query(centres, listed)
    return index.reshape(len(centres), listed), distance.reshape(len(centres), listed)


def with_ties(tree: KDTree, centres: Floats, listed: int | None) -> tuple[Ints | None, Floats]:
    """`distances`, lengthened to hold every point that is as near as the second nearest.

    Points tied further out lie on the kernel's rim and have no weight. The nearest have weight
    even there, and the second nearest take their place when a centre's own label is left out.
    """
    index, distance = distances(tree, centres, listed)
    while listed and listed < tree.n and (distance[:, -1] * EDGE <= distance[:, 1]).any():
        listed = min(2 * listed, tree.n)
        index, distance = distances(tree, centres, listed)
    return index, distance


def is_nearest(distance: Floats) -> Bools:
    """The least distance in each row, and those that differ from it only by rounding."""
    return distance * EDGE <= distance.min(axis=1, keepdims=True)


def nearest_mean(
    tree: KDTree, centres: Floats, mass: Floats, without: Ints | None = None
) -> Floats | sparse.csr_array:
    """The matrix that gives each centre its nearest point's value; tied points share by ``mass``.

    ``without`` names a point for each centre to pass over, unless it is the only one.
    """
    index, distance = with_ties(tree, centres, min(3, tree.n))
    if without is not None:
        distance[index == without[:, None]] = np.inf
    shares = is_nearest(distance) * mass[index]
    shares /= shares.sum(axis=1, keepdims=True)
    return Patch(index, shares, np.empty(0), np.empty(0, bool)).matrix(shares, tree.n)


def _neighbour_distance(distance: Floats, neighbors: int, points: int | Ints) -> Floats:
    """To the k-th nearest point; past the last point it grows in proportion to k, as in loess."""
    count = np.broadcast_to(np.minimum(neighbors, points), len(distance))
    radius = np.empty(len(distance))
    for k in np.unique(count):
        own = slice(None) if (count == k).all() else count == k
        radius[own] = np.partition(distance[own], k - 1, axis=1)[:, k - 1] * (neighbors / k)
    return np.maximum(radius, 1e-100)
