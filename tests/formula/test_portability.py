"""Designs that outlive their process, and formulas that come from a file."""

import copy
import pickle
from math import erf

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import special

from semireg._formula import Reading, check_portable, model_frame
from semireg._saving.old_formats.formulas import released_frame

PORTABLE = [
    "y ~ . - id",
    "log(y) ~ z:g + . - id",
    "center(y) ~ bs(center(x), df=4) + poly(z, 2) * C(g, Sum)",
    "y ~ te(cr(x, df=3), cc(z, df=3)) + C(g, Treatment('b'), levels=['c', 'b', 'a'])",
    "interval(y, np.inf) ~ np.where((x > 2) & (z < 3), x, -z^2) + np.clip(x, 2, np.pi)",
    "y ~ I(k * x) + expit(z)",
]
NAMES = {"k": 2, "expit": special.expit, "special": special, "erf": erf}


@pytest.fixture
def df():
    data = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (30, 4)))
    return data.set_axis(["id", "y", "x", "z"], axis=1).assign(g=list("abc") * 10)


@pytest.mark.parametrize("formula", [*PORTABLE, "y ~ special.expit(x) + z.map(erf)"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda frame: pickle.loads(pickle.dumps(frame))])
def test_pickle_and_deepcopy(df, formula, clone):
    frame = model_frame(formula, df, Reading(namespace=NAMES))
    design = clone(frame).design
    assert design.functions == frame.design.functions
    assert_array_equal(design.transform(df[:5])[0], frame.design.transform(df[:5])[0])
    assert_array_equal(design.bounds(df[:5])[0], frame.lower[:5])


@pytest.mark.parametrize("formula", PORTABLE)
@pytest.mark.parametrize("read", [model_frame, released_frame])
def test_the_used_columns_rebuild_the_design(df, formula, read):
    frame = model_frame(formula, df, Reading(namespace=NAMES))
    design = frame.design
    check_portable(design)
    used = df[[*design.variables, *design.response_variables]]
    again = read(formula, used, Reading(namespace=design.functions, screen=False))
    assert (again.design.columns, again.design.terms) == (design.columns, design.terms)
    assert_array_equal(again.x, frame.x)


@pytest.mark.parametrize(
    "term",
    [
        "I(x + len(z))",
        "I(x + __name__)",
        "x.__class__",
        "x.abs()",
        "special.expit(x)",
        "I(x + np.random.rand())",
        "np.cumsum(x)",
        "np.add.accumulate(x)",
        "np.add(x, z, x)",
        "np.add(x, z, out=x)",
        "sqrt(x, z)",
        "np.clip(x, 1, 2, z)",
        "np.add(*[x, z, x])",
        "I((lambda: x)())",
        "I([v for v in x])",
        "I(x[0])",
        "I(x @ z)",
        "C(g, np)",
        "unlisted(x)",
    ],
)
def test_an_untrusted_formula_is_checked_before_any_of_it_runs(df, term):
    calls = []
    namespace = {"spy": calls.append, "special": special, "__name__": 1}
    for formula in (f"spy(y) ~ spy(z) + {term}", f"{term} ~ spy(id)"):
        with pytest.raises(ValueError, match="not allowed"):
            released_frame(formula, df, Reading(namespace=namespace))
    assert not calls


def test_an_untrusted_formula_does_not_see_the_caller(df):
    with pytest.raises(ValueError, match=r"erf \(in erf\(x\)\) is not allowed"):
        released_frame("y ~ erf(x)", df, Reading(namespace={}))


@pytest.mark.parametrize("term", ["I(x + 9**9**9)", "I(x + [0] * 10)", "I(g * 10)"])
def test_literals_cannot_grow_without_bound(df, term):
    with pytest.raises(ValueError, match="Cannot compute"):
        released_frame(f"y ~ {term}", df, Reading(namespace={}))


def test_saving_reports_what_loading_would_refuse(df):
    with pytest.raises(ValueError, match="special.expit.*not allowed"):
        check_portable(model_frame("y ~ special.expit(x)", df).design)
