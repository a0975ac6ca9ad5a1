"""Score tests of terms that one penalized fit has and a smaller one lacks.

They are made in the smaller fit's working problem, so the larger one's smoothing, which the same
labels chose, does not enter. Each row holds the smaller design's columns and then the larger's.
"""

from collections.abc import Collection

import numpy as np
from scipy import stats

from semireg._gam.fit import PenalizedFit
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.reml import Hyperprior
from semireg._gam.smooth_test import WorkingProblem, exceeds, smooth_test
from semireg._gam.term import BasisTerm, Term
from semireg._gam.terms.serial import SerialEffects
from semireg._utils.memory import require_memory
from semireg._utils.types import Floats

MOST_LEVELS = 2000  # of a random term that `dropped_test` takes; the cost is their cube
FLAT, LOG_VARIANCES = 1e-4, (-25.0, 15.0)  # the precision and range of a refitted log variance
ADDED = ""  # the label of the terms under test, which no term of a formula has


def added_tests(
    smaller: PenalizedFit, larger: PenalizedFit, labels: Collection[str]
) -> list[tuple[float, float]]:
    """A statistic and a p-value for the smooth and linear terms together, and each random one."""
    null, shift = smaller.leader, smaller.sample.x.shape[1]
    x, df = np.hstack([smaller.assembly.x, larger.assembly.x]), larger.scale_df
    is_serial = any(term.is_serial for term in larger.leader.layout.terms)
    # As in an F test, unless a serial term may have taken up all the noise.
    scale = larger.leader.scale if larger.linear and not is_serial else null.scale
    if not (terms := [term.moved(ADDED, shift) for term in larger.tested_terms(labels)]):
        return []
    scores, parts = (
        WorkingProblem(null, x, terms),
        [term for term in terms if isinstance(term, BasisTerm)],
    )
    found = [
        _random_test(scores, term, smaller.scale_df, scale) for term in terms if term.is_random
    ]
    return [*found, smooth_test(scores, parts, df, scale)] if parts else found


def dropped_test(fit: PenalizedFit, label: str) -> tuple[float, float]:
    """Of a random term. The heaviest member is fitted without it, at the same smoothing."""
    one, x, likelihood = fit.leader, fit.assembly.x, fit.assembly.likelihood
    terms = [term.moved(ADDED, 0) for term in one.layout.terms if term.label == label]
    rest = [term for term in one.layout.terms if term.label != label]
    if not (rest and 0 < sum(term.size for term in terms) <= MOST_LEVELS):
        return np.nan, np.nan
    layout, names = Layout(rest), [penalty.name for penalty in one.layout.penalties]
    rho = -np.log([one.penalties[names.index(penalty.name)] for penalty in layout.penalties])
    is_free = np.array([penalty.kind == "random" for penalty in layout.penalties], bool)
    low, high = (np.where(is_free, end - np.log(one.unit), rho) for end in LOG_VARIANCES)
    start = np.where(is_free, -np.log(one.unit), rho)
    prior = Hyperprior(start, FLAT * np.eye(len(rho)), low, high, 1.0)
    null = likelihood.estimate(ModelMatrix(layout, x), prior, start[None], 1e-4).finished()
    scores, df = WorkingProblem(null, x, terms), null.count - null.coefficient_edf.sum()
    df = df if fit.family.has_scale else np.inf
    is_serial = any(term.is_serial for term in one.layout.terms)
    scale = one.scale if fit.linear and not is_serial else null.scale
    tests = [_random_test(scores, term, df, scale) for term in terms]
    statistic, p_value = min(tests, key=lambda test: test[1])
    return statistic, min(p_value * len(terms), 1.0)


def _random_test(scores: WorkingProblem, term: Term, df: float, unit: float) -> tuple[float, float]:
    """The sum of the levels' squared scores, which is a weighted sum of chi-squares (Lin, 1997).

    The statistic is in the ``unit`` of some scale. The p-value is from the null fit's, with ``df``.
    """
    require_memory(
        8 * term.size * scores.layout.size,
        f"A test of {term.size:,} random effects",
        "Use compare() with a dict of the fits, or test on the rows of fewer groups.",
    )
    found, information, squares = scores.given_rest(scores.positions([term]), ADDED)
    if isinstance(term, SerialEffects):
        return _serial_test(term, found / np.sqrt(scores.posterior.scale), information)
    shares, scale = np.linalg.eigvalsh(information).clip(0), scores.posterior.scale
    if shares.sum() < 1e-6 * squares.sum() or not scale > 0:
        return np.nan, np.nan
    statistic = float(found @ found / scale / shares.sum())
    p_value = exceeds(shares / shares.sum(), statistic, df, is_within=True)
    return statistic * scale / (unit or np.nan), p_value


def _serial_test(term: SerialEffects, scores: Floats, information: Floats) -> tuple[float, float]:
    """The products of successive scores, as in Durbin and Watson's test, as a squared normal."""
    weighted = (neighbors := term.neighbors()) @ information
    excess = scores @ neighbors @ scores - np.trace(weighted)
    statistic = float(excess**2 / max(2 * np.sum(weighted * weighted.T), 1e-300))
    return statistic, float(stats.chi2.sf(statistic, 1))
