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

MOST_PROBES = 512  # columns that estimate the leverages where there are too many labels
SPREAD_LABELS = 5000  # more labels than this share their probes at random, which is quicker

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
        self.space = space
        self.sample = space.sample

    def __getstate__(self) -> dict[str, Any]:
        """A copy predicts without the large matrices, and builds them again if it needs them."""
        return {name: value for name, value in vars(self).items() if name not in self.large}

    @abstractmethod
    def bind(self, y: Floats) -> Surface:
        """Fit a surface to each column of ``y``, which has a row for each label."""

    def surface(self) -> Surface:
        """Fit the surface to the sample's standardized response."""
        return self.bind(self.sample.response[:, None])

    def at_labels(self, surface: Surface, labels: Ints) -> Floats:
        points = self.space.labels[labels]
        parts = blocks(len(points), self.floats_per_point)
        return np.concatenate([surface(points[part], False).values for part in parts])

    def leverage(self, labels: Ints) -> Floats:
        """Compute each label's weight in its own fitted value, by fitting to unit responses."""
        probes = probe_matrix(self.space, labels, self.exact_columns)
        leverage = np.empty(len(labels))
        for columns in blocks(probes.shape[1], self.floats_per_column, COLUMN_FLOATS):
            y = probes[:, columns].toarray()
            probed, column = np.nonzero(y[labels])
            fitted = self.at_labels(self.bind(y), labels[probed])
            leverage[probed] = fitted[np.arange(len(probed)), column] * y[labels[probed], column]
        return leverage

    def leverage_is_exact(self) -> bool:
        return len(self.sample.labeled) <= self.exact_columns

    def leave_one_out(self, labels: Ints) -> LeaveOneOut:
        """Divide each residual by one minus its leverage, as in section 5.1.4 of the LLSR paper.

        That is 0/0 for a label that no other label reaches. A refit would give that row the
        fallback, its nearest other label, and so does this.
        """
        leverage = self.leverage(labels)
        residuals = self.sample.response[labels] - self.at_labels(self.surface(), labels)[:, 0]
        is_alone = np.abs(1 - leverage) < 1e-8
        residuals /= np.where(is_alone, 1, 1 - leverage)
        if is_alone.any():
            residuals[is_alone] = self.fallback_residuals(labels[is_alone])
        return LeaveOneOut(residuals, leverage)

    def fallback_residuals(self, labels: Ints) -> Floats:
        """Subtract from each label the mean of the labels at the nearest other site."""
        y = self.sample.response
        site = self.sample.label_sites.of_row[labels]
        nearest = self.space.nearest_site(self.space.labels[labels], without=site)
        return y[labels] - nearest @ (self.space.site_means @ y)


def probe_matrix(space: Space, labels: Ints, exact_columns: int) -> sparse.csc_array:
    """Build P, with one entry of +1 or -1 for each of ``labels``, so that P P' is the identity.

    Past ``exact_columns`` labels, several share a column, and that holds only on average. Those
    that share lie far apart, where a smoother gives them little weight in each other's fits.
    """
    sample = space.sample
    count = len(labels) if len(labels) <= exact_columns else min(exact_columns, MOST_PROBES)
    order = np.argsort(np.argsort(sample.shuffled)[labels])
    column = np.arange(len(labels)) % count
    if count < len(labels) <= SPREAD_LABELS:
        points = space.labels[labels[order]]
        gaps = cdist(points[:count], points, "sqeuclidean")  # from each column's nearest label
        for label in range(count, len(labels)):
            farthest = gaps[:, label].astype(np.float32).argmax()
            column[label] = farthest
            to_label = ((points - points[label]) ** 2).sum(axis=1)
            np.minimum(gaps[farthest], to_label, out=gaps[farthest])
    signs = np.random.default_rng(sample.seed).choice([-1.0, 1.0], len(labels))
    return sparse.csc_array((signs, (labels[order], column)), shape=(len(sample.labeled), count))
