"""The penalized form of `llsr`: its arguments, and its settings as arguments again."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from semireg._core.estimator import Arguments, Choice, Description, Estimator
from semireg._core.sample import Sample
from semireg._default.joint import MODELS
from semireg._default.search import (
    Specification,
    choose_members,
    given_metric,
    search_row,
    smoothed,
    usual_neighborhood,
)
from semireg._families import read_family
from semireg._gam.assembly import Assembly
from semireg._gam.fit import MemberTerms, PenalizedFit, solved
from semireg._gam.robust import COV_TYPES
from semireg._gam.settings import JointSettings, Member, Members
from semireg._geometry.metric import Metric
from semireg._papers.estimators.bandwidth import bandwidth_values
from semireg._papers.search.request import read_scaling
from semireg._saving.old_formats.members import built_members
from semireg._utils.checks import require_choice, require_landmarks, require_number, setting_values
from semireg._utils.exceptions import warn
from semireg._utils.runtime import progress_bar, single_threaded

MOST_LANDMARKS = 1000  # the basis costs the cube of their number
MEMBER_KEYS = ("neighbors", "h", "gamma", "ridge", "tangent", "kernel", "scaling", "penalties")
JOINT_SETTINGS = ("neighbors", "h", "ridge", "tangent")
SHARED_VALUES = {  # any other value of these arguments is for the local form
    "kernel": (None, "gaussian"),
    "criterion": (None,),
    "search": ("auto",),
    "solver": ("auto", "direct"),
}


def _objection(arguments: Arguments) -> str | None:
    """Why the penalized form cannot take these arguments, if one is for the local form."""
    for name, allowed in SHARED_VALUES.items():
        if not any(arguments[name] is one or str(arguments[name]) == one for one in allowed):
            return (
                f"{name}={arguments[name]!r} is for the local form: the penalized form has a "
                "Gaussian kernel, chooses its smoothing by REML and solves directly. Leave "
                f"`{name}` out, or pass form='local'."
            )
    if 0 in (setting_values("gamma", arguments["gamma"], zero=True) or ()):
        return (
            "`gamma` must be above 0 in the penalized form, which is not determined without its "
            "penalty. For local linear regression, pass form='local'."
        )
    return None


def needs_local_form(arguments: Arguments) -> bool:
    """Whether the local form could fit this call and the penalized form could not."""
    is_plain = (str(arguments["family"]), arguments["cov_type"]) == ("gaussian", "nonrobust")
    is_plain &= arguments["dispersion"] is None
    return is_plain and (
        arguments["form"] in ("local", "paper") or _objection(arguments) is not None
    )


def _read_request(arguments: Arguments) -> Specification:
    if objection := _objection(arguments):
        raise ValueError(objection)
    landmarks = require_landmarks(arguments["landmarks"])
    count = None if isinstance(landmarks, str) else min(landmarks or MOST_LANDMARKS, MOST_LANDMARKS)
    widths = bandwidth_values(arguments)
    return Specification(
        read_scaling(arguments["scaling"], "standardize" if widths.get("h") else "learn"),
        widths.get("neighbors"),
        widths.get("h"),
        setting_values("ridge", arguments["ridge"], zero=True),
        setting_values("tangent", arguments["tangent"], least=0),
        setting_values("gamma", arguments["gamma"]),
        count,
        arguments["average"] is None or arguments["average"] is True,
    )


def _read_fixed(arguments: Arguments) -> tuple[Specification, dict[str, float]]:
    """One member whose penalties are given."""
    request, penalties = _read_request(arguments), arguments["penalties"]
    if not isinstance(penalties, Mapping):
        raise TypeError(
            "`penalties` must map the name of each penalty to its weight, as in "
            f"fit.settings['penalties']; got {penalties!r}."
        )
    for name in (*JOINT_SETTINGS, "gamma"):
        if len(getattr(request, name) or ()) > 1:
            raise ValueError(f"`penalties` fixes the fit, so `{name}` must be a single number.")
    if request.scaling == "learn":
        request = replace(request, scaling="standardize")
    return request, {str(k): require_number(f"penalties[{k!r}]", v) for k, v in penalties.items()}


def _read_members(arguments: Arguments) -> list[tuple[float, Specification, dict[str, float]]]:
    """The fixed member of the arguments themselves, then those that ``average`` lists."""
    others = arguments["average"] if isinstance(arguments["average"], list | tuple) else ()
    found = []
    for other in others:
        if not isinstance(other, Mapping) or not {"weight"} <= set(other) <= {
            "weight",
            *MEMBER_KEYS,
        }:
            raise ValueError(
                "Each member of `average` must be a dict with a 'weight' and some of "
                f"{', '.join(MEMBER_KEYS)}, as in fit.settings['average']; got {other!r}."
            )
        own = {**arguments, **dict.fromkeys(MEMBER_KEYS), **other}
        found.append((require_number("weight", other["weight"]), *_read_fixed(own)))
    if (rest := 1 - sum(weight for weight, *_ in found)) <= 0:
        raise ValueError("The weights in `average` must sum to less than 1.")
    return [(rest, *_read_fixed(arguments)), *found]


def _keywords(member: Member) -> dict[str, Any]:
    own: dict[str, Any] = {"gamma": member.gamma, "scaling": member.scaling}
    if member.joint:
        own = search_row(member) | {"kernel": "gaussian", "scaling": member.joint.metric}
    return own | {"penalties": dict(member.penalties), "landmarks": member.landmarks}


def _built(assembly: Assembly, members: Members) -> tuple[MemberTerms, ...]:
    with single_threaded():
        layouts = [assembly.layout(one) for _, one in members]
    return tuple(
        MemberTerms(weight, tuple(layout.terms), one.penalty_weights(layout), _keywords(one))
        for (weight, one), layout in zip(members, layouts, strict=True)
    )


def _as_released(sample: Sample, members: Members) -> tuple[MemberTerms, ...]:
    """Release 0.2.0 gave some members of a plain formula curves that only its builders make."""
    has_trend = any(one.joint and one.joint.metric.trend is not None for _, one in members)
    if has_trend and len(sample.predictors.terms) == 1:
        with suppress(KeyError):  # on another table, other columns may have curves
            return built_members(sample, [(weight, _keywords(one)) for weight, one in members])
    return ()


def _adapted(sample: Sample, members: Members) -> Members:
    """Another metric, formula or table can have other penalties than the fit that gave these."""
    assembly, found = Assembly(sample), []
    for weight, member in members:
        names = [penalty.name for penalty in assembly.layout(member).penalties]
        if not member.penalties.keys() >= set(names):
            message = f"`penalties` must give a weight for each of {names} to fix this model"
            if member.penalties.keys().isdisjoint(names):
                raise ValueError(
                    f"{message}; got {list(member.penalties)}. Leave it out to have the weights "
                    "estimated."
                )
            warn(f"{message}, so they were all estimated anew, by REML.")
            with single_threaded():
                member = smoothed(assembly, member, {}).member
        found.append((weight, member))
    return tuple(found)


def _require_clusters(sample: Sample) -> None:
    if random := [term.name for term in sample.predictors.terms if term.role == "random"]:
        raise ValueError(
            f"cov_type='cluster' and the random term {random[0]} both allow for dependent rows. "
            "Leave one of them out, and name the clusters with `groups`."
        )
    if sample.groups is None or not sample.turns.any():
        raise ValueError("cov_type='cluster' needs `groups`, with labels in at least two of them.")


class PenalizedLLSR(Estimator[Any]):
    """Its chosen settings are `MemberTerms`. The search's other candidates are `Members`."""

    label = "Default"
    title = "Local Linear Semi-supervised Regression"
    uses_unlabeled = takes_intervals = takes_terms = True

    def __init__(self, arguments: Arguments) -> None:
        self._arguments, self.family = (
            dict(arguments),
            read_family(arguments["family"], arguments["dispersion"] is not None),
        )
        self.request, average = _read_request(arguments), arguments["average"]
        if not (average is None or isinstance(average, bool | list | tuple)):
            raise TypeError(f"`average` must be True, False or a list of dicts; got {average!r}.")
        self._cov_type = require_choice("cov_type", arguments["cov_type"], COV_TYPES)
        self.random_groups = self._cov_type != "cluster"
        self.is_fixed = arguments["penalties"] is not None
        if not self.is_fixed and isinstance(average, list | tuple) and average:
            raise ValueError(
                "`average` lists fixed members, so `penalties` must fix the first one too. Pass "
                "all of fit.settings, or average=True."
            )
        self._fixed = _read_members(arguments) if self.is_fixed else []

    def revised(self, arguments: Arguments, changes: Arguments) -> dict[str, Any]:
        """Given penalties belong to one model, so a change to its shape has them estimated anew."""
        superseded = [{"h": "neighbors", "neighbors": "h"}.get(name) for name in changes]
        if self.is_fixed and changes.keys() & {*MEMBER_KEYS, "form"}:
            superseded.append("average")
        is_drawn = all(arguments[name] is None for name in JOINT_SETTINGS)
        if self.is_fixed and changes.keys() & {"scaling", "form", *JOINT_SETTINGS * is_drawn}:
            superseded.append("penalties")
        return {**arguments, **{name: None for name in superseded if name}, **changes}

    def choose(self, sample: Sample, progress: bool | None = False) -> Choice:
        return self.estimate(sample, progress)[0]

    def estimate(
        self, sample: Sample, progress: bool | None = False
    ) -> tuple[Choice, PenalizedFit]:
        if not any(term.role == "joint" for term in sample.predictors.terms):
            self._require_no_joint_setting()
        if self._cov_type == "cluster":
            _require_clusters(sample)
        serial = [term.name for term in sample.predictors.terms if term.rules.is_serial]
        if serial and self._cov_type != "nonrobust":
            raise ValueError(
                f"cov_type={self._cov_type!r} takes the errors to be independent, and {serial[0]} "
                "says that they are not. Leave one of them out."
            )
        if self.is_fixed:
            given = self._members(sample, self._fixed)
            members = _as_released(sample, given) or _adapted(sample, given)
            with progress_bar("Fitting", progress):
                fit = self.fit(sample, members)
            return Choice(fit.members), fit
        with progress_bar("Smoothing", progress), single_threaded():
            choice, posteriors = choose_members(assembly := Assembly(sample), self.request)
        built = _built(assembly, choice.settings)
        fit = PenalizedFit(assembly, built, posteriors, self._settings(built))
        return Choice(built, choice.tried, (), choice.candidates, choice.converged), fit

    def _require_no_joint_setting(self) -> None:
        given = [name for name in JOINT_SETTINGS if getattr(self.request, name)]
        if given := given or ["scaling"] * (not isinstance(self.request.scaling, str)):
            raise ValueError(
                f"`{given[0]}` is a setting of the joint smooth of a formula's plain terms, and "
                "this formula has none. Leave it out; `gamma` fixes the smoothing of s() terms."
            )

    def _members(
        self, sample: Sample, fixed: Sequence[tuple[float, Specification, dict]]
    ) -> Members:
        terms, found = Assembly(sample).joint, []
        for weight, request, penalties in fixed:
            count, joint = request.landmark_count(len(sample.labeled)), None
            if terms:
                metric = given_metric(request.scaling, terms)
                is_drawn = metric.name in MODELS and not any(request.of_joint)
                near = next(request.neighborhoods(usual_neighborhood(metric)))
                joint = JointSettings(metric, None if is_drawn else near)
            gamma = (request.gamma or (1.0,))[0]
            found.append((weight, Member(joint, count, request.inner_scaling, gamma, penalties)))
        return tuple(found)

    def fit(self, sample: Sample, settings: Any) -> PenalizedFit:
        assembly = Assembly(sample)
        built = settings if isinstance(settings[0], MemberTerms) else _built(assembly, settings)
        return PenalizedFit(assembly, built, solved(assembly, built), self._settings(built))

    def _settings(self, members: Sequence[MemberTerms]) -> dict[str, Any]:
        leader, *others = (dict(one.keywords) for one in members)
        keywords: dict[str, Any] = {"form": "penalized"} | leader | {"solver": "auto"}
        for one, own in zip(members[1:], others, strict=True):
            del own["landmarks"]
            keywords.setdefault("average", []).append({"weight": one.weight} | own)
        if not self.family.is_quadratic:
            keywords["family"] = self._arguments["family"]
        if self._arguments["dispersion"] is not None:
            keywords["dispersion"] = self._arguments["dispersion"]
        if self._cov_type != "nonrobust":
            keywords["cov_type"] = self._cov_type
        return keywords

    def describe(self, fit: PenalizedFit, choice: Choice) -> Description:
        count, leader = len(fit.members), fit.members[0].keywords
        row = {name: value for name, value in leader.items() if name in (*JOINT_SETTINGS, "gamma")}
        scaling, penalties = "standardized", leader["penalties"]
        if isinstance(metric := leader["scaling"], Metric):
            scaling = row["scaling"] = metric.name
        if scaling not in ("standardized", "none", "given"):
            scaling = "learned" if self.request.scaling == "learn" else "given"
        how = "evidence" if scaling == "learned" else "REML"
        how = how if choice.tried or (penalties and not self.is_fixed) else "the call"
        facts = [("Family:", f"{fit.family.name} ({fit.family.link})")]
        if (dispersion := self._arguments["dispersion"]) is not None:
            facts.append(("Dispersion:", textwrap.shorten(dispersion, 26, placeholder=" ...")))
        facts += [("Smoothing chosen by:", how)] * bool(penalties)
        line = f"penalized, by {how}" + f", average of {count}" * (count > 1)
        asked, notes = require_landmarks(self._arguments["landmarks"]), []
        if isinstance(asked, int) and asked > MOST_LANDMARKS:
            notes.append(
                f"`landmarks` is {asked:,}, but the penalized form uses at most "
                f"{MOST_LANDMARKS:,}. Only form='local' takes more."
            )
        return Description(self.title, scaling, line, row, facts, fit_notes=notes)

    def state(self, fit: PenalizedFit, choice: Choice) -> dict[str, Any]:
        solution = {"members": fit.members, "posteriors": [one for _, one in fit.mixture]}
        return solution | {"tried": choice.tried, "converged": choice.converged}

    def restore(self, sample: Sample, state: Mapping[str, Any]) -> tuple[Choice, PenalizedFit]:
        built = state["members"]
        assembly = Assembly(sample, names={term.label for term in built[0].terms})
        fit = PenalizedFit(assembly, built, state["posteriors"], self._settings(built))
        return Choice(built, state["tried"], converged=state["converged"]), fit
