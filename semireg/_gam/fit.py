"""A penalized model fitted to a sample, or a weighted average of several on the link scale."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from semireg._core.digests import digest
from semireg._core.fit import Failure, Fit, SurfaceValues
from semireg._core.model_term import ModelTerm, Role
from semireg._gam.assembly import Assembly
from semireg._gam.bases.functions import KernelBasis, Surfaces
from semireg._gam.bases.nodes import NodeFunctions
from semireg._gam.errors import BLOCK_FLOATS, PosteriorErrors, mixed
from semireg._gam.factor import Factor
from semireg._gam.held_out import HeldOut, held_out
from semireg._gam.joint import NEIGHBORHOOD
from semireg._gam.layout import Layout
from semireg._gam.linear_predictor import LinearPredictor
from semireg._gam.matrix import ModelMatrix
from semireg._gam.posterior import Posterior
from semireg._gam.robust import with_sandwich
from semireg._gam.satterthwaite import with_smoothing_errors
from semireg._gam.term import BasisTerm, CoordinateMap, Term
from semireg._utils.memory import blocks
from semireg._utils.records import record
from semireg._utils.runtime import single_threaded
from semireg._utils.types import Bools, Floats

RELEVANCE_ROWS = 500
LABELS_LEFT = 3  # for each effective df, if the rest of a separated fit is to count as sound


@record("built member")
class Member(NamedTuple):
    """A member of an average whose terms are built, so that it can be solved for any labels."""

    weight: float
    terms: tuple[Term, ...]
    penalties: Floats  # the weight of each, in the order of the terms' `Layout`
    keywords: dict[str, Any]  # of `llsr`, which ask for this member


def solved(assembly: Assembly, members: Sequence[Member]) -> list[Posterior]:
    """Each member fitted at its penalties."""
    known: dict[Term, Any] = {}
    with single_threaded():
        matrices = (ModelMatrix(Layout(one.terms), assembly.x, known) for one in members)
        pairs = zip(matrices, members, strict=True)
        return [assembly.likelihood.fit(matrix, one.penalties) for matrix, one in pairs]


def _settled(one: Posterior) -> Posterior:
    terms = [term.settled(one.weights_of(term)) for term in one.layout.terms]
    return one if terms == one.layout.terms else replace(one, layout=Layout(terms))


def first_of(eta: Floats) -> Floats:
    """The first linear predictor, which gives the mean."""
    return eta if eta.ndim == 1 else eta[:, 0]


def _with_basis(terms: Sequence[Term], kind: Any) -> Any:
    """The first of the terms that has a basis of this kind, or None."""
    return next((t for t in terms if isinstance(t, BasisTerm) and isinstance(t.basis, kind)), None)


class PenalizedFit(Fit):
    """The record of solved members. Making one fits nothing.

    For a family that is not Gaussian, the leverages are those of the last working problem. With
    several linear predictors, ``eta`` has them all, and a ``link`` is the first.
    """

    def __init__(
        self,
        assembly: Assembly,
        members: Sequence[Member],
        posteriors: Sequence[Posterior],
        settings: dict[str, Any],
    ) -> None:
        super().__init__(assembly.sample, settings)
        self.assembly, self.members, self.family = assembly, members, self.sample.likelihood
        self.cov_type: str = settings.get("cov_type", "nonrobust")
        self._held_out: dict[bool, list[HeldOut]] = {}
        self.linear = self.exact_loo = self.family.is_quadratic
        posteriors = [_settled(one) for one in posteriors]
        self.mixture = [(own.weight, one) for own, one in zip(members, posteriors, strict=True)]
        self.leader = posteriors[0]
        merged = self._merged([one.coefficients[:, None] for one in posteriors])
        self.linear_predictors = [
            LinearPredictor(
                {term: own for term, own in merged.items() if term.predictor == k},
                () if k else assembly.offsets,
            )
            for k in range(len(self.family.predictors))
        ]
        self.link = self.linear_predictors[0]
        self.coefficients, self.floats_per_point = (
            self.link.coefficients,
            self.link.floats_per_point,
        )
        self.floats_per_column = self.leader.count + 20 * self.leader.layout.size
        self.converged = all(one.converged for one in posteriors)
        self.parameters: Floats = self._average(one.parameters for one in posteriors)
        self.scale = self.family.scale(self.parameters)
        self.has_slopes = not self.family.classes

    @cached_property
    def eta(self) -> Floats:
        return self._average(one.eta for _, one in self.mixture)

    @property
    def link_at_labels(self) -> Floats:
        return self.link_of(self.eta)

    def link_of(self, eta: Floats) -> Floats:
        return first_of(eta)

    def predicted(self, eta: Floats) -> Floats:
        return self.family.predicted(eta)

    def _average(self, values: Iterator[Any]) -> Any:
        return sum(weight * own for (weight, _), own in zip(self.mixture, values, strict=True))

    def _merged(self, coefficients: list[Floats]) -> dict[Term, Floats]:
        """The average's coefficients for each term, so that a shared term is evaluated once."""
        merged: dict[Term, Floats] = {}
        for (weight, one), own in zip(self.mixture, coefficients, strict=True):
            for term, place in one.layout.places.items():
                merged[term] = merged.get(term, 0) + weight * own[place]
        return merged

    def _matrices(self) -> Iterator[tuple[Posterior, ModelMatrix]]:
        known: dict[Term, Any] = {}
        for _, one in self.mixture:
            yield one, ModelMatrix(one.layout, self.assembly.x, known)

    @property
    def formula_terms(self) -> Sequence[ModelTerm]:
        return self.assembly.formula

    @property
    def terms(self) -> Sequence[Term]:
        return self.leader.layout.terms

    def terms_of(self, role: Role) -> list[Any]:
        """The heaviest member's terms for the formula's parts of one role, in the formula's order.

        A fit's terms are those of its layouts. Its assembly would build others, and for a loaded
        fit perhaps unlike them.
        """
        names = [term.name for term in self.assembly.formula if term.role == role]
        order = {name: place for place, name in enumerate(names)}
        own = (t for t in self.leader.layout.terms if t.label in order and not t.predictor)
        return sorted(own, key=lambda term: order[term.label])

    @property
    def has_leverage(self) -> bool:
        return True

    @property
    def has_errors(self) -> bool:
        return True

    def clamp(self, x: Floats) -> Floats:
        """Each smooth term levels off by itself, and a linear one never does."""
        return x

    def link_values(self, x: Floats) -> Floats:
        return self.link(x)[:, 0]

    def eta_at(self, x: Floats) -> Floats:
        """Every linear predictor, in the shape that the family takes."""
        eta = self._together(x)
        eta[:, 0] += self.assembly.offset(x)
        return eta if eta.shape[1] > 1 else eta[:, 0]

    @cached_property
    def _together(self) -> LinearPredictor:
        """A column for each linear predictor, so that a term which they share is evaluated once."""
        merged: dict[Term, Floats] = {}
        for row, one in zip(
            np.eye(len(self.linear_predictors)), self.linear_predictors, strict=True
        ):
            for term, own in one.coefficients.items():
                merged[term.source] = merged.get(term.source, 0) + own * row
        return LinearPredictor(merged)

    def term_values(self, label: str, x: Floats) -> Floats:
        """What one part of the formula adds to the linear predictor."""
        return self.link.part(label)(x)[:, 0]

    def predict_without(self, x: Floats, labels: Collection[str]) -> Floats:
        if not labels:
            return self.predict(x)
        left_out = sum(self.term_values(label, x) for label in labels)
        return self.family.mean(self.link_values(x) - left_out)

    def surface(self, x: Floats, slopes: bool) -> SurfaceValues:
        if self.family.classes:
            eta = self._together.block(x)
            eta[:, 0] += self.assembly.offset(x)
            return SurfaceValues(self.predicted(eta), np.zeros(len(x), bool))
        eta = self.link.block(x)[:, 0]
        gradient = self.link.slopes(x) * self.family.mean_slope(eta)[:, None] if slopes else None
        return SurfaceValues(self.family.mean(eta), np.zeros(len(x), bool), gradient)

    def at_rows(self, progress: bool | None) -> SurfaceValues:
        sample = self.sample
        values = np.empty((len(sample.x), *self.value_shape))
        values[sample.labeled] = self.at_labels
        values[~sample.is_labeled] = self.evaluate(sample.x[~sample.is_labeled], False, progress)[0]
        return SurfaceValues(values, np.zeros(len(values), bool))

    @cached_property
    def at_labels(self) -> Floats:
        return self.predicted(self.eta)

    def bind(self, y: Floats) -> Callable[[Floats], Floats]:
        found = []
        with single_threaded():
            for one, matrix in self._matrices():
                weighted = one.working.weights[:, None] * y
                parts = (rows.transposed_times(weighted[at]) for at, rows in matrix.blocks())
                found.append(one.factor.solve(sum(parts, np.zeros(1))))
        return LinearPredictor(self._merged(found)).__call__

    @property
    def graph_weight(self) -> float:
        """The total weight of the members that follow a graph of neighbouring rows."""
        return sum(one.weight for one in self.members if _with_basis(one.terms, NodeFunctions))

    @property
    def graph(self) -> tuple[CoordinateMap, NodeFunctions] | None:
        """The basis on such a graph, if the heaviest member has one."""
        term = _with_basis(self.leader.layout.terms, NodeFunctions)
        return (term.chart, term.basis) if term else None

    @property
    def follows_graph(self) -> bool:
        return self.graph is not None

    def coordinates(self, x: Floats) -> Floats:
        """Those of the heaviest member's joint smooth, or else the standardized columns."""
        if self.graph:
            chart, basis = self.graph
            return basis.blend.apply(chart.apply(x), basis.layout)
        if term := _with_basis(self.terms_of("joint"), KernelBasis | Surfaces):
            return term.chart.apply(x)
        return self._standard_chart().apply(x)

    @digest("standard chart")
    def _standard_chart(self) -> CoordinateMap:
        own, limits = self.sample.predictors.winsorized, self._limits
        matrix = own.coding.matrix * own.standard_scales
        matrix = matrix if matrix.shape[1] else np.zeros((len(matrix), 1))
        return CoordinateMap(np.arange(len(matrix)), own.center, matrix, limits)

    @cached_property
    def _leverages(self) -> list[Floats]:
        with single_threaded():
            return [one.leverages(matrix) for one, matrix in self._matrices()]

    @cached_property
    def leverage(self) -> Floats:
        return np.asarray(self._average(iter(self._leverages)))

    @cached_property
    def edf(self) -> float:
        """The sum of the leverages, which takes no pass over the labels."""
        with single_threaded():
            return float(self._average(one.coefficient_edf.sum() for _, one in self.mixture))

    def _members_held_out(self, by_group: bool) -> list[HeldOut]:
        groups = self.sample.label_groups if by_group else None
        if (key := groups is not None) not in self._held_out:
            pairs = zip(self._matrices(), self._leverages, strict=True)
            with single_threaded():
                self._held_out[key] = [held_out(*solved, own, groups) for solved, own in pairs]
        return self._held_out[key]

    def held_out_eta(self, by_group: bool = True) -> Floats:
        """The linear predictors at each label without that label, or without its whole group."""
        return np.asarray(self._average(one.eta for one in self._members_held_out(by_group)))

    @property
    def held_out_link(self) -> Floats:
        return self.link_of(self.held_out_eta())

    def held_out_posterior(self, by_group: bool) -> tuple[Floats, Floats]:
        """The mean and variance of the linear predictor at each label, without it or its group."""
        found = self._members_held_out(by_group)
        return mixed(self.mixture, [self.link_of(one.eta) for one in found], [v for _, v in found])

    @cached_property
    def loo_residuals(self) -> Floats:
        return self.sample.residuals(self.predicted(self.held_out_eta()))

    def held_out_residuals(self) -> Floats:
        return self.loo_residuals

    @property
    def is_plain(self) -> bool:
        """Whether it is one smooth of a Gaussian response, as the local form is."""
        return self.linear and all(term.role == "joint" for term in self.assembly.formula)

    @cached_property
    def residual_df(self) -> float:
        """With other terms or families it is n - tr L, as in mixed and generalized models."""
        x, edf = self.assembly.x, self.edf
        if not self.is_plain:
            return self.family.freedom * len(x) - edf
        root = np.sqrt(self.leader.working.weights)[:, None]
        width = sum(one.layout.size for _, one in self.mixture)

        def factor(part: slice) -> Floats:
            """These rows of U, where L = UU'."""
            known: dict[Term, Any] = {}
            rows = ((w, one, one.layout.columns(x[part], known)) for w, one in self.mixture)
            return root[part] * np.hstack([w**0.5 * one.factor.whiten(own) for w, one, own in rows])

        with single_threaded():
            if len(x) <= width:
                whole = factor(slice(None))
                return float(np.sum((np.eye(len(x)) - whole @ whole.T) ** 2))
            gram = sum(own.T @ own for own in map(factor, blocks(len(x), width, BLOCK_FLOATS)))
        return len(x) - 2 * edf + float(np.sum(gram**2))

    @property
    @digest("error df")
    def error_df(self) -> float:
        if self.cov_type == "cluster":
            return float(self.sample.turns.max())
        return self._posterior_df

    @property
    def scale_df(self) -> float:
        """Of the estimate of the scale; infinite where the family fixes it.

        A serial term spends none, since it is a part of the errors, and may be all of them.
        """
        one = self.leader
        serial = (
            one.coefficient_edf[at].sum() for t, at in one.layout.places.items() if t.is_serial
        )
        return max(one.count - self.edf + sum(serial), 1.0) if self.family.has_scale else np.inf

    @property
    def _posterior_df(self) -> float:
        return self.scale_df if self.linear else np.inf

    def tested_terms(self, labels: Collection[str]) -> list[Term]:
        """What stands for these parts of the formula in a test.

        The joint smooth is tested in its even metric, since a learned one would flatter it.
        """
        terms = [term for term in self.leader.layout.terms if term.label in labels]
        if (joint := self.assembly.joint) and joint.label in labels:
            terms = [term for term in terms if term.label != joint.label]
            own = joint.surface(joint.views.terms.metric, self.settings["landmarks"], NEIGHBORHOOD)
            terms += [term.for_predictor(k) for k in range(self.family.freedom) for term in own]
        return terms

    @cached_property
    def relevance(self) -> Floats:
        """Each term's share of the mean squared slopes, with its columns standardized."""
        predictors = self.sample.predictors.winsorized
        x = predictors.x[self.sample.some_rows(RELEVANCE_ROWS)]
        slopes = np.vstack([one.slopes(x) for one in self.linear_predictors[: self.family.freedom]])
        coding = predictors.coding
        along = slopes @ np.linalg.pinv(coding.matrix).T
        shares = np.zeros(len(coding.terms))
        for term in range(len(shares)):
            own = coding.term == term
            block = predictors.covariance[np.ix_(own, own)]
            shares[term] = np.sum(along[:, own] @ block * along[:, own])
        shares = shares if shares.any() else np.ones(len(shares))
        return shares / shares.sum()

    @cached_property
    def errors(self) -> PosteriorErrors:
        """With any sandwich, and the smoothing parameters' own errors to first order."""
        found, has_scale = [one for _, one in self.mixture], self.family.has_scale
        with single_threaded():
            if self.cov_type != "nonrobust":
                found = [replace(one, meat=m) for one, m in zip(found, self._meats(), strict=True)]
            pairs = zip(self.mixture, found, strict=True)
            mixture = [(w, with_smoothing_errors(one, has_scale)) for (w, _), one in pairs]
        return PosteriorErrors(mixture, self.error_df, has_scale)

    @digest("meats", lambda fit: [()] * (fit.cov_type != "nonrobust"))
    def _meats(self) -> list[Factor | None]:
        return [
            with_sandwich(one, matrix, own, self.cov_type, self.sample.label_groups).meat
            for (one, matrix), own in zip(self._matrices(), self._leverages, strict=True)
        ]

    @cached_property
    def posterior_errors(self) -> PosteriorErrors:
        """The errors of the posterior alone, at the chosen penalties, whatever the ``cov_type``."""
        return PosteriorErrors(self.mixture, self._posterior_df, self.family.has_scale)

    def in_labeled_group(self, x: Floats) -> Bools:
        random = [term for term in self.leader.layout.random_terms if not term.predictor]
        has_label = [np.diff(term.columns(x).indptr) > 0 for term in random]
        return np.all(has_label, axis=0) if random else super().in_labeled_group(x)

    def failure(self) -> Failure | None:
        """A separation is no failure if enough labels are left to determine the rest of the fit."""
        if self.converged and self.is_separated:
            runs_away = self.runaway_labels()
            if runs_away.any() and np.count_nonzero(~runs_away) >= LABELS_LEFT * self.edf > 0:
                return None
        if not self.sample.is_exact:
            labels = self.sample.labels()
            if self.is_separated or labels.lower.max() <= labels.upper.min():
                return "wide labels"
        return "separation" if self.is_separated else super().failure()

    def runaway_labels(self) -> Bools:
        parts = ModelMatrix(self.leader.layout, self.assembly.x).blocks()
        return np.concatenate([self.leader.is_undetermined(rows) for _, rows in parts])

    @property
    @digest("is separated")
    def is_separated(self) -> bool:  # type: ignore[override]
        """Whether the likelihood keeps rising as some fitted values run off to an extreme."""
        y = self.sample.y
        if not self.family.can_separate(self.sample.labels()):
            return False
        for one in (one for _, one in self.mixture if one.undetermined.size):
            parts = ModelMatrix(one.layout, self.assembly.x).blocks()
            if any(one.is_undetermined(columns).any() for _, columns in parts):
                return True
        if not (self.family.is_binary and np.isin(y, (0, 1)).all() and np.ptp(y)):
            return False
        is_split = self.link_at_labels[y == 0].max() < self.link_at_labels[y == 1].min()
        return bool(is_split and self.edf < len(y) / 10)
