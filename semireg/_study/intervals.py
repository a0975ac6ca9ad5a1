"""Intervals where the labels' own spread is no guide: rare events, and fits far beyond them."""

from dataclasses import replace

import numpy as np
from scipy import stats

from semireg._inference.multiplicity import t_limit
from semireg._study.answers import (
    SMALL_AREA,
    Answers,
)
from semireg._study.design import divided, sums_by
from semireg._study.equations import Ratio
from semireg._study.estimator import Problem
from semireg._study.evidence import Evidence
from semireg._utils.exceptions import warn
from semireg._utils.markup import number
from semireg._utils.types import Bools, Floats


def without_errors(answers: Answers, is_flat: Bools) -> Answers:
    note = (
        "Labels that are all equal cannot show how far other rows may differ, so they give no "
        "interval. Ask for the share of rows above or below that value."
    )
    unknown = np.where(is_flat, np.nan, 0)
    return replace(
        answers,
        errors=answers.errors.adding(unknown),
        labels_only_errors=answers.labels_only_errors + unknown,
        notes=[*answers.notes, note],
    )


def per_label(answers: Answers, problem: Problem[Ratio], top: float) -> tuple[Floats, Floats]:
    """Find one over each share's effective number of labels, and the variance of a single label.

    That number would give the variance that is seen. A rare kind of miss may be absent from the
    labels, so it is held to what leaves the margin of the rule of three.
    """
    observed = problem.observed
    weights = problem.weights
    sizes = observed.by_target(observed.denominators)
    sizes = divided(sizes, weights @ sizes)
    unit_sizes = sums_by(problem.design.units, np.sqrt(weights * (weights - 1))[:, None] * sizes)
    plain = np.sum(unit_sizes**2, axis=0)
    if problem.dependent is not None:
        plain += weights @ sizes**2

    shares = np.nan_to_num(observed.solve(weights))
    spread = shares * (1 - shares / top)
    spread[spread < 1e-12] = 0
    labels = np.maximum(np.count_nonzero(sizes[problem.design.is_drawn], axis=0), 1)
    unmet = (np.log(answers.alpha) / stats.norm.isf(answers.alpha / 2)) ** 2 / labels
    of_rows = (weights * (weights - 1)) @ sizes**2
    least = of_rows * np.minimum(divided(unmet, spread, 1), 1)
    return np.where(
        spread > 0, np.maximum(divided(answers.errors.variances, spread), least), plain
    ), spread


def with_wilson(answers: Answers, problem: Problem[Ratio], top: float) -> Answers:
    """Give intervals for a mean m whose labels have a variance proportional to m (1 - m / top)."""
    answers = replace(answers, has_tails=False)
    values = answers.values.clip(0, top)
    inverse_counts, spread = per_label(answers, problem, top)
    is_small = answers.methods == SMALL_AREA
    k = t_limit(answers.alpha, answers.df) ** 2 * inverse_counts
    centre = (values + k / 2) / (1 + k / top)
    margin = np.sqrt(k * values * (1 - values / top) + k**2 / 4) / (1 + k / top)
    variances = inverse_counts * np.where(spread > 0, spread, centre * (1 - centre / top))
    ends = np.column_stack(
        [np.minimum(centre - margin, values), np.maximum(centre + margin, values)]
    )

    # A small area's variance is the model's. With no event at all, only its own labels bound it.
    is_small &= answers.std_errors > 0
    margins = np.outer(t_limit(answers.alpha, answers.df) * answers.std_errors, [-1, 1])
    ends[is_small] = (values[:, None] + margins)[is_small]
    is_unbounded = (inverse_counts == 0) & (answers.methods == SMALL_AREA) & ~is_small
    ends[is_unbounded] = 0, top
    added = np.where(is_small, 0, np.maximum(variances - answers.errors.variances, 0))
    alone_errors = np.where(spread > 0, answers.labels_only_errors, np.sqrt(variances))
    return replace(
        answers,
        values=values,
        errors=answers.errors.adding(added),
        ends=ends.clip(0, top),
        labels_only_errors=np.where(np.isnan(answers.labels_only_errors), np.nan, alone_errors),
    )


def has_wild_rows(evidence: Evidence) -> bool:
    fits = [fit for fit in evidence.fits.values() if not fit.has_classes]
    return any(np.any(fit.predicted != fit.predicted.clip(*fit.limits)) for fit in fits)


def widened(answers: Answers, evidence: Evidence, excess: Floats) -> Answers:
    """Count as an error the part of each estimate that rests on fitted values far beyond labels."""
    notes = list(answers.notes)
    excess = np.nan_to_num(excess)
    if np.any(np.abs(excess) > np.linalg.norm(answers.errors.design, axis=0)):
        fit = next(fit for fit in evidence.fits.values() if not fit.has_classes)
        worst = np.argmax(np.abs(fit.predicted - fit.labels.mean()))
        row = evidence.survey.data.index[[evidence.folds.rows[worst]]].tolist()[0]
        notes.append(
            f"The fitted value of row {row!r} is {number(fit.predicted[worst, 0])}, where the "
            f"labels run from {number(fit.labels.min())} to {number(fit.labels.max())}. No label "
            "can confirm that, so the interval is widened. Check the row for a mistyped value, or "
            "label it."
        )
        warn(notes[-1])
    return replace(answers, errors=answers.errors.adding(excess**2), notes=notes)
