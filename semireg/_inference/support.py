"""Which rows lie outside the labeled ones."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.spatial import KDTree

from semireg._core.digests import digest
from semireg._core.fit import Fit
from semireg._core.sample import Sample
from semireg._geometry.cells import cells_of
from semireg._geometry.metric import scaled_metric
from semireg._utils.records import record
from semireg._utils.types import Bools, Floats

CHECKED_ROWS = 5000
# In more columns than these a tree saves no work, so a note's rows x labels x columns are capped.
TREE_COLUMNS, SEARCH_WORK, FEWEST_CHECKED = 15, 5e7, 200
GAP_QUANTILE = 0.95
FAR = 3.0  # times that quantile of the gaps between labels
RANGE_RATE = 0.04  # of false alarms from the labels' range
OFF = 1.5  # times the same quantile of the training rows' Mahalanobis distances
RIDGE = 1e-12  # beside the variance along the rows' first axis


@record("standard places")
class Places(NamedTuple):
    """Rows in standard units, with each cyclic column wrapped round a circle, and last a 0."""

    center: Floats
    matrix: Floats
    periods: dict[int, float]

    def of(self, x: Floats) -> Floats:
        x, circles = x.copy(), []
        for column, period in self.periods.items():
            angle = 2 * np.pi * x[:, column] / period
            circles += [np.cos(angle), np.sin(angle)]
            x[:, column] = 0
        return np.column_stack([(x - self.center) @ self.matrix, *circles, np.zeros(len(x))])


def _places(sample: Sample) -> Places:
    own = sample.predictors.winsorized
    matrix = scaled_metric("standardized", own, own.balanced_scales).matrix
    return Places(sample.predictors.center, matrix, _periods(sample))


def _gaps(sample: Sample, places: Places, most: int = CHECKED_ROWS) -> tuple[KDTree, Floats]:
    """The distinct labeled points, and the distances from some of them to the nearest other one."""
    distinct = np.unique(places.of(sample.x[sample.labeled]), axis=0)
    tree, sites = KDTree(distinct), distinct[:: -(-len(distinct) // most)]
    return tree, tree.query(sites, [2])[0][:, 0] if len(sites) > 1 else np.zeros(1)


def _label_range(sample: Sample) -> tuple[Floats, Floats]:
    """Of each column. The codes of a random term's groups have no order, and so no range."""
    labeled = sample.x[sample.labeled]
    low, high = labeled.min(axis=0), labeled.max(axis=0)
    for term in sample.predictors.terms:
        if term.role == "random":
            low[term.group], high[term.group] = -1, len(term.levels)
    return low, high


def _allowed_range(sample: Sample) -> tuple[Floats, Floats]:
    """The labels' range in each column, widened by as much as labels pass the others' range.

    Among many columns an ordinary row is past that range in some, so the range alone says little.
    """
    own, (low, high) = sample.predictors.winsorized, _label_range(sample)
    spans = np.maximum(np.maximum(own.box[1], high) - np.minimum(own.box[0], low), 1e-300)
    labels, scores = sample.x[sample.labeled], np.zeros(len(sample.labeled))
    for column in np.flatnonzero(_is_ordered(sample) & (len(labels) > 1)):
        for values in (labels[:, column], -labels[:, column]):
            second, first = np.argpartition(values, -2)[-2:]
            scores[first] = max(scores[first], (values[first] - values[second]) / spans[column])
    # With one column, that is the two labels at its ends, and the range is left as it is.
    rank = max(int(RANGE_RATE * (len(scores) + 1)), 1)
    allowed = np.sort(scores)[-rank] if np.count_nonzero(scores) > 2 else 0.0
    is_open = _is_cyclic(sample) | _is_time(sample)
    margins = np.where(is_open, np.inf, allowed * spans * _is_ordered(sample))
    return low - margins, high + margins


def _is_ordered(sample: Sample) -> Bools:
    """Which columns hold numbers, and neither levels nor places on a cycle."""
    predictors = sample.predictors
    return (np.abs(predictors.coding.matrix) @ predictors.is_numeric > 0) & ~_is_cyclic(sample)


def _periods(sample: Sample) -> dict[int, float]:
    return {term.columns[0]: term.period for term in sample.predictors.terms if term.period}


def _is_time(sample: Sample) -> Bools:
    """The columns that a random term reads, and are no predictors."""
    predictors = sample.predictors
    read = [column for one in predictors.terms if one.role == "random" for column in one.columns]
    return np.isin(np.arange(sample.x.shape[1]), read) & ~predictors.coding.matrix.any(axis=1)


def _is_cyclic(sample: Sample) -> Bools:
    return np.isin(np.arange(sample.x.shape[1]), list(_periods(sample)))


@record("subspace")
class Subspace(NamedTuple):
    """The rows whose Mahalanobis distance is not far beyond those of the training rows.

    A tiny ridge keeps the distances finite where the rows span only a subspace, and the distance
    from that subspace then counts for the most.
    """

    is_used: Bools
    center: Floats
    scales: Floats
    axes: Floats
    variances: Floats  # along the axes, with the ridge
    ridge: float
    most: float  # of a squared distance

    def excludes(self, x: Floats) -> Bools:
        along = (new := (x[:, self.is_used] - self.center) / self.scales) @ self.axes.T
        with np.errstate(over="ignore"):
            across = ((new - along @ self.axes) ** 2).sum(axis=1) / self.ridge
            return np.asarray(along**2 @ (1 / self.variances) + across > self.most)


def _subspace(sample: Sample) -> Subspace | None:
    """Each training row's distance is measured from the others."""
    own, is_used = sample.predictors.winsorized, _is_ordered(sample)
    rows = own.x[np.union1d(sample.some_rows(CHECKED_ROWS), sample.labeled)][:, is_used]
    if is_used.sum() < 2:
        return None
    center, scales = rows.mean(axis=0), np.maximum(np.ptp(rows, axis=0), 1e-300)
    left, sizes, axes = np.linalg.svd((rows - center) / scales, full_matrices=False)
    ridge = RIDGE * sizes[0] ** 2 + 1e-300
    leverages = left**2 @ (sizes**2 / (sizes**2 + ridge))
    seen = leverages / np.maximum(1 - 1 / len(rows) - leverages, 1e-16)
    most = OFF**2 * float(np.quantile(seen, GAP_QUANTILE, method="higher"))
    return Subspace(is_used, center, scales, axes, sizes**2 + ridge, ridge, most)


@record("support")
class Support(NamedTuple):
    """Where the labels are. Each limit is set by how far they, or the rows, lie apart."""

    low: Floats
    high: Floats
    subspace: Subspace | None
    places: Places
    points: Floats
    reach: float  # from those points

    def excludes(self, x: Floats) -> Bools:
        """Beyond the labels' range in a column, off the rows' subspace, or in a hole among them."""
        outside = np.asarray(((x < self.low) | (x > self.high)).any(axis=1))
        outside |= self.subspace.excludes(x) if self.subspace else False
        tree, rest = KDTree(self.points), self.places.of(x[~outside])
        outside[~outside] = np.isinf(tree.query(rest, distance_upper_bound=self.reach)[0])
        return outside


def support_of(sample: Sample) -> Support:
    tree, gaps = _gaps(sample, places := _places(sample))
    reach = FAR * float(np.quantile(gaps, GAP_QUANTILE)) + 1e-9
    return Support(*_allowed_range(sample), _subspace(sample), places, tree.data, reach)


@digest("support")
def coarse_support(fit: Fit) -> Support:
    """With one ball round each cell of labels, so that it misses the smallest holes.

    A ball that is smaller than the largest is lifted along the last coordinate, until the common
    reach cuts it to its own radius.
    """
    exact = support_of(fit.sample)
    cells = [exact.points[own] for own in cells_of(exact.points)]
    centers = np.array([one.mean(axis=0) for one in cells])
    radii = np.array([np.linalg.norm(one - one.mean(axis=0), axis=1).max() for one in cells])
    radii += exact.reach
    centers[:, -1] = np.sqrt(radii.max() ** 2 - radii**2)
    return exact._replace(points=centers, reach=float(radii.max()))


def far_beyond_labels(sample: Sample) -> dict[str, int]:
    """For each column that has any, the rows over two of the labels' ranges outside that range."""
    (low, high), found = _label_range(sample), {}
    for name, column, a, b in zip(
        sample.predictors.coding.columns, sample.x.T, low, high, strict=True
    ):
        if b > a and (count := np.count_nonzero(np.abs(column - (a + b) / 2) > 2.5 * (b - a))):
            found[name] = int(count)
    return found


def unlabeled_outside(sample: Sample) -> float | None:
    """The share of unlabeled rows outside the labeled ones, if it is large and beyond chance.

    Two views are tested, each at 0.1%: rows past the labels' range in one column, and rows farther
    from any label than nearly all labels are from each other.
    """
    most = int(
        np.clip(SEARCH_WORK / sample.x.shape[1] / len(sample.labeled), FEWEST_CHECKED, CHECKED_ROWS)
    )
    most = most if sample.x.shape[1] > TREE_COLUMNS else CHECKED_ROWS
    x = sample.x[sample.some_rows(most, ~sample.is_labeled)]
    if len(x) < 5:
        return None
    n, m, shares = len(x), len(sample.labeled), [0.0]
    low, high = _label_range(sample)
    beyond = np.hstack([x < low, x > high])
    if beyond.shape[1] * stats.betabinom.sf(beyond.sum(axis=0).max() - 1, n, 1, m) < 1e-3:
        shares.append(beyond.any(axis=1).mean())
    tree, gaps = _gaps(sample, places := _places(sample), most)
    gaps = np.sort(gaps)
    rank = max(1, round((1 - GAP_QUANTILE) * len(gaps)))
    far = tree.query(places.of(x))[0] > gaps[-rank] * (1 + 1e-9)
    if stats.betabinom.sf(far.sum() - 1, n, rank, len(gaps) + 1 - rank) < 1e-4:
        shares.append(far.mean())
    return float(max(shares)) if max(shares) >= 0.2 else None
