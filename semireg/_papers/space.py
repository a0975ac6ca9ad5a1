"""A sample in the coordinates of one metric."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from semireg._core.sample import Sample
from semireg._geometry.kernels import nearest_mean
from semireg._geometry.log_scale import LogScale
from semireg._geometry.metric import Metric
from semireg._papers.leave_one_out import SiteLabels
from semireg._utils.types import Floats, Ints


class Graph(NamedTuple):
    """The distinct points of a semi-supervised fit: its nodes, then any other labeled points."""

    points: Floats
    mass: Floats  # the number of rows that each node stands for
    of_label: Ints  # the point of each label
    sampled: bool  # whether the nodes are landmarks, not every distinct row


@dataclass(frozen=True, eq=False)
class Space:
    """A sample in the coordinates of one metric."""

    sample: Sample
    metric: Metric
    _graphs: dict[int, Graph] = field(default_factory=dict, repr=False)

    @property
    def dimensions(self) -> int:
        return int(self.metric.matrix.shape[1])

    def project(self, x: Floats) -> Floats:
        if self.metric.bend is not None:
            return LogScale(*self.metric.bend).apply(x) @ self.metric.matrix
        return (x - self.sample.predictors.center) @ self.metric.matrix

    def column_slopes(self, x: Floats, slopes: Floats) -> Floats:
        """Slopes along these coordinates at the rows of ``x``, as slopes along its columns."""
        slopes = slopes @ self.metric.matrix.T
        return (
            slopes
            if self.metric.bend is None
            else slopes * LogScale(*self.metric.bend).derivative(x)
        )

    @cached_property
    def sites(self) -> Floats:
        """The distinct labeled points."""
        sample = self.sample
        return self.project(sample.x[sample.labeled[sample.label_sites.first]])

    @cached_property
    def labels(self) -> Floats:
        return self.sites[self.sample.label_sites.of_row]

    @cached_property
    def tree(self) -> KDTree:
        """Over ``sites``."""
        return KDTree(self.sites)

    def nearest_site(
        self, points: Floats, without: Ints | None = None
    ) -> Floats | sparse.csr_array:
        """Points by ``sites``: weights that pick the nearest, or average those that are tied."""
        precision = np.bincount(self.sample.label_sites.of_row, self.sample.weights)
        return nearest_mean(self.tree, points, precision.astype(float), without)

    @property
    def labels_at_sites(self) -> SiteLabels:
        sample = self.sample
        return SiteLabels(self.tree, sample.label_sites.of_row, sample.response, sample.weights)

    @cached_property
    def spacing(self) -> tuple[float, float]:
        """The usual gap between neighbouring labels, and the diameter of the labels."""
        diameter = float(np.linalg.norm(np.ptp(self.sites, axis=0))) or 1.0
        gaps = self.tree.query(self.labels[self.sample.some_labels(500)], [2])[0]
        return float(np.clip(np.median(gaps), 1e-6 * diameter, diameter)), diameter

    def graph(self, most: int | None) -> Graph:
        """Every distinct row as a node, or ``most`` of them as landmarks that share the mass.

        Labeled rows are nodes unless they would fill over two thirds of the places.
        """
        sample, sites = self.sample, self.sample.predictors.sites
        count = len(sites.first) if most is None else min(most, len(sites.first))
        if count not in self._graphs:
            of_label = sites.of_row[sample.labeled]
            nodes, labeled = np.arange(len(sites.first)), np.unique(of_label)
            if sampled := count < len(nodes):
                priority = np.random.default_rng(sample.seed).random(len(nodes))
                priority[labeled] -= 3 * len(labeled) <= 2 * count
                nodes = np.sort(np.argpartition(priority, count)[:count])
            chosen = np.r_[nodes, np.setdiff1d(labeled, nodes)]
            order = np.argsort(chosen)
            self._graphs[count] = Graph(
                self.project(sample.x[sites.first[chosen]]),
                sites.counts[nodes] * (sample.rows / sites.counts[nodes].sum()),
                order[np.searchsorted(chosen[order], of_label)],
                sampled,
            )
        return self._graphs[count]
