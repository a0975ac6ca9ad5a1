"""Write a fit of every family and every kind of term, with and without its data, and its numbers.

Run it once for a released format, with that release on the path:

    PYTHONPATH=path/to/release python tests/saved/write_models.py FORMAT
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from semireg import llsr, load

FOLDER = Path(__file__).parent
PROBIT = families.Binomial(families.links.Probit())
CALLS = {
    "plain": ("y ~ a + b + f", {}),
    "plain_and_linear": ("y ~ a + b + linear(f)", {"groups": "g", "weights": "n"}),
    "plain_imputed": ("y ~ a + gappy", {"missing": "impute"}),
    "plain_poisson": ("count ~ a + offset(log(n))", {"family": "poisson"}),
    "plain_multinomial": ("kind ~ a + b", {"family": "multinomial"}),
    "plain_ordinal": ("grade ~ a + b", {"family": "ordinal"}),
    "smooths": ("y ~ s(a, k=12) + s(b, c) + s(hour, period=24) + f", {}),
    "skewed": ("y ~ s(I(exp(6 * a)))", {}),
    "by": ("y ~ s(a, by=f, k=8) + s(b, by=c, k=8)", {}),
    "tensor": ("y ~ te(a, b, k=5)", {}),
    "linear": ("y ~ linear(a * f + poly(b, 2) + bs(c, df=4) + scale(hour)) + offset(c)", {}),
    "logged": ("log(size) ~ s(a, k=8) + (1 | g)", {}),
    "correlated": ("y ~ s(a, k=8) + c + (c | g)", {}),
    "uncorrelated": ("y ~ linear(a + c) + (c || g)", {}),
    "crossed": ("y ~ s(a, k=8) + (1 | g) + (1 | k)", {}),
    "ar1": ("y ~ s(a, k=8) + ar1(hour | g)", {}),
    "ar1_months": ("y ~ s(a, k=8) + ar1(month)", {}),
    "groups": ("y ~ s(a, k=8) + b", {"groups": "g"}),
    "sandwich": ("y ~ s(a, k=8) + b", {"cov_type": "HC3"}),
    "cluster": ("y ~ s(a, k=8) + b", {"cov_type": "cluster", "groups": "g"}),
    "imputed": ("y ~ s(a, k=8) + gappy + f", {"missing": "impute"}),
    "dispersion": ("y ~ s(a, k=8) + b", {"dispersion": "~ c + f"}),
    "censored": ("interval(lo, hi) ~ s(a, k=8) + b", {}),
    "student": ("wild ~ s(a, k=8) + b", {"family": "student"}),
    "binomial": ("event ~ s(a, k=8) + b", {"family": "binomial"}),
    "probit": ("event ~ s(a, k=8) + b", {"family": PROBIT}),
    "trials": ("cbind(yes, no) ~ s(a, k=8) + (1 | g)", {"family": "binomial"}),
    "poisson": ("count ~ s(a, k=8) + offset(log(n)) + (1 | g)", {"family": "poisson"}),
    "negative_binomial": ("clumped ~ s(a, k=8) + b", {"family": "negative_binomial"}),
    "gamma": ("size ~ s(a, k=8) + b", {"family": "gamma"}),
    "beta": ("share ~ s(a, k=8) + b", {"family": "beta"}),
    "tweedie": ("claim ~ s(a, k=8) + b", {"family": "tweedie"}),
    "inverse_gaussian": (
        "size ~ s(a, k=8)",
        {"family": families.InverseGaussian(families.links.Log())},
    ),
    "log_gaussian": ("size ~ s(a, k=8)", {"family": families.Gaussian(families.links.Log())}),
    "ordinal": ("grade ~ s(a, k=8) + b", {"family": "ordinal"}),
    "multinomial": ("kind ~ s(a, k=8) + b", {"family": "multinomial"}),
}


def table():
    df = runpy.run_path(str(FOLDER / "write_bases.py"))["table"](100, 80)
    grade = pd.qcut(df.y, 3, labels=["low", "middle", "high"])
    months = pd.date_range("2015-01-01", periods=len(df), freq="MS")
    return df.assign(
        share=df["size"] / (2 + df["size"]), grade=grade, kind=grade.astype(object), month=months
    )


def new_rows():
    """Return a few rows that are off the training rows. The last is in a new group."""
    new = table().tail(5)
    return new.assign(a=0.97 * new.a, g=[*new.g[:-1], 99])


def numbers(fit, has_data):
    """Return what the fit says of the new rows, and of its labels if it has them."""
    prediction = fit.get_prediction(new_rows())
    values = {"predicted": fit.predict(new_rows()), "std_error": prediction.se_mean}
    values["band"] = prediction.conf_int()
    if values["predicted"].ndim == 1:
        values["interval"] = prediction.conf_int(obs=True)
    values["coefficients"] = fit.coefficients["estimate"]
    if has_data:
        values |= {"edf": fit.edf, "loocv": fit.loocv}
    return {key: [float(f"{x:.10g}") for x in np.ravel(value)] for key, value in values.items()}


def main():
    folder = FOLDER / f"v{sys.argv[1]}_models"
    folder.mkdir(exist_ok=True)
    lines = []
    for name, (formula, arguments) in CALLS.items():
        fit = llsr(formula, table(), landmarks=20, **arguments)
        for stem, has_data in ((name, True), (f"{name}.light", False)):
            fit.save(folder / f"{stem}.semireg", data=has_data)
            saved = numbers(load(folder / f"{stem}.semireg"), has_data)
            lines.append(f"{json.dumps(stem)}: {json.dumps(saved)}")
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
