"""The settings and searches of `wkr` and `llr`, on which those of `llsr` build.

A call that gives ``h``, or one of the paper's searches, gets the paper's defaults: standardized
columns, a Gaussian kernel, no ridge, and the best candidate by leave-one-out error. Any other call
gets our additions: a bandwidth for each row from its ``neighbors``, learned metrics, a ridge, and
an average of the best candidates by the "steady" criterion.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from semireg._core.estimator import Arguments
from semireg._core.sample import Sample
from semireg._geometry.kernels import KERNELS, Window
from semireg._geometry.metric import read_scaling
from semireg._papers.local_regression import NO_SLOPES, LocalSmoother, leave_one_out_path
from semireg._papers.search import Axis, CandidateMetric, Search, SearchedEstimator, log_axis
from semireg._papers.settings import (
    AUTO,
    Members,
    MethodSettings,
    Tunable,
    read_bandwidth,
    read_setting,
)
from semireg._papers.smoother import LeaveOneOut, Smoother
from semireg._papers.space import Space
from semireg._utils.checks import require_choice, require_number
from semireg._utils.types import Ints

MANY_LABELS = 3000  # past this the default kernel is compact, so that a k-d tree finds its points
MANY_SCORED = 200  # past this many labels, scores are sharp and costly, so the search is narrower
NARROW_METRICS = 2  # the likeliest metrics, which are all that such a search tries
NEIGHBORS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300, 500)
RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)  # as shares of the whole local sum of squares
AVERAGE_RULE = (
    "`average` must be True, False, or a list of fixed settings, each with a 'weight', whose "
    "weights sum to less than 1, as in fit.settings."
)


@dataclass(frozen=True, kw_only=True)
class WKRSettings(MethodSettings):
    h: Tunable = None
    neighbors: Tunable = None
    kernel: str | None  # None until the estimator has chosen it

    tunable: ClassVar[tuple[str, ...]] = ("h", "neighbors")

    @property
    def window(self) -> Window:
        assert self.kernel is not None
        return Window(self.kernel, self.h, self.neighbors)

    @property
    def slope_ridge(self) -> Tunable:
        return NO_SLOPES


@dataclass(frozen=True, kw_only=True)
class LLRSettings(WKRSettings):
    ridge: Tunable

    tunable: ClassVar[tuple[str, ...]] = ("h", "neighbors", "ridge")

    @property
    def slope_ridge(self) -> Tunable:
        return self.ridge


L = TypeVar("L", bound=WKRSettings)


class LocalEstimator(SearchedEstimator[L]):
    """Local regression on the labels, by the settings of one ``record``."""

    record: type[L]

    def __init__(self, arguments: Arguments) -> None:
        asked = self.record(**self.read(arguments))
        super().__init__(arguments, asked, "steady" if asked.h is None else "loocv")
        average = arguments["average"]
        if average is None:
            self.average = self.criterion == "steady"
        elif isinstance(average, bool):
            self.average = average
        else:
            self.others = self._read_members(arguments, average)

    def read(self, arguments: Arguments) -> dict[str, Any]:
        """Check the call's arguments, and give the fields of its record."""
        fields = read_bandwidth(arguments)
        is_papers = "h" in fields
        scaling = read_scaling(arguments["scaling"], "standardize" if is_papers else "learn")
        kernel = arguments["kernel"]
        if kernel is not None:
            require_choice("kernel", kernel, KERNELS)
        if "ridge" in self.record.tunable:
            ridge = 0 if arguments["ridge"] is None and is_papers else arguments["ridge"]
            fields["ridge"] = read_setting("ridge", ridge, zero=True)
        return fields | {"kernel": kernel, "scaling": scaling}

    def _read_members(self, arguments: Arguments, average: Any) -> Members[L]:
        """Read the further members of an average, which inherit the call's other settings."""
        if not isinstance(average, list | tuple):
            raise TypeError(AVERAGE_RULE)
        members = []
        for member in average:
            if not isinstance(member, Mapping) or "weight" not in member:
                raise TypeError(AVERAGE_RULE)
            inherited = dict(arguments)
            if member.keys() & {"h", "neighbors"}:
                inherited |= {"h": None, "neighbors": None}
            settings = self.record(**self.read({**inherited, **member}))
            if not settings.is_fixed or not set(member) <= {"weight", *settings.keywords}:
                raise ValueError(AVERAGE_RULE)
            members.append((require_number("weight", member["weight"]), settings))
        if sum(weight for weight, _ in members) >= 1:
            raise ValueError(AVERAGE_RULE)
        if members and not self.is_fixed:
            raise ValueError(
                "`average` lists the other members of an average, so every setting must be one "
                "fixed value, as in fit.settings. To search, use average=True."
            )
        return tuple(members)

    def complete(self, sample: Sample, settings: L) -> L:
        if settings.kernel is not None:
            return settings
        if settings.h:
            return replace(settings, kernel="gaussian")
        has_many = len(sample.label_sites.first) > MANY_LABELS
        return replace(settings, kernel="tricube" if has_many else "exponential")

    def build(self, space: Space, settings: L) -> Smoother:
        return LocalSmoother(space, settings.window, settings.slope_ridge)

    def axis(self, name: str, space: Space) -> Axis:
        if name == "h":
            gap, diameter = space.spacing
            return log_axis(name, gap / 4, 2 * diameter, 2**0.5, 2)
        if name == "ridge":
            ridges = tuple(float(f"{ridge * space.dimensions:.3g}") for ridge in RIDGES)
            return Axis(name, ridges, ridges, open_below=False, open_above=False)
        sites = len(space.sites)
        counts = [k for k in NEIGHBORS if k < sites]
        counts = counts[2:] if sites > MANY_LABELS else [*counts, 5 * sites]
        return Axis(name, tuple(counts), tuple(counts[::-2]), open_above=sites > MANY_LABELS)

    def explore(self, search: Search[L]) -> None:
        self.explore_labels(search, search.metrics())

    def explore_labels(
        self, search: Search[L], metrics: Sequence[CandidateMetric], **fixed: Any
    ) -> None:
        """Search each metric; with many labels, the likeliest and then the next from its best."""
        standardized = metrics[0]
        is_narrow = len(search.labels) > MANY_SCORED and self.asked.h is None
        if is_narrow:
            metrics = sorted(metrics, key=lambda metric: metric.pilot_score)[:NARROW_METRICS]
        best = search.minimise(metrics[0], search.axes(metrics[0], fixed), **fixed)
        for metric in metrics[1:]:
            bandwidth, *rest = search.axes(metric, fixed)
            if is_narrow:
                bandwidth = bandwidth._replace(coarse=(best.settings.neighbors,))
            search.minimise(metric, [bandwidth, *rest], **fixed)

        # The widest plane with no ridge is exact on linear data, so it is always a candidate.
        space = standardized.space
        if self.asked.slope_ridge == AUTO and space.dimensions < len(space.sites) - 2:
            axes = search.axes(standardized, fixed)
            widest = {axes[0].name: axes[0].values[-1]}
            plane = search.candidate(standardized, ridge=0.0, **widest, **fixed)
            search.run(standardized, [plane], axes)

    def assess(self, space: Space, candidates: Sequence[L], labels: Ints) -> Iterable[LeaveOneOut]:
        """Score together the windows that are tried with the same ridges."""
        ridges_of_window = defaultdict(set)
        for settings in candidates:
            ridges_of_window[settings.window].add(settings.slope_ridge)
        windows_of_ridges = defaultdict(list)
        for window, tried in ridges_of_window.items():
            windows_of_ridges[tuple(sorted(tried))].append(window)
        results = {}
        for ridges, windows in windows_of_ridges.items():
            residuals, leverage = leave_one_out_path(space, labels, windows, ridges)
            for w, r in np.ndindex(len(windows), len(ridges)):
                results[windows[w], ridges[r]] = LeaveOneOut(residuals[w, r], leverage[w, r])
        return [results[settings.window, settings.slope_ridge] for settings in candidates]


class WKR(LocalEstimator[WKRSettings]):
    label = "WKR"
    title = "Weighted Kernel Regression"
    record = WKRSettings


class LLR(LocalEstimator[LLRSettings]):
    label = "LLR"
    title = "Local Linear Regression"
    record = LLRSettings
