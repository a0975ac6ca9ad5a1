"""What the estimation of the penalties adds to the errors: fewer df, and more variance.

A variance V that is a function of estimated log variances has Satterthwaite's 2 V^2 / var(V) df,
and its gradient and the expected information of REML give var(V). The df are few for an effect
between a few groups, and for a curve far from its labels, where V is mostly the prior's. The fit
moves with the smoothing parameters too, which adds the variance of Wood, Pya and Säfken (2016).
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from semireg._gam.banded import (
    PROBES,
    BandFactor,
    band_between,
    band_times,
    outer_band,
    probed_band,
)
from semireg._gam.factor import Sandwich
from semireg._gam.layout import MatrixRows, PrecisionDerivative
from semireg._gam.posterior import Posterior
from semireg._utils.types import Floats

# The labels say nothing about the log of a variance that is 0. So each has this much information
# beforehand: next to none for a random term, as in a mixed model, and an SD of 2 for the others.
RANDOM_INFORMATION, SMOOTH_INFORMATION = 1e-6, 0.25


def _slope_times(slope: PrecisionDerivative, right: Floats) -> Floats:
    product = np.zeros(right.shape)
    product[slope.place] = band_times(slope.band, right[slope.place])
    return product


class Satterthwaite:
    """The parameters are the log variance of each penalty, and last that of any noise.

    With M the prior covariance less the posterior's, and E_a the slope of the precision for penalty
    a, the information between two penalties is tr(M E_a M E_b) / 2.
    """

    def __init__(self, posterior: Posterior, has_scale: bool) -> None:
        self._posterior, self._has_scale, layout = posterior, has_scale, posterior.layout
        self._slopes = list(layout.slopes(posterior.penalties))
        self._dense = slice(layout.random, layout.penalized)
        self._precisions = posterior.penalties[:, None] * layout.diagonals
        self._is_random = np.array([one.is_random for one in layout.penalties], bool)
        shares = self._precisions / posterior.precisions[self._dense]
        spread = (
            posterior.factor.spread[self._dense] * posterior.precisions[self._dense, None] ** 0.5
        )
        learned = np.eye(len(spread)) - spread @ spread.T
        between, spent = shares @ learned**2 @ shares.T, shares @ learned.diagonal()
        for slope in (one for one in self._slopes if one.term.is_random):
            own_spent, own = self._random_information(slope)
            spent[slope.penalty] += own_spent
            between[slope.penalty] += own
            between[~self._is_random, slope.penalty] += own[~self._is_random]
        is_variance = np.array([one.kind != "correlation" for one in layout.penalties], bool)
        cross = spent - between @ is_variance
        rest = max(posterior.count - posterior.coefficient_edf.sum() - cross @ is_variance, 1e-3)
        information = np.block([[between, cross[:, None]], [cross, np.array([rest])]]) / 2
        information = (information + information.T) / 2
        beforehand = np.where([*self._is_random, True], RANDOM_INFORMATION, SMOOTH_INFORMATION)
        count = len(cross) + has_scale
        sizes, axes = np.linalg.eigh(information[:count, :count])
        rounding = (axes * np.minimum(sizes, 0)) @ axes.T
        self.covariance = np.linalg.inv(
            (information + np.diag(beforehand))[:count, :count] - rounding
        )

    def _random_information(self, slope: PrecisionDerivative) -> tuple[float, Floats]:
        """tr(M E) for one random term's slope E, and tr(M E M E_b) for every penalty b.

        M is N - UU', where N is nonzero only within each term.
        """
        one, place, width = self._posterior, slope.place, slope.term.bandwidth
        layout, factor, spread = one.layout, one.factor, one.factor.spread
        before = BandFactor(one.precision[:width, place])
        is_eliminated = place.start == 0

        def within(right: Floats) -> Floats:
            return before.solve(right) - (factor.own.solve(right) if is_eliminated else 0)

        pulled = band_times(slope.band, spread[place])
        band = outer_band(spread @ (spread[place].T @ pulled), spread, layout.bandwidth)
        band[:width, place] -= 2 * outer_band(within(pulled), spread[place], width)
        if (reach := max(before.longest_block, width)) < PROBES - width:
            band[:width, place] += probed_band(
                lambda right: within(band_times(slope.band, within(right))),
                before.size,
                width,
                reach,
            )
        else:
            bands = [before.band, factor.own.band][: 1 + is_eliminated]
            band[:width, place] += band_between(bands, slope.band)
        learned = -factor.inverse_band(width)
        learned[:, place] += before.inverse
        return layout.traces([slope], learned)[slope.penalty], layout.traces(self._slopes, band)

    def smoothing_shifts(self) -> Floats:
        """What independent standard errors of the smoothing parameters do to the coefficients."""
        one = self._posterior
        pulls = one.layout.pulls(self._slopes, one.coefficients) * ~self._is_random
        if self._has_scale:  # a smoothing parameter is a ratio to the noise
            # Where a random term can stand in for the noise, its log is no less sure than theirs.
            share = min(1.0, (SMOOTH_INFORMATION * self.covariance[-1, -1]) ** -0.5)
            pulls = np.column_stack([pulls, -share * pulls.sum(axis=1)])
        return one.factor.solve(pulls) @ np.linalg.cholesky(self.covariance)

    @cached_property
    def _sandwiches(self) -> list[tuple[int, Sandwich]]:
        factor, found = self._posterior.factor, []
        for one in (one for one in self._slopes if one.term.is_random):
            band = one.band if one.place.start == 0 else np.zeros((1, factor.own.size))
            found.append((one.penalty, Sandwich(factor, partial(_slope_times, one), band)))
        return found

    def df(self, rows: MatrixRows, added: Floats | float, added_slopes: Floats | float) -> Floats:
        """Of ``rows`` times the coefficients, plus an ``added`` variance.

        ``added_slopes`` are its derivatives by each penalty's log variance.
        """
        one, factor = self._posterior, self._posterior.factor
        white = factor.whiten(rows)
        parts = (white @ factor.spread[self._dense].T) ** 2 @ self._precisions.T
        for number, sandwich in self._sandwiches:
            parts[:, number] += sandwich.forms(rows, white)
        parts = one.scale * parts + added_slopes
        total = one.scale * ((white * white).sum(axis=1) + factor.own_variances(rows)) + added
        if self._has_scale:
            is_variance = [penalty.kind != "correlation" for penalty in one.layout.penalties]
            parts = np.column_stack([parts, total - parts @ is_variance])
        shares = parts / np.maximum(total, 1e-300)[:, None]
        return np.fmax(2 / np.maximum((shares @ self.covariance * shares).sum(axis=1), 1e-9), 1)


def with_smoothing_errors(posterior: Posterior, has_scale: bool) -> Posterior:
    """Random terms add none, so that a mixed model has its usual standard errors."""
    if all(penalty.is_random for penalty in posterior.layout.penalties):
        return posterior
    return replace(
        posterior, smoothing_shifts=Satterthwaite(posterior, has_scale).smoothing_shifts()
    )
