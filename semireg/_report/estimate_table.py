"""A table of estimates with their intervals, and what is needed to print it or to plot it.

It knows nothing of where the estimates came from, so adjusted means and a study share it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from semireg._inference.contrasts import label
from semireg._utils.markup import aligned, p_value

MOST_ROWS = 100  # that are printed
INFINITE_DF = 1e6  # more degrees of freedom than this are printed as infinite
ADJUSTMENT_NOTES = {
    "tukey": "P-values and intervals are adjusted by Tukey's method",
    "holm": "P-values are adjusted by Holm's method, and intervals by Bonferroni's",
    "bonferroni": "P-values and intervals are adjusted by Bonferroni's method",
}


@dataclass(frozen=True, eq=False)
class EstimateTable:
    """Estimates that are laid out along the levels of a table's index, which are its axes.

    Attributes
    ----------
    table : DataFrame
        With ``estimate``, ``std_error``, ``df``, ``conf_low`` and ``conf_high``, and ``p_value``
        for contrasts. It need not hold every combination of its axes.
    quantity : str
        What is estimated, as a plot's axis names it.
    alpha : float
        One minus the coverage of the intervals.
    contrasts : tuple of str
        The axes whose values name contrasts.
    ratio : str, optional
        What the contrasts are if they are not differences, such as "odds ratio".
    adjust : str
        How the contrasts were adjusted for their number.
    factors : collection of str
        The axes that hold levels, even if those are numbers. Other numbers are drawn as curves.
    units : mapping
        Of the axes, by name.
    """

    table: pd.DataFrame
    quantity: str
    alpha: float
    contrasts: tuple[str, ...] = ()
    ratio: str | None = None
    adjust: str = "none"
    factors: Collection[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def axes(self) -> dict[str, pd.Index]:
        """The distinct values along each axis, in the order of the table."""
        index = self.table.index
        return {str(name or ""): index.unique(level) for level, name in enumerate(index.names)}

    def cells(self, extra: Mapping[str, Collection[str]] | None = None) -> list[list[str]]:
        """The header and the rows of the printed table. ``extra`` has more columns, by title."""
        extra = extra or {}
        estimate_title = (self.ratio or "estimate").capitalize()
        limit_titles = [f"[{self.alpha / 2:g}", f"{1 - self.alpha / 2:g}]"]
        header = [", ".join(self.axes), estimate_title, "Std. error", "df", *limit_titles]
        if self.contrasts:
            header.append("p-value")

        rows = []
        for key, row in self.table.head(MOST_ROWS).iterrows():
            values = key if isinstance(key, tuple) and len(self.axes) > 1 else [key]
            numbers = [row["estimate"], row["std_error"], row["conf_low"], row["conf_high"]]
            estimate, error, low, high = aligned(numbers, row["std_error"])
            cells = [", ".join(map(label, values)), estimate, error, _df(row["df"]), low, high]
            if self.contrasts:
                cells.append(p_value(row["p_value"]))
            rows.append(cells)
        for column in extra.values():
            for cells, text in zip(rows, column, strict=False):
                cells.append(text)
        return [[*header, *extra], *rows]

    def notes(self) -> list[str]:
        """How the contrasts were adjusted, and whether the printed table is cut short."""
        notes = []
        count = int(np.prod([len(self.axes[name]) for name in self.contrasts]))
        if count > 1 and self.adjust == "none":
            notes.append("P-values and intervals are not adjusted for the number of contrasts.")
        elif count > 1:
            others = [name for name in self.axes if name not in self.contrasts]
            within = [name for name in others if len(self.axes[name]) > 1]
            scope = f" within each {' and '.join(within)}" if within else ""
            notes.append(f"{ADJUSTMENT_NOTES[self.adjust]}, for {count} contrasts{scope}.")
        if len(self.table) > MOST_ROWS:
            notes.append(
                f"These are the first {MOST_ROWS} of {len(self.table):,} rows; see to_frame()."
            )
        return notes


def _df(df: float) -> str:
    if np.isnan(df):
        return "NA"
    return "inf" if df > INFINITE_DF else f"{df:.1f}".removesuffix(".0")
