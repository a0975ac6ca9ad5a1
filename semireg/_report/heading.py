"""What a comparison's table and plot say about the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from semireg._core.sample import Sample
from semireg._formula import ModelFrame
from semireg._model.frames import row_counts
from semireg._utils.markup import Facts

INTERVAL_NOTE = (
    "Errors measure the distance to each interval, 0 inside it, so they understate the error "
    "against the true values."
)


@dataclass(frozen=True, eq=False)
class Heading:
    response: str
    columns: pd.DataFrame  # the table without its rows, for the units in its attrs
    counts: Facts
    weighted: bool
    notes: tuple[str, ...]
    loss: str  # the name of the error that ranks the methods
    classes: tuple[Any, ...] = ()

    @classmethod
    def of(cls, frames: Sequence[ModelFrame], samples: Sequence[Sample]) -> "Heading":
        """Describe fits that share their labels and loss. A count that differs is a range."""
        frame = frames[0]
        sample = samples[0]
        names = ("Labeled rows:", "Unlabeled rows:", "Dropped (predictor missing):")
        numbers = zip(*map(row_counts, frames, samples), strict=True)
        counts = list(zip(names, map(_span, numbers), strict=True))
        notes = () if sample.is_exact else (INTERVAL_NOTE,)
        weighted = bool(sample.weights.min() < sample.weights.max())
        if sample.label_groups is not None:
            counts.append(("Labeled groups:", str(sample.label_groups.max() + 1)))
        columns = frame.data.iloc[:0].copy()
        loss = sample.family.loss.name
        classes = frame.design.sides[0].levels if sample.family.classes else ()
        return cls(frame.design.response, columns, counts, weighted, notes, loss, classes or ())

    def predictions(self, by_method: Mapping[str, Any], index: pd.Index) -> pd.DataFrame:
        """Make a table with a column for each method, or for each method and class."""
        if not (self.classes and by_method):
            return pd.DataFrame(by_method, index)
        tables = {
            name: pd.DataFrame(chances, index, self.classes) for name, chances in by_method.items()
        }
        return pd.concat(tables, axis=1)

    @property
    def measure(self) -> str:
        """The column of a table of results that holds the loss."""
        return "rmse" if self.loss == "RMSE" else "loss"

    @property
    def short_loss(self) -> str:
        """The loss in a word, for the head of a column."""
        return {"RMSE": "RMSE", "absolute error": "MAE"}.get(self.loss, "deviance")

    def facts(self, of_run: Facts) -> tuple[Facts, Facts]:
        return self.counts, [*of_run, ("Errors:", "weighted" if self.weighted else "unweighted")]


def _span(counts: Sequence[int]) -> str:
    return str(counts[0]) if min(counts) == max(counts) else f"{min(counts)}-{max(counts)}"
