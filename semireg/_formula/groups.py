"""Groups of rows, such as subjects or sites, as one integer code a row."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd

from semireg._formula.columns import Variable, group_key
from semireg._formula.evaluate import TableRows
from semireg._utils.records import record
from semireg._utils.types import Ints


@record("grouping")
class Grouping:
    """The combinations of some columns' levels that occur in the training rows, in order.

    ``cells`` has a row for each combination, which holds a level's position for each variable.
    """

    def __init__(self, variables: Sequence[Variable], cells: Ints) -> None:
        self.variables = variables
        self.cells = cells
        self.columns = tuple(variable.name for variable in variables)
        self.name = ":".join(self.columns)
        names = (
            [str(variable.categories[code]) for code in codes]
            for variable, codes in zip(variables, cells.T.tolist(), strict=True)
        )
        self.levels = tuple(map(":".join, zip(*names, strict=True)))
        self._known = _combinations(list(cells.T))

    @classmethod
    def of(cls, columns: Sequence[str], data: TableRows) -> Self:
        codes = [data[group_key(name)].codes for name in columns]
        for name, column_codes in zip(columns, codes, strict=True):
            if (column_codes < 0).any():
                raise ValueError(
                    f"The group column {name!r} is missing in {data.describe(column_codes < 0)}. "
                    "Give each row its group, which may be a new one, or drop the row."
                )
        cells = _combinations(codes).unique().sort_values().to_frame().to_numpy()
        return cls([data.columns[group_key(name)].variable for name in columns], cells)

    def codes(self, data: TableRows) -> Ints:
        """Find each row's position in ``levels``, or -1 for a group that is new or missing."""
        codes = [data[group_key(name)].codes for name in self.columns]
        return self._known.get_indexer(_combinations(codes))

    def require_several(self, user: str, remedy: str) -> None:
        if len(self.levels) < 2:
            raise ValueError(
                f"{user} needs at least two groups, but {self.name!r} has only the level "
                f"{self.levels[0]!r}. {remedy}"
            )


def _combinations(codes: Sequence[Ints]) -> pd.Index:
    """Make an index of each row's codes. One column needs no MultiIndex, which is much slower."""
    arrays = [column.astype(np.int64) for column in codes]
    return pd.Index(arrays[0]) if len(arrays) == 1 else pd.MultiIndex.from_arrays(arrays)
