"""A file grows with the table, and holds nothing as large as a model's covariance."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from semireg import llsr, load


@pytest.mark.parametrize(
    ("columns", "classes", "megabytes"), [(8, 0, 0.6), (8, 10, 1), (200, 0, 2)]
)
def test_a_file_holds_little_beside_its_table(columns, classes, megabytes, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, columns))).add_prefix("x")
    y = np.sin(2 * table.x0) + table.x1 * table.x2 + 0.2 * rng.normal(size=len(table))
    if classes:
        y = pd.qcut(y, classes, labels=[f"class {k}" for k in range(classes)])
    table["y"] = y.where(table.index < 100)
    fit = llsr("y ~ .", table, family="multinomial" if classes else "gaussian")
    fit.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 8 * table.size + 1e6 * megabytes
    before, after = (f.get_prediction(table.tail()) for f in (fit, load(tmp_path / "fit")))
    assert_frame_equal(after.summary_frame(), before.summary_frame(), check_exact=True)
