"""Slopes, marginal effects and anova."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from semireg import SemiregWarning, anova, llr, llsr
from semireg._core.estimand import UnknownErrors


def table(seed=0, rows=150, labels=70):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame({"a": rng.lognormal(0, 1, rows), "b": rng.normal(0, 100, rows)})
    df["g"], df["flag"] = rng.choice(list("pqr"), rows), rng.choice([1, 3], rows)
    df["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 400, rows), "D")
    return df.assign(noise=np.where(np.arange(rows) < labels, rng.normal(size=rows), np.nan))


def test_slopes_are_in_raw_units_through_transforms_factors_and_dates():
    df = table()
    days = (df.day - df.day.min()).dt.days
    y = 2 * np.log(df.a) + 0.01 * df.b + 5 * (df.g == "r") - df.flag + 0.02 * days
    df["y"] = y + 0 * df.noise
    fit = llr("y ~ log(a) + scale(b) + g + flag + day", df, h=5)
    slopes = fit.slopes()
    expected = {"a": 2 / df.a, "b": 0.01, "g[T.q]": 0, "g[T.r]": 5, "flag": -1, "day": 0.02}
    assert list(slopes) == [name + end for name in expected for end in ("", "_se")]
    for name, value in expected.items():
        # A difference quotient of a logarithm is only close, and least so at the end of the range.
        np.testing.assert_allclose(slopes[name], value, 0.05 if name == "a" else 1e-6, 1e-8)
    average = [np.mean(value) for value in expected.values()]
    np.testing.assert_allclose(fit.marginal_effects().estimate, average, rtol=5e-3, atol=1e-8)


def test_slopes_are_those_of_predict_and_keep_each_row():
    df = table().assign(y=lambda d: np.sin(d.b / 60) + 0.1 * d.noise)
    fit, new = llsr("y ~ b", df, h=0.3, gamma=1), pd.DataFrame({"b": [-50, np.nan, 20]}, [7, 7, 8])
    slopes = fit.slopes(new)
    assert slopes.index.equals(new.index)
    np.testing.assert_allclose(slopes.b, (fit.predict(new + 1) - fit.predict(new - 1)) / 2, 0.01)
    assert slopes.b_se.gt(0).tolist() == [True, False, True]
    assert fit.slopes(new.iloc[:0]).shape == (0, 2)


def test_a_global_plane_has_about_the_effects_and_errors_of_least_squares():
    df = table().assign(y=lambda d: 0.02 * d.b + 2 * (d.g == "q") + d.noise)
    effects, ols = llr("y ~ b + g", df, h=1e4).marginal_effects(), smf.ols("y ~ b + g", df).fit()
    np.testing.assert_allclose(effects.estimate, ols.params[effects.index], rtol=1e-5)
    assert (effects.std_error / ols.bse[effects.index]).between(0.85, 1.6).all()
    assert (effects.conf_low < effects.estimate).all()


def test_a_term_that_the_metric_ignores_is_not_known_to_be_zero():
    df = table().assign(y=lambda d: 0.02 * d.b + d.flag + d.noise)
    effects = llr("y ~ b + flag", df, h=1, scaling={"flag": 1e9}).tidy().set_index("term")
    assert abs(effects.estimate["flag"]) < 1e-3
    assert effects.conf_high["flag"] > 1


def p_value(df, h=0.3):
    small = llr("y ~ x", df, h=h)
    return anova(small, small.update("~ . + z")).p_value.iloc[1]


def simulated(seed, effect=lambda x, z: 0):
    x, z, noise = np.random.default_rng(seed).normal(size=(3, 80))
    return pd.DataFrame({"x": x, "z": z, "y": np.sin(2 * x) + effect(x, z) + 0.3 * noise})


def test_anova_holds_its_level_for_a_correlated_term_and_an_oversmoothed_fit():
    frames = (simulated(seed).assign(z=lambda d: d.z + d.x) for seed in range(100))
    p = np.array([p_value(df, h=1) for df in frames])
    assert np.mean(p <= 0.05) <= 0.1


def test_anova_gives_about_uniform_p_values_for_pure_noise():
    p = np.array([p_value(simulated(seed), h=0.2) for seed in range(60)])
    np.testing.assert_allclose(np.quantile(p, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.15)


@pytest.mark.parametrize(
    "effect", [lambda x, z: z / 2, lambda x, z: np.cos(2 * z), lambda x, z: x * z]
)
def test_anova_finds_linear_curved_and_interacting_terms(effect):
    assert p_value(simulated(0, effect)) < 0.01


def test_anova_reports_both_fits_and_ignores_row_order():
    df = simulated(1)
    small = llr("y ~ x", df, h=0.3)
    large = small.update("~ . + z")
    found = anova(small, large)
    assert found.index.tolist() == ["smaller", "larger"]
    np.testing.assert_allclose(found.ssr, [(fit.resid**2).sum() for fit in (small, large)])
    assert found.p_value.iloc[1] == p_value(df.iloc[::-1])


def test_anova_says_what_is_wrong_with_the_pair():
    df = simulated(0)
    x, z, both = (llr(f"y ~ {terms}", df, h=1) for terms in ("x", "z", "x + z"))
    gaps = both.update(data=df.assign(z=df.z.iloc[3:]))
    for pair, message in [
        ((both, x), "Swap"),
        ((x, z), "not nested.*lacks x"),
        ((x, x), "adds no term"),
        ((x, gaps), "80 and 77 labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            anova(*pair)
    with pytest.raises(TypeError, match="`larger`"):
        anova(x, "y ~ x + z")


def test_anova_takes_an_interaction_in_either_order():
    df = simulated(0).assign(k=lambda d: d.x.to_numpy()[::-1])
    small, large = (llr(f"y ~ {terms}", df, h=1) for terms in ("x*z", "z*x + k"))
    assert anova(small, large).p_value["larger"] > 0.01


def test_an_infinite_slope_is_nan_and_the_trend_stands_in_for_it():
    counts = np.random.default_rng(0).poisson(2, 100).astype(float)
    fit = llr("y ~ sqrt(x)", pd.DataFrame({"x": counts, "y": counts}), h=0.3)
    with pytest.warns(SemiregWarning, match="infinite slope"):
        at_zero, at_three = fit.slopes({"x": [0, 3]}).x
    with pytest.warns(SemiregWarning, match="infinite slope"):
        assert np.isnan([at_zero, fit.marginal_effects().estimate["x"]]).all()
    assert at_three == pytest.approx(1, abs=0.1)
    assert fit.marginal_effects(kind="trend").estimate["x"] == pytest.approx(1, abs=0.1)


def test_a_wild_unlabeled_value_leaves_the_slopes_alone():
    df = table().assign(y=lambda d: np.sin(d.b / 60) + 0.1 * d.noise)
    wild, new = df.assign(b=df.b.mask(df.index == 149, -1e6)), {"b": [-90, 0, 50]}
    slopes = [llr("y ~ b", one, h=25, scaling="none").slopes(new).b for one in (df, wild)]
    np.testing.assert_allclose(*slopes, rtol=0.02)


def test_effects_from_a_dask_table_count_every_row_alike():
    import dask.dataframe as dd

    x, chance = np.random.default_rng(0).random((2, 400_000))
    labeled = chance < np.where(x > 0.7, 0.2, 0.005)
    rows = dd.from_pandas(pd.DataFrame({"x": x, "y": np.where(labeled, 5 * x**2, np.nan)}), 2)
    fit = llr("y ~ x", rows, neighbors=20, ridge=0, scaling="none")
    with pytest.MonkeyPatch.context() as patch:  # the errors are slow, and not in question
        patch.setattr("semireg._inference.effects.error_model", lambda model: UnknownErrors(1))
        assert fit.marginal_effects().estimate["x"] == pytest.approx(5, abs=0.15)


def test_a_variable_named_like_anothers_standard_error_is_refused():
    df = simulated(0).rename(columns={"z": "x_se"})
    fit = llr("y ~ x + x_se", df, h=1)
    with pytest.raises(ValueError, match="'x_se' would appear twice"):
        fit.slopes()
    assert list(fit.marginal_effects().index) == ["x", "x_se"]
