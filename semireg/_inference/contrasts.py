"""The weights of contrasts among the rows of a table of estimates, as a user asks for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from semireg._formula import listing
from semireg._utils.exceptions import SizeLimitError
from semireg._utils.types import Floats, Ints

METHODS = ("pairwise", "reference", "consecutive")
MOST_CONTRASTS = 50_000


def label(value: Any) -> str:
    """Write a level, a number or a date as a table shows it."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def contrast_weights(
    method: Any,
    labels: list[str],
    reference: Any,
    names: list[str],
    sign: str = "-",
    families: int = 1,
) -> tuple[sparse.csr_array, list[str]]:
    """Make a row of weights and a title for each contrast among the rows with these ``labels``.

    ``names`` are the variables that are compared. The ``sign`` joins a pair's labels. The same
    contrasts are to be made in so many ``families``, which counts toward their limit.
    """
    if reference is not None and not (isinstance(method, str) and method == "reference"):
        raise ValueError("`reference` names the level that method='reference' compares with.")
    if isinstance(method, Mapping):
        return sparse.csr_array(_given_weights(method, labels, names)), list(map(str, method))
    pairs = _pairs(method, labels, reference, names, families)
    each = sparse.eye_array(len(labels), format="csr")
    titles = [f"{labels[first]} {sign} {labels[second]}" for first, second in pairs]
    return each[pairs[:, 0]] - each[pairs[:, 1]], titles


def _place(value: Any, labels: list[str], argument: str, names: list[str]) -> int:
    text = " ".join(map(label, value)) if isinstance(value, tuple) and names[1:] else label(value)
    if text not in labels:
        raise ValueError(
            f"{argument} names {value!r}, which is not a level of {':'.join(names)} in this table. "
            f"Choose from {listing(labels, 12)}."
        )
    return labels.index(text)


def _pairs(method: Any, labels: list[str], reference: Any, names: list[str], families: int) -> Ints:
    """List the place of each row, and that of the row which is taken from it."""
    count = len(labels)
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(
            f"`method` must be one of {listing(METHODS)}, or a dict of weights such as "
            f"{{'first - second': [1, -1, 0]}}; got {method!r}."
        )
    if count < 2:
        raise ValueError(
            f"{':'.join(names)} has one value here, so there is nothing to compare. Give it "
            "several in `at`, or name another variable as `across`."
        )
    if method == "consecutive":
        return np.column_stack([np.arange(1, count), np.arange(count - 1)])
    if method == "reference":
        first = 0 if reference is None else _place(reference, labels, "`reference`", names)
        return np.column_stack([np.delete(np.arange(count), first), np.full(count - 1, first)])
    total = families * count * (count - 1) // 2
    if total > MOST_CONTRASTS:
        raise SizeLimitError(
            f"That is {total:,} pairs, and the most is {MOST_CONTRASTS:,}. Use "
            "method='reference', or choose fewer levels with `at`."
        )
    return np.column_stack(np.triu_indices(count, 1))


def _given_weights(given: Mapping[Any, Any], labels: list[str], names: list[str]) -> Floats:
    """Read each contrast's weights, from a list in the table's order or from a dict by level."""
    if not given:
        raise ValueError(f"`method` is empty. Give weights for {listing(labels, 12)}.")
    weights = np.zeros((len(given), len(labels)))
    for row, (title, listed) in zip(weights, given.items(), strict=True):
        subject = f"The contrast {title!r}"
        places = list(range(len(labels)))
        if isinstance(listed, Mapping | pd.Series):
            places = [_place(level, labels, subject, names) for level, _ in listed.items()]
            listed = [weight for _, weight in listed.items()]
        try:
            values = np.asarray(listed, float)
        except (TypeError, ValueError):
            values = np.array(np.nan)
        if values.shape != (len(places),) or not (np.isfinite(values).all() and values.any()):
            raise ValueError(
                f"{subject} needs {len(labels)} finite weights, not all zero: one for each of "
                f"{listing(labels, 12)}, or a dict by level; got {listed!r}."
            )
        row[places] = values
    return weights
