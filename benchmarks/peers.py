"""What users would pick instead. Each peer maps a Problem to a fitted value for every row."""

import io
import subprocess
import warnings

import numpy as np
import pandas as pd
from problems import Problem
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV

warnings.filterwarnings("ignore", category=ConvergenceWarning)

GAM = """
rows <- read.csv(file("stdin"))
model <- mgcv::gam({formula}, data = rows, method = "REML")
writeLines(format(predict(model, rows), digits = 12))
"""


def standardized(problem: Problem) -> np.ndarray:
    x = pd.get_dummies(problem.frame.drop(columns="y"), drop_first=True).to_numpy(float)
    x = x[:, x.std(axis=0) > 0]
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)


def fit_predict(model, problem: Problem) -> np.ndarray:
    x, seen = standardized(problem), ~problem.hidden
    model.fit(x[seen], problem.frame.y[seen])
    return np.concatenate([model.predict(x[i : i + 20_000]) for i in range(0, len(x), 20_000)])


def matern(lengths) -> GaussianProcessRegressor:
    signal = kernels.ConstantKernel() * kernels.Matern(lengths, (1e-3, 1e3), nu=2.5)
    return GaussianProcessRegressor(signal + kernels.WhiteKernel(0.1), normalize_y=True)


def ridge(problem: Problem) -> np.ndarray:
    return fit_predict(RidgeCV(np.logspace(-6, 3, 28)), problem)


def extra_trees(problem: Problem) -> np.ndarray:
    return fit_predict(ExtraTreesRegressor(300, random_state=0), problem)


def gp(problem: Problem) -> np.ndarray:
    """A Matérn Gaussian process with one length."""
    return fit_predict(matern(np.sqrt(standardized(problem).shape[1])), problem)


def gp_ard(problem: Problem) -> np.ndarray:
    """The same with a length for each column."""
    columns = standardized(problem).shape[1]
    return fit_predict(matern(np.full(columns, np.sqrt(columns))), problem)


def mgcv(problem: Problem) -> np.ndarray:
    """An additive model by REML, with k = 40 for a lone curve. NaN past 24 columns."""
    table = pd.DataFrame(standardized(problem)).add_prefix("x")
    if table.shape[1] > 24:
        return np.full(len(table), np.nan)
    labels = table[~problem.hidden]
    smooth = labels.nunique() > 10
    k = min(10, 1 + (len(labels) - 2 - sum(~smooth)) // max(1, sum(smooth)))
    basis = "k = 40" if table.shape[1] == 1 else f"k = {k}, bs = 'cs'"
    terms = [f"s({name}, {basis})" if smooth[name] and k > 2 else name for name in table]
    script = GAM.format(formula="y ~ " + " + ".join(terms))
    rows = table.assign(y=problem.frame.y).to_csv(index=False)
    run = subprocess.run(["Rscript", "-e", script], input=rows, text=True, capture_output=True)
    run.check_returncode()
    return np.loadtxt(io.StringIO(run.stdout))


PEERS = {peer.__name__: peer for peer in (ridge, extra_trees, gp, gp_ard, mgcv)}
