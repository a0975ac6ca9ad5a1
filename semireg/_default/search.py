"""The search of the penalized form: the members of its average, and their weights.

By default they are draws from the posterior of the prior's models. Where the call gives settings,
or the formula has no plain terms, they are the candidates that those name, smoothed by REML.
Either way the weights follow the marginal likelihood, which is called the evidence.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from semireg._core.estimator import Choice
from semireg._core.sample import Sample
from semireg._core.scores import steady_score
from semireg._default.joint import JointTerms
from semireg._default.learned_metrics import learn_metrics
from semireg._default.models import Models
from semireg._default.prior import fixed_draws
from semireg._gam.assembly import Assembly
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.held_out import held_out
from semireg._gam.hyperprior import REFINING_SD, by_reml
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._gam.settings import (
    LINE_NEIGHBORHOOD,
    NEIGHBORHOOD,
    JointSettings,
    Member,
    Members,
)
from semireg._gam.term import Term
from semireg._geometry.metric import Metric, Scaling, resolve_scaling
from semireg._utils.types import Floats, Ints

COMPARED_LABELS = 400  # with more, the models compete on this many, and the best one's mode is kept
LEARNING_LABELS = 1200  # its lengths come from this many, and then its variances from all
GROUP_RUN = 20  # those labels come in runs of this many from a group, so that both scales show
FEWEST_LANDMARKS, MOST_LANDMARKS, LANDMARKS_PER_LABEL = 200, 500, 0.25
LANDMARKS_IN_ALL = 1000  # of several classes, whose fit costs the cube of this
MOST_REFINED = 500  # coefficients of several classes, whose joint smooth REML can afford
PAIRS = 4  # of draws, in all
PAIRS_TIMES_LABELS = 600  # at most, since more labels make the draws dearer and more alike
EVIDENCE_PAIRS = 200  # of draws, which are cheap, for the sampling error of the evidence
LEAST_WEIGHT = 0.03  # of a model, beside the heaviest

Values = tuple[Any, ...] | None  # those to try, or None to leave the setting to the search


@dataclass(frozen=True)
class Specification:
    """The settings that a call of the penalized form gives."""

    scaling: Scaling = "learn"
    neighbors: Values = None
    h: Values = None
    ridge: Values = None
    tangent: Values = None
    gamma: Values = None
    landmarks: int | None = None
    average: bool = True

    @property
    def inner_scaling(self) -> str:
        """Of the columns inside an s() of several."""
        return "none" if self.scaling == "none" else "standardize"

    @property
    def of_joint(self) -> tuple[Values, ...]:
        return self.neighbors, self.h, self.ridge, self.tangent

    def landmark_count(self, labels: int) -> int:
        usual = np.clip(LANDMARKS_PER_LABEL * labels, FEWEST_LANDMARKS, MOST_LANDMARKS)
        return self.landmarks or int(usual)

    def neighborhoods(self, usual: Neighborhood) -> Iterator[Neighborhood]:
        neighbors = (None,) if self.h else self.neighbors or (usual.neighbors,)
        rest = self.ridge or (usual.ridge,), self.h or (None,), self.tangent or (0,)
        return (Neighborhood(*one) for one in product(neighbors, *rest))


class Candidate(NamedTuple):
    member: Member
    evidence: float  # the log marginal likelihood of its model
    scores: dict[str, float]  # for its row of ``Result.search``; none if they would be costly
    weight: float = 0.0
    converged: bool = True
    finished: Callable[[], Posterior] | None = None  # its exact fit, from where REML left off


def usual_neighborhood(metric: Metric) -> Neighborhood:
    return LINE_NEIGHBORHOOD if metric.matrix.shape[1] == 1 else NEIGHBORHOOD


def given_metric(scaling: Scaling, joint: JointTerms) -> Metric:
    return resolve_scaling(scaling, joint.columns.predictors.winsorized)


def _scores(assembly: Assembly, held: Floats, leverages: Floats, evidence: float) -> dict:
    """``held`` has the linear predictors at each label, without that label."""
    sample, labels = assembly.sample, assembly.labels
    residuals = sample.residuals(sample.likelihood.predicted(held), labels)
    weights = sample.weights[labels] / sample.weights[labels].mean()
    with np.errstate(over="ignore", invalid="ignore"):
        return {
            "loocv": float(np.mean(weights * residuals**2)),
            "steady": steady_score(residuals, leverages, weights),
            "score": float(np.exp(min(-2 * evidence / len(labels) / sample.family.freedom, 500))),
        }


def smoothed(
    assembly: Assembly,
    member: Member,
    known: Mapping[str, float],
    sd: float = 0.0,
    gamma: float | None = None,
    is_scored: bool = False,
) -> Candidate:
    """The member with its penalties estimated. `by_reml` explains the arguments."""
    (posterior, cost, finished), matrix = by_reml(
        assembly, assembly.layout(member), gamma, known, sd
    )
    penalties, scores = matrix.layout.penalties, {}
    weights = {p.name: float(w) for p, w in zip(penalties, posterior.penalties, strict=True)}
    if is_scored and penalties:
        leverages = posterior.leverages(matrix)
        held = held_out(posterior, matrix, leverages, assembly.sample.label_groups).eta
        scores = _scores(assembly, held, leverages / assembly.sample.family.freedom, -cost)
    member = member.with_weights(penalties, weights, gamma)
    return Candidate(member, -cost, scores, 0.0, posterior.converged, finished)


def _sampling_errors(terms: Floats) -> Floats:
    """Draws of how each model's evidence would differ with other labels. ``terms`` are its parts.

    The likelihood takes errors as normal and even, so one odd label can seem to settle which model
    is right. Weights that are averaged over these draws rest only on what many labels show.
    """
    # Only a poor approximation of a held-out value could make one label cost more than this.
    terms = np.fmax(terms - np.fmax.reduce(terms), -terms.shape[1] / 2)
    axes, sizes, _ = np.linalg.svd(terms - terms.mean(axis=1, keepdims=True), full_matrices=False)
    return fixed_draws(EVIDENCE_PAIRS, len(terms)) @ (axes * sizes) @ axes.T


def _weights(evidence: list[float], average: bool, errors: Floats | float = 0.0) -> list[float]:
    logs = np.round(np.nan_to_num(evidence, nan=-1e100, neginf=-1e100), 6)
    shares = special.softmax(np.atleast_2d(logs + errors), axis=1).mean(axis=0)
    is_best = np.arange(len(shares)) == shares.argmax()
    shares *= shares >= LEAST_WEIGHT * shares.max() if average else is_best
    return list(map(float, shares / shares.sum()))


def _given(assembly: Assembly, request: Specification, bare: Member) -> list[Candidate]:
    """The paper's penalty at each combination of the given settings."""
    members = [bare]
    if joint := assembly.joint:
        if request.scaling == "learn":
            learned = learn_metrics(replace(assembly.sample, predictors=joint.columns.predictors))
            metric = min(learned, key=lambda one: one.pilot_score).metric
        else:
            metric = given_metric(request.scaling, joint)
        neighborhoods = request.neighborhoods(usual_neighborhood(metric))
        members = [replace(bare, joint=JointSettings(metric, near)) for near in neighborhoods]
    pairs = list(product(members, request.gamma or [None]))
    is_scored = len(assembly.x) <= LEARNING_LABELS or len(pairs) > 1
    found = [smoothed(assembly, member, {}, 0, gamma, is_scored) for member, gamma in pairs]
    weights = _weights([one.evidence for one in found], request.average)
    return [one._replace(weight=weight) for one, weight in zip(found, weights, strict=True)]


def _drawn(whole: Assembly, request: Specification, bare: Member) -> Iterator[Candidate]:
    """A model has a share of the draws by its weight. If that gives it none, it has its mode."""
    sample, is_whole = whole.sample, len(whole.x) <= COMPARED_LABELS
    freedom = sample.family.freedom
    if is_whole and not request.landmarks:  # so that the surface is exact at every label
        bare = replace(bare, landmarks=max(bare.landmarks, len(whole.x)))
    if not request.landmarks:
        most = max(LANDMARKS_IN_ALL // freedom, FEWEST_LANDMARKS)
        bare = replace(bare, landmarks=min(bare.landmarks, most))
    models = Models(whole if is_whole else _some(sample, COMPARED_LABELS), bare)
    processes = {model: models.process(model) for model in models.each(is_whole)}
    modes = [models.search(process) for process in processes.values()]
    average = request.average and is_whole
    errors = _sampling_errors(np.array([one.terms for one in modes])) if average else 0.0
    weights = _weights([one.evidence for one in modes], average, errors)
    models.calibrate(list(processes)[first := int(np.argmax(weights))], modes[first].mode)
    pairs = min(PAIRS, PAIRS_TIMES_LABELS / len(whole.x) / freedom) * average
    for (model, process), best, weight in zip(processes.items(), modes, weights, strict=True):
        draws, evidence = [best], best.evidence
        if count := round(weight * pairs):
            centers = fixed_draws(count, len(best.mode.normals))
            draws = [models.draw(process, best, center) for center in centers]
        for mode, _, held, _ in draws:
            member, known = models.member(model, mode)
            if weight and not is_whole:
                more = Models(_some(sample, LEARNING_LABELS), bare, models.stretch)
                refined = more.search(more.process(model, process), start=mode.normals)
                member, known = more.member(model, refined.mode)
                member = member if request.landmarks else _thinned(whole, member, known)
            found = Candidate(member, evidence, {})
            is_dear = weight and freedom > 1 and whole.layout(member).size > MOST_REFINED
            if weight and (whole.layout(bare).penalized or not (is_whole or is_dear)):
                found = smoothed(whole, member, known, REFINING_SD * (not is_whole))
            scores = _scores(models.assembly, held, mode.leverages, evidence)
            yield found._replace(evidence=evidence, scores=scores, weight=weight / len(draws))


def _thinned(whole: Assembly, member: Member, known: Mapping[str, float]) -> Member:
    """With no more landmarks than its surface needs, which is few if that is smooth."""
    assert whole.joint
    assert member.joint
    relative = {name: weight / whole.likelihood.unit for name, weight in known.items()}
    count = whole.joint.landmarks_needed(member.joint, member.landmarks, relative)
    return replace(member, landmarks=min(count, member.landmarks))


def search_row(member: Member) -> dict[str, Any]:
    if (joint := member.joint) is None:
        return {"gamma": member.gamma}
    neighbors, ridge, h, tangent = joint.neighborhood or [None] * 4
    width = {"neighbors": neighbors} if h is None else {"h": h}
    rest = {"gamma": member.gamma, "ridge": ridge, "tangent": tangent}
    return width | rest | {"scaling": joint.metric.name}


def choose_members(
    whole: Assembly, request: Specification
) -> tuple[Choice[Members], list[Posterior]]:
    """The members to average, and each one's fit."""
    bare = Member(None, request.landmark_count(len(whole.x)), request.inner_scaling)
    is_open = request.scaling == "learn" and not any((*request.of_joint, request.gamma))
    found = list((_drawn if whole.joint and is_open else _given)(whole, request, bare))
    used = sorted((one for one in found if one.weight), key=lambda one: -round(one.evidence, 6))
    known: dict[Term, Any] = {}

    def solved(member: Member) -> Posterior:
        matrix = ModelMatrix(layout := whole.layout(member), whole.x, known)
        return whole.likelihood.fit(matrix, member.penalty_weights(layout))

    rows = (search_row(one.member) | one.scores | {"weight": one.weight} for one in found)
    choice = Choice(
        tuple((one.weight, one.member) for one in used),
        tuple(rows) if found[0].scores else (),
        candidates=tuple(((1.0, one.member),) for one in found),
        converged=all(one.converged for one in used),
    )
    return choice, [one.finished() if one.finished else solved(one.member) for one in used]


def _some(sample: Sample, count: int) -> Assembly:
    return Assembly(sample, np.sort(_learning_order(sample)[:count]))


def _learning_order(sample: Sample) -> Ints:
    """The labels in random order, but in runs from each group if there are groups."""
    labels = sample.shuffled
    if sample.groups is not None:
        groups = sample.groups[sample.labeled[labels]]
        _, first, of_label = np.unique(groups, return_index=True, return_inverse=True)
        turn = np.argsort(np.argsort(groups, kind="stable"))
        turn -= np.searchsorted(np.sort(groups), groups)
        labels = labels[np.lexsort((first[of_label], turn // GROUP_RUN))]
    return labels
