"""unlabeled_gain, estimate_mean and suggest_labels."""

import numpy as np
import pandas as pd
import pytest

from semireg import UnavailableError, datasets, llr, llsr


def line(seed=0, rows=200, labels=40):
    x, noise = np.random.default_rng(seed).normal(size=(2, rows))
    df = pd.DataFrame({"x": x, "full": 3 * x + x**2 + noise})
    return df.assign(y=df.full.iloc[:labels])


def test_the_gain_is_that_of_real_refits_on_the_same_folds():
    df, settings = datasets.make_spiral(600, 20), {"neighbors": 12, "gamma": 1, "ridge": 0.04}
    fit = llsr("y ~ x1 + x2", df, scaling="none", **settings)
    gain, folds, misses = fit.unlabeled_gain(), fit.cross_validate(), []
    for _, held in df.dropna().groupby(folds.fold):
        misses += [*(held.y - fit.update(data=df.dropna().drop(held.index)).predict(held))]
    assert gain.rmse_with == pytest.approx(folds.rmse)
    assert gain.rmse_without == pytest.approx(np.sqrt(np.mean(np.square(misses))))
    assert gain.change == pytest.approx(gain.rmse_with - gain.rmse_without)
    assert gain.conf_low < gain.change < gain.conf_high < 0
    assert "helped" in repr(gain)
    assert "\n" not in gain.verdict


def test_a_fit_that_ignores_unlabeled_rows_gains_nothing():
    gain = llr("y ~ x", line(), h=0.5, scaling="none").unlabeled_gain()
    assert gain.change == 0
    assert "no clear difference" in gain.verdict
    with pytest.raises(UnavailableError, match="All 40 rows are labeled"):
        llr("y ~ x", line().dropna(), h=1).unlabeled_gain()


def test_the_mean_covers_even_from_a_wrong_model():
    covered = []
    for seed in range(50):
        df = line(seed)
        found = llr("y ~ x", df, h=100).estimate_mean(alpha=0.2)
        covered.append(found.conf_low < df.full.mean() < found.conf_high)
    assert np.mean(covered) == pytest.approx(0.8, abs=0.12)


def test_the_mean_of_a_fully_labeled_table_is_known():
    df = line().dropna()
    found = llr("y ~ x", df, h=1).estimate_mean()
    assert found.conf_low == found.conf_high == pytest.approx(df.y.mean())


def clusters():
    rng = np.random.default_rng(0)
    x = np.r_[rng.uniform(0, 4, 60), rng.uniform(8, 9, 40), rng.uniform(14, 15, 30), np.nan]
    y = np.where(np.arange(131) < 30, np.sin(2 * x) + rng.normal(0, 0.1, 131), np.nan)
    return pd.DataFrame({"x": x, "y": y}, [f"s{i}" for i in range(131)])


def test_a_batch_goes_to_each_unlabeled_cluster_on_the_callers_index():
    df = clusters()
    fit = llr("y ~ x", df, h=0.1)
    rows = fit.suggest_labels(2)
    assert sorted(rows.x // 4) == [2, 3]
    pd.testing.assert_frame_equal(rows.drop(columns=".gain"), df.loc[rows.index])
    assert 0 < rows[".gain"].sum() < 1
    assert fit.update(data=df.iloc[::-1]).suggest_labels(2).index.equals(rows.index)
    assert sorted(fit.suggest_labels(100).index) == sorted(df.index[30:130])
    for k in (0, 101):
        with pytest.raises(ValueError, match="`k`"):
            fit.suggest_labels(k)
