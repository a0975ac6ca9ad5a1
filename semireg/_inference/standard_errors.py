"""Where standard errors come from, and how wide they make an interval."""

from typing import Any

import numpy as np
from scipy import stats

from semireg._core.fit import ErrorModel
from semireg._model.model import Model
from semireg._utils.exceptions import warn
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats

TAIL_DRAWS = 200  # that should pass a simultaneous band, which fixes its width to about 1%
DRAWS = (4000, 40000)  # the fewest and the most


def error_model(model: Model) -> ErrorModel | None:
    """The fit's source of standard errors; or None, with a warning that says why."""
    if (fit := model.fit).has_errors:
        return fit.errors
    reason = f"they need {fit.fewest_for_errors} labels, and this fit has {model.counts.labeled}"
    if not fit.linear:
        reason = f"this {model.call.method.name} fit is not a linear smoother of exact labels"
    warn(f"Standard errors are NaN: {reason}.")
    return None


def critical_value(model: Model, alpha: float, df: Any = None) -> Any:
    """How many standard errors an interval reaches on each side; for each ``df``, if given."""
    return stats.t.isf(alpha / 2, model.fit.error_df if df is None else df)


def simultaneous_level(
    model: Model, x: Floats, sd: Floats, alpha: float, new_levels: bool = True
) -> float:
    """The pointwise ``alpha`` at which the band holds at every row of ``x`` at once."""
    if not (used := sd > 0).any():
        return alpha
    x, first = np.unique(x[used], axis=0, return_index=True)
    sd, rng = sd[used][first], np.random.default_rng(model.sample.seed)
    own = model.fit if new_levels else model.require_penalized("random effects").typical_errors
    count = int(np.clip(TAIL_DRAWS / alpha, *DRAWS))
    largest, start = np.zeros(count), 0
    with single_threaded():
        for draws in own.link_draws(x, count, rng):
            sizes = np.abs(draws) / sd[start : (start := start + len(draws)), None]
            largest = np.maximum(largest, sizes.max(axis=0))
    df = min(float(np.median(own.link_df(x))), 1e9)
    largest /= np.sqrt(rng.chisquare(df, count) / df)
    level = 2 * stats.t.sf(np.quantile(largest, 1 - alpha), df)
    return float(np.clip(level, alpha / len(x), alpha))
