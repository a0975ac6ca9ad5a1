"""Fitted results as the entrants of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from semireg._comparison.entrants import require_distinct
from semireg._comparison.runners import Contest, Runner, judging_family
from semireg._inference.levels import read_levels
from semireg._model.fitting import require_in_range
from semireg._model.model import Model
from semireg._result.result import Result, model_of
from semireg._utils.types import Ints


def read_fits(fits: Mapping[Any, Any] | Sequence[Any]) -> dict[str, Result]:
    """The fits by name, once it is sure that their errors can be paired label by label."""
    values = list(fits.values() if isinstance(fits, Mapping) else fits)
    if not values:
        raise ValueError(
            "There are no fits to compare. Give a dict of them, or a formula and data."
        )
    for value in values:
        if not isinstance(value, Result):
            raise TypeError(
                "compare takes a formula and data, or a dict of fitted results; this one holds a "
                f"{type(value).__name__}. To have methods fitted, pass them as `methods`."
            )
    if isinstance(fits, Mapping):
        names = [str(name) for name in fits]
    else:
        names = [model_of(fit).call.estimator.label for fit in values]
    require_distinct(names, "fits")
    for name, fit in zip(names[1:], values[1:], strict=True):
        if problem := _mismatch(model_of(values[0]), model_of(fit)):
            raise ValueError(f"The fits {names[0]!r} and {name!r} cannot be compared: {problem}")
    return dict(zip(names, values, strict=True))


def contest_of(fits: Mapping[str, Result], family: Any, groups: str | None, seed: int) -> Contest:
    """The folds leave out the coarsest groups that any fit has, unless ``groups`` names others."""
    models = {name: model_of(fit) for name, fit in fits.items()}
    judged, notes = judging_family(family, (one.sample.family for one in models.values()))
    grouped = {name: one for name, one in models.items() if one.sample.groups is not None}
    if groups is None and grouped:
        chosen = min(grouped.values(), key=lambda one: _labels_groups(one).max())
        for name, other in grouped.items():
            pairs = np.unique([_labels_groups(other), _labels_groups(chosen)], axis=1)
            if pairs.shape[1] > _labels_groups(other).max() + 1:
                raise ValueError(
                    f"The groups of {name!r}, {other.frame.group_name!r}, cut across another "
                    f"fit's, {chosen.frame.group_name!r}. Name those to leave out with `groups`."
                )
        frame, judge = chosen.frame, chosen.sample
    else:
        first = next(iter(models.values()))
        frame, judge = first.frame, first.sample
        if groups is not None:
            levels = read_levels(first, groups, "groups")
            if levels.names.hasnans:
                raise ValueError(f"The group column {groups!r} has gaps. Give each row its group.")
            frame, judge = replace(frame, group_name=groups), replace(judge, groups=levels.codes)
    if judged.class_kind and not judge.family.classes:
        raise ValueError(
            f"These fits take {frame.design.response} for numbers. Leave `family` out."
        )
    judge = replace(judge, family=judged.for_classes(judge.family.classes), seed=seed)
    if not (judge.is_exact or judged.is_quadratic):
        raise ValueError("Only the Gaussian family takes intervals. Leave `family` out.")
    if judged.is_binary and judge.y.max() > 1:
        raise ValueError(f"{frame.design.response} is not a binomial response. Leave `family` out.")
    require_in_range(frame, judge)
    runners = {name: Runner(one.call, one.frame, one.sample) for name, one in models.items()}
    return Contest(runners, frame, judge, notes)


def _labels_groups(model: Model) -> Ints:
    assert model.sample.label_groups is not None
    return model.sample.label_groups


def _mismatch(first: Model, other: Model) -> str:
    a, b = first.sample, other.sample
    if a.family.classes != b.family.classes:
        return (
            "they do not have the same classes in the same order. Fit both by a family for "
            "classes, to one categorical column."
        )
    if len(a.y) != len(b.y):
        return (
            f"they have {len(a.y):,} and {len(b.y):,} labeled rows. Fit both to the same "
            "table, after dropping the rows that lack a predictor of either."
        )
    same_index = first.label_index.equals(other.label_index)
    if not (same_index or np.array_equal(a.x[a.labeled], b.x[b.labeled])):
        return "their labeled rows differ, or are in another order. Fit both to the same table."
    for own, theirs in ((a.lower, b.lower), (a.upper, b.upper)):
        if not np.allclose(own[a.labeled], theirs[b.labeled], 0, 1e-10 * a.spread):
            return (
                f"their responses, {first.frame.design.response} and "
                f"{other.frame.design.response}, have different values. Fit both to the same "
                "response, on the same scale."
            )
    own, theirs = (
        one.frame.weights[one.sample.labeled] * one.sample.labels().trials for one in (first, other)
    )
    if not np.allclose(own / own.mean(), theirs / theirs.mean(), 1e-10, 0):
        return "they weight the labels differently. Give both the same `weights`."
    return ""
