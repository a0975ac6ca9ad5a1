"""Time llsr and llr beside a peer in the same run. Needs scikit-learn, and Linux for memory."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from problems import Problem, cube, read_table
from scipy import linalg
from scipy.spatial.distance import cdist
from statsmodels.nonparametric.kernel_regression import KernelReg

from semireg import llr, llsr


def timed(work: Callable, *args, **kwargs) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    found = np.asarray(work(*args, **kwargs))
    return time.perf_counter() - start, found


def peak_gib() -> float:
    """Of this process alone: getrusage would count that of its parent too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20


def _measured(work: Callable, *args, **kwargs) -> tuple[float, np.ndarray, float]:
    seconds, found = timed(work, *args, **kwargs)
    return seconds, found, peak_gib()


def alone(work: Callable, *args, **kwargs) -> tuple[float, np.ndarray, float]:
    """Seconds, result and peak GiB of ``work`` in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, work, *args, **kwargs).result()


def fitted(problem: Problem, method: Callable = llsr, **settings) -> pd.Series:
    return method("y ~ .", problem.frame, **settings).fittedvalues


def rmse(problem: Problem, values: np.ndarray) -> float:
    return float(np.sqrt(np.mean((values - problem.truth)[problem.hidden] ** 2)))


def hide(table: pd.DataFrame, rows: int, labels: int) -> Problem:
    frame = table.sample(rows, random_state=0, ignore_index=True)
    return Problem("", 0, frame.assign(y=frame.y.iloc[:labels]), frame.y.to_numpy())


def kernelreg(problem: Problem) -> np.ndarray:
    x, seen = problem.frame.drop(columns="y").to_numpy(), ~problem.hidden
    return KernelReg(problem.frame.y[seen], x[seen], "c" * x.shape[1]).fit(x)[0]


def paper_system(problem: Problem, h: float, gamma: float) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations of the objective, in all n (d + 1) heights and slopes."""
    x, y, seen = peers.standardized(problem), problem.frame.y.fillna(0).to_numpy(), ~problem.hidden
    (n, d), weights = x.shape, np.exp(-cdist(x, x, "sqeuclidean") / (2 * h * h))
    matrix, right, heights = (
        np.zeros((n * (d + 1),) * 2),
        np.zeros(n * (d + 1)),
        slice(0, None, d + 1),
    )
    for j, w in enumerate(weights):
        own, z = slice(j * (d + 1), (j + 1) * (d + 1)), np.column_stack([np.ones(n), x - x[j]])
        matrix[own, own] += z.T * (w * (seen + gamma)) @ z
        matrix[own, heights] -= gamma * z.T * w
        matrix[heights, own] -= gamma * (z.T * w).T
        right[own] = z.T @ (w * seen * y)
    matrix[heights, heights] += np.diag(gamma * weights.sum(axis=0))
    return matrix, right


def tuning(_: Path) -> None:
    problem = cube(2500, 500, 3)
    peer, values = timed(kernelreg, problem)
    print(f"KernelReg: {peer:.1f} s, RMSE {rmse(problem, values):.4f}")
    for method in (llsr, llr):
        seconds, values = timed(fitted, problem, method)
        print(f"{method.__name__}: {peer / seconds:.0f} times faster ({seconds:.2f} s),", end=" ")
        print(f"RMSE {rmse(problem, values):.4f}")


def fixed(_: Path) -> None:
    problem = cube(1000, 100, 7)
    matrix, right = paper_system(problem, 1.0, 1.0)
    peer, solution = timed(lambda: linalg.cho_solve(linalg.cho_factor(matrix), right))
    runs = [timed(fitted, problem, h=1.0, gamma=1.0) for _ in range(3)]
    seconds, values = sorted(runs, key=lambda run: run[0])[1]
    print(f"Cholesky of the paper's system, assembly not counted: {peer:.2f} s")
    print(f"llsr, whole call: {peer / seconds:.1f} times faster ({seconds:.3f} s),", end=" ")
    print(f"largest difference {np.abs(values - solution[::8]).max():.0e}")


def wide(_: Path) -> None:
    problem = cube(1500, 300, 199)
    for solver in ("auto", "iterative"):
        seconds, _values, peak = alone(fitted, problem, h=10.0, gamma=1.0, solver=solver)
        print(f"solver={solver!r}: {seconds:.1f} s, {peak:.2f} GiB")


def million(_: Path) -> None:
    small = alone(fitted, cube(100_000, 1000, 5))[0]
    problem = cube(1_000_000, 1000, 5)
    seconds, values, peak = alone(fitted, problem)
    print(f"llsr: {seconds:.1f} s, {peak:.2f} GiB, RMSE {rmse(problem, values):.4f}")
    print(f"{seconds / small:.1f} times the {small:.1f} s of 100,000 rows", flush=True)
    peer, values, peak = alone(peers.gp_ard, problem)
    print(f"Gaussian process: {peer:.1f} s, {peak:.2f} GiB, RMSE {rmse(problem, values):.4f}")
    print(f"llsr takes {seconds / peer:.2f} of its time")


def landmarks(folder: Path) -> None:
    problem = hide(read_table(folder, "power_plant"), 5000, 200)
    for settings in ({}, {"gamma": 1.0}):
        (quick, few), (slow, every) = (
            timed(fitted, problem, landmarks=count, **settings) for count in ("auto", None)
        )
        ratio = rmse(problem, few) / rmse(problem, every)
        print(f"{settings}: RMSE ratio {ratio:.3f}, in {quick:.1f} s beside {slow:.1f} s")


def protein(folder: Path) -> None:
    table = pd.read_csv(folder / "protein_casp.csv.gz").rename(columns={"rmsd": "y"})
    problem = hide(table, len(table), len(table) // 2)
    for name, work in (("llsr", fitted), ("extra trees", peers.extra_trees)):
        seconds, values, peak = alone(work, problem)
        print(f"{name}: {seconds:.1f} s, {peak:.2f} GiB, RMSE {rmse(problem, values):.3f}")


PARTS = {part.__name__: part for part in (tuning, fixed, wide, million, landmarks, protein)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the power plant and protein data")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    for name in args.parts:
        print(f"\n{name}", flush=True)
        PARTS[name](args.folder)
