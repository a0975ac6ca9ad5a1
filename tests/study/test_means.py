"""estimate_mean by level, with groups, and for shares and counts."""

from dataclasses import asdict
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint
from statsmodels.tools.numdiff import approx_hess

from semireg import SemiregWarning, UnavailableError, llr, llsr


def table(seed=0, rows=240, labels=60):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.choice(list("pq"), rows)})
    df["full"] = 2 * df.x + (df.g == "q") + rng.normal(size=rows)
    return df.assign(y=df.full.iloc[:labels])


@pytest.mark.parametrize("make", [lambda df: llsr("y ~ x", df), lambda df: llr("y ~ x", df, h=1)])
def test_levels_with_no_label_one_label_or_only_labels(make):
    df = table()
    df.loc[100:110, "g"], df.loc[[5, 120, 121], "g"], df.loc[[0, 1], "g"] = "none", "one", "all"
    found = make(df).estimate_mean(by="g")
    assert list(found) == list(asdict(make(df).estimate_mean()))
    assert found.conf_low["none"] < df.full[df.g == "none"].mean() < found.conf_high["none"]
    assert found.std_error["one"] > found.std_error["p"]
    assert found.labels_only.isna().tolist() == [False, True, False, False, False]
    assert "small area" in repr(found.round(2))
    ends = found.loc["all", ["conf_low", "conf_high"]].tolist()
    assert ends == pytest.approx([df.y[:2].mean()] * 2, rel=1e-13)  # equal, but for rounding


def test_groups_get_a_cluster_robust_error():
    df = table().assign(site=np.arange(240) // 6)
    robust = sm.OLS(df.y[:60], np.ones(60)).fit("pinv", "cluster", {"groups": df.site[:60]})
    found = llsr("y ~ linear(x)", df, groups="site").estimate_mean()
    assert found.labels_only_std_error == pytest.approx(robust.bse.iloc[0] * np.sqrt(0.75))
    assert found.conf_high - found.estimate >= stats.t.isf(0.025, 9) * found.std_error


@pytest.mark.filterwarnings("ignore::semireg.SemiregWarning")
@pytest.mark.parametrize(
    ("family", "events"),
    [("gaussian", 1), ("gaussian", 3), *product(["binomial", "poisson"], [0, 1, 3])],
)
def test_a_rare_event_gets_about_wilsons_interval(family, events):
    df = table(rows=3000).assign(y=lambda d: (d.index < events) + 0 * d.y)
    found = llsr("y ~ x", df, family=family).estimate_mean()
    assert 0 <= found.conf_low <= found.estimate < found.conf_high
    assert min(found.std_error, found.labels_only_std_error) > 0
    assert found.estimate == pytest.approx(events / 60, abs=0.02)
    wilson = proportion_confint(60 * found.estimate, 60, method="wilson")
    assert_allclose([found.conf_low, found.conf_high], wilson, atol=0.02)


@pytest.mark.filterwarnings("ignore::semireg.SemiregWarning")
def test_labels_that_are_all_predicted_leave_room_for_a_miss():
    df = table().assign(x=lambda d: np.sign(d.x), y=lambda d: (d.x > 0) + 0 * d.y)
    found = llsr("y ~ x", df).estimate_mean()
    assert 0.06 < found.conf_high - found.conf_low < 0.15


def test_a_dask_table_gives_the_same_means():
    import dask.dataframe as dd

    df = table()
    found = [llsr("y ~ s(x) + g", one).estimate_mean(by="g") for one in (df, dd.from_pandas(df, 3))]
    assert_allclose(*found, 1e-6)
    assert found[1].index.tolist() == ["p", "q"]


def censored(df, limit=0):
    return df.assign(lo=df.y.where(df.y > limit), hi=df.y.clip(lower=limit))


def test_the_mean_of_censored_labels_has_the_moments_of_a_simulated_tobit_posterior():
    df = censored(table(rows=400, labels=400))
    hidden, x = df.lo.isna(), sm.add_constant(df.x).to_numpy()

    def cost(p):
        noise = stats.norm(x @ p[:2], np.exp(p[2]))
        return -np.where(hidden, noise.logcdf(0), noise.logpdf(df.y)).sum()

    best, rng = optimize.minimize(cost, [0, 2, 0]).x, np.random.default_rng(0)
    draws = rng.multivariate_normal(best, np.linalg.inv(approx_hess(best, cost)), 4000)
    mean, sd = draws[:, :2] @ x[hidden].T, np.exp(draws[:, 2:])
    values = mean + sd * stats.norm.ppf(rng.random(mean.shape) * stats.norm.cdf(-mean / sd))
    means = (values.sum(axis=1) + df.lo.sum()) / len(df)
    found = llsr("interval(lo, hi) ~ linear(x)", df).estimate_mean()
    assert found.estimate == pytest.approx(means.mean(), abs=0.1 * means.std())
    assert found.std_error == pytest.approx(means.std(), rel=0.04)


def test_very_narrow_intervals_give_the_means_of_exact_labels():
    responses = "interval(y - 0.001, y + 0.001)", "y"
    fits = [llsr(f"{y} ~ linear(x) + linear(g)", table()) for y in responses]
    assert_allclose(*(fit.estimate_mean(by="g") for fit in fits), 1e-4)


def test_the_mean_of_censored_groups_is_not_biased_by_their_skewed_effects():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        df = pd.DataFrame({"x": rng.normal(size=600), "g": np.arange(600) // 6})
        df["y"] = df.x + rng.normal(size=100)[df.g] + rng.normal(0, 0.5, 600)
        mean = llsr("interval(lo, hi) ~ linear(x)", censored(df), groups="g").estimate_mean()
        errors.append((mean.estimate - df.y.mean()) / mean.std_error)
    assert abs(np.mean(errors)) < 2 / np.sqrt(len(errors))


def test_censored_means_by_level_need_the_column_in_the_formula_and_bounds_on_both_sides():
    df = censored(table().assign(y=lambda d: d.y - 20 * (d.g == "q")))
    found = llsr("interval(lo, hi) ~ x + g", df).estimate_mean(by="g")
    assert found.estimate.isna().tolist() == [False, True]
    with pytest.raises(UnavailableError, match="ignores 'g'"):
        llsr("interval(lo, hi) ~ linear(x)", df).estimate_mean(by="g")


def test_censoring_moves_a_mean_by_no_more_than_the_error_that_it_adds():
    df = censored(table(rows=1000, labels=200))
    exact, found = (llsr(f"{y} ~ linear(x)", df).estimate_mean() for y in ("y", "interval(lo, hi)"))
    assert (found.estimate - exact.estimate) ** 2 < 4 * (found.std_error**2 - exact.std_error**2)
    assert found.std_error < found.labels_only_std_error


def test_intervals_are_refused_without_a_likelihood_that_determines_them():
    with pytest.raises(UnavailableError, match="exact labels"):
        llsr("interval(y, y + 1) ~ x", table(), h=1).estimate_mean()
    with pytest.warns(SemiregWarning, match="too wide"):
        fit = llsr("interval(y - 50, y + 50) ~ linear(x)", table())
    with pytest.raises(UnavailableError, match="too wide"):
        fit.estimate_mean()


def test_censored_labels_that_are_skewed_are_refused_and_their_logs_are_not():
    df = table(rows=1000, labels=100).assign(y=lambda d: np.exp(d.y / 2))
    df = censored(df, df.y.median())
    with pytest.raises(UnavailableError, match="too skewed for normal errors"):
        llsr("interval(lo, hi) ~ linear(x)", df).estimate_mean()
    logs = llsr("interval(log(lo), log(hi)) ~ linear(x)", df).estimate_mean()
    assert logs.conf_low < df.full.mean() / 2 < logs.conf_high


@pytest.mark.parametrize("value", [0.0, 7.5])
def test_amounts_that_are_all_equal_give_no_interval(value):
    found = llsr("y ~ linear(x)", table().assign(y=lambda d: value + 0 * d.y)).estimate_mean()
    assert found.estimate == pytest.approx(value)
    assert np.isnan([found.std_error, found.conf_low, found.conf_high]).all()
    assert "all equal" in repr(found)
