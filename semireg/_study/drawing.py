"""One round of drawing rows to label: before any fit, or with a fit's help.

A few labels say little about which terms matter, and a design that trusts them stops looking at the
others. So in a later round nearness is taken, in equal parts, in the standardized columns, in the
fit's own coordinates and in the fitted value. If the fit follows a graph of the rows, distance
along that graph takes the place of the columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from semireg._core.predictors import Predictors
from semireg._formula import ModelFrame, Reading, describe_rows, listing
from semireg._inference.levels import members
from semireg._model.call import Options
from semireg._model.frames import sample_of
from semireg._model.model import Model
from semireg._study import choosing
from semireg._study.design import FEWEST_UNITS, Round, divided, sums_by
from semireg._study.table import (
    Population,
    column_names,
    column_of,
    complete_levels,
    crossed,
    predictor_frame,
)
from semireg._utils.checks import require_choice, require_count
from semireg._utils.memory import require_memory
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Bools, Floats, Ints

CANDIDATES = 2000  # for prediction, whose cost is the square of these and the known labels together
KNOWN_LABELS = 2000
ORDERED = 50_000  # more units than this are thinned at random before the candidates are picked
LEAST_CHANCE = 0.2  # of its stratum's mean; rows that a sample seldom shows make intervals fail
FIRST_PHASE = 4000  # a random sample of this size, or of five for each choice, is thinned to spread


class Positions(NamedTuple):
    """Where the rows lie among the predictors. One that lacks a predictor is put in the middle."""

    x: Floats
    is_complete: Bools
    predictors: Predictors
    model: Model | None

    @classmethod
    def of_formula(cls, formula: str, data: pd.DataFrame, reading: Reading) -> Self:
        return cls.of_frame(predictor_frame(formula, data, replace(reading, groups=None)))

    @classmethod
    def of_frame(cls, frame: ModelFrame) -> Self:
        predictors = sample_of(frame, Options()).predictors
        return cls(_filled(predictors.x, frame.kept), frame.kept, predictors, None)

    @classmethod
    def of_model(cls, model: Model, data: pd.DataFrame) -> Self:
        x, kept, _ = model.frame.design.transform(data)
        return cls(_filled(x, kept), kept, model.sample.predictors, model)

    def views(self, x: Floats) -> list[Floats]:
        """List the coordinates in which rows count as near."""
        columns = choosing.standard_columns(self.predictors, x)
        if self.model is None:
            return [columns]
        fit = self.model.fit
        x = np.clip(x, *self.predictors.winsorized.box)
        coordinates = fit.coordinates(x)
        fitted = fit.predict(x).reshape(len(x), -1)
        return [coordinates if fit.follows_graph else columns, coordinates, np.nan_to_num(fitted)]

    def evenly(self, rows: Ints, most: int) -> Ints:
        """Pick places among ``rows``, evenly from the middle outward, whatever their order."""
        order = np.argsort(self.predictors.distinct(self.x[rows]).of_row, kind="stable")
        count = min(most, len(rows))
        return order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]


def _filled(x: Floats, kept: Bools) -> Floats:
    filled = np.tile(np.quantile(x, 0.5, axis=0, method="lower"), (len(kept), 1))
    filled[kept] = x
    return filled


class DrawRequest(NamedTuple):
    """What a draw asks for, as the user gave it."""

    count: Any  # a number, or one for each stratum
    goal: str
    strata: Any = None
    groups: Sequence[str] = ()
    eligible: Any = None
    size: Any = None
    cost: Any = None
    seed: int = 0


class Units(NamedTuple):
    """What can be chosen: a row that is on offer, or all such rows of a group."""

    rows: Ints  # on offer
    of_row: Ints
    first: Ints  # a row of each unit

    def members(self, units: Ints) -> tuple[Ints, Ints]:
        """List the rows of these units in turn, and the place of each one's unit among them."""
        places = np.full(len(self.first), -1)
        places[units] = np.arange(len(units))
        places = places[self.of_row]
        chosen = np.flatnonzero(places >= 0)
        chosen = chosen[np.argsort(places[chosen], kind="stable")]
        return self.rows[chosen], places[chosen]

    def views(self, units: Ints, space: Positions) -> list[Floats]:
        """Average the coordinates over each of these units."""
        rows, places = self.members(units)
        sizes = np.bincount(places)[:, None]
        return [sums_by(places, view) / sizes for view in space.views(space.x[rows])]


def draw_round(
    population: Population, space: Positions, is_labeled: Bools, is_taken: Bools, order: DrawRequest
) -> tuple[Round, Floats]:
    """Draw rows that are not taken. Also give each one's probability, or else its gain."""
    data, counts = population
    goal = require_choice("goal", order.goal, ("estimate", "predict"))
    is_eligible = _eligible(data, order.eligible) & (space.is_complete | (goal == "estimate"))
    strata_names = column_names(order.strata, "strata")
    strata = np.full(len(data), -1)
    strata[is_eligible], levels = complete_levels(data[is_eligible], strata_names, "strata")
    groups = complete_levels(data, order.groups, "groups")[0] if order.groups else None
    unit_codes = np.arange(len(data)) if groups is None else groups
    _require_nested(unit_codes[is_eligible], strata[is_eligible], order.groups, strata_names)

    rows = np.flatnonzero(is_eligible & ~is_taken)
    _, first, of_row = np.unique(unit_codes[rows], return_index=True, return_inverse=True)
    units = Units(rows, of_row, rows[first])
    costs = _unit_totals(data, order.cost, "cost", unit_codes, is_eligible)
    sizes = _unit_totals(data, order.size, "size", unit_codes, is_eligible)
    if goal == "predict" and order.size is not None:
        raise ValueError("`size` sets the chances of a random draw, so it needs goal='estimate'.")
    # For a given cost, a total's variance is least if chances follow size over the root of cost.
    appeal = counts * sizes / np.sqrt(costs)
    quotas = _quotas(order, levels, strata[units.first], appeal[units.first])

    # A later round with the same seed must not repeat the draws of an earlier one.
    rng = np.random.default_rng([require_count("seed", order.seed, 0), is_taken.sum(), *b"labels"])
    chances = np.zeros(len(data))
    with single_threaded():
        if goal == "predict":
            chosen, gains = _for_prediction(units, space, strata, quotas, costs, is_labeled, rng)
        else:
            chances = _chances(units, strata, quotas, appeal)
            chosen = _for_estimation(units, space, strata, quotas, chances, rng)
    drawn, places = units.members(chosen)
    chances /= counts
    probabilities = chances[drawn] if goal == "estimate" else np.full(len(drawn), np.nan)
    stratified_by = ", ".join(strata_names) or None
    record = Round(drawn, probabilities, chances, strata, groups, stratified_by)
    return record, probabilities if goal == "estimate" else gains[places]


def _require_nested(units: Ints, strata: Ints, groups: Sequence[str], names: list[str]) -> None:
    if groups and len(np.unique(crossed(units, strata))) > len(np.unique(units)):
        raise ValueError(
            f"Some groups of {listing(groups)} span several levels of {listing(names)}. Whole "
            "groups are chosen, so each must lie in one stratum. If their names restart in each "
            f"stratum, give groups={[*names, *groups]}."
        )


def _per_row(data: pd.DataFrame, given: Any, argument: str) -> pd.Series:
    """Read a column's name, a Series on the table's index, or a value for each row."""
    if isinstance(given, str):
        return column_of(data, given, argument)
    if isinstance(given, pd.Series) and not given.index.equals(data.index):
        if given.index.is_unique and data.index.isin(given.index).all():
            return given.reindex(data.index)
    elif np.shape(given) == (len(data),) and not hasattr(given, "dask"):
        return pd.Series(given if isinstance(given, pd.Series) else np.asarray(given), data.index)
    raise ValueError(
        f"`{argument}` must be a column's name, or a Series on the table's index with a value for "
        f"each of its {len(data):,} rows. For a Dask table, name a column."
    )


def _eligible(data: pd.DataFrame, given: Any) -> Bools:
    if given is None:
        return np.ones(len(data), bool)
    column = _per_row(data, given, "eligible")
    bad = ~column.isin([True, False]).to_numpy()
    if bad.any():
        raise ValueError(
            f"`eligible` must be True or False, but is {column[bad].tolist()[0]!r} in "
            f"{describe_rows(data.index, bad)}. Give a comparison, such as data.region == 'North'."
        )
    return column.to_numpy(bool)


def _unit_totals(
    data: pd.DataFrame, given: Any, argument: str, units: Ints, is_eligible: Bools
) -> Floats:
    """Give each row its unit's total of a size or a cost, or 1 if there is none.

    Every row needs some chance. So a gap counts as the median, and 0 as the least other value.
    """
    if given is None:
        return np.ones(len(data))
    column = _per_row(data, given, argument)
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    bad = is_eligible & column.notna().to_numpy() & ~(np.isfinite(values) & (values >= 0))
    positive = values[is_eligible & (values > 0)]
    if bad.any() or not len(positive):
        bad = bad if bad.any() else is_eligible
        raise ValueError(
            f"`{argument}` must be a number above 0, but is {column[bad].tolist()[:1]} in "
            f"{describe_rows(data.index, bad)}."
        )
    values = np.where(np.isnan(values), np.median(positive), np.maximum(values, positive.min()))
    return np.where(is_eligible, np.bincount(units, np.where(is_eligible, values, 0))[units], 1)


def _quotas(order: DrawRequest, levels: pd.Index, strata: Ints, appeal: Floats) -> Ints:
    """Find how many units each stratum gives."""
    offered = np.bincount(strata, minlength=len(levels))
    what = "groups with unlabeled rows" if order.groups else "unlabeled rows"
    if isinstance(order.count, Mapping | pd.Series):
        return _given_quotas(order, levels, offered, what)
    count = require_count("k", order.count)
    if count > len(strata):
        raise ValueError(f"`k` is {count}, but there are only {len(strata)} {what} to offer.")
    least = int(count >= np.count_nonzero(offered))
    if order.goal == "estimate" and order.strata is not None:
        least = FEWEST_UNITS
        needed = np.minimum(offered, least).sum()
        if count < needed:
            raise ValueError(
                f"`k` is {count}, but a standard error needs two in each level of "
                f"{order.strata!r}, or {needed} in all. Raise `k`, or merge strata."
            )
    sizes = np.bincount(strata, appeal, len(levels)).astype(float)
    return choosing.allocate(count, sizes, offered, least)


def _given_quotas(order: DrawRequest, levels: pd.Index, offered: Ints, what: str) -> Ints:
    if order.strata is None:
        raise ValueError("A count for each stratum needs `strata`, the column that holds them.")
    places = {level: place for place, level in enumerate(levels)}
    quotas = np.zeros(len(levels), int)
    for level, count in order.count.items():
        if level not in places:
            raise ValueError(
                f"`k` names {level!r}, which is no eligible level of {order.strata!r}. Those are "
                f"{listing(levels, 12)}."
            )
        quotas[places[level]] = require_count(f"k[{level!r}]", count, 0)
        if count > offered[places[level]]:
            raise ValueError(
                f"`k` is {count} for {level!r}, but it has only {offered[places[level]]} {what} "
                "to offer."
            )
    if not quotas.any():
        raise ValueError("`k` asks for no rows. Give some stratum a count above 0.")
    return quotas


def _chances(units: Units, strata: Ints, quotas: Ints, appeal: Floats) -> Floats:
    """Find every row's chance. One that is taken has the chance that it would have had."""
    rates = np.zeros(len(quotas) + 1)  # the last is for the rows that are not eligible
    floors = np.zeros(len(quotas) + 1)
    for stratum, members_of in enumerate(members(strata[units.first], len(quotas))):
        sizes = appeal[units.first[members_of]]
        if quotas[stratum]:
            is_uncertain = choosing.proportional(sizes, quotas[stratum]) < 1
            floors[stratum] = LEAST_CHANCE * divided(sizes @ is_uncertain, is_uncertain.sum())
            sizes = np.maximum(sizes, floors[stratum])
            rates[stratum] = np.max(choosing.proportional(sizes, quotas[stratum]) / sizes)
    chances = rates[strata] * np.maximum(appeal, floors[strata])
    return np.where(chances > 1 - choosing.DECIDED, 1, chances)


def _for_estimation(
    units: Units,
    space: Positions,
    strata: Ints,
    quotas: Ints,
    chances: Floats,
    rng: np.random.Generator,
) -> Ints:
    """Draw a spread sample of each stratum. A long one is first thinned at random."""
    phase, left = [], []
    for offered, quota in zip(members(strata[units.first], len(quotas)), quotas, strict=True):
        if quota:
            wanted = chances[units.first[offered]]
            size = min(len(offered), max(5 * quota, FIRST_PHASE * quota // quotas.sum()))
            thinning = choosing.proportional(wanted, size)
            kept = choosing.systematic(thinning, rng)
            phase.append(offered[kept])
            left.append(np.minimum(divided(wanted, thinning)[kept], 1))
    points = choosing.side_by_side(*units.views(np.concatenate(phase), space))
    parts = np.split(points, np.cumsum([len(part) for part in phase])[:-1])
    chosen = [
        offered[choosing.local_pivotal(part, wanted, rng)]
        for offered, part, wanted in zip(phase, parts, left, strict=True)
    ]
    return rng.permutation(np.concatenate(chosen))


def _for_prediction(
    units: Units,
    space: Positions,
    strata: Ints,
    quotas: Ints,
    costs: Floats,
    is_labeled: Bools,
    rng: np.random.Generator,
) -> tuple[Ints, Floats]:
    """Choose, one at a time, the unit whose label would most reduce the others' variance."""
    parts = []
    for offered, quota in zip(members(strata[units.first], len(quotas)), quotas, strict=True):
        most = max(2 * quota, round(CANDIDATES * len(offered) / len(units.first)), 1)
        if len(offered) > max(ORDERED, most):
            offered = rng.choice(offered, max(ORDERED, most), replace=False)
        if len(offered):
            parts.append(offered[space.evenly(units.first[offered], most)])
    candidates = np.concatenate(parts)
    views = units.views(candidates, space)

    known = np.flatnonzero(is_labeled & space.is_complete)
    labels = space.x[known[space.evenly(known, KNOWN_LABELS)] if len(known) else known]
    precisions = np.ones(len(labels))
    if space.model is not None:
        sample = space.model.sample
        some = sample.some_labels(KNOWN_LABELS)
        labels = sample.x[sample.labeled[some]]
        precisions = sample.weights[some]
    require_memory(
        7 * (len(labels) + len(candidates)) ** 2,
        f"Choosing {quotas.sum():,} rows",
        "Use a smaller `k`, or goal='estimate'.",
    )
    if len(labels):
        views = [np.vstack(pair) for pair in zip(space.views(labels), views, strict=True)]
    if space.model is None:
        covariance = choosing.prior_covariance(views[0])
    else:
        covariance = choosing.later_covariance(choosing.side_by_side(*views), len(labels))
    first = units.first[candidates]
    chosen, gains = choosing.reduce_variance(
        covariance, precisions, strata[first], quotas, costs[first]
    )
    return candidates[chosen], gains
