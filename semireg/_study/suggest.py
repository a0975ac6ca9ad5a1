"""Which rows to label: before any fit, or in a later round.

A few labels say little about which terms matter, and a design that trusts them stops looking at the
others. So in a later round nearness is taken, in equal parts, in the standardized columns, in the
fit's own coordinates and in the fitted value. If the fit follows a graph of the rows, distance
along that graph takes the place of the columns.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula import describe_rows
from semireg._gam.fit import PenalizedFit
from semireg._geometry.noise import NoiseProfile
from semireg._inference.levels import members
from semireg._model.model import Model
from semireg._study import choosing
from semireg._study.design import DRAWN_GROUPS, GAIN, PROBABILITY
from semireg._study.pool import Pool, Wanted, fit_pool, formula_pool
from semireg._study.sampling import sums_by
from semireg._study.table import column_of, twin_levels
from semireg._utils.checks import require_choice, require_count
from semireg._utils.exceptions import warn
from semireg._utils.memory import require_memory
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Floats, Ints

CANDIDATES, KNOWN_LABELS = 2000, 2000  # for prediction, whose cost is the square of their sum
FIRST_PHASE = 4000  # a random sample of this size, or of five for each choice, is thinned to spread
ORDERED = 50_000  # more units than this are thinned at random before the candidates are picked
PROFILED_LABELS = 500


def suggest_labels(
    formula: str,
    data: Any,
    k: int = 10,
    *,
    goal: str = "predict",
    strata: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Choose ``k`` rows to label. No label is needed, and rows that have one are not offered.

    Once there is a fit, `Result.suggest_labels` chooses further rows with its help.

    Parameters
    ----------
    formula : str
        As for `llsr`. The response may be left out, as in ``"~ a + b"``, or use a column that
        the table does not have yet.
    data : DataFrame
        Of a Dask table, the choice is among a random 20,000 rows or so.
    k : int
        How many rows, or with `groups` how many groups.
    goal : {"predict", "estimate"}
        "predict" takes, one at a time, the row whose label would most reduce the variance of a
        smooth random function at 2,000 rows spread through the table. These are no random sample.
        "estimate" draws a random sample that is spread evenly through the predictors, by the local
        pivotal method, for `Result.estimate_mean` and its kin.
    strata : str, optional
        A column. Its levels share the ``k`` in proportion to their sizes, but each has at least
        two for "estimate", and for "predict" one if ``k`` allows.
    groups : str, optional
        A column. Whole groups are chosen, each by the mean of its rows. Give the fit the same
        ``groups``.
    missing : {"drop", "impute", "raise"}
        As for `llsr`. A row that is dropped for want of a predictor is never chosen.
    seed : int
        Of the random draw.
    progress : bool, optional
        Whether to show a progress bar. By default a long job shows one in a terminal or notebook.

    Returns
    -------
    DataFrame
        The chosen rows, on the caller's index. For "predict" they come best first, and the column
        ``.gain`` is the share of the variance that each removes: a ranking, not a forecast. For
        "estimate" they come in random order, and ``.probability`` is each one's chance of being
        drawn. Pass that column to the estimates as ``probability``.

    Examples
    --------
    >>> from semireg import datasets, suggest_labels
    >>> cars = datasets.load_auto_mpg().drop(columns="mpg")
    >>> rows = suggest_labels("~ weight + model_year + origin", cars, 49, goal="estimate")
    >>> len(rows), rows[".probability"].unique().tolist()
    (49, [0.125])
    """
    request = read_request(k, goal, strata, groups, seed)
    with progress_bar("Choosing rows", progress), single_threaded():
        return _choose(formula_pool(formula, data, request, missing), request, None)


def suggest_more(model: Model, lazy: Any, request: Wanted) -> pd.DataFrame:
    with progress_bar("Choosing rows", model.progress), single_threaded():
        return _choose(fit_pool(model, lazy, request), request, model)


def read_request(k: int, goal: str, strata: str | None, groups: str | None, seed: int) -> Wanted:
    goal = require_choice("goal", goal, ("predict", "estimate"))
    return Wanted(require_count("k", k), goal, strata, groups, require_count("seed", seed, 0))


class Units(NamedTuple):
    """What can be chosen: an unlabeled row, or the unlabeled rows of a group."""

    pool: Pool
    rows: Ints  # the unlabeled rows of the pool
    of_row: Ints
    first: Ints  # a row of each unit
    strata: Ints

    def members(self, units: Ints) -> tuple[Ints, Ints]:
        """The rows of these units in turn, and the place of each one's unit among them."""
        place = np.full(len(self.first), -1)
        place[units] = np.arange(len(units))
        own = np.flatnonzero((place := place[self.of_row]) >= 0)
        own = own[np.argsort(place[own], kind="stable")]
        return self.rows[own], place[own]

    def means(self, units: Ints, work: Any) -> list[Floats]:
        """Each of the views that ``work`` takes of the design's rows, averaged in each unit."""
        rows, place = self.members(units)
        return [sums_by(place, v) / np.bincount(place)[:, None] for v in work(self.pool.x[rows])]


def _codes(pool: Pool, rows: Ints, name: str, argument: str) -> Ints:
    column = column_of(pool.data, name, argument).iloc[pool.kept[rows]]
    if ((codes := pd.factorize(column, sort=True)[0]) < 0).any():
        raise ValueError(
            f"`{argument}`: {name!r} is missing in {describe_rows(column.index, codes < 0)}. Give "
            "those rows a level of their own."
        )
    return np.asarray(codes)


def _units(pool: Pool, request: Wanted) -> Units:
    rows = np.flatnonzero(~pool.is_labeled)
    of_row = first = np.arange(len(rows))
    strata = np.zeros(len(rows), int)
    if request.groups is not None:
        of_row = _codes(pool, rows, request.groups, "groups")
        first = np.unique(of_row, return_index=True)[1]
    if request.strata is not None:
        strata = _codes(pool, rows, request.strata, "strata")
    if (strata != strata[first][of_row]).any():
        raise ValueError(
            f"Some groups of {request.groups!r} span several levels of {request.strata!r}. Whole "
            "groups are chosen, so each must lie in one stratum."
        )
    if request.k > len(first):
        what = "unlabeled rows" if request.groups is None else "groups with unlabeled rows"
        raise ValueError(f"`k` is {request.k}, but there are only {len(first)} {what} to offer.")
    return Units(pool, rows, of_row, rows[first], strata[first])


def _choose(pool: Pool, request: Wanted, model: Model | None) -> pd.DataFrame:
    units, count = _units(pool, request), request.k
    for note in twin_levels(pool.data, pool.design, request.strata, request.groups):
        warn(note)
    have = np.bincount(units.strata)
    sizes = sums_by(units.strata, 1 / pool.chances[units.first, None])[:, 0]
    # A later round with the same seed must not repeat the draws of an earlier one.
    rng = np.random.default_rng([request.seed, int(pool.is_labeled.sum()), *b"labels"])
    if request.goal == "predict":
        quotas = choosing.allocate(count, sizes, have, int(count >= len(have)))
        name, (chosen, values) = GAIN, _for_prediction(units, quotas, model, rng)
    else:
        least = 1 if request.strata is None else 2
        if count < (needed := np.minimum(have, least).sum()):
            raise ValueError(
                f"`k` is {count}, but a standard error needs two in each level of "
                f"{request.strata!r}, or {needed} in all. Raise `k`, or merge strata."
            )
        if len(pool.kept) < len(pool.data):
            warn(
                f"{1 - len(pool.kept) / len(pool.data):.1%} of the rows lack a predictor. They "
                "cannot be drawn, and estimates will not cover them unless missing='impute'."
            )
        quotas = choosing.allocate(count, sizes, have, least)
        name, (chosen, values) = PROBABILITY, _for_estimation(units, quotas, model, rng)
    rows, place = units.members(chosen)
    found = pool.data.iloc[pool.kept[rows]].copy().assign(**{name: values[place]})
    if request.groups is not None:
        found.attrs[DRAWN_GROUPS] = request.groups
    return found


def _views(pool: Pool, model: Model | None, x: Floats) -> list[Floats]:
    columns = choosing.standard_columns(pool.predictors, x)
    if model is None:
        return [columns]
    fit, x = model.fit, np.clip(x, *pool.predictors.winsorized.box)
    own, follows = fit.coordinates(x), isinstance(fit, PenalizedFit) and fit.follows_graph
    return [own if follows else columns, own, fit.predict(x).reshape(len(x), -1)]


def _evenly(pool: Pool, rows: Ints, most: int) -> Ints:
    """Places among ``rows``, evenly from the middle of the data outward, whatever their order."""
    order = np.argsort(pool.predictors.distinct(pool.x[rows]).of_row, kind="stable")
    count = min(most, len(rows))
    return order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]


def _for_prediction(
    units: Units, quotas: Ints, model: Model | None, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    pool, parts = units.pool, []
    for own, quota in zip(members(units.strata, len(quotas)), quotas, strict=True):
        most = max(2 * quota, round(CANDIDATES * len(own) / len(units.strata)), 1)
        own = own if len(own) <= max(ORDERED, most) else rng.choice(own, max(ORDERED, most), False)
        parts.append(own[_evenly(pool, units.first[own], most)])
    candidates, known = np.concatenate(parts), np.flatnonzero(pool.is_labeled)
    views = units.means(candidates, lambda x: _views(pool, model, x))
    labels, precisions = pool.x[:0], np.ones(0)
    if model is not None:
        some = (sample := model.sample).some_labels(KNOWN_LABELS)
        labels, precisions = sample.x[sample.labeled[some]], sample.weights[some]
    elif len(known):
        labels = pool.x[known[_evenly(pool, known, KNOWN_LABELS)]]
        precisions = np.ones(len(labels))
    size, count = len(labels) + len(candidates), quotas.sum()
    require_memory(
        7 * size**2, f"Choosing {count:,} rows", "Use a smaller `k`, or goal='estimate'."
    )
    if len(labels):
        views = [np.vstack(pair) for pair in zip(_views(pool, model, labels), views, strict=True)]
    if model is None:
        whole = choosing.prior_covariance(views[0])
    else:
        whole = choosing.later_covariance(choosing.side_by_side(*views), len(labels))
    chosen, gains = choosing.reduce_variance(whole, precisions, units.strata[candidates], quotas)
    return candidates[chosen], gains


def _for_estimation(
    units: Units, quotas: Ints, model: Model | None, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """In a later round, half of each probability follows the size of the errors near the row."""
    pool, strata = units.pool, members(units.strata, len(quotas))
    taken = np.maximum(5 * quotas, FIRST_PHASE * quotas // quotas.sum())
    parts = [rng.choice(own, min(len(own), n), False) for own, n in zip(strata, taken, strict=True)]
    phase = np.concatenate(parts)
    points = choosing.side_by_side(*units.means(phase, lambda x: _views(pool, model, x)))
    sizes = np.ones(len(phase))
    if model is not None:
        some = model.sample.some_labels(PROFILED_LABELS)
        profile = NoiseProfile(
            model.fit, some, model.loo_residuals[some], model.sample.label_groups
        )
        sizes += units.means(phase, lambda x: [profile.at(x)[:, None]])[0][:, 0]
    chosen, chances = [], pool.chances[units.first[phase]]
    for at, own, quota in zip(
        members(units.strata[phase], len(quotas)), strata, quotas, strict=True
    ):
        given = choosing.proportional(sizes[at], quota)
        chosen.append(at[choosing.local_pivotal(points[at], given, rng)])
        chances[at] *= given * (len(at) / len(own))
    order = rng.permutation(np.concatenate(chosen))
    return phase[order], chances[order]
