"""The scikit-learn classifier."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from semireg import llsr
from semireg.sklearn import LLSRClassifier, LLSRRegressor, labeled_scorer

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(90, 2)), columns=["a", "b"])
SCORE = X.a + RNG.normal(0, 0.7, 90)
KNOWN = X.index < 60
QUICK = {"scaling": "standardize", "landmarks": 12, "average": False}


@pytest.mark.filterwarnings("ignore::semireg.SemiregWarning")  # some of its classes are separated
@pytest.mark.parametrize(
    "model", [LLSRClassifier(gamma=1, **QUICK), LLSRRegressor(scaling="standardize", landmarks=12)]
)
def test_the_estimator_checks(model):
    check_estimator(model, on_skip=None)


def test_two_classes_are_a_binomial_fit_however_the_gaps_are_marked():
    y = (SCORE > 0).astype(float).where(KNOWN)
    expected = llsr("y ~ a + b", X.assign(y=y), form="penalized", family="binomial", **QUICK)
    words = y.map({0: "no", 1: "yes"})
    for labels, mark in [
        (y, None),
        (y.astype("boolean"), None),
        (words.astype("category"), None),
        (list(words), None),
        (np.where(KNOWN, SCORE > 0, None), None),
        (y.fillna(-1).astype(int), -1),
        (2 * y - 1, None),
    ]:
        model = LLSRClassifier(unlabeled=mark, **QUICK).fit(X, labels)
        assert len(model.classes_) == 2
        assert_allclose(model.predict_proba(X)[:, 1], expected.fittedvalues)
        assert_allclose(expit(model.decision_function(X)), expected.fittedvalues)
        assert model.score(X, labels) == ((expected.fittedvalues > 0.5) == y)[KNOWN].mean()


def test_minus_one_is_never_silently_a_class():
    y = np.where(KNOWN, SCORE > 0, -1)
    with pytest.raises(ValueError, match="unlabeled=-1"):
        LLSRClassifier(**QUICK).fit(X, y)
    assert LLSRClassifier(unlabeled=np.nan, **QUICK).fit(X, y).classes_.tolist() == [-1, 0, 1]
    assert LLSRClassifier(**QUICK).fit(X, np.sign(SCORE)).classes_.tolist() == [-1, 1]


def test_a_mark_that_a_meta_estimator_has_recoded_is_refused():
    y, model = np.where(KNOWN, SCORE > 0, -1), LLSRClassifier(unlabeled=-1, **QUICK)
    with pytest.raises(ValueError, match="VotingClassifier"):
        VotingClassifier([("ours", model)]).fit(X, y)
    with pytest.raises(ValueError, match="cross_val_predict"):
        cross_val_predict(model, X, y, method="predict_proba")


@pytest.mark.parametrize("mark", [None, -1])
def test_more_classes_and_the_scorer(mark):
    full = np.digitize(SCORE, [-0.5, 0.5])
    y = np.where(KNOWN, full, np.nan if mark is None else mark)
    model = make_pipeline(StandardScaler(), LLSRClassifier(unlabeled=mark, **QUICK)).fit(X, y)
    shares = expit(model.decision_function(X))
    assert_allclose(model.predict_proba(X), shares / shares.sum(axis=1, keepdims=True))
    assert_allclose(shares, model[-1].result_.fittedvalues)
    expected = log_loss(full[KNOWN], model.predict_proba(X[KNOWN]))
    assert labeled_scorer("neg_log_loss")(model, X, y) == pytest.approx(-expected)
    assert expected < np.log(3) - 0.15
