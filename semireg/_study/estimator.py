"""The one estimator behind every estimate of a study. Arrays only.

A target solves an estimating equation over all rows, which we solve three times:

    labels    with the labels, weighted by the design
    held out  with the same rows and weights, but with what the fit expects of each without it
    all rows  with what the fit expects of every row

The last two differ only because the labels are a sample, so their difference shows which way the
sample has strayed. The estimate corrects the labels by it:

    labels + λ (all rows - held out)

With λ = 1 this is the fit's answer, corrected by its held-out errors: the model-assisted estimator
of survey sampling. With λ = 0 it is the labels' own answer. Neither relies on the fit being right.
As in PPI++, λ is chosen to make the variance least, so that a poor fit costs almost nothing. If
the rows had unequal chances, the labels' known error in the mean chance corrects them likewise.

The variance is that of the linearized errors under the design, each raised for its leverage as in
the HC3 sandwich. It takes the fits as fixed, so it misses a sharp feature that few labels touch,
where the fit moves much from fold to fold. So we also take the jackknife variance of that movement.
It counts twice, since it is correlated with the labels' own errors and the variance of a sum is at
most twice that of its parts. The larger of the two variances is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from semireg._study.crossfit import MANY_LABELS, Folds
from semireg._study.design import SamplingDesign, divided
from semireg._study.equations import Equation
from semireg._utils.types import Bools, Floats, Ints

FEWEST_TO_TUNE = 10  # drawn units; with fewer, λ is 1, and a mean or a total is exactly unbiased
FULL_LEVERAGE = 1 - 1e-6  # a unit with this much is fitted exactly, and shows no error
MOST_LEVERAGE = 0.8  # that is corrected for; the sum over a group's rows may pass 1
E = TypeVar("E", bound=Equation)


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of some estimates, in a form that gives those of any contrast among them.

    Each matrix has a column for each estimate, whose sum of squares is a variance.
    """

    design: Floats  # a row for each sampling unit
    jackknife: Floats  # a row for each fold
    population: Floats  # a row for each group, if the table is itself a sample
    further: Floats  # a variance for each estimate, independent of the others'; NaN if unknown
    most_df: Floats

    @property
    def variances(self) -> Floats:
        return self._sampling + self.further + _squares(self.population)

    @property
    def _sampling(self) -> Floats:
        return np.maximum(_squares(self.design), 2 * _squares(self.jackknife))

    def df(self, has_tails: bool = True) -> Floats:
        """Compute Satterthwaite's degrees of freedom.

        If the errors may have long tails, the variance's own variance comes from their fourth
        powers. A variance that rests on a few large errors then has few degrees of freedom.
        """
        total = np.where(self.variances > 0, self.variances, 1)
        doubt = ((self._sampling + self.further) / total) ** 2 / np.maximum(self.most_df, 1)
        if has_tails:
            parts = divided(self.design**2, _squares(self.design))
            unevenness = _squares(parts) - 1 / np.maximum(
                np.count_nonzero(parts > 1e-12, axis=0), 1
            )
            doubt = np.maximum(doubt, (self._sampling / total) ** 2 * unevenness / 2)
        doubt += (_squares(self.population) / total) ** 2 / max(len(self.population) - 1, 1)
        return divided(np.ones_like(doubt), doubt, np.where(self.most_df > 0, self.most_df, np.inf))

    def combined(self, weights: Any) -> Self:
        """Give the errors of ``weights`` times the estimates. The weights are a sparse matrix."""
        design, jackknife, population = (
            (weights @ matrix.T).T for matrix in (self.design, self.jackknife, self.population)
        )
        most_df = np.minimum((weights != 0) @ self.most_df.clip(0), len(self.design) - 1)
        return type(self)(design, jackknife, population, weights.power(2) @ self.further, most_df)

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.hstack([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def take(self, places: Ints) -> Self:
        return type(self)(*(getattr(self, each.name)[..., places] for each in fields(self)))

    def replacing(self, is_replaced: Bools, variances: Floats, df: float) -> Self:
        """Give some estimates variances that come from a model, and not from the design."""
        matrices = (self.design, self.jackknife, self.population)
        design, jackknife, population = (np.where(is_replaced, 0, each) for each in matrices)
        further = np.where(is_replaced, variances, self.further)
        return type(self)(
            design, jackknife, population, further, np.where(is_replaced, df, self.most_df)
        )

    def adding(self, variances: Floats) -> Self:
        return replace(self, further=self.further + variances)


def _squares(matrix: Floats) -> Floats:
    return np.sum(matrix**2, axis=0)


class Solution(NamedTuple):
    """Estimates, with an entry for each target in each array."""

    values: Floats
    errors: Errors
    all_rows: Floats  # what the fit alone says
    fit_weight: Floats  # λ
    units: Ints  # that were drawn, and bear on the target


class Problem(NamedTuple, Generic[E]):
    """An equation's terms, and the design by which its labels were drawn."""

    observed: E  # of each label
    expected: E  # of each pair of a row and a fold
    design: SamplingDesign
    folds: Folds
    levels: Ints  # of each row, if the targets are of separate parts of the table
    dependent: Ints | None  # each row's group, if the table is a sample of a population
    fit_weight: float | None = None  # λ, if it is not to be tuned to this problem

    @property
    def weights(self) -> Floats:
        return self.design.scaled(self.design.weights, self.levels)

    @property
    def pair_weights(self) -> Floats:
        return self.folds.shares * self.design.counts[self.folds.rows]


def estimate(problem: Problem) -> Solution:
    """Solve a problem. Each coefficient has its own λ, but the levels of a table share one."""
    observed, expected, design, folds, levels, *_ = problem
    weights = problem.weights
    held = expected.take(folds.held_out)
    from_labels = observed.solve(weights)
    held_out = held.solve(weights)
    all_rows = expected.solve(problem.pair_weights)
    strayed = all_rows - held_out

    influence = observed.influence(weights)
    units = design.drawn_units(observed.members())
    inflation, is_unsure = _small_sample(problem, units)
    label_errors = inflation * design.deviations(influence, weights)
    fit_errors = inflation * design.deviations(held.influence(weights), weights)

    is_tuned = design.stratum_sizes.sum() >= FEWEST_TO_TUNE
    fit_weight = np.ones(len(strayed))
    if is_tuned:
        miss, chance_errors = _chance_error(problem)
        label_slopes = _slopes(label_errors, chance_errors)
        fit_slopes = _slopes(fit_errors, chance_errors)
        from_labels = from_labels + label_slopes * miss
        strayed = strayed - fit_slopes * miss
        # A unit with a large weight pulls that regression toward itself, and hides its own error.
        unhidden = 1 - _leverage(chance_errors)
        label_errors = (label_errors - label_slopes * chance_errors) / unhidden
        fit_errors = (fit_errors - fit_slopes * chance_errors) / unhidden
        if problem.fit_weight is not None:
            fit_weight *= problem.fit_weight
        elif observed.width == 1:  # each level counts by its size, as it does in the whole table
            sizes = np.repeat(np.bincount(levels), len(strayed) // (levels.max() + 1))
            pooled = [(errors * sizes).reshape(-1, 1) for errors in (label_errors, fit_errors)]
            fit_weight = fit_weight * _slopes(*pooled).clip(0, 1)
        else:
            fit_weight = _slopes(label_errors, fit_errors).clip(0, 1)
            # A slope's errors have long tails, so one unit can set λ and hide its error there too.
            is_free = (fit_weight > 0) & (fit_weight < 1)
            unhidden = np.where(is_free, 1 - _leverage(fit_errors), 1)
            label_errors = label_errors / unhidden
            fit_errors = fit_errors / unhidden
    fit_weight[np.isnan(strayed)] = 0
    values = from_labels + fit_weight * np.nan_to_num(strayed)
    deviations = label_errors - fit_weight * fit_errors

    errors = Errors(
        design=deviations,
        jackknife=_jackknife(problem, fit_weight),
        population=_population(problem, influence),
        further=np.where(is_unsure, np.nan, 0.0),
        most_df=np.minimum(units - observed.width, design.df) * 1.0,
    )
    return Solution(values, errors, all_rows, fit_weight, units)


def labels_alone(equation: Equation, problem: Problem) -> tuple[Floats, Floats]:
    """Give the usual design-weighted estimates, which use no fit, and their standard errors."""
    design = problem.design
    weights = design.plain_weights
    root = equation.solve(weights)
    influence = equation.influence(weights)
    variances = _squares(design.deviations(influence, weights, is_scaled=False))
    return root, np.sqrt(variances + _squares(_population(problem, influence)))


def _slopes(errors: Floats, controls: Floats) -> Floats:
    """Find the multiple of each control that takes the most variance from each column of errors."""
    return divided(np.sum(errors * controls, axis=0), _squares(controls))


def _leverage(controls: Floats) -> Floats:
    """Compute each unit's leverage in a regression through 0 on each column."""
    return np.minimum(divided(controls**2, _squares(controls)), MOST_LEVERAGE)


def _chance_error(problem: Problem) -> tuple[float, Floats]:
    """Compute how far the labels miss the table's mean chance, and each unit's part in that.

    Where chances follow a size, this known error foretells that of any amount which follows the
    size too. It is 0 if the chances are equal in each stratum, and is not used for levels.
    """
    design = problem.design
    weights = design.weights
    chances = design.chances[design.labeled] / design.chances.mean()
    errors = design.deviations(chances[:, None], weights) / weights.sum()
    if problem.levels.any() or np.any(design.stratum_sizes == 1) or _squares(errors) < 1e-12:
        return 0.0, 0 * errors
    truth = np.average(design.chances, weights=design.counts) / design.chances.mean()
    return float(truth - np.average(chances, weights=weights)), errors


def _small_sample(problem: Problem, units: Ints) -> tuple[Floats, Bools]:
    """Find the factors that undo the closeness of a root to the labels that gave it.

    They are those of the HC3 sandwich. Also mark the targets that rest on a unit with no residual.
    """
    observed, _, design, *_ = problem
    weights = problem.weights
    counted = 1 - 1 / max(design.stratum_sizes.sum(), 2)  # the design allows for one mean already
    leverage = observed.leverage(weights)
    if leverage is None:
        unlabeled = design.unlabeled_in(problem.levels)
        has_rest = np.repeat(unlabeled > 0, len(units) // len(unlabeled))
        return np.sqrt(counted * units / np.maximum(units - 1, 1)), has_rest & (units < 2)
    has_residual = design.is_drawn & (leverage < FULL_LEVERAGE)
    is_unsure = np.zeros(len(units), bool)
    if design.is_drawn.any() and not has_residual.all():
        is_unsure = np.isnan(observed.solve(weights * has_residual))
    of_units = np.minimum(np.bincount(design.units, leverage), MOST_LEVERAGE)
    return counted / (1 - of_units[:, None]), is_unsure


def _jackknife(problem: Problem, fit_weight: Floats) -> Floats:
    """Compute how far each fold's own fit moves the estimates, beside the held-out predictions.

    With many labels the fits hardly move, and the jackknife is left out.
    """
    _, expected, design, folds, levels, *_ = problem
    count = folds.size
    if count < 2 or len(design.labeled) >= MANY_LABELS or not fit_weight.any():
        return np.zeros((count, len(fit_weight)))

    labels = len(design.labeled)
    probed = folds.rows[folds.probed[0, labels:]]
    found_in = np.bincount(levels[probed], minlength=levels.max() + 1)
    stands_for = divided(design.unlabeled_in(levels), found_in)[levels[probed]]
    held = expected.take(folds.held_out)
    moves = np.empty((count, len(fit_weight)))
    for fold, pairs in enumerate(folds.probed):
        # A sliver of weight keeps a stratum or a level whose labels all lie in this fold.
        others = (design.weights - 1) * np.where(folds.of_labels == fold, 1e-6, 1)
        weights = design.scaled(design.scaled(1 + others, design.strata + 1), levels)
        all_rows = expected.take(pairs).solve(np.r_[np.ones(labels), stands_for])
        moves[fold] = all_rows - expected.take(pairs[:labels]).solve(weights) + held.solve(weights)

    return fit_weight * np.nan_to_num(moves - moves.mean(axis=0)) * np.sqrt((count - 1) / count)


def _population(problem: Problem, influence: Floats) -> Floats:
    """Give the deviations of the table's own value from that of the population behind it."""
    design = problem.design
    if problem.dependent is None:
        # The rows in memory may be a sample of a longer table, which is the population then.
        unseen = 1 - len(design.counts) / design.counts.sum()
        if unseen < 1e-9:
            return np.zeros((0, influence.shape[1]))
        deviations = design.population_deviations(influence, problem.weights, design.groups)
        return deviations * np.sqrt(unseen / (1 - unseen))
    deviations = design.population_deviations(influence, problem.weights, problem.dependent)
    spent = problem.observed.width
    count = len(deviations)
    inflation = design.counts.mean() * count / (count - spent) if count > spent else np.nan
    return deviations * np.sqrt(inflation)
