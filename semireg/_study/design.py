"""From the arguments ``probability`` and ``strata`` to the `Plan` of the labels."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from semireg._core.sample import Sample
from semireg._formula import describe_rows, listing, twin_notes
from semireg._study.balance import are_clustered, imbalance_note
from semireg._study.choosing import leading_axes, standard_columns
from semireg._study.sampling import Plan, effective_count
from semireg._study.table import Part, Table, column_of
from semireg._utils.types import Bools, Floats, Ints

PROBABILITY, GAIN = ".probability", ".gain"  # the columns that suggest_labels adds
DRAWN_GROUPS = "drawn groups"  # the key in their attrs for the column by which groups were drawn
COMPARED_ROWS, COMPARED_AXES = 5000, 30  # of the unlabeled rows, when the chances are estimated
SHORTFALL = 4.0  # standard errors by which the weights may miss the table's size


class SamplingDesign(NamedTuple):
    plan: Plan
    is_clustered: bool  # whether groups were drawn, and not rows
    notes: list[str]  # what was assumed
    doubts: list[str]  # what speaks against it


def read_design(table: Table, probability: Any, strata: str | None) -> SamplingDesign:
    model, sample, count = table.model, table.model.sample, table.model.counts.labeled
    names, codes, rest = _strata(table, strata)
    within = "" if strata is None else f" within each level of {strata}"
    if probability is None:
        odds, doubts = np.ones(count), list(filter(None, [imbalance_note(table, strata)]))
        notes = [f"The labeled {{}} are taken to be a simple random sample{within}."]
    elif isinstance(probability, str) and probability == "estimate":
        odds, doubts = _estimated_odds(table), []
        notes = [
            "The chance of a label was estimated from the predictors. This assumes that nothing "
            "else decided which {} were labeled, and that every kind of row had some chance."
        ]
    else:
        odds, drawn, doubts = _given_odds(table, probability, codes, rest)
        notes = [f"{drawn:,} labels come from {{}} drawn with known probabilities{within}."]
        if drawn < count:
            notes[0] += (
                f" The other {count - drawn:,} train the fit, and count only for themselves."
            )
    totals = np.bincount(codes, odds, len(names))
    if (empty := (totals == 0) & (rest > 0)).any():
        where = (
            "" if strata is None else f" where {strata!r} is {listing(names[empty].tolist(), 5)}"
        )
        kind = "label" if probability is None else "label with a probability below 1"
        raise ValueError(
            f"No {kind} stands for the {rest[empty].sum():,.0f} unlabeled rows{where}. Label some "
            f"of them at random{', or merge that stratum with another' * (strata is not None)}."
        )
    others = odds * (rest / np.where(totals > 0, totals, 1))[codes]
    is_clustered = are_clustered(sample, sample.groups, others > 0)
    units = np.arange(count)
    if is_clustered:
        units = np.unique(sample.turns * len(names) + codes, return_inverse=True)[1]
    doubts += [*twin_notes(strata or "", [*names]), *_other_groups(table, probability, others > 0)]
    notes[0] = notes[0].replace("{}", "groups" if is_clustered else "rows", 1)
    if not model.counts.unlabeled:
        notes = ["Every row is labeled."]
    if dropped := model.counts.dropped:
        notes.append(f"Rows that lack a predictor ({dropped:,}) are not covered.")
    return SamplingDesign(Plan(others, codes, units, sample.turns), is_clustered, notes, doubts)


def _rounds(probability: Any) -> list[Any]:
    is_list = isinstance(probability, list | tuple) and len(probability) > 0
    is_rounds = is_list and all(isinstance(p, str | pd.Series | pd.DataFrame) for p in probability)
    return list(probability) if is_rounds else [probability]


def _other_groups(table: Table, probability: Any, drawn: Bools) -> Iterator[str]:
    """Doubts where the labels were drawn in groups that the fit's own groups do not contain."""
    sample, held = table.model.sample, table.held
    told = [getattr(one, "attrs", {}).get(DRAWN_GROUPS) for one in _rounds(probability)]
    for name in dict.fromkeys([*filter(None, told), *table.model.frame.design.group_variables]):
        if name in held.data:
            codes = pd.factorize(held.data[name].iloc[held.kept], use_na_sentinel=False)[0]
            spans = pd.Series(sample.turns[drawn]).groupby(codes[sample.labeled[drawn]]).nunique()
            if not ((spans > 1).any() and are_clustered(sample, codes, drawn)):
                continue
        yield (
            f"The labels were drawn in whole groups of {name}, which this fit does not treat as "
            f"its groups, so the interval may be far too narrow. Fit with groups={name!r}."
        )


def _count_strata(strata: str, part: Part) -> pd.Series:
    return pd.Series(part.at_rest(strata, "strata")).value_counts(dropna=False)


def _strata(table: Table, strata: str | None) -> tuple[pd.Index, Ints, Floats]:
    """Their names, the labels' codes, and the unlabeled rows in each."""
    if strata is None:
        return *table.levels(None, "strata", [])[:2], np.array([table.model.counts.unlabeled])
    counts = pd.concat(table.map(partial(_count_strata, strata))).loc[lambda c: c > 0]
    names, codes, rest = table.levels(strata, "strata", counts.index)
    if names.hasnans:
        raise ValueError(
            f"`strata`: {strata!r} is missing in some rows. Give those a stratum of their own."
        )
    return names, codes, np.bincount(rest, counts, len(names)).astype(float)


def _given_odds(
    table: Table, probability: Any, strata: Ints, rests: Floats
) -> tuple[Floats, int, list[str]]:
    """Each label's odds against being drawn, how many have any, and doubts about them.

    The weights are scaled to the size of each stratum, as in Hájek's estimator. Each of several
    rounds is a sample of the rest, so they are pooled by their effective sizes.
    """
    count = table.model.counts.labeled
    odds, drawn, doubts = np.zeros(count), np.zeros(count, bool), []
    for given in _rounds(probability):
        chances, unanswered = _chances(table, given)
        known = ~np.isnan(chances)
        if (twice := known & drawn).any():
            raise ValueError(
                f"`probability` has two rounds for {describe_rows(table.model.label_index, twice)}"
                ". Keep each label in the round that first drew it."
            )
        own = np.where(known, 1 / chances - 1, 0)
        weights = (own + 1) * (own > 0)
        sizes, totals = (np.bincount(strata, one, len(rests)) for one in (own > 0, weights))
        scaled = np.maximum(weights * ((rests + sizes) / totals.clip(1))[strata] - 1, 0)
        odds += scaled * effective_count(scaled) / (scaled.sum() or 1)
        drawn |= known
        if unanswered:
            doubts.append(
                f"{unanswered:,} of the rows in `probability` have no label. If the data's index "
                "has changed since the draw, restore it. Otherwise they are taken to be like the "
                "drawn rows that have one; if they are not, the estimate is biased."
            )
        elif own.any():
            doubts += _miscount(table, own, count - int(known.sum()))
    return odds, int(drawn.sum()), doubts


def _miscount(table: Table, odds: Floats, other_labels: int) -> list[str]:
    """A doubt if one round's odds stand for far fewer or far more rows than it left undrawn.

    The error of their sum is that which independent draws of rows or groups would give.
    """
    rest, total = table.model.counts.unlabeled, odds.sum()
    seen = np.linalg.norm(np.bincount(table.model.sample.turns, np.sqrt(odds * (odds + 1))))
    nearest = np.clip(total, rest, rest + other_labels)
    if abs(total - nearest) <= SHORTFALL * seen * np.sqrt(nearest / total):
        return []
    message = (
        f"By their probabilities the labels stand for about {total:,.0f} unlabeled rows, but there "
        f"are {rest:,}. "
    ) + (
        "If they were drawn from only a part of the table, fit to that part: they say nothing of "
        "the others."
        if total < rest
        else "An estimate covers only the fit's rows, so fit to the whole table from which they "
        "were drawn, with NaN for each unknown response."
    )
    if not rest:
        raise ValueError(message)
    return [message]


def _chances(table: Table, given: Any) -> tuple[Floats, int]:
    """Each label's probability, or NaN; and how many rows were drawn but have no label."""
    held = table.held
    if isinstance(given, pd.DataFrame):
        given = given.get(PROBABILITY, given.get(GAIN, given))
    if (given if isinstance(given, str) else getattr(given, "name", None)) == GAIN:
        raise ValueError(
            "Rows chosen with goal='predict' are no random sample, and .gain is no probability. "
            "Add a sample from suggest_labels(goal='estimate'), and give only its .probability."
        )
    if isinstance(given, str) and table.lazy is not None:
        values = _checked(column_of(table.labels, given, "probability"))
        unanswered = sum(table.map(partial(_count_chances, given)))
    else:
        column = column_of(held.data, given, "probability") if isinstance(given, str) else given
        every = _checked(_aligned(column, table))
        values = every[held.kept[held.is_labeled]]
        unanswered = int(np.sum(~np.isnan(every[held.rest])))
    if np.isnan(values).all():
        raise ValueError(
            "`probability` has a value for none of the labeled rows. Check that it has the index "
            "of the data, and that the fit was made after the drawn rows were labeled."
        )
    return values, 0 if unanswered == table.model.counts.unlabeled else unanswered


def _count_chances(name: str, part: Part) -> int:
    chances = _checked(column_of(part.data, name, "probability").iloc[part.rest])
    return int(np.sum(~np.isnan(chances)))


def _aligned(given: Any, table: Table) -> pd.Series:
    index = table.model.frame.data.index
    if not isinstance(given, pd.Series):
        if np.ndim(given) != 1 or table.lazy is not None:
            raise TypeError(
                "`probability` must be a column's name, a pandas Series on the data's index, a "
                f"list of those for several rounds, or 'estimate'; got {type(given).__name__}."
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
    if (unknown := ~given.index.isin(index)).any():
        raise ValueError(
            f"The index of `probability` does not match the data's: the fit does not hold "
            f"{describe_rows(given.index, unknown)}. Keep the index that suggest_labels returned, "
            "or put the probabilities in a column of the data and pass its name."
        )
    return given.reindex(index)


def _checked(column: pd.Series) -> Floats:
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    bad: Bools = column.notna().to_numpy() & ~((values > 0) & (values <= 1))
    if bad.any():
        raise ValueError(
            f"`probability` must be above 0 and at most 1, but is {column[bad].tolist()[0]!r} in "
            f"{describe_rows(column.index, bad)}. For a sampling weight w, give 1 / w. For a row "
            "that was not drawn at random, give NaN."
        )
    return values


def _estimated_odds(table: Table) -> Floats:
    """From a logistic regression on the standardized columns, with standard normal priors."""
    sample: Sample = table.model.sample
    if "estimate" in table.held.data:
        raise ValueError(
            "probability='estimate' could mean the column of that name. Pass that column as a "
            "Series, or rename it to have the probabilities estimated."
        )
    count, others = len(sample.labeled), sample.some_rows(COMPARED_ROWS, ~sample.is_labeled)
    columns = standard_columns(sample.predictors, sample.x[np.r_[sample.labeled, others]])
    x = np.column_stack([np.ones(len(columns)), leading_axes(columns, COMPARED_AXES)])
    is_other, precisions = np.arange(len(x)) >= count, np.r_[1e-4, np.ones(x.shape[1] - 1)]

    def cost(slopes: Floats) -> tuple[float, Floats]:
        eta, pull = x @ slopes, precisions * slopes
        value = np.logaddexp(0, eta).sum() - eta[is_other].sum() + pull @ slopes / 2
        return value, (special.expit(eta) - is_other) @ x + pull

    best = optimize.minimize(cost, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x
    return np.exp(x[:count] @ best)
