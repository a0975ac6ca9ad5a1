"""Quantities that are functions of a fit: their values, and their gradients in what is uncertain.

Slopes, average effects and adjusted means are all averages of the fit over some rows, with some
columns changed. An `Averager` makes them, and their sums and differences are estimands again.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._core.fit import Fit
from semireg._families import Classes
from semireg._gam.fit import PenalizedFit
from semireg._gam.term import RandomTerm, Term
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats, Ints

# Beside the terms, the keys of a gradient: the fit's values at some points, and independent
# standard errors, such as those of averaging over a sample of rows.
POINTS, OTHER = "points", "other"
NUDGE = 1e-5  # the share of a step over which the link is differentiated
ERROR_ROWS = 300  # of each average, for the error of a fit that has no coefficients
FEW_SUMS = 4  # up to this many sums over rows are quicker one by one than through the columns


class Estimand(NamedTuple):
    """Each block of the gradient has a row for each value. A block that is left out is zero."""

    values: Floats
    gradient: dict[Any, Any]
    x: Floats | None = None  # the points

    @property
    def loadings(self) -> dict[Term, Any]:
        return {key: own for key, own in self.gradient.items() if isinstance(key, Term)}

    def combined(self, weights: Any) -> "Estimand":
        """A weighted sum for each row of ``weights``. A NaN spoils only the sums that use it."""
        weights = sparse.csr_array(weights)
        gradient = {key: weights @ own for key, own in self.gradient.items()}
        return Estimand(weights @ self.values, gradient, self.x)

    def take(self, rows: Any) -> "Estimand":
        return self.combined(sparse.eye_array(len(self.values), format="csr")[rows])

    def without(self, values: Any = False, errors: Any = False) -> "Estimand":
        """With NaN for the values, or only for the errors, that these masks mark."""
        count, gradient = len(self.values), self.gradient
        if np.any(errors):
            other = gradient.get(OTHER, np.zeros((count, 1)))
            gradient = gradient | {OTHER: np.where(np.reshape(errors, (-1, 1)), np.nan, other)}
        return Estimand(np.where(values, np.nan, self.values), gradient, self.x)

    @classmethod
    def stacked(cls, parts: Sequence["Estimand"]) -> "Estimand":
        ends, gradient = np.cumsum([0, *(len(one.values) for one in parts)]), {}
        holders: dict[Any, dict[int, Any]] = {}
        for place, one in enumerate(parts):
            for key, own in one.gradient.items():
                holders.setdefault(key, {})[place] = own
        for key, held in holders.items():
            width = max(own.shape[1] for own in held.values())
            if key == POINTS or (isinstance(key, Term) and key.is_random):
                empty = width * (key != POINTS)
                rows = [held.get(i, (size, empty)) for i, size in enumerate(np.diff(ends))]
                join = sparse.block_diag if key == POINTS else sparse.vstack
                gradient[key] = sparse.csr_array(join(list(map(sparse.csr_array, rows)), "csr"))
                continue
            gradient[key] = np.zeros((ends[-1], width))
            for place, own in held.items():
                gradient[key][ends[place] : ends[place + 1], : own.shape[1]] = own
        points = [one.x for one in parts if one.x is not None]
        values = np.concatenate([one.values for one in parts])
        return cls(values, gradient, np.vstack(points) if points else None)


class Cells(NamedTuple):
    """Which average each row belongs to, and its share in that. The rows come cell by cell."""

    codes: Ints
    shares: Floats
    size: int  # the number of cells
    sampling: Callable[[Floats], Floats] | None = None  # rows by values -> cells, values, errors

    @classmethod
    def single(cls, rows: int) -> "Cells":
        return cls(np.zeros(rows, np.intp), np.full(rows, 1 / rows), 1)

    @classmethod
    def each(cls, rows: int) -> "Cells":
        return cls(np.arange(rows), np.ones(rows), rows)

    def matrix(self, weights: Floats) -> sparse.csr_array:
        """For each cell and each column of ``weights``, a row that takes that weighted sum."""
        rows, width = weights.shape
        places = self.codes[:, None] * width + np.arange(width), np.arange(rows).repeat(width)
        entries = weights.ravel(), (places[0].ravel(), places[1])
        return sparse.csr_array(entries, (self.size * width, rows))

    def sums(self, values: Floats) -> Floats:
        """As `matrix` orders them, the mean in each cell of each column."""
        sums = [np.bincount(self.codes, self.shares * own, self.size) for own in values.T]
        return np.array(sums, float).T.ravel()

    def thinned(self, most: int) -> Floats:
        """Shares that are zero but for ``most`` rows of each cell, spread evenly through it."""
        sizes = np.bincount(self.codes, minlength=self.size)
        rank = np.arange(len(self.codes)) - (np.cumsum(sizes) - sizes)[self.codes]
        rows = sizes[self.codes]
        shares = self.shares * ((rank * most + rows // 2) % rows < most)
        return shares / np.bincount(self.codes, shares)[self.codes]


class Averager:
    """Averages of a fit over the rows ``x``: one for each cell, or for each class in each cell.

    With a ``link`` they are of the combinations of linear predictors that its rows give. They may
    be ``without`` some terms, by their labels. The effects of a random term are taken as known,
    unless a cell's rows are all of one of its groups. So an average over groups has the error of
    the population's, as a mixed model's coefficients have.
    """

    def __init__(
        self,
        fit: Fit,
        x: Floats,
        cells: Cells,
        link: Floats | None = None,
        without: Collection[str] = (),
    ) -> None:
        self.fit, self.x, self.cells = fit, x, cells
        self._penalized = fit if isinstance(fit, PenalizedFit) else None
        predictors = self._penalized.linear_predictors if self._penalized else []
        self._width = max(len(predictors), 1)
        if link is None and (fit.sample.family.link == "identity" or not predictors):
            link = np.eye(self._width)[:1]
        self._link, self._is_linear = link, link is not None
        is_read: Any = (np.arange(self._width) == 0) | bool(fit.sample.family.classes)
        is_read = is_read if link is None else link.any(axis=0)
        self._coefficients = {
            term: own
            for one in predictors
            for term, own in one.coefficients.items()
            if term.label not in without and is_read[term.predictor]
        }
        offsets = self._penalized.assembly.of_role("offset") if self._penalized else ()
        self._offsets = [term.columns[0] for term in offsets if term.name not in without]
        self._readers: dict[int, list[Term]] = {}
        for term in self._coefficients:
            for column in term.reads:
                self._readers.setdefault(column, []).append(term)
        self._random = [term for term in self._coefficients if isinstance(term, RandomTerm)]
        self._kept: dict[tuple[str, Term], Any] = {}

    def mean(self, points: Floats, holds_slopes: bool = False) -> Estimand:
        """With the rows moved to ``points``. Each stays in its group, unless all move to one."""
        return self._average([(points, np.ones(len(points)))], 1.0, holds_slopes)

    def change(self, high: Floats, low: Floats, gap: Floats, is_slope: bool) -> Estimand:
        """From ``low`` to ``high``, per unit of ``gap``. Random slopes count only in one group."""
        reach = NUDGE if is_slope and not self._is_linear else 1.0
        return self._average([(high, 1 / gap), (low, -1 / gap)], reach, True)

    def _once(self, what: str, term: Term, make: Callable[[], Any]) -> Any:
        if (what, term) not in self._kept:
            self._kept[what, term] = make()
        return self._kept[what, term]

    def _part(self, term: Term, x: Floats) -> Floats:
        return term.values(x, self._coefficients[term])[:, 0]

    def _here(self, term: Term) -> Floats:
        return self._once("values", term, lambda: self._part(term, self.x))

    @cached_property
    def _eta(self) -> Floats:
        eta = np.zeros((len(self.x), self._width))
        for term in self._coefficients:
            eta[:, term.predictor] += self._here(term)
        eta[:, 0] += self.x[:, self._offsets].sum(axis=1)
        return eta

    def _is_one_group(self, term: RandomTerm, x: Floats) -> Bools:
        """For each cell."""
        codes, count = self.cells.codes, self.cells.size
        if term.group is None:
            return np.zeros(count, bool)
        first = x[np.searchsorted(codes, codes), term.group]
        return np.bincount(codes, x[:, term.group] != first, count) == 0

    def _moved(self, points: Floats, holds_slopes: bool) -> dict[Term, Floats]:
        """The terms whose values change, and the points that each reads."""
        changed = np.flatnonzero((points != self.x).any(axis=0)).tolist()
        moved = {term: points for column in changed for term in self._readers.get(column, ())}
        for term in (one for one in self._random if one in moved):
            is_held = (np.arange(points.shape[1]) == term.group) | holds_slopes
            own = self._is_one_group(term, points)[self.cells.codes, None]
            moved[term] = np.where(is_held & ~own, self.x, points)
        return moved

    def _outcomes(self, eta: Floats) -> tuple[Floats, Floats]:
        if self._link is None:
            return outcomes(self.fit, eta)
        return eta @ self._link.T, np.broadcast_to(self._link, (len(eta), *self._link.shape))

    def _totals(self, term: Term, x: Floats, weights: Floats) -> Any:
        """In each cell, the sums of the term's columns with each column of ``weights``."""
        is_few = self.cells.size == 1 and not term.is_random
        if is_few and x is not self.x and weights.shape[1] <= FEW_SUMS:
            return np.array([term.total(x, own) for own in weights.T])
        own = self._once("columns", term, lambda: term.columns(x)) if x is self.x else None
        sums = weights.T if is_few else self.cells.matrix(weights)
        return sums @ (term.columns(x) if own is None else own)

    def _average(
        self, parts: Sequence[tuple[Floats, Floats]], reach: float, holds_slopes: bool
    ) -> Estimand:
        """Of the sum over ``parts`` of factors times the fit, ``reach`` of the way to points."""
        heartbeat()
        cells, gradient = self.cells, dict[Any, Any]()

        def add(key: Any, own: Any) -> None:
            gradient[key] = gradient[key] + own if key in gradient else own

        needs_rows = bool(cells.sampling or not (self._is_linear and self._penalized))
        moves = [self._moved(points, holds_slopes) for points, _ in parts]
        moved = {term: None for own in moves for term in own}
        at_rows: Any = 0
        slopes = []
        for (points, factors), own in zip(parts, moves, strict=True):
            rise = np.zeros((len(points), self._width))
            rise[:, 0] = (points[:, self._offsets] - self.x[:, self._offsets]).sum(axis=1)
            for term in own if needs_rows else ():
                rise[:, term.predictor] += self._part(term, own[term])
                rise[:, term.predictor] -= self._here(term)
            if not self._penalized:
                eta = self.fit.predict(points)[:, None]
            elif self._is_linear and (len(parts) > 1 or not needs_rows):
                eta = rise  # the rest cancels, or comes from the gradient
                eta[:, 0] += self.x[:, self._offsets].sum(axis=1)
            else:
                eta = self._eta + reach * rise
            values, by_eta = self._outcomes(eta)
            at_rows = at_rows + values * factors[:, None] / reach
            slopes.append(by_eta * (factors * cells.shares)[:, None, None])
            for term in moved:
                add(
                    term, self._totals(term, own.get(term, self.x), slopes[-1][..., term.predictor])
                )
        both = sum(slopes[1:], slopes[0])
        for term in self._coefficients if both.any() else ():
            if share := 1 / reach - (term in moved):
                add(term, share * self._totals(term, self.x, both[..., term.predictor]))
        values = cells.sums(at_rows)
        for term in self._coefficients if not needs_rows else ():
            if term in gradient:
                values += gradient[term] @ self._coefficients[term][:, 0]
        if cells.sampling:
            gradient[OTHER] = cells.sampling(at_rows).reshape(len(values), -1)
        x = self._settle(gradient, [points for points, _ in parts], slopes)
        return Estimand(values, gradient, x)

    def _settle(
        self, gradient: dict[Any, Any], points: list[Floats], slopes: list[Floats]
    ) -> Floats | None:
        """Drop the random effects that are taken as known, and add the points if they matter.

        They do for a fit without coefficients, and for a group that has no label.
        """
        cells, is_needed = self.cells, np.full(self.cells.size, not self._penalized)
        for term in (one for one in self._random if one in gradient):
            own = self._is_one_group(term, points[0])
            kept = sparse.diags_array(1.0 * own.repeat(slopes[0].shape[1]), format="csr")
            gradient[term], is_needed = kept @ gradient[term], is_needed | own
        if not is_needed.any():
            return None
        shares = cells.thinned(ERROR_ROWS) * is_needed[cells.codes]
        used = np.flatnonzero(shares)
        ratios = np.divide(shares, cells.shares, out=0 * shares, where=shares != 0)[:, None]
        sums = [cells.matrix(own[..., 0] * ratios)[:, used] for own in slopes]
        gradient[POINTS] = sparse.hstack(sums, "csr")
        return np.vstack([own[used] for own in points])


def link_rows(fit: Fit) -> Floats:
    """What is shown on the scale of the link, as combinations of the linear predictors."""
    family = fit.sample.family
    return (
        family.shown(fit.parameters)[: family.freedom]
        if isinstance(fit, PenalizedFit)
        else np.eye(1)
    )


def class_names(fit: Fit, link: bool = False) -> tuple[str, ...]:
    """What each of an average's several values is of; nothing if it has one."""
    family = fit.sample.family
    return family.classes[1:] * family.shares_terms if link else family.classes


def outcomes(fit: Fit, eta: Floats) -> tuple[Floats, Floats]:
    """Rows by values, and their derivatives by each linear predictor."""
    if isinstance(family := fit.sample.family, Classes):
        return family.predicted(eta), family.predicted_slopes(eta)
    slopes = np.zeros((len(eta), 1, eta.shape[1]))
    slopes[:, 0, 0] = family.mean_slope(eta[:, 0])
    return family.mean(eta[:, :1]), slopes
