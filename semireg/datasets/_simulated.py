"""Simulated tables, which hold the true function beside its noisy labels."""

import math

import numpy as np
import pandas as pd

from semireg._utils.checks import require_count
from semireg._utils.types import Floats


def _generator(n: int, n_labeled: int, noise: float, seed: int) -> np.random.Generator:
    require_count("n", n, 0)
    require_count("n_labeled", n_labeled, 0)
    if n_labeled > n:
        raise ValueError(f"n_labeled is {n_labeled}, but n is only {n}.")
    if not 0 <= noise < math.inf:
        raise ValueError(f"noise is a standard deviation, so it must be 0 or more, not {noise}.")
    return np.random.default_rng(seed)


def _label(
    x: dict[str, Floats], truth: Floats, n_labeled: int, noise: float, rng: np.random.Generator
) -> pd.DataFrame:
    y = truth + noise * rng.standard_normal(len(truth))
    y[rng.permutation(len(y))[n_labeled:]] = np.nan
    return pd.DataFrame({**x, "y": y, "truth": truth})


def make_gong(
    n: int = 800, n_labeled: int = 80, *, noise: float = math.sqrt(0.1), seed: int = 0
) -> pd.DataFrame:
    """The Gong curve sin(15/x)/x, whose waves lengthen and fade from x = 0.5 to 1.5.

    Parameters
    ----------
    n, n_labeled : int
        The number of rows, and how many of them have a label.
    noise : float, default sqrt(0.1)
        The standard deviation of the Gaussian noise on the labels.
    seed : int, default 0
        Decides the sample.

    Returns
    -------
    DataFrame
        ``x`` (uniform), ``y`` (NaN where unlabeled) and ``truth`` (the curve without noise).

    References
    ----------
    Rwebangira and Lafferty (2009), *Local Linear Semi-supervised Regression*, CMU-CS-09-106.

    Examples
    --------
    >>> make_gong().count().to_dict()
    {'x': 800, 'y': 80, 'truth': 800}
    """
    rng = _generator(n, n_labeled, noise, seed)
    x = rng.uniform(0.5, 1.5, n)
    return _label({"x": x}, np.sin(15 / x) / x, n_labeled, noise, rng)


def make_spiral(
    n: int = 1500, n_labeled: int = 15, *, noise: float = 0.15, seed: int = 0
) -> pd.DataFrame:
    """A thin spiral in the plane, with a response that grows along it.

    With t = 1.5π √U(1, 25), a point is t (cos t, sin t) plus noise of SD 0.25, and the true
    function is t/4. The unlabeled rows trace a shape that the labels alone cannot show.

    Parameters
    ----------
    n, n_labeled : int
        The number of rows, and how many of them have a label.
    noise : float, default 0.15
        The standard deviation of the Gaussian noise on the labels.
    seed : int, default 0
        Decides the sample.

    Returns
    -------
    DataFrame
        ``x1``, ``x2``, ``y`` (NaN where unlabeled) and ``truth`` (the response without noise).

    Examples
    --------
    >>> make_spiral().count().to_dict()
    {'x1': 1500, 'x2': 1500, 'y': 15, 'truth': 1500}
    """
    rng = _generator(n, n_labeled, noise, seed)
    t = 1.5 * np.pi * np.sqrt(rng.uniform(1, 25, n))
    x1, x2 = t * np.array([np.cos(t), np.sin(t)]) + rng.normal(0, 0.25, (2, n))
    return _label({"x1": x1, "x2": x2}, t / 4, n_labeled, noise, rng)


def make_swiss_roll(
    n: int = 1500, n_labeled: int = 60, *, noise: float = 0.15, seed: int = 0
) -> pd.DataFrame:
    """A rolled sheet in three dimensions, with a response that varies along and across it.

    With t = 1.5π U(1, 3) and v = U(0, 21), a point is (t cos t, v, t sin t), and the true function
    is t/3 + sin(v/5).

    Parameters
    ----------
    n, n_labeled : int
        The number of rows, and how many of them have a label.
    noise : float, default 0.15
        The standard deviation of the Gaussian noise on the labels.
    seed : int, default 0
        Decides the sample.

    Returns
    -------
    DataFrame
        ``x1``, ``x2``, ``x3``, ``y`` (NaN where unlabeled) and ``truth`` (the response without
        noise).

    Examples
    --------
    >>> make_swiss_roll(n=200, n_labeled=20).count().to_dict()
    {'x1': 200, 'x2': 200, 'x3': 200, 'y': 20, 'truth': 200}
    """
    rng = _generator(n, n_labeled, noise, seed)
    t = 1.5 * np.pi * rng.uniform(1, 3, n)
    v = rng.uniform(0, 21, n)
    x = {"x1": t * np.cos(t), "x2": v, "x3": t * np.sin(t)}
    return _label(x, t / 3 + np.sin(v / 5), n_labeled, noise, rng)
