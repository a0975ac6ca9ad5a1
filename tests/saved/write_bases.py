"""Write penalized fits that depend on every part of the basis, and the numbers that each gave.

Run it once for a released format, with that release on the path, and never again:

    PYTHONPATH=path/to/release python tests/saved/write_bases.py
"""

import json
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from statsmodels.genmod import families

from semireg import datasets, llsr

NEW_ROWS = 6


def table(rows, labels):
    """Smooth, cyclic and grouped effects, and a response for each family."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.uniform(size=(rows, 3)), columns=["a", "b", "c"]).round(2)
    df = df.assign(hour=rng.integers(24, size=rows), f=rng.choice(list("pqr"), rows))
    df = df.assign(g=rng.integers(10, size=rows), k=rng.integers(6, size=rows))
    df = df.assign(n=rng.integers(3, 12, rows), gappy=df.b.where(df.index % 7 > 0))
    u, v, noise = rng.normal(size=10), rng.normal(size=10), rng.normal(0, 0.2, rows)
    eta = np.sin(5 * df.a) + df.a * df.b + 0.4 * np.cos(df.hour * np.pi / 12) + 0.3 * (df.f == "q")
    eta += 0.3 * u[df.g] + 0.5 * v[df.g] * df.c + 0.3 * v[df.k]
    chance, mean, y = 1 / (1 + np.exp(1 - 2 * eta)), np.exp(eta), eta + noise
    yes = rng.binomial(df.n, chance)
    responses = {
        "y": y,
        "additive": 2 * np.sin(7 * df.a) + 8 * (df.b - 0.5) ** 2 + df.c + noise,
        "wild": y + 6 * (df.index % 15 == 0),
        "lo": y.where(y > 0),
        "hi": y.clip(lower=0),
        "event": rng.binomial(1, chance),
        "yes": yes,
        "no": df.n - yes,
        "count": rng.poisson(df.n * mean),
        "clumped": rng.poisson(rng.gamma(2, 2 * mean)),
        "size": rng.gamma(8, mean / 8) + 0.01,
        "claim": rng.gamma(2 * rng.poisson(mean), 0.5),
    }
    return df.join(pd.DataFrame(responses).round(2).head(labels))


def pixels():
    """70 columns in one unit, which vary along a few directions."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(100, 3))
    x = causes @ rng.normal(size=(3, 70)) * rng.uniform(0.3, 2, 70) + rng.normal(size=(100, 70))
    y = (np.sin(causes[:, 0]) + causes[:, 1] + rng.normal(0, 0.1, 100)).round(2)
    return pd.DataFrame(x.round().astype(np.int8)).add_prefix("x").join(pd.Series(y[:50], name="y"))


def from_dask(formula, df):
    import dask.dataframe as dd

    with patch.multiple("semireg._formula.gather", SAMPLE_ROWS=200, FEWEST_ROWS=200):
        return llsr(formula, dd.from_pandas(df, npartitions=3))


def metrics(fit):
    """Those of the members of the average."""
    return [one["scaling"] for one in (fit.settings, *fit.settings.get("average", ()))]


def fits():
    """Each fit with its table. The assertions show that it reaches the code that it is here for."""
    df, long, wide = table(130, 100), table(3300, 1600), pixels()
    spiral = datasets.make_spiral(400, 20).round(3)
    found = {
        "graph": (llsr("y ~ x1 + x2", spiral), spiral),
        "unscaled": (llsr("y ~ .", wide), wide),
        "wide": (llsr("y ~ .", wide, scaling="standardize"), wide),
        "many_labels": (llsr("y ~ a + b", long), long),
        "many_labels_terms": (llsr("y ~ s(a) + s(b, hour)", long), long),
        "dask": (from_dask("y ~ a + b + f", table(2000, 60)), df),
        "copies": (llsr("y ~ s(a) + b", pd.concat([df, df], ignore_index=True)), df),
    }
    calls = {
        "curves": ("additive ~ a + b + c", {}),
        "line": ("y ~ a", {}),
        "tangent": ("y ~ a + b + c", {"h": 1.0, "tangent": 2, "form": "penalized"}),
        "joint_and_terms": ("y ~ a + b + linear(f)", {"groups": "g", "weights": "n"}),
        "smooths": ("y ~ s(a) + s(b, c) + s(hour, period=24) + f", {}),
        "by": ("y ~ s(a, by=f) + s(b, by=c)", {}),
        "linear": ("y ~ linear(a * f + poly(b, 2)) + offset(c)", {}),
        "slopes": ("y ~ s(a) + c + (1 | g) + (0 + c | g)", {}),
        "crossed": ("y ~ s(a) + (1 | g) + (1 | k)", {}),
        "sandwich": ("y ~ s(a) + b", {"cov_type": "HC3"}),
        "cluster": ("y ~ s(a) + b", {"cov_type": "cluster", "groups": "g"}),
        "imputed": ("y ~ s(a) + gappy + f", {"missing": "impute"}),
        "censored": ("interval(lo, hi) ~ s(a) + b", {}),
        "student": ("wild ~ s(a) + b", {"family": "student"}),
        "binary": ("event ~ a + b", {"family": "binomial"}),
        "trials": ("cbind(yes, no) ~ s(a) + (1 | g)", {"family": "binomial"}),
        "probit": ("event ~ s(a) + b", {"family": families.Binomial(families.links.Probit())}),
        "poisson": ("count ~ s(a) + offset(log(n)) + (1 | g)", {"family": "poisson"}),
        "negative_binomial": ("clumped ~ s(a) + b", {"family": "negative_binomial"}),
        "gamma": ("size ~ s(a) + b", {"family": "gamma"}),
        "tweedie": ("claim ~ s(a) + b", {"family": families.Tweedie(var_power=1.5)}),
        "inverse_gaussian": (
            "size ~ s(a) + b",
            {"family": families.InverseGaussian(families.links.Log())},
        ),
    }
    found |= {name: (llsr(formula, df, **rest), df) for name, (formula, rest) in calls.items()}
    fit = {name: pair[0] for name, pair in found.items()}
    assert {one.graph[0] for one in metrics(fit["graph"]) if one.graph} == {"penalty", "paths"}
    assert "unscaled" in [one.name for one in metrics(fit["unscaled"])]
    assert any(one.matrix.shape[1] > 60 for one in metrics(fit["wide"]))
    assert any(one.trend is not None for one in metrics(fit["curves"]))
    assert fit["many_labels"].nobs > 1500
    assert len(fit["many_labels"].fittedvalues) > 3000
    assert "100 labels are copies" in " ".join(str(fit["copies"].summary()).split())
    return found


def numbers(fit, new):
    frame = fit.get_prediction(new).summary_frame()
    found = {"predicted": fit.predict(new), "std_error": frame["mean_se"]}
    found |= {"edf": fit.edf, "loocv": fit.loocv}
    return {key: [float(f"{x:.10g}") for x in np.ravel(values)] for key, values in found.items()}


def main():
    from semireg._saving.archive import VERSION

    folder, lines = Path(__file__).with_name(f"v{VERSION}_bases"), []
    folder.mkdir(exist_ok=True)
    for name, (fit, df) in fits().items():
        fit.save(folder / f"{name}.semireg")
        # Off the training rows, and with a new group in the last one.
        new = df.tail(NEW_ROWS).dropna(axis=1, how="all").copy()
        new = new.assign(**{key: (0.97 * new[key]).round(4) for key in new if key in ("a", "x1")})
        if "g" in new:
            new.loc[new.index[-1], "g"] = 99
        rows = json.loads(new.to_json(orient="split", index=False))
        lines.append(f"{json.dumps(name)}: {json.dumps({'new': rows} | numbers(fit, new))}")
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
