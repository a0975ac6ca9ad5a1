"""Messy tables and bad arguments, from the call to the fitted values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semireg import SizeLimitError, llr, llsr, wkr
from semireg._utils import memory

NAN = np.nan
ESTIMATORS = [llsr, llr, wkr]


@pytest.fixture(params=ESTIMATORS)
def estimator(request):
    return request.param


@pytest.fixture
def fixed(estimator):
    """The arguments of a fit that needs no search."""
    return {"h": 0.8, "gamma": 0.5} if estimator is llsr else {"h": 0.8}


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(1, 5, (2, 30))
    y = np.where(np.arange(30) % 4 == 3, NAN, 2 + np.sin(x) + rng.normal(0, 0.1, 30))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": list("abc") * 10}, range(100, 130))


@pytest.fixture
def same(estimator, fixed):
    def check(formula, data, plain_formula, plain_data):
        fit, plain = (
            estimator(formula, data, **fixed),
            estimator(plain_formula, plain_data, **fixed),
        )
        assert_allclose(fit.fittedvalues, plain.fittedvalues, rtol=0, atol=1e-9)
        return fit

    return check


def counts(fit):
    return fit.nobs, fit.n_unlabeled, fit.n_dropped


def test_missing_responses_and_predictors_are_counted_apart(estimator):
    data = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7, NAN], "y": [1, NAN, 3, NAN, 4, NAN, 8, 9]})
    fit = estimator("y ~ x", data)
    assert counts(fit) == (4, 3, 1)
    text = " ".join(str(fit.summary()).split())
    for fact in ("Labeled rows: 4", "Unlabeled rows: 3", "Dropped (predictor missing): 1"):
        assert fact in text
    with pytest.raises(ValueError, match="'x' is missing in row 7"):
        estimator("y ~ x", data, missing="raise")


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_missing_level_drops_its_row(estimator, fixed, df, dtype):
    fit = estimator("y ~ x + g", df.assign(g=df.g.astype(dtype).mask(df.index == 104)), **fixed)
    assert counts(fit) == (22, 7, 1)
    without = estimator("y ~ x + g", df.drop(104), **fixed)
    assert_allclose(fit.params.drop(104), without.params)


def test_stateful_transforms_lose_no_other_rows(same, df):
    df.loc[100, "x"] = NAN
    fit = same("center(y) ~ standardize(x)", df, "y ~ x", df.assign(y=df.y - df.y[1:].mean()))
    assert counts(fit) == (22, 7, 1)


def test_a_transformed_response_keeps_its_unlabeled_rows(same, df):
    coded = df.assign(y=(df.y > 2).astype(float).where(df.y.notna()))
    assert counts(same("I((y > 2) * 1.0) ~ x", df, "y ~ x", coded)) == (23, 7, 0)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_dtypes_do_not_matter(same, df, backend):
    if backend == "pyarrow":
        pytest.importorskip("pyarrow")
    df = df.assign(count=np.r_[NAN, np.arange(29) % 7], flag=df.z > 3)
    assert counts(same("y ~ .", df.convert_dtypes(dtype_backend=backend), "y ~ .", df))[2] == 1


def test_responses_as_objects_and_booleans(same, df):
    same("y ~ x", df.assign(y=df.y.astype(object).where(df.y.notna(), None)), "y ~ x", df)
    flags = (df.y > 2).astype("boolean").mask(df.y.isna())
    same("y ~ x", df.assign(y=flags), "y ~ x", df.assign(y=flags.astype("Float64")))


def test_a_date_is_one_continuous_column(same, estimator, fixed, df):
    days, start = df.assign(day=np.arange(30) * 7), pd.Timestamp("2020-01-01")
    dated = days.assign(day=start + pd.to_timedelta(days.day, "D"))
    later = same("y ~ day", dated, "y ~ day", days).predict({"day": [pd.Timestamp("2020-08-01")]})
    assert_allclose(later, estimator("y ~ day", days, **fixed).predict({"day": [213]}))


def test_formulas_read_as_in_r(same, df):
    same("y ~ .", df, "y ~ x + z + g", df)
    same("y ~ . - id", df.assign(id=range(30)), "y ~ x + z + g", df)
    renamed = df.rename(columns={"x": "body mass", "z": "Sepal.Length"})
    same("y ~ `body mass` + Sepal.Length", renamed, "y ~ x + z", df)
    by_hand = df.assign(y=np.log(df.y), x=np.exp(df.x), z=np.sqrt(df.z))
    same("log(y) ~ exp(x) + sqrt(z)", df, "y ~ x + z", by_hand)
    same("y ~ I(x^2)", df, "y ~ x", df.assign(x=df.x**2))


def test_the_callers_function_is_found_at_every_entry(estimator, fixed, df):
    def cube(values):
        return values**3

    fit = estimator("y ~ cube(x)", df, **fixed)
    plain = estimator("y ~ x", df.assign(x=cube(df.x)), **fixed)
    assert_allclose(fit.predict({"x": [2]}), plain.predict({"x": [8]}))
    assert fit.cross_validate(3).mse == pytest.approx(plain.cross_validate(3).mse)
    assert list(plain.update("~ . + cube(z)").relevance.index) == ["x", "cube(z)"]


BAD_TABLES = [
    ("log(y) ~ x", lambda d: d.assign(y=d.y.mask(d.index == 105, -1)), r"log\(y\).*row 105"),
    ("y ~ x", lambda d: d.assign(y=d.g), "response 'y' must be numeric"),
    ("y ~ x", lambda d: d.assign(x=[f"{i},5" for i in range(30)]), "'x' holds numbers.*'0,5'"),
    ("y ~ x", lambda d: d.assign(x=["?", *map(str, d.x[1:])]), r"'x' holds numbers.*'\?'"),
    ("y ~ wieght", lambda d: d.assign(weight=d.x), "Did you mean weight"),
    ("y ~ x", lambda d: d.assign(x=d.x.mask(d.index == 105, np.inf)), "'x' is infinite in row 105"),
    ("y ~ x", lambda d: d.assign(y=d.y.fillna(-np.inf)), "'y' is infinite in 7 rows"),
    ("y ~ x", lambda d: d.assign(y=NAN), "no labeled rows.*30 rows"),
    ("y ~ x", lambda d: d.assign(y=d.y[:2]), "Too few labels.*2 labeled, 28 unlabeled"),
    ("y ~ x", lambda d: d[:0], "empty.*0 rows"),
]


@pytest.mark.parametrize(("formula", "change", "message"), BAD_TABLES)
def test_a_bad_table_is_refused_with_the_cause(estimator, df, formula, change, message):
    with pytest.raises(ValueError, match=message):
        estimator(formula, change(df))


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda d: d.assign(k=7), "Constant predictors carry no information: 'k'"),
        (lambda d: d.assign(k=pd.Categorical(d.g, list("abcd"))), "Unused levels of k.*'d'"),
    ],
)
def test_redundant_columns_give_a_fit_and_a_note(estimator, df, change, note):
    fit = estimator("y ~ x + k", change(df))
    assert np.isfinite(fit.params).all(axis=None)
    assert fit.rsquared > 0.8
    assert pd.Series(fit.summary().notes).str.contains(note).any()


def test_redundant_columns_change_nothing(same, df):
    same("y ~ x + k", df.assign(k=7), "y ~ x", df)
    same("y ~ x + g", df.assign(g=pd.Categorical(df.g, list("dcba"))), "y ~ x + g", df)


def test_only_constant_predictors_give_the_mean(estimator, df):
    assert_allclose(estimator("y ~ x", df.assign(x=1)).fittedvalues, df.y.mean())


def test_no_unlabeled_rows(estimator, df):
    fit = estimator("y ~ x", df.dropna())
    assert counts(fit) == (23, 0, 0)
    assert fit.rsquared > 0.8


def test_new_rows_are_matched_by_position(estimator, fixed, df):
    fit = estimator("y ~ x", df, **fixed)
    predicted = fit.predict(pd.DataFrame({"x": [df.x[100], NAN, df.x[101]]}, ["b", "b", "a"]))
    assert list(predicted.index) == ["b", "b", "a"]
    assert_allclose(predicted, [fit.fittedvalues[100], NAN, fit.fittedvalues[101]])


def test_levels_in_new_rows(estimator, fixed, df):
    fit = estimator("y ~ x + g", df, **fixed)
    only_c = df[df.g == "c"].astype({"g": "category"})
    assert_allclose(fit.predict(only_c), fit.fittedvalues[only_c.index])
    with pytest.raises(ValueError, match="g has the unknown level 'q'.*'a', 'b', 'c'"):
        fit.predict(df.assign(g="q"))


def test_a_variable_never_stands_in_for_an_absent_column(estimator, fixed, df):
    z = df.z  # noqa: F841
    with pytest.raises(ValueError, match="no column 'z'"):
        estimator("y ~ x + z", df, **fixed).predict(df[["x"]])


@pytest.mark.parametrize(
    "settings", [{}, {"h": 0.3}, {"h": 0.01}, {"h": 0.7, "kernel": "biweight"}], ids=str
)
def test_far_points_get_finite_values_and_a_flag(estimator, settings):
    x = np.linspace(0, 10, 21)
    data = pd.DataFrame({"x": x, "y": 100 + x + 0.1 * np.cos(5 * x)})
    fit = estimator("y ~ x", data, **settings)
    near, edge, far = fit.predict({"x": [11, 20, 1000]})
    assert 105 < near < 115
    if estimator is llsr and not settings:  # the default carries a line on
        assert far == pytest.approx(1100, rel=0.01)
    else:
        assert 100 < far < 130
        assert far == pytest.approx(edge)
    flags = fit.get_prediction({"x": [5.2, 11, 1000]}).extrapolated
    assert flags.tolist() == [False, True, True]


@pytest.mark.parametrize("h", [1e-9, 1e-3, 0.05])
def test_a_tiny_bandwidth_gives_group_means(estimator, fixed, h):
    data = pd.DataFrame({"x": np.repeat([1, 2, 3, 4], 6)})
    data["y"] = (data.x**2 + np.random.default_rng(0).normal(size=24)).mask(data.index % 6 == 0)
    fit = estimator("y ~ x", data, **fixed | {"h": h})
    assert_allclose(fit.fittedvalues, data.groupby("x").y.transform("mean"), atol=1e-6)
    assert fit.edf == pytest.approx(4)


@pytest.mark.parametrize("h", [1.01, 2, 10, 1e3, 1e8])
@pytest.mark.parametrize("options", [{"gamma": 0}, {"gamma": 1}, {"gamma": 1e3}], ids=str)
def test_a_half_labeled_line_is_reproduced(h, options):
    x = np.arange(40.0)
    data = pd.DataFrame({"x": x, "y": np.where(x % 2, NAN, 3 - 2 * x)})
    fit = llsr("y ~ x", data, h=h, scaling="none", **options)
    assert_allclose(fit.fittedvalues, 3 - 2 * x, rtol=0, atol=1e-6)
    assert "nan" not in str(fit.summary())


@pytest.mark.parametrize("h", [1.01, 2, 10])
def test_unlabeled_rows_carry_a_line_past_the_labels(h):
    x = np.arange(40.0)
    data = pd.DataFrame({"x": x, "y": np.where(x < 20, 3 - 2 * x, NAN)})
    fit = llsr("y ~ x", data, h=h, gamma=1, scaling="none")
    assert_allclose(fit.fittedvalues, 3 - 2 * x, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "options"),
    [(llsr, {"gamma": 1}), (llsr, {"gamma": 1, "solver": "iterative"}), (llr, {}), (wkr, {})],
)
@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_a_cluster_without_labels_is_flagged(df, method, options, kernel):
    both = pd.concat([df, df[:12].assign(x=df.x + 1000, y=NAN)], ignore_index=True)
    fit, alone = (
        method("y ~ x", data, h=1, scaling="none", kernel=kernel, **options) for data in (both, df)
    )
    assert_allclose(fit.fittedvalues[:30], alone.fittedvalues, rtol=0, atol=1e-8)
    assert fit.unreached.tolist() == [False] * 30 + [True] * 12
    assert_allclose(fit.fittedvalues[30:], df.y[df.dropna().x.idxmax()])
    assert "No label reaches 12 of the rows" in " ".join(fit.summary().notes)


@pytest.mark.parametrize("search", [False, True])
def test_huge_scales_and_shifts(estimator, fixed, df, search):
    df = df.assign(z=(df.z * 1024).round() / 1024)  # adding 1e9 then loses no digit
    plain, moved = (
        estimator("y ~ x + z", data, **{} if search else fixed).fittedvalues
        for data in (df, df.assign(x=df.x * 1e9, z=df.z + 1e9))
    )
    assert_allclose(moved, plain, rtol=0, atol=1e-6)


BAD_ARGUMENTS = [
    ({"h": 0}, "`h`"),
    ({"h": [1, -1]}, "`h`"),
    ({"h": NAN}, "`h`"),
    ({"h": []}, "`h` is empty"),
    ({"h": "wide"}, "`h`"),
    ({"h": 1, "neighbors": 5}, "`h` or `neighbors`, not both"),
    ({"neighbors": 0.75}, "`neighbors` must be a whole number"),
    ({"kernel": "normal"}, "`kernel`.*'gaussian'"),
    ({"scaling": "range"}, "`scaling`.*'standardize'"),
    ({"scaling": {"x": 0}}, r"scaling\['x'\]"),
    ({"criterion": "aic"}, "`criterion`.*'gcv'"),
    ({"search": "random"}, "`search`.*'halving'"),
    ({"average": [{"h": 1}]}, "`average`"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ARGUMENTS)
def test_a_bad_argument_is_named_before_the_data_is_read(estimator, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator("y ~ x", None, **arguments)


@pytest.mark.parametrize(
    "arguments",
    [{"gamma": -1}, {"ridge": -1}, {"tangent": 0.5}, {"solver": "lu"}, {"landmarks": 1}],
    ids=str,
)
def test_bad_arguments_of_llsr(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        llsr("y ~ x", None, **arguments)


def test_bad_weights_and_scalings(estimator, df):
    with pytest.raises(ValueError, match="weights in column 'w' must be positive.*row 100"):
        estimator("y ~ x", df.assign(w=range(30)), weights="w")
    with pytest.raises(ValueError, match="'zz', which is not a term. Try 'z'"):
        estimator("y ~ x + z", df, h=1, scaling={"zz": 1})


def test_a_fit_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "LIMIT_BYTES", 2**27)
    data = pd.DataFrame({"x": np.arange(5000.0), "y": 1.0})
    with pytest.raises(
        SizeLimitError, match=r"5,000 distinct rows needs about .* GiB.*`landmarks`"
    ):
        llsr("y ~ x", data, h=1, gamma=1, landmarks=None)
