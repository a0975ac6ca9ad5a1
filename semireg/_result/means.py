"""The methods of `Result` that compare treatments and test terms."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from semireg._inference import means, reporting
from semireg._inference.effects import TESTED_COLUMNS, effects_table
from semireg._inference.term_estimates import cov_params
from semireg._inference.term_tests import term_tests
from semireg._model.model import Model
from semireg._report.means import AdjustedMeans
from semireg._utils.runtime import progress_bar

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class MeansMethods:
    _model: Model
    _table_at: Any

    def adjusted_means(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        over: str = "rows",
        scale: str = "response",
        alpha: float = 0.05,
    ) -> AdjustedMeans:
        """The mean response at each level of some predictors, with the others averaged out.

        A mean that needs a level or a cell with no label is NaN. As in `marginal_effects`, the
        joint smooth does not shrink the differences between the levels of ``variables`` and ``by``.
        Write their interaction, as in ``y ~ a * b``, to leave that unshrunk too.

        Parameters
        ----------
        variables : str or list of str, optional
            The predictors whose levels are to be compared. A number takes each of its values, or
            25 even steps if it has more than 12.
        by : str or list of str, optional
            Further predictors to set. Contrasts are made within each of their levels.
        at : dict, optional
            One value or several for any predictor, in place of its usual ones.
        over : {"rows", "grid"}
            "rows" sets the named columns in every row, labeled or not, and averages the
            predictions, as R's marginaleffects does. "grid" is emmeans' balanced grid: the levels
            of other factors count alike, numbers are at their labels' mean, and random effects are
            0. It averages on the scale of the link and transforms back, but for classes it averages
            the probabilities.
        scale : {"response", "link", "original"}
            "link" gives the means of the linear predictor. "original" gives those of y where the
            formula has ``log(y)`` or the like, as ``predict(which="original")`` does.
        alpha : float
            One minus the coverage of the intervals, and of those of any contrasts.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> oats = datasets.load_oats()
        >>> fit = llsr("yield ~ linear(variety + C(nitrogen)) + (1 | block/variety)", oats)
        >>> fit.adjusted_means("variety").to_frame().estimate.round(1).to_dict()
        {'Golden Rain': 104.5, 'Marvellous': 109.8, 'Victory': 97.6}
        """
        return AdjustedMeans(
            means.adjusted_means(self._model, variables, by, at, over, scale, alpha)
        )

    @property
    def term_tests(self) -> pd.DataFrame:
        """A test of each term of a penalized fit, with a whole factor as one.

        The columns are ``df``, ``df_resid``, ``statistic`` and ``p_value``. The statistic is an F
        ratio; where ``df_resid`` is infinite it is a chi-square over its df.

        A linear term has Wald's test of type II, as in R's ``car::Anova``: it is added to all other
        terms but the interactions that hold it. For a Gaussian fit with only linear terms that is
        the exact F test. With random terms, ``df_resid`` is Satterthwaite's.

        A smooth has its test from `smooth_terms`, and a random term a score test of its variance.
        Their ``df`` are effective ones. A term of the joint smooth is tested by contrasts of its
        adjusted means, so one that matters only through an interaction needs that written out. A
        number there is tested for a trend and for a curve: its row shows the more significant, with
        a p-value that allows for both. A block has the sign-flip test of `anova`, and no ``df``.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> oats = datasets.load_oats()
        >>> fit = llsr("yield ~ linear(variety * C(nitrogen)) + (1 | block/variety)", oats)
        >>> fit.term_tests.loc["variety"].round(2).tolist()
        [2.0, 10.0, 1.49, 0.27]
        """
        return term_tests(self._model)

    def tidy(
        self, alpha: float = 0.05, *, by: str | None = None, exponentiate: bool = False
    ) -> pd.DataFrame:
        """`marginal_effects` with ``term`` as a column, and each ``statistic`` and ``p_value``.

        As in the summary, a number in the joint smooth of plain terms has its trend, and any other
        its average slope.

        With ``exponentiate`` they are odds ratios or rate ratios instead: exp of `coefficients`,
        and then of the average effect on the link's scale of each variable in a smooth. With ``by``
        all are such averages. As in broom, ``std_error`` stays on the scale of the link.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> fit = llsr("ozone ~ s(temp) + wind", datasets.load_airquality(), family="gamma")
        >>> fit.tidy(exponentiate=True).set_index("term").estimate[1:].round(2).to_dict()
        {'wind': 0.94, 'temp': 1.05}
        """
        if exponentiate:
            return reporting.ratios(self._model, alpha, by).reset_index()
        return effects_table(self._model, alpha, by, kind="plain")[TESTED_COLUMNS].reset_index()

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of `coefficients`, robust if the fit's `cov_type` is.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> fit = llsr("ozone ~ s(temp) + wind", datasets.load_airquality())
        >>> float(round(fit.cov_params().wind["wind"] / fit.coefficients.std_error["wind"] ** 2, 6))
        1.0
        """
        return cov_params(self._model)

    def draws(
        self, newdata: Any = None, count: int = 1000, *, seed: int | None = None
    ) -> pd.DataFrame:
        """Joint draws of the mean from the posterior: a row for each row, a column for each draw.

        Any function of a column is then a draw of that quantity, such as the place of a curve's
        peak. The draws have the errors of `get_prediction`, on the scale of the link, and hold no
        noise of a new response. Rows of one new group share its unknown effect.

        Parameters
        ----------
        newdata : DataFrame, optional
            By default the fit's own rows.
        count : int
            The number of draws.
        seed : int, optional
            By default the fit's.

        Examples
        --------
        >>> import pandas as pd
        >>> from semireg import datasets, llsr
        >>> new = pd.DataFrame({"times": range(5, 50)}, index=range(5, 50))
        >>> lowest = llsr("accel ~ s(times)", datasets.load_mcycle()).draws(new, 1000).idxmin()
        >>> float(lowest.median())
        21.0
        """
        return reporting.draws(self._model, self._table_at(newdata, "draws"), count, seed)

    def plot_terms(
        self,
        terms: str | Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes | Figure":
        """Draw what each term of a penalized fit adds to the linear predictor, as mgcv does.

        Each is centred to a mean of 0 over the fit's rows, and the panels share one scale. Linear
        terms that share a variable are drawn together. The joint smooth has a panel for each of
        its variables, averaged over the others. A cyclic term is drawn over one cycle.

        Parameters
        ----------
        terms : str or list of str, optional
            The terms to draw, by their names or their variables. By default the first twelve.
        alpha : float
            One minus the coverage of the bands.
        ax : Axes, optional
            Where to draw a plot that has one panel.

        Returns
        -------
        Axes or Figure
            The Axes of a single panel, or the Figure of several.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> fit = llsr("ozone ~ s(temp) + wind", datasets.load_airquality(), family="gamma")
        >>> [ax.get_ylabel() for ax in fit.plot_terms().axes]
        ['s(temp)', 'Partial for wind']
        """
        from semireg._report.plots.partials import plot_terms

        with progress_bar("Plotting", self._model.progress):
            return plot_terms(self._model, terms, alpha, ax)
