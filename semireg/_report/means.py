"""The table of adjusted means or contrasts that a user holds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from semireg._inference.effects import gap_notes
from semireg._inference.means import Estimates, label
from semireg._report.printable import Printable
from semireg._utils.markup import aligned, p_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from semireg._report.report import Report

MOST_ROWS, MOST_DF = 100, 1e6  # that are printed; more df are as good as infinite
ADJUSTED = {
    "tukey": "P-values and intervals are adjusted by Tukey's method",
    "holm": "P-values are adjusted by Holm's method, and intervals by Bonferroni's",
    "bonferroni": "P-values and intervals are adjusted by Bonferroni's method",
}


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
        from semireg._report.plots.means import plot_means

        return plot_means(self._estimates, ax)

    def _report(self) -> "Report":
        from semireg._report.report import Report

        own, table = self._estimates, self._estimates.table
        names, half = list(own.axes), own.alpha / 2
        header = [", ".join(names), (own.ratio or "estimate").capitalize(), "Std. error", "df"]
        header += [f"[{half:g}", f"{1 - half:g}]", *["p-value"] * bool(own.contrasts)]
        rows = [header]
        for key, row in zip(table.index, table.head(MOST_ROWS).to_numpy().tolist(), strict=False):
            estimate, error, df, low, high, *test = row
            cells = aligned([estimate, error, low, high], error)
            shown = "inf" if df > MOST_DF else f"{df:.1f}".removesuffix(".0")
            cells.insert(2, "NA" if np.isnan(df) else shown)
            name = ", ".join(map(label, key if names[1:] else [key]))
            rows.append([name, *cells, *map(p_value, test[1:])])
        title = "Contrasts of adjusted means" if own.contrasts else "Adjusted means"
        return Report(title, own.model.call.formula, [], [rows], _notes(own))


def _notes(own: Estimates) -> list[str]:
    model, table, found = own.model, own.table, list(own.notes)
    link = model.sample.family.link
    if own.scale == "link" and link != "identity":
        found.append(f"The estimates are on the {link} scale.")
    elif own.scale == "back":
        made = "Intervals and tests are" if own.contrasts else "Intervals are"
        found.append(f"{made} made on the {link} scale, and transformed back.")
    size = int(np.prod([len(own.axes[name]) for name in own.contrasts]))
    if own.adjust != "none" and size > 1:
        within = [
            name for name, axis in own.axes.items() if name not in own.contrasts and axis[1:].size
        ]
        scope = f" within each {' and '.join(within)}" if within else ""
        found.append(f"{ADJUSTED[own.adjust]}, for {size} contrasts{scope}.")
    elif size > 1:
        found.append("P-values and intervals are not adjusted for the number of contrasts.")
    if table["estimate"].isna().any():
        found += gap_notes(model) or ["NA: the estimate needs a level that has no label."]
    if (table["std_error"].isna() & table["estimate"].notna()).any():
        found += model.cautions or model.separation_notes or ["This fit has no standard errors."]
    if len(table) > MOST_ROWS:
        found.append(f"These are the first {MOST_ROWS} of {len(table):,} rows; see to_frame().")
    return found
