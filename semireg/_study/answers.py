"""A table of estimates with their errors, and contrasts among its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from semireg._formula import listing
from semireg._inference.contrasts import contrast_weights, label
from semireg._inference.multiplicity import ADJUSTMENTS, adjusted, t_limit
from semireg._study.design import divided
from semireg._study.estimator import Errors, Problem
from semireg._study.evidence import Evidence
from semireg._study.table import column_names
from semireg._utils.checks import require_alpha, require_choice
from semireg._utils.types import Floats, Ints

# What the column "method" says of each estimate.
ASSISTED = "model-assisted"
LABELS_ALONE = "labels alone"
SMALL_AREA = "small area"
CENSUS = "census"
NO_ESTIMATE = "too few labels"


class Precision(NamedTuple):
    """The arguments that every estimate takes, which say what its interval is for."""

    alpha: float
    finite: bool
    n_jobs: int | None

    @classmethod
    def read(cls, alpha: Any, finite: Any, n_jobs: int | None = None) -> Self:
        if not isinstance(finite, bool | np.bool_):
            raise TypeError(f"`finite` must be True or False; got {finite!r}.")
        return cls(require_alpha(alpha), bool(finite), n_jobs)

    def problem(self, evidence: Evidence, observed: Any, expected: Any, levels: Ints) -> Problem:
        dependent = None if self.finite else evidence.survey.dependent_groups
        return Problem(observed, expected, evidence.design, evidence.folds, levels, dependent)

    def notes(self, evidence: Evidence) -> list[str]:
        notes = [*evidence.notes, *evidence.survey.scale_notes(evidence.fits)]
        if not self.finite:
            notes.append("The interval is for the population from which the table was drawn.")
        return notes


@dataclass(frozen=True, eq=False)
class Answers:
    """Estimates in the order of ``index``, or contrasts of them. Arrays have an entry for each."""

    title: str
    index: pd.Index
    values: Floats
    errors: Errors
    labels_only: Floats
    labels_only_errors: Floats
    labels: Ints
    methods: Any
    alpha: float
    notes: Sequence[str]
    has_tails: bool = True  # whether the errors may have long tails, as those of a share cannot
    ends: Floats | None = None  # of intervals that are not the estimate plus or minus a margin
    compared: Sequence[str] = ()  # the levels of the index that a contrast runs across by default
    contrasts: tuple[str, ...] = ()  # those that hold contrasts
    adjust: str = "none"

    @cached_property
    def std_errors(self) -> Floats:
        return np.where(np.isnan(self.values), np.nan, np.sqrt(self.errors.variances))

    @cached_property
    def df(self) -> Floats:
        return np.where(np.isnan(self.std_errors), np.nan, self.errors.df(self.has_tails))

    @cached_property
    def table(self) -> pd.DataFrame:
        reach = t_limit(self.alpha, self.df)
        tests = {}
        if self.contrasts:
            statistics = divided(self.values, self.std_errors, np.nan)
            tests = {"statistic": statistics, "p_value": np.full(len(statistics), np.nan)}
            for family in self._families(self.contrasts):
                at = family[~np.isnan(statistics[family])]
                tested = adjusted(self.adjust, statistics[at], self.df[at], self.alpha)
                tests["p_value"][at], reach[at] = tested
        ends = self.ends
        if ends is None:
            ends = self.values[:, None] + np.outer(reach * self.std_errors, [-1, 1])
        columns: dict[str, Any] = {
            "estimate": self.values,
            "std_error": self.std_errors,
            "df": self.df,
        }
        columns |= {"conf_low": ends[:, 0], "conf_high": ends[:, 1]}
        columns |= {"labels_only": self.labels_only, "labels": self.labels, "method": self.methods}
        return pd.DataFrame(columns | tests, self.index)

    def take(self, places: Ints, index: pd.Index) -> Self:
        """Keep some estimates, under new names."""
        names = ("values", "labels_only", "labels_only_errors", "labels", "methods", "ends")
        arrays = {name: getattr(self, name) for name in names}
        arrays = {name: array[places] for name, array in arrays.items() if array is not None}
        return replace(self, index=index, errors=self.errors.take(places), **arrays)

    def sorted(self, names: Sequence[str]) -> Self:
        """Put the levels of the index in this order, and sort the rows by them."""
        if not isinstance(self.index, pd.MultiIndex):
            return self
        index = self.index.reorder_levels(list(names))
        codes = [np.where(each < 0, each.max() + 1, each) for each in index.codes]
        order = np.lexsort(codes[::-1])
        return self.take(order, index[order])

    def _families(self, across: Sequence[str]) -> list[Ints]:
        """List the rows that share every level of the index but those ``across``."""
        keys = self.index.to_frame(index=False)
        others = [name for name in keys if name not in across]
        if not others:
            return [np.arange(len(keys))]
        codes = keys.groupby(others, sort=False, dropna=False, observed=True).ngroup().to_numpy()
        return [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]

    def contrast(self, method: Any, adjust: Any, reference: Any, across: Any) -> Self:
        """Compare the estimates across some levels of the index, within each of the others."""
        names = self._across(across)
        is_pairwise = isinstance(method, str) and method == "pairwise" and not self.contrasts
        if adjust is None:
            adjust = "none" if isinstance(method, Mapping) else "holm"
            adjust = "tukey" if is_pairwise else adjust
        if require_choice("adjust", adjust, ADJUSTMENTS) == "tukey" and not is_pairwise:
            raise ValueError(
                "Tukey's adjustment is for all pairs of estimates. Otherwise use adjust='holm'."
            )

        # Every family is compared over all the levels, and loses the contrasts of any it lacks.
        keys = self.index.to_frame(index=False)
        texts = np.array(
            [" ".join(map(label, key)) for key in keys[names].astype(object).to_numpy()]
        )
        if set(names) & set(self.contrasts):
            texts = np.char.add(np.char.add("(", texts), ")")
        families = self._families(names)
        longest = max(families, key=len)
        levels = pd.Index(pd.unique(np.r_[texts[longest], texts]))
        weights, titles = contrast_weights(
            method, list(levels), reference, names, "-", len(families)
        )
        blocks, rows, kept = [], [], []
        for family in families:
            entries = (np.ones(len(family)), (levels.get_indexer(texts[family]), family))
            chosen = sparse.csr_array(entries, (len(levels), len(keys)))
            is_whole = abs(weights) @ (1 - chosen.sum(axis=1)) == 0
            blocks.append((weights @ chosen)[np.flatnonzero(is_whole)])
            rows += [family[0]] * is_whole.sum()
            kept += np.array(titles)[is_whole].tolist()
        name = f"{':'.join(names)} contrast" if self.contrasts else "contrast"
        keys = keys.drop(columns=names).iloc[rows].assign(**{name: kept})
        index = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys[name])
        contrasts = (*(each for each in self.contrasts if each in keys), name)
        combined = self._combined(sparse.vstack(blocks, "csr"), index)
        compared = [each for each in keys.columns if each not in contrasts]
        return replace(combined, compared=compared, contrasts=contrasts, adjust=adjust)

    def _across(self, across: Any) -> list[str]:
        names = list(self.compared) if across is None else column_names(across, "across")
        for name in names:
            if name not in self.index.names:
                raise ValueError(
                    f"`across` names {name!r}, which is not in this table. Choose from "
                    f"{listing(filter(None, self.index.names))}."
                )
        if not names or len(self.index) < 2:
            raise ValueError("There is nothing to compare. Give the estimate a column as `by`.")
        return names

    def _combined(self, weights: Any, index: pd.Index) -> Self:
        is_used = weights != 0
        methods = np.full(len(index), CENSUS, object)
        for method in (LABELS_ALONE, ASSISTED, SMALL_AREA, NO_ESTIMATE):  # the weakest is named
            methods[is_used @ (self.methods == method)] = method
        return replace(
            self,
            index=index,
            values=weights @ self.values,
            errors=self.errors.combined(weights),
            labels_only=weights @ self.labels_only,
            labels_only_errors=np.full(len(index), np.nan),
            labels=is_used @ self.labels,
            methods=methods,
            ends=None,
        )


def product_index(first: pd.Index, second: pd.Index) -> pd.Index:
    """Cross two indexes, keeping the order of their levels. An unnamed one has a single row."""
    if first.names == [None] or second.names == [None]:
        return first if second.names == [None] else second
    levels: list[Any] = []
    codes: list[Any] = []
    pairs = np.divmod(np.arange(len(first) * len(second)), len(second))
    for index, places in zip((first, second), pairs, strict=True):
        index_levels, index_codes = _levels_and_codes(index)
        levels += index_levels
        codes += [each[places] for each in index_codes]
    return pd.MultiIndex(levels, codes, names=[*first.names, *second.names])


def _levels_and_codes(index: pd.Index) -> tuple[list[Any], list[Any]]:
    if isinstance(index, pd.MultiIndex):
        return list(index.levels), list(index.codes)
    codes, levels = pd.factorize(index)
    return [levels], [codes]
