"""Variances from the posterior of a penalized fit."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from semireg._gam.layout import MatrixRows
from semireg._gam.posterior import Posterior
from semireg._gam.satterthwaite import Satterthwaite
from semireg._gam.term import LOG_STEP, RandomTerm, Term
from semireg._utils.memory import blocks
from semireg._utils.runtime import heartbeat, single_threaded
from semireg._utils.types import Bools, Floats

Mixture = Sequence[tuple[float, Posterior]]
Loadings = dict[Term, Any]  # for each term, a row for each quantity; a term left out has zeros
BLOCK_FLOATS = 2**21


def mixed(mixture: Mixture, means: Sequence[Any], variances: Sequence[Any]) -> tuple[Any, Any]:
    """The mean and variance of a quantity over the members, given each member's own."""
    weights, own = np.array([weight for weight, _ in mixture]), np.array(means)
    mean = weights @ own
    return mean, weights @ (np.array(variances) + (own - mean) ** 2)


class Points(NamedTuple):
    """Where some quantities read the fit. Each is a row of ``shares`` times its values at ``x``."""

    x: Floats
    shares: sparse.csr_array | None = None  # with None, each point is a quantity
    factors: Floats | None = None  # points by linear predictors, which multiply those values

    def new_variances(self, term: RandomTerm, weights: Floats) -> Floats:
        """What the term's effects that have no label add, in units of the scale."""
        own = self.scaled(term, term.innovations(self.x, weights))
        return np.asarray((own if self.shares is None else self.shares @ own).power(2).sum(axis=1))

    def scaled(self, term: Term, rows: Any) -> Any:
        if self.factors is None:
            return rows
        return sparse.diags_array(self.factors[:, term.predictor], format="csr") @ rows


class PosteriorErrors:
    """The members' posterior variances of the link, and the variance between them.

    A level of a random term that has no label adds that term's variance. On the scale of the
    response, the variances are those of the delta method: ``slope`` is the derivative of the mean
    by the linear predictor at some points. ``df`` is the most that a t can have.
    """

    def __init__(
        self, mixture: Mixture, slope: Callable[[Floats], Floats], df: float, has_scale: bool
    ) -> None:
        self.mixture, self._slope, self._df, self._has_scale = mixture, slope, df, has_scale
        self._every = list({term: None for _, one in mixture for term in one.layout.terms})
        self._terms = [term for term in self._every if not term.predictor]
        self._gradient: Callable[[Floats], Floats] | None = None
        self._random = [term for term in self._terms if isinstance(term, RandomTerm)]
        self._latest: list[tuple[Floats, Loadings]] = []  # at most one, which copies may share
        self._width = sum(one.layout.size - one.layout.eliminated + 4 for _, one in mixture)

    def along(
        self, gradient: Callable[[Floats], Floats], slope: Callable[[Floats], Floats]
    ) -> "PosteriorErrors":
        """For another link, which has this ``gradient`` by the linear predictors at some points."""
        other, random = copy(self), [one for one in self._every if isinstance(one, RandomTerm)]
        vars(other).update(_gradient=gradient, _slope=slope, _terms=self._every, _random=random)
        vars(other).update(_latest=[])
        return other

    def combined(self, shares: Floats) -> "PosteriorErrors":
        """For the sum of the linear predictors with these ``shares``."""
        return self.along(lambda x: np.tile(shares, (len(x), 1)), lambda x: np.ones(len(x)))

    def _points(self, x: Floats, shares: sparse.csr_array | None = None) -> Points:
        return Points(x, shares, self._gradient(x) if self._gradient else None)

    def sharing_columns(self, other: "PosteriorErrors") -> "PosteriorErrors":
        """Itself, using the columns that ``other`` evaluates. The two must have the same terms."""
        self._latest = other._latest  # noqa: SLF001 (its own class)
        return self

    def without_new_levels(self) -> "PosteriorErrors":
        """The errors if each level that has no label had the effect 0."""
        typical = copy(self)
        typical._random = []  # noqa: SLF001 (its own class)
        return typical

    def _random_in(self, one: Posterior) -> list[RandomTerm]:
        return [term for term in self._random if term in one.layout.places]

    def _new_variances(self, one: Posterior, points: Points | None) -> Any:
        terms = self._random_in(one) if points else ()
        return one.scale * sum(points.new_variances(t, one.weights_of(t)) for t in terms if points)

    def of_loadings(self, rows: Loadings, points: Points | None = None) -> Floats:
        """Of linear functions of the coefficients, and of any new levels at their ``points``."""
        heartbeat()
        means, variances = [], []
        with single_threaded():
            for _, one in self.mixture:
                own = one.layout.join(rows)
                means.append(own @ one.coefficients)
                variances.append(one.variances(own) + self._new_variances(one, points))
        return np.asarray(mixed(self.mixture, means, variances)[1])

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        return Satterthwaite(self.mixture[0][1], self._has_scale)

    def df_of_loadings(
        self, rows: Loadings, points: Points | None = None, noise: Floats | float = 0.0
    ) -> Floats:
        """Of the t for each of `of_loadings`, in the heaviest member. ``noise`` adds a variance."""
        one = self.mixture[0][1]
        if not one.layout.penalized:
            return np.full(next(iter(rows.values())).shape[0], self._df)
        own = one.layout.join(rows)
        slopes = np.zeros((len(own.dense), len(one.penalties)))
        for term in self._random_in(one) if points else ():
            assert points
            weights, steps = one.weights_of(term), np.exp(LOG_STEP * np.eye(len(term.penalties)))
            for number, step in zip(one.layout.numbers[term], steps, strict=True):
                high, low = (
                    points.new_variances(term, w) for w in (weights / step, weights * step)
                )
                slopes[:, number] += one.scale * (high - low) / (2 * np.sinh(LOG_STEP))
        with single_threaded():
            added = noise + self._new_variances(one, points)
            return np.minimum(self.satterthwaite.df(own, added, slopes), self._df)

    def is_known(self, x: Floats) -> Bools:
        """Whether there are random terms, and each has a label at the row's level."""
        known = [np.diff(term.columns(x).indptr) > 0 for term in self._random]
        return np.all(known, axis=0) if known else np.zeros(len(x), bool)

    def _columns(self, x: Floats) -> Loadings:
        """The latest are kept, since a variance and its df are asked for at the same rows."""
        if (latest := next(iter(self._latest), None)) is None or not np.array_equal(latest[0], x):
            points, own = self._points(x), {term.source for term in self._terms}
            known = {term: term.columns(x) for term in own}
            rows = {term: points.scaled(term, known[term.source]) for term in self._terms}
            self._latest[:] = [latest := (x.copy(), rows)]
        return latest[1]

    def link_df(self, x: Floats, noise: Floats | float = 0.0) -> Floats:
        df, noise = np.full(len(x), self._df), np.broadcast_to(noise, len(x))
        for at in blocks(len(x), self._width, BLOCK_FLOATS):
            df[at] = self.df_of_loadings(self._columns(x[at]), self._points(x[at]), noise[at])
        return df

    def link_draws(self, x: Floats, count: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Joint draws of the error of the linear predictor, for one block of rows after another.

        They are normal, with the covariance of the mixture. New levels share one effect by code.
        """
        weights, errors, news = np.array([weight for weight, _ in self.mixture]), [], []
        for weight, one in self.mixture:
            own = [term for term in one.layout.random_terms if term in self._terms]
            used = [term.columns(x).indices + one.layout.places[term].start for term in own]
            touched = np.unique(np.concatenate([np.zeros(0, np.intp), *used]))
            kept = np.r_[touched, one.layout.random : one.layout.size]
            errors.append((touched, np.sqrt(weight) * one.error_draws(kept, count, rng)))
            for term in self._random_in(one):
                loadings = term.innovations(x, one.weights_of(term)) * np.sqrt(weight * one.scale)
                loadings = self._points(x).scaled(term, loadings[:, np.unique(loadings.indices)])
                news.append((loadings, rng.normal(size=(loadings.shape[1], count))))
        between = np.sqrt(weights)[:, None] * rng.normal(size=(len(weights), count))
        for at in blocks(len(x), self._width + count, BLOCK_FLOATS):
            heartbeat()
            means, draws = [], np.zeros((len(x[at]), count))
            for (_, one), (touched, error) in zip(self.mixture, errors, strict=True):
                rows = one.layout.join(self._columns(x[at]))
                means.append(rows @ one.coefficients)
                draws += (
                    MatrixRows(None if rows.random is None else rows.random[:, touched], rows.dense)
                    @ error
                )
            draws += (np.array(means) - weights @ means).T @ between
            yield draws + sum(loadings[at] @ normals for loadings, normals in news)

    def of_link(self, x: Floats) -> Floats:
        """Of the linear predictor at each row of ``x``."""
        variance = np.empty(len(x))
        for at in blocks(len(x), self._width, BLOCK_FLOATS):
            variance[at] = self.of_loadings(self._columns(x[at]), self._points(x[at]))
        return variance

    def of_values(self, x: Floats) -> Floats:
        return self.of_link(x) * self._slope(x) ** 2

    def _of_shares(self, x: Floats, shares: sparse.csr_array) -> Floats:
        shares = shares @ sparse.diags_array(self._slope(x), format="csr")
        points = self._points(x, shares)
        rows = {term: shares @ points.scaled(term, term.columns(x)) for term in self._terms}
        return self.of_loadings(rows, points)

    def of_differences(self, a: Floats, b: Floats) -> Floats:
        variance = np.empty(len(a))
        for at in blocks(len(a), 2 * self._width, BLOCK_FLOATS):
            each = sparse.eye_array(len(a[at]), format="csr")
            variance[at] = self._of_shares(
                np.vstack([a[at], b[at]]), sparse.hstack([each, -each], "csr")
            )
        return variance

    def of_sum(self, x: Floats, coefficients: Floats) -> float:
        return float(self._of_shares(x, sparse.csr_array(coefficients[None]))[0])
