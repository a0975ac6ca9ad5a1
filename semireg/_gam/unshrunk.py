"""A posterior in which some contrasts are freed of the joint smooth's shrinkage.

The joint smooth's prior pulls every effect toward zero, so an interval from its posterior is too
sure of a large effect and not sure enough of a small one. A contrast is linear in the coefficients,
so its own prior can be made flat, while the prior of all else given that contrast stays. Linear
terms and the straight part of an s() have a flat prior already.
"""

from dataclasses import replace

import numpy as np

from semireg._core.estimand import Loadings
from semireg._gam.banded import band_times
from semireg._gam.layout import MatrixRows
from semireg._gam.posterior import Posterior
from semireg._gam.robust import triangle_of
from semireg._utils.memory import blocks
from semireg._utils.types import Floats

LEAST_LEARNED = 1e-13  # the share of a prior variance that the labels remove; less is rounding
# What the other contrasts leave of one is rounding if it is below this share of the largest. The
# effects on classes sum to 0, and come from numerical derivatives.
DISTINCT = 1e-4


def unshrunk(posterior: Posterior, contrasts: Loadings) -> Posterior:
    """Give the contrasts a flat prior. They may load only on terms with diagonal penalties.

    What they gain in variance replaces the errors of the smoothing, to which they no longer answer.
    """
    start = posterior.layout.random
    roots = np.sqrt(posterior.precisions[start:])
    scaled = posterior.layout.join(contrasts).dense / np.where(roots > 0, roots, 1)
    # Find combinations of the contrasts that are independent, and have the prior variance 1.
    directions, sizes, _ = np.linalg.svd(scaled.T, full_matrices=False)
    columns = directions[:, sizes > DISTINCT * sizes[0]] * roots[:, None]
    columns = np.pad(columns, [(start, 0), (0, 0)])
    solved = posterior.information.solve(columns)
    learned, axes = np.linalg.eigh(np.eye(columns.shape[1]) - columns.T @ solved)
    axes = axes / np.sqrt(np.maximum(learned, LEAST_LEARNED))
    shifts = solved @ axes
    coefficients = posterior.coefficients + shifts @ (posterior.coefficients @ columns @ axes)
    if posterior.meat:
        return _without_prior(replace(posterior, coefficients=coefficients), columns)
    shifts *= np.sqrt(posterior.scale)
    return replace(posterior, coefficients=coefficients, smoothing_shifts=shifts)


def _without_prior(posterior: Posterior, columns: Floats) -> Posterior:
    """Take the precision ``columns @ columns.T`` out of the bread and the meat of a sandwich."""
    factor = posterior.factor
    meat = posterior.meat
    assert meat
    white = columns.T @ factor.inverse_root
    identity = np.eye(white.shape[1])
    removed = white.T @ white - LEAST_LEARNED * identity
    scores = meat.root @ factor.inverse_root[posterior.layout.eliminated :]
    middle = scores.T @ scores - posterior.scale * removed
    return replace(
        posterior,
        information=replace(factor, root=triangle_of(identity - removed, factor.root)),
        meat=replace(meat, root=triangle_of(middle, factor.root)),
        smoothing_shifts=columns[:, :0],
    )


def unshrunk_df(posterior: Posterior, rows: MatrixRows, covariance: Floats) -> Floats:
    """Give Satterthwaite's df in an `unshrunk` posterior, from its random terms and its noise.

    ``covariance`` is that of the log variance of each penalty, and last of any noise.
    """
    layout = posterior.layout
    shifts = posterior.smoothing_shifts
    assert shifts is not None
    random = [part for part in layout.derivatives(posterior.penalties) if part.term.is_random]
    df = np.empty(len(rows.dense))
    for at in blocks(len(df), 4 * layout.size + len(df)):
        columns = rows.take(at).transposed_times(np.eye(len(df[at])))
        solved = posterior.information.solve(columns)
        solved += shifts @ (shifts.T @ columns) / (posterior.scale or 1)
        shares = np.zeros((columns.shape[1], len(layout.penalties)))  # of each variance
        for penalty, _, place, band in random:
            shares[:, penalty] += (solved[place] * band_times(band, solved[place])).sum(axis=0)
        shares /= np.maximum((columns * solved).sum(axis=0), 1e-300)[:, None]
        shares = np.column_stack([shares, 1 - shares @ layout.is_variance])[:, : len(covariance)]
        df[at] = 2 / np.maximum((shares @ covariance * shares).sum(axis=1), 1e-9)
    return np.fmax(df, 1)
