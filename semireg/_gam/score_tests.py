"""Score tests of terms that one penalized fit has and a smaller one lacks.

They are made in the smaller fit's working problem, so the larger one's smoothing, which the same
labels chose, does not enter.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy import stats

from semireg._gam.fit import PenalizedFit
from semireg._gam.hyperprior import RANDOM_SD
from semireg._gam.layout import Layout
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._gam.reml import Hyperprior
from semireg._gam.smooth_test import WorkingProblem, ratio_tail, robust_smooth_test, smooth_test
from semireg._gam.term import BasisTerm, Term
from semireg._gam.terms.ar1_effects import SerialEffects
from semireg._utils.memory import require_memory
from semireg._utils.types import Floats

MOST_LEVELS = 2000  # of a random term that `dropped_test` takes; the cost is their cube
LOG_VARIANCES = (-25.0, 15.0)  # the range of a refitted random term's, over a label's noise
ADDED = ""  # the label of the terms under test, which no term of a formula has


def added_tests(
    smaller: PenalizedFit, larger: PenalizedFit, labels: Collection[str]
) -> list[tuple[float, float]]:
    """Test each added random term, and then the added smooth and linear terms together.

    Each test gives a statistic and a p-value.
    """
    null = smaller.heaviest
    # Each row holds the smaller design's columns and then the larger's.
    x = np.hstack([smaller.assembly.x, larger.assembly.x])
    terms = [term.moved(ADDED, smaller.sample.x.shape[1]) for term in larger.tested_terms(labels)]
    if not terms:
        return []
    problem = WorkingProblem(null, x, terms)
    scale = _test_scale(larger, null)
    tests = [_random_test(problem, t, smaller.scale_df, scale) for t in terms if t.is_random]
    parts = [term for term in terms if isinstance(term, BasisTerm)]
    if parts and larger.cov_type != "nonrobust":
        tests.append(robust_smooth_test(null, x, parts, larger.sample.label_groups))
    elif parts:
        tests.append(smooth_test(problem, parts, larger.scale_df, scale))
    return tests


def dropped_test(fit: PenalizedFit, label: str) -> tuple[float, float]:
    """Test a random term, by fitting the heaviest member without it."""
    terms = [term.moved(ADDED, 0) for term in fit.heaviest.layout.terms if term.label == label]
    rest = [term for term in fit.heaviest.layout.terms if term.label != label]
    if not (rest and 0 < sum(term.size for term in terms) <= MOST_LEVELS):
        return np.nan, np.nan
    null = _refitted(fit, Layout(rest))
    problem = WorkingProblem(null, fit.assembly.x, terms)
    df = null.count - null.coefficient_edf.sum() if fit.family.has_scale else np.inf
    tests = [_random_test(problem, term, df, _test_scale(fit, null)) for term in terms]
    statistic, p_value = min(tests, key=lambda test: test[1])
    return statistic, min(p_value * len(terms), 1.0)  # by Bonferroni, over the linear predictors


def smooth_tests(fit: PenalizedFit, labels: Sequence[str]) -> list[tuple[float, float]]:
    """Test each of these smooth terms. With the model's own errors, one pass serves them all."""
    x = fit.assembly.x
    parts = [[t for t in fit.tested_terms([label]) if isinstance(t, BasisTerm)] for label in labels]
    if fit.cov_type == "nonrobust":
        problem = WorkingProblem(fit.heaviest, x, [term for terms in parts for term in terms])
        return [smooth_test(problem, terms, fit.scale_df) for terms in parts]
    tests = []
    for label, terms in zip(labels, parts, strict=True):
        rest = [term for term in fit.terms if term.label != label]
        if rest:
            null = _refitted(fit, Layout(rest))
            tests.append(robust_smooth_test(null, x, terms, fit.sample.label_groups))
        else:
            tests.append((np.nan, np.nan))
    return tests


def _refitted(fit: PenalizedFit, layout: Layout) -> Posterior:
    """Fit some of the heaviest member's terms, with its smoothing and with new random variances."""
    full = fit.heaviest
    names = [penalty.name for penalty in full.layout.penalties]
    fitted = -np.log([full.penalties[names.index(penalty.name)] for penalty in layout.penalties])
    is_free = np.array([penalty.kind == "random" for penalty in layout.penalties], bool)
    noise = -np.log(full.unit)
    low, high = (np.where(is_free, noise + end, fitted) for end in LOG_VARIANCES)
    start = np.where(is_free, noise, fitted)
    prior = Hyperprior(start, np.eye(len(start)) / RANDOM_SD**2, low, high)
    matrix = ModelMatrix(layout, fit.assembly.x)
    return fit.assembly.likelihood.estimate(matrix, prior, start[None], 1e-4).finished()


def _test_scale(larger: PenalizedFit, null: Posterior) -> float:
    """Take the larger fit's scale, as an F test does, unless a serial term may have absorbed it."""
    is_serial = any(term.is_serial for term in larger.heaviest.layout.terms)
    return larger.heaviest.scale if larger.linear and not is_serial else null.scale


def _random_test(
    problem: WorkingProblem, term: Term, df: float, unit: float
) -> tuple[float, float]:
    """Test the sum of the levels' squared scores, a weighted sum of chi-squares (Lin, 1997).

    The statistic is a multiple of ``unit``. The p-value uses the null fit's scale, with ``df``.
    """
    require_memory(
        8 * term.size * problem.layout.size,
        f"A test of {term.size:,} random effects",
        "Use compare() with a dict of the fits, or test on the rows of fewer groups.",
    )
    scale = problem.posterior.scale
    scores = problem.scores(problem.positions([term]), ADDED)
    if isinstance(term, SerialEffects):
        return _serial_test(term, scores.values / np.sqrt(scale), scores.information)
    eigenvalues = np.linalg.eigvalsh(scores.information).clip(0)
    total = eigenvalues.sum()
    if total < 1e-6 * scores.squares.sum() or not scale > 0:
        return np.nan, np.nan
    statistic = float(scores.values @ scores.values / scale / total)
    p_value = ratio_tail(eigenvalues / total, statistic, df, is_within=True)
    return statistic * scale / (unit or np.nan), p_value


def _serial_test(term: SerialEffects, scores: Floats, information: Floats) -> tuple[float, float]:
    """Test the products of successive scores, as Durbin and Watson do, as a squared normal."""
    neighbors = term.neighbors()
    weighted = neighbors @ information
    excess = scores @ neighbors @ scores - np.trace(weighted)
    statistic = float(excess**2 / max(2 * np.sum(weighted * weighted.T), 1e-300))
    return statistic, float(stats.chi2.sf(statistic, 1))
