"""Mistakes that tables bring from spreadsheets and files, found when the table is read.

A mistake with one clear cure is mended in a private copy, with a warning: a level typed in two
ways, saved row numbers, a column that repeats another, or -999 for a gap. One that only the user
can mend is an error: a row of totals, thousands that were read as decimals, or a remote 999, which
may be a price. Weaker evidence gives only a warning. Each warning is a note of the fit.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from semireg._formula.columns import ContainerError, factorize, read_column, without_code
from semireg._formula.design import Design
from semireg._formula.parser import Formula
from semireg._formula.reading import Reading
from semireg._formula.spelling import merged_spellings, twin_notes
from semireg._formula.syntax import Expression, product_text
from semireg._formula.tables import select, shifted_advice
from semireg._formula.text import misread
from semireg._formula.wording import is_unnamed, quoted, rows
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats

FEWEST_ROWS = 6  # with fewer, a sum, a gap or a line may be a coincidence
FOOTER_ROWS = 4  # that a table's totals and means may take
EXAMINED_COLUMNS = 30  # are enough to show a row of totals
MOST_COMPARED = 50  # columns; more are a spectrum or an image, whose neighbours rightly agree
EXAMINED_ROWS = 500  # show nearly always that two columns are not one, or a column is not misread
SUM_TOLERANCE = 2e-3  # a total may be rounded, or be the sum of values that were rounded later

_CODE = re.compile(r"-1|-9|-?99+(\.9+)?|-999\.25|-32768")
_TOTAL = re.compile(r"(.* |sub-?)?totals?\W*|sum\W*", re.IGNORECASE)
_ONLY_TOTAL = re.compile(r"(grand |overall )?totals?\W*", re.IGNORECASE)  # not "Colgate Total"
_MEAN = re.compile(r"(overall |grand )?(mean|average|avg)\W*", re.IGNORECASE)
# What pandas, polars, R and Arrow call an index that was saved as a column.
_SAVED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)*|level_0|row_?names|row_nr|\.\.\.1|__.*__")
_IDENTIFIER = re.compile(r"X|#|index|(.*[\W_])?(id|row|obs|no|nr|num|number)\.?", re.IGNORECASE)


class _Code(NamedTuple):
    """An extreme value that looks like a code for a missing one."""

    value: float
    is_remote: bool  # whether it is too far from the other values to be used unasked
    is_gap: bool  # whether it cannot be a measurement at all
    evidence: str
    remedy: str

    def report(self) -> None:
        """Raise if it is remote, and warn if not."""
        if self.is_remote:
            raise ValueError(f"{self.evidence} {self.remedy}")
        warn(f"{self.evidence} {self.remedy}")


class Screened(NamedTuple):
    formula: str  # with any terms that were left out taken away at its end
    codes: dict[str, float]  # for a missing value, that were made NaN in these columns
    notes: list[str]  # to be given as warnings, unless an error comes first


@np.errstate(over="ignore", invalid="ignore")  # values too large to square are refused later
def screen_table(formula: str, parsed: Formula, table: pd.DataFrame, reading: Reading) -> Screened:
    """Look for mistakes in a private table, whose column names are text. It may be changed."""
    expressions = [*parsed.bounds, *parsed.operands]
    raw = select(table, dict.fromkeys(name for e in expressions for name in e.variables))
    numbers = _numeric_columns(raw)
    shift = shifted_advice(table)
    if shift and (table.index.nlevels > 1 or table.index.dtype.kind == "f"):  # so it is data
        raise ValueError(shift)
    notes = [shift]
    notes += _merge_levels(table, parsed, reading, numbers)

    totals = row_of_totals(table, numbers)
    if totals:
        raise ValueError(totals)
    notes.append(_row_of_means(table, numbers, parsed.response.variables))
    codes = {}
    for name, uses in _uses(expressions).items():
        is_response = name in parsed.response.variables
        values = _coded_values(raw[name]) if is_response else numbers.get(name)
        if values is None or _is_vouched_for(name, uses, is_response):
            continue
        _require_decimals(name, values, table.index)
        code = _find_code(name, values, table.index, is_response)
        if code is None or _is_open_end(name, code.value, parsed):
            continue
        if not code.is_remote:
            notes.append(f"{code.evidence} {code.remedy}")
        elif not code.is_gap or (reading.missing == "raise" and not is_response):
            code.report()
        else:
            codes[name] = code.value
            table[name] = without_code(raw[name], code.value)
            numbers |= _numeric_columns({name: table[name]})
            require_no_missing_code(name, table[name])  # a second code, which the first one hid
            treatment = "Such rows count as unlabeled"
            if not is_response:
                treatment = "It was read as missing, and the table as with missing='impute'"
            notes.append(
                f"{code.evidence} {treatment}. If it is a true value, write "
                f"I({quoted(name)}) in the formula."
            )

    left_out = {
        name: f"The column {name!r} has no name and no values, so it was left out."
        for name in filter(is_unnamed, parsed.dotted)
        if name in raw and raw[name].isna().all()
    }
    left_out |= _row_numbers(parsed, raw, numbers)
    left_out |= _repeats(parsed, {n: values for n, values in numbers.items() if n not in left_out})
    left_out |= _repeated_factors(parsed, table, numbers)
    for name, reason in left_out.items():
        terms = [term for term in parsed.written if any(name in e.single_columns for e in term)]
        spelt = [product_text(term) for term in terms] or [quoted(name)]
        formula = " - ".join([formula.rstrip(), *spelt])
        notes.append(reason)
    return Screened(formula, codes, list(filter(None, notes)))


def screen_new_rows(design: Design, table: pd.DataFrame, ranges: Mapping[str, Any]) -> None:
    """Look for mistakes in rows to predict. ``ranges`` are those of some training columns."""
    present = set(map(str, table.columns))
    uses = {name: used for name, used in _uses(design.parsed.operands).items() if name in present}
    numbers = _numeric_columns(select(table, uses, "newdata"))
    totals = row_of_totals(table, numbers)
    if totals:
        warn(totals)
    for name, values in numbers.items():
        if not _is_vouched_for(name, uses[name], is_response=False):
            _require_decimals(name, values, table.index)
            code = _find_code(name, values, table.index, False, ranges.get(name, ()))
            if code and code.value != design.seen.variables[name].missing_code:
                code.report()


def screen_labels(name: str, cells: pd.Series, known: Any = ()) -> pd.Series:
    """Check labels as they come back from the field, and return them with one spelling each.

    ``known`` are any earlier numeric labels, beside which a code for a missing value stands out.
    """
    column = read_column(name, cells)
    if column.variable.kind == "text":
        reason = misread(name, cells[~column.missing], is_response=True)
        if reason:
            raise ValueError(reason)
        cells, note = merged_spellings(name, cells)
        if note:
            warn(note)
    values = _coded_values(cells)
    if values is not None:
        _require_decimals(name, values, cells.index)
        code = _find_code(name, values, cells.index, True, known)
        if code:
            code.report()
    return cells


def without_missing_codes(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Make NaN of any code such as -999 in those of these columns that a table has, and warn.

    It serves a caller that reads columns for itself. The table's column names must be text.
    """
    for name, cells in select(table, [name for name in names if name in table]).items():
        code = _remote_code(name, cells)
        if code and not code.is_gap:
            code.report()
        elif code:
            warn(f"{code.evidence} It was read as missing.")
            table = table.assign(**{name: without_code(cells, code.value)})
    return table


def require_no_missing_code(name: str, cells: pd.Series) -> None:
    code = _remote_code(name, cells)
    if code:
        code.report()


def _remote_code(name: str, cells: pd.Series) -> _Code | None:
    values = _coded_values(cells)
    code = None if values is None else _find_code(name, values, cells.index, is_response=True)
    return code if code and code.is_remote else None


def _uses(expressions: Sequence[Expression]) -> dict[str, list[Expression]]:
    uses: dict[str, list[Expression]] = {}
    for expression in expressions:
        for name in expression.variables:
            uses.setdefault(name, []).append(expression)
    return uses


def _numeric_columns(raw: Mapping[str, pd.Series]) -> dict[str, Floats]:
    """Pick out the columns of numbers that have any, with NaN in their gaps."""
    numbers = {}
    for name, cells in raw.items():
        if cells.dtype.kind in "iuf" or (cells.dtype == object and _holds_numbers(cells)):
            values = cells.to_numpy(dtype=float, na_value=np.nan)
            if not np.isnan(values).all():
                numbers[name] = values
    return numbers


def _holds_numbers(cells: pd.Series) -> bool:
    kinds = ("integer", "floating", "mixed-integer-float", "decimal")
    return pd.api.types.infer_dtype(cells) in kinds


def _coded_values(cells: pd.Series) -> Floats | None:
    """Read a response as numbers, even if they are the categories of a rating."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = pd.to_numeric(list(map(str, cells.cat.categories)), errors="coerce")
        cells = pd.Series(np.append(levels, np.nan)[cells.cat.codes])
    return _numeric_columns({"": cells}).get("")


def _is_vouched_for(name: str, uses: Sequence[Expression], is_response: bool) -> bool:
    """Say whether the formula takes a column's odd values as they are, or deals with them.

    It does so by ``I(x)``, by naming a code, or by making a factor of a predictor.
    """
    return all(
        expression.source == f"I({quoted(name)})"
        or (expression.column is None and re.search(r"\b99+\b", expression.source))
        or (expression.declared_factor == name and not is_response)
        for expression in uses
    )


# Levels that were typed in several ways


def _merge_levels(
    table: pd.DataFrame, parsed: Formula, reading: Reading, numbers: Mapping[str, Floats]
) -> Iterator[str]:
    """Merge the spellings in each column whose levels the formula takes just as they are.

    The others keep theirs: ``C(g)`` insists on them, and an expression may compare with any.
    """
    uses = _uses([*parsed.bounds, *parsed.operands])
    names = [name for name in (*uses, *reading.group_columns(parsed)) if name not in numbers]
    for name, cells in select(table, dict.fromkeys(names)).items():
        if cells.dtype.kind not in "OU" or read_column(name, cells[:100]).variable.kind == "block":
            continue
        expressions = uses.get(name, [])
        levels = factorize(name, cells)[1].tolist()
        is_declared = any(expression.declared_factor == name for expression in expressions)
        if is_declared or not any(twin_notes(name, levels)):
            continue
        if all(expression.column for expression in expressions):
            table[name], note = merged_spellings(name, cells)
            levels = table[name].dropna().unique().tolist()
            yield note
        yield from twin_notes(name, levels)


# Rows that sum up the others


def row_of_totals(
    table: pd.DataFrame, numbers: Mapping[str, Floats], sums: Mapping[str, float] | None = None
) -> str:
    """Name the rows that hold the totals of the others, or return "" if there are none.

    A row does so if it has the sum of most of the columns. One column is enough if the row is
    called a total, or is plainly one at an end of the table. ``sums`` are those of a larger table,
    if this is a part of it.
    """
    if len(table) < FEWEST_ROWS:
        return ""
    columns = _examined(table, numbers)
    sums = {name: np.nansum(values) for name, values in columns.items()} | dict(sums or {})
    largest = {name: int(np.nanargmax(np.abs(values))) for name, values in columns.items()}
    footer = range(len(table) - FOOTER_ROWS, len(table))

    is_named = _named_like(table, [*footer, *largest.values()], _TOTAL)
    is_last_named = is_named.sum() == 1 and _named_like(table, footer, _ONLY_TOTAL).any()
    if is_last_named and len(table) > 2 * FEWEST_ROWS:
        return _totals_message(table, is_named, "is called a total (rename it if it is not)")
    if 1 < is_named.sum() < 0.4 * len(table):
        for name, values in columns.items():
            if _is_total(np.nansum(values[is_named]), sums[name]):
                return _totals_message(table, is_named, f"holds totals of {name!r}")

    ratios = {name: _ratio_if_sum(columns[name], row, sums[name]) for name, row in largest.items()}
    for row in {largest[name] for name in columns if ratios[name] > 2}:
        summed = [name for name in columns if largest[name] == row and ratios[name] > 2]
        n_filled = sum(np.isfinite(values[row]) for values in columns.values())
        is_agreed = len(summed) >= max(2, n_filled / 2)
        is_plain = len(summed) == n_filled or any(ratios[name] > 5 for name in summed)
        if is_agreed or is_named[row] or (is_plain and (row in footer or row == 0)):
            is_row = np.arange(len(table)) == row
            return _totals_message(table, is_row, f"holds the total of {summed[0]!r}")
    return ""


def _examined(table: pd.DataFrame, numbers: Mapping[str, Floats]) -> dict[str, Floats]:
    """Choose some numeric columns: those in use, and then any others."""
    columns = dict(list(numbers.items())[:EXAMINED_COLUMNS])
    for place, dtype in enumerate(table.dtypes):
        name = str(table.columns[place])
        if dtype.kind in "iuf" and name not in columns and len(columns) < EXAMINED_COLUMNS:
            columns |= _numeric_columns({name: table.iloc[:, place]})
    return {name: values for name, values in columns.items() if not np.isinf(values).any()}


def _is_total(value: float, whole: float) -> bool:
    """Say whether a value is the sum of the rest of a column, which may also hold subtotals."""
    return any(abs(value - share * whole) < SUM_TOLERANCE * abs(value) for share in (1 / 2, 1 / 3))


def _ratio_if_sum(values: Floats, row: int, whole: float) -> float:
    """If a row has the sum of the rows above a footer, divide it by the next largest value.

    Otherwise return 0. The largest value of a skewed column may equal the sum of the others by
    chance, but it is then seldom many times the next.
    """
    total = values[row]
    footer = np.nan_to_num(values[-FOOTER_ROWS:])
    footer[np.arange(len(values) - FOOTER_ROWS, len(values)) == row] = 0
    if not any(_is_total(total, whole - below) for below in (0, *footer[::-1].cumsum())):
        return 0
    others = np.abs(np.nan_to_num(np.delete(values, row)))
    return abs(total) / others.max() if np.count_nonzero(others) >= FEWEST_ROWS - 1 else 0


def _named_like(table: pd.DataFrame, suspects: Sequence[int], pattern: re.Pattern[str]) -> Bools:
    """If the index or a text of some suspect row matches, find all the rows that match there."""

    def matches(cell: Any) -> bool:
        return isinstance(cell, str) and bool(pattern.fullmatch(cell.strip()))

    places = [place for place, dtype in enumerate(table.dtypes) if dtype.kind in "OU"]
    for cells in (table.index, *(table.iloc[:, p].array for p in places[:EXAMINED_COLUMNS])):
        if any(map(matches, cells.take(suspects).tolist())):
            return np.array(list(map(matches, cells.tolist())))
    return np.zeros(len(table), bool)


def _totals_message(table: pd.DataFrame, is_total: Bools, evidence: str) -> str:
    where = rows(table.index, is_total)
    return (
        f"The table has a row of totals among its data: {where} {evidence}. It would count as one "
        "more observation, so drop every such row."
    )


def _row_of_means(table: pd.DataFrame, numbers: Mapping[str, Floats], left: Sequence[str]) -> str:
    """Look for a last row with the means of the rows above. It is an error if it is called so.

    The centre point of a designed experiment has the means of the predictors, so a row that is not
    called a mean must have that of the response too.
    """
    if len(table) < FEWEST_ROWS + FOOTER_ROWS:
        return ""
    footer = range(len(table) - FOOTER_ROWS, len(table))
    is_named = _named_like(table, footer, _MEAN)
    for row in footer:
        filled = [name for name, values in numbers.items() if math.isfinite(values[row])]
        matches = (_holds_mean(numbers[name], row) for name in filled[:EXAMINED_COLUMNS])
        is_called_so = is_named[row] and is_named.sum() == 1
        has_response = len(filled) > 1 and set(left) <= set(filled)
        if any(matches) if is_called_so else has_response and all(matches):
            where = rows(table.index, np.arange(len(table)) == row)
            message = f"The table's {where} holds the means of the rows above it, so drop it."
            if is_called_so:
                raise ValueError(message)
            return f"{message} If that is a coincidence, the fit is sound."
    return ""


def _holds_mean(values: Floats, row: int) -> bool:
    above = values[:row][np.isfinite(values[:row])]
    if len(above) < FEWEST_ROWS:
        return False
    miss = abs(values[row] - above.mean())
    return bool(miss < above.std() / 50 and miss <= _last_digit(values[[row]]) / 2)


def _last_digit(values: Floats) -> float:
    """Find the unit to which some values were rounded: 1, 0.1, and so on to a millionth."""
    for unit in 10.0 ** -np.arange(6):
        if np.allclose(values / unit, np.round(values / unit), rtol=0, atol=1e-4):
            return unit
    return 1e-6


# Values that are not what they seem


def _is_open_end(name: str, value: float, parsed: Formula) -> bool:
    """Say whether a remote value is how an interval's open end was written, as in hi = 9999."""
    is_interval = len(parsed.bounds) == 2 and not parsed.is_counts
    return is_interval and name in parsed.bounds[1 if value > 0 else 0].variables


def _find_code(
    name: str, values: Floats, index: pd.Index, is_response: bool, known: Any = ()
) -> _Code | None:
    """Look for an extreme such as -999 or 99 that is far from the rest and the ``known``."""
    for code in np.fmin.reduce(values), np.fmax.reduce(values):
        if not _CODE.fullmatch(f"{code:.7g}") or (code in (-1, -9) and not is_response):
            continue
        is_code = values == code
        rest = values[~is_code]
        if code < 0 or len(rest) >= FEWEST_ROWS:
            rest = np.append(rest, known)
        rest = np.unique(rest[np.isfinite(rest)])
        if len(rest) < 2 or rest[0] <= code <= rest[-1]:
            continue
        gap = np.abs(rest - code).min()
        span = rest[-1] - rest[0]
        has_odd_sign = code < 0 <= rest[0] and gap > 1.5 * np.diff(rest).min()
        if code < 0:
            is_remote = code <= -99 and (has_odd_sign or gap > span)
        else:
            is_rare = is_code.sum() < np.isfinite(values).sum() / 3
            is_remote = gap > 3 * span and (is_rare or len(rest) >= FEWEST_ROWS)
        is_gap = is_remote and code < 0 and (code <= -999 or gap > span)
        is_apart = gap > span / 2 and len(rest) >= FEWEST_ROWS
        if is_remote or is_apart or (has_odd_sign and len(rest) > 3):
            return _Code(
                float(code),
                bool(is_remote),
                bool(is_gap),
                f"{name} is {code:.7g} in {rows(index, is_code)}, and its other values run from "
                f"{rest[0]:.4g} to {rest[-1]:.4g}. That looks like a code for a missing value.",
                f"Replace it with NaN, as na_values=[{code:.7g}] does in pd.read_csv. If it is a "
                f"true value, write I({quoted(name)}) in the formula.",
            )
    return None


def _require_decimals(name: str, values: Floats, index: pd.Index) -> None:
    """Refuse a column in which 950 and 1.243 stand for 950 and 1,243.

    pandas reads a dot between thousands as a decimal point. The mark of that is whole numbers in
    the hundreds, far above numbers from 1 with three decimals, and nothing else.
    """
    some = values[:: max(1, len(values) // EXAMINED_ROWS)]
    some = np.abs(some[np.isfinite(some) & (some != 0)])
    if not len(some) or some.min() < 1 or not 100 <= some.max() < 1000:
        return
    is_whole = some % 1 == 0
    fractions = some[~is_whole]
    if len(fractions) < 3 or _last_digit(fractions) < 1e-3 / 2:
        return
    hundreds = some[is_whole & (some > 10 * fractions.max())]
    # Under a smooth distribution, few of the values would lie between those two clusters.
    between = np.count_nonzero(some > fractions.max()) - len(hundreds)
    is_parted = len(np.unique(hundreds[hundreds >= 100])) > 1 + 2 * between
    if is_parted and _last_digit(fractions) < 1e-2 / 2:
        raise ValueError(
            f"{name} has whole numbers such as {hundreds.max():g}, beside {fractions[0]:.3f} in "
            f"{rows(index, np.abs(values) == fractions[0])} and others with three decimals. The "
            "dot there seems to separate thousands: read the file with thousands='.' and "
            f"decimal=','. If the values are right, write I({quoted(name)}) in the formula."
        )


# Columns that should not be predictors


def _row_numbers(
    parsed: Formula, raw: Mapping[str, pd.Series], numbers: Mapping[str, Floats]
) -> dict[str, str]:
    """Find the columns of row numbers that a dot or a block brought in, each with its note.

    They say nothing of new rows, and in a file that was sorted by the response they give it away.
    """
    in_blocks = [name for e in parsed.predictors for block in e.blocks for name in block.columns]
    labels = numbers.get(parsed.response.variables[0])
    reasons = {}
    for name in (*parsed.dotted, *in_blocks):
        if name not in numbers or len(raw[name]) < FEWEST_ROWS:
            continue
        values = numbers[name]
        if not _IDENTIFIER.fullmatch(name) and not _SAVED_INDEX.fullmatch(name):
            continue
        is_counted = raw[name].is_unique and len(parsed.operands) + len(in_blocks) > 1
        is_telling = is_counted and labels is not None and _sorts(values, labels)
        if (is_telling or _SAVED_INDEX.fullmatch(name)) and not (values % 1).any():
            reasons[name] = (
                f"The column {name!r} holds row numbers, as when an index is saved in a file, so "
                f"it was left out. To use it, write I({quoted(name)}) in the formula."
            )
    return reasons


def _sorts(numbers: Floats, labels: Floats) -> bool:
    """Say whether the labels never fall, or never rise, as the numbers grow."""
    is_labeled = np.isfinite(labels)
    steps = np.diff(labels[is_labeled][np.argsort(numbers[is_labeled])])
    if len(steps) < 2 * FEWEST_ROWS or not steps.any():
        return False
    return bool(steps.min() >= 0 or steps.max() <= 0)


def _repeats(parsed: Formula, numbers: Mapping[str, Floats]) -> dict[str, str]:
    """Find the plain terms that repeat another in other units, each with its note.

    The two would share one effect. Linear terms need no such check, since they are refused.
    """
    transforms = {
        e.variables[0]: re.sub(rf"(?<!\w){re.escape(quoted(e.variables[0]))}(?!\w)", "", e.source)
        for e, *others in parsed.joint
        if len(e.variables) == 1 and not others and not e.declared_factor
    }
    names = [name for name in transforms if name in numbers]
    if not 2 <= len(names) <= MOST_COMPARED:
        return {}
    step = max(1, len(numbers[names[0]]) // EXAMINED_ROWS)
    sample = np.column_stack([numbers[name][::step] for name in names])
    sample = sample[np.isfinite(sample).all(axis=1)]
    if len(sample) < FEWEST_ROWS:
        return {}
    with np.errstate(all="ignore"):
        unexplained = 1 - np.corrcoef(sample, rowvar=False) ** 2
    terms = (*parsed.written, *parsed.dispersion_terms)
    uses = _uses([e for term in terms for e in term])
    reasons: dict[str, str] = {}
    for first, second in np.argwhere(np.triu(unexplained < 1e-3, 1)):
        pair = [names[first], names[second]]
        copy = _copy_among(numbers[pair[0]], numbers[pair[1]])
        if copy is None or transforms[pair[0]] != transforms[pair[1]]:
            continue
        if reasons.keys().isdisjoint(pair) and len(uses[pair[copy]]) == 1:
            reasons[pair[copy]] = _repeat_note(pair[copy], pair[1 - copy], "units")
    return reasons


def _repeated_factors(
    parsed: Formula, table: pd.DataFrame, numbers: Mapping[str, Floats]
) -> dict[str, str]:
    """Find the plain factors that are an earlier one with other names for its levels."""
    columns = [e.column for e, *others in parsed.joint if not others]
    names = [name for name in columns if name is not None and name not in numbers]
    if not 2 <= len(names) <= MOST_COMPARED:
        return {}
    first_with: dict[bytes, str] = {}  # each way of sorting the rows into levels
    reasons = {}
    for name, cells in select(table, names).items():
        if cells.dtype.kind not in "OUb" or name not in parsed.smoothed_columns:
            continue
        try:
            codes = factorize(name, cells)[0]
        except ContainerError:
            continue
        codes, levels = pd.factorize(codes)  # numbered as they first appear
        if 2 <= len(levels) <= len(codes) / 2 and len(codes) >= 2 * FEWEST_ROWS:
            first = first_with.setdefault(codes.tobytes(), name)
            if first != name:
                reasons[name] = _repeat_note(name, first, "words")
    return reasons


def _repeat_note(copy: str, original: str, form: str) -> str:
    return (
        f"The column {copy!r} repeats {original!r}, perhaps in other {form}. The two would share "
        f"one effect, so {copy!r} was left out."
    )


def _copy_among(first: Floats, second: Floats) -> int | None:
    """If two columns lie on a line to within their rounding, say which is the copy: 0 or 1.

    It is the second, unless the first was rounded much more coarsely and so holds less.
    """
    both = np.column_stack([first, second])
    both = both[np.isfinite(both).all(axis=1)]
    sds = both.std(axis=0)
    scores = (both - both.mean(axis=0)) / sds
    miss = np.abs(scores[:, 0] - np.sign(scores[:, 0] @ scores[:, 1]) * scores[:, 1]).max()
    if miss < 1e-5 * stats.iqr(np.unique(scores[:, 0])):  # as near as single precision comes
        return 1
    units = [_last_digit(column) / sd for column, sd in zip(both.T, sds, strict=True)]
    if math.isclose(*units, rel_tol=0.1):  # rounded alike, a copy would have agreed exactly
        return None
    if miss > 0.6 * sum(units) or max(units) > 0.2:  # few values can agree by chance
        return None
    return 0 if units[0] > 5 * units[1] else 1
