"""How well a penalized fit predicts held-out labels, on the scale of its own likelihood."""

import numpy as np
from scipy import optimize, stats

from semireg._families import Dispersed
from semireg._model.model import Model
from semireg._utils.types import Floats

TAIL = 1e-15  # probabilities are kept this far from 0 and 1, which is about 8 SDs


def has_level(model: Model) -> bool:
    """Say whether the null model has an intercept. As in statsmodels, a whole factor is one."""
    predictors = model.sample.predictors
    if predictors.has_intercept:
        return True
    linear = [term.columns[0] for term in predictors.terms if term.role == "linear"]
    x = predictors.x[model.sample.labeled][:, linear]
    ones = np.ones(len(x))
    return bool(linear) and np.allclose(x @ np.linalg.lstsq(x, ones, rcond=None)[0], ones)


def deviance_explained(model: Model, held_out: bool = True) -> float:
    """Compute one minus the held-out or fitted deviance over that of the intercept and offsets."""
    fit = model.require_penalized("deviance")
    family = fit.family
    labels = model.sample.labels()
    base = fit.assembly.likelihood.base
    first = np.eye(len(family.predictors))[0]

    def deviance(eta: Floats) -> float:
        return float(family.deviances(labels, eta, fit.parameters).sum())

    if not np.ptp(labels.y):
        return np.nan
    if isinstance(family, Dispersed):  # whose second says how precise each label is
        base = np.where(first, base, fit.eta)
    step = 0.1 * fit.link_at_labels.std() + 1e-6
    with np.errstate(all="ignore"):
        if has_level(model):
            null = optimize.minimize_scalar(lambda c: deviance(base + c * first), (0, step)).fun
        else:
            null = deviance(
                base - fit.assembly.likelihood.constants * (first + family.shares_terms > 0)
            )
        return float(1 - np.divide(deviance(fit.held_out_eta() if held_out else fit.eta), null))


def quantile_residuals(model: Model) -> Floats:
    """Find each label's place in its leave-one-out distribution, as a standard normal quantile.

    A count or an interval covers a range of places, and takes a seeded random one of them (Dunn
    and Smyth, 1996). A family that has no distribution function gets deviance residuals.
    """
    fit = model.require_penalized("quantile residuals")
    sample, family = fit.sample, fit.family
    labels = sample.labels()
    eta = fit.held_out_eta(by_group=False)
    low, high = family.places(labels, eta, fit.parameters)
    if np.isnan(high).all():
        deviances = family.deviances(labels, eta, fit.parameters)
        return np.sign(labels.y - family.mean(eta)) * np.sqrt(deviances / fit.scale)
    shares = np.empty(len(high))
    shares[sample.shuffled] = np.random.default_rng([sample.seed, 1]).uniform(size=len(high))
    return np.asarray(stats.norm.ppf(np.clip(low + shares * (high - low), TAIL, 1 - TAIL)))
