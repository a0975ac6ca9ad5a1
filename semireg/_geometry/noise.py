"""How the size of the errors varies from place to place."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from semireg._core.fit import Fit
from semireg._geometry.cells import cells_of
from semireg._geometry.kernels import Window
from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.types import Floats, Ints

NOISE_NEIGHBORS = (8, 16, 32, 64)  # the bandwidths that are tried
SHRINKAGE = 1.0  # labels' worth of the overall mean in each local mean
EVIDENCE = 2.0  # the log likelihood that uneven noise must gain over even noise


def _place(fit: Fit, x: Floats, by_fit: bool) -> Floats:
    """Locate rows by their fitted values, or else by their predictors."""
    return fit.predict(x).reshape(len(x), -1) / fit.sample.spread if by_fit else fit.coordinates(x)


@record("local noise")
class LocalNoise(NamedTuple):
    """The sizes of some errors and where they lie, from which a profile follows anywhere."""

    by_fit: bool  # whether nearness is of fitted values, not of predictors
    neighbors: int
    points: Floats
    sizes: Floats
    counts: Floats | float = 1.0  # of the labels that each point stands for

    def average(self, distance: Floats) -> Floats:
        """Average the sizes around some rows, given their distances to the points."""
        window = Window("gaussian", neighbors=self.neighbors)
        weights = window.weigh(None, distance, len(self.sizes)).weights * self.counts
        return (weights @ self.sizes + SHRINKAGE) / (weights.sum(axis=1) + SHRINKAGE)

    def at(self, fit: Fit, x: Floats) -> Floats:
        profile = np.ones(len(x))
        for part in blocks(len(x), len(self.sizes)):
            profile[part] = self.average(cdist(_place(fit, x[part], self.by_fit), self.points))
        return profile

    def pooled(self) -> "LocalNoise":
        """Give nearly the same profile from the means of small cells, so that no label shows."""
        cells = cells_of(self.points)
        points = np.array([self.points[cell].mean(axis=0) for cell in cells])
        sizes = np.array([self.sizes[cell].mean() for cell in cells])
        counts = np.array([len(cell) for cell in cells], float)
        neighbors = max(round(self.neighbors / float(counts.mean())), 2)
        return LocalNoise(self.by_fit, neighbors, points, sizes, counts)


class NoiseProfile:
    """A local mean of absolute held-out residuals, as a multiple of their overall mean.

    It follows the predictors or the fitted value, whichever predicts a left-out residual better
    under a Laplace likelihood, and is flat unless that clearly helps. Given the labels' ``groups``,
    a residual is predicted from other groups alone. ``fitted`` stands in for the fit at the labels.

    Attributes
    ----------
    at_labels : the profile at each of ``labels``, without that label's own residual
    local : what gives the profile elsewhere, or None if it is flat
    """

    def __init__(
        self,
        fit: Fit,
        labels: Ints,
        residuals: Floats,
        groups: Ints | None = None,
        fitted: Floats | None = None,
    ) -> None:
        self._fit = fit
        x = fit.sample.x[fit.sample.labeled[labels]]
        sizes = np.abs(residuals) / (np.abs(residuals).mean() or 1)
        places = {by_fit: _place(fit, x, by_fit) for by_fit in (False, True)}
        if fitted is not None:
            places[True] = fitted[labels, None] / fit.sample.spread
        group = np.arange(len(x)) if groups is None else groups[labels]
        same_group = group[:, None] == group
        fewest_others = len(x) - same_group.sum(axis=1).max()
        counts = [k for k in NOISE_NEIGHBORS if 2 * k <= fewest_others and residuals.any()]

        self.local: LocalNoise | None = None
        self.at_labels = np.ones(len(x))
        least_cost = sizes.sum() - EVIDENCE * len(x) / len(np.unique(group))
        for by_fit, points in places.items():
            distance = cdist(points, points)
            distance[same_group] = np.inf
            for k in counts:
                local = LocalNoise(by_fit, k, points, sizes)
                profile = local.average(distance)
                cost = np.sum(np.log(profile) + sizes / profile)
                if cost < least_cost:
                    self.local = local
                    self.at_labels = profile
                    least_cost = cost

    def at(self, x: Floats) -> Floats:
        return self.local.at(self._fit, x) if self.local else np.ones(len(x))
