"""Locally weighted regression through data imprecisiation."""

from typing import Any

from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.lwr.estimator import IntervalLWR
from semireg._result.result import Result, estimate
from semireg._utils.checks import Setting


def interval_lwr(
    formula: str,
    data: Any,
    *,
    lam: Setting = None,
    loss: str = "squared",
    solver: str = "auto",
    scaling: Scaling | None = None,
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Locally weighted regression through data imprecisiation (Lu and Hüllermeier).

    For each query, every standardized response is widened on both sides by exp(lam^2 d^2) - 1,
    with d its row's distance from the query. The fit is the plane that misses these intervals
    least. `Result.disambiguate` shows the intervals, and the responses that the plane picks.

    Parameters
    ----------
    formula, data
        As in `llsr`, with plain terms only. The response may be ``interval(lo, hi)``. Unlabeled
        rows serve only to scale the predictors, and get fitted values.
    lam : float or sequence, optional
        How fast the intervals widen; 0 gives one plane for all rows. A number is fixed, a
        sequence is searched, and None is chosen on a log scale taken from the data.
    loss : {"squared", "absolute"}
        Of the distance from the plane to each interval.
    solver : {"auto", "newton", "alternating"}
        "auto" is "newton". "alternating" is the paper's, for squared loss only; it reaches the
        same optimum far more slowly, so the search for `lam` never uses it.
    scaling : {"standardize", "learn", "none"}, mapping or Metric, optional
        How distance is measured. The default is "standardize".
    criterion : {"kfold"}, optional
        The squared distance from held-out predictions to their labels, on 5 folds.
    search, weights, groups, missing, seed, progress
        As in `llr`.

    Returns
    -------
    Result

    Examples
    --------
    >>> import pandas as pd
    >>> from semireg import interval_lwr
    >>> df = pd.DataFrame({"x": range(5), "lo": [None, 2, 4, 5, 8], "hi": [1, 2, 4, 7, 8]})
    >>> interval_lwr("interval(lo, hi) ~ x", df, lam=0.5).fittedvalues.round(3).tolist()[1:]
    [2.0, 4.0, 6.0, 8.0]
    """
    smoothing = {"lam": lam, "loss": loss, "solver": solver}
    tuning = {"scaling": scaling, "criterion": criterion, "search": search}
    options = Options(weights, groups, missing, seed, progress)
    return estimate(Call(METHOD, formula, smoothing | tuning, options), data)


METHOD = Method(interval_lwr, IntervalLWR)
