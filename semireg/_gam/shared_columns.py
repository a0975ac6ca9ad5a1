"""Newton's equations of several linear predictors that have the same terms, without their factor.

The factor costs the cube of the number of predictors. Conjugate gradients need only products with
one predictor's columns, and the factor of those columns at one weight a label to steer them.
"""

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from semireg._gam.factor import penalized_triangle
from semireg._gam.matrix import ModelMatrix
from semireg._utils.types import Floats

TOLERANCE, MOST_STEPS = 1e-2, 200  # Newton's method corrects what a solve leaves


class SharedColumns:
    """For a layout without random terms."""

    def __init__(self, matrix: ModelMatrix, precision: Floats) -> None:
        layout = matrix.layout
        self._places = np.argsort(layout.predictor, kind="stable").reshape(layout.predictors, -1).T
        first = self._places[:, 0]
        self._columns = np.vstack([rows.dense[:, first] for _, rows in matrix.blocks()])
        self._precision = precision[0, first, None]

    def solve(self, weights: Floats, right: Floats) -> Floats:
        x, shape, size = self._columns, self._places.shape, len(right)
        usual = np.einsum("ikk->i", weights) / shape[1]
        root = penalized_triangle(x * np.sqrt(usual)[:, None], self._precision.T)

        def times(flat: Floats) -> Floats:
            own = flat.reshape(shape)
            return (x.T @ np.einsum("ikl,il->ik", weights, x @ own) + self._precision * own).ravel()

        def steered(flat: Floats) -> Floats:
            return linalg.cho_solve((root, False), flat.reshape(shape), check_finite=False).ravel()

        whole, rough = (LinearOperator((size, size), one, dtype=float) for one in (times, steered))
        found, places = np.empty(size), self._places.ravel()
        found[places] = cg(whole, right[places], rtol=TOLERANCE, maxiter=MOST_STEPS, M=rough)[0]
        return found
