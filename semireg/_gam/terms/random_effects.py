"""The columns and priors of random effects: one for each level of a group, or several."""

from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from semireg._gam.term import (
    LOG_STEP,
    Multiplier,
    Parameter,
    Penalty,
    RandomTerm,
    Term,
)
from semireg._utils.records import record
from semireg._utils.types import Bools, Floats, Ints

NUGGET = 1e-6  # of the total variance, so that a correlation of 1 still has a precision


def block_rows(blocks: Ints, values: Floats, is_used: Bools, count: int) -> sparse.csr_array:
    """Put each row of ``values`` that ``is_used`` into one of ``count`` blocks of columns."""
    width = values.shape[1]
    columns = (blocks[is_used, None] * width + np.arange(width)).ravel()
    starts = np.r_[0, np.cumsum(is_used)] * width
    shape = len(blocks), count * width
    return sparse.csr_array((values[is_used].ravel(), columns, starts), shape)


class GroupTerm(RandomTerm):
    """A random term with effects for the ``levels`` that have a label. Other levels get 0."""

    group: int

    def __init__(self, label: str, group: int, levels: Ints) -> None:
        self.label = label
        self.group = group
        self.levels = levels
        self._positions = np.full(levels.max() + 2, len(levels))  # the last is for any other code
        self._positions[levels] = np.arange(len(levels))

    def positions(self, x: Floats) -> Ints:
        """Find each row's level among ``levels``. A level with no label comes after them all."""
        codes = x[:, self.group]
        is_code = (codes >= 0) & (codes < len(self._positions)) & (codes == np.floor(codes))
        return self._positions[np.where(is_code, codes, -1).astype(np.intp)]


@record("level effects")
class LevelEffects(GroupTerm):
    """One independent effect for each level."""

    def __init__(self, label: str, group: int, levels: Ints, slope: Multiplier | None) -> None:
        super().__init__(label, group, levels)
        self.slope = slope
        self.size = len(levels)
        self.penalties = (Penalty(label, "random"),)
        self._unit = slope.unit if slope else 1.0

    @property
    def reads(self) -> list[int]:
        return [self.group, *([self.slope.column] if self.slope else [])]

    def moved(self, label: str, shift: int) -> Term:
        slope = self.slope and self.slope.moved(shift)
        term = LevelEffects(label, self.group + shift, self.levels, slope)
        return term.for_predictor(self.predictor)

    def precision(self, weights: Floats) -> Floats:
        return np.full((1, self.size), weights[0])

    def effects(self) -> dict[str, sparse.csr_array]:
        return {"": sparse.eye_array(self.size, format="csr") / self._unit}

    def parameters(self, weights: Floats) -> list[Parameter]:
        return [Parameter("sd", "", weights[0] ** -0.5 / self._unit)]

    def _loadings(self, x: Floats) -> Floats:
        return np.ones((len(x), 1)) if self.slope is None else self.slope.at(x)[:, None]

    def columns(self, x: Floats) -> sparse.csr_array:
        places = self.positions(x)
        return block_rows(places, self._loadings(x), places < self.size, self.size)

    def innovations(self, x: Floats, weights: Floats) -> sparse.csr_array:
        codes, places = np.unique(x[:, self.group], return_inverse=True)
        sds = self._loadings(x) / np.sqrt(weights[0])
        return block_rows(places, sds, self.positions(x) == self.size, len(codes))

    def add_slopes(self, x: Floats, coefficients: Floats, slopes: Floats) -> None:
        if self.slope is not None:
            effects = np.r_[coefficients, 0][self.positions(x)]
            slopes[:, self.slope.column] += effects / self.slope.unit


@record("correlated effects")
class CorrelatedEffects(GroupTerm):
    """Several effects for each level, with any covariance between them.

    The effects are those of a constant and the columns ``slopes``, times ``matrix``.
    The matrix makes them orthonormal over the rows. The parameters are the entries of the matrix
    logarithm of their covariance (Pinheiro and Bates, 1996), which are free, and which a rotation
    only mixes. So the search is the same whatever the origin and units of the columns.

    ``names`` are those of the effects as written: one for each slope, after any for the constant.
    """

    def __init__(
        self,
        label: str,
        group: int,
        levels: Ints,
        slopes: Ints,
        matrix: Floats,
        names: tuple[str, ...],
    ) -> None:
        super().__init__(label, group, levels)
        self.slopes = slopes
        self.matrix = matrix
        self.names = names
        self.bandwidth = self.floats_per_point = count = len(names)
        self.size = count * len(levels)
        self._pairs = list(combinations(range(count), 2))
        self.penalties = (
            *(Penalty(f"{label}[{i}]", "random") for i in range(count)),
            *(Penalty(f"{label}[{i}, {j}]", "correlation") for i, j in self._pairs),
        )

    @property
    def reads(self) -> list[int]:
        return [self.group, *self.slopes.tolist()]

    def moved(self, label: str, shift: int) -> Term:
        parts = self.levels, self.slopes + shift, self.matrix, self.names
        return CorrelatedEffects(label, self.group + shift, *parts).for_predictor(self.predictor)

    def _covariance(self, weights: Floats) -> Floats:
        """Compute the covariance of one level's effects, as the exponential of a matrix."""
        count = self.bandwidth
        entries = -np.log(weights)
        logarithm = np.diag(entries[:count])
        logarithm[np.triu_indices(count, 1)] = entries[count:]
        logs, axes = np.linalg.eigh(logarithm, "U")
        return (axes * (np.exp(logs) + NUGGET * np.exp(logs).sum())) @ axes.T

    def _band(self, block: Floats) -> Floats:
        """Repeat a block along the diagonal, once for each level, as a band."""
        rows = [np.r_[block.diagonal(-d), np.zeros(d)] for d in range(len(block))]
        return np.tile(rows, len(self.levels))

    def precision(self, weights: Floats) -> Floats:
        return self._band(linalg.inv(self._covariance(weights)))

    def precision_slopes(self, weights: Floats) -> Floats:
        """Differentiate the covariance, which loses no digits where it is near singular."""
        inverse = np.linalg.inv(self._covariance(weights))
        bands = []
        for step in np.exp(LOG_STEP * np.eye(len(weights))):
            fall = self._covariance(weights / step) - self._covariance(weights * step)
            bands.append(self._band(inverse @ fall @ inverse))
        return np.array(bands) / (2 * LOG_STEP)

    def _loadings(self, x: Floats) -> Floats:
        return self.matrix[0] + x[:, self.slopes] @ self.matrix[1:]

    def columns(self, x: Floats) -> sparse.csr_array:
        places = self.positions(x)
        count = len(self.levels)
        return block_rows(places, self._loadings(x), places < count, count)

    def innovations(self, x: Floats, weights: Floats) -> sparse.csr_array:
        codes, places = np.unique(x[:, self.group], return_inverse=True)
        loadings = self._loadings(x) @ np.linalg.cholesky(self._covariance(weights))
        return block_rows(places, loadings, self.positions(x) == len(self.levels), len(codes))

    def add_slopes(self, x: Floats, coefficients: Floats, slopes: Floats) -> None:
        effects = np.vstack([coefficients.reshape(-1, self.bandwidth), np.zeros(self.bandwidth)])
        slopes[:, self.slopes] += effects[self.positions(x)] @ self.matrix[1:].T

    def effects(self) -> dict[str, sparse.csr_array]:
        each = sparse.eye_array(len(self.levels))
        pairs = zip(self.names, self.matrix[-self.bandwidth :], strict=True)
        return {name: sparse.csr_array(sparse.kron(each, row[None])) for name, row in pairs}

    def parameters(self, weights: Floats) -> list[Parameter]:
        names = self.names
        rows = self.matrix[-self.bandwidth :]
        covariance = rows @ self._covariance(weights) @ rows.T
        sds = np.sqrt(covariance.diagonal())
        correlations = covariance / sds / sds[:, None]
        return [
            *(Parameter("sd", name, sd) for name, sd in zip(names, sds, strict=True)),
            *(
                Parameter("cor", f"{names[i]}, {names[j]}", correlations[i, j])
                for i, j in self._pairs
            ),
        ]
