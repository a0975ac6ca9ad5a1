"""What must hold for any data: linear data is reproduced, and order, units and coding are idle."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llr, llsr, wkr

FORMULA = "y ~ a + b + g"
CALLS = {
    "llsr": (llsr, {"h": 1, "gamma": 0.5}),
    "iterative": (llsr, {"h": 1, "gamma": 0.5, "solver": "iterative"}),
    "graph": (llsr, {"neighbors": 25, "gamma": 2, "ridge": 0.05, "scaling": "standardize"}),
    "landmarks": (llsr, {"h": 1, "gamma": 0.5, "landmarks": 40}),
    "searched llsr": (llsr, {"h": "auto"}),
    "default llsr": (llsr, {}),
    "llr": (llr, {"h": 1}),
    "wkr": (wkr, {"h": 0.5}),
    "default wkr": (wkr, {}),
}


def table(n=72, seed=0):
    """``b`` is coarse and some rows repeat, so that distances tie."""
    rng = np.random.default_rng(seed)
    a, b, level = rng.uniform(size=n).round(2), rng.integers(0, 6, n), rng.integers(0, 3, n)
    y = np.sin(5 * a) + 0.1 * b + 0.5 * (level == 1) + rng.normal(0, 0.1, n)
    y[::2] = np.nan
    return pd.DataFrame({"a": a, "b": b, "g": np.array(list("uvw"))[level], "y": y})


DF, NEW = table(), table(10, seed=1)


@pytest.fixture(scope="module", params=CALLS)
def call(request):
    estimator, settings = CALLS[request.param]
    return lambda data, formula=FORMULA: estimator(formula, data, **settings)


@pytest.fixture(scope="module")
def fit(call):
    return call(DF)


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


def test_row_order_does_not_matter(call, fit):
    shuffled = call(DF.sample(frac=1, random_state=0))
    assert_close(shuffled.params.sort_index(), fit.params)
    assert_close(shuffled.loo_resid.sort_index(), fit.loo_resid)
    assert_close(shuffled.predict(NEW), fit.predict(NEW))
    assert_close(*(one.cross_validate(3, retune=False).mse for one in (shuffled, fit)))


def test_units_do_not_matter(call, fit):
    def convert(df):
        return df.assign(a=32 + 1800 * df.a, b=df.b * 1e-4 - 1, y=273 + 50 * df.y)

    other = call(convert(DF))
    assert_close((other.fittedvalues - 273) / 50, fit.fittedvalues)
    assert_close((other.predict(convert(NEW)) - 273) / 50, fit.predict(NEW))
    assert_close([other.edf, other.loocv / 2500], [fit.edf, fit.loocv])
    if fit.method != "wkr":
        assert_close(other.params[["a", "b"]] * [1800 / 50, 1e-4 / 50], fit.params[["a", "b"]])


def test_the_reference_level_and_the_order_of_terms_do_not_matter(call, fit):
    other = call(DF, "y ~ C(g, Treatment('w')) + b + a")
    assert_close(other.fittedvalues, fit.fittedvalues)
    assert_close(other.predict(NEW), fit.predict(NEW))
    assert_close(other.relevance.to_numpy()[::-1], fit.relevance)


@pytest.mark.parametrize("coding", ["C(g, Sum)", "C(g, Helmert)", "C(g, levels=['v', 'w', 'u'])"])
@pytest.mark.parametrize("operator", ["+", "*"])
def test_contrasts_do_not_matter(coding, operator):
    plain, coded = (
        llsr(f"y ~ a {operator} {g}", DF, h=1, gamma=0.5, ridge=0.1) for g in ("g", coding)
    )
    assert_close(coded.fittedvalues, plain.fittedvalues)


def test_the_same_call_gives_the_same_numbers(call, fit):
    assert call(DF).fittedvalues.equals(fit.fittedvalues)


def test_a_constant_is_reproduced(call):
    assert_close(call(DF.assign(y=0 * DF.y + 0.1)).predict(NEW), 0.1)


@pytest.mark.parametrize(
    ("estimator", "settings"),
    [
        *(CALLS[name] for name in CALLS if name != "graph" and "wkr" not in name),
        (llsr, {"neighbors": 40, "gamma": 2, "ridge": 0, "scaling": "standardize"}),
        (llr, {}),
    ],
)
def test_linear_data_is_reproduced(estimator, settings):
    def plane(df):
        return 1 + 2 * df.a - 0.3 * df.b + 1.5 * (df.g == "w")

    fit = estimator(FORMULA, DF.assign(y=plane(DF) + 0 * DF.y), **settings)
    assert_close(fit.fittedvalues, plane(DF))
    assert_close(fit.predict(NEW), plane(NEW))


def test_a_rare_level_is_as_near_as_a_common_one():
    df = pd.DataFrame({"g": ["common"] * 100 + ["usual"] * 99 + ["rare"], "y": 0.0})
    weights = wkr("y ~ g", df, h=1.5).smoother_matrix()
    assert weights.loc[0, 199] == pytest.approx(weights.loc[0, 100])
    assert weights.loc[0, 199] > 0.1 * weights.loc[0, 0]
