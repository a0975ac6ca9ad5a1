"""Score tests of terms that one penalized fit has and a smaller one lacks.

They are made in the smaller fit's working problem, so the larger one's smoothing, which the same
labels chose, does not enter. Each row holds the smaller design's columns and then the larger's.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from semireg._memory import require_memory
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.smooth_test import Scores, exceeds, smooth_test
from semireg._smoothers.penalized.terms import BasisTerm, Term

ADDED = ""  # the label of the terms under test, which no term of a formula has


def added_tests(
    smaller: PenalizedFit, larger: PenalizedFit, labels: Collection[str]
) -> list[tuple[float, float]]:
    """A statistic and a p-value for the smooth and linear terms together, and each random one."""
    null, shift = smaller.leader, smaller.sample.x.shape[1]
    x, df = np.hstack([smaller.assembly.x, larger.assembly.x]), larger.scale_df
    if larger.linear:  # as in an F test
        null = replace(null, scale=larger.leader.scale)
    if not (terms := [term.moved(ADDED, shift) for term in larger.tested_terms(labels)]):
        return []
    scores, parts = Scores(null, x, terms), [term for term in terms if isinstance(term, BasisTerm)]
    found = [_variance_test(scores, term, df) for term in terms if term.is_random]
    return [*found, smooth_test(scores, parts, df)] if parts else found


def _variance_test(scores: Scores, term: Term, df: float) -> tuple[float, float]:
    """The sum of the levels' squared scores, which is a weighted sum of chi-squares (Lin, 1997)."""
    require_memory(
        8 * term.size * scores.layout.size,
        f"A test of {term.size:,} random effects",
        "Use compare() with a dict of the fits, or test on the rows of fewer groups.",
    )
    found, information, squares = scores.given_rest(scores.positions([term]), ADDED)
    shares, scale = np.linalg.eigvalsh(information).clip(0), scores.posterior.scale
    if shares.sum() < 1e-6 * squares.sum() or not scale > 0:
        return np.nan, np.nan
    statistic = float(found @ found / scale / shares.sum())
    return statistic, exceeds(shares / shares.sum(), statistic, df)
