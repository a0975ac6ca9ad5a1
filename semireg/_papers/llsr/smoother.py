"""Local linear semi-supervised regression with fixed settings."""

from functools import cached_property
from typing import Any

import numpy as np

from semireg._core.fit import SurfaceValues
from semireg._geometry.kernels import Patch, Window
from semireg._geometry.planes import Moments, Planes
from semireg._papers.affinity import Affinity
from semireg._papers.llsr.solvers import DirectSolver, IterativeSolver, choose_solver
from semireg._papers.llsr.system import LLSRSystem, sum_of_planes
from semireg._papers.smoother import Smoother, Surface, pooling
from semireg._papers.space import Space
from semireg._utils.memory import require_memory
from semireg._utils.types import Floats


class LLSRSmoother(Smoother):
    """LLSR with gamma above 0. A node that no label reaches takes its nearest label's value."""

    large = ("system", "solver")

    def __init__(
        self,
        space: Space,
        window: Window,
        gamma: float,
        ridge: float,
        tangent: int = 0,
        solver: str = "auto",
        nodes: int | None = None,
    ) -> None:
        super().__init__(space)
        graph = space.graph(nodes)
        self.gamma, self.ridge, self.tangent, self._kind = gamma, ridge, tangent, solver
        self.affinity = Affinity(graph, window)
        n, (size, d) = len(graph.mass), graph.points.shape
        require_memory(
            n * (2 * (self.affinity.listed or size) + d * d),
            f"LLSR over {n:,} distinct rows in {d:,} dimensions",
            "Use fewer `landmarks` or predictors, or gamma=0.",
        )
        self.precision, self.pool = pooling(graph.of_label, self.sample.weights, size)
        self.coupling = np.r_[gamma * graph.mass, np.zeros(size - n)]
        self.unreached = self.solver.unreached
        self.nearest_site = space.nearest_site(self.affinity.nodes)
        self.of_site = graph.of_label[self.sample.label_sites.first]
        self.can_miss = window.h is not None or bool(self.unreached.any())
        self.landmarks = n if graph.sampled else None
        self.floats_per_point, self.floats_per_column = (
            self.affinity.floats_per_point,
            size * (d + 1),
        )
        if isinstance(self.solver, IterativeSolver):
            sweep = self.system.patch.weights.size * (d + 1)
            self.exact_columns = int(np.clip(2e9 / sweep, 32, self.exact_columns))

    @cached_property
    def system(self) -> LLSRSystem:
        points, patch = self.affinity.graph.points, self.affinity.between_nodes()
        return LLSRSystem(points, patch, self.coupling, self.precision, self.ridge, self.tangent)

    @cached_property
    def solver(self) -> DirectSolver | IterativeSolver:
        return choose_solver(self.system, self._kind)

    def bind(self, y: Floats) -> Surface:
        return NodeHeights(self, self.pool @ y)


class NodeHeights:
    """The nodes' heights for some responses, which a new point is fitted to in one update."""

    def __init__(self, smoother: LLSRSmoother, y: Floats) -> None:
        self.smoother, self.y = smoother, y
        self.f = smoother.solver.solve(y, smoother.nearest_site @ y[smoother.of_site])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"planes": self.planes, "targets": self.targets}

    @cached_property
    def planes(self) -> Floats:
        system = self.smoother.system
        return system.planes(self.f, system.slopes(self.f, self.y))

    @cached_property
    def targets(self) -> Floats:
        system = self.smoother.system
        return system.targets(self.f, self.y) / (system.coupling + system.precision)[:, None]

    def __call__(self, points: Floats, slopes: bool) -> SurfaceValues:
        smoother = self.smoother
        nearest, known = smoother.affinity.nearest(points)
        node = np.minimum(nearest, len(self.f) - 1)
        gradient = self.planes[node, 1:, 0] if slopes else None
        fitted = SurfaceValues(self.f[node], smoother.unreached[node], gradient)
        if len(new := np.delete(np.arange(len(points)), known)):
            for whole, part in zip(fitted, self._update(points[new], slopes), strict=True):
                if whole is not None:
                    whole[new] = part
            fitted.unreached[new] |= smoother.affinity.among(points[new], smoother.unreached)
        return fitted

    def _listen(self, points: Floats) -> tuple[Patch, Floats, Floats]:
        """Each point's weights, the nodes' pull on it, and their planes' mean height there."""
        patch, incoming = self.smoother.affinity.at(points)
        total = np.asarray(incoming.sum(axis=1))
        heard = sum_of_planes(incoming, self.planes, points) / np.maximum(total, 1e-300)[:, None]
        return patch, self.smoother.gamma * total, heard

    def _update(self, points: Floats, slopes: bool) -> SurfaceValues:
        """Theorem 1.3's update at each point, with the nodes held still."""
        smoother = self.smoother
        patch, pull, heard = self._listen(points)
        weights = patch.weights * patch.take(smoother.coupling + smoother.precision)
        moments = Moments(
            smoother.affinity.graph.points, points, patch.index, weights, smoother.ridge
        )
        planes = Planes(moments, smoother.ridge, pull, smoother.tangent)
        influence, anchor = planes.influence()
        values = patch.matrix(influence, len(self.targets)) @ self.targets + anchor[:, None] * heard
        gradient = planes.slopes(patch.take(self.targets[:, 0]), heard[:, 0]) if slopes else None
        return SurfaceValues(values, patch.lost, gradient)
