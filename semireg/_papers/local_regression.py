"""Local linear and local constant regression on the labels alone."""

from functools import partial

import numpy as np

from semireg._core.fit import SurfaceValues
from semireg._geometry.kernels import Patch, Window
from semireg._geometry.planes import Moments, Planes
from semireg._papers.leave_one_out import CONSTANT, leave_one_out_path, working_floats
from semireg._papers.smoother import LeaveOneOut, Smoother, Surface, pooling
from semireg._papers.space import Space
from semireg._utils.memory import blocks
from semireg._utils.types import Floats, Ints


class LocalSmoother(Smoother):
    """At each point, a plane or a constant fitted to the labels by kernel weights."""

    exact_loo = True

    def __init__(self, space: Space, window: Window, ridge: float) -> None:
        super().__init__(space)
        self.window, self.ridge, self.has_slopes = window, ridge, ridge != CONSTANT
        self.can_miss, sites = window.h is not None, self.sample.label_sites
        self._precision, self._pool = pooling(sites.of_row, self.sample.weights, len(sites.first))
        self.floats_per_point = working_floats(space.tree, [window])
        self.floats_per_column = len(sites.of_row)

    def _influence(self, points: Floats) -> tuple[Patch, Floats, Planes | None]:
        patch = self.window.around(self.space.tree, points)
        weights = patch.weights
        weights *= patch.take(self._precision)
        if not self.has_slopes:
            return patch, weights / weights.sum(axis=1, keepdims=True), None
        moments = Moments(self.space.sites, points, patch.index, weights, self.ridge)
        planes = Planes(moments, self.ridge, np.zeros(len(points)))
        return patch, planes.influence()[0], planes

    def _evaluate(self, means: Floats, points: Floats, slopes: bool) -> SurfaceValues:
        patch, influence, planes = self._influence(points)
        gradient = planes.slopes(patch.take(means[:, 0])) if slopes and planes else None
        return SurfaceValues(patch.matrix(influence, len(means)) @ means, patch.lost, gradient)

    def bind(self, y: Floats) -> Surface:
        return partial(self._evaluate, self._pool @ y)

    def leverage(self, labels: Ints) -> Floats:
        site = self.sample.label_sites.of_row[labels]
        leverage = np.zeros(len(labels))
        for part in blocks(len(labels), self.floats_per_point):
            patch, influence, _ = self._influence(self.space.sites[site[part]])
            rows, columns = patch.locate(site[part])
            leverage[part][rows] = influence[rows, columns]
        return leverage * self.sample.weights[labels] / self._precision[site]

    def leverage_is_exact(self) -> bool:
        return True

    def leave_one_out(self, labels: Ints) -> LeaveOneOut:
        path = leave_one_out_path(self.space.labels_at_sites, labels, [self.window], [self.ridge])
        return LeaveOneOut(path.residuals[0, 0], path.leverage[0, 0])
