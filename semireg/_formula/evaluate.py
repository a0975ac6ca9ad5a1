"""Run one expression on the training rows, and replay it on others."""

import ast
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, factorize, plain_levels, read_column, recode
from semireg._formula.names import Functions, free_names
from semireg._formula.safety import first_forbidden
from semireg._formula.syntax import MARK, Expression
from semireg._formula.text import misread, require_factor
from semireg._formula.transforms import BUILT_IN, Declared, FixedContrast
from semireg._formula.wording import listing, rows
from semireg._utils.types import Bools, Floats, Ints


@dataclass(frozen=True)
class TableRows:
    """Some rows of a table's columns, chosen by position since labels may repeat."""

    columns: Mapping[str, Column]
    labels: pd.Index
    positions: Ints

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, name: str) -> Any:
        return self.columns[name].values[self.positions]

    def subset(self, which: Any) -> "TableRows":
        return TableRows(self.columns, self.labels, self.positions[which])

    def cells(self, values: Any) -> pd.Series:
        """One value for each of these rows, on the caller's labels."""
        return pd.Series(values, self.labels[self.positions], dtype=object)

    def describe(self, bad: Bools) -> str:
        return rows(self.labels[self.positions], bad)


@dataclass
class Operand:
    """An expression with what it learned in training: transform states, levels or width."""

    expression: Expression
    functions: Functions
    states: list[dict[str, Any]] = field(default_factory=list)
    levels: tuple[Any, ...] | None = None
    unused: tuple[Any, ...] = ()
    contrast: Any = None
    width: int = 1

    def __getstate__(self) -> dict[str, Any]:
        """patsy's contrasts may refuse pickling, so their matrices stand for them."""
        return vars(self) | {"contrast": self.fixed_contrast()}

    def fixed_contrast(self) -> FixedContrast | None:
        return None if self.contrast is None else FixedContrast.of(self.contrast, self.levels or ())

    def learn(self, data: TableRows, screen: bool = True) -> Floats | Ints:
        """Level codes for a factor, and otherwise a matrix of finite numbers.

        ``screen`` refuses text that is unlikely to be meant as a factor.
        """
        result = self.run(data, learn=True)
        declared = result if isinstance(result, Declared) else None
        if _is_number(result):
            numbers = self._finite(result, data)
            self.width = numbers.shape[1]
            return numbers
        codes, found = self._codes(result, data)
        if screen and declared is None and result.dtype == object:
            require_factor(self.expression.name, found, data.cells(result))
        wanted = found
        if declared is not None:
            self.contrast = declared.contrast
            if declared.levels is not None:
                wanted = list(dict.fromkeys(plain_levels(pd.Index(declared.levels, dtype=object))))
        present = {found[code] for code in np.flatnonzero(np.bincount(codes))}
        if all(isinstance(level, bool) for level in wanted) and len(wanted) == 1:
            wanted, present = [False, True], {False, True}
        self.levels = tuple(level for level in wanted if level in present)
        self.unused = tuple(level for level in wanted if level not in present)
        return self._recode(codes, found, data)

    def replay(self, data: TableRows) -> Floats | Ints:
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
        """The value of an expression that reads no column, if it is one number."""
        try:
            value = self._evaluate(data)
        except (TypeError, ValueError, ArithmeticError):
            return None
        return float(value) if _is_number(value) and value.shape == () else None

    def run(self, data: TableRows, learn: bool = False) -> Any:
        """The expression's values as an array, a Categorical or a Declared factor."""
        if self.expression.column is not None:
            return data[self.expression.column]
        try:
            result = self._evaluate(data, learn)
        except MemoryError:
            raise
        except Exception as error:
            raise ValueError(self._failure(error, data)) from error
        if not self.expression.variables and np.shape(result) == ():
            return np.full(len(data), result)
        shape = _values(result).shape
        if not 1 <= len(shape) <= 2 or shape[0] != len(data) or 0 in shape:
            raise ValueError(
                f"{self.expression.name} must give one value for each of the {len(data):,} rows, "
                f"but its result has shape {shape}."
            )
        if learn and (self.functions or first_forbidden(self.expression.tree, {})):
            self._require_rowwise(_values(result), data)
        return result

    def _evaluate(self, data: TableRows, learn: bool = False) -> Any:
        scope = {**BUILT_IN, **self.functions}
        states = iter(self.states)
        for name in {node.id for node in free_names(self.expression.tree)}:
            if kind := getattr(scope.get(name), "__patsy_stateful_transform__", None):
                scope[name] = self._stateful(kind, None if learn else states)
        for name in self.expression.variables:
            values = data[name]
            scope[MARK + name] = pd.Series(values, name=name, dtype=values.dtype, copy=False)
        scope["`"] = _arithmetic_operand
        tree = ast.Expression(_Arithmetic().visit(deepcopy(self.expression.tree)))
        with np.errstate(all="ignore"):
            result = eval(compile(ast.fix_missing_locations(tree), "<formula>", "eval"), scope)
        if not isinstance(result, Declared):
            return _normalise(self.expression.name, result, len(data))
        levels = None if result.levels is None else list(result.levels)
        values = _normalise(self.expression.name, result.data, len(data))
        return Declared(values, result.contrast, levels)

    def _stateful(self, kind: type, states: Iterator[dict[str, Any]] | None) -> Callable[..., Any]:
        """Only a transform's attributes are kept, since patsy's objects refuse to be pickled."""

        def call(*args: Any, **kwargs: Any) -> Any:
            transform = kind()
            if states is not None:
                transform.__dict__ = dict(next(states))
                return transform.transform(*args, **kwargs)
            if args and _is_number(first := np.asarray(args[0])) and first.ndim:
                bad = ~np.isfinite(first.reshape(len(first), -1)).all(axis=1)
                if bad.any():  # it would spoil the state, and with that every row
                    raise _NotFinite(bad)
            transform.memorize_chunk(*args, **kwargs)
            transform.memorize_finish()
            self.states.append(vars(transform))
            return transform.transform(*args, **kwargs)

        return call

    def _failure(self, error: Exception, data: TableRows) -> str:
        if isinstance(error, _NotFinite):
            return self.undefined(error.args[0], data)
        message = f"Cannot compute {self.expression.name}: {str(error).rstrip('.')}."
        for name in self.expression.variables:
            kind = data.columns[name].variable.kind
            if kind in ("text", "category"):
                values = plain_levels(pd.Index(pd.unique(data[name]), dtype=object))
                reason = misread(name, data.cells(data[name])) if kind == "text" else ""
                return f"{message} " + (reason or f"Column {name!r} holds {listing(values, 3)}.")
            if kind == "date":
                return (
                    f"{message} In a formula {name!r} is a number of days since 1970-01-01: add "
                    "its month, or a comparison with a date, as a column."
                )
        if any(
            isinstance(n, ast.BitAnd | ast.BitOr | ast.BoolOp)
            for n in ast.walk(self.expression.tree)
        ):
            return f"{message} Combine conditions as in (a > 1) & (b < 2), with the brackets."
        return f"{message} Check its arguments; a function must accept a whole column at once."

    def _require_rowwise(self, whole: Any, data: TableRows) -> None:
        """Refuse an expression whose value for a row changes with the rows around it.

        No inspection of a caller's function can show that, so rows are tried alone and in small
        groups. The extremes are among them, since capping at a quantile changes no others.
        """
        whole = np.asarray(whole)
        spread = np.unique(np.linspace(0, len(data) - 1, 32).astype(int))
        alone = {*spread[::8], spread[-1]}
        for values in (whole, *(data[name] for name in self.expression.variables)):
            if isinstance(values, np.ndarray) and values.dtype != object:
                first = values.reshape(len(data), -1)[:, 0]
                alone |= {first.argmin(), first.argmax()}
        for which in (spread[::-1], *([i] for i in alone)):
            try:
                part = np.asarray(_values(self._evaluate(data.subset(which))))
            except Exception:
                part = np.empty(0)
            if not _same(part, whole[which]):
                raise ValueError(
                    f"The value of {self.expression.name} in one row depends on the other rows, "
                    "so it could not be repeated on new data. Use center() or standardize(), "
                    "which remember the training rows, or compute it as a column."
                )

    def undefined(self, bad: Bools, data: TableRows) -> str:
        first = data.subset([np.argmax(bad)])
        inputs = [f"{name} = {first[name].tolist()[0]!r}" for name in self.expression.variables]
        return (
            f"{self.expression.name} is undefined or infinite in {data.describe(bad)}, where "
            f"{', '.join(inputs[:5])}. Change the transform, or correct or drop the row."
        )

    def _finite(self, result: Floats, data: TableRows) -> Floats:
        numbers = result.reshape(len(data), -1)
        if not np.isfinite(numbers).all():
            raise ValueError(self.undefined(~np.isfinite(np.abs(numbers).max(axis=1)), data))
        return numbers

    def _codes(self, result: Any, data: TableRows) -> tuple[Ints, list[Any]]:
        values = _values(result)
        if values.ndim > 1:
            raise ValueError(f"{self.expression.name} must be one column to be a factor.")
        codes, distinct = factorize(self.expression.name, pd.Series(values, dtype=values.dtype))
        found = plain_levels(distinct)
        infinite = [i for i, v in enumerate(found) if isinstance(v, float) and np.isinf(v)]
        if (bad := np.isin(codes, [-1, *infinite])).any():
            raise ValueError(self.undefined(bad, data))
        return codes, found

    def _recode(self, codes: Ints, found: list[Any], data: TableRows) -> Ints:
        labels = data.labels[data.positions]
        return recode(self.expression.name, codes, found, self.levels or (), labels)


class _NotFinite(Exception):
    """Carries the mask of the rows in which a stateful transform's input is not finite."""


class _Arithmetic(ast.NodeTransformer):
    """Route the operands of arithmetic through ``_arithmetic_operand``."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = (
                ast.Call(
                    ast.Name("`", ast.Load()), [side, ast.Constant(type(node.op).__name__)], []
                )
                for side in (node.left, node.right)
            )
        return node


def _arithmetic_operand(value: Any, operator: str) -> Any:
    """R's arithmetic: True + True is 2, powers are floats, and * never repeats text or lists."""
    dtype = getattr(value, "dtype", None)
    if dtype == np.bool_:
        return value.astype(float)
    if operator == "Pow" and isinstance(value, int):
        return float(value)
    if operator != "Add" and (isinstance(value, str | bytes | list | tuple) or dtype == np.object_):
        raise TypeError("arithmetic needs numbers")
    return value


def _normalise(name: str, result: Any, n_rows: int) -> Any:
    """Whatever a function returned, in one of the forms that columns take."""
    if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(len(result))):
        result = result.sort_index()
    if np.ndim(result) != 1:
        matrix = np.asarray(result, dtype=float)
        return matrix.T if n_rows == 1 and matrix.shape[1:] == (1,) else matrix
    column = read_column(name, pd.Series(result))
    if column.variable.kind == "boolean" and column.missing.any():
        return np.where(column.missing, np.nan, column.values)
    return column.values


def _values(result: Any) -> Any:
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
