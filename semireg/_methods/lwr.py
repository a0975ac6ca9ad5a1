"""Locally weighted regression."""

from dataclasses import dataclass
from typing import Any

from semireg._core.estimator import Arguments
from semireg._geometry.kernels import Window
from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.average import AverageFit
from semireg._papers.interval.query import AbsoluteLWRSmoother, QueryFit
from semireg._papers.local_regression import LocalSmoother
from semireg._papers.search.request import Request, Setting, shared_arguments
from semireg._papers.search.settings import Axis, Settings
from semireg._papers.search.tuner import TunedEstimator
from semireg._papers.smoother import Smoother
from semireg._papers.space import Space
from semireg._result.result import Result, estimate
from semireg._utils.checks import require_choice, setting_values


@dataclass(frozen=True, kw_only=True)
class LWRSettings(Settings):
    lam: float
    loss: str
    solver: str = "newton"

    on_paper_grid = ("lam",)
    computational = ("solver",)


class LWR(TunedEstimator[LWRSettings]):
    label = "LWR"
    title = "Locally Weighted Regression"

    def read(self, arguments: Arguments) -> Request:
        loss = require_choice("loss", arguments.get("loss", "squared"), ("squared", "absolute"))
        linear = loss == "squared" and not self.takes_intervals
        shared = shared_arguments(arguments, "standardize", "kfold", () if linear else ("kfold",))
        values = {"lam": setting_values("lam", arguments.get("lam"), zero=True)}
        return Request(LWRSettings, values, {"loss": loss}, **shared)

    @property
    def fit_type(self) -> type[AverageFit]:
        return QueryFit if self.request.options["loss"] == "absolute" else AverageFit

    def build(self, space: Space, settings: LWRSettings) -> Smoother:
        if settings.loss == "absolute":
            return AbsoluteLWRSmoother(space, settings.lam)
        h = 2**-0.5 / max(settings.lam, 1e-100)
        return LocalSmoother(space, Window("gaussian", h), 0.0)

    def lattice(self, name: str, space: Space) -> Axis:
        """One plane for all rows; then from the labels' diameter down to the gap between them."""
        gap, diameter = space.spacing
        values = (0.0, *Axis.logarithmic(name, 1 / diameter, 1.5 / gap, 2**0.5, 1).values)
        return Axis(name, values, values)


def lwr(
    formula: str,
    data: Any,
    *,
    lam: Setting = None,
    loss: str = "squared",
    scaling: Scaling | None = None,
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Locally weighted regression: at each point, a plane fitted with weights exp(-lam^2 d^2).

    Parameters
    ----------
    formula, data
        As in `llsr`, with plain terms only. Unlabeled rows serve only to scale the predictors, and
        get fitted values.
    lam : float or sequence, optional
        How fast the weights fall with the distance d; 0 gives one plane for all rows. A number is
        fixed, a sequence is searched, and None is chosen on a log scale taken from the data.
    loss : {"squared", "absolute"}
        Squared loss is `llr` with ``h = 1 / (lam sqrt(2))``. Absolute loss resists outliers, but
        is not a linear smoother, so it has no edf or leverages.
    scaling : {"standardize", "learn", "none"}, mapping or Metric, optional
        How distance is measured. The default is "standardize".
    criterion : {"kfold", "loocv", "gcv", "steady"}, optional
        The default, and the only one for absolute loss, is "kfold": the squared error on 5 folds.
    search, weights, groups, missing, seed, progress
        As in `llr`.

    Returns
    -------
    Result

    Examples
    --------
    >>> from semireg import datasets, lwr
    >>> fit = lwr("accel ~ times", datasets.load_mcycle(), lam=0.35, scaling="none")
    >>> round(fit.edf)
    13
    """
    smoothing = {"lam": lam, "loss": loss}
    tuning = {"scaling": scaling, "criterion": criterion, "search": search}
    options = Options(weights, groups, missing, seed, progress)
    return estimate(Call(METHOD, formula, smoothing | tuning, options), data)


METHOD = Method(lwr, "LWR", LWR)
