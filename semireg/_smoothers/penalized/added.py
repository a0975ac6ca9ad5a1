"""Score tests of terms that one penalized fit has and a smaller one lacks.

They are made in the smaller fit's working problem, so the larger one's smoothing, which the same
labels chose, does not enter. Each row holds the smaller design's columns and then the larger's.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import stats

from semireg._memory import require_memory
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.serial import SerialEffects
from semireg._smoothers.penalized.smooth_test import Scores, exceeds, smooth_test
from semireg._smoothers.penalized.terms import BasisTerm, Term
from semireg._types import Floats

ADDED = ""  # the label of the terms under test, which no term of a formula has


def added_tests(
    smaller: PenalizedFit, larger: PenalizedFit, labels: Collection[str]
) -> list[tuple[float, float]]:
    """A statistic and a p-value for the smooth and linear terms together, and each random one."""
    null, shift = smaller.leader, smaller.sample.x.shape[1]
    x, df = np.hstack([smaller.assembly.x, larger.assembly.x]), larger.scale_df
    is_serial = any(term.is_serial for term in larger.leader.layout.terms)
    if larger.linear and not is_serial:  # as in an F test. Beside a serial term the noise may be 0
        null = replace(null, scale=larger.leader.scale)
    if not (terms := [term.moved(ADDED, shift) for term in larger.tested_terms(labels)]):
        return []
    scores, parts = Scores(null, x, terms), [term for term in terms if isinstance(term, BasisTerm)]
    found = [_random_test(scores, term, df) for term in terms if term.is_random]
    return [*found, smooth_test(scores, parts, df)] if parts else found


def _random_test(scores: Scores, term: Term, df: float) -> tuple[float, float]:
    """The sum of the levels' squared scores, which is a weighted sum of chi-squares (Lin, 1997)."""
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
    return statistic, exceeds(shares / shares.sum(), statistic, df)


def _serial_test(term: SerialEffects, scores: Floats, information: Floats) -> tuple[float, float]:
    """The products of successive scores, as in Durbin and Watson's test, as a squared normal."""
    weighted = (neighbors := term.neighbors()) @ information
    excess = scores @ neighbors @ scores - np.trace(weighted)
    statistic = float(excess**2 / max(2 * np.sum(weighted * weighted.T), 1e-300))
    return statistic, float(stats.chi2.sf(statistic, 1))
