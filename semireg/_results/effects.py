"""Slopes of the fitted surface, and their averages."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from semireg._checks import require_alpha
from semireg._formula import Contrast, Shifts
from semireg._numerics.runtime import progress_bar
from semireg._results.rows import spread_rows
from semireg._types import Floats

if TYPE_CHECKING:
    from semireg._results.result import Result

STEP = 0.05  # to each side, in SDs of the design's columns
AVERAGED_ROWS, ERROR_ROWS = 5000, 300


class Difference(NamedTuple):
    """An effect at each row, as (fit at ``high`` - fit at ``low``) / ``gap``."""

    name: str
    high: Floats
    low: Floats
    gap: Floats


def _differences(result: "Result", shifts: Shifts) -> Iterator[Difference]:
    """The fit has kinks, so its slope is taken over a small step, and at least a whole count."""
    predictors = result._sample.predictors
    standardize = predictors.coding.matrix * predictors.standard_scales
    for shift in shifts:
        if isinstance(shift, Contrast):
            yield Difference(shift.name, shift.high, shift.low, np.full(len(shifts.x), shift.gap))
            continue
        speed = np.linalg.norm(shift.derivative @ standardize, axis=1)
        step = np.maximum(STEP / np.where(speed > 0, speed, np.inf), shift.resolution / 2)
        move = step[:, None] * shift.derivative
        yield Difference(shift.name, shifts.x + move, shifts.x - move, 2 * step)


def _values(result: "Result", one: Difference) -> Floats:
    return (result._fit.predict(one.high) - result._fit.predict(one.low)) / one.gap


def slopes(result: "Result", newdata: Any) -> pd.DataFrame:
    shifts = Shifts(result._frame.design, result._frame.data, newdata)
    names, columns = [], [np.empty((len(shifts.x), 0))]
    with progress_bar("Slopes", result._progress):
        errors = result._errors_if_linear()
        for one in _differences(result, shifts):
            variance = errors.of_gaps(one.high, one.low) if errors else np.nan
            names += [one.name, f"{one.name}_se"]
            columns += [_values(result, one), np.sqrt(variance) / one.gap]
    return pd.DataFrame(spread_rows(np.column_stack(columns), shifts.kept), shifts.index, names)


def marginal_effects(result: "Result", alpha: float) -> pd.DataFrame:
    alpha, frame, found = require_alpha(alpha), result._frame, {}
    rows = np.flatnonzero(frame.kept)[result._sample.some_rows(AVERAGED_ROWS)]
    few = np.linspace(0, len(rows) - 1, min(len(rows), ERROR_ROWS)).astype(int)
    with progress_bar("Marginal effects", result._progress):
        errors = result._errors_if_linear()
        for one in _differences(result, Shifts(frame.design, frame.data, frame.data.iloc[rows])):
            share = 1 / one.gap[few] / len(few)
            points = np.vstack([one.high[few], one.low[few]])
            variance = errors.of_sum(points, np.r_[share, -share]) if errors else np.nan
            found[one.name] = _values(result, one).mean(), np.sqrt(variance)
    table = pd.DataFrame.from_dict(found, "index", float, ["estimate", "std_error"])
    margin = stats.t.isf(alpha / 2, result.nobs - 1) * table.std_error
    table = table.assign(conf_low=table.estimate - margin, conf_high=table.estimate + margin)
    return table.rename_axis("term")
