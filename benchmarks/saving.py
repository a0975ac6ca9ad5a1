"""The time to load a saved fit beside the time to fit it, and the sizes of its files."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import main, show

from semireg import llsr, load

MODELS = {
    "y ~ s(a) + s(b)": "gaussian",
    "y ~ s(a) + f + (1 | g)": "gaussian",
    "count ~ s(a) + s(b)": "poisson",
    "y ~ a + b + f": "gaussian",
}


def cpu_seconds(work, runs):
    """The least of several runs."""
    found = []
    for _ in range(runs):
        start = time.process_time()
        work()
        found.append(time.process_time() - start)
    return min(found)


def loading(labels=50_000, runs=3):
    """CPU time of load over that of the fit (target: under 0.1), and megabytes on disk."""
    rng, lines = np.random.default_rng(0), {}
    df = pd.DataFrame(rng.uniform(size=(labels, 2)), columns=["a", "b"])
    df = df.assign(f=rng.choice(list("pqr"), labels), g=rng.integers(100, size=labels))
    mean = np.sin(6 * df.a) + df.b**2 + 0.3 * (df.f == "q") + 0.3 * np.sin(df.g)
    df = df.assign(y=rng.normal(mean, 0.3), count=rng.poisson(np.exp(mean)))

    def measure(formula, family, whole, light):
        (fit := llsr(formula, df, family=family)).save(whole)
        fit.save(light, data=False)
        fitting = cpu_seconds(lambda: llsr(formula, df, family=family), runs)
        reading = cpu_seconds(lambda: load(whole), 5 * runs)
        sizes = {"MB": whole.stat().st_size / 1e6, "MB without data": light.stat().st_size / 1e6}
        return {"fit": fitting, "load": reading, "ratio": reading / fitting} | sizes

    with tempfile.TemporaryDirectory() as folder:
        for formula, family in MODELS.items():
            lines[formula] = measure(formula, family, Path(folder, "whole"), Path(folder, "light"))
    show(pd.DataFrame.from_dict(lines, orient="index"))


if __name__ == "__main__":
    main(__doc__, [loading])
