"""What each part of a penalized fit adds to its linear predictor, along its own variables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._core.estimand import Estimand
from semireg._formula import Shifts
from semireg._gam.term import INTERCEPT
from semireg._inference.averager import Cells, link_rows
from semireg._inference.averaging import (
    Averaging,
    Labeled,
    crossed,
    each_of,
    joint_terms,
    sampled_rows,
    usable_rows,
)
from semireg._inference.infer import infer
from semireg._inference.random_terms import variance_components
from semireg._model.model import Model

AVERAGED_ROWS = 40  # over which a part's other variables are averaged, at each point of its curve


class PartialEffect(NamedTuple):
    """Some terms of the model, along one or two of their variables."""

    title: str
    labels: frozenset[str]
    along: tuple[str, ...]
    is_whole: bool = True  # whether the terms have no other variable
    multiplier: str | None = None  # the number whose coefficient a smooth is
    period: float | None = None
    predictor: int = 0


def parts_of(model: Model) -> list[PartialEffect]:
    """In the formula's order. Each effect of a random term is a part that has no variables."""
    design, found = model.frame.design, list[PartialEffect]()
    written = {j: one for one in design.terms for j in range(*one.columns.indices(2**31))}
    linear: list[tuple[int, list[Any]]] = []  # columns that share variables, with their place

    def variables(*columns: int) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for j in columns for name in written[j].variables))

    def split(part: PartialEffect, own: tuple[str, ...]) -> list[PartialEffect]:
        own = tuple(sorted(own, key=lambda name: name in design.levels))
        if len(own) <= 2:
            return [part._replace(along=own)]
        return [part._replace(along=(name,), is_whole=False) for name in own]

    for term in design.model_terms:
        part = PartialEffect(term.name, frozenset([term.name]), (), predictor=term.predictor)
        if term.role == "joint":
            names = dict.fromkeys(name for one in joint_terms(model) for name in one.variables)
            found += [part._replace(title=n, along=(n,), is_whole=len(names) == 1) for n in names]
        elif term.role == "smooth":
            own, by = variables(*term.columns), variables()
            if term.by is not None and design.columns[term.by] in set(design.variables) - set(own):
                part = part._replace(multiplier=design.columns[term.by])
            elif term.by is not None:
                by = variables(term.by)
            elif term.group is not None:
                (special,) = {one for one in design.parsed.specials if term.name.endswith(one.name)}
                by = special.variables
            is_bare = design.columns[term.columns[0]] == own[0]
            part = part._replace(period=term.period if is_bare else None)
            found += split(part, tuple(dict.fromkeys([*own, *by])))
        elif term.role == "random":
            effects = variance_components(model).index
            found += [part._replace(title=name) for name in effects if name.startswith(term.name)]
        elif term.role == "linear":
            own = variables(*term.columns)
            shared = [
                one
                for one in linear
                if one[1][0].predictor == term.predictor
                and set(own) & set(variables(*(other.columns[0] for other in one[1])))
            ]
            merged = [*(other for one in shared for other in one[1]), term]
            linear = [one for one in linear if one not in shared]
            linear.append((min([len(found), *(one[0] for one in shared)]), merged))
    for place, terms in sorted(linear, key=lambda one: one[0])[::-1]:
        columns = [term.columns[0] for term in terms]
        prefix = terms[0].name.removesuffix(design.columns[columns[0]])
        title = prefix + " + ".join(dict.fromkeys(written[j].name for j in columns))
        part = PartialEffect(
            title, frozenset(t.name for t in terms), (), predictor=terms[0].predictor
        )
        found[place:place] = split(part, variables(*columns))
    return found


def part_table(
    model: Model, part: PartialEffect, values: Mapping[str, Any], alpha: float
) -> pd.DataFrame:
    """At each combination of ``values``, and for each linear predictor that shares the terms.

    It is centred over the fit's rows, unless it is the coefficient of a multiplier.
    """
    fit, labeled = model.require_penalized("separate terms"), Labeled.of(model)
    link = fit.family.shown(fit.parameters)[[part.predictor]] if part.predictor else link_rows(fit)
    every = {INTERCEPT, *(term.name for term in model.frame.design.model_terms)}
    options = {"link": link, "without": every - part.labels}
    usable, settings = usable_rows(model, ()), crossed(values)
    rows = model.sample.some_rows(1 if part.is_whole else AVERAGED_ROWS, usable)
    table = model.frame.data.iloc[np.flatnonzero(model.frame.kept)[np.tile(rows, len(settings))]]
    table = table.assign(**{name: settings[name].array.repeat(len(rows)) for name in values})
    table = table.assign(**{part.multiplier: 1.0}) if part.multiplier else table
    codes, shares = np.arange(len(settings)).repeat(len(rows)), np.full(len(table), 1 / len(rows))
    shifts = Shifts(labeled.training, table)
    found = Averaging(model, shifts, Cells(codes, shares, len(settings)), **options).averager
    estimand, count = found.mean(shifts.x), len(settings)
    if part.is_whole and not part.multiplier:
        rows, cells = sampled_rows(model, usable)
        center = Averaging.of_rows(model, rows, cells._replace(sampling=None), **options).averager
        both = Estimand.stacked([estimand, center.mean(center.x)])
        estimand = both.combined(each_of(np.c_[np.eye(count), -np.ones(count)], len(link)))
    elif not part.multiplier:
        estimand = estimand.combined(
            each_of(np.eye(count) - _shares(model, values, usable), len(link))
        )
    # Where a centred curve crosses 0 it has next to no variance, whose df would say nothing.
    has_levels = any(name in labeled.design.levels for name in values)
    return infer(model, estimand, with_df=has_levels).table(alpha)


def _shares(model: Model, values: Mapping[str, Any], usable: Any) -> Any:
    """Of the rows that lie nearest to each value of one variable."""
    ((name, own),), training = values.items(), Labeled.of(model).training
    design = training.design
    if levels := design.levels.get(name):
        counts = np.bincount(training.codes(name)[usable], minlength=len(levels))
        counts = counts[[levels.index(level) for level in own]]
    else:
        grid = design.read(crossed(values), [name], fill=False)[0][name].values
        nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, training.rows[name][usable])
        counts = np.bincount(nearest, minlength=len(grid))
    return counts / counts.sum()
