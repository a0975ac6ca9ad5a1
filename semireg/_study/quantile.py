"""Quantiles of the response over all rows, by inverting the estimated share at each value."""

import numpy as np
import pandas as pd
from scipy import stats

from semireg._study.chances import Chances
from semireg._study.mean import require_sides_known, share_between, sides_of
from semireg._study.sampling import Domain
from semireg._study.study import Rest, Study
from semireg._utils.memory import blocks
from semireg._utils.types import Floats

COLUMNS = ["estimate", "std_error", "conf_low", "conf_high", "labels_only"]
KNOTS = 200  # at which the fit's smooth part of the distribution is computed, of each of two kinds
TAIL = 8.0  # how far the knots pass the fitted values, in units of the noise


def _steps(y: Floats, weights: Floats, at: Floats) -> Floats:
    order = np.argsort(y)
    return np.r_[0, np.cumsum(weights[order])][np.searchsorted(y[order], at, "right")]


def _distribution(study: Study, chances: Chances, domain: Domain, rest: Rest) -> Floats:
    """Values in order, and the share of rows at most at each: with the fit, and without it."""
    y, sample = sides_of(study.sample)[domain.labels], study.sample
    means = np.r_[rest.fitted, study.held_out[domain.labels]]
    weights, seen = np.r_[rest.counts, -domain.others], np.r_[y, rest.fitted]
    ends = seen.min() - TAIL * chances.scale, seen.max() + TAIL * chances.scale
    knots = np.r_[np.linspace(*ends, KNOTS), np.quantile(seen, np.linspace(0, 1, KNOTS))]
    knots = np.unique(np.clip(knots.round() if chances.is_whole else knots, *sample.family.limits))
    parts = blocks(len(means), 4 * len(knots))
    smooth = sum(weights[part] @ chances.at_most(means[part], knots) for part in parts)
    values = np.union1d(knots, y)
    plain = _steps(y, 1 + domain.others, values)
    # The correction can make the shares fall here and there. Sorting them is no less accurate.
    assisted = np.sort(plain + np.interp(values, knots, smooth))
    return np.array([values, assisted / domain.rows, plain / domain.rows])


def _first(values: Floats, shares: Floats, level: float) -> float:
    """The least value at which the share reaches ``level``."""
    if not 0 < level < 1:
        return float(np.copysign(np.inf, level - 0.5)) if np.isfinite(level) else np.nan
    return float(values[np.searchsorted(shares[:-1], level - 1e-9)])


def _quantiles(
    study: Study, chances: Chances, domain: Domain, rest: Rest, levels: Floats, alpha: float
) -> list[list[float]]:
    """Woodruff's interval: the values whose shares are within the margin of the quantile's own."""
    if domain.rest and not domain.drawn:
        return [[np.nan] * len(COLUMNS) for _ in levels]
    (values, shares, plain), lines = _distribution(study, chances, domain, rest), []
    reach = stats.t.isf(alpha / 2, max((domain.drawn or len(domain.labels)) - 1, 1))
    for level in levels:
        estimate = _first(values, shares, level)
        # The lower end rests on the share below the estimate, which ties can make far smaller.
        ranges = (np.array([-np.inf, top]) for top in (np.nextafter(estimate, -np.inf), estimate))
        found = (share_between(study, chances, domain, rest, one, alpha)[1] for one in ranges)
        margins = reach * np.array([share.std_error for share in found]) * [-1, 1]
        ends = [_first(values, shares, level + margin) for margin in margins]
        low, high = np.clip(ends, *study.sample.family.limits)
        require_sides_known(
            study,
            np.fmin(low, estimate),
            np.fmax(high, estimate),
            f"The interval of the {level:g} quantile",
        )
        lines.append(
            [estimate, (high - low) / (2 * reach), low, high, _first(values, plain, level)]
        )
    return lines


def estimate_quantile(study: Study, levels: Floats, alpha: float, by: str | None) -> pd.DataFrame:
    (names, parts), chances = study.levels(by), Chances(study)
    lines = [line for part in parts for line in _quantiles(study, chances, *part, levels, alpha)]
    index = pd.MultiIndex.from_product([names, levels], names=[by, "quantile"])
    return study.annotated(pd.DataFrame(lines, index if by else index.droplevel(0), COLUMNS))
