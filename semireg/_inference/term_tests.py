"""A test for each written term of a penalized fit, with a whole factor as one."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd
from scipy import linalg

from semireg._core.estimand import Estimand
from semireg._formula import CodedTerm
from semireg._gam.estimates import term_edf, tested
from semireg._gam.fit import PenalizedFit
from semireg._gam.score_tests import dropped_test
from semireg._gam.undetermined import ROUNDING, undetermined_parts
from semireg._inference.averager import link_rows
from semireg._inference.averaging import (
    Averaging,
    against,
    corners,
    crossed,
    each_of,
    joint_terms,
    sampled_rows,
    usable_rows,
    written_contrasts,
)
from semireg._inference.infer import NO_TEST, Test, wald_test
from semireg._inference.unshrunk import unshrunk_errors
from semireg._model.model import Model
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Floats

CURVE_POINTS = 4  # at which a number in the joint smooth is compared; two would miss a U


def term_tests(model: Model) -> pd.DataFrame:
    fit, design = model.require_penalized("tests of terms"), model.frame.design
    found: dict[str, Test] = {}
    written = {j: one.name for one in design.terms for j in range(*one.columns.indices(2**31))}
    linear: dict[tuple[int, str], list[str]] = {}  # each written term's columns
    for term in fit.assembly.of_role("linear"):
        linear.setdefault((term.predictor, written[term.columns[0]]), []).append(term.name)
    with progress_bar("Testing terms", model.progress), single_threaded():
        names = [term.name for term in fit.assembly.of_role("smooth")]
        smooths = dict(zip(names, tested(fit, names), strict=True))
        for term in fit.assembly.formula:
            if term.role == "joint":
                found |= {one.name: joint_test(model, [one]) for one in _distinct(model)}
            elif term.role == "smooth":
                smooth = smooths[term.name]
                found[term.name] = Test(smooth.edf, fit.scale_df, smooth.statistic, smooth.p_value)
            elif term.role == "random":
                test = dropped_test(fit, term.name)
                found[term.name] = Test(term_edf(fit, term.name), fit.scale_df, *test)
            elif term.role == "linear":
                own = linear[key := (term.predictor, written[term.columns[0]])]
                if term.name == own[0]:
                    prefix = term.name.removesuffix(design.columns[term.columns[0]])
                    within = [c for k, its in linear.items() if _holds(k, key) for c in its]
                    found[prefix + key[1]] = _linear_test(model, fit, own, within)
    table = pd.DataFrame(found.values(), pd.Index(found, name="term"), Test._fields, float)
    return table if model.is_sound else table.assign(statistic=np.nan, p_value=np.nan)


def _holds(outer: tuple[int, str], inner: tuple[int, str]) -> bool:
    return outer[0] == inner[0] and set(inner[1].split(":")) < set(outer[1].split(":"))


def _estimable(open_parts: Floats) -> Floats:
    """The combinations of some quantities in which the parts that the labels leave open cancel."""
    axes, sizes, _ = linalg.svd(open_parts)
    return np.asarray(axes[:, np.count_nonzero(sizes > ROUNDING) :].T)


def _coefficients(fit: PenalizedFit, labels: Sequence[str]) -> Estimand:
    """As many combinations of these columns' coefficients as the labels determine."""
    own = {t: c for one in fit.linear_predictors for t, c in one.coefficients.items()}
    own = {term: values[0, 0] for term, values in own.items() if term.label in labels}
    loadings = dict(zip(own, np.eye(len(own))[:, :, None], strict=True))
    estimand = Estimand(np.array(list(own.values())), loadings)
    if not fit.leader.undetermined.size:
        return estimand
    return estimand.combined(_estimable(undetermined_parts(fit, loadings)))


def _linear_test(model: Model, fit: PenalizedFit, own: list[str], within: list[str]) -> Test:
    """Of type II: the term is added to all others but the interactions that it is ``within``."""
    if not within:
        return wald_test(model, _coefficients(fit, own))
    given = _coefficients(fit, within)
    both = Estimand.stacked([given, _coefficients(fit, [*own, *within])])
    return wald_test(model, both, given=len(given.values))


def _distinct(model: Model) -> list[CodedTerm]:
    """The joint smooth is one function of x, whatever transforms of x it was given."""
    found: dict[frozenset[str], CodedTerm] = {}
    for term in joint_terms(model):
        found.setdefault(frozenset(term.variables), term)
    return list(found.values())


def joint_test(model: Model, terms: Sequence[CodedTerm]) -> Test:
    """Whether the adjusted means on the link's scale show any of these effects or interactions."""
    every = {frozenset(term.variables) for term in joint_terms(model)}
    names = {name for term in terms for name in term.variables}
    over = Averaging.of_rows(
        model, *sampled_rows(model, usable_rows(model, names)), link=link_rows(model.fit)
    )
    found, is_curve = [], False
    for own in (term.variables for term in terms):
        is_curve = len(own) == 1 and not any(set(own) < other for other in every)
        values = corners(model, own, CURVE_POINTS if is_curve else 2)
        means = over.means(settings := crossed(values))
        weights = against(len(settings)).toarray()
        if all(frozenset([name]) in every for name in own):
            weights = reduce(np.kron, [against(len(one)).toarray() for one in values.values()])
        weights = each_of(weights, len(means.values) // len(settings)).toarray()
        if (is_empty := np.isnan(means.values)).any() and len(weights):
            weights = _estimable(weights[:, is_empty]) @ weights * ~is_empty
        if len(weights):
            found.append(means.combined(weights))
    if not found:
        return NO_TEST
    contrasts = Estimand.stacked(found)
    free = contrasts if is_curve else written_contrasts(over, names)
    return wald_test(model, contrasts, unshrunk_errors(model, free))
