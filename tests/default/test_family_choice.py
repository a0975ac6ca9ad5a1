"""The family that is chosen when none is given, and the square-root family beside real roots."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from semireg import anova, llsr, load

RNG = np.random.default_rng(0)
DF = pd.DataFrame({"a": RNG.uniform(size=200), "b": RNG.normal(size=200), "g": np.arange(200) % 9})
ROOTS = (0.5 + 4 * DF.a + RNG.normal(0, 0.6, 200)).clip(lower=0)[:80]
DF = DF.assign(
    y=ROOTS**2, root=ROOTS, even=ROOTS + 5, event=1.0 * (ROOTS > 2.5), signed=ROOTS**2 - 1
)


@pytest.fixture(scope="module")
def pair():
    return llsr("y ~ a + b", DF), llsr("root ~ a + b", DF, family="gaussian")


@pytest.mark.parametrize(
    ("formula", "arguments", "family"),
    [
        ("y ~ a + b", {}, "square_root"),
        ("event ~ a + b", {}, "binomial"),
        ("event ~ a + b", {"groups": "g"}, "binomial"),
        ("even ~ a + b", {}, None),
        ("signed ~ a + b", {}, None),
        ("y ~ a + b", {"family": "gaussian"}, None),
        ("I(2 * y) ~ a + b", {}, None),
        ("y ~ s(a) + b", {}, None),
        ("event ~ a + linear(b)", {}, None),
        ("y ~ a + b + (1 | g)", {}, None),
        ("y ~ 1", {}, None),
    ],
)
def test_the_choice(formula, arguments, family):
    assert llsr(formula, DF, **arguments).settings.get("family") == family


def test_a_response_whose_name_needs_quoting_is_not_a_transformed_one():
    fit = llsr("`dry mass` ~ a + b", DF.rename(columns={"y": "dry mass"}))
    assert fit.settings["family"] == "square_root"


def test_a_chosen_binomial_is_the_named_one():
    chosen, named = (llsr("event ~ a + b", DF, family=family) for family in (None, "binomial"))
    assert_allclose(chosen.fittedvalues, named.fittedvalues)
    assert "Family, chosen" in str(chosen.summary())


def test_the_fit_is_that_of_the_roots(pair):
    fit, roots = pair
    assert_allclose(fit.predict(which="linear"), roots.fittedvalues, atol=1e-8)
    assert fit.edf == pytest.approx(roots.edf)
    assert_allclose(fit.smoother_matrix(), roots.smoother_matrix(), atol=1e-8)
    limits = [each.get_prediction().conf_int(obs=True) for each in pair]
    assert_allclose(limits[0], limits[1].clip(lower=0) ** 2, atol=1e-7)


def test_a_mean_is_a_multiple_of_the_expected_square(pair):
    fit, roots = pair
    sd, factor = fit._model.fit.link_parameters
    assert factor == pytest.approx(1, abs=0.05)  # since these roots are Gaussian
    for row in roots.fittedvalues.sort_values().index[[0, 10, 100]]:
        center = roots.fittedvalues[row]
        density = stats.norm(center, sd).pdf
        squares = integrate.quad(lambda z, f=density: z**2 * f(z), 0, center + 10 * sd)[0]
        assert fit.fittedvalues[row] == pytest.approx(factor * squares, rel=1e-6)


def test_with_gaussian_roots_the_mean_adds_their_variance():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.uniform(3, 8, 20000)})
    fit = llsr("y ~ linear(x)", rows.assign(y=rng.normal(rows.x) ** 2), family="square_root")
    assert_allclose(fit.fittedvalues, rows.x**2 + 1, rtol=0.015)


def test_with_many_zeros_the_mean_is_neither_low_nor_flat():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, 1500)})
    truth = 0.3 * np.exp(0.6 * rows.x)
    rows["y"] = truth * rng.gamma(3, 1 / 3, 1500) * (rng.random(1500) < 0.3) / 0.3
    fit = llsr("y ~ x", rows)
    assert fit.settings["family"] == "square_root"
    assert fit.fittedvalues.mean() == pytest.approx(rows.y.mean())
    trend = fit.tidy().iloc[0]
    assert trend.conf_low < np.polyfit(rows.x, truth, 1)[0] < trend.conf_high
    low, high = fit.get_prediction().conf_int().to_numpy().T
    assert np.mean((low < truth) & (truth < high)) > 0.9


def test_its_errors_and_slopes_are_on_the_responses_scale(pair):
    fit, _ = pair
    assert_allclose(fit.resid, (DF.y - fit.fittedvalues).dropna())
    assert fit.scale == pytest.approx(np.sum(fit.resid**2) / fit.df_resid)
    assert fit.loocv == pytest.approx(fit.cross_validate("loo", retune=False).mse, rel=0.01)
    step = 0.05 * stats.iqr(DF.a) / 1.35  # about that of slopes(), which is one-sided at the ends
    rises = fit.predict(DF.assign(a=DF.a + step)) - fit.predict(DF.assign(a=DF.a - step))
    inner = DF.a.between(0.05, 0.95)
    assert_allclose(fit.slopes()["a"][inner], rises[inner] / (2 * step), rtol=5e-3)


def test_the_likelihood_is_that_of_the_labels_themselves():
    positive = DF[DF.y != 0]
    fit = llsr("y ~ linear(a)", positive, family="square_root")
    roots = llsr("root ~ linear(a)", positive)
    assert fit.llf == pytest.approx(roots.llf - np.log(2 * positive.root).sum())


def test_the_choice_survives_settings_and_files(pair, tmp_path):
    fit, _ = pair
    assert_allclose(llsr("y ~ a + b", DF, **fit.settings).fittedvalues, fit.fittedvalues)
    fit.save(tmp_path / "fit.semireg")
    assert load(tmp_path / "fit.semireg").predict(DF).equals(fit.predict(DF))


def test_a_file_without_data_keeps_the_means(tmp_path):
    fit = llsr("y ~ linear(a)", DF, family="square_root")
    fit.save(tmp_path / "light.semireg", data=False)
    assert_allclose(load(tmp_path / "light.semireg").predict(DF), fit.predict(DF))


def test_nested_fits_are_compared_on_one_scale(pair):
    table = anova(llsr("y ~ b", DF, family=None), pair[0])
    assert table.filter(regex="^[pP]").iloc[-1, -1] < 0.001
