"""Score the families for shares, amounts, classes and uneven noise, on known truths."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mgcv
import numpy as np
import pandas as pd
import truths
from harness import each, held, main, rms, show, show_means, timed
from scipy.special import expit, softmax
from sklearn.datasets import load_digits
from sklearn.semi_supervised import LabelSpreading

from semireg import llsr

SMOOTHS, NOISE = "s(x0) + s(x1) + s(x2) + s(x3)", "~ s(x1)"  # x3 has no effect
UNLABELED = 200
THRESHOLDS = np.array([-1.5, -0.3, 0.7, 2.0])
SLOPES = pd.Series([0.3, -0.2, 0.1, 0.0], ["z0", "z1", "z2", "z3"])
DIGIT_LABELS = 50


def ordinal_chances(link: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.diff(expit(THRESHOLDS - link[:, None]), prepend=0, append=1)


def multinomial_chances(link: np.ndarray, other: np.ndarray) -> np.ndarray:
    return softmax(np.column_stack([0 * link, link, other]), axis=1)


def tweedie(rng: np.random.Generator, mean: np.ndarray, _: np.ndarray) -> np.ndarray:
    """With the power 1.5 and the scale 1."""
    return rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2)


def pick(rng: np.random.Generator, chances: np.ndarray, _: np.ndarray) -> np.ndarray:
    return (chances.cumsum(axis=1)[:, :-1] < rng.uniform(size=(len(chances), 1))).sum(axis=1)


class Family(NamedTuple):
    """The truth has a second function, which gives a third class or the log of the spread."""

    options: dict[str, str]
    in_r: str | None
    mean: Callable[[np.ndarray, np.ndarray], np.ndarray]  # given both functions
    draw: Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]  # given mean, spread


FAMILIES = {
    "beta": Family(
        {"family": "beta"},
        "betar()",
        lambda link, _: expit(link),
        lambda rng, mean, _: rng.beta(15 * mean, 15 * (1 - mean)).clip(1e-9, 1 - 1e-9),
    ),
    "tweedie": Family({"family": "tweedie"}, "tw()", lambda link, _: np.exp(link), tweedie),
    "ordinal": Family({"family": "ordinal"}, "ocat(R = 5)", ordinal_chances, pick),
    "multinomial": Family({"family": "multinomial"}, "multinom(K = 2)", multinomial_chances, pick),
    "uneven gaussian": Family(
        {"dispersion": NOISE},
        "gaulss(b = 0)",
        lambda link, _: link,
        lambda rng, mean, sd: rng.normal(mean, sd),
    ),
    "uneven gamma": Family(
        {"family": "gamma", "dispersion": NOISE},
        "gammals(list('identity', 'identity'))",
        lambda link, _: np.exp(link),
        lambda rng, mean, sd: rng.gamma(sd**-2, mean * sd**2),
    ),
    "uneven student": Family(
        {"family": "student", "dispersion": NOISE},
        None,
        lambda link, _: link,
        lambda rng, mean, sd: mean + sd * rng.standard_t(4, len(mean)),
    ),
}


class Case(NamedTuple):
    name: str
    frame: pd.DataFrame  # the unlabeled rows come last
    links: np.ndarray  # the rest is the truth on those rows: here, its two functions
    mean: np.ndarray
    y: np.ndarray

    def predict(self) -> np.ndarray:
        fit = llsr(f"y ~ {SMOOTHS}", self.frame, **FAMILIES[self.name].options)
        return fit.predict(self.frame.tail(UNLABELED), which="linear").to_numpy().ravel("F")

    def mgcv_model(self) -> mgcv.Model:
        formula, rows = f"y ~ {SMOOTHS}", self.frame.dropna()
        if self.name.startswith(("uneven", "multinomial")):
            formula = f"list({formula}, {NOISE if 'uneven' in self.name else f'~ {SMOOTHS}'})"
        rows = rows.assign(y=rows.y + (self.name == "ordinal"))
        return mgcv.Model(formula, rows, self.frame.tail(UNLABELED), FAMILIES[self.name].in_r)

    def error(self, predicted: np.ndarray) -> float:
        """Of the mean's linear predictors. An ordinal one has no level of its own."""
        truth = self.links[: 1 + (self.name == "multinomial")].ravel()
        misses = predicted[: len(truth)] - truth
        return rms(misses - misses.mean() * (self.name == "ordinal"))


def draw(name: str, labels: int, seed: int, slopes: pd.Series = 0 * SLOPES) -> Case:
    """Gu and Wahba's additive function, scaled to a mean near 0.3 and an SD near 1."""
    rng, family, rows = np.random.default_rng(seed), FAMILIES[name], labels + UNLABELED
    x = truths.as_columns(rng.uniform(size=(rows, 4)))
    z = pd.DataFrame(rng.normal(size=(rows, len(slopes))), columns=slopes.index)
    link = ((truths.additive(x) - 7) / 3.4 + z @ slopes).to_numpy()
    other = np.sin(2 * np.pi * x.x1.to_numpy())
    y = family.draw(rng, mean := family.mean(link, other), 0.4 * np.exp(0.7 * other))
    frame = x.join(z).assign(y=pd.Series(y[:labels], dtype=float))
    return Case(name, frame, np.array([link, other])[:, labels:], mean[labels:], y[labels:])


def additive(runs: int = 10) -> None:
    """RMSE on the link scale, and seconds, beside mgcv. 1,000 labels get half the runs."""
    sizes, names = {200: runs, 1000: max(1, runs // 2)}, [n for n in FAMILIES if FAMILIES[n].in_r]
    keys = [(name, n, seed) for name in names for n in sizes for seed in range(sizes[n])]
    cases = [draw(*key) for key in keys]
    ours, theirs = each(partial(timed, Case.predict), cases), mgcv.fit(map(Case.mgcv_model, cases))
    found = pd.DataFrame(
        [
            (case.error(run.value), case.error(answer.link), run.seconds, answer.seconds)
            for case, run, answer in zip(cases, ours, theirs, strict=True)
        ],
        pd.MultiIndex.from_tuples(keys, names=["family", "labels", "seed"]),
        ["llsr", "mgcv", "llsr seconds", "mgcv seconds"],
    )
    cells = found.groupby(["family", "labels"], sort=False)
    table = cells[["llsr", "mgcv"]].mean().join(cells[["llsr seconds", "mgcv seconds"]].median())
    ratios = table.llsr / table.mgcv, table["llsr seconds"] / table["mgcv seconds"]
    show(table.assign(**dict(zip(["error ratio", "time ratio"], ratios, strict=True))))


def covered(case: Case) -> dict[str, float]:
    fit = llsr(
        f"y ~ {SMOOTHS} + {' + '.join(SLOPES.index)}", case.frame, **FAMILIES[case.name].options
    )
    prediction = fit.get_prediction(case.frame.tail(UNLABELED))
    band, table = prediction.conf_int(), fit.coefficients
    ends = np.column_stack([band[side].to_numpy().ravel() for side in ("lower", "upper")])
    table = table.loc["1: " * (case.name == "multinomial") + SLOPES.index]
    found = {"band": held(ends, case.mean.ravel()).mean()}
    found["coefficient"] = held(table[["conf_low", "conf_high"]], SLOPES.to_numpy()).mean()
    if case.name != "multinomial":
        found["new label"] = held(prediction.conf_int(obs=True).astype(float), case.y).mean()
    return found


def coverage(runs: int = 50, labels: int = 300) -> None:
    """Of 95% intervals. Those of a new label are conservative where it has zeros or classes."""
    cases = {name: [draw(name, labels, seed, SLOPES) for seed in range(runs)] for name in FAMILIES}
    show_means({name: each(covered, own) for name, own in cases.items()})


def classified(labels: int, is_even: bool, seed: int) -> dict[str, float]:
    x, y = load_digits(return_X_y=True)
    order = pd.Series(y).iloc[np.random.default_rng(seed).permutation(len(y))]
    chosen = order.groupby(order).head(labels // 10) if is_even else order[:labels]
    known = np.isin(np.arange(len(y)), chosen.index)
    frame, seconds = pd.DataFrame(x).add_prefix("p").assign(y=np.where(known, y, np.nan)), []
    for family in ("gaussian", "multinomial"):
        start = time.process_time()
        fit = llsr("y ~ .", frame, family=family)
        seconds.append(time.process_time() - start)
    spread = LabelSpreading("knn", alpha=0.99, max_iter=2000).fit(x, np.where(known, y, -1))
    return {
        "llsr right": (fit.predict(which="class").astype(int) == y)[~known].mean(),
        "its confidence": fit.predict().max(axis=1)[~known].mean(),
        "LabelSpreading right": (spread.transduction_ == y)[~known].mean(),
        "CPU seconds": seconds[1],
        "over the Gaussian fit's": seconds[1] / seconds[0],
    }


def digits(runs: int = 8, labels: int = DIGIT_LABELS) -> None:
    """scikit-learn's 1,797 digits, with a few labels."""
    ways = {"as many of each digit": True, "at random": False}
    show_means({k: each(partial(classified, labels, v), range(runs)) for k, v in ways.items()})


if __name__ == "__main__":
    main(__doc__, [additive, coverage, digits])
