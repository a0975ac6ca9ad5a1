"""Locally weighted regression through data imprecisiation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from semireg._checks import require_choice
from semireg._estimators.lwr import LWR
from semireg._numerics.fit import Fit
from semireg._numerics.lwr import require_solver
from semireg._numerics.query import IntervalLWRSmoother
from semireg._numerics.sample import Sample
from semireg._numerics.smoother import Smoother
from semireg._numerics.space import Space
from semireg._results.fitting import estimate
from semireg._results.result import Result
from semireg._search.request import Request, Scaling, Setting, Settings
from semireg._search.tuner import Choice


class IntervalLWR(LWR):
    name, label, title = "interval_lwr", "Interval LWR", "Interval Locally Weighted Regression"
    takes_intervals = True

    def request(self, arguments: Mapping[str, Any]) -> Request:
        request, solver = super().request(arguments), arguments.get("solver", "auto")
        require_choice("solver", solver, ("auto", "newton", "alternating"))
        solver = "newton" if solver == "auto" else solver
        require_solver(request.options["loss"], solver)
        return replace(request, options=request.options | {"solver": solver})

    def build(self, space: Space, settings: Settings) -> Smoother:
        return IntervalLWRSmoother(space, settings["lam"], settings["loss"], settings["solver"])

    def choose(self, sample: Sample, request: Request, progress: bool | None = False) -> Choice:
        """The solvers reach the same optimum, so the search uses the fast one."""
        fast = replace(request, options=request.options | {"solver": "newton"})
        choice = super().choose(sample, fast, progress)
        return choice._replace(members=[(w, one | request.options) for w, one in choice.members])

    def notes(self, fit: Fit) -> list[str]:
        found = ["This is not a linear smoother: it has no edf, and its CV comes from real refits."]
        if not fit.sample.is_exact:
            found.append("Residuals and CV measure the distance to each interval, 0 inside it.")
        return found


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
        As in `llsr`. The response may be ``interval(lo, hi)``. Unlabeled rows serve only to scale
        the predictors, and get fitted values.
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
    search, weights, missing, seed, progress
        As in `llsr`.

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
    return estimate(IntervalLWR(), **locals())
