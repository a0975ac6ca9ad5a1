"""The labels that release 0.2.0 set aside as copies, so that its files load with the same numbers.

Two labels at the same predictors tie by chance about as often as a label ties with, or just
misses, the labels near it. A 0/1, count or rounded response does so often, and a finely measured
one hardly ever. Far more repeats than that are copies, such as a careless join makes.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage, stats
from scipy.spatial.distance import cdist

from semireg._core.sample import Sample
from semireg._utils.types import Floats, Ints

LEVEL = 1e-6  # of the test; merging true replicates would be worse than missing a few copies
TESTED, COMPARED = 500, 5000  # the most distinct labels to test, and to set them beside
NEIGHBORS = 10
EVEN_CHANCE = 0.5**0.5  # the most that a value's count is even by chance, as two share one toss
STEP_WINDOW = 21  # the response's step near a value is the least of this many gaps between values


def without_copies(sample: Sample, weighed: bool = False) -> Sample:
    """The sample with each copy as an unlabeled row, so that it counts once everywhere.

    If the whole table was repeated, its true ties are kept. If ``weighed``, the labels that stay
    take the weights of their copies.
    """
    rows = sample.labeled
    if len(sample.label_sites.first) == len(rows):
        return sample
    others = [
        column[rows]
        for column in (sample.precision, sample.trials, sample.groups)
        if column is not None
    ]
    site = _codes(sample.label_sites.of_row, *others)
    kind = _codes(site, sample.lower[rows], sample.upper[rows])
    _, first, counts = np.unique(kind, return_index=True, return_counts=True)
    if counts.max() == 1 or not _is_beyond_chance(sample, first, site[first], counts):
        return sample
    order = np.argsort(kind, kind="stable")
    rank = np.argsort(order) - (np.cumsum(counts) - counts)[kind]
    times = np.gcd.reduce(counts)
    copies = np.flatnonzero(rank >= (counts[kind] // times if times > 1 else 1))
    precision = sample.precision.copy()
    if weighed and times == 1:
        precision[rows] *= counts[kind]
    return replace(sample.hiding(copies), precision=precision)


def _codes(*columns: Floats | Ints) -> Ints:
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _evenly(values: Ints, most: int) -> Ints:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def _is_beyond_chance(sample: Sample, first: Ints, site: Ints, counts: Ints) -> bool:
    """The arguments describe the distinct labels, which are sorted by site and then by value."""
    y = sample.y[first]
    company = np.bincount(site, counts)[site] - 1
    values = np.unique(y)
    if len(values) < 2 or not site.any():
        return False
    least = ndimage.minimum_filter1d(np.r_[np.diff(values), np.inf], STEP_WINDOW)
    step = least[np.searchsorted(values, y)]

    def nearness(a: Ints, b: Ints) -> Floats:
        """1 for a tie, a half for a miss by one step, and so on."""
        return 1 / (1 + np.abs(y[a] - y[b]) / step[a])

    tested = _evenly(np.flatnonzero(company), TESTED)
    pool = _evenly(np.arange(len(y)), COMPARED)
    predictors = sample.predictors
    points = (
        predictors.expand(sample.x[sample.labeled[first[some]]]) * predictors.standard_scales
        for some in (tested, pool)
    )
    distance = np.where(site[tested, None] == site[pool], np.inf, cdist(*points).round(9))
    near = pool[np.argsort(distance, axis=1, kind="stable")[:, :NEIGHBORS]]
    shares = counts[near] * (site[near] != site[tested, None]) + 1e-300
    chance = np.average(nearness(tested[:, None], near), axis=1, weights=shares)
    kinds: Ints = np.bincount(site)[site]
    rivals = np.flatnonzero(kinds > 1)
    is_whole = np.gcd.reduce(counts) > 1
    if len(rivals):  # misses at one site are the surest guide, and a miss may be on either side
        start = np.searchsorted(site, site[rivals])
        partners = (start + (rivals - start + kinds[rivals] // 2) % kinds[rivals]).astype(np.intp)
        by_rivals = 1 - np.mean(1 - nearness(rivals, partners)) ** 2
        chance = np.maximum(chance, by_rivals * ((kinds[tested] > 1) | ~is_whole))
    repeats = 1 - (1 - chance) ** company[tested]
    if is_whole:
        repeats = np.where(kinds[tested] > 1, np.minimum(repeats, EVEN_CHANCE), repeats)
    seen = np.sum(counts[tested] > 1)
    return bool(stats.binom.sf(seen - 1, len(tested), repeats.mean()) < LEVEL)
