"""Quantiles of a new label, from its family and a normal error in its linear predictor."""

from typing import Any

import numpy as np
from scipy import special
from scipy.optimize.elementwise import find_root

from semireg._families.family import Family, Labels
from semireg._utils.memory import blocks
from semireg._utils.types import Floats

# Standard errors of the linear predictor to average over, and their masses. A few suffice where
# that error is below this share of a label's own SD, and of a unit of any link.
FEW, SMALL_ERROR = special.roots_hermitenorm(7), 0.4
MANY = (_even := np.linspace(-4.5, 4.5, 46), np.exp(-(_even**2) / 2))
FARTHEST = 60.0  # the search is over sinh of up to this many SDs, which is beyond any label
TOLERANCE = 1e-9


def predictive_quantile(
    family: Family, parameters: Floats, eta: Floats, sd: Floats, weights: Floats, level: Any
) -> Floats:
    """``sd`` is the error of the first linear predictor. ``weights`` are as in `Family.cdf`.

    It is NaN if the family has no distribution function.
    """
    first, found = eta.reshape(len(eta), len(family.predictors))[:, 0], np.full(len(eta), np.nan)
    level = np.broadcast_to(level, len(eta))
    known = np.flatnonzero(np.isfinite(sd) & family.has_mean(first))
    for part in blocks(len(known), 20 * len(MANY[0])):
        at = known[part]
        found[at] = _solve(family, parameters, eta[at], sd[at], weights[at], level[at])
    if family.is_discrete:
        trials = weights if family.is_binary else 1
        found = np.ceil(found * trials - 1e-9) / trials + 0.0
    return np.clip(found, *family.limits)


def _solve(
    family: Family, parameters: Floats, eta: Floats, sd: Floats, weights: Floats, level: Floats
) -> Floats:
    first = eta.reshape(len(eta), -1)[:, 0]
    center = np.clip(family.mean(first), -1e100, 1e100)
    with np.errstate(all="ignore"):
        labels = Labels(center, center, center, weights, np.ones(len(eta)))
        information = family.working(labels, eta, parameters).first.weights
        noise = np.sqrt(family.scale(parameters) / information)
        unit = np.nan_to_num(np.abs(family.mean_slope(first)) * noise)
    unit = np.clip(unit, 1e-9 if family.is_discrete else 1e-100, 1e100)
    is_small = sd < SMALL_ERROR * (noise if family.link == "identity" else np.minimum(noise, 1))
    is_small &= family.has_mean(first - 5 * sd) & family.has_mean(first + 5 * sd)
    found = np.empty(len(eta))
    for at, rule in ((is_small, FEW), (~is_small, MANY)):
        if at.any():
            given = (one[at] for one in (eta, sd, weights, level, center, unit))
            found[at] = _root(family, parameters, rule, *given)
    return found


def _root(
    family: Family, parameters: Floats, rule: tuple[Floats, Floats], *given: Floats
) -> Floats:
    eta, sd, weights, level, center, unit = given
    nodes = np.repeat(eta[:, None], len(rule[0]), axis=1)
    firsts, moves = nodes.reshape(len(eta), len(rule[0]), -1)[:, :, 0], sd[:, None] * rule[0]
    masses = rule[1] * family.has_mean(firsts + moves)  # the error is truncated to the link's range
    firsts += moves * (masses > 0)  # a view of the nodes

    def excess(u: Floats, rows: Floats) -> Floats:
        at = rows.astype(int)
        y = center[at] + unit[at] * np.sinh(u)
        chances = family.cdf(y[:, None], nodes[at], parameters, weights[at, None])
        return np.average(chances, 1, masses[at]) - level[at]

    rows, tolerances = np.arange(len(eta), dtype=float), {"xatol": TOLERANCE}
    with np.errstate(all="ignore"):
        found = find_root(excess, (-FARTHEST, FARTHEST), args=(rows,), tolerances=tolerances)
    beyond = np.copysign(np.inf, level - 0.5) + 0 * found.f_bracket[0]
    y, low = center + unit * np.sinh(np.where(found.success, found.x, beyond)), family.limits[0]
    return np.where(y - low < 2 * TOLERANCE * np.hypot(unit, center), low, y)  # as for exact zeros
