"""Scores for candidate settings, and weights for averaging those that score alike."""

import numpy as np
from scipy.optimize import nnls

from semireg._utils.types import Floats

MAX_LEVERAGE = 0.95  # so that no residual is discounted to nothing


def steady_score(residuals: Floats, leverage: Floats, weights: Floats, groups: int = 0) -> float:
    """Compute a leave-one-out mean square that discounts labels of high leverage.

    A residual with leverage L has about 1 / (1 - L) times the noise variance. It is discounted by
    the root of that, and the candidate pays for the discounts it takes, as in a likelihood. Rough
    candidates have the noisier scores and so win by luck more often: they pay up to two of the
    log score's standard errors, about 1 / sqrt(labels) each. Where whole ``groups`` are left out,
    their number counts instead, and a label's leverage is the sum over its group.
    """
    leverage = np.clip(leverage, 0, MAX_LEVERAGE)
    certainty = np.sqrt(1 - leverage)
    price = 2 * leverage.mean() / np.sqrt(groups or len(leverage)) - np.log(certainty).mean()
    return float(np.mean(weights * certainty * residuals**2) * np.exp(price))


def thin(residuals: Floats, weights: Floats, most: int) -> dict[int, float]:
    """Choose a few candidates, heaviest first, whose average predicts as that of all does.

    ``residuals`` has a row for each candidate. Members are added greedily while they help.
    """
    pool = np.argsort(-weights, kind="stable")[:40]
    pool = pool[weights[pool] > 0.02 * weights.max()]
    target = weights[pool] @ residuals[pool] / weights[pool].sum()
    size = np.linalg.norm(target) + 1e-300
    gaps = np.column_stack([(residuals[pool] - target) / size, np.full(len(pool), 100.0)])
    goal = np.r_[np.zeros(len(target)), 100.0]
    chosen: list[int] = []
    shares = np.ones(1)
    miss = np.inf
    while len(chosen) < min(most, len(pool)) and miss > 0.03:
        fits = {i: nnls(gaps[[*chosen, i]].T, goal) for i in range(len(pool)) if i not in chosen}
        best = min(fits, key=lambda i: round(fits[i][1], 5))
        chosen.append(best)
        shares, miss = fits[best]
    shares = np.round(shares / shares.sum(), 2)
    order = [i for i in np.argsort(-shares, kind="stable") if shares[i] >= 0.03]
    return {int(pool[chosen[i]]): float(shares[i] / shares[order].sum()) for i in order}


def generalized_cv(misfit: float, mean_leverage: float) -> float:
    return misfit / (1 - mean_leverage) ** 2 if mean_leverage < 1 - 1e-8 else np.inf
