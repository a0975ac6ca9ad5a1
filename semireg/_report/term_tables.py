"""The tables of a summary, which say what matters: average effects, and terms in mgcv's order."""

import numpy as np
import pandas as pd

from semireg._core.estimator import Description
from semireg._core.model_term import ModelTerm
from semireg._gam import components
from semireg._inference import random_terms, term_estimates
from semireg._inference.effects import effects_table, largest, strongest_variables
from semireg._model.model import Model
from semireg._utils.markup import Cells, aligned, number, p_value
from semireg._utils.types import Floats

MOST_EFFECTS = 15  # a longer table is cut to its `LARGEST_EFFECTS`
LARGEST_EFFECTS = 10
MOST_SLOPES = 20
SLOPE_ROWS = 20_000


def term_tables(model: Model) -> tuple[list[Cells], list[str]]:
    """Build the tables of a fit that has terms, and the notes that they need."""
    family = model.sample.family
    roles = {term.role for term in model.sample.predictors.terms}
    coefficients = term_estimates.coefficients(model)
    effects, notes = _average_effects(model, coefficients)

    tables = []
    if len(effects):
        title = "Average effect"
        if family.link != "identity":
            title += " on probability" if family.is_binary or family.classes else " on mean"
        tables.append(_estimate_rows(model, title, effects))
    if len(coefficients) and ("linear" in roles or "joint" not in roles):
        title = "Coefficient" if family.link == "identity" else f"Coefficient ({family.link})"
        tables.append(_estimate_rows(model, title, coefficients))
        if family.coefficient_note:
            notes.append(family.coefficient_note)
    if "smooth" in roles:
        tables.append(_smooth_rows(model))
    random = random_terms.fitted_terms(model.require_penalized("terms"))
    if random:
        tables.append(_random_rows(model, random))
        notes += _serial_notes(model, random)
    return tables, notes


def _average_effects(model: Model, coefficients: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Compute the average effects that are worth a line, and a note if some are left out."""
    variables = _curved_variables(model)
    is_wide = len(variables) > MOST_EFFECTS
    if not variables:
        return pd.DataFrame(), []
    if is_wide and model.fit.follows_graph:
        return pd.DataFrame(), [
            "No average effects are shown, because the fit follows the shape of the rows, and a "
            "change in one column alone leaves that shape."
        ]
    if is_wide:
        variables = strongest_variables(model, variables, LARGEST_EFFECTS)
    effects = effects_table(model, 0.05, variables=variables)

    # C(g) and the like rename a coefficient, so an effect that repeats one is found by its value.
    slopes = coefficients["estimate"].to_numpy()[coefficients.index != "Intercept"]
    effects = effects[~np.isclose(effects[["estimate"]].to_numpy(), slopes, 1e-6, 0).any(axis=1)]
    if not is_wide and len(effects) <= MOST_EFFECTS:
        return effects, []
    effects = largest(model, effects, LARGEST_EFFECTS)
    return effects, [
        f"Only the {len(effects)} largest average effects are shown, judged over one SD of each "
        "predictor, and their p-values do not allow for that choice. marginal_effects() has them "
        "all."
    ]


def _curved_variables(model: Model) -> list[str]:
    """List the variables whose effect is no coefficient. A cycle's slopes average to nothing."""
    if not model.is_sound:
        return []
    design = model.frame.design
    of_mean = [term for term in design.model_terms if not term.predictor]
    with_effect = {
        column
        for term in of_mean
        if term.role in ("joint", "smooth", "linear") and not term.period
        for column in (*term.columns, term.by)
    }
    curved = {column for term in of_mean if term.role != "linear" for column in term.columns}
    is_additive = model.sample.family.link == "identity"
    names: set[str] = set()
    for term in design.terms:
        columns = set(range(term.columns.start, term.columns.stop))
        is_coefficient = is_additive and term.name in term.variables and not columns & curved
        if columns & with_effect and not is_coefficient:
            names.update(term.variables)
    return [name for name in design.effect_variables if name in names]


def _estimate_rows(model: Model, title: str, table: pd.DataFrame) -> Cells:
    has_random = any(term.role == "random" for term in model.sample.predictors.terms)
    test = "P>|t|" if has_random or np.isfinite(model.fit.error_df) else "P>|z|"
    rows = [[title, "Estimate", "Std. error", test, "[0.025", "0.975]"]]
    for name, row in table.iterrows():
        numbers = [row.estimate, row.std_error, row.conf_low, row.conf_high]
        estimate, error, low, high = aligned(numbers, row.std_error)
        rows.append([str(name), estimate, error, p_value(row.p_value), low, high])
    return rows


def _smooth_rows(model: Model) -> Cells:
    rows = [
        [str(name), f"{row.edf:.2f}", number(row.statistic), p_value(row.p_value)]
        for name, row in term_estimates.smooth_terms(model).iterrows()
    ]
    return [["Smooth term", "Effective df", "F", "p-value"], *rows]


def _random_rows(model: Model, terms: list[ModelTerm]) -> Cells:
    """List each random effect's SD. As in lme4, its correlations are with the effects above it."""
    fit = model.require_penalized("terms")
    labeled = model.sample.x[model.sample.labeled]
    rows = [["Random effect", "Std. dev.", "Correlation", "Levels", "With labels"]]
    for term in terms:
        parameters = components.parameters(fit, term.name)
        sds = [parameter for parameter in parameters if parameter.kind == "sd"]
        between = {p.of: p.value for p in parameters if p.kind == "cor"}
        serial = [p.value for p in parameters if p.kind == "rho"]
        counts = [str(len(term.levels)), str(len(np.unique(labeled[:, term.group])))]
        for place, sd in enumerate(sds):
            correlations = [between[f"{above.of}, {sd.of}"] for above in sds[:place]] + serial
            name = random_terms.effect_name(term.name, sd.of)
            shown = " ".join(f"{value:.2f}" for value in correlations)
            rows.append([name, number(sd.value), shown, *(["", ""] if place else counts)])
    has_correlations = any(row[2] for row in rows[1:])
    return rows if has_correlations else [row[:2] + row[3:] for row in rows]


def _serial_notes(model: Model, terms: list[ModelTerm]) -> list[str]:
    fit = model.require_penalized("terms")
    return [
        f"{term.name} has this correlation at {parameter.of or 'lag 1'}, in the units of its times "
        "(days, for dates). Its levels are its series, and its values count as effective df."
        for term in terms
        for parameter in components.parameters(fit, term.name)
        if parameter.kind == "rho"
    ]


def slope_table(model: Model, description: Description) -> tuple[list[Cells], list[str]]:
    """Build the table of a local smoother, and the notes that it needs.

    Each column has the quartiles of its local slopes, with its bandwidth or its term's relevance.
    The residuals come last.
    """
    design = model.frame.design
    fit = model.fit
    x = model.sample.x
    bandwidths = description.bandwidths
    relevance = dict(zip(model.sample.predictors.coding.terms, fit.relevance, strict=True))
    columns = [(term, j) for term in design.terms for j in range(*term.columns.indices(x.shape[1]))]
    ranked = np.argsort([-round(relevance[term.name], 9) for term, _ in columns], kind="stable")
    slopes = None
    if fit.has_slopes:
        some = np.linspace(0, len(x) - 1, min(len(x), SLOPE_ROWS)).astype(int)
        slopes = fit.evaluate(x[some], slopes=True).slopes

    first = "Terms" if slopes is None else "Local slopes"
    last = "Relevance" if bandwidths is None else "Bandwidth"
    rows = [[first, "Min", "25%", "Median", "75%", "Max", last]]
    for term, column in (columns[place] for place in sorted(ranked[:MOST_SLOPES])):
        quartiles = [""] * 5 if slopes is None else _quartiles(slopes[:, column])
        if bandwidths is None:
            size = f"{relevance[term.name]:.3f}" if column == term.columns.start else ""
        else:
            size = number(bandwidths[column]) if term.kind == "numeric" else ""
        rows.append([design.columns[column], *quartiles, size])
    is_rounding = np.abs(model.residuals) <= 1e-11 * model.sample.spread
    rows.append(["Residuals", *_quartiles(np.where(is_rounding, 0, model.residuals)), ""])

    notes = []
    if len(columns) > MOST_SLOPES:
        hidden = len(columns) - MOST_SLOPES
        notes.append(f"{hidden} less relevant columns are not shown; see params and relevance.")
    if fit.has_slopes and len(x) > SLOPE_ROWS:
        notes.append(f"The slopes shown are those of {SLOPE_ROWS:,} evenly spaced rows.")
    if bandwidths is None and np.ptp(fit.relevance) > 1e-3:
        notes.append(
            "Relevance is a term's share of the distance between rows, and not the size of its "
            "effect: for that, see marginal_effects()."
        )
    return [rows], notes


def _quartiles(values: Floats) -> list[str]:
    return [number(value) for value in np.quantile(values, np.linspace(0, 1, 5))]
