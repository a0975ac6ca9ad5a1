"""What ``llsr``, ``llr`` and ``wkr`` share: their arguments and the fit on the labels alone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from semireg._checks import require_choice, require_number, setting_values
from semireg._numerics.kernels import KERNELS, Window
from semireg._numerics.local import CONSTANT, Labels, LocalSmoother, leave_one_out_path
from semireg._numerics.sample import Sample
from semireg._numerics.smoother import HeldOut, Smoother
from semireg._numerics.space import Space
from semireg._search.method import Method
from semireg._search.request import Request, Settings, bandwidth_values, shared_arguments
from semireg._search.tuner import MANY_SCORED, Arena, Axis, Tuner
from semireg._types import Ints

MANY_LABELS = 3000  # past this the default kernel is compact, so that a k-d tree finds its points
NEIGHBORS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 80, 120, 200, 300, 500)
RIDGES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0)  # as shares of the whole local sum of squares


def window_of(settings: Settings) -> Window:
    return Window(settings["kernel"], settings.get("h"), settings.get("neighbors"))


def bandwidth_lattice(space: Space) -> Axis:
    """From a quarter of the gap between labels to twice their diameter."""
    gap, diameter = space.spacing
    return Axis.logarithmic("h", gap / 4, 2 * diameter, 2**0.5, 2)


class LocalMethod(Method):
    """Local regression on the labels. Without a ``ridge`` among its settings it has no slopes."""

    def own_values(self, arguments: Mapping[str, Any], paper: bool) -> dict[str, Any]:
        ridge = arguments.get("ridge")
        return {
            "ridge": setting_values("ridge", 0 if ridge is None and paper else ridge, zero=True)
        }

    def own_options(self, arguments: Mapping[str, Any]) -> Settings:
        return {}

    def request(self, arguments: Mapping[str, Any]) -> Request:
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
        request = Request(values, options, **shared, average=average is True, others=others)
        if others and not request.is_fixed:
            raise ValueError(
                "`average` lists the other members of an average, so every setting must be one "
                "fixed value, as in fit.settings. To search, use average=True."
            )
        return request

    def _others(self, arguments: Mapping[str, Any], average: Any) -> tuple[Settings, ...]:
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
            request = self.request({**shared, **member, "average": False})
            known = {"weight", "scaling", *request.values, *request.options}
            if not request.is_fixed or not known >= set(member):
                raise ValueError(wanted)
            others.append(request.fixed() | {"weight": require_number("weight", member["weight"])})
        if sum(other["weight"] for other in others) >= 1:
            raise ValueError(wanted)
        return tuple(others)

    def complete(self, sample: Sample, settings: Settings) -> Settings:
        if settings["kernel"] is not None:
            return settings
        many = len(sample.label_sites.first) > MANY_LABELS
        kernel = "gaussian" if "h" in settings else "tricube" if many else "exponential"
        return settings | {"kernel": kernel}

    def build(self, space: Space, settings: Settings) -> Smoother:
        return LocalSmoother(space, window_of(settings), settings.get("ridge", CONSTANT))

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

    def explore(self, tuner: Tuner) -> None:
        self.explore_labels(tuner, tuner.arenas(), {})

    def explore_labels(self, tuner: Tuner, arenas: Sequence[Arena], fixed: Settings) -> None:
        """Search each metric; with many labels, the likeliest and then two more from its best."""
        request, even = tuner.request, arenas[0]

        def axes(arena: Arena) -> list[Axis]:
            return [tuner.axis(name, arena) for name in request.values if name not in fixed]

        narrow = len(tuner.labels) > MANY_SCORED and "h" not in request.values
        first, *others = sorted(arenas, key=lambda a: a.pilot_score)[:3] if narrow else arenas
        best = tuner.search(first, axes(first), fixed)
        for arena in others:
            window, *rest = axes(arena)
            near = window._replace(coarse=(best.settings[window.name],)) if narrow else window
            tuner.search(arena, [near, *rest], fixed)
        roomy = even.space.dimensions < len(even.space.sites) - 2
        if roomy and request.values.get("ridge", ()) is None:
            window = axes(even)[0]
            plane = fixed | {window.name: window.values[-1], "ridge": 0.0}  # exact on linear data
            tuner.run(even, [plane], axes(even))

    def assess(
        self, space: Space, candidates: Sequence[Settings], labels: Ints
    ) -> Iterable[HeldOut]:
        ridges = defaultdict(set)
        for settings in candidates:
            ridges[window_of(settings)].add(settings.get("ridge", CONSTANT))
        windows = defaultdict(list)
        for window, own in ridges.items():
            windows[tuple(sorted(own))].append(window)
        found = {}
        for shared, group in windows.items():
            path = leave_one_out_path(Labels.of(space), labels, group, shared)
            for w, r in np.ndindex(path.residuals.shape[:2]):
                found[group[w], shared[r]] = HeldOut(path.residuals[w, r], path.leverage[w, r])
        return [found[window_of(one), one.get("ridge", CONSTANT)] for one in candidates]
