"""Write fits whose formulas release 0.2.0 read in its own way, and their fitted values.

PYTHONPATH=path/to/0.2.0 python tests/saved/write_readings.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

from semireg import llsr

FORMULAS = {
    "intercept": "y ~ linear(0 + x + g) - 1",
    "responses": "y + z + k ~ linear(x)",
    "remainder": "y ~ linear(I(2 * k %% 7))",
    "scale": "scale(y, center=5) ~ linear(scale(x, scale=10) + standardize(z, rescale=3))",
}

if __name__ == "__main__":
    df = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (12, 3)), columns=["y", "x", "z"])
    df, folder = df.assign(k=range(12), g=list("pq") * 6), Path(__file__).with_name("v2_readings")
    folder.mkdir(exist_ok=True)
    fits = {name: llsr(formula, df) for name, formula in FORMULAS.items()}
    for name, fit in fits.items():
        fit.save(folder / f"{name}.semireg")
    fitted = pd.DataFrame({name: fit.fittedvalues for name, fit in fits.items()})
    fitted.to_csv(folder / "expected.csv", index=False)
