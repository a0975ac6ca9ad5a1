"""Groups of rows, such as subjects or sites, as one integer code a row."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from semireg._formula.columns import Variable, group_key
from semireg._formula.evaluate import TableRows
from semireg._utils.types import Ints


class Grouping:
    """The combinations of some columns' levels that occur in the training rows, in order.

    ``cells`` has a row for each combination, which holds a level's position for each variable.
    """

    def __init__(self, variables: Sequence[Variable], cells: Ints) -> None:
        self.columns, self.cells = tuple(variable.name for variable in variables), cells
        self.name, self._known = ":".join(self.columns), pd.MultiIndex.from_arrays(list(cells.T))
        names = (
            [str(variable.categories[code]) for code in codes]
            for variable, codes in zip(variables, cells.T.tolist(), strict=True)
        )
        self.levels = tuple(map(":".join, zip(*names, strict=True)))

    @classmethod
    def of(cls, columns: Sequence[str], data: TableRows) -> Self:
        for name in columns:
            if (gaps := data[group_key(name)].codes < 0).any():
                raise ValueError(
                    f"The group column {name!r} is missing in {data.describe(gaps)}. Give each "
                    "row its group, which may be a new one, or drop the row."
                )
        cells = _cells(columns, data).unique().sort_values().to_frame().to_numpy()
        return cls([data.columns[group_key(name)].variable for name in columns], cells)

    def codes(self, data: TableRows) -> Ints:
        """Positions in ``levels``, and -1 for a group that is new or missing."""
        return self._known.get_indexer(_cells(self.columns, data))

    def require_several(self, user: str, remedy: str) -> None:
        if len(self.levels) < 2:
            raise ValueError(
                f"{user} needs at least two groups, but {self.name!r} has only the level "
                f"{self.levels[0]!r}. {remedy}"
            )


def _cells(columns: Sequence[str], data: TableRows) -> Any:
    return pd.MultiIndex.from_arrays([data[group_key(n)].codes.astype(np.int64) for n in columns])
