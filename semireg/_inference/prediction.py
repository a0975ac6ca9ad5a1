"""Predictions with bands for the mean and intervals for new observations."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import as_frame, weights_in
from semireg._gam.errors import PosteriorErrors
from semireg._gam.fit import PenalizedFit
from semireg._inference.observations import (
    NewRows,
    conformal_margin,
    family_quantiles,
    gaussian_margin,
)
from semireg._inference.rows import checked_means, known_rows, spread_rows
from semireg._inference.standard_errors import critical_value, error_model, simultaneous_level
from semireg._inference.support import coarse_support, support_of
from semireg._inference.validation import Retuned
from semireg._model.model import Model
from semireg._utils.checks import require_alpha, require_levels
from semireg._utils.runtime import progress_bar
from semireg._utils.types import Bools, Floats

ROW_FIELDS = "_retuned", "_x", "_kept", "_index", "_weights", "_random"


class Prediction:
    """Predictions and their uncertainty, from `Result.get_prediction`.

    For classes, the mean is the probability of each, and what would be one column has a column for
    each class. Only ordered classes have quantiles, and intervals for a new observation.
    """

    def __init__(self, model: Model, newdata: Any, retuned: Retuned, random: bool = True) -> None:
        self._model, self._retuned = model, retuned
        self._x, self._kept, self._index = known_rows(model, newdata, random)
        self._random = random
        self._weights = _weights_of(model, newdata, self._kept)
        self._mean = checked_means(model, self._x, model.progress)

    def __repr__(self) -> str:
        return f"<Prediction: {len(self._index)} rows; see summary_frame()>"

    def _for(self, model: Model) -> "Prediction":
        """At the same rows."""
        other = Prediction.__new__(Prediction)
        vars(other).update({name: vars(self)[name] for name in ROW_FIELDS}, _model=model)
        vars(other)["_mean"] = model.fit.predict(self._x)
        return other

    def _series(self, values: Any, name: str, fill: Any = np.nan) -> pd.Series:
        return pd.Series(spread_rows(values, self._kept, fill), self._index, name=name)

    @property
    def _typical(self) -> PosteriorErrors | None:
        """Without the random terms, the errors for a group whose effects are all 0."""
        fit = self._model.fit
        return fit.typical_errors if not self._random and isinstance(fit, PenalizedFit) else None

    @cached_property
    def _variance(self) -> Floats:
        """On the scale of the link."""
        with progress_bar("Standard errors", self._model.progress):
            if not error_model(self._model):
                return np.full(len(self._x), np.nan)
            if self._typical:
                return self._typical.of_link(self._x)
            return self._model.fit.link_variances(self._x)

    @cached_property
    def _df(self) -> Floats:
        return (self._typical or self._model.fit).link_df(self._x)

    @cached_property
    def _link(self) -> Floats:
        is_identity = self._model.sample.family.link == "identity"
        return self._mean if is_identity else self._model.fit.link_values(self._x)

    @property
    def predicted_mean(self) -> pd.Series:
        """The fit at each row, as `Result.predict` gives it."""
        return self._series(self._mean, "mean")

    @property
    def se_mean(self) -> pd.Series:
        """The standard error of the fitted mean at each row, smoothing bias included."""
        family = self._model.sample.family
        slopes = np.where(family.has_mean(self._link), family.mean_slope(self._link), np.nan)
        with np.errstate(over="ignore"):  # a linear term can carry a log link past any number
            return self._series(np.abs(slopes) * np.sqrt(self._variance), "mean_se")

    @property
    def extrapolated(self) -> pd.Series:
        """Whether each row is unlike the labeled ones.

        It is beyond their range in a column, far from them all, or far from the relation that
        correlated columns keep in the training rows. A row that is drawn like the labels is flagged
        about one time in twenty, or more often with under 40 labels.
        """
        model = self._model
        support = support_of(model.sample) if model.has_rows else coarse_support(model.fit)
        return self._series(support.excludes(self._x), "extrapolated", False)

    def conf_int(
        self, obs: bool = False, alpha: float = 0.05, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """The ``lower`` and ``upper`` ends of the band for the mean.

        It is made on the scale of the link, so it stays within the family's range.

        Parameters
        ----------
        obs : bool
            Give the interval for a new observation instead.
        alpha : float
            One minus the coverage.
        simultaneous : bool
            Widen the band until it holds at all these rows at once. Its width is found by
            simulation, with the fit's seed.
        """
        alpha = require_alpha(alpha)
        if obs and simultaneous:
            raise ValueError("`simultaneous` is for the band of the mean. Leave out it or `obs`.")
        tails = np.array([alpha / 2, 1 - alpha / 2])
        ends = self._quantiles(tails) if obs else self._band(alpha, simultaneous)
        return pd.DataFrame(spread_rows(ends, self._kept), self._index, ["lower", "upper"])

    def quantiles(self, q: Any = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """Quantiles of a new response at each row, with a column for each level in ``q``.

        They allow for the error of the fit, and are the ends of the intervals for a new
        observation. Those of a Gaussian or local fit are symmetric about the mean, so give a skewed
        response another family, or a transform.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> air = datasets.load_airquality()
        >>> found = llsr("ozone ~ s(temp)", air, family="gamma").get_prediction().quantiles(0.9)
        >>> bool(0.05 < (air.ozone > found[0.9]).sum() / air.ozone.count() < 0.15)
        True
        """
        levels = require_levels(q)
        return pd.DataFrame(spread_rows(self._quantiles(levels), self._kept), self._index, levels)

    def summary_frame(self, alpha: float = 0.05, *, simultaneous: bool = False) -> pd.DataFrame:
        """A table of the predictions, their bands and their intervals, named as in statsmodels.

        The columns are ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper``,
        ``obs_ci_lower``, ``obs_ci_upper`` and ``extrapolated``.

        The band for the mean holds on average over the rows, or with ``simultaneous`` at all at
        once. With too few labels for ``alpha`` (19 for 0.05), a local fit's interval for an
        observation is infinite, and a warning says so.
        """
        columns = [self.predicted_mean, self.se_mean]
        band = self.conf_int(False, alpha, simultaneous=simultaneous).add_prefix("mean_ci_")
        for ends in (band, self.conf_int(True, alpha).add_prefix("obs_ci_")):
            columns += [end for _, end in ends.items()]
        return pd.DataFrame(
            {column.name: column.to_numpy() for column in [*columns, self.extrapolated]},
            self._index,
        )

    def _mean_margin(self, alpha: float) -> Floats:
        return critical_value(self._model, alpha, self._df) * np.sqrt(self._variance)

    def _band(self, alpha: float, simultaneous: bool) -> Floats:
        if simultaneous:
            sd = np.sqrt(self._variance)
            alpha = simultaneous_level(self._model, self._x, sd, alpha, not self._typical)
        return self._model.sample.family.band(self._link, self._mean_margin(alpha))

    def _quantiles(self, levels: Floats) -> Floats:
        fit, new = self._model.fit, NewRows(self._x, self._weights)
        if isinstance(fit, PenalizedFit) and not fit.linear:
            return family_quantiles(fit, new, levels)
        alphas = (2 * np.minimum(levels, 1 - levels)).round(14)
        margins = {a: self._observation_margin(new, a) if a < 1 else 0.0 for a in set(alphas)}
        sides = zip(np.sign(levels - 0.5), alphas, strict=True)
        found = np.column_stack([self._mean + side * margins[alpha] for side, alpha in sides])
        # Each margin is calibrated by itself, so those of close levels could cross.
        return np.sort(found, axis=1)[:, np.argsort(np.argsort(levels))]

    def _observation_margin(self, new: NewRows, alpha: float) -> Floats:
        if isinstance(fit := self._model.fit, PenalizedFit):
            return gaussian_margin(fit, new, alpha, self._mean_margin(alpha))
        self._model.require_exact("In a local fit, an interval for a new observation")
        margin = conformal_margin(self._model, new, alpha, self._retuned, self._variance)
        return np.fmax(margin, self._mean_margin(alpha)) if np.isfinite(margin).all() else margin


def _weights_of(model: Model, newdata: Any, kept: Bools) -> Floats:
    """Each row's precision, or its binomial trials; NaN where ``newdata`` does not give them."""
    name, design, sample = model.call.options.weights, model.frame.design, model.sample
    if name is not None and (design.seen.trials or not sample.family.is_binary):
        return weights_in(newdata, name)[kept]
    if sample.trials is None:
        return np.ones(kept.sum())
    if not set(design.response_variables) <= set(map(str, as_frame(newdata, "newdata").columns)):
        return np.full(kept.sum(), np.nan)
    trials = np.asarray(design.labels(newdata).trials)[kept]
    return np.where(trials > 0, trials, np.nan)
