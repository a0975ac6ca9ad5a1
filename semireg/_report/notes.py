"""The notes under a summary. Each appears only where it applies."""

import numpy as np

from semireg._core.estimator import Description
from semireg._core.fit import Fit
from semireg._gam.fit import PenalizedFit
from semireg._inference import adequacy
from semireg._inference.dependence import dependence_notes, is_serial, slope_notes
from semireg._inference.effects import unknown_notes
from semireg._inference.gain import unlabeled_line
from semireg._inference.strays import find_strays
from semireg._model.model import Model
from semireg._report.heading import INTERVAL_NOTE
from semireg._report.label_notes import label_notes, named_rows
from semireg._report.reach_notes import reach_notes
from semireg._report.report import shortened

FINER_CURVE = "Raise its k=, or give any cycle a term with period=."
SHARED_NOISE = (
    "dispersion= describes only the noise that ar1() leaves. Its standard errors and p-values do "
    "not allow for that, and can be far too small unless each time has several labels."
)
FAR_ORIGIN = 5  # in SDs from the mean: a slope about so far a zero is nearly an intercept


def notes(model: Model, description: Description) -> list[str]:
    """What may be wrong comes first, and how to read the figures last."""
    strays = find_strays(model)
    labels = label_notes(model, strays)
    found = [*model.cautions, *model.separation_notes, *labels]
    if not model.sample.family.classes:
        found += dependence_notes(model, has_sound_residuals=not labels)
    found += [] if strays else slope_notes(model)  # one stray label tilts its own group
    found += _far_origins(model)
    found += [*model.frame.notes, *_left_out(model.fit), *_flexibility(model)]
    found += unknown_notes(model)
    found += [
        f"The best {name} is the {side} value searched, at the edge of the range; a wider range "
        "may fit better."
        for name, side in model.choice.edges
    ]
    found += reach_notes(model)
    found += filter(None, [*description.choice_notes, unlabeled_line(model)])
    return [*found, *description.fit_notes, *_held_out(model), *_approximations(model.fit)]


def _left_out(fit: Fit) -> list[str]:
    if not isinstance(fit, PenalizedFit):
        return []
    found = (term.rules.left_out(term, fit.sample) for term in fit.assembly.formula)
    return list(filter(None, found))


def _far_origins(model: Model) -> list[str]:
    """A random slope in a term of its own turns about 0, wherever the data are."""
    design, found = model.frame.design, []
    random = [term for term in design.model_terms if term.kind == "random"]
    with_intercept = {term.group for term in random if not term.columns}
    for term in random:
        if len(term.columns) == 1 and term.group in with_intercept:
            x, name = model.sample.x[:, term.columns[0]], design.columns[term.columns[0]]
            if abs(x.mean()) > FAR_ORIGIN * x.std():
                found.append(
                    f"{term.name} is independent of the random intercept at {name} = 0, far from "
                    "the data, so the slopes can hardly differ and the standard errors may be too "
                    "small. Centre the variable, or write the correlated form, (x | g)."
                )
    return found


def _flexibility(model: Model) -> list[str]:
    fit, sample = model.fit, model.sample
    if (
        isinstance(fit, PenalizedFit)
        and fit.linear
        and not fit.leader.scale
        and not np.ptp(sample.y)
    ):
        return [f"Every label is {sample.y[0]:g}, so nothing can be tested and every error is 0."]
    if adequacy.is_perfect(model):
        return [
            "The fit predicts every label exactly. Unless the labels have no noise, check whether "
            "a predictor was computed from the response, or rows are repeated."
        ]
    if is_serial(model):  # its term follows each label, and takes up what a smooth misses
        return [SHARED_NOISE] if "dispersion" in sample.family.predictors else []
    if adequacy.interpolates(model):
        return [
            "The fit passes through its labels, or nearly, so only the held-out error says how "
            "good it is. If the labels are noisy, use fewer terms or a smoother fit."
        ]
    found, full = [], adequacy.full_smooths(model)
    for one in full:
        remedy = FINER_CURVE if one.is_curve else "Raise the argument `landmarks`."
        found.append(
            f"The smooth {shortened(one.name, 40)} uses {one.edf:.1f} of the {one.size} df that "
            f"its basis allows, so it may miss finer detail. {remedy}"
        )
    found += [
        f"Neighbouring labels have like residuals along {name}, so the smooth misses finer detail "
        f"or the noise is correlated. {FINER_CURVE} For serial noise, add ar1()."
        for name in adequacy.stiff_curves(model)
        if name not in [one.name for one in full]
    ]
    most = 0.99 * len(sample.family.predictors)
    if fit.has_leverage and len(labels := np.flatnonzero(fit.leverage > most)):
        found.append(
            f"Leverage is above {most:g} at {len(labels)} of the labels "
            f"({named_rows(model, labels)}): the fit passes through them. Check their predictors, "
            "or label more rows like them."
        )
    return found


def _held_out(model: Model) -> list[str]:
    """REML's few smoothing parameters flatter the held-out error too little to mention."""
    found, fit = [], model.fit
    is_penalized = isinstance(fit, PenalizedFit)
    if len(model.choice.tried) > is_penalized and not adequacy.is_perfect(model):
        found.append(
            "The same labels chose the settings, so the held-out error is somewhat optimistic; "
            "cross_validate() allows for that."
        )
    if is_penalized and not fit.linear:
        found.append("LOOCV is approximate for this family; cross_validate() refits.")
    if is_penalized and not model.sample.is_exact:
        found.append(INTERVAL_NOTE)
    if model.sample.groups is not None:
        group = model.frame.group_name
        found.append(f"The held-out error is for new groups: levels of {group} that have no label.")
    return found


def _approximations(fit: Fit) -> list[str]:
    found: list[str] = []
    if not fit.linear:
        return found
    if not fit.exact_loo:
        found.append(
            "LOOCV uses the shortcut resid / (1 - leverage), which is approximate for gamma "
            "above 0. cross_validate('loo') refits."
        )
    if landmarks := fit.landmarks:
        found.append(
            f"The graph holds {landmarks:,} landmarks, rows that stand for the rest. Other rows "
            "are fitted as new points."
        )
    if not fit.exact_leverage:
        found.append("Both df, the leverages and LOOCV are estimated from random probes.")
    elif not fit.exact_residual_df:
        found.append("The residual df is estimated from random probes.")
    return found
