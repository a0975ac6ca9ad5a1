"""Correlated random slopes, ar1() and te(): coverage, false trends, and accuracy beside mgcv."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import mgcv
import numpy as np
import pandas as pd
from harness import each, held, main, rms, show, show_means
from scipy import signal, special

from semireg import anova, llsr

RUNS, PEER_RUNS, EFFECT = 200, 20, 0.5


class Case(NamedTuple):
    rows: pd.DataFrame  # with the true typical curve as `truth`, on the scale of the link
    new: pd.DataFrame  # whose responses the fit does not see
    parameters: tuple[float, ...] = ()  # in the order of covariance_parameters


def _series(rng: np.random.Generator, rho: float, count: int, length: int) -> np.ndarray:
    shocks = rng.normal(0, (1 - rho**2) ** 0.5, (count, length + 100))
    return signal.lfilter([1], [1, -rho], shocks)[:, 100:].ravel()


def _case(
    rng: np.random.Generator, table: pd.DataFrame, effects: np.ndarray, family: str, *parameters
) -> Case:
    """A fifth of the rows lose their labels, and are the new ones."""
    table = table.assign(x=rng.normal(size=len(table)))
    table["truth"] = 1 + np.sin(2 * np.pi * table.t / table.t.max()) + EFFECT * table.x
    eta = table.truth + effects
    table["y"] = {
        "gaussian": lambda: rng.normal(eta, 0.5),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "binomial": lambda: rng.binomial(1, special.expit(eta)),
    }[family]()
    is_new = rng.random(len(table)) < 0.2
    return Case(table.assign(y=table.y.mask(is_new)), table[is_new], parameters)


def _slopes(family: str, seed: int) -> Case:
    rng, table = np.random.default_rng(seed), _grid(30, 10)
    own = rng.multivariate_normal([0, 0], [[0.49, 0.035], [0.035, 0.01]], 30).repeat(10, axis=0)
    return _case(rng, table, own[:, 0] + own[:, 1] * table.t, family, 0.7, 0.1, 0.5)


def _serial(count: int, length: int, family: str, seed: int) -> Case:
    rng = np.random.default_rng(seed)
    effects = 0.6 * _series(rng, 0.6, count, length)
    return _case(rng, _grid(count, length), effects, family, 0.6, 0.6)


def _grid(count: int, length: int) -> pd.DataFrame:
    groups = np.char.add("g", np.arange(count).astype(str)).repeat(length)
    return pd.DataFrame({"g": groups, "t": np.tile(np.arange(length), count)})


# For each term, the same as an argument of gamm, and the simulation.
STRUCTURES: dict[str, tuple[str, Callable]] = {
    "(t | g)": ("random = list(g = ~t)", _slopes),
    "ar1(t)": ("correlation = corAR1(form = ~t)", partial(_serial, 1, 250)),
    "ar1(t | g)": ("correlation = corAR1(form = ~t | g)", partial(_serial, 15, 20)),
}
LINKS = {"gaussian": lambda mean: mean, "poisson": np.log, "binomial": special.logit}


def _held(term: str, family: str, seed: int) -> dict[str, float]:
    case = STRUCTURES[term][1](family, seed)
    fit = llsr(f"y ~ s(t) + x + {term}", case.rows, family=family)
    band = LINKS[family](fit.get_prediction(case.new, random=False).conf_int())
    ends = fit.covariance_parameters.iloc[: len(case.parameters), 1:]
    found = {
        "band": held(band, case.new.truth).mean(),
        "coefficient": held(fit.coefficients.loc[["x"], ["conf_low", "conf_high"]], EFFECT).mean(),
        "SDs and correlations": held(ends, case.parameters).mean(),
    }
    if family == "gaussian":  # those of a count hold more, since their ends are whole numbers
        found["new label"] = held(fit.get_prediction(case.new).conf_int(True), case.new.y).mean()
    return found


def coverage() -> None:
    """Of 95% intervals, in y ~ s(t) + x + each term."""
    for family in LINKS:
        runs = range(RUNS if family == "gaussian" else RUNS // 2)
        show_means({f"{t}, {family}": each(partial(_held, t, family), runs) for t in STRUCTURES})


def _noise(rho: float, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"t": range(200), "y": _series(rng, rho, 1, 200)})


def _alarms(rho: float, seed: int) -> dict[str, bool]:
    table = _noise(rho, seed)
    plain, serial = (llsr(f"y ~ s(t){term}", table) for term in ("", " + ar1(t)"))
    return {
        "trend without ar1": plain.smooth_terms.p_value.iloc[0] < 0.05,
        "trend with ar1": serial.smooth_terms.p_value.iloc[0] < 0.05,
        "anova finds ar1": anova(plain, serial).p_value.iloc[1] < 0.05,
        "note": "add ar1(t)" in " ".join(str(plain.summary()).split()),
    }


def trends() -> None:
    """How often s(t) is significant at 5% in 200 rows of AR(1) noise, and the note appears."""
    show_means({f"rho {rho}": each(partial(_alarms, rho), range(RUNS)) for rho in (0, 0.5, 0.8)})


SURFACES = {
    "bumps": lambda a, b, c: (
        1.2 * np.exp(-((a - 0.2) ** 2) / 0.09 - (b - 0.3) ** 2 / 0.16)
        + 0.8 * np.exp(-((a - 0.7) ** 2) / 0.09 - (b - 0.8) ** 2 / 0.16)
    ),
    "additive": lambda a, b, c: np.sin(2 * np.pi * a) + 2 * (b - 0.3) ** 2,
    "curve times a line": lambda a, b, c: np.sin(3 * np.pi * a) * b,
    "ridge": lambda a, b, c: np.tanh(6 * (a - b)),
    "product": lambda a, b, c: a * b,
    "three columns": lambda a, b, c: np.sin(3 * a + 2 * b) * np.exp(c),
}


def _surface(name: str, seed: int) -> Case:
    rng = np.random.default_rng([1, seed])
    x = rng.uniform(size=(600, 3))
    truth = (values := SURFACES[name](*x.T)) / values.std()
    table = pd.DataFrame(x * [1, 100, 0.1], columns=list("abc"))
    table = table.assign(truth=truth, y=rng.normal(truth, 0.4))
    return Case(table[:300], table[300:])


def _beside(formula: str, cases: list[Case], answers: list, family: str = "gaussian") -> dict:
    start = time.perf_counter()
    fits = [llsr(formula, one.rows, family=family) for one in cases]
    pairs = list(zip(fits, cases, strict=True))
    ours = [
        fit.predict(one.new, which="linear", random=False) - one.new.truth for fit, one in pairs
    ]
    seconds = time.perf_counter() - start
    theirs = [answer.link - one.new.truth for answer, one in zip(answers, cases, strict=True)]
    bands = (fit.get_prediction(one.new, random=False).conf_int() for fit, one in pairs)
    truths = (one.new.truth for one in cases)
    return {
        "RMSE ratio": rms(np.concatenate(ours)) / rms(np.concatenate(theirs)),
        "time ratio": seconds / sum(answer.seconds for answer in answers),
        "band": np.mean(
            [held(LINKS[family](b), t).mean() for b, t in zip(bands, truths, strict=True)]
        ),
    }


def accuracy() -> None:
    """The typical curve of y ~ s(t) + x + each term, beside gamm's. Below 1 is better."""
    found = {}
    for term, (mixed, simulate) in STRUCTURES.items():
        for family in "gaussian", "poisson":
            cases = [simulate(family, seed) for seed in range(PEER_RUNS)]
            models = (mgcv.Model("y ~ s(t) + x", *one[:2], family, mixed=mixed) for one in cases)
            found[term, family] = _beside(f"y ~ s(t) + x + {term}", cases, mgcv.fit(models), family)
    show(pd.DataFrame(found).T, 2)


def tensors() -> None:
    """te() with 300 labels, beside mgcv's with its default basis. Below 1 is better."""
    found = {}
    for name in SURFACES:
        formula = "y ~ te(a, b, c)" if name == "three columns" else "y ~ te(a, b)"
        cases = [_surface(name, seed) for seed in range(PEER_RUNS // 2)]
        answers = mgcv.fit(mgcv.Model(formula, *one[:2]) for one in cases)
        found[name] = _beside(formula, cases, answers)
    show(pd.DataFrame(found).T, 2)


if __name__ == "__main__":
    main(__doc__, [coverage, trends, accuracy, tensors])
