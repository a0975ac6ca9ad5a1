"""llr and wkr at fixed settings, against statsmodels, weighted least squares and real refits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

from semireg import llr, wkr

KERNELS = {  # the weight at u bandwidths, and the k-th neighbour's distance in bandwidths
    "gaussian": (lambda u: np.exp(-(u**2) / 2), np.sqrt(2)),
    "exponential": (lambda u: np.exp(-u), 3),
    "epanechnikov": (lambda u: np.maximum(1 - u**2, 0), 1),
    "biweight": (lambda u: np.maximum(1 - u**2, 0) ** 2, 1),
    "tricube": (lambda u: np.maximum(1 - u**3, 0) ** 3, 1),
}


def table(n=60, d=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(n, d))
    y = 5 + np.sin(4 * x[:, 0]) + x[:, -1] ** 2 + rng.normal(0, 0.1, n)
    y[::3] = np.nan
    return pd.DataFrame(x).add_prefix("x").assign(y=y, w=rng.uniform(0.2, 5, n))


def predictors(df):
    return df.filter(like="x").to_numpy()


def literal(df, at, *, kernel="gaussian", h=None, neighbors=None, ridge=None):
    """One weighted regression at each row of ``at``. With no ``ridge`` it has no slopes."""
    known, (profile, reach), planes = df.dropna(), KERNELS[kernel], []
    x, d = predictors(known), predictors(known).shape[1]
    for point in predictors(at):
        z = x - point
        distinct = np.sort(np.linalg.norm(np.unique(x, axis=0) - point, axis=1))
        width = h or distinct[neighbors - 1] / reach
        w = known.w.to_numpy() * profile(np.linalg.norm(z, axis=1) / width)
        if ridge is None:
            planes.append([np.average(known.y, weights=w)])
            continue
        design = np.sqrt(w)[:, None] * np.column_stack([np.ones(len(z)), z])
        penalty = np.sqrt(ridge * (w @ z**2).sum() / d) * np.eye(d + 1)[1:]
        target = np.r_[np.sqrt(w) * known.y, np.zeros(d)]
        planes.append(np.linalg.lstsq(np.vstack([design, penalty]), target, rcond=None)[0])
    return np.array(planes)


def fit_at(df, ridge=None, **settings):
    settings |= {"scaling": "none", "weights": "w"}
    return (
        wkr("y ~ .", df, **settings) if ridge is None else llr("y ~ .", df, ridge=ridge, **settings)
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(("estimator", "kind"), [(llr, "ll"), (wkr, "lc")])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("scaling", ["none", "standardize"])
def test_equal_to_statsmodels(estimator, kind, d, scaling):
    df, new = table(d=d), table(8, d, seed=1)
    known, h = df.dropna(), 0.3 if scaling == "none" else 0.8
    units = np.ones(d) if scaling == "none" else predictors(df).std(axis=0, ddof=1)
    peer = KernelReg(known.y, predictors(known), "c" * d, kind, bw=h * units)
    fit = estimator("y ~ . - w", df, h=h, scaling=scaling)
    heights, slopes = peer.fit(predictors(df))
    assert_allclose(fit.fittedvalues, heights, rtol=0, atol=1e-8)
    assert_allclose(fit.predict(new), peer.fit(predictors(new))[0], rtol=0, atol=1e-8)
    assert fit.loocv == pytest.approx(peer.cv_loo(peer.bw, peer.est[kind]).item(), abs=1e-8)
    if estimator is llr:
        assert_allclose(fit.params.iloc[:, 1:], slopes, rtol=0, atol=1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("ridge", [None, 0, 0.1])
@pytest.mark.parametrize("width", [{"h": 0.5}, {"neighbors": 8}, {"neighbors": 25}], ids=str)
def test_equal_to_weighted_least_squares(kernel, ridge, width):
    df, new = table(), table(8, seed=1)
    settings = {"kernel": kernel, "ridge": ridge, **width}
    fit = fit_at(df, **settings)
    assert_allclose(fit.params, literal(df, df, **settings), rtol=0, atol=1e-8)
    assert_allclose(fit.predict(new), literal(df, new, **settings)[:, 0], rtol=0, atol=1e-8)


def test_a_narrow_compact_kernel_lists_all_of_its_points():
    df, settings = table(400, d=1), {"h": 0.05, "kernel": "tricube", "ridge": 0}
    assert_allclose(fit_at(df, **settings).params, literal(df, df, **settings), atol=1e-8)


def test_tricube_neighbors_are_lowess():
    df = table(d=1).dropna()
    fit = llr("y ~ x0", df, neighbors=len(df) // 2, kernel="tricube", ridge=0, scaling="none")
    expected = lowess(df.y, df.x0, frac=0.5, it=0, return_sorted=False)
    assert_allclose(fit.fittedvalues, expected, rtol=0, atol=1e-8)


def test_many_columns():
    df, settings = table(90, d=30), {"h": 2, "ridge": 0.01}
    assert_allclose(fit_at(df, **settings).params, literal(df, df, **settings), atol=1e-8)


WIDTHS = [
    {"h": 0.2},
    {"h": 0.45, "kernel": "biweight"},
    {"neighbors": 8, "kernel": "exponential"},
    {"neighbors": 8, "kernel": "tricube"},
]


def with_repeats(df):
    extra = df.iloc[[1, 1, 2, 3, 4]].assign(y=[4, 6, 5.5, 7, np.nan], w=[1, 2, 3, 4, 5])
    return pd.concat([df, extra], ignore_index=True)


@pytest.mark.parametrize("ridge", [None, 0, 0.1])
@pytest.mark.parametrize("width", WIDTHS, ids=str)
def test_repeated_rows_collapse_exactly(ridge, width):
    df = with_repeats(table())
    expected = literal(df, df, ridge=ridge, **width)
    assert_allclose(fit_at(df, ridge, **width).params, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("ridge", [None, 0, 0.1])
@pytest.mark.parametrize("width", WIDTHS, ids=str)
def test_leave_one_out_residuals_are_those_of_refits(ridge, width):
    df = with_repeats(table())
    expected = [
        df.y[row] - literal(df.drop(row), df.loc[[row]], ridge=ridge, **width)[0, 0]
        for row in df.dropna().index
    ]
    fit = fit_at(df, ridge, **width)
    assert_allclose(fit.loo_resid, expected, rtol=0, atol=1e-8)
    assert fit.loocv == pytest.approx(np.average(np.square(expected), weights=df.dropna().w))


@pytest.mark.parametrize("ridge", [None, 0])
def test_the_shortcut_is_exact_at_a_fixed_bandwidth(ridge):
    fit = fit_at(table(), ridge, h=0.2)
    assert_allclose(fit.loo_resid, fit.resid / (1 - fit.hat_diag), rtol=0, atol=1e-8)
    assert_allclose(fit.loo_resid, fit.cross_validate("loo").resid, rtol=0, atol=1e-8)


@pytest.mark.parametrize("ridge", [None, 0])
def test_a_weight_of_two_is_a_repeated_label(ridge):
    df = table().assign(w=1.0)
    doubled = df.assign(w=np.where(df.index < 10, 2, 1))
    repeated = fit_at(pd.concat([df, df[:10]]), ridge, h=0.2).fittedvalues[: len(df)]
    assert_allclose(fit_at(doubled, ridge, h=0.2).fittedvalues, repeated, rtol=0, atol=1e-10)


def test_a_huge_bandwidth_gives_least_squares_and_the_mean():
    df = table()
    design, known = np.column_stack([np.ones(len(df)), predictors(df)]), df.y.notna()
    plane = design @ np.linalg.lstsq(design[known], df.y[known], rcond=None)[0]
    linear, constant = llr("y ~ . - w", df, h=1e6), wkr("y ~ . - w", df, h=1e6)
    assert_allclose(linear.fittedvalues, plane, rtol=0, atol=1e-8)
    assert_allclose(constant.fittedvalues, df.y.mean(), rtol=0, atol=1e-8)
    assert_allclose([linear.edf, linear.df_resid, constant.edf], [3, known.sum() - 3, 1])


def test_weights_that_would_underflow_give_the_nearest_label():
    df = pd.DataFrame({"x": [0, 0.9, 2, 3.1, 4], "y": [1, np.nan, 5, np.nan, 2]})
    assert_allclose(wkr("y ~ x", df, h=1 / 512, scaling="none").fittedvalues, [1, 1, 5, 2, 2])
