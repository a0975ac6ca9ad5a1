"""The answer to a question about a ratio of two totals, as every mean, total and share is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._formula import listing
from semireg._study import small_areas
from semireg._study.answers import (
    ASSISTED,
    CENSUS,
    LABELS_ALONE,
    NO_ESTIMATE,
    SMALL_AREA,
    Answers,
    Precision,
)
from semireg._study.breakdown import Breakdown
from semireg._study.design import divided
from semireg._study.equations import Ratio
from semireg._study.estimator import Problem, Solution, estimate, labels_alone
from semireg._study.evidence import Cases, Evidence, Quantity, gap_notes, gather_evidence
from semireg._study.intervals import has_wild_rows, widened, with_wilson, without_errors
from semireg._study.survey import Survey
from semireg._utils.exceptions import UnavailableError
from semireg._utils.memory import require_memory
from semireg._utils.types import Floats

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

    @property
    def variables(self) -> list[str]:
        return [name for quantity in self.quantities for name in quantity.variables]


def answer(survey: Survey, question: Question, by: Any, precision: Precision) -> Answers:
    """Estimate a ratio in each part of the table, and give it the interval that suits it."""
    parts = Breakdown(survey, by, question.classes)
    evidence = gather_evidence(survey, [*question.variables, *parts.split], precision.n_jobs)
    is_linear = question.is_linear and all(quantity.is_linear for quantity in question.quantities)
    question = question._replace(is_linear=is_linear)
    problem = pose(evidence, question, parts, precision)
    if _is_share_of_labels(evidence, question, parts, problem):
        problem = problem._replace(fit_weight=_common_weight(evidence, question, parts, precision))
    answers, solution = solve(evidence, question, parts, problem, precision)

    if question.classes:  # a class whose share is raised to 0 takes that from the others
        shares = answers.values.reshape(-1, len(parts.classes[-1]))
        raised = shares.clip(0)
        shares = raised * divided(shares.sum(axis=1), raised.sum(axis=1))[:, None]
        answers = replace(answers, values=shares.ravel())
    if is_linear:
        answers = _with_wild_rows(answers, evidence, question, parts, problem, solution)
    if survey.response.censored and survey.response.name in evidence.fits and is_linear:
        answers = _with_censoring(answers, evidence, question, parts, problem)
    answers = _with_intervals(answers, evidence, question, problem)
    if question.is_total:
        answers = _as_totals(answers, parts, problem)
    return answers.sorted(parts.names)


def _is_share_of_labels(
    evidence: Evidence, question: Question, parts: Breakdown, problem: Problem[Ratio]
) -> bool:
    """Whether a question counts the rows in some range or some classes of one costly column."""
    quantity = question.quantities[0]
    if question.bottom or parts.split or list(quantity.variables) != list(evidence.fits):
        return False
    observed = problem.observed
    is_count = np.all((observed.numerators == 0) | (observed.numerators == observed.denominators))
    return bool(
        len(evidence.fits) == 1 and is_count and (quantity.has_classes or not question.is_linear)
    )


def _common_weight(
    evidence: Evidence, question: Question, parts: Breakdown, precision: Precision
) -> float:
    """Tune one λ for all the shares of a column, so that those asked separately add up.

    It is that of all its classes, or of a number's rank, which is the sum of all its indicators.
    """
    [(name, fit)] = evidence.fits.items()

    def ranks(cases: Cases, _: Evidence) -> Floats:
        return np.asarray(np.searchsorted(np.sort(fit.labels), cases.numbers(name)) * 1.0, float)

    if fit.has_classes:
        parts = Breakdown(evidence.survey, parts.by, name)
    question = question._replace(top=None if fit.has_classes else ranks)
    return float(estimate(pose(evidence, question, parts, precision)).fit_weight.max())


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


def pose(
    evidence: Evidence, question: Question, parts: Breakdown, precision: Precision
) -> Problem[Ratio]:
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
    evidence: Evidence,
    question: Question,
    parts: Breakdown,
    problem: Problem[Ratio],
    precision: Precision,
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
        [*precision.notes(evidence), *gap_notes(evidence, question.variables)],
        compared=parts.names[:1],
    )
    is_small = has_rest & (solution.units < small_areas.FEWEST_ALONE)
    with_labels = np.unique(parts.levels[design.labeled[design.is_drawn]])
    if is_small.any() and len(with_labels) >= small_areas.FEWEST_LEVELS and not parts.costly:
        answers = small_areas.with_small_areas(answers, problem, solution, is_small)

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


def _with_wild_rows(
    answers: Answers,
    evidence: Evidence,
    question: Question,
    parts: Breakdown,
    problem: Problem[Ratio],
    solution: Solution,
) -> Answers:
    if not has_wild_rows(evidence):
        return answers
    tame = _equation(evidence, question, parts, evidence.expected(True, parts.split, is_tame=True))
    weight = np.where(answers.methods == SMALL_AREA, 1, solution.fit_weight)
    return widened(
        answers, evidence, weight * (solution.all_rows - tame.solve(problem.pair_weights))
    )


def _with_censoring(
    answers: Answers,
    evidence: Evidence,
    question: Question,
    parts: Breakdown,
    problem: Problem[Ratio],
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
    answers: Answers, evidence: Evidence, question: Question, problem: Problem[Ratio]
) -> Answers:
    """Give a share or a count Wilson's interval. Other labels that are all equal can give none."""
    observed = problem.observed
    survey = evidence.survey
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
    if not is_response or family.class_kind:
        return answers
    return replace(
        answers, ends=answers.table[["conf_low", "conf_high"]].to_numpy().clip(*family.limits)
    )


def _is_event(quantity: Quantity) -> bool:
    """Whether a quantity is true or false by its type, even if its labels are all false."""
    if quantity.column is not None and quantity.column in quantity.survey.data:
        return quantity.survey.measurement(quantity.column).is_boolean
    return any(sign in quantity.name for sign in ("<", ">", "==", "!="))


def _as_totals(answers: Answers, parts: Breakdown, problem: Problem[Ratio]) -> Answers:
    rows = parts.each(np.bincount(parts.levels, problem.design.counts))
    alone, alone_errors = labels_alone(replace(problem.observed, is_total=True), problem)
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
