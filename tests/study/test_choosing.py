"""Choosing rows, the balance of the labels, the forecast, and the flag for extrapolation."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

from semireg import UnavailableError, datasets, llr, llsr, suggest_labels
from semireg._study import choosing
from semireg._study.balance import imbalance_note


def table(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.lognormal(size=rows)})
    df["g"], df["site"] = rng.choice(list("pqr"), rows, p=[0.8, 0.17, 0.03]), np.arange(rows) // 5
    return df.assign(full=2 * df.a + rng.normal(size=rows))


def test_the_pivotal_method_keeps_each_probability_and_the_size():
    rng = np.random.default_rng(0)
    points = rng.integers(0, 3, (10, 2)).astype(float)  # with ties
    chances = choosing.proportional(np.r_[1:10, 60.0], 4)
    assert_allclose(chances, np.r_[np.arange(1, 10) / 15, 1])
    samples = np.array([choosing.local_pivotal(points, chances, rng) for _ in range(1500)])
    assert samples.shape == (1500, 4)
    assert_allclose(np.bincount(samples.ravel()) / 1500, chances, atol=0.04)


def test_each_choice_removes_the_most_variance_given_those_before():
    whole = choosing.prior_covariance(np.random.default_rng(0).normal(size=(25, 3)))

    def left(known):
        gram = whole[np.ix_(known, known)] + np.eye(len(known))
        return np.trace((whole - whole[:, known] @ np.linalg.solve(gram, whole[known]))[2:, 2:])

    chosen, gains = choosing.reduce_variance(whole, np.ones(2), np.zeros(23, int), np.array([4]))
    known = [0, 1]
    for row, gain in zip(chosen + 2, gains, strict=True):
        assert row == min(set(range(25)) - set(known), key=lambda new: left([*known, new]))
        assert gain == pytest.approx((left(known) - left([*known, row])) / left([0, 1]))
        known.append(row)


def test_the_response_may_be_absent_empty_or_partly_known():
    df = table()[["a", "b", "g"]].rename(index="r{}".format)
    rows = suggest_labels("~ a + b + g", df, 12)
    pd.testing.assert_frame_equal(rows.drop(columns=".gain"), df.loc[rows.index])
    assert set(rows.g) == set("pqr")
    for formula, data in ("y ~ .", df), ("log(y) ~ .", df.assign(y=np.nan)), ("~ .", df[::-1]):
        assert suggest_labels(formula, data, 12).index.equals(rows.index)
    begun = df.assign(y=pd.Series(1.0, rows.index[:5]))
    assert suggest_labels("y ~ .", begun, 3).index.equals(rows.index[5:8])


def test_a_sample_for_estimation_is_spread_and_follows_its_seed():
    df = table()
    samples = [suggest_labels("~ a + g", df, 30, goal="estimate", seed=seed) for seed in range(20)]
    assert_allclose(pd.concat(samples)[".probability"], 0.1)
    assert np.std([rows.a.mean() for rows in samples]) < 0.5 * df.a.std() / np.sqrt(30)
    assert suggest_labels("~ a + g", df, 30, goal="estimate").equals(samples[0])


@pytest.mark.parametrize(("goal", "least"), [("predict", 1), ("estimate", 2)])
def test_strata_share_the_labels_and_groups_come_whole(goal, least):
    df = table()
    rows = suggest_labels("~ a", df, 20, goal=goal, strata="g")
    assert_allclose(rows.g.value_counts(), df.g.value_counts() / 15, atol=1.5)
    assert (len(rows), rows.g.value_counts()["r"]) == (20, least)
    if goal == "estimate":
        assert_allclose((1 / rows[".probability"]).groupby(rows.g).sum(), df.groupby("g").size())
    sites = suggest_labels("~ a + b", df, 7, goal=goal, groups="site")
    assert sites.site.value_counts().tolist() == [5] * 7


def test_a_later_round_favours_the_noisy_rows_and_its_weights_are_unbiased():
    df = table(rows=600)
    fit = llsr("y ~ linear(a)", df.assign(y=(df.a + (df.full - 2 * df.a) * np.exp(df.a))[:150]))
    rows = pd.concat(fit.suggest_labels(60, goal="estimate", seed=seed) for seed in range(10))
    assert rows.index.min() >= 150
    assert rows.a.mean() > df.a[150:].mean() + 0.15
    assert (rows.a / rows[".probability"]).sum() / 4500 == pytest.approx(
        df.a[150:].mean(), abs=0.04
    )


def test_a_long_table_and_a_dask_table_give_rows_that_stand_for_all(monkeypatch):
    import dask.dataframe as dd

    monkeypatch.setattr("semireg._study.table.MOST_ROWS", 20_000)
    df = table(rows=60_000).assign(y=lambda d: d.full[:30])
    df.loc[[100, 200, 50_000], "g"] = "rare"
    lazy = dd.from_pandas(df, 3)
    for data in (df, lazy):
        rows = suggest_labels("y ~ a", data, 40, goal="estimate", strata="g")
        assert list(rows) == [*df, ".probability"]
        assert_allclose(
            (1 / rows[".probability"]).groupby(rows.g).sum(), df[30:].groupby("g").size(), 0.1
        )
    sites = llsr("y ~ linear(a)", lazy).suggest_labels(6, goal="estimate", groups="site")
    assert sites.site.value_counts().tolist() == [5] * 6
    assert (1 / sites[".probability"]).sum() == pytest.approx(60_000, rel=0.1)


def test_a_wide_table_gets_a_row_from_each_stretch_of_its_curve():
    video = datasets.load_video_frames()
    for goal in ("predict", "estimate"):
        assert suggest_labels("~ . - frame", video, 12, goal=goal).frame.floordiv(55).nunique() == 4


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("a + b", {}, "A formula has a ~"),
        ("~ a + c", {}, "no column 'c'"),
        ("~ a", {"k": 301}, "only 300 unlabeled rows"),
        ("full ~ a", {}, "only 0 unlabeled rows"),
        ("~ a", {"k": 61, "groups": "site"}, "only 60 groups"),
        ("~ a", {"goal": "mean"}, "`goal` must be one of"),
        ("~ a", {"k": 5, "goal": "estimate", "strata": "g"}, "two in each level of 'g', or 6"),
        ("~ a", {"strata": "g", "groups": "site"}, "span several levels"),
        ("~ a", {"strata": "gap"}, "'gap' is missing in row 0"),
    ],
)
def test_a_bad_request_is_refused(formula, arguments, message):
    with pytest.raises(ValueError, match=message):
        suggest_labels(formula, table().assign(gap=lambda d: d.g[1:]), **arguments)


def test_a_row_that_lacks_a_predictor_can_be_drawn_to_estimate_but_not_to_predict():
    df = table().assign(a=lambda d: d.a[30:])
    rows = suggest_labels("~ a + b", df, 90, goal="estimate")
    assert_allclose(rows[".probability"], 0.3)
    assert rows.a.hasnans
    assert suggest_labels("~ a + b", df, 90).a.notna().all()


def test_a_repeated_index_is_refused():
    with pytest.raises(ValueError, match="index of data repeats.*reset_index"):
        suggest_labels("~ a", pd.concat([table(), table(1)]), 30, goal="estimate")


@pytest.mark.parametrize("column", ["y", ".probability"])
def test_a_formula_without_a_response_does_not_offer_its_rows_again(column):
    df = table()[["a", "b"]]
    for _ in range(3):
        rows = suggest_labels("~ a", df, 40, goal="estimate")
        df.loc[rows.index, column] = rows[".probability"]
    assert df[column].count() == 120


def test_systematic_sampling_keeps_each_probability_and_the_size():
    rng = np.random.default_rng(0)
    chances = choosing.proportional(np.r_[1:10, 60.0], 4)
    samples = np.array([np.sort(choosing.systematic(chances, rng)) for _ in range(1500)])
    assert np.diff(samples).all()
    assert_allclose(np.bincount(samples.ravel()) / 1500, chances, atol=0.04)


def test_the_balance_compares_each_term_and_the_note_names_the_worst():
    df = table().assign(y=lambda d: d.full.where((d.g == "q") | (d.index < 20)))
    fit, own = llsr("y ~ linear(a + log(b) + g)", df), df.dropna()
    found = fit.balance()
    assert list(found.index) == ["a", "b", "g[p]", "g[q]", "g[r]"]
    expected = [own.b.mean(), df.b.mean(), (own.b.mean() - df.b.mean()) / df.b.std(ddof=0)]
    assert_allclose(found.loc["b"].iloc[:3], expected)
    assert (found.p_value < 0.01).tolist() == [False, False, True, True, False]
    assert "g[q] averages" in " ".join(fit.summary().notes)
    marks = {line.get_gid(): len(line.get_xdata()) for line in fit.plot_balance().lines}
    pyplot.close("all")
    assert (marks["within chance"], marks["mean or spread clearly differs"]) == (3, 2)


def test_labels_at_both_ends_are_told_by_their_spread():
    fit = llsr("y ~ linear(a)", table().assign(y=lambda d: d.full.where(d.a.abs() > 1.5)))
    assert "times the SD" in imbalance_note(fit._model)


def test_random_rows_and_random_groups_are_seldom_remarked():
    notes = []
    for seed in range(30):
        df = table(seed).assign(
            a=lambda d: d.a.groupby(d.site).transform("mean"), y=lambda d: d.full[:50]
        )
        fits = llr("y ~ a + b", df, h=1, groups="site"), llr("y ~ b + g + full", df, h=1)
        notes += [imbalance_note(fit._model) for fit in fits]
    assert sum(note is not None for note in notes) <= 2


def test_the_forecast_of_a_line_follows_the_theory():
    df = table(rows=5000).drop(columns="site")
    fit = llsr("y ~ linear(a + b)", df.assign(y=df.full[:100]))
    found, mean = fit.forecast([100, 400, 5000]), fit.estimate_mean()
    assert_allclose(found.iloc[0], [100, fit.loocv**0.5, mean.conf_high - mean.estimate], 0.02)
    sd = fit.scale**0.5
    assert_allclose(found.iloc[1], [400, sd, 1.966 * sd * np.sqrt(1 / 400 - 1 / 5000)], 0.02)
    assert found.mean_half_width[2] == 0
    assert fit.forecast().labels.tolist() == [100, 200, 400, 800]
    curve = fit.plot_forecast(400).axes[1].lines[0].get_xydata()
    pyplot.close("all")
    assert_allclose(curve[[0, -1]], found[["labels", "mean_half_width"]][:2])
    with pytest.raises(ValueError, match="totals from the 100"):
        fit.forecast([50])
    with pytest.raises(UnavailableError, match="All 5,000 rows are labeled"):
        llsr("full ~ linear(a)", df).forecast()


@pytest.mark.parametrize("derivative", [0, 2])
def test_a_spectrum_with_a_spike_is_flagged_and_a_clean_one_seldom(derivative):
    meat = (
        datasets.load_tecator().drop_duplicates().sample(frac=1, random_state=0, ignore_index=True)
    )
    raw = meat.filter(like="absorbance").copy()
    clean, spiked = (
        pd.DataFrame(np.diff(x, derivative)).add_prefix("x")
        for x in (raw, raw.assign(absorbance_050=raw.absorbance_050 + 0.01))
    )
    fit = llr("y ~ .", clean[:80].assign(y=meat.fat[:60]), h=20)
    assert fit.get_prediction(clean[80:]).extrapolated.mean() < 0.12
    assert fit.get_prediction(spiked[80:]).extrapolated.all()


def test_a_later_turn_of_a_cycle_is_not_extrapolated():
    df = pd.DataFrame({"h": np.arange(0, 24, 0.5)}).assign(y=lambda d: np.sin(d.h * np.pi / 12))
    fit = llsr("y ~ s(h, period=24)", df)
    assert not fit.get_prediction({"h": [23.9, 30, -100]}).extrapolated.any()
