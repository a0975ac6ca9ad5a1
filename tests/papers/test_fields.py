import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from semireg import SizeLimitError, compare, datasets, harmonic, llreg
from semireg._papers.fields import field as fields
from semireg._utils import memory

FORMULA = "y ~ a + b"
FITS = [
    (llreg, {"h": 1.0, "lam": 0.1, "neighbors": 6}),
    (llreg, {"h": 3.0, "lam": 0.01, "neighbors": 100}),
    (harmonic, {"h": 0.6}),
    (harmonic, {"neighbors": 5}),
    (harmonic, {"h": 0.6, "lam": 0.7}),
    (harmonic, {"h": 0.6, "lam": 2.0, "normalized": True}),
    (harmonic, {"neighbors": 5, "lam": 0, "normalized": True}),
]


def table(seed=0, n=40, repeats=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    if repeats:
        x[:9] = x[[10, 10, 10, 11, 12, 13, 14, 15, 17]]
    y = 10 + np.sin(2 * x[:, 0]) + x[:, 1] + 0.2 * rng.normal(size=n)
    y[2::3] = np.nan
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y, "w": rng.lognormal(size=n)})


def local_predictor(point, others, h, lam, neighbors):
    near = np.argsort(cdist([point], others)[0])[:neighbors]
    gram, k = (
        np.exp(-cdist(others[near], z, "sqeuclidean") / (2 * h * h))
        for z in (others[near], [point])
    )
    weights = np.zeros(len(others))
    weights[near] = np.linalg.solve(gram + lam * np.eye(len(near)), k[:, 0])
    return weights


def penalty(method, x, settings):
    """R over the rows."""
    distance = cdist(x, x)
    sites, first = np.unique(x, axis=0, return_index=True)
    if method is llreg:
        misfit = np.eye(len(x))
        for i, point in enumerate(x):
            others = first[distance[i, first] > 0]
            misfit[i, others] -= local_predictor(point, x[others], **settings)
        return misfit.T @ misfit
    if "h" in settings:
        w = np.exp(-((distance / settings["h"]) ** 2) / 2)
    else:
        w = np.exp(-((distance / np.sort(cdist(x, sites))[:, [settings["neighbors"] - 1]]) ** 2))
        w /= w.sum(axis=1, keepdims=True)
        w = (w + w.T) / 2
    np.fill_diagonal(w, 0)
    degree = w.sum(axis=1)
    laplacian = np.diag(degree) - w
    return laplacian / np.sqrt(np.outer(degree, degree)) if "normalized" in settings else laplacian


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(("method", "settings"), FITS)
def test_matches_a_dense_solve(method, settings, repeats):
    df = table(repeats=repeats)
    x, known = df[["a", "b"]].to_numpy(), df.y.notna().to_numpy()
    c = known * df.w.to_numpy() / df.w[known].mean()
    centring = np.outer(np.ones(len(x)), c / c.sum())
    site = np.unique(x, axis=0, return_inverse=True)[1].ravel()
    tied = np.eye(site.max() + 1)[site]
    lam = 1 if method is llreg else settings.get("lam", 0)
    r = tied.T @ penalty(method, x, settings) @ tied
    r = lam * r if lam else r * (c @ tied == 0)[:, None]  # 0 holds the labeled rows fixed
    s = tied @ np.linalg.solve(r + np.diag(c @ tied), tied.T * c)
    s = (centring + s @ (np.eye(len(x)) - centring))[:, known]
    fit = method(FORMULA, df, scaling="none", weights="w", **settings)
    np.testing.assert_allclose(fit.fittedvalues, s @ df.y[known], atol=1e-8)
    np.testing.assert_allclose(fit.smoother_matrix(), s, atol=1e-8)
    np.testing.assert_allclose(fit.hat_diag, np.diag(s[known]), atol=1e-8)
    np.testing.assert_array_equal(fit.predict(df), fit.fittedvalues)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("method", "settings"), FITS)
def test_leave_one_out_equals_refits(method, settings, weights):
    fit = method(FORMULA, table(repeats=True), weights=weights, **settings)
    np.testing.assert_allclose(fit.loo_resid, fit.cross_validate("loo").resid, atol=1e-8)


def test_new_points_follow_their_stated_rules():
    df, new = table(), table(1, 5)
    x, points = df[["a", "b"]].to_numpy(), new[["a", "b"]].to_numpy()
    mean, w = df.y.mean(), np.exp(-cdist(points, x, "sqeuclidean") / 0.72)
    degree = np.exp(-cdist(x, x, "sqeuclidean") / 0.72).sum(axis=1) - 1
    rules = {
        0: np.array([local_predictor(point, x, **FITS[0][1]) for point in points]),
        2: w / w.sum(axis=1, keepdims=True),
        5: w / np.sqrt(np.outer(w.sum(axis=1), degree)),
    }
    for number, rule in rules.items():
        method, settings = FITS[number]
        fit = method(FORMULA, df, scaling="none", **settings)
        np.testing.assert_allclose(fit.predict(new), mean + rule @ (fit.fittedvalues - mean))


def test_gaussian_fields_interpolate_and_print():
    df = table()
    fit = harmonic(FORMULA, df)
    np.testing.assert_allclose(fit.resid, 0, atol=1e-12)
    assert fit.edf == pytest.approx(fit.nobs)
    assert list(fit.params) == ["Intercept"]
    assert "Gaussian Fields" in str(fit.summary())
    with pytest.raises(ValueError, match="fits every label exactly"):
        harmonic(FORMULA, df, criterion="gcv")


@pytest.mark.parametrize(("method", "settings"), [FITS[0], FITS[2], FITS[4], FITS[5]])
def test_distant_clusters_take_the_nearest_label(method, settings):
    near = table()
    lone = table(1, 9).assign(a=lambda d: d.a - 200, y=[7.0] + [np.nan] * 8)
    df = pd.concat([near, lone, table(2, 9).assign(a=lambda d: d.a + 90, y=np.nan)])
    fit = method(FORMULA, df, scaling="none", **settings)
    assert fit.unreached.tolist() == [False] * 49 + [True] * 9
    labels = near.dropna()
    nearest = cdist(df[["a", "b"]][49:], labels[["a", "b"]]).argmin(axis=1)
    np.testing.assert_allclose(fit.fittedvalues[49:], labels.y.iloc[nearest])
    np.testing.assert_allclose(fit.loo_resid, fit.cross_validate("loo").resid, atol=1e-6)
    assert "No label reaches 9" in str(fit.summary())


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", [llreg, harmonic])
def test_row_order_and_units_do_not_matter(method, seed):
    df = table(seed).round({"a": 1, "b": 1})
    other = df.assign(a=1e9 * df.a, b=df.b + 100, y=3 - 1e3 * df.y).sample(frac=1, random_state=1)
    fitted = method(FORMULA, other).fittedvalues.sort_index()
    np.testing.assert_allclose((3 - fitted) / 1e3, method(FORMULA, df).fittedvalues, atol=1e-6)


@pytest.mark.parametrize(
    "arguments", [{}, {"search": "grid"}, {"search": "halving"}, {"scaling": "learn"}]
)
@pytest.mark.parametrize(
    ("method", "own"), [(llreg, {}), (harmonic, {}), (harmonic, {"normalized": True})]
)
def test_searches_fit_well_and_their_settings_reproduce(method, own, arguments):
    df, formula = datasets.load_airquality(), "ozone ~ temp + wind"
    fit = method(formula, df, **own, **arguments)
    if arguments == {"search": "grid"}:
        assert set(fit.search.h) == {0.01, 0.1, 1, 10, 100}
        assert fit.loocv == pytest.approx(fit.search.loocv.min())
    else:
        assert fit.loocv < 0.45 * df.ozone.var()
    again = method(formula, df, **fit.settings)
    assert len(again.search) == 1
    np.testing.assert_array_equal(again.fittedvalues, fit.fittedvalues)


@pytest.mark.parametrize("h", [None, 1e-200, 1e200])
@pytest.mark.parametrize("method", [llreg, harmonic])
def test_degenerate_tables_give_finite_fits(method, h):
    df = table(n=12)
    for odd in [df.assign(y=df.y * 0 + 2), df.assign(a=1.0, b=2.0), df.dropna(), df.head(4)]:
        fit = method(FORMULA, odd, h=h)
        assert np.isfinite([*fit.fittedvalues, *fit.predict(table(1, 3) * 1e3), fit.loocv]).all()


@pytest.mark.parametrize(("method", "settings"), [FITS[0], FITS[3]])
def test_large_tables_use_landmarks_or_are_refused(monkeypatch, method, settings):
    monkeypatch.setattr(fields, "MOST_NODES", 60)
    df = table(n=200)
    df.loc[50:, "y"] = np.nan
    fit = method(FORMULA, df, **settings)
    assert "60 landmarks" in str(fit.summary())
    assert np.corrcoef(fit.fittedvalues, np.sin(2 * df.a) + df.b)[0, 1] > 0.8
    monkeypatch.setattr(memory, "LIMIT_BYTES", 2**27)
    with pytest.raises(SizeLimitError, match="3,000 distinct rows.*GiB.*llsr"):
        method(FORMULA, table(n=3000), **settings)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        (llreg, {"lam": 0}, "`lam`"),
        (llreg, {"h": -1}, "`h`"),
        (llreg, {"neighbors": 2.5}, "`neighbors`"),
        (harmonic, {"h": 1, "neighbors": 5}, "not both"),
        (harmonic, {"neighbors": 1}, "`neighbors`"),
        (harmonic, {"lam": -1}, "`lam`"),
        (harmonic, {"normalized": "yes"}, "`normalized`"),
    ],
)
def test_bad_arguments_are_named(method, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        method(FORMULA, table(), **arguments)


def test_folds_that_share_llregs_elimination_equal_real_refits():
    df = datasets.load_airquality()
    found = compare("ozone ~ temp + wind", df, methods="llreg", folds=3)
    for _, rows in found.fold.groupby(found.fold):
        refit = llreg("ozone ~ temp + wind", df.assign(ozone=df.ozone.drop(rows.index)))
        expected = refit.fittedvalues[rows.index]
        np.testing.assert_allclose(found.predicted["LL-Reg"][rows.index], expected)
