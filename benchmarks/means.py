"""Coverage and width of estimate_mean's 95% intervals for rare events, groups and censoring."""

import numpy as np
import pandas as pd
from harness import by_key, each, held, interval_scores, main, show_means
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

from semireg import MeanEstimate, llsr


def _ends(mean: MeanEstimate) -> np.ndarray:
    return np.array([mean.conf_low, mean.conf_high])


def _rare_scores(seed: int) -> dict[str, dict]:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(500, 2)), columns=["a", "b"])
    truth = pd.Series(rng.binomial(1, expit(frame.a - 3.9)))
    frame["y"] = labels = truth.head(60)
    intervals = {
        "labels alone, Wilson": proportion_confint(labels.sum(), len(labels), method="wilson"),
        "llsr": _ends(llsr("y ~ a + b", frame).estimate_mean()),
    }
    if labels.any():
        fit = llsr("y ~ a + b", frame, family="binomial")
        intervals["llsr, binomial"] = _ends(fit.estimate_mean())
    return {
        method: interval_scores(ends, truth.mean())
        | {"in range": held((0, 1), ends).all(), "zero width": ends[0] == ends[1]}
        for method, ends in intervals.items()
    }


def rare(runs: int = 60) -> None:
    """A 0/1 response that is 1 in about 3% of 500 rows, with 60 labels.

    The binomial family is tried only when some label is 1.
    """
    show_means(by_key(each(_rare_scores, range(runs))))


def _dependent_scores(seed: int) -> dict[str, dict]:
    rng, g = np.random.default_rng(seed), np.arange(500) // 5
    frame, found = pd.DataFrame({"a": rng.normal(size=500), "g": g}), {}
    grouped = frame.a + rng.normal(size=100)[g] + rng.normal(0, 0.5, 500)
    counts = pd.Series(rng.poisson(np.exp(frame.a - 3.5)))
    for name, truth, labeled, arguments in (
        ("20 of 100 groups", grouped, g < 20, {"groups": "g"}),
        ("a fifth of the rows of 100 groups", grouped, rng.random(500) < 0.2, {"groups": "g"}),
        ("rare counts", counts, g < 12, {}),
    ):
        fit = llsr("y ~ s(a)", frame.assign(y=truth.where(labeled)), **arguments)
        found[name] = interval_scores(_ends(fit.estimate_mean()), truth.mean())
    return found


def others(runs: int = 100) -> None:
    """500 rows in groups, labeled in two ways; and counts with a mean of 0.05, with 60 labels."""
    show_means(by_key(each(_dependent_scores, range(runs))))


def _censored_scores(seed: int) -> dict[tuple[str, str], dict]:
    rng, found = np.random.default_rng(seed), {}
    frame = pd.DataFrame({"a": rng.normal(size=500)})
    truth = frame.a + 0.5 * np.sin(2 * frame.a) + rng.normal(0, 0.7, 500)
    y = truth.head(60)
    for name, lo, hi in (
        ("a quarter below a limit", y.where(y > -1), y.clip(lower=-1)),
        ("half below a limit", y.where(y > 0), y.clip(lower=0)),
        ("bins of width 2", 2 * np.floor(y / 2), 2 * np.floor(y / 2) + 2),
    ):
        fit = llsr("interval(lo, hi) ~ s(a)", frame.assign(lo=lo, hi=hi))
        filled = llsr("y ~ s(a)", frame.assign(y=(lo.fillna(hi) + hi) / 2))
        found[name, "llsr"] = interval_scores(_ends(fit.estimate_mean()), truth.mean())
        found[name, "limit or midpoint"] = interval_scores(
            _ends(filled.estimate_mean()), truth.mean()
        )
    return found


def censored(runs: int = 300) -> None:
    """Sixty censored labels among 500 rows, beside a fit that takes a number for each interval."""
    show_means(by_key(each(_censored_scores, range(runs))))


if __name__ == "__main__":
    main(__doc__, [rare, others, censored])
