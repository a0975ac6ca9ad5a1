"""Landmarks, the roughness penalty on them, and its bases."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg
from scipy.interpolate import CubicSpline

from semireg._gam.bases.functions import Basis, Curves, Surfaces, with_constant
from semireg._utils.memory import require_memory
from semireg._utils.records import record
from semireg._utils.types import Floats

TIE = 1e-9  # distances this close are equal, so that rounding cannot choose between them
SAME_VALUE = 1e-7  # on a line, values closer than this share of their range are one
EVEN_SHARE = 0.5  # of the landmarks on a line; the others follow the density of the rows
LEAST_SMOOTHNESS = 1e-3  # rougher vectors are almost erased by their own planes, and are left out
SURFACE_POWER = 1.25  # of the roughness, in the penalty on a surface
CURVE_POWER = 1.5  # of the roughness; it then acts as a penalty on the third derivative
LANDMARKS_PER_CURVE = 3
MOST_BY_DENSITY = 18  # of those; with more, a gap in the rows would be too stiff and too sure
FARTHEST = 0.75  # how many of its SDs a function may move beyond the rows


class OldNeighborhood(NamedTuple):
    """How the local planes are fitted. Either ``neighbors`` or ``h`` sets their bandwidths."""

    neighbors: int | None
    ridge: float
    h: float | None = None
    tangent: int = 0


class OldSpectrum(NamedTuple):
    """The vectors v of the penalty, smoothest first and without the constant, and their planes."""

    smoothness: Floats
    vectors: Floats  # landmarks by vectors, with a mean square of 1
    planes: Floats  # landmarks by (height at the landmark, slopes) by vectors
    bandwidths: Floats
    totals: Floats  # of each landmark's Gaussian weights, before they were made to sum to 1


def roughness_spectrum(offsets: Floats, neighborhood: OldNeighborhood) -> OldSpectrum:
    """``offsets[j, i]`` is landmark i minus landmark j."""
    count, _, dimensions = offsets.shape
    squares = np.einsum("jid,jid->ji", offsets, offsets)
    bandwidths = _bandwidths(squares, neighborhood)
    weights = np.exp(-squares / (2 * bandwidths[:, None] ** 2))
    weights[weights < 1e-30] = 0  # subnormal products are slow
    totals = weights.sum(axis=1)
    weights /= totals[:, None]
    means = weights[:, None] @ offsets
    weighted = offsets - means
    weighted *= weights[:, :, None]
    whiten = _inverse_roots(weighted.transpose(0, 2, 1) @ offsets, bandwidths, neighborhood)
    # H is the Gram matrix of these rows: a weighted mean and some whitened slopes at each landmark.
    rows = np.empty((count, dimensions + 1, count))
    rows[:, 0] = weights
    np.matmul(whiten, weighted.transpose(0, 2, 1), out=rows[:, 1:])
    flat = rows.reshape(-1, count)
    root = np.sqrt(weights.sum(axis=0))
    gram = flat.T @ flat / np.outer(root, root) - np.outer(root, root) / count
    smoothness, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    order = np.flatnonzero(smoothness > LEAST_SMOOTHNESS)[::-1]
    vectors = vectors[:, order] * (np.sqrt(count) / root[:, None])
    planes = (flat @ vectors).reshape(count, dimensions + 1, -1)
    planes[:, 1:] = whiten.transpose(0, 2, 1) @ planes[:, 1:]
    planes[:, :1] -= means @ planes[:, 1:]
    return OldSpectrum(np.minimum(smoothness[order], 1), vectors, planes, bandwidths, totals)


def reach(squares: Floats, neighbors: int) -> Floats:
    """The mean distance from each landmark to the ``2 * neighbors`` that are nearest."""
    count = min(2 * neighbors, len(squares) - 1)
    return np.sqrt(np.partition(squares, count, axis=1)[:, : count + 1]).sum(axis=1) / count


def _bandwidths(squares: Floats, neighborhood: OldNeighborhood) -> Floats:
    """Midway, on a log scale, between each landmark's own reach and the usual one."""
    if neighborhood.neighbors is None:
        return np.full(len(squares), neighborhood.h)
    reaches = reach(squares, neighborhood.neighbors)
    return np.sqrt(reaches * np.median(reaches) / 2)


def _inverse_roots(
    covariances: Floats, bandwidths: Floats, neighborhood: OldNeighborhood
) -> Floats:
    """A matrix G for each landmark, such that G'G inverts its covariance with the ridge added."""
    dimensions = covariances.shape[1]
    size = np.trace(covariances, axis1=1, axis2=2) + 1e-3 * bandwidths**2
    ridged = covariances + (max(neighborhood.ridge, 1e-9) * size)[:, None, None] * np.eye(
        dimensions
    )
    if not 0 < neighborhood.tangent < dimensions:
        return np.linalg.inv(np.linalg.cholesky(ridged))
    values, axes = np.linalg.eigh(ridged)
    kept = np.arange(dimensions) >= dimensions - neighborhood.tangent
    return (axes * (kept / np.sqrt(values))[:, None]).transpose(0, 2, 1)


def spread_landmarks(points: Floats, count: int) -> Floats:
    """The means of at most ``count`` cells that cover the points evenly.

    Each cell is seeded at the point farthest from the earlier seeds, starting from the first.
    """
    squares = np.einsum("ij,ij->i", points, points)
    tie = TIE * squares.mean()
    gap = np.full(len(points), np.inf)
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
    """Ascending points over the range of ``values``: closer where those are dense, with no gap."""
    values = np.sort(values)
    starts = np.flatnonzero(np.r_[True, np.diff(values) > SAME_VALUE * np.ptp(values)])
    distinct = values[starts]
    counts = np.diff(starts, append=len(values))
    rank = np.cumsum(counts) - counts / 2
    position = (1 - even) * (rank - rank[0]) / np.ptp(rank)
    position += even * (distinct - distinct[0]) / np.ptp(distinct)
    return np.interp(np.linspace(0, 1, count), position, distinct)


def build_surfaces(
    landmarks: Floats, neighborhood: OldNeighborhood, rows: Floats, curved: bool = False
) -> Surfaces:
    """For each smooth vector of the roughness penalty, the blend of its planes.

    The functions have a mean of 0 over ``rows``, and if ``curved`` no linear trend there either.
    """
    count, dimensions = landmarks.shape
    require_memory(
        7 * count**2 * (dimensions + 1),
        f"A smooth on {count:,} landmarks in {dimensions} dimensions",
        "Use fewer `landmarks`, or write a factor with many levels as (1 | g).",
    )
    # The long axis is the last in memory, which makes the arithmetic on it twice as fast.
    offsets = (np.ascontiguousarray(landmarks.T) - landmarks[:, :, None]).transpose(0, 2, 1)
    smoothness, _, planes, bandwidths, totals = roughness_spectrum(offsets, neighborhood)
    planes[:, :1] -= landmarks[:, None] @ planes[:, 1:]
    roughness = (1 - smoothness + 1e-6) ** SURFACE_POWER
    box = (rows.min(axis=0), rows.max(axis=0))
    raw = Surfaces(landmarks, bandwidths**-2, totals, planes, roughness, box, FARTHEST * smoothness)
    if curved:
        planes -= np.linalg.lstsq(with_constant(rows), raw.columns(rows), rcond=None)[0]
    else:
        planes[:, 0] -= raw.total(rows, np.ones(len(rows))) / len(rows)
    return raw


def build_curves(rows: Floats, size: int, period: float | None = None) -> Curves:
    """The smoothest curves of one coordinate, each scaled to its prior SD.

    Over ``rows`` they have no mean and no linear trend, and their mean squares sum to 1. With a
    ``period`` they repeat, and only their means are removed.
    """
    count = LANDMARKS_PER_CURVE * size
    even = max(EVEN_SHARE, 1 - MOST_BY_DENSITY / count)
    if period is None:
        knots = line_landmarks(rows, count, even)
        offsets = knots - knots[:, None]
    else:
        knots = line_landmarks(np.r_[0, np.round(rows % period, 9), period], count + 1, even)
        offsets = (knots[:-1] - knots[:-1, None] + period / 2) % period - period / 2
    spectrum = roughness_spectrum(offsets[:, :, None], OldNeighborhood(2, 1e-6))
    kept = slice(0, size) if period else slice(1, size + 1)  # the first is the straight line
    smoothness = spectrum.smoothness[kept]
    heights = spectrum.vectors[:, kept] * smoothness
    heights *= np.maximum(1 - smoothness, 1e-9) ** (-CURVE_POWER / 2)
    heights = np.vstack([heights, heights[:1]]) if period else heights
    spline = CubicSpline(knots, heights, bc_type="periodic" if period else "natural")
    pieces = spline.c.swapaxes(0, 1)
    everywhere = (np.array([-np.inf]), np.array([np.inf]))
    raw = Curves(knots, pieces, period, everywhere, np.zeros(0))
    plane = with_constant(rows)[:, : 1 if period else 2]
    values = raw.columns(rows[:, None])
    trend = np.zeros((2, raw.size))
    trend[: plane.shape[1]] = np.linalg.lstsq(plane, values, rcond=None)[0]
    sds = (values - with_constant(rows) @ trend).std(axis=0)
    pieces[:, 3] -= with_constant(knots[:-1]) @ trend
    pieces[:, 2] -= trend[1]
    total = np.linalg.norm(sds)
    box = everywhere if period else (knots[:1], knots[-1:])
    pieces = np.ascontiguousarray(pieces) / total
    return replace(raw, pieces=pieces, box=box, farthest=FARTHEST * (sds / total))


@record("trend effects")
@dataclass(eq=False)
class TrendEffects(Basis):
    """How a response departs from a straight trend, which is the first coordinate.

    The first ``curved`` functions bend the trend, as a link function would. The others let its
    slope vary with the other coordinates. Beyond ``limits`` they no longer follow the trend.
    """

    limits: Floats
    curves: Curves
    linear: Floats  # the plane that is taken from each product of the trend and a coordinate

    def __post_init__(self) -> None:
        self.curved = self.curves.size
        self.size = self.floats_per_point = self.curved + self.linear.shape[1]

    def columns(self, z: Floats) -> Floats:
        z = np.column_stack([np.clip(z[:, 0], *self.limits), z[:, 1:]])
        products = z[:, :1] * z[:, 1:] - with_constant(z) @ self.linear
        return np.hstack([self.curves.columns(z[:, :1]), products])


def build_trend_effects(rows: Floats, limits: Floats, size: int) -> TrendEffects:
    """No function has a linear part over ``rows``.

    One would repeat the trend, which was fitted to the labels, and so flatter the likelihood.
    """
    held = np.column_stack([np.clip(rows[:, 0], *limits), rows[:, 1:]])
    linear: Any = np.linalg.lstsq(with_constant(held), held[:, :1] * held[:, 1:], None)[0]
    return TrendEffects(limits, build_curves(held[:, 0], size), linear)
