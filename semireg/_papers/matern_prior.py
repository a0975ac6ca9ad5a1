"""What the true function might be: a Matérn process fitted to the labels.

It makes no prediction. It is the population of functions over which a smoother's error, and the
worth of another label, are averaged. It has its own length for every term, whatever metric the
smoother uses, so that a term the smoother ignores is not thereby known to have no effect.
"""

from scipy.spatial.distance import cdist

from semireg._core.sample import Sample
from semireg._default.learned_metrics import surface_process, views_of
from semireg._geometry.correlation import matern_kernel
from semireg._utils.types import Floats


class Prior:
    """Variances are those of the standardized response; ``noise`` is for a label of weight 1.

    ``shared`` is the variance of an effect that the labels of one group have in common.
    """

    def __init__(self, sample: Sample) -> None:
        self._views = views_of(sample)
        view = self._views.terms
        process, spread = surface_process(sample, view)
        mode = process.mode()
        self.signal, self.noise = spread**2 * mode.signal, spread**2 * mode.noise
        self.shared = spread**2 * float(mode.variances[0]) * (sample.groups is not None)
        self._view = view._replace(metric=view.scaled("prior", mode.rates))

    def project(self, x: Floats) -> Floats:
        """The rows of ``x`` in units of the process's lengths."""
        return self._views.points(self._view, x)

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Between each of the projected points ``a`` and each of ``b``."""
        return self.signal * matern_kernel(cdist(a, b, "sqeuclidean"))[0]

    def gap_variance(self, a: Floats, b: Floats) -> Floats:
        """Of the difference between each of the projected points ``a`` and its partner in ``b``."""
        return 2 * self.signal * (1 - matern_kernel(((a - b) ** 2).sum(axis=1))[0])
