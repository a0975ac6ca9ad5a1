"""Local linear semi-supervised regression."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from semireg._checks import require_choice, require_count, setting_values
from semireg._estimators import graph_search
from semireg._estimators.local import LocalMethod, window_of
from semireg._numerics.fit import Fit
from semireg._numerics.interval_llsr import IntervalLLSRSmoother, IntervalLocalSmoother
from semireg._numerics.llsr import LLSRSmoother
from semireg._numerics.sample import Sample
from semireg._numerics.smoother import HeldOut, Smoother
from semireg._numerics.space import Space
from semireg._results.fitting import estimate
from semireg._results.result import Result
from semireg._search.request import Request, Scaling, Setting, Settings
from semireg._search.tuner import MANY_SCORED, Axis, Tuner
from semireg._types import Ints

GRAPH_LABELS = 1000  # with more labels than this, the default search leaves gamma at 0
FEWEST_CLOSED = 20  # labels with two bounds that can tune a fit without the open-sided ones
FLATTENING_RIDGE = 0.005  # as a share of the whole local sum of squares


class LLSR(LocalMethod):
    name, label, title = "llsr", "LLSR", "Local Linear Semi-supervised Regression"
    uses_unlabeled = takes_intervals = True

    def own_values(self, arguments: Mapping[str, Any], paper: bool) -> dict[str, Any]:
        gamma = setting_values("gamma", arguments.get("gamma"), zero=True)
        values = {"gamma": gamma} | super().own_values(arguments, paper)
        tangent = arguments.get("tangent")
        if tangent is None and (paper or gamma == (0,) or values["ridge"] is not None):
            tangent = 0
        return values | {"tangent": setting_values("tangent", tangent, least=0)}

    def own_options(self, arguments: Mapping[str, Any]) -> Settings:
        solver, landmarks = arguments.get("solver", "auto"), arguments.get("landmarks", "auto")
        if isinstance(landmarks, str) and landmarks != "auto":
            raise ValueError(f"`landmarks` must be 'auto', a count or None; got {landmarks!r}.")
        if landmarks is not None and not isinstance(landmarks, str):
            landmarks = require_count("landmarks", landmarks, 2)
        solver = require_choice("solver", solver, ("auto", "direct", "iterative"))
        return {"solver": solver, "landmarks": landmarks}

    def complete(self, sample: Sample, settings: Settings) -> Settings:
        if settings["kernel"] is None and settings["gamma"] > 0 and "neighbors" in settings:
            return settings | {"kernel": "biweight"}
        return super().complete(sample, settings)

    def build(self, space: Space, settings: Settings) -> Smoother:
        exact = space.sample.is_exact
        if settings["gamma"] == 0:
            if exact:
                return super().build(space, settings)
            return IntervalLocalSmoother(space, window_of(settings), settings["ridge"])
        numbers = (settings[name] for name in ("gamma", "ridge", "tangent", "solver"))
        gamma, ridge, tangent, solver = numbers
        nodes = graph_search.node_limit(settings)
        smoother = LLSRSmoother if exact else IntervalLLSRSmoother
        return smoother(space, window_of(settings), gamma, ridge, tangent, solver, nodes)

    def lattice(self, name: str, space: Space) -> Axis:
        if name == "tangent":
            return Axis(name, (0,), (0,))
        if name != "gamma":
            return super().lattice(name, space)
        values = graph_search.gamma_lattice(space).values
        return Axis(name, (0.0, *values), (0.0, *values[2:9:3]))

    def explore(self, tuner: Tuner) -> None:
        arenas, request = tuner.arenas(), tuner.request
        if "h" in request.values:
            for arena in arenas:
                tuner.search(arena, [tuner.axis(name, arena) for name in request.values])
            return
        gamma = request.values["gamma"]
        automatic = gamma is None and request.search == "auto"
        if automatic or 0 in (gamma or ()):
            self.explore_labels(tuner, arenas, {"gamma": 0.0, "tangent": 0})
        if len(tuner.sample.labeled) <= GRAPH_LABELS if automatic else gamma != (0,):
            graph_search.explore_graphs(tuner, arenas)

    def assess(
        self, space: Space, candidates: Sequence[Settings], labels: Ints
    ) -> Iterable[HeldOut]:
        local = iter(super().assess(space, [c for c in candidates if c["gamma"] == 0], labels))
        for settings in candidates:
            if settings["gamma"] == 0:
                yield next(local)
                continue
            nodes, growth = graph_search.search_nodes(space, settings)
            if "h" in settings and settings["kernel"] == "biweight":
                settings = settings | {"landmarks": nodes}
            elif growth > 1 and settings.get("neighbors", 0) >= round(8 * growth):
                fewer = {"landmarks": nodes, "neighbors": round(settings["neighbors"] / growth)}
                settings = settings | fewer
            smoother = self.build(space, settings)
            if settings["kernel"] == "biweight" and len(labels) > MANY_SCORED:
                smoother.exact_columns = min(smoother.exact_columns, graph_search.PROBES)
            yield smoother.leave_one_out(labels)

    def tuning_sample(self, sample: Sample, request: Request) -> Sample:
        """Midpoints for intervals. A lone bound would teach the metric a false plateau."""
        low, high = sample.bounds
        open_sided = np.flatnonzero(np.isinf(high - low))
        if request.scaling == "learn" and len(low) - len(open_sided) >= FEWEST_CLOSED:
            sample = sample.hiding(open_sided)
        return sample if sample.is_exact else sample.as_exact()

    def working_edf(self, fit: Fit) -> float:
        return float(fit.leverage.sum())

    def notes(self, fit: Fit) -> list[str]:
        if fit.sample.is_exact:
            return []
        return [
            "The fit minimises the distance to each interval, so it is not a linear smoother. The "
            "effective df treats each interval as an exact label at its midpoint or its one "
            "finite bound, and a search also scores such stand-ins.",
            "Residuals and CV measure the distance to each interval, 0 inside it, so they "
            "understate the error against the true values. CV comes from real refits.",
        ]

    def handicap(self, tuner: Tuner, space: Space, settings: Settings) -> float:
        """Past a detection limit only the slope carries the fit, and a ridge would flatten it."""
        if tuner.request.criterion != "steady":
            return 0.0
        free, (low, high) = tuner.request.values["ridge"] is None, tuner.given.bounds
        ridged = settings["ridge"] > FLATTENING_RIDGE * space.dimensions
        flattening = 2 * float(np.isinf(high - low).mean()) * (free and ridged)
        return flattening + (settings["gamma"] > 0 and graph_search.handicap(space, settings, free))


def llsr(
    formula: str,
    data: Any,
    *,
    h: Setting = None,
    neighbors: Setting = None,
    gamma: Setting = None,
    ridge: Setting = None,
    tangent: Setting = None,
    kernel: str | None = None,
    scaling: Scaling | None = None,
    average: bool | Sequence[Mapping[str, Any]] | None = None,
    solver: str = "auto",
    landmarks: int | str | None = "auto",
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Local linear semi-supervised regression (Rwebangira and Lafferty, 2009).

    Each row has a local plane that is fitted to the labels near it and to its neighbours' fitted
    values, so that unlabeled rows carry the labels along the shape of the data. With no settings,
    the distance is learned and the best few candidates are averaged. Giving `h` gives the paper's
    estimator.

    A setting given as a number is fixed, a sequence is searched, and None is chosen.

    Parameters
    ----------
    formula : str
        As in R: ``"y ~ x + log(z) + group"``. Rows where the response is NaN are unlabeled.
        The response may be ``interval(lo, hi)``.
    data : DataFrame
        A pandas, polars, pyarrow or Dask table. It is never changed.
    h : float, sequence or "auto", optional
        One bandwidth for every row, on the scaled predictors: the Gaussian kernel's SD, or a
        compact kernel's radius. ``"auto"`` searches a log scale taken from the data.
    neighbors : int or sequence, optional
        A bandwidth for each row, from the distance to its k-th nearest distinct row, itself
        included. At ``gamma=0`` only labeled rows count. With neither this nor `h`, the search is
        over `neighbors`, and in one or two dimensions over `h` as well.
    gamma : float or sequence, optional
        The weight of a neighbour's fitted value beside that of a label. 0 gives `llr`.
    ridge : float or sequence, optional
        The penalty on local slopes, as a multiple of the mean eigenvalue of the local sum of
        squares. With `h` it defaults to 0.
    tangent : int or sequence, optional
        Keep each slope within this many principal axes of its neighbourhood, for rows on a curve
        or sheet. 0 is no limit, and the default where `h` or `ridge` is given. It has no effect
        at ``gamma=0``.
    kernel : {"gaussian", "exponential", "epanechnikov", "biweight", "tricube"}, optional
        The last three are compact. The default is Gaussian with `h`. With `neighbors` it is
        biweight, or at ``gamma=0`` exponential (tricube past 3,000 labels).
    scaling : {"learn", "standardize", "none"}, mapping or Metric, optional
        How distance is measured. A mapping gives terms their unit lengths and standardizes the
        rest. The default is "standardize" with `h`, and "learn" without.
    average : bool or list of dict, optional
        Whether to average up to four candidates that score about as well as the best; by default
        only under ``criterion="steady"``. In ``fit.settings`` it lists the other members of the
        average, each with its ``"weight"``.
    solver : {"auto", "direct", "iterative"}
        A Cholesky factor with the slopes eliminated, or conjugate gradients with no matrix.
    landmarks : "auto", int or None
        How many distinct rows the graph may hold; the others are predicted as new points.
        "auto" is 3,000, and None is every row.
    criterion : {"steady", "loocv", "gcv", "kfold"}, optional
        What the search minimises. The default is "loocv" with `h`, and without it "steady", a
        leave-one-out error that one stray label cannot throw. "kfold" refits on five folds.
    search : {"auto", "grid", "halving"}
        "grid" and "halving" are the paper's searches for `h` and `gamma`.
    weights : str, optional
        A column of precision weights for the labels. Only their ratios matter.
    missing : {"drop", "raise"}
        What to do with a row that lacks a predictor. Dropped rows are counted in the summary.
    seed : int
        For folds and landmarks. The same call gives the same result.
    progress : bool, optional
        Whether to draw a progress bar; by default only for long work in a terminal or notebook.

    Returns
    -------
    Result

    Notes
    -----
    With ``p_ij = f_j + b_j'(x_i - x_j)``, kernel weights ``w_ij`` and ``r_i = 1`` on labeled
    rows, the fit minimises ``sum_ij w_ij [r_i (y_i - p_ij)^2 + gamma (f_i - p_ij)^2]``.

    Examples
    --------
    >>> from semireg import datasets, llsr
    >>> fit = llsr("ozone ~ temp + wind", datasets.load_airquality())
    >>> fit.nobs, fit.n_unlabeled
    (116, 37)
    >>> bool(fit.fittedvalues.notna().all())
    True
    """
    return estimate(LLSR(), **locals())
