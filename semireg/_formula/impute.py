"""Fill the gaps in predictors, by a rule that is learned from all rows without the response.

A factor takes its commonest level. A number takes its linear regression on whichever other
predictors its row has. All those regressions come from one covariance matrix, which the EM
algorithm estimates from the incomplete rows (Dempster, Laird and Rubin, 1977).
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from semireg._formula.columns import Column, require_finite
from semireg._formula.text import MAX_LEVELS
from semireg._utils.memory import require_memory
from semireg._utils.types import Bools, Floats, Ints

EM_TOLERANCE = 1e-4  # in the covariances of standardized columns
EM_STEPS = 3, 50  # the fewest and the most; a table with many gaps a row gets fewer
EM_OPERATIONS = 1e10  # a few seconds
LEARNING_ROWS = 10_000  # enough to know a correlation to 0.01
BLOCK_CELLS = 2_000_000  # bounds the memory of the regressions that are solved at once
_SAVED = {  # the keys of a saved state, which must not change, and the attributes that they hold
    "numbers": "_allowed",
    "levels": "_levels",
    "discrete": "_discrete",
    "mean": "_mean",
    "sd": "_sd",
    "precision": "_precision",
}


class Imputer:
    """``discrete`` names the numeric columns that must keep to their observed values."""

    def __init__(
        self, columns: Mapping[str, Column], index: pd.Index, discrete: Collection[str | None]
    ) -> None:
        self._allowed: dict[str, Floats] = {}  # each number's range, or all its values
        self._levels: dict[str, list[Any]] = {}  # the commonest first
        self._discrete = [name for name in columns if name in discrete]
        for name, column in columns.items():
            require_finite(column, ~column.missing, index)
            if not len(known := column.values[~column.missing]):
                raise ValueError(
                    f"The predictor {name!r} is missing in every row, so there is nothing to "
                    "impute it from. Leave it out."
                )
            if column.variable.kind in ("numeric", "date"):
                values = np.unique(known)
                self._allowed[name] = values if name in discrete else values[[0, -1]]
            else:
                counts = pd.Series(np.asarray(known, dtype=object)).value_counts()
                order = sorted(counts.items(), key=lambda item: (-item[1], str(item[0])))
                self._levels[name] = [level for level, _ in order[:MAX_LEVELS]]
        width = len(self._allowed) + sum(len(levels) - 1 for levels in self._levels.values())
        n = min(len(index), LEARNING_ROWS)
        require_memory(4 * width * (width + n), "Imputing", "Use fewer predictors.")
        self._learn(self._encode(columns, np.linspace(0, len(index) - 1, n).astype(int)))

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, name) for key, name in _SAVED.items()}

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> Self:
        imputer = cls.__new__(cls)
        vars(imputer).update({name: state[key] for key, name in _SAVED.items()})
        return imputer

    def _encode(self, columns: Mapping[str, Column], rows: Ints) -> Floats:
        """Numbers scaled to 0..1, then indicators of levels. NaN where unknown."""
        parts = [np.empty((len(rows), 0))]
        for name, known in (self._allowed | self._levels).items():
            is_number, column = name in self._allowed, columns.get(name)
            part = np.full((len(rows), 1 if is_number else len(known) - 1), np.nan)
            if column is not None and (present := ~column.missing[rows]).any():
                values = column.values[rows[present]]
                if is_number:  # a wild value must not spoil the others
                    values = np.clip(values, known[0], known[-1]) - known[0]
                    part[present, 0] = values / (known[-1] - known[0] or 1)
                else:
                    codes = pd.Index(known, dtype=object).get_indexer(
                        pd.Index(values, dtype=object)
                    )
                    part[present] = codes[:, None] == np.arange(1, len(known))
            parts.append(part)
        return np.hstack(parts)

    def _learn(self, x: Floats) -> None:
        table = pd.DataFrame(x)
        self._mean = table.mean().fillna(0.5).to_numpy()
        self._sd = table.std(ddof=0).where(lambda sd: sd > 0, 1.0).to_numpy()
        self._precision = np.eye(x.shape[1])
        ridge = np.diag(np.full(x.shape[1], x.shape[1] / len(x)))  # as if from one row a column
        cost = x.size * x.shape[1] + (np.isnan(x[:, : len(self._allowed)]).sum(axis=1) ** 3).sum()
        covariance = np.eye(x.shape[1])
        for _ in range(int(np.clip(EM_OPERATIONS / max(cost, 1), *EM_STEPS))):
            z, uncertainty = self._expect(x)
            shift = z.mean(axis=0)
            self._mean, z = self._mean + shift * self._sd, z - shift
            before, covariance = covariance, (z.T @ z + uncertainty) / len(z) + ridge
            self._precision = np.linalg.inv(covariance)
            if np.abs(covariance - before).max(initial=0) < EM_TOLERANCE:
                break

    def _expect(self, x: Floats) -> tuple[Floats, Floats]:
        """The standardized rows with each gap at its conditional mean, and the summed covariance
        of the gaps. An unknown level counts as the average of the levels."""
        z = np.nan_to_num((x - self._mean) / self._sd)
        gaps = np.isnan(x[:, : len(self._allowed)])
        pull, uncertainty = z @ self._precision, np.zeros_like(self._precision)
        for rows, where in _by_count(gaps):
            block = where[:, :, None], where[:, None, :]
            covariance = np.linalg.inv(self._precision[block])
            z[rows, where] = -np.einsum("nij,nj->ni", covariance, pull[rows, where])
            np.add.at(uncertainty, block, covariance)
        return z, uncertainty

    def fill(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """The columns without gaps. A row's values depend on no other row."""
        filled = dict(columns)
        gappy = [n for n in self._allowed if n in columns and columns[n].missing.any()]
        if gappy:
            rows = np.flatnonzero(np.any([columns[name].missing for name in gappy], axis=0))
            places = [list(self._allowed).index(name) for name in gappy]
            blocks = np.array_split(rows, 1 + len(rows) * len(self._mean) // BLOCK_CELLS)
            z = np.vstack([self._expect(self._encode(columns, b))[0][:, places] for b in blocks])
            for name, share in zip(
                gappy, (z * self._sd[places] + self._mean[places]).T, strict=True
            ):
                known, column = self._allowed[name], columns[name]
                guess = np.clip(known[0] + share * (known[-1] - known[0]), known[0], known[-1])
                if name in self._discrete:
                    guess = known[np.searchsorted((known[1:] + known[:-1]) / 2, guess)]
                values = np.array(column.values, dtype=float)
                values[column.missing] = guess[column.missing[rows]]
                filled[name] = replace(column, values=values, missing=np.zeros(len(values), bool))
        for name, levels in self._levels.items():
            if name in columns and (column := columns[name]).missing.any():
                if column.variable.kind == "category":
                    values = column.values.copy()
                else:
                    values = column.values.astype(
                        bool if column.variable.kind == "boolean" else object
                    )
                values[column.missing] = levels[0]
                filled[name] = replace(column, values=values, missing=np.zeros(len(values), bool))
        return filled


def _by_count(gaps: Bools) -> Iterator[tuple[Ints, Ints]]:
    """Blocks of rows with equally many gaps: the rows as a column, and where their gaps are."""
    counts = gaps.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        alike = np.flatnonzero(counts == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // BLOCK_CELLS):
            yield rows[:, None], np.nonzero(gaps[rows])[1].reshape(len(rows), count)
