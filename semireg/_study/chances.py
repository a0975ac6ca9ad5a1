"""The fit's chance that a row's response is at most some value. A poor guess costs only width."""

import numpy as np
from scipy import special

from semireg._gam.fit import PenalizedFit
from semireg._study.study import Study
from semireg._utils.types import Floats

NODES = 65  # fitted values at which a family's distribution is computed, since that can be slow
SPANNED_ROWS = 1000  # whose fitted values place those


class Chances:
    """By the family, if it is bounded. Otherwise the error is logistic, of the held-out size."""

    def __init__(self, study: Study) -> None:
        y, fit, sample = study.y, study.model.fit, study.sample
        self.is_whole = bool((y == y.round()).all())
        self.scale = np.abs(y - study.held_out).mean() / np.log(4) + 1e-9 * sample.spread
        self._fit: PenalizedFit | None = None
        if (
            isinstance(fit, PenalizedFit)
            and fit.family.is_bounded
            and not fit.family.predictors[1:]
        ):
            eta = np.r_[
                fit.link_values(sample.x[sample.some_rows(SPANNED_ROWS)]), fit.link_at_labels
            ]
            eta = np.quantile(eta[fit.family.has_mean(eta)], np.linspace(0, 1, NODES))
            self._means, first = np.unique(fit.family.mean(eta), return_index=True)
            labels = sample.labels()
            weights = labels.trials if fit.family.is_binary else labels.weights
            self._eta, self._weight = eta[first, None], np.quantile(weights, 0.5, method="lower")
            if np.isfinite(self._at_nodes(fit, y[:1])).all():  # a quasi-likelihood has no cdf
                self._fit = fit

    def _at_nodes(self, fit: PenalizedFit, limits: Floats) -> Floats:
        family, (low, high) = fit.family, fit.family.limits
        steps = self._weight if family.is_binary else 1
        inner = np.where((limits >= low) & (limits < high), limits, low)
        inner = np.floor(inner * steps) / steps if family.is_discrete else inner
        with np.errstate(all="ignore"):
            found = family.cdf(inner, self._eta, fit.parameters, np.array(self._weight))
        return np.where(limits < low, 0, np.where(limits >= high, 1, found))

    def at_most(self, fitted: Floats, limits: Floats) -> Floats:
        """Rows by limits."""
        if self._fit is None:
            limits = np.floor(limits) + 0.5 if self.is_whole else limits
            return special.expit((limits - fitted[:, None]) / self.scale)
        columns = self._at_nodes(self._fit, limits).T
        return np.column_stack([np.interp(fitted, self._means, column) for column in columns])
