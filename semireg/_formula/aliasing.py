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
ROWS_PER_SLOPE = 30  # made up for an empty cell, so that even a rare 0/1 column varies in them


def require_full_rank(
    products: Sequence[Product],
    operands: Operands,
    values: Mapping[Expression, Any],
    labeled: Bools,
    intercept: bool,
) -> None:
    """Check the linear terms on the labeled rows, leaving out the levels that have no label.

    An empty cell of an interaction is no fault of the formula, so rows are made up to fill it.
    """
    seen, shown = {}, {}
    for expression in {e for product in products for e in product}:
        operand, known = operands[expression], values[expression][labeled]
        if operand.levels and len(used := np.unique(known)) < len(operand.levels):
            if len(used) == 1 and intercept:
                continue
            operand = replace(operand, levels=tuple(operand.levels[i] for i in used), contrast=None)
            known = np.searchsorted(used, known)
        seen[expression], shown[expression] = operand, known
    left = (tuple(e for e in product if e in seen) for product in products)
    if terms := distinct_products(product for product in left if product):
        part, count = TermGroup(terms, seen, int(labeled.sum()), intercept), int(labeled.sum())
        filled = [shown, *(own for one in terms for own in _empty_cells(one, seen, shown))]
        x = [part.build(own, len(next(iter(own.values())))) for own in filled]
        x = x[:1] if len(part.coding.columns) + intercept > count + sum(map(len, x[1:])) else x
        _require_independent(np.vstack(x) if x[1:] else x[0], part.coding.columns, intercept)


def _empty_cells(
    product: Product, operands: Operands, values: Mapping[Expression, Any]
) -> Iterator[dict[Expression, Any]]:
    """The values of some labeled rows, moved to the cells of a product that have no label."""
    sizes = {e: len(levels) for e in product if (levels := operands[e].levels)}
    if len(sizes) > 1:
        is_empty = np.ones(list(sizes.values()), bool)
        is_empty[tuple(values[e] for e in sizes)] = False
        copies = prod(ROWS_PER_SLOPE * operands[e].width for e in product if e not in sizes)
        if len(cells := np.argwhere(is_empty).repeat(copies, axis=0)):
            rows = np.random.default_rng(0).integers(len(values[product[0]]), size=len(cells))
            yield {e: own[rows] for e, own in values.items()} | dict(
                zip(sizes, cells.T, strict=True)
            )


def _require_independent(x: Floats, names: Sequence[str], intercept: bool) -> None:
    if len(names) + intercept > len(x):
        raise ValueError(
            f"The {'intercept and the ' * intercept}linear columns {listing(names, 5)} need at "
            f"least {len(names) + intercept:,} labeled rows, and there are {len(x):,}. Use fewer "
            "linear terms, or write a factor with many levels as (1 | g)."
        )
    sizes = np.abs(x).max(axis=0)
    spans = np.ptp(x, axis=0) if intercept else sizes
    if (flat := spans <= ROUNDING * sizes).any():
        cause = "constant on the labeled rows, so it is aliased with the intercept"
        raise ValueError(
            f"The linear column {names[int(np.argmax(flat))]!r} is "
            f"{cause if intercept else '0 on the labeled rows'}. Leave its term out, or label "
            "other rows."
        )
    x = (x - intercept * x.mean(axis=0)) / spans
    r = np.asarray(np.linalg.qr(x / np.linalg.norm(x, axis=0), mode="r"))
    if (aliased := np.abs(np.diag(r)) < TOLERANCE).any():
        j = int(np.argmax(aliased))
        shares = np.abs(np.linalg.solve(r[:j, :j], r[:j, j]))
        others = [names[int(i)] for i in np.flatnonzero(shares > np.sqrt(TOLERANCE) * shares.max())]
        raise ValueError(
            f"The linear column {names[j]!r} is aliased with {listing(others, 5)}: on the labeled "
            f"rows it is a combination of them{' and the intercept' * intercept}, so their "
            "coefficients cannot be told apart. Leave one of these terms out."
        )
