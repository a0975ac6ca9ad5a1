"""What every fitted model offers to inference, summaries and plots."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from semireg._core.predictors import Predictors
from semireg._core.sample import Sample
from semireg._papers.matern_prior import Prior
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat, map_blocks, progress_bar, single_threaded
from semireg._utils.types import Bools, Floats, Ints

POINT_FLOATS = 2**20  # the working size of one block of points
COLUMN_FLOATS = 2**22  # the working size of one batch of response columns


class SurfaceValues(NamedTuple):
    """A fitted surface at some points."""

    values: Floats  # of each point; inside a smoother, points by response columns
    unreached: Bools  # points that no label reaches, and that took the fallback
    slopes: Floats | None = None  # points by dimensions, of the first column, if asked for


class ErrorModel(Protocol):
    """Variances of a fit's errors, in the response's units. Points are rows of the design."""

    def of_values(self, x: Floats) -> Floats:
        """Of the fit at each row of ``x``."""

    def of_differences(self, a: Floats, b: Floats) -> Floats:
        """Of the fit at each row of ``a`` minus the fit at that row of ``b``."""

    def of_sum(self, x: Floats, coefficients: Floats) -> float:
        """Of ``coefficients`` times the fit at the rows of ``x``, which are some hundreds."""


def column_limits(predictors: Predictors, labeled: Ints) -> tuple[Floats, Floats]:
    """One range beyond each column's range. A wild value in an unlabeled row does not count."""
    rows = np.vstack([*predictors.winsorized.box, predictors.x[labeled]])
    low, high = rows.min(axis=0), rows.max(axis=0)
    return 2 * low - high, 2 * high - low


class Fit(ABC):
    """A regression surface fitted to a sample at given settings.

    Points are rows of the design matrix, and values are in the response's units. Only a
    ``linear`` fit is asked for ``bind``, and only one that ``has_leverage`` for ``leverage``,
    ``loo_residuals`` and ``residual_df``.
    """

    linear = True  # the fit is a matrix S times the labels
    has_slopes = True
    value_shape: tuple[int, ...] = ()  # of the fit at one point: for classes, a chance of each
    converged = True
    leaves_out_groups = False  # whether ``loo_residuals`` does, where the sample has groups
    is_separated = False  # whether the likelihood is greatest at infinite coefficients
    can_miss = False  # whether some training rows may be out of every label's reach
    exact_loo = exact_leverage = exact_residual_df = True  # else the summary says "approximate"
    landmarks = 0  # how many rows stand for the others, where they are a sample
    fewest_for_errors = 0  # the labels that ``errors`` needs
    floats_per_point = floats_per_column = 1  # working sizes of ``surface`` and of ``bind``

    def __init__(self, sample: Sample, settings: dict[str, Any]) -> None:
        """``settings`` are the arguments of the estimator's function that repeat this fit."""
        self.sample, self.settings = sample, settings
        self.digests: dict[tuple, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves out the error model, which is large and is built when needed."""
        return {name: value for name, value in vars(self).items() if not name.endswith("errors")}

    @abstractmethod
    def surface(self, x: Floats, slopes: bool) -> SurfaceValues:
        """The fit at one block of clamped points. Blocks may run on several threads."""

    @abstractmethod
    def bind(self, y: Floats) -> Callable[[Floats], Floats]:
        """The function x -> S(x) y: the fits that the columns of ``y`` would give as labels."""

    @abstractmethod
    def coordinates(self, x: Floats) -> Floats:
        """The points in coordinates whose distances say which of them the fit treats as near."""

    @cached_property
    @abstractmethod
    def leverage(self) -> Floats:
        """The weight of each label in its own fitted value."""

    @cached_property
    @abstractmethod
    def loo_residuals(self) -> Floats:
        """Each label minus its fit from the other labels."""

    @cached_property
    @abstractmethod
    def residual_df(self) -> float:
        """n - 2 tr L + tr L'L, with L the smoother on the labels, whitened by their weights."""

    @cached_property
    @abstractmethod
    def relevance(self) -> Floats:
        """A share for each term of the formula. The shares sum to 1."""

    @cached_property
    @abstractmethod
    def errors(self) -> ErrorModel:
        """The source of standard errors, if the fit ``has_errors``."""

    @property
    def has_leverage(self) -> bool:
        return self.linear

    @property
    def error_df(self) -> float:
        """Of the t distribution that an estimate over its standard error follows."""
        return max(float(self.sample.turns.max()), 1.0)  # the labels, or their groups, less one

    def link_df(self, x: Floats) -> Floats:
        """`error_df`, for the fit at each row."""
        return np.full(len(x), self.error_df)

    def link_draws(self, x: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Joint draws of the fit's error, as rows by draws, for one block of rows after another.

        By default they are independent, which makes a simultaneous band wider than it need be.
        """
        for part in blocks(len(x), count, POINT_FLOATS):
            sd = np.sqrt(self.link_variances(x[part]))
            yield sd[:, None] * rng.normal(size=(len(sd), count))

    def link_values(self, x: Floats) -> Floats:
        """The fit on the scale of the family's link."""
        return self.predict(x)

    def link_variances(self, x: Floats) -> Floats:
        return self.errors.of_values(x)

    @property
    def has_errors(self) -> bool:
        return self.linear and len(self.sample.labeled) >= self.fewest_for_errors

    @property
    def edf(self) -> float | None:
        """tr L. A fit that is not linear gives that of its linearisation, or None."""
        return float(self.leverage.sum())

    @cached_property
    def prior(self) -> Prior:
        with single_threaded():
            return Prior(self.sample)

    def clamp(self, x: Floats) -> Floats:
        """Hold each column within one training range of that range: beyond, the fit is flat."""
        return np.clip(x, *self._limits)

    @cached_property
    def _limits(self) -> tuple[Floats, Floats]:
        return column_limits(self.sample.predictors, self.sample.labeled)

    def evaluate(
        self, x: Floats, slopes: bool = False, progress: bool | None = False
    ) -> SurfaceValues:
        """The fit at any number of points, with its slopes along the design's columns if asked."""
        parts = list(blocks(len(x), self.floats_per_point, POINT_FLOATS))
        values = np.empty((len(x), *self.value_shape))
        out = SurfaceValues(values, np.empty(len(x), bool), np.empty(x.shape) if slopes else None)
        results = map_blocks(lambda part: self.surface(self.clamp(x[part]), slopes), parts)
        with progress_bar("Predicting", progress, len(x), "row") as advance, closing(results):
            for found, part in zip(results, parts, strict=True):
                out.values[part], out.unreached[part] = found.values, found.unreached
                if out.slopes is not None:
                    out.slopes[part] = found.slopes
                advance(part.stop - part.start)
                heartbeat()
        return out

    def at_rows(self, progress: bool | None) -> SurfaceValues:
        """The fit at every row of the sample."""
        return self.evaluate(self.sample.x, progress=progress)

    def predict(self, x: Floats) -> Floats:
        return self.evaluate(x).values

    @cached_property
    def at_labels(self) -> Floats:
        return self.predict(self.sample.x[self.sample.labeled])

    def column_batches(self, columns: int) -> Iterator[slice]:
        return blocks(columns, self.floats_per_column, COLUMN_FLOATS)

    def smoother_matrix(self, x: Floats) -> Floats:
        """S(x): points by labels."""
        identity = np.eye(len(self.sample.labeled))
        matrix = np.empty((len(x), len(identity)))
        for columns in self.column_batches(len(identity)):
            matrix[:, columns] = self.bind(identity[:, columns])(x)
        return matrix
