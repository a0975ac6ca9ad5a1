"""Generated formulas of linear terms, beside statsmodels on awkward tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from semireg import SemiregWarning, llsr

TERMS = ["a", "b", "g", "h", "a:b", "a * g", "g * h", "g / a", "I(a**2)", "np.log(w)", "C(g, Sum)"]
KINDS = ["plain", "empty cell", "far row", "tiny", "ties", "far from 0"]


def awkward(kind, rng):
    rows = 14 if kind == "tiny" else 60
    df = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    df["g"], df["h"] = np.resize(list("pqr"), rows), np.resize(list("uuuvvv"), rows)
    df["w"] = rng.uniform(0.5, 3, rows)
    if kind == "ties":
        df[["a", "b"]] = df[["a", "b"]].round()
    if kind == "empty cell":
        df.loc[df.g == "r", "h"] = "u"
    df["eta"] = 1 + 0.4 * df.a - 0.3 * df.b + 0.5 * (df.g == "q")
    if kind == "far row":
        df.loc[0, "b"] = 1e4
    if kind == "far from 0":
        df["a"] = 2000 + 10 * df.a  # as calendar years are
    return df


def formula(rng, intercept):
    terms = list(rng.choice(TERMS, rng.integers(1, 4), replace=False))
    if "C(g, Sum)" in terms:  # two codings of one factor would repeat it
        terms = [term for term in terms if "g" not in term or term == "C(g, Sum)"]
    if "g / a" in terms:
        terms = [term for term in terms if term != "a * g"]
    return "0 + " * (not intercept) + " + ".join(terms)


def compare(fit, theirs, df):
    """A coefficient that the table determines has their estimate and error. Any other is NaN."""
    x = theirs.model.exog / np.linalg.norm(theirs.model.exog, axis=0).clip(1e-300)
    _, sizes, axes = np.linalg.svd(x)
    is_known = np.abs(axes[np.sum(sizes > 1e-11) :]).sum(axis=0) < 1e-6
    ours = fit.coefficients.rename(lambda name: frozenset(name.replace(" ", "").split(":")))
    ours = ours.reindex([frozenset(name.replace(" ", "").split(":")) for name in theirs.bse.index])
    assert len(fit.coefficients) == len(ours)
    assert ours.estimate[~is_known].isna().all()
    errors = theirs.bse[is_known].to_numpy()
    assert_allclose(ours.estimate[is_known] / errors, theirs.params[is_known] / errors, 1e-4, 1e-3)
    assert_allclose(ours.std_error[is_known], errors, rtol=1e-3)
    assert_allclose(fit.fittedvalues, theirs.fittedvalues, atol=1e-4 * df.y.std())
    assert fit.edf == pytest.approx(np.sum(sizes > 1e-11), abs=1e-3)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_least_squares(kind, intercept):
    for seed in range(8):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        df, right = awkward(kind, rng), formula(rng, intercept)
        df["y"] = df.eta + rng.normal(size=len(df))
        fit = llsr(f"y ~ linear({right})", df, weights="w")
        compare(fit, smf.wls(f"y ~ {right}", df, weights=df.w).fit(), df)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "empty cell", "ties", "far from 0"])
def test_poisson_regression(kind, intercept):
    for seed in range(4):
        rng = np.random.default_rng([seed, KINDS.index(kind), 1])
        df, right = awkward(kind, rng), formula(rng, intercept)
        df["y"] = rng.poisson(np.exp(1 + df.eta))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = smf.glm(f"y ~ {right}", df, family=sm.families.Poisson()).fit(tol=1e-10)
            warnings.simplefilter("error", SemiregWarning)
            compare(llsr(f"y ~ linear({right})", df, family="poisson"), theirs, df)


def test_longleys_collinear_table():
    data = sm.datasets.longley.load_pandas().data.rename(columns={"TOTEMP": "y"})
    theirs = smf.ols("y ~ " + " + ".join(data.columns[1:]), data).fit()
    found = llsr("y ~ linear(.)", data).coefficients
    assert_allclose(found.estimate, theirs.params, rtol=1e-6)
    assert_allclose(found.std_error, theirs.bse, rtol=1e-6)
