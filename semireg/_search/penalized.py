"""The search of the penalized form: a few candidate models, each smoothed by REML, then averaged.

All the constants of its policy are here and in ``hyperprior``. Scores and prices are in units of
log likelihood.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from semireg._data.sample import Sample
from semireg._metrics.lengths import Priced
from semireg._metrics.metric import Metric, Scaling, resolve_scaling
from semireg._search.estimator import Choice
from semireg._search.hyperprior import hyperprior, starting_points
from semireg._search.scores import steady_score
from semireg._search.shape import shape_candidates
from semireg._smoothers.penalized.assembly import Assembly
from semireg._smoothers.penalized.fit import first_of
from semireg._smoothers.penalized.held_out import held_out
from semireg._smoothers.penalized.joint import JointTerms
from semireg._smoothers.penalized.layout import Layout
from semireg._smoothers.penalized.likelihood import Estimate
from semireg._smoothers.penalized.matrix import ModelMatrix
from semireg._smoothers.penalized.posterior import Posterior
from semireg._smoothers.penalized.roughness import Neighborhood, reach
from semireg._smoothers.penalized.settings import (
    LINE_NEIGHBORHOOD,
    NEIGHBORHOOD,
    Joint,
    Member,
    Members,
)
from semireg._smoothers.penalized.terms import BasisTerm, Term
from semireg._types import Floats, Ints

SCORED_LABELS = 1500  # with more, the best candidate on this many is smoothed again on all
GROUP_RUN = 20  # those labels come in runs of this many from a group, so that both scales show
FEWEST_LANDMARKS, MOST_LANDMARKS, LANDMARKS_PER_LABEL = 200, 500, 0.25
FEWEST_TO_LEARN = 10  # labels, for a metric or a trend
MOST_LEARNED_TERMS = 150
RESOLUTION = 0.3  # the reach of a neighbourhood, in lengths of a learned metric
INFLATION = 1.4  # Kim and Gu's (2004) guard against the undersmoothing of small samples
CURVES_PRICE = 4.0  # of a candidate with curves, for its many more variances
HELD_OUT_SHARE = 0.5  # of a score comes from leave-one-out errors, and the rest from REML
TEMPERATURE = 6.0  # weights fall by a factor e for this much score
TEMPERATURE_PER_LABEL = 0.1  # or for this much per label if less, as few labels give small scores
MOST_MEMBERS, LEAST_WEIGHT = 6, 0.02
ROUGH_TOLERANCE, FINE_TOLERANCE = 1e-2, 1e-6

Values = tuple[Any, ...] | None  # those to try, or None to leave the setting to the search


@dataclass(frozen=True)
class Request:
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
    score: float
    converged: bool
    row: dict[str, Any]  # of ``Result.search``
    finished: Callable[[], Posterior]  # its exact fit, which takes up where the search left off


def usual_neighborhood(landmarks: Floats, is_learned: bool = False) -> Neighborhood:
    """In a learned metric it narrows until it resolves the process's length."""
    usual = LINE_NEIGHBORHOOD if landmarks.shape[1] == 1 else NEIGHBORHOOD
    if not is_learned or len(landmarks) < 2:
        return usual
    squares, most = cdist(landmarks, landmarks, "sqeuclidean"), usual.neighbors or 2
    counts = (k for k in range(most, 2, -1) if np.median(reach(squares, k)) < RESOLUTION)
    count = next(counts, 2)
    return Neighborhood(count, round(usual.ridge * count / most, 6))


class Search:
    """Fits candidates to some labels of a sample."""

    def __init__(self, assembly: Assembly, request: Request) -> None:
        self.assembly, self.request, self.likelihood = assembly, request, assembly.likelihood
        landmarks = request.landmark_count(len(assembly.sample.labeled))
        self.bare = Member(None, landmarks, request.inner_scaling)
        # Extra smoothing helps predictions, but it would bias the coefficient of a linear term.
        self.inflation = INFLATION if assembly.joint and len(assembly.linear) == 1 else 1.0
        self._columns: dict[Term, Any] = {}

    def _estimate(
        self, layout: Layout, known: Mapping[str, float], gamma: float | None, tolerance: float
    ) -> tuple[Estimate, ModelMatrix]:
        matrix, unit = ModelMatrix(layout, self.assembly.x, self._columns), self.likelihood.unit
        prior = hyperprior(layout, self.likelihood, self.inflation, gamma)
        starts = starting_points(layout, unit, known)
        return self.likelihood.estimate(matrix, prior, starts, tolerance), matrix

    def _pilot(self, joint: list[BasisTerm], known: Mapping[str, float]) -> Posterior:
        layout = self.assembly.layout(self.bare, joint)
        return self._estimate(layout, known, None, ROUGH_TOLERANCE)[0].posterior

    def fitted(
        self, member: Member, gamma: float | None, known: Mapping[str, float], price: float = 0.0
    ) -> Candidate:
        """The member with its penalties estimated, and its score."""
        tolerance = ROUGH_TOLERANCE if self.assembly.joint else FINE_TOLERANCE
        (posterior, cost, finished), matrix = self._estimate(
            self.assembly.layout(member), known, gamma, tolerance
        )
        member = _with_penalties(member, posterior, gamma)
        if len(matrix.x) > SCORED_LABELS and len(self.request.gamma or ()) < 2:
            return Candidate(member, cost, posterior.converged, {}, finished)
        sample, family, labels = (
            self.assembly.sample,
            self.likelihood.family,
            self.likelihood.labels,
        )
        leverages, rows = posterior.leverages(matrix), sample.labeled[self.assembly.labels]
        groups = None if sample.groups is None else sample.groups[rows]
        held = held_out(posterior, matrix, leverages, groups).eta
        residuals = sample.residuals(family.mean(first_of(held)), self.assembly.labels)
        weights, count = labels.weights / labels.weights.mean(), len(rows)
        with np.errstate(over="ignore"):
            loocv = float(np.mean(weights * residuals**2))
            steady = steady_score(residuals, leverages, weights)
        if family.is_quadratic:
            unit, floor = self.likelihood.unit, self._least_variance
            noise = np.nan_to_num(posterior.scale) / unit
            cost += count / 2 * np.log1p(floor / max(noise, 1e-22 * sample.spread**2))
            held_cost = count / 2 * np.log(loocv + floor + 1e-22 * sample.spread**2)
        else:
            held_cost = -family.log_likelihoods(labels, held, posterior.parameters).sum()
        score = (1 - HELD_OUT_SHARE) * cost + HELD_OUT_SHARE * held_cost + price
        score = float(np.nan_to_num(score, nan=1e100, posinf=1e100))
        row = {"loocv": loocv, "steady": steady, "score": np.exp(min(2 * score / count, 500))}
        return Candidate(member, score, posterior.converged, row, finished)

    @cached_property
    def _least_variance(self) -> float:
        """That of rounding to the labels' smallest step. Tied labels cannot show less noise."""
        steps = np.diff(np.unique(self.likelihood.labels.y))
        return float(steps.min() ** 2 / 12) if len(steps) else 0.0

    def candidates(self) -> Iterator[Candidate]:
        request, joint = self.request, self.assembly.joint
        if joint is None:
            yield from (self.fitted(self.bare, gamma, {}) for gamma in request.gamma or (None,))
            return
        pilot = self._pilot([joint.separate_ridges], {})
        slopes = pilot.coefficients[pilot.layout.places[joint.separate_ridges]]
        can_learn = len(pilot.eta) >= FEWEST_TO_LEARN
        trends: list[tuple[Floats | None, Mapping[str, float]]] = [(None, _weights(pilot))]
        has_curves = can_learn and joint.count > 1 and not request.gamma
        if has_curves and (trend := joint.trend_of(slopes, self.assembly.x)) is not None:
            additive = self._pilot(joint.additive(trend), _weights(pilot))
            trends.append((trend, _weights(additive)))
        for metric, price in self._metrics(joint, pilot, slopes, can_learn):
            landmarks = joint.columns.landmarks(metric, self.bare.landmarks)
            is_learned = request.scaling == "learn" and metric is not joint.lengths.even
            neighborhoods = request.neighborhoods(usual_neighborhood(landmarks, is_learned))
            for near, gamma, (trend, known) in product(
                neighborhoods, request.gamma or [None], trends
            ):
                member = replace(self.bare, joint=Joint(replace(metric, trend=trend), near))
                yield self.fitted(member, gamma, known, price + CURVES_PRICE * (trend is not None))
        if request.scaling == "learn" and not any(request.of_joint):
            for own in shape_candidates(joint, self.bare.landmarks):
                for gamma in request.gamma or [None]:
                    yield self.fitted(replace(self.bare, joint=own), gamma, {})

    def _metrics(
        self, joint: JointTerms, pilot: Posterior, slopes: Floats, can_learn: bool
    ) -> list[Priced]:
        """They are learned from the working response, less the terms outside the joint smooth."""
        if self.request.scaling != "learn":
            return [Priced(given_metric(self.request.scaling, joint), 0.0)]
        found, (residuals, weights) = [Priced(joint.lengths.even, 0.0)], pilot.working.first
        count = int(np.clip(30 * joint.count, 120, 300))
        rank = np.argsort(self.assembly.sample.shuffled)[self.assembly.labels]
        some = np.argsort(rank)[:count]
        x, weights = self.assembly.x[some], weights[some] / weights[some].mean()
        y = joint.separate_ridges.values(x, slopes[:, None])[:, 0] + residuals[some]
        y -= np.average(y, weights=weights)
        spread = np.sqrt(np.mean(weights * y**2))
        if can_learn and joint.count <= MOST_LEARNED_TERMS and self.assembly.sample.response.any():
            weights = np.maximum(weights, 1e-6)
            found += joint.lengths.learned(joint.standardized(x), y / (spread or 1), weights)
        return found


def given_metric(scaling: Scaling, joint: JointTerms) -> Metric:
    return resolve_scaling(scaling, joint.columns.predictors.winsorized)


def _weights(posterior: Posterior) -> dict[str, float]:
    names = (penalty.name for penalty in posterior.layout.penalties)
    return dict(zip(names, posterior.penalties.tolist(), strict=True))


def _with_penalties(member: Member, posterior: Posterior, gamma: float | None) -> Member:
    """``gamma`` is the weight of the first penalty on roughness."""
    weights, penalties = _weights(posterior), posterior.layout.penalties
    first = (weights[one.name] for one in penalties if one.kind in ("roughness", "smooth"))
    gamma = gamma or next(first, 1.0)
    relative = {p.name: weights[p.name] / (gamma if p.is_on_curvature else 1) for p in penalties}
    return replace(member, gamma=gamma, penalties=relative)


def search_row(member: Member) -> dict[str, Any]:
    if (joint := member.joint) is None:
        return {"gamma": member.gamma}
    near, curves = joint.neighborhood, " with curves" * (joint.metric.trend is not None)
    width = {"neighbors": near.neighbors} if near.h is None else {"h": near.h}
    rest = {"gamma": member.gamma, "ridge": near.ridge, "tangent": near.tangent}
    return width | rest | {"scaling": joint.metric.name + curves}


def choose_members(whole: Assembly, request: Request) -> tuple[Choice[Members], list[Posterior]]:
    """The members to average, and each one's fit."""
    sample = whole.sample
    is_sampled = whole.joint is not None and len(sample.labeled) > SCORED_LABELS
    some = Assembly(sample, _scored_labels(sample)) if is_sampled else whole
    candidates = list(Search(some, request).candidates())
    scores = np.array([one.score for one in candidates])
    scores = np.round(scores - scores.min(), 6)
    order = np.argsort(scores, kind="stable")
    order = order[: MOST_MEMBERS if request.average and not is_sampled else 1]
    temperature = min(TEMPERATURE, TEMPERATURE_PER_LABEL * len(sample.labeled))
    shares = np.exp(-scores[order] / temperature)
    order, shares = order[shares >= LEAST_WEIGHT], shares[shares >= LEAST_WEIGHT]
    weights = np.bincount(order, shares / shares.sum(), len(candidates))
    if is_sampled:
        best = candidates[order[0]]
        layout = some.layout(best.member)
        names = (penalty.name for penalty in layout.penalties)
        known = dict(zip(names, best.member.penalty_weights(layout), strict=True))
        final = Search(whole, request).fitted(
            best.member, best.member.gamma if request.gamma else None, known
        )
        candidates[order[0]] = final._replace(score=best.score, row=best.row)
    pairs = zip(candidates, weights.tolist(), strict=True)
    tried = tuple(search_row(one.member) | one.row | {"weight": weight} for one, weight in pairs)
    choice = Choice(
        tuple((float(weights[i]), candidates[i].member) for i in order),
        tried if candidates[0].row and candidates[0].member.penalties else (),
        candidates=tuple(((1.0, one.member),) for one in candidates),
        converged=all(candidates[i].converged for i in order),
    )
    return choice, [candidates[i].finished() for i in order]


def _scored_labels(sample: Sample) -> Ints:
    """Random labels, which come in runs from each group if there are groups."""
    labels = sample.shuffled
    if sample.groups is not None:
        groups = sample.groups[sample.labeled[labels]]
        _, first, of_label = np.unique(groups, return_index=True, return_inverse=True)
        turn = np.argsort(np.argsort(groups, kind="stable"))
        turn -= np.searchsorted(np.sort(groups), groups)
        labels = labels[np.lexsort((first[of_label], turn // GROUP_RUN))]
    return np.sort(labels[:SCORED_LABELS])
