"""The average effect of a change in the predictors, freed of the joint smooth's shrinkage.

The joint smooth's prior pulls every effect toward zero, so an interval from its posterior is too
sure of a large effect and not sure enough of a small one. An average effect is linear in the
coefficients, so its own prior can be made flat, while the prior of all else given that effect
stays. The effects of a factor's levels are freed together, since they share the first level. Linear
terms and the straight part of an s() have a flat prior already.
"""

from typing import NamedTuple

import numpy as np

from semireg._smoothers.penalized.errors import mixed
from semireg._smoothers.penalized.fit import PenalizedFit
from semireg._smoothers.penalized.posterior import Posterior
from semireg._smoothers.penalized.terms import RandomTerm, Term
from semireg._types import Floats

NUDGE = 1e-5  # the share of a step over which the link is differentiated
SPREAD_ROWS = 60  # enough to tell how much an effect varies from row to row
LEAST_LEARNED = 1e-13  # the share of a prior variance that the labels remove; less is rounding


class Average(NamedTuple):
    estimate: float
    variance: float
    df: float  # of its t distribution
    spread: float  # the variance of the effect from row to row


class Move(NamedTuple):
    """One average effect of the fit as it stands."""

    estimate: float
    spread: float
    loadings: dict[Term, Floats]  # its gradient by the coefficients
    freed: set[Term]  # the parts of the joint smooth that it moves


class Effects:
    """The effects of changes to some rows ``x``, whose ``shares`` in an average sum to 1.

    A random slope is no part of the effect, unless the rows are all of one group.
    """

    def __init__(self, fit: PenalizedFit, x: Floats, shares: Floats) -> None:
        self._fit, self._x, self._shares = fit, x, shares
        self._is_additive = fit.family.link == "identity"
        self._eta = np.zeros(0) if self._is_additive else fit.link_values(x)
        self._terms = [
            term
            for term in fit.coefficients
            if not (
                isinstance(term, RandomTerm) and term.group is not None and np.ptp(x[:, term.group])
            )
        ]

    def move(self, high: Floats, low: Floats, gap: Floats, is_step: bool) -> Move:
        """From ``low`` to ``high``, per unit of ``gap``. A step stands for a slope."""
        fit, x, weights = self._fit, self._x, self._shares / gap
        changed = (high != x).any(axis=0) | (low != x).any(axis=0)
        moved = [term for term in self._terms if changed[term.reads].any()]
        joint = fit.assembly.joint
        freed = {term for term in moved if joint and term.label == joint.label}
        loadings = {term: np.zeros(term.size) for term in fit.coefficients}
        if self._is_additive:
            loadings |= {
                term: term.total(high, weights) - term.total(low, weights) for term in moved
            }
            estimate = weights @ fit.assembly.offset(high - low)
            estimate += sum(loadings[term] @ fit.coefficients[term][:, 0] for term in moved)
            few = slice(None, None, -(-len(x) // SPREAD_ROWS))
            values = (self._link(moved, high[few]) - self._link(moved, low[few])) / gap[few]
            return Move(float(estimate), float(values.var()), loadings, freed)

        reach, here = NUDGE if is_step else 1.0, self._link(moved, x)
        up, down = (self._eta + reach * (self._link(moved, rows) - here) for rows in (high, low))
        values = (fit.family.mean(up) - fit.family.mean(down)) / (reach * gap)
        up, down = (fit.family.mean_slope(one) * weights for one in (up, down))
        for term in loadings:
            loadings[term] += term.total(x, (up - down) * (1 / reach - (term in moved)))
        for term in moved:
            loadings[term] += term.total(high, up) - term.total(low, down)
        return Move(float(self._shares @ values), float(values.var()), loadings, freed)

    def _link(self, terms: list[Term], x: Floats) -> Floats:
        parts = (term.values(x, self._fit.coefficients[term])[:, 0] for term in terms)
        return sum(parts, self._fit.assembly.offset(x))

    def averages(self, moves: list[Move]) -> list[Average]:
        """Of the moves of one variable."""
        fit, freed = self._fit, set().union(*(one.freed for one in moves))
        rows = {term: np.array([one.loadings[term] for one in moves]) for term in fit.coefficients}
        estimates, variances = (
            np.array([one.estimate for one in moves]),
            fit.errors.of_loadings(rows),
        )
        if freed:
            members = np.array([_moments(one, rows, freed) for _, one in fit.mixture])
            before, narrow = mixed(fit.mixture, list(members[:, 0]), list(members[:, 1]))
            after, wide = mixed(fit.mixture, list(members[:, 2]), list(members[:, 3]))
            estimates += after - before
            variances *= np.divide(wide, narrow, out=np.ones(len(moves)), where=narrow > 0)
            df = np.full(len(moves), fit.error_df)
            if (groups := fit.sample.label_groups) is not None:
                df = df.clip(max=max(groups.max() - 1, 1))  # as for a difference between groups
        else:
            df = fit.errors.df_of_loadings(rows)
        return list(map(Average, estimates, variances, df, [one.spread for one in moves]))


def _moments(one: Posterior, rows: dict[Term, Floats], freed: set[Term]) -> list[Floats]:
    """One member's means and variances of the effects, with its prior and then with a flat one."""
    whole = one.layout.join(rows)
    part = one.layout.join({term: rows[term] for term in freed}).dense
    # Combinations of the effects that have the prior variance 1, and are independent.
    root = np.sqrt(one.precisions[whole.split :])
    _, sizes, directions = np.linalg.svd(part / np.where(root > 0, root, 1), full_matrices=False)
    part = directions[sizes > 1e-9 * sizes[0]] * root
    a, b = one.factor.whiten(whole), part @ one.factor.spread[whole.split :]
    learned, axes = np.linalg.eigh(np.eye(len(b)) - b @ b.T)
    shared = a @ b.T @ axes
    gains = shared / np.maximum(learned, LEAST_LEARNED)
    mean, variance = whole @ one.coefficients, one.scale * one.factor.variances(whole)
    shift = gains @ axes.T @ part @ one.coefficients[whole.split :]
    more = one.scale * (gains * shared).sum(axis=1)
    return [mean, variance, mean + shift, variance + more]
