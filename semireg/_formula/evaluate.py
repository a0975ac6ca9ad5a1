"""Run one expression on the training rows, and replay it on others."""

import ast
import reprlib
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula.blocks import Block
from semireg._formula.columns import (
    Column,
    factorize,
    plain_levels,
    read_column,
    recode,
    without_unused,
)
from semireg._formula.names import Functions, free_names
from semireg._formula.safety import first_forbidden
from semireg._formula.syntax import MARK, Expression, block_of
from semireg._formula.text import misread, require_factor
from semireg._formula.transforms import BUILT_IN, Declared, FixedContrast
from semireg._formula.wording import listing, quoted, rows
from semireg._utils.types import Bools, Floats, Ints

PROBED_ROWS = 32  # on which a caller's function is tried again, to see that it works row by row


@dataclass(frozen=True)
class TableRows:
    """Some rows of a table's columns, chosen by position since the index may repeat."""

    columns: Mapping[str, Column]
    index: pd.Index  # of the whole table
    positions: Ints

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Any:
        column = self.columns[name]
        values = column.values[self.positions]
        is_text = column.variable.kind == "text" and isinstance(values, pd.Categorical)
        return without_unused(values) if is_text else values

    @property
    def mask(self) -> Bools:
        """Whether each row of the whole table is among these."""
        mask = np.zeros(len(self.index), bool)
        mask[self.positions] = True
        return mask

    def subset(self, which: Any) -> "TableRows":
        return TableRows(self.columns, self.index, self.positions[which])

    def cells(self, values: Any) -> pd.Series:
        """Put one value for each of these rows on the caller's index."""
        return pd.Series(values, self.index[self.positions])

    def whole(self, name: str) -> pd.Series:
        """Return a column's cells in all the table's rows that have one, even the dropped rows."""
        column = self.columns[name]
        return pd.Series(column.values, self.index)[~column.missing]

    def describe(self, bad: Bools) -> str:
        return rows(self.index[self.positions], bad)


@dataclass
class Operand:
    """An expression with what it learned in training.

    Attributes
    ----------
    states : list of dict
        The attributes of each stateful transform, such as ``center``, in the order of their calls.
    levels, unused, contrast
        Of a factor: the levels that occur, the other declared ones, and how ``C()`` codes them.
    width, is_block
        Of numbers: how many columns it gives, and whether they come from a block.
    """

    expression: Expression
    functions: Functions
    states: list[dict[str, Any]] = field(default_factory=list)
    levels: tuple[Any, ...] | None = None
    unused: tuple[Any, ...] = ()
    contrast: Any = None
    width: int = 1
    is_block: bool = False

    def __getstate__(self) -> dict[str, Any]:
        """patsy's contrasts may refuse pickling, so their matrices stand for them."""
        return vars(self) | {"contrast": self.fixed_contrast()}

    def fixed_contrast(self) -> FixedContrast | None:
        return None if self.contrast is None else FixedContrast.of(self.contrast, self.levels or ())

    @property
    def column_names(self) -> list[str]:
        """The names of the columns that it gives, if it gives numbers."""
        block = block_of(self.expression.tree)
        if block is not None and len(block.columns) == self.width:
            return list(block.columns)
        name = self.expression.name
        return [name] if self.width == 1 else [f"{name}[{k}]" for k in range(self.width)]

    def learn(self, data: TableRows, screen: bool = True) -> Floats | Ints:
        """Run it on the training rows, for the level codes of a factor or a matrix of numbers.

        ``screen`` refuses text that is unlikely to be meant as a factor.
        """
        result = self.run(data, learn=True)
        if _is_number(result):
            numbers = self._finite(result, data)
            self.width = numbers.shape[1]
            kinds = {data.columns[name].variable.kind for name in self.expression.variables}
            reads_block = bool(self.expression.blocks) or "block" in kinds
            self.is_block = reads_block and (self.width > 1 or result.ndim > 1)
            return numbers
        codes, distinct = self._codes(result, data)
        if screen and self._gives_text(result, data):
            require_factor(self.expression.name, distinct, self.cells(result, data))
        declared = distinct
        if isinstance(result, Declared):
            self.contrast = result.contrast
            if result.levels is not None:
                declared = list(dict.fromkeys(plain_levels(pd.Index(result.levels, dtype=object))))
        present = {distinct[code] for code in np.flatnonzero(np.bincount(codes))}
        if len(declared) == 1 and isinstance(declared[0], bool):
            declared = [False, True]
            present = {False, True}
        self.levels = tuple(level for level in declared if level in present)
        self.unused = tuple(level for level in declared if level not in present)
        return self._recode(codes, distinct, data)

    def _gives_text(self, result: Any, data: TableRows) -> bool:
        """Say whether a result is text, which nobody has declared to be a factor."""
        if self.expression.column is not None:
            return data.columns[self.expression.column].variable.kind == "text"
        return isinstance(result, np.ndarray) and result.dtype == object

    def cells(self, result: Any, data: TableRows) -> pd.Series:
        """Return a result's cells. A bare column gives them all, since any may be at fault."""
        column = self.expression.column
        return data.cells(values_of(result)) if column is None else data.whole(column)

    def replay(self, data: TableRows) -> Floats | Ints:
        """Run it on new rows, with what it learned."""
        result = self.run(data)
        if self.levels is not None:
            return self._recode(*self._codes(result, data), data)
        if not _is_number(result) or result.size != self.width * len(data):
            raise ValueError(
                f"{self.expression.name} gave {self.width} numeric column(s) in training, but "
                "something else on newdata. Make it return the same type for any rows."
            )
        return self._finite(result, data)

    def constant(self, data: TableRows) -> float | None:
        """Compute an expression that reads no column. Return None unless it is one number."""
        try:
            value = self._evaluate(data)
        except (TypeError, ValueError, ArithmeticError):
            return None
        return float(value) if _is_number(value) and value.shape == () else None

    def run(self, data: TableRows, learn: bool = False) -> Any:
        """Compute the expression's values, as an array, a Categorical or a `Declared` factor."""
        if self.expression.column is not None:
            return data[self.expression.column]
        for block in self.expression.blocks if learn else ():
            _require_numbers(block, data)
        try:
            result = self._evaluate(data, learn)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(self._failure(error, data)) from error
        if not self.expression.variables and np.shape(result) == ():
            return np.full(len(data), result)
        shape = values_of(result).shape
        if not 1 <= len(shape) <= 2 or shape[0] != len(data) or 0 in shape:
            raise ValueError(
                f"{self.expression.name} must give one value for each of the {len(data):,} rows, "
                f"but its result has shape {shape}."
            )
        if learn and self._may_mix_rows():
            self._require_rowwise(values_of(result), data)
        return result

    def _may_mix_rows(self) -> bool:
        """Say whether it uses anything but the built-in functions, which work row by row."""
        lists = {name for block in self.expression.blocks for name in block.constants}
        return bool(self.functions.keys() - lists or first_forbidden(self.expression.tree, {}))

    def _evaluate(self, data: TableRows, learn: bool = False) -> Any:
        scope = {**BUILT_IN, **self.functions, MARK: _arithmetic_operand}
        states = None if learn else iter(self.states)
        for name in {node.id for node in free_names(self.expression.tree)}:
            transform = getattr(scope.get(name), "__patsy_stateful_transform__", None)
            if transform is not None:
                scope[name] = self._stateful(transform, states)
        for name in self.expression.single_columns:
            scope[MARK + name] = _as_argument(name, data)
        for block in self.expression.blocks:
            columns = [data[name] for name in block.columns]
            scope[MARK + block.text] = np.vstack([part.T for part in columns], dtype=float).T
        tree = ast.Expression(_Arithmetic().visit(deepcopy(self.expression.tree)))
        with np.errstate(all="ignore"):
            result = eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), scope)
        if not isinstance(result, Declared):
            return _normalise(self.expression.name, result, len(data))
        levels = None if result.levels is None else list(result.levels)
        values = _normalise(self.expression.name, result.data, len(data))
        return Declared(values, result.contrast, levels)

    def _stateful(self, kind: type, states: Iterator[dict[str, Any]] | None) -> Callable[..., Any]:
        """Wrap a transform so that it learns its state, or else takes the next of ``states``.

        Only its attributes are kept, since patsy's objects refuse to be pickled.
        """

        def call(*args: Any, **kwargs: Any) -> Any:
            transform = kind()
            if states is not None:
                transform.__dict__ = dict(next(states))
                return transform.transform(*args, **kwargs)
            first = np.asarray(args[0] if args else None)
            if _is_number(first) and first.ndim:
                is_bad = ~np.isfinite(first.reshape(len(first), -1)).all(axis=1)
                if is_bad.any():  # it would spoil the state, and with that every row
                    raise _NotFinite(is_bad)
            transform.memorize_chunk(*args, **kwargs)
            transform.memorize_finish()
            self.states.append(vars(transform))
            return transform.transform(*args, **kwargs)

        return call

    def _failure(self, error: Exception, data: TableRows) -> str:
        """Explain an error that the expression raised, with its likeliest cause."""
        if isinstance(error, _NotFinite):
            return self.undefined(error.args[0], data)
        message = f"Cannot compute {self.expression.name}: {str(error).rstrip('.')}."
        for name in self.expression.variables:
            kind = data.columns[name].variable.kind
            if kind in ("text", "category"):
                values = plain_levels(pd.Index(pd.unique(data[name]), dtype=object))
                reason = misread(name, data.whole(name)) if kind == "text" else ""
                return f"{message} " + (reason or f"Column {name!r} holds {listing(values, 3)}.")
            if kind == "date":
                return (
                    f"{message} In a formula {name!r} is a number of days since 1970-01-01: add "
                    "its month, or a comparison with a date, as a column."
                )
        logic = ast.BitAnd | ast.BitOr | ast.BoolOp
        if any(isinstance(node, logic) for node in ast.walk(self.expression.tree)):
            return f"{message} Combine conditions as in (a > 1) & (b < 2), with the brackets."
        return f"{message} Check its arguments; a function must accept a whole column at once."

    def _require_rowwise(self, whole: Any, data: TableRows) -> None:
        """Refuse an expression whose value for a row changes with the rows around it.

        No inspection of a caller's function can show that, so rows are tried alone and in a small
        group. The extremes are among them, since capping at a quantile changes no others.
        """
        whole = np.asarray(whole)
        group = np.unique(np.linspace(0, len(data) - 1, PROBED_ROWS).astype(int))
        alone = {*group[::8], group[-1]}
        for values in (whole, *(data[name] for name in self.expression.single_columns)):
            if isinstance(values, np.ndarray) and values.dtype != object:
                first = values.reshape(len(data), -1)[:, 0]
                alone |= {first.argmin(), first.argmax()}
        for which in (group[::-1], *([i] for i in alone)):
            try:
                part = np.asarray(values_of(self._evaluate(data.subset(which))))
            except Exception:
                part = np.empty(0)
            if not _same(part, whole[which]):
                raise ValueError(
                    f"The value of {self.expression.name} in one row depends on the other rows, "
                    "so it could not be repeated on new data. Use center() or standardize(), "
                    "which remember the training rows, or compute it as a column."
                )

    def undefined(self, bad: Bools, data: TableRows) -> str:
        """Say in which rows the expression has no finite value, and what it was given there."""
        first = data.subset([np.argmax(bad)])
        names = self.expression.variables[:5]
        inputs = [f"{name} = {reprlib.repr(first[name].tolist()[0])}" for name in names]
        return (
            f"{self.expression.name} is undefined or infinite in {data.describe(bad)}, where "
            f"{', '.join(inputs)}. Change the transform, or correct or drop the row."
        )

    def _finite(self, result: Floats, data: TableRows) -> Floats:
        numbers = result.reshape(len(data), -1)
        if not np.isfinite(numbers).all():
            raise ValueError(self.undefined(~np.isfinite(np.abs(numbers).max(axis=1)), data))
        return numbers

    def _codes(self, result: Any, data: TableRows) -> tuple[Ints, list[Any]]:
        """Code the values of a factor by its distinct values, which are also returned."""
        values = values_of(result)
        if values.ndim > 1:
            raise ValueError(f"{self.expression.name} must be one column to be a factor.")
        codes, distinct = factorize(self.expression.name, pd.Series(values, dtype=values.dtype))
        levels = plain_levels(distinct)
        is_infinite = [isinstance(level, float) and np.isinf(level) for level in levels]
        is_bad = np.array([*is_infinite, True])[codes]  # the code -1 is for a missing value
        if is_bad.any():
            raise ValueError(self.undefined(is_bad, data))
        return codes, levels

    def _recode(self, codes: Ints, levels: list[Any], data: TableRows) -> Ints:
        if tuple(levels) == self.levels:
            return codes
        index = data.index[data.positions]
        return recode(self.expression.name, codes, levels, self.levels or (), index)


class _NotFinite(Exception):
    """Carries the mask of the rows in which a stateful transform's input is not finite."""


class _Arithmetic(ast.NodeTransformer):
    """Routes the operands of arithmetic through `_arithmetic_operand`, whose name is `MARK`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitAnd | ast.BitOr):
            operator = ast.Constant(type(node.op).__name__)
            node.left = ast.Call(ast.Name(MARK, ast.Load()), [node.left, operator], [])
            node.right = ast.Call(ast.Name(MARK, ast.Load()), [node.right, operator], [])
        return node


def _arithmetic_operand(value: Any, operator: str) -> Any:
    """Follow R: True + True is 2, powers are floats, and * never repeats text or lists."""
    dtype = getattr(value, "dtype", None)
    if dtype == np.bool_:
        return value.astype(float)
    if operator == "Pow" and isinstance(value, int):
        return float(value)
    if operator != "Add" and (isinstance(value, str | bytes | list | tuple) or dtype == np.object_):
        raise TypeError("arithmetic needs numbers")
    return value


def _as_argument(name: str, data: TableRows) -> Any:
    """Give a column the form in which a function receives it: a Series, or a block's matrix."""
    values = data[name]
    kind = data.columns[name].variable.kind
    if kind == "block":
        return values
    if kind == "text":
        values = np.asarray(values, dtype=object)
    return pd.Series(values, name=name, dtype=values.dtype, copy=False)


def _require_numbers(block: Block, data: TableRows) -> None:
    for name in block.columns:
        kind = data.columns[name].variable.kind
        if kind not in ("numeric", "boolean", "block"):
            reason = misread(name, data.whole(name)) if kind == "text" else ""
            remedy = f"Give it a term of its own, or leave it out with - {quoted(name)}."
            raise ValueError(
                f"{block.text} takes numbers, which {name!r} does not hold. {reason or remedy}"
            )


def _normalise(name: str, result: Any, n_rows: int) -> Any:
    """Give whatever a function returned one of the forms that columns take."""
    if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(len(result))):
        result = result.sort_index()
    if np.ndim(result) != 1:
        matrix = np.asarray(result, dtype=float)
        return matrix.T if n_rows == 1 and matrix.shape[1:] == (1,) else matrix
    column = read_column(name, pd.Series(result))
    if column.variable.kind == "boolean" and column.missing.any():
        return np.where(column.missing, np.nan, column.values)
    if column.variable.kind == "text":
        return np.asarray(column.values, dtype=object)
    return column.values


def values_of(result: Any) -> Any:
    """Return a result's values, without any declaration that they are a factor."""
    return result.data if isinstance(result, Declared) else result


def _is_number(result: Any) -> bool:
    return isinstance(result, np.ndarray) and result.dtype.kind == "f"


def _same(part: np.ndarray, whole: np.ndarray) -> bool:
    if part.shape != whole.shape:
        return False
    if _is_number(part) and _is_number(whole):
        slack = 1e-12 * np.abs(whole[np.isfinite(whole)]).max(initial=0)
        return np.allclose(part, whole, rtol=1e-9, atol=slack, equal_nan=True)
    return bool(((part == whole) | (pd.isna(part) & pd.isna(whole))).all())
