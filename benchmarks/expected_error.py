"""Compare `expected_error` and the leave-one-out error with the true error on the hidden rows.

The tables are those of many.py, with up to 500 rows. Clustered labels are the rows nearest to each
of six random rows. Each figure is the median over the tables of the estimate over the truth.
"""

import numpy as np
import pandas as pd
from harness import each, main, show
from many import problems

import semireg

CLUSTERS = 6


def _labeled_rows(table: pd.DataFrame, design: str, rng: np.random.Generator) -> np.ndarray:
    count, kind = design.split()
    if kind != "clustered":
        return rng.permutation(len(table))[: int(count)]
    x = pd.get_dummies(table.drop(columns="y")).astype(float)
    x = ((x - x.mean()) / x.std()).fillna(0).to_numpy()
    rows: list[int] = []
    for center in rng.permutation(len(x))[:CLUSTERS]:
        nearest = np.argsort(((x - x[center]) ** 2).sum(axis=1), kind="stable")
        rows += list(nearest[~np.isin(nearest, rows)][: int(count) // CLUSTERS])
    return np.array(rows)


def _ratios(job: tuple[pd.DataFrame, str, dict]) -> dict[str, float]:
    table, design, options = job
    rows = _labeled_rows(table, design, np.random.default_rng(0))
    is_labeled = np.isin(np.arange(len(table)), rows)
    fit = semireg.llsr("y ~ .", table.assign(y=table.y.where(is_labeled)), **options)
    truth = table.y[~is_labeled]
    if options.get("family") == "multinomial":
        error = (fit.predict(which="class")[~is_labeled] != truth).mean()
    elif options.get("family") == "binomial":
        error = ((fit.fittedvalues[~is_labeled] > 0.5) != truth).mean()
    else:
        error = np.sqrt(((fit.fittedvalues[~is_labeled] - truth) ** 2).mean())
        return {"expected_error": fit.expected_error / error, "LOOCV": fit.loocv**0.5 / error}
    return {"expected_error": fit.expected_error / max(error, 1 / len(truth))}


def _tables() -> list[pd.DataFrame]:
    first = {problem.name: problem for problem in reversed(problems())}
    return [problem.frame.assign(y=problem.truth) for problem in first.values()]


def _medians(tables: list[pd.DataFrame], design: str, **options: str) -> pd.Series:
    return pd.DataFrame(each(_ratios, [(table, design, options) for table in tables])).median()


def default() -> None:
    """The default fit."""
    tables = _tables()
    show(pd.DataFrame({d: _medians(tables, d) for d in ("25 random", "60 random", "60 clustered")}))


def others() -> None:
    """With 60 random labels: each response cut in two and in three, and the local form."""
    tables = _tables()
    halves, thirds = (
        [t.assign(y=pd.qcut(t.y.rank(method="first"), count, labels=False)) for t in tables]
        for count in (2, 3)
    )
    medians = {
        "0/1": _medians(halves, "60 random", family="binomial"),
        "three classes": _medians(thirds, "60 random", family="multinomial"),
        "local form": _medians(tables[::3], "60 random", form="local"),
    }
    show(pd.DataFrame(medians))


if __name__ == "__main__":
    main(__doc__, [default, others])
