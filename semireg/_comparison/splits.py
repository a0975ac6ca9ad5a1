"""Random choices of the labels to keep, made so that the hidden ones can reach no fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from semireg._core.sample import Sample
from semireg._formula import ModelFrame, Reading, model_frame
from semireg._utils.types import Ints


class Split(NamedTuple):
    repeat: int
    kept: Ints  # among the labels
    scored: Ints  # the others, less any that share a group with a kept one
    sample: Sample  # with every label, on the scale that the kept ones give the response

    @property
    def hidden(self) -> Ints:
        return np.delete(np.arange(len(self.sample.labeled)), self.kept)


def learns_response(frame: ModelFrame) -> bool:
    """Whether the left side, like ``standardize(y)``, learns from the labels."""
    return any(side.states for side in frame.design.sides)


def draw_splits(
    frame: ModelFrame, sample: Sample, counts: Sequence[int], repeats: int, missing: str
) -> list[Split]:
    """Within a repeat, a larger count keeps the same labels and more, a group at a time.

    The draw is by position. ``Sample.shuffled`` would not do: it orders ties by their response.
    """
    splits = []
    for repeat in range(repeats):
        rng = np.random.default_rng([sample.seed, repeat])
        order, turns = rng.permutation(len(sample.labeled)), np.arange(len(sample.labeled))
        if sample.groups is not None:
            turns = rng.permutation(sample.groups.max() + 1)[sample.groups[sample.labeled[order]]]
            order, turns = order[np.argsort(turns, kind="stable")], np.sort(turns)
        for count in counts:
            if not len(scored := order[turns > turns[count - 1]]):
                raise ValueError(
                    f"`n_labeled` must leave a whole group to score on, but {count} labels reach "
                    f"into every group of {frame.group_name!r}. Keep fewer, or use compare()."
                )
            split = Split(repeat, np.sort(order[:count]), np.sort(scored), sample)
            splits.append(_relearn(frame, split, missing) if learns_response(frame) else split)
    return splits


def _relearn(frame: ModelFrame, split: Split, missing: str) -> Split:
    """Learn the response's transform from the kept labels, and replay it on the hidden ones."""
    design, sample = frame.design, split.sample
    rows = np.flatnonzero(frame.kept)[sample.labeled]
    shown = np.isin(np.arange(len(frame.kept)), rows[split.kept])
    table = frame.data[list(design.variables)].copy()
    for name in design.response_variables:
        if name not in design.variables:
            table[name] = frame.data[name].where(shown)
    reading = Reading(
        missing=missing, binary=sample.family.is_binary, namespace=design.functions, screen=False
    )
    relearned = model_frame(design.formula, table, reading)
    lower, upper = sample.lower.copy(), sample.upper.copy()
    lower[sample.labeled], upper[sample.labeled] = relearned.design.bounds(frame.data.iloc[rows])
    return split._replace(sample=replace(sample, lower=lower, upper=upper))
