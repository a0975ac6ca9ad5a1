"""The largest average effects, and what makes effects in different units comparable."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from semireg._inference.averaging import Labeled
from semireg._model.model import Model

RANKING_ROWS = 200


def usual_changes(model: Model, effects: pd.Index) -> pd.Series:
    """For each effect, one SD of its variable; or the whole step, for a level or a 0/1 column."""
    training, changes = Labeled.of(model).training, {}
    design = training.design
    steps = {design.operands[place].expression for place in training.steps}
    for name in design.effect_variables:
        if name not in design.levels and not training.written[name] <= steps:
            values = np.asarray(training.rows[name], float)
            changes[name] = values.std(ddof=1) if training.is_continuous(name) else np.ptp(values)
    variables = [name if name in changes else name.rpartition(": ")[0] for name in effects]
    return pd.Series([changes.get(name, 1.0) for name in variables], effects, float)


def largest(model: Model, effects: pd.DataFrame, count: int) -> pd.DataFrame:
    """The rows of a table of effects that move the fit most over a usual change, in their order."""
    sizes = (effects["estimate"] * usual_changes(model, effects.index)).abs().fillna(0)
    return effects.iloc[np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:count])]


def strongest_variables(model: Model, among: Collection[str], count: int) -> list[str]:
    """Those whose columns have the steepest mean slopes, per SD or per step of a 0/1 column.

    One pass gives every slope, whereas each variable's average effect takes its own.
    """
    x = model.sample.x[model.sample.some_rows(RANKING_ROWS)]
    if (family := model.sample.family).classes:  # those of their linear predictors
        own = model.require_penalized("classes").linear_predictors[: family.freedom]
        slopes: Any = np.linalg.norm([one.slopes(x).mean(axis=0) for one in own], axis=0)[None]
    else:
        slopes = model.fit.evaluate(x, slopes=True).slopes
    steps = np.where(np.isin(x, (0, 1)).all(axis=0), 1, x.std(axis=0))
    of_column, sizes = np.abs(slopes.mean(axis=0)) * steps, dict.fromkeys(among, 0.0)
    for term in model.frame.design.terms:
        for name in set(term.variables) & set(sizes):
            sizes[name] = max(sizes[name], of_column[term.columns].max(initial=0))
    chosen = set(sorted(sizes, key=lambda name: -sizes[name])[:count])
    return [name for name in among if name in chosen]
