"""Metrics learned from the labels, each with a measure of how much it flatters them.

A metric fitted to the labels makes their leave-one-out errors look smaller than new rows' will
be, the more so the freer it is. So each is learned again without each fifth of the labels, and
the loss on those labels, over the loss when they were seen, is its optimism. Where labels come in
groups, every loss leaves whole groups out.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semireg._data.loss import plausibility
from semireg._data.sample import Sample
from semireg._local.kernels import Window
from semireg._local.leave_one_out import Path, SiteLabels, leave_one_out_path
from semireg._metrics.frame import MAX_DIRECTIONS, Shape, StandardFrame
from semireg._metrics.metric import Metric
from semireg._metrics.process import fit_process, single_term_start
from semireg._runtime import heartbeat
from semireg._types import Floats, Ints

MIN_LABELS = 10
MIN_GROUPS = 3  # one to hold out, one to predict, and one to predict it from
PILOT_LABELS, PILOT_SCORED = 2000, 300
PILOT_RIDGES = np.array([1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0])
FOLDS = 5


class Learned(NamedTuple):
    metric: Metric
    optimism: float  # to add to the log of a score
    pilot_score: float  # of a quick local linear fit in this metric, optimism included
    excess: float = 0.0  # the optimism as a mean square, which a score near 0 cannot shrink


class _Learner:
    """Learns the metrics from some labels. The rows of ``x`` are in random order."""

    def __init__(
        self,
        frame: StandardFrame,
        x: Floats,
        site: Ints,
        y: Floats,
        weights: Floats,
        groups: Ints | None,
    ) -> None:
        self.frame, self.x, self.site, self.y, self.weights = frame, x, site, y, weights
        self.groups = groups
        if groups is not None:  # a site then belongs to one group
            site = site * (groups.max() + 1) + groups
        _, self._first, self._of_label = np.unique(site, return_index=True, return_inverse=True)
        self.scored = np.arange(min(len(y), PILOT_SCORED))
        self.start: Floats | None = None

    def without(self, held: Ints) -> "_Learner":
        rest = np.delete(np.arange(len(self.y)), held)
        groups = None if self.groups is None else self.groups[rest]
        learner = _Learner(
            self.frame, self.x[rest], self.site[rest], self.y[rest], self.weights[rest], groups
        )
        learner.start = self.start
        return learner

    def pilot(self, shape: Shape, scored: Ints) -> Path:
        heartbeat()
        labels = SiteLabels(
            KDTree(shape.apply(self.x[self._first])), self._of_label, self.y, self.weights
        )
        counts = (2, 6, 20, 5 * len(self._first))
        windows = [Window("exponential", neighbors=k) for k in counts]
        groups = None if self.groups is None else self.groups[self._first]
        ridges = list(PILOT_RIDGES * labels.tree.m)
        return leave_one_out_path(labels, scored, windows, ridges, groups)

    def loss(self, shape: Shape, scored: Ints) -> Floats:
        """The sum of squared leave-one-out residuals under each pilot setting."""
        return self.pilot(shape, scored).residuals ** 2 @ self.weights[scored]

    def follow_slopes(self, shape: Shape) -> Shape:
        path = self.pilot(shape, self.scored)
        scores = np.log(path.residuals**2 @ self.weights[self.scored] + 1e-20)
        shares = plausibility(scores, 9 * len(self.scored))
        slopes = np.tensordot(shares, path.slopes, 2)
        return shape._replace(matrix=self.frame.stretch(shape.matrix, slopes))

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

    def lengths(self) -> dict[str, Shape]:
        """A length for each term: a set that stays even, with bends, and one of a few terms."""
        term = self.frame.term
        some = slice(int(np.clip(30 * (term.max() + 1), 120, 300)))
        data = (self.x[some], self.y[some], self.weights[some], term)
        even = fit_process(*data, 1.0, self.start)
        self.start, found = even.start, {"lengths": even}
        found["bends"] = fit_process(*data, 1.0, even.start, self.frame.ranges)
        if term.max() > 0:
            first = single_term_start(self.x[:120], self.y[:120], self.weights[:120], term)
            fits = (fit_process(*data, 0.03, start) for start in (even.start, first))
            found["few terms"] = min(fits, key=lambda process: process.cost)
        return {
            name: Shape(
                self.frame.principal(np.diag(np.exp(one.log_relevance / 2)[term])), one.curvature
            )
            for name, one in found.items()
        }

    def metrics(self, even: Shape) -> dict[str, Shape]:
        found = {"even": even} | self.lengths()
        if even.matrix.shape[1] > 1:
            start = Shape(self.with_trend(even.matrix))
            found["slopes"] = self.follow_slopes(self.follow_slopes(start))
        if "few terms" in found:
            found["few terms, slopes"] = self.follow_slopes(found["few terms"])
        else:
            del found["lengths"]
        return found


def learn_metrics(sample: Sample) -> list[Learned]:
    """The standardized metric, and those that the labels suggest."""
    frame = StandardFrame(sample.predictors)
    if not len(frame.term):
        return [Learned(frame.metric("even", Shape(np.zeros((0, 1)))), 0.0, 0.0)]
    even = Shape(frame.principal(np.eye(len(frame.term)), 1e-13))
    some = sample.some_labels(PILOT_LABELS)
    site = sample.label_sites.of_row[some]
    turns = sample.turns[some]
    groups = None if sample.groups is None else turns
    if len(some) < MIN_LABELS or turns.max() + 1 < MIN_GROUPS or not sample.response.any():
        return [Learned(frame.metric("even", even), 0.0, 0.0)]
    x = frame.columns(sample.x[sample.labeled[some]])
    learner = _Learner(frame, x, site, sample.response[some], sample.weights[some], groups)
    shapes = learner.metrics(even)
    seen = {name: learner.loss(shape, learner.scored) for name, shape in shapes.items()}
    unseen = dict(seen)
    if turns.max() + 1 < max(200, 20 * len(frame.term)):  # with more, optimism is negligible
        unseen |= {name: 0 * loss for name, loss in seen.items() if name != "even"}
        for fold in np.unique(turns[learner.scored] % FOLDS):
            hidden = np.flatnonzero(turns % FOLDS == fold)
            held = np.intersect1d(hidden, learner.scored)
            for name, shape in (
                learner.without(held if groups is None else hidden).metrics(even).items()
            ):
                if name != "even":
                    unseen[name] += learner.loss(shape, held)
    learned = []
    for name, shape in shapes.items():
        inside, outside = (np.log(loss[name].min() + 1e-16) for loss in (seen, unseen))
        optimism = round(max(float(outside - inside), 2 * (name != "even") / len(some)), 3)
        metric = frame.metric(name, shape)
        excess = (np.exp(outside) - np.exp(inside)) / len(learner.scored)
        learned.append(Learned(metric, optimism, float(inside) + optimism, round(excess, 6)))
    return learned
