"""Fill the gaps in predictors, by a rule that is learned from all rows without the response.

A factor takes its commonest level. A number takes its linear regression on whichever other
predictors its row has. All those regressions come from one covariance matrix, which the EM
algorithm estimates from the incomplete rows (Dempster, Laird and Rubin, 1977).
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, require_finite
from semireg._formula.text import MAX_LEVELS
from semireg._utils.memory import require_memory
from semireg._utils.records import record
from semireg._utils.types import Bools, Floats, Ints

EM_TOLERANCE = 1e-4  # in the covariances of standardized columns
EM_STEPS = 3, 50  # the fewest and the most; a table with many gaps a row gets fewer
EM_OPERATIONS = 1e10  # a few seconds
LEARNING_ROWS = 10_000  # enough to know a correlation to 0.01
SOLVED_CELLS = 2_000_000  # bounds the memory of the regressions that are solved at once


@record("imputer")
@dataclass(eq=False)
class Imputer:
    """A normal model of the predictors, coded as numbers from 0 to 1 and indicators of levels."""

    numbers: dict[str, Floats]  # each number's range, or all its values if it is discrete
    levels: dict[str, list[Any]]  # of each factor, with the commonest first
    discrete: list[str]  # the numbers that must keep to their observed values
    mean: Floats
    sd: Floats
    precision: Floats  # of the standardized columns

    @classmethod
    def learn(
        cls, columns: Mapping[str, Column], index: pd.Index, discrete: Collection[str | None]
    ) -> Self:
        numbers = {}
        levels = {}
        for name, column in columns.items():
            require_finite(column, ~column.missing, index)
            known = column.values[~column.missing]
            if not len(known):
                raise ValueError(
                    f"The predictor {name!r} is missing in every row, so there is nothing to "
                    "impute it from. Leave it out."
                )
            if column.variable.kind not in ("numeric", "date"):
                counts = [item for item in pd.Series(known).value_counts().items() if item[1]]
                counts.sort(key=lambda item: (-item[1], str(item[0])))
                levels[name] = [level for level, _ in counts[:MAX_LEVELS]]
            elif name in discrete:
                numbers[name] = np.unique(known)
            else:
                numbers[name] = np.array([known.min(), known.max()])
        width = len(numbers) + sum(len(known) - 1 for known in levels.values())
        n_rows = min(len(index), LEARNING_ROWS)
        require_memory(4 * width * (width + n_rows), "Imputing", "Use fewer predictors.")
        discrete = [name for name in columns if name in discrete]
        imputer = cls(numbers, levels, discrete, np.zeros(width), np.ones(width), np.eye(width))
        rows = np.linspace(0, len(index) - 1, n_rows).astype(int)
        imputer._estimate(imputer._encode(columns, rows))
        return imputer

    def _encode(self, columns: Mapping[str, Column], rows: Ints) -> Floats:
        """Code some rows: first the numbers, then the indicators. A gap is NaN."""
        parts = [np.empty((len(rows), 0))]
        for name, known in (self.numbers | self.levels).items():
            part = np.full((len(rows), 1 if name in self.numbers else len(known) - 1), np.nan)
            parts.append(part)
            if name not in columns or columns[name].missing[rows].all():
                continue
            is_present = ~columns[name].missing[rows]
            values = columns[name].values[rows[is_present]]
            if name in self.numbers:  # clipped, so that a wild value cannot spoil the others
                low, high = known[0], known[-1]
                part[is_present, 0] = (np.clip(values, low, high) - low) / (high - low or 1)
            else:
                codes = pd.Index(known, dtype=object).get_indexer(pd.Index(values, dtype=object))
                part[is_present] = codes[:, None] == np.arange(1, len(known))
        return np.hstack(parts)

    def _estimate(self, x: Floats) -> None:
        """Estimate the mean and the precision by EM."""
        n_rows, width = x.shape
        table = pd.DataFrame(x)
        self.mean = table.mean().fillna(0.5).to_numpy()
        self.sd = table.std(ddof=0).where(lambda sd: sd > 0, 1.0).to_numpy()
        ridge = np.eye(width) * width / n_rows  # as if from one further row for each column
        gaps = self._number_gaps(x)
        cost = x.size * width + (gaps.sum(axis=1) ** 3).sum()
        covariance = np.eye(width)
        for _ in range(int(np.clip(EM_OPERATIONS / max(cost, 1), *EM_STEPS))):
            z, uncertainty = self._expect(x, gaps)
            shift = z.mean(axis=0)
            self.mean = self.mean + shift * self.sd
            z = z - shift
            before = covariance
            covariance = (z.T @ z + uncertainty) / n_rows + ridge
            self.precision = np.linalg.inv(covariance)
            if np.abs(covariance - before).max(initial=0) < EM_TOLERANCE:
                break

    def _number_gaps(self, x: Floats) -> Bools:
        return np.isnan(x[:, : len(self.numbers)])

    def _expect(self, x: Floats, gaps: Bools) -> tuple[Floats, Floats]:
        """Standardize the rows, with each of the ``gaps`` at its conditional mean.

        Any other unknown is at its overall mean. Also return the summed covariance of the gaps.
        """
        z = np.nan_to_num((x - self.mean) / self.sd)
        gradient = z @ self.precision
        uncertainty = np.zeros_like(self.precision)
        for rows, places in _by_count(gaps):
            square = places[:, :, None], places[:, None, :]
            covariance = np.linalg.inv(self.precision[square])
            z[rows, places] = -np.einsum("nij,nj->ni", covariance, gradient[rows, places])
            np.add.at(uncertainty, square, covariance)
        return z, uncertainty

    def fill(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """Fill the gaps of these columns. A row's values depend on no other row."""
        filled = dict(columns)
        gappy = [name for name in columns if columns[name].missing.any()]
        numbers = [name for name in self.numbers if name in gappy]
        if numbers:
            rows = np.flatnonzero(np.any([columns[name].missing for name in numbers], axis=0))
            parts = []
            for some in np.array_split(rows, 1 + len(rows) * len(self.mean) // SOLVED_CELLS):
                x = self._encode(columns, some)
                parts.append(self._expect(x, self._number_gaps(x))[0] * self.sd + self.mean)
            shares = dict(zip(self.numbers, np.vstack(parts).T, strict=False))
            for name in numbers:
                guesses = self._decode(name, shares[name][columns[name].missing[rows]])
                filled[name] = _with_values(columns[name], guesses)
        for name in self.levels.keys() & gappy:
            filled[name] = _with_values(columns[name], self.levels[name][0])
        return filled

    def _decode(self, name: str, shares: Floats) -> Floats:
        """Turn shares of a number's range into values that it can take."""
        known = self.numbers[name]
        values = np.clip(known[0] + shares * (known[-1] - known[0]), known[0], known[-1])
        if name in self.discrete:
            return known[np.searchsorted((known[1:] + known[:-1]) / 2, values)]
        return values


def _with_values(column: Column, guesses: Any) -> Column:
    """Put these values in a column's gaps."""
    kind = column.variable.kind
    if kind == "category":
        values = column.values.copy()
    else:
        values = np.array(column.values, {"boolean": bool, "text": object}.get(kind, float))
    values[column.missing] = guesses
    return replace(column, values=values, missing=np.zeros(len(values), bool))


def _by_count(gaps: Bools) -> Iterator[tuple[Ints, Ints]]:
    """Yield sets of rows with equally many gaps: the rows as a column, and their gaps' places."""
    counts = gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // SOLVED_CELLS):
            yield rows[:, None], np.nonzero(gaps[rows])[1].reshape(len(rows), count)
