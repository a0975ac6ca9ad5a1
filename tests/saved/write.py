"""Write the files of the current format version, and what each predicts at a few new rows."""

from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Gamma
from statsmodels.genmod.families.links import Log

from semireg import Result, datasets, harmonic, interval_lwr, llr, llreg, llsr, lwr, wkr
from semireg._saving.archive import VERSION

FORMULA = "ozone ~ temp + wind + half"
SMALL = {"landmarks": 20}  # a file holds the bases, which grow with the square of this
NEW = {
    "temp": [60, 68, 75, 81, 88, 94],
    "wind": [14.0, 6.0, 10.5, 12.0, 5.0, 8.0],
    "half": ["early", "late"] * 3,
}


def fits() -> dict[str, Result]:
    df = datasets.load_airquality()
    df.index = pd.date_range("1973-05-01", periods=len(df), name="date")
    df = df.assign(half=np.where(df.month < 7, "early", "late"))
    df = df.assign(lo=df.ozone.where(df.ozone > 15), hi=df.ozone.clip(lower=15))
    censored = FORMULA.replace("ozone", "interval(lo, hi)")
    grid = pd.MultiIndex.from_product([range(50, 110), np.arange(60) / 3], names=["temp", "wind"])
    large = pd.concat([df, grid.to_frame()], ignore_index=True)
    terms = "ozone ~ s(temp, by=half) + s(wind, period=20) + (1 | half) + offset(log(temp))"
    spiral = datasets.make_spiral(400, 20)
    spiral = spiral.assign(
        temp=78 + 10 * spiral.x1 / spiral.x1.std(), wind=10 + 3 * spiral.x2 / spiral.x2.std()
    )
    found = {
        "fixed": llsr("log(ozone) ~ center(temp) + wind + half", df, h=0.8, gamma=0.5),
        "searched": llr(FORMULA, df),
        "default": llsr(FORMULA, df, **SMALL),
        "local": llsr(FORMULA, df, form="local"),
        "terms": llsr(terms, df, family="negative_binomial"),
        "surface": llsr(
            "ozone ~ s(temp, wind) + half", df, family=Gamma(Log()), cov_type="HC1", **SMALL
        ),
        "binary": llsr("I(ozone > 40) ~ temp + wind", df.dropna(), family="binomial", **SMALL),
        "censored": llsr(censored, df, groups="month", **SMALL),
        "graph": llsr("y ~ temp + wind", spiral),
        "landmarks": llsr("ozone ~ bs(temp, df=4) + wind", df, h=2, gamma=1, landmarks=60),
        "intervals": llsr(censored, df, h=1, gamma=0.5),
        "wkr": wkr(FORMULA, df, h=0.5, weights="month"),
        "llreg": llreg(FORMULA, df, h=2, lam=0.1, neighbors=10),
        "harmonic": harmonic("ozone ~ temp + wind", large, neighbors=8, lam=0.5, normalized=True),
        "lwr": lwr(FORMULA, df, lam=0.5, loss="absolute"),
        "interval_lwr": interval_lwr(censored, df, lam=0.8),
    }
    graph = found["graph"].settings
    assert any(one["scaling"].graph for one in (graph, *graph.get("average", ())))
    return found


def numbers(fit: Result) -> dict[str, pd.Series]:
    """By the ending of their columns' names. A penalized fit also gives its errors."""
    found = {"": fit.predict(NEW)}
    if fit.settings.get("form") == "penalized":
        prediction = fit.get_prediction(NEW)
        found |= {".se": prediction.se_mean, ".upper": prediction.conf_int(obs=True)["upper"]}
    return found


def main() -> None:
    folder, expected = Path(__file__).parent, pd.DataFrame(NEW)
    for name, fit in fits().items():
        fit.save(folder / f"v{VERSION}_{name}.semireg")
        if fit.settings.get("form") == "penalized":
            fit.save(folder / f"v{VERSION}_{name}.light.semireg", data=False)
        for ending, values in numbers(fit).items():
            expected[name + ending] = values
    expected.to_csv(folder / f"v{VERSION}_expected.csv", index=False)


if __name__ == "__main__":
    main()
