"""The error that a fit expects to make on its unlabeled rows.

A held-out error is measured among the labels, which also chose the fit's settings, so it flatters
the fit and says nothing of rows unlike them. The fit's own predictive variance has neither fault.
"""

import numpy as np
from scipy import special

from semireg._families import Family
from semireg._inference import goodness
from semireg._inference.bands import FittedMean
from semireg._inference.imputed import losses_from_gaps
from semireg._inference.rows import is_unknown
from semireg._inference.validation import cross_validate
from semireg._model.model import Model, kept_with_model
from semireg._utils.types import Floats, Ints

MOST_VALUES = 2000  # rows times classes, over which the error is averaged
NODES, MASSES = special.roots_hermitenorm(21)


@kept_with_model
def expected_error(model: Model) -> float:
    """Compute the root mean squared error, or for 0/1 labels and classes the share misclassified.

    It is NaN if the fit is unsound. Without unlabeled rows it is for new rows like the labeled.
    """
    fit = model.fit
    sample = model.sample
    if not model.is_sound:
        return np.nan
    if not fit.has_errors:
        return cross_validate(model).rmse
    most = MOST_VALUES // max(len(fit.family.classes), 1)
    rows = sample.some_rows(most, ~sample.is_labeled)
    rows = rows[~is_unknown(model, sample.x[rows])]
    if len(rows):
        mean = FittedMean(model, sample.x[rows], fit.predict(sample.x[rows]))
        eta = fit.eta_at(mean.x)
        variances = mean.link_errors.variances
    elif fit.terms:
        rows = sample.labeled
        eta = fit.held_out_eta()
        variances = model.require_penalized("variances").held_out_posterior(True)[1]
    else:
        return goodness.loocv(model) ** 0.5
    from_gaps = losses_from_gaps(model, rows, is_classification(model))
    if is_classification(model):
        return _share_misclassified(model, eta, variances) + float(from_gaps.mean())
    link = eta.reshape(len(rows), -1)[:, 0]
    with np.errstate(over="ignore", invalid="ignore"):
        squares = _squared_misses(fit.family, link, variances) + _noise(model, rows, eta)
    squares = squares + from_gaps
    return float(np.sqrt(np.nanmean(squares))) if not np.isnan(squares).all() else np.nan


def is_classification(model: Model) -> bool:
    """Say whether each label is one class, or one trial's 0 or 1."""
    family = model.fit.family
    labels = model.sample.labels()
    is_single = family.is_binary and np.isin(labels.y, (0, 1)).all() and labels.trials.max() == 1
    return bool(family.classes or is_single)


def _share_misclassified(model: Model, eta: Floats, variances: Floats) -> float:
    """Average the chance that the likeliest class is wrong.

    A 0/1 fit's chances are shrunk enough to serve as they are. Among several classes the likeliest
    is partly so by luck, so its chance is averaged over the error of its log odds.
    """
    family = model.fit.family
    if not family.classes:
        chances = np.clip(family.mean(eta), 0, 1)
        return float(np.minimum(chances, 1 - chances).mean())
    chances = family.predicted(eta)
    chosen = np.arange(len(chances)), chances.argmax(axis=1)
    variances = variances[chosen] if variances.ndim > 1 else variances
    odds = special.logit(chances[chosen])[:, None] + np.outer(np.sqrt(variances), NODES)
    return float(np.nanmean(special.expit(-odds) @ MASSES / MASSES.sum()))


def _squared_misses(family: Family, link: Floats, variances: Floats) -> Floats:
    """Average the mean's squared error over the link's, by the three-point Gauss-Hermite rule.

    The delta method would give too little for a new group under a log link, and with more points
    that link's far tail would decide. A point at which the link has no mean adds nothing.
    """
    points = link + np.outer([-1, 1], np.sqrt(3 * variances))
    misses = family.mean(points) - family.mean(link)
    return np.sum(family.has_mean(points) * misses**2, axis=0) / 6


def _noise(model: Model, rows: Ints, eta: Floats) -> Floats:
    """Estimate the variance of a response about its mean at these rows.

    The family says how it varies between rows, and the labels' residuals set its level. So it holds
    for overdispersed counts too. For a Gaussian fit it is the residual variance.
    """
    fit = model.fit
    sample = model.sample
    labels = sample.labels()
    weights = sample.precision[rows] * (1 if sample.trials is None else sample.trials[rows])
    weights = np.where(weights > 0, weights, np.median(labels.weights))
    if not sample.is_exact:  # censoring hides the residuals
        return fit.family.scale(fit.parameters) / weights

    squares = labels.weights @ model.residuals**2 * len(labels.y) / max(fit.residual_df, 1e-8)
    at_labels = fit.family.variances(fit.eta, fit.parameters).sum()
    return squares / (at_labels or 1.0) * fit.family.variances(eta, fit.parameters) / weights
