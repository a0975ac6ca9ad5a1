"""Losses, comparisons and tests of terms, with families, groups and separate terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

from semireg import UnavailableError, anova, compare, datasets, evaluate, llr, llsr, load, wkr
from semireg._inference.paired import Gap

WKR = ("wkr", {"h": 0.7})
RATE = "n ~ linear(a) + offset(log(days))"


def table(seed=0, rows=96):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    df["g"], df["days"] = np.arange(rows) // 6, rng.uniform(1, 3, rows)
    df["y"] = np.sin(2 * df.a) + rng.normal(size=rows)[df.g] + rng.normal(0, 0.5, rows)
    df["n"], df["event"] = rng.poisson(df.days * np.exp(df.a / 2)), rng.binomial(1, expit(df.a))
    df["amount"], df["yes"] = rng.gamma(4, np.exp(df.a / 2)), rng.binomial(5, expit(df.a))
    return df.assign(no=5 - df.yes, word=np.where(df.event, "sick", "fit"))


DF = table()


@pytest.mark.parametrize(
    ("family", "response", "name", "peer"),
    [
        ("gaussian", "y", "RMSE", metrics.root_mean_squared_error),
        ("student", "y", "absolute error", metrics.mean_absolute_error),
        ("binomial", "event", "binomial deviance", lambda y, p: 2 * metrics.log_loss(y, p)),
        ("poisson", "n", "Poisson deviance", metrics.mean_poisson_deviance),
        ("negative_binomial", "n", "Poisson deviance", metrics.mean_poisson_deviance),
        ("gamma", "amount", "gamma deviance", metrics.mean_gamma_deviance),
    ],
)
def test_each_family_is_scored_by_its_loss(family, response, name, peer):
    df = DF.assign(**{response: DF[response][:80]})
    fit, y = llsr(f"{response} ~ linear(a)", df, family=family), DF[response][:80]
    found, gain = fit.cross_validate(), fit.unlabeled_gain()
    assert found.loss == pytest.approx(peer(y, found.predicted)) == gain.loss_with
    assert found.mse == pytest.approx(metrics.mean_squared_error(y, found.predicted))
    assert name in repr(found)
    assert name in repr(gain)


def test_the_statistics_of_a_glm_are_those_of_statsmodels():
    fit = llsr(RATE, DF, family="poisson")
    peer = smf.glm("n ~ a", DF, family=sm.families.Poisson(), exposure=DF.days).fit()
    assert fit.rsquared == pytest.approx(1 - peer.deviance / peer.null_deviance)
    assert fit.gcv == pytest.approx(96 * peer.deviance / 94**2)
    assert_allclose(fit.glance()[["deviance", "aic"]].iloc[0], [peer.deviance, peer.aic])
    assert "deviance" not in llsr("y ~ linear(a)", DF).glance()
    with pytest.raises(UnavailableError, match="interval_lwr"):
        fit.disambiguate(DF[:1])


@pytest.mark.parametrize(("response", "y"), [("word", DF.event), ("cbind(yes, no)", DF.yes / 5)])
def test_augment_has_the_residuals_of_any_binomial_response(response, y):
    fit = llsr(f"{response} ~ linear(a)", DF, family="binomial")
    for found in (fit.augment(), fit.augment(DF)):
        assert_allclose(found[".resid"], y - found[".fitted"])


def test_compare_gives_each_method_the_terms_that_it_can_take():
    found = compare(RATE, DF, methods={"ours": "llsr", "plain": WKR}, family="poisson", folds=3)
    fits = {"ours": llsr(RATE, DF, family="poisson"), "plain": wkr("n ~ a + log(days)", DF, h=0.7)}
    rows = found.to_frame()
    for name, fit in fits.items():
        predicted = fit.cross_validate(found.fold).predicted
        assert_allclose(found.predicted[name], predicted)
        assert rows.loss[name] == pytest.approx(metrics.mean_poisson_deviance(DF.n, predicted))
        assert rows.formula[name] == fit.formula
    assert rows.difference.iloc[1] == pytest.approx(np.ptp(rows.loss))
    text = " ".join(str(found).split())
    assert all(one in text for one in ("Poisson deviance", "offset is one more", "least squares"))
    assert "Poisson deviance" in found.plot(Figure().subplots()).get_xlabel()
    assert max(map(len, str(found).splitlines())) <= 78


def test_compare_takes_binomial_responses_of_each_kind(tmp_path):
    arguments = {"family": "binomial", "folds": 2}
    word, event = (
        compare(f"{y} ~ linear(a)", DF, methods=["llsr", WKR], **arguments)
        for y in ("word", "event")
    )
    assert_allclose(word.predicted, event.predicted)
    word.fits["WKR (h=0.7)"].save(tmp_path / "fit")
    assert load(tmp_path / "fit").nobs == 96
    counts = compare("cbind(yes, no) ~ linear(a)", DF, **arguments)
    assert list(counts.to_frame().index) == ["Default"]
    assert "left out" in str(counts)
    with pytest.raises(ValueError, match="whole numbers"):
        compare("y ~ a", DF, family="poisson")


@pytest.mark.parametrize(("formula", "groups"), [("y ~ s(a)", "g"), ("y ~ s(a) + (1 | g)", None)])
def test_compare_leaves_out_groups_and_counts_them(formula, groups):
    found = compare(formula, DF, methods=["llsr", WKR], groups=groups, folds=4)
    assert found.fold.groupby(DF.g).nunique().eq(1).all()
    assert list(found.fits["Default"].variance_components.index) == ["(1 | g)"]
    squares = found.predicted.sub(DF.y, axis=0) ** 2
    influence = (squares / (2 * squares.mean() ** 0.5)).diff(axis=1).iloc[:, 1]
    assert found.to_frame().difference_se.iloc[1] == pytest.approx(
        1.5**0.5 * influence.groupby(DF.g).mean().sem()
    )


def test_fitted_results_may_differ_in_family_and_groups():
    df = DF.assign(half=DF.g // 2, across=DF.index % 5)
    counts = {f: llsr(RATE, df, family=f) for f in ("poisson", "negative_binomial")}
    assert "loss" in compare(counts, folds=2).to_frame()
    mixed = {"poisson": counts["poisson"], "plain": llr("n ~ a", df, h=1)}
    assert "families differ" in str(compare(mixed, folds=2))
    assert "loss" in compare(mixed, folds=2, family="poisson").to_frame()
    fits = {str(g): llr("y ~ a", df, h=1, groups=g) for g in (None, "g", "half")}
    assert compare(fits, folds=3).fold.groupby(df.half).nunique().eq(1).all()
    fits["across"] = llr("y ~ a", df, h=1, groups="across")
    with pytest.raises(ValueError, match="cut across"):
        compare(fits)
    assert compare(fits, groups="g", folds=3).fold.groupby(df.g).nunique().eq(1).all()


def test_compare_imputes_and_takes_a_splitter():
    df, folds = DF.assign(b=DF.b[5:]), TimeSeriesSplit(3)
    found = compare("y ~ s(a) + b", df, methods=["llsr", WKR], missing="impute", folds=folds)
    own = llsr("y ~ s(a) + b", df, missing="impute").cross_validate(folds)
    assert found.to_frame().rmse["Default"] == pytest.approx(own.rmse)
    scores = evaluate(
        "center(y) ~ a + b", df, n_labeled=20, repeats=1, methods=WKR, missing="impute"
    )
    assert len(scores.predictions()) == 71  # five labels stand beside a gap


def test_the_papers_estimator_is_within_reach():
    methods = {"paper": ("llsr", {"gamma": 1}), "new": ("llsr", {"form": "penalized"})}
    fits = compare("y ~ a", DF[:24], methods=methods, search="grid", folds=2).fits
    assert fits["paper"].settings == llsr("y ~ a", DF[:24], gamma=1, search="grid").settings
    assert fits["new"].settings["form"] == "penalized"


def test_a_verdict_allows_for_the_number_of_methods():
    scores = np.random.default_rng(0).normal(size=(20_000, 5))
    reach = np.quantile(np.ptp(scores, axis=1), 0.95)
    assert Gap(0, np.sqrt(2), 10_000).margin(5) == pytest.approx(reach, rel=0.02)
    assert Gap(0, 1, 8).margin(2) == pytest.approx(stats.t.isf(0.025, 7))


def test_evaluate_hides_whole_groups_and_scores_by_the_family():
    arguments = {"methods": ["llsr", WKR], "family": "poisson", "groups": "g", "repeats": 2}
    found = evaluate(RATE, DF, n_labeled=[27, 48], **arguments)
    predicted = found.predictions(48, 1)["Default"]
    for count, groups in ((27, 11), (48, 8)):
        assert DF.g[found.predictions(count).index].value_counts().tolist() == [6] * groups
    shown = DF.assign(n=DF.n.drop(predicted.index))
    fit = llsr(RATE, shown, family="poisson", groups="g")
    assert_allclose(predicted, fit.fittedvalues[predicted.index])
    row = found.scores.query("n_labeled == 48 and repeat == 1 and name == 'Default'").iloc[0]
    assert row.loss == pytest.approx(
        metrics.mean_poisson_deviance(DF.n[predicted.index], predicted)
    )
    assert row.opt <= row.loss
    assert "Deviance" in str(found)
    assert found.plot(Figure().subplots()).get_ylabel() == "Poisson deviance of hidden n"
    with pytest.raises(ValueError, match="a whole group"):
        evaluate(RATE, DF, n_labeled=93, **arguments)


def added(small, large, df=DF, **arguments):
    return anova(llsr(small, df, **arguments), llsr(large, df, **arguments)).loc["larger"]


def test_added_linear_terms_get_the_f_test_or_raos():
    found = added("y ~ linear(a)", "y ~ linear(a) + linear(b) + linear(days)")
    peer = sm.stats.anova_lm(*(smf.ols(f, DF).fit() for f in ("y ~ a", "y ~ a + b + days")))
    assert found.statistic == pytest.approx(peer.F[1], rel=1e-5)
    assert found.p_value == pytest.approx(peer["Pr(>F)"][1], abs=0.01)
    found = added(RATE, RATE + " + linear(b)", family="poisson")
    glm = smf.glm("n ~ a", DF, family=sm.families.Poisson(), exposure=DF.days).fit()
    assert found.statistic == pytest.approx(
        glm.score_test(exog_extra=DF[["b"]].values)[0][0], rel=1e-5
    )


def test_a_balanced_random_intercept_gets_the_f_test_of_its_groups():
    df = DF.assign(level=DF.g % 2)
    found = added("y ~ linear(level)", "y ~ linear(level) + (1 | g)", df)
    peer = sm.stats.anova_lm(*(smf.ols(f, df).fit() for f in ("y ~ level", "y ~ C(g)")))
    assert found.statistic == pytest.approx(peer.F[1], rel=1e-3)
    assert np.log(found.p_value) == pytest.approx(np.log(peer["Pr(>F)"][1]), rel=0.15)


@pytest.mark.parametrize(
    ("small", "large", "arguments", "matters"),
    [
        ("y ~ linear(a)", "y ~ s(a)", {"groups": "g"}, True),
        ("y ~ linear(a)", "y ~ a", {"groups": "g"}, True),
        ("y ~ s(a)", "y ~ s(a) + s(b)", {"groups": "g"}, False),
        ("y ~ s(a) + s(b)", "y ~ s(a, b)", {}, False),
        ("I(y + a * event) ~ s(a) + word", "I(y + a * event) ~ s(a, by=word) + word", {}, True),
        ("y ~ b", "y ~ b + a", {"groups": "g"}, True),
        ("n ~ b", "n ~ b + a", {"family": "negative_binomial"}, True),
        ("word ~ a", "word ~ a + b", {"family": "binomial"}, False),
        ("cbind(yes, no) ~ s(b)", "cbind(yes, no) ~ s(b) + a", {"family": "binomial"}, True),
        ("amount ~ s(b)", "amount ~ s(b) + s(a)", {"family": "gamma"}, True),
        ("y ~ s(a)", "y ~ s(a) + (1 | g)", {"family": "student"}, True),
        ("interval(n, n + 1) ~ b", "interval(n, n + 1) ~ b + a", {}, True),
        ("y ~ (1 | g)", "y ~ a + (1 | g)", {}, True),
    ],
)
def test_anova_finds_the_terms_that_matter(small, large, arguments, matters):
    p_value = added(small, large, **arguments).p_value
    assert p_value < 0.05 if matters else p_value > 0.05


@pytest.mark.parametrize(
    ("small", "large", "message"),
    [
        ("y ~ s(a)", "y ~ linear(a)", "Swap"),
        ("y ~ a + b", "y ~ s(a) + s(b) + s(days)", "lacks a \\+ b"),
        ("y ~ s(a) + (1 | g)", "y ~ s(a) + b", "lacks \\(1 \\| g\\)"),
        ("y ~ s(a)", "y ~ s(a) + b + offset(days)", "same offsets"),
        ("y ~ a", "y ~ s(a)", "adds no term"),
    ],
)
def test_anova_refuses_formulas_that_are_not_nested(small, large, message):
    with pytest.raises(ValueError, match=message):
        added(small, large)


def test_anova_needs_one_family():
    with pytest.raises(ValueError, match="one family"):
        anova(llsr("n ~ s(a)", DF), llsr("n ~ s(a) + b", DF, family="poisson"))


def test_anova_refits_where_the_default_chose_another_family():
    air = datasets.load_airquality()
    larger = llsr("ozone ~ temp + wind", air, family="gaussian")
    chosen, given = (llsr("ozone ~ temp", air, family=family) for family in (None, "gaussian"))
    assert not np.allclose(chosen.fittedvalues, given.fittedvalues)
    pd.testing.assert_frame_equal(anova(chosen, larger), anova(given, larger))
