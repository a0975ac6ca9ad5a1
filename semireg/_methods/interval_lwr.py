"""Locally weighted regression through data imprecisiation."""

from dataclasses import replace
from typing import Any

from semireg._core.estimator import Arguments, Choice, Description
from semireg._core.sample import Sample
from semireg._geometry.metric import Scaling
from semireg._methods.lwr import LWR, LWRSettings
from semireg._model.call import Call, Method, Options
from semireg._papers.average import AverageFit
from semireg._papers.interval.lwr import require_solver
from semireg._papers.interval.query import IntervalLWRFit, IntervalLWRSmoother
from semireg._papers.search.request import Request, Setting
from semireg._papers.smoother import Smoother
from semireg._papers.space import Space
from semireg._result.result import Result, estimate
from semireg._utils.checks import require_choice


class IntervalLWR(LWR):
    label = "Interval LWR"
    title = "Interval Locally Weighted Regression"
    takes_intervals, fit_type = True, IntervalLWRFit

    def read(self, arguments: Arguments) -> Request:
        request, solver = super().read(arguments), arguments.get("solver", "auto")
        require_choice("solver", solver, ("auto", "newton", "alternating"))
        solver = "newton" if solver == "auto" else solver
        require_solver(request.options["loss"], solver)
        return replace(request, options=request.options | {"solver": solver})

    def build(self, space: Space, settings: LWRSettings) -> Smoother:
        return IntervalLWRSmoother(space, settings.lam, settings.loss, settings.solver)

    def choose(self, sample: Sample, progress: bool | None = False) -> Choice:
        """The solvers reach the same optimum, so the search uses the fast one."""
        options = self.request.options
        fast = replace(self.request, options=options | {"solver": "newton"})
        choice = self.tune(sample, fast, progress)
        members = tuple((weight, replace(one, **options)) for weight, one in choice.settings)
        return replace(choice, settings=members)

    def describe(self, fit: AverageFit, choice: Choice) -> Description:
        notes = ["This is not a linear smoother: it has no edf, and its CV comes from real refits."]
        if not fit.sample.is_exact:
            notes.append("Residuals and CV measure the distance to each interval, 0 inside it.")
        return super().describe(fit, choice)._replace(fit_notes=notes)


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


METHOD = Method(interval_lwr, "Interval LWR", IntervalLWR)
