"""scikit-learn estimators in compare and evaluate, against scikit-learn's own refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from semireg import compare, datasets, evaluate

OZONE = "ozone ~ temp + wind"
WKR = ("wkr", {"h": 0.5})
AIR = datasets.load_airquality().assign(w=lambda df: 1.0 + df.day % 3)
LABELED = AIR.dropna(subset="ozone")
X = LABELED[["temp", "wind"]]


def test_a_regressor_is_refitted_on_the_shared_folds():
    pls = PLSRegression(1)
    found = compare(OZONE, AIR, methods=[WKR, pls], folds=4)
    expected = cross_val_predict(pls, X, LABELED.ozone, cv=PredefinedSplit(found.fold))
    assert_allclose(found.predicted["PLSRegression"], expected.ravel())
    assert found.fits["PLSRegression"].n_features_in_ == 2
    assert not hasattr(pls, "coef_")
    assert "PLSRegression(n_components=1)" in str(found)


def test_a_pipeline_gets_the_weights_and_indicators_for_a_factor():
    df = AIR.assign(half=np.where(AIR.month < 7, "early", "late"))
    pipeline = make_pipeline(StandardScaler(), Ridge(30))
    found = evaluate(OZONE + " + half", df, n_labeled=30, methods=pipeline, weights="w", repeats=1)
    predicted = found.predictions()["Ridge"]
    x = df[["temp", "wind"]].assign(late=df.half == "late")
    kept = LABELED.drop(predicted.index)
    pipeline.fit(x.loc[kept.index], kept.ozone, ridge__sample_weight=kept.w / kept.w.mean())
    assert_allclose(predicted, pipeline.predict(x.loc[predicted.index]))


def test_a_regressor_that_cannot_take_the_weights_fails_and_says_so():
    found = compare(OZONE, AIR, methods=[WKR, KNeighborsRegressor()], weights="w", folds=2)
    assert "sample_weight" in found.to_frame().loc["KNeighborsRegressor", "failure"]


def test_the_seed_fixes_a_random_regressor():
    first, second = (compare(OZONE, AIR, methods=RandomForestRegressor(3), folds=2) for _ in "12")
    pd.testing.assert_frame_equal(first.predicted, second.predicted)


@pytest.mark.parametrize(("family", "edges"), [("binomial", [40]), ("multinomial", [20, 50])])
def test_a_classifier_gives_its_probabilities(family, edges):
    df = AIR.assign(band=pd.cut(AIR.ozone, [0, *edges, 200], labels=list("abc")[: len(edges) + 1]))
    model = make_pipeline(StandardScaler(), LogisticRegression())
    found = compare("band ~ temp + wind", df, methods=model, family=family, folds=3)
    folds = PredefinedSplit(found.fold)
    chances = cross_val_predict(model, X, df.band[X.index], cv=folds, method="predict_proba")
    assert_allclose(found.predicted, chances[:, -found.predicted.shape[1] :], atol=1e-6)
    with pytest.raises(ValueError, match="is a classifier"):
        compare(OZONE, AIR, methods=model)
