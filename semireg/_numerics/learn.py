"""Metrics learned from the labels, each with a measure of how much it flatters them.

A metric fitted to the labels makes their leave-one-out errors look smaller than new rows' will
be, the more so the freer it is. So each is learned again without each fifth of the labels, and
the loss on those labels, over the loss when they were seen, is its optimism.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semireg._numerics.kernels import Window
from semireg._numerics.local import Labels, Path, leave_one_out_path
from semireg._numerics.process import Process, fit_process, single_term_start
from semireg._numerics.runtime import heartbeat
from semireg._numerics.sample import Predictors, Sample
from semireg._numerics.scores import plausibility
from semireg._numerics.space import Metric, Space
from semireg._types import Floats, Ints

MIN_LABELS = 10
MAX_DIRECTIONS = 20
PILOT_LABELS, PILOT_SCORED = 2000, 300
PILOT_RIDGES = np.array([1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0])
FOLDS = 5


class Learned(NamedTuple):
    metric: Metric
    optimism: float  # to add to the log of a score
    pilot_score: float  # of a quick local linear fit in this metric, optimism included


class Frame:
    """The standardized, fully coded columns that learning starts from and maps out of."""

    def __init__(self, predictors: Predictors) -> None:
        scales = predictors.balanced_scales
        live = scales > 0
        self.predictors, self.to_columns = predictors, (predictors.coding.matrix * scales)[:, live]
        self.term = np.unique(predictors.coding.term[live], return_inverse=True)[1]
        self.covariance = (predictors.covariance * np.outer(scales, scales))[np.ix_(live, live)]

    def metric(self, name: str, matrix: Floats) -> Metric:
        return Metric(name, self.to_columns @ matrix, self.predictors.coding.columns)

    def principal(self, matrix: Floats, tolerance: float = 1e-8) -> Floats:
        """``matrix`` cut to its leading principal axes, with a variance of 1 for each term."""
        values, vectors = np.linalg.eigh(matrix.T @ self.covariance @ matrix)
        keep = values > tolerance * values[-1]
        if keep.sum() > MAX_DIRECTIONS + 4:
            keep &= values >= values[-MAX_DIRECTIONS] * (1 - 1e-9)
        return matrix @ vectors[:, keep] * np.sqrt((self.term.max() + 1) / values[keep].sum())

    def stretch(self, matrix: Floats, slopes: Floats) -> Floats:
        """``matrix`` stretched by the fourth root of the sum of the slopes' outer products."""
        values, vectors = np.linalg.eigh(slopes.T @ slopes)
        if values[-1] < 1e-20:
            return matrix
        return self.principal(matrix @ vectors * np.maximum(values / values[-1], 1e-12) ** 0.25)


class _Learner:
    """Learns the metrics from some labels. The rows of ``x`` are in random order."""

    def __init__(self, frame: Frame, x: Floats, site: Ints, y: Floats, weights: Floats) -> None:
        self.frame, self.x, self.site, self.y, self.weights = frame, x, site, y, weights
        _, self._first, self._of_label = np.unique(site, return_index=True, return_inverse=True)
        self.scored = np.arange(min(len(y), PILOT_SCORED))
        self.processes: dict[str, Process] = {}

    def without(self, held: Ints) -> "_Learner":
        rest = np.delete(np.arange(len(self.y)), held)
        learner = _Learner(
            self.frame, self.x[rest], self.site[rest], self.y[rest], self.weights[rest]
        )
        learner.processes = dict(self.processes)
        return learner

    def pilot(self, matrix: Floats, scored: Ints) -> Path:
        heartbeat()
        labels = Labels(KDTree(self.x[self._first] @ matrix), self._of_label, self.y, self.weights)
        counts = (2, 6, 20, 5 * len(self._first))
        windows = [Window("exponential", neighbors=k) for k in counts]
        return leave_one_out_path(labels, scored, windows, list(PILOT_RIDGES * matrix.shape[1]))

    def loss(self, matrix: Floats, scored: Ints) -> Floats:
        """The sum of squared leave-one-out residuals under each pilot setting."""
        return self.pilot(matrix, scored).residuals ** 2 @ self.weights[scored]

    def follow_slopes(self, matrix: Floats) -> Floats:
        path = self.pilot(matrix, self.scored)
        scores = np.log(path.residuals**2 @ self.weights[self.scored] + 1e-20)
        shares = plausibility(scores, 9 * len(self.scored))
        return self.frame.stretch(matrix, np.tensordot(shares, path.slopes, 2))

    def with_trend(self, matrix: Floats) -> Floats:
        """``matrix`` and, if it was cut, the direction of a ridge regression on every column."""
        if matrix.shape[1] < MAX_DIRECTIONS or matrix.shape[1] == len(matrix):
            return matrix
        u, s, vt = np.linalg.svd(self.x - self.x.mean(axis=0), full_matrices=False)
        y = self.y - self.y.mean()
        penalties = (s**2).sum() * np.logspace(-12, 0, 37)[:, None]
        kept = s**2 / (s**2 + penalties)
        misfit = np.log(np.maximum(y @ y - kept @ (u.T @ y) ** 2, 1e-20))
        penalty = penalties[np.argmin((len(y) - 1) * misfit - np.log1p(-kept).sum(axis=1))]
        trend = vt.T @ (s / (s**2 + penalty) * (u.T @ y))
        rest = trend - matrix @ np.linalg.lstsq(matrix, trend, rcond=None)[0]
        if (length := np.linalg.norm(rest)) <= 1e-6 * np.linalg.norm(trend):
            return matrix
        return np.column_stack([matrix, rest * np.linalg.norm(matrix[:, -1]) / length])

    def lengths(self) -> dict[str, Floats]:
        """A length for each term: one set that stays even, and one that picks a few terms."""
        term = self.frame.term
        some = slice(int(np.clip(30 * (term.max() + 1), 120, 300)))
        data = (self.x[some], self.y[some], self.weights[some], term)
        before = self.processes.get("lengths")
        even = fit_process(*data, 1.0, None if before is None else before.start)
        first = single_term_start(self.x[:120], self.y[:120], self.weights[:120], term)
        sparse = min(
            (fit_process(*data, 0.03, s) for s in (even.start, first)), key=lambda p: p.cost
        )
        self.processes = {"lengths": even, "few terms": sparse}
        return {
            name: self.frame.principal(np.diag(np.exp(process.log_relevance / 2)[term]))
            for name, process in self.processes.items()
        }

    def metrics(self, even: Floats) -> dict[str, Floats]:
        found = {"even": even}
        found["slopes"] = self.follow_slopes(self.follow_slopes(self.with_trend(even)))
        if self.frame.term.max() > 0:
            found |= self.lengths()
            found["few terms, slopes"] = self.follow_slopes(found["few terms"])
        return found


def learn_metrics(sample: Sample) -> list[Learned]:
    """The standardized metric, and those that the labels suggest."""
    frame = Frame(sample.predictors)
    if not len(frame.term):
        return [Learned(frame.metric("even", np.zeros((0, 1))), 0.0, 0.0)]
    even = frame.principal(np.eye(len(frame.term)), 1e-13)
    some = sample.some_labels(PILOT_LABELS)
    site = sample.label_sites.of_row[some]
    if even.shape[1] == 1 or len(some) < MIN_LABELS or not sample.response.any():
        return [Learned(frame.metric("even", even), 0.0, 0.0)]
    x = (sample.x[sample.labeled[some]] - sample.predictors.center) @ frame.to_columns
    learner = _Learner(frame, x, site, sample.response[some], sample.weights[some])
    matrices = learner.metrics(even)
    seen = {name: learner.loss(matrix, learner.scored) for name, matrix in matrices.items()}
    unseen = dict(seen)
    if len(some) < max(200, 20 * len(frame.term)):  # with more labels, optimism is negligible
        unseen |= {name: 0 * loss for name, loss in seen.items() if name != "even"}
        for fold in range(FOLDS):
            held = learner.scored[fold::FOLDS]
            for name, matrix in learner.without(held).metrics(even).items():
                if name != "even":
                    unseen[name] += learner.loss(matrix, held)
    learned = []
    for name, matrix in matrices.items():
        inside, outside = (np.log(loss[name].min() + 1e-16) for loss in (seen, unseen))
        optimism = round(max(0.0, float(outside - inside)), 3)
        metric = frame.metric(name, matrix)
        learned.append(Learned(metric, optimism, float(inside) + optimism))
    return learned


def follow_slopes(space: Space, slopes: Floats) -> Metric:
    """The metric of ``space`` with each term stretched by the root of its typical slope."""
    frame = Frame(space.sample.predictors)
    matrix = np.linalg.lstsq(frame.to_columns, space.metric.matrix, rcond=None)[0]
    size = np.bincount(frame.term, ((slopes @ matrix.T) ** 2).mean(axis=0))
    stretch = np.maximum(size / (size.max() or 1), 1e-12) ** 0.25
    matrix = frame.principal(np.diag(stretch[frame.term]))
    return frame.metric("graph slopes", matrix)


def thin_dimension(points: Floats) -> int:
    """The dimension of the curve or sheet that the points lie on, or 0 if they fill their space.

    It is the number of axes that hold 95% of the variance of a typical neighbourhood.
    """
    count, dimensions = 20, points.shape[1]
    if len(points) < 5 * count:
        return 0
    near = points[KDTree(points).query(points[:: -(-len(points) // 200)], count)[1]]
    variances = np.linalg.svd(near - near.mean(axis=1, keepdims=True), compute_uv=False) ** 2
    held = np.median(variances.cumsum(axis=1) / (variances.sum(axis=1, keepdims=True) + 1e-300), 0)
    dimension = int(np.argmax(held >= 0.95)) + 1
    return dimension if dimension < min(dimensions, 4) else 0
