"""Whether a fit that is saved without its data would give the data away all the same.

A file holds the coefficients and their covariance. Those give the sum of the labels against each
column of the model. Somebody who also knows the labeled rows' predictors can then work out the
part of the labels that lies in the span of the columns, which is the fit with no penalty. With
about as many columns as labels, that is all of them.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.spatial import KDTree

from semireg._core.fit import Fit
from semireg._core.row_summaries import row_summary
from semireg._gam.fit import PenalizedFit
from semireg._gam.term import BasisTerm, Term
from semireg._utils.records import TAGS, parts_of
from semireg._utils.types import Floats

LEAST_MISS = 0.5  # by which the labels must be missed, as a share of the held-out error
LABELS_PER_COLUMN = 2.5  # for 0/1 labels and classes, whose few values make fewer sums enough
FEWEST_ALIKE = 4  # rows that must share a point before it stands for none of them
SAME_POINT = 1e-9  # in a term's coordinates, whose SD is about 1
MOST_SOLVED = 2**23  # floats; for a larger model matrix the miss is taken at its expectation


@row_summary("disclosure")
def disclosure(fit: PenalizedFit) -> str:
    """Say what a file without the data would give away, with the remedy; empty if nothing."""
    terms = list(dict.fromkeys(term.source for member in fit.members for term in member.terms))
    x = fit.sample.x[fit.sample.labeled]
    for term in terms:
        if isinstance(term, BasisTerm) and _holds_a_row(term, fit.sample.x):
            return (
                f"the basis of {term.label} is centred at rows of the table. A model of s(x), te() "
                "and linear() terms holds no row"
            )
    columns = sum(term.size for term in terms)
    is_class = fit.family.classes or np.isin(fit.sample.y, (0, 1)).all()
    too_many = is_class and LABELS_PER_COLUMN * columns > len(x)
    held_out_error = _size(_misses(fit, fit.family.predicted(fit.held_out_eta())))
    if too_many or _unpenalized_miss(fit, terms, x) < LEAST_MISS * held_out_error:
        return (
            f"its {columns:,} coefficients would give its {len(x):,} labels away, or nearly. Use "
            "fewer terms or a smaller k= in s(), and no random term or ar1() that follows the "
            "labels closely"
        )
    if _isolates_a_label(terms, x):
        return (
            "a level or group has only one label, which its effect would give away. Merge such "
            "levels, or leave their rows out"
        )
    return ""


def _holds_a_row(term: BasisTerm, x: Floats) -> bool:
    """Say whether the basis keeps a point, such as a kernel's centre, that is one row's."""
    width = term.coordinates.matrix.shape[1]
    points = [array for array in _arrays(term.basis) if array.ndim == 2 and array.shape[1] == width]
    if not points:
        return False
    rows = KDTree(term.coordinates.apply(x))
    alike = rows.query_ball_point(np.vstack(points), SAME_POINT, return_length=True)
    return bool(((alike > 0) & (alike < FEWEST_ALIKE)).any())


def _arrays(value: Any) -> Iterator[Floats]:
    """Yield every array of floats that would be saved with a record."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isfinite(value).all():
        yield value
    elif type(value) in TAGS:
        for part in parts_of(value).values():
            yield from _arrays(part)


def _unpenalized_miss(fit: Fit, terms: Sequence[Term], x: Floats) -> float:
    """Return the error of the best guess at the labels: the residuals, less their projection."""
    residuals = _misses(fit, fit.at_labels)
    columns = sum(term.size for term in terms)
    if len(x) * columns > MOST_SOLVED:
        return _size(residuals) * max(1 - columns / len(x), 0) ** 0.5
    span = _span(terms, x, fit.sample.weights)
    return _size(residuals - span @ (span.T @ residuals))


def _isolates_a_label(terms: Sequence[Term], x: Floats) -> bool:
    """Say whether some level of a factor, or of a random term, has a single label."""
    for term in terms:
        if term.is_random and ((term.columns(x) != 0).sum(axis=0) == 1).any():
            return True
    linear = _span([term for term in terms if not term.penalties], x, np.ones(len(x)))
    return bool((np.sum(linear**2, axis=1) > 1 - 1e-9).any())


def _span(terms: Sequence[Term], x: Floats, weights: Floats) -> Floats:
    """Return an orthonormal basis of the terms' columns, each row times its weight."""
    blocks = [term.columns(x) for term in terms]
    dense = [block.toarray() if sparse.issparse(block) else block for block in blocks]
    columns = weights[:, None] * np.hstack([np.ones((len(x), 1)), *dense])
    return linalg.orth(columns / (np.linalg.norm(columns, axis=0) + 1e-300))


def _misses(fit: Fit, predicted: Floats) -> Floats:
    """Return each label less its prediction. An interval is its middle, and a class indicators."""
    y = fit.sample.y
    if fit.family.classes:
        y = np.eye(len(fit.family.classes))[y.astype(np.intp)]
    return y - predicted


def _size(residuals: Floats) -> float:
    return float(np.sqrt(np.mean(residuals**2)))
