"""The smoothers that solve a separate, nonlinear problem for each query point."""

from abc import abstractmethod
from functools import partial

import numpy as np

from semireg._core.fit import SurfaceValues
from semireg._papers.average import AverageFit
from semireg._papers.interval.lwr import (
    absolute_lwr_coefficients,
    disambiguate,
    interval_lwr_coefficients,
)
from semireg._papers.smoother import Smoother, Surface
from semireg._papers.space import Space
from semireg._utils.types import Floats


class QuerySmoother(Smoother):
    linear = False

    def __init__(self, space: Space, lam: float) -> None:
        super().__init__(space)
        self.lam, self.floats_per_point = lam, len(space.labels)

    @abstractmethod
    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        """The value and slopes at each point, for labels within these bounds."""

    def _evaluate(
        self, lower: Floats, upper: Floats, points: Floats, slopes: bool
    ) -> SurfaceValues:
        planes = self.planes(lower, upper, points)
        return SurfaceValues(
            planes[:, :1], np.zeros(len(points), bool), planes[:, 1:] if slopes else None
        )

    def bind(self, y: Floats) -> Surface:
        (column,) = y.T
        return partial(self._evaluate, column, column)

    def surface(self) -> Surface:
        return partial(self._evaluate, *self.sample.bounds)


class AbsoluteLWRSmoother(QuerySmoother):
    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        x, weights = self.space.labels, self.sample.weights
        return absolute_lwr_coefficients(x, lower, weights, points, lam=self.lam)


class IntervalLWRSmoother(QuerySmoother):
    def __init__(self, space: Space, lam: float, loss: str, solver: str) -> None:
        super().__init__(space, lam)
        self.loss, self.solver = loss, solver

    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        problem = (self.space.labels, lower, upper, self.sample.weights, points)
        return interval_lwr_coefficients(*problem, lam=self.lam, loss=self.loss, solver=self.solver)


class QueryFit(AverageFit):
    """The fit of one ``QuerySmoother``, which has no linearisation."""

    @property
    def edf(self) -> None:
        return None


class IntervalLWRFit(QueryFit):
    leader: IntervalLWRSmoother

    def disambiguate(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The labels' widened bounds for one query row, and their most plausible responses."""
        smoother, points, (lower, upper) = self.leader, self.coordinates(x), self.sample.bounds
        plane = smoother.planes(lower, upper, points)[0]
        return disambiguate(smoother.space.labels, lower, upper, points[0], plane, lam=smoother.lam)
