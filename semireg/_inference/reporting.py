"""A fit's effects as ratios, and draws from its posterior."""

from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import DRAWS, as_frame
from semireg._inference.bands import draw_means
from semireg._inference.by_row import spread_rows
from semireg._inference.effects import TESTED_COLUMNS, effects_table
from semireg._inference.imputed import with_other_draws
from semireg._inference.rows import known_rows
from semireg._inference.term_estimates import coefficients
from semireg._model.model import Model
from semireg._utils.checks import require_count
from semireg._utils.exceptions import UnavailableError
from semireg._utils.memory import require_memory

RATIO_LINKS = ("log", "logit", "cloglog")


def ratios(model: Model, alpha: float, by: str | None) -> pd.DataFrame:
    """Take exp of the coefficients, and then of the average effects of what is in a smooth."""
    design = model.frame.design
    link = model.sample.family.link
    if link not in RATIO_LINKS and not (link == "identity" and design.response.startswith("log(")):
        raise UnavailableError(
            f"exponentiate=True gives ratios only with the log, logit or cloglog link, or a "
            f"response such as log(y). This fit of {design.response} has the {link} link."
        )
    variables = list(design.effect_variables)
    linear = pd.DataFrame()
    terms = model.fit.formula_terms
    if by is None and terms:
        curved = [term for term in terms if term.role in ("joint", "smooth") and not term.period]
        written = [model.variables.term_of_column[j] for term in curved for j in term.columns]
        names = {name for term in written for name in term.variables}
        variables = [name for name in variables if name in names]
        if any(term.role == "linear" for term in terms):
            linear = coefficients(model, alpha)
    table = effects_table(model, alpha, by, variables, link=True, kind="plain")[TESTED_COLUMNS]
    if len(linear):
        table = pd.concat([linear[TESTED_COLUMNS], table.drop(linear.index, errors="ignore")])
    with np.errstate(over="ignore"):
        return table.assign(**{c: np.exp(table[c]) for c in ("estimate", "conf_low", "conf_high")})


def draws(model: Model, newdata: Any, count: int, seed: int | None) -> pd.DataFrame:
    fit = model.fit
    count = require_count("count", count)
    seed = model.sample.seed if seed is None else require_count("seed", seed, 0)
    rng = np.random.default_rng(seed)
    if not (fit.has_errors and model.is_sound):
        reason = "It is not a linear smoother of enough exact labels."
        raise UnavailableError(f"This fit has no posterior. {(model.cautions or [reason])[0]}")
    x, kept, index = known_rows(model, newdata)
    size = 3 * len(kept) * count * (2 * len(model.sample.family.classes) or 1)
    require_memory(size, f"{count:,} draws at {len(kept):,} rows", "Ask for fewer.")
    columns: pd.Index = pd.RangeIndex(count, name="draw")
    if fit.family.classes:
        classes = model.frame.design.sides[0].levels or ()
        columns = pd.MultiIndex.from_product([classes, range(count)], names=["class", "draw"])
    if any(model.frame.design.completions(newdata)):
        return pd.DataFrame(_imputed_draws(model, newdata, count, rng), index, columns)
    means = draw_means(model, x, count, rng).reshape(len(x), len(columns))
    return pd.DataFrame(
        means if kept.all() else spread_rows(means, kept), index, columns, copy=False
    )


def _imputed_draws(model: Model, newdata: Any, count: int, rng: np.random.Generator) -> Any:
    """Draw the mean in batches, with the gaps of the rows drawn afresh for each batch."""
    table = as_frame(newdata, "newdata")
    batches = []
    for batch in np.array_split(np.arange(count), min(count, DRAWS)):
        x, kept, _ = known_rows(model, with_other_draws(table, rng))
        batches.append(spread_rows(draw_means(model, x, len(batch), rng), kept))
    return np.concatenate(batches, axis=-1).reshape(len(table), -1)
