"""The methods of `Result` that run a labelling study."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from semireg._inference.validation import retuned_fits
from semireg._model.model import HeldOutFits, Model
from semireg._study import balance, classes, coefficients, forecast, mean, quantile, suggest
from semireg._study.mean import MeanEstimate
from semireg._study.study import Study
from semireg._study.table import Table
from semireg._utils.checks import require_alpha, require_levels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ONE_CLASS = 'For one of them, fit a response such as I(y == "a") with family="binomial".'


class StudyMethods:
    _model: Model
    _table: Any  # the Dask table of a fit to one
    _held_out: HeldOutFits | None

    def _retuned(self, n_jobs: int | None) -> HeldOutFits:
        if self._held_out is None:
            self._held_out = retuned_fits(self._model, n_jobs)
        return self._held_out

    @property
    def _source(self) -> Any:
        return self._model.frame.data

    @property
    def _rows(self) -> Table:
        return Table(self._model, self._source if self._model.frame.totals else None)

    def _study(
        self, probability: Any, strata: Any, finite: bool, n_jobs: int | None, chosen: Any = None
    ) -> Study:
        rows = self._rows
        if chosen is not None:
            rows = replace(rows, model=rows.model.of_classes(chosen))
        return Study(rows, partial(self._retuned, n_jobs), probability, strata, finite)

    def suggest_labels(
        self,
        k: int = 10,
        *,
        goal: str = "predict",
        strata: str | None = None,
        groups: str | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The ``k`` unlabeled rows to label next: a later round of `semireg.suggest_labels`.

        The arguments and the result are as there, and ``seed`` is by default the fit's. Rows count
        as near if they are so in the predictors and in the fit. With ``goal="estimate"``, rows are
        also likelier to be drawn where the held-out errors are clearly larger.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> df = datasets.load_airquality()
        >>> rows = llr("ozone ~ temp + wind", df, h=1).suggest_labels(3)
        >>> df.ozone[rows.index].isna().tolist()
        [True, True, True]
        """
        seed = self._model.sample.seed if seed is None else seed
        request = suggest.read_request(k, goal, strata, groups, seed)
        lazy = self._table if goal == "predict" else self._rows.lazy  # a saved fit's rows will do
        return suggest.suggest_more(self._model, lazy, request)

    def estimate_mean(
        self,
        alpha: float = 0.05,
        *,
        by: str | None = None,
        probability: Any = None,
        strata: str | None = None,
        finite: bool = True,
        n_jobs: int | None = None,
    ) -> MeanEstimate | pd.DataFrame:
        """The mean response over these rows, labeled or not, with an interval.

        Unlabeled rows count at their fitted values, corrected by the labels' held-out residuals
        under the design. So a poor fit widens the interval but does not bias it. With neither
        ``probability`` nor ``strata``, the labels are taken to be a simple random sample, and a
        warning says if they clearly are not. Label weights and binomial trials play no part: each
        row counts once.

        A 0/1 response or a count gets an interval like Wilson's, which stays in range and has some
        width even if no label shows an event. If the fit has groups and the labels keep to some of
        them, the groups are taken to be what was drawn.

        A censored label counts at its expected value under the fit, in ``labels_only`` too, and the
        standard errors allow for that. The estimate then relies on the model being right where the
        values are hidden, so put any ``by`` column in the formula. A level whose labels are all
        open on the same side has NaN. Local fits need exact labels.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        by : str, optional
            Any column of the data. The result is then a DataFrame on its levels, with the fields of
            `MeanEstimate` as columns and the printed notes in ``attrs["notes"]``. Each level is
            corrected by its own labels: one with no label has NaN, and one with a single label has
            the plain fit and no interval.
        probability : Series, str or list, optional
            Each label's chance of having been drawn: a Series on the data's index, such as
            ``.probability`` from `suggest_labels`, or a column's name. A label that has none trains
            the fit, and counts only for itself. For several rounds, give a list with an entry for
            each. "estimate" fits the chance of a label by logistic regression on the predictors,
            which assumes that nothing else decided it.
        strata : str, optional
            A column within whose levels the labels were drawn. Without ``probability``, they are a
            simple random sample of each level.
        finite : bool
            Whether the interval is for this table. If False, it is for the population of which the
            table's rows, or its groups, are a random sample.
        n_jobs : int, optional
            Processes for a local fit's refits, as in joblib.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 60, seed=0)
        >>> mean = llr("mpg ~ weight + model_year", cars, h=1).estimate_mean()
        >>> mean.std_error < 0.6 * mean.labels_only_std_error
        True
        """
        alpha, study = (
            require_alpha(alpha),
            partial(self._study, probability, strata, finite, n_jobs),
        )
        if self._model.sample.family.classes:
            return classes.class_shares(self._model, study, None, None, alpha, by)
        return mean.estimate_mean(study(), alpha, by)

    def estimate_share(
        self,
        above: Any = None,
        below: Any = None,
        *,
        alpha: float = 0.05,
        by: str | None = None,
        probability: Any = None,
        strata: str | None = None,
        finite: bool = True,
        n_jobs: int | None = None,
    ) -> MeanEstimate | pd.DataFrame:
        """The share of these rows whose response is ``above`` a value, ``below`` one, or both.

        The limits are strict, and on the scale of the formula's left side: for ``log(y)``, give
        their logs. None may lie within the interval of a censored label. The other arguments and
        the result are as in `estimate_mean`.

        For classes, give no limit to have a table with the share of each, which `estimate_mean`
        also gives. If they are ordered, a limit may be one of them.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 60, seed=0)
        >>> share = llsr("mpg ~ weight + model_year", cars).estimate_share(above=30)
        >>> bool(share.conf_low < (datasets.load_auto_mpg().mpg > 30).mean() < share.conf_high)
        True
        """
        alpha, study = (
            require_alpha(alpha),
            partial(self._study, probability, strata, finite, n_jobs),
        )
        if self._model.sample.family.classes:
            return classes.class_shares(self._model, study, above, below, alpha, by)
        limits = mean.read_limits(above, below)
        return mean.estimate_share(study(), limits, alpha, by)

    def estimate_quantile(
        self,
        q: Any = 0.5,
        *,
        alpha: float = 0.05,
        by: str | None = None,
        probability: Any = None,
        strata: str | None = None,
        finite: bool = True,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Quantiles of the response over these rows, at one level ``q`` or several.

        Each is the least value at which the estimated share of rows reaches ``q``. The columns are
        ``estimate``, ``std_error``, ``conf_low``, ``conf_high`` and ``labels_only``. The interval
        is Woodruff's, and the standard error is derived from its width. An end is infinite, or the
        family's limit, where the labels are too few to bound so extreme a quantile. The other
        arguments are as in `estimate_mean`.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 60, seed=0)
        >>> found = llsr("mpg ~ weight + model_year", cars).estimate_quantile([0.25, 0.75])
        >>> bool(found.conf_high[0.25] < found.conf_low[0.75])
        True
        """
        self._model.require_numbers("estimate_quantile()", "estimate_share() gives their shares.")
        levels, alpha = require_levels(q), require_alpha(alpha)
        study = self._study(probability, strata, finite, n_jobs)
        return quantile.estimate_quantile(study, levels, alpha, by)

    def estimate_coefficients(
        self,
        formula: str,
        *,
        family: Any = "gaussian",
        alpha: float = 0.05,
        probability: Any = None,
        strata: str | None = None,
        finite: bool = True,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """The coefficients that a plain linear model or GLM would have if every row were labeled.

        That model need not be true, nor be the fit's. So the fit may use a proxy, such as another
        model's prediction, that is left out here. The columns are those of `estimate_quantile`. A
        level with no random label has NaN. The labels must be exact, and the other arguments are
        as in `estimate_mean`.

        Parameters
        ----------
        formula : str
            With the fit's response or none, any columns of the data, and no smooth or random term.
        family : str or statsmodels family
            "gaussian", "binomial", "poisson" or "gamma", with their links as in `llsr`.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 60, seed=0)
        >>> fit = llsr("mpg ~ weight + model_year + origin", cars)
        >>> bool(fit.estimate_coefficients("mpg ~ model_year").conf_low["model_year"] > 0)
        True
        """
        self._model.require_numbers("estimate_coefficients()", ONE_CLASS)
        alpha, plain = require_alpha(alpha), coefficients.read_plain(self._rows, formula, family)
        study = self._study(probability, strata, finite, n_jobs)
        return coefficients.estimate_coefficients(study, *plain, alpha)

    def balance(self) -> pd.DataFrame:
        """The labeled rows beside all rows, with a line for each numeric predictor and each level.

        ``labeled`` and ``all`` are means: shares for a level, and years for a date. ``difference``
        is the first less the second, in SDs of all rows, and ``sd_ratio`` compares their SDs.
        ``p_value`` is from a permutation test of the middle and the spread, and allows for the
        number of lines; its least value is 0.002. If any is 0.01 or less, the summary and the
        estimates say that the labels do not look random. A factor shows at most its 30 commonest
        levels, and 20,000 unlabeled rows stand for any more.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> cars = datasets.load_auto_mpg()
        >>> light = cars.assign(mpg=cars.mpg.where(cars.weight < 2200))
        >>> bool(llsr("mpg ~ linear(weight)", light).balance().p_value["weight"] < 0.01)
        True
        """
        return balance.balance(Table(self._model))

    def forecast(
        self,
        labels: Any = None,
        *,
        alpha: float = 0.05,
        probability: Any = None,
        strata: str | None = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """What to expect from more labels, drawn at random, to set a budget or to stop.

        The columns are ``labels``, the ``rmse`` of a prediction at an unlabeled row, and
        ``mean_half_width``, which is half the width of the interval from `estimate_mean`. They
        extrapolate the present held-out errors, so they know nothing of structure or outliers that
        the labels have not yet shown.

        Parameters
        ----------
        labels : int or list of int, optional
            Totals, which include the present labels. By default 1, 2, 4 and 8 times those.
        alpha, probability, strata, n_jobs
            As in `estimate_mean`.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 40, seed=0)
        >>> found = llsr("mpg ~ weight + model_year", cars).forecast([80, 160])
        >>> list(found), found.mean_half_width.is_monotonic_decreasing
        (['labels', 'rmse', 'mean_half_width'], True)
        """
        self._model.require_numbers("forecast()", ONE_CLASS)
        counts, alpha = forecast.read_counts(self._rows, labels), require_alpha(alpha)
        return forecast.forecast(self._study(probability, strata, True, n_jobs), counts, alpha)

    def plot_balance(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw the differences in `balance`, at most 25, and mark those that are beyond chance.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> llsr("ozone ~ temp + wind", datasets.load_airquality()).plot_balance().get_xlabel()
        'Labeled rows less all rows, in SDs'
        """
        from semireg._report.plots.study import plot_balance

        return plot_balance(self.balance(), ax)

    def plot_forecast(self, labels: Any = None, **options: Any) -> "Figure":
        """Draw `forecast`, which takes the same arguments, from now to the largest of ``labels``.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> figure = llsr("ozone ~ temp + wind", datasets.load_airquality()).plot_forecast()
        >>> figure.axes[0].get_title()
        'RMSE of a prediction'
        """
        from semireg._report.plots.study import plot_forecast

        ends = self._model.counts.labeled, forecast.read_counts(self._rows, labels).max()
        table = self.forecast(np.unique(np.geomspace(*ends, 60).round()), **options)
        return plot_forecast(self._model, table, options.get("alpha", 0.05))
