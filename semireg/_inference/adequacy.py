"""Signs that the family or the flexibility of a fit does not suit its labels."""

from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from semireg._gam.bases.functions import Curves, KernelBasis, Surfaces
from semireg._gam.fit import PenalizedFit
from semireg._gam.term import BasisTerm
from semireg._inference.strays import raw_response
from semireg._model.model import Model
from semireg._utils.types import Floats

CHECKED_ROWS = 5000
MARGIN = 0.1  # in SDs of the labels; a fit that passes a limit by less needs no other family
SMALL_COUNT = 10  # counts that never fall to this are near enough to Gaussian
MANY_ZEROS, COUNT_SKEW = 0.1, 0.4  # Poisson counts with a mean below 6 have at least this skewness
COUNT_VARIANCE = 0.5, 3.0  # the residual variance of counts, over their mean
OVERDISPERSED, DISPERSION_LEVEL = 1.25, 1e-3  # standard errors are then over a tenth too small
FULL_BASIS = 0.9  # the share of its functions past which a smooth may want more
ALIKE, ALIKE_SES = 0.5, 5.0  # a correlation of neighbouring residuals that is large and sure
INTERPOLATING = 0.9  # effective df for each label
PERFECT = 1e-6  # the largest residual, in SDs of the labels


class OutOfRange(NamedTuple):
    below: int  # fitted values under 0
    above: int  # fitted values over ``top``
    top: float  # 1 or 100 if the labels may be shares, and otherwise infinite
    checked: int  # rows


class FullSmooth(NamedTuple):
    name: str
    edf: float
    size: int
    is_curve: bool  # of one column, whose basis has a fixed size


def _is_unbounded(model: Model) -> bool:
    return model.sample.is_exact and not model.sample.family.is_bounded


def _is_untransformed(model: Model) -> bool:
    return np.array_equal(raw_response(model), model.sample.y)  # type: ignore[arg-type]


def response_kind(model: Model) -> Literal["binary", "count"] | None:
    """What the labels look like, if the family takes no account of it.

    Whole numbers are taken for counts if they crowd toward 0, and either reach it or have about
    Poisson's noise. Ratings and rounded measurements do not.
    """
    y = model.sample.y
    if not _is_unbounded(model) or y.min() < 0 or (y % 1).any() or not np.ptp(y):
        return None
    if y.max() == 1:
        return "binary"
    if np.mean(y == 0) < MANY_ZEROS and np.mean((y - y.mean()) ** 3) < COUNT_SKEW * y.std() ** 3:
        return None
    residuals = model.loo_residuals if model.fit.has_leverage else model.residuals
    ratio = np.mean(residuals**2) / y.mean()
    is_poisson = y.min() <= SMALL_COUNT and COUNT_VARIANCE[0] < ratio < COUNT_VARIANCE[1]
    return "count" if (y.min() == 0 or is_poisson) and _is_untransformed(model) else None


def checked_values(model: Model) -> Floats:
    """The fit at every row, or at a spread of the rows of a large table."""
    sample = model.sample
    if len(sample.x) > CHECKED_ROWS:
        return model.fit.predict(sample.x[sample.some_rows(CHECKED_ROWS)])
    return model.at_rows.values


def out_of_range(model: Model) -> OutOfRange | None:
    """Fitted values that are negative, or above 1 or 100, where no label is."""
    sample, y = model.sample, model.sample.y
    if not _is_unbounded(model) or y.min() < 0 or not np.ptp(y):
        return None
    if not (_is_untransformed(model) or np.isin(y, (0, 1)).all()):
        return None
    fitted = checked_values(model)
    top = next((top for top in (1.0, 100.0) if top / 2 < y.max() <= top), np.inf)
    if max(-fitted.min(), fitted.max() - top) < MARGIN * sample.spread:
        return None
    return OutOfRange(int(np.sum(fitted < 0)), int(np.sum(fitted > top)), top, len(fitted))


def overdispersion(model: Model) -> float | None:
    """Pearson's dispersion, where the family fixes it at 1 and the labels refute that."""
    fit, labels = model.fit, model.sample.labels()
    if not isinstance(fit, PenalizedFit) or fit.family.has_dispersion:
        return None
    if (fit.family.is_binary and labels.trials.max() == 1) or fit.residual_df < 1:
        return None
    residuals, weights = fit.family.working(labels, fit.eta, fit.parameters)
    pearson, df = float(weights @ residuals**2), fit.residual_df
    is_clear = pearson > max(OVERDISPERSED * df, stats.chi2.isf(DISPERSION_LEVEL, df))
    return pearson / df if is_clear else None


def full_smooths(model: Model) -> list[FullSmooth]:
    """Smooths that use nearly all their basis functions, though the labels could show more."""
    if not isinstance(fit := model.fit, PenalizedFit) or overdispersion(model):
        return []  # an overdispersed fit fills its basis with noise
    found: dict[str, FullSmooth] = {}
    for term, place in fit.leader.layout.places.items():
        if not isinstance(term, BasisTerm) or not isinstance(
            term.basis, KernelBasis | Curves | Surfaces
        ):
            continue
        is_curve, edf = isinstance(term.basis, Curves), fit.leader.coefficient_edf[place].sum()
        if edf <= FULL_BASIS * term.size or (is_curve and fit.assembly.joint):
            continue  # the joint smooth's surface takes up what its curves cannot
        if len(np.unique(term.chart.apply(fit.assembly.x), axis=0)) > 1.5 * (term.size + 2):
            found[term.label] = FullSmooth(term.label, float(edf), term.size, is_curve)
    return list(found.values())


def stiff_curves(model: Model) -> list[str]:
    """The s() terms of one column along which neighbouring residuals are alike.

    Detail far beyond a basis is taken for noise, so that the smooth's edf is low and not high.
    """
    if not isinstance(fit := model.fit, PenalizedFit):
        return []
    residuals, weights = fit.leader.working.first
    ranks, found = stats.rankdata(residuals * np.sqrt(weights)), []
    for term in fit.assembly.formula:
        if term.role != "smooth" or len(term.columns) > 1:
            continue
        places = fit.assembly.x[:, [c for c in (term.group, *term.columns) if c is not None]]
        ordered = ranks[np.unique(places, axis=0, return_index=True)[1]] - ranks.mean()
        least = max(ALIKE, ALIKE_SES / np.sqrt(len(ordered)))
        if ordered[1:] @ ordered[:-1] > least * (ordered @ ordered):
            found.append(term.name)
    return found


def interpolates(model: Model) -> bool:
    """Whether the fit spends nearly a degree of freedom on each label."""
    fit = model.fit
    return fit.has_leverage and bool(
        fit.leverage.mean() > INTERPOLATING * model.sample.family.freedom
    )


def is_perfect(model: Model) -> bool:
    """Whether labels that vary are predicted exactly, even when they are left out."""
    sample = model.sample
    if not (model.fit.linear and sample.response.any()):
        return False
    return bool(np.abs(model.loo_residuals).max() < PERFECT * sample.spread)
