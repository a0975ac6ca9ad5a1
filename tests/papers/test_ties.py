"""Points that are equally near count equally."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import harmonic, llr, llreg, llsr, wkr

GRID = pd.DataFrame(np.indices((8, 8)).reshape(2, -1).T, columns=["a", "b"], dtype=float)
GRID["y"] = GRID.a + 10 * GRID.b
MIDDLES = GRID[(GRID.a < 7) & (GRID.b < 7)] + [0.5, 0.5, 5.5]
WINDOWS = [{"neighbors": 1}, {"neighbors": 2}, {"neighbors": 3}, {"h": 0.3}]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("kernel", ["tricube", "epanechnikov"])
def test_the_middle_of_a_cell_hears_all_four_corners(window, kernel):
    options = {"kernel": kernel, "scaling": "none", **window}
    for fit in (wkr("y ~ a + b", GRID, **options), llr("y ~ a + b", GRID, ridge=0.1, **options)):
        assert_allclose(fit.predict(MIDDLES), MIDDLES.y)
        inner = GRID.a.between(1, 6) & GRID.b.between(1, 6)
        assert_allclose(fit.loo_resid[inner], 0, atol=1e-9)


def test_a_search_scores_each_window_as_its_own_fit_does():
    options = {"kernel": "tricube", "scaling": "none", "criterion": "loocv"}
    tried = wkr("y ~ a + b", GRID, neighbors=[1, 2, 9], **options).search
    alone = [wkr("y ~ a + b", GRID, neighbors=int(k), **options).loocv for k in tried.neighbors]
    assert_allclose(tried.loocv, alone)


@pytest.mark.filterwarnings("ignore::semireg.SemiregWarning")
@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (llsr, {"h": 0.1, "gamma": 1, "kernel": "tricube"}),
        (harmonic, {"h": 0.01, "lam": 0}),
        (llreg, {"h": 0.01, "lam": 1, "neighbors": 4}),
    ],
)
def test_a_row_that_no_label_reaches_averages_its_nearest_labels(method, settings):
    data = pd.concat([GRID, MIDDLES[::2].assign(y=np.nan)], ignore_index=True)
    fit = method("y ~ a + b", data, scaling="none", **settings)
    assert_allclose(fit.predict(MIDDLES), MIDDLES.y)
    inner = GRID.a.between(1, 6) & GRID.b.between(1, 6)
    assert_allclose(fit.loo_resid[inner], 0, atol=1e-9)
