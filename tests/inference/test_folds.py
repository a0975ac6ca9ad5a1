"""Folds from groups, columns and splitters, against real refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from semireg import SemiregWarning, compare, harmonic, llr, llreg, llsr, lwr, wkr


def subjects(seed=0, count=15, visits=4, slope=0.0):
    rng, own = np.random.default_rng(seed), np.repeat(np.arange(count), visits)
    a, b, level = rng.normal(size=(3, count))[:, own]
    y = slope * a + level + rng.normal(0, 0.1, len(own))
    return pd.DataFrame({"a": a, "b": b, "y": y, "subject": own, "batch": own % 3})


DF = subjects(slope=1)
FIXED = {
    "penalized": (llsr, {}),
    "local": (llsr, {"h": 1, "gamma": 0.5}),
    "llr": (llr, {"h": 1}),
    "llreg": (llreg, {"h": 2, "lam": 0.1, "neighbors": 10}),
    "harmonic": (harmonic, {"h": 1}),
    "lwr": (lwr, {"lam": 0.5}),
}


@pytest.mark.parametrize("name", FIXED)
def test_leave_one_out_leaves_out_the_whole_group(name):
    estimator, settings = FIXED[name]
    fit = estimator("y ~ a + b", DF, groups="subject", **settings)
    own = DF.subject == 3
    without = DF.assign(y=DF.y.mask(own))
    refit = estimator("y ~ a + b", without, **fit.settings)
    assert_allclose(fit.loo_resid[own], (DF.y - refit.fittedvalues)[own], atol=1e-5)
    held = fit.cross_validate("loo", retune=False)
    assert held.fold.nunique() == 15
    assert_allclose(held.resid, fit.loo_resid, atol=1e-5)
    assert (fit.cross_validate(4, retune=False).fold.groupby(DF.subject).nunique() == 1).all()


@pytest.mark.parametrize("estimator", [llsr, llr, wkr])
def test_a_search_with_groups_does_not_chase_the_subjects(estimator):
    df = subjects(1)
    fit = estimator("y ~ a + b", df, groups="subject")
    assert fit.predict(subjects(2, 100, 1)[["a", "b"]]).std() < 0.5 * df.y.std()
    assert fit.loocv > 0.7 * df.y.var()


def test_a_column_and_a_series_give_the_same_folds():
    fit = llr("y ~ a", DF, h=1)
    named = fit.cross_validate("batch")
    assert named.fold.tolist() == DF.batch.tolist()
    assert fit.cross_validate(DF.batch.map(str)[::-1]).predicted.equals(named.predicted)
    refit = llr("y ~ a", DF.assign(y=DF.y.mask(DF.batch == 1)), h=1)
    assert_allclose(named.predicted[DF.batch == 1], refit.fittedvalues[DF.batch == 1])


def test_a_splitter_trains_only_on_its_training_labels():
    df = DF.assign(y=DF.y.mask(DF.index % 7 == 0))
    labeled, splitter = df.dropna(), TimeSeriesSplit(3, gap=2)
    expected = pd.concat(
        pd.Series(
            LinearRegression()
            .fit(labeled[["a"]].iloc[train], labeled.y.iloc[train])
            .predict(labeled[["a"]].iloc[test]),
            labeled.index[test],
        )
        for train, test in splitter.split(labeled)
    )
    fit = llsr("y ~ linear(a)", df)
    found = fit.cross_validate(splitter)
    assert found.predicted.index.equals(expected.index)
    assert_allclose(found.predicted, expected, atol=1e-7)
    assert found.mse == pytest.approx(((df.y - expected) ** 2).mean())
    ranked = compare({"line": fit, "kernel": wkr("y ~ a", df, h=1)}, folds=splitter).to_frame()
    assert ranked.rmse["line"] == pytest.approx(found.rmse)


def test_a_splitter_gets_the_groups():
    fit = llr("y ~ a", DF, h=1, groups="subject")
    assert (fit.cross_validate(GroupKFold(3)).fold.groupby(DF.subject).nunique() == 1).all()
    assert fit.cross_validate(KFold(2)).fold.tolist() == [0] * 30 + [1] * 30


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (DF.batch.mask(DF.index == 5), "no value for the label in row 5"),
        (DF.batch * 0, "one fold"),
        (DF.batch.set_axis([0] * 60), "cannot be aligned"),
        ("bach", "no columns named 'bach'"),
        (GroupKFold(3), "with `groups`"),
        (ShuffleSplit(9, test_size=0.5, random_state=0), "more than once"),
        ([0, 1] * 30, "a Series"),
        (KFold, "a Series"),
    ],
)
def test_bad_folds_are_refused(folds, message):
    with pytest.raises((ValueError, TypeError), match=message):
        llr("y ~ a", DF, h=1).cross_validate(folds)


def test_loo_keeps_its_meaning_beside_a_column_of_that_name():
    with pytest.warns(SemiregWarning, match="leave-one-out"):
        found = wkr("y ~ a", DF.assign(loo=DF.batch), h=1).cross_validate("loo")
    assert found.fold.nunique() == 60
