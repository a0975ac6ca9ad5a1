"""evaluate: the protocol against literal refits, OPT, and that hidden labels reach no fit."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from semireg import Evaluation, SizeLimitError, datasets, evaluate, llr, wkr
from semireg._comparison import runs
from semireg._utils import memory

OZONE = "ozone ~ temp + wind"
WIDTHS = [0.2, 0.5, 1, 3]
QUICK = {"wkr": (wkr, {"h": WIDTHS}), "llr": (llr, {"h": WIDTHS})}


@pytest.fixture(scope="module")
def air():
    return datasets.load_airquality()


@pytest.fixture(scope="module")
def curve(air):
    return evaluate(OZONE, air, n_labeled=[60, 12], repeats=4, methods=QUICK)


def test_errors_and_opt_match_literal_refits(air):
    df = air.assign(w=1.0 + np.arange(len(air)) % 4).set_axis(air.index * 2 + 7)
    found = evaluate(OZONE, df, n_labeled=20, repeats=3, methods=QUICK, weights="w")
    assert isinstance(found, Evaluation)
    for row in found.scores.itertuples():
        predicted = found.predictions(repeat=row.repeat)[row.name]
        scored = df.loc[predicted.index]
        shown = df.assign(ozone=df["ozone"].mask(df.index.isin(scored.index)))
        assert (shown["ozone"].count(), scored["ozone"].count()) == (20, 96)
        fits = [QUICK[row.name][0](OZONE, shown, h=h, weights="w") for h in [WIDTHS, *WIDTHS]]
        squares = [(fit.fittedvalues[scored.index] - scored["ozone"]) ** 2 for fit in fits]
        errors = np.average(squares, axis=1, weights=scored["w"]) ** 0.5
        np.testing.assert_allclose(predicted, fits[0].fittedvalues[scored.index])
        assert (row.rmse, row.opt) == pytest.approx((errors[0], errors[1:].min()))
    assert (found.scores["opt"] < 0.99 * found.scores["rmse"]).any()


def test_the_table_summarises_the_repeats(curve):
    table = curve.to_frame()
    for count in (12, 60):
        errors = curve.scores.query("n_labeled == @count").pivot(
            index="repeat", columns="name", values="rmse"
        )
        best, second = errors.mean().sort_values().index
        assert table.loc[count].index.tolist() == [best, second]
        row, gaps = table.loc[count, second], errors[second] - errors[best]
        expected = [errors[second].mean(), errors[second].std(), gaps.mean()]
        assert row[["rmse", "rmse_sd", "difference"]].tolist() == pytest.approx(expected)
        assert row["difference_se"] > gaps.sem()
    assert table.loc[60, "rmse"].max() < table.loc[12, "rmse"].min()


def test_many_repeats_do_not_make_equal_methods_differ():
    """Two columns play the same part, and each method looks at one of them."""
    methods = {name: (wkr, {"h": 0.7, "scaling": {name: 1e9}}) for name in "ab"}
    rows = []
    for seed in range(30):
        a, b, noise = np.random.default_rng(seed).normal(size=(3, 80))
        df = pd.DataFrame({"a": a, "b": b, "y": a + b + noise})
        found = evaluate("y ~ a + b", df, n_labeled=25, repeats=12, methods=methods, opt=False)
        rows.append(found.to_frame().iloc[1])
    second = pd.DataFrame(rows)
    assert (second["verdict"] == "worse").sum() <= 4
    true_se = np.sqrt(np.mean(second["difference"] ** 2))
    assert second["difference_se"].mean() == pytest.approx(true_se, rel=0.3)


def test_splits_are_nested_and_follow_only_the_seed(air, curve):
    hidden = {key: set(curve.predictions(*key).index) for key in [(12, 0), (60, 0), (60, 1)]}
    assert hidden[60, 0] < hidden[12, 0]
    assert hidden[60, 0] != hidden[60, 1]
    for seed in (0, 1):
        other = evaluate("ozone ~ day", air, n_labeled=60, repeats=1, methods=QUICK, seed=seed)
        assert (set(other.predictions().index) == hidden[60, 0]) == (seed == 0)


@pytest.mark.parametrize(
    ("formula", "methods"),
    [
        ("ozone ~ temp", ["llsr", "wkr", "llr", "llreg", "harmonic", "lwr", "interval_lwr"]),
        ("standardize(ozone) ~ temp + wind", QUICK),
        ("center(log(ozone) - wind) ~ . - solar_r", QUICK),
        ("interval(ozone - 5, ozone + 5) ~ temp", [("llsr", {"h": WIDTHS}), "interval_lwr"]),
    ],
)
def test_hidden_values_change_no_prediction(air, formula, methods):
    df = air[:70].copy()
    arguments = {"n_labeled": 12, "repeats": 1, "methods": methods}
    first = evaluate(formula, df, **arguments)
    pd.testing.assert_frame_equal(df, air[:70])
    hidden = first.predictions().index
    df.loc[hidden, "ozone"] = np.random.default_rng(0).uniform(1e8, 1e9, len(hidden))
    second = evaluate(formula, df, **arguments)
    assert first.predictions().shape[1] == len(methods)
    pd.testing.assert_frame_equal(first.predictions(), second.predictions(), check_exact=True)
    assert (second.scores["rmse"] > 2 * first.scores["rmse"]).all()
    assert (first.scores["opt"] <= first.scores["rmse"]).all()


def test_a_learned_response_is_scored_on_the_kept_labels_scale(air):
    arguments = {"n_labeled": 20, "repeats": 1, "methods": QUICK}
    raw = evaluate(OZONE, air, **arguments)
    scaled = evaluate("standardize(ozone, ddof=1) ~ temp + wind", air, **arguments)
    kept = air["ozone"].drop(raw.predictions().index)
    np.testing.assert_allclose(scaled.scores["rmse"] * kept.std(), raw.scores["rmse"])
    assert "learned from the kept labels" in str(scaled)


def test_opt_can_be_skipped_or_found_on_a_sample(air, curve, monkeypatch):
    arguments = {"n_labeled": [12, 60], "repeats": 4, "methods": QUICK}
    plain = evaluate(OZONE, air, opt=False, **arguments)
    assert plain.scores["opt"].isna().all()
    assert plain.scores["rmse"].equals(curve.scores["rmse"])
    assert "OPT" not in str(plain)
    monkeypatch.setattr(runs, "OPT_ROWS", 3)
    rough = evaluate(OZONE, air, **arguments)
    excess = rough.scores["opt"] - curve.scores["opt"]
    assert excess.min() > -1e-9
    assert excess.max() > 0.01
    assert "OPT is approximate" in str(rough)


def test_a_failure_is_a_row_at_its_own_count(air):
    methods = {"fixed": (wkr, {"h": 1}), "_searched $": QUICK["wkr"]}
    found = evaluate(OZONE, air, n_labeled=[2, 20], repeats=2, methods=methods)
    table = found.to_frame()
    assert table.index[table["verdict"] == "failed"].tolist() == [(2, "_searched $")]
    assert "failed: Too few labels" in str(found)
    assert list(found.predictions(2)) == ["fixed"]
    legend = found.plot(Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["fixed", r"_searched \$"]


def test_exact_methods_refuse_intervals(air):
    found = evaluate("interval(ozone, ozone + 1) ~ temp", air, n_labeled=9, methods=QUICK)
    assert found.to_frame()["failure"].str.contains("needs exact labels").all()


def test_one_repeat_gives_no_verdict(air):
    found = evaluate(OZONE, air, n_labeled=20, repeats=1, methods=QUICK)
    assert found.to_frame()["verdict"].tolist() == ["best", "unknown"]


def test_processes_own_functions_and_dask_change_nothing(air, curve):
    def same(values):
        return values + 0

    table = pytest.importorskip("dask.dataframe").from_pandas(air, npartitions=2)
    arguments = {"n_labeled": [12, 60], "repeats": 4, "methods": QUICK, "n_jobs": 2}
    found = evaluate("center(same(ozone)) ~ same(temp) + wind", table, **arguments)
    np.testing.assert_allclose(found.scores[["rmse", "opt"]], curve.scores[["rmse", "opt"]])


def test_layouts(curve):
    assert max(map(len, str(curve).splitlines())) <= 78
    mean, sd = curve.to_frame().loc[60].iloc[0][["rmse", "rmse_sd"]]
    assert f"{mean:.1f} ± {sd:#.2g}" in curve.as_text()
    assert f"{mean:.1f} ± {sd:#.2g}" in curve.as_html()
    assert rf"{mean:.1f} $\pm$ {sd:#.2g}" in curve.as_latex()


def test_plots_show_the_means(air, curve):
    ax = curve.plot(Figure().subplots())
    for line, name in zip(ax.lines, QUICK, strict=True):
        np.testing.assert_allclose(line.get_ydata(), curve.to_frame().xs(name, level=1)["rmse"])
    assert ax.get_ylabel() == "RMSE of hidden ozone (ppb)"
    single = evaluate(OZONE, air, n_labeled=20, repeats=3, methods=QUICK)
    *_, means, opt = single.plot(Figure().subplots()).lines
    np.testing.assert_allclose(means.get_xdata(), single.to_frame()["rmse"])
    np.testing.assert_allclose(opt.get_xdata(), single.to_frame()["opt"])


def test_too_many_predictions_are_refused(air, monkeypatch):
    monkeypatch.setattr(memory, "LIMIT_BYTES", 2**26)
    with pytest.raises(SizeLimitError, match="fewer `repeats`"):
        evaluate(OZONE, air, n_labeled=20, repeats=10**6)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"n_labeled": 116}, ValueError, "`n_labeled` must leave some.*116"),
        ({"n_labeled": 2}, ValueError, "`n_labeled` must be 3 or more"),
        ({"n_labeled": 0.5}, ValueError, "`n_labeled` must be a whole number"),
        ({"n_labeled": []}, ValueError, "`n_labeled` must be a count"),
        ({"n_labeled": None}, TypeError, "`n_labeled`"),
        ({"repeats": 0}, ValueError, "`repeats`"),
        ({"opt": "no"}, TypeError, "`opt`"),
    ],
)
def test_bad_arguments(air, arguments, error, message):
    with pytest.raises(error, match=message):
        evaluate(OZONE, air, **{"n_labeled": 20, "methods": QUICK} | arguments)


def test_predictions_need_an_evaluated_count_and_repeat(curve):
    with pytest.raises(ValueError, match=r"`n_labeled` must be one of \[12, 60\]"):
        curve.predictions()
    with pytest.raises(ValueError, match="`repeat` must be from 0 to 3"):
        curve.predictions(12, 4)
