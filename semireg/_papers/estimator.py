"""What the estimators of the papers share: fitting at given settings, describing, and saving."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from semireg._core.estimator import Arguments, Choice, Description, Estimator
from semireg._core.sample import Sample
from semireg._geometry.metric import resolve_scaling
from semireg._papers.fit import SmootherFit
from semireg._papers.settings import COMPUTATIONAL, Members, S
from semireg._papers.smoother import Smoother
from semireg._papers.space import Space
from semireg._utils.checks import require_choice

CRITERIA = {"steady": "weighted LOOCV", "loocv": "LOOCV", "gcv": "GCV", "kfold": "5-fold CV"}
SEARCHES = ("auto", "grid", "halving")
NAMES_IN_SUMMARY = {
    "h": "Bandwidth h",
    "neighbors": "Neighbors",
    "gamma": "Smoothing gamma",
    "ridge": "Slope ridge",
    "tangent": "Tangent axes",
}
HIDDEN_AT_ZERO = ("ridge", "tangent")  # our additions, which a summary names only if they are used


class SmootherEstimator(Estimator[Members[S]]):
    """An estimator whose fit is a smoother in some metric, or a weighted average of several.

    Attributes
    ----------
    asked : the settings of the call, some of which may be left to a search
    search, criterion : how the search moves, and what it minimises
    average : whether to average the candidates that score about as well as the best
    others : the further members of an average that the call lists
    """

    title: str
    fit_type: type[SmootherFit] = SmootherFit
    average = False
    others: Members[S] = ()

    def __init__(
        self, arguments: Arguments, asked: S, usual_criterion: str, only: bool = False
    ) -> None:
        """With ``only``, the method has no criterion but its usual one."""
        self.asked = asked
        self.is_fixed = asked.is_fixed
        self.search = require_choice("search", arguments["search"], SEARCHES)
        criterion = usual_criterion if arguments["criterion"] is None else arguments["criterion"]
        allowed = [usual_criterion] if only else CRITERIA
        self.criterion = require_choice("criterion", criterion, allowed)

    @abstractmethod
    def build(self, space: Space, settings: S) -> Smoother:
        """Build the smoother for one value of each setting."""

    def criterion_for(self, sample: Sample) -> str:
        """Give the criterion to use. Only refits can leave a whole group out of a local fit."""
        return self.criterion if sample.groups is None or self.criterion == "steady" else "kfold"

    def revised(self, arguments: Arguments, changes: Arguments) -> dict[str, Any]:
        superseded = []
        if len(self.asked.tuned.keys() & {"h", "neighbors"}) == 1:
            for name, rival in (("h", "neighbors"), ("neighbors", "h")):
                if changes.get(name) is not None:
                    superseded.append(rival)
        if self.others and changes.keys() & (vars(self.asked).keys() - {*COMPUTATIONAL}):
            superseded.append("average")
        return {**arguments, **dict.fromkeys(superseded), **changes}

    def fit(self, sample: Sample, settings: Members[S]) -> SmootherFit:
        smoothers = []
        for weight, member in settings:
            space = Space(sample, resolve_scaling(member.scaling, sample.predictors))
            smoothers.append((weight, self.build(space, member)))
        keywords = settings[0][1].keywords
        for weight, member in settings[1:]:
            listed = {k: v for k, v in member.keywords.items() if k not in COMPUTATIONAL}
            keywords.setdefault("average", []).append({"weight": weight} | listed)
        return self.fit_type(smoothers, keywords)

    def state(self, fit: SmootherFit, choice: Choice[Members[S]]) -> dict[str, Any]:
        members = [(weight, member.keywords) for weight, member in choice.settings]
        return {"members": members, "tried": choice.tried, "edges": choice.edges}

    def restore(
        self, sample: Sample, state: Mapping[str, Any]
    ) -> tuple[Choice[Members[S]], SmootherFit]:
        record = type(self.asked)
        members = tuple((weight, record(**keywords)) for weight, keywords in state["members"])
        return Choice(members, state["tried"], state["edges"]), self.fit(sample, members)

    def describe(self, fit: SmootherFit, choice: Choice[Members[S]]) -> Description:
        count = len(choice.settings)
        heaviest = choice.settings[0][1]
        tuned = heaviest.tuned
        shown = {k: f"{v:.4g}" for k, v in tuned.items() if v or k not in HIDDEN_AT_ZERO}
        options = {k: v for k, v in heaviest.options.items() if k not in COMPUTATIONAL}

        facts = [(f"{name.capitalize()}:", str(value)) for name, value in options.items()]
        for name, value in shown.items():
            how = "fixed" if self.asked.fixes(name) else "chosen"
            facts.append((f"{NAMES_IN_SUMMARY.get(name, name)}:", f"{value} ({how})"))
        if count > 1:
            facts = [("Settings averaged:", f"{count} (see search)")]
        if choice.tried:
            facts.append(("Settings tried:", str(len(choice.tried))))
            facts.append(("Chosen by:", CRITERIA[self.criterion_for(fit.sample)]))

        asked_scaling = self.asked.scaling if isinstance(self.asked.scaling, str) else "given"
        parts = shown | options | {"scaling": asked_scaling}
        line = ", ".join(f"{name}={value}" for name, value in parts.items())
        if count > 1:
            line = f"average of {count}, led by {line}"

        metric = fit.heaviest.space.metric
        is_learned = asked_scaling == "learn"
        scaling = metric.name
        if scaling not in ("standardized", "none", "given"):
            scaling = "learned" if is_learned else "given"
        bandwidths = None
        if "h" in tuned and count == 1 and not is_learned:
            lengths = np.linalg.norm(metric.matrix, axis=1)
            bandwidths = tuned["h"] / np.where(lengths > 0, lengths, np.nan)
        row = tuned | {"scaling": metric.name}
        return Description(self.title, scaling, line, row, facts, bandwidths)
