"""Candidates whose penalties are estimated by REML, without the default's prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semireg._core.scores import steady_score
from semireg._default.learned_metrics import learn_metrics
from semireg._default.parts import PriorTerms
from semireg._default.settings import MemberSettings, search_columns
from semireg._default.size import LEARNING_LABELS
from semireg._gam.assembly import Assembly
from semireg._gam.held_out import held_out
from semireg._gam.hyperprior import by_reml
from semireg._gam.posterior import Posterior
from semireg._geometry.metric import resolve_scaling
from semireg._utils.types import Floats


class Candidate(NamedTuple):
    """One candidate member, with what the search found out about it."""

    settings: MemberSettings
    evidence: float  # the log marginal likelihood of its model
    row: dict[str, object]  # of ``Result.search``; empty if its scores would be costly
    converged: bool = True
    finished: Callable[[], Posterior] | None = None  # its exact fit, from where REML left off


def scores(assembly: Assembly, held_out: Floats, leverages: Floats, evidence: float) -> dict:
    """Compute the errors for ``Result.search`` from the held-out linear predictors."""
    sample = assembly.sample
    residuals = sample.residuals(sample.likelihood.predicted(held_out), assembly.labels)
    weights = sample.weights[assembly.labels]
    weights = weights / weights.mean()
    log_score = -2 * evidence / len(weights) / sample.family.label_df
    with np.errstate(over="ignore", invalid="ignore"):
        return {
            "loocv": float(np.mean(weights * residuals**2)),
            "steady": steady_score(residuals, leverages, weights),
            "score": float(np.exp(min(log_score, 500))),  # a failed candidate's stays finite
        }


def smoothed(
    terms: PriorTerms, settings: MemberSettings, sd: float = 0.0, is_scored: bool = False
) -> Candidate:
    """Estimate the penalties by REML. Those that ``settings`` has may move by ``sd``, in logs."""
    assembly = terms.assembly
    layout = terms.layout(settings)
    known = settings.weights(layout.penalties)
    gamma = None if known else settings.gamma
    estimate, matrix = by_reml(assembly, layout, gamma, known, sd)
    posterior = estimate.posterior
    settings = replace(settings, gamma=gamma).with_weights(layout.penalties, posterior.penalties)
    row = {}
    if is_scored and layout.penalties:
        leverages = posterior.leverages(matrix)
        eta = held_out(posterior, matrix, leverages, assembly.sample.label_groups).eta
        row = scores(assembly, eta, leverages / assembly.sample.family.label_df, -estimate.cost)
        row = search_columns(settings.keywords()) | row
    return Candidate(settings, -estimate.cost, row, posterior.converged, estimate.finished)


def try_each(terms: PriorTerms, candidates: Sequence[MemberSettings]) -> list[Candidate]:
    """Smooth each candidate that the call lists. Any plain terms get the paper's penalty."""
    assembly = terms.assembly
    scaling = candidates[0].scaling
    if assembly.joint is None:
        candidates = [replace(each, scaling=assembly.scaling) for each in candidates]
    else:
        predictors = assembly.joint.columns.predictors
        if scaling == "learn":
            learned = learn_metrics(replace(assembly.sample, predictors=predictors))
            metric = min(learned, key=lambda each: each.pilot_score).metric
        else:
            metric = resolve_scaling(scaling, predictors.winsorized)
        candidates = [replace(each, scaling=metric) for each in candidates]
        candidates = [each.with_planes(each.neighborhood) for each in candidates]
    candidates = [replace(each, landmarks=assembly.landmarks) for each in candidates]
    is_scored = len(assembly.x) <= LEARNING_LABELS or len(candidates) > 1
    return [smoothed(terms, settings, is_scored=is_scored) for settings in candidates]
