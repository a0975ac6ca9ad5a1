"""What the terms of a model take from all the rows: ranges, landmarks and bases."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from semireg._core.fit import column_limits
from semireg._core.sample import Sample
from semireg._gam.bases.builders import CURVE_POWER, build_curves, build_surfaces
from semireg._gam.bases.functions import Curves, Surfaces
from semireg._gam.bases.graph import RowGraph
from semireg._gam.bases.landmarks import line_landmarks, spread_landmarks
from semireg._gam.bases.nodes import NodeFunctions
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.term import CoordinateMap, Penalty
from semireg._geometry.log_scale import LogScale, unskewing
from semireg._geometry.metric import Metric
from semireg._geometry.views import principal_axes
from semireg._utils.types import Floats

SHAPING_ROWS = 3000  # with more rows, this many that are spread through them shape the bases
MOST_AXES = 60
LINE_SHARE = 0.3  # of the landmarks are enough in one dimension
UNIT_RANK = 4  # the roughness is 1 for the function that comes this many after the planes


class Columns:
    """Some columns of the design. Whatever is costly is kept with the predictors, for all folds."""

    def __init__(self, sample: Sample, columns: Sequence[int]) -> None:
        self.columns, self._key = np.array(columns, np.intp), tuple(columns)
        self._whole, self.predictors = sample.predictors, sample.predictors.subset(self._key)
        self.center = self.predictors.winsorized.center
        self.limits = column_limits(self.predictors, sample.labeled)

    @cached_property
    def rows(self) -> Floats:
        """Rows of the whole design that stand for all, with any wild value in these pulled in."""
        rows = self._whole.x[self._whole.some_rows(SHAPING_ROWS)]
        rows[:, self.columns] = np.clip(rows[:, self.columns], *self.predictors.winsorized.box)
        return rows

    def chart(self, matrix: Floats, bend: Floats | None = None) -> CoordinateMap:
        bent = None if bend is None else LogScale(*bend)
        return CoordinateMap(self.columns, self.center, matrix, self.limits, bent)

    def column_chart(self, position: int) -> CoordinateMap:
        """One of the columns, standardized."""
        own, (low, high) = [position], self.limits
        spread = self.rows[:, self.columns[position]].std() or 1.0
        matrix = np.array([[1 / spread]])
        return CoordinateMap(self.columns[own], self.center[own], matrix, (low[own], high[own]))

    def curves(
        self, position: int, size: int, period: float | None = None, power: float = CURVE_POWER
    ) -> Curves | None:
        """In ``column_chart``; None for a column with too few values to curve or to cycle."""

        def build() -> Curves | None:
            chart = self.column_chart(position)
            values = chart.apply(self.rows)[:, 0]
            cycle = period and period * chart.matrix[0, 0]
            varies = can_cycle(values, cycle) if cycle else can_curve(values)
            return build_curves(values, size, cycle, power) if varies else None

        return self.predictors.kept(("curves", position, size, period, power), build)

    def log_chart(self) -> CoordinateMap | None:
        """The one column on a log scale, standardized; None unless it is skewed."""
        rows = self.rows[:, self.columns]
        bend = unskewing(rows, self.predictors.winsorized.box, np.zeros(1, np.intp))
        if not bend.curvature.any():
            return None
        matrix = np.array([[1 / bend.apply(rows).std()]])
        return CoordinateMap(
            self.columns, self.center, matrix, bend.within_poles(*self.limits), bend
        )

    def metric_chart(self, metric: Metric) -> CoordinateMap:
        chart = self.chart(metric.matrix, metric.bend)
        if metric.matrix.shape[1] <= MOST_AXES:
            return chart
        axes = self.predictors.recent(
            ("axes", metric),
            lambda: principal_axes(chart.apply(self.rows), MOST_AXES),
        )
        return chart._replace(matrix=metric.matrix @ axes)

    def landmarks(self, metric: Metric, count: int) -> Floats:
        def build() -> Floats:
            points = self.metric_chart(metric).apply(self.rows)
            if points.shape[1] > 1 or not np.ptp(points):
                return spread_landmarks(points, count)
            fewer = max(round(LINE_SHARE * count), min(count, 20))
            return line_landmarks(points[:, 0], fewer)[:, None]

        return self.predictors.recent(("landmarks", metric, count), build)

    def surfaces(
        self, metric: Metric, count: int, neighborhood: Neighborhood, curved: bool = False
    ) -> Surfaces | None:
        """In ``metric_chart``; None if the rows are all alike, or no function of them is smooth."""

        def build() -> Surfaces | None:
            if len(landmarks := self.landmarks(metric, count)) < 2:
                return None
            rows = self.metric_chart(metric).apply(self.rows)
            found = build_surfaces(landmarks, neighborhood, rows, curved)
            return found if found.size else None

        key = "surfaces", metric, count, neighborhood, curved
        return self.predictors.recent(key, build)

    def graph(self, metric: Metric, count: int) -> RowGraph:
        """In ``metric_chart``."""
        build = lambda: RowGraph(self.metric_chart(metric).apply(self.rows), count)  # noqa: E731
        return self.predictors.recent(("graph", replace(metric, graph=None), count), build)

    def along_graph(self, metric: Metric, count: int, near: Neighborhood) -> NodeFunctions | None:
        """The basis that ``metric.graph`` names; None if the rows are all alike."""

        def build() -> NodeFunctions | None:
            assert metric.graph
            (use, neighbors), graph = metric.graph, self.graph(metric, count)
            if len(graph.graph.nodes) < 2:
                return None
            if use == "paths":
                found = graph.by_paths(neighbors, near)
                return found if found.size else None
            return graph.by_penalty(near.neighbors or neighbors, near.ridge)

        return self.predictors.recent(("along graph", metric, count, near), build)


def can_curve(values: Floats) -> bool:
    inner = (values - values.min()) / (np.ptp(values) or 1)
    return bool(((inner > 1e-3) & (inner < 1 - 1e-3)).any())


def can_cycle(values: Floats, period: float) -> bool:
    """Whether the values fall at more than one point of the cycle."""
    turns = (values - values[0]) / period
    return bool(np.abs(turns - np.round(turns)).max() > 1e-6)


def roughness_penalties(name: str, roughness: Floats, dimensions: int) -> tuple[Penalty, Penalty]:
    """One penalty on roughness and one on size. Their ratio acts as the range of a process."""
    roughness = roughness / roughness[min(dimensions + UNIT_RANK, len(roughness) - 1)]
    return (
        Penalty(f"{name}roughness", "roughness", roughness),
        Penalty(f"{name}size", "size", np.ones(len(roughness))),
    )
