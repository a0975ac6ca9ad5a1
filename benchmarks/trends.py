"""How often the default's trends and term tests find a linear effect, beside least squares.

Each table has 500 rows, of which 60 are labeled. The response is a line in z, a curve in w, and
noise; the column x has a linear effect or none. Least squares is given x, z and w as lines.
"""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from harness import each, main, show

from semireg import llsr

ROWS, LABELS, LEVEL = 500, 60, 0.05
EFFECT = 0.45  # per SD of x, where the noise has SD 1
SHAPES = {
    "normal": lambda normal, rng: normal,
    "lognormal": lambda normal, rng: np.exp(normal),
    "60% zeros": lambda normal, rng: np.where(normal > 0.253, rng.exponential(size=ROWS), 0),
}


def _found(job: tuple[str, str, int]) -> dict[str, bool]:
    shape, truth, seed = job
    rng = np.random.default_rng(seed)
    normal, z, w, noise = rng.normal(size=(4, ROWS))
    if truth == "none, but tied to w":
        normal = 0.7 * w + 0.51**0.5 * normal
    x = SHAPES[shape](normal, rng)
    effect = {"line": EFFECT * x / x.std(), "U": EFFECT * normal**2}.get(truth, 0)
    y = effect + 0.7 * z + 0.5 * w**2 + noise
    table = pd.DataFrame({"x": x, "z": z, "w": w, "y": y}).assign(y=lambda d: d.y[:LABELS])
    fit = llsr("y ~ x + z + w", table)
    p_values = {
        "trend": fit.tidy().set_index("term").p_value["x"],
        "term_tests": fit.term_tests.p_value["x"],
        "least squares": smf.ols("y ~ x + z + w", table).fit().pvalues["x"],
    }
    return {name: p_value < LEVEL for name, p_value in p_values.items()}


def _shares(cases: list[tuple[str, str]], runs: int) -> pd.DataFrame:
    rows = {
        case: pd.DataFrame(each(_found, [(*case, seed) for seed in range(runs)])).mean()
        for case in cases
    }
    return pd.DataFrame(rows).T


def power(runs: int = 100) -> None:
    """The share of runs that find an effect, and the trend's share over that of least squares."""
    shares = _shares([*((shape, "line") for shape in SHAPES), ("normal", "U")], runs)
    show(shares.assign(ratio=shares["trend"] / shares["least squares"]))


def size(runs: int = 100) -> None:
    """The share of runs that find an effect where there is none."""
    truths = "none", "none, but tied to w"
    show(_shares([(shape, truth) for truth in truths for shape in SHAPES], runs))


if __name__ == "__main__":
    main(__doc__, [power, size])
