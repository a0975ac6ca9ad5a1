"""Locally weighted regression."""

from typing import Any

from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.lwr.estimator import LWR
from semireg._result.result import Result, estimate
from semireg._utils.checks import Setting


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


METHOD = Method(lwr, LWR)
