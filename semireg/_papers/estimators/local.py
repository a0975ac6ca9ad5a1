"""What ``llsr``, ``llr`` and ``wkr`` share: their arguments and the fit on the labels alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from semireg._core.estimator import Arguments
from semireg._core.sample import Sample
from semireg._geometry.kernels import KERNELS, Window
from semireg._papers.estimators.bandwidth import BandwidthSettings, bandwidth_values
from semireg._papers.leave_one_out import CONSTANT, leave_one_out_path
from semireg._papers.local_regression import LocalSmoother
from semireg._papers.search.request import Request, shared_arguments
from semireg._papers.search.settings import Axis, Members
from semireg._papers.search.tuner import CandidateMetric, TunedEstimator, Tuner
from semireg._papers.smoother import LeaveOneOut, Smoother
from semireg._papers.space import Space
from semireg._utils.checks import require_choice, require_number, setting_values
from semireg._utils.types import Ints

MANY_LABELS = 3000  # past this the default kernel is compact, so that a k-d tree finds its points
MANY_SCORED = 200  # past this many labels, scores are sharp and costly, so the search is narrower
NEIGHBORS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300, 500)
RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)  # as shares of the whole local sum of squares


@dataclass(frozen=True, kw_only=True)
class LocalSettings(BandwidthSettings):
    """With the defaults, a local constant fitted to the labels alone."""

    kernel: str | None  # None until the estimator has chosen it
    ridge: float = CONSTANT
    gamma: float = 0.0
    tangent: int = 0
    solver: str = "auto"
    landmarks: int | str | None = "auto"

    labels: ClassVar = BandwidthSettings.labels | {
        "gamma": "Smoothing gamma",
        "ridge": "Slope ridge",
        "tangent": "Tangent axes",
    }
    on_paper_grid = ("h", "gamma")
    off_at_zero = ("ridge", "tangent")
    computational = ("solver", "landmarks")

    @property
    def window(self) -> Window:
        assert self.kernel is not None
        return Window(self.kernel, self.h, self.neighbors)


def bandwidth_lattice(space: Space) -> Axis:
    """From a quarter of the gap between labels to twice their diameter."""
    gap, diameter = space.spacing
    return Axis.logarithmic("h", gap / 4, 2 * diameter, 2**0.5, 2)


class LocalEstimator(TunedEstimator[LocalSettings]):
    """Local regression on the labels. Without a ``ridge`` among its settings it has no slopes."""

    def own_values(self, arguments: Arguments, paper: bool) -> dict[str, Any]:
        ridge = arguments.get("ridge")
        return {
            "ridge": setting_values("ridge", 0 if ridge is None and paper else ridge, zero=True)
        }

    def own_options(self, arguments: Arguments) -> dict[str, Any]:
        return {}

    def read(self, arguments: Arguments) -> Request:
        values = bandwidth_values(arguments)
        paper = "h" in values
        values |= self.own_values(arguments, paper)
        kernel = arguments.get("kernel")
        options = {
            "kernel": kernel if kernel is None else require_choice("kernel", kernel, KERNELS)
        }
        defaults = ("standardize", "loocv") if paper else ("learn", "steady")
        shared = shared_arguments(arguments, *defaults)
        average = arguments.get("average")
        if average is None:
            average = shared["criterion"] == "steady"
        others = () if isinstance(average, bool) else self._others(arguments, average)
        options |= self.own_options(arguments)
        request = Request(
            LocalSettings, values, options, **shared, average=average is True, others=others
        )
        if others and not request.is_fixed:
            raise ValueError(
                "`average` lists the other members of an average, so every setting must be one "
                "fixed value, as in fit.settings. To search, use average=True."
            )
        return request

    def _others(self, arguments: Arguments, average: Any) -> Members[LocalSettings]:
        wanted = (
            "`average` must be True, False, or a list of fixed settings, each with a 'weight', "
            "whose weights sum to less than 1, as in fit.settings."
        )
        if not isinstance(average, list | tuple):
            raise TypeError(wanted)
        others = []
        for member in average:
            if not isinstance(member, Mapping) or "weight" not in member:
                raise TypeError(wanted)
            shared = dict(arguments)
            if member.keys() & {"h", "neighbors"}:
                shared |= {"h": None, "neighbors": None}
            request = self.read({**shared, **member, "average": False})
            known = {"weight", "scaling", *request.values, *request.options}
            if not request.is_fixed or not known >= set(member):
                raise ValueError(wanted)
            others.append((require_number("weight", member["weight"]), request.fixed()))
        if sum(weight for weight, _ in others) >= 1:
            raise ValueError(wanted)
        return tuple(others)

    def complete(self, sample: Sample, settings: LocalSettings) -> LocalSettings:
        if settings.kernel is not None:
            return settings
        many = len(sample.label_sites.first) > MANY_LABELS
        kernel = "gaussian" if settings.h else "tricube" if many else "exponential"
        return replace(settings, kernel=kernel)

    def build(self, space: Space, settings: LocalSettings) -> Smoother:
        return LocalSmoother(space, settings.window, settings.ridge)

    def lattice(self, name: str, space: Space) -> Axis:
        if name == "h":
            return bandwidth_lattice(space)
        if name == "ridge":
            ridges = tuple(float(f"{ridge * space.dimensions:.3g}") for ridge in RIDGES)
            return Axis(name, ridges, ridges, open_below=False, open_above=False)
        sites = len(space.sites)
        counts = [k for k in NEIGHBORS if k < sites]
        counts = counts[2:] if sites > MANY_LABELS else [*counts, 5 * sites]
        coarse = tuple(counts[::-2])
        return Axis(name, tuple(counts), coarse, open_above=sites > MANY_LABELS)

    def explore(self, tuner: Tuner[LocalSettings]) -> None:
        self.explore_labels(tuner, tuner.metrics(), {})

    def explore_labels(
        self, tuner: Tuner[LocalSettings], metrics: Sequence[CandidateMetric], fixed: dict[str, Any]
    ) -> None:
        """Search each metric; with many labels, the likeliest and then two more from its best."""
        request, even = tuner.request, metrics[0]

        def axes(metric: CandidateMetric) -> list[Axis]:
            return [tuner.axis(name, metric) for name in request.values if name not in fixed]

        narrow = len(tuner.labels) > MANY_SCORED and "h" not in request.values
        first, *others = sorted(metrics, key=lambda a: a.pilot_score)[:3] if narrow else metrics
        best = tuner.search(first, axes(first), fixed)
        for metric in others:
            window, *rest = axes(metric)
            near = (
                window._replace(coarse=(getattr(best.settings, window.name),)) if narrow else window
            )
            tuner.search(metric, [near, *rest], fixed)
        roomy = even.space.dimensions < len(even.space.sites) - 2
        if roomy and request.values.get("ridge", ()) is None:
            window = axes(even)[0]
            plane = fixed | {window.name: window.values[-1], "ridge": 0.0}  # exact on linear data
            tuner.run(even, [request.settings(plane, even.scaling)], axes(even))

    def assess(
        self, space: Space, candidates: Sequence[LocalSettings], labels: Ints
    ) -> Iterable[LeaveOneOut]:
        ridges = defaultdict(set)
        for settings in candidates:
            ridges[settings.window].add(settings.ridge)
        windows = defaultdict(list)
        for window, own in ridges.items():
            windows[tuple(sorted(own))].append(window)
        found = {}
        for shared, group in windows.items():
            path = leave_one_out_path(space.labels_at_sites, labels, group, shared)
            for w, r in np.ndindex(path.residuals.shape[:2]):
                found[group[w], shared[r]] = LeaveOneOut(path.residuals[w, r], path.leverage[w, r])
        return [found[one.window, one.ridge] for one in candidates]
