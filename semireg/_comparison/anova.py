"""Whether further terms matter."""

import numpy as np
import pandas as pd

from semireg._comparison.nesting import added_terms, term_key
from semireg._core.model_term import ModelTerm
from semireg._gam.fit import PenalizedFit
from semireg._gam.score_tests import added_tests
from semireg._inference.goodness import deviance
from semireg._inference.score_test import score_test
from semireg._inference.term_tests import joint_test
from semireg._model.model import Model
from semireg._report.tidy import glance
from semireg._result.result import Result, model_of
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Bools, Floats

TESTED_LABELS = 1500
FEWEST_LABELS = 10


def anova(smaller: Result, larger: Result) -> pd.DataFrame:
    """Test whether the terms that `larger` adds tell anything more about the mean response.

    Tuning would invalidate a comparison of the two fits' deviances, so both tests below ask
    whether the added terms explain what the smaller fit has left.

    Terms that join the one smooth of plain terms are tested against the leave-one-out residuals:
    linearly, along a curve, or together with the other terms. The p-value comes from 1,999 seeded
    sign flips, of whole groups if there are any, so it is at least 0.0005. Past 1,500 labels, a
    random 1,500 are tested.

    Other terms get a score test that trusts the family and any random effects. They may be
    ``linear()``, ``s()`` or random terms, or a smooth in place of a straight line. For Gaussian
    fits with only linear terms it is the usual F test. Each random term has a test of its own,
    and the p-values of several tests are joined by Bonferroni's rule.

    Parameters
    ----------
    smaller, larger : Result
        Fits to the same labels, with one family and the same offsets. Each term of `smaller` must
        be in `larger`, or within one of its smooths.

    Returns
    -------
    DataFrame
        The rows ``smaller`` and ``larger``, with ``edf``, ``df_resid``, ``ssr`` and ``loocv``, and
        ``deviance`` unless the labels are exact and Gaussian. The second also has ``p_value`` and
        ``statistic``: for sign flips the largest of three scores in SDs, and else like an F ratio.
        Both are NaN if the smaller fit is separated or did not converge.

    Notes
    -----
    A smoother of ``x1 + x2`` already allows for their interaction. So for penalized fits, adding
    ``x1:x2`` gives that interaction's test in `Result.term_tests`. Adding it to a local fit, or
    adding ``I(x1**2)``, tests only whether the smaller fit has missed that shape.

    Examples
    --------
    >>> from semireg import anova, datasets, llr
    >>> small = llr("ozone ~ temp", datasets.load_airquality())
    >>> bool(anova(small, small.update("~ . + wind")).p_value.iloc[1] < 0.05)
    True
    """
    for name, fit in (("smaller", smaller), ("larger", larger)):
        if not isinstance(fit, Result):
            raise TypeError(f"`{name}` must be a fit, such as llsr returns; got {type(fit)}.")
        if not isinstance(model_of(fit).fit, PenalizedFit):
            model_of(fit).require_exact("anova")
    return _test(model_of(smaller), model_of(larger))


def _test(smaller: Model, larger: Model) -> pd.DataFrame:
    added = added_terms(smaller.frame.design, larger.frame.design)
    _require_same_labels(smaller, larger)
    with single_threaded():
        tests = [one for one in _tests(smaller, larger, added) if not np.isnan(one[1])]
    statistic, p_value = np.nan, np.nan
    if tests and smaller.is_sound:
        statistic, p_value = min(tests, key=lambda one: one[1])
        p_value = min(1.0, p_value * len(tests))
    fits = smaller, larger
    table = pd.concat(map(glance, fits))
    table["ssr"] = [float(fit.residuals**2 @ fit.sample.weights) for fit in fits]
    table = table[["edf", "df_resid", "ssr", "loocv"]]
    if not smaller.sample.likelihood.is_quadratic:
        table = table.assign(deviance=list(map(deviance, fits)))
    table = table.assign(statistic=[np.nan, statistic], p_value=[np.nan, p_value])
    return table.set_axis(["smaller", "larger"])


def _tests(smaller: Model, larger: Model, added: list[ModelTerm]) -> list[tuple[float, float]]:
    old, new = (
        list(map(term_key, one.sample.predictors.coding.terms)) for one in (smaller, larger)
    )
    is_new = np.array([key not in old for key in new], bool)
    few, many, found = smaller.fit, larger.fit, []
    if not (isinstance(few, PenalizedFit) and isinstance(many, PenalizedFit)):
        if not is_new.any():
            raise ValueError(
                f"A test of {added[0].name} needs both fits to be llsr with form='penalized'. "
                "Refit them, or use compare() with a dict of the fits."
            )
        return [_flip_test(smaller, larger, is_new)]
    if is_new.any() and any(term.role == "joint" for term in added):
        terms = [one for one in larger.joint_terms if term_key(one.name) not in old]
        known = {name for one in smaller.joint_terms for name in one.variables}
        is_interaction = [":" in one.name and known >= set(one.variables) for one in terms]
        if len(terms) == is_new.sum() and all(is_interaction):
            found.append(joint_test(larger, terms)[2:])
        else:
            found.append(_flip_test(smaller, larger, is_new))
        added = [term for term in added if term.role == "random"]
    return [*found, *added_tests(few, many, {term.name for term in added})]


def _flip_test(smaller: Model, larger: Model, is_new: Bools) -> tuple[float, float]:
    sample, fit = smaller.sample, smaller.fit
    labels = sample.some_labels(TESTED_LABELS)
    residuals = smaller.loo_residuals * np.sqrt(sample.weights) / sample.spread
    if isinstance(fit, PenalizedFit) and not fit.linear:
        working = fit.family.working(sample.labels(), fit.held_out_eta(), fit.parameters)
        scores = working.scores.reshape(len(residuals), -1)[:, : fit.family.freedom]
        residuals = scores / np.sqrt(fit.scale * fit.family.information(working))[:, None]
    residuals = residuals * (np.abs(residuals) > 1e-9)
    old, new = (_standardized(larger, terms)[labels] for terms in (~is_new, is_new))
    grouped = [one for one in (sample.label_groups, larger.sample.label_groups) if one is not None]
    groups = min(grouped, key=np.max)[labels] if grouped else np.arange(len(labels))
    return score_test(residuals[labels], old, new, groups, sample.seed)


def _require_same_labels(smaller: Model, larger: Model) -> None:
    a, b = smaller.sample, larger.sample
    if not (np.array_equal(a.y, b.y) and np.array_equal(a.weights, b.weights)):
        raise ValueError(
            f"The fits must have the same labels and weights, in the same order; they have "
            f"{len(a.y)} and {len(b.y)} labels. If an added column has gaps, drop those "
            "rows from the data of both."
        )
    families = [f"{one.likelihood.name} ({one.likelihood.link})" for one in (a, b)]
    if families[0] != families[1]:
        raise ValueError(
            f"The fits must have one family, but have {' and '.join(families)}. Use compare() "
            "with a dict of the fits."
        )
    if len(a.family.predictors) != len(b.family.predictors):
        raise ValueError(
            "Only one of the fits has a `dispersion` formula. Give the other a constant one, "
            'as in fit.update(dispersion="~ 1").'
        )
    if smaller.counts.labeled < FEWEST_LABELS:
        raise ValueError(
            f"anova needs at least {FEWEST_LABELS} labels; got {smaller.counts.labeled}."
        )


def _standardized(fit: Model, terms: Bools) -> Floats:
    predictors = fit.sample.predictors
    x = predictors.expand(predictors.x[fit.sample.labeled]) * predictors.standard_scales
    return x[:, terms[predictors.coding.term]]
