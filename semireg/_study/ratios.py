"""Means, totals, ratios and shares, over all rows or by level. Each is a ratio of two totals."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from semireg._formula import listing
from semireg._formula.columns import plain_levels
from semireg._inference.multiplicity import t_limit
from semireg._study import small_areas
from semireg._study.answers import (
    ASSISTED,
    CENSUS,
    LABELS_ALONE,
    NO_ESTIMATE,
    SMALL_AREA,
    Answers,
    Precision,
    product_index,
)
from semireg._study.design import divided, sums_by
from semireg._study.equations import Ratio
from semireg._study.estimator import Problem, Solution, estimate, labels_alone
from semireg._study.evidence import Cases, Evidence, Quantity, gather_evidence
from semireg._study.survey import Survey
from semireg._study.table import column_names, column_of, crossed, levels_of
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.markup import number
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats, Ints

Numbers = Callable[[Cases, Evidence], Floats]  # a value for each case, as rows by values


class Question(NamedTuple):
    """The ratio of the totals of ``top`` and ``bottom``, each times ``weight``."""

    title: str
    quantities: Sequence[Quantity]  # all that it reads
    top: Numbers | None = None  # 1 if there is none, as for the next two
    bottom: Numbers | None = None
    weight: Numbers | None = None
    classes: str | None = None  # a column whose classes each get their share
    is_total: bool = False
    is_share: bool = False  # whether ``top`` is known to be 0 or 1, whatever the labels show
    is_linear: bool = True  # in the costly numbers


class Breakdown:
    """The parts of the table that get an estimate each.

    A cheap column splits the rows into levels. A costly one cannot, since most rows' levels are
    unknown, so each row counts in each of its classes by its chance of being there.
    """

    def __init__(self, survey: Survey, by: Any, classes: str | None = None) -> None:
        self.by = column_names(by, "by")
        for name in self.by:
            column_of(survey.data, name, "by")
        self.costly = [name for name in self.by if survey.is_costly(name)]
        cheap = [name for name in self.by if name not in self.costly]
        self.levels, self.index = levels_of(survey.data, cheap, "by")
        self.level_count = len(self.index)
        self.split = [*self.costly, *filter(None, [classes])]
        if classes in self.by:
            raise ValueError(f"{classes!r} is both shared out and in `by`. Name it once.")
        self.classes = [self._classes_of(survey, name) for name in self.split]
        for names in self.classes:
            self.index = product_index(self.index, names)
        self.width = len(self.index) // self.level_count
        self.names = [*self.by, *filter(None, [classes])]

    @staticmethod
    def _classes_of(survey: Survey, name: str) -> pd.Index:
        column = survey.measurement(name)
        if column.has_classes:
            return pd.Index(column.values.categories, name=name)
        seen = np.unique(column.values[column.is_known])
        return pd.Index(plain_levels(seen > 0.5 if column.is_boolean else seen), name=name)

    def _classes(self, cases: Cases, count: int) -> Ints:
        """Code each case by the first ``count`` split columns; -1 if one of them has a gap."""
        codes = np.zeros(cases.chances.size, int)
        for name, classes in zip(self.split[:count], self.classes, strict=False):
            places = classes.get_indexer(pd.Index(cases.column(name)))
            codes = np.where((places < 0) | (codes < 0), -1, codes * len(classes) + places)
        return codes.reshape(cases.chances.shape)

    def targets(self, cases: Cases) -> Ints:
        """Give the place in the index of each case."""
        return self.levels[cases.rows, None] * self.width + self._classes(cases, len(self.split))

    def totals(self, cases: Cases, values: Floats, count: int) -> Floats:
        """Find each row's expected value in each class of the first ``count`` split columns."""
        values = cases.chances * values
        if not count:
            return np.repeat(values.sum(axis=1, keepdims=True), self.width, axis=1)
        codes = self._classes(cases, count)
        width = int(np.prod([len(classes) for classes in self.classes[:count]]))
        places = np.arange(len(codes))[:, None] * width + codes
        sums = np.bincount(places[codes >= 0], values[codes >= 0], len(codes) * width)
        return np.repeat(sums.reshape(-1, width), self.width // width, axis=1)

    def each(self, of_levels: Any) -> Any:
        """Repeat a value of each level for each of its targets."""
        return np.repeat(of_levels, self.width)


def mean(survey: Survey, of: Any, by: Any, weight: Any, precision: Precision) -> Answers:
    quantity = Quantity(survey, of, "of")
    if quantity.has_classes and not _has_numbers(survey, quantity):
        return share(survey, of, None, None, by, weight, precision)
    question = Question(f"Mean of {quantity.name}", [quantity], quantity.at)
    return answer(survey, _weighted(survey, question, weight), by, precision)


def total(survey: Survey, of: Any, by: Any, precision: Precision) -> Answers:
    quantity = Quantity(survey, of, "of")
    question = Question(f"Total of {quantity.name}", [quantity], quantity.at, is_total=True)
    if quantity.has_classes and not _has_numbers(survey, quantity):
        title = f"Rows in each class of {quantity.name}"
        question = question._replace(title=title, top=None, classes=quantity.column, is_share=True)
    return answer(survey, question, by, precision)


def ratio(survey: Survey, top: Any, bottom: Any, by: Any, precision: Precision) -> Answers:
    above, below = Quantity(survey, top, "numerator"), Quantity(survey, bottom, "denominator")
    title = f"Ratio of {above.name} to {below.name}"
    return answer(survey, Question(title, [above, below], above.at, below.at), by, precision)


def share(
    survey: Survey, of: Any, above: Any, below: Any, by: Any, weight: Any, precision: Precision
) -> Answers:
    quantity = Quantity(survey, of, "of")
    limits = {side: at for side, at in (("above", above), ("below", below)) if at is not None}
    sides = " and ".join(f"{side} {_shown(at)}" for side, at in limits.items())
    question = Question(f"Share with {quantity.name} {sides}".strip(), [quantity], is_share=True)
    if quantity.has_classes and not limits:
        title = f"Share of each class of {quantity.name}"
        question = question._replace(title=title, classes=quantity.column)
    elif quantity.has_classes:
        question = question._replace(top=_between_classes(survey, quantity, limits))
    elif limits:
        question = question._replace(top=_between(survey, quantity, limits), is_linear=False)
    else:
        question = question._replace(top=_indicator(quantity))
    return answer(survey, _weighted(survey, question, weight), by, precision)


def _shown(limit: Any) -> str:
    return f"{limit:g}" if isinstance(limit, float) else str(limit)


def _has_numbers(survey: Survey, quantity: Quantity) -> bool:
    """Whether classes are ordered numbers, such as ratings, that can be averaged."""
    values = survey.measurement(str(quantity.column)).values
    is_ordinal = survey.reading.classes != "unordered" or quantity.name != survey.response.name
    return is_ordinal and pd.api.types.is_numeric_dtype(values.categories)


def _weighted(survey: Survey, question: Question, weight: Any) -> Question:
    if weight is None:
        return question
    quantity = Quantity(survey, weight, "weight")

    def weights(cases: Cases, evidence: Evidence) -> Floats:
        values = quantity.at(cases, evidence)
        if not set(quantity.variables) & set(evidence.fits) and np.any(values < 0):
            raise ValueError(
                f"`weight` must not be negative, but {weight} is {np.nanmin(values):g}."
            )
        return values

    title = f"{question.title}, weighted by {weight}"
    return question._replace(
        title=title, quantities=[*question.quantities, quantity], weight=weights
    )


def _indicator(quantity: Quantity) -> Numbers:
    def values(cases: Cases, evidence: Evidence) -> Floats:
        seen = quantity.at(evidence.observed(True), evidence)
        if not np.isin(seen[~np.isnan(seen)], (0, 1)).all():
            raise ValueError(
                f"Give `above`, `below` or both, since {quantity.name} is not just 0 or 1."
            )
        return quantity.at(cases, evidence)

    return values


def _between(survey: Survey, quantity: Quantity, limits: dict[str, Any]) -> Numbers:
    for side, at in limits.items():
        if isinstance(at, bool) or not isinstance(at, Real) or not np.isfinite(float(at)):
            raise TypeError(f"`{side}` must be one finite number; got {at!r}.")
        if survey.response.censored and quantity.name == survey.response.name:
            survey.response.censored.require_sides_known(float(at), float(at), f"`{side}`")
    low, high = limits.get("above", -np.inf), limits.get("below", np.inf)
    if low >= high:
        raise ValueError(f"No value is above {low:g} and below {high:g}. Give each by itself.")

    def values(cases: Cases, evidence: Evidence) -> Floats:
        numbers = quantity.at(cases, evidence)
        return np.where(np.isnan(numbers), np.nan, (numbers > low) & (numbers < high))

    return values


def _between_classes(survey: Survey, quantity: Quantity, limits: dict[str, Any]) -> Numbers:
    name = str(quantity.column)
    classes = survey.measurement(name).values
    is_unordered = survey.reading.classes == "unordered" and name == survey.response.name
    if not classes.ordered or (is_unordered and survey.call.keywords.get("family")):
        raise ValueError(
            f"The classes of {name} have no order. Leave out `above` and `below` for the share of "
            "each."
        )
    names = classes.categories
    is_chosen = np.ones(len(names), bool)
    for side, at in limits.items():
        if pd.api.types.is_numeric_dtype(names) and isinstance(at, Real):
            steps = names.to_numpy(float) - float(at)
        elif at in names:
            steps = np.arange(len(names)) - names.get_loc(at)
        else:
            raise ValueError(f"`{side}` must be one of the classes {list(names)}; got {at!r}.")
        is_chosen &= steps > 0 if side == "above" else steps < 0
    if not is_chosen.any():
        raise ValueError(f"No class of {name} is within {limits}. The limits are strict.")

    def values(cases: Cases, evidence: Evidence) -> Floats:
        places = names.get_indexer(pd.Index(cases.column(name)))
        return np.where(places < 0, np.nan, is_chosen[places]).reshape(cases.chances.shape)

    return values


def answer(survey: Survey, question: Question, by: Any, precision: Precision) -> Answers:
    """Estimate a ratio in each part of the table, and give it the interval that suits it."""
    parts = Breakdown(survey, by, question.classes)
    names = [name for quantity in question.quantities for name in quantity.variables]
    evidence = gather_evidence(survey, [*names, *parts.split], precision.n_jobs)
    is_linear = question.is_linear and all(quantity.is_linear for quantity in question.quantities)
    question = question._replace(is_linear=is_linear)
    problem = pose(evidence, question, parts, precision)
    answers, solution = solve(evidence, question, parts, problem, precision)

    if is_linear:
        answers = _with_wild_rows(answers, evidence, question, parts, problem, solution)
    if survey.response.censored and survey.response.name in evidence.fits and is_linear:
        answers = _with_censoring(answers, evidence, question, parts, problem)
    answers = _with_intervals(answers, evidence, question, problem)
    if question.is_total:
        answers = _as_totals(answers, parts, problem)
    return answers.sorted(parts.names)


def _equation(evidence: Evidence, question: Question, parts: Breakdown, cases: Cases) -> Ratio:
    top, bottom, weight = (
        np.ones(cases.chances.shape) if numbers is None else numbers(cases, evidence)
        for numbers in (question.top, question.bottom, question.weight)
    )
    is_known = np.isfinite(top * bottom * weight)
    numerators = parts.totals(cases, np.where(is_known, top * weight, 0), len(parts.split))
    if question.is_total:  # a total is the mean over all the level's rows, times their number
        denominators = np.ones_like(numerators)
    else:
        denominators = parts.totals(
            cases, np.where(is_known, bottom * weight, 0), len(parts.costly)
        )
    return Ratio(numerators, denominators, parts.levels[cases.rows], parts.level_count)


def pose(evidence: Evidence, question: Question, parts: Breakdown, precision: Precision) -> Problem:
    """Write a question's equation at the labels, and its expectation at every row."""
    require_memory(
        8 * len(evidence.design.labeled) * len(parts.index) + 4 * parts.width * len(parts.levels),
        f"A table of {len(parts.index):,} estimates",
        "Give `by` columns with fewer levels.",
    )
    observed = evidence.observed(question.is_linear)
    expected = evidence.expected(question.is_linear, parts.split)
    equations = (_equation(evidence, question, parts, cases) for cases in (observed, expected))
    return precision.problem(evidence, next(equations), next(equations), parts.levels)


def solve(
    evidence: Evidence, question: Question, parts: Breakdown, problem: Problem, precision: Precision
) -> tuple[Answers, Solution]:
    """Estimate each level from its own labels if it has enough, and otherwise with the others'."""
    design = problem.design
    is_covered = np.bincount(parts.levels, design.strata < 0) == 0
    if not is_covered.any():
        evidence.require_cover(np.ones(len(parts.levels), bool))
    solution = estimate(problem)
    alone, alone_errors = labels_alone(problem.observed, problem)
    methods = np.where(solution.fit_weight > 0, ASSISTED, LABELS_ALONE).astype(object)
    has_rest = parts.each(design.unlabeled_in(parts.levels) > 0)
    methods[~has_rest] = CENSUS
    answers = Answers(
        question.title,
        parts.index,
        solution.values,
        solution.errors,
        alone,
        np.where(has_rest & (solution.units < 2), np.nan, alone_errors),
        problem.observed.members().sum(axis=0),
        methods,
        precision.alpha,
        [*precision.notes(evidence), *_gap_notes(evidence, question)],
        compared=parts.names[:1],
    )
    is_small = has_rest & (solution.units < small_areas.FEWEST_ALONE)
    with_labels = np.unique(parts.levels[design.labeled[design.is_drawn]])
    if is_small.any() and len(with_labels) >= small_areas.FEWEST_LEVELS and not parts.costly:
        answers = _with_small_areas(answers, problem, solution, is_small)

    is_lost = ~parts.each(is_covered) | np.isnan(answers.values)
    is_lost |= has_rest & (solution.units == 0) & (answers.methods != SMALL_AREA)
    if is_lost.any() or np.isnan(answers.std_errors).any():
        note = "NA: the labels are too few there, or some of those rows had no chance of a label."
        answers = replace(
            answers,
            values=np.where(is_lost, np.nan, answers.values),
            methods=np.where(is_lost, NO_ESTIMATE, answers.methods),
            notes=[*answers.notes, note],
        )
    return answers, solution


def _gap_notes(evidence: Evidence, question: Question) -> list[str]:
    names = [name for quantity in question.quantities for name in quantity.variables]
    return gap_notes(evidence, names)


def gap_notes(evidence: Evidence, names: Sequence[str]) -> list[str]:
    """Say which rows an estimate cannot cover, since they lack a cheap column that defines it."""
    survey = evidence.survey
    cheap = [
        name for name in dict.fromkeys(names) if name not in evidence.fits and name in survey.data
    ]
    gaps = survey.data[cheap].isna()
    if not gaps.to_numpy().any():
        return []
    note = (
        f"Rows that lack {listing(gaps.columns[gaps.any()])} ({gaps.any(axis=1).sum():,}) are left "
        "out of this estimate."
    )
    warn(note)
    return [note]


def _with_small_areas(
    answers: Answers, problem: Problem, solution: Solution, is_small: Bools
) -> Answers:
    """Replace the small levels' estimates by the fit's, plus their predicted errors."""
    observed, expected, design = problem.observed, problem.expected, problem.design
    assert isinstance(observed, Ratio)
    assert isinstance(expected, Ratio)
    assert observed.denominators is not None
    assert expected.denominators is not None
    count, levels = observed.level_count, observed.levels
    rows = np.bincount(problem.levels, design.counts)
    rest = design.unlabeled_in(problem.levels)
    fitted = solution.all_rows.reshape(count, -1)
    held = expected.take(problem.folds.held_out)

    # Each label's error, on the scale of its level's ratio.
    scales = (expected.totals(expected.denominators, problem.pair_weights) / rows[:, None])[levels]
    ratios = np.nan_to_num(fitted)[levels]
    deviations = divided(observed.numerators - ratios * observed.denominators, scales)
    errors = deviations - divided(held.numerators - ratios * held.denominators, scales)
    drawn = design.is_drawn
    units = crossed(design.units[drawn], levels[drawn])
    unit_sizes = np.bincount(units)
    unit_errors = sums_by(units, errors[drawn]) / unit_sizes[:, None]
    unit_levels = levels[drawn][np.unique(units, return_index=True)[1]]

    values = fitted + sums_by(levels, errors, count) / rows[:, None]
    variances = np.empty_like(values)
    for column in range(values.shape[1]):
        bias, doubt, noise = small_areas.level_errors(unit_errors[:, column], unit_levels, count)
        values[:, column] += rest / rows * bias
        unseen_units = np.maximum(rest / unit_sizes.mean(), 1)
        variances[:, column] = (rest / rows) ** 2 * (doubt + noise / unseen_units)
    if problem.dependent is not None:
        variances += np.mean(deviations**2, axis=0) / rows[:, None]
    note = (
        f"A level with fewer than {small_areas.FEWEST_ALONE} random labels is a small area. It "
        "borrows from the fit, with a random effect for the levels, so its interval holds on "
        "average over such levels, and not for each."
    )
    return replace(
        answers,
        values=np.where(is_small, values.ravel(), answers.values),
        errors=answers.errors.replacing(is_small, variances.ravel(), len(unit_levels) - 1),
        methods=np.where(is_small, SMALL_AREA, answers.methods),
        notes=[*answers.notes, note],
    )


def _with_wild_rows(
    answers: Answers,
    evidence: Evidence,
    question: Question,
    parts: Breakdown,
    problem: Problem,
    solution: Solution,
) -> Answers:
    if not has_wild_rows(evidence):
        return answers
    tame = _equation(evidence, question, parts, evidence.expected(True, parts.split, is_tame=True))
    weight = np.where(answers.methods == SMALL_AREA, 1, solution.fit_weight)
    return widened(
        answers, evidence, weight * (solution.all_rows - tame.solve(problem.pair_weights))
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


def _with_censoring(
    answers: Answers, evidence: Evidence, question: Question, parts: Breakdown, problem: Problem
) -> Answers:
    survey = evidence.survey
    censored = survey.response.censored
    assert censored is not None
    if len(question.quantities) > 1 or len(evidence.fits) > 1 or parts.costly:
        raise UnavailableError("A ratio or a weighted mean needs exact labels, and these are not.")
    censored.require_normal()
    ignored = [name for name in parts.by if name not in censored.model.frame.design.variables]
    if ignored and censored.matter:
        raise UnavailableError(
            f"The censored labels are filled in by a fit that ignores {listing(ignored)}, which "
            "would pull its levels together. Add it to the formula."
        )
    levels = parts.levels[problem.design.labeled]
    members = [np.flatnonzero(levels == level) for level in range(parts.level_count)]
    added = np.array([censored.added_variance(at, problem.weights[at]) for at in members])
    note = "A censored label counts at its expected value, so the fit must be right about those."
    return replace(
        answers,
        values=np.where(np.isnan(added), np.nan, answers.values),
        errors=answers.errors.adding(added),
        labels_only_errors=np.sqrt(answers.labels_only_errors**2 + added),
        notes=[*answers.notes, note],
    )


def _with_intervals(
    answers: Answers, evidence: Evidence, question: Question, problem: Problem
) -> Answers:
    """Give a share or a count Wilson's interval. Other labels that are all equal can give none."""
    observed, survey = problem.observed, evidence.survey
    assert isinstance(observed, Ratio)
    assert observed.denominators is not None
    values = divided(observed.numerators, observed.denominators, np.nan)
    seen = set(np.unique(values[~np.isnan(values)]))
    is_response = [each.name for each in question.quantities] == [survey.response.name]
    family = survey.call.estimator.family
    is_event = question.is_share or seen == {0, 1} or any(map(_is_event, question.quantities))
    if (
        seen <= {0, 1}
        and question.bottom is None
        and (is_event or (is_response and family.is_binary))
    ):
        return with_wilson(answers, problem, 1.0)
    if is_response and family.is_discrete and family.limits == (0, np.inf):
        return with_wilson(answers, problem, np.inf)

    spread = observed.by_target(np.nan_to_num(values))
    members = observed.members()
    highest = np.where(members, spread, -np.inf).max(axis=0)
    is_flat = np.where(members, spread, np.inf).min(axis=0) == highest
    is_flat &= np.isin(answers.methods, (ASSISTED, LABELS_ALONE)) | (len(seen) == 1)
    is_flat &= answers.methods != CENSUS
    if is_flat.any():
        answers = without_errors(answers, is_flat)
    if not is_response:
        return answers
    return replace(
        answers, ends=answers.table[["conf_low", "conf_high"]].to_numpy().clip(*family.limits)
    )


def _is_event(quantity: Quantity) -> bool:
    """Whether a quantity is true or false by its type, even if its labels are all false."""
    if quantity.column is not None and quantity.column in quantity.survey.data:
        return quantity.survey.measurement(quantity.column).is_boolean
    return any(sign in quantity.name for sign in ("<", ">", "==", "!="))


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


def per_label(answers: Answers, problem: Problem, top: float) -> tuple[Floats, Floats]:
    """Find one over each share's effective number of labels, and the variance of a single label.

    That number would give the variance that is seen. A rare kind of miss may be absent from the
    labels, so it is held to what leaves the margin of the rule of three.
    """
    observed, weights = problem.observed, problem.weights
    assert isinstance(observed, Ratio)
    assert observed.denominators is not None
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


def with_wilson(answers: Answers, problem: Problem, top: float) -> Answers:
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


def _as_totals(answers: Answers, parts: Breakdown, problem: Problem) -> Answers:
    rows = parts.each(np.bincount(parts.levels, problem.design.counts))
    assert isinstance(problem.observed, Ratio)
    alone, alone_errors = labels_alone(replace(problem.observed, denominators=None), problem)
    if problem.dependent is not None:  # the table's number of rows is fixed
        alone_errors = answers.labels_only_errors * rows
    return replace(
        answers,
        values=answers.values * rows,
        errors=answers.errors.combined(sparse.diags_array(rows, format="csr")),
        labels_only=np.where(np.isnan(answers.labels_only), np.nan, alone),
        labels_only_errors=alone_errors + 0 * answers.labels_only_errors,
        ends=None if answers.ends is None else answers.ends * rows[:, None],
    )
