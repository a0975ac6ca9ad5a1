"""A fit's values at each row of a table, including the rows that lack a predictor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import as_frame, describe_rows, screen_new_rows
from semireg._gam.term import INTERCEPT
from semireg._inference.by_row import by_row, class_column, class_table, spread_rows
from semireg._inference.imputed import averaged, by_draw
from semireg._inference.smearing import original_means
from semireg._model.model import Model
from semireg._papers.lwr.estimator import IntervalLWRFit
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats

EMPTY_VARIANCE = 1e-12  # below this, the indicator of a cell is 0 in every row


def impossible_means(model: Model, means: Floats) -> str | None:
    """Say so if the link has carried some fitted means out of the family's range."""
    family = model.sample.family
    count = np.sum(~family.allows(means)) if family.is_bounded else 0
    if not count:
        return None
    return (
        f"At {count:,} of {len(means):,} rows checked, the {family.link} link gives no mean that "
        f"the {family.name} family can have, so the fit is NaN there. The "
        f"{'logit' if family.is_binary else 'log'} link always stays in range."
    )


def _in_range(model: Model, means: Floats) -> Floats:
    message = impossible_means(model, means)
    if not message:
        return means
    warn(message)
    return np.where(model.sample.family.allows(means), means, np.nan)


def checked_means(model: Model, x: Floats, progress: bool | None) -> Floats:
    """Evaluate the fit, with NaN and a warning for a mean that the family cannot have."""
    return _in_range(model, model.fit.evaluate(x, progress=progress).values)


def is_unknown(model: Model, x: Floats) -> Bools:
    """Mark the rows at which the fit's value would depend on the order of a factor's levels.

    In a linear term those are at a level or a cell with no label. In the joint smooth they are in
    a cell of a written interaction that has no row.
    """
    unknown = model.fit.is_unknown_at(x)
    for term in model.joint_terms if model.has_rows else ():
        if term.kind == "factor" and ":" in term.name:
            predictors = model.sample.predictors.winsorized
            is_empty = predictors.covariance.diagonal()[term.full] < EMPTY_VARIANCE
            if is_empty.any():
                unknown |= (predictors.expand(x)[:, term.full][:, is_empty] > 0.5).any(axis=1)
    return unknown


def _warn_of_unknown(index: pd.Index, unknown: Bools) -> None:
    if unknown.any():
        warn(
            f"The fit is NaN in {describe_rows(index, unknown)}: no label is in that cell of an "
            "interaction, or at that level of a factor. Label some rows there, merge levels, or "
            "write the factor as a random effect, (1 | g), which gives such a level the average."
        )


def known_rows(model: Model, newdata: Any, random: bool = True) -> tuple[Floats, Bools, pd.Index]:
    """Read new rows as ``Design.transform`` does, and leave out those that are unknown."""
    x, kept, index = model.frame.design.transform(newdata, random)
    unknown = is_unknown(model, x)
    if not unknown.any():
        return x, kept, index
    in_table = spread_rows(unknown, kept, False)
    _warn_of_unknown(index, in_table)
    return x[~unknown], kept & ~in_table, index


def screen_rows(model: Model, newdata: Any) -> None:
    """Look for the mistakes of spreadsheets in a table of new rows, as in the fit's own table."""
    design = model.frame.design
    ranges = {}
    if model.has_rows:
        ranges = dict(
            zip(design.columns, zip(*model.sample.predictors.box, strict=True), strict=True)
        )
    screen_new_rows(design, as_frame(newdata, "newdata"), ranges)


def own_fitted(model: Model) -> Floats:
    """Give the fit at each row of the sample."""
    unknown = is_unknown(model, model.sample.x)
    _warn_of_unknown(model.frame.data.index, spread_rows(unknown, model.frame.kept, False))
    fitted = spread_rows(_in_range(model, model.at_rows.values[~unknown]), ~unknown)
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
    fit = model.fit
    x, kept, index = known_rows(model, newdata, random)
    spreads = np.sqrt(fit.family.scales(fit.eta_at(x), fit.parameters))
    return by_row(model, spreads, kept, index, "dispersion")


def link_rows(model: Model, newdata: Any, random: bool = True) -> Any:
    x, kept, index = known_rows(model, newdata, random)
    fit = model.fit
    family = model.sample.family
    if family.class_kind == "unordered":
        odds = fit.eta_at(x).reshape(len(x), family.label_df) @ family.to_reported(fit.parameters).T
        return class_table(model, odds, kept, index)
    return by_row(model, model.fit.link_values(x), kept, index, "linear")


def original_rows(model: Model, newdata: Any, random: bool = True) -> pd.Series:
    model.require_numbers("which='original'", "Use which='mean' or 'class'.")
    x, kept, index = known_rows(model, newdata, random)
    return pd.Series(spread_rows(original_means(model, x), kept), index, name="original")


def term_rows(model: Model, newdata: Any, random: bool = True) -> pd.DataFrame:
    """Give each term's part of the linear predictor. A linear column's is value times slope."""
    fit = model.require_penalized("separate terms")
    if fit.family.shares_terms:
        raise UnavailableError(
            "which='terms' needs one linear predictor, and this fit has one for each class. Use "
            "which='linear', or plot()."
        )
    x, kept, index = known_rows(model, newdata, random)
    origin = np.zeros((1, x.shape[1]))
    parts = {INTERCEPT: fit.term_values(INTERCEPT, x)}
    for term in (term for term in fit.formula_terms if not term.predictor):
        is_offset = term.role == "offset"
        parts[term.name] = x[:, term.columns[0]] if is_offset else fit.term_values(term.name, x)
        if term.role == "linear":
            at_zero = fit.term_values(term.name, origin)
            parts[term.name] -= at_zero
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
    """Give the fit's height and slopes at each row: by default at the fit's own."""
    model.require_numbers("params", "Use coefficients, or slopes().")
    frame = model.frame
    fit = model.fit
    if newdata is None:
        x = model.sample.x
        kept = frame.kept
        index = frame.data.index
    else:
        x, kept, index = frame.design.transform(newdata)
    surface = fit.evaluate(x, fit.has_slopes, model.progress if newdata is None else False)
    planes = np.column_stack([p for p in (surface.values, surface.slopes) if p is not None])
    planes[is_unknown(model, x)] = np.nan
    names = ["Intercept", *frame.design.columns][: planes.shape[1]]
    shown = np.delete(np.arange(len(names)), [1 + column for column in frame.design.auxiliary])
    return pd.DataFrame(spread_rows(planes[:, shown], kept), index, [names[i] for i in shown])


def row_series(model: Model, values: Any, name: str, fill: Any = np.nan) -> Any:
    """Put values of the sample's rows on the index of the fit's table."""
    return by_row(model, values, model.frame.kept, model.frame.data.index, name, fill)


def smoother_matrix(model: Model) -> pd.DataFrame:
    fit = model.require_linear("smoother matrix")
    frame = model.frame
    labels = model.counts.labeled
    require_memory(
        labels * (2 * len(frame.kept) + labels),
        f"The smoother matrix of {len(frame.kept):,} rows by {labels:,} labels",
        "Use hat_diag, edf and get_prediction(), which do not form it.",
    )
    matrix = fit.smoother_matrix(model.sample.x)
    matrix[is_unknown(model, model.sample.x)] = np.nan
    matrix = spread_rows(matrix, frame.kept)
    return pd.DataFrame(matrix, frame.data.index, model.label_index, copy=False)


PREDICTIONS: dict[str, Callable[..., Any]] = {
    "mean": partial(averaged, fitted_rows),
    "linear": partial(averaged, link_rows),
    "terms": partial(averaged, term_rows),
    "original": partial(averaged, original_rows),
    "class": class_rows,
    "dispersion": partial(averaged, dispersion_rows),
}


# The responses that interval LWR finds most plausible for one query


def disambiguate(model: Model, newdata: Any) -> pd.DataFrame:
    fit = model.fit
    sample = model.sample
    if not isinstance(fit, IntervalLWRFit):
        raise UnavailableError(
            f"{model.call.method.name} does not widen the responses for each query, so it has "
            "none to disambiguate. Use interval_lwr, which takes plain terms and no family."
        )
    x, kept, _ = model.frame.design.transform(newdata)
    if len(kept) != 1:
        raise ValueError(
            f"`newdata` must hold one query row, such as df.iloc[[0]]; got {len(kept)} rows."
        )
    if not len(x):
        raise ValueError("The query row in `newdata` lacks a predictor.")
    columns = dict(zip(("lower", "upper", "response"), fit.disambiguate(x), strict=True))
    return sample.center + sample.spread * pd.DataFrame(columns, model.label_index)
