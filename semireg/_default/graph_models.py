"""The models that follow the shape of the rows, and when they are worth trying."""

from collections.abc import Iterator
from dataclasses import replace

from semireg._default.joint import JointTerms
from semireg._gam.bases.roughness import Neighborhood
from semireg._gam.settings import NEIGHBORHOOD, JointSettings
from semireg._geometry.neighbors import NeighborGraph

GRAPH_NEIGHBORS = (2, 4, 8)  # few keep a thin curve from touching itself; more average out noise
FEWEST_NODES = 20
WINDING = 2.2  # paths over straight lines; in a shapeless cloud they are up to twice as long
CURVED, THIN = 1.3, 6.0  # a lesser detour will do for many columns with this few local dimensions
GRAPH_RIDGE = 1.0  # with less, a plane through a few neighbours in many dimensions fits anything
PATH_NEIGHBORHOOD = NEIGHBORHOOD._replace(ridge=0.003)  # a straight trend along paths is cheap


def has_shape(graph: NeighborGraph, in_one_unit: bool) -> bool:
    """Whether the rows lie near a curve or a sheet that straight lines would cut across."""
    if len(graph.nodes) < FEWEST_NODES:
        return False
    neighbors = max(GRAPH_NEIGHBORS)
    is_thin = in_one_unit and graph.local_dimension(neighbors) < THIN
    return graph.detour(neighbors) > (CURVED if is_thin else WINDING)


def shape_candidates(joint: JointTerms, landmarks: int) -> Iterator[JointSettings]:
    if joint.count < 2:
        return
    metric = (joint.views.unscaled or joint.views.standardized).metric
    if not has_shape(joint.columns.graph(metric, landmarks).graph, metric.name == "unscaled"):
        return
    for count in GRAPH_NEIGHBORS:
        on_graph = replace(metric, name=f"graph of {count}", graph=("penalty", count))
        yield JointSettings(on_graph, Neighborhood(count, GRAPH_RIDGE))
        by_paths = replace(metric, name=f"paths in graph of {count}", graph=("paths", count))
        yield JointSettings(by_paths, PATH_NEIGHBORHOOD)
