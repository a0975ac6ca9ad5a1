"""Quantiles over all rows. Each is the value at which the estimated share of rows reaches q.

The interval is Woodruff's: it holds the values whose shares are within the margin of that share.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from semireg._inference.levels import members
from semireg._inference.multiplicity import t_limit
from semireg._study import intervals, ratios
from semireg._study.answers import SMALL_AREA, Answers, Precision, product_index
from semireg._study.breakdown import Breakdown
from semireg._study.design import divided
from semireg._study.estimator import Errors
from semireg._study.evidence import Cases, Evidence, Quantity, gather_evidence
from semireg._study.survey import Survey
from semireg._utils.checks import require_levels
from semireg._utils.exceptions import UnavailableError
from semireg._utils.types import Floats, Ints


class Distributions:
    """One level's values in order, and the share of rows at most at each, in each solution."""

    def __init__(self, values: list[Floats], weights: list[Floats]) -> None:
        """The lists are for the labels, the held-out fit, all rows, and the plain weights."""
        self.values, places = np.unique(np.concatenate(values), return_inverse=True)
        starts = np.cumsum([len(part) for part in values])[:-1]
        sums = [
            np.bincount(at, part, len(self.values)).cumsum()
            for at, part in zip(np.split(places, starts), weights, strict=True)
        ]
        self.labels, self.held_out, self.all_rows, self.plain = (
            divided(part, part[-1:], np.nan) for part in sums
        )

    def corrected(self, fit_weight: float) -> Floats:
        """The correction can make the shares fall here and there. Sorting them is no worse."""
        return np.sort(self.labels + fit_weight * (self.all_rows - self.held_out))

    def first(self, shares: Floats, level: float) -> float:
        """Find the least value at which the share reaches ``level``."""
        if np.isnan(level) or not len(shares) or np.isnan(shares).any():
            return np.nan
        if not 0 < level < 1:
            return float(np.copysign(np.inf, level - 0.5))
        return float(self.values[np.searchsorted(shares[:-1], level - 1e-9)])


def quantile(survey: Survey, q: Any, of: Any, by: Any, precision: Precision) -> Answers:
    levels = np.unique(require_levels(q))
    quantity = Quantity(survey, of, "of")
    parts = Breakdown(survey, by)
    evidence = gather_evidence(survey, [*quantity.variables, *parts.split], precision.n_jobs)
    cases = evidence.observed(False), evidence.expected(False, parts.split)
    numbers = [quantity.at(each, evidence) for each in cases]
    targets = [parts.targets(each) for each in cases]
    distributions = _distributions(evidence, parts, cases, numbers, targets)

    def shares_at(limits: Floats) -> ratios.Question:
        def is_below(at: Cases, _: Evidence) -> Floats:
            which = int(at.rows is evidence.folds.rows)
            return np.where(
                np.isnan(numbers[which]), np.nan, numbers[which] <= limits[targets[which]]
            )

        return ratios.Question(
            f"Quantiles of {quantity.name}", [quantity], is_below, is_linear=False
        )

    each = [_one_level(evidence, parts, distributions, shares_at, q, precision) for q in levels]
    stacked: dict[str, Any] = {
        name: np.concatenate([getattr(answers, name) for answers in each])
        for name in ("values", "labels_only", "labels_only_errors", "labels", "methods", "ends")
    }
    answers = replace(
        each[0],
        index=product_index(pd.Index(levels, name="quantile"), parts.index),
        errors=Errors.side_by_side([answers.errors for answers in each]),
        notes=list(dict.fromkeys(note for answers in each for note in answers.notes)),
        compared=parts.by[:1] or ["quantile"],
        **stacked,
    )
    censored = survey.response.censored
    if censored and quantity.name == survey.response.name:
        for low, high in stacked["ends"]:
            censored.require_sides_known(low, high, "The interval of a quantile")
    return answers.sorted([*parts.by, "quantile"])


def _distributions(
    evidence: Evidence,
    parts: Breakdown,
    cases: tuple[Cases, Cases],
    numbers: list[Floats],
    targets: list[Ints],
) -> list[Distributions]:
    design, folds = evidence.design, evidence.folds
    weights = design.scaled(design.weights, parts.levels)[:, None]
    chances = cases[1].chances
    held = folds.held_out
    solutions = [
        (numbers[0], targets[0], weights),
        (numbers[1][held], targets[1][held], weights * chances[held]),
        (numbers[1], targets[1], (folds.shares * design.counts[folds.rows])[:, None] * chances),
        (numbers[0], targets[0], design.plain_weights[:, None]),
    ]
    count = len(parts.index)
    split = []
    for values, codes, masses in solutions:
        is_used = ~np.isnan(values) & (masses > 0)
        values, masses = values[is_used], masses[is_used]
        split.append([(values[at], masses[at]) for at in members(codes[is_used], count)])
    if not sum(len(values) for values, _ in split[0]):
        raise UnavailableError("No labeled row has a value for this quantity.")
    return [
        Distributions(*map(list, zip(*level, strict=True))) for level in zip(*split, strict=True)
    ]


def _one_level(
    evidence: Evidence,
    parts: Breakdown,
    distributions: list[Distributions],
    shares_at: Any,
    level: float,
    precision: Precision,
) -> Answers:
    """Estimate the share at a first guess, which sets λ and the margin, and then invert."""
    guesses = np.array([each.first(each.corrected(1), level) for each in distributions])
    fitted = np.array([each.first(each.all_rows, level) for each in distributions])
    guesses = np.where(np.isnan(guesses), fitted, guesses)
    question = shares_at(guesses)
    problem = ratios.pose(evidence, question, parts, precision)
    shares, solution = ratios.solve(evidence, question, parts, problem, precision)
    shares = replace(shares, has_tails=False)
    is_small = shares.methods == SMALL_AREA
    share_errors = np.sqrt(intervals.per_label(shares, problem, 1.0)[0] * level * (1 - level))
    share_errors = np.where(is_small, shares.std_errors, share_errors) + 0 * shares.std_errors
    reach = t_limit(precision.alpha, shares.df)

    lines = np.empty((len(distributions), 4))
    for place, each in enumerate(distributions):
        curve = each.corrected(solution.fit_weight[place])
        if is_small[place]:
            curve = each.all_rows + shares.values[place] - solution.all_rows[place]
        wanted = level + reach[place] * share_errors[place] * np.array([0, -1, 1])
        wanted[0] = level if np.isfinite(shares.values[place]) else np.nan
        lines[place] = *(each.first(curve, at) for at in wanted), each.first(each.plain, level)

    widths = np.where(np.isfinite(lines[:, 1:3]).all(axis=1), lines[:, 2], np.nan) - lines[:, 1]
    errors = widths / (2 * reach)
    slopes = np.nan_to_num(divided(errors, share_errors))
    scaled = shares.errors.combined(sparse.diags_array(-slopes, format="csr"))
    return replace(
        shares,
        values=lines[:, 0],
        errors=scaled.adding(errors**2 - scaled.variances),
        labels_only=lines[:, 3],
        labels_only_errors=np.full(len(lines), np.nan),
        ends=lines[:, 1:3],
    )
