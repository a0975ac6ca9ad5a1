"""Quantiles of a new label, from its family and a normal error in its linear predictor."""

import numpy as np
from scipy import stats
from scipy.optimize.elementwise import find_root

from semireg._families.family import Family, Labels
from semireg._memory import blocks
from semireg._types import Floats

NODES = np.linspace(-4.5, 4.5, 46)  # standard errors of the linear predictor, to average over
MASSES = stats.norm.pdf(NODES) / stats.norm.pdf(NODES).sum()
FARTHEST = 60.0  # the search is over sinh of up to this many SDs, which is beyond any label


def predictive_quantile(
    family: Family, parameters: Floats, eta: Floats, sd: Floats, weights: Floats, level: float
) -> Floats:
    """``sd`` is the error of the first linear predictor. ``weights`` are as in `Family.cdf`.

    It is NaN if the family has no distribution function.
    """
    first, found = eta.reshape(len(eta), len(family.predictors))[:, 0], np.full(len(eta), np.nan)
    known = np.flatnonzero(np.isfinite(sd) & family.has_mean(first))
    for part in blocks(len(known), 20 * len(NODES)):
        at = known[part]
        found[at] = _solve(family, parameters, eta[at], sd[at], weights[at], level)
    if family.is_discrete:
        trials = weights if family.is_binary else 1
        found = np.ceil(found * trials - 1e-9) / trials + 0.0
    return np.clip(found, *family.limits)


def _solve(
    family: Family, parameters: Floats, eta: Floats, sd: Floats, weights: Floats, level: float
) -> Floats:
    nodes = np.repeat(eta[:, None], len(NODES), axis=1)
    firsts = nodes.reshape(len(eta), len(NODES), -1)[:, :, 0]  # a view
    first = firsts[:, 0].copy()
    moves = sd[:, None] * NODES
    masses = MASSES * family.has_mean(firsts + moves)  # the error is truncated to the link's range
    firsts += moves * (masses > 0)
    center = np.clip(family.mean(first), -1e100, 1e100)
    with np.errstate(all="ignore"):
        labels = Labels(center, center, center, weights, np.ones(len(eta)))
        information = family.working(labels, eta, parameters).first.weights
        unit = np.abs(family.mean_slope(first)) * np.sqrt(family.scale(parameters) / information)
    unit = np.clip(np.nan_to_num(unit), 1e-9 if family.is_discrete else 1e-100, 1e100)

    def excess(u: Floats, rows: Floats) -> Floats:
        at = rows.astype(int)
        y = center[at] + unit[at] * np.sinh(u)
        chances = family.cdf(y[:, None], nodes[at], parameters, weights[at, None])
        return np.average(chances, 1, masses[at]) - level

    rows, tolerances = np.arange(len(eta), dtype=float), {"xatol": 1e-9}
    with np.errstate(all="ignore"):
        found = find_root(excess, (-FARTHEST, FARTHEST), args=(rows,), tolerances=tolerances)
    beyond = np.sign(level - 0.5) * np.inf + 0 * found.f_bracket[0]
    return center + unit * np.sinh(np.where(found.success, found.x, beyond))
