"""The tables of a penalized fit's coefficients and smooths."""

import numpy as np
import pandas as pd

from semireg._gam import estimates
from semireg._inference.infer import covariance_of, infer
from semireg._model.model import Model

COEFFICIENT_COLUMNS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]


def coefficients(model: Model, alpha: float = 0.05) -> pd.DataFrame:
    names, estimand = estimates.linear_coefficients(model.require_penalized("coefficients"))
    return infer(model, estimand).table(alpha, pd.Index(names, name="term"))[COEFFICIENT_COLUMNS]


def cov_params(model: Model) -> pd.DataFrame:
    fit = model.require_penalized("coefficients")
    names, estimand = estimates.linear_coefficients(fit)
    is_known = ~np.isnan(infer(model, estimand, with_df=False).std_error)
    covariance = np.where(np.outer(is_known, is_known), covariance_of(estimand, fit.errors), np.nan)
    index = pd.Index(names, name="term")
    return pd.DataFrame(covariance, index, index)


def smooth_terms(model: Model) -> pd.DataFrame:
    fit = model.require_penalized("smooth terms")
    names = [term.name for term in fit.assembly.formula if term.role in ("joint", "smooth")]
    rows = estimates.tested(fit, names)
    table = pd.DataFrame(rows, pd.Index(names, name="term"), estimates.SmoothTest._fields, float)
    return table if model.is_sound else table.assign(statistic=np.nan, p_value=np.nan)
