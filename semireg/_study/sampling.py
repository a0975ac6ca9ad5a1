"""Weighted means of the labels' residuals, and their variances under the design. Arrays only.

Labeled rows are known, so only the rest of the table is estimated. A label that was drawn with
probability p stands for u = 1/p - 1 rows of the rest. The variance of a total is then that of
u (u + 1) e^2 summed over the labels, with e taken about its stratum's mean. For a simple or a
stratified random sample this is the textbook formula, with its finite population correction.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from semireg._utils.types import Floats, Ints


def sums_by(codes: Ints, values: Floats, count: int = 0) -> Floats:
    """The sum of the rows of a matrix that have each code."""
    return np.column_stack([np.bincount(codes, column, count) for column in values.T])


def effective_count(sizes: Floats) -> Floats:
    """Kish's: how many equal terms would be as evenly spread as those of each column."""
    sizes = sizes / np.maximum(sizes.max(axis=0, initial=0), 1e-300)
    return np.asarray(sizes.sum(axis=0) ** 2 / np.maximum((sizes**2).sum(axis=0), 1e-300))


def _amplitudes(others: Floats) -> Floats:
    return np.sqrt(others * (others + 1))


@dataclass(frozen=True, eq=False)
class Plan:
    """How each label came to be chosen."""

    others: Floats  # how many unlabeled rows it stands for; 0 if it counts for itself alone
    strata: Ints
    units: Ints  # 0, 1, ... for what was drawn: a row, or a group. Each lies in one stratum
    groups: Ints  # of dependent rows, or else a code for each label

    @cached_property
    def unit_strata(self) -> Ints:
        return self.strata[np.unique(self.units, return_index=True)[1]]

    @cached_property
    def unit_sizes(self) -> Floats:
        return sums_by(self.units, _amplitudes(self.others)[:, None])[:, 0]

    @cached_property
    def stratum_sums(self) -> Floats:
        """Of each stratum: its drawn units, the sum of their sizes, and that of the squares."""
        sizes = self.unit_sizes
        return sums_by(self.unit_strata, np.column_stack([sizes > 0, sizes, sizes**2]))

    def within(self, labels: Ints, rest: float) -> "Domain":
        """The part of the table that holds these labels and so many unlabeled rows."""
        others = self.others[labels]
        return Domain(self, labels, others * rest / (others.sum() or 1), rest)


class Spread(NamedTuple):
    variance: Floats
    df: Floats


@dataclass(frozen=True, eq=False)
class Domain:
    """The whole table, or one level of a column. Values are given for its own labels."""

    plan: Plan
    labels: Ints
    others: Floats  # scaled to sum to ``rest``, as in Hájek's estimator
    rest: float

    @property
    def rows(self) -> float:
        return len(self.labels) + self.rest

    @cached_property
    def _units(self) -> tuple[Ints, Ints]:
        return np.unique(self.plan.units[self.labels], return_inverse=True)

    @cached_property
    def drawn(self) -> int:
        """How many independent units stand for the rest."""
        return len(np.unique(self._units[1][self.others > 0]))

    def of_rest(self, values: Floats) -> float:
        """The mean over the unlabeled rows, as the labels estimate it."""
        return float(self.others @ values / self.rest) if self.rest else 0.0

    def spread(self, loadings: Floats, residuals: Floats) -> Spread:
        """Of the total of each column of ``loadings`` times the residuals, over the rest.

        The residuals are those left by a weighted regression on as many columns. The df are
        Satterthwaite's, as they would be if the residuals had one variance.
        """
        plan, width, (units, unit) = self.plan, loadings.shape[1], self._units
        if self.drawn <= width:
            return Spread(np.full(width, np.nan if self.rest else 0.0), np.full(width, np.inf))
        loadings = _amplitudes(self.others)[:, None] * loadings
        totals = sums_by(unit, loadings * residuals[:, None])
        strata, stratum = np.unique(plan.unit_strata[units], return_inverse=True)
        count, size, square = plan.stratum_sums[strata].T[..., None]
        # A stratum with one unit is taken about the mean of all, which overstates its variance.
        center = sums_by(stratum, totals) * (count > 1) / np.maximum(size, 1e-300)
        shared = sums_by(stratum, totals * plan.unit_sizes[units, None])
        within = sums_by(stratum, totals**2) - 2 * center * shared + center**2 * square
        variance = (np.maximum(within, 0) * count / np.maximum(count - 1, 1)).sum(axis=0)
        variance *= self.drawn / (self.drawn - width) * (1 - 1 / count.sum())
        spent = max(width, np.sum(count > 1) * self.drawn / count.sum())
        df = effective_count(sums_by(unit, loadings**2)) * (1 - spent / self.drawn)
        return Spread(variance, np.maximum(df, 1))

    def population(self, influence: Floats) -> Spread:
        """Of the table's own totals of ``influence``, had its rows or groups been drawn afresh.

        The groups' weighted totals vary by that and by the choice of labels, which is taken off.
        """
        group, width = (
            np.unique(self.plan.groups[self.labels], return_inverse=True)[1],
            len(influence.T),
        )
        totals = sums_by(group, (1 + self.others)[:, None] * influence)
        if (df := len(totals) - width) < 1:
            return Spread(np.full(width, np.nan), np.ones(width))
        chosen = sums_by(self._units[1], _amplitudes(self.others)[:, None] * influence)
        variance = np.maximum((totals**2).sum(axis=0) - (chosen**2).sum(axis=0), 0)
        return Spread(variance * len(totals) / df, np.full(width, float(df)))
