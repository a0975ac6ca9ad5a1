"""The result of ``compare``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from semireg._report.heading import Heading
from semireg._report.printable import Printable
from semireg._result.result import Result
from semireg._utils.markup import number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from semireg._report.report import Report

LOSS_NOTE = (
    "The cross-validated {} is from the same folds for every method, with any search repeated in "
    "each. Behind is the difference from the best, paired by label, and SE is its approximate "
    "standard error. A tie is a difference that chance could give, at the 5% level for the whole "
    "table."
)
WHOLE_NOTE = (
    "LOOCV (an RMSE), edf and the settings are those of the fit to all labels. LOOCV flatters "
    "settings that the same labels chose. Seconds is the time of one fold."
)


class Comparison(Printable):
    """Methods ranked on shared folds. `compare` returns it; it is not meant to be built directly.

    Attributes
    ----------
    best : str or None
        The name of the method with the lowest error, which may be tied with others. None if
        every method failed.
    fits : dict of Result
        The fit to all labels of each method that did not fail, best first.
    predicted : DataFrame
        Labeled rows by those methods: each row's prediction with its label hidden.
    fold : Series
        The number of each labeled row's fold.

    Examples
    --------
    >>> from semireg import compare, datasets
    >>> df = datasets.load_mcycle()
    >>> found = compare("accel ~ times", df, methods=["wkr", "llr"], search="grid")
    >>> found.fits[found.best]
    <Local Linear Regression: accel ~ times; 133 labeled, 0 unlabeled>
    >>> found.predicted.shape
    (133, 2)
    """

    def __init__(
        self,
        table: pd.DataFrame,
        fits: dict[str, Result],
        predicted: pd.DataFrame,
        fold: pd.Series,
        margins: Mapping[str, float],
        heading: Heading,
        notes: Sequence[str],
    ) -> None:
        self.best = next(iter(fits), None)
        self.fits, self.predicted, self.fold = fits, predicted, fold
        self._table, self._heading, self._notes = table, heading, tuple(notes)
        self._margins = margins

    def to_frame(self) -> pd.DataFrame:
        """A row for each method, indexed by its name: the best first, and failures last.

        Returns
        -------
        DataFrame
            - ``method``, ``formula``: the estimator's function, and what it was fitted to.
            - ``rmse``: over the folds, weighted by any label weights.
            - ``loss``: only where the family has another loss than that, its mean over the folds.
            - ``difference``, ``difference_se``: that error minus the best, and its standard error.
            - ``verdict``: "best", "tie", "worse" or "failed".
            - ``loocv_rmse``, ``edf``: of the fit to all labels; NaN where it has none.
            - ``seconds``: to tune, fit and predict one fold, on average.
            - ``settings``, ``failure``: as text. ``fits[name].settings`` has the values.

        Examples
        --------
        >>> from semireg import compare, datasets
        >>> methods = {"narrow": ("llr", {"h": 0.15}), "wide": ("llr", {"h": 5})}
        >>> table = compare("accel ~ times", datasets.load_mcycle(), methods=methods).to_frame()
        >>> table["verdict"].to_dict()
        {'narrow': 'best', 'wide': 'worse'}
        """
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each method's error, with a 95% interval for its difference from the best.

        The intervals hold for all the methods at once. A bar that crosses the best method's line
        is a tie.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default in a new figure. The Axes are returned.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from semireg import compare, datasets
        >>> found = compare("accel ~ times", datasets.load_mcycle(), methods="wkr", search="grid")
        >>> found.plot(Figure().subplots()).get_xlabel()
        'Cross-validated RMSE of accel (g)'
        """
        from semireg._report.plots.comparisons import plot_comparison

        return plot_comparison(self._table, self._margins, self._heading, ax)

    def _report(self) -> "Report":
        from semireg._report.report import Report

        rows = self._table.reset_index().to_dict("records")
        several = self._table["formula"].nunique() > 1
        details = [
            (
                row["name"],
                (f"{row['formula']}; " if several else "")
                + (f"failed: {row['failure']}" if row["failure"] else row["settings"]),
            )
            for row in rows
        ]
        heading = self._heading
        formula = f"{heading.response} ~ (each fit's own terms)" if several else rows[0]["formula"]
        facts = heading.facts([("Folds:", str(self.fold.nunique()))])
        grid = [
            [
                "Method",
                f"CV {heading.short_loss}",
                "Behind",
                "SE",
                "Verdict",
                "LOOCV",
                "edf",
                "Seconds",
            ]
        ]
        grid += [_cells(row, heading.measure) for row in rows]
        notes = [LOSS_NOTE.format(heading.loss), WHOLE_NOTE, *heading.notes, *self._notes]
        return Report("Comparison of Methods", formula, [facts], [grid], notes, details)


def _cells(row: dict[Any, Any], measure: str) -> list[str]:
    if row["failure"]:
        return [row["name"], "", "", "", "failed", "", "", ""]
    gap = [number(row["difference"], 2), number(row["difference_se"], 2)]
    return [
        row["name"],
        number(row[measure]),
        *(["", ""] if row["verdict"] == "best" else gap),
        row["verdict"],
        number(row["loocv_rmse"]),
        "NA" if pd.isna(row["edf"]) else f"{row['edf']:.1f}",
        f"{row['seconds']:.2f}",
    ]
