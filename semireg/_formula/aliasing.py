"""Refuse linear columns whose coefficients the labels cannot tell apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from semireg._formula.layout import Operands, TermGroup
from semireg._formula.parser import distinct_products
from semireg._formula.syntax import Expression, Product
from semireg._formula.wording import listing
from semireg._utils.types import Bools, Floats

TOLERANCE = 1e-7  # the share of a column that the earlier ones must leave, as in R's lm
ROUNDING = 1e-14  # a column that varies by less than this share of its size is constant
FAR_FROM_ZERO = 1e-3  # with a range below this share of its size, a column's powers are alike
ROWS_PER_SLOPE = 30  # made up for an empty cell, so that even a rare 0/1 column varies in them

Values = Mapping[Expression, Any]  # each operand's numbers or level codes


def require_full_rank(
    products: Sequence[Product], operands: Operands, values: Values, labeled: Bools, intercept: bool
) -> None:
    """Check the linear terms on the labeled rows, leaving out the levels that have no label.

    An empty cell of an interaction is no fault of the formula, so rows are made up to fill it.
    """
    label_operands = {}
    label_values = {}
    for expression in {e for product in products for e in product}:
        operand = operands[expression]
        known = values[expression][labeled]
        used = np.unique(known) if operand.levels else known
        if operand.levels and len(used) < len(operand.levels):
            if len(used) == 1 and intercept:
                continue
            operand = replace(operand, levels=tuple(operand.levels[i] for i in used), contrast=None)
            known = np.searchsorted(used, known)
        label_operands[expression] = operand
        label_values[expression] = known
    reduced = (tuple(e for e in product if e in label_operands) for product in products)
    terms = distinct_products(filter(None, reduced))
    if not terms:
        return
    n_labels = int(labeled.sum())
    group = TermGroup(terms, label_operands, n_labels, intercept)
    x = group.build(label_values, n_labels)
    made_up = [
        group.build(rows, len(rows[term[0]]))
        for term in terms
        for rows in _empty_cells(term, label_operands, label_values)
    ]
    if made_up and x.shape[1] + intercept <= n_labels + sum(map(len, made_up)):
        x = np.vstack([x, *made_up])
    _require_independent(x, group.coding.columns, intercept)


def _empty_cells(product: Product, operands: Operands, values: Values) -> Iterator[Values]:
    """Yield the values of some labeled rows, moved to any cells of a product without a label."""
    sizes = {e: len(operands[e].levels or ()) for e in product if operands[e].levels}
    if len(sizes) < 2:
        return
    is_empty = np.ones(list(sizes.values()), bool)
    is_empty[tuple(values[e] for e in sizes)] = False
    copies = prod(ROWS_PER_SLOPE * operands[e].width for e in product if e not in sizes)
    cells = np.argwhere(is_empty).repeat(copies, axis=0)
    if len(cells):
        rows = np.random.default_rng(0).integers(len(values[product[0]]), size=len(cells))
        borrowed = {expression: values[expression][rows] for expression in values}
        yield borrowed | dict(zip(sizes, cells.T, strict=True))


def _require_independent(x: Floats, names: Sequence[str], intercept: bool) -> None:
    """Name the first column that is a combination of earlier ones, by a QR decomposition."""
    if len(names) + intercept > len(x):
        subject = "The intercept and the linear columns" if intercept else "The linear columns"
        raise ValueError(
            f"{subject} {listing(names, 5)} need at least {len(names) + intercept:,} labeled rows, "
            f"and there are {len(x):,}. Use fewer linear terms, or write a factor with many levels "
            "as (1 | g)."
        )
    sizes = np.abs(x).max(axis=0)
    spans = np.ptp(x, axis=0) if intercept else sizes
    is_flat = spans <= ROUNDING * sizes
    if is_flat.any():
        cause = "constant on the labeled rows, so it is aliased with the intercept"
        raise ValueError(
            f"The linear column {names[int(np.argmax(is_flat))]!r} is "
            f"{cause if intercept else '0 on the labeled rows'}. Leave its term out, or label "
            "other rows."
        )
    x = (x - x.mean(axis=0) if intercept else x) / spans
    r = np.asarray(np.linalg.qr(x / np.linalg.norm(x, axis=0), mode="r"))
    is_aliased = np.abs(np.diag(r)) < TOLERANCE
    if is_aliased.any():
        j = int(np.argmax(is_aliased))
        shares = np.abs(np.linalg.solve(r[:j, :j], r[:j, j]))
        others = [names[int(i)] for i in np.flatnonzero(shares > np.sqrt(TOLERANCE) * shares.max())]
        parts = "them and the intercept" if intercept else "them"
        remedy = "Leave one of these terms out."
        if spans[j] < FAR_FROM_ZERO * sizes[j]:
            remedy += " Or, for powers of a column far from 0, write poly(x, 2) or center(x)."
        raise ValueError(
            f"The linear column {names[j]!r} is aliased with {listing(others, 5)}: on the labeled "
            f"rows it is a combination of {parts}, so their coefficients cannot be told apart. "
            + remedy
        )
