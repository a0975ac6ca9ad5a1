"""From the terms of a formula to the terms of a penalized model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from semireg._data.sample import Sample
from semireg._data.terms import ModelTerm
from semireg._memory import blocks
from semireg._metrics.metric import resolve_scaling
from semireg._smoothers.penalized.bases import Basis, Plane, Surfaces
from semireg._smoothers.penalized.factor import gram_rows
from semireg._smoothers.penalized.joint import JointTerms
from semireg._smoothers.penalized.layout import Layout
from semireg._smoothers.penalized.likelihood import Likelihood
from semireg._smoothers.penalized.rows import Columns, roughness_penalties
from semireg._smoothers.penalized.settings import NEIGHBORHOOD, Member
from semireg._smoothers.penalized.terms import (
    INTERCEPT,
    BasisTerm,
    Chart,
    LevelEffects,
    Multiplier,
    Penalty,
    Term,
)
from semireg._types import Floats, Ints

SMOOTH_CURVES = 30  # functions in an s() of one column
SMOOTH_NEIGHBORHOOD = NEIGHBORHOOD._replace(neighbors=8, ridge=0.01)


class Assembly:
    """The terms for one sample. ``labels`` are those that will be fitted: by default all."""

    def __init__(self, sample: Sample, labels: Ints | None = None) -> None:
        self.sample, self.formula = sample, sample.predictors.terms
        self.labels = np.arange(len(sample.labeled)) if labels is None else labels
        self.x = sample.x[sample.labeled[self.labels]]
        plain = [JointTerms(sample, term) for term in self._of_kind("joint")]
        self.joint = plain[0] if plain and plain[0].count else None
        self.offsets = [term.columns[0] for term in self._of_kind("offset")]
        self._smooths: dict[tuple[int, str], list[BasisTerm]] = {}
        self._copies: dict[tuple[Term, int], Term] = {}  # for the further linear predictors

    def _of_kind(self, kind: str) -> list[ModelTerm]:
        return [term for term in self.formula if term.kind == kind]

    def offset(self, x: Floats) -> Floats:
        return x[:, self.offsets].sum(axis=1)

    @cached_property
    def likelihood(self) -> Likelihood:
        sample = self.sample
        return Likelihood(sample.likelihood, sample.labels(self.labels), self.offset(self.x))

    def layout(self, member: Member, joint: list[BasisTerm] | None = None) -> Layout:
        """``joint`` stands in for the member's own joint smooth."""
        if joint is None and self.joint and member.joint:
            joint = self.joint.terms(member.joint, member.landmarks)
        if (key := (member.landmarks, member.scaling)) not in self._smooths:
            parts = [part for one in self._of_kind("smooth") for part in self._smooth(one, member)]
            self._smooths[key] = self._without_repeats(parts)
        terms: list[Term] = [*(joint or ()), *self.random, *self._smooths[key], *self.linear]
        family = self.sample.family
        shared = terms if family.shares_terms else terms[-1:]
        for key_of_copy in product(shared, range(1, len(family.predictors))):
            if key_of_copy not in self._copies:
                self._copies[key_of_copy] = key_of_copy[0].for_predictor(key_of_copy[1])
            terms = [*terms, self._copies[key_of_copy]]
        return Layout(terms)

    @cached_property
    def linear(self) -> list[BasisTerm]:
        """One term for each linear column, and last the intercept."""
        winsorized, found = self.sample.predictors.winsorized, []
        for term in self._of_kind("linear"):
            own = np.array(term.columns)
            width = np.ptp(winsorized.box, axis=0)[own[0]] or 1.0
            chart = Chart(own, winsorized.center[own], np.array([[2 / width]]))
            found.append(BasisTerm(term.name, chart, Plane(np.array([False, True]))))
        nowhere = Chart(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 0)))
        return [*found, BasisTerm(INTERCEPT, nowhere, Plane(np.array([True])))]

    @cached_property
    def random(self) -> list[LevelEffects]:
        found = []
        for term in self._of_kind("random"):
            if self.is_noise(term):
                continue
            assert term.group is not None
            levels = np.unique(self.x[:, term.group]).astype(np.intp)
            slope = self._multiplier(term.columns[0]) if term.columns else None
            found.append(LevelEffects(term.name, term.group, levels, slope))
        return found

    def is_noise(self, term: ModelTerm) -> bool:
        """Whether it is a random intercept with one label a level, which only adds to the noise."""
        sample = self.sample
        if term.kind != "random" or term.columns or not sample.likelihood.has_scale:
            return False
        codes = sample.x[sample.labeled, term.group]
        return len(np.unique(codes)) == len(codes) and not np.ptp(sample.labels().weights)

    def _multiplier(self, column: int) -> Multiplier:
        size = np.sqrt(np.mean(self.sample.predictors.winsorized.x[:, column] ** 2))
        return Multiplier(column, unit=float(size) or 1.0)

    def _smooth(self, term: ModelTerm, member: Member) -> Iterator[BasisTerm]:
        """A penalized curved part and an unpenalized plane; with ``by=``, those for each level."""
        columns = Columns(self.sample, term.columns)
        basis: Basis | None
        if len(term.columns) == 1:
            chart, basis = columns.column_chart(0), columns.curves(0, SMOOTH_CURVES, term.period)
            chart = chart._replace(limits=None) if term.period else chart
        else:
            metric = resolve_scaling(member.scaling, columns.predictors.winsorized)
            spread = columns.metric_chart(metric).apply(columns.rows).std() or 1.0
            metric = replace(metric, matrix=metric.matrix / spread)
            chart = columns.metric_chart(metric)
            basis = columns.surfaces(metric, member.landmarks, SMOOTH_NEIGHBORHOOD, curved=True)
        dimensions = chart.matrix.shape[1]
        multipliers: dict[str, Multiplier | None] = {term.name: None}
        if term.group is not None:
            levels = enumerate(term.levels)
            multipliers = {f"{term.name}: {name}": Multiplier(term.group, i) for i, name in levels}
        elif term.by is not None:
            multipliers = {term.name: self._multiplier(term.by)}
        has_intercepts = any(one.group == term.group and not one.slope for one in self.random)
        plane = np.r_[not has_intercepts, np.full(dimensions, term.period is None)]
        for name, multiplier in multipliers.items():
            yield BasisTerm(term.name, chart, Plane(plane), (), multiplier)
            if isinstance(basis, Surfaces):
                pair = roughness_penalties(f"{name}: ", basis.roughness, dimensions)
                yield BasisTerm(term.name, chart, basis, pair, multiplier)
            elif basis:
                penalty = Penalty(name, "smooth", np.ones(basis.size))
                yield BasisTerm(term.name, chart, basis, (penalty,), multiplier)

    def _without_repeats(self, parts: list[BasisTerm]) -> list[BasisTerm]:
        """Drop each column of a smooth's plane that the linear terms or earlier planes span."""
        if not (planes := [part for part in parts if not part.penalties and part.size]):
            return parts
        terms, x = [*self.linear, *planes], self.sample.predictors.winsorized.x
        width = sum(term.size for term in terms)
        rows = (np.hstack([term.columns(x[at]) for term in terms]) for at in blocks(len(x), width))
        gram = sum((own.T @ own for own in rows), np.zeros((width, width)))
        span, is_new = np.zeros((len(reduced := gram_rows(gram, gram.diagonal())), 0)), []
        for column in reduced.T:
            rest = column - span @ (span.T @ column)
            is_new.append(np.linalg.norm(rest) > 1e-6 * np.linalg.norm(column))
            if is_new[-1]:
                span = np.column_stack([span, rest / np.linalg.norm(rest)])
        flags, found = iter(is_new[len(self.linear) :]), []
        for part in parts:
            if isinstance(part.basis, Plane):
                kept = np.array([one and next(flags) for one in part.basis.kept])
                part = replace(part, basis=Plane(kept))
            found.append(part)
        return found
