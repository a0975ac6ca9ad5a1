"""Any supported table as a pandas DataFrame, and its columns by the names a formula uses."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import narwhals as nw
import pandas as pd

from semireg._formula.wording import no_column


def as_frame(data: Any, argument: str = "data") -> pd.DataFrame:
    """A pandas frame as it is; a polars frame, a pyarrow table or a dict of columns converted."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping):
        one_row = data and all(pd.api.types.is_scalar(value) for value in data.values())
        try:
            return pd.DataFrame([data] if one_row else dict(data))
        except ValueError as error:
            raise ValueError(f"{argument} must hold columns of one length: {error}.") from None
    if nw.dependencies.is_dask_dataframe(data):
        raise TypeError(
            f"{argument} must be in memory here, not a Dask DataFrame. Call its compute() first, "
            "or work on one partition at a time."
        )
    table = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        advice = " Call its collect() first." if type(data).__name__ == "LazyFrame" else ""
        if isinstance(data, str | PurePath):
            advice = " Read the file first, as with pd.read_csv."
        raise TypeError(
            f"{argument} must be a pandas or polars DataFrame, a pyarrow Table or a dict of "
            f"columns, not {type(data).__name__}.{advice}"
        )
    if table.implementation.is_polars():  # its own to_pandas needs pyarrow
        return pd.DataFrame({name: _from_polars(table[name]) for name in table.columns})
    return table.to_pandas()


def _from_polars(column: Any) -> Any:
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    return column.to_list() if column.dtype.is_nested() else column.to_numpy()


def header_of(frame: pd.DataFrame, argument: str = "data") -> list[str]:
    """The column names as text, which is all that a formula can spell."""
    if frame.columns.nlevels > 1:
        raise ValueError(
            f"{argument} has {frame.columns.nlevels} rows of column names. Flatten them first, "
            f"as in {argument}.columns = ['_'.join(map(str, c)) for c in {argument}.columns]."
        )
    return [str(name) for name in frame.columns]


def select(
    frame: pd.DataFrame, names: Iterable[str], argument: str = "data"
) -> dict[str, pd.Series]:
    """The named columns. Repeated names matter only where the formula reads them."""
    header = header_of(frame, argument)
    counts, position = Counter(header), {name: i for i, name in enumerate(header)}
    selected = {}
    for name in names:
        if not counts[name]:
            raise ValueError(no_column(name, header, argument) + index_advice(frame, [name]))
        if counts[name] > 1:
            raise ValueError(
                f"{argument} has {counts[name]} columns named {name!r}. Rename or drop all but one."
            )
        selected[name] = frame.iloc[:, position[name]]
    return selected


def index_advice(frame: pd.DataFrame, names: Iterable[str]) -> str:
    found = [name for name in names if name in frame.index.names]
    return f" {found[0]!r} is in the index: reset_index() makes it a column." if found else ""


def units_of(data: Any) -> dict[str, str]:
    """The units that a table's ``attrs["units"]`` gives its columns, if any."""
    units = getattr(data, "attrs", {}).get("units")
    return {str(k): str(v) for k, v in units.items() if v} if isinstance(units, Mapping) else {}
