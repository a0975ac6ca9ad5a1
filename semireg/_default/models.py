"""The default's models as Gaussian processes for some labels, and their modes as members."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from semireg._default.graph_models import shape_candidates
from semireg._default.joint import MODELS, SURFACE
from semireg._default.marginal import ProcessParts, standardized
from semireg._default.prior import Role
from semireg._default.process import MOST_STEPS, Mode, Process
from semireg._gam.assembly import Assembly
from semireg._gam.banded import BandFactor
from semireg._gam.bases.functions import Plane
from semireg._gam.hyperprior import REFINING_SD, by_reml
from semireg._gam.layout import Layout
from semireg._gam.posterior import Posterior
from semireg._gam.settings import JointSettings, Member
from semireg._gam.term import BasisTerm, CoordinateMap, Penalty, Term
from semireg._geometry.correlation import gaussian_kernel
from semireg._utils.types import Floats

LOG_ODDS = {
    "sharp": -2.0,
    "lines": 1.0,
    "axes": 1.0,
    "flat": 3.0,
}  # any other model has 0
FLAT = -7.0  # added to the log variances of the lines, in the model of that name
WORKING_STEPS = (3, 3, 3, 2)  # on each working response in turn
LEADING, FEWEST_LEADING = 200, 8  # functions that calibrate a fit of classes: in all, and for each
STRETCH, STRETCH_SD = 10.0, 1.5  # its prior centre, and the SD of its log
LEAST_NOISE = 0.1  # of standardized indicators; with none, a model that jumps between labels wins


class Found(NamedTuple):
    """A mode, with its evidence in the response's own units."""

    mode: Mode
    evidence: float
    held_out: Floats  # the linear predictors at each label, without that label
    terms: Floats  # the log likelihood of each label, given the others


class Models:
    """``bare`` is a member without the joint smooth.

    Unless it is a Gaussian model with no other penalized term, there is first a pilot fit at the
    prior's central lengths. It gives the family's parameters, the first working response, and the
    covariance that the other terms add.

    Three or more unordered classes are searched as a Gaussian model of their indicators, since a
    working response with one weight a label hides the models' differences behind its noise. A
    ``stretch`` then takes the variances to the scale of the log odds.
    """

    def __init__(self, assembly: Assembly, bare: Member, stretch: float = STRETCH) -> None:
        assert assembly.joint
        self.assembly, self._joint, self._bare = assembly, assembly.joint, bare
        likelihood, x, self._family = assembly.likelihood, assembly.x, assembly.likelihood.family
        terms = [term for term in assembly.layout(bare).terms if not term.predictor]
        self._free = np.hstack([x[:, :0], *(t.columns(x) for t in terms if not t.penalties)])
        self._columns: dict[Term, Floats] = {}
        self._others, self._noise = x[:, :0], None
        self._start_from(likelihood.base, likelihood.first_parameters)
        self._is_linear = self._family.is_quadratic or self._family.freedom > 1
        self.stretch, others = stretch, [term for term in terms if term.penalties]
        if others and self._family.freedom > 1:
            pilot = by_reml(assembly, assembly.layout(bare), None, {}, 0)[0].posterior
            self._others = np.hstack([_prior_root(pilot, t, x) for t in others]) / self._spread
        elif others or not self._is_linear:
            model = self._named("terms")
            member, known = self.member(model, self.process(model).mode(steps=0))
            pilot = by_reml(assembly, assembly.layout(member), None, known, REFINING_SD)[
                0
            ].posterior
            self._start_from(pilot.eta, pilot.parameters)
            roots = [_prior_root(pilot, term, x) for term in others]
            self._others = np.hstack([x[:, :0], *roots]) / self._spread
            if not self._family.is_quadratic:
                self._noise = pilot.scale / self._weight / self._spread**2

    def _start_from(self, eta: Floats, parameters: Floats) -> None:
        self._eta, self._parameters = eta, parameters
        y, weights = self._working(eta)
        self._weight = float(weights.mean())
        self._response, self._spread = standardized(y, weights / self._weight, self._free)

    def _working(self, eta: Floats) -> tuple[Floats, Floats]:
        """A working response for each linear predictor that has the joint smooth, less any offset.

        They share one weight for each label.
        """
        likelihood, own = self.assembly.likelihood, np.s_[:, : self._family.freedom]
        working = self._family.working(likelihood.labels, eta, self._parameters)
        weights = self._family.information(working)
        steps = working.scores.reshape(len(eta), -1)[own] / weights[:, None]
        return eta.reshape(len(eta), -1)[own] + steps - likelihood.offset[:, None], weights

    def search(
        self, process: Process, center: Floats | None = None, start: Floats | None = None
    ) -> Found:
        """A family that is not Gaussian has its working response renewed every few steps.

        As in Laplace's method, its own likelihood then replaces the working one in the evidence.
        """
        likelihood, family, spread = self.assembly.likelihood, self._family, self._spread
        eta, held = self._eta.copy(), self._eta.copy()
        own, held_own = (one.reshape(len(eta), -1)[:, : family.freedom] for one in (eta, held))
        for steps in [MOST_STEPS] if self._is_linear else WORKING_STEPS:
            y, weights = self._working(eta)
            response, _ = standardized(y, weights / self._weight, self._free, spread)
            if family.freedom > 1:
                response = response._replace(flat=response.flat + LEAST_NOISE * np.eye(len(y)))
            mode = process._replace(response=response).mode(center, start, steps)
            start, y = mode.normals, y + likelihood.offset[:, None]
            own += np.clip(y - spread * mode.residuals - own, -spread, spread)
        left = np.maximum(1 - mode.leverages, 1e-14)[:, None]
        held_own[:], noise = (
            y - spread * mode.residuals / left,
            mode.noise * response.variances[:, None],
        )
        if self._is_linear:
            terms = (np.log(left / noise) - mode.residuals**2 / (noise * left)).sum(axis=1) / 2
            return Found(mode, mode.evidence - y.size * np.log(spread), held, terms)
        fit, terms = (
            family.log_likelihoods(likelihood.labels, at, self._parameters) for at in (eta, held)
        )
        working = np.sum(mode.residuals**2 / noise + np.log(noise)) / 2
        return Found(mode, mode.evidence + fit.sum() + working, held, terms)

    def draw(self, process: Process, best: Found, center: Floats) -> Found:
        """From afresh, so that draws find different modes, unless that is worse than ``best``."""
        found, normals = self.search(process, center), best.mode.normals
        moved = best.evidence + center @ normals - center @ center / 2
        return found if found.evidence > moved else self.search(process, center, normals)

    def calibrate(self, model: JointSettings, mode: Mode) -> None:
        """Find any ``stretch`` by REML, with the joint smooth as its few leading functions."""
        if (count := self._family.freedom) == 1:
            return
        (member, known), x = self.member(model, mode), self.assembly.x
        terms, parts = self.assembly.layout(member).terms, []
        for term in terms:
            if term.label == self._joint.label and not term.predictor:
                weights = np.array([known[one.name] for one in term.penalties])
                parts.append(term.columns(x) / np.sqrt(term.precision(weights)[0]))
        columns = np.hstack(parts)
        axes, sizes, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
        leading = (axes * sizes)[:, : max(LEADING // count, FEWEST_LEADING)]
        penalty = Penalty("leading functions", "size", ones := np.ones(leading.shape[1]))
        unused = CoordinateMap(
            np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 0))
        )  # its columns are given
        own = BasisTerm(penalty.name, unused, Plane(ones > 0), (penalty,))
        rest = [term for term in terms if term.label != self._joint.label]
        layout = Layout([*map(own.for_predictor, range(count)), *rest])
        given = {own.label: 1.0}, STRETCH_SD, {own.source: leading}
        found = by_reml(self.assembly, layout, None, *given)[0].posterior
        self.stretch /= float(found.penalties[[p.name for p in layout.penalties].index(own.label)])

    def _named(self, name: str) -> JointSettings:
        return JointSettings(replace(self._joint.view(name).metric, name=name))

    def each(self, is_whole: bool) -> Iterator[JointSettings]:
        """Straight lines may be enough for some of the labels and not for the whole of them."""
        views = self._joint.views
        is_wanted = {
            "lines": is_whole,
            "flat": is_whole,
            "axes": len(views.frame.numeric) > 1 and self._joint.count > 1,
            "unscaled": views.unscaled is not None,
        }
        yield from (self._named(name) for name in MODELS if is_wanted.get(name, True))
        yield from shape_candidates(self._joint, self._bare.landmarks)

    def _terms(self, model: JointSettings) -> list[BasisTerm]:
        """Those that have no lengths to learn."""
        if model.neighborhood:
            return self._joint.terms(model, self._bare.landmarks)
        return self._joint.additive(model.metric.name)

    def design(self, model: JointSettings) -> ProcessParts:
        terms, x, metric = self._terms(model), self.assembly.x, model.metric
        self._columns |= {term: term.columns(x) for term in terms if term not in self._columns}
        columns = np.hstack([*(self._columns[term] for term in terms), self._others])
        parts: list[Any] = [[one.diagonal for one in term.penalties] for term in terms]
        diagonals = linalg.block_diag(*parts, np.ones(self._others.shape[1]))
        if model.neighborhood:
            return ProcessParts(x[:, :0], np.zeros(0, np.intp), columns, diagonals, None)
        points = self._joint.columns.chart(metric.matrix, metric.bend).apply(x)
        kernel = gaussian_kernel if MODELS[metric.name].surface else None
        return ProcessParts(points, self._joint.view(metric.name).term, columns, diagonals, kernel)

    def process(self, model: JointSettings, like: Process | None = None) -> Process:
        """``like`` is the same model for other labels, whose prior it keeps."""
        design, name = self.design(model), model.metric.name
        if like:
            return like._replace(design=design, response=self._response)
        roles = [self._joint.roles[one.name] for t in self._terms(model) for one in t.penalties]
        process = Process.of(design, self._response, [*roles, Role("other")], self._noise)
        process.prior.center[1 : 1 + len(roles)] += FLAT * (name == "flat")
        process = process._replace(log_odds=LOG_ODDS.get(name, 0.0))
        return process.sharpened() if name == "sharp" else process

    def member(self, model: JointSettings, mode: Mode) -> tuple[Member, dict[str, float]]:
        """With the weights of its joint smooth's penalties, which are all that it has."""
        penalties = [one for term in self._terms(model) for one in term.penalties]
        variances, name = mode.variances[:-1].tolist(), model.metric.name
        if model.neighborhood is None and MODELS[name].surface:
            model = JointSettings(self._joint.view(name).scaled(name, mode.rates))
            penalties, variances = [*penalties, SURFACE], [*variances, mode.signal]
        pairs = zip(penalties, variances, strict=True)
        unit = 1 / self.stretch if self._family.freedom > 1 else mode.noise * self._weight
        weights = {one.name: unit / variance for one, variance in pairs}
        return replace(self._bare, joint=model).with_weights(penalties, weights), weights


def _prior_root(pilot: Posterior, term: Term, x: Floats) -> Floats:
    """Columns whose cross-products are the covariance that a term's prior gives these rows."""
    columns = term.columns(x)
    columns = columns.toarray() if sparse.issparse(columns) else columns
    precision = BandFactor(term.precision(pilot.weights_of(term)))
    return np.sqrt(np.nan_to_num(pilot.scale)) * precision.whiten(columns.T).T
