"""Linear columns far from zero give the fit that the same columns give about zero."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import llsr


def tables(origin, spread=1.0):
    """One table with x about 0, and the same with x about ``origin``."""
    rng = np.random.default_rng(0)
    u = rng.integers(-64, 65, 150) / 64  # so that adding the origin loses no digit
    near = pd.DataFrame(
        {"x": spread * u, "z": rng.normal(size=150), "g": rng.choice([*"abc"], 150)}
    )
    mean = u + 2 * u**2 + (near.g == "b") * u + 0.5 * near.z * u
    near["y"] = (mean + 0.1 * rng.normal(size=150)).where(near.index < 100)
    near["count"] = pd.Series(rng.poisson(np.exp(mean / 2))).where(near.index < 100)
    near["site"] = near.index % 10
    return near, near.assign(x=near.x + origin)


@pytest.mark.parametrize(
    ("formula", "origin", "spread", "options"),
    [
        ("y ~ linear(x + I(x^2))", 1e6, 1, {}),
        ("y ~ linear(x + I(x^2))", 1e5, 1, {"cov_type": "HC3"}),
        ("y ~ linear(I(x^2) + z + x)", 1e6, 1, {}),
        ("y ~ linear(x + I(x^2) + I(x^3))", 2000, 10, {}),
        ("y ~ linear(x + I(x^2))", 1.7e9, 3600, {}),
        ("y ~ linear(x * g + x * z)", 1e6, 1, {}),
        ("y ~ linear(g * (x + I(x^2)))", 1000, 1, {}),
        ("y ~ 0 + linear(g + x)", 1e6, 1, {}),
        ("y ~ x + I(x^2) + s(z) + (1 | site)", 1e6, 1, {}),
        ("count ~ linear(x + I(x^2) + x * g)", 1e6, 1, {"family": "poisson"}),
    ],
)
def test_the_fit_and_its_errors_do_not_depend_on_the_origin(formula, origin, spread, options):
    near, far = (llsr(formula, table, **options) for table in tables(origin, spread))
    assert_allclose(far.fittedvalues, near.fittedvalues, atol=2e-3)
    assert_allclose(far.get_prediction().se_mean, near.get_prediction().se_mean, rtol=2e-3)
    assert far.edf == pytest.approx(near.edf, abs=1e-2)


def test_the_coefficients_and_the_terms_are_those_of_the_written_columns():
    table = tables(1e4)[1]
    fit = llsr("y ~ linear(x + I(x^2))", table)
    labeled = table.dropna()
    expected = np.polynomial.Polynomial.fit(labeled.x, labeled.y, 2).convert().coef
    assert_allclose(fit.coefficients.estimate, expected, rtol=1e-6)
    parts = fit.predict(which="terms")
    assert_allclose(parts, expected * table.x.to_numpy()[:, None] ** np.arange(3), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::semireg.SemiregWarning")
def test_a_level_without_labels_stays_unknown_beside_such_columns():
    table = tables(1e6)[1]
    table.loc[140:, "g"] = "d"
    errors = llsr("y ~ linear(x + I(x^2) + g)", table).get_prediction().se_mean
    assert errors.isna().equals(table.g == "d")


def test_a_smooth_times_such_a_column_is_refused():
    with pytest.raises(ValueError, match="multiplier of .* Subtract a constant"):
        llsr("y ~ s(z) + s(z, by=x)", tables(1e6)[1])
