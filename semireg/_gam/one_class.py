"""A fit of classes, seen as a binomial fit of some of them against the rest."""

from functools import cached_property

import numpy as np

from semireg._core.fit import SurfaceValues
from semireg._core.sample import Sample
from semireg._families import Classes
from semireg._gam.fit import PenalizedFit
from semireg._utils.types import Bools, Floats


class OneClass(PenalizedFit):
    """Its link is the log odds of the ``chosen`` classes, and its errors are by the delta method.

    It serves predictions, bands and held-out errors. Anything about terms is for the whole fit.
    """

    def __init__(self, whole: PenalizedFit, chosen: Bools, sample: Sample) -> None:
        """``sample`` has the binomial family, and the label 1 for a chosen class."""
        assert isinstance(whole.family, Classes)
        super().__init__(
            whole.assembly, whole.members, [p for _, p in whole.mixture], whole.settings
        )
        self._whole, self._classes, self._chosen = whole, whole.family, chosen
        self.sample, self.family = sample, sample.family
        self.digests, self._held_out = whole.digests, whole._held_out  # noqa: SLF001 (its own base)

    def link_of(self, eta: Floats) -> Floats:
        return self._classes.log_odds(eta, self._chosen)[0]

    def link_values(self, x: Floats) -> Floats:
        return self.link_of(self.eta_at(x))

    def surface(self, x: Floats, slopes: bool) -> SurfaceValues:
        chances = self._whole.surface(x, False).values[:, self._chosen].sum(axis=1)
        return SurfaceValues(chances, np.zeros(len(x), bool))

    @property
    def link_at_labels(self) -> Floats:
        return self.link_of(self.eta)

    @cached_property
    def at_labels(self) -> Floats:
        return self.family.mean(self.link_at_labels)

    @property
    def held_out_link(self) -> Floats:
        return self.link_of(self.held_out_eta())

    @cached_property
    def loo_residuals(self) -> Floats:
        return self.sample.residuals(self.family.mean(self.held_out_link))
