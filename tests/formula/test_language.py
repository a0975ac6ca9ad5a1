"""The language of formulas: terms, names, transforms and the left side."""

import math
from itertools import product

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from semireg import SizeLimitError
from semireg._formula import Reading, model_frame, update_formula
from semireg._formula.reading import checked_operands

NAN, INF = np.nan, np.inf


@pytest.fixture
def df():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(list(product("abc", "uv", "pqr")) * 3, columns=["f", "g", "k"])
    numbers = pd.DataFrame(rng.uniform(1, 5, (54, 3)), columns=["y", "x", "z"])
    numbers.loc[::4, "y"] = NAN
    return numbers.join(cells).set_axis(range(100, 154))


def term_names(formula, data):
    return " ".join(
        term.name for term in model_frame(formula, data, Reading(screen=False)).design.terms
    )


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        (".", "x z f g k"),
        (". - k - z", "x f g"),
        ("x + z - 1", "x z"),
        ("0 + x", "x"),
        ("-1 + x +\n z + x", "x z"),
        ("x*z", "x z x:z"),
        ("x:z + z:x + f", "f x:z"),
        ("(x + z + f)^2", "x z f x:z x:f z:f"),
        ("(x + z)**2 - z:x", "x z"),
        ("f/x", "f f:x"),
        ("(. - f - g - k)^2", "x z x:z"),
    ],
)
def test_term_algebra_is_rs(df, right, terms):
    assert term_names(f"y ~ {right}", df) == terms


CODINGS = [
    "f + x",
    "x*f",
    "f*g",
    "x:f",
    "f:g",
    "f:g + f:k",
    "x:f + x:g",
    "f*g*k",
    "x*f*g + z",
    "C(f, Sum)*x",
    "C(f, Treatment('b')) * C(k, Helmert)",
    "x:C(f, Poly) + x:C(k, Diff)",
    "bs(x, df=4)*f",
    "f:cr(x, df=3):g:bs(z, df=3)",
    "te(cr(x, df=3), cc(z, df=3)) + center(x):standardize(z)",
]


@pytest.mark.parametrize("right", CODINGS)
def test_columns_are_patsys(df, right):
    frame = model_frame(f"y ~ {right}", df)
    expected = patsy.dmatrix(right, df, return_type="dataframe").drop(columns="Intercept")
    assert sorted(frame.design.columns) == sorted(expected.columns)
    assert_allclose(frame.x, expected[list(frame.design.columns)], atol=1e-12)
    assert_allclose(frame.design.transform(df.iloc[[7]])[0], frame.x[[7]], atol=1e-12)


@pytest.mark.parametrize("right", CODINGS)
def test_full_coding_gives_one_indicator_a_level(df, right):
    frame = model_frame(f"y ~ {right}", df)
    full = frame.x @ frame.design.full_coding
    for term in frame.design.terms:
        plain = term.name
        for contrast in ("Sum", "Treatment('b')", "Helmert", "Poly", "Diff"):
            plain = plain.replace(f", {contrast})", ")")
        gap = full[:, term.full] - np.asarray(patsy.dmatrix(f"0 + {plain}", df))
        assert_allclose(np.ptp(gap, axis=0), 0, atol=1e-10)


def test_full_coding_keeps_scales_apart(df):
    design = model_frame("y ~ x*C(f, Poly) + z", df).design
    assert [term.kind for term in design.terms] == ["numeric", "factor", "numeric", "mixed"]
    x, f, z, mixed = design.terms
    for source, target in (x, f), (x, z), (z, mixed), (mixed, f), (f, mixed), (mixed, x):
        assert not design.full_coding[source.columns, target.full].any()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", lambda d: d.x**2),
        ("I(-x^2 + 2*z^-1)", lambda d: -(d.x**2) + 2 / d.z),
        ("log(x)", lambda d: np.log(d.x)),
        ("log(x, 2)", lambda d: np.log2(d.x)),
        ("sqrt(exp(abs(x)))", lambda d: np.exp(d.x / 2)),
        ("np.tanh(x)", lambda d: np.tanh(d.x)),
        ("scale(x)", lambda d: (d.x - d.x.mean()) / d.x.std()),
        ("I((x > 2) + (z > 2))", lambda d: 1.0 * (d.x > 2) + (d.z > 2)),
        ("I(f == 'a')", lambda d: d.f == "a"),
        ("f.isin(['a', 'b'])", lambda d: d.f != "c"),
        ("x.map(lambda x: x + 1)", lambda d: d.x + 1),
    ],
)
def test_expressions(df, term, expected):
    frame = model_frame(f"y ~ {term}", df, Reading(namespace={}))
    assert_allclose(frame.x[:, 0], expected(df).astype(float))
    assert frame.design.functions == {}


def test_poly_is_orthonormal_and_replayed(df):
    frame = model_frame("y ~ poly(x, 3)", df.assign(x=df.x + 1e6))
    assert_allclose(frame.x.T @ frame.x, np.eye(3), atol=1e-9)
    assert_allclose(frame.x.sum(axis=0), 0, atol=1e-8)
    assert_allclose(frame.design.transform(frame.data[:2])[0], frame.x[:2])


@pytest.mark.parametrize("term", ["x", "bs(x, df=5)", "cr(x, df=4)", "poly(x, 3)"])
def test_rows_outside_the_training_range_are_finite_and_distinct(df, term):
    x = model_frame(f"y ~ {term}", df).design.transform({"x": [-3, 11, 1000]})[0]
    assert np.isfinite(x).all()
    assert len(np.unique(x, axis=0)) == 3


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "class", "lambda", "größe", "तापमान", "log", "C", "I", "np", "Q"]
)
def test_awkward_names_need_no_quoting(df, name):
    data = df.rename(columns={"x": name})
    frame = model_frame(f"y ~ {name} + log({name}) + I(np.exp({name})) + C(f)", data)
    assert frame.design.columns[:2] == (name, f"log({name})")
    assert_allclose(frame.x[:, :2], np.c_[df.x, np.log(df.x)])


@pytest.mark.parametrize("name", ["body mass", "a-b", "price ($)", "it's ~ 5%", 2020])
def test_backticks_and_q(df, name):
    data = df.rename(columns={"x": name})[["y", name]]
    for right in (f"`{name}`", f"Q({str(name)!r})", "."):
        assert model_frame(f"y ~ {right}", data).design.columns == (str(name),)
    assert model_frame(f"y ~ log(`{name}`)", data).design.transform(data)[0].shape == (54, 1)


def test_the_callers_functions_and_constants_are_found(df):
    def double(values):
        return 2 * values

    scale, knots, sqrt, z = 3, np.array([2.0, 3.0]), math.sqrt, "not the column"  # noqa: F841
    formula = "y ~ I(double(x) * scale) + sqrt(z) + bs(x, knots=knots)"
    (frame,) = [model_frame(formula, df) for _ in range(1)]
    assert_allclose(frame.x[:, :2], np.c_[6 * df.x, np.sqrt(df.z)])
    assert set(frame.design.functions) == {"double", "scale", "knots"}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 0", "no predictors"),
        ("y ~", "no predictors"),
        ("~ x", "no response"),
        ("y = x", "exactly one ~"),
        ("y ~ x +", "no term"),
        ("y ~ log(x", "brackets"),
        ("y ~ x z", "Join terms with"),
        ("y ~ x #", "between backticks"),
        ("y ~ x, z", "not with commas"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x + x^2", r"I\(x\^2\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ x + 1 | g", "random effects"),
        ("y ~ s(x, m=5)", "Leave out m="),
        ("y ~ tanh(x)", "np.tanh"),
        ("y ~ y + x", "also on the right"),
        ("y + z ~ x", "one response"),
        ("y ~ X", "no column 'X'.*Did you mean x"),
        ("y ~ temprature", "Did you mean temperature"),
        ("y ~ . - temprature", "Did you mean temperature"),
        ("y ~ `temprature`", "Did you mean temperature"),
        ("y ~ id", "no column 'id'"),
        ("y ~ body mass", "'body mass' between backticks"),
        ("y ~ a-b", "'a-b' between backticks"),
        ("y ~ outside", "'outside'.*as a column"),
        ("y ~ I(x * outside)", "'outside'.*as a column"),
        ("y ~ I(x > 1 & z < 2)", "with the brackets"),
        ("y ~ log(f)", "'f' holds 'a'"),
        ("y ~ C(f, Treatment('zz'))", "levels are 'a', 'b', 'c'"),
        ("y ~ poly(x, 99)", "degree"),
        ("y ~ log(x - 3)", r"undefined.*row 1\d\d, where x ="),
        ("y ~ center(log(z - 1.2))", r"undefined.*row 1\d\d, where z = 1\.[01]"),
        ("interval(y) ~ x", "two arguments"),
        ("interval(1, 2) ~ x", "reads no column"),
        ("interval(center(y), center(z)) ~ x", "different scales"),
    ],
)
def test_mistakes_name_their_remedy(df, formula, message):
    data = df.assign(**{"temperature": 1.0, "body mass": 2.0, "a-b": 3.0})
    with pytest.raises(ValueError, match=message):
        model_frame(formula, data, Reading(namespace={"outside": df.x}))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / np.max(x))",
        "I(x > x.median())",
        "x.rank()",
        "np.cumsum(x)",
        "x.clip(upper=x.quantile(0.99))",
        "pd.qcut(x, 3)",
        "zscore(x)",
    ],
)
def test_batch_dependent_terms_are_refused(df, term):
    namespace = {"pd": pd, "zscore": lambda v: (v - v.mean()) / v.std()}
    with pytest.raises(ValueError, match=r"other rows.*center\(\)"):
        model_frame(f"y ~ {term}", df, Reading(namespace=namespace))


def test_fixed_bins_are_a_factor(df):
    frame = model_frame("y ~ pd.cut(x, [0, 2, 3, 9])", df)
    assert_array_equal(frame.design.transform({"x": [8]})[0], [[0, 1]])


def test_transforms_lose_no_extra_rows_or_labels(df):
    df.loc[101, "x"] = NAN
    frame = model_frame("center(y) ~ standardize(x)", df)
    y = df.y.drop(101)
    assert_allclose(np.where(y.isna(), NAN, frame.lower), y - y.mean())
    assert_allclose([frame.x.mean(), frame.x.std()], [0, 1], atol=1e-12)
    assert_allclose(frame.design.bounds(df.loc[[102]])[0], y[102] - y.mean())


def test_a_transform_never_changes_which_rows_are_labeled(df):
    frame = model_frame("I((y > 2) * 1.0) ~ x", df)
    assert_array_equal(np.isinf(frame.lower), df.y.isna())
    for value in (-1, 0):
        df.loc[105, "y"] = value
        with pytest.raises(ValueError, match=r"log\(y\).*row 105"):
            model_frame("log(y) ~ x", df)


def test_intervals():
    data = pd.DataFrame({"lo": [1, 1, NAN, 2, NAN, 0, -INF], "hi": [1, 2, 3, INF, NAN, 4, 5]})
    data["x"] = range(7)
    frame = model_frame("interval(log(lo), log(hi)) ~ .", data)
    assert (frame.design.is_interval, frame.design.variables) == (True, ("x",))
    assert_allclose(np.exp(frame.lower), [1, 1, 0, 2, 0, 0, 0])
    assert_allclose(np.exp(frame.upper), [1, 2, 3, INF, INF, 4, 5])
    assert_array_equal(frame.design.bounds(data), (frame.lower, frame.upper))
    assert_array_equal(model_frame("interval(0, hi) ~ x", data).lower, 0)
    with pytest.raises(ValueError, match="above the upper bound.*row 1"):
        model_frame("interval(hi, lo) ~ x", data)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("~ . + z", "y ~ x + `body mass` + z"),
        (". ~ . - x", "y ~ `body mass`"),
        ("log(.) ~ .", "log(y) ~ x + `body mass`"),
        ("~ .^2", "y ~ x + `body mass` + x:`body mass`"),
        ("z ~ I(x^2) + .", "z ~ I(x ** 2) + x + `body mass`"),
    ],
)
def test_update(df, change, expected):
    data = df[["y", "x", "z"]].assign(**{"body mass": df.x * df.z})
    assert update_formula(model_frame("y ~ . - z", data).design, change) == expected


def test_update_refuses_to_remove_a_misspelt_term(df):
    with pytest.raises(ValueError, match="Did you mean x"):
        update_formula(model_frame("y ~ x + z", df).design, "~ . - X")


def test_columns_from_names_alone():
    names = ["id", "y", "a", "b c", "w"]
    parsed = Reading(weights="w").parse("log(y) ~ . - id", names)
    assert parsed.columns_in(names) == (["y"], ["a", "b c"])
    with pytest.raises(ValueError, match="no column 'q'"):
        checked_operands("y ~ q", Reading().parse("y ~ q", names), names, Reading())


def test_a_thousand_columns():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 1001))).add_prefix("v")
    for right in (".", " + ".join(data.columns[1:])):
        assert_array_equal(model_frame(f"v0 ~ {right}", data).x, data.iloc[:, 1:])


def test_a_huge_design_is_refused_before_it_is_allocated():
    data = pd.DataFrame({"y": 1.0, "code": np.arange(50_000)})
    with pytest.raises(SizeLimitError, match=r"C\(code\)"):
        model_frame("y ~ C(code)", data)
