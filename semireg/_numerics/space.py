"""The coordinates in which distances are measured, and a sample placed in them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from semireg._numerics.bend import Bend
from semireg._numerics.sample import Predictors, Sample
from semireg._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Metric:
    """A map from the design's columns to the coordinates in which distance is measured.

    A fit with ``scaling="learn"`` has one in ``fit.settings["scaling"]``. Pass it as ``scaling``
    to use the same distance again.

    Only a fit makes one. Its other fields are internal, and may change between releases.

    Attributes
    ----------
    name : str
        How it was found.
    columns : tuple of str
        The design columns that it measures.
    """

    name: str
    matrix: Floats  # columns by directions; a distance is the length of (a - b) @ matrix
    columns: tuple[str, ...] = ()
    bend: Floats | None = None  # the four fields of a Bend, which applies before the matrix

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Metric)
            and self.columns == other.columns
            and np.array_equal(self.matrix, other.matrix)
            and np.array_equal(np.asarray(self.bend), np.asarray(other.bend))
        )

    def __hash__(self) -> int:
        return hash((self.columns, self.matrix.shape))

    def __repr__(self) -> str:
        return f"<Metric {self.name!r}: {len(self.matrix)} columns>"


def scaled_metric(name: str, predictors: Predictors, scales: Floats) -> Metric:
    """The metric that multiplies each fully coded column by its scale.

    Directions along which no row varies are rotated away, which changes no distance.
    """
    live = (scales > 0) & (predictors.standard_scales > 0) & (np.diag(predictors.covariance) > 0)
    if not live.any():
        return Metric(name, np.zeros((len(predictors.center), 1)))
    matrix = (predictors.coding.matrix * scales)[:, live]
    covariance = predictors.covariance[np.ix_(live, live)]
    sd = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    if not (varies := values > 1e-14 * values[-1]).all():
        matrix = matrix @ np.linalg.qr((sd * scales[live])[:, None] * vectors[:, varies])[0]
    return Metric(name, matrix)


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
            return Bend(*self.metric.bend).apply(x) @ self.metric.matrix
        return (x - self.sample.predictors.center) @ self.metric.matrix

    def column_slopes(self, x: Floats, slopes: Floats) -> Floats:
        """Slopes along these coordinates at the rows of ``x``, as slopes along its columns."""
        slopes = slopes @ self.metric.matrix.T
        return (
            slopes if self.metric.bend is None else slopes * Bend(*self.metric.bend).derivative(x)
        )

    @cached_property
    def local_dimension(self) -> int:
        """The number of axes that hold 95% of the variance of a typical neighbourhood."""
        points, count = self.graph(1500).points, 20
        if len(points) < 5 * count:
            return self.dimensions
        near = points[KDTree(points).query(points[:: -(-len(points) // 200)], count)[1]]
        variances = np.linalg.svd(near - near.mean(axis=1, keepdims=True), compute_uv=False) ** 2
        held = variances.cumsum(axis=1) / (variances.sum(axis=1, keepdims=True) + 1e-300)
        return int(np.argmax(np.median(held, axis=0) >= 0.95)) + 1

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
