"""A Dask table's fitted values are on the right rows, or there is an error."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llr


def test_values_are_not_joined_to_a_persisted_copy_by_an_index_that_repeats(tmp_path):
    x = np.random.default_rng(0).random(400)
    rows = pd.DataFrame({"x": x, "y": np.where(np.arange(400) % 5, np.nan, x)})
    for number in range(4):
        rows[100 * number :][:100].to_csv(tmp_path / f"{number}.csv", index=False)
    table = dd.read_csv(tmp_path / "*.csv")
    fit, copy = llr("y ~ x", table, h=1), table.persist()
    persisted = fit.fittedvalues.persist(), *dask.persist(fit.fittedvalues)
    for values in (fit.fittedvalues, 2 * fit.fittedvalues.abs(), *persisted):
        with pytest.raises(ValueError, match=r"fit\.augment\(table\)"):
            copy.assign(fitted=values).compute()
    for joined in (fit.augment(copy), fit.augment(), copy.assign(**{".fitted": fit.predict(copy)})):
        assert_allclose(joined.compute()[".fitted"], fit.predict(rows))
