"""Averages of a fit over some rows, with some of their columns changed, and their gradients.

Slopes, average effects and adjusted means are all such averages. Their sums and differences are
estimands again.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._core.estimand import Estimand, Points
from semireg._core.fit import Fit
from semireg._families import Classes
from semireg._gam.bases.functions import KernelBasis
from semireg._gam.term import BasisTerm, RandomTerm, Term
from semireg._utils.runtime import heartbeat
from semireg._utils.types import Bools, Floats, Ints

LINK_STEP = 1e-5  # the share of a change in the linear predictor over which a link's slope is taken
CURVE_STEP = 1e-3  # for the slope of a function of the mean, in SDs of the labels
ERROR_ROWS = 300  # of each average, for the error of a fit that has no coefficients
WIDE = 16  # a term with more columns updates its coordinates from only those that move
FEW_SUMS = 4  # up to this many sums over rows are quicker one by one than through the columns


class Cells(NamedTuple):
    """Which average each row belongs to, and its share in that. The rows come cell by cell.

    If the rows are only a sample, ``sampling`` maps their values to the errors of the averages, as
    cells by values by independent errors.
    """

    codes: Ints
    shares: Floats
    size: int  # the number of cells
    sampling: Callable[[Floats], Floats] | None = None

    @classmethod
    def single(cls, rows: int) -> "Cells":
        return cls(np.zeros(rows, np.intp), np.full(rows, 1 / rows), 1)

    @classmethod
    def each(cls, rows: int) -> "Cells":
        return cls(np.arange(rows), np.ones(rows), rows)

    def matrix(self, weights: Floats) -> sparse.csr_array:
        """Make a row for each cell and each column of ``weights``, which takes that sum."""
        rows, width = weights.shape
        sums = (self.codes[:, None] * width + np.arange(width)).ravel()
        entries = weights.ravel(), (sums, np.arange(rows).repeat(width))
        return sparse.csr_array(entries, (self.size * width, rows))

    def totals(self, weights: Floats, columns: Any) -> Any:
        """Multiply the `matrix` of the weights by some columns."""
        is_each = self.size == len(self.codes) and (np.diff(self.codes) == 1).all()
        if is_each and not sparse.issparse(columns):
            return (weights[..., None] * columns[:, None]).reshape(weights.size, -1)
        return self.matrix(weights) @ columns

    def means(self, values: Floats) -> Floats:
        """Average each column of ``values`` in each cell, to give cells by columns."""
        means = [np.bincount(self.codes, self.shares * column, self.size) for column in values.T]
        return np.array(means, float).T

    def reweighted(self, weights: Floats) -> "Cells":
        """Give the rows shares in proportion to these weights. A cell with none gets NaN."""
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = weights / np.bincount(self.codes, weights, self.size)[self.codes]
        cells = Cells(self.codes, shares, self.size)
        sampling = self.sampling
        if sampling is None:
            return cells
        ratios = (shares / self.shares)[:, None]

        def of_ratio(values: Floats) -> Floats:
            return sampling(ratios * (values - cells.means(values)[self.codes]))

        return cells._replace(sampling=of_ratio)

    def thinned(self, most: int) -> Floats:
        """Give shares that are zero but for ``most`` rows of each cell, spread evenly in it."""
        sizes = np.bincount(self.codes, minlength=self.size)
        rank = np.arange(len(self.codes)) - (np.cumsum(sizes) - sizes)[self.codes]
        rows = sizes[self.codes]
        shares = self.shares * ((rank * most + rows // 2) % rows < most)
        return shares / np.bincount(self.codes, shares)[self.codes]


class Summand(NamedTuple):
    """The fit at the rows moved to ``points``, times a factor for each row."""

    points: Floats
    factors: Floats


class Inputs(NamedTuple):
    """A term and the rows that it is to read, or else its basis and their coordinates."""

    functions: Any
    at: Floats


class Averager:
    """Averages of a fit over the rows ``x``: one for each cell, or for each class in each cell.

    With a ``link`` they are of the combinations of linear predictors that its rows give, and with
    a ``curve`` they are of that function of the mean. They may be ``without`` some terms, by their
    labels. The effects of a random term are taken as known, unless a cell's rows are all of one of
    its groups. So an average over groups has the error of the population's, as a mixed model's
    coefficients have.

    With ``by_points``, each row is a cell, and the gradient is left as one in the linear predictors
    at a few points. For many classes that is far smaller than the one in the coefficients.
    """

    def __init__(
        self,
        fit: Fit,
        x: Floats,
        cells: Cells,
        link: Floats | None = None,
        without: Collection[str] = (),
        curve: Callable[[Floats], Floats] | None = None,
        by_points: bool = False,
    ) -> None:
        self._by_points = by_points
        self.fit = fit
        self.x = x
        self.cells = cells
        self._predictors = max(len(fit.linear_predictors), 1)
        self._curve = curve
        if link is None and curve is None and fit.family.link == "identity":
            link = np.eye(self._predictors)[:1]
        self._link = link
        is_read: Any = (np.arange(self._predictors) == 0) | bool(fit.family.classes)
        if link is not None:
            is_read = link.any(axis=0)
        self._coefficients: dict[Term, Floats] = {
            term: coefficients[:, 0]
            for predictor in fit.linear_predictors
            for term, coefficients in predictor.coefficients.items()
            if term.label not in without and is_read[term.predictor]
        }
        offsets = [term for term in fit.formula_terms if term.role == "offset"]
        self._offsets = [term.columns[0] for term in offsets if term.name not in without]
        self._random = [term for term in self._coefficients if isinstance(term, RandomTerm)]
        # The terms of several linear predictors may share their columns, as their ``source``.
        self._sharing: dict[Term, list[Term]] = {}
        for term in self._coefficients:
            self._sharing.setdefault(term.source, []).append(term)
        self._readers: dict[int, list[Term]] = {}
        for source in self._sharing:
            for column in source.reads:
                self._readers.setdefault(column, []).append(source)
        self._columns: dict[Term, Any] = {}
        self._coordinates: dict[Term, Floats] = {}

    def mean(self, points: Floats, holds_slopes: bool = False) -> Estimand:
        """Average with the rows moved to ``points``.

        Each row stays in its group, unless all of its cell move to one. With ``holds_slopes``,
        random slopes too count only in a cell of one group.
        """
        return self._average([Summand(points, np.ones(len(points)))], self.cells, holds_slopes)

    def change(
        self, high: Floats, low: Floats, gap: Floats, is_slope: bool, cells: Cells | None = None
    ) -> Estimand:
        """Average the change from ``low`` to ``high`` per unit of ``gap``, in any other ``cells``.

        For a slope, the link is differentiated at the rows themselves.
        """
        step = LINK_STEP if is_slope and self._link is None else 1.0
        summands = [Summand(high, 1 / gap), Summand(low, -1 / gap)]
        return self._average(summands, cells or self.cells, True, step)

    def _average(
        self, summands: Sequence[Summand], cells: Cells, holds_slopes: bool, step: float = 1.0
    ) -> Estimand:
        """Average the total of the ``summands``, with the linear predictors moved by a ``step``.

        That is the share of the way from their values at the rows to those at the points.
        """
        heartbeat()
        moves = [self._moved(summand.points, holds_slopes) for summand in summands]
        moved = dict.fromkeys(source for move in moves for source in move)
        # A linear function of the coefficients is its gradient times them, and needs no row's fit.
        by_rows = bool(cells.sampling) or self._link is None or not self.fit.terms
        at_rows: Any = 0
        weights = []  # for each summand, the gradient in each row's linear predictors
        for summand, move in zip(summands, moves, strict=True):
            eta = self._eta_at(summand.points, move, step, by_rows, len(summands) > 1)
            values, slopes = self._outcomes(eta)
            at_rows = at_rows + values * summand.factors[:, None] / step
            weights.append(slopes * (summand.factors * cells.shares)[:, None, None])

        if self._by_points:
            return Estimand(at_rows.ravel(), {}, self._row_points(summands, weights, step))

        loadings: dict[Term, Any] = {}

        def add(source: Term, inputs: Inputs | None, row_weights: Floats) -> None:
            for term, total in self._totals(source, inputs, row_weights).items():
                loadings[term] = loadings[term] + total if term in loadings else total

        for move, row_weights in zip(moves, weights, strict=True):
            for source in moved:
                add(source, move.get(source), row_weights)
        summed = sum(weights[1:], weights[0])
        for source in self._sharing if summed.any() else ():
            share = 1 / step - (source in moved)
            if share:
                add(source, None, share * summed)
        for term, total in loadings.items():
            basis = _kernel_basis(term)
            loadings[term] = basis.mixed(total) if basis else total

        values = cells.means(at_rows).ravel()
        if not by_rows:
            values = values + sum(loadings[term] @ self._coefficients[term] for term in loadings)
        sampling = cells.sampling(at_rows).reshape(len(values), -1) if cells.sampling else None
        needs_points = self._hold_random_effects(loadings, summands[0].points)
        points = self._points(summands, weights, needs_points) if needs_points.any() else None
        return Estimand(values, loadings, points, sampling)

    def _moved(self, points: Floats, holds_slopes: bool) -> dict[Term, Inputs]:
        """Find the sources whose values change, and what each then reads."""
        changed = np.flatnonzero((points != self.x).any(axis=0))
        sources = dict.fromkeys(s for j in changed.tolist() for s in self._readers.get(j, ()))
        moved = {source: Inputs(source, points) for source in sources}
        for source in sources:
            if isinstance(source, RandomTerm):
                is_held = (np.arange(points.shape[1]) == source.group) | holds_slopes
                is_mixed = ~self._is_one_group(source, points)[self.cells.codes, None]
                moved[source] = Inputs(source, np.where(is_held & is_mixed, self.x, points))
            elif isinstance(source, BasisTerm) and _is_wide(source):
                part = source.coordinates.only(changed)
                rise = part.apply(points) - part.apply(self.x)
                moved[source] = Inputs(source.basis, self._coordinates_of(source) + rise)
            elif isinstance(source, BasisTerm) and _kernel_basis(source):
                moved[source] = Inputs(source.basis, source.coordinates.apply(points))
        return moved

    def _coordinates_of(self, source: Any) -> Floats:
        if source not in self._coordinates:
            self._coordinates[source] = source.coordinates.apply(self.x)
        return self._coordinates[source]

    def _is_one_group(self, term: RandomTerm, x: Floats) -> Bools:
        """Say for each cell whether all its rows are in one group of the term."""
        codes, count = self.cells.codes, self.cells.size
        if term.group is None:
            return np.zeros(count, bool)
        first = x[np.searchsorted(codes, codes), term.group]
        return np.bincount(codes, x[:, term.group] != first, count) == 0

    def _part(self, source: Term, inputs: Inputs) -> Floats:
        """Evaluate what the terms that share a source add to each linear predictor."""
        terms = self._sharing[source]
        part = np.zeros((len(self.x), self._predictors))
        coefficients = np.column_stack([self._coefficients[term] for term in terms])
        part[:, [term.predictor for term in terms]] = inputs.functions.values(
            inputs.at, coefficients
        )
        return part

    @cached_property
    def _parts(self) -> dict[Term, Floats]:
        return {source: self._part(source, Inputs(source, self.x)) for source in self._sharing}

    @cached_property
    def _eta(self) -> Floats:
        """The linear predictors at the rows, without the offsets."""
        return sum(self._parts.values(), np.zeros((len(self.x), self._predictors)))

    def _eta_at(
        self, points: Floats, move: dict[Term, Inputs], step: float, by_rows: bool, is_change: bool
    ) -> Floats:
        """Evaluate as much of the linear predictors as the average needs from each row."""
        if not self.fit.terms:
            return self.fit.predict(points)[:, None]
        offsets = self.x[:, self._offsets].sum(axis=1)
        rise = np.zeros((len(points), self._predictors))
        rise[:, 0] = points[:, self._offsets].sum(axis=1) - offsets
        for source, moved in move.items() if by_rows else ():
            rise += self._part(source, moved) - self._parts[source]
        eta = step * rise
        eta[:, 0] += offsets
        cancels = is_change and self._link is not None
        return eta + self._eta if by_rows and not cancels else eta

    def _outcomes(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute rows by values, and their derivatives by each linear predictor."""
        family = self.fit.family
        if self._link is not None:
            return eta @ self._link.T, np.broadcast_to(self._link, (len(eta), *self._link.shape))
        if isinstance(family, Classes):
            return family.predicted(eta), family.predicted_slopes(eta)
        slopes = np.zeros((len(eta), 1, eta.shape[1]))
        slopes[:, 0, 0] = family.mean_slope(eta[:, 0])
        means = family.mean(eta[:, 0])
        if self._curve:
            step = CURVE_STEP * self.fit.sample.spread
            slopes[:, 0, 0] *= (self._curve(means + step) - self._curve(means - step)) / (2 * step)
            means = self._curve(means)
        return means[:, None], slopes

    def _totals(self, source: Term, inputs: Inputs | None, weights: Floats) -> dict[Term, Any]:
        """Sum the source's columns in each cell, with the weights of each term that shares it.

        Without ``inputs`` they are the columns at the rows themselves. Kernels are left unmixed,
        so that the caller can mix them once, after it has added up all the sums.
        """
        terms = self._sharing[source]
        is_single = self.cells.size == 1 and not source.is_random
        basis = _kernel_basis(source)
        if is_single and inputs and not basis and weights.shape[1] * len(terms) <= FEW_SUMS:
            total = partial(inputs.functions.total, inputs.at)
            return {t: np.array(list(map(total, weights[..., t.predictor].T))) for t in terms}
        if inputs:
            columns = basis.kernels(inputs.at) if basis else inputs.functions.columns(inputs.at)
        elif source in self._columns:
            columns = self._columns[source]
        else:
            columns = (
                basis.kernels(self._coordinates_of(source)) if basis else source.columns(self.x)
            )
            self._columns[source] = columns
        if is_single:
            totals = np.tensordot(weights, columns, (0, 0))
            return {term: totals[:, term.predictor] for term in terms}
        return {term: self.cells.totals(weights[..., term.predictor], columns) for term in terms}

    def _hold_random_effects(self, loadings: dict[Term, Any], x: Floats) -> Bools:
        """Zero the loadings on effects that are taken as known, and mark the cells to give points.

        Points matter to a fit without coefficients, and in a group, which may have no label.
        """
        needs_points = np.full(self.cells.size, not self.fit.terms)
        for term in self._random:
            if term in loadings:
                is_one_group = self._is_one_group(term, x)
                is_kept = is_one_group.repeat(loadings[term].shape[0] // self.cells.size)
                loadings[term] = sparse.diags_array(1.0 * is_kept, format="csr") @ loadings[term]
                needs_points |= is_one_group
        return needs_points

    def _row_points(
        self, summands: Sequence[Summand], weights: list[Floats], step: float
    ) -> Points:
        """Give the gradient of each row's values in the linear predictors at its points."""
        points = [summand.points for summand in summands]
        if step != 1:
            points.append(self.x)
            weights = [*weights, (1 / step - 1) * np.sum(weights, axis=0)]
        places = np.arange(len(self.x) + 1)
        shares = [sparse.bsr_array((block, places[:-1], places)).tocsr() for block in weights]
        return Points(np.vstack(points), sparse.csr_array(sparse.hstack(shares, "csr")))

    def _points(self, summands: Sequence[Summand], weights: list[Floats], cells: Bools) -> Points:
        """Give the gradient of these ``cells`` in the fit's values at a sample of their rows."""
        shares = self.cells.thinned(ERROR_ROWS) * cells[self.cells.codes]
        used = np.flatnonzero(shares)
        ratios = np.divide(shares, self.cells.shares, out=0 * shares, where=shares != 0)[:, None]
        sums = [self.cells.matrix(slopes[..., 0] * ratios)[:, used] for slopes in weights]
        x = np.vstack([summand.points[used] for summand in summands])
        return Points(x, sparse.csr_array(sparse.hstack(sums, "csr")))


def _kernel_basis(term: Term) -> KernelBasis | None:
    """Give the term's basis, if its columns are those of a `KernelBasis`."""
    if isinstance(term, BasisTerm) and isinstance(term.basis, KernelBasis) and not term.multiplier:
        return term.basis
    return None


def _is_wide(term: BasisTerm) -> bool:
    return len(term.coordinates.columns) > WIDE and not term.multiplier


def link_contrasts(fit: Fit) -> Floats:
    """Give what is reported on the scale of the link, as combinations of the linear predictors."""
    return fit.family.to_reported(fit.parameters)[: fit.family.label_df]


def class_names(fit: Fit, link: bool = False) -> tuple[str, ...]:
    """Name what each of an average's several values is of. With one value there is no name."""
    family = fit.family
    if not link:
        return family.classes
    return family.classes[1:] if family.shares_terms else ()
