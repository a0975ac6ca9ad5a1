"""The standardized columns on which metrics are learned."""

import numpy as np

from semireg._core.predictors import Predictors
from semireg._geometry.metric import Metric
from semireg._utils.types import Floats

MAX_DIRECTIONS = 20  # of a learned metric; a local plane in more would need too many labels


class StandardFrame:
    """The standardized, fully coded columns that learning starts from and maps out of."""

    def __init__(self, predictors: Predictors) -> None:
        predictors = predictors.winsorized
        scales = predictors.balanced_scales
        live = scales > 0
        self.predictors = predictors
        self.to_columns = (predictors.coding.matrix * scales)[:, live]
        varying, self.term = np.unique(predictors.coding.term[live], return_inverse=True)
        self.names = [predictors.coding.terms[term] for term in varying]
        self.covariance = (predictors.covariance * np.outer(scales, scales))[np.ix_(live, live)]
        is_graded = (predictors.is_numeric & ~predictors.is_binary)[live]
        self.numeric = np.flatnonzero(np.abs(self.to_columns) @ is_graded)  # columns of the design

    def columns(self, x: Floats) -> Floats:
        """Express rows of the design in this frame, with any extreme values clipped."""
        return (np.clip(x, *self.predictors.box) - self.predictors.center) @ self.to_columns

    def metric(self, name: str, matrix: Floats) -> Metric:
        """Build the metric whose ``matrix`` applies to the columns of this frame."""
        return Metric(name, self.to_columns @ matrix, self.predictors.coding.columns)

    def principal(self, matrix: Floats, tolerance: float = 1e-8) -> Floats:
        """Cut ``matrix`` to its leading principal axes, with a variance of 1 for each term."""
        values, vectors = np.linalg.eigh(matrix.T @ self.covariance @ matrix)
        keep = values > tolerance * values[-1]
        if keep.sum() > MAX_DIRECTIONS + 4:
            keep &= values >= values[-MAX_DIRECTIONS] * (1 - 1e-9)
        return matrix @ vectors[:, keep] * np.sqrt((self.term.max() + 1) / values[keep].sum())
