"""A result as DataFrames, in the manner of R's broom."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from semireg._formula import as_frame

if TYPE_CHECKING:
    from semireg._results.result import Result


def glance(result: "Result") -> pd.DataFrame:
    row: dict[str, Any] = {
        name: getattr(result, name) for name in ("method", "nobs", "n_unlabeled", "n_dropped")
    }
    row["rsquared"] = result.rsquared if result._sample.is_exact else np.nan
    for name in ("edf", "df_resid", "scale", "loocv", "gcv"):
        row[name] = getattr(result, name) if result._fit.linear else np.nan
    row["sigma"] = row.pop("scale") ** 0.5
    return pd.DataFrame([row])


def augment(result: "Result", newdata: Any) -> pd.DataFrame:
    if newdata is not None:
        return _augment_new(result, as_frame(newdata, "newdata"))
    labeled = result.labeled.to_numpy()
    added = {".fitted": result.fittedvalues.to_numpy(), ".labeled": labeled}
    by_label = {".resid": result.resid}
    if result._fit.linear:
        by_label |= {".loo_resid": result.loo_resid, ".hat": result.hat_diag}
    for name, values in by_label.items():
        added[name] = np.full(len(labeled), np.nan)
        added[name][labeled] = values.to_numpy()
    return result._frame.data.assign(**added)


def _augment_new(result: "Result", table: pd.DataFrame) -> pd.DataFrame:
    design, fitted = result._frame.design, result.predict(table).to_numpy()
    added = {".fitted": fitted}
    if set(design.response_variables) <= set(map(str, table.columns)):
        lower, upper = design.bounds(table)
        known = np.isfinite(lower) | np.isfinite(upper)
        added[".resid"] = np.where(known, np.clip(fitted, lower, upper) - fitted, np.nan)
    return table.assign(**added)
