"""A penalized fit's coefficients as ratios, their covariance, and draws from its posterior."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from semireg._gam.estimates import linear_loadings
from semireg._inference.effects import TESTED_COLUMNS, effects_table
from semireg._inference.estimand import Estimand
from semireg._inference.infer import Errors
from semireg._inference.rows import known_rows, spread_rows
from semireg._inference.term_estimates import coefficients
from semireg._model.model import Model
from semireg._utils.checks import require_count
from semireg._utils.exceptions import UnavailableError
from semireg._utils.memory import require_memory
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats

RATIO_LINKS = ("log", "logit", "cloglog")


def cov_params(model: Model) -> pd.DataFrame:
    fit, table = model.require_penalized("coefficients"), coefficients(model)
    rows = Estimand(table["estimate"].to_numpy(), linear_loadings(fit))
    is_known = table["std_error"].notna().to_numpy()
    covariance = np.where(np.outer(is_known, is_known), Errors(model).covariance(rows), np.nan)
    return pd.DataFrame(covariance, table.index, table.index)


def ratios(model: Model, alpha: float, by: str | None) -> pd.DataFrame:
    """The coefficients, then the average effects of what is in a smooth, all through exp."""
    design, link = model.frame.design, model.sample.family.link
    if link not in RATIO_LINKS and not (link == "identity" and design.response.startswith("log(")):
        raise UnavailableError(
            f"exponentiate=True gives ratios only with the log, logit or cloglog link, or a "
            f"response such as log(y). This fit of {design.response} has the {link} link."
        )
    variables, tables = list(design.effect_variables), []
    roles = {term.role for term in design.model_terms}
    if by is None and model.fit.settings.get("form") == "penalized":
        curved = [t for t in design.model_terms if t.role in ("joint", "smooth") and not t.period]
        columns = {column for term in curved for column in term.columns}
        names = {v for one in design.terms if one.columns.start in columns for v in one.variables}
        variables = [name for name in variables if name in names]
        tables = [coefficients(model, alpha)] * ("linear" in roles)
    effects = effects_table(model, alpha, by, variables, link=True)
    if tables:
        effects = effects.drop(tables[0].index, errors="ignore")
    table = pd.concat([one[TESTED_COLUMNS] for one in (*tables, effects)])
    with np.errstate(over="ignore"):
        return table.assign(**{c: np.exp(table[c]) for c in ("estimate", "conf_low", "conf_high")})


def draws(model: Model, newdata: Any, count: int, seed: int | None) -> pd.DataFrame:
    count, fit = require_count("count", count), model.fit
    rng = np.random.default_rng(
        model.sample.seed if seed is None else require_count("seed", seed, 0)
    )
    if not (fit.has_errors and model.is_sound):
        reason = "It is not a linear smoother of enough exact labels."
        raise UnavailableError(f"This fit has no posterior. {(model.cautions or [reason])[0]}")
    x, kept, index = known_rows(model, newdata)
    size = 3 * len(kept) * count * (2 * len(model.sample.family.classes) or 1)
    require_memory(size, f"{count:,} draws at {len(kept):,} rows", "Ask for fewer.")
    with single_threaded():
        if model.sample.family.classes:
            names = model.frame.design.sides[0].levels or (), range(count)
            columns = pd.MultiIndex.from_product(names, names=["class", "draw"])
            return pd.DataFrame(
                spread_rows(_class_draws(model, x, count, rng), kept), index, columns
            )
        errors = np.vstack([np.empty((0, count)), *fit.link_draws(x, count, rng)])
        if np.isfinite(fit.error_df):  # each draw has a scale of its own, so they follow a t
            errors *= np.sqrt(fit.error_df / rng.chisquare(fit.error_df, count))
        errors[np.isnan(fit.link_variances(x))] = np.nan
        means = model.sample.family.mean(fit.link_values(x)[:, None] + errors)
    return pd.DataFrame(spread_rows(means, kept), index, pd.RangeIndex(count, name="draw"))


def _class_draws(model: Model, x: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Every linear predictor takes the same random numbers, so that their draws are joint."""
    fit, draws = model.require_penalized("classes"), []
    for row in np.eye(width := len(fit.linear_predictors)):
        errors = fit.errors.combined(row)
        own = np.vstack([np.empty((0, count)), *errors.link_draws(x, count, deepcopy(rng))])
        draws.append(np.where(np.isnan(errors.of_link(x))[:, None], np.nan, own))
    eta = fit.eta_at(x).reshape(len(x), 1, width) + np.stack(draws, axis=-1)
    chances = fit.predicted(eta.reshape(-1, width)).reshape(len(x), count, width + 1)
    return chances.swapaxes(1, 2).reshape(len(x), count * (width + 1))
