"""How alike the residuals of nearby labels are: in the table's order, or along a serial term."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import signal, sparse, stats

from semireg._gam.fit import PenalizedFit
from semireg._gam.layout import MatrixRows
from semireg._gam.terms.serial import SerialEffects
from semireg._model.model import Model
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Floats, Ints

MOST_LABELS = 5000  # the first so many show any correlation that matters
LEAST_CORRELATION, LEVEL = 0.3, 1e-3  # of successive residuals, and of its test
TREND_LABELS = 81  # a local parabola through this many is a trend, and what it leaves is detail
QUICKLY = 0.75  # noise keeps less than this of its correlation at the next lag; a curve keeps more
DRIFT_PARTS = 20  # a likeness that lasts for such a part of a series is a drift, and is not counted
SORTED = 0.2  # of the steps in the response that go against its trend; with fewer, it is sorted


class Correlations(NamedTuple):
    """At each lag that has a pair of labels."""

    lags: Ints
    found: Floats
    expected: Floats  # under the model
    pairs: Ints


class Series:
    """The labels in order, one group after another, with their standardized residuals.

    Those are the fit's own if it is penalized, and else leave-one-out where that is quick. A serial
    term is counted as a part of them, and gives the order and the times.
    """

    def __init__(self, model: Model) -> None:
        sample, fit = model.sample, model.fit
        self._fit = fit if isinstance(fit, PenalizedFit) else None
        terms = self._fit.leader.layout.terms if self._fit else []
        self.term = next(
            (one for one in terms if isinstance(one, SerialEffects) and not one.predictor), None
        )
        if self._fit:
            residuals, weights = self._fit.leader.working.first
        else:
            own = model.loo_residuals if fit.has_leverage else sample.residuals(fit.at_labels)
            residuals, weights = own, sample.weights
        groups = sample.label_groups
        places = (0 if groups is None else groups) + 1j * np.arange(len(residuals))
        if self._fit and self.term:
            places = self.term.places(x := sample.x[sample.labeled])
            residuals = residuals + self._fit.term_values(self.term.label, x)
        self.labels = np.argsort(places, kind="stable")[:MOST_LABELS]
        self.groups, self._weights = places.real[self.labels], weights[self.labels]
        self._times = places.imag[self.labels]
        self.residuals = residuals[self.labels] * np.sqrt(self._weights)

    def correlations(self, lags: Iterable[int], values: Floats | None = None) -> Correlations:
        """Between labels so many places apart, of the residuals or of ``values`` in their place."""
        own, rows = self.residuals if values is None else values, []
        own = (own - own.mean() * (not self.term)) / (np.std(own) or 1)
        for lag in lags:
            if len(first := np.flatnonzero(self.groups[lag:] == self.groups[:-lag])):
                with single_threaded():
                    expected = self._expected(first, first + lag)
                rows.append((lag, np.mean(own[first] * own[first + lag]), expected, len(first)))
        return Correlations(*(np.array([row[i] for row in rows]) for i in range(4)))

    def detail(self) -> Floats | None:
        """What the fit follows, beyond a trend, along any predictors that rise with the labels.

        A flexible smooth of time can take up all the correlation of the noise.
        """
        if not (fit := self._fit) or len(self.labels) < TREND_LABELS:
            return None
        steps = np.diff(x := fit.assembly.x[self.labels], axis=0)
        if not (is_time := (steps > 0).all(axis=0) | (steps < 0).all(axis=0)).any():
            return None
        along = fit.link_values(np.where(is_time, x, np.quantile(x, 0.5, 0, method="lower")))
        return np.asarray(along - signal.savgol_filter(along, TREND_LABELS, 2)) * self._weights**0.5

    def _expected(self, first: Ints, second: Ints) -> float:
        """Fitting makes the residuals of like rows unlike, by their entry of the hat matrix."""
        if not (fit := self._fit):
            return 0.0
        one, roots = fit.leader, np.sqrt(self._weights)
        if self.term:
            variance = 1 / one.weights_of(self.term)[0]
            places = self.groups + 1j * self._times
            shared = (
                roots[first] * roots[second] * self.term.correlations(places[first], places[second])
            )
            return float(variance * shared.mean() / (1 + variance * self._weights.mean()))
        x = fit.assembly.x[self.labels]
        rows = one.layout.join({t: t.columns(x) for t in one.layout.terms if not t.predictor})
        scaled = sparse.diags_array(roots, format="csr")
        sums, gaps = (
            one.factor.variances(
                MatrixRows(None if rows.random is None else by @ rows.random, by @ rows.dense)
            )
            for by in (scaled[first] + scaled[second], scaled[first] - scaled[second])
        )
        return float(np.mean(gaps - sums) / 4 / max(1 - fit.leverage.mean(), 1e-3))


def has_runs(model: Model) -> bool:
    """Whether successive labels have more alike residuals than chance and any drift explain."""
    series = Series(model)
    if series.term or not series.residuals.std() > 1e-6 * model.sample.spread:
        return False
    count, groups = len(series.labels), len(np.unique(series.groups))
    far = max(count // groups // DRIFT_PARTS, 2)
    scores, first = _scores(series.residuals), np.flatnonzero(np.diff(series.groups) == 0)
    if not len(first) or _is_sorted(model.sample.y[series.labels], series.groups):
        return False
    least = max(LEAST_CORRELATION, stats.norm.isf(LEVEL) / np.sqrt(len(first)))
    # The fit can hide no more correlation than its leverage, so most fits need no exact figure.
    leverage, centered = model.fit.leverage[series.labels].mean(), scores - scores.mean()
    hidden = leverage / max(1 - model.fit.leverage.mean(), 1e-3)
    if np.mean(centered[first] * centered[first + 1]) / (scores.var() or 1) + hidden > least:
        own = series.correlations([1, far] if far > 4 else [1], scores)
        near, *drift = own.found - own.expected
        if near > least:
            return bool(near > 2 * max(drift, default=0))
    if groups > 1 or (detail := series.detail()) is None:
        return False
    whole = _scores(series.residuals + detail)
    near, second = (np.mean(whole[lag:] * whole[:-lag]) / whole.var() for lag in (1, 2))
    return bool(near > least and second < QUICKLY * near)


def _scores(values: Floats) -> Floats:
    """Normal scores, so that no outlier counts for much."""
    return np.asarray(stats.norm.ppf(stats.rankdata(values) / (len(values) + 1)))


def _is_sorted(y: Floats, groups: Floats) -> bool:
    """Sorting by the response, even within blocks, makes runs whatever the labels are like."""
    steps = np.sign(np.diff(y))[np.diff(groups) == 0]
    return bool(min(np.sum(steps > 0), np.sum(steps < 0)) < SORTED * np.sum(steps != 0))
