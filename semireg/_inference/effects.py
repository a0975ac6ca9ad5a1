"""Slopes of the fitted surface, and their averages."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import stats

from semireg._checks import require_alpha
from semireg._formula import Contrast, Shifts, listing, unknown_effects
from semireg._inference.levels import members, read_levels
from semireg._inference.rows import spread_rows
from semireg._inference.standard_errors import error_model
from semireg._model.model import Model
from semireg._runtime import heartbeat, progress_bar, single_threaded
from semireg._smoothers.fit import ErrorModel, Fit
from semireg._smoothers.penalized.averages import Average, Effects
from semireg._smoothers.penalized.estimates import linear_coefficients, linear_names
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._types import Bools, Floats, Ints

AVERAGED_ROWS, FEWEST_ROWS, ERROR_ROWS, LEVEL_ROWS = 5000, 300, 300, 50
WORK = 4e6  # a penalized fit averages fewer rows where rows x variables x basis would exceed this
MOST_LEVELS = 1000
_overall: "WeakKeyDictionary[Model, pd.DataFrame]" = WeakKeyDictionary()  # a summary needs it too


def _differences(model: Model, shifts: Shifts) -> Iterator[Contrast]:
    predictors = model.sample.predictors.winsorized
    return shifts.contrasts(predictors.coding.matrix * predictors.standard_scales)


def _unknown(model: Model) -> list[str]:
    return unknown_effects(model.frame, model.sample.labeled)


def slopes(model: Model, newdata: Any) -> pd.DataFrame:
    shifts, fit = Shifts(model.frame.design, model.frame.data, newdata), model.fit
    names, columns, unknown = [], [np.empty((len(shifts.x), 0))], _unknown(model)
    # Where a log link has carried the mean past any number, its slopes are NaN.
    with progress_bar("Slopes", model.progress), np.errstate(over="ignore", invalid="ignore"):
        errors = error_model(model)
        for one in _differences(model, shifts):
            values = (fit.predict(one.high) - fit.predict(one.low)) / one.gap
            variance = errors.of_differences(one.high, one.low) if errors else np.nan
            pair = _known(model, values, variance / one.gap**2, errors)
            names += [one.name, f"{one.name}_se"]
            columns += [own * np.nan if one.name in unknown else own for own in pair]
    if clashes := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            f"slopes() names each standard error by adding '_se', so the variable {clashes[0]!r} "
            "would appear twice. Rename that column, or use marginal_effects()."
        )
    return pd.DataFrame(spread_rows(np.column_stack(columns), shifts.kept), shifts.index, names)


def _known(model: Model, values: Any, variances: Any, errors: ErrorModel | None) -> tuple[Any, Any]:
    """The values and standard errors. A sound fit lacks a variance only where no label speaks."""
    if not (errors and model.is_sound):
        return values, variances * np.nan
    has_noise = not isinstance(model.fit, PenalizedFit) or np.isfinite(model.fit.scale)
    return np.where(np.isnan(variances) & has_noise, np.nan, values), np.sqrt(variances)


def marginal_effects(model: Model, alpha: float, by: str | None = None) -> pd.DataFrame:
    return effects_table(model, alpha, by).drop(columns="p_value")


def effects_table(model: Model, alpha: float, by: str | None = None) -> pd.DataFrame:
    """`marginal_effects`, and the p-value of each."""
    alpha = require_alpha(alpha)
    if by is None:
        if model not in _overall or not model.fit.has_errors:  # whose warning is given each time
            codes = np.zeros(len(model.sample.x), np.intp)
            (_overall[model],) = _averages(model, codes, np.ones(1, bool))
        table = _overall[model].copy()
    else:
        levels, design = read_levels(model, by), model.frame.design
        if len(levels.names) > MOST_LEVELS:
            raise ValueError(
                f"by={by!r} has {len(levels.names):,} levels, and the most is {MOST_LEVELS:,}. Add "
                "a coarser column to the data, as pandas.qcut makes, or use slopes()."
            )
        is_factor = by in design.levels or (by in design.variables and len(levels.names) == 2)
        tables = _averages(model, levels.codes, levels.is_labeled | (not is_factor))
        table = pd.concat(tables)
        table.index = pd.MultiIndex.from_product([levels.names, tables[0].index])
    df = table.pop("df")
    margin = stats.t.isf(alpha / 2, df) * table.std_error
    table = table.assign(conf_low=table.estimate - margin, conf_high=table.estimate + margin)
    return table.assign(p_value=2 * stats.t.sf((table.estimate / table.std_error).abs(), df))


def _averages(model: Model, codes: Ints, is_known: Bools) -> list[pd.DataFrame]:
    """The ``estimate``, ``std_error`` and ``df`` of each effect, over the rows of each code."""
    frame, sample, unknown = model.frame, model.sample, _unknown(model)
    cells = _averaged_rows(model, codes, len(is_known))
    some = np.concatenate(cells)
    rows = np.flatnonzero(frame.kept)[some]
    shifts = Shifts(frame.design, frame.data, frame.data.iloc[rows])
    # From a Dask table, each unlabeled row at hand stands for many.
    each = model.counts.unlabeled / max(1, len(sample.x) - model.counts.labeled)
    mass = np.where(sample.is_labeled, 1, each)
    totals, usable = np.bincount(codes, mass), _is_determined(model, shifts.x)
    names: list[str] = []
    found, sampling = {}, {}
    with progress_bar("Marginal effects", model.progress), single_threaded():
        errors, parts, start = error_model(model), {}, 0
        for code, cell in enumerate(cells):
            at, start = start + np.flatnonzero(usable[start : start + len(cell)]), start + len(cell)
            if is_known[code] and len(at):
                shares = mass[some[at]] / mass[some[at]].sum()
                parts[code] = at, _averager(model, errors, shifts.x[at], shares)
                # Where these rows are a sample, their average has an error of its own.
                sampling[code] = shares @ shares * (1 - len(cell) / totals[code])
        for _, contrasts in groupby(_differences(model, shifts), lambda one: one.variable):
            moves: dict[int, dict[str, Any]] = {code: {} for code in parts}
            for one in contrasts:
                names.append(one.name)
                for code, (at, averager) in () if one.name in unknown else parts.items():
                    heartbeat()
                    rest = one.high[at], one.low[at], one.gap[at], one.is_step
                    moves[code][one.name] = averager.move(*rest)
            for code, own in moves.items():
                averages = parts[code][1].averages(list(own.values())) if own else []
                for name, (estimate, variance, df, spread) in zip(own, averages, strict=True):
                    variance += spread * sampling[code]
                    found[code, name] = [*map(float, _known(model, estimate, variance, errors)), df]
    index, columns = pd.Index(names, name="term"), ["estimate", "std_error", "df"]
    return [
        pd.DataFrame(
            [found.get((code, name), [np.nan] * 3) for name in names], index, columns, float
        )
        for code in range(len(cells))
    ]


def _averaged_rows(model: Model, codes: Ints, levels: int) -> list[Ints]:
    """For each code, its rows or some that are spread evenly through them."""
    most, fit = AVERAGED_ROWS, model.fit
    if isinstance(fit, PenalizedFit):
        cost = max(1, len(model.frame.design.effect_variables)) * fit.floats_per_point
        most = int(np.clip(WORK / cost, FEWEST_ROWS, most))
    order, found = model.sample.some_rows(len(codes)), []
    for own in members(codes[order], levels):
        count = min(len(own), max(LEVEL_ROWS, most * len(own) // len(codes)))
        found.append(order[own[((np.arange(count) + 0.5) * len(own) / count).astype(int)]])
    return found


def _is_determined(model: Model, x: Floats) -> Bools:
    """False for the rows that a linear term places at a level with no label."""
    if (
        isinstance(fit := model.fit, PenalizedFit)
        and model.is_sound
        and fit.leader.undetermined.size
    ):
        return ~fit.leader.is_undetermined(fit.leader.layout.columns(x))
    return np.ones(len(x), bool)


def _averager(model: Model, errors: ErrorModel | None, x: Floats, shares: Floats) -> Any:
    fit = model.fit
    return Effects(fit, x, shares) if isinstance(fit, PenalizedFit) else _Plain(fit, errors, shares)


class _Plain(NamedTuple):
    """As ``Effects``, for any fit: the mean of its slopes, with the error of some of them."""

    fit: Fit
    errors: ErrorModel | None
    shares: Floats

    def move(self, high: Floats, low: Floats, gap: Floats, is_step: bool) -> Average:
        fit, errors, shares = self
        values = (fit.predict(high) - fit.predict(low)) / gap
        few = np.linspace(0, len(gap) - 1, min(len(gap), ERROR_ROWS)).astype(int)
        own, points = shares[few] / shares[few].sum() / gap[few], np.vstack([high[few], low[few]])
        variance = errors.of_sum(points, np.r_[own, -own]) if errors else np.nan
        return Average(float(shares @ values), variance, fit.error_df, float(values.var()))

    def averages(self, moves: list[Average]) -> list[Average]:
        return moves


def unknown_notes(model: Model) -> list[str]:
    """A note on the effects and coefficients that are NaN for want of a label."""
    names = _unknown(model)
    if isinstance(fit := model.fit, PenalizedFit) and fit.leader.undetermined.size:
        pairs = zip(linear_names(fit), linear_coefficients(fit).values, strict=True)
        names = [
            *names,
            *(name for name, value in pairs if np.isnan(value) and name != "Intercept"),
        ]
    if not names:
        return []
    return [
        f"The labels say nothing of {listing(dict.fromkeys(names), 5)}, so the estimate is NaN. "
        "An effect needs labels at both of the levels that it compares: label some rows there, or "
        "merge levels."
    ]
