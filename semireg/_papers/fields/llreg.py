"""Local learning regularization: each row should agree with a prediction from its neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from semireg._geometry.kernels import Window
from semireg._papers.affinity import Affinity
from semireg._papers.fields.field import FieldSmoother, field_graph
from semireg._papers.space import Space
from semireg._utils.memory import blocks, require_memory
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats

NEGLIGIBLE = 1e-13  # a neighbour with less weight in a prediction is left out of it
LEAST_RIDGE = 1e-12  # below this, rounding decides the local predictors


class LLRegSmoother(FieldSmoother):
    """f'Rf sums (f_i - a_i'f)^2 over the rows.

    a_i'f is the Gaussian kernel ridge regression at row i on its nearest other distinct rows.
    """

    def __init__(self, space: Space, h: float, ridge: float, neighbors: int) -> None:
        self.affinity = affinity = Affinity(field_graph(space), Window("gaussian", h))
        n = len(affinity.nodes)
        self.h, self.ridge, self.count = h, max(ridge, LEAST_RIDGE), min(neighbors, n - 1)
        require_memory(
            4 * self.count**2, f"A local predictor on {self.count:,} rows", "Use fewer `neighbors`."
        )
        self._local = self._predictors(affinity.nodes, own=True)
        groups = connected_components(self._local, directed=False)[1]
        super().__init__(space, affinity, 1.0, groups)

    def penalty(self) -> Floats:
        mass = self.affinity.graph.mass
        misfit = sparse.eye_array(len(mass), format="csr") - self._local
        return (misfit.T @ sparse.diags_array(mass) @ misfit).toarray()

    def _kernel(self, squares: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(-np.minimum(squares / self.h / self.h / 2, 200))

    def _predictors(self, points: Floats, own: bool) -> sparse.csr_array:
        """The vector a of each point. With ``own`` they are the nodes, and none uses itself."""
        nodes, k = self.affinity.nodes, self.count
        n, d = nodes.shape
        unit = 1e-9 * (float(np.linalg.norm(np.ptp(nodes, axis=0))) or 1.0)
        index, weights = np.empty((len(points), k), np.intp), np.empty((len(points), k))
        for part in blocks(len(points), 2 * n + k * (2 * k + d)):
            # Equal distances go by the nodes' order, so that rounding cannot choose among them.
            key = np.rint(cdist(points[part], nodes) / unit) * n + np.arange(n)
            if own:
                np.fill_diagonal(key[:, part], np.inf)
            index[part] = np.argpartition(key, k, axis=1)[:, :k]
            z = nodes[index[part]] - points[part, None]
            lengths = (z**2).sum(axis=2)
            squares = lengths[:, None] + lengths[..., None] - 2 * z @ z.swapaxes(1, 2)
            gram = self._kernel(np.maximum(squares, 0))
            gram[:, np.arange(k), np.arange(k)] = 1 + self.ridge
            weights[part] = np.linalg.solve(gram, self._kernel(lengths)[..., None])[..., 0]
            heartbeat()
        rows, columns = np.nonzero(np.abs(weights) > NEGLIGIBLE)
        entries = (weights[rows, columns], (rows, index[rows, columns]))
        return sparse.csr_array(entries, shape=(len(points), n))

    def extension(self, points: Floats) -> tuple[Floats, Bools]:
        """The point's own local predictor."""
        weights = self._predictors(points, own=False).toarray()
        return weights, ~weights.any(axis=1)
