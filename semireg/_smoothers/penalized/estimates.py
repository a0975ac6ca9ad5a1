"""The estimates that a penalized fit has for each term of its formula."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from semireg._runtime import single_threaded
from semireg._smoothers.penalized.errors import mixed
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.posterior import Posterior
from semireg._smoothers.penalized.smooth_test import Scores, smooth_test
from semireg._smoothers.penalized.terms import BasisTerm, LevelEffects, Term
from semireg._types import Floats


class Estimates(NamedTuple):
    values: Floats
    variances: Floats


class SmoothTest(NamedTuple):
    edf: float
    statistic: float
    p_value: float


def linear_loadings(fit: PenalizedFit) -> dict[Term, Floats]:
    """Rows that give the intercept, then each linear column's slope, from a term's coefficients."""
    *slopes, intercept = fit.linear_terms
    rows: dict[Term, Floats] = {t: np.zeros((len(slopes) + 1, 1)) for t in (intercept, *slopes)}
    origin = np.zeros((1, fit.sample.x.shape[1]))
    for term in (intercept, *slopes):
        rows[term][0] = term.columns(origin)[0]
    for number, term in enumerate(slopes, 1):
        rows[term][number] = term.chart.matrix[0]
    return rows


def linear_coefficients(fit: PenalizedFit) -> Estimates:
    """The intercept and the linear columns' slopes; NaN for those that no label determines."""
    rows = linear_loadings(fit)
    values = sum(own @ fit.coefficients[term][:, 0] for term, own in rows.items())
    variances = fit.errors.of_loadings(rows)
    unknown = fit.leader.is_undetermined(fit.leader.layout.join(rows)) & (not fit.is_separated)
    return Estimates(np.where(unknown, np.nan, values), variances)


def random_sd(fit: PenalizedFit, term: LevelEffects) -> float:
    """For a random slope, per unit of its column."""
    variance = sum(weight * one.scale / one.weights_of(term)[0] for weight, one in fit.mixture)
    return float(np.sqrt(variance) / (term.slope.unit if term.slope else 1))


def random_effects(fit: PenalizedFit, term: LevelEffects, levels: int) -> Estimates:
    """Of every level. As in lme4, the variances take the unpenalized coefficients as known."""

    def conditional(one: Posterior) -> Floats:
        variances = one.factor.leading(one.layout.penalized).inverse_band(1)[0]
        return one.scale * variances[one.layout.places[term]]

    means = [one.coefficients[one.layout.places[term]] for _, one in fit.mixture]
    mean, variance = mixed(fit.mixture, means, [conditional(one) for _, one in fit.mixture])
    unit = term.slope.unit if term.slope else 1
    found = Estimates(np.zeros(levels), np.full(levels, random_sd(fit, term) ** 2))
    found.values[term.levels], found.variances[term.levels] = mean / unit, variance / unit**2
    return found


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
