"""Slopes of the fitted surface, and their averages."""

from collections.abc import Collection, Iterator
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from semireg._core.estimand import ErrorModel, Estimand
from semireg._formula import as_frame, listing
from semireg._gam.fit import PenalizedFit
from semireg._inference.averager import class_names, link_rows
from semireg._inference.averaging import (
    Averaging,
    Effect,
    Labeled,
    joint_terms,
    row_budget,
    sampled_rows,
    usable_rows,
    written_contrasts,
)
from semireg._inference.infer import Inferred, error_model, infer
from semireg._inference.levels import read_levels
from semireg._inference.rows import spread_rows
from semireg._inference.term_estimates import coefficients
from semireg._inference.unshrunk import unshrunk_errors
from semireg._model.model import Model
from semireg._utils.checks import require_alpha
from semireg._utils.memory import blocks
from semireg._utils.runtime import progress_bar, single_threaded

MOST_LEVELS = 1000
SLOPE_FLOATS = 2**22  # the working size of the gradients for one block of rows
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
TESTED_COLUMNS = [*COLUMNS, "statistic", "p_value"]
# A summary needs the overall effects too. They are kept by variable and scale.
_overall: "WeakKeyDictionary[Model, dict[tuple[str, bool], Any]]" = WeakKeyDictionary()


def _named(model: Model, names: list[str], link: bool = False) -> list[str]:
    """A response of several classes has each effect on each class."""
    classes = class_names(model.fit, link)
    return [f"{name}: {one}" for name in names for one in classes] if classes else names


def slopes(model: Model, newdata: Any) -> pd.DataFrame:
    table, design, fit = as_frame(newdata, "newdata"), model.frame.design, model.fit
    _, kept, index = design.transform(table)
    rows = table[kept] if kept.any() else model.frame.data[model.frame.kept].head(1)
    size, width = max([1, *map(len, design.levels.values())]), len(design.columns)
    if isinstance(fit, PenalizedFit):
        width += sum(
            t.size for one in fit.linear_predictors for t in one.coefficients if not t.is_random
        )
    parts = []
    # Where a log link has carried the mean past any number, its slopes are NaN.
    with progress_bar("Slopes", model.progress), np.errstate(over="ignore", invalid="ignore"):
        errors = error_model(model)
        for at in blocks(len(rows), size * width, SLOPE_FLOATS):
            over = Averaging.of_table(model, rows.iloc[at], each=True)
            names, columns = [], [np.empty((over.cells.size, 0))]
            for one in over.effects(design.effect_variables):
                found = np.stack(infer(model, one.estimand, errors, with_df=False)[:2], axis=-1)
                found = found.reshape(len(one.names), over.cells.size, -1)
                columns += list(found)
                names += [name + end for name in _named(model, one.names) for end in ("", "_se")]
            parts.append(np.hstack(columns))
    if clashes := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(
            f"slopes() names each standard error by adding '_se', so the variable {clashes[0]!r} "
            "would appear twice. Rename that column, or use marginal_effects()."
        )
    return pd.DataFrame(spread_rows(np.vstack(parts)[: kept.sum()], kept), index, names)


def marginal_effects(model: Model, alpha: float, by: str | None = None) -> pd.DataFrame:
    return effects_table(model, alpha, by)[COLUMNS]


def effects_table(
    model: Model,
    alpha: float,
    by: str | None = None,
    variables: Collection[str] | None = None,
    link: bool = False,
) -> pd.DataFrame:
    """The average effects of these ``variables``, or of all, with their tests."""
    alpha, design = require_alpha(alpha), model.frame.design
    variables = design.effect_variables if variables is None else variables
    with progress_bar("Marginal effects", model.progress), single_threaded():
        if by is None:
            kept = _overall.setdefault(model, {}) if model.fit.has_errors else {}  # or it warns
            if lacking := [name for name in variables if (name, link) not in kept]:
                own = {one[0]: one for one in _averages(model, lacking, link)}
                kept |= {(name, link): own.get(name) for name in lacking}
            found, count = [own for name in variables if (own := kept[name, link])], 1
        else:
            levels = read_levels(model, by)
            if (count := len(levels.names)) > MOST_LEVELS:
                raise ValueError(
                    f"by={by!r} has {count:,} levels, and the most is {MOST_LEVELS:,}. Add a "
                    "coarser column to the data, as pandas.qcut makes, or use slopes()."
                )
            own = {one[0]: one for one in _averages(model, variables, link, levels.codes, count)}
            found = [own[name] for name in variables if name in own]
    index = pd.Index([name for one in found for name in _named(model, one[1], link)], name="term")
    columns = np.concatenate([np.empty((3, count, 0)), *(one[2] for one in found)], axis=2)
    if by is not None:
        index = pd.MultiIndex.from_product([levels.names, index])
        if by in design.levels or (by in design.variables and count == 2):
            columns[:, ~levels.is_labeled] = np.nan
    return Inferred(*columns.reshape(3, -1)).table(alpha, index)


def _averages(
    model: Model, variables: Collection[str], link: bool, codes: Any = None, count: int = 1
) -> Iterator[tuple[str, list[str], Any]]:
    """Each variable, the names of its effects, and what is inferred: by cell, name and class."""
    labeled, plain = Labeled.of(model), error_model(model)
    scale = link_rows(model.fit) if link else None

    def needs(name: str) -> tuple[list[str], int]:
        """Variables share their rows, unless one has very many levels or some without labels."""
        levels = labeled.design.levels.get(name, [])
        return [name] if levels and not labeled.levels(name).all() else [], row_budget(
            model, len(levels)
        )

    for (varied, most), some in groupby(variables, needs):
        usable, names = usable_rows(model, varied), list(some)
        rows, cells = sampled_rows(model, usable, codes, count, most)
        over = Averaging.of_rows(model, rows, cells, link=scale)
        whole = over
        if codes is not None:
            whole = Averaging.of_rows(model, *sampled_rows(model, usable, most=most), link=scale)
        shrunk: list[Effect] = []
        for one in over.effects(names):
            overall = one
            if whole is not over and joint_terms(model):
                overall = next(whole.effects([one.variable]))
            if free := written_contrasts(whole, [one.variable], overall.estimand):
                yield from _by_cell(model, [one], unshrunk_errors(model, free) or plain, count)
            else:
                shrunk.append(one)
        yield from _by_cell(model, shrunk, plain, count)


def _by_cell(model: Model, effects: list[Effect], errors: ErrorModel, count: int) -> Iterator[Any]:
    if not effects:
        return
    found = np.array(infer(model, Estimand.stacked([one.estimand for one in effects]), errors))
    ends = np.cumsum([len(one.estimand.values) for one in effects])
    for one, own in zip(effects, np.split(found, ends[:-1], axis=1), strict=True):
        own = own.reshape(3, len(one.names), count, -1).swapaxes(1, 2)
        yield one.variable, one.names, own.reshape(3, count, -1)


def unknown_notes(model: Model) -> list[str]:
    """Notes on the effects and coefficients that are NaN for want of a label."""
    names = list(Labeled.of(model).unknown_effects)
    if isinstance(fit := model.fit, PenalizedFit) and fit.leader.undetermined.size:
        pairs = coefficients(model)["estimate"].items()
        names += [name for name, value in pairs if np.isnan(value) and name != "Intercept"]
    gaps, remedy = (
        gap_notes(model),
        "An effect needs labels at more than one value: label other rows.",
    )
    names = [name for name in dict.fromkeys(names) if not (gaps and ":" in name)]
    if not set(names) <= set(model.frame.design.variables):
        remedy = (
            "An effect needs labels at both of the levels that it compares, and the fitted values "
            "at a level without any are a guess: label some rows there, or merge levels."
        )
    found = f"The labels say nothing of {listing(names, 5)}, so the estimate is NaN. {remedy}"
    return [*[found] * bool(names), *gaps]


def gap_notes(model: Model) -> list[str]:
    found, levels = [], model.frame.design.levels
    for names, is_empty in Labeled.of(model).gaps.items():
        cells = [
            ":".join(str(levels[name][code]) for name, code in zip(names, cell, strict=True))
            for cell in np.argwhere(is_empty)
        ]
        found.append(
            f"No label is in the cell{'s' * (len(cells) > 1)} {listing(cells, 5)} of "
            f"{':'.join(names)}, so a mean or an effect that needs one is NaN. Compare within "
            "levels with `by`, or leave the interaction out."
        )
    return found
