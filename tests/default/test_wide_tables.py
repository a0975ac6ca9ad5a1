"""Many columns of one kind count as one term, whether the formula says so or not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llsr, load
from semireg._gam.bases.diffusion import build_diffusion


@pytest.fixture(scope="module")
def proxy_and_noise():
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(0, 0.05, (200, 160))).add_prefix("e")
    proxy = rng.normal(size=200)
    return df.assign(proxy=proxy, y=pd.Series(proxy + rng.normal(0, 0.5, 200))[:30])


def test_a_wide_formula_is_the_block_that_it_could_have_named(proxy_and_noise, tmp_path):
    df = proxy_and_noise
    named = llsr('y ~ block("e*") + proxy', df)
    assert_allclose(llsr("y ~ .", df).fittedvalues, named.fittedvalues, atol=1e-5)
    assert np.std(named.fittedvalues - df.proxy) < 0.3
    named.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").predict(df), named.fittedvalues)


def test_a_column_in_another_unit_stays_apart_from_columns_without_numbers(proxy_and_noise):
    letters = str.maketrans("0123456789", "klmnopqrst")
    df = proxy_and_noise.rename(columns=lambda name: name.translate(letters))
    assert np.std(llsr("y ~ .", df).fittedvalues - df.proxy) < 0.3


def test_the_diffusion_functions_are_alike_within_a_cluster():
    rng = np.random.default_rng(0)
    cluster = np.arange(400) % 4
    points = 3 * np.eye(10)[cluster] + rng.normal(0, 0.5, (400, 10))
    columns = build_diffusion(points[:300]).columns(points[300:])
    is_same = cluster[300:, None] == cluster[300:]
    assert_allclose(columns @ columns.T, np.where(is_same, 1, -1 / 3), atol=0.1)
