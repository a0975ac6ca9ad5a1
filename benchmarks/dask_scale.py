"""Fit the default llsr to Parquet files on two Dask workers, beside a smaller fit in memory.

The table is the Cube: x uniform in five columns, y = sin(5 x0) cos(4 x4) plus noise of SD 0.2.
The table in memory is the first part of the large one, and holds all its labels. Each RMSE is
against the true function, over every row of that fit's table. Both times count the fitted values,
and neither counts starting Python and importing the libraries.
"""

import tempfile
import time
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from harness import main, peak_gib

from semireg import llsr

COLUMNS = [f"x{i}" for i in range(5)]
FORMULA = f"y ~ {' + '.join(COLUMNS)}"
FILES_IN_MEMORY = 4


def cube(number: int, rows: int, labels: int) -> pd.DataFrame:
    """One file. The first few files share the labels equally."""
    rng = np.random.default_rng(number)
    index = np.arange(number * rows, (number + 1) * rows)
    df = pd.DataFrame(rng.random((rows, len(COLUMNS))), index, COLUMNS)
    df["truth"] = np.sin(5 * df.x0) * np.cos(4 * df.x4)
    own = len(range(number, labels, FILES_IN_MEMORY)) if number < FILES_IN_MEMORY else 0
    return df.assign(y=df.truth.iloc[:own] + 0.2 * rng.normal(size=own))


def on_dask(folder: Path) -> tuple[float, float]:
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GiB",
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client, warnings.catch_warnings(record=True) as caught:
        workers, start = set(client.nthreads()), time.perf_counter()
        table = dd.read_parquet(folder)
        fit = llsr(FORMULA, table)
        fitting = time.perf_counter() - start
        rmse = ((fit.fittedvalues - table.truth) ** 2).mean().compute() ** 0.5
        seconds, peaks = time.perf_counter() - start, client.run(peak_gib)
    print(
        f"Dask: {fit.nobs + fit.n_unlabeled:,} rows, {fit.nobs:,} labels, RMSE {rmse:.4f}, "
        f"{seconds:.1f} s of which {fitting:.1f} s to fit"
    )
    print(
        f"  peak memory: {max(peaks.values()):.2f} GiB in a worker, {peak_gib():.2f} GiB in the "
        f"client; workers restarted: {len(workers - set(peaks))}"
    )
    print(f"  warnings: {[str(one.message)[:50] for one in caught]}")
    return rmse, seconds


def in_memory(df: pd.DataFrame) -> tuple[float, float]:
    start = time.perf_counter()
    fit = llsr(FORMULA, df)
    rmse = ((fit.fittedvalues - df.truth) ** 2).mean() ** 0.5
    seconds = time.perf_counter() - start
    print(f"In memory: {len(df):,} rows, {fit.nobs:,} labels, RMSE {rmse:.4f}, {seconds:.1f} s")
    return rmse, seconds


def parquet(rows: int = 10_000_000, labels: int = 1000) -> None:
    """Forty Parquet files on Dask, beside the first four in memory."""
    files = 10 * FILES_IN_MEMORY
    shape = rows // files, labels
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            cube(number, *shape).to_parquet(Path(folder, f"part.{number:02}.parquet"), index=True)
        large = on_dask(Path(folder))
    small = in_memory(pd.concat([cube(number, *shape) for number in range(FILES_IN_MEMORY)]))
    rmse, seconds = np.divide(large, small)
    print(f"Dask over memory: RMSE {rmse:.3f}, time {seconds:.1f} (the target is 7)")


if __name__ == "__main__":
    main(__doc__, [parquet])
