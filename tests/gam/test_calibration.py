"""Whatever the family, terms and options, a fit to noise finds nothing and ignores level order.

The tables are small, and have rare levels. `benchmarks/calibration.py` fits many more of them.
"""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from semireg import SemiregWarning, llsr

ROWS = 70
LABELS = 50
RESPONSES = {
    "gaussian": lambda eta, noise, rng: rng.normal(eta, noise),
    "student": lambda eta, noise, rng: eta + 0.7 * noise * rng.standard_t(4, len(eta)),
    "gamma": lambda eta, noise, rng: rng.gamma(4 / noise**2, np.exp(eta / 2) * noise**2 / 4),
    "beta": lambda eta, noise, rng: rng.beta(*9 / noise**2 * special.expit([eta / 2, -eta / 2])),
    "binomial": lambda eta, noise, rng: rng.binomial(1, special.expit(eta)),
    "poisson": lambda eta, noise, rng: rng.poisson(np.exp(0.3 + eta / 2)),
    "negative_binomial": lambda eta, noise, rng: rng.poisson(rng.gamma(2, np.exp(eta / 2))),
    "tweedie": lambda eta, noise, rng: rng.gamma(2 * rng.poisson(np.exp(eta / 2)), 0.5),
    "ordinal": lambda eta, noise, rng: np.digitize(rng.logistic(eta), [-0.7, 0.7]),
    "multinomial": lambda eta, noise, rng: np.digitize(rng.logistic(eta), [-0.7, 0.7]),
}
WITH_DISPERSION = ("gaussian", "student", "gamma", "beta")
TERMS = ("x + f", "linear(x + f)", "s(x) + f", "linear(x + f) + (1 | g)")


class Case(NamedTuple):
    """One way to fit a table."""

    family: str
    terms: str
    groups: str | None
    cov_type: str | None
    dispersion: str | None
    missing: str | None

    @classmethod
    def drawn(cls, rng):
        def pick(*choices):
            return choices[rng.integers(len(choices))]

        family = pick(*RESPONSES, *WITH_DISPERSION, "gaussian", "gaussian")
        terms = pick(*TERMS)
        groups = None if "|" in terms else pick(None, "g")
        cov_type = pick(None, None, None, "HC0", "HC1", "HC3", "cluster" if groups else "HC2")
        dispersion = pick(None, "~ f", "~ x") if family in WITH_DISPERSION else None
        return cls(family, terms, groups, cov_type, dispersion, pick(None, None, "impute"))

    def table(self, rng):
        """Draw a table that has only the dependence and uneven noise that the case allows for.

        Three levels of ``f`` have one, two and three labels.
        """
        count = rng.integers(5, 13)
        g = rng.choice(count, ROWS, p=rng.dirichlet(np.full(count, 5)))
        x = rng.normal(size=ROWS)
        f = rng.choice(["a", "b"], ROWS)
        f[:6] = list("cddeee")
        eta = np.zeros(ROWS)
        if self.groups or "|" in self.terms:
            eta += rng.normal(0, 0.7, count)[g]
        if self.groups:
            eta += rng.normal(0, 0.7, count)[g] * x
        noise = np.exp(0.4 * x) if self.cov_type and not self.dispersion else np.ones(ROWS)
        y = RESPONSES[self.family](eta, noise, rng).astype(float)
        y[LABELS:] = np.nan
        table = pd.DataFrame({"y": y, "x": x, "f": pd.Categorical(f), "g": pd.Categorical(g)})
        if self.missing:
            table.loc[rng.choice(np.arange(6, ROWS), 8, replace=False), "x"] = np.nan
        return table

    def fit(self, table):
        options = {name: value for name, value in self._asdict().items() if value}
        return llsr(f"y ~ {options.pop('terms')}", table, **options)


class Outcome(NamedTuple):
    p_values: pd.Series  # of the terms, which are all null
    rejections: list[tuple[str, bool]]  # at the 5% level, each with the kind of its test
    std_errors: np.ndarray  # of the fit at each row, over their median
    fitted: np.ndarray


def outcome(case, table):
    """Fit the case, and gather what it reports. What it says that it cannot tell is NaN."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SemiregWarning)
        fit = case.fit(table)
        tests = fit.term_tests.p_value
        tests = tests[~tests.index.str.contains("|", regex=False)]
        if case.terms == "x + f":
            kind, intervals = "effects", fit.marginal_effects()
        else:
            kind, intervals = "coefficients", fit.coefficients.filter(regex=r"f\[|\bx$", axis=0)
        errors = np.ravel(fit.get_prediction().se_mean)
        fitted = np.ravel(fit.predict())
    rejections = [(f"test of {name}", p < 0.05) for name, p in tests.dropna().items()]
    intervals = intervals.dropna(subset="conf_low")
    rejections += [(kind, misses) for misses in intervals.conf_low * intervals.conf_high > 0]
    return Outcome(tests, rejections, errors / pd.Series(errors).median(), fitted)


def reordered(table):
    """Reverse the levels of both factors, so that the rarest ones come first."""
    levels = {"f": list("cdeba"), "g": table.g.cat.categories[::-1]}
    return table.assign(**{n: table[n].cat.reorder_categories(to) for n, to in levels.items()})


def runs(seeds):
    """Yield a case and its table for each seed."""
    for seed in seeds:
        rng = np.random.default_rng(seed)
        case = Case.drawn(rng)
        yield case, case.table(rng)


def rejection_rates(cases, outcomes):
    """Find the share of true nulls that are rejected under each option, and by each test."""
    rows = [
        {**case._asdict(), "test": test, "rejected": is_rejected}
        for case, result in zip(cases, outcomes, strict=True)
        for test, is_rejected in result.rejections
    ]
    table = pd.DataFrame(rows).fillna("none")
    by_option = {
        name: table.groupby(name).rejected.agg(rate="mean", tests="size")
        for name in (*Case._fields, "test")
    }
    return pd.concat(by_option)


CASES, TABLES = zip(*runs(range(60)), strict=True)


@pytest.fixture(scope="module")
def outcomes():
    return list(map(outcome, CASES, TABLES))


def test_no_option_rejects_a_true_null_far_too_often(outcomes):
    rates = rejection_rates(CASES, outcomes)
    most = stats.binom.isf(1e-3, rates.tests, 0.07) / rates.tests
    assert rates[rates.rate > most].empty
    assert rates.tests["test"].sum() > 5 * len(CASES)


def test_no_test_is_sure_of_noise(outcomes):
    assert [
        case for case, got in zip(CASES, outcomes, strict=True) if got.p_values.min() < 1e-4
    ] == []


def test_no_standard_error_is_near_zero_or_boundless(outcomes):
    for case, got in zip(CASES, outcomes, strict=True):
        errors = got.std_errors[~np.isnan(got.std_errors)]
        assert ((errors > 1e-3) & (errors < 100)).all(), case


def test_the_order_of_the_levels_changes_nothing(outcomes):
    for case, table, first in list(zip(CASES, TABLES, outcomes, strict=True))[:20]:
        second = outcome(case, reordered(table))
        assert_allclose(second.fitted, first.fitted, atol=1e-3, err_msg=str(case))
        assert_allclose(second.std_errors, first.std_errors, rtol=1e-2, err_msg=str(case))
        assert_allclose(second.p_values, first.p_values, atol=1e-2, err_msg=str(case))
