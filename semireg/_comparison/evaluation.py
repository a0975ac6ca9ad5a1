"""The result of ``evaluate``."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._inference.paired import mean_gap
from semireg._report.heading import Heading
from semireg._report.printable import Printable
from semireg._utils.markup import number
from semireg._utils.types import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from semireg._report.report import Report

LOSS_NOTE = (
    "The {} is on the hidden labels: the mean ± SD over the repeats. Behind is the difference from "
    "the best, paired by repeat, and SE is its standard error. A tie is a difference that chance "
    "could give, at the 5% level for all methods at once. The repeats share one table, so the "
    "verdict is about these rows."
)
OPT_NOTE = (
    "OPT is the error of the best settings that the search tried, picked with the hidden labels "
    "in view. It shows what tuning lost, and cannot be attained."
)


class Outcome(NamedTuple):
    scored: Ints  # among the labels
    predicted: dict[str, Floats]  # at those, by each method that did not fail


class Evaluation(Printable):
    """Errors on hidden labels. `evaluate` returns it; it is not meant to be built directly.

    Attributes
    ----------
    scores : DataFrame
        A row for each fit: ``n_labeled``, ``repeat``, ``name``, ``method``, ``rmse``, ``opt``,
        ``seconds``, and the reason for any ``failure``. A family with another loss than the RMSE
        adds ``loss``, and ``opt`` is then of that.

    Examples
    --------
    >>> from semireg import datasets, evaluate
    >>> df = datasets.load_alligators()
    >>> found = evaluate("weight ~ length", df, n_labeled=10, methods=["wkr", "llr"], search="grid")
    >>> found.scores.groupby("name").size().to_dict()
    {'LLR': 10, 'WKR': 10}
    """

    def __init__(
        self,
        formula: str,
        scores: pd.DataFrame,
        outcomes: Mapping[tuple[int, int], Outcome],
        index: pd.Index,
        unit: float,
        heading: Heading,
        notes: Sequence[str],
    ) -> None:
        self.scores = scores
        self._formula, self._outcomes, self._index = formula, outcomes, index
        self._heading, self._notes = heading, tuple(notes)
        self._counts = sorted({count for count, _ in outcomes})
        self._repeats = len(outcomes) // len(self._counts)
        tables = [
            _summarize(part, heading.measure, unit) for _, part in scores.groupby("n_labeled")
        ]
        self._table = pd.concat(tables, keys=self._counts, names=["n_labeled", "name"])

    def to_frame(self) -> pd.DataFrame:
        """A row for each label count and method, indexed by both; in each count the best first.

        Returns
        -------
        DataFrame
            - ``method``: the estimator's function.
            - ``rmse``, ``rmse_sd``, ``opt``, ``opt_sd``: means and SDs over the repeats.
            - ``loss``, ``loss_sd``: only where the family has another loss than the RMSE.
            - ``difference``, ``difference_se``: that error minus the best, and its standard error.
            - ``verdict``: "best", "tie", "worse", "failed", or with one repeat "unknown".
            - ``seconds``: to tune, fit and predict once, on average.
            - ``failure``: the reason, if any repeat failed. The row then has no numbers, since a
              mean over the other repeats would flatter it.

        Examples
        --------
        >>> from semireg import datasets, evaluate
        >>> df = datasets.load_alligators()
        >>> found = evaluate("weight ~ length", df, n_labeled=[5, 9], methods="wkr", search="grid")
        >>> found.to_frame().index.tolist()
        [(5, 'WKR'), (9, 'WKR')]
        """
        return self._table.copy()

    def predictions(self, n_labeled: int | None = None, repeat: int = 0) -> pd.DataFrame:
        """One repeat's hidden rows, on the caller's index, by the methods that did not fail.

        Parameters
        ----------
        n_labeled : int, optional
            Needed only if several counts were evaluated.
        repeat : int
            Counted from 0.

        Examples
        --------
        >>> from semireg import datasets, evaluate
        >>> df = datasets.load_alligators()
        >>> found = evaluate("weight ~ length", df, n_labeled=10, methods="wkr", search="grid")
        >>> found.predictions(repeat=3).shape
        (15, 1)
        """
        count = self._counts[0] if n_labeled is None and len(self._counts) == 1 else n_labeled
        if count is None or count not in self._counts:
            raise ValueError(f"`n_labeled` must be one of {self._counts}; got {n_labeled!r}.")
        if repeat not in range(self._repeats):
            raise ValueError(f"`repeat` must be from 0 to {self._repeats - 1}; got {repeat!r}.")
        scored, predicted = self._outcomes[count, repeat]
        return self._heading.predictions(predicted, self._index[scored])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curves, or for one label count each method's errors beside its OPT.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw; by default in a new figure. The Axes are returned.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> from semireg import datasets, evaluate
        >>> df = datasets.load_alligators()
        >>> found = evaluate("weight ~ length", df, n_labeled=[5, 9], methods="wkr", search="grid")
        >>> found.plot(Figure().subplots()).get_ylabel()
        'RMSE of hidden weight (lb)'
        """
        from semireg._report.plots.comparisons import plot_evaluation

        return plot_evaluation(self._table, self.scores, self._heading, ax)

    def _report(self) -> "Report":
        from semireg._report.report import Report

        has_opt = bool(self._table["opt"].notna().any())
        grids, reasons, loss = [], [], self._heading.short_loss
        for count in self._counts:
            rows = self._table.xs(count).reset_index().to_dict("records")
            header = [
                f"{count} labels",
                loss[0].upper() + loss[1:],
                "OPT",
                "Behind",
                "SE",
                "Verdict",
                "Seconds",
            ]
            grid = [header, *(_cells(row, self._heading.measure) for row in rows)]
            grids.append(grid if has_opt else [[*row[:2], *row[3:]] for row in grid])
            reasons += [(row["name"], row["failure"]) for row in rows if row["failure"]]
        details = [(name, f"failed: {reason}") for name, reason in dict.fromkeys(reasons)]
        facts = self._heading.facts([("Repeats:", str(self._repeats))])
        notes = [LOSS_NOTE.format(self._heading.loss), *[OPT_NOTE] * has_opt]
        notes += [*self._heading.notes, *self._notes]
        return Report("Evaluation on Hidden Labels", self._formula, [facts], grids, notes, details)


def _summarize(scores: pd.DataFrame, measure: str, unit: float) -> pd.DataFrame:
    """The table of one label count."""
    parts = {str(name): part for name, part in scores.groupby("name", sort=False)}
    errors = {name: part[measure].to_numpy() for name, part in parts.items()}
    means = {name: own.mean() for name, own in errors.items() if not np.isnan(own).any()}
    ranked = sorted(means, key=means.__getitem__)
    rows = {}
    for name in [*ranked, *(name for name in parts if name not in means)]:
        part = parts[name]
        row = rows[name] = {"method": part["method"].iloc[0]}
        for key in ("rmse", measure, "opt"):
            row |= {key: part[key].mean(skipna=False), f"{key}_sd": part[key].std(skipna=False)}
        row |= {"difference": np.nan, "difference_se": np.nan, "verdict": "failed"}
        row |= {"seconds": part["seconds"].mean(skipna=False), "failure": ""}
        if name in means:
            gap = mean_gap(errors[name], errors[ranked[0]])
            row |= {"difference": gap.difference, "difference_se": gap.se}
            row["verdict"] = "best" if name == ranked[0] else gap.verdict(unit, len(ranked))
        else:
            reasons = [reason for reason in part["failure"] if reason]
            share = f"In {len(reasons)} of {len(part)} repeats: " * (len(reasons) < len(part))
            row["failure"] = share + reasons[0]
    return pd.DataFrame.from_dict(rows, orient="index")


def _cells(row: dict[Any, Any], measure: str) -> list[str]:
    if row["failure"]:
        return [row["name"], "", "", "", "", "failed", ""]
    gap = [number(row["difference"], 2), number(row["difference_se"], 2)]
    return [
        row["name"],
        *(_mean_and_sd(row[key], row[f"{key}_sd"]) for key in (measure, "opt")),
        *(["", ""] if row["verdict"] == "best" else gap),
        row["verdict"],
        f"{row['seconds']:.2f}",
    ]


def _mean_and_sd(mean: float, sd: float) -> str:
    return number(mean) if np.isnan(sd) else f"{number(mean)} ± {number(sd, 2)}"
