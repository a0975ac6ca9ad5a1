"""What the labels leave open: directions that no label loads on, or in which the fit runs off."""

from typing import Any, Protocol

import numpy as np

from semireg._core.estimand import Loadings
from semireg._gam.assembly import Assembly
from semireg._gam.layout import MatrixRows
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import OFF_DIRECTION, Posterior
from semireg._utils.types import Bools, Floats


class Solved(Protocol):
    """What is needed of a penalized fit."""

    heaviest: Posterior
    assembly: Assembly

    @property
    def is_separated(self) -> bool: ...


def _unpenalized(fit: Solved, rows: MatrixRows) -> Floats:
    return rows.dense[:, fit.heaviest.layout.penalized - fit.heaviest.layout.random :]


def undetermined_parts(fit: Solved, loadings: Loadings) -> Floats:
    """Project some linear functions of the coefficients on each direction of either kind."""
    return _unpenalized(fit, fit.heaviest.layout.join(loadings)) @ fit.heaviest.undetermined


def unseen_directions(fit: Solved) -> Floats:
    """Find the directions that no label loads on, as columns. A separation is not among them."""
    directions = fit.heaviest.undetermined
    layout = fit.heaviest.layout
    if not (directions.size and fit.is_separated):
        return directions
    gram: Any = 0
    for _, rows in ModelMatrix(layout, fit.assembly.x).blocks():
        for predictor in range(layout.predictors):
            is_its = layout.predictor[layout.penalized :] == predictor
            along = _unpenalized(fit, rows) * is_its @ directions
            gram += along.T @ along
    sizes, axes = np.linalg.eigh(gram)
    return directions @ axes[:, sizes < OFF_DIRECTION**2 * fit.heaviest.count]


def is_unknown(fit: Solved, loadings: Loadings) -> Bools:
    """Find whether the labels say nothing of each of these linear functions of the coefficients."""
    rows = _unpenalized(fit, fit.heaviest.layout.join(loadings))
    along = np.linalg.norm(rows @ unseen_directions(fit), axis=1)
    return np.asarray(along > OFF_DIRECTION * np.linalg.norm(rows, axis=1))


def is_unknown_at(fit: Solved, x: Floats) -> Bools:
    """Find whether the labels say nothing of the fit at each row."""
    if not fit.heaviest.undetermined.size:
        return np.zeros(len(x), bool)
    terms = [term for term in fit.heaviest.layout.terms if not (term.penalties or term.predictor)]
    return is_unknown(fit, {term: term.columns(x) for term in terms})


def at_known_levels(fit: Solved, x: Floats) -> Floats:
    """Move each row that the labels say nothing of to the labels' means in the linear columns.

    The factors' columns are tried first, so that a level with no label gets the average effect.
    """
    predictors = fit.assembly.sample.predictors
    linear = [term.columns[0] for term in fit.assembly.of_role("linear")]
    is_number = np.abs(predictors.coding.matrix) @ predictors.is_numeric > 0
    for columns in ([j for j in linear if not is_number[j]], linear):
        rows = np.flatnonzero(is_unknown_at(fit, x))
        if len(rows):
            x = x.copy()
            x[rows[:, None], columns] = fit.assembly.x[:, columns].mean(axis=0)
    return x
