"""Landmarks: a graph on some of the rows, with the others fitted as new points."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llsr

PAPER = {"h": 0.2, "gamma": 0.05}
GRAPH = {"neighbors": 25, "gamma": 0.5, "ridge": 0.01, "scaling": "standardize"}


def table(n, n_labeled):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.uniform(size=(n, 2)), columns=["a", "b"])
    df["truth"] = np.sin(4 * df.a) * np.cos(2 * df.b)
    return df.assign(y=(df.truth + rng.normal(0, 0.1, n))[:n_labeled])


def error(fit, df):
    return np.sqrt(np.mean((fit.fittedvalues - df.truth) ** 2))


@pytest.mark.parametrize("settings", [PAPER, GRAPH], ids=str)
def test_enough_landmarks_are_every_row(settings):
    df = pd.concat([table(100, 40)] * 3)
    every = llsr("y ~ a + b", df, landmarks=None, **settings)
    for landmarks in (100, 10_000, "auto"):
        fit = llsr("y ~ a + b", df, landmarks=landmarks, **settings)
        assert_allclose(fit.fittedvalues, every.fittedvalues)
        assert "landmarks" not in str(fit.summary()).lower()


@pytest.mark.parametrize("n_labeled", [100, 600], ids=["labels are nodes", "too many labels"])
def test_landmarks_stand_in_for_every_row(n_labeled):
    df = table(900, n_labeled)
    some, every = (llsr("y ~ a + b", df, landmarks=count, **PAPER) for count in (300, None))
    assert error(some, df) < 1.1 * error(every, df)
    assert np.sqrt(np.mean((some.fittedvalues - every.fittedvalues) ** 2)) < 0.3 * error(every, df)
    assert some.edf == pytest.approx(every.edf, rel=0.1)


@pytest.mark.parametrize("settings", [PAPER, GRAPH], ids=str)
@pytest.mark.parametrize("n_labeled", [30, 200])
def test_every_label_counts_whether_or_not_it_is_a_landmark(settings, n_labeled):
    df = table(300, n_labeled)
    fit = llsr("y ~ a + b", df, landmarks=80, **settings)
    matrix = fit.smoother_matrix()
    assert (fit.hat_diag > 0).all()
    assert_allclose(fit.hat_diag, np.diag(matrix), atol=1e-10)
    assert_allclose(matrix @ df.y.dropna(), fit.fittedvalues, atol=1e-8)
    assert_allclose(fit.predict(df), fit.fittedvalues)


def test_the_seed_picks_the_landmarks_and_is_among_the_settings():
    df = table(300, 30)
    first, second = (llsr("y ~ a + b", df, landmarks=80, seed=seed, **PAPER) for seed in (0, 1))
    assert not np.allclose(first.fittedvalues, second.fittedvalues)
    assert llsr("y ~ a + b", df, **second.settings).fittedvalues.equals(second.fittedvalues)


def test_the_summary_gives_their_number():
    text = " ".join(str(llsr("y ~ a + b", table(300, 30), landmarks=80, **PAPER).summary()).split())
    assert "Landmarks: 80" in text
    assert "The graph holds 80 landmarks" in text


def test_a_large_table_takes_landmarks_unasked():
    df = table(8000, 100)
    fit = llsr("y ~ a + b", df, **GRAPH | {"neighbors": 60})
    assert error(fit, df) < 0.1
    assert "Landmarks:" in str(fit.summary())
