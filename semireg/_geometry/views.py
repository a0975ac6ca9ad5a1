"""Coordinates for the rows that need no label. A process learns the lengths of their terms."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from semireg._geometry.log_scale import LogScale, unskewing
from semireg._geometry.metric import Metric
from semireg._geometry.standardized import StandardFrame
from semireg._utils.types import Floats, Ints

MOST_TIED = 20
MOST_TERMS = 150  # with more, they share one length and one variance
OWN_AXES = 8  # principal axes that are terms of their own
SHARED_AXES = 30  # principal axes that stand for many columns with one length
WHITENING = 0.5  # the power of its SD that divides each principal axis
# In mixed units a few columns hold nearly all the variance. In one unit, at least this many do.
FEWEST_SHARING = 15


def principal_axes(points: Floats, most: int, least_sd: float = 1e-3) -> Floats:
    """Columns by axes: ``most`` of them and a few that tie with the last, but none that is thin.

    ``least_sd`` is a share of the SD along the first axis, or of 1 if that is less.
    """
    centered = (points - points.mean(axis=0)) / np.sqrt(len(points))
    is_wide = centered.shape[1] > len(centered)
    values, vectors = linalg.eigh(centered @ centered.T if is_wide else centered.T @ centered)
    kept = values > least_sd**2 * min(values[-1], 1) + 1e-13 * values[-1]
    last = values[-min(most, len(values))]
    kept &= values >= last * (1 - 1e-9)
    if kept.sum() > most + MOST_TIED:  # as a balanced factor with many levels makes them
        above = values > last * (1 + 1e-9)
        kept = above if above.any() else np.arange(len(values)) >= len(values) - most
    axes = centered.T @ vectors[:, kept] / np.sqrt(values[kept]) if is_wide else vectors[:, kept]
    return axes[:, ::-1]


class View(NamedTuple):
    """Each term has a variance of about 1 in these coordinates."""

    metric: Metric
    term: Ints  # of each coordinate
    names: list[str]  # of the terms
    curved: dict[int, str]  # the coordinates that may have a curve of their own, and their names

    def scaled(self, name: str, rates: Floats) -> Metric:
        """The metric in which terms with these inverse squared lengths have the length 1."""
        return replace(self.metric, name=name, matrix=self.metric.matrix * rates[self.term] ** 0.5)


class Views:
    """Of some ``rows`` of the design that stand for all."""

    def __init__(self, frame: StandardFrame, rows: Floats) -> None:
        self.frame, self.rows, self._standard = frame, rows, frame.columns(rows)

    def points(self, view: View, x: Floats) -> Floats:
        bend, center = view.metric.bend, self.frame.predictors.center
        return (x - center if bend is None else LogScale(*bend).apply(x)) @ view.metric.matrix

    @cached_property
    def terms(self) -> View:
        """The standardized columns, with skewed ones on a log scale."""
        frame = self.frame
        if len(frame.names) > MOST_TERMS:
            return self.standardized
        bend = unskewing(self.rows, frame.predictors.box, frame.numeric)
        scales, bent = np.ones(len(bend.pivot)), bend.curvature != 0
        scales[bent] = self.rows[:, bent].std(axis=0) / bend.apply(self.rows)[:, bent].std(axis=0)
        metric = frame.metric("terms", np.eye(len(frame.term)))
        if bent.any():
            metric = replace(metric, matrix=scales[:, None] * metric.matrix, bend=np.array(bend))
        coordinates = np.abs(frame.to_columns[frame.numeric]).argmax(axis=1).tolist()
        curved = {at: metric.columns[j] for at, j in zip(coordinates, frame.numeric, strict=True)}
        return View(metric, frame.term, frame.names, curved)

    @cached_property
    def _principal(self) -> tuple[Floats, Floats]:
        axes = principal_axes(self._standard, max(len(self.frame.names), MOST_TERMS), 1e-5)
        return axes, (self._standard @ axes).std(axis=0)

    @cached_property
    def axes(self) -> View:
        """The leading principal axes, standardized. Those that tie make one term."""
        axes, sds = self._principal
        term = np.r_[0, np.cumsum(sds[1:] < sds[:-1] * (1 - 1e-6))]
        term = term[term <= term[:OWN_AXES][-1]]
        scales = 1 / sds[: len(term)] / np.sqrt(np.bincount(term))[term]
        names = [f"axis {number + 1}" for number in range(term[-1] + 1)]
        curved = {at: names[one] for at, one in enumerate(term) if np.sum(term == one) == 1}
        return View(self.frame.metric("axes", axes[:, : len(term)] * scales), term, names, curved)

    @cached_property
    def whitened(self) -> Metric:
        """The principal axes, with the minor ones magnified, and a total variance of 1."""
        axes, sds = self._principal
        scales = sds**-WHITENING
        return self.frame.metric("whitened", axes * scales / np.linalg.norm(sds * scales))

    def _shared(self, name: str, scales: Floats) -> View:
        scales = scales / np.sqrt((self._standard * scales).var(axis=0).sum())
        matrix = scales[:, None] * principal_axes(self._standard * scales, SHARED_AXES)
        return View(self.frame.metric(name, matrix), np.zeros(matrix.shape[1], np.intp), [name], {})

    @cached_property
    def standardized(self) -> View:
        return self._shared("standardized", np.ones(len(self.frame.term)))

    @cached_property
    def unscaled(self) -> View | None:
        """The numeric columns in their own unit, if they share one, as pixels do.

        Standardizing them would magnify the quiet columns, which hold mostly noise. The other
        columns become as long as a typical numeric one.
        """
        predictors = self.frame.predictors
        live = predictors.balanced_scales > 0
        numeric, scales = predictors.is_numeric[live], predictors.balanced_scales[live]
        if numeric.sum() < FEWEST_SHARING:
            return None
        scales = scales[numeric].min() / scales
        variances = (np.diag(self.frame.covariance) * scales**2)[numeric]
        if variances.sum() ** 2 < FEWEST_SHARING * (variances**2).sum():
            return None
        return self._shared("unscaled", np.where(numeric, scales, np.sqrt(variances.mean())))
