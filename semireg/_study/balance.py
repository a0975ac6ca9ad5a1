"""Whether the labeled rows look like a random sample of the table."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse, stats

from semireg._core.sample import ALL, Sample
from semireg._formula import select
from semireg._inference.support import unlabeled_outside
from semireg._model.model import Model
from semireg._study.table import Table, column_of
from semireg._utils.exceptions import UnavailableError
from semireg._utils.markup import number
from semireg._utils.types import Bools, Floats, Ints

LEVEL = 0.01  # of the test behind the note
SHUFFLES = 499
TESTED_LABELS, TESTED_OTHERS = 1000, 2000
DESCRIBED_OTHERS = 20_000  # unlabeled rows whose means stand for those of all
MOST_LEVELS = 30  # of a factor, the commonest
_TESTED: "WeakKeyDictionary[Model, dict[str | None, pd.Series]]" = WeakKeyDictionary()
REMEDY = (
    "If they were drawn in strata or with unequal chances, give the estimates strata= or "
    "probability=. Otherwise add a random sample, from suggest_labels(goal='estimate')."
)


def are_clustered(sample: Sample, groups: Ints | None, drawn: Bools | slice = ALL) -> bool:
    """Whether the ``drawn`` labels keep to some groups, more than single rows would by chance.

    If rows are drawn, a label is as likely as an unlabeled row to have another label in its group.
    """
    if groups is None:
        return False
    own = groups[sample.labeled[drawn]]
    counts = np.bincount(own, minlength=groups.max() + 1)
    if not (reached := counts[groups[~sample.is_labeled]] > 0).any():
        return True
    share = reached.mean()
    pairs = len(own) / 2  # labels find company two at a time
    return bool(np.mean(counts[own] > 1) - share > 3 * np.sqrt(share * (1 - share) / pairs))


def _terms(model: Model, rows: Ints, with_groups: bool) -> Iterator[tuple[str, Floats]]:
    """Each numeric predictor, and an indicator for each level of a factor. Dates are in years."""
    design, frame = model.frame.design, model.frame
    names = [n for n in design.variables if with_groups or n not in design.group_variables]
    for name, column in select(frame.data.iloc[np.flatnonzero(frame.kept)[rows]], names).items():
        if design.variable_kinds[name] == "factor":
            codes, levels = pd.factorize(column.astype(object), sort=True)
            counts = np.bincount(codes + 1)[1:]
            for code in np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS]):
                if len(levels) != 2 or code:
                    yield f"{name}[{levels[code]}]", (codes == code).astype(float)
        else:
            values = design.read(column.to_frame(name), [name], fill=False)[0][name].values
            values = np.where(np.isnan(values), np.nanmean(values), values)
            yield name, 1970 + values / 365.25 if design.variable_kinds[name] == "date" else values


def _p_values(values: Floats, count: int, strata: Ints, seed: int) -> Floats:
    """Do the first ``count`` rows differ from the others in each column's middle or spread?

    The statistics are sums of ranks, and of their distances from the middle rank. The labels are
    shuffled within the strata, and each column is judged against the largest statistic of each
    shuffle. So the chance of any false alarm is that of one test (Westfall and Young).
    """
    ranks = stats.rankdata(values, axis=0) - (len(values) + 1) / 2
    scores = pd.DataFrame(np.hstack([ranks, np.abs(ranks)]))
    centered = (scores - scores.groupby(strata).transform("mean")).to_numpy()
    centered = centered / np.maximum(centered.std(axis=0), 1e-3)
    keys = strata + np.random.default_rng(seed).random((SHUFFLES, len(values)))
    drawn = np.argsort(keys, axis=1)[:, np.argsort(strata, kind="stable") < count]
    starts = count * np.arange(SHUFFLES + 1)
    sums = sparse.csr_array((np.ones(drawn.size), drawn.ravel(), starts), keys.shape) @ centered
    seen = np.abs(centered[:count].sum(axis=0)).reshape(2, -1).max(axis=0)
    return (1 + np.sum(np.abs(sums).max(axis=1)[:, None] >= seen - 1e-6, axis=0)) / (SHUFFLES + 1)


def _tests(table: Table, strata: str | None) -> pd.Series:
    """They are kept, since the summary and every estimate ask for them."""
    if strata not in (known := _TESTED.setdefault(table.model, {})):
        known[strata] = _new_tests(table, strata)
    return known[strata]


def _new_tests(table: Table, strata: str | None) -> pd.Series:
    """The p-value of each term. If whole groups were labeled, each counts once, at its mean."""
    model, sample, held = table.model, table.model.sample, table.held
    by_group = are_clustered(sample, sample.groups)
    labels = sample.labeled[sample.some_labels(TESTED_LABELS)]
    rows = np.r_[labels, sample.some_rows(TESTED_OTHERS, ~sample.is_labeled)]
    units = np.arange(len(rows))
    if by_group and sample.groups is not None:
        rows = np.r_[labels, sample.some_rows(DESCRIBED_OTHERS)]
        rows = rows[np.sort(np.unique(rows, return_index=True)[1])]
        has_label = np.isin(sample.groups[rows], sample.groups[sample.labeled])
        rows = rows[~has_label | np.isin(sample.groups[rows], sample.groups[labels])]
        units = pd.factorize(sample.groups[rows])[0]
    count, codes = units[: len(labels)].max() + 1, np.zeros(len(rows), int)
    if strata is not None:
        codes = pd.factorize(column_of(held.data, strata, "strata").iloc[held.kept[rows]])[0]
    most = count + TESTED_OTHERS
    values = pd.DataFrame(dict(_terms(model, rows, not by_group)), units).groupby(level=0).mean()
    codes = codes[np.unique(units, return_index=True)[1]][:most]
    found = _p_values(values.to_numpy()[:most], count, codes, sample.seed) if values.size else None
    return pd.Series(found, values.columns, float)


def balance(table: Table, strata: str | None = None) -> pd.DataFrame:
    model, sample, counts = table.model, table.model.sample, table.model.counts
    if not counts.unlabeled:
        raise UnavailableError(
            f"All {counts.labeled:,} rows are labeled, so there are no others to compare them with."
        )
    others = sample.some_rows(DESCRIBED_OTHERS, ~sample.is_labeled)
    weights = np.r_[np.ones(counts.labeled), np.full(len(others), counts.unlabeled / len(others))]
    p_values, lines = _tests(table, strata), {}
    for name, values in _terms(model, np.r_[sample.labeled, others], True):
        if name in p_values:
            own, mean = values[: counts.labeled], np.average(values, weights=weights)
            sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
            shape = ((own.mean() - mean) / sd, own.std() / sd) if np.ptp(values) else (0, 1)
            lines[name] = own.mean(), mean, *shape, p_values[name]
    columns = ["labeled", "all", "difference", "sd_ratio", "p_value"]
    return pd.DataFrame(lines.values(), pd.Index(lines, name="term"), columns, float)


def imbalance_note(table: Table, strata: str | None = None) -> str | None:
    """What to say if the labels are clearly no random sample, of the table or of its strata."""
    if not table.model.counts.unlabeled or (strata is not None and strata not in table.held.data):
        return None
    found = []
    if (_tests(table, strata) <= LEVEL).any():
        terms = balance(table, strata).query(f"p_value <= {LEVEL}")
        name, worst = next(terms.sort_values("difference", key=lambda d: -d.abs()).iterrows())
        how = f"averages {number(worst['labeled'])} in them and {number(worst['all'])} in all rows"
        if abs(worst["difference"]) < abs(worst["sd_ratio"] - 1) / 2:
            how = f"has {worst['sd_ratio']:.2g} times the SD in them that it has in all rows"
        found.append(f"{name} {how}")
    sample = table.model.sample
    is_plain = strata is None and not are_clustered(sample, sample.groups)
    if is_plain and (share := unlabeled_outside(sample)) is not None:
        found.append(f"{share:.0%} of the unlabeled rows lie outside the labeled ones")
    if not found:
        return None
    within = "" if strata is None else f" within the levels of {strata}"
    return (
        f"The labeled rows do not look like a random sample{within}: {', and '.join(found)}; see "
        f"balance(). Errors and estimates may not hold for the other rows. {REMEDY}"
    )
