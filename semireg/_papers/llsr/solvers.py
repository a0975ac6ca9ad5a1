"""Direct and iterative solvers for the system A f = B y of `objective`.

The system is singular wherever no label reaches a node. Both solvers therefore tie each node,
very weakly, to a fallback value. The share of a node's solution that comes from these ties is
negligible where labels reach it and near 1 where they do not, which is how such nodes are found.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from semireg._papers.llsr.objective import MOST_DENSE_NODES, LLSRSystem
from semireg._utils.exceptions import ConvergenceWarning, SizeLimitError, warn
from semireg._utils.memory import require_memory
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats

FALLBACK_TIES = (1e-13, 1e-10, 1e-7, 1e-4)  # over the diagonal; the first that factors is used
UNREACHED = 0.01  # a node that owes more than this share to the ties takes the fallback
TOLERANCE = 1e-12  # the change in a sweep at which the iteration stops, over the largest label
MOST_SWEEPS = 20_000
NO_SUBNORMALS = 1e-60  # added to each entry, since products of far smaller ones are slow to round
MOST_DIRECT_FLOPS = 5e12  # a dense solve with more would take minutes

Inverse = Callable[[Floats], Floats]


def _equilibrate(system: LLSRSystem) -> tuple[Floats, Bools]:
    """Find the scales that give A a diagonal of about 1, and the nodes that are tied to nothing."""
    is_isolated = system.degree < 1e-200
    return 1 / np.sqrt(np.where(is_isolated, 1, system.degree))[:, None], is_isolated


class DirectSolver:
    """One Cholesky factor of A: dense, or banded after reordering where A is sparse enough."""

    def __init__(self, system: LLSRSystem) -> None:
        self.system = system
        self._scale, is_isolated = _equilibrate(system)
        factor = self._sparse_factor() if system.is_sparse() else self._dense_factor()
        for tie in FALLBACK_TIES:
            self._ties = np.where(is_isolated, 1, tie)
            try:
                self._inverse = factor(self._ties)
                break
            except linalg.LinAlgError:
                continue
        else:
            raise ValueError(
                "The weights are too uneven to solve for. Use a larger `h` or `neighbors`, "
                "or a `ridge` above 0."
            )
        share = np.abs(self._through_ties(np.ones_like(self._scale))[:, 0])
        self.unreached = share > UNREACHED
        self._ties_matter = share.max() > 1e-10

    def _require_memory(self, width: int) -> None:
        n = len(self._scale)
        remedy = 'Use fewer `landmarks`, or solver="iterative".'
        require_memory(n * width, f"A direct solve over {n:,} distinct rows", remedy)

    def _dense_factor(self) -> Callable[[Floats], Inverse]:
        """Form A, and return the function that factors it with some ties on its diagonal."""
        self._require_memory(2 * len(self._scale))
        matrix = self.system.dense_matrix()
        matrix *= self._scale
        matrix *= self._scale.T
        return partial(_cholesky, matrix)

    def _sparse_factor(self) -> Callable[[Floats], Inverse]:
        """Do the same in the reverse Cuthill-McKee order, and in a band if that is narrow."""
        cliques = self.system.cliques
        n, size = cliques.shape
        entries = (np.ones(cliques.size, bool), cliques.ravel(), np.arange(n + 1) * size)
        order = reverse_cuthill_mckee(sparse.csr_array(entries, shape=(n, n)))
        place = np.argsort(order)
        band = int(np.ptp(place[cliques], axis=1).max()) + 1
        is_banded = 4 * band < n or n > MOST_DENSE_NODES
        height = band if is_banded else n
        stride = band - 1 if is_banded else n
        self._require_memory(2 * height)
        lower = np.zeros(height * n)
        self.system.add_blocks(lower, place, stride, self._scale[:, 0])
        matrix = lower.reshape((height, n), order="F")

        def factor(ties: Floats) -> Inverse:
            inverse = (_banded_cholesky if is_banded else _cholesky)(matrix, ties[order])
            return lambda right: inverse(right[order])[place]

        return factor

    def _through_ties(self, fallback: Floats) -> Floats:
        """Compute the part of the solution that the ties to ``fallback`` contribute."""
        return self._scale * self._inverse(self._ties[:, None] * fallback / self._scale)

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        """Find the nodes' heights for each column of ``y``, the mean label at each point."""
        right = self._scale * self.system.residual(np.zeros_like(fallback), y)
        f = self._scale * self._inverse(right + self._ties[:, None] * fallback / self._scale)
        if self._ties_matter:  # moving the ties to the solution squares their small effect
            f += self._through_ties(f - fallback)
        return np.where(self.unreached[:, None], fallback, f)


def _cholesky(lower: Floats, ties: Floats) -> Inverse:
    matrix = lower + NO_SUBNORMALS
    matrix[np.diag_indices(len(ties))] += ties
    factor = linalg.cho_factor(matrix, lower=True, overwrite_a=True, check_finite=False)
    return partial(linalg.cho_solve, factor, check_finite=False)


def _banded_cholesky(lower: Floats, ties: Floats) -> Inverse:
    band = lower + NO_SUBNORMALS
    band[0] += ties
    factor = linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    return partial(linalg.cho_solve_banded, (factor, True), check_finite=False)


class IterativeSolver:
    """Conjugate gradients that never form A.

    Each step is one sweep of the paper's Theorem 1.3: refit every local plane to its neighbours,
    and move every height toward what the planes say, in proportion to the node's total weight.
    """

    def __init__(self, system: LLSRSystem, was_requested: bool) -> None:
        """If it stops early, that is an error unless the user asked for this solver."""
        self.system = system
        self._was_requested = was_requested
        self._scale, is_isolated = _equilibrate(system)
        self._ties = np.where(is_isolated, 1, FALLBACK_TIES[0])[:, None]
        self._is_connected = _connected_to_labels(system)[:, None]
        reached = self._iterate(np.ones((len(system.points), 1)), np.zeros_like(self._scale))
        self.unreached = np.abs(1 - reached[:, 0]) > UNREACHED

    def solve(self, y: Floats, fallback: Floats) -> Floats:
        """Find the nodes' heights for each column of ``y``, the mean label at each point."""
        return np.where(self.unreached[:, None], fallback, self._iterate(y, fallback))

    def _residual(self, f: Floats, y: Floats) -> Floats:
        return self._is_connected * self._scale * self.system.residual(f, y)

    def _iterate(self, y: Floats, start: Floats) -> Floats:
        largest = np.maximum(np.abs(y).max(axis=0), 1e-300)
        residual = self._residual(start, y)
        direction = residual.copy()
        change = np.zeros_like(start)
        squares = (residual**2).sum(axis=0)
        for _ in range(MOST_SWEEPS):
            error = np.abs(self._scale * residual).max(axis=0) / largest
            is_open = error > TOLERANCE
            if not is_open.any():
                break
            image = self._ties * direction
            image -= self._residual(self._scale * direction, np.zeros_like(y))
            curvature = (direction * image).sum(axis=0)
            if (is_open & (curvature <= 0)).any():
                break
            step = np.divide(squares, curvature, out=np.zeros_like(squares), where=is_open)
            change += step * direction
            residual -= step * image
            previous = np.where(is_open, squares, np.inf)
            squares = (residual**2).sum(axis=0)
            direction = residual + direction * squares / previous
            heartbeat()
        if error.max() > TOLERANCE:
            problem = (
                f"The iterative solver did not converge: a sweep still moves a fitted value by "
                f"{error.max():.1e} of the largest label. Use a larger `h` or `neighbors`, fewer "
                '`landmarks`, a `ridge` above 0, or solver="direct".'
            )
            if not self._was_requested:
                raise ValueError(problem)
            warn(problem, ConvergenceWarning)
        return start + self._scale * change


def _connected_to_labels(system: LLSRSystem) -> Bools:
    """Mark the nodes that have a chain of appreciable weights to a label."""
    size = len(system.points)
    weights = system.kernel.weights
    is_appreciable = weights > FALLBACK_TIES[0] * weights.sum(axis=1, keepdims=True)
    edges = sparse.csr_array(system.kernel.matrix(is_appreciable, size), copy=True)
    edges.eliminate_zeros()
    edges.resize(size, size)
    component = connected_components(edges, directed=False)[1]
    return np.isin(component[: len(system.nodes)], component[system.precision > 0])


def choose_solver(system: LLSRSystem, solver: str) -> DirectSolver | IterativeSolver:
    """Build a solver. "auto" is direct, unless that would not fit in memory or take minutes."""
    if solver == "direct":
        return DirectSolver(system)
    is_affordable = system.is_sparse() or len(system.nodes) ** 3 * system.rank < MOST_DIRECT_FLOPS
    if solver == "auto" and is_affordable:
        try:
            return DirectSolver(system)
        except SizeLimitError:
            pass
    return IterativeSolver(system, was_requested=solver == "iterative")
