"""The coefficients that a plain generalized linear model would have if every row were labeled."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semireg._families import Family, Labels, read_family
from semireg._formula import STAND_IN, Design, listing, product_text
from semireg._formula.wording import quoted
from semireg._study import intervals
from semireg._study.answers import ASSISTED, CENSUS, LABELS_ALONE, NO_ESTIMATE, Answers, Precision
from semireg._study.equations import ALIASED, Score
from semireg._study.estimator import estimate, labels_alone
from semireg._study.evidence import (
    Cases,
    Evidence,
    Quantity,
    gap_notes,
    gather_evidence,
    reading_for,
)
from semireg._study.survey import Survey
from semireg._study.table import predictor_frame, sides_of
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.types import Floats

FAMILIES = ("gaussian", "binomial", "poisson", "gamma")


def coefficients(survey: Survey, formula: str, named: Any, precision: Precision) -> Answers:
    if isinstance(named, str) and named not in FAMILIES:
        raise ValueError(
            f"`family` must be {listing(FAMILIES)} or a statsmodels family, whose equations are "
            f"linear in the response; got {named!r}."
        )
    left, right = sides_of(formula)
    is_response = not left or left == sides_of(survey.call.formula)[0]
    response = Quantity(survey, None if is_response else left, "formula")
    if response.has_classes and named == "binomial":
        classes = survey.measurement(str(response.column)).values.categories.tolist()
        if len(classes) == 2:  # the second is the success, as in a fit
            response = Quantity(survey, f"{quoted(response.name)} == {classes[1]!r}", "formula")
    if survey.response.censored and response.name == survey.response.name:
        survey.response.censored.model.require_exact("An estimate of coefficients")
    header = [name for name in survey.fit_table.columns if name not in response.variables]
    header += [name for name in survey.data.columns if name not in header and name in right]
    parsed = reading_for(survey).parse(f"{STAND_IN} ~ {right}", [STAND_IN, *header])
    variables = parsed.columns_in([STAND_IN, *header])[1]
    if not variables and not parsed.is_mean:  # its own error names the column that is meant
        predictor_frame(formula, survey.data, reading_for(survey))

    evidence = gather_evidence(survey, [*response.variables, *variables], precision.n_jobs)
    evidence.require_cover(np.ones(len(survey.data), bool))
    model = PlainModel(evidence, response, right, variables, read_family(named))
    is_linear = response.is_linear and not set(variables) & set(evidence.fits)
    observed = model.equation(evidence.observed(is_linear))
    expected = model.equation(evidence.expected(is_linear))
    problem = precision.problem(evidence, observed, expected, np.zeros(len(survey.data), int))
    solution = estimate(problem)
    if np.isnan(solution.values).all():
        raise UnavailableError(
            "The model's equations have no finite solution: the labels are separated by its "
            "terms, or too few. Use fewer terms, or label more rows."
        )

    is_census = not evidence.design.is_drawn.any()
    methods = np.where(solution.fit_weight > 0, ASSISTED, LABELS_ALONE).astype(object)
    methods[np.isnan(solution.values)] = NO_ESTIMATE
    answers = Answers(
        f"Coefficients of {response.name} ~ {right}",
        pd.Index(model.names, name="term"),
        solution.values,
        solution.errors,
        *labels_alone(observed, problem),
        observed.members().sum(axis=0),
        np.full(len(methods), CENSUS, object) if is_census else methods,
        precision.alpha,
        [
            *precision.notes(evidence),
            *gap_notes(evidence, [*response.variables, *variables]),
        ],
        compared=["term"],
    )
    if is_linear and intervals.has_wild_rows(evidence):
        tame = model.equation(evidence.expected(True, is_tame=True)).solve(problem.pair_weights)
        answers = intervals.widened(
            answers, evidence, solution.fit_weight * (solution.all_rows - tame)
        )
    if not is_census and np.ptp(observed.y[observed.chances > 0]) == 0:
        return intervals.without_errors(answers, np.ones(len(methods), bool))
    unsure = answers.index[np.isnan(answers.std_errors)]
    if len(unsure):
        note = (
            f"Too few random labels bear on {listing(unsure, 5)} to give an interval, or those are "
            "all at one extreme. Label more such rows, or merge levels."
        )
        warn(note)
        answers = replace(answers, notes=[*answers.notes, note])
    return answers


class PlainModel:
    """The model whose coefficients are wanted, in columns that are orthonormal over the table."""

    def __init__(
        self,
        evidence: Evidence,
        response: Quantity,
        right: str,
        variables: list[str],
        family: Family,
    ) -> None:
        self.evidence = evidence
        self.response = response
        self.variables = variables
        self.family = family
        self.design, x = _read_terms(evidence, right, variables)
        self.names = ["Intercept"] if self.design.has_intercept else []
        self.names += np.delete(self.design.columns, list(self.design.auxiliary)).tolist()

        columns, offsets = self._split(x)
        scales = np.maximum(np.abs(columns).max(axis=0), 1e-300)
        _, sizes, axes = np.linalg.svd(np.linalg.qr(columns / scales, mode="r"))
        null = axes[np.sum(sizes > ALIASED * sizes[0]) :]
        if len(null):
            tied = [
                name for name, part in zip(self.names, null[0], strict=True) if abs(part) > 1e-6
            ]
            raise ValueError(f"The columns {listing(tied, 5)} are aliased. Leave one of them out.")
        self.basis = axes.T / scales[:, None] / sizes * np.sqrt(len(columns))

        y = response.at(evidence.observed(True), evidence).ravel()
        y = y[~np.isnan(y)]
        if not family.allows(y).all():
            raise ValueError(
                f"The {family.name} family has no mean of {y[~family.allows(y)][0]:g}, which is "
                f"one of the labels of {response.name}. Choose another `family`."
            )
        ones = np.ones(len(y))
        centre, self.parameters = family.start(Labels(y, y, y, ones, ones), 0 * y)
        self.start = (centre - offsets.mean()) * (columns @ self.basis).mean(axis=0)
        # Where the family has a limit, a fitted value keeps within the labels on that side.
        self.limits = np.where(np.isinf(family.limits), family.limits, [y.min(), y.max()])

    def _split(self, x: Floats) -> tuple[Floats, Floats]:
        """Separate a design matrix into the model's columns and its offset."""
        design = self.design
        offsets = [term.columns[0] for term in design.model_terms if term.role == "offset"]
        ones = np.ones((len(x), int(design.has_intercept)))
        columns = np.hstack([ones, np.delete(x, list(design.auxiliary), axis=1)])
        return columns, x[:, offsets].sum(axis=1)

    def equation(self, cases: Cases) -> Score:
        y = self.response.at(cases, self.evidence)
        chances = cases.chances * ~np.isnan(y)
        y = np.nan_to_num(y).clip(*self.limits)
        if not set(self.variables) & set(cases.costly):  # the score is linear in the response
            y = np.sum(chances * y, axis=1, keepdims=True)
            chances = chances.sum(axis=1, keepdims=True)
            cases = cases._replace(chances=chances, costly={})
        x, kept, _ = self.design.transform(cases.table(self.variables))
        columns, offsets = self._split(x)
        full = np.zeros((len(kept), len(self.names) + 1))
        full[kept] = np.column_stack([columns @ self.basis, offsets])
        full = full.reshape(*chances.shape, -1)
        chances = chances * kept.reshape(chances.shape)
        model = self.family, self.parameters, self.basis, self.start
        return Score(np.ascontiguousarray(full[..., :-1]), y, full[..., -1], chances, *model)


def _read_terms(evidence: Evidence, right: str, variables: list[str]) -> tuple[Design, Floats]:
    table = evidence.filled(variables)
    reading = replace(reading_for(evidence.survey), narrowed=True)
    frame = predictor_frame(f"~ {right}", table, reading)
    parsed = frame.design.parsed
    if parsed.joint and not parsed.intercept:  # only linear() codes its terms for that
        terms = " + ".join(map(product_text, [*parsed.joint, *parsed.linear]))
        others = [term.source for term in parsed.specials if term.role != "linear"]
        frame = predictor_frame(" + ".join([f"~ 0 + linear({terms})", *others]), table, reading)
    for term in frame.design.model_terms:
        if term.role not in ("joint", "linear", "offset"):
            raise ValueError(
                f"The formula must be that of a plain linear model, which has no {term.name}. "
                "Put smooths and random terms in the fit, and use poly() or bs() here."
            )
    return frame.design, frame.x
