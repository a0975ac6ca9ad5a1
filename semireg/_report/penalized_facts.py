"""The head of a penalized fit's summary: what was fitted, and how well it predicts."""

import numpy as np

from semireg._core.loss import mean_square
from semireg._gam.fit import PenalizedFit
from semireg._inference import goodness
from semireg._inference.deviance import deviance_explained
from semireg._model.model import Model
from semireg._utils.markup import Facts, number, share


def model_facts(model: Model) -> Facts:
    family, *rest = model.description.facts
    facts = [family]
    if model.sample.family.is_binary:
        facts.append(("Success:", _success(model)))
    if classes := model.sample.family.classes:
        facts.append(("Classes:", str(len(classes))))
    return [*facts, *rest, ("Effective df:", f"{goodness.edf(model):.1f}")]


def _success(model: Model) -> str:
    design = model.frame.design
    if design.parsed.is_counts:
        return design.sides[0].expression.name
    if design.seen.trials:
        return f"{design.response} of {design.seen.trials} trials"
    return design.response_levels[1] if design.response_levels else f"{design.response} = 1"


def quality(model: Model, fit: PenalizedFit) -> tuple[Facts, Facts]:
    return _held_out(model, fit), [*_dispersion(model, fit), ("AIC:", _aic(model))]


def _held_out(model: Model, fit: PenalizedFit) -> Facts:
    sample = model.sample
    error = mean_square(model.loo_residuals, sample.weights)
    facts = [("LOOCV RMSE:", number(error**0.5))]
    if sample.family.is_binary and sample.trials is None:
        facts = [("LOOCV Brier score:", number(error))]
    if sample.family.classes:
        is_right = fit.predicted(fit.held_out_eta()).argmax(axis=1) == sample.y
        facts = [("LOOCV accuracy:", share(float(np.average(is_right, weights=sample.weights))))]
    if fit.linear:
        facts.append(("LOOCV R-squared:", share(goodness.explained(model, error))))
    else:
        facts.append(("LOOCV deviance explained:", share(deviance_explained(model))))
    if fit.family.resists_outliers:
        facts.append(("LOOCV median abs. error:", number(np.median(np.abs(model.loo_residuals)))))
    return facts + [("LOOCV leaves out:", "whole groups")] * (sample.groups is not None)


def _dispersion(model: Model, fit: PenalizedFit) -> Facts:
    facts = fit.family.facts(fit.parameters, goodness.scale(model))
    return [(f"{name}:", number(value)) for name, value in facts]


def _aic(model: Model) -> str:
    return f"{aic:.1f}" if np.isfinite(aic := goodness.aic(model)) else "NA"
