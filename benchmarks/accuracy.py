"""Score the default llsr beside its peers on ordinary real tables of up to 500 rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import peers
from harness import main, show, show_ratios
from problems import HELD_OUT, Problem, file_tables, r_tables, splits
from scipy.signal import savgol_filter
from scoring import errors, labels_only, llsr, names
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import GridSearchCV

from semireg import datasets

PEERS = (peers.ridge, peers.extra_trees, peers.gp, peers.gp_ard)


def beside_peers(tables: dict[str, pd.DataFrame], runs: int, labels: int) -> None:
    problems = list(splits(tables, runs, labels))
    found = errors(problems, (llsr, labels_only, *PEERS))
    answers = peers.additive_answers(problems)
    found["mgcv"] = pd.Series({i: problems[i].error(one.link) for i, one in answers.items()})
    table = found.groupby("name", sort=False).mean()
    table["over best"] = table.llsr / table[[*names(PEERS), "mgcv"]].min(axis=1)
    print(f"RMSE in SDs of the response; {labels} labels, mean of {runs} splits")
    show(table)
    show_ratios("llsr over the best peer", table["over best"])
    lead = table["over best"].idxmin()
    show_ratios(f"The same without {lead}", table["over best"].drop(lead))
    show_ratios("llsr over llsr without the unlabeled rows", table.llsr / table.labels_only)


def nine(folder: Path, runs: int = 5, labels: int = 60) -> None:
    """Nine tables from files, on which the default was developed."""
    beside_peers(file_tables(folder), runs, labels)


def development(runs: int = 3, labels: int = 60) -> None:
    """Tables of R packages, on which the default was developed too."""
    beside_peers(r_tables(), runs, labels)


def held_out(runs: int = 5, labels: int = 60) -> None:
    """Twelve tables that played no part in any choice of default."""
    beside_peers(r_tables(HELD_OUT), runs, labels)


def pls(problem: Problem) -> np.ndarray:
    x, seen = problem.frame.drop(columns="y").to_numpy(), ~problem.hidden
    grid = {"n_components": range(1, 21)}
    search = GridSearchCV(PLSRegression(scale=False), grid, scoring="neg_mean_squared_error")
    return search.fit(x[seen], problem.truth[seen]).predict(x).ravel()


def spectra(runs: int = 6, labels: int = 50) -> None:
    """Tecator's protein, beside partial least squares with five-fold cross-validation."""
    meat = datasets.load_tecator()
    x = meat.drop(columns=["fat", "water", "protein"]).to_numpy()
    forms = {f"derivative {k}": savgol_filter(x, 11, 2, deriv=k) for k in (1, 2)}
    tables = {
        name: pd.DataFrame(own).add_prefix("x").assign(y=meat.protein).drop_duplicates()
        for name, own in ({"raw": x} | forms).items()
    }
    table = errors(splits(tables, runs, labels), (llsr, pls)).groupby("name", sort=False).mean()
    show(table.assign(ratio=table.llsr / table.pls))


if __name__ == "__main__":
    main(__doc__, [nine, development, spectra], flagged=[held_out])
