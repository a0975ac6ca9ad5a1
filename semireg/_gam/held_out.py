"""The fit at each label, had that label or its whole group been unknown.

It is exact for a Gaussian response, and otherwise one Newton step from the whole fit. With K the
group's block of the hat matrix, its held-out residuals are (I - K)^-1 times its residuals.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from semireg._gam.banded import BandFactor, quadratic_forms, sparse_band
from semireg._gam.matrix import BLOCK_FLOATS, ModelMatrix, weight_roots
from semireg._gam.posterior import Posterior
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Floats, Ints

LEAST_LEFT = 1e-14  # of 1 - leverage


class HeldOut(NamedTuple):
    eta: Floats
    variances: Floats  # of the posterior, for the first linear predictor


def held_out(
    one: Posterior, matrix: ModelMatrix, leverages: Floats, groups: Ints | None
) -> HeldOut:
    residuals, weights = one.working
    if groups is None and weights.ndim == 1:
        odds = leverages / np.maximum(1 - leverages, LEAST_LEFT)
        return HeldOut(one.eta - residuals * odds, one.scale * odds / weights)
    count, roots = len(residuals), weight_roots(weights)
    misses = np.einsum("ikl,il->ik", roots, residuals.reshape(count, -1))
    moves, odds = np.empty(misses.shape), np.empty(misses.shape)
    for labels in _batches(one, np.arange(count) if groups is None else groups):
        heartbeat()
        flat, each = labels.ravel(), roots.shape[1]
        order = np.arange(each * len(flat)).reshape(each, -1).T.ravel()  # label by label
        rows = matrix.weighted(matrix.at(flat), roots[flat]).take(order)
        white = one.factor.whiten(rows)
        both, own_odds = np.column_stack([white, misses[flat].ravel()]), np.zeros(1)
        if rows.random is not None:
            both, own_odds = _without_own(one, rows.random, len(labels), both)
        white, both = (
            own.reshape(len(labels), len(own) // len(labels), own.shape[1]) for own in (white, both)
        )
        inflated, across = both[:, :, :-1], white.transpose(0, 2, 1)
        identity = (1 + LEAST_LEFT) * np.eye(min(white.shape[1:]))
        if white.shape[1] <= white.shape[2]:
            gains = np.linalg.solve(identity - inflated @ across, inflated)
        else:
            gains = inflated @ np.linalg.inv(identity - across @ inflated)
        held = both[:, :, -1:] + gains @ (across @ both[:, :, -1:])
        moves[flat] = held.reshape(-1, each) - misses[flat]
        odds[flat] = ((gains * inflated).sum(axis=2).ravel() + own_odds).reshape(-1, each)
    moves = moves / roots[:, 0] if weights.ndim == 1 else np.linalg.solve(roots, moves[:, :, None])
    variances = one.scale * np.abs(odds[:, 0]) / roots[:, 0, 0] ** 2
    return HeldOut(one.eta - moves.reshape(one.eta.shape), variances)


def _batches(one: Posterior, groups: Ints) -> Iterator[Ints]:
    """The labels, as groups by members, for some groups of one size at a time."""
    sizes, own = np.bincount(groups), one.factor.own
    order = np.lexsort((groups, sizes[groups]))
    for labels in np.split(order, np.flatnonzero(np.diff(sizes[groups[order]])) + 1):
        members = labels.reshape(-1, size := sizes[groups[labels[0]]])
        rows = size * one.layout.predictors + min(own.size, size * own.longest_block)
        for part in blocks(len(members), rows * (len(one.factor.root) + 1), BLOCK_FLOATS):
            yield members[part]


def _without_own(
    one: Posterior, rows: sparse.csr_array, groups: int, right: Floats
) -> tuple[Floats, Floats]:
    """(I - Z A^-1 Z')^-1 times ``right`` within each group, and that inverse's diagonal less 1.

    It is I + Z (A - Z'Z)^-1 Z'. Each group gets its own copy of the blocks of A that it touches.
    """
    own, entries = one.factor.own, rows[:, : one.factor.own.size].tocoo()
    if not entries.nnz:
        return right, np.zeros(len(right))
    block = np.searchsorted(own.starts, entries.col, "right") - 1
    group = entries.row.astype(np.int64) // (len(right) // groups)
    pairs, copy = np.unique(group * own.size + block, return_inverse=True)
    starts, ends = own.starts[pairs % own.size], own.starts[pairs % own.size + 1]
    shifts = np.cumsum(ends - starts) - ends  # from a place in A to its place in the copy
    sources = np.arange((ends - starts).sum()) - np.repeat(shifts, ends - starts)
    places = entries.row, entries.col + shifts[copy]
    z = sparse.csr_array((entries.data, places), (len(right), len(sources)))
    band = own.band[:, sources] - sparse_band(z.T @ z, len(own.band))
    band[0] = np.maximum(band[0], one.precisions[sources])  # against rounding
    left = BandFactor(band)
    return right + z @ left.solve(z.T @ right), quadratic_forms(z, left.inverse, left.solve)
