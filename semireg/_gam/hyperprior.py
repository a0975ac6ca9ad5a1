"""REML for the penalties that the default's prior does not cover, under a weak prior of its own.

Its parameters are the logs of the terms' prior variances over the noise of a typical label.
"""

from collections.abc import Mapping

import numpy as np

from semireg._gam.assembly import Assembly
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.pirls import Estimate, Likelihood
from semireg._gam.reml import Hyperprior
from semireg._gam.term import Term
from semireg._utils.types import Floats

MEAN, SD = -10.0, 10.0  # weak, and centred where a term is as good as absent
RANDOM_SD = 100.0  # flat, so that variance components are those of a mixed model
REFINING_SD = 2.0  # about a first estimate, where REML takes that further
REACH = 10.0  # the most that it may move, in those SDs
LOWEST, MOST_SIGNAL = -25.0, 1e11  # past that signal, summed over the labels, rounding wins
MOST_LOGIT_VARIANCE = 25.0  # of a part of the joint smooth, which could otherwise split any labels
MOST_CORRELATION = 8.0  # on its free scale, where that is 1 to within rounding
START = -1.0
WIGGLY = (4.0, 13.0)  # the starts of an s(), which from a stiff one can stall at a straight line
STEEP_START = 8.0  # a second one for a straight part: in collinear columns it can be a second mode
# A surface starts at the best of these log variances for its size, and for its roughness beside
# its size. Each size comes with a cap on the straight part, which it would take over from.
SIZES, ROUGHNESSES = {-3.0: np.inf, 1.0: -3.0}, (-7.0, -2.0, 5.0)
SIZE_SHARE = 1e-3  # of a given gamma, on a surface's size
ROUGH_TOLERANCE, FINE_TOLERANCE = 1e-2, 1e-6  # with a joint smooth, and without


def by_reml(
    assembly: Assembly,
    layout: Layout,
    gamma: float | None,
    known: Mapping[str, float],
    sd: float,
    columns: dict[Term, Floats] | None = None,
) -> tuple[Estimate, ModelMatrix]:
    """A given ``gamma`` fixes the weights of the penalties on curvature.

    The logs of the ``known`` weights have the SD ``sd`` about their values, so that 0 fixes them.
    ``columns`` holds any terms that are already evaluated at the labels.
    """
    likelihood = assembly.likelihood
    prior = hyperprior(layout, likelihood, gamma)
    for at, penalty in enumerate(layout.penalties):
        if penalty.name in known:
            prior.mean[at], prior.precision[at, at] = -np.log(known[penalty.name]), (sd or 1) ** -2
            prior.low[at], prior.high[at] = prior.mean[at] + np.array([-REACH, REACH]) * sd
    matrix, starts = (
        ModelMatrix(layout, assembly.x, columns),
        starting_points(layout, likelihood.unit, known),
    )
    tolerance = ROUGH_TOLERANCE if assembly.joint else FINE_TOLERANCE
    return likelihood.estimate(matrix, prior, starts, tolerance), matrix


def hyperprior(layout: Layout, likelihood: Likelihood, gamma: float | None) -> Hyperprior:
    kinds = np.array([penalty.kind for penalty in layout.penalties], str)
    sds = np.where([penalty.is_random for penalty in layout.penalties], RANDOM_SD, SD)
    shift = np.full(len(kinds), -np.log(likelihood.unit))
    mean, low, high = shift + MEAN, shift + LOWEST, shift + np.log(MOST_SIGNAL / likelihood.count)
    free, family = kinds == "correlation", likelihood.family
    mean[free], low[free], high[free] = 0, -MOST_CORRELATION, MOST_CORRELATION
    if family.classes or (family.is_binary and np.isin(likelihood.labels.y, (0, 1)).all()):
        high[np.isin(kinds, ("straight", "size"))] = np.log(MOST_LOGIT_VARIANCE)
    if gamma is not None:
        fixed = np.array([penalty.is_on_curvature for penalty in layout.penalties], bool)
        given = -np.log(gamma * np.where(kinds == "size", SIZE_SHARE, 1))[fixed]
        low[fixed] = high[fixed] = mean[fixed] = np.minimum(given, high[fixed])
    return Hyperprior(mean, np.diag(sds**-2.0), low, high, 1.0)


def starting_points(layout: Layout, unit: float, known: Mapping[str, float]) -> Floats:
    """Rows of log variances to start from. ``known`` has the weights found in a like model."""
    penalties = layout.penalties
    start = -np.log([known.get(one.name, unit * np.exp(-START)) / unit for one in penalties])
    unknown = np.array([one.kind if one.name not in known else "" for one in penalties], str)
    start[unknown == "correlation"] = np.log(unit)
    starts = []
    for size, cap in SIZES.items() if "size" in unknown else ():
        for roughness in ROUGHNESSES:
            starts.append(np.where(unknown == "straight", np.minimum(start, cap), start))
            starts[-1][unknown == "size"] = size
            starts[-1][unknown == "roughness"] = size + roughness
    starts = starts or [start]
    if "smooth" in unknown:
        starts = [np.where(unknown == "smooth", rho, one) for rho in WIGGLY for one in starts]
    if "straight" in unknown:
        starts.append(np.where(unknown == "straight", STEEP_START, starts[0]))
    return np.array(starts) - np.log(unit)
