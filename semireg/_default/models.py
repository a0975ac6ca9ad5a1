"""The variants of the Gaussian process that compete for the labels, and their prior odds.

The prior is a mixture of these. Each is a `MemberSettings`, whose metric has the model's name.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from semireg._default.process import Process
from semireg._default.settings import MemberSettings
from semireg._default.size import MOST_CURVES
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.joint import NEIGHBORHOOD, JointSmooth
from semireg._geometry.neighbors import NeighborGraph
from semireg._geometry.views import View


class Variant(NamedTuple):
    """One model of the mixture. It always has a straight line in each of its terms."""

    view: str  # the attribute of `Views` that gives its coordinates and its terms
    log_odds: float = 0.0
    whitened: bool = True  # whether it has lines in the principal axes too
    curves: bool = True
    surface: bool = True
    shift: float = 0.0  # is added to the prior centres of its log variances
    focus: Callable[[Process], Process] | None = None  # centres the lengths where the labels point


VARIANTS = {
    "terms": Variant("terms"),
    "sharp": Variant("terms", -2.0, focus=Process.sharpened),  # one term has a short length
    "pair": Variant("terms", 0.0, curves=False, focus=Process.paired),  # two terms interact
    "lines": Variant("terms", 1.0, curves=False, surface=False),
    "flat": Variant("terms", 3.0, curves=False, surface=False, shift=-7.0),  # next to no effect
    "axes": Variant("axes", 1.0),  # the terms are the principal axes, as suits spectra
    "unscaled": Variant("unscaled", whitened=False, curves=False),  # as suits pixels
    # The curve of a single column may be much wigglier toward one of its ends.
    "warped low": Variant("warped_low", -4.0, focus=Process.sharpened),
    "warped high": Variant("warped_high", -4.0, focus=Process.sharpened),
}

GRAPH_NEIGHBORS = (2, 4, 8)  # few keep a thin curve from touching itself; more average out noise
FEWEST_NODES = 20
WINDING = 2.2  # paths over straight lines; in a shapeless cloud they are up to twice as long
CURVED = 1.3  # this lesser detour will do for many columns in one unit, if they are thin
THIN = 6.0  # which means that they have fewer local dimensions than this
GRAPH_RIDGE = 1.0  # with less, a plane through a few neighbours in many dimensions fits anything
PATH_NEIGHBORHOOD = NEIGHBORHOOD._replace(ridge=0.003)  # a straight trend along paths is cheap


def view_of(joint: JointSmooth, model: str) -> View:
    """Give the coordinates of one of the `VARIANTS`."""
    return getattr(joint.views, VARIANTS[model].view) or joint.views.standardized


def competing_models(
    joint: JointSmooth, landmarks: int, with_linear: bool
) -> Iterator[MemberSettings]:
    """List the models that suit these columns. No label is read.

    The models without a surface are left out unless ``with_linear`` asks for them.
    """
    suits = {
        "axes": len(joint.views.frame.numeric) > 1 and joint.count > 1,
        "pair": 1 < len(joint.views.terms.names) <= MOST_CURVES,
        "warped low": joint.count == len(joint.views.graded) == 1,
        "warped high": joint.count == len(joint.views.graded) == 1,
        "unscaled": joint.views.unscaled is not None,
    }
    for name, variant in VARIANTS.items():
        if suits.get(name, True) and (variant.surface or with_linear):
            yield named_model(joint, name, landmarks)
    if joint.count > 1:
        yield from _graph_models(joint, landmarks)


def named_model(joint: JointSmooth, name: str, landmarks: int) -> MemberSettings:
    return MemberSettings(replace(view_of(joint, name).metric, name=name), landmarks=landmarks)


def _graph_models(joint: JointSmooth, landmarks: int) -> Iterator[MemberSettings]:
    """List the models with the paper's penalty on a graph of all rows, if those have a shape."""
    metric = view_of(joint, "unscaled").metric
    if not has_shape(joint.columns.graph(metric, landmarks).graph, metric.name == "unscaled"):
        return
    for count in GRAPH_NEIGHBORS:
        on_graph = replace(metric, name=f"graph of {count}", graph=("penalty", count))
        yield MemberSettings(on_graph, landmarks=landmarks).with_planes(
            Neighborhood(count, GRAPH_RIDGE)
        )
        by_paths = replace(metric, name=f"paths in graph of {count}", graph=("paths", count))
        yield MemberSettings(by_paths, landmarks=landmarks).with_planes(PATH_NEIGHBORHOOD)


def has_shape(graph: NeighborGraph, in_one_unit: bool) -> bool:
    """Say whether the rows lie near a curve or a sheet that straight lines would cut across."""
    if len(graph.nodes) < FEWEST_NODES:
        return False
    neighbors = max(GRAPH_NEIGHBORS)
    is_thin = in_one_unit and graph.local_dimension(neighbors) < THIN
    return graph.detour(neighbors) > (CURVED if is_thin else WINDING)
