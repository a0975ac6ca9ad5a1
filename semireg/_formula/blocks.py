"""Many columns that make one term, such as a spectrum or an embedding.

A block is written ``block("nm_*")``, or is one column whose cells hold arrays. Either way, an
expression sees it as a matrix with a row for each row of the table.
"""

import ast
import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula.wording import listing, no_column, quoted, rows
from semireg._utils.types import Floats

# What stands between the numbers when Python, NumPy or JSON prints an array.
_PUNCTUATION = re.compile(r"np\.float\d+|[\[\](),]")
FEWEST_PRINTED = 3  # numbers in a printed array; "[0, 5]" is more likely the name of an interval


class Block(NamedTuple):
    """A call of ``block()``, with the columns that it stands for."""

    text: str
    columns: tuple[str, ...]  # in the order of the data
    skipped: tuple[str, ...]  # that match, but have another use in the formula
    constants: dict[str, Any]  # the caller's lists of names that it was given
    fault: str = ""  # why it has no columns, which is no error if it is only taken out


def find_block(
    arguments: Sequence[Sequence[str]],
    header: Collection[str],
    namespace: Mapping[str, Any],
    taken: Collection[str | None],
) -> Block:
    """Find the columns of a block, given the tokens of each argument.

    An argument is a column, a pattern in quotes, a range ``first:last``, or a variable that holds
    a list of columns or patterns. Like the dot, a block skips the columns that are ``taken``.
    """
    order = list(header)
    matched: set[str] = set()
    constants: dict[str, Any] = {}
    spellings = []
    for argument in arguments:
        match argument:
            case [first, ":", last]:
                ends = [_exact_name(token, order) for token in (first, last)]
                start, stop = sorted(map(order.index, ends))
                matched.update(order[start : stop + 1])
                spellings.append(":".join(map(quoted, ends)))
            case [token] if token[0] in "'\"":
                matched.update(_matches(_unquoted(token), order))
                spellings.append(repr(_unquoted(token)))
            case [token] if token not in header and token in namespace:
                constants[token] = [str(name) for name in np.ravel(namespace[token])]
                for pattern in constants[token]:
                    matched.update([pattern] if pattern in header else _matches(pattern, order))
                spellings.append(token)
            case [token]:
                matched.add(_exact_name(token, order))
                spellings.append(quoted(_unquoted(token)))
            case _:
                raise ValueError(
                    f"block() cannot take {''.join(argument)!r}. Give it columns, patterns in "
                    'quotes or ranges, as in block(a, b), block("nm_*") or block(first:last), or a '
                    "variable that holds a list of names."
                )
    text = f"block({', '.join(spellings)})"
    columns = tuple(name for name in order if name in matched and name not in taken)
    skipped = tuple(name for name in order if name in matched and name in taken)
    if not columns:
        cause = f": {listing(skipped, 5)} have other uses in the formula" if skipped else ""
        raise ValueError(f"{text} has no columns{cause}. Name the columns that it should hold.")
    return Block(text, columns, skipped, constants)


def _unquoted(token: str) -> str:
    if token.startswith("Q("):
        return ast.literal_eval(token[2:-1].strip())
    return ast.literal_eval(token) if token[0] in "'\"" else token.strip("`")


def _exact_name(token: str, header: Sequence[str]) -> str:
    name = _unquoted(token)
    if name not in header:
        raise ValueError(no_column(name, header))
    return name


def _matches(pattern: str, header: Sequence[str]) -> list[str]:
    if pattern in header:
        return [pattern]
    names = [name for name in header if fnmatchcase(name, pattern)]
    if not names:
        raise ValueError(
            f"No column matches {pattern!r} in block(). A pattern covers the whole name, with * "
            f"for any text and ? for any one character. The columns are {listing(header)}."
        )
    return names


def is_array(cell: Any) -> bool:
    """Say whether a cell that could be a level is really an array: printed, or a tuple of reals."""
    if isinstance(cell, tuple):
        return all(isinstance(item, Real) for item in cell) and np.asarray(cell).dtype.kind == "f"
    if not (isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")):
        return False
    items = _PUNCTUATION.sub(" ", cell).split()
    return len(items) >= FEWEST_PRINTED and pd.notna(pd.to_numeric(items[0], errors="coerce"))


def stacked_cells(name: str, raw: pd.Series) -> Floats:
    """Make a matrix of a column of arrays, with NaN in the rows whose cell is missing or empty."""
    cells = raw.to_numpy(dtype=object)
    arrays = {}
    for position in np.flatnonzero(pd.notna(cells)):
        try:
            array = _numbers_in(cells[position])
        except (TypeError, ValueError):
            where = rows(raw.index, np.arange(len(raw)) == position)
            raise ValueError(
                f"Column {name!r} holds lists or other containers, and the one in {where} is not "
                f"an array of numbers: {str(cells[position])[:50]!r}. Give each cell one value, or "
                "each an array of numbers. A long array loses numbers when it is saved as text, so "
                "save such a table as Parquet."
            ) from None
        if array.size:
            arrays[position] = array
    positions = np.fromiter(arrays, dtype=np.intp)
    lengths = np.array([array.size for array in arrays.values()], dtype=np.intp)
    width = np.bincount(lengths).argmax() if arrays else 1
    if (lengths != width).any():
        raise ValueError(
            f"The arrays in column {name!r} must have one length. Most have {width:,} numbers, "
            f"but not those in {rows(raw.index[positions], lengths != width)}, which has "
            f"{lengths[lengths != width][0]:,}. Correct them, or set them to None."
        )
    matrix = np.full((len(raw), width), np.nan)
    if arrays:
        matrix[positions] = list(arrays.values())
    return matrix


def _numbers_in(cell: Any) -> Floats:
    if isinstance(cell, str):
        cell = _PUNCTUATION.sub(" ", cell).split()
    elif np.asarray(cell).dtype.kind in "USc":
        raise TypeError("Text is not a number.")
    return np.asarray(cell, dtype=float).ravel()
