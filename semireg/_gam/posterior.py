"""The Gaussian posterior of a model's coefficients, which is exact for a Gaussian response."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from semireg._families import Working
from semireg._gam.factor import Factor, Sandwich
from semireg._gam.layout import Layout, MatrixRows
from semireg._gam.matrix import ModelMatrix
from semireg._gam.term import Term
from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.types import Bools, Floats, Ints

# The labels say nothing about a direction with less precision than this, beside a typical label's.
# Where some have lost their weight, as under separation, what they leave can reach the second.
UNINFORMED, SEPARATED = 1e-9, 1e-7


def link_covariances(factor: Factor, matrix: ModelMatrix) -> tuple[Floats, Floats]:
    """Of each label's linear predictors, in units of the scale, in the shape of its weights.

    In the second the unpenalized coefficients are taken as known.
    """
    layout, count = matrix.layout, matrix.layout.predictors
    found = np.zeros((2, len(matrix.x), count, count))
    first, leader = layout.penalized - layout.eliminated, layout.terms[0].predictor
    for part, rows in matrix.blocks():
        if count == 1:
            white = factor.whiten(rows)[:, None]
        else:
            owns = layout.predictor == np.arange(count)[:, None]
            white = np.stack([rows.only(own) @ factor.spread[own] for own in owns], axis=1)
        for which, some in enumerate((white[:, :, first:], white[:, :, :first])):
            found[which, part] = np.einsum("ikj,ilj->ikl", some, some, optimize=count > 1)
        found[1, part, leader, leader] += factor.own_variances(rows)
    found[0] += found[1]
    return tuple(found[:, :, 0, 0] if count == 1 else found)


def traces(covariances: Floats, weights: Floats) -> Floats:
    """Of each label's product of the two."""
    return covariances * weights if weights.ndim == 1 else (covariances * weights).sum(axis=(1, 2))


@record("posterior")
@dataclass(frozen=True, eq=False)
class Posterior:
    """One model, fitted at given penalties. Its covariance is ``scale`` over its factor's H."""

    layout: Layout
    penalties: Floats  # the weight of each of the layout's
    coefficients: Floats
    factor: Factor
    parameters: Floats  # the family's
    scale: float
    unit: float  # the working weight of a typical label
    count: int  # of labels
    eta: Floats  # the linear predictors at the labels
    working: Working
    converged: bool = True
    parameter_shifts: Floats | None = None  # of the coefficients, for each independent error
    parameter_errors: Floats | None = None  # free parameters by those errors
    smoothing_shifts: Floats | None = None  # for the smoothing parameters, a column each
    meat: Factor | None = None  # for robust errors: the covariance of the penalized scores
    has_weightless: bool = False  # whether any label has next to no weight in the working problem

    @cached_property
    def precision(self) -> Floats:
        """That of the prior, as a band."""
        return self.layout.precision(self.penalties, self.unit)

    @property
    def precisions(self) -> Floats:
        return self.precision[0]

    def weights_of(self, term: Term) -> Floats:
        return self.penalties[self.layout.numbers[term]]

    @cached_property
    def _shifts(self) -> Floats:
        shifts = (one for one in (self.parameter_shifts, self.smoothing_shifts) if one is not None)
        return np.column_stack([np.empty((self.layout.size, 0)), *shifts])

    @cached_property
    def _sandwich(self) -> Sandwich:
        assert self.meat
        return Sandwich(self.factor, self.meat.times, self.meat.own.band)

    def variances(self, rows: MatrixRows) -> Floats:
        """Of each row times the coefficients; NaN where the labels do not determine it."""
        if self.meat:
            own = np.maximum(self._sandwich.forms(rows, self.factor.whiten(rows)), 0)
        else:
            own = self.scale * self.factor.variances(rows)
        own += ((rows @ self._shifts) ** 2).sum(axis=1)
        return np.where(self.is_undetermined(rows), np.nan, own)

    def error_draws(self, kept: Ints, count: int, rng: np.random.Generator) -> Floats:
        """Of the errors in the ``kept`` coefficients, a column for each draw."""
        size, found = self.layout.size, np.empty((len(kept), count))
        for part in blocks(count, size):
            normals = rng.normal(size=(size + self._shifts.shape[1], part.stop - part.start))
            scores = (self.meat or self.factor).colored(normals[:size])
            own = self.factor.solve(scores) * (1 if self.meat else np.sqrt(self.scale))
            found[:, part] = own[kept] + self._shifts[kept] @ normals[size:]
        return found

    @cached_property
    def undetermined(self) -> Floats:
        """The directions of the unpenalized coefficients about which the labels say nothing."""
        start = self.layout.penalized - self.layout.eliminated
        _, sizes, directions = np.linalg.svd(self.factor.root[:, start:], full_matrices=False)
        return directions[
            sizes**2 < (SEPARATED if self.has_weightless else UNINFORMED) * self.unit
        ].T

    def is_undetermined(self, rows: MatrixRows) -> Bools:
        if not self.undetermined.size:
            return np.zeros(len(rows.dense), bool)
        own = rows.dense[:, self.layout.penalized - self.layout.random :]
        return np.linalg.norm(own @ self.undetermined, axis=1) > 1e-4 * np.linalg.norm(own, axis=1)

    @cached_property
    def coefficient_edf(self) -> Floats:
        products = self.precision * self.factor.inverse_band(len(self.precision))
        edf = 1 - products.sum(axis=0)
        for d in range(1, len(products)):
            edf[d:] -= products[d, :-d]
        return edf

    def leverages(self, matrix: ModelMatrix) -> Floats:
        return traces(link_covariances(self.factor, matrix)[0], self.working.weights)
