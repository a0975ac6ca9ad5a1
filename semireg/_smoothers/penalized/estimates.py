"""The estimates that a penalized fit has for each term of its formula."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from semireg._runtime import single_threaded
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.posterior import Posterior
from semireg._smoothers.penalized.smooth_test import Scores, smooth_test
from semireg._smoothers.penalized.terms import INTERCEPT, BasisTerm, Term
from semireg._types import Floats


class Estimates(NamedTuple):
    values: Floats
    variances: Floats


class SmoothTest(NamedTuple):
    edf: float
    statistic: float
    p_value: float


def linear_names(fit: PenalizedFit, predictor: int = 0) -> list[str]:
    """Of one linear predictor's coefficients: any intercept, then the linear columns."""
    labels = {term.label for term in fit.leader.layout.terms if term.predictor == predictor}
    names = [INTERCEPT, *(term.name for term in fit.assembly.of_role("linear"))]
    return [name for name in names if name in labels]


def linear_loadings(fit: PenalizedFit, predictor: int = 0) -> dict[Term, Floats]:
    """Rows that give each of `linear_names` from a term's coefficients."""
    numbers = {name: number for number, name in enumerate(linear_names(fit, predictor))}
    origin, rows = np.zeros((1, len(fit.sample.predictors.coding.columns))), dict[Term, Floats]()
    for term in fit.linear_predictors[predictor].coefficients:
        if isinstance(term, BasisTerm) and term.label in numbers:
            rows[term] = np.zeros((len(numbers), 1))
            if INTERCEPT in numbers:
                rows[term][0] = term.columns(origin)[0]
            if term.label != INTERCEPT:
                rows[term][numbers[term.label]] = term.chart.matrix[0]
    return rows


def linear_coefficients(fit: PenalizedFit, predictor: int = 0) -> Estimates:
    """Those of `linear_names`; NaN for any that no label determines."""
    if not (rows := linear_loadings(fit, predictor)):
        return Estimates(np.zeros(0), np.zeros(0))
    fitted = fit.linear_predictors[predictor].coefficients
    values = sum(own @ fitted[term][:, 0] for term, own in rows.items())
    variances = fit.errors.of_loadings(rows)
    unknown = fit.leader.is_undetermined(fit.leader.layout.join(rows)) & (not fit.is_separated)
    return Estimates(np.where(unknown, np.nan, values), variances)


def term_edf(fit: PenalizedFit, label: str) -> float:
    def own(one: Posterior) -> Iterator[float]:
        places = one.layout.places.items()
        return (one.coefficient_edf[place].sum() for term, place in places if term.label == label)

    return float(sum(weight * sum(own(one)) for weight, one in fit.mixture))


def tested(fit: PenalizedFit, labels: Sequence[str]) -> list[SmoothTest]:
    parts = {
        label: [term for term in fit.tested_terms([label]) if isinstance(term, BasisTerm)]
        for label in labels
    }
    if not parts:
        return []
    with single_threaded():
        scores = Scores(
            fit.leader, fit.assembly.x, [term for own in parts.values() for term in own]
        )
        return [
            SmoothTest(term_edf(fit, label), *smooth_test(scores, own, fit.scale_df))
            for label, own in parts.items()
        ]
