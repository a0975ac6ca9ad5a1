"""Estimates under several designs, forecasts and alarms, on the 100 real tables of many.csv."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from harness import each, main, rms, show
from problems import Problem, hide
from scipy import stats
from sklearn.ensemble import ExtraTreesRegressor
from study_tables import labeled, standardized, strongest, tables, unlabeled

from semireg import Result, datasets, llr, llsr, suggest_labels

ENDS = ["conf_low", "conf_high"]


def _designs(problem: Problem, key: pd.Series) -> Iterator[tuple[str, pd.DataFrame, dict]]:
    """About 60 labels each. The uneven designs favour high values of ``key``."""
    frame, seed, rng = problem.frame, problem.seed, np.random.default_rng([1, problem.seed])
    place = key.rank(method="first", pct=True)
    yield "random", labeled(problem, frame.index[:60]), {}
    third = np.ceil(3 * place)
    rows = frame.index[third.groupby(third).cumcount() < 10 * third]
    yield "stratified", labeled(problem, rows).assign(third=third), {"strata": "third"}
    rows = suggest_labels("y ~ .", frame, 60, goal="estimate", seed=seed)
    yield "spread", labeled(problem, rows.index), {"probability": rows[".probability"]}
    chances = 60 * (0.4 + 1.2 * place) / len(frame)
    rows = frame.index[rng.random(len(frame)) < chances]
    yield "unequal", labeled(problem, rows), {"probability": chances}
    handy = frame.index[place > 0.6][:30]
    rows = llsr("y ~ .", labeled(problem, handy)).suggest_labels(40, goal="estimate", seed=seed)
    frame = labeled(problem, handy.union(rows.index))
    yield "topped up", frame, {"probability": rows[".probability"]}


def _estimates(fit: Result, limit: float, **design) -> dict[str, list[float]]:
    mean, share = fit.estimate_mean(**design), fit.estimate_share(above=limit, **design)
    return {
        "mean": [mean.conf_low, mean.conf_high],
        "share": [share.conf_low, share.conf_high],
        "median": fit.estimate_quantile(0.5, **design)[ENDS].iloc[0].tolist(),
        "slope": fit.estimate_coefficients("y ~ key", **design).loc["key", ENDS].tolist(),
    }


def _truths(y: np.ndarray, key: pd.Series) -> tuple[float, dict[str, float]]:
    limit, median = np.quantile(y, [0.7, 0.5], method="inverted_cdf")
    slope = np.polyfit(key, y, 1)[0]
    return limit, {"mean": y.mean(), "share": np.mean(y > limit), "median": median, "slope": slope}


def _covers(problem: Problem) -> list[dict]:
    key, found = strongest(problem), []
    limit, truths = _truths(problem.truth, key)
    for name, frame, design in _designs(problem, key):
        formula = "y ~ . - key" + " - third" * ("third" in frame)
        fit = llsr(formula, frame.assign(key=key))
        for target, (low, high) in _estimates(fit, limit, **design).items():
            line = {"design": name, "target": target, "low": low, "high": high}
            line["is_tied"] = np.mean(problem.truth == truths["median"]) > 0.02
            found.append(line | {"truth": truths[target]})
    return found


def coverage(runs: int = 2) -> None:
    """Coverage of 95% intervals, with about 60 labels among 500 rows.

    The share is of the top 30%, and the slope is on the strongest predictor. Where many rows tie
    at the median, any interval for it covers more than it says, so those tables are set apart.
    """
    found = pd.DataFrame([line for run in each(_covers, unlabeled(runs)) for line in run])
    found["held"] = found.truth.between(found.low, found.high)
    found.loc[found.is_tied & (found.target == "median"), "target"] = "tied median"
    show(found.dropna().pivot_table("held", "design", "target", sort=False, margins=True))
    print(f"Of {len(found):,} intervals, {found.low.isna().sum()} were NaN, and are left out.")


def _mean_errors(problem: Problem) -> dict:
    drawn = suggest_labels("y ~ .", problem.frame, 40, goal="estimate", seed=problem.seed)
    mean = llsr("y ~ .", labeled(problem, drawn.index)).estimate_mean(probability=drawn)
    found = {"name": problem.name, "spread, plain mean": mean.labels_only - problem.truth.mean()}
    found["spread, with a fit"] = mean.estimate - problem.truth.mean()
    rows = len(problem.truth)
    return found | {"exact": problem.truth.std(ddof=1) * np.sqrt(1 / 40 - 1 / rows)}


def spread(runs: int = 20) -> None:
    """RMSE of the mean from 40 labels, over the exact one of the plain mean of 40 random labels.

    It is a geometric mean over every fourth table.
    """
    errors = pd.DataFrame(each(_mean_errors, unlabeled(runs, 4))).groupby("name").agg(rms)
    show(errors.drop(columns="exact").div(errors.exact, axis=0).apply(stats.gmean))


def _beside_ppi(runs: int, labels: int, named: tuple[str, pd.DataFrame]) -> list[dict]:
    from ppi_py import ppi_mean_ci, ppi_ols_ci, ppi_quantile_ci

    whole = hide(*named, 0, 10**9, 5000)
    x, y, key = standardized(whole.frame), whole.truth, strongest(whole)
    proxy = ExtraTreesRegressor(50, random_state=0).fit(x[:100], y[:100]).predict(x[100:])
    population = pd.DataFrame({"y": y[100:], "key": key[100:].to_numpy(), "proxy": proxy})
    (limit, truths), found = _truths(y[100:], population.key), []
    for seed in range(runs):
        frame = population.sample(1000, replace=True, random_state=seed, ignore_index=True)
        own, rest = frame[:labels], frame[labels:]
        fit = llsr("y ~ linear(proxy + key)", frame.assign(y=own.y))
        given = own.y.to_numpy(), own.proxy.to_numpy(), rest.proxy.to_numpy()
        a, b = (np.column_stack([np.ones(len(part)), part.key]) for part in (own, rest))
        theirs = {
            "mean": np.ravel(ppi_mean_ci(*given, alpha=0.05)),
            "median": np.ravel(ppi_quantile_ci(*given, 0.5, alpha=0.05)),
            "slope": np.array(ppi_ols_ci(a, *given[:2], b, given[2], alpha=0.05))[:, 1],
        }
        ours = _estimates(fit, limit, finite=False)
        for target in theirs:
            for method, (low, high) in ("semireg", ours[target]), ("ppi_py", theirs[target]):
                line = {"name": whole.name, "target": target, "method": method}
                miss = abs((low + high) / 2 - truths[target]) / ((high - low) / 2 or np.nan)
                found.append(line | {"width": high - low, "miss": miss})
    return found


def proxy(runs: int = 15, labels: int = 100) -> None:
    """finite=False beside ppi_py, given the same proxy: extra trees that saw 100 other rows.

    Each run draws 1,000 rows with replacement from a table whose response has few ties. Widths are
    over ppi_py's. For equal coverage, each method's intervals are rescaled to cover just 95%.
    """
    smooth = (pair for pair in tables() if pair[1].y.value_counts(normalize=True).max() < 0.02)
    found = pd.DataFrame(
        [x for run in each(partial(_beside_ppi, runs, labels), smooth) for x in run]
    )
    widths = (
        found.groupby(["target", "method", "name"]).width.mean().unstack().agg(stats.gmean, axis=1)
    )
    misses = found.groupby(["target", "method"]).miss
    table = pd.DataFrame({"width": widths, "at equal coverage": widths * misses.quantile(0.95)})
    table = table / table.xs("ppi_py", level="method")
    show(table.assign(coverage=misses.agg(lambda miss: np.mean(miss <= 1))))
    print(f"{found.name.nunique()} tables")


def _forecasts(labels: int, problem: Problem) -> list[dict]:
    counts = [labels, 2 * labels, 4 * labels]
    fits = [llsr("y ~ .", labeled(problem, problem.frame.index[:count])) for count in counts]
    expected, found = fits[0].forecast(counts).set_index("labels"), []
    for count, fit in zip(counts[1:], fits[1:], strict=True):
        mean = fit.estimate_mean()
        seen = rms((fit.fittedvalues - problem.truth)[count:]), (mean.conf_high - mean.conf_low) / 2
        found.append(
            {"name": problem.name, "labels": count, **expected.loc[count] / np.array(seen)}
        )
    return found


def forecast(runs: int = 1, labels: int = 40) -> None:
    """Forecasts at twice and four times the labels, over what then happens."""
    found = [line for run in each(partial(_forecasts, labels), unlabeled(runs)) for line in run]
    ratios = pd.DataFrame(found).drop(columns="name").groupby("labels")
    measures = {
        "median ratio": "median",
        "median miss": lambda r: (r - 1).abs().median(),
        "90th centile of the miss": lambda r: (r - 1).abs().quantile(0.9),
    }
    show(pd.concat({name: ratios.agg(how) for name, how in measures.items()}))


def _alarms(labels: int, problem: Problem) -> dict:
    """Neither alarm looks at the fit, so a quick one will do."""
    frame, key = problem.frame, strongest(problem).rank(method="first", pct=True)
    fit = llr("y ~ .", labeled(problem, frame.index[:labels]), h=5)
    tilted = frame.sample(labels, weights=np.where(key > 0.5, 4, 1), random_state=problem.seed)
    uneven = fit.update(data=labeled(problem, tilted.index))
    return {
        "note, random labels": "random sample" in " ".join(fit.summary().notes),
        "note, one half 4 times as likely": "random sample" in " ".join(uneven.summary().notes),
        "extrapolated": fit.get_prediction(frame[labels:]).extrapolated.mean(),
    }


def alarms(runs: int = 3, labels: int = 60) -> None:
    """How often the labels are said not to be random, and an ordinary row to be extrapolated."""
    found = pd.DataFrame(each(partial(_alarms, labels), unlabeled(runs)))
    show(found.mean())


def spectra(runs: int = 10) -> None:
    """The share of new meat spectra that is flagged, given 150 others of which 60 have labels."""
    meat, found = datasets.load_tecator().drop_duplicates(), []
    for seed in range(runs):
        rows = meat.sample(frac=1, random_state=seed, ignore_index=True).copy()
        raw = rows.filter(like="absorbance")
        spiked = raw.assign(absorbance_050=raw.absorbance_050 + 0.01)
        shifted = raw.shift(axis=1).bfill(axis=1)
        for order in range(3):
            tables = [
                pd.DataFrame(np.diff(x, order)).add_prefix("x") for x in (raw, spiked, shifted)
            ]
            fit = llr("y ~ .", tables[0][:150].copy().assign(y=rows.fat[:60]), h=20)
            flags = (fit.get_prediction(new[150:]).extrapolated.mean() for new in tables)
            found.append([order, *flags])
    columns = ["derivative", "clean", "a spike of 0.01", "shifted by a channel"]
    show(pd.DataFrame(found, columns=columns).groupby("derivative").mean())


if __name__ == "__main__":
    main(__doc__, [coverage, spread, proxy, forecast, alarms, spectra])
