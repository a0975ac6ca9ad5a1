"""A posterior in which some contrasts are freed of the joint smooth's shrinkage.

The joint smooth's prior pulls every effect toward zero, so an interval from its posterior is too
sure of a large effect and not sure enough of a small one. A contrast is linear in the coefficients,
so its own prior can be made flat, while the prior of all else given that contrast stays. Linear
terms and the straight part of an s() have a flat prior already.
"""

from dataclasses import replace

import numpy as np

from semireg._gam.banded import band_times
from semireg._gam.errors import Loadings
from semireg._gam.layout import MatrixRows
from semireg._gam.posterior import Posterior
from semireg._utils.memory import blocks
from semireg._utils.types import Floats

LEAST_LEARNED = 1e-13  # the share of a prior variance that the labels remove; less is rounding
DISTINCT = 1e-7  # of the largest contrast; what others leave of one below this is rounding


def unshrunk(one: Posterior, contrasts: Loadings) -> Posterior:
    """With a flat prior on the contrasts, which load only on terms with diagonal penalties.

    What they gain in variance replaces the errors of the smoothing, to which they no longer answer.
    """
    rows, start = one.layout.join(contrasts).dense, one.layout.random
    root = np.sqrt(one.precisions[start:])
    # Combinations of the contrasts that have the prior variance 1, and are independent.
    _, sizes, directions = np.linalg.svd(rows / np.where(root > 0, root, 1), full_matrices=False)
    rows = directions[sizes > DISTINCT * sizes[0]] * root
    white = rows @ one.factor.inverse_root[start:]
    learned, axes = np.linalg.eigh(np.eye(len(white)) - white @ white.T)
    axes = axes / np.sqrt(np.maximum(learned, LEAST_LEARNED))
    shifts = one.factor.inverse_root @ (white.T @ axes)
    coefficients = one.coefficients + shifts @ (axes.T @ (rows @ one.coefficients[start:]))
    return replace(one, coefficients=coefficients, smoothing_shifts=np.sqrt(one.scale) * shifts)


def unshrunk_df(one: Posterior, rows: MatrixRows, covariance: Floats) -> Floats:
    """Satterthwaite's df in an `unshrunk` posterior, as the random terms and the noise give them.

    ``covariance`` is that of the log variance of each penalty, and last of any noise.
    """
    layout, shifts, found = one.layout, one.smoothing_shifts, np.empty(len(rows.dense))
    slopes = [slope for slope in layout.derivatives(one.penalties) if slope.term.is_random]
    is_variance = [penalty.kind != "correlation" for penalty in layout.penalties]
    assert shifts is not None
    for at in blocks(len(found), 4 * layout.size + len(found)):
        own = rows.take(at).transposed_times(np.eye(len(found[at])))
        solved = one.factor.solve(own) + shifts @ (shifts.T @ own) / (one.scale or 1)
        shares = np.zeros((own.shape[1], len(is_variance)))
        for slope in slopes:
            part = solved[slope.place]
            shares[:, slope.penalty] += (part * band_times(slope.band, part)).sum(axis=0)
        shares /= np.maximum((own * solved).sum(axis=0), 1e-300)[:, None]
        shares = np.column_stack([shares, 1 - shares @ is_variance])[:, : len(covariance)]
        found[at] = 2 / np.maximum((shares @ covariance * shares).sum(axis=1), 1e-9)
    return np.fmax(found, 1)
