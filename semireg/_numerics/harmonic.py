"""Gaussian fields and NLap-Reg: R is the graph's Laplacian, plain or normalized."""

import numpy as np

from semireg._numerics.fields import FieldSmoother, field_graph
from semireg._numerics.kernels import Window
from semireg._numerics.llsr import Web
from semireg._numerics.space import Space
from semireg._types import Bools, Floats


class HarmonicSmoother(FieldSmoother):
    """f'Rf sums w_ij (f_i / s_i - f_j / s_j)^2 over pairs of rows, with Gaussian weights.

    s is 1, or with ``normalized`` the root of each row's total weight to the other rows.
    """

    def __init__(self, space: Space, window: Window, lam: float, normalized: bool) -> None:
        web = Web(field_graph(space), window)
        mass, self.normalized = web.graph.mass, normalized
        ties = web.between_nodes().weights * (mass / 2)
        ties += ties.T
        to_copies = ties.diagonal() * (mass - 1) / mass
        np.fill_diagonal(ties, 0)
        to_others = ties.sum(axis=1)
        laplacian = np.negative(ties, out=ties)
        np.fill_diagonal(laplacian, to_others)
        self._unit = np.ones(len(mass))
        if normalized:
            self._unit = 1 / np.sqrt(np.maximum((to_others + to_copies) / mass, 1e-150))
            laplacian *= self._unit
            laplacian *= self._unit[:, None]
        super().__init__(space, web, laplacian, lam)

    def extension(self, points: Floats) -> tuple[Floats, Bools]:
        """The value that minimises the point's own terms, with the nodes held still."""
        patch, incoming = self.web.at(points)
        ties = (patch.weights * self.web.graph.mass + incoming) / 2
        total = ties.sum(axis=1, keepdims=True)
        ties /= total
        if self.normalized:
            if (h := self.web.window.h) is not None:  # the patch gave the nearest node weight 1
                total *= self.web.window.profile(self.web.tree.query(points, [1])[0] / h)
            ties *= np.sqrt(total) * self._unit
        return ties, patch.lost
