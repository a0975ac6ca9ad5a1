"""The ordinal and multinomial families."""

import json
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

from semireg import SemiregWarning, UnavailableError, anova, compare, datasets, evaluate, llsr, load
from semireg._result.result import model_of

FOLDER = Path(__file__).parents[1] / "r_reference"
ROWS, R = pd.read_csv(FOLDER / "families.csv"), json.loads((FOLDER / "families.json").read_text())
TREES = ["oak", "ash", "elm", "yew"]
ROWS["tree"] = pd.Categorical.from_codes(np.minimum(ROWS.grade - 1, 3), TREES, ordered=True)
ROWS["site"] = ROWS.index % 10
SOME = ROWS.assign(tree=ROWS.tree[:120])
BOTH = pytest.mark.parametrize("family", ["ordinal", "multinomial"])


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module", params=["ordinal", "multinomial"])
def fit(request):
    return llsr("tree ~ x + g", SOME, family=request.param, landmarks=20)


def test_ordinal_agrees_with_polr():
    fit, polr = llsr("grade ~ linear(g + x)", ROWS, family="ordinal"), R["ordinal"]
    assert list(fit.coefficients.index) == ["g[T.b]", "g[T.c]", *polr["names"][2:]]
    assert_allclose(fit.coefficients.estimate, polr["estimate"], atol=1e-4)
    assert_allclose(fit.coefficients.std_error, polr["std_error"], 0.03)
    assert fit.llf == pytest.approx(polr["llf"])


def test_multinomial_agrees_with_mnlogit():
    fit = llsr("grade ~ linear(g + x)", ROWS, family="multinomial")
    theirs = smf.mnlogit("grade ~ g + x", ROWS).fit(disp=False)
    assert list(fit.coefficients.index[:2]) == ["2: Intercept", "2: g[T.b]"]
    assert_allclose(fit.coefficients.estimate, theirs.params.T.stack(), atol=1e-6)
    assert_allclose(fit.coefficients.std_error, theirs.bse.T.stack(), 1e-5)
    assert_allclose(fit.predict(ROWS), theirs.predict(ROWS), atol=1e-7)
    assert_allclose(fit.predict(which="linear"), theirs.model.exog @ theirs.params, atol=1e-6)
    assert (fit.llf, fit.aic) == pytest.approx((theirs.llf, theirs.aic))
    slopes, ours = theirs.get_margeff(), fit.marginal_effects().filter(regex="^x", axis=0)
    assert_allclose(
        ours[["estimate", "std_error"]].T, [slopes.margeff[2], slopes.margeff_se[2]], 1e-3
    )
    row, step = theirs.model.exog[:1], 1e-6 * np.eye(theirs.params.size)
    flat = theirs.params.to_numpy().ravel("F")
    rises = np.array(
        [
            theirs.model.predict((flat + s).reshape(4, 4).T, row)
            - theirs.model.predict((flat - s).reshape(4, 4).T, row)
            for s in step
        ]
    )
    rises = rises[:, 0] / 2e-6
    variances = np.diag(rises.T @ theirs.cov_params().to_numpy() @ rises)
    assert_allclose(fit.get_prediction(ROWS[:1]).se_mean.iloc[0], np.sqrt(variances), 1e-4)


@BOTH
@pytest.mark.parametrize("terms", ["x + g", "s(x) + (1 | site)"])
def test_two_classes_are_the_binomial_fit(family, terms):
    df = SOME.assign(y=(SOME.grade > 2).where(SOME.tree.notna()))
    new = df[:9].assign(site=[0, 99, 1] * 3)
    ours, binomial = (
        llsr(f"y ~ {terms}", df, family=one, landmarks=20).get_prediction(new).summary_frame()
        for one in (family, "binomial")
    )
    assert_allclose(ours.xs(True, axis=1, level=1), binomial.iloc[:, :4], 1e-4)


@pytest.mark.parametrize(
    ("family", "order"), [("multinomial", [2, 0, 3, 1]), ("ordinal", [3, 2, 1, 0])], ids=str
)
@pytest.mark.parametrize("terms", ["x + g", "s(x) + s(u) + (1 | site)"])
def test_the_order_of_the_classes_changes_nothing(family, order, terms):
    df = SOME.assign(tree=SOME.tree.where(SOME.site > 1, "ash").where(SOME.tree.notna()))
    other = df.assign(tree=df.tree.cat.reorder_categories([TREES[k] for k in order]))
    fits = [llsr(f"tree ~ {terms}", one, family=family, landmarks=20) for one in (df, other)]
    a, b = (one.get_prediction(df[:9].assign(site=[0, 99, 5] * 3)).summary_frame() for one in fits)
    assert_allclose(a.astype(float), b[a.columns].astype(float), atol=1e-3)
    assert_allclose(*(one.smooth_terms for one in fits), 0.02, 1e-3)
    assert_allclose(*(one.loo_resid for one in fits), atol=0.01 if family == "ordinal" else 1e-3)


def test_the_random_effects_are_log_odds_against_the_first_class():
    df = SOME.assign(tree=SOME.tree.where(SOME.site > 1, "ash").where(SOME.tree.notna()))
    fit = llsr("tree ~ linear(x) + (1 | site)", df, family="multinomial")
    rises = fit.predict(df[:1], which="linear") - fit.predict(df[:1], which="linear", random=False)
    assert_allclose(fit.random_effects.estimate.xs("0", level=1), rises.iloc[0])
    assert len(fit.plot("(1 | site)").get_yticklabels()) == 30


def test_many_classes_reach_the_maximum_without_their_factor():
    one = model_of(llsr("grade ~ x + u", ROWS[:80], family="multinomial", landmarks=20)).fit
    rows = one.heaviest.layout.columns(one.assembly.x)
    scores = rows.scaled(one.heaviest.working.scores, one.heaviest.layout.predictor).dense.sum(
        axis=0
    )
    assert_allclose(scores, one.heaviest.precisions * one.heaviest.coefficients, atol=1e-6)


def test_predictions_have_a_column_for_each_class(fit):
    new = ROWS[:4].assign(x=[-3, np.nan, 0, 3])
    chances, likeliest = fit.predict(new), fit.predict(new, which="class")
    assert list(chances) == list(likeliest.cat.categories) == TREES
    assert_allclose(chances.sum(axis=1), [1, 0, 1, 1])
    assert likeliest.astype(object).fillna("").drop(2).tolist() == ["oak", "", "yew"]
    table = fit.get_prediction(new.dropna()).summary_frame()
    assert (table["mean_ci_lower"] < table["mean"]).all(axis=None)
    assert (table["mean"] < table["mean_ci_upper"]).all(axis=None)
    own = fit.augment()
    assert_allclose(own[".resid"][own.tree == "ash"], 1 - own[".prob_ash"][own.tree == "ash"])
    assert_allclose(fit.augment(SOME)[".resid"], own[".resid"])
    assert_allclose(fit.predict(dd.from_pandas(ROWS, 2)).compute(), fit.fittedvalues)


def test_only_ordered_classes_have_intervals_for_a_new_row(fit):
    prediction = fit.get_prediction(ROWS[120:])
    if fit.settings["family"] == "multinomial":
        with pytest.raises(UnavailableError, match="no order"):
            prediction.conf_int(obs=True)
        return
    ends, truth = prediction.conf_int(obs=True, alpha=0.5), ROWS.tree[120:]
    assert 0.5 < ((ends.lower <= truth) & (truth <= ends.upper)).mean() < 0.9


def test_the_shares_of_the_classes_are_estimated(fit):
    shares, truth = fit.estimate_share(), ROWS.tree.value_counts(normalize=True)[TREES]
    assert shares.estimate.sum() == pytest.approx(1)
    assert truth.between(shares.conf_low, shares.conf_high).all()
    assert list(fit.estimate_mean(by="g").index[:2]) == [("a", "oak"), ("a", "ash")]
    if fit.settings["family"] == "ordinal":
        assert fit.estimate_share(above="ash").estimate == pytest.approx(shares.estimate[2:].sum())
    for goal in ("predict", "estimate"):
        assert fit.suggest_labels(5, goal=goal).tree.isna().sum() == 5


def test_draws_of_the_probabilities_have_their_standard_errors(fit):
    draws, errors = fit.draws(ROWS[:2], 2000), fit.get_prediction(ROWS[:2]).se_mean
    assert_allclose(sum(draws[one] for one in TREES), 1)
    assert_allclose(np.transpose([draws[one].std(axis=1) for one in TREES]), errors, 0.12)


def test_the_summary_and_plots(fit):
    text = str(fit.summary())
    assert all(part in text for part in ("LOOCV accuracy", "x: oak", "  yew:"))
    curves = [line for line in fit.plot("x").lines if line.get_gid() == "fit"]
    assert_allclose(np.nanmax(sum(line.get_ydata() for line in curves)), 1)
    assert len(fit.plot().axes) == len(fit.plot_diagnostics().axes) == 2
    assert len(fit.plot_effects().get_yticklabels()) == 12


def test_adjusted_means_are_probabilities(fit):
    means = fit.adjusted_means("g").to_frame().estimate.to_numpy().reshape(3, 4)
    assert_allclose(means.sum(axis=1), 1)
    assert_allclose(means[1], fit.predict(SOME.assign(g="b")).mean(), atol=0.1)


@pytest.mark.parametrize("data", [True, False])
def test_saving(fit, data, tmp_path):
    if not data:  # a plain formula's basis holds rows, and is refused
        fit = llsr("tree ~ s(x, k=6) + g", SOME, family=fit.settings["family"])
    fit.save(tmp_path / "fit", data=data)
    ours, loaded = (one.get_prediction(ROWS[:9]) for one in (fit, load(tmp_path / "fit")))
    pd.testing.assert_frame_equal(loaded.conf_int(), ours.conf_int())


@BOTH
def test_held_out_errors_and_tests(family):
    fit = llsr("tree ~ linear(x)", SOME, family=family)
    again = llsr("tree ~ linear(x)", SOME.drop(7), family=family).predict(SOME[7:8])
    assert fit.loo_resid[7] == pytest.approx(1 - again[SOME.tree[7]].item(), abs=2e-3)
    folds = fit.cross_validate(3)
    own = folds.predicted.to_numpy()[np.arange(120), SOME.tree.cat.codes[:120]]
    assert folds.loss == pytest.approx(-2 * np.log(own).mean())
    small = llsr("tree ~ u", SOME, family=family, landmarks=20)
    assert anova(small, small.update("~ . + x")).p_value["larger"] < 0.01
    found = compare({"u": llsr("tree ~ linear(u)", SOME, family=family), "x": fit}, folds=3)
    assert (found.best, found.predicted["x"].shape) == ("x", (120, 4))


def test_methods_are_compared_by_their_probabilities():
    methods = {one: ("llsr", {"family": one}) for one in ("ordinal", "multinomial")}
    found = compare("tree ~ linear(x)", SOME, methods=methods | {"llr": "llr"}, folds=3)
    assert found.to_frame().verdict.to_dict()["llr"] == "failed"
    found = evaluate("tree ~ linear(x)", ROWS, n_labeled=60, methods=methods, repeats=2)
    assert found.predictions().shape == (240, 8)
    with pytest.raises(ValueError, match="same classes"):
        compare({one: llsr("grade ~ linear(x)", ROWS, family=one) for one in ("ordinal", "gamma")})


@BOTH
@pytest.mark.parametrize("terms", ["x", "s(x)"])
@pytest.mark.parametrize("rare", ["oak", "ash"])
def test_a_fold_may_hide_a_whole_class(family, terms, rare):
    df = ROWS[:60].assign(tree=ROWS.tree.where(ROWS.tree != rare))
    df.loc[(df.x - df.x.median()).abs().idxmin(), "tree"] = rare
    folds = llsr(f"tree ~ {terms}", df, family=family).cross_validate(2)
    assert folds.predicted[rare][df.tree == rare].item() < 1e-3
    assert folds.loss < 5


@BOTH
def test_a_class_with_no_label_is_left_out_with_a_note(family):
    fit = llsr(
        "tree ~ linear(x)", ROWS.assign(tree=ROWS.tree.where(ROWS.tree != "elm")), family=family
    )
    assert list(fit.predict()) == ["oak", "ash", "yew"]
    assert "No label of tree is 'elm'" in str(fit.summary())


@BOTH
def test_separated_classes_warn(family):
    df = ROWS[:60].assign(y=np.digitize(ROWS.x[:60], [-0.5, 0.5]))
    with pytest.warns(SemiregWarning, match="separate"):
        fit = llsr("y ~ linear(x)", df, family=family)
    assert (fit.predict(which="class") == df.y).all()
    assert (llsr("y ~ x + u", df, family=family).predict(which="class") == df.y).mean() > 0.9


def test_an_offset_and_weights_in_an_ordinal_fit():
    plain = llsr("grade ~ linear(x)", pd.concat([ROWS, ROWS[:100]]), family="ordinal")
    df = ROWS.assign(w=1 + (ROWS.index < 100))
    fit = llsr("grade ~ linear(x) + offset(x / 2)", df, family="ordinal", weights="w")
    assert_allclose(
        plain.coefficients.estimate - fit.coefficients.estimate, [0.5, 0, 0, 0, 0], atol=1e-6
    )
    odds = special.logit(1 - fit.predict()[1])
    assert_allclose(fit.predict(which="terms").sum(axis=1), odds)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("g ~ x", "ordinal", "no order.*levels="),
        ("x ~ u", "ordinal", "whole numbers"),
        ("I(round(100 * x)) ~ u", "multinomial", "2 to 50 classes"),
        ("I(x > 9) ~ u", "multinomial", "another class"),
        ("cbind(grade, site) ~ x", "multinomial", "one column"),
        ("g ~ x + offset(u)", "multinomial", "offset has no meaning"),
        ("grade ~ linear(0 + x)", "ordinal", "thresholds"),
        ("g ~ x", "gaussian", '"multinomial" or "ordinal"'),
    ],
)
def test_what_makes_no_sense_is_refused(formula, family, message):
    with pytest.raises(ValueError, match=message):
        llsr(formula, ROWS, family=family)


def test_an_order_may_be_written_in_the_formula():
    fit = llsr("C(g, levels=['c', 'a', 'b']) ~ linear(grade)", ROWS, family="ordinal")
    assert list(fit.coefficients.index) == ["grade", "c|a", "a|b"]
    for refused in (fit.estimate_quantile, fit.forecast, fit.plot_quantiles, lambda: fit.params):
        with pytest.raises(UnavailableError, match="holds classes"):
            refused()


def test_classes_can_be_hidden():
    trees, grades = (datasets.hide_labels(ROWS, name, 20)[name] for name in ("tree", "grade"))
    pd.testing.assert_series_equal(trees, ROWS.tree.where(grades.notna()))
