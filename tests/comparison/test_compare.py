"""compare: shared folds, paired differences, failures as rows, and its three layouts."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import semireg
from semireg import Comparison, UnavailableError, compare, datasets, llr, llsr, wkr
from semireg._utils import memory

OZONE = "ozone ~ temp + wind"
QUICK = {"wkr": ("wkr", {"h": [0.2, 0.5, 2]}), "llr": ("llr", {"h": [0.5, 2]})}
DEFAULT = {"Default", "LLSR (paper)", "WKR", "LLR", "LL-Reg", "Interval LWR"}
AWKWARD = r"_a $x$ <b> & 50% \z"


@pytest.fixture(scope="module")
def air():
    return datasets.load_airquality()


@pytest.fixture(scope="module")
def quick(air):
    return compare(OZONE, air, methods=QUICK)


def numbers(comparison):
    return comparison.to_frame().drop(columns="seconds")


def test_the_default_methods_on_airquality(air):
    before = air.copy()
    found = compare(OZONE, air, folds=2)
    table = found.to_frame()
    assert isinstance(found, Comparison)
    assert set(table.index) == set(found.fits) == DEFAULT
    assert table["rmse"].is_monotonic_increasing
    assert table.index[0] == found.best
    assert (table["rmse"] < 0.85 * air["ozone"].std()).all()
    assert table["edf"].isna().to_dict() == {name: name == "Interval LWR" for name in table.index}
    for name, fit in found.fits.items():
        assert table.loc[name, "loocv_rmse"] ** 2 == pytest.approx(fit.loocv)
    assert max(map(len, str(found).splitlines())) <= 78
    pd.testing.assert_frame_equal(air, before)


def test_auto_mpg_with_100_labels():
    cars = datasets.hide_labels(datasets.load_auto_mpg(), "mpg", 100)
    methods = {
        "LLSR (paper)": (llsr, {"h": [1, 10], "gamma": 0.1}),
        "LL-Reg": ("llreg", {"lam": 0.1}),
    }
    methods |= {"WKR": "wkr", "LLR": "llr", "Interval LWR": "interval_lwr"}
    found = compare("mpg ~ . - car_name", cars, methods=methods, search="grid", folds=3)
    assert set(found.fits) == DEFAULT - {"Default"}
    assert found.to_frame()["rmse"].between(2, 5).all()
    assert "lam=0.1, neighbors=10" in found.to_frame().loc["LL-Reg", "settings"]
    assert found.predicted.index.equals(cars.index[cars["mpg"].notna()])


def test_each_fold_is_a_real_refit_with_its_own_search(air, quick):
    chosen = set()
    for _, rows in quick.fold.groupby(quick.fold):
        hidden = air.assign(ozone=air["ozone"].mask(air.index.isin(rows.index)))
        for name, (estimator, arguments) in QUICK.items():
            fit = getattr(semireg, estimator)(OZONE, hidden, **arguments)
            expected = fit.fittedvalues[rows.index]
            np.testing.assert_allclose(quick.predicted.loc[rows.index, name], expected)
            chosen.add((name, fit.settings["h"]))
    assert len(chosen) > len(QUICK)


def test_weighted_errors_match_cross_validate_and_the_se_matches_a_bootstrap(air):
    df = air.assign(w=1.0 + np.arange(len(air)) % 3)
    found = compare(OZONE, df, methods=[(llr, {"h": 0.7}), (wkr, {"h": 3})], weights="w", seed=4)
    table = found.to_frame()
    own = llr(OZONE, df, h=0.7, weights="w", seed=4).cross_validate()
    assert table.loc["LLR (h=0.7)", "rmse"] == pytest.approx(own.rmse)
    labeled = df.loc[found.fold.index]
    squares, w = found.predicted.sub(labeled["ozone"], axis=0).to_numpy() ** 2, labeled["w"].values
    draws = np.random.default_rng(0).multinomial(len(w), np.full(len(w), 1 / len(w)), 4000) * w
    gaps = np.diff(np.sqrt(draws @ squares / draws.sum(axis=1, keepdims=True)))
    assert table["difference"].iloc[1] == pytest.approx(table["rmse"].diff().iloc[1])
    assert table["difference_se"].iloc[1] == pytest.approx(1.5**0.5 * gaps.std(), rel=0.1)
    assert table["verdict"].tolist() == ["best", "worse"]


def test_equally_good_fits_are_mostly_a_tie():
    rng, ties = np.random.default_rng(0), 0
    for _ in range(60):
        df = pd.DataFrame(rng.uniform(-2, 2, (60, 2)), columns=["a", "b"])
        df["y"] = np.sin(df["a"]) + np.sin(df["b"]) + rng.normal(0, 0.3, 60)
        fits = {term: wkr(f"y ~ {term}", df, h=0.4) for term in "ab"}
        ties += compare(fits, folds=5).to_frame()["verdict"].iloc[1] == "tie"
    assert ties >= 52


def test_exact_fits_tie():
    df = pd.DataFrame({"x": np.arange(20.0), "y": 2 + np.arange(20.0) / 3})
    found = compare("y ~ x", df, methods=[(llr, {"h": h}) for h in (1, 2, 4)])
    assert found.to_frame()["verdict"].tolist() == ["best", "tie", "tie"]


def test_every_way_to_name_a_method(air):
    methods = {"a": ("llr", {"h": 1}), "b": partial(llr, h=1), "c": (llr, {"h": 1, "seed": 0})}
    assert compare(OZONE, air, methods=methods).to_frame()["rmse"].nunique() == 1
    own = ("wkr", {"h": 5, "scaling": "standardize"})
    found = compare(OZONE, air, methods={"own": own, "shared": (wkr, {"h": 5})}, scaling="none")
    scalings = {name: fit.settings["scaling"] for name, fit in found.fits.items()}
    assert scalings == {"own": "standardize", "shared": "none"}
    assert found.fits["own"].update(h=2).settings["h"] == 2


def test_fitted_results_give_the_same_table(air, quick):
    fits = {name: getattr(semireg, m)(OZONE, air, **own) for name, (m, own) in QUICK.items()}
    pd.testing.assert_frame_equal(numbers(compare(fits)), numbers(quick))
    assert set(compare(list(fits.values())).fits) == {"WKR", "LLR"}


def test_fits_may_differ_in_terms_and_unlabeled_rows(air):
    fits = {
        "both": llr(OZONE, air, h=1),
        "one": llr("ozone ~ wind", air.dropna(subset="ozone"), h=1),
    }
    found = compare(fits, folds="loo")
    assert found.to_frame().loc["one", "rmse"] ** 2 == pytest.approx(fits["one"].loocv)
    assert all(text in str(found) for text in ("ozone ~ wind;", "0-37", "settings are fixed"))


@pytest.mark.parametrize(
    ("formula", "change", "arguments", "message"),
    [
        ("ozone ~ solar_r", lambda df: df, {}, "116 and 111 labeled rows"),
        ("log(ozone) ~ temp", lambda df: df, {}, "different values"),
        (OZONE, lambda df: df[::-1], {}, "another order"),
        (OZONE, lambda df: df, {"weights": "day"}, "same `weights`"),
    ],
)
def test_fits_must_share_their_labels(air, formula, change, arguments, message):
    with pytest.raises(ValueError, match=f"'a' and 'b' cannot be compared.*{message}"):
        compare({"a": llr(OZONE, air, h=1), "b": llr(formula, change(air), h=1, **arguments)})


def test_interval_responses_rank_the_methods_that_take_them(air):
    df = air.assign(lo=air["ozone"] // 20 * 20, hi=air["ozone"] // 20 * 20 + 20)
    methods = ["wkr", ("interval_lwr", {"lam": 0.5}), ("llsr", {"h": 1, "gamma": 0})]
    found = compare("interval(lo, hi) ~ temp + wind", df, methods=methods, folds=3)
    table = found.to_frame()
    assert table.index[-1] == "WKR"
    assert "needs exact labels" in table.loc["WKR", "failure"]
    for name, fit in found.fits.items():
        assert table.loc[name, "rmse"] == pytest.approx(fit.cross_validate(3).rmse)
    assert "failed: wkr needs exact labels" in str(found)
    assert "distance to each interval" in str(found)


def test_a_method_that_is_too_large_is_a_row(monkeypatch):
    monkeypatch.setattr(memory, "LIMIT_BYTES", 2**26)
    large = ("llsr", {"h": 1, "gamma": 1, "landmarks": None, "solver": "direct"})
    df = datasets.make_gong(6000, 30)
    found = compare("y ~ x", df, methods={"large": large, "small": ("wkr", {"h": 0.1})})
    assert found.to_frame()["verdict"].to_dict() == {"small": "best", "large": "failed"}
    assert "GiB" in found.to_frame().loc["large", "failure"]


def test_a_failure_in_a_fold_is_a_row():
    df = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 2, None]})
    table = compare("y ~ x", df, methods=["wkr", ("wkr", {"h": 1})]).to_frame()
    assert (
        table.loc["WKR", "failure"]
        == "In fold 0: Too few labels: 2 are left, and this search needs 3."
    )
    with pytest.raises(ValueError, match="Too few labels"):
        compare("y ~ x", df)


def test_when_every_method_fails(air):
    found = compare("interval(ozone, ozone + 1) ~ temp", air, methods=["wkr", "llr"])
    assert found.best is None
    assert str(found).count("failed:") == 2
    with pytest.raises(UnavailableError, match="Every method failed"):
        found.plot()


@pytest.mark.parametrize("kind", ["polars", "pyarrow", "dask.dataframe"])
def test_other_tables(air, quick, kind):
    library = pytest.importorskip(kind)
    if kind == "dask.dataframe":
        table = library.from_pandas(air, npartitions=3)
    else:
        table = library.table(air) if kind == "pyarrow" else library.from_pandas(air)
    found = compare(OZONE, table, methods=QUICK)
    pd.testing.assert_frame_equal(numbers(found), numbers(quick))
    assert len(found.fits["llr"].fittedvalues) == len(air)


def test_processes_and_own_functions_change_nothing(air, quick):
    def same(values):
        return values + 0

    found = compare("ozone ~ same(temp) + wind", air, methods=QUICK, n_jobs=2)
    pd.testing.assert_frame_equal(found.predicted, quick.predicted)


def test_it_pickles_and_hands_out_copies(quick):
    table = quick.to_frame()
    table["rmse"] = 0.0
    assert (quick.to_frame()["rmse"] > 0).all()
    assert str(pickle.loads(pickle.dumps(quick))) == str(quick)


def test_names_stay_text(air):
    df = air.rename(columns={"ozone": "$o_3$"})
    df.attrs["units"] = {"$o_3$": "ppb"}
    methods = {AWKWARD: ("llr", {"h": 1}), "long name " * 12: ("wkr", {"h": 1})}
    found = compare("`$o_3$` ~ temp", df, methods=methods)
    assert AWKWARD in found.as_text()
    assert max(map(len, found.as_text().splitlines())) <= 78
    assert found._repr_html_() == found.as_html()
    assert "<b>" not in found.as_html()
    assert "&lt;b&gt; &amp; 50%" in found.as_html()
    escaped = r"\_a \$x\$ \textless{}b\textgreater{} \& 50\% \textbackslash{}z"
    assert found.as_latex().count(escaped) >= 2
    ax = found.plot(Figure().subplots())
    ax.figure.draw_without_rendering()
    assert ax.get_xlabel() == r"Cross-validated RMSE of \$o_3\$ (ppb)"


def test_the_plot_shows_the_table(air):
    methods = [(llr, {"h": h}) for h in (0.7, 0.8)] + [(wkr, {"h": 9})]
    found, ax = compare(OZONE, air, methods=methods), Figure().subplots()
    table = found.to_frame()
    assert found.plot(ax) is ax
    assert [label.get_text() for label in ax.get_yticklabels()] == list(table.index)
    bars = np.array([bar.get_segments()[0][:, 0] for bar in ax.collections])
    np.testing.assert_allclose(bars.mean(axis=1), table["rmse"])
    assert (bars[:, 0] > table["rmse"].min()).tolist() == (table["verdict"] == "worse").tolist()
    with pytest.raises(TypeError, match="`ax`"):
        found.plot(ax.figure)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"methods": ["loess"]}, ValueError, "`methods` must be one of 'llsr'.*'loess'"),
        ({"methods": [np.mean]}, TypeError, "`methods` must be one of"),
        ({"methods": []}, ValueError, "`methods` is empty"),
        ({"methods": ["llr", llr]}, ValueError, "both be called 'LLR'"),
        ({"methods": [("wkr", {"gamma": 1})]}, TypeError, "wkr has no argument `gamma`"),
        ({"methods": {"mine": ("wkr", {"h": -1})}}, ValueError, "mine: `h` must be"),
        ({"methods": [("wkr", {"weights": "day"})]}, ValueError, "`weights` must be the same"),
        ({"folds": 1}, ValueError, "`folds`"),
        ({"folds": "all"}, ValueError, "`folds`"),
        ({"n_jobs": 0}, ValueError, "`n_jobs`"),
        ({"seed": -1}, ValueError, "`seed`"),
        ({"search": "random"}, ValueError, "`search`"),
        ({"formula": "ozone ~ solar_r", "missing": "raise"}, ValueError, "'solar_r' is missing"),
        ({"data": None}, TypeError, "formula and `data`"),
        ({"formula": {"a": "llr"}, "data": None, "methods": None}, TypeError, "fitted results"),
        ({"formula": {}, "data": None, "methods": None}, ValueError, "no fits"),
        ({"formula": {}}, TypeError, "`data` does not apply"),
    ],
)
def test_bad_arguments(air, arguments, error, message):
    with pytest.raises(error, match=message):
        compare(**{"formula": OZONE, "data": air, "methods": QUICK} | arguments)


def test_copied_rows_do_not_make_the_nearest_label_the_best_method():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
    once = pd.DataFrame({"a": a, "b": b, "y": a + noise})
    df = pd.concat([once, once[:50]], ignore_index=True)
    methods = {"nearest": (wkr, {"h": 0.01}), "plane": (llr, {"h": 9})}
    found = compare("y ~ a + b", df, methods=methods)
    assert found.best == "plane"
    assert "50 labeled rows are copies" in str(found)
    hidden = semireg.evaluate("y ~ a + b", df, n_labeled=80, repeats=3, methods=methods, opt=False)
    assert hidden.to_frame().index[0] == (80, "plane")
    replicates = df.assign(y=df.y + np.linspace(0, 1, 110))
    assert "copies" not in str(compare("y ~ a + b", replicates, methods=methods))


def test_the_papers_settings_on_intervals_are_called_an_extension():
    df = pd.DataFrame({"x": range(12), "lo": np.sin(range(12))}).assign(hi=lambda d: d.lo + 1)
    methods = [("llsr", {"h": 1, "gamma": 1})]
    assert "extended to intervals" in str(compare("interval(lo, hi) ~ x", df, methods=methods))
    assert "extended" not in str(compare("lo ~ x", df, methods=methods))
