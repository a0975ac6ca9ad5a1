"""What follows a default fit, on the usual table: 100 labels, 2,000 rows, 8 columns and a factor.

Times are CPU seconds on one thread, and the least of a few runs. Each operation gets a new fit, so
that it pays for whatever the fit left until it was needed.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import alone, main, show
from problems import usual
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from threadpoolctl import threadpool_limits

from semireg import Result, llsr, load

NEW_ROWS = 20_000


def fitted(table: pd.DataFrame) -> Result:
    is_number = pd.api.types.is_numeric_dtype(table.y)
    return llsr("y ~ .", table, family="gaussian" if is_number else "multinomial")


def seconds(work: Callable, prepare: Callable, runs: int) -> float:
    """Time ``work`` on what ``prepare`` returns."""
    times = []
    with threadpool_limits(1):
        for _ in range(runs):
            prepared = prepare()
            start = time.process_time()
            work(prepared)
            times.append(time.process_time() - start)
    return min(times)


def after_a_fit(work: Callable, table: pd.DataFrame, runs: int) -> float:
    return seconds(work, lambda: fitted(table), runs)


def prediction(runs: int = 3) -> None:
    """Errors at 20,000 rows over a Gaussian process's, and slopes and draws over the fit."""
    table = usual()
    new = usual(rows=NEW_ROWS, seed=1).drop(columns="y")
    x, new_x = (pd.get_dummies(rows[new.columns]).to_numpy(float) for rows in (table.dropna(), new))
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel()
    with warnings.catch_warnings(action="ignore"):
        process = GaussianProcessRegressor(kernel).fit(x, table.y.dropna())
    peer = seconds(lambda _: process.predict(new_x, return_std=True), list, runs)
    fit = seconds(fitted, lambda: table, runs)
    operations = {
        "se_mean, over the process": (lambda fit: fit.get_prediction(new).se_mean, peer),
        "summary_frame, over it": (lambda fit: fit.get_prediction(new).summary_frame(), peer),
        "slopes, over the fit": (lambda fit: fit.slopes(), fit),
        "draws, over the fit": (lambda fit: fit.draws(new), fit),
    }
    lines = {
        name: (after_a_fit(work, table, runs), unit) for name, (work, unit) in operations.items()
    }
    times = pd.DataFrame.from_dict(lines, "index", columns=["seconds", "peer"])
    show(times.assign(ratio=times.seconds / times.peer))


def _of_classes(count: int, runs: int) -> dict[str, float]:
    table = usual(classes=count)
    return {
        "fit": seconds(fitted, lambda: table, runs),
        "bands": after_a_fit(lambda fit: fit.get_prediction().summary_frame(), table, runs),
        "summary": after_a_fit(lambda fit: str(fit.summary()), table, runs),
    }


def classes(runs: int = 2) -> None:
    """Seconds for 10, 20 and 30 classes, and the peak memory of all three operations."""
    each = {count: alone(_of_classes, count, runs) for count in (10, 20, 30)}
    show(pd.DataFrame({n: run.value | {"peak GiB": run.peak_gib} for n, run in each.items()}).T)


def files() -> None:
    """Megabytes of a saved fit and of its table's numbers, and seconds to load it."""
    tables = {"usual": usual(), "ten classes": usual(classes=10), "384 columns": usual(columns=384)}
    lines = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fit.semireg")
        for name, table in tables.items():
            fitted(table).save(path)
            lines[name] = {
                "file": path.stat().st_size / 1e6,
                "table": 8 * table.size / 1e6,
                "load": seconds(load, lambda: path, 3),
            }
    show(pd.DataFrame(lines).T)


if __name__ == "__main__":
    main(__doc__, [prediction, classes, files])
