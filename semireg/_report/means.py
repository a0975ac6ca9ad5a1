"""The table of adjusted means or contrasts that a user holds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from semireg._formula import units_of
from semireg._inference.effects import gap_notes
from semireg._inference.means import Estimates
from semireg._report.estimate_table import EstimateTable
from semireg._report.printable import Printable
from semireg._report.wording import response_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from semireg._report.report import Report


class AdjustedMeans(Printable):
    """Means from `Result.adjusted_means`, or contrasts among them.

    It prints as a table, with notes on what was averaged and on any estimate that is NaN.
    """

    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates

    def to_frame(self) -> pd.DataFrame:
        """The ``estimate``, ``std_error``, ``df``, ``conf_low`` and ``conf_high`` of each.

        Contrasts add ``statistic`` and ``p_value``. The index has the columns of ``by`` and ``at``,
        and then the variables or the contrast.
        """
        return self._estimates.table.copy()

    def contrast(
        self,
        method: str | Mapping[str, Any] = "pairwise",
        adjust: str | None = None,
        *,
        reference: Any = None,
        across: str | Sequence[str] | None = None,
    ) -> "AdjustedMeans":
        """Compare the means, within each level of ``by`` and each value in ``at``.

        A second call compares these contrasts between those levels, which gives differences of
        differences. With ``over="grid"`` and a log or logit link the contrasts are ratios or odds
        ratios, tested on the scale of the link. With another link they stay on its scale.

        Parameters
        ----------
        method : {"pairwise", "reference", "consecutive"} or dict
            All pairs, each against one level, or each against the one before. A dict names each
            contrast and gives its weights, as a list in the order of the table or a dict by level.
        adjust : {"tukey", "holm", "bonferroni", "none"}, optional
            By default Tukey's for all pairs of means, none for a dict, and otherwise Holm's. Each
            level of ``by`` is a family of its own. With Holm's the intervals are Bonferroni's.
        reference : optional
            The level that ``"reference"`` compares with; by default the first.
        across : str or list of str, optional
            The columns of the index to compare across, in place of the usual ones.

        Examples
        --------
        >>> from semireg import datasets, llsr
        >>> oats = datasets.load_oats()
        >>> fit = llsr("yield ~ linear(variety + C(nitrogen)) + (1 | block/variety)", oats)
        >>> pairs = fit.adjusted_means("variety").contrast("pairwise")
        >>> pairs.to_frame().p_value.round(3).tolist()
        [0.742, 0.61, 0.246]
        """
        return AdjustedMeans(self._estimates.contrast(method, adjust, reference, across))

    def plot(self, *, ax: "Axes | None" = None) -> "Axes | Figure":
        """Draw the estimates with their intervals, or along a number as curves with their bands.

        Parameters
        ----------
        ax : Axes, optional
            Where to draw a plot that has one panel.

        Returns
        -------
        Axes or Figure
            The Axes of a single panel, or the Figure of several.
        """
        from semireg._report.plots.means import plot_estimates

        return plot_estimates(_as_table(self._estimates), ax)

    def _report(self) -> "Report":
        from semireg._report.report import Report

        estimates = self._estimates
        table = _as_table(estimates)
        title = "Contrasts of adjusted means" if estimates.contrasts else "Adjusted means"
        notes = [*estimates.notes, *_scale_notes(estimates), *table.notes(), *_na_notes(estimates)]
        return Report(title, estimates.model.call.formula, [], [table.cells()], notes)


def _as_table(estimates: Estimates) -> EstimateTable:
    model = estimates.model
    link = model.sample.family.link
    quantity = response_name(model)
    if estimates.scale == "original":
        quantity = model.frame.design.response_variables[0]
    if estimates.ratio:
        quantity = f"{estimates.ratio.capitalize()} of {quantity}"
    elif estimates.contrasts:
        quantity = f"Difference in {quantity}"
    if estimates.scale == "link" and link != "identity":
        quantity += f", {link} scale"
    return EstimateTable(
        estimates.table,
        quantity,
        estimates.alpha,
        contrasts=estimates.contrasts,
        ratio=estimates.ratio,
        adjust=estimates.adjust,
        factors=model.frame.design.levels,
        units=units_of(model.frame.data),
    )


def _scale_notes(estimates: Estimates) -> list[str]:
    link = estimates.model.sample.family.link
    if estimates.scale == "link" and link != "identity":
        return [f"The estimates are on the {link} scale."]
    if estimates.scale == "back":
        made = "Intervals and tests are" if estimates.contrasts else "Intervals are"
        return [f"{made} made on the {link} scale, and transformed back."]
    return []


def _na_notes(estimates: Estimates) -> list[str]:
    """Why some estimates, or some of their standard errors, are missing."""
    model = estimates.model
    is_estimated = estimates.table["estimate"].notna()
    notes = []
    if not is_estimated.all():
        notes += gap_notes(model) or ["NA: the estimate needs a level that has no label."]
    if estimates.table["std_error"][is_estimated].isna().any():
        notes += model.cautions or model.separation_notes or ["This fit has no standard errors."]
    return notes
