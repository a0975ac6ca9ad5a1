"""Intervals for new observations."""

from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from semireg._core.digests import digest
from semireg._core.fit import Fit
from semireg._families import Dispersed
from semireg._families.predictive import predictive_quantile
from semireg._gam.fit import PenalizedFit
from semireg._geometry.noise import LocalNoise, NoiseProfile
from semireg._inference.support import support_of
from semireg._inference.validation import Retuned
from semireg._model.model import Model
from semireg._utils.exceptions import warn
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

CALIBRATION_LABELS = 2000
DOUBT = 0.05  # the level at which held-out errors must show that a t quantile is too wide


class NewRows(NamedTuple):
    x: Floats
    weights: Floats  # precisions, or for a binomial response the trials; NaN if unknown


@record("held-out scores")
class ConformalScores(NamedTuple):
    """The sizes of held-out errors over the profile of the noise, in order."""

    sizes: Floats
    profile: LocalNoise | None  # None where it is flat
    independent: int  # how many labels, or groups of them

    def bound(self, fit: Fit, x: Floats, alpha: float, expected: Floats | float = 0.0) -> Floats:
        """What a new error at each row of ``x`` exceeds with probability ``alpha``.

        It is at least the conformal bound. The labels that were held out have still helped to
        choose the smoothing, which makes that too small. So a larger bound that a model has
        ``expected`` stands, as far as the sizes leave it plausible.
        """
        count, padded = len(self.sizes), np.r_[self.sizes, np.inf]
        rank = int(np.clip(np.ceil((1 - alpha) * (count + 1) - 1e-9), 1, count))
        share = stats.binom.isf(DOUBT, self.independent, 1 - alpha) / self.independent
        bound = np.clip(expected, padded[rank - 1], padded[max(round(share * count), rank - 1)])
        return bound * (self.profile.at(fit, x) if self.profile else np.ones(len(x)))


def scores_of(
    fit: Fit, labels: Ints, errors: Floats, groups: Ints | None, fitted: Floats | None = None
) -> ConformalScores:
    """`NoiseProfile` explains the arguments."""
    profile = NoiseProfile(fit, labels, errors, groups, fitted)
    sizes, local = np.sort(np.abs(errors) / profile.at_labels), profile.local
    count = len(labels if groups is None else np.unique(groups[labels]))
    return ConformalScores(sizes, local and local.pooled(), count)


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
        df = 1 / (1 / df + 2 * _log_spread_variances(fit, new.x))
        levels = stats.norm.cdf(stats.t.ppf(levels[:, None], df)).clip(1e-12, 1 - 1e-12)
    given = fit.parameters, fit.eta_at(new.x), np.sqrt(fit.link_variances(new.x)), weights
    return np.column_stack([predictive_quantile(family, *given, level) for level in levels])


def _log_spread_variances(fit: PenalizedFit, x: Floats) -> Any:
    """Of the fit to a ``dispersion`` formula. With at most 1/2, the t has about 1 df."""
    if not isinstance(fit.family, Dispersed):
        return 0.0
    return np.fmin(fit.errors.combined(fit.family.shown(fit.parameters)[1]).of_link(x), 0.5)


def gaussian_margin(fit: PenalizedFit, new: NewRows, alpha: float, floor: Floats) -> Floats:
    """The posterior's t interval, calibrated on the held-out errors over their own SDs.

    A row of a group that has labels is judged by leaving out one label, and any other row by
    leaving out whole groups. The margin is at least the band's, ``floor``, less any part of that
    which is a new group's own effect.
    """
    errors = fit.posterior_errors
    noise = fit.scale / np.where(np.isnan(new.weights), _usual_weight(fit), new.weights)
    sd = np.sqrt(errors.of_link(new.x) + noise)
    critical = stats.t.isf(alpha / 2, errors.link_df(new.x, noise))
    is_known, margin = errors.is_known(new.x), critical * sd
    if fit.leader.layout.penalized or fit.leader.count > scores_needed(alpha):
        for rows, by_group in ((is_known, False), (~is_known, True)):
            if rows.any() and (scores := _posterior_scores(fit, by_group)):
                margin[rows] = sd[rows] * scores.bound(fit, new.x[rows], alpha, critical[rows])
    if fit.terms_of("random"):
        band = fit.typical_errors
        floor = stats.t.isf(alpha / 2, band.link_df(new.x)) * np.sqrt(band.of_link(new.x))
    return np.maximum(margin, floor)


def held_out_cases(fit: PenalizedFit) -> list[tuple[bool]]:
    """Whether by group, for each way that a Gaussian fit's labels are left out."""
    return [(True,), (False,)][: 1 + bool(fit.leader.layout.random)] if fit.linear else []


@digest("scores", held_out_cases)
def _posterior_scores(fit: PenalizedFit, by_group: bool) -> ConformalScores | None:
    sample, (link, variances) = fit.sample, fit.held_out_posterior(by_group)
    noise, labels = fit.scale / sample.labels().weights, sample.some_labels(CALIBRATION_LABELS)
    errors = ((sample.y - link) / np.sqrt(variances + noise + 1e-300))[labels]
    if not (errors.any() and np.isfinite(errors).all()):
        return None
    groups = sample.label_groups if by_group else None
    return scores_of(fit, labels, errors, groups, None if groups is None else link)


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
        scores = scores_of(model.fit, labels, residuals, sample.label_groups)
        return scores.bound(model.fit, x, alpha)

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
