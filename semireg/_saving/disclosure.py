"""Whether a fit that is saved without its data would give the data away all the same.

A file holds the coefficients and their covariance. Those give the sum of the labels against each
column of the model. Somebody who also knows the labeled rows' predictors can then work out the
part of the labels that lies in the span of the columns, which is the fit with no penalty. With
about as many columns as labels, that is all of them. A sandwich adds sums for pairs of columns.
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
from semireg._inference.smearing import Smear
from semireg._utils.records import TAGS, parts_of
from semireg._utils.types import Floats

LEAST_MISS = 0.5  # by which the labels must be missed, as a share of the held-out error
LABELS_PER_COLUMN = 2.5  # for 0/1 labels and classes, whose few values make fewer sums enough
FEWEST_ALIKE = 4  # rows that must share a point before it stands for none of them
SAME_POINT = 1e-9  # in a term's coordinates, whose SD is about 1
BLUR = 0.25  # the step to which saved errors are rounded, in their SDs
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
    dense = sum(term.size for term in terms if not term.is_random)
    unusual = len(x) - np.unique(fit.sample.y, return_counts=True)[1].max()
    if 0 < unusual < min(max(FEWEST_ALIKE, dense), len(x) / 2):
        return (
            f"only {unusual:,} of its labels differ from the rest, and its coefficients would "
            "point to their rows. Use fewer terms, or label more rows"
        )
    return _through_pairs(fit, dense, columns)


def _through_pairs(fit: PenalizedFit, dense: int, columns: int) -> str:
    """Say what the sums over pairs of columns give away, where those depend on the labels.

    They do so in a sandwich, and in the information of an ordinal fit or of one to intervals.
    ``dense`` counts the columns that are not of a random term.
    """
    labels = len(fit.sample.y)
    sums = dense * (dense + 1) // 2
    is_observed = fit.family.class_kind == "ordered" or not fit.sample.is_exact
    if is_observed and sums + dense * (columns - dense) + columns > labels:
        return (
            f"the covariance of its {columns:,} coefficients depends on its {labels:,} labels, and "
            "would give them away. Use fewer terms or a smaller k= in s()"
        )
    if fit.cov_type == "nonrobust":
        return ""
    groups = fit.sample.label_groups
    sizes = np.ones(labels) if groups is None else np.bincount(groups)
    has_small_group = sizes.min() < FEWEST_ALIKE and sizes.max() > 1
    if has_small_group or LABELS_PER_COLUMN * min(sums, len(sizes) * dense) > labels:
        return (
            "its robust errors would give away its labels, or the rows of a group with under "
            f"{FEWEST_ALIKE} labels. Use fewer terms, or fit with cov_type='nonrobust'"
        )
    return ""


def blurred(smear: Smear) -> Smear:
    """Round the held-out errors that the smearing estimate uses, and the range of the labels.

    The file also has each error over its own SD. Exact ratios of the two would give those SDs,
    and so tell which row each error belongs to.
    """
    errors, masses, low, high = smear
    step = BLUR * (np.sqrt(masses @ errors**2) or 1.0)
    wide = 8 * step
    low = float(np.floor(low / wide) * wide)
    high = float(np.ceil(high / wide) * wide)
    return np.round(errors / step) * step, masses, low, high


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
