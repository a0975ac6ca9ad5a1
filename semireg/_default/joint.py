"""The parts of the one smooth that a formula's plain terms make together."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semireg._core.model_term import ModelTerm
from semireg._core.sample import Sample
from semireg._default.prior import Role
from semireg._gam.bases.builders import build_bumps, build_waves
from semireg._gam.bases.functions import KernelBasis, Plane
from semireg._gam.bases.landmarks import spread_landmarks
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.columns import Columns, can_curve, roughness_penalties
from semireg._gam.settings import JointSettings
from semireg._gam.term import BasisTerm, CoordinateMap, Penalty
from semireg._geometry.log_scale import LogScale
from semireg._geometry.metric import Metric
from semireg._geometry.standardized import StandardFrame
from semireg._geometry.views import View, Views
from semireg._utils.types import Ints

MOST_SEPARATE = 40  # with more numeric columns than this, none has its own curve
SPREAD_ROWS = 100  # where a surface is nearly exact too, so its variance holds away from labels
OFFERED_LANDMARKS = 500  # of which a surface keeps those that tell most
FEWEST_KEPT = 50  # in case all the labels show more of a surface than some of them did
WAVES = 10  # in the curve of one column
DETAIL = (np.arange(1, WAVES + 1) / 2.5) ** 6  # the square of each one's third derivative
SURFACE = Penalty("surface", "roughness")


class Recipe(NamedTuple):
    """What one model of the prior is made of, beside a straight line in each of its terms."""

    view: str
    whitened: bool = True
    curves: bool = True
    surface: bool = True


MODELS = {
    "terms": Recipe("terms"),
    "sharp": Recipe("terms"),
    "lines": Recipe("terms", curves=False, surface=False),
    "flat": Recipe("terms", curves=False, surface=False),
    "axes": Recipe("axes"),
    "unscaled": Recipe("unscaled", whitened=False, curves=False),
}


class JointTerms:
    """Builds each part once, so that the members of an average share those they have in common.

    ``roles`` says what each penalty that has been built stands for in the prior.
    """

    def __init__(self, sample: Sample, term: ModelTerm) -> None:
        self.label, self.columns, self._sample = term.name, Columns(sample, term.columns), sample
        own, rows = self.columns.predictors, lambda: self.columns.rows[:, self.columns.columns]
        self.views = own.kept("joint views", lambda: Views(StandardFrame(own), rows()))
        self.count = len(self.views.frame.names)  # of the terms that vary
        self.roles = {kind: Role(kind) for kind in ("whitened", "size", "roughness")}
        self._parts: dict[tuple, list[BasisTerm]] = {}

    def view(self, model: str) -> View:
        return getattr(self.views, MODELS[model].view) or self.views.standardized

    def terms(self, joint: JointSettings, landmarks: int) -> list[BasisTerm]:
        metric, near = joint.metric, joint.neighborhood
        if near is None:
            if MODELS[metric.name].surface and (metric, landmarks) not in self._parts:
                self._parts[metric, landmarks] = [self._bumps(metric, landmarks)]
            surface = self._parts[metric, landmarks] if MODELS[metric.name].surface else []
            return [*self.additive(metric.name), *surface]
        return [*([] if metric.graph else [self._ridge]), *self.surface(metric, landmarks, near)]

    def additive(self, model: str) -> list[BasisTerm]:
        """The parts of one of the prior's models that have no lengths."""
        recipe, view, found = MODELS[model], self.view(model), []
        for build in [self._lines, self._curves][: 1 + recipe.curves]:
            if (key := (recipe.view, build)) not in self._parts:
                self._parts[key] = list(build(view))
            found += self._parts[key]
        return found + [self._whitened] * (recipe.whitened and self.count > 1)

    def surface(self, metric: Metric, count: int, near: Neighborhood) -> list[BasisTerm]:
        """The paper's penalty, in the metric or along its graph."""
        if (key := (metric, count, near)) not in self._parts:
            chart, self._parts[key] = self.columns.metric_chart(metric), []
            build = self.columns.along_graph if metric.graph else self.columns.surfaces
            if basis := build(metric, count, near):
                dimensions = 1 if metric.graph else chart.matrix.shape[1]
                penalties = roughness_penalties("", basis.roughness, dimensions)
                self._parts[key] = [BasisTerm(self.label, chart, basis, penalties)]
        return self._parts[key]

    def _bumps(self, metric: Metric, count: int) -> BasisTerm:
        """Exact at the labels if they are few, and otherwise at landmarks."""
        chart, sample = self.columns.chart(metric.matrix, metric.bend), self._sample
        points, is_exact = chart.apply(self.columns.rows), len(sample.labeled) <= count
        rows = points[:: -(-len(points) // (min(count, SPREAD_ROWS) if is_exact else SPREAD_ROWS))]
        if is_exact:
            basis = build_bumps(
                chart.apply(sample.x[sample.labeled[sample.label_sites.first]]), rows
            )
        else:
            basis = build_bumps(
                spread_landmarks(points, max(count, OFFERED_LANDMARKS)), rows, count
            )
        penalty = SURFACE._replace(diagonal=np.ones(basis.size))
        return BasisTerm(self.label, chart, basis, (penalty,))

    def landmarks_needed(
        self, joint: JointSettings, most: int, weights: Mapping[str, float]
    ) -> int:
        """Without the others, the labels would spend under half a df less on the surface."""
        surface = [one for one in self.terms(joint, most) if isinstance(one.basis, KernelBasis)]
        if not surface or len(self._sample.labeled) <= most:
            return most
        squares = (surface[0].columns(self.columns.rows) ** 2).mean(axis=0)
        earned = len(self._sample.labeled) * squares / weights[SURFACE.name]
        return max(int(np.sum(np.cumsum(earned[::-1]) > 0.5)), FEWEST_KEPT)

    def _chart(
        self, metric: Metric, coordinates: Ints | list[int] | slice = slice(None)
    ) -> CoordinateMap:
        """It reads only the columns that it needs."""
        matrix, (low, high) = metric.matrix[:, coordinates], self.columns.limits
        own, bend = np.flatnonzero(matrix.any(axis=1)), None
        low, high = low[own], high[own]
        if metric.bend is not None and metric.bend[1, own].any():
            bend = LogScale(*metric.bend[:, own])
            low, high = bend.within_poles(low, high)
        columns, center = self.columns.columns[own], self.columns.center[own]
        return CoordinateMap(columns, center, matrix[own], (low, high), bend)

    def _straight(self, chart: CoordinateMap, penalties: list[Penalty]) -> BasisTerm:
        slopes = Plane(np.arange(chart.matrix.shape[1] + 1) > 0)
        return BasisTerm(self.label, chart, slopes, tuple(penalties))

    def _shared(self, name: str, metric: Metric, weight: float = 1.0) -> BasisTerm:
        penalty = Penalty(name, "straight", np.full(metric.matrix.shape[1], weight))
        return self._straight(self._chart(metric), [penalty])

    @cached_property
    def _ridge(self) -> BasisTerm:
        frame = self.views.frame
        return self._shared("straight", frame.metric("", np.eye(len(frame.term))), self.count)

    @cached_property
    def _whitened(self) -> BasisTerm:
        return self._shared("whitened", self.views.whitened)

    def _lines(self, view: View) -> Iterator[BasisTerm]:
        """One for each term, and one more in each column on a log scale as it was before."""
        metric, lines = view.metric, {"line": (view.metric, np.arange(len(view.term)))}
        if metric.bend is not None:
            raw = replace(metric, matrix=self.views.frame.to_columns, bend=None)
            lines["raw line"] = raw, np.flatnonzero(metric.matrix[metric.bend[1] != 0].any(axis=0))
        for kind, (metric, coordinates) in lines.items():
            term, penalties = view.term[coordinates], []
            for one in np.unique(term).tolist():
                self.roles[name := f"{kind}: {view.names[one]}"] = Role(kind, one)
                penalties.append(Penalty(name, "straight", 1.0 * (term == one)))
            yield self._straight(self._chart(metric, coordinates), penalties)

    def _curves(self, view: View) -> Iterator[BasisTerm]:
        for coordinate, name in view.curved.items() if len(view.curved) <= MOST_SEPARATE else ():
            chart, term = self._chart(view.metric, [coordinate]), int(view.term[coordinate])
            if can_curve(values := chart.apply(self.columns.rows)[:, 0]):
                diagonals = {"curve": np.ones(WAVES), "detail": DETAIL}
                self.roles |= {f"{kind}: {name}": Role(kind, term) for kind in diagonals}
                penalties = (Penalty(f"{k}: {name}", "curve", d) for k, d in diagonals.items())
                yield BasisTerm(self.label, chart, build_waves(values, WAVES), tuple(penalties))
