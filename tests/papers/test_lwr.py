import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares, linprog

from semireg import UnavailableError, interval_lwr, llr, lwr
from semireg._papers.lwr import objective as numerics

FORMULA = "y ~ a + b"
METHODS = [(method, loss) for method in (lwr, interval_lwr) for loss in ("squared", "absolute")]


def table(seed=0, n=60):
    rng = np.random.default_rng(seed)
    df = pd.DataFrame(rng.normal(size=(n, 2)) * [1, 30], columns=["a", "b"])
    df["y"] = 50 + 20 * np.sin(2 * df.a) + df.b / 3 + 6 * rng.normal(size=n)
    df.loc[::6, "y"] = np.nan
    kind = np.arange(n) % 4
    df["lo"] = df.y - np.array([0, 0, 4, np.nan])[kind]
    df["hi"] = df.y + np.array([0, 0, 9, 3])[kind]
    return df.assign(w=rng.uniform(0.5, 2, n))


def local_problem(df, query, lam):
    """The labeled rows, their local design, and lam^2 d^2 on the standardized predictors."""
    labels = df[df.y.notna()]
    z = (labels[["a", "b"]] - query[["a", "b"]]).to_numpy()
    exponents = lam**2 * ((z / df[["a", "b"]].std().to_numpy()) ** 2).sum(axis=1)
    return labels, np.column_stack([np.ones(len(z)), z]), exponents


def optimum(loss, z, lower, upper, weights):
    if loss == "absolute":
        a = np.block([[z, -np.eye(len(z))], [-z, -np.eye(len(z))]])
        b, limits = np.r_[upper, -lower], [(None, None)] * 3 + [(0, None)] * len(z)
        return linprog(np.r_[0, 0, 0, weights], a[b < 1e8], b[b < 1e8], bounds=limits).x[:3]

    def residuals(b):
        return np.sqrt(weights) * (z @ b - np.clip(z @ b, lower, upper))

    return least_squares(residuals, np.zeros(3), "3-point", ftol=None, xtol=1e-15, gtol=1e-15).x


@pytest.mark.parametrize("lam", [0, 0.8])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_lwr_matches_a_general_optimiser(loss, lam):
    df = table()
    params = lwr(FORMULA, df, lam=lam, loss=loss, weights="w").params
    for row in range(4):
        labels, z, exponents = local_problem(df, df.iloc[row], lam)
        y, weights = labels.y.to_numpy(), labels.w.to_numpy() * np.exp(-exponents)
        np.testing.assert_allclose(params.iloc[row], optimum(loss, z, y, y, weights), atol=1e-6)


@pytest.mark.parametrize("response", ["y", "interval(lo, hi)"])
@pytest.mark.parametrize(
    ("loss", "solver"), [("squared", "auto"), ("squared", "alternating"), ("absolute", "newton")]
)
def test_interval_lwr_matches_a_general_optimiser(monkeypatch, loss, solver, response):
    """The paper's objective, so with next to no tie-break; test_lwr_numerics covers that term."""
    monkeypatch.setattr(numerics, "INTERVAL_SHRINKAGE", 1e-9 if loss == "squared" else 1e-4)
    df = table()
    if response == "y":
        df = df.assign(lo=df.y, hi=df.y)
    fit = interval_lwr(f"{response} ~ a + b", df, lam=0.4, loss=loss, solver=solver, weights="w")
    sd = df[["lo", "hi"]].mean(axis=1).std()
    for row in range(4):
        labels, z, exponents = local_problem(df, df.iloc[row], 0.4)
        width = sd * np.expm1(exponents)
        lower, upper = labels.lo.fillna(-np.inf).to_numpy() - width, labels.hi.to_numpy() + width
        plane = optimum(loss, z, lower, upper, labels.w.to_numpy())
        assert fit.predict(df.iloc[[row]]).item() == pytest.approx(plane[0], abs=1e-6 * sd)
        found = fit.disambiguate(df.iloc[[row]])
        assert found.index.equals(labels.index)
        expected = np.column_stack([lower, upper, np.clip(z @ plane, lower, upper)])
        np.testing.assert_allclose(found[["lower", "upper", "response"]], expected, atol=1e-6 * sd)


def test_squared_lwr_is_llr_with_exact_leave_one_out():
    fit, same = lwr(FORMULA, table(), lam=1), llr(FORMULA, table(), h=0.5**0.5)
    np.testing.assert_allclose([*fit.fittedvalues, fit.edf], [*same.fittedvalues, same.edf])
    for one in (fit, lwr(FORMULA, table(), lam=0)):
        np.testing.assert_allclose(one.loo_resid, one.cross_validate("loo").resid, atol=1e-8)


@pytest.mark.parametrize(("method", "loss"), METHODS[1:])
def test_nonlinear_fits_refit_or_refuse(method, loss):
    df = table(n=18)
    fit = method(FORMULA, df, lam=0.5, loss=loss)
    without = method(FORMULA, df.assign(y=df.y.mask(df.index == 1)), lam=0.5, loss=loss)
    assert fit.loo_resid[1] == pytest.approx(df.y[1] - without.fittedvalues[1])
    assert "fold CV RMSE" in str(fit.summary())
    with pytest.raises(UnavailableError, match="not a linear smoother"):
        _ = fit.edf


@pytest.mark.parametrize(("method", "loss"), METHODS)
def test_the_search_is_reproduced_and_ignores_row_order_and_units(method, loss):
    df = table(1, n=90)  # with 50 labels, one far row decides the CV and a plane can win
    fit = method(FORMULA, df, loss=loss)
    assert fit.settings["lam"] == fit.search.lam[fit.search.kfold.idxmin()] > 0.3
    np.testing.assert_allclose(method(FORMULA, df, **fit.settings).predict(df), fit.fittedvalues)
    other = df.assign(a=1e9 * df.a, b=df.b + 1e3, y=df.y / 1e3 - 4).sample(frac=1, random_state=0)
    fitted = method(FORMULA, other, loss=loss).fittedvalues.sort_index()
    np.testing.assert_allclose(1e3 * (fitted + 4), fit.fittedvalues, atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_the_search_scores_are_those_of_a_general_optimiser_on_its_folds(loss):
    df = table(1)
    fit = lwr(FORMULA, df, lam=[0, 1.2], loss=loss)
    folds = fit.cross_validate(5, retune=False).fold
    for lam, score in zip(fit.search.lam, fit.search.kfold, strict=True):
        misses = []
        for row, fold in folds.items():
            labels, z, exponents = local_problem(
                df.assign(y=df.y[folds.index[folds != fold]]), df.loc[row], lam
            )
            y, weights = labels.y.to_numpy(), np.exp(exponents.min() - exponents)
            misses.append(df.y[row] - optimum(loss, z, y, y, weights)[0])
        assert score == pytest.approx(np.mean(np.square(misses)), rel=1e-6)


def test_the_search_never_alternates(monkeypatch):
    monkeypatch.setitem(numerics.SOLVERS, ("squared", "alternating"), None)
    fit = interval_lwr(FORMULA, table(), solver="alternating")
    assert fit.settings == interval_lwr(FORMULA, table()).settings | {"solver": "alternating"}


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        (lwr, {"lam": -1}, "`lam`"),
        (lwr, {"loss": "huber"}, "`loss`"),
        (lwr, {"loss": "absolute", "criterion": "gcv"}, "`criterion`"),
        (interval_lwr, {"criterion": "loocv"}, "`criterion`"),
        (interval_lwr, {"solver": "simplex"}, "`solver`"),
        (interval_lwr, {"solver": "alternating", "loss": "absolute"}, "stalls"),
        (interval_lwr, {"loss": "huber"}, "'squared', 'absolute'"),
        (interval_lwr, {"solver": "simplex"}, "'newton', 'alternating'"),
    ],
)
def test_bad_arguments_are_named(method, arguments, message):
    with pytest.raises(ValueError, match=message):
        method(FORMULA, table(), **arguments)


def test_disambiguate_needs_interval_lwr_and_one_complete_row():
    df = table()
    with pytest.raises(UnavailableError, match="Use interval_lwr"):
        lwr(FORMULA, df, lam=1).disambiguate(df.head(1))
    fit = interval_lwr(FORMULA, df, lam=1)
    with pytest.raises(ValueError, match="one query row"):
        fit.disambiguate(df)
    with pytest.raises(ValueError, match="lacks a predictor"):
        fit.disambiguate(df.head(1).assign(a=np.nan))
