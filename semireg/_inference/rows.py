"""A fit's values at each row of a table, including the rows that lack a predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import as_frame, describe_rows, screen_new_rows
from semireg._gam.fit import PenalizedFit
from semireg._gam.term import INTERCEPT
from semireg._gam.undetermined import is_unknown_at
from semireg._inference.by_row import by_row, class_column, class_table, spread_rows
from semireg._inference.imputed import averaged, by_draw
from semireg._inference.smearing import original_means
from semireg._model.model import Model
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats

ABSENT = 1e-12  # the variance of the indicator of a cell that no row is in


def impossible_means(model: Model, means: Floats) -> str | None:
    """What to say if the link has carried some fitted means out of the family's range."""
    family = model.sample.family
    if not (family.is_bounded and (count := np.sum(~family.allows(means)))):
        return None
    return (
        f"At {count:,} of {len(means):,} rows checked, the {family.link} link gives no mean that "
        f"the {family.name} family can have. Do not use those fitted values. The "
        f"{'logit' if family.is_binary else 'log'} link always stays in range."
    )


def checked_means(model: Model, x: Floats, progress: bool | None) -> Floats:
    means = model.fit.evaluate(x, progress=progress).values
    if message := impossible_means(model, means):
        warn(message)
    return means


def in_empty_cell(model: Model, x: Floats) -> Bools:
    """Where a penalized fit's value would depend on the order of the levels of an interaction.

    That is a cell with no label if the interaction is linear, and otherwise one with no row.
    """
    fit, found = model.fit, np.zeros(len(x), bool)
    crossed = [t for t in model.frame.design.terms if t.kind != "numeric" and ":" in t.name]
    if not (crossed and isinstance(fit, PenalizedFit)):
        return found
    for term in (one for one in crossed if one.kind == "factor" and model.has_rows):
        predictors = model.sample.predictors.winsorized
        is_absent = predictors.covariance.diagonal()[term.full] < ABSENT
        joint = {j for one in fit.assembly.of_role("joint") for j in one.columns}
        if is_absent.any() and term.columns.start in joint:
            found |= (predictors.expand(x)[:, term.full][:, is_absent] > 0.5).any(axis=1)
    return found | is_unknown_at(fit, x)


def known_rows(model: Model, newdata: Any, random: bool = True) -> tuple[Floats, Bools, pd.Index]:
    """As ``Design.transform``, without the rows in an empty cell."""
    x, kept, index = model.frame.design.transform(newdata, random)
    if (is_empty := in_empty_cell(model, x)).any():
        x, is_empty = x[~is_empty], spread_rows(is_empty, kept, False)
        kept = kept & ~is_empty
        warn(
            f"The fit is NaN in {describe_rows(index, is_empty)}: no label is in that cell of an "
            "interaction. Label some rows there, or leave the interaction out."
        )
    return x, kept, index


def screen_rows(model: Model, newdata: Any) -> None:
    """Look for the mistakes of spreadsheets in a table of new rows, as in the fit's own table."""
    design = model.frame.design
    ranges = {}
    if model.has_rows:
        ranges = dict(
            zip(design.columns, zip(*model.sample.predictors.box, strict=True), strict=True)
        )
    screen_new_rows(design.parsed, as_frame(newdata, "newdata"), ranges)


def own_fitted(model: Model) -> Floats:
    """The fit at each row of the sample."""
    is_known = ~in_empty_cell(model, model.sample.x)
    fitted = spread_rows(model.at_rows.values[is_known], is_known)
    if model.frame.imputed:
        for rows, completed in model.frame.design.completions(model.frame.data[model.frame.kept]):
            fitted[rows] = by_draw(fitted_rows(model, completed)).mean(axis=-1)
    return fitted


def fitted_rows(
    model: Model, newdata: Any, progress: bool | None = False, random: bool = True
) -> Any:
    x, kept, index = known_rows(model, newdata, random)
    return by_row(model, checked_means(model, x, progress), kept, index, "fitted")


def class_rows(model: Model, newdata: Any, random: bool = True) -> pd.Series:
    if not model.sample.family.classes:
        raise UnavailableError(
            "which='class' is for the multinomial and ordinal families. For a binomial fit, "
            "compare predict() with 0.5."
        )
    chances = averaged(fitted_rows, model, newdata, random=random)
    kept = chances.notna().all(axis=1).to_numpy()
    return class_column(model, chances.to_numpy()[kept].argmax(axis=1), kept, chances.index)


def dispersion_rows(model: Model, newdata: Any, random: bool = True) -> pd.Series:
    if not model.frame.design.parsed.dispersion:
        raise UnavailableError(
            "which='dispersion' is for a fit with a `dispersion` formula. This one has a `scale`."
        )
    fit, (x, kept, index) = (
        model.require_penalized("scales"),
        known_rows(model, newdata, random),
    )
    spreads = np.sqrt(fit.family.scales(fit.eta_at(x), fit.parameters))
    return by_row(model, spreads, kept, index, "dispersion")


def link_rows(model: Model, newdata: Any, random: bool = True) -> Any:
    x, kept, index = known_rows(model, newdata, random)
    if (family := model.sample.family).class_kind == "unordered":
        fit = model.require_penalized("classes")
        odds = fit.eta_at(x).reshape(len(x), family.freedom) @ family.shown(fit.parameters).T
        return class_table(model, odds, kept, index)
    return by_row(model, model.fit.link_values(x), kept, index, "linear")


def original_rows(model: Model, newdata: Any, random: bool = True) -> pd.Series:
    model.require_numbers("which='original'", "Use which='mean' or 'class'.")
    x, kept, index = known_rows(model, newdata, random)
    return pd.Series(spread_rows(original_means(model, x), kept), index, name="original")


def term_rows(model: Model, newdata: Any, random: bool = True) -> pd.DataFrame:
    """Each term's part of the linear predictor. A linear column's is its value times its slope."""
    fit = model.require_penalized("separate terms")
    if fit.family.shares_terms:
        raise UnavailableError(
            "which='terms' needs one linear predictor, and this fit has one for each class. Use "
            "which='linear', or plot()."
        )
    x, kept, index = known_rows(model, newdata, random)
    origin = np.zeros((1, x.shape[1]))
    parts = {INTERCEPT: fit.term_values(INTERCEPT, x)}
    for term in (one for one in fit.assembly.formula if not one.predictor):
        is_offset = term.role == "offset"
        parts[term.name] = x[:, term.columns[0]] if is_offset else fit.term_values(term.name, x)
        if term.role == "linear":
            parts[term.name] -= (at_zero := fit.term_values(term.name, origin))
            parts[INTERCEPT] += at_zero
    if not fit.assembly.has_intercept(0):
        del parts[INTERCEPT]
    return pd.DataFrame(spread_rows(np.column_stack([*parts.values()]), kept), index, list(parts))


def labeled_rows(model: Model, newdata: pd.DataFrame) -> pd.Series:
    design = model.frame.design
    kept = design.transform(newdata)[1]
    for rows, _ in design.completions(newdata):  # a label beside a gap is not used
        kept[rows] = False
    known = np.isfinite(design.bounds(newdata[kept])).any(axis=0)
    return pd.Series(spread_rows(known, kept, False), newdata.index, name="labeled")


def unreached_rows(model: Model, newdata: pd.DataFrame) -> pd.Series:
    x, kept, index = model.frame.design.transform(newdata)
    flags = model.fit.evaluate(x).unreached
    return pd.Series(spread_rows(flags, kept, False), index, name="unreached")


def local_planes(model: Model, newdata: pd.DataFrame | None = None) -> pd.DataFrame:
    """The fit's height and slopes at each row: by default at the fit's own."""
    model.require_numbers("params", "Use coefficients, or slopes().")
    frame, fit = model.frame, model.fit
    own = model.sample.x, frame.kept, frame.data.index
    x, kept, index = own if newdata is None else frame.design.transform(newdata)
    found = fit.evaluate(x, fit.has_slopes, model.progress if newdata is None else False)
    planes = np.column_stack([part for part in (found.values, found.slopes) if part is not None])
    names = ["Intercept", *frame.design.columns][: planes.shape[1]]
    shown = np.delete(np.arange(len(names)), [1 + column for column in frame.design.auxiliary])
    return pd.DataFrame(spread_rows(planes[:, shown], kept), index, [names[i] for i in shown])


def row_series(model: Model, values: Any, name: str, fill: Any = np.nan) -> Any:
    """Values of the sample's rows, on the index of the fit's table."""
    return by_row(model, values, model.frame.kept, model.frame.data.index, name, fill)


def smoother_matrix(model: Model) -> pd.DataFrame:
    fit, frame, labels = model.require_linear("smoother matrix"), model.frame, model.counts.labeled
    require_memory(
        labels * (2 * len(frame.kept) + labels),
        f"The smoother matrix of {len(frame.kept):,} rows by {labels:,} labels",
        "Use hat_diag, edf and get_prediction(), which do not form it.",
    )
    matrix = spread_rows(fit.smoother_matrix(model.sample.x), frame.kept)
    return pd.DataFrame(matrix, frame.data.index, model.label_index, copy=False)


PREDICTIONS: dict[str, Callable[..., Any]] = {
    "mean": partial(averaged, fitted_rows),
    "linear": partial(averaged, link_rows),
    "terms": partial(averaged, term_rows),
    "original": partial(averaged, original_rows),
    "class": class_rows,
    "dispersion": partial(averaged, dispersion_rows),
}
