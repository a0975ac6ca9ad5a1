"""The parts of the one smooth that a formula's plain terms make together."""

from functools import cached_property

import numpy as np

from semireg._data.sample import Sample
from semireg._data.terms import ModelTerm
from semireg._metrics.lengths import Lengths, principal_axes
from semireg._metrics.metric import Metric
from semireg._smoothers.penalized.bases import Plane
from semireg._smoothers.penalized.builders import build_trend_effects
from semireg._smoothers.penalized.roughness import Neighborhood
from semireg._smoothers.penalized.rows import Columns, can_curve, roughness_penalties
from semireg._smoothers.penalized.settings import Joint
from semireg._smoothers.penalized.terms import BasisTerm, Penalty
from semireg._types import Floats

MOST_SEPARATE = 40  # with more terms than this, none has its own penalty or its own curve
CURVES = 8  # functions in the curve of one column, or of the trend
TREND_AXES = 3


class JointTerms:
    """Builds each part once, so that the members of an average share those they have in common."""

    def __init__(self, sample: Sample, term: ModelTerm) -> None:
        self.label, self.columns = term.name, Columns(sample, term.columns)
        self.frame = self.columns.frame
        self.count = len(np.unique(self.frame.term))  # of the terms that vary
        self._surfaces: dict[tuple, list[BasisTerm]] = {}
        self._trends: dict[bytes, BasisTerm] = {}

    def terms(self, joint: Joint, landmarks: int) -> list[BasisTerm]:
        if joint.metric.graph:
            return self._along_graph(joint, landmarks)
        trend = joint.metric.trend
        additive = [self.shared_ridge] if trend is None else self.additive(trend)
        return [*additive, *self.surface(joint.metric, landmarks, joint.neighborhood)]

    def additive(self, trend: Floats) -> list[BasisTerm]:
        if (key := trend.tobytes()) not in self._trends:
            self._trends[key] = self._trend_effects(trend)
        return [self.separate_ridges, *self._curves, self._trends[key]]

    def surface(self, metric: Metric, count: int, neighborhood: Neighborhood) -> list[BasisTerm]:
        key = metric.name, metric.matrix.tobytes(), np.asarray(metric.bend, float).tobytes()
        if (*key, count, neighborhood) not in self._surfaces:
            chart, found = self.columns.metric_chart(metric), []
            if basis := self.columns.surfaces(metric, count, neighborhood):
                penalties = roughness_penalties("", basis.roughness, chart.matrix.shape[1])
                found.append(BasisTerm(self.label, chart, basis, penalties))
            self._surfaces[*key, count, neighborhood] = found
        return self._surfaces[*key, count, neighborhood]

    def _along_graph(self, joint: Joint, count: int) -> list[BasisTerm]:
        """It has no straight part, which would cut across the shape of the rows."""
        if not (basis := self.columns.along_graph(joint.metric, count, joint.neighborhood)):
            return []
        chart = self.columns.metric_chart(joint.metric)
        return [BasisTerm(self.label, chart, basis, roughness_penalties("", basis.roughness, 1))]

    @cached_property
    def standard_rows(self) -> Floats:
        return self.standardized(self.columns.rows)

    def standardized(self, x: Floats) -> Floats:
        return self.frame.columns(x[:, self.columns.columns])

    @property
    def lengths(self) -> Lengths:
        build = lambda: Lengths(self.frame, self.standard_rows)  # noqa: E731
        return self.columns.predictors.kept("lengths", build)

    def _straight(self, penalties: list[Penalty]) -> BasisTerm:
        slopes = Plane(np.arange(len(self.frame.term) + 1) > 0)
        chart = self.columns.chart(self.frame.to_columns)
        return BasisTerm(self.label, chart, slopes, tuple(penalties))

    @cached_property
    def shared_ridge(self) -> BasisTerm:
        diagonal = np.full(len(self.frame.term), float(self.count))
        return self._straight([Penalty("straight", "straight", diagonal)])

    @cached_property
    def separate_ridges(self) -> BasisTerm:
        if self.count > MOST_SEPARATE:
            return self.shared_ridge
        diagonals = float(self.count) * (np.arange(self.count)[:, None] == self.frame.term)
        pairs = zip(self.frame.names, diagonals, strict=True)
        return self._straight([Penalty(f"straight: {name}", "straight", d) for name, d in pairs])

    @cached_property
    def _curves(self) -> list[BasisTerm]:
        columns, found = self.columns, []
        numeric = np.flatnonzero(np.abs(self.frame.to_columns) @ self.frame.ranges.any(axis=0))
        for position in numeric.tolist() if len(numeric) <= MOST_SEPARATE else ():
            if basis := columns.curves(position, CURVES):
                name = f"curve: {columns.predictors.coding.columns[position]}"
                penalty = Penalty(name, "curve", np.full(basis.size, float(len(numeric))))
                found.append(
                    BasisTerm(self.label, columns.column_chart(position), basis, (penalty,))
                )
        return found

    def trend_of(self, slopes: Floats, labeled: Floats) -> Floats | None:
        """The direction of a straight part's ``slopes``, then its range over the labeled rows.

        None if it takes too few values to curve.
        """
        if not (spread := (self.standard_rows @ slopes).std()) > 1e-100:
            return None
        direction, center = self.frame.to_columns @ slopes / spread, self.columns.center
        values = (labeled[:, self.columns.columns] - center) @ direction
        held = np.clip(self.standard_rows @ slopes / spread, values.min(), values.max())
        return np.r_[direction, values.min(), values.max()] if can_curve(held) else None

    def _trend_effects(self, trend: Floats) -> BasisTerm:
        rows = self.standard_rows
        axes = self.columns.predictors.kept("axes", lambda: principal_axes(rows, TREND_AXES))
        axes = self.frame.to_columns @ axes / (rows @ axes).std(axis=0) / np.sqrt(axes.shape[1])
        chart = self.columns.chart(np.column_stack([trend[:-2], axes]))
        basis = build_trend_effects(chart.apply(self.columns.rows), trend[-2:], CURVES)
        curved = (np.arange(basis.size) < basis.curved).astype(float)
        penalties = Penalty("trend", "trend", curved), Penalty("trend by axes", "trend", 1 - curved)
        return BasisTerm(self.label, chart, basis, penalties)
