"""The tables of a penalized fit's summary: average effects, then its terms in mgcv's order."""

import numpy as np
import pandas as pd

from semireg._core.model_term import ModelTerm
from semireg._gam import components
from semireg._inference import random_terms, term_estimates
from semireg._inference.effect_sizes import largest, strongest_variables
from semireg._inference.effects import COLUMNS, effects_table
from semireg._model.model import Model
from semireg._utils.markup import Cells, aligned, number, p_value

MOST_EFFECTS, LARGEST_EFFECTS = 15, 10  # a table of more than the first is cut to the second


def term_tables(model: Model) -> tuple[list[Cells], list[str]]:
    """The tables, and the notes that they need."""
    roles = {term.role for term in model.sample.predictors.terms}
    link, tables, remarks = (family := model.sample.family).link, [], []
    coefficients = term_estimates.coefficients(model)
    variables = _variables(model)
    if len(variables) > MOST_EFFECTS and model.require_penalized("terms").graph:
        variables = []
        remarks.append(
            "No average effects are shown, because the fit follows the shape of the rows, and a "
            "change in one column alone leaves that shape."
        )
    if is_wide := len(variables) > MOST_EFFECTS:
        variables = strongest_variables(model, variables, LARGEST_EFFECTS)
    effects = _average_effects(model, variables, coefficients)
    if is_wide or len(effects) > MOST_EFFECTS:
        effects = largest(model, effects, LARGEST_EFFECTS)
        remarks.append(
            f"Only the {len(effects)} largest average effects are shown, judged over one SD of "
            "each predictor, and their p-values do not allow for that choice. "
            "marginal_effects() has them all."
        )
    if len(effects):
        scale = "probability" if family.is_binary or family.classes else "mean"
        title = "Average effect" + f" on {scale}" * (link != "identity")
        tables.append(_estimates(model, title, effects))
    if len(coefficients) and ("linear" in roles or "joint" not in roles):
        title = "Coefficient" + f" ({link})" * (link != "identity")
        remarks += filter(None, [family.coefficient_note])
        tables.append(_estimates(model, title, coefficients))
    if "smooth" in roles:
        tables.append(_smooths(model))
    if terms := random_terms.fitted_terms(model.require_penalized("terms")):
        tables.append(_random(model, terms, remarks))
    return tables, remarks


def _variables(model: Model) -> list[str]:
    """Less those whose effect is a coefficient, and cycles, whose slopes average to nothing."""
    design = model.frame.design
    is_additive = model.sample.family.link == "identity"
    telling = {
        column
        for term in design.model_terms
        if term.role in ("joint", "smooth", "linear") and not (term.period or term.predictor)
        for column in (*term.columns, term.by)
    }
    others = (one for one in design.model_terms if one.role != "linear" and not one.predictor)
    curved = {column for one in others for column in one.columns}
    found: set[str] = set()
    for term in design.terms:
        columns = set(range(term.columns.start, term.columns.stop))
        is_coefficient = is_additive and term.name in term.variables and not columns & curved
        if columns & telling and not is_coefficient:
            found.update(term.variables)
    return [name for name in design.effect_variables if name in found] if model.is_sound else []


def _average_effects(
    model: Model, variables: list[str], coefficients: pd.DataFrame
) -> pd.DataFrame:
    """C(g) and the like rename a coefficient, so any that remain are found by their values."""
    if not variables:
        return pd.DataFrame()
    effects = effects_table(model, 0.05, variables=variables)
    own = np.asarray(coefficients["estimate"])[coefficients.index != "Intercept"]
    return effects[~np.isclose(effects[["estimate"]].to_numpy(), own, 1e-6, 0).any(axis=1)]


def _estimates(model: Model, title: str, table: pd.DataFrame) -> Cells:
    has_random = any(term.role == "random" for term in model.sample.predictors.terms)
    test = "P>|t|" if has_random or np.isfinite(model.fit.error_df) else "P>|z|"
    rows = [[title, "Estimate", "Std. error", test, "[0.025", "0.975]"]]
    for name, (*values, p) in zip(
        table.index, table[[*COLUMNS, "p_value"]].to_numpy().tolist(), strict=True
    ):
        cells = aligned(values, values[1])
        rows.append([str(name), *cells[:2], p_value(p), *cells[2:]])
    return rows


def _smooths(model: Model) -> Cells:
    rows = [
        [str(name), f"{row.edf:.2f}", number(row.statistic), p_value(row.p_value)]
        for name, row in term_estimates.smooth_terms(model).iterrows()
    ]
    return [["Smooth term", "Effective df", "F", "p-value"], *rows]


def _random(model: Model, terms: list[ModelTerm], remarks: list[str]) -> Cells:
    """As in lme4, an effect's correlations are with those above it. It adds to the ``remarks``."""
    fit, rows = model.require_penalized("terms"), []
    for term in terms:
        found = components.parameters(fit, term.name)
        sds = [one for one in found if one.kind == "sd"]
        named = {one.of: f"{one.value:.2f}" for one in found if one.kind == "cor"}
        counts = [str(len(term.levels)), str(len(np.unique(fit.assembly.x[:, term.group])))]
        for at, sd in enumerate(sds):
            own = [named[f"{other.of}, {sd.of}"] for other in sds[:at]]
            own += [f"{one.value:.2f}" for one in found if one.kind == "rho"]
            name = random_terms.effect_name(term.name, sd.of)
            rows.append([name, number(sd.value), " ".join(own), *(["", ""] if at else counts)])
        remarks += [
            f"{term.name} has this correlation at {one.of or 'lag 1'}, in the units of its times "
            "(days, for dates). Its levels are its series, and its values count as effective df."
            for one in found
            if one.kind == "rho"
        ]
    table = [["Random effect", "Std. dev.", "Correlation", "Levels", "With labels"], *rows]
    return table if any(row[2] for row in rows) else [row[:2] + row[3:] for row in table]
