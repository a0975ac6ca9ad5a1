"""A fit that is one smoother, or a weighted average of several that each have their own metric."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from semireg._core.fit import POINT_FLOATS, Fit, SurfaceValues
from semireg._papers.errors import MaternErrors
from semireg._papers.smoother import Smoother, Surface, probe_matrix
from semireg._utils.memory import blocks
from semireg._utils.runtime import map_blocks, single_threaded
from semireg._utils.types import Floats


class AverageFit(Fit):
    """Smoothers of one sample, the heaviest first, with weights that sum to 1."""

    fewest_for_errors = 8  # fewer labels say too little about the Matérn process

    def __init__(self, members: Sequence[tuple[float, Smoother]], settings: dict[str, Any]) -> None:
        self.members, self.leader = tuple(members), members[0][1]
        super().__init__(self.leader.sample, settings)
        smoothers = [smoother for _, smoother in members]
        self.linear = all(one.linear for one in smoothers)
        self.has_slopes = self.leader.has_slopes
        self.can_miss = any(one.can_miss for one in smoothers)
        self.landmarks = max(one.landmarks or 0 for one in smoothers)
        self.exact_loo = all(one.exact_loo for one in smoothers)
        self.exact_leverage = all(one.leverage_is_exact() for one in smoothers)
        self._exact_columns = min(one.exact_columns for one in smoothers)
        self.exact_residual_df = len(self.sample.labeled) <= self._exact_columns
        self._width = max(one.space.dimensions for one in smoothers) + 1
        self.floats_per_point = max(self._width, *(one.floats_per_point for one in smoothers))
        self.floats_per_column = max(one.floats_per_column for one in smoothers)
        self._surfaces = [one.surface() for one in smoothers]

    def _average(self, surfaces: Sequence[Surface], x: Floats, slopes: bool) -> SurfaceValues:
        values, unreached, gradient = np.zeros(1), np.zeros(len(x)), np.zeros(x.shape)
        for (weight, smoother), surface in zip(self.members, surfaces, strict=True):
            found = surface(smoother.space.project(x), slopes)
            values = values + weight * found.values
            unreached += weight * found.unreached
            if found.slopes is not None:
                gradient += weight * smoother.space.column_slopes(x, found.slopes)
        return SurfaceValues(values, unreached >= 0.5, gradient if slopes else None)

    def surface(self, x: Floats, slopes: bool) -> SurfaceValues:
        values, unreached, gradient = self._average(self._surfaces, x, slopes)
        center, spread = self.sample.center, self.sample.spread
        gradient = None if gradient is None else spread * gradient
        return SurfaceValues(center + spread * values[:, 0], unreached, gradient)

    def bind(self, y: Floats) -> Callable[[Floats], Floats]:
        surfaces = [smoother.bind(y) for _, smoother in self.members]
        size = max(self.floats_per_point, y.shape[1] * self._width)

        def apply(x: Floats) -> Floats:
            x, parts = self.clamp(x), blocks(len(x), size, POINT_FLOATS)
            values = map_blocks(lambda part: self._average(surfaces, x[part], False).values, parts)
            return np.concatenate([np.empty((0, y.shape[1])), *values])

        return apply

    def coordinates(self, x: Floats) -> Floats:
        return self.leader.space.project(self.clamp(x))

    @cached_property
    def errors(self) -> MaternErrors:
        with single_threaded():
            return MaternErrors(self, self.leader.space)

    @cached_property
    def relevance(self) -> Floats:
        """The variance that each term alone gives the coordinates, as a share, over the members."""
        predictors = self.sample.predictors.winsorized
        coding = predictors.coding
        to_design = np.linalg.pinv(coding.matrix)
        shares = np.zeros(len(coding.terms))
        for weight, smoother in self.members:
            loading, variances = to_design @ smoother.space.metric.matrix, np.zeros_like(shares)
            for term in range(len(shares)):
                own = coding.term == term
                block = predictors.covariance[np.ix_(own, own)]
                variances[term] = ((block @ loading[own]) * loading[own]).sum()
            shares += weight * variances / (variances.sum() or 1)
        return shares

    @cached_property
    def leverage(self) -> Floats:
        labels = np.arange(len(self.sample.labeled))
        return np.sum([w * smoother.leverage(labels) for w, smoother in self.members], axis=0)

    @cached_property
    def loo_residuals(self) -> Floats:
        labels = np.arange(len(self.sample.labeled))
        parts = [w * smoother.leave_one_out(labels).residuals for w, smoother in self.members]
        return self.sample.spread * np.sum(parts, axis=0)

    @cached_property
    def residual_df(self) -> float:
        """With many labels, this is estimated from random probes."""
        sample = self.sample
        root, x = np.sqrt(sample.weights)[:, None], sample.x[sample.labeled]
        budget = (
            self._exact_columns if len(x) <= self._exact_columns else min(self._exact_columns, 64)
        )
        probes, total = probe_matrix(self.leader.space, np.arange(len(x)), budget), 0.0
        for columns in self.column_batches(probes.shape[1]):
            y = probes[:, columns].toarray() / root
            total += float(((root * (y - self.bind(y)(x))) ** 2).sum())
        return total
