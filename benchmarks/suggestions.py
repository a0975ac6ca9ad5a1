"""Does labeling the rows from suggest_labels beat labeling as many rows at random?"""

import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scoring
from harness import each, main, rms, show, show_ratios
from problems import Problem, cube, file_tables, splits
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from study_tables import labeled, standardized, unlabeled
from wide_tables import from_files, wide_splits

from semireg import llsr, suggest_labels


def _errors(growth: int, problem: Problem) -> dict:
    """Both choices are scored on the same rows: those that neither labeled."""
    frame, truth = problem.frame, problem.truth
    added = (growth - 1) * frame.y.count()
    choices = {
        "suggested": llsr("y ~ .", frame).suggest_labels(added).index,
        "random": frame.index[problem.hidden][:added],  # the rows are in a random order
    }
    scored = problem.hidden & ~frame.index.isin(choices["suggested"].union(choices["random"]))
    found = {"name": problem.name}
    for name, rows in choices.items():
        more = frame.assign(y=np.where(frame.index.isin(rows), truth, frame.y))
        errors = scoring.llsr(problem._replace(frame=more)) - truth
        found[name] = rms(errors[scored]) / truth.std()
    return found


def _beside_random(problems: Iterable[Problem], growth: int) -> None:
    found = pd.DataFrame(each(partial(_errors, growth), problems))
    table = found.groupby("name", sort=False).mean()
    table["ratio"] = table.suggested / table.random
    show(table)
    show_ratios("RMSE with suggested rows over that with random ones", table.ratio)
    print(f"Suggested rows won in {(found.suggested < found.random).sum()} of {len(found)} runs")


def wide(folder: Path, runs: int = 3) -> None:
    """Double the labels of the wide tables."""
    _beside_random(wide_splits(from_files(folder), runs), growth=2)


def ordinary(folder: Path, runs: int = 3) -> None:
    """Go from 20 labels to 60 on the nine ordinary tables."""
    _beside_random(splits(file_tables(folder), runs, labels=20), growth=3)


def _kennard_stone(distances: np.ndarray, count: int) -> list[int]:
    chosen = list(np.unravel_index(distances.argmax(), distances.shape))
    while len(chosen) < count:
        chosen.append(distances[chosen].min(axis=0).argmax())
    return chosen


def _medoids(distances: np.ndarray, count: int) -> list[int]:
    """Kaufman and Rousseeuw's PAM: a greedy start, then swaps until none helps."""
    chosen: list[int] = []

    def best_beside(others: list[int]) -> int:
        nearest = distances[others].min(axis=0, initial=np.inf)
        return int(np.minimum(distances, nearest).sum(axis=1).argmin())

    while len(chosen) < count:
        chosen.append(best_beside(chosen))
    for _ in range(20):
        before = set(chosen)
        for _ in range(count):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
        if set(chosen) == before:
            break
    return chosen


def _first_errors(labels: int, problem: Problem) -> list[dict]:
    pool = problem.frame[: min(500, 4 * len(problem.frame) // 5)]
    distances, found = squareform(pdist(standardized(pool))), []
    for name, rows in {
        "random": pool.index[:labels],
        "random, half as many again": pool.index[-3 * labels // 2 :],
        "Kennard-Stone": _kennard_stone(distances, labels),
        "k-medoids": _medoids(distances, labels),
        "suggest_labels": suggest_labels("y ~ .", pool, labels).index,
    }.items():
        frame = labeled(problem, rows)
        misses = llsr("y ~ .", frame[: len(pool)]).predict(frame[_seen(pool, frame)])
        misses = (misses - problem.truth[misses.index]).drop(rows)
        others, fresh = misses[misses.index < len(pool)], misses[misses.index >= len(pool)]
        line = {"name": problem.name, "choice": name}
        found.append(line | {"the other rows": rms(others), "fresh rows": rms(fresh)})
    return found


def _seen(pool: pd.DataFrame, frame: pd.DataFrame) -> pd.Series:
    """The rows whose levels all occur in the pool."""
    factors = frame.select_dtypes(exclude="number")
    return factors.apply(lambda column: column.isin(pool[column.name])).all(axis=1)


def first(runs: int = 1, labels: int = 30) -> None:
    """Choose the first labels among up to 500 rows of 100 real tables, and predict others.

    RMSEs are over that with random labels, as geometric means. No fresh row could be chosen.
    """
    runs_of = each(partial(_first_errors, labels), unlabeled(runs, rows=1000))
    errors = pd.DataFrame([line for run in runs_of for line in run])
    errors = errors.groupby(["choice", "name"], sort=False).mean()
    show((errors / errors.loc["random"]).groupby("choice", sort=False).agg(stats.gmean))


def large(rows: int = 1_000_000) -> None:
    """CPU seconds to choose 100 rows of five columns, beside those to fit 100 labels."""
    frame = cube(rows, 100, 5).frame
    blank, seconds = frame.drop(columns="y"), {}
    for name, work in {
        "fit": lambda: llsr("y ~ .", frame),
        "fit and fitted values": lambda: llsr("y ~ .", frame).fittedvalues,
        "goal='predict'": lambda: suggest_labels("~ .", blank, 100),
        "goal='estimate'": lambda: suggest_labels("~ .", blank, 100, goal="estimate"),
    }.items():
        start = time.process_time()
        work()
        seconds[name] = time.process_time() - start
    show(pd.DataFrame({"seconds": seconds}).assign(ratio=lambda t: t.seconds / seconds["fit"]))


if __name__ == "__main__":
    main(__doc__, [first, large, wide, ordinary])
