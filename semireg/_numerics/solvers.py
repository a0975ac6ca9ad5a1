"""Direct and iterative solvers for the LLSR system.

The system is singular wherever no label reaches a node. Both solvers therefore tie each node,
very weakly, to a fallback value. The share of a node's solution that comes from these ties is
negligible where labels reach it and near 1 where they do not, which is how such nodes are found.
"""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from semireg._exceptions import ConvergenceWarning, SizeLimitError
from semireg._numerics.memory import require_memory
from semireg._numerics.runtime import heartbeat
from semireg._numerics.system import System
from semireg._types import Bools, Floats

ANCHORS = (1e-13, 1e-10, 1e-7, 1e-4)  # relative to the diagonal; the first that factors is used
TOLERANCE = 1e-12
MAX_STEPS = 20_000
FEWER_NODES = 'Use fewer `landmarks`, or solver="iterative".'


def _scale(system: System) -> tuple[Floats, Bools]:
    """What gives the system a diagonal of about 1, and the nodes that are tied to nothing."""
    isolated = system.degree < 1e-200
    return 1 / np.sqrt(np.where(isolated, 1, system.degree))[:, None], isolated


class DirectSolver:
    """One Cholesky factor of A: dense, or banded after reordering where A is sparse enough."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._scale, isolated = _scale(system)
        factor = self._sparse() if system.is_sparse() else self._dense()
        for anchor in ANCHORS:
            self._anchor = np.where(isolated, 1, anchor)
            try:
                self._inverse = factor(self._anchor)
                break
            except linalg.LinAlgError:
                continue
        else:
            raise ValueError(
                "The weights are too uneven to solve for. Use a larger `h` or `neighbors`, "
                "or a `ridge` above 0."
            )
        share = np.abs(self._anchored(np.ones_like(self._scale))[:, 0])
        self.unreached, self._refine = share > 0.01, share.max() > 1e-10

    def _dense(self) -> Callable[[Floats], Callable[[Floats], Floats]]:
        n = len(self._scale)
        require_memory(3 * n**2, f"A direct solve over {n:,} distinct rows", FEWER_NODES)
        matrix = self.system.dense_matrix()
        matrix *= self._scale
        matrix *= self._scale.T
        return partial(_dense_factor, matrix)

    def _sparse(self) -> Callable[[Floats], Callable[[Floats], Floats]]:
        n, listed = self.system.patch.weights.shape
        what = f"A direct solve over {n:,} distinct rows"
        growth = min(2 ** min(self.system.nodes.shape[1], 20), listed)
        require_memory(4 * n * min(n, listed * growth), what, FEWER_NODES)
        scale = sparse.diags_array(self._scale[:, 0])
        matrix = sparse.csr_array(scale @ self.system.sparse_matrix() @ scale)
        order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
        place, entries = np.argsort(order), matrix.tocoo()
        column = place[entries.col]
        depth = place[entries.row] - column
        width = int(depth.max(initial=0)) + 1
        if 8 * width > n and n <= 4000:
            return partial(_dense_factor, matrix.toarray(order="F"))
        require_memory(n * width, what, FEWER_NODES)

        def factor(anchor: Floats) -> Callable[[Floats], Floats]:
            band, below = np.zeros((width, n), order="F"), depth >= 0
            band[depth[below], column[below]] = entries.data[below]
            band[0] += anchor[order]
            band = linalg.cholesky_banded(band, True, lower=True, check_finite=False)
            solve = partial(linalg.cho_solve_banded, (band, True), check_finite=False)
            return lambda right: solve(right[order])[place]

        return factor

    def _anchored(self, f: Floats) -> Floats:
        return self._scale * self._inverse(self._anchor[:, None] * f / self._scale)

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        """The nodes' heights for each column of ``y``, the mean label at each point."""
        right = self._scale * self.system.residual(np.zeros_like(fallback), y)
        f = self._scale * self._inverse(right + self._anchor[:, None] * fallback / self._scale)
        if self._refine:  # moving the ties to the solution squares their already small effect
            f += self._anchored(f - fallback)
        return f


def _dense_factor(matrix: Floats, anchor: Floats) -> Callable[[Floats], Floats]:
    shifted = matrix.copy(order="F")
    shifted[np.diag_indices(len(anchor))] += anchor
    factor = linalg.cho_factor(shifted, overwrite_a=True, check_finite=False)
    return partial(linalg.cho_solve, factor, check_finite=False)


class IterativeSolver:
    """Conjugate gradients that never form A.

    Each step is one sweep of the paper's Theorem 1.3: refit every local plane to its neighbours,
    and move every height toward what the planes say, in proportion to the node's total weight.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        self._scale, isolated = _scale(system)
        self._anchor = np.where(isolated, 1, ANCHORS[0])[:, None]
        self.unreached = _cut_off(system)

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        scale, nothing = self._scale, np.zeros_like(y)
        live = ~self.unreached[:, None]
        residual = live * scale * self.system.residual(fallback, y)
        size = np.maximum(np.abs(y).max(axis=0), 1e-300)
        change, direction = np.zeros_like(fallback), residual.copy()
        energy = (residual**2).sum(axis=0)
        for _ in range(MAX_STEPS):
            error = np.abs(scale * residual).max(axis=0) / size
            if not (active := error > TOLERANCE).any():
                break
            image = self._anchor * direction
            image -= live * scale * self.system.residual(scale * direction, nothing)
            curvature = (direction * image).sum(axis=0)
            if (active & (curvature <= 0)).any():
                break
            step = np.divide(energy, curvature, out=np.zeros_like(energy), where=active)
            change += step * direction
            residual -= step * image
            energy, previous = (residual**2).sum(axis=0), energy
            direction = residual + direction * energy / np.where(active, previous, np.inf)
            heartbeat()
        if error.max() > TOLERANCE:
            warnings.warn(
                f"The iterative solver did not converge: a sweep still moves a fitted value by "
                f'{error.max():.1e} of the largest label. Use solver="direct", a larger `h` or '
                f"`neighbors`, or a `ridge` above 0.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return fallback + scale * change


def _cut_off(system: System) -> Bools:
    """The nodes with no chain of appreciable weights to a label."""
    n, size, weights = len(system.nodes), len(system.points), system.patch.weights
    appreciable = weights > ANCHORS[0] * weights.sum(axis=1, keepdims=True)
    strong = sparse.csr_array(system.patch.matrix(appreciable, size), copy=True)
    strong.eliminate_zeros()
    strong.resize(size, size)
    group = connected_components(strong, directed=False)[1]
    return ~np.isin(group[:n], group[system.trust > 0])


def choose_solver(system: System, solver: str) -> DirectSolver | IterativeSolver:
    """The automatic choice is direct unless that would not fit in memory or would take minutes."""
    if solver == "direct":
        return DirectSolver(system)
    n, rank = system.whiten.shape[:2]
    if solver == "auto" and (system.is_sparse() or n**3 * rank < 5e12):
        try:
            return DirectSolver(system)
        except SizeLimitError:
            pass
    return IterativeSolver(system)
