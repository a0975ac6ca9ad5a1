"""The mean of y, from a fit to a transform of y, by Duan's (1983) smearing estimate.

Each held-out residual is added to the fit, the sums are transformed back, and those are averaged.
It assumes that the errors of the transformed response have one distribution everywhere.
"""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np
from scipy import stats
from scipy.interpolate import PchipInterpolator

from semireg._core.digests import digest
from semireg._core.splitters import RandomFolds
from semireg._gam.fit import PenalizedFit
from semireg._inference.observations import held_out_cases
from semireg._model.model import Model
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.memory import blocks
from semireg._utils.types import Floats

Curve = Callable[[Floats], Floats]
Smear = tuple[Floats, Floats, float, float]  # errors, their shares, and the fit's likely range
MOST_ERRORS = 500  # more are sorted into this many runs, each of which counts at its mean
KNOTS = 2049
_curves: "WeakKeyDictionary[Model, dict[bool, Curve]]" = WeakKeyDictionary()


def original_means(model: Model, x: Floats) -> Floats:
    design, fit = model.frame.design, model.fit
    fitted = fit.predict(x)
    if design.parsed.is_counts or model.sample.family.is_binary or design.is_bare:
        return fitted
    if (invert := design.invert_response) is None:
        raise UnavailableError(
            f"which='original' cannot undo {design.response}: it must be a function of one numeric "
            "column that only rises or only falls. Use which='mean', or fit the column itself."
        )
    is_known = fit.in_labeled_group(x)
    means, curves = np.empty(len(x)), _curves.setdefault(model, {})
    for known, rows in ((True, is_known), (False, ~is_known)):
        if rows.any():
            if known not in curves:
                curves[known] = _smeared(invert, *_smear(model, known))
            means[rows] = curves[known](fitted[rows])
    if not np.isfinite(means).all():
        warn(
            f"Some errors carry the fit past the values that {design.response} can take, so the "
            "mean is not finite there. Use another transform, or family='gamma'."
        )
    return means


def _smear(model: Model, in_known_group: bool) -> Smear:
    if isinstance(fit := model.fit, PenalizedFit):
        return _held_out_smear(fit, not in_known_group)
    model.require_exact("In a local fit, which='original'")
    if fit.has_leverage:
        return _runs(model.sample.y, model.loo_residuals)
    refits = model.held_out(RandomFolds(10), retune=False)
    return _runs(model.sample.y, model.sample.residuals(refits.predicted))


@digest("smear", held_out_cases)
def _held_out_smear(fit: PenalizedFit, by_group: bool) -> Smear:
    sample, (link, variances) = fit.sample, fit.held_out_posterior(by_group)
    if sample.is_exact:
        return _runs(sample.y, sample.residuals(fit.family.mean(link)))
    noise = np.mean(fit.scale / sample.labels().weights)  # censoring hides the residuals
    scores = stats.norm.ppf((np.arange(100 * MOST_ERRORS) + 0.5) / (100 * MOST_ERRORS))
    return _runs(sample.y, np.sqrt(noise + np.median(variances)) * scores)


def _runs(y: Floats, errors: Floats) -> Smear:
    runs = np.array_split(np.sort(errors), min(len(errors), MOST_ERRORS))
    nodes, masses = np.array([(run.mean(), len(run) / len(errors)) for run in runs]).T.copy()
    return nodes, masses, y.min() - np.ptp(y) / 4, y.max() + np.ptp(y) / 4


def _smeared(invert: Curve, nodes: Floats, masses: Floats, low: float, high: float) -> Curve:
    back = _tabulated(invert, low + nodes[0], high + nodes[-1])

    def mean(fitted: Floats) -> Floats:
        parts = blocks(len(fitted), 20 * len(nodes))
        with np.errstate(invalid="ignore"):
            return np.concatenate([back(fitted[part, None] + nodes) @ masses for part in parts])

    return _tabulated(mean, low, high)


def _tabulated(curve: Curve, low: float, high: float) -> Curve:
    """A slow monotone function, interpolated wherever a table between these ends is accurate."""
    knots = np.unique(np.linspace(low, high, KNOTS))
    values = curve(knots)
    if (finite := np.abs(values) < 1e150)[::2].sum() < 4:
        return curve
    fine, coarse = (
        PchipInterpolator(knots[::by][finite[::by]], values[::by][finite[::by]], extrapolate=False)
        for by in (1, 2)
    )
    with np.errstate(invalid="ignore"):
        is_poor = ~(np.abs(coarse(knots) - values) <= 1e-5 * np.abs(values))

    def quick(z: Floats) -> Floats:
        found = fine(z)
        if (slow := np.isnan(found) | (np.interp(z, knots, is_poor) > 0)).any():
            found[slow] = curve(z[slow])
        return found

    return quick
