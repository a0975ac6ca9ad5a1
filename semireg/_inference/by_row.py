"""Values at the rows that have every predictor, as pandas objects on the caller's index."""

from typing import Any

import numpy as np
import pandas as pd

from semireg._model.model import Model
from semireg._utils.types import Floats


def spread_rows(values: Any, kept: Any, fill: Any = np.nan) -> Any:
    """Make an array with ``values`` in the kept rows and ``fill`` in the others."""
    spread = np.full((len(kept), *values.shape[1:]), fill, dtype=values.dtype)
    spread[kept] = values
    return spread


def class_table(model: Model, values: Floats, kept: Any, index: pd.Index) -> pd.DataFrame:
    """Tabulate ``values`` that have a column for each class, or for each after the first."""
    classes = pd.Index(model.frame.design.sides[0].levels or (), tupleize_cols=False)
    return pd.DataFrame(spread_rows(values, kept), index, classes[-values.shape[1] :])


def class_column(model: Model, codes: Any, kept: Any, index: pd.Index) -> pd.Series:
    classes = pd.Index(model.frame.design.sides[0].levels or (), tupleize_cols=False)
    is_ordered = model.sample.family.class_kind == "ordered"
    column = pd.Categorical.from_codes(spread_rows(codes, kept, -1), classes, is_ordered)
    return pd.Series(column, index, name="class")


def by_row(
    model: Model, values: Any, kept: Any, index: pd.Index, name: str, fill: Any = np.nan
) -> Any:
    """Make a Series, or a DataFrame if each row has a value for each class."""
    if values.ndim > 1:
        return class_table(model, values, kept, index)
    return pd.Series(spread_rows(values, kept, fill), index, name=name)
