"""Ways to divide the labels into folds for cross-validation."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from semireg._core.sample import Sample
from semireg._utils.types import Ints


class Fold(NamedTuple):
    """Labels, as sorted positions in ``sample.labeled``."""

    tested: Ints  # no label is tested in two folds
    hidden: Ints  # those, and any others that the refit must not see


class Splitter(Protocol):
    def split(self, sample: Sample) -> list[Fold]: ...


class RandomFolds(NamedTuple):
    """Labels, or whole groups, dealt at random by the sample's seed. Every label is tested."""

    folds: int | None  # with None, or too few labels or groups, each is a fold

    def split(self, sample: Sample) -> list[Fold]:
        places = sample.shuffled_units
        if sample.groups is not None and not places.any():
            raise ValueError(
                "All the labels are in one group, so no group can be left out. Label rows of "
                "other groups, or leave `groups` out."
            )
        return GivenFolds.numbered(places % (self.folds or len(places))).folds


class GivenFolds(NamedTuple):
    folds: list[Fold]

    @classmethod
    def numbered(cls, numbers: Ints) -> "GivenFolds":
        """Make a fold for each distinct number, of which every label has one."""
        order = np.argsort(numbers, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        return cls([Fold(part, part) for part in parts])

    def split(self, sample: Sample) -> list[Fold]:
        return self.folds


def make_folds(splitter: Splitter, sample: Sample, needed: int) -> list[Fold]:
    """Make folds that each leave at least ``needed`` labels to fit to."""
    folds = splitter.split(sample)
    largest = max(len(fold.hidden) for fold in folds)
    left = len(sample.labeled) - largest
    if left < needed:
        remedy = "Use more `folds` or more labels" if largest > 1 else "Label more rows"
        raise ValueError(
            f"Too few labels to cross-validate: hiding a fold leaves {left} of "
            f"{len(sample.labeled)}, and a fit needs {needed}. {remedy}."
        )
    return folds


def tested_labels(folds: Sequence[Fold]) -> Ints:
    return np.sort(np.concatenate([fold.tested for fold in folds]))


def by_label(folds: Sequence[Fold], values: Sequence[Any]) -> Any:
    """Join an array for each fold, in the order of `tested_labels`."""
    return np.concatenate(values)[np.argsort(np.concatenate([fold.tested for fold in folds]))]


def fold_numbers(folds: Sequence[Fold]) -> Ints:
    return by_label(folds, [np.full(len(fold.tested), i) for i, fold in enumerate(folds)])
