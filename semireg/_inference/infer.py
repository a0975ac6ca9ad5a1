"""Standard errors, degrees of freedom, intervals and tests, for any estimand of a fit."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from semireg._gam.errors import Points, mixed
from semireg._gam.fit import PenalizedFit
from semireg._gam.layout import MatrixRows
from semireg._gam.posterior import Posterior
from semireg._gam.term import RandomTerm
from semireg._gam.undetermined import is_unknown
from semireg._gam.unshrunk import unshrunk, unshrunk_df
from semireg._inference import standard_errors
from semireg._inference.estimand import OTHER, POINTS, Estimand
from semireg._inference.multiplicity import t_limit
from semireg._model.model import Model
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats

DISTINCT = 1e-9  # a combination of standardized estimates with less variance than this is none


class Inferred(NamedTuple):
    estimate: Floats
    std_error: Floats
    df: Floats

    @property
    def statistic(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimate / self.std_error

    @property
    def p_value(self) -> Floats:
        return 2 * special.stdtr(self.df, -np.abs(self.statistic))

    def table(self, alpha: float, index: Any = None) -> pd.DataFrame:
        margin = t_limit(alpha, self.df) * self.std_error
        columns = self._asdict() | {"conf_low": self.estimate - margin}
        columns |= {"conf_high": self.estimate + margin, "statistic": self.statistic}
        return pd.DataFrame(columns | {"p_value": self.p_value}, index)


class Test(NamedTuple):
    df: float
    df_resid: float
    statistic: float
    p_value: float


NO_TEST = Test(np.nan, np.nan, np.nan, np.nan)


class Errors:
    """The errors of a fit's estimands. A fit that has none gives a warning that says why."""

    def __init__(self, model: Model) -> None:
        self.model, self._source = model, standard_errors.error_model(model)
        self._fit = model.fit if isinstance(model.fit, PenalizedFit) else None
        self._mixture, self.is_freed = self._fit.errors.mixture if self._fit else [], False

    def freeing(self, free: Estimand | None) -> "Errors":
        """Those of a fit whose joint smooth does not shrink these contrasts."""
        if free is None or not self.model.is_sound:
            return self
        labels = [term.name for term in self.model.frame.design.model_terms if term.role == "joint"]
        known = np.isfinite(free.values)
        own = {term: rows[known] for term, rows in free.loadings.items() if term.label in labels}
        if not any(rows.any() for rows in own.values()):
            return self
        other = copy(self)
        with single_threaded():
            mixture = [(weight, unshrunk(one, own)) for weight, one in self._mixture]
        vars(other).update(_mixture=mixture, is_freed=True)
        return other

    def _members(self, estimand: Estimand) -> Iterator[tuple[Posterior, MatrixRows, Floats]]:
        """Each with its rows, and what it adds to the fit's values."""
        assert self._fit
        count, last = len(estimand.values), self._fit.leader.layout.terms[-1]
        loadings = estimand.loadings or {last: np.zeros((count, last.size))}
        rows = [one.layout.join(loadings) for _, one in self._mixture]
        pairs = zip(self._fit.mixture, rows, strict=True)
        center = sum(weight * (own @ one.coefficients) for (weight, one), own in pairs)
        for (_, one), own in zip(self._mixture, rows, strict=True):
            yield one, own, own @ one.coefficients - center

    def infer(self, estimand: Estimand, with_df: bool = True) -> Inferred:
        """What the labels do not determine is NaN, and so are the errors of an unsound fit."""
        values, model = estimand.values, self.model
        df = np.full(len(values), model.fit.error_df)
        with single_threaded():
            if fit := self._fit:
                shifts, variances = self._moments(estimand)
                values = values + shifts * self.is_freed
                if np.isnan(variances).any() and estimand.loadings:
                    values = np.where(is_unknown(fit, estimand.loadings), np.nan, values)
                df = self._df(estimand) if with_df else df
            else:
                variances = self._of_points(estimand)
        variances = variances + np.sum(estimand.gradient.get(OTHER, [[0]]) ** np.array(2), axis=1)
        is_known = ~np.isnan(values)
        errors = np.where(is_known & model.is_sound, np.sqrt(np.maximum(variances, 0)), np.nan)
        return Inferred(values, errors, np.where(np.isnan(errors), np.nan, df))

    def _points(self, estimand: Estimand) -> Points | None:
        return None if estimand.x is None else Points(estimand.x, estimand.gradient[POINTS])

    def _moments(self, estimand: Estimand) -> tuple[Floats, Floats]:
        assert self._fit
        means, variances, points = [], [], self._points(estimand)
        for one, rows, mean in self._members(estimand):
            variance = one.variances(rows)
            for term in one.layout.random_terms:  # each member has a serial term of its own
                if points and term in estimand.loadings and not term.predictor:
                    assert isinstance(term, RandomTerm)
                    variance += one.scale * points.new_variances(term, one.weights_of(term))
            means.append(mean)
            variances.append(variance)
        return mixed(self._mixture, means, variances)

    def _df(self, estimand: Estimand) -> Floats:
        assert self._fit
        fit, count = self._fit, len(estimand.values)
        if estimand.loadings and not self.is_freed:
            return fit.errors.df_of_loadings(estimand.loadings, self._points(estimand))
        if self.is_freed and (one := self._mixture[0][1]).layout.random:
            rows, covariance = (
                one.layout.join(estimand.loadings),
                fit.errors.satterthwaite.covariance,
            )
            return np.minimum(unshrunk_df(one, rows, covariance), fit.error_df)
        groups = fit.sample.label_groups  # the df are then those of a difference between groups
        most = np.inf if groups is None or not self.is_freed else max(groups.max() - 1, 1)
        return np.full(count, min(fit.error_df, most), float)

    def _of_points(self, estimand: Estimand) -> Floats:
        """The variances of a fit that has no coefficients."""
        if not self._source or estimand.x is None:
            return np.full(len(estimand.values), np.nan)
        x, shares = estimand.x, sparse.csr_array(estimand.gradient[POINTS])
        if (np.diff(shares.indptr) == 2).all() and not shares.sum(axis=1).any():
            high, low = x[shares.indices[::2]], x[shares.indices[1::2]]
            return self._source.of_differences(high, low) * shares.data[::2] ** 2
        rows = zip(
            *(np.split(own, shares.indptr[1:-1]) for own in (shares.indices, shares.data)),
            strict=True,
        )
        return np.array([self._source.of_sum(x[at], own) if len(at) else 0 for at, own in rows])

    def covariance(self, estimand: Estimand) -> Floats:
        """Of a penalized fit's estimand, as if the labels determined all of it."""
        other = estimand.gradient.get(OTHER, np.zeros((len(estimand.values), 0)))
        total, means = other @ other.T, []
        with single_threaded():
            members = zip(self._mixture, self._members(estimand), strict=True)
            for (weight, _), (one, rows, mean) in members:
                total = total + weight * _covariance(one, rows)
                means.append(mean)
        weights = np.array([weight for weight, _ in self._mixture])
        between = np.array(means) - weights @ means
        return total + between.T * weights @ between

    def test(self, estimand: Estimand, given: int = 0) -> Test:
        """Wald's F test that its values are zero, ``given`` that so many of the first ones are.

        The denominator's df pool those of independent parts, as in lmerTest.
        """
        if not (len(estimand.values) > given and self.model.is_sound):
            return NO_TEST
        values, covariance = self.infer(estimand, False).estimate, self.covariance(estimand)
        if not (np.isfinite(values).all() and np.isfinite(covariance).all()):
            return NO_TEST
        rest, first = np.eye(len(values))[given:], _whitener(covariance[:given, :given])
        rest[:, :given] = -covariance[given:, :given] @ first.T @ first
        parts = _whitener(rest @ covariance @ rest.T, covariance.diagonal()[given:]) @ rest
        if not (count := len(parts)):
            return NO_TEST
        statistic = float(np.mean((parts @ values) ** 2))
        with single_threaded():
            each = self._df(estimand.combined(parts))
        df = float(each.min())
        if df > 2 and np.ptp(each.clip(max=1e15)):
            df = 2 + 1 / float(np.mean(1 / (each - 2)))
        if np.isinf(df):
            return Test(count, df, statistic, special.chdtrc(count, count * statistic))
        return Test(count, df, statistic, special.fdtrc(count, df, statistic))


def _covariance(one: Posterior, rows: MatrixRows) -> Floats:
    """As `Posterior.variances`, between the rows too."""
    dense = rows.dense if rows.random is None else np.hstack([rows.random.toarray(), rows.dense])
    solved = one.factor.solve(dense.T)
    own = solved.T @ one.meat.times(solved) if one.meat else one.scale * dense @ solved
    for shifts in (one.parameter_shifts, one.smoothing_shifts):
        if shifts is not None:
            own += dense @ shifts @ (dense @ shifts).T
    return (own + own.T) / 2


def _whitener(covariance: Floats, variances: Floats | None = None) -> Floats:
    """Rows that give independent combinations of variance 1. ``variances`` set what is rounding."""
    variances = covariance.diagonal() if variances is None else variances
    units = np.sqrt(np.where(variances > 0, variances, 1))
    sizes, axes = np.linalg.eigh(covariance / units / units[:, None])
    return (axes[:, sizes > DISTINCT] / np.sqrt(sizes[sizes > DISTINCT])).T / units
