"""LLSR's search among nearest-neighbour graphs.

Each candidate costs a linear solve over the rows, so the search probes a few, and climbs only
where they can compete with the fits on the labels alone.
"""

from collections.abc import Sequence

import numpy as np

from semireg._numerics.learn import follow_slopes
from semireg._numerics.space import Space
from semireg._search.request import Settings
from semireg._search.tuner import Arena, Axis, Trial, Tuner, best_of

AUTO_NODES = 3000
SEARCH_NODES = 1500
NEIGHBORS = (8, 12, 18, 27, 40, 60, 90, 135, 200)
RIDGES = (0.0, 1e-4, 0.02, 0.2)  # as shares of the whole local sum of squares
SMALL_RIDGE = 0.01
SMALL_RIDGE_HANDICAP = 0.1


def node_limit(settings: Settings) -> int | None:
    landmarks = settings["landmarks"]
    return AUTO_NODES if landmarks == "auto" else landmarks


def search_nodes(space: Space, settings: Settings) -> tuple[int, float]:
    """How many nodes score a candidate, and how many times more the final fit has."""
    sites = len(space.sample.predictors.sites.first)
    nodes = min(sites, node_limit(settings) or sites)
    fewer = max(min(nodes, SEARCH_NODES), nodes // 4)
    return fewer, nodes / fewer


def gamma_lattice(space: Space) -> Axis:
    """Around the value at which the unlabeled rows weigh as much as the labels."""
    share = len(space.sample.labeled) / space.sample.rows
    return Axis.logarithmic("gamma", share / 10, share * 1e5, 10**0.5, 2)


def handicap(space: Space, settings: Settings, free_ridge: bool) -> float:
    """What a graph must gain, in the log of its score, to make up for two unseen risks.

    Leave-one-out errors cannot see past the last label, where slopes with no ridge run away. And
    where the rows fill three dimensions or more, a graph that wins narrowly mostly wins by luck.
    """
    runaway = free_ridge and settings["ridge"] < SMALL_RIDGE and not settings["tangent"]
    thick = space.local_dimension > 2
    return SMALL_RIDGE_HANDICAP * runaway + thick / np.sqrt(len(space.sample.labeled))


def explore_graphs(tuner: Tuner, arenas: Sequence[Arena]) -> None:
    """Probe the standardized metric and the best learned one; then learn from the winner."""
    arenas = [arenas[0], *sorted(arenas[1:], key=lambda arena: arena.pilot_score)[:1]]
    probes = [_probe(tuner, arena) for arena in arenas]
    best = _climb(tuner, *min(probes, key=lambda probe: probe[0].score))
    leads = best is best_of(tuner.trials.values())
    space = best.arena.space
    if leads and tuner.request.scaling == "learn" and best.settings["tangent"]:
        smoother = tuner.method.build(space, best.settings)
        slopes = smoother.surface()(space.labels[tuner.labels], True).slopes
        assert slopes is not None
        rows = tuner.sample.labeled[tuner.labels]
        metric = follow_slopes(space, space.column_slopes(tuner.sample.x[rows], slopes))
        arena = Arena(Space(tuner.sample, metric), metric, 2 * space.dimensions / len(tuner.labels))
        _climb(tuner, *_probe(tuner, arena))


def _axes(tuner: Tuner, arena: Arena) -> list[Axis]:
    space = arena.space
    nodes, growth = search_nodes(space, tuner.request.options)
    counts = tuple(round(k * growth) for k in NEIGHBORS if k < nodes) or (nodes + 1,)
    ridges = tuple(float(f"{ridge * space.dimensions:.3g}") for ridge in RIDGES)
    own = {
        "neighbors": Axis("neighbors", counts, ()),
        "gamma": gamma_lattice(space),
        "ridge": Axis("ridge", ridges, (), open_above=False),
        "tangent": Axis("tangent", (0,), ()),
    }
    for name, given in tuner.request.values.items():
        if given is not None or (name == "gamma" and tuner.request.search != "auto"):
            axis = tuner.axis(name, arena)
            values = tuple(value for value in axis.values if value or name != "gamma")
            own[name] = Axis(name, values, tuple(v for v in axis.coarse if v in values))
    return list(own.values())


def _probe(tuner: Tuner, arena: Arena) -> tuple[Trial, list[Axis]]:
    """The best of a narrow, stiff graph, a wide, loose one, and one kept to a thin shape."""
    space, axes = arena.space, _axes(tuner, arena)
    growth = search_nodes(space, tuner.request.options)[1]
    share, ridge = len(space.sample.labeled) / space.sample.rows, 0.02 * space.dimensions
    aims = [(12 * growth, 100 * share, ridge, 0), (27 * growth, 10 * share, ridge, 0)]
    chosen = tuner.request.values["tangent"] is None
    if chosen and (dimension := space.local_dimension) < min(space.dimensions, 4):
        axes[-1] = Axis("tangent", (0, dimension), (), False, False)
        aims.append((12 * growth, 100 * share, 1e-4 * space.dimensions, dimension))
    found = []
    for aim in aims:
        near = [
            axis._replace(coarse=axis.coarse or (min(axis.values, key=lambda v: abs(v - value)),))
            for axis, value in zip(axes, aim, strict=True)
        ]
        found.append(tuner.scan(arena, near))
    return best_of(found), axes


def _climb(tuner: Tuner, start: Trial, axes: Sequence[Axis]) -> Trial:
    labels, best = len(tuner.labels), best_of(tuner.trials.values())
    if start.score - best.score > 2 / np.sqrt(labels):
        return start
    return tuner.climb(start, axes, budget=int(np.clip(2000 / labels, 4, 20)))
