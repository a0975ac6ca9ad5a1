"""Fits to many labels, beside mgcv's bam and lme4's lmer.

Times are CPU seconds on one thread, and count every fitted value. Each is the least of a few runs.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import alone, main, rms, show
from problems import cube
from scale import BAM_FORMULA
from threadpoolctl import threadpool_limits

from semireg import llsr
from semireg._families import FAMILIES
from semireg._families.predictive import predictive_quantile

ADDITIVE = "y ~ s(a) + s(b) + s(c)"
R_SCRIPT = """
suppressMessages({{library(mgcv); library(lme4)}})
all <- read.csv("table.csv"); rows <- all[!is.na(all$y), ]
seconds <- min(replicate({runs}, sum(system.time({{fit <- {call}; values <<- {values}}})[1:2])))
writeBin(c(seconds, as.vector(values)), "answer")
"""


def in_r(call: str, frame: pd.DataFrame, runs: int) -> tuple[float, np.ndarray]:
    values = "fitted(fit)" if frame.y.notna().all() else "predict(fit, all, type = 'response')"
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "table.csv"), index=False)
        script = R_SCRIPT.format(runs=runs, call=call, values=values)
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(["Rscript", "-e", script], cwd=folder, env=os.environ | threads, check=True)
        found = np.fromfile(Path(folder, "answer"))
    return found[0], found[1:]


def ours(formula: str, frame: pd.DataFrame, runs: int, **arguments) -> tuple[float, np.ndarray]:
    seconds = []
    with threadpool_limits(1):
        for _ in range(runs):
            start = time.process_time()
            values = llsr(formula, frame, **arguments).fittedvalues
            seconds.append(time.process_time() - start)
    return min(seconds), np.asarray(values)


def _beside(runs: dict[str, tuple[float, np.ndarray]], truth: np.ndarray) -> None:
    rows = [(seconds, rms(values - truth)) for seconds, values in runs.values()]
    table = pd.DataFrame(rows, list(runs), ["seconds", "RMSE"])
    show(pd.concat([table, (table.iloc[0] / table.iloc[1]).to_frame("ratio").T]), 4)


def additive(labels: int) -> tuple[pd.DataFrame, np.ndarray]:
    a, b, c = np.random.default_rng(0).uniform(size=(3, labels))
    eta = 0.5 * np.sin(6 * a) + 2 * (b - 0.5) ** 2 + 0.8 * np.exp(-30 * (c - 0.4) ** 2)
    return pd.DataFrame({"a": a, "b": b, "c": c}), eta


def counts(labels: int = 200_000, runs: int = 2) -> None:
    """Three smooths of a Poisson response, beside bam."""
    frame, eta = additive(labels)
    frame["y"] = np.random.default_rng(1).poisson(np.exp(eta))
    call = f"bam({ADDITIVE}, family = poisson, data = rows, discrete = TRUE)"
    found = {"llsr": ours(ADDITIVE, frame, runs, family="poisson"), "bam": in_r(call, frame, runs)}
    _beside(found, np.exp(eta))


def joint(labels: int = 100_000, runs: int = 2) -> None:
    """The Cube with half of its rows labeled. bam is told which two columns interact."""
    problem = cube(2 * labels, labels, 5)
    call = f"bam({BAM_FORMULA}, data = rows, discrete = TRUE)"
    found = {"llsr": ours("y ~ .", problem.frame, runs), "bam": in_r(call, problem.frame, runs)}
    _beside(found, np.asarray(problem.truth))


def _grouped(levels: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng, g = np.random.default_rng(0), np.arange(4 * levels) // 4
    x = rng.normal(size=len(g))
    truth = x + rng.normal(size=levels)[g]
    return pd.DataFrame({"x": x, "g": g, "y": truth + rng.normal(size=len(g))}), truth


def _fit_groups(levels: int) -> None:
    llsr("y ~ linear(x) + (1 | g)", _grouped(levels)[0]).summary()


def random_levels(runs: int = 1) -> None:
    """A random intercept with 100,000 levels of four labels, beside lmer; then peak memory."""
    frame, truth = _grouped(100_000)
    found = {"llsr": ours("y ~ linear(x) + (1 | g)", frame, runs)}
    _beside(found | {"lmer": in_r("lmer(y ~ x + (1 | g), rows)", frame, runs)}, truth)
    peaks = {levels: alone(_fit_groups, levels).peak_gib for levels in (100, 100_000, 200_000)}
    show(pd.Series(peaks, name="peak GiB, with the summary").to_frame(), 2)


def growth(labels: int = 100_000, runs: int = 1) -> None:
    """Seconds for three smooths in each family, with a tenth of the labels and with all."""
    frame, eta = additive(labels)
    seconds, rng = {}, np.random.default_rng(1)
    ones = np.ones(labels)
    grades = np.digitize(rng.logistic(2 * eta), [0, 2])
    for name, family in ((name, build()) for name, build in FAMILIES.items()):
        parameters = np.array([0.1, 1.5, 1.0])[: len(family.parameter_names)]
        if family.class_kind:
            frame["y"] = grades
        else:
            levels = rng.uniform(size=labels)
            frame["y"] = predictive_quantile(family, parameters, eta, 0 * ones, ones, levels)
        tables = frame.head(labels // 10), frame
        seconds[name] = [ours(ADDITIVE, table, runs, family=name)[0] for table in tables]
    table = pd.DataFrame(seconds, [labels // 10, labels]).T
    show(table.assign(ratio=table[labels] / table[labels // 10]), 2)


if __name__ == "__main__":
    main(__doc__, [counts, joint, random_levels, growth])
