"""The tables of a summary, which say what matters: average effects, and terms in mgcv's order."""

import numpy as np
import pandas as pd

from semireg._core.estimator import Description
from semireg._core.model_term import ModelTerm
from semireg._formula import CodedTerm
from semireg._gam import components
from semireg._inference import term_estimates
from semireg._inference.effects import effects_table, strongest_variables
from semireg._inference.term_tests import block_test
from semireg._model.model import Model
from semireg._utils.markup import Cells, Facts, aligned, number, p_value
from semireg._utils.types import Floats

ALPHA = 0.05
MOST_EFFECTS = 40  # lines of their table
LARGEST_EFFECTS = 10  # the variables that are tried, if there are more than those lines
MOST_SLOPES = 20
SLOPE_ROWS = 20_000


def term_tables(model: Model) -> tuple[list[Cells], Facts]:
    """Build the tables of a fit that has terms, and a legend that says how to read them."""
    family = model.sample.family
    roles = {term.role for term in model.sample.predictors.terms}
    coefficients = term_estimates.coefficients(model)
    variables = _curved_variables(model)
    listed = _listed_variables(model, variables)
    effects, legend = _average_effects(model, listed, coefficients)
    whole_terms = _whole_terms(model, set(variables) - set(listed))

    tables = []
    if len(effects):
        title = "Average effect"
        if family.link != "identity" and not family.is_least_squares:
            title += " on probability" if family.is_binary or family.classes else " on mean"
        tables.append(_estimate_rows(model, title, effects))
    if whole_terms:
        tables.append(_whole_term_rows(model, whole_terms))
        legend.append(("Relevance", "A term's share of the fit's squared slopes."))
    if not all(term.is_block for term in whole_terms):
        legend.append(("Whole term", "See term_tests, marginal_effects() and adjusted_means()."))
    if len(coefficients) and ("linear" in roles or "joint" not in roles):
        title = "Coefficient" if family.link == "identity" else f"Coefficient ({family.link})"
        tables.append(_estimate_rows(model, title, coefficients))
        if family.coefficient_note:
            legend.append(("Coefficient", family.coefficient_note))
    if "smooth" in roles:
        tables.append(_smooth_rows(model))
    random = term_estimates.fitted_terms(model.require_penalized("terms"))
    if random:
        tables.append(_random_rows(model, random))
        legend += _serial_legend(model, random)
    return tables, legend


def _listed_variables(model: Model, variables: list[str]) -> list[str]:
    """Choose the variables whose effects are listed. Each of the others gets one line.

    Those with the most effects give way until the table is short enough. So does a factor whose
    first level has no label, since all its effects are against that.
    """
    if len(variables) > MOST_EFFECTS:
        return variables
    counts = {
        name: _line_count(model, name)
        for name in variables
        if not model.variables[name].is_factor or model.variables[name].has_label[0]
    }
    while sum(counts.values()) > MOST_EFFECTS:
        most = max(counts.values())
        counts = {name: count for name, count in counts.items() if count < most}
    return list(counts)


def _line_count(model: Model, name: str) -> int:
    """Count a variable's effects: one for each further level and each class."""
    contrasts = max(len(model.variables[name].levels) - 1, 1)
    return contrasts * max(len(model.sample.family.classes), 1)


def _average_effects(
    model: Model, variables: list[str], coefficients: pd.DataFrame
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Compute the average effects that are worth a line, and their part of the legend."""
    if len(variables) > MOST_EFFECTS:
        return _clear_effects(model, variables)
    effects = effects_table(model, ALPHA, variables=variables, kind="plain")

    # C(g) and the like rename a coefficient, so an effect that repeats one is found by its value.
    slopes = coefficients["estimate"].to_numpy()[coefficients.index != "Intercept"]
    effects = effects[~np.isclose(effects[["estimate"]].to_numpy(), slopes, 1e-6, 0).any(axis=1)]
    plain = {name for term in model.joint_terms for name in term.variables}
    if any(model.variables[name].is_continuous for name in plain.intersection(variables)):
        return effects, [("Average effect", "For a number, its trend per unit over all the rows.")]
    return effects, []


def _clear_effects(
    model: Model, variables: list[str]
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """Find the largest effects of many variables, and keep those that survive that choice.

    The p-values and intervals have Bonferroni's adjustment for all the effects.
    """
    if model.fit.follows_graph:
        reason = "the fit follows the shape of the rows, and a change in one column leaves it"
        return pd.DataFrame(), [("Average effect", f"None is shown, since {reason}.")]
    count = sum(_line_count(model, name) for name in variables)
    strongest = strongest_variables(model, variables, LARGEST_EFFECTS)
    effects = effects_table(model, ALPHA / count, variables=strongest, kind="plain")
    effects["p_value"] *= count
    effects = effects[effects["p_value"] < ALPHA]
    text = f"None of the largest of {count:,} is clear, with Bonferroni's adjustment."
    if len(effects):
        text = (
            f"Only the largest of {count:,} that are clear are shown. For a number it is its trend "
            "per unit. The p-values and intervals have Bonferroni's adjustment."
        )
    return effects, [("Average effect", f"{text} block() tests columns together.")]


def _whole_terms(model: Model, variables: set[str]) -> list[CodedTerm]:
    """List the plain terms that get one line each: blocks, and these variables' own terms."""
    if not model.is_sound:
        return []
    return [
        term
        for term in model.joint_terms
        if term.is_block or (len(term.variables) == 1 and term.variables[0] in variables)
    ]


def _whole_term_rows(model: Model, terms: list[CodedTerm]) -> Cells:
    """List each term's relevance. Only a block is tested, as the other tests cost several fits."""
    relevance = _relevance(model)
    rows = [["Whole term", "Columns", "Relevance", "p-value"]]
    for term in terms:
        size = term.columns.stop - term.columns.start
        test = p_value(block_test(model, term.name).p_value) if term.is_block else ""
        rows.append([term.name, str(size), f"{relevance[term.name]:.3f}", test])
    return rows if any(term.is_block for term in terms) else [row[:-1] for row in rows]


def _relevance(model: Model) -> dict[str, float]:
    return dict(zip(model.sample.predictors.coding.terms, model.fit.relevance, strict=True))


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
            name = term_estimates.effect_name(term.name, sd.of)
            shown = " ".join(f"{value:.2f}" for value in correlations)
            rows.append([name, number(sd.value), shown, *(["", ""] if place else counts)])
    has_correlations = any(row[2] for row in rows[1:])
    return rows if has_correlations else [row[:2] + row[3:] for row in rows]


def _serial_legend(model: Model, terms: list[ModelTerm]) -> Facts:
    fit = model.require_penalized("terms")
    return [
        (
            term.name,
            f"Its correlation is at {parameter.of or 'lag 1'}, in the units of its times (days, "
            "for dates). Its levels are its series, and its values count as effective df.",
        )
        for term in terms
        for parameter in components.parameters(fit, term.name)
        if parameter.kind == "rho"
    ]


def slope_table(model: Model, description: Description) -> tuple[list[Cells], Facts]:
    """Build the table of a local smoother, and its legend.

    Each column has the quartiles of its local slopes, with its bandwidth or its term's relevance.
    A block has one line and no slopes. The residuals come last.
    """
    design = model.frame.design
    x = model.sample.x
    bandwidths = description.bandwidths
    relevance = _relevance(model)
    lines = [
        (term, column)
        for term in design.terms
        for column in range(x.shape[1])[term.columns]
        if column == term.columns.start or not term.is_block
    ]
    ranked = np.argsort([-round(relevance[term.name], 9) for term, _ in lines], kind="stable")
    slopes = None
    if model.fit.has_slopes:
        some = np.linspace(0, len(x) - 1, min(len(x), SLOPE_ROWS)).astype(int)
        slopes = model.fit.evaluate(x[some], slopes=True).slopes

    first = "Terms" if slopes is None else "Local slopes"
    last = "Relevance" if bandwidths is None else "Bandwidth"
    rows = [[first, "Min", "25%", "Median", "75%", "Max", last]]
    for term, column in (lines[place] for place in sorted(ranked[:MOST_SLOPES])):
        name = term.name if term.is_block else design.columns[column]
        quartiles = [""] * 5 if slopes is None or term.is_block else _quartiles(slopes[:, column])
        size = ""
        if bandwidths is None and column == term.columns.start:
            size = f"{relevance[term.name]:.3f}"
        elif bandwidths is not None and term.kind == "numeric" and not term.is_block:
            size = number(bandwidths[column])
        rows.append([name, *quartiles, size])
    is_rounding = np.abs(model.residuals) <= 1e-11 * model.sample.spread
    rows.append(["Residuals", *_quartiles(np.where(is_rounding, 0, model.residuals)), ""])

    legend = []
    if len(lines) > MOST_SLOPES:
        hidden = len(lines) - MOST_SLOPES
        legend.append((first, f"{hidden} less relevant columns are not shown; see params."))
    if slopes is not None and len(x) > SLOPE_ROWS:
        legend.append((first, f"They are those of {SLOPE_ROWS:,} evenly spaced rows."))
    if bandwidths is None and np.ptp(model.fit.relevance) > 1e-3:
        meaning = "A term's share of the distance between rows. For sizes, see marginal_effects()."
        legend.append((last, meaning))
    return [rows], legend


def _quartiles(values: Floats) -> list[str]:
    return [number(value) for value in np.quantile(values, np.linspace(0, 1, 5))]
