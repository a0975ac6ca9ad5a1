"""The responses that interval LWR finds most plausible for one query."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from semireg._exceptions import UnavailableError
from semireg._numerics.query import IntervalLWRSmoother

if TYPE_CHECKING:
    from semireg._results.result import Result


def disambiguate(result: "Result", newdata: Any) -> pd.DataFrame:
    smoother, sample = result._fit.leader, result._sample
    if not isinstance(smoother, IntervalLWRSmoother):
        raise UnavailableError(
            f"{result.method} does not widen the responses for each query, so it has none to "
            "disambiguate. Use interval_lwr."
        )
    x, kept, _ = result._frame.design.transform(newdata)
    if len(kept) != 1:
        raise ValueError(
            f"`newdata` must hold one query row, such as df.iloc[[0]]; got {len(kept)} rows."
        )
    if not len(x):
        raise ValueError("The query row in `newdata` lacks a predictor.")
    found = smoother.disambiguate(smoother.space.project(result._fit.clamp(x))[0])
    columns = dict(zip(("lower", "upper", "response"), found, strict=True))
    return sample.center + sample.spread * pd.DataFrame(columns, result._label_index)
