"""Sets of functions of a few coordinates, from which the terms of a model are made."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from semireg._memory import require_memory
from semireg._smoothers.penalized.landmarks import EVEN_SHARE, line_landmarks
from semireg._smoothers.penalized.roughness import Neighborhood, roughness_spectrum
from semireg._types import Bools, Floats, Ints

STEP = 1e-5  # for numerical slopes, in coordinates whose spread is about 1
SURFACE_POWER = 1.25  # of the roughness, in the penalty on a surface
CURVE_POWER = 1.5  # of the roughness; it then acts as a penalty on the third derivative
CURVE_NEIGHBORHOOD = Neighborhood(neighbors=2, ridge=1e-6)
LANDMARKS_PER_CURVE = 3
MOST_BY_DENSITY = 18  # of those; with more, a gap in the rows would be too stiff and too sure
FARTHEST = 0.75  # how many of its SDs a function may move beyond the rows


class Compact(NamedTuple):
    """Columns as ``left @ right``, where ``left`` is sparse or narrow."""

    left: Any
    right: Floats | None

    def columns(self, rows: Any = None) -> Any:
        own = self.left if rows is None else self.left[rows]
        return own if self.right is None else own @ self.right

    def times(self, coefficients: Floats) -> Floats:
        return self.left @ (coefficients if self.right is None else self.right @ coefficients)

    def total(self, shares: Floats) -> Floats:
        sums = self.left.T @ shares
        return sums if self.right is None else sums @ self.right

    def scaled(self, factors: Floats) -> "Compact":
        return Compact(sparse.diags_array(factors, format="csr") @ self.left, self.right)


class Basis(ABC):
    size: int  # the number of functions
    has_compact = False
    floats_per_point = 1  # the working size of ``values``, for one set of coefficients

    @abstractmethod
    def columns(self, z: Floats) -> Floats:
        """Points by functions."""

    def compact(self, z: Floats) -> Compact:
        """Asked for only if it ``has_compact``, which says that this takes little memory."""
        return Compact(self.columns(z), None)

    def values(self, z: Floats, coefficients: Floats) -> Floats:
        """``columns(z) @ coefficients``, where the coefficients are a matrix."""
        return self.columns(z) @ coefficients

    def total(self, z: Floats, shares: Floats) -> Floats:
        """``shares @ columns(z)``."""
        return shares @ self.columns(z)

    def slopes(self, z: Floats, coefficients: Floats) -> Floats:
        """The gradient of one combination of the functions: points by coordinates."""
        steps, one = STEP * np.eye(z.shape[1]), coefficients[:, None]
        rises = [self.values(z + step, one) - self.values(z - step, one) for step in steps]
        return np.hstack(rises) / (2 * STEP)


class Bounded(Basis):
    """Functions that carry on beyond the box of the rows, but each by less than its own SD.

    So a broad trend is followed a long way and a quick wiggle is not, as in a Gaussian process.
    """

    _box: tuple[Floats, Floats]
    _sds: Floats

    @abstractmethod
    def _unbounded(self, z: Floats) -> Floats: ...

    def _outside(self, z: Floats) -> Bools:
        return np.asarray(((z < self._box[0]) | (z > self._box[1])).any(axis=1))

    def columns(self, z: Floats) -> Floats:
        columns = self._unbounded(z)
        if (outside := self._outside(z)).any():
            edge, most = self._unbounded(np.clip(z[outside], *self._box)), FARTHEST * self._sds
            columns[outside] = edge + np.clip(columns[outside] - edge, -most, most)
        return columns


def with_constant(z: Floats) -> Floats:
    return np.column_stack([np.ones(len(z)), z])


class Plane(Basis):
    """Some of the constant and the coordinates themselves."""

    def __init__(self, kept: Bools) -> None:
        self.kept, self.size, self.floats_per_point = kept, int(kept.sum()), len(kept)
        self.has_compact = self.size <= 4

    def columns(self, z: Floats) -> Floats:
        return with_constant(z)[:, self.kept]

    def slopes(self, z: Floats, coefficients: Floats) -> Floats:
        plane = np.zeros(len(self.kept))
        plane[self.kept] = coefficients
        return np.broadcast_to(plane[1:], z.shape)


class Surfaces(Bounded):
    """For each smooth vector of the roughness penalty, the kernel-weighted blend of its planes.

    The functions have a mean of 0 over ``rows``, and if ``curved`` no linear trend there either.
    """

    def __init__(
        self, landmarks: Floats, neighborhood: Neighborhood, rows: Floats, curved: bool = False
    ) -> None:
        count, dimensions = landmarks.shape
        require_memory(
            7 * count**2 * (dimensions + 1),
            f"A smooth on {count:,} landmarks in {dimensions} dimensions",
            "Use fewer `landmarks`, or write a factor with many levels as (1 | g).",
        )
        # The long axis is the last in memory, which makes the arithmetic on it twice as fast.
        offsets = (np.ascontiguousarray(landmarks.T) - landmarks[:, :, None]).transpose(0, 2, 1)
        spectrum = roughness_spectrum(offsets, neighborhood)
        self.size = len(spectrum.smoothness)
        self.roughness = (1 - spectrum.smoothness + 1e-6) ** SURFACE_POWER
        self.floats_per_point = 2 * count
        self._box, self._sds = (rows.min(axis=0), rows.max(axis=0)), spectrum.smoothness
        self._landmarks, self._precisions = landmarks, spectrum.bandwidths**-2
        # The log of a landmark's weight is linear in 1, z and |z|^2.
        level = -np.log(spectrum.totals) - self._precisions * (landmarks**2).sum(axis=1) / 2
        self._exponents = np.vstack([level, landmarks.T * self._precisions, -self._precisions / 2])
        self._planes = spectrum.planes
        self._planes[:, :1] -= landmarks[:, None] @ self._planes[:, 1:]
        if curved:
            self._planes -= np.linalg.lstsq(with_constant(rows), self.columns(rows), rcond=None)[0]
        else:
            shares = self._weights(rows).T @ with_constant(rows) / len(rows)
            self._planes[:, 0] -= np.tensordot(shares, self._planes, 2)

    def _weights(self, z: Floats) -> Floats:
        weights = np.column_stack([np.ones(len(z)), z, (z * z).sum(axis=1)]) @ self._exponents
        weights -= weights.max(axis=1, keepdims=True)
        np.exp(np.maximum(weights, -50, out=weights), out=weights)
        weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _blend(self, z: Floats, planes: Floats) -> Floats:
        weights = self._weights(z)
        blended = weights @ planes.reshape(len(planes), -1)
        return (with_constant(z)[:, None] @ blended.reshape(len(z), *planes.shape[1:]))[:, 0]

    def _unbounded(self, z: Floats) -> Floats:
        step = max(1, 2**21 // max(1, self._planes[0].size))
        parts = [self._blend(z[at : at + step], self._planes) for at in range(0, len(z), step)]
        return np.vstack([np.empty((0, self.size)), *parts])

    def values(self, z: Floats, coefficients: Floats) -> Floats:
        values = self._blend(z, self._planes @ coefficients)
        if (outside := self._outside(z)).any():
            values[outside] = super().values(z[outside], coefficients)
        return values

    def total(self, z: Floats, shares: Floats) -> Floats:
        sums = self._weights(z).T @ (shares[:, None] * with_constant(z))
        return np.tensordot(sums, self._planes, 2)

    def slopes(self, z: Floats, coefficients: Floats) -> Floats:
        weights, planes = self._weights(z), self._planes @ coefficients
        heights = with_constant(z) @ planes.T
        heights -= (weights * heights).sum(axis=1, keepdims=True)
        pulls = weights * heights * self._precisions
        slopes = weights @ planes[:, 1:] + pulls @ self._landmarks - pulls.sum(axis=1)[:, None] * z
        if (outside := self._outside(z)).any():
            slopes[outside] = super().slopes(z[outside], coefficients)
        return slopes


class Curves(Bounded):
    """The smoothest curves of one coordinate, each scaled to its prior SD and held as a spline.

    Over ``rows`` they have no mean and no linear trend, and their mean squares sum to 1. With a
    ``period`` they repeat, and only their means are removed.
    """

    has_compact = True

    def __init__(self, rows: Floats, size: int, period: float | None = None) -> None:
        count, self._period = LANDMARKS_PER_CURVE * size, period
        even = max(EVEN_SHARE, 1 - MOST_BY_DENSITY / count)
        if period is None:
            knots = line_landmarks(rows, count, even)
            offsets = knots - knots[:, None]
        else:
            knots = line_landmarks(np.r_[0, np.round(rows % period, 9), period], count + 1, even)
            offsets = (knots[:-1] - knots[:-1, None] + period / 2) % period - period / 2
        spectrum = roughness_spectrum(offsets[:, :, None], CURVE_NEIGHBORHOOD)
        kept = slice(0, size) if period else slice(1, size + 1)  # the first is the straight line
        smoothness = spectrum.smoothness[kept]
        heights = spectrum.vectors[:, kept] * smoothness
        heights *= np.maximum(1 - smoothness, 1e-9) ** (-CURVE_POWER / 2)
        heights = np.vstack([heights, heights[:1]]) if period else heights
        spline = CubicSpline(knots, heights, bc_type="periodic" if period else "natural")
        self._knots, self._pieces, self.size = knots, spline.c.swapaxes(0, 1), heights.shape[1]
        self.floats_per_point = 12
        plane, raw = with_constant(rows)[:, : 1 if period else 2], self._unbounded(rows[:, None])
        trend = np.zeros((2, self.size))
        trend[: plane.shape[1]] = np.linalg.lstsq(plane, raw, rcond=None)[0]
        sds = (raw - with_constant(rows) @ trend).std(axis=0)
        self._pieces[:, 3] -= with_constant(knots[:-1]) @ trend
        self._pieces[:, 2] -= trend[1]
        self._pieces = np.ascontiguousarray(self._pieces) / np.linalg.norm(sds)
        ends = np.array([-np.inf, np.inf]) if period else knots[[0, -1]]
        self._box, self._sds = (ends[:1], ends[1:]), sds / np.linalg.norm(sds)

    def _powers(self, z: Floats) -> tuple[Ints, Floats]:
        """Each point's piece, and what multiplies its coefficients. The ends go straight."""
        knots, t = self._knots, z[:, 0] % self._period if self._period else z[:, 0]
        inside = t if self._period else np.clip(t, knots[0], knots[-1])
        piece = (np.searchsorted(knots, inside, "right") - 1).clip(0, len(knots) - 2)
        d, beyond = inside - knots[piece], t - inside
        return piece, np.column_stack(
            [d * d * (d + 3 * beyond), d * (d + 2 * beyond), d + beyond, np.ones(len(d))]
        )

    def _unbounded(self, z: Floats) -> Floats:
        return self._compact(*self._powers(z), np.empty((0, self.size))).columns()

    def _compact(self, piece: Ints, powers: Floats, more: Floats) -> Compact:
        right = np.vstack([self._pieces.reshape(-1, self.size), more])
        places = (4 * piece[:, None] + np.arange(4)).astype(np.int32).ravel()
        starts = np.arange(0, len(places) + 1, 4, dtype=np.int32)
        left = sparse.csr_array((powers.ravel(), places, starts), (len(piece), len(right)))
        return Compact(left, right)

    def compact(self, z: Floats) -> Compact:
        """A point beyond the rows gets a constant piece of its own."""
        (piece, powers), outside = self._powers(z), np.flatnonzero(self._outside(z))
        more = np.zeros((len(outside), 4, self.size))
        if len(outside):
            more[:, 3], powers[outside, :3] = self.columns(z[outside]), 0
            piece[outside] = len(self._pieces) + np.arange(len(outside))
        return self._compact(piece, powers, more.reshape(-1, self.size))

    def values(self, z: Floats, coefficients: Floats) -> Floats:
        return self.compact(z).times(coefficients)

    def total(self, z: Floats, shares: Floats) -> Floats:
        return self.compact(z).total(shares)


class TrendEffects(Basis):
    """How a response departs from a straight trend, which is the first coordinate.

    The first ``curved`` functions bend the trend, as a link function would. The others let its
    slope vary with the other coordinates. None has a linear part over ``rows``: one would repeat
    the trend, which was fitted to the labels, and so flatter the likelihood. Beyond ``limits``
    the functions no longer follow the trend.
    """

    def __init__(self, rows: Floats, limits: Floats, size: int) -> None:
        self._limits, held = limits, self._held(rows, limits)
        self._curves = Curves(held[:, 0], size)
        self._linear = np.linalg.lstsq(with_constant(held), held[:, :1] * held[:, 1:], None)[0]
        self.curved = self._curves.size
        self.size = self.floats_per_point = self.curved + rows.shape[1] - 1

    @staticmethod
    def _held(z: Floats, limits: Floats) -> Floats:
        return np.column_stack([np.clip(z[:, 0], *limits), z[:, 1:]])

    def columns(self, z: Floats) -> Floats:
        z = self._held(z, self._limits)
        products = z[:, :1] * z[:, 1:] - with_constant(z) @ self._linear
        return np.hstack([self._curves.columns(z[:, :1]), products])
