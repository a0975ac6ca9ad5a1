"""What the search of the penalized form believes about log variances before it sees the labels.

Each is the log of a term's prior variance over the noise variance of a typical label.
"""

from collections.abc import Mapping

import numpy as np

from semireg._smoothers.penalized.layout import Layout
from semireg._smoothers.penalized.likelihood import Likelihood
from semireg._smoothers.penalized.reml import Hyperprior
from semireg._types import Floats

MEAN, SD = -10.0, 10.0  # weak, and centred where a term is as good as absent
RANDOM_SD = 100.0  # flat, so that variance components are those of a mixed model
SPREAD = 1.5  # of the straight parts' log variances about their own mean, and of the curves'
LOWEST, MOST_SIGNAL = -25.0, 1e11  # past that signal, summed over the labels, rounding wins
MOST_LOGIT_VARIANCE = 25.0  # of a part of the joint smooth, which could otherwise split any labels
START = -1.0
WIGGLY = (4.0, 13.0)  # the starts of an s(), which from a stiff one can stall at a straight line
STEEP_START = 8.0  # a second one for a straight part: in collinear columns it can be a second mode
# A surface starts at the best of these log variances for its size, and for its roughness beside
# its size. Each size comes with a cap on the other terms, which it would take over from.
SIZES, ROUGHNESSES = {-3.0: np.inf, 1.0: -3.0}, (-7.0, -2.0, 5.0)
SIZE_SHARE = 1e-3  # of a given gamma, on a surface's size


def hyperprior(
    layout: Layout, likelihood: Likelihood, inflation: float, gamma: float | None
) -> Hyperprior:
    """A given ``gamma`` fixes the weights of the penalties on curvature."""
    unit, labels = likelihood.unit, likelihood.count
    kinds = np.array([penalty.kind for penalty in layout.penalties], str)
    covariance = np.diag(np.where(kinds == "random", RANDOM_SD, SD) ** 2)
    for kind in ("straight", "curve"):
        if len(own := np.flatnonzero(kinds == kind)) > 1:
            covariance[np.ix_(own, own)] = SD**2 + SPREAD**2 * np.eye(len(own))
    shift = np.full(len(kinds), -np.log(unit))
    mean, low, high = shift + MEAN, shift + LOWEST, shift + np.log(MOST_SIGNAL / labels)
    if likelihood.family.is_binary and np.isin(likelihood.labels.y, (0, 1)).all():
        high[np.isin(kinds, ("straight", "curve", "trend", "size"))] = np.log(MOST_LOGIT_VARIANCE)
    if gamma is not None:
        fixed = np.array([penalty.is_on_curvature for penalty in layout.penalties], bool)
        given = -np.log(gamma * np.where(kinds == "size", SIZE_SHARE, 1))[fixed]
        low[fixed] = high[fixed] = mean[fixed] = np.minimum(given, high[fixed])
    return Hyperprior(mean, np.linalg.inv(covariance), low, high, inflation)


def starting_points(layout: Layout, unit: float, known: Mapping[str, float]) -> Floats:
    """Rows of log variances to start from. ``known`` has the weights found in a like model."""
    penalties = layout.penalties
    start = -np.log([known.get(one.name, unit * np.exp(-START)) / unit for one in penalties])
    unknown = np.array([one.kind if one.name not in known else "" for one in penalties], str)
    starts = []
    for size, cap in SIZES.items() if "size" in unknown else ():
        for roughness in ROUGHNESSES:
            is_joint = [one.kind in ("straight", "curve", "trend") for one in penalties]
            starts.append(np.where(is_joint, np.minimum(start, cap), start))
            starts[-1][unknown == "size"] = size
            starts[-1][unknown == "roughness"] = size + roughness
    starts = starts or [start]
    if "smooth" in unknown:
        starts = [np.where(unknown == "smooth", rho, one) for rho in WIGGLY for one in starts]
    if "straight" in unknown:
        starts.append(np.where(unknown == "straight", STEEP_START, starts[0]))
    return np.array(starts) - np.log(unit)
