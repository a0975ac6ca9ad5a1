"""Checks for a fit that is too stiff for its labels, or so flexible that it passes through them."""

from collections.abc import Iterator

import numpy as np

from semireg._gam.bases.functions import Curves, KernelBasis, Surfaces
from semireg._gam.term import BasisTerm
from semireg._model.model import Model
from semireg._report.checks.labels import excess_dispersion
from semireg._report.checks.series import is_serial, normal_scores, working_residuals
from semireg._report.wording import named_rows
from semireg._utils.markup import shortened

NEARLY_ALL = 0.9  # the share of its degrees of freedom past which a smooth or a fit has spent them
FULL_LEVERAGE = 0.99
EXACT = 1e-6  # the largest residual of an exact fit, in SDs of the labels
# The correlation of neighbouring residuals that marks a stiff curve, and the same in its SEs.
ALIKE = 0.5
ALIKE_SES = 5.0
FINER_CURVE = "Raise its k=, or give any cycle a term with period=."


def stiff_smooths(model: Model) -> Iterator[str]:
    """Name each smooth that spends nearly all its basis, or leaves alike neighbouring residuals.

    The second sign is that of mgcv's ``k.check``. It is needed since detail far beyond a basis is
    taken for noise, and then the smooth spends few degrees of freedom.
    """
    if not model.fit.terms or is_serial(model) or excess_dispersion(model):
        return  # a serial term takes up what a smooth misses, and excess noise fills any basis
    full = _full_smooths(model)
    yield from full.values()
    for name in _curves_with_runs(model):
        if name not in full:
            yield (
                f"Neighbouring labels have like residuals along {name}, so the smooth misses finer "
                f"detail or the noise is correlated. {FINER_CURVE} For serial noise, add ar1()."
            )


def _full_smooths(model: Model) -> dict[str, str]:
    """Write a note for each smooth that spends its basis, though the labels could show more."""
    fit = model.require_penalized("smooths")
    x = model.sample.x[model.sample.labeled]
    notes = {}
    for term, place in fit.heaviest.layout.slices.items():
        if not isinstance(term, BasisTerm):
            continue
        is_curve = isinstance(term.basis, Curves)
        if is_curve and fit.terms_of("joint"):
            continue  # the joint smooth's surface takes up what its curves cannot
        if not (is_curve or isinstance(term.basis, KernelBasis | Surfaces)):
            continue
        edf = fit.heaviest.coefficient_edf[place].sum()
        if edf <= NEARLY_ALL * term.size:
            continue
        if len(np.unique(term.coordinates.apply(x), axis=0)) > 1.5 * (term.size + 2):
            remedy = FINER_CURVE if is_curve else "Raise the argument `landmarks`."
            notes[term.label] = (
                f"The smooth {shortened(term.label, 40)} uses {edf:.1f} of the {term.size} df "
                f"that its basis allows, so it may miss finer detail. {remedy}"
            )
    return notes


def _curves_with_runs(model: Model) -> Iterator[str]:
    curves = [t for t in model.fit.formula_terms if t.role == "smooth" and len(t.columns) == 1]
    if not curves:
        return
    residuals, weights = working_residuals(model)
    scores = normal_scores(residuals * np.sqrt(weights))
    x = model.sample.x[model.sample.labeled]
    for term in curves:
        columns = term.columns if term.group is None else (term.group, *term.columns)
        ordered = scores[np.unique(x[:, columns], axis=0, return_index=True)[1]]
        least = max(ALIKE, ALIKE_SES / np.sqrt(len(ordered)))
        if ordered[1:] @ ordered[:-1] > least * (ordered @ ordered):
            yield term.name


def exact_fit(model: Model) -> Iterator[str]:
    """Say whether the fit predicts its labels exactly, or passes through all or some of them."""
    fit = model.fit
    sample = model.sample
    if not fit.has_leverage:
        return
    if fit.family.is_least_squares and not np.ptp(sample.y):
        yield f"Every label is {sample.y[0]:g}, so nothing can be tested and every error is 0."
    elif fit.family.is_least_squares and np.abs(model.loo_residuals).max() < EXACT * sample.spread:
        yield (
            "The fit predicts every label exactly. Unless the labels have no noise, check whether "
            "a predictor was computed from the response, or rows are repeated."
        )
    elif is_serial(model):
        return  # its term follows each label by design
    elif fit.leverage.mean() > NEARLY_ALL * sample.family.label_df:
        yield (
            "The fit passes through its labels, or nearly, so only the held-out error says how "
            "good it is. If the labels are noisy, use fewer terms or a smoother fit."
        )
    elif not model.joint_terms:  # a Gaussian process rightly follows a lone label with little noise
        most = FULL_LEVERAGE * len(sample.family.predictors)
        labels = np.flatnonzero(fit.leverage > most)
        if len(labels):
            yield (
                f"Leverage is above {most:g} at {len(labels)} of the labels "
                f"({named_rows(model, labels)}): the fit passes through them. Check their "
                "predictors, or label more rows like them."
            )


def left_out_terms(model: Model) -> Iterator[str]:
    """Give the reason for each written term that the labels cannot support."""
    for term in model.fit.formula_terms:
        reason = term.rules.left_out(term, model.sample)
        if reason:
            yield reason


def edge_of_search(model: Model) -> Iterator[str]:
    """Name each setting whose best value is the smallest or the largest that was tried."""
    for name, side in model.choice.edges:
        yield (
            f"The best {name} is the {side} value searched, at the edge of the range; a wider "
            "range may fit better."
        )
