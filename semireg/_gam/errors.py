"""The errors of a penalized fit, from the posteriors of its members.

An average of members has the mean of their variances, plus the variance between their estimates.
A level of a random term that has no label adds that term's own variance.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._core.estimand import ErrorModel, Estimand, Loadings, Points, RowErrors
from semireg._gam.layout import MatrixRows
from semireg._gam.posterior import Posterior
from semireg._gam.satterthwaite import EstimatedVariances, Satterthwaite
from semireg._gam.term import LOG_STEP, RandomTerm, Term
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat, map_blocks, single_threaded
from semireg._utils.types import Floats

Mixture = Sequence[tuple[float, Posterior]]
MOST_FOR_EXACT_DF = 400  # coefficients; the classes of a larger model share their df at each row
BLOCK_FLOATS = 2**21  # the working size of one block of rows


def mixed(mixture: Mixture, means: Any, variances: Any) -> tuple[Any, Any]:
    """Combine the members' means and variances of a quantity into those of their mixture."""
    weights = np.array([weight for weight, _ in mixture])
    mean = np.tensordot(weights, means, 1)
    return mean, np.tensordot(weights, np.add(variances, np.subtract(means, mean) ** 2), 1)


class NewLevels(NamedTuple):
    """How some quantities depend on the effects that have no label, at the rows ``x``."""

    x: Floats
    shares: dict[RandomTerm, sparse.csr_array]  # for each term, quantities by rows

    def term_variances(self, term: RandomTerm, weights: Floats) -> Floats:
        """Compute what one term adds at these penalty weights, in units of the scale."""
        loadings = self.shares[term] @ term.innovations(self.x, weights)
        return np.asarray(loadings.power(2).sum(axis=1))

    def terms_in(self, member: Posterior) -> list[RandomTerm]:
        return [term for term in self.shares if term in member.layout.slices]

    def variances(self, member: Posterior) -> Any:
        parts = (self.term_variances(t, member.weights_of(t)) for t in self.terms_in(member))
        return member.scale * sum(parts)

    def slopes(self, member: Posterior, count: int) -> Floats:
        """Differentiate `variances` by the log variance of each penalty."""
        slopes = np.zeros((count, len(member.penalties)))
        for term in self.terms_in(member):
            weights = member.weights_of(term)
            steps = np.exp(LOG_STEP * np.eye(len(weights)))
            for number, step in zip(member.layout.numbers[term], steps, strict=True):
                high = self.term_variances(term, weights / step)
                low = self.term_variances(term, weights * step)
                slopes[:, number] += member.scale * (high - low) / (2 * np.sinh(LOG_STEP))
        return slopes


NO_NEW_LEVELS = NewLevels(np.empty((0, 0)), {})


class PosteriorErrors(ErrorModel):
    """The errors of a ``mixture`` of members. The heaviest comes first, and gives the df."""

    def __init__(self, mixture: Mixture, most_df: float, has_scale: bool) -> None:
        super().__init__(most_df)
        self.mixture = mixture
        self.has_scale = has_scale
        self._weights = np.array([weight for weight, _ in mixture])
        self._heaviest = mixture[0][1]
        self._terms = list({term: None for _, member in mixture for term in member.layout.terms})
        self._width = sum(m.layout.size - m.layout.eliminated + 4 for _, m in mixture)

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        return Satterthwaite(self._heaviest, self.has_scale)

    # Any estimand

    def moments(self, estimand: Estimand) -> tuple[Floats, Floats]:
        if estimand.points and not estimand.loadings:
            return estimand.values, self._class_variances(estimand.points)
        return estimand.values, self._variances(self._loadings(estimand), _new_levels(estimand))

    def df(self, estimand: Estimand) -> Floats:
        rows = self._heaviest.layout.join(self._loadings(estimand))
        most = self._heaviest.most_df(rows, _new_levels(estimand).variances(self._heaviest))
        return np.minimum(self.model_df(estimand), most)

    def wishart_df(self, estimand: Estimand) -> float:
        if not (self._heaviest.meat or self._heaviest.variance_dfs):
            return np.inf
        rows = self._heaviest.layout.join(self._loadings(estimand))
        return min(self._heaviest.wishart_df(rows), self.most_df)

    def model_df(self, estimand: Estimand) -> Floats:
        layout = self._heaviest.layout
        if not (estimand.loadings and layout.penalized):
            return np.full(len(estimand.values), self.most_df)
        with single_threaded():
            estimated = self._estimated(layout.join(estimand.loadings), _new_levels(estimand))
        return np.minimum(self.satterthwaite.df(estimated), self.most_df)

    def covariance(self, estimand: Estimand) -> Floats:
        loadings = self._loadings(estimand)
        with single_threaded():
            within = sum(w * m.covariance(m.layout.join(loadings)) for w, m in self.mixture)
        means = self.member_means(estimand)
        deviations = means - self._weights @ means
        return np.asarray(within + deviations.T * self._weights @ deviations)

    def model_covariance(self, estimand: Estimand) -> Floats:
        mixture = [(weight, replace(member, meat=None)) for weight, member in self.mixture]
        return PosteriorErrors(mixture, self.most_df, self.has_scale).covariance(estimand)

    def member_means(self, estimand: Estimand) -> Floats:
        """Multiply the gradient by each member's coefficients, to give members by quantities."""
        loadings = self._loadings(estimand)
        return np.array([m.layout.join(loadings) @ m.coefficients for _, m in self.mixture])

    def _loadings(self, estimand: Estimand) -> Loadings:
        """A layout counts the quantities from some term's loadings, so there must be one."""
        term = self._heaviest.layout.terms[-1]
        return estimand.loadings or {term: np.zeros((len(estimand.values), term.size))}

    def _variances(self, loadings: Loadings, new: NewLevels) -> Floats:
        heartbeat()
        means = []
        variances = []
        with single_threaded():
            for _, member in self.mixture:
                rows = member.layout.join(loadings)
                means.append(rows @ member.coefficients)
                variances.append(member.variances(rows) + new.variances(member))
        return np.asarray(mixed(self.mixture, means, variances)[1])

    @property
    def takes_points(self) -> bool:
        """It needs linear predictors that share all their columns, as only those of classes do."""
        return all(
            member.layout.predictors > 1
            and member.layout.shared_index is not None
            and not (member.layout.random or member.undetermined.size)
            for _, member in self.mixture
        )

    def _class_variances(self, points: Points) -> Floats:
        """Give the variances of quantities that come a class at a time, and read a few points."""
        predictors = self._heaviest.layout.predictors
        shares = points.shares.tobsr((predictors + 1, predictors))
        counts = np.diff(shares.indptr)
        is_used = np.arange(max(counts.max(), 1)) < counts[:, None]
        read = np.zeros(is_used.shape, np.intp)
        read[is_used] = shares.indices
        gradient = np.zeros((*is_used.shape, *shares.blocksize))
        gradient[is_used] = shares.data
        variances = []
        for at in blocks(len(read), read.shape[1] * self._width, 2 * BLOCK_FLOATS):
            heartbeat()
            known: dict[Term, Any] = {}
            factors = np.ascontiguousarray(gradient[at].swapaxes(1, 2))
            x = points.x[read[at].ravel()]
            moments = [member.over_points(x, factors, known) for _, member in self.mixture]
            variances.append(mixed(self.mixture, *zip(*moments, strict=True))[1])
        return np.concatenate(variances, axis=None)

    def _estimated(self, rows: MatrixRows, new: NewLevels) -> EstimatedVariances:
        """Say how well the heaviest member estimates the variances of these rows."""
        slopes = new.slopes(self._heaviest, len(rows.dense))
        return self.satterthwaite.estimated(rows, new.variances(self._heaviest), slopes)

    # The fit at each of many rows

    def _terms_read(self, gradient: Floats) -> list[Term]:
        is_read = np.asarray(gradient.any(axis=(0, 1)))
        is_read[0] = True
        return [t for t in self._terms if t.predictor < len(is_read) and is_read[t.predictor]]

    def at_rows(
        self,
        x: Floats,
        gradient: Floats | None = None,
        *,
        new_levels: bool = True,
        with_df: bool = True,
    ) -> RowErrors:
        """One pass evaluates each term once, for every member, quantity and the df."""
        factors = np.ones((len(x), 1, 1)) if gradient is None else gradient
        has_df = with_df and self._heaviest.layout.penalized > 0
        parts = list(blocks(len(x), self._width, BLOCK_FLOATS))
        table = np.empty((3 + 3 * has_df, *factors.shape[:2]))
        results = map_blocks(lambda at: self._block(x[at], factors[at], new_levels, has_df), parts)
        with closing(results):
            for result, at in zip(results, parts, strict=True):
                table[:, at] = result
                heartbeat()
        variances, from_smoothing, most_df, *parts_of_df = (
            table[..., 0] if gradient is None else table
        )

        def df(noise: Floats | float) -> Floats:
            if not has_df:
                return np.full(variances.shape, self.most_df)
            estimated = EstimatedVariances(*parts_of_df)
            return np.minimum(self.satterthwaite.df(estimated, noise), self.most_df)

        def with_noise(noise: Floats) -> RowErrors:
            return RowErrors(variances - from_smoothing, df(noise))

        return RowErrors(variances, np.minimum(df(0.0), most_df), with_noise)

    def _block(self, x: Floats, gradient: Floats, new_levels: bool, with_df: bool) -> list[Floats]:
        """Give the variances, their parts from smoothing, `most_df` and `EstimatedVariances`."""
        missing = self._heaviest.layout.predictors - gradient.shape[2]
        gradient = np.pad(gradient, [(0, 0), (0, 0), (0, missing)])
        random = [term for term in self._terms if isinstance(term, RandomTerm) and new_levels]
        news = [
            NewLevels(x, {t: sparse.diags_array(f[:, t.predictor], format="csr") for t in random})
            for f in gradient.swapaxes(0, 1)
        ]
        known: dict[Term, Any] = {}
        moments = [member.at_rows(x, gradient, known) for _, member in self.mixture]
        means, variances, from_smoothing = map(np.array, zip(*moments, strict=True))
        for quantity, new in enumerate(news if random else ()):
            for number, (_, member) in enumerate(self.mixture):
                variances[number, :, quantity] += new.variances(member)
        table = [mixed(self.mixture, means, variances)[1]]
        table.append(np.tensordot(self._weights, from_smoothing, 1))
        heaviest = self._heaviest
        layout = heaviest.layout
        most_df = np.full(gradient.shape[:2], np.inf)
        estimated = np.empty((3 * with_df, *most_df.shape))
        has_classes = (
            layout.predictors > 1 and layout.shared_index is not None and not layout.random
        )
        is_exact = with_df and not (has_classes and layout.size > MOST_FOR_EXACT_DF)
        if with_df and not is_exact:
            shared = self.satterthwaite.estimated_for_classes(layout.shared_columns(x, known))
            estimated[:] = np.array(shared)[..., None]
        if is_exact or heaviest.variance_dfs:
            columns = layout.columns(x, known)
            for quantity, new in enumerate(news):
                rows = columns.scaled(gradient[:, quantity], layout.predictor)
                if heaviest.variance_dfs:
                    most_df[:, quantity] = heaviest.most_df(rows, new.variances(heaviest))
                if is_exact:
                    estimated[..., quantity] = self._estimated(rows, new)
        table += [most_df, *estimated]
        return table

    def draws(
        self,
        x: Floats,
        count: int,
        rng: np.random.Generator,
        gradient: Floats | None = None,
        *,
        new_levels: bool = True,
    ) -> Iterator[Floats]:
        """Each draw comes from one member, which is chosen at random by the members' weights."""
        factors = np.ones((len(x), 1, 1)) if gradient is None else gradient
        terms = set(self._terms_read(factors))
        counts = rng.multinomial(count, self._weights / self._weights.sum())
        order = rng.permutation(count)
        samplers = [
            _MemberDraws(member, terms, x, size, rng, new_levels)
            for (_, member), size in zip(self.mixture, counts, strict=True)
        ]
        for at in blocks(len(x), self._width + count * factors.shape[2], BLOCK_FLOATS):
            heartbeat()
            means, errors = zip(*(s.at(at, factors.shape[2]) for s in samplers), strict=True)
            center = np.tensordot(self._weights, means, 1)
            for mean, error in zip(means, errors, strict=True):
                error += (mean - center)[..., None]
            joined = np.concatenate(errors, axis=-1).take(order, axis=-1)
            yield joined[:, 0] if gradient is None else factors[at] @ joined


def _new_levels(estimand: Estimand) -> NewLevels:
    if estimand.points is None:
        return NO_NEW_LEVELS
    terms = [t for t in estimand.loadings if isinstance(t, RandomTerm) and not t.predictor]
    return NewLevels(estimand.points.x, dict.fromkeys(terms, estimand.points.shares))


class _MemberDraws:
    """Draws of one member's errors, in some of its ``terms``, to be evaluated at the rows ``x``.

    Of a random term only the effects that those rows use are kept. Rows of one new level share
    a draw of its effect.
    """

    def __init__(
        self,
        member: Posterior,
        terms: set[Term],
        x: Floats,
        count: int,
        rng: np.random.Generator,
        new_levels: bool,
    ) -> None:
        self._x = x
        self._count = count
        layout = member.layout
        columns = {term: term.columns(x) for term in layout.random_terms if term in terms}
        places = {t: np.arange(at.start, at.stop) for t, at in layout.slices.items() if t in terms}
        for term, matrix in columns.items():
            used = np.unique(matrix.indices)
            columns[term] = matrix[:, used]
            places[term] = places[term][used]
        kept = np.concatenate([np.zeros(0, np.intp), *places.values()])
        # The first column of each table of coefficients is the estimate, and the rest are errors.
        table = np.column_stack([member.coefficients[kept], member.error_draws(kept, count, rng)])
        ends = np.cumsum([len(place) for place in places.values()])
        tables = dict(zip(places, np.split(table, ends), strict=False))
        self._dense = {term: tables[term] for term in places if term not in columns}
        self._sparse = [(term.predictor, matrix, tables[term]) for term, matrix in columns.items()]
        for term in columns if new_levels else ():
            assert isinstance(term, RandomTerm)
            loadings = term.innovations(x, member.weights_of(term))
            loadings = loadings[:, np.unique(loadings.indices)]
            effects = np.sqrt(member.scale) * rng.normal(size=(loadings.shape[1], count))
            self._sparse.append((term.predictor, loadings, np.pad(effects, [(0, 0), (1, 0)])))

    def at(self, rows: slice, predictors: int) -> tuple[Floats, Floats]:
        """Evaluate the linear predictors at these rows, and the draws of their errors."""
        x = self._x[rows]
        total = np.zeros((len(x), predictors, 1 + self._count))
        for term, table in self._dense.items():
            if table.shape[1] > term.size:  # so that the term's columns are the cheaper way
                total[:, term.predictor] += term.columns(x) @ table
            else:
                total[:, term.predictor] += term.values(x, table)
        for predictor, matrix, table in self._sparse:
            total[:, predictor] += matrix[rows] @ table
        return total[..., 0], total[..., 1:]
