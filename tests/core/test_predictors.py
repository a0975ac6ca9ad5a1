"""The distinct rows of a design and their order, from which saved files rebuild their bases."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from semireg._core.predictors import Indicators, Predictors


@pytest.mark.parametrize(
    "levels", [(2,), (3, 4, 2), (2, 10**9), (10**9, 2), (40,) * 15, (1, 30, 30)]
)
def test_sites_are_ordered_by_radius_and_then_by_column(levels):
    rng, d = np.random.default_rng(0), len(levels)
    x = rng.integers(levels, size=(500, d)) - 1.0
    names = tuple(map(str, range(d)))
    for rows in (x, np.vstack([x, x[::3]])):
        found = Predictors(
            rows, Indicators(np.eye(d), np.arange(d), ("numeric",) * d, names, names)
        )
        keys = list(zip(found.radius(rows), map(tuple, rows), strict=True))
        distinct = sorted(set(keys))
        assert_array_equal(found.sites.first, [keys.index(key) for key in distinct])
        assert_array_equal(found.sites.of_row, [distinct.index(key) for key in keys])
        assert_array_equal(found.sites.counts, [keys.count(key) for key in distinct])
        assert_array_equal(found.some_rows(1000), sorted(range(len(rows)), key=keys.__getitem__))
