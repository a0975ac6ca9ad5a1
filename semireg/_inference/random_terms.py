"""The tables of a penalized fit's random terms."""

import numpy as np
import pandas as pd

from semireg._core.model_term import ModelTerm
from semireg._gam import components
from semireg._gam.fit import PenalizedFit
from semireg._gam.term import RandomTerm
from semireg._gam.terms.random_effects import GroupTerm
from semireg._model.model import Model

TIME_NAMES = ("time names",)  # their key among the fit's digests


def fitted_terms(fit: PenalizedFit) -> list[ModelTerm]:
    labels = {term.label for term in fit.leader.layout.random_terms}
    return [term for term in fit.sample.predictors.terms if term.name in labels]


def effect_name(term: str, of: str) -> str:
    return f"{term}: {of}" if of else term


def variance_components(model: Model) -> pd.Series:
    fit = model.require_penalized("variance components")
    found = {
        effect_name(term.name, one.of): one.value
        for term in fitted_terms(fit)
        for one in components.parameters(fit, term.name)
        if one.kind == "sd"
    }
    return pd.Series(found, dtype=float, name="sd").rename_axis("term")


def covariance_parameters(model: Model, alpha: float = 0.05) -> pd.DataFrame:
    fit, rows = model.require_penalized("covariance parameters"), list[tuple]()
    if terms := fitted_terms(fit):
        intervals = components.ComponentIntervals(fit, alpha)
        for term in terms:
            found = components.parameters(fit, term.name)
            for one, ends in zip(found, intervals.of_term(term.name, found), strict=True):
                rows.append((term.name, one.kind + f"({one.of})" * bool(one.of), one.value, *ends))
        if fit.linear:
            sd = (fit.scale / fit.leader.unit) ** 0.5
            rows.append((components.RESIDUAL, "sd", sd, *intervals.of_noise(sd)))
    table = pd.DataFrame(rows, columns=["term", "parameter", "estimate", "conf_low", "conf_high"])
    table = table.set_index(["term", "parameter"]).astype(float)
    return table if model.is_sound else table.assign(conf_low=np.nan, conf_high=np.nan)


def random_effects(model: Model) -> pd.DataFrame:
    """A level without a label has the effect 0, and its term's SD for a standard error."""
    fit, rows = model.require_penalized("random effects"), list[tuple]()
    sds = variance_components(model)
    for term in fitted_terms(fit):
        for own, of, values, variances in components.effects(fit, term.name):
            name = effect_name(term.name, of)
            if isinstance(own, GroupTerm):
                levels, table = term.levels, np.tile([0, sds[name]], (len(term.levels), 1))
                table[own.levels] = np.column_stack([values, np.sqrt(variances)])
            else:
                levels = time_names(model)[own.label]
                table = np.column_stack([values, np.sqrt(variances)])
            if fit.family.shares_terms:
                name = f"{name} [{fit.family.predictors[own.predictor]}]"
            rows += zip([name] * len(levels), levels, *table.T, strict=True)
    found = pd.DataFrame(rows, columns=["term", "level", "estimate", "std_error"])
    return found.set_index(["term", "level"]).astype(float)


def time_names(model: Model) -> dict[str, list[str]]:
    """Name the coefficients of each serial term. A fit that is saved without data keeps these."""
    digests = model.fit.digests
    if TIME_NAMES not in digests:
        digests[TIME_NAMES] = {
            term.label: list(map(":".join, first_rows(model, term).astype(str).to_numpy()))
            for term in model.fit.terms
            if term.is_serial
        }
    return dict(digests[TIME_NAMES])


def first_rows(model: Model, term: RandomTerm) -> pd.DataFrame:
    """The group and then the time of each coefficient of a serial term, as the table has them."""
    frame, sample = model.frame, model.sample
    first = np.unique(term.columns(sample.x[sample.labeled]).indices, return_index=True)[1]
    own = next(one for one in frame.design.parsed.specials if term.label.endswith(one.name))
    names = list(dict.fromkeys([*own.group, *own.variables]))
    return frame.data[names].iloc[np.flatnonzero(frame.kept)[sample.labeled[first]]]
