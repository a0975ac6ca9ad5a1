"""Time and peak memory of the default llsr on large tables. Memory is measured on Linux only."""

from pathlib import Path

import mgcv
import pandas as pd
import peers
from harness import Run, alone, main, show
from problems import Problem, cube, hide, read_table
from scoring import llsr

# bam is told which two of the Cube's five columns interact. llsr and the process must find out.
BAM_FORMULA = "y ~ te(x0, x4, k = 8) + s(x1) + s(x2) + s(x3)"


def bam(problem: Problem) -> Run:
    model = mgcv.Model(BAM_FORMULA, problem.frame.dropna(), problem.frame, large=True)
    (answer,) = mgcv.fit([model])
    return Run(answer.link, answer.seconds, answer.peak_gib)


def _measures(problem: Problem, runs: dict[str, Run]) -> pd.DataFrame:
    rows = [(run.seconds, run.peak_gib, problem.rmse(run.value)) for run in runs.values()]
    return pd.DataFrame(rows, list(runs), ["seconds", "peak GiB", "RMSE"])


def _show_beside_peers(problem: Problem, runs: dict[str, Run]) -> None:
    table = _measures(problem, runs)
    ratios = (table.loc["llsr"] / table.drop("llsr")).rename("llsr over {}".format)
    show(pd.concat([table, ratios]), 4)


def million(rows: int = 1_000_000, labels: int = 1000) -> None:
    """The Cube with few labels, beside a process with a length per column and mgcv's bam."""
    problem = cube(rows, labels, 5)
    print(f"{labels:,} labels among {rows:,} rows; times include every fitted value")
    runs = {"llsr": alone(llsr, problem), "gp_ard": alone(peers.gp_ard, problem)}
    _show_beside_peers(problem, runs | {"bam": bam(problem)})


def protein(folder: Path) -> None:
    """The whole protein table with half of its rows labeled, beside 300 extra trees."""
    table = read_table(folder, "protein_casp")
    problem = hide("protein", table, 0, len(table) // 2, len(table))
    runs = {"llsr": alone(llsr, problem), "extra_trees": alone(peers.extra_trees, problem)}
    _show_beside_peers(problem, runs)


if __name__ == "__main__":
    main(__doc__, [million, protein])
