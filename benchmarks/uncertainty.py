"""Check each statistical claim by simulation, with the default llsr. Needs scikit-learn."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from joblib import Parallel, delayed
from problems import Problem, file_tables, geometric_mean, read_table, shapes, splits

from semireg import anova, datasets, llsr


def each(work: Callable, cases: Iterable, args: argparse.Namespace) -> pd.DataFrame:
    return pd.DataFrame(Parallel(args.jobs)(delayed(work)(case) for case in cases))


def covers(low, high, truth) -> float:
    return float(np.mean((low <= truth) & (truth <= high)))


def _intervals(problem: Problem) -> dict:
    hidden, x = problem.hidden, peers.standardized(problem)
    truth, fit = problem.truth[hidden], llsr("y ~ .", problem.frame)
    low, high = fit.get_prediction(problem.frame[hidden]).conf_int(obs=True).to_numpy().T
    process = peers.matern(np.sqrt(x.shape[1])).fit(x[~hidden], problem.frame.y[~hidden])
    mean, sd = process.predict(x[hidden], return_std=True)
    return {
        "name": problem.name,
        "coverage": covers(low, high, truth),
        "width": np.mean(high - low) / truth.std(),
        "gp coverage": covers(mean - 1.96 * sd, mean + 1.96 * sd, truth),
        "gp width": np.mean(2 * 1.96 * sd) / truth.std(),
    }


def intervals(args: argparse.Namespace) -> None:
    """95% prediction intervals on the hidden rows; widths are in SDs of the response."""
    mcycle = datasets.load_mcycle().rename(columns={"accel": "y"})
    found = each(_intervals, splits(file_tables(args.folder) | {"mcycle": mcycle}), args)
    table = found.groupby("name").mean()
    table.loc["the nine"] = table.drop("mcycle").mean()
    print(table.round(3))


def _bands(problem: Problem) -> dict:
    low, high = llsr("y ~ .", problem.frame).get_prediction().conf_int().to_numpy().T
    found = {"coverage": covers(low, high, problem.truth), "width": np.mean(high - low)}
    return {"name": problem.name} | found


def bands(args: argparse.Namespace) -> None:
    """95% bands for the mean, against the true function."""
    problems = [*shapes(range(40), ["gong"]), *shapes(range(5), ["spiral", "swiss_roll"])]
    print(each(_bands, problems, args).groupby("name").mean().round(3))


def simulated(seed: int, effect: float = 0.0, linked: bool = False) -> pd.DataFrame:
    """60 labels of 150 rows, with y = sin(2a) + effect * z + noise of SD 0.3.

    With ``linked``, z has a correlation of 0.7 with a, and the noise grows with a.
    """
    rng = np.random.default_rng(seed)
    a, z, noise = rng.normal(size=(3, 150))
    if linked:
        z, noise = 0.7 * a + np.sqrt(0.51) * z, noise * np.exp(a / 2)
    y = np.sin(2 * a) + effect * z + 0.3 * noise
    return pd.DataFrame({"a": a, "z": z, "y": np.where(np.arange(150) < 60, y, np.nan)})


def _rejects(seed: int) -> dict:
    found = {}
    for name, case in {
        "noise term": {},
        "correlated noise term, uneven noise": {"linked": True},
        "real term": {"effect": 0.3},
    }.items():
        if name == "noise term" or seed % 2:
            table = simulated(seed, **case)
            # The p-value takes only its columns from the larger fit, so that one is not tuned.
            larger = llsr("y ~ a + z", table, h=1, gamma=0)
            found[name] = float(anova(llsr("y ~ a", table), larger).p_value.iloc[1] <= 0.05)
    return found


def tests(args: argparse.Namespace) -> None:
    """How often anova rejects at the 5% level."""
    print(each(_rejects, range(400), args).agg(["mean", "count"]).round(3))


def _slopes(seed: int) -> dict:
    table = simulated(seed, effect=0.3 * (seed % 2))
    truth = pd.DataFrame({"a": 2 * np.cos(2 * table.a), "z": 0.3 * (seed % 2)})
    fit = llsr("y ~ a + z", table)
    slopes, effects, found = fit.slopes(), fit.marginal_effects(), {}
    for name, kind in (("a", "curved"), ("z", "linear" if seed % 2 else "absent")):
        margin = 2 * slopes[f"{name}_se"]
        found[f"{kind}, rows"] = covers(slopes[name] - margin, slopes[name] + margin, truth[name])
        ends = effects.loc[name, ["conf_low", "conf_high"]]
        found[f"{kind}, average"] = covers(*ends, truth[name].mean())
        found[f"{kind}, error of the average"] = effects.estimate[name] - truth[name].mean()
    return found


def slopes(args: argparse.Namespace) -> None:
    """How often 95% intervals hold the true slope at each row, and its average; and its bias."""
    print(each(_slopes, range(800), args).agg(["mean", "count"]).round(3).T)


def _mean(problem: Problem) -> dict:
    found = llsr("y ~ .", problem.frame).estimate_mean()
    return {
        "coverage": covers(found.conf_low, found.conf_high, problem.truth.mean()),
        "width over labels alone": found.std_error / found.labels_only_std_error,
    }


def mean(args: argparse.Namespace) -> None:
    """95% intervals for the mean of Auto MPG, from 60 labels."""
    problems = splits({"auto_mpg": read_table(args.folder, "auto_mpg")}, seeds=args.runs)
    print(each(_mean, problems, args).agg(["mean", "sem", "count"]).round(3))


def _gain(problem: Problem) -> dict:
    found = llsr("y ~ .", problem.frame).unlabeled_gain()
    return {"name": problem.name, "helped": found.conf_high < 0, "hurt": found.conf_low > 0}


def gain(args: argparse.Namespace) -> None:
    """unlabeled_gain's verdicts where those rows are of no use, and on the spiral."""
    useless = [Problem("plain", seed, simulated(seed, 0.3), np.empty(0)) for seed in range(20)]
    problems = [*useless, *shapes(range(5), ["spiral"])]
    print(each(_gain, problems, args).groupby("name").agg(["sum", "count"]))


def _suggestions(problem: Problem) -> dict:
    frame, truth = problem.frame, problem.truth
    choices = {"suggested": llsr("y ~ .", frame).suggest_labels(40).index, "random": range(20, 60)}
    neither = problem.hidden & ~frame.index.isin([*choices["suggested"], *choices["random"]])
    found = {"name": problem.name}
    for name, rows in choices.items():
        more = frame.assign(y=np.where(~problem.hidden | frame.index.isin(rows), truth, np.nan))
        squares = (llsr("y ~ .", more).fittedvalues.to_numpy() - truth) ** 2 / truth.var()
        found[name] = np.sqrt(squares[more.y.isna()].mean())
        found[f"{name}, shared rows"] = np.sqrt(squares[neither].mean())
    return found


def suggestions(args: argparse.Namespace) -> None:
    """RMSE on the rows still unlabeled, after going from 20 labels to 60."""
    table = each(_suggestions, splits(file_tables(args.folder), 20), args).groupby("name").mean()
    ratios = pd.DataFrame(
        {
            "own rows": table.suggested / table.random,
            "shared rows": table["suggested, shared rows"] / table["random, shared rows"],
        }
    )
    ratios.loc["overall"] = ratios.apply(geometric_mean)
    print(ratios.round(3))


PARTS = {one.__name__: one for one in (intervals, bands, tests, slopes, mean, gain, suggestions)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds the nine tables")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--runs", type=int, default=200, help="for the mean")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(f"\n{PARTS[part].__doc__}", flush=True)
        PARTS[part](arguments)
