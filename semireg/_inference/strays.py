"""Labels that are probably mistakes: a table's totals, codes for a missing value, and wild values.

A wild label drags the fit toward itself and inflates the residual variance, so its own residual
can look ordinary. The checks that need no fit therefore come first, and every scale is taken from
the other labels. A label must also be cut off from the rest by a gap, which the long tail of an
honest distribution seldom has.
"""

import re
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from semireg._families import Dispersed
from semireg._gam.fit import PenalizedFit
from semireg._model.model import Model
from semireg._utils.types import Bools, Floats, Ints

FEWEST_LABELS = 8
FALSE_ALARM = 1e-3  # the chance that any of some Gaussian labels passes the limit
LEAST_SDS = 5.0  # the limit is never lower, since real noise has longer tails
GAP = 2.0  # a stray is at least this many times as far out as any other label
MOST_VALUES, MOST_SHARE = 3, 0.1  # different values that can be stray: the larger of the two
LEAST_MISS = 0.5  # in SDs of the labels; a smaller residual does little harm
SKEWED = 0.75  # labels with more skewness are judged on a log scale too
NEARBY, AGREEMENT = 6, 0.2  # labels that may back a suspect, to within this share of its residual
FOOTER_ROWS = 4  # that a table's totals and means may take
CODE = re.compile(r"-1|-9|-?99+(\.9+)?")
NONE = np.empty(0, np.intp)


class Strays(NamedTuple):
    kind: Literal["totals", "means", "code", "value", "residual"]
    labels: Ints  # the worst first
    size: float = np.nan  # the code, or the worst one's signed distance in SDs


def find_strays(model: Model) -> list[Strays]:
    """Only the grossest kind that occurs is sure, since it spoils the fit that finds the others."""
    if model.counts.labeled < FEWEST_LABELS or model.sample.family.classes:
        return []
    found = [*_footers(model), *_codes(model)]
    known = np.concatenate([NONE, *(one.labels for one in found)])
    found += _wild_values(model, known)
    return found or _wild_residuals(model)


def raw_response(model: Model) -> Floats | None:
    """The labels as the table has them, if the left side reads one numeric column."""
    frame = model.frame
    name, *others = frame.design.response_variables
    column = frame.design.read(frame.data[[name]], [name], fill=False)[0][name]
    if others or column.variable.kind != "numeric":
        return None
    return np.asarray(column.values, float)[frame.kept][model.sample.labeled]


def _footers(model: Model) -> list[Strays]:
    """The last rows of the table, where they hold the sums or the means of the rows above."""
    frame, design = model.frame, model.frame.design
    names = [*design.response_variables, *design.variables]
    columns = design.read(frame.data, names, fill=False)[0].values()
    numbers = [one.values for one in columns if one.variable.kind == "numeric"]
    if not numbers or len(frame.data) < FEWEST_LABELS + FOOTER_ROWS:
        return []
    table = np.ma.masked_invalid(np.column_stack(numbers).astype(float))
    rows = np.flatnonzero(frame.kept)[model.sample.labeled]
    found: dict[Literal["totals", "means"], set[int]] = {"totals": set(), "means": set()}
    for start in range(len(table) - FOOTER_ROWS, len(table)):
        body, footer = table[:start], np.flatnonzero(rows >= start)
        total, mean, sd = body.sum(axis=0), body.mean(axis=0), body.std(axis=0)
        last, varies = table[rows[footer]], sd > 0
        is_total = np.abs(last - total) < 1e-3 * np.abs(total)
        is_total &= np.abs(last) > 3 * np.abs(body).max(axis=0)
        is_mean = np.abs(last - mean) <= np.minimum(_rounding(last.filled(0)), 0.05 * sd)
        found["totals"].update(footer[is_total.filled(False).any(axis=1)])
        matches = (is_mean & varies).filled(False).sum(axis=1)
        found["means"].update(footer[matches >= max(2, 0.75 * varies.filled(False).sum())])
    return [Strays(kind, np.array(sorted(own))) for kind, own in found.items() if own]


def _rounding(values: Floats) -> Floats:
    """Half a unit of each value's last decimal, and no less than that of the sixth."""
    units = [10.0**-places for places in range(6)]
    ends = [np.abs(values / unit - np.round(values / unit)) < 1e-6 for unit in units]
    return np.select(ends, units, 1e-6) / 2


def _codes(model: Model) -> list[Strays]:
    """An extreme label such as -999 or 99, which has the wrong sign or is far from the others."""
    found: list[Strays] = []
    if (y := raw_response(model)) is None:
        return found
    for value in {y.min(), y.max()}:
        rest = y[y != value]
        if not CODE.fullmatch(f"{value:.12g}") or len(np.unique(rest)) <= MOST_VALUES:
            continue
        gap, is_repeated = np.abs(rest - value).min(), len(rest) < len(y) - 1
        has_odd_sign = value < 0 <= rest.min() and gap > np.diff(np.unique(rest)).min() * 1.5
        if has_odd_sign or gap > np.ptp(rest) * (0.25 if is_repeated else 0.5):
            found.append(Strays("code", np.flatnonzero(y == value), float(value)))
    return found


def _apart(distances: Floats, y: Floats) -> tuple[Ints, float]:
    """The most labels that a gap cuts off from the rest, and the farthest one's distance in SDs."""
    order, count = np.argsort(-np.abs(distances), kind="stable"), len(y)
    sizes = np.abs(distances[order]) / (np.abs(distances).max() or 1.0)
    cuts = np.arange(1, (count + 1) // 2)
    sds = np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1][cuts] / (count - cuts))
    is_new = np.bincount(np.unique(y[order], return_index=True)[1], minlength=count)
    is_cut = np.cumsum(is_new)[cuts - 1] <= max(MOST_VALUES, MOST_SHARE * count)
    is_cut &= (sizes[cuts - 1] > GAP * sizes[cuts]) & (sds > 0)
    cuts, sds = cuts[is_cut], sds[is_cut]
    if not (is_far := sizes[cuts - 1] > _limit(count, count - cuts) * sds).any():
        return NONE, np.nan
    return order[: cuts[is_far][-1]], float(np.sign(distances[order[0]]) / sds[is_far][-1])


def _limit(count: int, others: Ints | int) -> Floats:
    return np.maximum(stats.t.isf(FALSE_ALARM / (2 * count), others - 1), LEAST_SDS)


def _unexplained_by_skew(y: Floats, expected: Floats, suspects: Ints) -> Ints:
    """Where the other labels are positive and skewed, the suspects that a log leaves apart too."""
    rest = np.delete(y, suspects)
    if rest.min() < 0 or not stats.skew(rest / rest.max()) > SKEWED:
        return suspects
    shift = np.median(rest[rest > 0])
    logs = np.log(np.maximum(y, 0) + shift) - np.log(np.maximum(expected, 0) + shift)
    return suspects[(y[suspects] < 0) | np.isin(suspects, _apart(logs, y)[0])]


def _wild_values(model: Model, known: Ints) -> list[Strays]:
    """Labels far from all the others, whatever their predictors."""
    sample, terms = model.sample, model.sample.predictors.terms
    labels = np.delete(np.arange(len(sample.y)), known)
    has_offset = any(term.role == "offset" for term in terms)
    if sample.family.is_binary or has_offset or len(labels) < FEWEST_LABELS:
        return []
    y = sample.y[labels]
    middle = np.full(len(y), np.median(y))
    suspects, size = _apart((y - middle) * np.sqrt(sample.weights[labels]), y)
    if not len(suspects) or len(np.unique(np.delete(y, suspects))) <= MOST_VALUES:
        return []
    suspects = _unexplained_by_skew(y, middle, suspects)
    if len(np.unique(y[suspects])) > 1 and model.fit.has_leverage:
        # Several that predict each other are a peak or a level of a factor.
        shares = model.loo_residuals[labels[suspects]] / (y - middle)[suspects]
        suspects = suspects if np.median(shares) > 0.5 else NONE
    return [Strays("value", labels[suspects], size)] if len(suspects) else []


def _standardized_residuals(model: Model) -> tuple[Floats, Floats, Floats]:
    """Residuals that are equally variable; what one unit of fit does to each; the held-out fit."""
    fit, sample = model.fit, model.sample
    if not fit.has_leverage:
        factors = np.sqrt(sample.weights)
        return model.residuals * factors, factors, fit.at_labels
    left = np.clip(1 - fit.leverage, 0, 1)
    if left.max() < 1e-6:  # an interpolating fit has only held-out residuals
        return (
            model.loo_residuals * np.sqrt(sample.weights),
            0 * left,
            sample.y - model.loo_residuals,
        )
    inverse = np.where(left > 1e-6, 1 / np.maximum(left, 1e-6), 0)
    residuals, factors = model.residuals, np.sqrt(sample.weights * inverse)
    expected = fit.at_labels - residuals * np.maximum(inverse - 1, 0)
    if isinstance(fit, PenalizedFit) and (
        fit.family.is_bounded or isinstance(fit.family, Dispersed)
    ):
        deviances = fit.family.deviances(sample.labels(), fit.eta, fit.parameters)
        return np.sign(residuals) * np.sqrt(deviances * inverse), factors, fit.at_labels
    return residuals * factors, factors, expected


def _wild_residuals(model: Model) -> list[Strays]:
    """Labels far from what the others predict for them."""
    fit, sample, y = model.fit, model.sample, model.sample.y
    if sample.family.is_binary and sample.trials is None:
        return []
    residuals, factors, expected = _standardized_residuals(model)
    worst = int(np.argmax(np.abs(residuals)))
    others = np.sqrt(np.mean((np.delete(residuals, worst) / sample.spread) ** 2)) * sample.spread
    if fit.linear and abs(residuals[worst]) > LEAST_SDS * others:
        # Take the worst label's pull out of the others' residuals, where it would fill the gap.
        pull = fit.bind((np.arange(len(y)) == worst)[:, None] * 1.0)(sample.x[sample.labeled])[:, 0]
        pull[worst] = 0
        residuals = residuals + factors * pull * (y - expected)[worst]
    suspects, size = _apart(residuals, y)
    if not len(suspects) or len(np.unique(rest := np.delete(y, suspects))) <= MOST_VALUES:
        return []
    suspects = _unexplained_by_skew(y, expected, suspects)
    misses = np.abs(y - expected)
    suspects = suspects[misses[suspects] > LEAST_MISS * rest.std()]
    suspects = suspects[~_has_company(model, suspects, misses[suspects])]
    return [Strays("residual", suspects, size)] if len(suspects) else []


def _has_company(model: Model, suspects: Ints, misses: Floats) -> Bools:
    """Whether two nearby labels agree with each, as at a jump that the fit has smoothed over."""
    sample = model.sample
    points = model.fit.coordinates(sample.x[sample.labeled])
    nearest = KDTree(points).query(points[suspects], NEARBY + 1)[1]
    agrees = np.abs(sample.y[nearest] - sample.y[suspects, None]) < AGREEMENT * misses[:, None]
    return np.asarray((agrees & (nearest != suspects[:, None])).sum(axis=1) >= 2)
