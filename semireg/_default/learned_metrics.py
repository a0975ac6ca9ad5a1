"""Metrics for the local form, from the lengths of the process that the default fits.

A metric fitted to the labels makes their leave-one-out errors look smaller than new rows' will
be. As in Akaike's criterion, this optimism is twice the number of lengths that they determine.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semireg._core.sample import Sample
from semireg._default.marginal import ProcessParts, standardized
from semireg._default.prior import Role
from semireg._default.process import Process
from semireg._geometry.correlation import matern_kernel
from semireg._geometry.metric import Metric
from semireg._geometry.standardized import MAX_DIRECTIONS, StandardFrame
from semireg._geometry.views import View, Views, principal_axes

FEWEST_LABELS, MOST_LABELS = 10, 400
SHAPING_ROWS = 3000
THIN = 1e-4  # an axis this much shorter than the longest is left out


class Learned(NamedTuple):
    metric: Metric
    optimism: float  # to add to the log of a score
    pilot_score: float  # minus the process's log evidence, as the log of a mean square


def views_of(sample: Sample) -> Views:
    predictors = sample.predictors

    def build() -> Views:
        rows = predictors.winsorized.x[predictors.some_rows(SHAPING_ROWS)]
        return Views(StandardFrame(predictors), rows)

    return predictors.kept("views", build)


def surface_process(sample: Sample, view: View) -> tuple[Process, float]:
    """A Matérn surface on some of the labels, with an effect for each group if there are any.

    With it comes the SD by which it divides the sample's standardized response.
    """
    some, groups = sample.some_labels(MOST_LABELS), sample.label_groups
    x = views_of(sample).points(view, sample.predictors.winsorized.x[sample.labeled[some]])
    y = sample.response[some]
    if sample.family.class_kind == "unordered":
        y = 1.0 * (sample.y[some, None] == np.unique(sample.y))
    response, spread = standardized(y, sample.weights[some], np.ones((len(x), 1)))
    levels = x[:, :0] if groups is None else 1.0 * (groups[some, None] == np.unique(groups[some]))
    design = ProcessParts(x, view.term, levels, np.ones((1, levels.shape[1])), matern_kernel)
    return Process.of(design, response, [Role("group")]), spread


def learn_metrics(sample: Sample) -> list[Learned]:
    """The standardized metric, and those that the labels suggest."""
    views = views_of(sample)
    frame, count = views.frame, min(len(sample.labeled), MOST_LABELS)
    if not len(frame.term):
        return [Learned(frame.metric("even", np.zeros((0, 1))), 0.0, 0.0)]
    even = frame.metric("even", frame.principal(np.eye(len(frame.term)), 1e-13))
    if count < FEWEST_LABELS or not sample.response.any():
        return [Learned(even, 0.0, 0.0)]
    shrunk = replace(even, matrix=even.matrix / np.sqrt(len(frame.names)))
    one = View(shrunk, np.zeros(even.matrix.shape[1], np.intp), ["even"], {})
    plain = surface_process(sample, one)[0].mode()
    found, tried = [Learned(even, 0.0, -2 * plain.evidence / count)], {"terms": views.terms}
    if len(frame.names) > 1:
        tried |= {"sharp": views.terms, "axes": views.axes}
    elif views.terms.metric.bend is None:
        return found
    for name, view in tried.items():
        process = surface_process(sample, view)[0]
        mode = (process.sharpened() if name == "sharp" else process).mode()
        scaled = view._replace(metric=view.scaled(name, mode.rates))
        points = views.points(scaled, views.rows)
        axes = principal_axes(points / points.std(axis=0).max(), MAX_DIRECTIONS, THIN)
        axes *= np.sqrt(len(frame.names) / (points @ axes).var(axis=0).sum())
        optimism = 2 * max(mode.determined - plain.determined, 1) / count
        metric = replace(scaled.metric, matrix=scaled.metric.matrix @ axes)
        found.append(Learned(metric, round(optimism, 6), -2 * mode.evidence / count))
    return found
