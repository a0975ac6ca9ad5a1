"""Gaussian fields and NLap-Reg: R is the graph's Laplacian, plain or normalized."""

import numpy as np

from semireg._geometry.kernels import Window
from semireg._papers.affinity import Affinity
from semireg._papers.fields.field import FieldSmoother, field_graph
from semireg._papers.space import Space
from semireg._utils.types import Bools, Floats


class HarmonicSmoother(FieldSmoother):
    """f'Rf sums w_ij (f_i / s_i - f_j / s_j)^2 over pairs of rows, with Gaussian weights.

    s is 1, or with ``normalized`` the root of each row's total weight to the other rows.
    """

    def __init__(self, space: Space, window: Window, lam: float, normalized: bool) -> None:
        self.normalized = normalized
        super().__init__(space, Affinity(field_graph(space), window), lam)

    def penalty(self) -> Floats:
        mass = self.affinity.graph.mass
        ties = self.affinity.between_nodes().weights * (mass / 2)
        ties += ties.T
        to_copies = ties.diagonal() * (mass - 1) / mass
        np.fill_diagonal(ties, 0)
        to_others = ties.sum(axis=1)
        laplacian = np.negative(ties, out=ties)
        np.fill_diagonal(laplacian, to_others)
        if self.normalized:
            self._unit = 1 / np.sqrt(np.maximum((to_others + to_copies) / mass, 1e-150))
            laplacian *= self._unit
            laplacian *= self._unit[:, None]
        return laplacian

    def extension(self, points: Floats) -> tuple[Floats, Bools]:
        """The value that minimises the point's own terms, with the nodes held still."""
        patch, incoming = self.affinity.at(points)
        ties = (patch.weights * self.affinity.graph.mass + incoming) / 2
        total = ties.sum(axis=1, keepdims=True)
        ties /= total
        if self.normalized:
            if (
                h := self.affinity.window.h
            ) is not None:  # the patch gave the nearest node weight 1
                total *= self.affinity.window.profile(self.affinity.tree.query(points, [1])[0] / h)
            ties *= np.sqrt(total) * self._unit
        return ties, patch.lost
