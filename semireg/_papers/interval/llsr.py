"""LLSR under the optimistic superset loss, for labels that are intervals.

Both smoothers extend their exact counterparts. What they inherit, such as ``bind`` and
``leverage``, describes the linear fit in which each interval is one number.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from semireg._core.fit import SurfaceValues
from semireg._geometry.kernels import Patch
from semireg._geometry.planes import Moments
from semireg._papers.affinity import FEWER_ROWS
from semireg._papers.interval.bounds import (
    Bounds,
    Neighbourhoods,
    Ridge,
    plane_values,
    solve_planes,
)
from semireg._papers.interval.newton import IntervalProblems, Step, exact_step
from semireg._papers.llsr.smoother import LLSRSmoother, NodeHeights
from semireg._papers.llsr.solvers import IterativeSolver, choose_solver
from semireg._papers.llsr.system import LLSRSystem, local_moments
from semireg._papers.local_regression import LocalSmoother
from semireg._papers.smoother import Surface
from semireg._utils.memory import blocks, require_memory
from semireg._utils.types import Bools, Floats


class IntervalLocalSmoother(LocalSmoother):
    """gamma = 0: each point's plane is a problem of its own."""

    linear = exact_loo = False

    def surface(self) -> Surface:
        sites, site = self.space.sites, self.sample.label_sites.of_row
        bounds, nothing = Bounds(self.sample, sites, site), np.zeros(len(sites))
        problems = Neighbourhoods(bounds, self._precision, nothing, nothing, self.ridge)
        return partial(self._solve, problems)

    def _solve(self, problems: Neighbourhoods, points: Floats, slopes: bool) -> SurfaceValues:
        f, gradient = np.empty(len(points)), np.empty(points.shape)
        lost = np.empty(len(points), bool)
        for part in blocks(len(points), problems.bounds.floats_per_centre(self.floats_per_point)):
            patch = self.window.around(self.space.tree, points[part])
            zero, lost[part] = np.zeros(len(patch.lost)), patch.lost
            f[part], gradient[part] = problems.solve(points[part], patch, zero, zero)
        return SurfaceValues(f[:, None], lost, gradient if slopes else None)


class IntervalLLSRSmoother(LLSRSmoother):
    """gamma above 0: Newton's method on all nodes at once."""

    linear = False

    def surface(self) -> Surface:
        return _IntervalSolution(self)


class _ActiveSystem(LLSRSystem):
    """The system in which each centre hears its active bounds only."""

    def __init__(self, smoother: LLSRSmoother, bounds: Bounds, patch: Patch, ridge: Ridge) -> None:
        self.ridge, coupling = ridge, bounds.padded(smoother.system.coupling)
        super().__init__(
            bounds.points, patch, coupling, bounds.precision, smoother.ridge, smoother.tangent
        )

    def factor(self, moments: Moments, part: slice, ridge: float, tangent: int) -> Floats:
        return self.ridge.factor(moments, moments.total, part)


class _IntervalSolution(NodeHeights):
    def __init__(self, smoother: LLSRSmoother) -> None:
        super().__init__(smoother, smoother.pool @ smoother.sample.response[:, None])
        exact, graph = smoother.system, smoother.affinity.graph
        self.bounds = bounds = Bounds(smoother.sample, graph.points, graph.of_label)
        start, reached = exact.slopes(self.f, self.y)[..., 0], ~smoother.unreached
        f, slopes = self._minimise(self.f[:, 0], start)
        # Rounding decides the minimum at a node that no label reaches, so it keeps its fallback.
        f, slopes = np.where(reached, f, self.f[:, 0]), np.where(reached[:, None], slopes, start)
        self.f = f[:, None]
        self.planes = exact.planes(self.f, slopes[..., None])
        heights = bounds.padded(f)[: bounds.size]
        self.problems = Neighbourhoods(
            bounds, exact.precision, exact.coupling, heights, smoother.ridge, smoother.tangent
        )

    def _minimise(self, f: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        """From the fit to the intervals' numbers, solve for the active bounds until they settle."""
        smoother, bounds, nodes = self.smoother, self.bounds, self.smoother.affinity.nodes
        patch = smoother.affinity.between_nodes()
        (n, d), width = nodes.shape, patch.weights.shape[1]
        extra = min(len(bounds.at), width * int(bounds.counts.max()))
        require_memory(
            n * (width + extra) * (12 if patch.index is None else 14 + 2 * d),
            f"LLSR on intervals over {n:,} distinct rows",
            FEWER_ROWS,
        )
        total = smoother.coupling + smoother.precision
        parts = local_moments(smoother.affinity.graph.points, patch, total, smoother.ridge)
        ridge = Ridge.joined([Ridge.of(one, smoother.ridge, smoother.tangent) for _, one in parts])
        patch, coupling = bounds.extend(patch), bounds.padded(smoother.system.coupling)
        kind = "iterative" if isinstance(smoother.solver, IterativeSolver) else "auto"
        precision = patch.weights * patch.take(bounds.precision)
        sides = np.broadcast_arrays(patch.take(bounds.lower), patch.take(bounds.upper), precision)
        lower, upper, strength = (side[:, width:].reshape(1, -1) for side in sides)
        data = IntervalProblems(lower, upper, strength)
        y, fallback = bounds.y[:, None], f[:, None]

        def propose(planes: Floats, _: Bools) -> Step:
            f, slopes = planes[0, :n], planes[0, n:].reshape(n, d)
            fit = plane_values(bounds.points, patch.index, nodes, f, slopes)[:, width:].reshape(
                1, -1
            )
            weights = patch.weights.copy()
            weights[:, width:] *= data.derivatives(fit)[1].reshape(n, -1) > 0
            system = _ActiveSystem(smoother, bounds, replace(patch, weights=weights), ridge)
            solver = choose_solver(system, kind)
            solver.unreached[:] = False  # a step must aim at the minimum; fallbacks come afterwards
            goal = solver.solve(y, fallback)
            rise, turn = goal[:, 0] - f, system.slopes(goal, y)[..., 0] - slopes
            move = plane_values(bounds.points, patch.index, nodes, rise, turn)
            strain = (move - patch.take(bounds.padded(rise))) ** 2 * patch.take(coupling)
            curvature = (patch.weights * strain).sum() + (precision * move**2)[:, :width].sum()
            curvature += ridge.penalty @ (turn**2).sum(axis=1)
            direction, move = np.r_[rise, turn.ravel()][None], move[:, width:].reshape(1, -1)
            return exact_step(direction, data, fit, move, np.array([curvature]))

        (planes,) = solve_planes(propose, np.r_[f, slopes.ravel()][None], slice(n))
        return planes[:n], planes[n:].reshape(n, d)

    def _update(self, points: Floats, slopes: bool) -> SurfaceValues:
        affinity = self.smoother.affinity
        f, gradient = np.empty(len(points)), np.empty(points.shape)
        lost = np.empty(len(points), bool)
        for part in blocks(len(points), self.bounds.floats_per_centre(affinity.floats_per_point)):
            patch, pull, heard = self._listen(points[part])
            lost[part] = patch.lost
            f[part], gradient[part] = self.problems.solve(points[part], patch, pull, heard[:, 0])
        return SurfaceValues(f[:, None], lost, gradient if slopes else None)
