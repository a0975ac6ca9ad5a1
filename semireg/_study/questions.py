"""Means, totals, ratios and shares as users ask for them, each put as a ratio of two totals."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from semireg._study.answers import (
    Answers,
    Precision,
)
from semireg._study.evidence import Cases, Evidence, Quantity
from semireg._study.ratios import Numbers, Question, answer
from semireg._study.survey import Survey
from semireg._utils.types import Floats


def mean(survey: Survey, of: Any, by: Any, weight: Any, precision: Precision) -> Answers:
    quantity = Quantity(survey, of, "of")
    if quantity.has_classes and not _has_numbers(survey, quantity):
        return share(survey, of, None, None, by, weight, precision)
    question = Question(f"Mean of {quantity.name}", [quantity], quantity.at)
    return answer(survey, _weighted(survey, question, weight), by, precision)


def total(survey: Survey, of: Any, by: Any, precision: Precision) -> Answers:
    quantity = Quantity(survey, of, "of")
    question = Question(f"Total of {quantity.name}", [quantity], quantity.at, is_total=True)
    if quantity.has_classes and not _has_numbers(survey, quantity):
        title = f"Rows in each class of {quantity.name}"
        question = question._replace(title=title, top=None, classes=quantity.column, is_share=True)
    return answer(survey, question, by, precision)


def ratio(survey: Survey, top: Any, bottom: Any, by: Any, precision: Precision) -> Answers:
    above, below = Quantity(survey, top, "numerator"), Quantity(survey, bottom, "denominator")
    title = f"Ratio of {above.name} to {below.name}"
    return answer(survey, Question(title, [above, below], above.at, below.at), by, precision)


def share(
    survey: Survey, of: Any, above: Any, below: Any, by: Any, weight: Any, precision: Precision
) -> Answers:
    quantity = Quantity(survey, of, "of")
    limits = {side: at for side, at in (("above", above), ("below", below)) if at is not None}
    sides = " and ".join(f"{side} {_shown(at)}" for side, at in limits.items())
    question = Question(f"Share with {quantity.name} {sides}".strip(), [quantity], is_share=True)
    if quantity.has_classes and not limits:
        title = f"Share of each class of {quantity.name}"
        question = question._replace(title=title, classes=quantity.column)
    elif quantity.has_classes:
        question = question._replace(top=_between_classes(survey, quantity, limits))
    elif limits:
        question = question._replace(top=_between(survey, quantity, limits), is_linear=False)
    else:
        question = question._replace(top=_indicator(quantity))
    return answer(survey, _weighted(survey, question, weight), by, precision)


def _shown(limit: Any) -> str:
    return f"{limit:g}" if isinstance(limit, float) else str(limit)


def _has_numbers(survey: Survey, quantity: Quantity) -> bool:
    """Whether classes are ordered numbers, such as ratings, that can be averaged."""
    values = survey.measurement(str(quantity.column)).values
    is_ordinal = survey.reading.classes != "unordered" or quantity.name != survey.response.name
    return is_ordinal and pd.api.types.is_numeric_dtype(values.categories)


def _weighted(survey: Survey, question: Question, weight: Any) -> Question:
    if weight is None:
        return question
    quantity = Quantity(survey, weight, "weight")

    def weights(cases: Cases, evidence: Evidence) -> Floats:
        values = quantity.at(cases, evidence)
        if not set(quantity.variables) & set(evidence.fits) and np.any(values < 0):
            raise ValueError(
                f"`weight` must not be negative, but {weight} is {np.nanmin(values):g}."
            )
        return values

    title = f"{question.title}, weighted by {weight}"
    return question._replace(
        title=title, quantities=[*question.quantities, quantity], weight=weights
    )


def _indicator(quantity: Quantity) -> Numbers:
    def values(cases: Cases, evidence: Evidence) -> Floats:
        seen = quantity.at(evidence.observed(True), evidence)
        if not np.isin(seen[~np.isnan(seen)], (0, 1)).all():
            raise ValueError(
                f"Give `above`, `below` or both, since {quantity.name} is not just 0 or 1."
            )
        return quantity.at(cases, evidence)

    return values


def _between(survey: Survey, quantity: Quantity, limits: dict[str, Any]) -> Numbers:
    for side, at in limits.items():
        if isinstance(at, bool) or not isinstance(at, Real) or not np.isfinite(float(at)):
            raise TypeError(f"`{side}` must be one finite number; got {at!r}.")
        if survey.response.censored and quantity.name == survey.response.name:
            survey.response.censored.require_sides_known(float(at), float(at), f"`{side}`")
    low, high = limits.get("above", -np.inf), limits.get("below", np.inf)
    if low >= high:
        raise ValueError(f"No value is above {low:g} and below {high:g}. Give each by itself.")

    def values(cases: Cases, evidence: Evidence) -> Floats:
        numbers = quantity.at(cases, evidence)
        return np.where(np.isnan(numbers), np.nan, (numbers > low) & (numbers < high))

    return values


def _between_classes(survey: Survey, quantity: Quantity, limits: dict[str, Any]) -> Numbers:
    name = str(quantity.column)
    classes = survey.measurement(name).values
    is_unordered = survey.reading.classes == "unordered" and name == survey.response.name
    if not classes.ordered or (is_unordered and survey.call.keywords.get("family")):
        raise ValueError(
            f"The classes of {name} have no order. Leave out `above` and `below` for the share of "
            "each."
        )
    names = classes.categories
    is_chosen = np.ones(len(names), bool)
    for side, at in limits.items():
        if pd.api.types.is_numeric_dtype(names) and isinstance(at, Real):
            steps = names.to_numpy(float) - float(at)
        elif at in names:
            steps = np.arange(len(names)) - names.get_loc(at)
        else:
            raise ValueError(f"`{side}` must be one of the classes {list(names)}; got {at!r}.")
        is_chosen &= steps > 0 if side == "above" else steps < 0
    if not is_chosen.any():
        raise ValueError(f"No class of {name} is within {limits}. The limits are strict.")

    def values(cases: Cases, evidence: Evidence) -> Floats:
        places = names.get_indexer(pd.Index(cases.column(name)))
        return np.where(places < 0, np.nan, is_chosen[places]).reshape(cases.chances.shape)

    return values
