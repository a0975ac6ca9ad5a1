"""Test the default's prior where it is most easily wrong: structure, classes, trends and texts."""

from collections.abc import Callable
from pathlib import Path

import many
import numpy as np
import pandas as pd
from harness import held, main, rms, show, show_means, show_ratios
from problems import Problem
from scipy import special
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.model_selection import KFold
from truths import as_columns, hill

from semireg import datasets, llsr

# Each has a function of the columns and the level, the labels, the noise and the right formula.
BY_LEVEL, PRODUCT = "y ~ g + s(x0, by=g)", "y ~ te(x0, x1)"
STRUCTURES = {
    "a wave in each level": (lambda x, g: np.sin((13 + 4 * g) * x.x0 + 2 * g), 60, 0.1, BY_LEVEL),
    "a wave in one level": (
        lambda x, g: np.where(g == 0, np.sin(25 * x.x0), g * x.x0),
        120,
        0.1,
        BY_LEVEL,
    ),
    "a product of lines": (lambda x, g: 8 * (x.x0 - 0.5) * (x.x1 - 0.5), 40, 0.4, PRODUCT),
    "a product of waves": (lambda x, g: np.sin(6 * x.x0) * np.cos(3 * x.x1), 40, 0.2, PRODUCT),
}
# Each has the log odds of the later classes against the first, the columns and the labels.
LOG_ODDS = {
    "weak line": (lambda x: [1.5 * x.x0 - 0.75], 1, 100),
    "line": (lambda x: [5 * x.x0 - 2.5], 3, 60),
    "wave": (lambda x: [1.5 * np.sin(2 * np.pi * x.x0)], 1, 100),
    "hill": (lambda x: [4 * hill(x) - 1.5], 2, 100),
    "product": (lambda x: [12 * (x.x0 - 0.5) * (x.x1 - 0.5)], 3, 100),
    "rare": (lambda x: [3 * x.x0**2 - 3], 2, 200),
    "3 classes, lines": (lambda x: [4 * x.x0 - 2, 4 * x.x1 - 2], 3, 90),
    "3 classes, curves": (lambda x: [2 * np.sin(2 * np.pi * x.x0), 3 * x.x1**2 - 1], 2, 150),
    "4 classes": (lambda x: [4 * hill(x) - 1.5, 2 * x.x0 - 1, 2 - 4 * x.x1], 3, 150),
}
TEXTS = {"amazon": "gaussian", "emobank": "gaussian", "movie": "binomial", "banking": "multinomial"}
EMBEDDING = [f"e{number}" for number in range(384)]


def structure(runs: int = 12) -> None:
    """RMSE of the plain formula, over that of the formula which names the structure. Then Gong."""
    rows = []
    for name, (function, labels, noise, formula) in STRUCTURES.items():
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            x, level = as_columns(rng.uniform(size=(400, 2))), rng.integers(3, size=400)
            truth = function(x, level)
            y = pd.Series(rng.normal(truth, noise)[:labels])
            frame = x.assign(g=np.take(list("abc"), level), y=y)
            plain, named = (llsr(f, frame).fittedvalues - truth for f in ("y ~ .", formula))
            rows.append({"name": name, "plain": rms(plain), "named": rms(named)})
    table = pd.DataFrame(rows).groupby("name", sort=False).agg(rms)
    show(table.assign(ratio=table.plain / table.named))
    gongs = (datasets.make_gong(seed=seed) for seed in range(30))
    errors = [rms((llsr("y ~ x", df).fittedvalues - df.truth)[df.y.isna()]) ** 2 for df in gongs]
    print(f"Gong's median squared error is {np.median(errors):.4f}")


def _class_band(log_odds: Callable, columns: int, labels: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    x = as_columns(rng.uniform(size=(labels + 100, columns)))
    chances = special.softmax(np.transpose([0 * x.x0, *log_odds(x)]), axis=1)
    y = pd.Series(rng.multinomial(1, chances[:labels]).argmax(axis=1))
    family = "binomial" if chances.shape[1] == 2 else "multinomial"
    band = llsr("y ~ .", x.assign(y=y), family=family).get_prediction(x[labels:]).conf_int()
    ends = np.column_stack([np.ravel(band["lower"]), np.ravel(band["upper"])])
    truth = chances[labels:, 1] if family == "binomial" else chances[labels:].ravel()
    return {"coverage": held(ends, truth).mean(), "width": np.diff(ends).mean()}


def class_bands(runs: int = 20) -> None:
    """How often 95% bands hold the true chances of 0/1 responses and of classes."""
    show_means(
        {name: [_class_band(*case, s) for s in range(runs)] for name, case in LOG_ODDS.items()}
    )


def beyond(runs: int = 30) -> None:
    """How often the band holds a trend of the years 2015 to 2020, continued to later years."""
    years, later = np.repeat(np.arange(2015, 2021), 15), np.array([2022, 2025, 2030, 2050])
    families = {
        "gaussian": (lambda eta: eta, lambda rng, mean: rng.normal(mean, 0.3)),
        "poisson": (np.exp, lambda rng, mean: rng.poisson(mean)),
        "binomial": (special.expit, lambda rng, mean: rng.binomial(1, mean)),
    }
    found = {family: [] for family in families}
    for family, (mean, draw) in families.items():
        for seed in range(runs):
            y = draw(np.random.default_rng(seed), mean(0.4 * (years - 2018)))
            fit = llsr("y ~ year", pd.DataFrame({"year": years, "y": y}), family=family)
            band = fit.get_prediction({"year": later}).conf_int()
            found[family].append(
                dict(zip(later, held(band, mean(0.4 * (later - 2018))), strict=True))
            )
    show_means(found)


def _with_copies(problem: Problem) -> dict[str, float]:
    frame = problem.frame.assign(y=problem.frame.y[:40])
    fit = llsr("y ~ .", pd.concat([frame, frame[:30]], ignore_index=True))
    prediction, truth = fit.get_prediction(frame[40:]), np.asarray(problem.truth)[40:]
    return {
        "headline over true": fit.expected_error / rms(prediction.predicted_mean - truth),
        "coverage": held(prediction.conf_int(obs=True), truth).mean(),
    }


def copies() -> None:
    """The headline error and the prediction intervals, with 30 of 40 labels in the table twice."""
    show(pd.DataFrame(map(_with_copies, many.problems()[::3])).agg(["median", "mean"]))


def _text_errors(table: pd.DataFrame, family: str, labels: int) -> dict[str, float]:
    truth = table.y.to_numpy()

    def error(values: np.ndarray) -> float:
        if family == "gaussian":
            return rms((values - truth)[labels:]) / truth.std()
        return np.mean((values != truth)[labels:])

    def peer(x: np.ndarray) -> float:
        model = RidgeCV(np.logspace(-3, 3, 13))
        if family != "gaussian":
            model = LogisticRegressionCV(Cs=[1, 10, 100, 1000], cv=KFold(4), scoring="accuracy")
        return error(model.fit(x[:labels], truth[:labels]).predict(x))

    def ours(columns: list[str]) -> float:
        fit = llsr("y ~ .", table[columns].assign(y=table.y[:labels]), family=family)
        values = np.asarray(
            fit.predict(which="class") if family == "multinomial" else fit.predict()
        )
        return error(values > 0.5 if family == "binomial" else values)

    embedding, proxy = table[EMBEDDING].to_numpy(), pd.get_dummies(table[["proxy"]]).to_numpy(float)
    peers = {"embedding": embedding, "proxy": proxy, "both": np.c_[proxy, embedding]}
    errors = {name: peer(x) for name, x in peers.items()}
    return errors | {"llsr": ours(EMBEDDING), "llsr, both": ours(["proxy", *EMBEDDING])}


def texts(folder: Path, runs: int = 4) -> None:
    """Embedded texts, alone and with a cheap model's guess, beside ridge or logistic regression."""
    rows = []
    for name, family in TEXTS.items():
        whole = pd.read_parquet(folder / f"texts_{name}.parquet")
        whole = whole.astype(dict.fromkeys(EMBEDDING, float))
        for seed in range(runs):
            table = whole.sample(frac=1, random_state=seed, ignore_index=True)
            for labels in (50, 200):
                rows.append({"task": name, "labels": labels} | _text_errors(table, family, labels))
    table = pd.DataFrame(rows).groupby(["task", "labels"]).mean()
    best = table[["embedding", "proxy", "both"]].min(axis=1)
    ratios = pd.DataFrame(
        {"alone": table.llsr / table.embedding, "both": table["llsr, both"] / best}
    )
    show(table.join(ratios.add_prefix("ratio, ")))
    show_ratios("Over the best peer", ratios.stack().rename(index=str))


if __name__ == "__main__":
    main(__doc__, [structure, class_bands, beyond, copies, texts])
