"""Time the default llsr on small tables, beside a peer in the same run."""

import pandas as pd
import peers
import scoring
from harness import main, show, timed
from problems import R_TABLES, Problem, cube, r_tables, splits
from scipy import stats

# Tables of over 500 rows, with 4 to 23 columns once their factors are coded.
TIMED = ("datasets/quakes", "modeldata/concrete", "MASS/Boston", "ISLR/College", "ggplot2/diamonds")


def _problems(runs: int) -> list[Problem]:
    """Sixty labels among 500 rows. One fit is made first, so that no clock counts an import."""
    real = splits(r_tables({name: R_TABLES[name] for name in TIMED}), runs)
    problems = [*(cube(500, 60, 5, seed) for seed in range(runs)), *real]
    scoring.llsr(problems[0])
    return problems


def _show_times(rows: list[dict], ours: str, theirs: str) -> None:
    table = pd.DataFrame(rows).groupby("name", sort=False).median()
    table["ratio"] = table[ours] / table[theirs]
    show(table)
    print(f"Time of {ours} over {theirs}: geometric mean {stats.gmean(table.ratio):.2f}")


def gaussian_process(runs: int = 3) -> None:
    """Median seconds for 60 labels among 500 rows, beside a process with a length per column."""
    methods = (scoring.llsr, peers.gp_ard)
    rows = [
        {"name": problem.name} | {one.__name__: timed(one, problem).seconds for one in methods}
        for problem in _problems(runs)
    ]
    _show_times(rows, "llsr", "gp_ard")


if __name__ == "__main__":
    main(__doc__, [gaussian_process])
