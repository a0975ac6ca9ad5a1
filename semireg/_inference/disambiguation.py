"""The responses that interval LWR finds most plausible for one query."""

from typing import Any

import pandas as pd

from semireg._model.model import Model
from semireg._papers.lwr.estimator import IntervalLWRFit
from semireg._utils.exceptions import UnavailableError


def disambiguate(model: Model, newdata: Any) -> pd.DataFrame:
    fit, sample = model.fit, model.sample
    if not isinstance(fit, IntervalLWRFit):
        raise UnavailableError(
            f"{model.call.method.name} does not widen the responses for each query, so it has "
            "none to disambiguate. Use interval_lwr, which takes plain terms and no family."
        )
    x, kept, _ = model.frame.design.transform(newdata)
    if len(kept) != 1:
        raise ValueError(
            f"`newdata` must hold one query row, such as df.iloc[[0]]; got {len(kept)} rows."
        )
    if not len(x):
        raise ValueError("The query row in `newdata` lacks a predictor.")
    found = fit.disambiguate(x)
    columns = dict(zip(("lower", "upper", "response"), found, strict=True))
    return sample.center + sample.spread * pd.DataFrame(columns, model.label_index)
