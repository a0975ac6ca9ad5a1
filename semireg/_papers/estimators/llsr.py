"""The local form of `llsr`, which is the estimator of Rwebangira and Lafferty (2009)."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from semireg._core.estimator import Arguments, Choice, Description
from semireg._core.sample import Sample
from semireg._geometry.metric import Metric
from semireg._papers.average import AverageFit
from semireg._papers.estimators.local import MANY_SCORED, LocalEstimator, LocalSettings
from semireg._papers.interval.llsr import IntervalLLSRSmoother, IntervalLocalSmoother
from semireg._papers.llsr.smoother import LLSRSmoother
from semireg._papers.search.settings import Axis
from semireg._papers.search.tuner import CandidateMetric, TunedEstimator, Tuner
from semireg._papers.smoother import LeaveOneOut, Smoother
from semireg._papers.space import Space
from semireg._utils.checks import require_choice, require_landmarks, setting_values
from semireg._utils.types import Ints

AUTO_NODES = 3000  # for landmarks="auto"; few enough for a direct solve
# Each candidate with gamma above 0 costs a solve over the rows, so their grid is small.
GRAPH_NEIGHBORS = (12, 27)
GRAPH_GAMMAS = (10, 100, 1000)  # over the gamma at which all rows weigh as much as the labels
GRAPH_RIDGE = 0.02  # a share of the local sum of squares; with less, slopes run away past a label
FLAT = 2  # in so few dimensions, one bandwidth for all rows leaves few of them without neighbours
RADIUS_NODES = 60  # how many nodes that bandwidth holds around a typical one
PROBES = 48  # columns that estimate the leverages of many labels, in a candidate's score
GRAPH_LABELS = 1000  # with more labels than this, the default search leaves gamma at 0
FEWEST_CLOSED = 20  # labels with two bounds that can tune a fit without the open-sided ones
FLATTENING_RIDGE = 0.005  # as a share of the whole local sum of squares
PAPER_TITLE = "Local Linear Semi-supervised Regression (Rwebangira and Lafferty, 2009)"
LOCAL_TITLE = "Local Linear Semi-supervised Regression, with semireg's Additions"
INTERVAL_NOTES = (
    "The fit minimises the distance to each interval, so it is not a linear smoother. The "
    "effective df treats each interval as an exact label at its midpoint or its one finite bound, "
    "and a search also scores such stand-ins.",
    "Residuals and CV measure the distance to each interval, 0 inside it, so they understate the "
    "error against the true values. CV comes from real refits.",
)


class LocalLLSR(LocalEstimator):
    uses_unlabeled = takes_intervals = True

    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        request = self.request
        in_use = {
            "neighbors": "h" not in request.values,
            "ridge": request.values["ridge"] != (0,),
            "tangent": request.values["tangent"] != (0,),
            "kernel": request.options["kernel"] not in (None, "gaussian"),
            "scaling": request.scaling == "learn" or isinstance(request.scaling, Metric),
            "criterion": request.criterion != "loocv",
            "average": bool(request.average or request.others),
        }
        self.additions = [name for name, is_used in in_use.items() if is_used]
        self.label = "LLSR (local)" if self.additions else "LLSR (paper)"
        self.title = LOCAL_TITLE if self.additions else PAPER_TITLE

    def own_values(self, arguments: Arguments, paper: bool) -> dict[str, Any]:
        gamma = setting_values("gamma", arguments.get("gamma"), zero=True)
        tangent = setting_values("tangent", arguments.get("tangent"), least=0) or (0,)
        return {"gamma": gamma} | super().own_values(arguments, paper) | {"tangent": tangent}

    def own_options(self, arguments: Arguments) -> dict[str, Any]:
        solver = arguments.get("solver", "auto")
        landmarks = require_landmarks(arguments.get("landmarks", "auto"))
        solver = require_choice("solver", solver, ("auto", "direct", "iterative"))
        return {"solver": solver, "landmarks": landmarks}

    def complete(self, sample: Sample, settings: LocalSettings) -> LocalSettings:
        if settings.kernel is None and settings.gamma > 0 and settings.neighbors:
            return replace(settings, kernel="biweight")
        return super().complete(sample, settings)

    def build(self, space: Space, settings: LocalSettings) -> Smoother:
        exact = space.sample.is_exact
        if settings.gamma == 0:
            if exact:
                return super().build(space, settings)
            return IntervalLocalSmoother(space, settings.window, settings.ridge)
        smoother = LLSRSmoother if exact else IntervalLLSRSmoother
        penalty = settings.gamma, settings.ridge, settings.tangent
        nodes = AUTO_NODES if isinstance(settings.landmarks, str) else settings.landmarks
        return smoother(space, settings.window, *penalty, settings.solver, nodes)

    def lattice(self, name: str, space: Space) -> Axis:
        if name != "gamma":
            return super().lattice(name, space)
        share = len(space.sample.labeled) / space.sample.rows
        values = Axis.logarithmic(name, share / 10, share * 1e5, 10**0.5, 1).values
        return Axis(name, (0.0, *values), (0.0, *values[2:9:3]))

    def explore(self, tuner: Tuner[LocalSettings]) -> None:
        request = tuner.request
        if "h" in request.values:
            TunedEstimator.explore(self, tuner)
            return
        metrics, gamma = tuner.metrics(), request.values["gamma"]
        automatic = gamma is None and request.search == "auto"
        if automatic or 0 in (gamma or ()):
            self.explore_labels(tuner, metrics, {"gamma": 0.0, "tangent": 0})
        if len(tuner.sample.labeled) <= GRAPH_LABELS if automatic else gamma != (0,):
            learned = sorted(metrics[1:], key=lambda metric: metric.pilot_score)
            likely = sorted([metrics[0], *learned[:1]], key=lambda metric: metric.pilot_score)
            for metric in likely[: 1 if len(tuner.labels) > MANY_SCORED else 2]:
                _explore_graphs(tuner, metric)

    def assess(
        self, space: Space, candidates: Sequence[LocalSettings], labels: Ints
    ) -> Iterable[LeaveOneOut]:
        local = iter(super().assess(space, [c for c in candidates if c.gamma == 0], labels))
        for settings in candidates:
            if settings.gamma == 0:
                yield next(local)
                continue
            smoother = self.build(space, settings)
            if settings.kernel == "biweight" and len(labels) > MANY_SCORED:
                smoother.exact_columns = min(smoother.exact_columns, PROBES)
            yield smoother.leave_one_out(labels)

    def tuning_sample(self, sample: Sample) -> Sample:
        """Midpoints for intervals. A lone bound would teach the metric a false plateau."""
        low, high = sample.bounds
        open_sided = np.flatnonzero(np.isinf(high - low))
        if self.request.scaling == "learn" and len(low) - len(open_sided) >= FEWEST_CLOSED:
            sample = sample.hiding(open_sided)
        return sample if sample.is_exact else sample.as_exact()

    def state(self, fit: AverageFit, choice: Choice) -> dict[str, Any]:
        """``landmarks="auto"`` is saved as its count, since its meaning may change."""
        state = super().state(fit, choice)
        for _, member in state["members"]:
            member["landmarks"] = fit.landmarks or member["landmarks"]
        return state

    def describe(self, fit: AverageFit, choice: Choice) -> Description:
        found, sample = super().describe(fit, choice), fit.sample
        unused = sample.rows > len(sample.labeled) and not any(s.gamma for _, s in choice.settings)
        if unused and self.request.is_chosen("gamma"):
            note = "gamma = 0 was chosen: the unlabeled rows serve only to scale the predictors."
            found = found._replace(choice_notes=[note])
        return (
            found
            if sample.is_exact
            else found._replace(title=LOCAL_TITLE, fit_notes=INTERVAL_NOTES)
        )

    def handicap(self, sample: Sample, space: Space, settings: LocalSettings) -> float:
        """Past a detection limit only the slope carries the fit, and a ridge would flatten it.

        In three dimensions or more, a gamma above 0 that wins by less than the standard error of
        the score mostly wins by luck.
        """
        if self.request.criterion != "steady":
            return 0.0
        free, (low, high) = self.request.values["ridge"] is None, sample.bounds
        ridged = settings.ridge > FLATTENING_RIDGE * space.dimensions
        flattening = 2 * float(np.isinf(high - low).mean()) * (free and ridged)
        return flattening + (settings.gamma > 0 and space.dimensions > FLAT) / len(low) ** 0.5


class PaperLLSR(LocalLLSR):
    """The estimator of the paper alone, over every row. It refuses each of our additions."""

    takes_intervals = False

    def __init__(self, arguments: Arguments) -> None:
        arguments = dict(arguments)
        if arguments["h"] is None and arguments["neighbors"] is None:
            arguments["h"] = "auto"
        if arguments["landmarks"] == "auto":
            arguments["landmarks"] = None
        super().__init__(arguments)
        if self.additions:
            name = self.additions[0]
            raise ValueError(
                f"{name}={arguments[name]!r} is no part of the paper's estimator. Leave `{name}` "
                "out, or pass form='local'."
            )


def _explore_graphs(tuner: Tuner[LocalSettings], metric: CandidateMetric) -> None:
    """The grid at gamma above 0; in a line or a plane, also with one bandwidth for all rows."""
    request, space = tuner.request, metric.space
    window, *rest = (_graph_axis(tuner, name, metric) for name in request.values)
    tuner.search(metric, [window, *rest])
    given = request.values["neighbors"], request.options["kernel"], request.options["landmarks"]
    if space.dimensions <= FLAT and given == (None, None, "auto"):
        nodes = space.graph(AUTO_NODES).points
        radius = float(f"{np.median(KDTree(nodes).query(nodes, [RADIUS_NODES])[0]):.3g}")
        if 0 < radius < np.inf:
            tuner.search(metric, [Axis("h", (radius,), (radius,)), *rest], {"kernel": "biweight"})


def _graph_axis(tuner: Tuner[LocalSettings], name: str, metric: CandidateMetric) -> Axis:
    """One setting's values at gamma above 0: the user's or the paper's, else those of the grid."""
    request, space = tuner.request, metric.space
    if request.values[name] is not None or (name == "gamma" and request.search != "auto"):
        axis = tuner.axis(name, metric)
        values = tuple(value for value in axis.values if value or name != "gamma")
        return Axis(name, values, tuple(value for value in axis.coarse if value in values))
    share = len(space.sample.labeled) / space.sample.rows
    values = {
        "neighbors": GRAPH_NEIGHBORS,
        "gamma": tuple(float(f"{gamma * share:.3g}") for gamma in GRAPH_GAMMAS),
        "ridge": (float(f"{GRAPH_RIDGE * space.dimensions:.3g}"),),
    }[name]
    return Axis(name, values, values, open_below=False, open_above=False)
