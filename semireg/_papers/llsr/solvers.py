"""Direct and iterative solvers for the LLSR system.

The system is singular wherever no label reaches a node. Both solvers therefore tie each node,
very weakly, to a fallback value. The share of a node's solution that comes from these ties is
negligible where labels reach it and near 1 where they do not, which is how such nodes are found.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from semireg._papers.llsr.system import LLSRSystem
from semireg._utils.exceptions import ConvergenceWarning, SizeLimitError, warn
from semireg._utils.memory import require_memory
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats

ANCHORS = (1e-13, 1e-10, 1e-7, 1e-4)  # relative to the diagonal; the first that factors is used
UNREACHED = 0.01  # a node that owes more than this share to the ties takes the fallback
TOLERANCE = 1e-12
MAX_STEPS = 20_000
FEWER_NODES = 'Use fewer `landmarks`, or solver="iterative".'


def _scale(system: LLSRSystem) -> tuple[Floats, Bools]:
    """What gives the system a diagonal of about 1, and the nodes that are tied to nothing."""
    isolated = system.degree < 1e-200
    return 1 / np.sqrt(np.where(isolated, 1, system.degree))[:, None], isolated


class DirectSolver:
    """One Cholesky factor of A: dense, or banded after reordering where A is sparse enough."""

    def __init__(self, system: LLSRSystem) -> None:
        self.system = system
        self._scale, isolated = _scale(system)
        factor = self._sparse if system.is_sparse() else self._dense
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
        self.unreached, self._refine = share > UNREACHED, share.max() > 1e-10

    def _require(self, width: int) -> None:
        n = len(self._scale)
        require_memory(n * width, f"A direct solve over {n:,} distinct rows", FEWER_NODES)

    def _dense(self, anchor: Floats) -> Callable[[Floats], Floats]:
        self._require(2 * len(anchor))
        matrix = self.system.dense_matrix()
        matrix *= self._scale
        matrix *= self._scale.T
        matrix[np.diag_indices(len(anchor))] += anchor
        return _cholesky(matrix)

    def _sparse(self, anchor: Floats) -> Callable[[Floats], Floats]:
        cliques = self.system.cliques
        n, size = cliques.shape
        links = sparse.csr_array(
            (np.ones(cliques.size, bool), cliques.ravel(), np.arange(n + 1) * size), shape=(n, n)
        )
        order = reverse_cuthill_mckee(links)
        place = np.argsort(order)
        width = int(np.ptp(place[cliques], axis=1).max()) + 1
        banded = 4 * width < n or n > 4000
        self._require(height := width if banded else n)
        lower = np.zeros(height * n)
        self.system.add_blocks(lower, place, height - banded, self._scale[:, 0])
        lower[:: height + (not banded)] += anchor[order]
        matrix = lower.reshape((height, n), order="F")
        if banded:
            band = linalg.cholesky_banded(matrix, True, lower=True, check_finite=False)
            solve = partial(linalg.cho_solve_banded, (band, True), check_finite=False)
            return lambda right: solve(right[order])[place]
        dense = _cholesky(matrix)
        return lambda right: dense(right[order])[place]

    def _anchored(self, f: Floats) -> Floats:
        return self._scale * self._inverse(self._anchor[:, None] * f / self._scale)

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        """The nodes' heights for each column of ``y``, the mean label at each point."""
        right = self._scale * self.system.residual(np.zeros_like(fallback), y)
        f = self._scale * self._inverse(right + self._anchor[:, None] * fallback / self._scale)
        if self._refine:  # moving the ties to the solution squares their already small effect
            f += self._anchored(f - fallback)
        return np.where(self.unreached[:, None], fallback, f)


def _cholesky(lower: Floats) -> Callable[[Floats], Floats]:
    factor = linalg.cho_factor(lower, lower=True, overwrite_a=True, check_finite=False)
    return partial(linalg.cho_solve, factor, check_finite=False)


class IterativeSolver:
    """Conjugate gradients that never form A.

    Each step is one sweep of the paper's Theorem 1.3: refit every local plane to its neighbours,
    and move every height toward what the planes say, in proportion to the node's total weight.
    """

    def __init__(self, system: LLSRSystem) -> None:
        self.system = system
        self._scale, isolated = _scale(system)
        self._anchor = np.where(isolated, 1, ANCHORS[0])[:, None]
        self._live = ~_cut_off(system)[:, None]
        reached = self._iterate(np.ones((len(system.points), 1)), np.zeros_like(self._scale))
        self.unreached = np.abs(1 - reached[:, 0]) > UNREACHED

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        return np.where(self.unreached[:, None], fallback, self._iterate(y, fallback))

    def _iterate(self, y: Floats, fallback: Floats) -> Floats:
        scale, nothing, live = self._scale, np.zeros_like(y), self._live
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
            warn(
                f"The iterative solver did not converge: a sweep still moves a fitted value by "
                f'{error.max():.1e} of the largest label. Use solver="direct", a larger `h` or '
                f"`neighbors`, or a `ridge` above 0.",
                ConvergenceWarning,
            )
        return fallback + scale * change


def _cut_off(system: LLSRSystem) -> Bools:
    """The nodes with no chain of appreciable weights to a label."""
    n, size, weights = len(system.nodes), len(system.points), system.patch.weights
    appreciable = weights > ANCHORS[0] * weights.sum(axis=1, keepdims=True)
    strong = sparse.csr_array(system.patch.matrix(appreciable, size), copy=True)
    strong.eliminate_zeros()
    strong.resize(size, size)
    group = connected_components(strong, directed=False)[1]
    return ~np.isin(group[:n], group[system.precision > 0])


def choose_solver(system: LLSRSystem, solver: str) -> DirectSolver | IterativeSolver:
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
