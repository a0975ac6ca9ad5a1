"""What a fit says of its random terms: their SDs and correlations, and their levels' effects."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from semireg._gam.banded import quadratic_forms
from semireg._gam.errors import mixed
from semireg._gam.fit import PenalizedFit
from semireg._gam.posterior import Posterior
from semireg._gam.satterthwaite import Satterthwaite
from semireg._gam.term import LOG_STEP, GroupTerm, Parameter, RandomTerm
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats

RESIDUAL = "Residual"
VAGUEST = 2.0  # the standard error of a log SD, past which the labels set it no bounds
FLAT = 100.0  # and that past which it comes more from rounding than from the labels


class Effects(NamedTuple):
    term: RandomTerm
    of: str  # as in the `Parameter` that is their SD
    values: Floats
    variances: Floats


def random_terms(one: Posterior, label: str) -> list[RandomTerm]:
    """There is one for each linear predictor that has it, and they share their parameters."""
    own = [t for t in one.layout.terms if t.label == label and isinstance(t, RandomTerm)]
    return sorted(own, key=lambda term: term.predictor)


def parameters(fit: PenalizedFit, label: str) -> list[Parameter]:
    """On the scale of the link. Of an SD, it is the variance that is averaged over the members."""
    total = np.zeros(1)
    for weight, one in fit.mixture:
        term = random_terms(one, label)[0]
        own = term.parameters(one.weights_of(term))
        total = total + [
            weight * (one.scale * p.value**2 if p.kind == "sd" else p.value) for p in own
        ]
    pairs = zip(own, total.tolist(), strict=True)
    return [p._replace(value=value**0.5 if p.kind == "sd" else value) for p, value in pairs]


def _free(one: Parameter) -> float:
    """The log of an SD, and Fisher's z of a correlation, stretched over its range."""
    if one.kind == "sd":
        return float(np.log(max(one.value, 1e-300)))
    return float(np.arctanh(2 * (one.value - one.least) / (1 - one.least) - 1))


class ComponentIntervals:
    """By the delta method, from the expected information of REML in the heaviest member."""

    def __init__(self, fit: PenalizedFit, alpha: float) -> None:
        self._one, self._has_scale, self._alpha = fit.leader, fit.family.has_scale, alpha
        with single_threaded():
            self._covariance = Satterthwaite(self._one, self._has_scale).covariance

    def of_noise(self, sd: float) -> tuple[float, float]:
        return self._ends(Parameter("sd", "", sd), self._covariance[-1, -1] ** 0.5 / 2)

    def of_term(self, label: str, found: list[Parameter]) -> list[tuple[float, float]]:
        term = random_terms(self._one, label)[0]
        weights, numbers = self._one.weights_of(term), self._one.layout.numbers[term]
        rises = [
            [_free(p) for p in term.parameters(weights * step**side)]
            for step in np.exp(LOG_STEP * np.eye(len(weights)))
            for side in (-1, 1)
        ]
        slopes = (np.array(rises[::2]) - rises[1::2]) / (2 * LOG_STEP)
        errors = np.sqrt((self._covariance[np.ix_(numbers, numbers)] @ slopes * slopes).sum(axis=0))
        if not isinstance(term, GroupTerm):
            return list(map(self._ends, found, errors))
        return [
            self._between(one.value, error, len(term.levels))
            if one.kind == "sd"
            else self._ends(one, error)
            for one, error in zip(found, errors, strict=True)
        ]

    def _between(self, sd: float, error: float, levels: int) -> tuple[float, float]:
        """The variance of the levels' estimates is this one plus noise, and is a scaled chi-square.

        Its size follows from its df and the ``error`` of the log SD, so the interval can reach 0.
        """
        if not error < FLAT:
            return 0.0, np.inf
        df = max(levels - 1, 1 / (2 * error**2), 1)
        ratios = df / stats.chi2.isf([self._alpha / 2, 1 - self._alpha / 2], df)
        return tuple(sd * np.sqrt(np.maximum(1 + error * (2 * df) ** 0.5 * (ratios - 1), 0)))

    def _ends(self, one: Parameter, error: float) -> tuple[float, float]:
        reach = stats.norm.isf(self._alpha / 2) * error * np.array([-1, 1])
        if one.kind != "sd":
            return tuple(one.least + (1 - one.least) * (1 + np.tanh(_free(one) + reach)) / 2)
        return tuple(one.value * np.exp(reach)) if error < VAGUEST else (0.0, np.inf)


def effects(fit: PenalizedFit, label: str) -> Iterator[Effects]:
    """As in lme4, the variances take the unpenalized coefficients as known."""
    members = []
    for _, one in fit.mixture:
        if fit.family.freedom > 1:
            members.append(list(_shown_effects(one, label, fit.family.shown(fit.parameters))))
            continue
        band = one.factor.leading(one.layout.penalized).inverse_band(one.layout.bandwidth)
        members.append(list(_own_effects(one, label, one.scale * band)))
    for own in zip(*members, strict=True):
        moments = mixed(fit.mixture, [one.values for one in own], [one.variances for one in own])
        yield Effects(own[0].term, own[0].of, *moments)


def _own_effects(one: Posterior, label: str, band: Floats) -> Iterator[Effects]:
    for term in random_terms(one, label):
        place = one.layout.places[term]
        for name, rows in term.effects().items():  # no row reaches past the band
            variances = quadratic_forms(rows, band[:, place], np.zeros_like)
            yield Effects(term, name, rows @ one.coefficients[place], variances)


def _shown_effects(one: Posterior, label: str, shown: Floats) -> Iterator[Effects]:
    """Of a term that several linear predictors share, in the combinations that are ``shown``."""
    layout, terms = one.layout, random_terms(one, label)
    factor = one.factor.leading(layout.penalized)
    for term, shares in zip(terms, shown, strict=True):
        for name, own in term.effects().items():
            rows = layout.join({t: share * own for t, share in zip(terms, shares, strict=True)})
            variances = factor.variances(rows.only(np.arange(layout.size) < layout.penalized))
            yield Effects(term, name, rows @ one.coefficients, one.scale * variances)
