"""The share of all rows in each class. Each is the mean of a binomial response."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from semireg._model.model import Model
from semireg._study.mean import MeanEstimate, estimate_mean
from semireg._study.study import Study
from semireg._utils.types import Bools

StudyOf = Callable[[Bools], Study]  # of whether a row is in one of the chosen classes


def class_shares(
    model: Model, study_of: StudyOf, above: Any, below: Any, alpha: float, by: str | None
) -> MeanEstimate | pd.DataFrame:
    """Of each class, or of those between two that are named."""
    design = model.frame.design
    classes = list(design.sides[0].levels or ())
    if above is None and below is None:
        studies = [study_of(chosen) for chosen in np.eye(len(classes), dtype=bool)]
        found: list[Any] = [estimate_mean(study, alpha, by) for study in studies]
        names = pd.Index(classes, name=design.response, tupleize_cols=False)
        if by is None:
            return studies[0].annotated(pd.DataFrame(map(asdict, found), names))
        table = pd.concat(found, keys=names).swaplevel()
        order = np.arange(len(table)).reshape(len(classes), -1).T.ravel()
        return studies[0].annotated(table.iloc[order])
    if model.sample.family.class_kind != "ordered":
        raise ValueError(
            f"The classes of {design.response} have no order. Leave out `above` and `below` for "
            "the share of each."
        )
    limits = {name: one for name, one in (("above", above), ("below", below)) if one is not None}
    chosen, places = np.ones(len(classes), bool), np.arange(len(classes))
    for name, one in limits.items():
        if one not in classes:
            raise ValueError(f"`{name}` must be one of the classes {classes}; got {one!r}.")
        chosen &= places > classes.index(one) if name == "above" else places < classes.index(one)
    sides = " and ".join(f"{name} {one}" for name, one in limits.items())
    if not chosen.any():
        raise ValueError(f"No class of {design.response} is {sides}. The limits are strict.")
    share = estimate_mean(study_of(chosen), alpha, by)
    if isinstance(share, MeanEstimate):
        vars(share).update(_title=f"Share with {design.response} {sides}")
    return share
