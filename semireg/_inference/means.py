"""Adjusted means, and contrasts among them: estimands laid out along some named axes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from semireg._core.estimand import ErrorModel, Estimand
from semireg._formula import listing
from semireg._formula.shifts import level_codes
from semireg._gam.fit import PenalizedFit
from semireg._inference.averager import class_names, link_rows
from semireg._inference.averaging import (
    Averaging,
    Labeled,
    crossed,
    raw_values,
    row_budget,
    sampled_rows,
    span_of,
    usable_rows,
    written_contrasts,
)
from semireg._inference.infer import Inferred, error_model, infer
from semireg._inference.multiplicity import ADJUSTMENTS, adjusted, t_limit
from semireg._inference.unshrunk import unshrunk_errors
from semireg._model.model import Model
from semireg._utils.checks import require_alpha, require_choice
from semireg._utils.exceptions import SizeLimitError
from semireg._utils.memory import require_memory
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Floats

MOST_DISTINCT, STEPS = 12, 25  # a number with more values than the first is set to so many steps
MOST_MEANS, MOST_CONTRASTS, LARGEST_GRID = 5000, 50_000, 100_000
EFFORT = 20  # beside that for the effects, which every summary needs
METHODS = ("pairwise", "reference", "consecutive")
RATIOS = {"log": "ratio", "logit": "odds ratio"}  # what exp of a difference is, for each link
CONTRAST, CLASS = "contrast", "class"
Axes = dict[str, pd.Index]  # the last varies fastest


@dataclass(frozen=True, eq=False)
class Estimates:
    """Means, or contrasts of them. Those on the link's scale may be shown transformed back."""

    model: Model
    errors: ErrorModel
    estimand: Estimand
    axes: Axes
    compared: tuple[str, ...]  # the axes that a contrast runs across, unless it is told
    alpha: float
    scale: str  # "response", "link", or "back" from the link
    notes: tuple[str, ...]
    contrasts: tuple[str, ...] = ()  # the axes that hold contrasts
    adjust: str = "none"

    @property
    def ratio(self) -> str | None:
        """What the estimates are, if they are ratios."""
        is_ratio = self.contrasts and self.scale == "back"
        return RATIOS[self.model.sample.family.link] if is_ratio else None

    @property
    def index(self) -> pd.Index:
        index = pd.MultiIndex.from_product(list(self.axes.values()), names=list(self.axes))
        return index if len(self.axes) > 1 else index.get_level_values(0)

    def places(self, names: Iterable[str]) -> Any:
        """A row for each combination of the other axes, and a column for each of these."""
        own = [list(self.axes).index(name) for name in names]
        places = np.arange(len(self.estimand.values)).reshape(list(map(len, self.axes.values())))
        places = np.moveaxis(places, own, range(-len(own), 0))
        return places.reshape(-1, prod(places.shape[-len(own) :]))

    @cached_property
    def table(self) -> pd.DataFrame:
        found, family = infer(self.model, self.estimand, self.errors), self.model.sample.family
        limits, tests = t_limit(self.alpha, found.df), {}
        if self.contrasts:
            tests = {"statistic": found.statistic, "p_value": found.p_value}
            for own in self.places(self.contrasts) if self.adjust != "none" else ():
                own = own[~np.isnan(found.statistic[own])]
                own_tests = adjusted(self.adjust, found.statistic[own], found.df[own], self.alpha)
                tests["p_value"][own], limits[own] = own_tests
        values, errors, margins = found.estimate, found.std_error, limits * found.std_error
        ends = values[:, None] + np.outer(margins, [-1, 1])
        with np.errstate(all="ignore"):
            if self.ratio:
                values, errors, ends = np.exp(values), errors * np.exp(values), np.exp(ends)
            elif self.scale == "back":
                ends, errors = family.band(values, margins), errors * abs(family.mean_slope(values))
                values = family.mean(values)
            elif self.scale == "response" and not self.contrasts:
                ends = _in_range(values, margins, *family.limits)
        columns = Inferred(values, errors, found.df)._asdict()
        columns |= {"conf_low": ends[:, 0], "conf_high": ends[:, 1]}
        return pd.DataFrame(columns | tests, self.index)

    def contrast(self, method: Any, adjust: Any, reference: Any, across: Any) -> "Estimates":
        names = self._across(across)
        labels = [
            " ".join(f"({one})" if name in self.contrasts else label(one) for name, one in cell)
            for cell in product(*([(name, one) for one in self.axes[name]] for name in names))
        ]
        places, scale = self.places(names), self.scale
        if isinstance(method, Mapping):
            weights, titles = _given_weights(method, labels, names), list(map(str, method))
            scale = scale if np.allclose(weights.sum(axis=1), 0) or scale != "back" else "link"
        if scale == "back" and self.model.sample.family.link not in RATIOS:
            scale = "link"
        if reference is not None and not (isinstance(method, str) and method == "reference"):
            raise ValueError("`reference` names the level that method='reference' compares with.")
        if not isinstance(method, Mapping):
            pairs = _pairs(method, labels, reference, names, len(places))
            each = sparse.eye_array(len(labels), format="csr")
            weights = each[pairs[:, 0]] - each[pairs[:, 1]]
            titles = [
                f"{labels[a]} {'/' if scale == 'back' else '-'} {labels[b]}" for a, b in pairs
            ]
        is_pairwise = isinstance(method, str) and method == "pairwise" and not self.contrasts
        usual = "tukey" if is_pairwise else "none" if isinstance(method, Mapping) else "holm"
        if require_choice("adjust", adjust or usual, ADJUSTMENTS) == "tukey" and not is_pairwise:
            raise ValueError(
                "Tukey's adjustment is for all pairs of means. Otherwise use adjust='holm'."
            )
        width = sum(
            own.shape[1] for own in self.estimand.loadings.values() if not sparse.issparse(own)
        )
        require_memory(
            4 * len(places) * len(titles) * width,
            f"A table of {len(places) * len(titles):,} contrasts",
            "Use method='reference', or choose fewer levels with `at`.",
        )
        every = sparse.kron(sparse.eye_array(len(places)), weights, "csr")
        every = every @ sparse.eye_array(places.size, format="csr")[places.ravel()]
        axes = {name: own for name, own in self.axes.items() if name not in names}
        others = tuple(name for name in axes if name not in self.contrasts)
        name = _free_name(f"{':'.join(names)} {CONTRAST}" if self.contrasts else CONTRAST, axes)
        return replace(
            self,
            estimand=self.estimand.combined(every),
            axes=axes | {name: pd.Index(titles, name=name)},
            compared=tuple(one for one in others if one != CLASS and len(axes[one]) > 1),
            scale=scale,
            contrasts=(*(one for one in self.contrasts if one in axes), name),
            adjust=adjust or usual,
        )

    def _across(self, across: Any) -> list[str]:
        names = list(self.compared) if across is None else _names(across, "across")
        for name in names:
            if name not in self.axes:
                raise ValueError(
                    f"`across` names {name!r}, which is not in this table. Choose from "
                    f"{listing(list(self.axes), 12)}."
                )
        if not names:
            raise ValueError(
                "There is nothing to compare. Name a variable in adjusted_means(), and for "
                "differences of differences another as `by`."
            )
        return names


def _in_range(values: Floats, margins: Floats, least: float, most: float) -> Floats:
    """Intervals for a probability or a positive mean, made on its logit or its log."""
    sides = np.outer(margins, [-1, 1])
    plain = (values[:, None] + sides).clip(least, most)
    if least != 0:
        return plain
    mean, is_inside = values[:, None], (values > 0) & (values < most)
    ends = mean * np.exp(sides / mean)
    if most == 1:
        ends = special.expit(special.logit(mean) + sides / (mean * (1 - mean)))
    return np.where(is_inside[:, None], ends, plain)


def label(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def _free_name(name: str, taken: Mapping[str, Any]) -> str:
    return _free_name(f".{name}", taken) if name in taken else name


def _place(value: Any, labels: list[str], argument: str, names: list[str]) -> int:
    text = " ".join(map(label, value)) if isinstance(value, tuple) and names[1:] else label(value)
    if text not in labels:
        raise ValueError(
            f"{argument} names {value!r}, which is not a level of {':'.join(names)} in this table. "
            f"Choose from {listing(labels, 12)}."
        )
    return labels.index(text)


def _pairs(method: Any, labels: list[str], reference: Any, names: list[str], times: int) -> Any:
    """The places of each minuend and its subtrahend."""
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(
            f"`method` must be one of {listing(METHODS)}, or a dict of weights such as "
            f"{{'first - second': [1, -1, 0]}}; got {method!r}."
        )
    if (count := len(labels)) < 2:
        raise ValueError(
            f"{':'.join(names)} has one value here, so there is nothing to compare. Give it "
            "several in `at`, or name another variable as `across`."
        )
    if method == "consecutive":
        return np.column_stack([np.arange(1, count), np.arange(count - 1)])
    if method == "reference":
        first = 0 if reference is None else _place(reference, labels, "`reference`", names)
        return np.column_stack([np.delete(np.arange(count), first), np.full(count - 1, first)])
    if (total := times * count * (count - 1) // 2) > MOST_CONTRASTS:
        raise SizeLimitError(
            f"That is {total:,} pairs, and the most is {MOST_CONTRASTS:,}. Use "
            "method='reference', or choose fewer levels with `at`."
        )
    return np.column_stack(np.triu_indices(count, 1))


def _given_weights(given: Mapping[Any, Any], labels: list[str], names: list[str]) -> Floats:
    if not given:
        raise ValueError(f"`method` is empty. Give weights for {listing(labels, 12)}.")
    weights = np.zeros((len(given), len(labels)))
    for row, (name, own) in zip(weights, given.items(), strict=True):
        places, what = list(range(len(labels))), f"The contrast {name!r}"
        if isinstance(own, Mapping | pd.Series):
            places = [_place(level, labels, what, names) for level, _ in own.items()]
            own = [weight for _, weight in own.items()]
        try:
            values = np.asarray(own, float)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != (len(places),) or not (np.isfinite(values).all() and values.any()):
            raise ValueError(
                f"{what} needs {len(labels)} finite weights, not all zero: one for each of "
                f"{listing(labels, 12)}, or a dict by level; got {own!r}."
            )
        row[places] = values
    return weights


def _names(given: Any, argument: str) -> list[str]:
    names = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"`{argument}` must be a column's name, or a list of them; got {given!r}.")
    return list(dict.fromkeys(names))


def _values(model: Model, name: str, given: Any) -> pd.Index:
    """Those to which a variable is set. With none ``given``, its levels or steps over its range."""
    design, levels = model.frame.design, model.frame.design.levels.get(name)
    if given is None and levels:
        return pd.Index(levels, name=name, tupleize_cols=False)
    if given is None:
        numbers = Labeled.of(model).training.distinct(name)
        if len(numbers) > MOST_DISTINCT:
            numbers = np.linspace(*span_of(model, name), STEPS)
        return pd.Index(raw_values(model, name, numbers), name=name)
    is_one = not pd.api.types.is_list_like(given) or (
        isinstance(given, tuple) and given in (levels or ())
    )
    try:
        own = pd.DataFrame({name: pd.Series([given] if is_one else list(given))})
        column = design.read(own, [name], fill=False)[0][name]
        found: Any = level_codes(design, name, column.values) if levels else column.values
        is_valid = (found >= 0 if levels else np.isfinite(found)) & ~column.missing
    except (TypeError, ValueError):
        is_valid = np.zeros(1, bool)
    if not (is_valid.size and is_valid.all()):
        wanted = "dates" if design.variable_kinds[name] == "date" else "finite numbers"
        wanted = f"of {listing(levels, 12)}" if levels else wanted
        raise ValueError(f"`at` must give {name!r} one or more {wanted}; got {given!r}.")
    found = pd.unique(found)
    values = [levels[code] for code in found] if levels else raw_values(model, name, found)
    return pd.Index(values, name=name, tupleize_cols=False)


def _axes(model: Model, focal: list[str], by: list[str], at: Any) -> Axes:
    variables = model.frame.design.variables
    if not isinstance(at := {} if at is None else at, Mapping):
        raise TypeError(f"`at` must map predictors to values, as in {{'x': [1, 2]}}; got {at!r}.")
    for argument, names in (("variables", focal), ("by", by), ("at", at)):
        for name in (name for name in names if name not in variables):
            choices = f"Choose from {listing(variables, 12)}." if variables else "It has none."
            raise ValueError(
                f"`{argument}` names {name!r}, which is not a predictor of the fit. {choices}"
            )
    if both := [name for name in by if name in focal]:
        raise ValueError(f"{both[0]!r} is both compared and in `by`. Name it once.")
    names = [*by, *(name for name in at if name not in (*by, *focal)), *focal]
    axes = {name: _values(model, name, at.get(name)) for name in names}
    if (count := prod(map(len, axes.values()))) > MOST_MEANS:
        raise SizeLimitError(
            f"That is {count:,} means, and the most is {MOST_MEANS:,}. Name fewer variables, or "
            "choose some of their values with `at`."
        )
    return axes


def _over_rows(model: Model, axes: Axes, link: Floats | None) -> tuple[Averaging, list[str]]:
    usable = usable_rows(model, axes)
    most = row_budget(model, prod(map(len, axes.values())), EFFORT)
    rows, cells = sampled_rows(model, usable, most=most, of_fit=link is None)
    over = Averaging.of_rows(model, rows, cells, link=link)
    total = model.counts.labeled + model.counts.unlabeled
    notes = [f"Each mean averages the predictions for all {total:,} rows, labeled or not."]
    if not usable.all():
        notes = ["Each mean averages the predictions for the rows whose levels have labels."]
    if over.cells.sampling:
        notes.append(
            f"A weighted sample of {len(over.shifts.x):,} stands for them, within the errors."
        )
    if set(model.frame.design.group_variables) - set(axes):
        notes.append("Each row keeps its group's effects, and the errors are the population's.")
    return over, [" ".join(notes)]


def _over_grid(model: Model, axes: Axes, link: Floats | None) -> tuple[Averaging, list[str]]:
    """As in emmeans: levels count alike, numbers are at their means, and groups are typical."""
    design, labeled, fit = model.frame.design, Labeled.of(model), model.fit
    grid: dict[str, Any] = {name: own[:1] for name, own in axes.items()}
    crossing, held = [], []
    for name in (n for n in design.variables if n not in axes and n not in design.group_variables):
        if levels := design.levels.get(name):
            grid[name] = [levels[place] for place in np.flatnonzero(labeled.levels(name))]
            crossing.append(name)
        elif len(distinct := np.unique(labeled.values(name))) == 2:
            grid[name] = raw_values(model, name, distinct)
            crossing.append(name)
        else:
            grid[name] = raw_values(model, name, labeled.values(name).mean(keepdims=True))
            held.append(f"{name} = {label(grid[name][0])}")
    if (count := prod(map(len, grid.values()))) > LARGEST_GRID:
        raise SizeLimitError(
            f"The levels of {listing(crossing, 5)} make a grid of {count:,} rows, and the most is "
            f"{LARGEST_GRID:,}. Use over='rows', or hold some of them with `at`."
        )
    random = [term for term in design.model_terms if term.role == "random"]
    groups = {design.columns[term.group] for term in random if term.group is not None}
    named = {
        f"group({':'.join(own)})" for own in design.groupings if set(own) <= set(axes)
    } & groups
    typical = [t.name for t in random if t.group is None or design.columns[t.group] not in named]
    over = Averaging.of_table(model, crossed(grid), link=link, without=typical)
    name = model.sample.family.link
    how = "" if name == "identity" or link is None else f", on the {name} scale"
    notes = [f"Averaged evenly over the levels of {', '.join(crossing)}{how}."] * bool(crossing)
    notes += [
        f"Held at the labels' mean: {', '.join(held[:6])}{', and others' * (len(held) > 6)}."
    ] * bool(held)
    notes += ["Random effects are 0."] * bool(typical and isinstance(fit, PenalizedFit))
    return over, [" ".join(notes)] * bool(notes)


def adjusted_means(
    model: Model, variables: Any, by: Any, at: Any, over: str, scale: str, alpha: float
) -> Estimates:
    alpha, family = require_alpha(alpha), model.sample.family
    is_grid = require_choice("over", over, ("rows", "grid")) == "grid"
    is_link = require_choice("scale", scale, ("response", "link")) == "link"
    focal, within = _names(variables, "variables"), _names(by, "by")
    axes = _axes(model, focal, within, at)
    classes, link = class_names(model.fit, is_link), link_rows(model.fit)
    with progress_bar("Adjusted means", model.progress), single_threaded():
        if is_grid:
            rows, notes = _over_grid(model, axes, None if classes and not is_link else link)
        else:
            rows, notes = _over_rows(model, axes, link if is_link else None)
        estimand = rows.means(crossed(axes))
        unshrunk = unshrunk_errors(model, written_contrasts(rows, [*focal, *within]))
        errors = unshrunk or error_model(model)
    if is_grid and not (is_link or classes) and family.link != "identity":
        scale = "back"
    if unshrunk:
        notes.append(
            "The joint smooth's shrinkage is taken out of the differences between these means, so "
            "they tend to be larger than those of predict()."
        )
    compared = tuple(focal or within or [name for name, own in axes.items() if len(own) > 1])
    axes |= {_free_name(CLASS, axes): pd.Index(classes)} if classes else {}
    axes = axes or {"": pd.Index(["overall"])}
    return Estimates(model, errors, estimand, axes, compared, alpha, scale, tuple(notes))
