"""Intervals for new observations."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from semireg._exceptions import warn
from semireg._families.predictive import predictive_quantile
from semireg._inference.support import support_of
from semireg._inference.validation import Retuned
from semireg._model.model import Model
from semireg._smoothers.digests import digest
from semireg._smoothers.noise import LocalNoise, NoiseProfile
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.terms import BasisTerm
from semireg._types import Floats

CALIBRATION_LABELS = 2000
DOUBT = 0.2  # the t quantile stands unless the held-out errors put it this far into a tail
# Each df of a smooth adds this many labels' worth to the variance of a new error, without and with
# a learned metric. They were set on the development tables of benchmarks/prediction_intervals.py.
SMOOTHING_PRICE, LEARNED_PRICE = 0.5, 2.5
UNLEARNED = ("even", "standardized", "none")


class NewRows(NamedTuple):
    x: Floats
    weights: Floats  # precisions, or for a binomial response the trials; NaN if unknown


@digest("usual weight")
def _usual_weight(fit: PenalizedFit) -> float:
    labels = fit.sample.labels()
    if fit.family.is_binary:
        return float(np.round(np.median(labels.trials)))
    return float(stats.hmean(labels.weights))


@digest("has cdf")
def _has_cdf(fit: PenalizedFit) -> bool:
    first = fit.sample.labels().take([0])
    return not np.isnan(fit.family.places(first, fit.eta[:1], fit.parameters)[1]).all()


def family_quantiles(fit: PenalizedFit, new: NewRows, levels: Floats) -> Floats:
    """Those of the family's own distribution, mixed over the error of the linear predictor."""
    family = fit.family
    if not _has_cdf(fit):
        warn(
            f"Prediction intervals and quantiles are NaN, because this {family.name} family has no "
            "distribution function. The band for the mean does not need one."
        )
    weights = np.where(np.isnan(new.weights), _usual_weight(fit), new.weights)
    if family.has_dispersion:  # allow for its estimation, as a t does
        df = max(fit.leader.count - (fit.edf or 0), 1)
        levels = stats.norm.cdf(stats.t.ppf(levels, df)).clip(1e-12, 1 - 1e-12)
    given = fit.parameters, fit.eta_at(new.x), np.sqrt(fit.link_variances(new.x)), weights
    return np.column_stack([predictive_quantile(family, *given, level) for level in levels])


def gaussian_margin(fit: PenalizedFit, new: NewRows, alpha: float, floor: Floats) -> Floats:
    """The posterior's t interval, scaled by how the held-out errors compare with their own SDs.

    A row of a group that has labels is judged by leaving out one label, and any other row by
    leaving out whole groups. The margin is at least the band's, ``floor``, less any part of that
    which is a new group's own effect.
    """
    errors = fit.posterior_errors
    noise = fit.scale / np.where(np.isnan(new.weights), _usual_weight(fit), new.weights)
    sd = np.sqrt(errors.of_link(new.x) + noise)
    critical = stats.t.isf(alpha / 2, errors.link_df(new.x, noise))
    is_known, margin = errors.is_known(new.x), critical * sd * tuning_allowance(fit)
    if fit.leader.layout.penalized or fit.leader.count > scores_needed(alpha):
        for rows, by_group in ((is_known, False), (~is_known, True)):
            if rows.any():
                margin[rows] *= _calibration(fit, new.x[rows], by_group, alpha)
    if fit.terms_of("random"):
        band = fit.typical_errors
        floor = stats.t.isf(alpha / 2, band.link_df(new.x)) * np.sqrt(band.of_link(new.x))
    return np.maximum(margin, floor)


def held_out_cases(fit: PenalizedFit) -> list[tuple[bool]]:
    """Whether by group, for each way that a Gaussian fit's labels are left out."""
    return [(True,), (False,)][: 1 + bool(fit.leader.layout.random)] if fit.linear else []


@digest("calibration", held_out_cases)
def _held_out_sizes(fit: PenalizedFit, by_group: bool) -> tuple[Floats, LocalNoise | None] | None:
    """The held-out errors over their SDs and the noise's profile, sorted; and that profile."""
    sample, (link, variances) = fit.sample, fit.held_out_posterior(by_group)
    noise, labels = fit.scale / sample.labels().weights, sample.some_labels(CALIBRATION_LABELS)
    scores = ((sample.y - link) / np.sqrt(variances + noise + 1e-300))[labels]
    if not (scores.any() and np.isfinite(scores).all()):
        return None
    scores /= min(np.sqrt(np.mean(scores**2)), 1)  # tuning makes them small, so that is no news
    groups = sample.label_groups if by_group else None
    profile = NoiseProfile(fit, labels, scores, groups, None if groups is None else link)
    return np.sort(np.abs(scores) / profile.at_labels), profile.local and profile.local.pooled()


def _calibration(fit: PenalizedFit, x: Floats, by_group: bool, alpha: float) -> Floats:
    """What multiplies the posterior's margin at each row of ``x``."""
    if (held_out := _held_out_sizes(fit, by_group)) is None:
        return np.ones(len(x))
    (sizes, profile), normal = held_out, stats.norm.isf(alpha / 2)
    bound = _agreeing(sizes, normal * np.sqrt(np.mean(sizes**2)), alpha)
    if profile is None:
        return np.full(len(x), bound / normal)
    # A profile is never exact, so the scaled errors are not normal.
    return profile.at(fit, x) * max(bound, float(np.quantile(sizes, 1 - alpha))) / normal


def tuning_allowance(fit: PenalizedFit) -> float:
    """The labels chose the smoothing and any metric, which neither of the other errors counts."""
    spent = 0.0
    for (weight, one), member in zip(fit.mixture, fit.members, strict=True):
        places = one.layout.places.items()
        tuned = (at for term, at in places if term.penalties and isinstance(term, BasisTerm))
        is_learned = getattr(member.keywords["scaling"], "name", "none") not in UNLEARNED
        price = LEARNED_PRICE if is_learned else SMOOTHING_PRICE
        spent += weight * price * sum(one.coefficient_edf[at].sum() for at in tuned)
    return float(np.sqrt(1 + spent / fit.leader.count))


def _agreeing(sizes: Floats, bound: float, alpha: float) -> float:
    """``bound``, moved just enough for about ``alpha`` of the sorted sizes to pass it."""
    below = stats.binom(len(sizes), 1 - alpha)
    padded = np.r_[0, sizes, np.inf]
    return float(np.clip(bound, padded[int(below.ppf(DOUBT))], padded[int(below.isf(DOUBT)) + 1]))


def conformal_margin(
    model: Model, new: NewRows, alpha: float, retuned: Retuned, variance: Floats
) -> Floats:
    """A cross-conformal bound, scaled to the local noise and widened away from the labels."""
    sample = model.sample
    if model.counts.labeled < (needed := max(scores_needed(alpha), 4)):
        warn(
            f"A {100 * (1 - alpha):g}% prediction interval needs at least {needed} labels, and "
            f"this fit has {model.counts.labeled}, so its ends are infinite. Use a larger "
            "`alpha` or label more rows."
        )
        return np.full(len(new.x), np.inf)
    labels = sample.some_labels(max(CALIBRATION_LABELS, needed))
    residuals = sample.residuals(retuned().predicted)[labels]
    known, precision = ~np.isnan(new.weights), sample.precision[sample.labeled[labels]]

    def bound(residuals: Floats, x: Floats) -> Floats:
        profile = NoiseProfile(model.fit, labels, residuals, sample.label_groups)
        return conformal_bound(np.abs(residuals) / profile.at_labels, alpha) * profile.at(x)

    margin = np.empty(len(known))
    if known.any():
        scaled = bound(residuals * np.sqrt(precision), new.x[known])
        margin[known] = scaled / np.sqrt(new.weights[known])
    if not known.all():
        margin[~known] = bound(residuals, new.x[~known])
    if np.isnan(variance).all():
        return margin
    x = sample.x[sample.some_rows(500)]
    x = np.vstack([x[~support_of(sample).excludes(x)], sample.x[sample.labeled[labels[:20]]]])
    excess = np.maximum(variance - np.quantile(model.fit.errors.of_values(x), 0.9), 0)
    return np.hypot(margin, stats.norm.isf(alpha / 2) * np.sqrt(excess))


def scores_needed(alpha: float) -> int:
    """The fewest held-out scores whose largest is exceeded with probability ``alpha`` or less."""
    return int(np.ceil(1 / alpha - 1 - 1e-9))


def conformal_bound(scores: Floats, alpha: float) -> float:
    """What one more score like these exceeds with probability ``alpha`` at most."""
    rank = int(np.ceil((1 - alpha) * (len(scores) + 1) - 1e-9))
    return float(np.sort(scores)[max(rank, 1) - 1]) if rank <= len(scores) else np.inf
