"""The estimates that a penalized fit has for each term of its formula."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from semireg._families.family import Reported
from semireg._gam.fit import PenalizedFit
from semireg._gam.posterior import Posterior
from semireg._gam.smooth_test import WorkingProblem, smooth_test
from semireg._gam.term import INTERCEPT, BasisTerm, Term
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats


class TermEstimates(NamedTuple):
    values: Floats
    variances: Floats


class SmoothTest(NamedTuple):
    edf: float
    statistic: float
    p_value: float


_REPORTED: "WeakKeyDictionary[PenalizedFit, tuple[Reported, dict[Term, Floats]]]" = (
    WeakKeyDictionary()
)


def _linear_rows(fit: PenalizedFit, predictor: int) -> tuple[list[str], dict[Term, Floats]]:
    """One linear predictor's intercept and linear columns, and the rows that give them."""
    terms = fit.linear_predictors[predictor].coefficients
    labels = {term.label for term in terms}
    names = [INTERCEPT, *(term.name for term in fit.assembly.of_role("linear"))]
    numbers = {name: i for i, name in enumerate(name for name in names if name in labels)}
    origin, rows = np.zeros((1, len(fit.sample.predictors.coding.columns))), dict[Term, Floats]()
    for term in terms:
        if isinstance(term, BasisTerm) and term.label in numbers:
            rows[term] = np.zeros((len(numbers), 1))
            if INTERCEPT in numbers:
                rows[term][0] = term.columns(origin)[0]
            if term.label != INTERCEPT:
                rows[term][numbers[term.label]] = term.chart.matrix[0]
    return list(numbers), rows


def _reported(fit: PenalizedFit) -> tuple[Reported, dict[Term, Floats]]:
    """Those of all the linear predictors as the family reports them, and their loadings."""
    if fit not in _REPORTED:
        _REPORTED[fit] = _report(fit)
    return _REPORTED[fit]


def _report(fit: PenalizedFit) -> tuple[Reported, dict[Term, Floats]]:
    parts = [_linear_rows(fit, k) for k in range(len(fit.linear_predictors))]
    values = [
        sum((rows[t] @ one.coefficients[t][:, 0] for t in rows), np.zeros(len(names)))
        for one, (names, rows) in zip(fit.linear_predictors, parts, strict=True)
    ]
    found = fit.family.reported([one[0] for one in parts], np.concatenate(values), fit.parameters)
    slopes = np.split(found.slopes, np.cumsum(list(map(len, values)))[:-1], axis=1)
    pairs = zip(slopes, parts, strict=True)
    return found, {term: own @ rows[term] for own, (_, rows) in pairs for term in rows}


def linear_names(fit: PenalizedFit) -> list[str]:
    return _reported(fit)[0].names


def linear_loadings(fit: PenalizedFit) -> dict[Term, Floats]:
    """The gradient of each of `linear_names` in a term's coefficients."""
    return _reported(fit)[1]


def linear_coefficients(fit: PenalizedFit) -> TermEstimates:
    """Those of `linear_names`; NaN for any that no label determines."""
    (_, values, _), rows = _reported(fit)
    if not rows:
        return TermEstimates(np.zeros(0), np.zeros(0))
    variances = fit.errors.of_loadings(rows)
    unknown = fit.leader.is_undetermined(fit.leader.layout.join(rows)) & (not fit.is_separated)
    return TermEstimates(np.where(unknown, np.nan, values), variances)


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
        scores = WorkingProblem(
            fit.leader, fit.assembly.x, [term for own in parts.values() for term in own]
        )
        return [
            SmoothTest(term_edf(fit, label), *smooth_test(scores, own, fit.scale_df))
            for label, own in parts.items()
        ]
