"""From the rows that a fit kept to the rows that the user gave."""

from typing import Any

import numpy as np


def spread_rows(values: Any, kept: Any, fill: Any = np.nan) -> Any:
    """A new array with ``values`` in the kept rows and ``fill`` in the others."""
    spread = np.full((len(kept), *values.shape[1:]), fill, dtype=values.dtype)
    spread[kept] = values
    return spread
