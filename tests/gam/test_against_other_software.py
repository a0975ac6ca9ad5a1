"""Models that other software also fits: statsmodels, and R's lme4, survival, MASS and mgcv.

R's values are stored in r_reference/, beside the script that made them, so these tests need no R.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.genmod import families

from semireg import llsr

FOLDER = Path(__file__).parents[1] / "r_reference"
R = json.loads((FOLDER / "reference.json").read_text())
LINEAR = "linear(x) + linear(g)"
LABELS = 150  # of the 200 independent rows, so that the rest are there to do no harm

# Our response, statsmodels' response, our family, statsmodels' family, and whether days is an
# exposure.
GLMS = {
    "binomial": ("event", "event", "binomial", families.Binomial(), False),
    "cbind": ("cbind(yes, no)", "yes + no", "binomial", families.Binomial(), False),
    "poisson": ("count", "count", "poisson", families.Poisson(), True),
    "gamma": ("amount", "amount", "gamma", families.Gamma(families.links.Log()), False),
    "probit": ("event", "event", *[families.Binomial(families.links.Probit())] * 2, False),
    "known_dispersion": ("clumped", "clumped", *[families.NegativeBinomial(alpha=0.5)] * 2, True),
}


def table(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def partly_labeled():
    rows = table("independent")
    responses = ["y", "event", "yes", "no", "count", "clumped", "amount"]
    return rows.assign(**{name: rows[name].iloc[:LABELS] for name in responses})


def assert_close(ours, theirs, tolerance):
    assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def stored_table(stored):
    return pd.DataFrame({column: stored[column] for column in ("estimate", "std_error")})


def statsmodels_table(peer):
    low, high = peer.conf_int().T.to_numpy()
    columns = {"estimate": peer.params, "std_error": peer.bse, "statistic": peer.tvalues}
    return pd.DataFrame(columns | {"p_value": peer.pvalues, "conf_low": low, "conf_high": high})


def assert_same_table(ours, theirs, tolerance):
    assert sorted(ours.index) == sorted(theirs.index)
    for column in theirs:
        assert_close(ours.loc[theirs.index, column], theirs[column], tolerance)


def assert_near_table(ours, theirs, gap=0.05):
    """Estimates within ``gap`` standard errors, and standard errors within 5%."""
    assert sorted(ours.index) == sorted(theirs.index)
    ours = ours.loc[theirs.index]
    assert_allclose((ours.estimate - theirs.estimate) / theirs.std_error, 0, atol=gap)
    assert_allclose(ours.std_error, theirs.std_error, rtol=0.05)


@cache
def linear_fits(case):
    """Our fit and statsmodels', with only linear terms."""
    rows = partly_labeled()
    if case == "gaussian":
        return llsr(f"y ~ {LINEAR}", rows), smf.ols("y ~ x + g", rows).fit()
    response, their_response, family, their_family, exposed = GLMS[case]
    offset = " + offset(log(days))" if exposed else ""
    labeled = rows.iloc[:LABELS]
    exposure = labeled.days if exposed else None
    peer = smf.glm(f"{their_response} ~ x + g", labeled, family=their_family, exposure=exposure)
    fit = llsr(f"{response} ~ {LINEAR}{offset}", rows, family=family)
    return fit, peer.fit(tol=1e-12, tol_criterion="params")


@pytest.mark.parametrize("case", ["gaussian", *GLMS])
def test_linear_terms_give_the_coefficients_of_statsmodels(case):
    fit, peer = linear_fits(case)
    assert_same_table(fit.coefficients, statsmodels_table(peer), 1e-6)


@pytest.mark.parametrize("case", ["gaussian", *GLMS])
def test_linear_terms_give_the_likelihood_of_statsmodels(case):
    fit, peer = linear_fits(case)
    deviance = peer.ssr if case == "gaussian" else peer.deviance
    ours = [fit.llf, fit.aic, fit.deviance, fit.edf]
    assert_close(ours, [peer.llf, peer.aic, deviance, len(peer.params)], 1e-6)


@pytest.mark.parametrize("case", ["gaussian", *GLMS])
def test_linear_terms_give_the_predictions_and_bands_of_statsmodels(case):
    fit, peer = linear_fits(case)
    new = partly_labeled().iloc[LABELS:]
    exposure = {"exposure": new.days.to_numpy()} if case in GLMS and GLMS[case][-1] else {}
    theirs = peer.get_prediction(new, **exposure)
    assert_close(fit.predict(new), theirs.predicted_mean, 1e-6)
    assert_close(fit.get_prediction(new).conf_int(), theirs.conf_int(), 1e-6)


def test_robust_standard_errors_are_those_of_statsmodels():
    rows = partly_labeled()
    fit = llsr(f"y ~ {LINEAR}", rows, cov_type="HC1")
    theirs = statsmodels_table(smf.ols("y ~ x + g", rows).fit(cov_type="HC1"))
    assert_same_table(fit.coefficients, theirs[["estimate", "std_error"]], 1e-6)


def test_negative_binomial_with_unknown_dispersion_agrees_with_glm_nb():
    formula = f"clumped ~ {LINEAR} + offset(log(days))"
    fit = llsr(formula, table("independent"), family="negative_binomial")
    assert_same_table(fit.coefficients, stored_table(R["glm_nb"]), 1e-6)
    assert_close(fit.llf, R["glm_nb"]["llf"], 1e-6)


@pytest.mark.parametrize("kind", R["survreg"])
def test_censored_response_agrees_with_survreg(kind):
    fit = llsr(f"interval({kind}_lo, {kind}_hi) ~ {LINEAR}", table("independent"))
    stored = R["survreg"][kind]
    assert_same_table(fit.coefficients, stored_table(stored), 1e-4)
    assert_close([fit.llf, fit.scale**0.5], [stored["llf"], stored["sigma"]], 1e-4)


def gap_to_lme4(case):
    """glmer is another estimator: it has no REML, and its coefficients are not the joint mode.

    mgcv's is ours, and a test below holds a binary fit to 0.05 standard errors of that.
    """
    return 0.05 if R["lme4"][case]["family"] == "gaussian" else 0.1


@cache
def mixed_fit(case):
    stored = R["lme4"][case]
    formula = f"{stored['response']} ~ {LINEAR} + {stored['random']}"
    return llsr(formula, table(stored["table"]), family=stored["family"])


@pytest.mark.parametrize("case", R["lme4"])
def test_mixed_model_has_the_coefficients_and_spreads_of_lme4(case):
    fit, stored = mixed_fit(case), R["lme4"][case]
    assert_near_table(fit.coefficients, stored_table(stored), gap_to_lme4(case))
    assert fit.variance_components.to_dict() == pytest.approx(stored["sd"], rel=0.05)


@pytest.mark.parametrize("case", R["lme4"])
def test_mixed_model_has_the_random_effects_of_lme4(case):
    """lme4's standard errors are conditional on the fixed coefficients."""
    theirs = pd.DataFrame(R["lme4"][case]["effects"]).set_index(["term", "level"])
    assert_near_table(mixed_fit(case).random_effects, theirs, gap_to_lme4(case))


@pytest.mark.parametrize("case", ["balanced", "unbalanced", "balanced_slopes", "unbalanced_slopes"])
def test_mixed_model_agrees_with_mixedlm(case):
    fit, stored = mixed_fit(case), R["lme4"][case]
    slopes = {"x": "0 + x"} if case.endswith("slopes") else None
    peer = smf.mixedlm(
        f"{stored['response']} ~ x + g",
        table(stored["table"]),
        groups="site",
        re_formula="1",
        vc_formula=slopes,
    ).fit()
    theirs = pd.DataFrame({"estimate": peer.fe_params, "std_error": peer.bse_fe})
    assert_near_table(fit.coefficients, theirs)
    ours = [*fit.variance_components[list(stored["sd"])], fit.scale**0.5]
    assert_allclose(ours, np.sqrt([peer.cov_re.iloc[0, 0], *peer.vcomp, peer.scale]), rtol=0.05)


def test_few_binary_rows_in_each_group_agree_with_mgcv():
    fit = llsr(f"event ~ {LINEAR} + (1 | site)", table("balanced"), family="binomial")
    stored = R["mgcv_binary"]
    assert_near_table(fit.coefficients, stored_table(stored))
    assert fit.variance_components["(1 | site)"] == pytest.approx(stored["sd"], rel=0.05)


@pytest.mark.parametrize("family", R["mgcv"])
def test_additive_model_is_within_the_uncertainty_of_mgcv(family):
    """The two use different bases, so their curves agree only roughly."""
    stored, rows = R["mgcv"][family], table("independent")
    fit = llsr(stored["formula"], rows, family=family)
    gaps = (fit.predict(rows, which="linear").to_numpy() - stored["link"]) / stored["link_error"]
    assert np.mean(gaps**2) < 1
    ours, theirs = fit.coefficients.loc["x"], stored_table(stored).loc["x"]
    assert ours.estimate == pytest.approx(theirs.estimate, abs=0.5 * theirs.std_error)
    assert ours.std_error == pytest.approx(theirs.std_error, rel=0.1)
