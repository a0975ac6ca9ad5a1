"""The tables of a penalized fit's terms: coefficients, smooths and random effects."""

import numpy as np
import pandas as pd
from scipy import stats

from semireg._inference.standard_errors import critical_value
from semireg._model.model import Model
from semireg._smoothers.penalized import estimates
from semireg._smoothers.penalized.assembly import INTERCEPT


def coefficients(model: Model, alpha: float = 0.05) -> pd.DataFrame:
    fit = model.require_penalized("coefficients")
    values, variances = estimates.linear_coefficients(fit)
    errors = np.sqrt(variances) if model.is_sound else np.full(len(values), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistics = values / errors
    df = fit.errors.df_of_loadings(estimates.linear_loadings(fit))
    margins = critical_value(model, alpha, df) * errors
    columns = {"estimate": values, "std_error": errors, "statistic": statistics}
    columns["p_value"] = 2 * stats.t.sf(np.abs(statistics), df)
    columns |= {"conf_low": values - margins, "conf_high": values + margins}
    names = [INTERCEPT, *(term.label for term in fit.linear_terms[:-1])]
    return pd.DataFrame(columns, pd.Index(names, name="term"))


def smooth_terms(model: Model) -> pd.DataFrame:
    fit = model.require_penalized("smooth terms")
    names = [term.name for term in fit.assembly.formula if term.kind in ("joint", "smooth")]
    rows = estimates.tested(fit, names)
    table = pd.DataFrame(rows, pd.Index(names, name="term"), estimates.SmoothTest._fields, float)
    return table if model.is_sound else table.assign(statistic=np.nan, p_value=np.nan)


def variance_components(model: Model) -> pd.Series:
    fit = model.require_penalized("variance components")
    found = {term.label: estimates.random_sd(fit, term) for term in fit.terms_of("random")}
    return pd.Series(found, dtype=float, name="sd").rename_axis("term")


def random_effects(model: Model) -> pd.DataFrame:
    fit = model.require_penalized("random effects")
    rows: list[tuple] = []
    levels = {term.name: term.levels for term in fit.assembly.formula}
    for term in fit.terms_of("random"):
        names = levels[term.label]
        values, variances = estimates.random_effects(fit, term, len(names))
        rows += zip([term.label] * len(names), names, values, np.sqrt(variances), strict=True)
    table = pd.DataFrame(rows, columns=["term", "level", "estimate", "std_error"])
    return table.set_index(["term", "level"]).astype(float)
