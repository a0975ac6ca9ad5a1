"""A few predictions kept with a saved fit, so that loading can tell whether it has that fit."""

import numpy as np

from semireg._core.fit import Fit
from semireg._utils.types import Floats

ROWS = 16  # files hold only the values, so the choice of the points must not change
TOLERANCE = 1e-5  # in SDs of the response; far above what another BLAS changes


def witness(fit: Fit) -> Floats:
    """The fit at some rows, and between them, where a graph follows its rule for new points."""
    x = fit.sample.x
    rows = x[np.linspace(0, len(x) - 1, min(ROWS, len(x))).astype(int)]
    between = rows + np.diff(rows, axis=0, append=rows[:1]) / np.e  # no tie, as halfway is
    return fit.predict(np.vstack([rows, between]))
