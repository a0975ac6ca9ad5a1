"""Adjusted means, contrasts and tests of terms: their coverage, their size and their cost."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from harness import by_key, each, held, main, show, show_means
from scipy.special import expit

from semireg import Result, llsr

EFFECTS = np.array([0.0, 0.3, 0.6, 1.2])
COVERED = {
    "a smooth": ("gaussian", "y ~ s(x) + g"),
    "a smooth, counts": ("poisson", "n ~ s(x) + g"),
    "a smooth, events": ("binomial", "event ~ s(x) + g"),
    "a smooth, groups": ("gaussian", "v ~ s(x) + g + (1 | site)"),
    "a group's treatment": ("gaussian", "u ~ s(x) + arm + (1 | site)"),
    "the default": ("gaussian", "y ~ x + z + g"),
    "the default, counts": ("poisson", "n ~ x + z + g"),
    "the default, groups": ("gaussian", "u ~ x + arm + (1 | site)"),
}
TESTED = {
    "linear": ("gaussian", "y ~ linear(x + I(x**2) + g * h + z)", ["h", "g:h", "z"]),
    "events": ("binomial", "event ~ s(x) + g + h + s(z)", ["h", "s(z)"]),
    "counts": ("poisson", "n ~ s(x) + g * h", ["h", "g:h"]),
    "groups": ("gaussian", "v ~ s(x) + g + arm + h + (1 | site)", ["arm", "h"]),
    "a needless group": ("gaussian", "y ~ s(x) + g + (1 | site)", ["(1 | site)"]),
    "the default": ("gaussian", "y ~ x + z + g + h", ["z", "h"]),
    "the default, crossed": ("gaussian", "y ~ x + g * h", ["h", "g:h"]),
}


def _curve(x: pd.Series) -> pd.Series:
    return x - x**2


def _trial(seed: int, labels: int = 120) -> pd.DataFrame:
    """200 rows in 20 sites. The labels are a random part, and neither z nor h has an effect."""
    rng, site = np.random.default_rng(seed), np.arange(200) % 20
    g, arm = rng.integers(4, size=200), site % 4
    frame = pd.DataFrame({"g": pd.Categorical(g), "arm": pd.Categorical(arm), "site": site})
    frame["x"], frame["z"] = rng.uniform(-1, 1, 200) + g / 10, rng.normal(size=200)
    frame["h"] = rng.choice(list("abc"), 200)
    mean, noise, effect = _curve(frame.x), rng.normal(size=200), rng.normal(0, 0.7, 20)[site]
    eta = mean + EFFECTS[g]
    responses = {"y": eta + noise, "v": eta + effect + noise, "n": rng.poisson(np.exp(eta))}
    responses |= {"u": mean + EFFECTS[arm] + effect + noise, "event": rng.binomial(1, expit(eta))}
    return frame.join(pd.DataFrame(responses).sample(labels, random_state=rng))


def _covered(family: str, formula: str, seed: int) -> dict[str, float]:
    frame, inverse = _trial(seed), {"poisson": np.exp, "binomial": expit}.get(family, np.asarray)
    truth = np.array([inverse(_curve(frame.x) + effect).mean() for effect in EFFECTS])
    pairs = np.subtract.outer(truth, truth)[np.triu_indices(4, 1)]
    means = llsr(formula, frame, family=family).adjusted_means("arm" if "arm" in formula else "g")

    def holds(table: object, values: np.ndarray) -> np.ndarray:
        return held(table.to_frame()[["conf_low", "conf_high"]], values)

    return {
        "means": holds(means, truth).mean(),
        "contrasts": holds(means.contrast(adjust="none"), pairs).mean(),
        "all six by Tukey": holds(means.contrast(), pairs).all(),
    }


def coverage(runs: int = 200) -> None:
    """95% intervals for four adjusted means and their differences; 120 labels among 200 rows."""
    show_means({name: each(partial(_covered, *one), range(runs)) for name, one in COVERED.items()})


def _curves_covered(seed: int) -> dict[str, float]:
    frame = _trial(seed, 200)
    frame["y"] += (frame.h == "a") * np.sin(2 * frame.x) - EFFECTS[frame.g.astype(int)]
    fit = llsr("y ~ s(x, by=h)", frame)
    table = fit.adjusted_means("h", by="x", at={"h": ["a", "b"]}).contrast().to_frame()
    truth = np.sin(2 * table.index.get_level_values("x"))
    return {"coverage": held(table[["conf_low", "conf_high"]], truth).mean()}


def curves(runs: int = 200) -> None:
    """The 95% band for the difference between two by= curves, averaged along it; 200 labels."""
    show_means({"s(x, by=h)": each(_curves_covered, range(runs))})


def _rejected(name: str, seed: int) -> dict[tuple[str, str], dict]:
    family, formula, terms = TESTED[name]
    p_values = llsr(formula, _trial(seed), family=family).term_tests.p_value
    return {(name, term): {"rejects at 5%": p_values[term] <= 0.05} for term in terms}


def size(runs: int = 300) -> None:
    """How often term_tests rejects a term that has no effect; 120 labels."""
    found = {}
    for name in TESTED:
        found |= by_key(each(partial(_rejected, name), range(runs)))
    show_means(found)


def _levels(count: int, rows: int, labels: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    g, x = rng.integers(count, size=rows), rng.normal(size=rows)
    y = np.sin(x) + rng.normal(size=count)[g] + rng.normal(size=rows)
    return pd.DataFrame({"g": pd.Categorical(g), "x": x}).assign(y=pd.Series(y[:labels]))


def _columns(count: int, rows: int, labels: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(size=(rows, count))).add_prefix("x")
    return x.assign(y=(np.sin(5 * x.x0) + x.x1 * x.x2 + rng.normal(0, 0.3, rows)).head(labels))


def _everything(fit: Result) -> None:
    str(fit.summary())
    fit.get_prediction().summary_frame()
    fit.marginal_effects()
    fit.estimate_mean()


def _seconds(formula: str, frame: pd.DataFrame, work: Callable, runs: int) -> dict[str, float]:
    times = []
    for _ in range(runs):
        start = time.process_time()
        fit = llsr(formula, frame)
        middle = time.process_time()
        work(fit)
        times.append((middle - start, time.process_time() - middle))
    fitting, after = np.min(times, axis=0)
    return {"fit": fitting, "after": after, "ratio": after / fitting}


def speed(runs: int = 2) -> None:
    """CPU seconds for what follows a fit, beside the fit's: the least of some runs."""
    pairs, summary = (
        lambda fit: fit.adjusted_means("g").contrast().to_frame(),
        lambda fit: str(fit.summary()),
    )
    cases = {("summary, intervals, effects, mean", "y ~ ."): (_columns(5, 1000, 100), _everything)}
    for formula in ("y ~ linear(x + g)", "y ~ s(x) + g", "y ~ x + g"):
        cases["45 pairs, 100,000 labels", formula] = _levels(10, 100_000, 100_000), pairs
        cases["summary, 300 levels", formula] = _levels(300, 4000, 3000), summary
    found = {key: _seconds(key[1], *case, runs) for key, case in sorted(cases.items())}
    smooths = "y ~ " + " + ".join(f"s(x{j})" for j in range(40))
    found["summary", "40 smooths"] = _seconds(smooths, _columns(40, 3000, 2000), summary, runs)
    show(pd.DataFrame(found).T, 2)


if __name__ == "__main__":
    main(__doc__, [coverage, curves, size, speed])
