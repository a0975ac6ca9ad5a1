"""The settings and smoothers of `lwr` and `interval_lwr`."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from semireg._core.estimator import Arguments, Choice, Description
from semireg._core.fit import SurfaceValues
from semireg._core.sample import Sample
from semireg._geometry.kernels import Window
from semireg._geometry.metric import read_scaling
from semireg._papers.fit import SmootherFit
from semireg._papers.local_regression import LocalSmoother
from semireg._papers.lwr.objective import (
    absolute_lwr_coefficients,
    disambiguate,
    interval_lwr_coefficients,
)
from semireg._papers.search import Axis, SearchedEstimator, log_axis
from semireg._papers.settings import MethodSettings, Tunable, read_setting
from semireg._papers.smoother import Smoother, Surface
from semireg._papers.space import Space
from semireg._utils.checks import require_choice
from semireg._utils.types import Floats


@dataclass(frozen=True, kw_only=True)
class LWRSettings(MethodSettings):
    lam: Tunable
    loss: str

    tunable = ("lam",)


@dataclass(frozen=True, kw_only=True)
class IntervalLWRSettings(LWRSettings):
    solver: str


class QuerySmoother(Smoother):
    """A smoother that solves a separate, nonlinear problem for each query point."""

    linear = False

    def __init__(self, space: Space, settings: Any) -> None:
        super().__init__(space)
        self.settings = settings
        self.floats_per_point = len(space.labels)

    @abstractmethod
    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        """Find the value and slopes at each point, for labels within these bounds."""

    def _evaluate(
        self, lower: Floats, upper: Floats, points: Floats, slopes: bool
    ) -> SurfaceValues:
        planes = self.planes(lower, upper, points)
        unreached = np.zeros(len(points), bool)
        return SurfaceValues(planes[:, :1], unreached, planes[:, 1:] if slopes else None)

    def bind(self, y: Floats) -> Surface:
        (column,) = y.T
        return partial(self._evaluate, column, column)

    def surface(self) -> Surface:
        return partial(self._evaluate, *self.sample.bounds)


class AbsoluteLWRSmoother(QuerySmoother):
    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        problem = (self.space.labels, lower, self.sample.weights, points)
        return absolute_lwr_coefficients(*problem, lam=self.settings.lam)


class IntervalLWRSmoother(QuerySmoother):
    def planes(self, lower: Floats, upper: Floats, points: Floats) -> Floats:
        problem = (self.space.labels, lower, upper, self.sample.weights, points)
        return interval_lwr_coefficients(*problem, lam=self.settings.lam, **self.settings.options)


class QueryFit(SmootherFit):
    """The fit of one `QuerySmoother`, which has no linearisation."""

    @property
    def edf(self) -> None:
        return None


class IntervalLWRFit(QueryFit):
    heaviest: IntervalLWRSmoother

    def disambiguate(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Give the labels' widened bounds for one query row, and their most plausible responses."""
        smoother = self.heaviest
        points = self.coordinates(x)
        bounds = self.sample.bounds
        plane = smoother.planes(*bounds, points)[0]
        labels = smoother.space.labels
        return disambiguate(labels, *bounds, points[0], plane, lam=smoother.settings.lam)


def _read_shared(arguments: Arguments) -> dict[str, Any]:
    return {
        "loss": require_choice("loss", arguments["loss"], ("squared", "absolute")),
        "scaling": read_scaling(arguments["scaling"], "standardize"),
        "lam": read_setting("lam", arguments["lam"], zero=True),
    }


def _lam_axis(space: Space) -> Axis:
    """Try one plane for all rows; then go from the labels' diameter down to their usual gap."""
    gap, diameter = space.spacing
    values = (0.0, *log_axis("lam", 1 / diameter, 1.5 / gap, 2**0.5).values)
    return Axis("lam", values, values)


class LWR(SearchedEstimator[LWRSettings]):
    label = "LWR"
    title = "Locally Weighted Regression"

    def __init__(self, arguments: Arguments) -> None:
        asked = LWRSettings(**_read_shared(arguments))
        super().__init__(arguments, asked, "kfold", only=asked.loss == "absolute")
        if asked.loss == "absolute":
            self.fit_type = QueryFit

    def build(self, space: Space, settings: LWRSettings) -> Smoother:
        if settings.loss == "absolute":
            return AbsoluteLWRSmoother(space, settings)
        h = 2**-0.5 / max(settings.lam, 1e-100)
        return LocalSmoother(space, Window("gaussian", h), 0.0)

    def axis(self, name: str, space: Space) -> Axis:
        return _lam_axis(space)


class IntervalLWR(SearchedEstimator[IntervalLWRSettings]):
    label = "Interval LWR"
    title = "Interval Locally Weighted Regression (Lu and Hüllermeier)"
    takes_intervals = True
    fit_type = IntervalLWRFit

    def __init__(self, arguments: Arguments) -> None:
        solver = require_choice("solver", arguments["solver"], ("auto", "newton", "alternating"))
        solver = "newton" if solver == "auto" else solver
        asked = IntervalLWRSettings(**_read_shared(arguments), solver=solver)
        if (asked.loss, solver) == ("absolute", "alternating"):
            raise ValueError(
                "solver='alternating' needs loss='squared'. Under absolute loss the alternation "
                "stalls short of the optimum, because every row it fits exactly holds the plane in "
                "place. Use solver='newton'."
            )
        super().__init__(arguments, asked, "kfold", only=True)

    def build(self, space: Space, settings: IntervalLWRSettings) -> Smoother:
        return IntervalLWRSmoother(space, settings)

    def axis(self, name: str, space: Space) -> Axis:
        return _lam_axis(space)

    def shortcuts(self, sample: Sample) -> dict[str, Any]:
        return {"solver": "newton"}  # it reaches the same optimum as the alternation

    def describe(self, fit: SmootherFit, choice: Choice) -> Description:
        notes = ["This is not a linear smoother: it has no edf, and its CV comes from real refits."]
        if not fit.sample.is_exact:
            notes.append("Residuals and CV measure the distance to each interval, 0 inside it.")
        return super().describe(fit, choice)._replace(fit_notes=notes)
