"""The effects of the variables: their slopes at each row, their average slopes and their trends."""

from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._core.estimand import ErrorModel, Estimand
from semireg._formula import as_frame, listing
from semireg._inference.averager import Cells, class_names, link_contrasts
from semireg._inference.by_row import spread_rows
from semireg._inference.changes import Change, changes, only_steps, trend
from semireg._inference.grid import Grid, across, against_first
from semireg._inference.imputed import by_draw, mixture_sd
from semireg._inference.infer import Inferred, error_model, infer
from semireg._inference.levels import read_levels
from semireg._inference.row_sample import row_budget, row_masses, sampled_rows, usable_rows
from semireg._inference.rows import known_rows
from semireg._inference.term_estimates import coefficients
from semireg._inference.unshrunk import unshrunk_errors, written_contrasts
from semireg._model.model import Model
from semireg._utils.checks import require_alpha, require_choice
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.memory import blocks
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Bools, Floats, Ints

MOST_CELLS = 1000  # levels of ``by``
SLOPE_FLOATS = 2**22  # the working size of the gradients for one block of rows
RANKING_ROWS = 200
KINDS = ("slope", "trend")
COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]
TESTED_COLUMNS = [*COLUMNS, "statistic", "p_value"]
RATIO_LINKS = ("log", "logit", "cloglog")


class Effects(NamedTuple):
    """The effects of one variable: for each name in turn, a value for each cell and class."""

    names: list[str]
    estimand: Estimand
    is_infinite: bool = False  # whether its slope is, at some rows


class InferredEffects(NamedTuple):
    names: list[str]
    numbers: Floats  # the three parts of an `Inferred`, by cells, by names and classes
    is_infinite: bool


def effects_of(grid: Grid, name: str) -> Effects | None:
    """Compare a factor's levels with its first, or take a number's slope and any steps."""
    variable = grid.model.variables[name]
    count = len(variable.levels)
    if count > 1:
        means = grid.means({name: np.arange(count)}, holds_slopes=True)
        names = [f"{name}[T.{level}]" for level in variable.levels[1:]]
        return Effects(names, across(against_first(count), means))
    if variable.is_factor:
        return None
    return _averages(grid, name, list(changes(grid, variable)))


def _averages(grid: Grid, name: str, moves: list[Change]) -> Effects | None:
    """Average some changes in a number. They are NaN if all its labels are at one value."""
    is_constant = not np.ptp(grid.model.variables[name].at_labels)
    estimands = []
    for move in moves:
        is_infinite = np.isin(np.arange(grid.cells.size), grid.cells.codes[move.infinite])
        estimand = grid.averager.change(move.high, move.low, move.gap, move.is_slope, move.cells)
        estimands.append(grid.checked(estimand, is_constant | is_infinite))
    if not moves:
        return None
    names = [move.name for move in moves]
    return Effects(names, Estimand.stacked(estimands), any(m.infinite.size for m in moves))


def _warn_of_infinite_slope(name: str) -> None:
    warn(
        f"The slope in {name} is NaN, because a transform of it has an infinite slope at some "
        "rows, as a root has at 0. marginal_effects(kind='trend') needs no derivative."
    )


class AverageEffects:
    """Average effects over the ``usable`` rows: over all, or within the cells of some ``codes``."""

    def __init__(
        self,
        model: Model,
        usable: Bools,
        link: bool,
        most_rows: int | None = None,
        codes: Ints | None = None,
        count: int = 1,
    ) -> None:
        self._model = model
        self._whole = model, usable, link, most_rows
        self._masses = row_masses(model) * usable
        self._codes = codes
        rows, cells = sampled_rows(model, usable, codes, count, most_rows)
        contrasts = link_contrasts(model.fit) if link else None
        self.grid = Grid.of_rows(model, rows, cells, link=contrasts)

    @cached_property
    def _overall(self) -> "AverageEffects":
        return self if self._codes is None else AverageEffects(*self._whole)

    def of(self, name: str, kind: str) -> Effects | None:
        """Make a variable's effects. Only a number with more than two values has a trend.

        The ``kind`` "finite" is the slope, or the trend if the slope is infinite.
        """
        variable = self._model.variables[name]
        if kind != "trend" or not variable.is_continuous:
            effects = effects_of(self.grid, name)
            if kind == "slope" or not (effects and effects.is_infinite):
                return effects
        return _averages(self.grid, name, [trend(self.grid, variable, self._masses, self._codes)])

    def unshrunk_errors(self, name: str, kind: str, effects: Effects) -> ErrorModel | None:
        """Find the errors with the variable's overall effects unshrunk, if they are shrunk."""
        if not any(name in term.variables for term in self._model.joint_terms):
            return None
        overall = effects if self._codes is None else self._overall.of(name, kind)
        assert overall
        contrasts = written_contrasts(self._overall.grid, [name], overall.estimand)
        return unshrunk_errors(self._model, contrasts)


def _class_wise(model: Model, names: list[str], link: bool = False) -> list[str]:
    """Name each effect on each class, if the response has several."""
    classes = class_names(model.fit, link)
    return [f"{name}: {level}" for name in names for level in classes] if classes else names


def slopes(model: Model, newdata: Any) -> pd.DataFrame:
    """Compute each variable's effects at each row, with their standard errors."""
    design = model.frame.design
    table = as_frame(newdata, "newdata")
    _, kept, index = known_rows(model, table)
    table = table[kept] if kept.any() else model.table_of(np.arange(1))
    most_levels = max([1, *map(len, design.levels.values())])
    parts = []
    infinite = set()
    # Where a log link has carried the mean past any number, its slopes are NaN.
    with progress_bar("Slopes", model.progress), np.errstate(over="ignore", invalid="ignore"):
        errors = error_model(model)
        by_points = errors.takes_points
        floats = most_levels * _gradient_size(model, by_points)
        for at in blocks(len(table), floats, SLOPE_FLOATS):
            count = at.stop - at.start
            grid = Grid(model, table.iloc[at], Cells.each(count), by_points=by_points)
            names = []
            columns = [np.empty((count, 0))]
            for name in design.effect_variables:
                effects = effects_of(grid, name)
                if not effects:
                    continue
                if effects.is_infinite:
                    infinite.add(name)
                pairs = np.stack(infer(model, effects.estimand, errors, with_df=False)[:2], axis=-1)
                columns += list(pairs.reshape(len(effects.names), count, -1))
                names += [n + end for n in _class_wise(model, effects.names) for end in ("", "_se")]
            parts.append(np.hstack(columns))
    for name in sorted(infinite):
        _warn_of_infinite_slope(name)
    header = pd.Index(names)
    if header.has_duplicates:
        raise ValueError(
            "slopes() names each standard error by adding '_se', so the variable "
            f"{header[header.duplicated()][0]!r} would appear twice. Rename that column, or use "
            "marginal_effects()."
        )
    values = spread_rows(np.vstack(parts)[: kept.sum()], kept)
    for rows, completed in design.completions(newdata):
        drawn = slopes(model, completed).to_numpy()
        values[rows, ::2] = by_draw(drawn[:, ::2]).mean(axis=-1)
        values[rows, 1::2] = mixture_sd(drawn[:, ::2], drawn[:, 1::2])
    return pd.DataFrame(values, index, header)


def _gradient_size(model: Model, by_points: bool) -> int:
    """Count the floats in the gradient of one effect at one row, for all of any classes."""
    predictors = model.fit.linear_predictors
    terms = (term for predictor in predictors for term in predictor.coefficients)
    width = len(predictors) if by_points else sum(t.size for t in terms if not t.is_random)
    return len(model.frame.design.columns) + width * max(len(model.fit.family.classes), 1)


def marginal_effects(
    model: Model, alpha: float, by: str | None, kind: str, terms: Any
) -> pd.DataFrame:
    kind = require_choice("kind", kind, KINDS)
    return effects_table(model, alpha, by, _chosen_variables(model, terms), kind=kind)[COLUMNS]


def _chosen_variables(model: Model, terms: Any) -> list[str] | None:
    if terms is None:
        return None
    design = model.frame.design
    names = list(terms) if pd.api.types.is_list_like(terms) else [terms]
    if not (names and all(isinstance(name, str) for name in names)):
        raise TypeError(f"`terms` must be a column's name, or a list of them; got {terms!r}.")
    for name in names:
        if name not in design.effect_variables:
            raise ValueError(
                f"`terms` names {name!r}, which is no predictor with an effect. Choose from "
                f"{listing(design.effect_variables, 12)}."
            )
    return list(dict.fromkeys(names))


def effects_table(
    model: Model,
    alpha: float,
    by: str | None = None,
    variables: Collection[str] | None = None,
    link: bool = False,
    kind: str = "slope",
) -> pd.DataFrame:
    """Tabulate the average effects of these ``variables``, or of all, with their tests.

    ``kind`` is "slope" or "trend". A summary shows "plain": the trend of each variable in a plain
    term, and the average slope of any other unless that is infinite.
    """
    alpha = require_alpha(alpha)
    design = model.frame.design
    variables = design.effect_variables if variables is None else variables
    kinds = dict.fromkeys(variables, kind)
    if kind == "plain":
        plain = {name for term in model.joint_terms for name in term.variables}
        kinds = {name: "trend" if name in plain else "finite" for name in variables}
    levels = None if by is None else read_levels(model, by)
    count = len(levels.names) if levels else 1
    if count > MOST_CELLS:
        raise ValueError(
            f"by={by!r} has {count:,} levels, and the most is {MOST_CELLS:,}. Add a "
            "coarser column to the data, as pandas.qcut makes, or use slopes()."
        )
    with progress_bar("Marginal effects", model.progress), single_threaded():
        if levels:
            inferred = dict(_inferred(model, kinds, link, levels.codes, count))
        else:
            inferred = _overall(model, kinds, link)
    for name in inferred:
        if inferred[name].is_infinite:
            _warn_of_infinite_slope(name)
    effects = [inferred[name] for name in variables if name in inferred]
    names = [name for effect in effects for name in _class_wise(model, effect.names, link)]
    index = pd.Index(names, name="term")
    numbers = np.concatenate([np.empty((3, count, 0)), *(e.numbers for e in effects)], axis=2)
    if levels:
        index = pd.MultiIndex.from_product([levels.names, index])
        if by in design.levels or (by in design.variables and count == 2):
            numbers[:, ~levels.is_labeled] = np.nan
    return Inferred(*numbers.reshape(3, -1)).table(alpha, index)


def _overall(model: Model, kinds: dict[str, str], link: bool) -> dict[str, InferredEffects]:
    """Infer the overall effects. The model keeps them, since summaries and plots ask again."""
    known: dict[tuple[str, str], InferredEffects] = {}
    if model.fit.has_errors:  # or else each call must warn
        known = model.kept.setdefault((_overall, link), known)
    lacking = {name: kind for name, kind in kinds.items() if (name, kind) not in known}
    if lacking:
        known |= {(name, kinds[name]): value for name, value in _inferred(model, lacking, link)}
    return {name: known[name, kind] for name, kind in kinds.items() if (name, kind) in known}


def _inferred(
    model: Model, kinds: dict[str, str], link: bool, codes: Ints | None = None, count: int = 1
) -> Iterator[tuple[str, InferredEffects]]:
    errors = error_model(model)

    def rows_needed(name: str) -> tuple[list[str], int]:
        """Variables share their rows, unless one has very many levels or some without labels."""
        variable = model.variables[name]
        lacks_labels = variable.is_factor and not variable.has_label.all()
        return [name] if lacks_labels else [], row_budget(model, len(variable.levels))

    for (varied, most_rows), names in groupby(kinds, rows_needed):
        averages = AverageEffects(model, usable_rows(model, varied), link, most_rows, codes, count)
        together = {}  # those that share the fit's own errors
        for name in names:
            effects = averages.of(name, kinds[name])
            if not effects:
                continue
            unshrunk = averages.unshrunk_errors(name, kinds[name], effects)
            if unshrunk:
                yield from _by_cell(model, {name: effects}, unshrunk, count)
            else:
                together[name] = effects
        if together:
            yield from _by_cell(model, together, errors, count)


def _by_cell(
    model: Model, variables: dict[str, Effects], errors: ErrorModel, count: int
) -> Iterator[tuple[str, InferredEffects]]:
    estimands = [effects.estimand for effects in variables.values()]
    numbers = np.array(infer(model, Estimand.stacked(estimands), errors))
    ends = np.cumsum([len(estimand.values) for estimand in estimands])
    for name, part in zip(variables, np.split(numbers, ends[:-1], axis=1), strict=True):
        names, _, is_infinite = variables[name]
        by_cell = part.reshape(3, len(names), count, -1).swapaxes(1, 2)
        yield name, InferredEffects(names, by_cell.reshape(3, count, -1), is_infinite)


# Which effects are the largest


def usual_changes(model: Model, effects: pd.Index) -> pd.Series:
    """Give for each effect one SD of its variable, or the whole step of a level or a 0/1 column."""
    design = model.frame.design
    sizes = {}
    for name in design.effect_variables:
        variable = model.variables[name]
        if not (variable.is_factor or (variable.is_continuous and only_steps(model, name))):
            values = variable.values
            sizes[name] = values.std(ddof=1) if variable.is_continuous else np.ptp(values)
    variables = [name if name in sizes else name.rpartition(": ")[0] for name in effects]
    return pd.Series([sizes.get(name, 1.0) for name in variables], effects, float)


def largest(model: Model, effects: pd.DataFrame, count: int) -> pd.DataFrame:
    """Keep the rows of a table of effects that move the fit most over a usual change."""
    sizes = (effects["estimate"] * usual_changes(model, effects.index)).abs().fillna(0)
    return effects.iloc[np.sort(np.argsort(-sizes.to_numpy(), kind="stable")[:count])]


def strongest_variables(model: Model, among: Collection[str], count: int) -> list[str]:
    """Choose the variables with the steepest mean slopes, per SD or per step of a 0/1 column.

    One pass gives every slope, whereas each variable's average effect takes its own.
    """
    fit = model.fit
    x = model.sample.x[model.sample.some_rows(RANKING_ROWS)]
    if fit.family.classes:
        predictors = fit.linear_predictors[: fit.family.label_df]
        steepness = np.linalg.norm([p.slopes(x).mean(axis=0) for p in predictors], axis=0)
    else:
        steepness = np.abs(np.asarray(fit.evaluate(x, slopes=True).slopes).mean(axis=0))
    of_column = steepness * np.where(np.isin(x, (0, 1)).all(axis=0), 1, x.std(axis=0))
    sizes = dict.fromkeys(among, 0.0)
    for term in model.frame.design.terms:
        for name in sizes.keys() & term.variables:
            sizes[name] = max(sizes[name], of_column[term.columns].max(initial=0))
    chosen = set(sorted(sizes, key=lambda name: -sizes[name])[:count])
    return [name for name in among if name in chosen]


# Why some are NaN


def unknown_notes(model: Model) -> list[str]:
    """Explain the effects and coefficients that are NaN for want of a label."""
    names = []
    for name in model.frame.design.effect_variables:
        variable = model.variables[name]
        if variable.is_factor:
            is_unknown = ~(variable.has_label[0] & variable.has_label[1:])
            names += [f"{name}[T.{variable.levels[k + 1]}]" for k in np.flatnonzero(is_unknown)]
        elif len(variable.distinct) > 1 and not np.ptp(variable.at_labels):
            names.append(name)
    if model.fit.terms and model.require_penalized("coefficients").heaviest.undetermined.size:
        estimates = coefficients(model)["estimate"].drop("Intercept", errors="ignore")
        names += list(estimates.index[estimates.isna()])
    gaps = gap_notes(model)
    names = [name for name in dict.fromkeys(names) if not (gaps and ":" in name)]
    if not names:
        return gaps
    remedy = "An effect needs labels at more than one value: label other rows."
    if not set(names) <= set(model.variables):
        remedy = (
            "An effect needs labels at both of the levels that it compares: label some rows "
            "there, or merge levels."
        )
    note = f"The labels say nothing of {listing(names, 5)}, so the estimate is NaN. {remedy}"
    return [note, *gaps]


def gap_notes(model: Model) -> list[str]:
    """Name the cells of each written interaction that have no label."""
    levels = model.frame.design.levels
    notes = []
    for names, is_empty in model.variables.empty_cells.items():
        cells = [
            ":".join(str(levels[name][code]) for name, code in zip(names, cell, strict=True))
            for cell in np.argwhere(is_empty)
        ]
        notes.append(
            f"No label is in the {'cells' if len(cells) > 1 else 'cell'} {listing(cells, 5)} of "
            f"{':'.join(names)}, so a mean or an effect that needs one is NaN. Compare within "
            "levels with `by`, or leave the interaction out."
        )
    return notes


# Effects as ratios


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
