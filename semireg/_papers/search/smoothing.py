"""Estimators whose fit is a smoother in some metric, or a weighted average of several."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from semireg._core.estimator import Arguments, Choice, Description, Estimator
from semireg._core.fit import Fit
from semireg._core.sample import Sample
from semireg._geometry.metric import resolve_scaling
from semireg._papers.average import AverageFit
from semireg._papers.search.request import CRITERIA, Request
from semireg._papers.search.settings import Axis, C, Members
from semireg._papers.smoother import LeaveOneOut, Smoother
from semireg._papers.space import Space
from semireg._utils.types import Ints


class SmootherEstimator(Estimator[Members[C]]):
    """Builds, scores, describes and saves smoothers. ``TunedEstimator`` adds the search."""

    title: str

    def __init__(self, arguments: Arguments) -> None:
        self.request = self.read(arguments)
        self.is_fixed = self.request.is_fixed

    @property
    def fit_type(self) -> type[AverageFit]:
        return AverageFit

    @abstractmethod
    def read(self, arguments: Arguments) -> Request[C]:
        """Check the public function's arguments."""

    @abstractmethod
    def build(self, space: Space, settings: C) -> Smoother:
        """The smoother for one value of each setting."""

    @abstractmethod
    def lattice(self, name: str, space: Space) -> Axis:
        """The values that the automatic search may try for one setting."""

    def revised(self, arguments: Arguments, changes: Arguments) -> dict[str, Any]:
        request, superseded = self.request, []
        for name, other in request.kind.alternatives.items():
            takes_both = name in request.values and other in request.values
            if changes.get(name) is not None and not takes_both:
                superseded.append(other)
        settings = {*request.values, *request.options, *request.kind.alternatives, "scaling"}
        if request.others and changes.keys() & (settings - {*request.kind.computational}):
            superseded.append("average")
        return {**arguments, **dict.fromkeys(superseded), **changes}

    def complete(self, sample: Sample, settings: C) -> C:
        """``settings`` with the options that the user left to the estimator filled in."""
        return settings

    def assess(self, space: Space, candidates: Sequence[C], labels: Ints) -> Iterable[LeaveOneOut]:
        """Leave-one-out results of each candidate. Override it to share work between them."""
        return (self.build(space, settings).leave_one_out(labels) for settings in candidates)

    def handicap(self, sample: Sample, space: Space, settings: C) -> float:
        """What to add to the log of a candidate's score for risks that the score cannot see."""
        return 0.0

    def tuning_sample(self, sample: Sample) -> Sample:
        return sample

    def fit(self, sample: Sample, settings: Members[C]) -> Fit:
        members = [
            (
                weight,
                self.build(Space(sample, resolve_scaling(one.scaling, sample.predictors)), one),
            )
            for weight, one in settings
        ]
        request, ((_, leader), *others) = self.request, settings
        arguments, shared = request.arguments(leader), request.kind.computational
        for weight, one in others:
            own = {k: v for k, v in request.arguments(one).items() if k not in shared}
            arguments.setdefault("average", []).append({"weight": weight} | own)
        return self.fit_type(members, arguments)

    def state(self, fit: AverageFit, choice: Choice[Members[C]]) -> dict[str, Any]:
        members = [(weight, self.request.arguments(one)) for weight, one in choice.settings]
        return {"members": members, "tried": choice.tried, "edges": choice.edges}

    def restore(self, sample: Sample, state: Mapping[str, Any]) -> tuple[Choice[Members[C]], Fit]:
        members = tuple((weight, self.request.kind(**one)) for weight, one in state["members"])
        return Choice(members, state["tried"], state["edges"]), self.fit(sample, members)

    def describe(self, fit: AverageFit, choice: Choice[Members[C]]) -> Description:
        request, count, leader = self.request, len(choice.settings), choice.settings[0][1]
        metric, tuned = fit.leader.space.metric, request.tuned(leader)
        learned = request.scaling == "learn"
        shown = {k: f"{v:.4g}" for k, v in tuned.items() if v or k not in leader.off_at_zero}
        options = {k: getattr(leader, k) for k in request.options if k not in leader.computational}

        facts = [(f"{name.capitalize()}:", str(value)) for name, value in options.items()]
        for name, value in shown.items():
            how = "chosen" if request.is_chosen(name) else "fixed"
            facts.append((f"{leader.labels.get(name, name)}:", f"{value} ({how})"))
        if count > 1:
            facts = [("Settings averaged:", f"{count} (see search)")]
        if choice.tried:
            facts.append(("Settings tried:", str(len(choice.tried))))
            facts.append(("Chosen by:", CRITERIA[request.criterion_for(fit.sample)]))

        asked = {"scaling": request.scaling if isinstance(request.scaling, str) else "given"}
        line = ", ".join(f"{name}={value}" for name, value in (shown | options | asked).items())
        line = f"average of {count}, led by {line}" if count > 1 else line
        scaling, widths = metric.name, None
        if scaling not in ("standardized", "none", "given"):
            scaling = "learned" if learned else "given"
        if leader.bandwidth and count == 1 and not learned:
            lengths = np.linalg.norm(metric.matrix, axis=1)
            widths = leader.bandwidth / np.where(lengths > 0, lengths, np.nan)
        return Description(
            self.title, scaling, line, tuned | {"scaling": metric.name}, facts, widths
        )
