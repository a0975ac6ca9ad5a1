"""Measure the reading of tables: its speed, and the honesty of `missing="impute"`."""

import time
from collections.abc import Callable

import numpy as np
import pandas as pd
import patsy
from harness import each, held, main, show
from scipy import special

import semireg
from semireg._formula import model_frame


def _seconds(work: Callable, *arguments: object) -> float:
    times = []
    while sum(times) < 0.5 or len(times) < 2:
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def speed() -> None:
    """Milliseconds to read a table and to code new rows, and each over the time of patsy."""
    rng = np.random.default_rng(0)
    lines = {}
    for n_rows, n_columns in (2000, 8), (2000, 384), (1_000_000, 8):
        table = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
        table["g"] = rng.choice(list("abcde"), n_rows)
        right = " + ".join(table.columns)
        table["y"] = table.x0.where(table.index < 100)
        design = model_frame("y ~ .", table).design
        reading = _seconds(model_frame, "y ~ .", table)
        coding = _seconds(design.transform, table)
        learned = patsy.dmatrix(right, table[:100]).design_info
        lines[f"{n_rows:,} rows, {n_columns} columns and a factor"] = {
            "read": 1000 * reading,
            "read over patsy": reading / _seconds(patsy.dmatrix, right, table),
            "new rows": 1000 * coding,
            "new rows over patsy": coding / _seconds(patsy.dmatrix, learned, table),
        }
    show(pd.DataFrame(lines).T, 2)


def _with_gaps(job: tuple[str, str, int]) -> dict[str, float]:
    formula, shape, seed = job
    rng = np.random.default_rng(seed)
    z = rng.normal(size=400)
    x = 0.5 * z + rng.normal(size=400)
    is_b = rng.random(400) < special.expit(z - 0.5)
    x = np.exp(0.7 * x) if shape == "skewed" else x
    curve = {"straight": x, "curved": 2 * np.sin(1.5 * x), "skewed": 2 * np.log(np.abs(x))}[shape]
    truth = curve + z + 2 * is_b
    y = truth + rng.normal(0, 0.5, 400)
    lacks_x, lacks_g = rng.random((2, 400)) < 0.6 * special.expit(z)  # 30% each, more at high z
    table = pd.DataFrame({"x": x, "z": z, "g": np.where(is_b, "b", "a"), "y": y})
    table = table.mask(
        pd.DataFrame({"x": lacks_x, "g": lacks_g, "z": False, "y": table.index >= 150})
    )
    fit = semireg.llsr(formula, table, missing="impute", family="gaussian")
    effect = fit.marginal_effects(terms="g").iloc[0]
    prediction = fit.get_prediction()
    in_band = held(prediction.conf_int(), truth)
    return {
        "effect of 2": effect.estimate,
        "its interval": effect.conf_low <= 2 <= effect.conf_high,
        "band, no gap": in_band[~(lacks_x | lacks_g)].mean(),
        "band, no number": in_band[lacks_x].mean(),
        "band, no level": in_band[lacks_g].mean(),
        "new response, any gap": held(prediction.conf_int(obs=True), y)[lacks_x | lacks_g].mean(),
    }


def gaps(runs: int = 40) -> None:
    """Coverage of 95% intervals when a number and a factor are each missing in 30% of the rows."""
    cases = [
        ("y ~ linear(x + z + g)", "straight"),
        ("y ~ s(x) + z + g", "curved"),
        ("y ~ x + z + g", "curved"),
        ("y ~ x + z + g", "skewed"),
    ]
    lines = {
        case: pd.DataFrame(each(_with_gaps, [(*case, seed) for seed in range(runs)])).mean()
        for case in cases
    }
    show(pd.DataFrame(lines).T)


if __name__ == "__main__":
    main(__doc__, [speed, gaps])
