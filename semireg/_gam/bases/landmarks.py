"""A few hundred points that stand for the rows, chosen without the labels."""

import numpy as np

from semireg._utils.types import Floats

TIE = 1e-9  # distances this close are equal, so that rounding cannot choose between them
SAME_VALUE = 1e-7  # on a line, values closer than this share of their range are one
EVEN_SHARE = 0.5  # of the landmarks on a line; the others follow the density of the rows


def spread_landmarks(points: Floats, count: int) -> Floats:
    """Cover the points evenly with at most ``count`` cells, and return the cells' means.

    Each cell is seeded at the point farthest from the earlier seeds, starting from the first.
    """
    squares = np.einsum("ij,ij->i", points, points)
    tie = TIE * squares.mean()
    gap = np.full(len(points), np.inf)  # each point's squared distance to its nearest seed
    cell = np.zeros(len(points), np.intp)
    seed = 0
    # A row of the first times the second gives one point's squared distances to all.
    left = np.column_stack([-2 * points, squares, np.ones(len(points))])
    right = np.vstack([points.T, np.ones(len(points)), squares])
    for number in range(count):
        distance = left[seed].dot(right)
        cell[distance < gap - tie] = number
        np.minimum(gap, distance, out=gap)
        farthest = gap[gap.argmax()]
        if farthest <= 2 * tie:
            break
        seed = int((gap >= farthest - tie).argmax())
    sizes = np.bincount(cell)
    return np.column_stack([np.bincount(cell, column) / sizes for column in points.T])


def line_landmarks(values: Floats, count: int, even: float = EVEN_SHARE) -> Floats:
    """Space points over the range of ``values``: closer where those are dense, but with no gap."""
    values = np.sort(values)
    starts = np.flatnonzero(np.r_[True, np.diff(values) > SAME_VALUE * np.ptp(values)])
    distinct = values[starts]
    counts = np.diff(starts, append=len(values))
    rank = np.cumsum(counts) - counts / 2
    position = (1 - even) * (rank - rank[0]) / np.ptp(rank)
    position += even * (distinct - distinct[0]) / np.ptp(distinct)
    return np.interp(np.linspace(0, 1, count), position, distinct)
