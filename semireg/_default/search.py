"""The search: which members make up the average, and with what weights.

The default approximates the posterior mean under its prior in three steps.

1. It finds each model's posterior mode, and its evidence by Laplace's approximation.
2. It turns the evidence into weights, allowing for the sampling error of the evidence.
3. It shares a few draws from the posterior among the models, by weight. A draw is the mode under
   a prior whose centre is itself drawn, as in randomized maximum likelihood.

Where the call gives settings, or the formula has no plain terms, REML smooths the candidates that
the call lists instead, and they too are weighed by their evidence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from semireg._default import size
from semireg._default.models import competing_models
from semireg._default.parts import SURFACE, PriorTerms
from semireg._default.prior import fixed_draws
from semireg._default.regression import ClassRegression, ModelFit, Regression, regression_for
from semireg._default.settings import MemberSettings
from semireg._default.smoothing import Candidate, scores, smoothed, try_each
from semireg._gam.hyperprior import REFINING_SD
from semireg._utils.types import Floats

EVIDENCE_PAIRS = 200  # of draws, which are cheap, for the sampling error of the evidence
LEAST_WEIGHT = 0.03  # of a model, beside the heaviest; a lighter one is left out


def search(
    terms: PriorTerms, candidates: Sequence[MemberSettings], average: bool
) -> list[Candidate]:
    """Give every member that was tried, each with its weight in its settings."""
    assembly = terms.assembly
    if assembly.joint is None or not candidates[0].is_default:
        trials = try_each(terms, candidates)
        weights = _weights([trial.evidence for trial in trials], average)
        return [_weighted(trial, weight) for trial, weight in zip(trials, weights, strict=True)]
    landmarks = candidates[0].landmarks or size.surface_landmarks(assembly)
    if len(assembly.x) <= size.COMPARED_LABELS:
        return list(_posterior_draws(terms, landmarks, average))
    return list(_best_on_some_labels(terms, landmarks, may_thin=not candidates[0].landmarks))


def _posterior_draws(terms: PriorTerms, landmarks: int, average: bool) -> Iterator[Candidate]:
    """Take the three steps. A model whose weight earns it no pair of draws keeps its mode."""
    regression = regression_for(terms, landmarks)
    # Only exact evidence can refute a linear or a flat model, whose narrow bands would else miss.
    models = competing_models(terms.joint, landmarks, terms.assembly.likelihood.family.is_quadratic)
    modes = [regression.mode(model) for model in models]
    errors = _sampling_errors(np.array([mode.log_densities for mode in modes])) if average else 0.0
    weights = _weights([mode.evidence for mode in modes], average, errors)
    regression.calibrate(modes[int(np.argmax(weights))])
    pairs = size.pairs_of_draws(terms.assembly.sample) if average else 0
    has_other_penalties = terms.assembly.layout().penalized > 0
    for mode, weight in zip(modes, weights, strict=True):
        draws = regression.draws(mode, round(weight * pairs)) or [mode]
        for draw in draws:
            trial = _trial(regression, draw, mode.evidence)
            if weight and has_other_penalties:
                trial = _resmoothed(terms, regression, trial, sd=0.0)
            yield _weighted(trial, weight / len(draws))


def _best_on_some_labels(terms: PriorTerms, landmarks: int, may_thin: bool) -> Iterator[Candidate]:
    """Let the models compete on some of many labels, and refine the best one's mode on more.

    The linear models do not compete, since lines may be enough for some labels and not for all.
    """
    whole = terms.assembly
    few = regression_for(PriorTerms(size.some_labels(whole, size.COMPARED_LABELS)), landmarks)
    modes = [few.mode(model) for model in competing_models(terms.joint, landmarks, False)]
    best = modes[int(np.argmax(_weights([mode.evidence for mode in modes], False)))]
    few.calibrate(best)
    for mode in modes:
        trial = _trial(few, mode, mode.evidence)
        if mode is not best:
            yield _weighted(trial, 0.0)
            continue
        more = few.for_labels(PriorTerms(size.some_labels(whole, size.LEARNING_LABELS)))
        settings = more.settings(more.refined(mode))
        trial = trial._replace(settings=_thinned(terms, settings) if may_thin else settings)
        yield _resmoothed(terms, few, trial, REFINING_SD)


def _sampling_errors(log_densities: Floats) -> Floats:
    """Draw how each model's evidence would differ with other labels, as a normal vector.

    ``log_densities`` are models by labels: each label's density, given the others. The likelihood
    takes errors as normal and even, so one odd label can seem to settle which model is right.
    Weights that are averaged over these draws rest only on what many labels show.
    """
    models, labels = log_densities.shape
    # Only a poor approximation of a held-out value could make one label cost more than this.
    losses = np.fmax(log_densities - np.fmax.reduce(log_densities), -labels / 2)
    axes, sds, _ = np.linalg.svd(losses - losses.mean(axis=1, keepdims=True), full_matrices=False)
    return fixed_draws(EVIDENCE_PAIRS, models) @ (axes * sds) @ axes.T


def _weights(evidence: list[float], average: bool, errors: Floats | float = 0.0) -> list[float]:
    """Compute the models' posterior probabilities, averaged over any ``errors`` in the evidence."""
    logs = np.round(np.nan_to_num(evidence, nan=-1e100, neginf=-1e100), 6)
    shares = special.softmax(np.atleast_2d(logs + errors), axis=1).mean(axis=0)
    if average:
        shares[shares < LEAST_WEIGHT * shares.max()] = 0
    else:
        shares = np.eye(len(shares))[shares.argmax()]
    return list(map(float, shares / shares.sum()))


def _trial(regression: Regression, fit: ModelFit, evidence: float) -> Candidate:
    errors = scores(regression.assembly, fit.held_out, fit.mode.leverages, evidence)
    return Candidate(
        regression.settings(fit), evidence, {"scaling": fit.model.metric.name} | errors
    )


def _weighted(trial: Candidate, weight: float) -> Candidate:
    return trial._replace(settings=replace(trial.settings, weight=weight))


def _resmoothed(
    terms: PriorTerms, regression: Regression, trial: Candidate, sd: float
) -> Candidate:
    """Estimate the other terms' penalties by REML, and let the prior's own move by ``sd``.

    Classes keep the other penalties that their calibration found, unless the prior's may move
    and the model is small enough to afford that.
    """
    layout = terms.layout(trial.settings)
    if isinstance(regression, ClassRegression) and (not sd or layout.size > size.MOST_REFINED):
        known = regression.other_weights | trial.settings.weights(layout.penalties)
        weights = np.array([known[penalty.name] for penalty in layout.penalties])
        return trial._replace(settings=trial.settings.with_weights(layout.penalties, weights))
    return smoothed(terms, trial.settings, sd)._replace(evidence=trial.evidence, row=trial.row)


def _thinned(terms: PriorTerms, settings: MemberSettings) -> MemberSettings:
    """Keep no more landmarks than the surface needs, which is few if that is smooth."""
    labels = len(terms.assembly.x)
    assert settings.landmarks
    if labels <= settings.landmarks or not terms.surface(settings):
        return settings
    signal = labels * terms.assembly.likelihood.unit / settings.weights([SURFACE])[SURFACE.name]
    columns = terms.surface(settings)[0].columns(terms.joint.columns.rows)
    needed = size.landmarks_needed(columns, signal)
    return replace(settings, landmarks=min(needed, settings.landmarks))
