"""The rounds of labels that were drawn elsewhere, from what the user says and the table shows.

A slip here gives a confident wrong answer, so each claim is checked. Given no design, the labels
must look like a random sample. Given probabilities, a round must stand for the whole table. And
labels that keep to some groups are taken to have been drawn in those groups.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from semireg._formula import Design, Reading, describe_rows
from semireg._study import balance
from semireg._study.choosing import leading_axes, standard_columns
from semireg._study.design import Round, divided
from semireg._study.drawing import Positions
from semireg._study.table import (
    Population,
    column_names,
    column_of,
    complete_levels,
    crossed,
    sides_of,
)
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats, Ints

PROBABILITY = ".probability"  # the columns that suggest_labels adds
GAIN = ".gain"
DRAW = "draw"  # the key in their attrs for the table's size, the strata and the groups
PLAINLY = 1e-4  # the level of the tests that refuse a design
ROUNDING = 0.02  # the share by which rounded probabilities may miss the table's size
FEWEST_GROUPS = 4  # labels in fewer levels of an unnamed column are no sample of its levels
SEARCHED_COLUMNS = 100  # for groups and strata that were not named
COMPARED_ROWS = 5000  # of the unlabeled rows, when the chances are estimated
COMPARED_AXES = 30


@dataclass(eq=False)
class Declaration:
    """A table whose labels were drawn elsewhere. Reading its rounds also gathers the notes."""

    population: Population
    is_labeled: Bools
    design: Design  # of the predictors
    responses: Sequence[str]
    groups: Sequence[str]  # that the fit takes to be dependent
    seed: int
    objection: str | None = None  # if labels that were given no design are plainly not random
    notes: list[str] = field(default_factory=list)

    def rounds(self, probability: Any, strata: Any) -> list[Round]:
        data = self.population.data
        if probability is None and PROBABILITY in data and data[PROBABILITY].notna().any():
            probability = PROBABILITY
        keyword = probability if isinstance(probability, str) else None
        if keyword in ("equal", "estimate") and keyword in data:
            raise ValueError(
                f"probability={keyword!r} could mean the column of that name. Pass that column as "
                "a Series, or rename it."
            )
        if probability is not None and keyword not in ("equal", "estimate"):
            return self._given_rounds(probability, strata)

        drawn = self._round(self.is_labeled.astype(float), strata, ())
        rates = divided(
            np.bincount(drawn.strata, self.is_labeled),
            np.bincount(drawn.strata, self.population.counts),
        )
        chances = rates[drawn.strata]
        drawn = drawn._replace(probabilities=chances[drawn.rows], chances=chances)
        if not self.is_labeled.all():
            what = "rows" if drawn.groups is None else "groups"
            within = f" within each level of {drawn.stratified_by}" if drawn.stratified_by else ""
            note = f"The labeled {what} are taken to be a simple random sample{within}."
            if keyword == "estimate":
                drawn = drawn._replace(probabilities=self._estimated_chances())
                note = (
                    "The chance of a label was estimated from the predictors. This assumes that "
                    f"nothing else decided which {what} were labeled, and that every kind of row "
                    "had some chance."
                )
            self.notes.insert(0, note)
            if probability is None:
                self._test_random(drawn, within)
        return [drawn]

    def _round(self, probabilities: Floats, strata: Any, groups: Sequence[str]) -> Round:
        """Make a round of the rows that have a probability, in its strata and any groups."""
        names = column_names(strata, "strata")
        codes = complete_levels(self.population.data, names, "strata")[0]
        rows = np.flatnonzero(probabilities > 0)
        is_drawn = (probabilities > 0) & self.is_labeled
        drawn_groups = self._drawn_groups(is_drawn, codes, groups)
        stratified_by = ", ".join(names) or None
        return Round(rows, probabilities[rows], probabilities, codes, drawn_groups, stratified_by)

    def _other_columns(self) -> Iterator[tuple[str, Ints]]:
        """Code each column that could name groups or strata, and is no plain predictor."""
        data = self.population.data
        used = {*self.design.effect_variables, *self.design.block_variables, PROBABILITY}
        used.update(self.responses)
        for name, column in data.iloc[:, :SEARCHED_COLUMNS].items():
            is_measure = column.dtype.kind == "f" and (column % 1 > 0).any()
            if name in used or is_measure or column.hasnans:
                continue
            if pd.api.types.is_hashable(column.iloc[0]):
                yield str(name), pd.factorize(column)[0]

    def _drawn_groups(self, is_drawn: Bools, strata: Ints, told: Sequence[str]) -> Ints | None:
        """Find the widest groups to which the labels keep. Names may restart in each stratum."""
        data = self.population.data
        if told and all(name in data for name in told):
            return crossed(strata, complete_levels(data, told, "groups")[0])
        if told:
            raise ValueError(
                f"The labels were drawn in whole groups of {', '.join(told)}, which this fit's "
                "table lacks. Fit to a table that has them."
            )
        candidates = dict(self._other_columns())
        fitted = ":".join(self.groups)
        if self.groups:
            codes = complete_levels(data, self.groups, "groups")[0]
            nested = {
                f"{name}:{fitted}": crossed(outer, codes) for name, outer in candidates.items()
            }
            candidates = {fitted: codes} | candidates | nested
        best, fewest = None, np.inf
        for name, codes in candidates.items():
            groups = crossed(strata, codes)
            count = len(np.unique(groups[is_drawn]))
            is_enough = name == fitted or count >= FEWEST_GROUPS
            if (
                is_enough
                and count < fewest
                and balance.are_clustered(groups, is_drawn, ~self.is_labeled)
            ):
                best, fewest = name, count
        if best is None:
            return None
        if best != fitted:
            self.notes.append(
                f"The labels keep to {fewest} groups of {best}, so those are taken to be what "
                "was drawn."
            )
        return crossed(strata, candidates[best])

    def _imbalance(self, drawn: Round, level: float) -> str | None:
        """Describe a predictor in which a round's rows differ from the others."""
        data, counts = self.population
        is_drawn = np.isin(np.arange(len(data)), drawn.rows)
        if is_drawn.all():
            return None
        # A costly predictor is known just where the labels are, and says nothing of the draw.
        costly = [name for name in self.design.variables if data[name][~is_drawn].isna().all()]
        labelling = balance.Labelling(
            data.drop(columns=costly), is_drawn, counts.sum(), drawn.strata, drawn.groups
        )
        return balance.worst_imbalance(
            balance.compare_rows(self.design, labelling, self.seed), level
        )

    def _test_random(self, drawn: Round, within: str) -> None:
        sign = self._imbalance(drawn, PLAINLY) or self._unnamed_strata(drawn)
        if sign:
            self.objection = (
                f"The labeled rows do not look like a random sample{within}: {sign}. An estimate "
                "would be biased. If they were drawn in strata or with unequal chances, give "
                "strata= or probability=. Otherwise add a random sample, from "
                "suggest_labels(goal='estimate'). To insist, pass probability='equal'."
            )
        sign = sign or self._imbalance(drawn, balance.LEVEL / 10)
        if sign:
            self.notes.append(f"They do not look like one: {sign}. See balance().")

    def _unnamed_strata(self, drawn: Round) -> str | None:
        """Describe another column whose levels differ in their rate of labels and in the labels."""
        if drawn.groups is not None:
            return None
        data = self.population.data
        ranks = pd.factorize(data[self.responses[0]].iloc[drawn.rows], sort=True)[0]
        for name, codes in self._other_columns():
            seen = np.bincount(codes, self.is_labeled)
            expected = np.bincount(codes, self.population.counts * drawn.chances)
            share = np.minimum(expected / len(drawn.rows), 1)
            law = (len(drawn.rows), share)
            tails = np.minimum(stats.binom.cdf(seen, *law), stats.binom.sf(seen - 1, *law))
            if 2 * len(seen) * tails.min() > PLAINLY or not np.ptp(ranks):
                continue
            levels = [ranks[codes[drawn.rows] == code] for code in np.flatnonzero(seen)]
            if len(levels) > 1 and stats.kruskal(*levels).pvalue < 5 * balance.LEVEL:
                worst = np.argmin(tails)
                return (
                    f"{seen[worst]:.0f} have {name} = {data[name].iloc[np.argmax(codes == worst)]}"
                    f", where {expected[worst]:.1f} would by chance"
                )
        return None

    def _given_rounds(self, probability: Any, strata: Any) -> list[Round]:
        data = self.population.data
        is_list = isinstance(probability, list | tuple) and len(probability) > 0
        is_rounds = is_list and not pd.api.types.is_number(probability[0])
        rounds, tables = [], []
        is_taken = np.zeros(len(data), bool)
        for given in probability if is_rounds else [probability]:
            draw = getattr(given, "attrs", {}).get(DRAW, {})
            chances = self._read_chances(given)
            is_frame = self._lists_undrawn_rows(chances, is_taken)
            probabilities = np.nan_to_num(chances * self.is_labeled if is_frame else chances)
            twice = is_taken & (probabilities > 0) & self.is_labeled
            if twice.any():
                raise ValueError(
                    f"`probability` has two rounds for {describe_rows(data.index, twice)}. Keep "
                    "each label in the round that first drew it."
                )
            is_taken |= (probabilities > 0) & self.is_labeled
            round_strata = strata or (draw.get("strata") if draw.get("strata") in [*data] else None)
            drawn = self._round(probabilities, round_strata, draw.get("groups", ()))
            if is_frame:
                chances = np.nan_to_num(chances)
                drawn = drawn._replace(chances=chances, strata=np.where(chances, drawn.strata, -1))
            rounds.append(drawn)
            tables.append(None if is_frame else draw.get("rows", np.nan))
        return self._checked(rounds, tables)

    def _lists_undrawn_rows(self, chances: Floats, is_taken: Bools) -> bool:
        """Whether probabilities are given for all the eligible rows, and not just the drawn."""
        is_listed = ~np.isnan(chances)
        if not np.any(is_listed & ~self.is_labeled):
            return False
        if np.all(is_listed | self.is_labeled | is_taken):
            return True
        # Chances add up to the number drawn, which is nearer to the labels than to the listed rows.
        labels = np.sum(is_listed & self.is_labeled)
        return bool(np.nansum(chances) > labels / 2 and is_listed.sum() > 2 * labels)

    def _checked(self, rounds: list[Round], tables: list[float | None]) -> list[Round]:
        """Give each round its chances at undrawn rows, in the strata that it stands for.

        ``tables`` has the size of the table from which each was drawn: NaN if that is unknown, and
        None if the round already has every row's chance. Where a round falls short and another
        does not, the first was drawn from a part, and its labels there count only for themselves.
        """
        reaches = [self._reach(drawn, rows) for drawn, rows in zip(rounds, tables, strict=True)]
        is_reached = np.any([is_exact for is_exact, _ in reaches], axis=0)
        checked = []
        for drawn, rows, (is_exact, is_near) in zip(rounds, tables, reaches, strict=True):
            if rows is not None:
                stands = is_exact | (is_near & ~is_reached)
                if np.any(stands & ~is_exact):
                    stands &= is_exact | (self._imbalance(drawn, balance.LEVEL) is None)
                drawn = _with_average_chances(drawn, stands)
            checked.append(drawn)

        is_covered = np.any([drawn.chances > 0 for drawn in checked], axis=0)
        for drawn, rows in zip(rounds, tables, strict=True):
            is_lost = ~is_covered[drawn.rows] & (drawn.probabilities < 1)
            if rows is not None and is_lost.any():
                raise ValueError(self._miscount(drawn))
        self._note_rounds(checked)
        return checked

    def _reach(self, drawn: Round, table_rows: float | None) -> tuple[Bools, Bools]:
        """Mark the rows of each stratum whose size a round's weights add up to.

        The first mark allows the error of a draw of fixed size, and the second that of independent
        draws. The table may have lost any of the other labels before the round was drawn.
        """
        counts = self.population.counts
        if table_rows is None:
            return drawn.chances > 0, drawn.chances > 0
        if not np.isnan(table_rows):
            is_whole = np.full(len(counts), abs(table_rows / counts.sum() - 1) <= ROUNDING)
            return is_whole, is_whole
        strata = drawn.strata[drawn.rows]
        count = drawn.strata.max() + 1
        most = np.bincount(drawn.strata, counts)
        is_other = self.is_labeled & (drawn.chances == 0)
        total = np.bincount(strata, 1 / drawn.probabilities, count)
        nearest = np.clip(total, most - np.bincount(drawn.strata, is_other), most)

        units = drawn.rows if drawn.groups is None else drawn.groups[drawn.rows]
        _, first, units = np.unique(units, return_index=True, return_inverse=True)
        weights = np.bincount(units, 1 / drawn.probabilities)
        squares = np.bincount(strata[first], weights**2, count)
        even = divided(total**2, np.bincount(strata[first], minlength=count))
        independent = squares * divided(nearest, total) * (1 - drawn.probabilities.min())
        miss = np.abs(total - nearest) - ROUNDING * nearest
        limit = stats.norm.isf(PLAINLY / 2)
        is_exact = miss <= limit / 2 * np.sqrt(np.maximum(squares - even, 0))
        is_near = is_exact | (miss <= limit * np.sqrt(independent))
        return is_exact[drawn.strata], is_near[drawn.strata]

    def _miscount(self, drawn: Round) -> str:
        total, rows = np.sum(1 / drawn.probabilities), self.population.counts.sum()
        start = f"By their probabilities the labels stand for about {total:,.0f} rows, but the "
        if total < rows:
            remedy = (
                "If they were drawn from only a part of it, they say nothing of the others: fit to "
                "that part, name the parts as strata=, or draw from the rest. A Study keeps track "
                "of that. If drawn rows came back empty, keep their probabilities too."
            )
        else:
            remedy = (
                "Fit to the whole table from which they were drawn, with NaN for each unknown "
                "response. For several rounds, give a list with the probabilities of each."
            )
        return f"{start}table has {rows:,.0f}. {remedy}"

    def _note_rounds(self, rounds: list[Round]) -> None:
        if self.is_labeled.all():
            return
        drawn = np.concatenate([each.rows for each in rounds])
        unanswered = np.sum(~self.is_labeled[drawn])
        if unanswered:
            warn(
                f"{unanswered:,} of the rows in `probability` have no label. If the data's index "
                "has changed since the draw, restore it. Otherwise they count as nonresponse."
            )

    def _read_chances(self, given: Any) -> Floats:
        """Read one round's probability for every row, with NaN where it has none."""
        data = self.population.data
        if isinstance(given, pd.DataFrame):
            given = given.get(PROBABILITY, given.get(GAIN, given))
        if (given if isinstance(given, str) else getattr(given, "name", None)) == GAIN:
            raise ValueError(
                "Rows chosen with goal='predict' are no random sample, and .gain is no "
                "probability. Add a sample from suggest_labels(goal='estimate'), and give only its "
                ".probability."
            )
        if isinstance(given, str):
            column = column_of(data, given, "probability")
        else:
            column = _aligned(given, self.population)
        chances = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        is_valid = (chances <= 1) & np.where(self.is_labeled, chances > 0, chances >= 0)
        bad = column.notna().to_numpy() & ~is_valid
        if bad.any():
            raise ValueError(
                f"`probability` must be above 0 and at most 1, but is {column[bad].tolist()[0]!r} "
                f"in {describe_rows(column.index, bad)}. For a sampling weight w, give 1 / w. For "
                "a row that was not drawn at random, give NaN."
            )
        if np.isnan(chances[self.is_labeled]).all():
            raise ValueError(
                "`probability` has a value for none of the labeled rows. Check that it has the "
                "index of the data, and that the fit was made after the drawn rows were labeled."
            )
        return chances

    def _estimated_chances(self) -> Floats:
        """Fit each label's chance by logistic regression, with standard normal priors."""
        data, counts = self.population
        reading = Reading(
            missing="impute", single_fill=True, namespace=self.design.functions, screen=False
        )
        formula = f"~ {sides_of(self.design.formula)[1]}"
        space = Positions.of_formula(formula, data[list(self.design.variables)], reading)
        others = np.random.default_rng(self.seed).permutation(np.flatnonzero(~self.is_labeled))
        rows = np.r_[np.flatnonzero(self.is_labeled), others[:COMPARED_ROWS]]
        columns = leading_axes(standard_columns(space.predictors, space.x[rows]), COMPARED_AXES)
        x = np.column_stack([np.ones(len(rows)), columns])
        is_other = ~self.is_labeled[rows]
        precisions = np.r_[1e-4, np.ones(columns.shape[1])]

        def cost(slopes: Floats) -> tuple[float, Floats]:
            eta = x @ slopes
            pull = precisions * slopes
            value = np.logaddexp(0, eta).sum() - eta[is_other].sum() + pull @ slopes / 2
            return value, (special.expit(eta) - is_other) @ x + pull

        best = optimize.minimize(cost, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x
        odds = np.exp(x[~is_other] @ best)
        return 1 / (1 + odds * (counts.sum() - len(odds)) / odds.sum())


def _with_average_chances(drawn: Round, stands: Bools) -> Round:
    """Keep the strata that a round stands for, and give their rows its rate of sampling."""
    kept = stands[drawn.rows]
    rows, probabilities = drawn.rows[kept], drawn.probabilities[kept]
    count = drawn.strata.max() + 1
    strata = drawn.strata[rows]
    sizes = np.bincount(strata, 1 / probabilities, count)
    rates = divided(np.bincount(strata, minlength=count), sizes)
    return drawn._replace(rows=rows, probabilities=probabilities, chances=rates[drawn.strata])


def _aligned(given: Any, population: Population) -> pd.Series:
    index = population.data.index
    if not isinstance(given, pd.Series):
        if np.ndim(given) != 1 or hasattr(given, "dask"):
            raise TypeError(
                "`probability` must be a column's name, a pandas Series on the data's index, a "
                f"list of those for several rounds, 'equal' or 'estimate'; got "
                f"{type(given).__name__}."
            )
        if len(given) != len(index):
            raise ValueError(
                f"`probability` has {len(given):,} values for {len(index):,} rows. Give a Series "
                "on the data's index, which may leave rows out."
            )
        return pd.Series(np.asarray(given), index)
    if given.index.equals(index):
        return given
    if not (index.is_unique and given.index.is_unique):
        raise ValueError(
            "`probability` cannot be matched with the data, because an index has repeated values. "
            "Put the probabilities in a column of the data, and pass its name."
        )
    unknown = ~given.index.isin(index)
    if unknown.any() and population.is_whole:
        raise ValueError(
            f"The index of `probability` does not match the data's: the fit does not hold "
            f"{describe_rows(given.index, unknown)}. Keep the index that suggest_labels returned, "
            "or put the probabilities in a column of the data and pass its name."
        )
    return given.reindex(index)
