"""Locally weighted regression."""

from collections.abc import Mapping
from typing import Any

from semireg._checks import require_choice, setting_values
from semireg._numerics.kernels import Window
from semireg._numerics.local import LocalSmoother
from semireg._numerics.query import AbsoluteLWRSmoother
from semireg._numerics.smoother import Smoother
from semireg._numerics.space import Space
from semireg._results.fitting import estimate
from semireg._results.result import Result
from semireg._search.method import Method
from semireg._search.request import Request, Scaling, Setting, Settings, shared_arguments
from semireg._search.tuner import Axis


class LWR(Method):
    name, label, title = "lwr", "LWR", "Locally Weighted Regression"

    def request(self, arguments: Mapping[str, Any]) -> Request:
        loss = require_choice("loss", arguments.get("loss", "squared"), ("squared", "absolute"))
        linear = loss == "squared" and not self.takes_intervals
        shared = shared_arguments(arguments, "standardize", "kfold", () if linear else ("kfold",))
        values = {"lam": setting_values("lam", arguments.get("lam"), zero=True)}
        return Request(values, {"loss": loss}, **shared)

    def build(self, space: Space, settings: Settings) -> Smoother:
        if settings["loss"] == "absolute":
            return AbsoluteLWRSmoother(space, settings["lam"])
        h = 2**-0.5 / max(settings["lam"], 1e-100)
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
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Locally weighted regression: at each point, a plane fitted with weights exp(-lam^2 d^2).

    Parameters
    ----------
    formula, data
        As in `llsr`. Unlabeled rows serve only to scale the predictors, and get fitted values.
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
    search, weights, missing, seed, progress
        As in `llsr`.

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
    return estimate(LWR(), **locals())
