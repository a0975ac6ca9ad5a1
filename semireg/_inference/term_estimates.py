"""The tables of a penalized fit's terms: coefficients, smooths and random effects."""

import numpy as np
import pandas as pd
from scipy import stats

from semireg._gam import estimates
from semireg._inference.standard_errors import critical_value
from semireg._model.model import Model


def coefficients(model: Model, alpha: float = 0.05) -> pd.DataFrame:
    fit = model.require_penalized("coefficients")
    values, variances = estimates.linear_coefficients(fit)
    errors = np.sqrt(variances) if model.is_sound else np.full(len(values), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = values / errors
    df = fit.errors.df_of_loadings(estimates.linear_loadings(fit)) if len(values) else values
    margins = critical_value(model, alpha, df) * errors
    columns = {"estimate": values, "std_error": errors, "statistic": statistics}
    columns["p_value"] = 2 * stats.t.sf(np.abs(statistics), df)
    columns |= {"conf_low": values - margins, "conf_high": values + margins}
    return pd.DataFrame(columns, pd.Index(estimates.linear_names(fit), name="term"))


def smooth_terms(model: Model) -> pd.DataFrame:
    fit = model.require_penalized("smooth terms")
    names = [term.name for term in fit.assembly.formula if term.role in ("joint", "smooth")]
    rows = estimates.tested(fit, names)
    table = pd.DataFrame(rows, pd.Index(names, name="term"), estimates.SmoothTest._fields, float)
    return table if model.is_sound else table.assign(statistic=np.nan, p_value=np.nan)
