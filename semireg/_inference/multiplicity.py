"""P-values and intervals that hold for a whole family of contrasts at once."""

from functools import lru_cache

import numpy as np
from scipy import optimize, special
from scipy.interpolate import CubicSpline

from semireg._utils.memory import blocks
from semireg._utils.types import Floats

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "none")
WIDEST = 40.0  # of a range of standard normals
NODES = 401  # of each trapezoidal rule
TAIL = 1e-16  # of the estimated SD's distribution, which the integral leaves out
MOST_DF = 1e9  # as good as infinite


@lru_cache(16)
def _log_range_tail(count: int) -> CubicSpline:
    """Tabulate the log of the chance that ``count`` standard normals span more than a width."""
    widths = np.linspace(0, WIDEST, NODES)
    steps, step = np.linspace(-9, 9, NODES // 2, retstep=True)
    top = widths[:, None] / 2 + steps
    below = special.log_ndtr(top)
    with np.errstate(divide="ignore"):
        within = np.log1p(-np.exp(special.log_ndtr(top - widths[:, None]) - below))
    density = count * np.exp((count - 1) * below - top**2 / 2) / np.sqrt(2 * np.pi)
    return CubicSpline(widths, np.log(step * (density * -np.expm1((count - 1) * within)).sum(1)))


def range_tail(q: Floats, count: int, df: Floats) -> Floats:
    """Compute the upper tail of the studentized range, a thousand times faster than scipy."""
    tails = np.empty(len(q))
    for at in blocks(len(q), 8 * NODES):
        half, of_row = np.unique(np.minimum(df[at], MOST_DF) / 2, return_inverse=True)
        low = special.gammaincinv(half, TAIL)
        high = special.gammainccinv(half, TAIL)
        logs = np.linspace(np.log(low / half), np.log(high / half), NODES, axis=1)  # of variances
        weights = special.softmax(half[:, None] * (logs - np.expm1(logs)), axis=1)
        widths = np.clip(q[at, None] * np.exp(logs / 2)[of_row], 0, WIDEST)
        tails[at] = (weights[of_row] * np.exp(_log_range_tail(count)(widths))).sum(axis=1)
    return np.minimum(tails, 1)


def t_limit(alpha: float | Floats, df: float | Floats) -> Floats:
    """Find how many standard errors an interval reaches on each side."""
    return -special.stdtrit(np.minimum(df, MOST_DF), alpha / 2)


@lru_cache(1024)
def tukey_limit(alpha: float, count: int, df: float) -> float:
    def excess(limit: float) -> float:
        return float(range_tail(np.array([np.sqrt(2) * limit]), count, np.array([df]))[0] - alpha)

    return float(optimize.brentq(excess, 0, 2 * t_limit(alpha / count**2, np.array(df)), rtol=1e-9))


def adjusted(method: str, statistics: Floats, df: Floats, alpha: float) -> tuple[Floats, Floats]:
    """Adjust the p-values of one family, and find how many standard errors each interval reaches.

    Holm's steps give no intervals, so those are Bonferroni's.
    """
    plain = 2 * special.stdtr(df, -np.abs(statistics))
    count = len(statistics)
    if method == "none" or count < 2:
        return plain, t_limit(alpha, df)
    if method == "tukey":
        means = int(np.ceil((1 + np.sqrt(1 + 8 * count)) / 2))
        p_values = range_tail(np.sqrt(2) * np.abs(statistics), means, df)
        limits = [tukey_limit(alpha, means, float(f"{value:.4g}")) for value in df]
        return np.clip(p_values, plain, count * plain), np.array(limits)
    p_values = count * plain
    if method == "holm":  # written out, since statsmodels' runs the garbage collector at each call
        order = np.argsort(plain)
        p_values[order] = np.maximum.accumulate(plain[order] * np.arange(count, 0, -1))
    return np.minimum(p_values, 1), t_limit(alpha / count, df)
