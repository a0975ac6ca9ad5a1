"""Weighted least-squares planes through many neighbourhoods at once."""

from functools import cached_property

import numpy as np

from semireg._utils.types import Floats, Ints

RANK_TOLERANCE = 1e-12  # a direction with less of the local variance than this gets no slope
RAW_MOMENT_COLUMNS = 24
RAW_MOMENT_SHARE = 1e-7  # raw moments serve while they leave nine digits


def floats_per_centre(points: int, listed: int | None, dimensions: int) -> int:
    """The size of the largest working array, for cutting centres into blocks."""
    if listed is None and dimensions <= RAW_MOMENT_COLUMNS:
        return max(4 * points, dimensions**2)
    return (listed or points) * dimensions + dimensions**2


def invert(values: Floats, floor: Floats | float = 0.0) -> Floats:
    """The reciprocals of ascending eigenvalues, with 0 for those that are only rounding."""
    least = np.maximum(RANK_TOLERANCE * values[:, -1], np.maximum(floor, 1e-290))
    return np.divide(1, values, out=np.zeros_like(values), where=values > least[:, None])


class Moments:
    """The weighted moments of the points around each centre.

    Where every centre weighs every point, the moments are one matrix product with the points'
    own squares. That cancels badly in a narrow neighbourhood, so such centres, like all with
    listed neighbours, use explicit differences from their heaviest point.

    Attributes
    ----------
    total : (q,) sum of the weights
    offset : (q, d) weighted mean of the points, less the centre
    scatter : (q, d, d) weighted sum of squares about that mean
    """

    def __init__(
        self, points: Floats, centres: Floats, index: Ints | None, weights: Floats, ridge: float
    ) -> None:
        q, d = centres.shape
        self.points, self.weights = points, weights
        self.total = np.maximum(weights.sum(axis=1), 1e-300)
        self.floor = self.total * (1e-13 * np.abs(centres).max(axis=1)) ** 2
        self._explicit: Ints | slice = slice(None)
        self._mean = np.zeros((q, d))
        self.offset, self.scatter = np.zeros((q, d)), np.zeros((q, d, d))
        self._raw = index is None and d <= RAW_MOMENT_COLUMNS
        if self._raw:
            self._explicit = self._raw_moments(centres, ridge)
        rows = self._explicit
        own = weights[rows]
        heaviest = own.argmax(axis=1)
        base = points[heaviest if index is None else index[np.arange(q), heaviest]]
        self._deviations = (points if index is None else points[index]) - base[:, None]
        shift = (own[:, None] @ self._deviations)[:, 0] / self.total[rows, None]
        self._deviations -= shift[:, None]
        self.offset[rows] = base - centres[rows] + shift
        self.scatter[rows] = (self._deviations * own[..., None]).swapaxes(1, 2) @ self._deviations

    def _raw_moments(self, centres: Floats, ridge: float) -> Ints:
        """Fill in the moments by matrix products, and return the centres that this fails."""
        points, d = self.points, centres.shape[1]
        a, b = np.triu_indices(d)
        sums = self.weights @ np.column_stack([points, points[:, a] * points[:, b]])
        self._mean = sums[:, :d] / self.total[:, None]
        self.offset = self._mean - centres
        self.scatter[:, a, b] = self.scatter[:, b, a] = sums[:, d:] - sums[:, a] * self._mean[:, b]
        needed = RAW_MOMENT_SHARE * sums[:, d:][:, a == b].sum(axis=1) - self.penalty(ridge)
        doubtful = np.flatnonzero(needed >= 0)
        return doubtful[np.linalg.eigvalsh(self.scatter[doubtful])[:, 0] <= needed[doubtful]]

    def penalty(self, ridge: float) -> Floats:
        """``ridge`` times the mean eigenvalue of the sum of squares about the centre."""
        trace = np.trace(self.scatter, axis1=1, axis2=2) + self.total * (self.offset**2).sum(1)
        return ridge * trace / self.offset.shape[1]

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(self.scatter)
        return np.maximum(values, 0), vectors

    def factor(self, lever: Floats, penalty: Floats, tangent: int = 0) -> Floats:
        """C with C'C the pseudo-inverse of scatter + lever * offset offset' + penalty.

        With ``tangent``, the inverse is taken within that many leading axes of the scatter.
        """
        d = self.offset.shape[1]
        squares = (
            self.scatter + lever[:, None, None] * self.offset[:, None] * self.offset[..., None]
        )
        if 0 < tangent < d:
            axes = self.spectrum[1][:, :, -tangent:]
            values, vectors = np.linalg.eigh(axes.swapaxes(1, 2) @ squares @ axes)
            vectors = axes @ vectors
        else:
            values, vectors = np.linalg.eigh(squares)
        inverse = invert(np.maximum(values, 0) + penalty[:, None], self.floor)
        return vectors.swapaxes(1, 2) * np.sqrt(inverse)[..., None]

    def along(self, direction: Floats) -> Floats:
        """Each point's deviation from the mean, times its centre's ``direction``: (q, points)."""
        explicit = (self._deviations @ direction[self._explicit, :, None])[..., 0]
        if not self._raw:
            return explicit
        product = direction @ self.points.T
        product -= (direction * self._mean).sum(axis=1, keepdims=True)
        product[self._explicit] = explicit
        return product

    def regress(self, values: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of ``values``, and their weighted products with the deviations."""
        weighted = self.weights * values
        mean = weighted.sum(axis=1) / self.total
        rows = self._explicit
        centred = weighted[rows] - self.weights[rows] * mean[rows, None]
        cross = np.zeros_like(self.offset)
        if self._raw:
            cross = weighted @ self.points - (mean * self.total)[:, None] * self._mean
        cross[rows] = (centred[:, None] @ self._deviations)[:, 0]
        return mean, cross


class Planes:
    """A ridged plane through each neighbourhood, and a point of weight ``anchor`` at its centre.

    The anchor is how a new point of LLSR hears what its neighbours' planes predict for it.
    """

    def __init__(self, moments: Moments, ridge: float, anchor: Floats, tangent: int = 0) -> None:
        self.moments = moments
        self._share = moments.total / (moments.total + anchor)
        self._lever = anchor * self._share
        self._factor = moments.factor(self._lever, moments.penalty(ridge), tangent)

    def _solve(self, right: Floats) -> Floats:
        return ((self._factor @ right[..., None]).swapaxes(1, 2) @ self._factor)[:, 0]

    def influence(self) -> tuple[Floats, Floats]:
        """What each point, and the anchor, contributes to the height at the centre per unit."""
        moments = self.moments
        direction = self._solve(moments.offset * self._share[:, None])
        anchor = 1 - self._share + self._lever * (direction * moments.offset).sum(axis=1)
        points = moments.along(-direction)
        points += ((1 - anchor) / moments.total)[:, None]
        points *= moments.weights
        return points, anchor

    def slopes(self, values: Floats, anchor_value: Floats | float = 0.0) -> Floats:
        mean, cross = self.moments.regress(values)
        shift = self._lever * (mean - anchor_value)
        return self._solve(cross + shift[:, None] * self.moments.offset)
