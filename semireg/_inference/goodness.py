"""How closely a fit follows its labels, and the degrees of freedom that it spends."""

import numpy as np

from semireg._core.loss import mean_square, mse
from semireg._core.scores import generalized_cv
from semireg._inference.deviance import deviance_explained, has_level
from semireg._model.model import Model


def edf(model: Model) -> float:
    return model.require_leverage("effective degrees of freedom").edf or 0.0


def df_resid(model: Model) -> float:
    return model.require_leverage("residual degrees of freedom").residual_df


def training_loss(model: Model) -> float:
    return mse(model.sample, model.fit.at_labels)


def scale(model: Model) -> float:
    """Estimate the residual variance, or another family's own scale, at the labels' mean weight."""
    fit = model.fit
    if not fit.family.is_least_squares:
        usual = model.sample.precision[model.sample.labeled].mean()
        if not (fit.family.has_scale or fit.family.spread_name):
            return 1.0
        return float(np.median(fit.family.scales(fit.eta, fit.parameters))) / usual
    df = df_resid(model)
    return model.counts.labeled * training_loss(model) / df if df > 1e-8 else np.nan


def deviance(model: Model) -> float:
    fit = model.require_penalized("deviance")
    labels = model.sample.labels()
    return float(fit.family.deviances(labels, fit.eta, fit.parameters).sum())


def llf(model: Model) -> float:
    """As in statsmodels, a Gaussian likelihood is taken at its own best variance."""
    fit = model.require_penalized("likelihood")
    labels = model.sample.labels()
    if fit.family.has_scale and any(term.is_serial for term in fit.terms):
        return np.nan  # given that term's values the noise may be 0, and this unbounded
    parameters = fit.parameters
    if fit.family.is_least_squares:
        parameters = np.array([deviance(model) / len(labels.y)])
    if not fit.family.scale(parameters):
        return np.inf
    return float(fit.family.log_likelihoods(labels, fit.eta, parameters).sum())


def aic(model: Model) -> float:
    return -2 * llf(model) + 2 * (edf(model) + _searched_df(model))


def _searched_df(model: Model) -> float:
    """Count the degrees of freedom that the search spent on the joint smooth of plain terms.

    It learns how much each term matters, which counts as one. And the members' disagreement about
    the labels is variance that the edf omit, so it is added too.
    """
    if not model.joint_terms:
        return 0.0
    fit = model.require_penalized("likelihood")
    between = 0.0
    for weight, member in fit.mixture:
        gaps = member.working._replace(residuals=member.eta - fit.eta)
        between += weight * float(np.sum(gaps.residuals * gaps.scores)) / (fit.scale or 1)
    return len(model.joint_terms) + between


def explained(model: Model, loss: float) -> float:
    """Compute one minus ``loss`` over that of the null model; NaN if the labels are constant."""
    y, weights = model.sample.y, model.sample.weights
    variance = mean_square(y - has_level(model) * np.average(y, weights=weights), weights)
    return 1 - loss / variance if model.sample.response.any() else np.nan


def rsquared(model: Model) -> float:
    """Compute R-squared, or for another family the share of the deviance that is explained."""
    if model.sample.family.is_least_squares:
        return explained(model, training_loss(model))
    return deviance_explained(model, held_out=False)


def loocv(model: Model) -> float:
    return mean_square(model.loo_residuals, model.sample.weights)


def gcv(model: Model) -> float:
    labels = model.counts.labeled
    is_least_squares = model.sample.family.is_least_squares
    loss = training_loss(model) if is_least_squares else deviance(model) / labels
    return generalized_cv(loss, edf(model) / labels / model.sample.family.freedom)
