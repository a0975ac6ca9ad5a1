"""A smoother at fixed settings in one metric, with its leverages and leave-one-out residuals."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from semireg._core.fit import COLUMN_FLOATS, SurfaceValues
from semireg._papers.space import Space
from semireg._utils.memory import blocks
from semireg._utils.types import Floats, Ints

SPREAD_LABELS = 5000  # more than this share their probes at random, which is quicker


# Takes one block of points and whether slopes are wanted. Blocks may run on several threads.
Surface = Callable[[Floats, bool], SurfaceValues]


class LeaveOneOut(NamedTuple):
    """Leave-one-out residuals of the standardized response, and the labels' leverages."""

    residuals: Floats
    leverage: Floats


class Smoother(ABC):
    """An estimator with fixed settings, in the coordinates of ``space``."""

    linear = True  # the fit is a matrix times the labels, and ``bind`` applies that matrix
    exact_loo = False  # ``leave_one_out`` equals real refits
    has_slopes = True
    can_miss = False  # whether some training rows may be out of every label's reach
    exact_columns = 2000  # with more labels than this, leverages and traces are estimated
    landmarks: int | None = None  # the number of nodes, where they are a sample of the rows
    large: tuple[str, ...] = ()  # cached properties that only ``bind`` and ``leverage`` need
    floats_per_point = 1  # working size of the surface at one point, for one response column
    floats_per_column = 1  # working size of ``bind`` for one response column

    def __init__(self, space: Space) -> None:
        self.space, self.sample = space, space.sample

    def __getstate__(self) -> dict[str, Any]:
        """A copy predicts without the large matrices, and builds them again if it needs them."""
        return {name: value for name, value in vars(self).items() if name not in self.large}

    @abstractmethod
    def bind(self, y: Floats) -> Surface:
        """The surface that each column of ``y``, a value for each label, would give."""

    def surface(self) -> Surface:
        """The surface fitted to the sample's standardized response."""
        return self.bind(self.sample.response[:, None])

    def at_labels(self, surface: Surface, labels: Ints) -> Floats:
        points = self.space.labels[labels]
        parts = blocks(len(points), self.floats_per_point)
        return np.concatenate([surface(points[part], False).values for part in parts])

    def leverage(self, labels: Ints) -> Floats:
        """Each label's weight in its own fitted value; estimated past ``exact_columns`` labels."""
        probes = probe_matrix(self.space, labels, self.exact_columns)
        leverage = np.empty(len(labels))
        for columns in blocks(probes.shape[1], self.floats_per_column, COLUMN_FLOATS):
            y = probes[:, columns].toarray()
            own, column = np.nonzero(y[labels])
            fitted = self.at_labels(self.bind(y), labels[own])
            leverage[own] = fitted[np.arange(len(own)), column] * y[labels[own], column]
        return leverage

    def leverage_is_exact(self) -> bool:
        return len(self.sample.labeled) <= self.exact_columns

    def leave_one_out(self, labels: Ints) -> LeaveOneOut:
        """The shortcut: residual over one minus leverage.

        It is 0/0 for a label that no other label reaches. A refit would give that row the
        fallback, its nearest other label, and so does this.
        """
        y, leverage = self.sample.response, self.leverage(labels)
        residuals = y[labels] - self.at_labels(self.surface(), labels)[:, 0]
        alone = np.abs(1 - leverage) < 1e-8
        residuals /= np.where(alone, 1, 1 - leverage)
        if alone.any():
            residuals[alone] = self.fallback_residuals(labels[alone])
        return LeaveOneOut(residuals, leverage)

    def fallback_residuals(self, labels: Ints) -> Floats:
        """Each label minus the mean of those at the nearest other site."""
        sample, site = self.sample, self.sample.label_sites.of_row
        means = pooling(site, sample.weights, len(self.space.sites))[1] @ sample.response
        nearest = self.space.nearest_site(self.space.labels[labels], without=site[labels])
        return sample.response[labels] - nearest @ means


def probe_matrix(space: Space, labels: Ints, exact_columns: int) -> sparse.csc_array:
    """P with one entry of +1 or -1 for each of ``labels``, so that P P' is the identity on them.

    Past ``exact_columns`` labels, several share a column, and that holds only on average. Those
    that share lie far apart, where a smoother gives them little weight in each other's fits.
    """
    sample = space.sample
    count = len(labels) if len(labels) <= exact_columns else min(exact_columns, 512)
    order = np.argsort(np.argsort(sample.shuffled)[labels])
    column = np.arange(len(labels)) % count
    if count < len(labels) <= SPREAD_LABELS:
        points = space.labels[labels[order]]
        gaps = cdist(points[:count], points, "sqeuclidean")
        for label in range(count, len(labels)):
            column[label] = best = gaps[:, label].astype(np.float32).argmax()
            np.minimum(gaps[best], ((points - points[label]) ** 2).sum(axis=1), out=gaps[best])
    signs = np.random.default_rng(sample.seed).choice([-1.0, 1.0], len(labels))
    return sparse.csc_array((signs, (labels[order], column)), shape=(len(sample.labeled), count))


def pooling(of_label: Ints, weights: Floats, points: int) -> tuple[Floats, sparse.csr_array]:
    """The labels' total weight at each point, and the matrix that gives their mean there."""
    total = np.bincount(of_label, weights, points).astype(float)
    entries = (weights / total[of_label], (of_label, np.arange(len(of_label))))
    return total, sparse.csr_array(entries, shape=(points, len(of_label)))
