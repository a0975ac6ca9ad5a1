"""The default's models as Gaussian processes for the labels of each family.

- A Gaussian response is the process plus noise, and `Regression` treats it exactly.
- `LaplaceRegression` gives the process the working response of any other family.
- `ClassRegression` gives it the indicators of three or more unordered classes.

The formula's linear terms have a flat prior. Its smooth and random terms add the covariance that
a pilot fit finds for them, times a multiple that the search learns.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from semireg._default.marginal import ProcessParts, ProcessResponse, standardized
from semireg._default.models import VARIANTS, named_model, view_of
from semireg._default.parts import SURFACE, PriorTerms
from semireg._default.prior import Part, fixed_draws
from semireg._default.process import Mode, Process
from semireg._default.settings import MemberSettings
from semireg._gam.banded import BandFactor
from semireg._gam.bases.functions import Plane
from semireg._gam.hyperprior import REFINING_SD, by_reml
from semireg._gam.layout import Layout
from semireg._gam.posterior import Posterior
from semireg._gam.term import BasisTerm, CoordinateMap, Penalty, Term
from semireg._geometry.correlation import gaussian_kernel
from semireg._utils.types import Floats

WORKING_STEPS = (3, 3, 3, 2)  # of Newton's method, on each working response in turn
LEADING_FUNCTIONS = 200  # that calibrate a fit of classes, in all
FEWEST_LEADING = 8  # for each class
LOG_ODDS_SCALE = 10.0  # a prior guess of the variance of the log odds over that of the indicators
LOG_ODDS_SCALE_SD = 1.5  # of its log
INDICATOR_NOISE = 0.1  # at least; with none, a model that jumps between the labels wins


class ModelFit(NamedTuple):
    """One model at a mode of its posterior."""

    model: MemberSettings
    process: Process
    mode: Mode
    evidence: float  # in the response's own units
    held_out: Floats  # the linear predictors at each label, without that label
    log_densities: Floats  # of each label, given the others


def regression_for(terms: PriorTerms, landmarks: int) -> "Regression":
    family = terms.assembly.likelihood.family
    if family.label_df > 1:
        return ClassRegression(terms, landmarks)
    return (Regression if family.is_quadratic else LaplaceRegression)(terms, landmarks)


class Regression:
    """The default's models for the Gaussian labels of one assembly."""

    def __init__(self, terms: PriorTerms, landmarks: int) -> None:
        self.terms = terms
        self.assembly = terms.assembly
        self._landmarks = landmarks
        self._likelihood = self.assembly.likelihood
        self._family = self._likelihood.family
        x = self.assembly.x
        others = [term for term in self.assembly.layout().terms if not term.predictor]
        self._unpenalized = np.hstack(
            [x[:, :0], *(t.columns(x) for t in others if not t.penalties)]
        )
        self._columns: dict[Term, Floats] = {}
        self._other_columns = x[:, :0]  # their cross-products are the other terms' covariance
        self._noise: float | None = None  # of the standardized response, if it is known
        self._linearize(self._likelihood.base, self._likelihood.first_parameters)
        self._run_pilot([term for term in others if term.penalties])

    def mode(self, model: MemberSettings) -> ModelFit:
        """Find the posterior mode of one model."""
        return self._search(model, self._process(model))

    def draws(self, best: ModelFit, pairs: int) -> list[ModelFit]:
        """Draw from a model's posterior: move the centre of its prior, and follow the mode."""
        if not pairs:
            return []
        start = best.mode.normals
        centers = fixed_draws(pairs, len(start))
        return [self._search(best.model, best.process, center, start) for center in centers]

    def noise_variance(self, mode: Mode) -> float:
        """Give a mode's noise variance in the response's units, for a label of weight 1."""
        return mode.noise * self._mean_weight * self._spread**2

    def fix_noise(self, variance: float) -> None:
        """Take that variance as known from here on."""
        self._noise = variance / self._mean_weight / self._spread**2

    def for_labels(self, terms: PriorTerms) -> "Regression":
        """Set up the same regression for other labels."""
        return type(self)(terms, self._landmarks)

    def refined(self, fit: ModelFit) -> ModelFit:
        """Continue on these labels from a mode on others, under the same prior."""
        process = fit.process._replace(design=self._design(fit.model), response=self._response)
        return self._search(fit.model, process, start=fit.mode.normals)

    def calibrate(self, best: ModelFit) -> None:
        """Learn from the best model whatever `settings` needs beyond a mode."""

    def settings(self, fit: ModelFit) -> MemberSettings:
        """Express a mode as a penalized regression: a penalty is the noise over a variance."""
        return self._settings(fit.model, fit.mode)

    def _settings(self, model: MemberSettings, mode: Mode) -> MemberSettings:
        penalties = self._penalties(model)
        variances = mode.variances[: len(penalties)]
        name = model.metric.name
        if not model.plane_settings and VARIANTS[name].surface:
            model = replace(model, scaling=view_of(self.terms.joint, name).scaled(name, mode.rates))
            penalties.append(SURFACE)
            variances = np.append(variances, mode.signal)
        return model.with_weights(penalties, self._unit(mode) / variances)

    def _unit(self, mode: Mode) -> float:
        """Give the weight of a penalty on a part whose standardized variance is 1."""
        return mode.noise * self._mean_weight

    def _penalties(self, model: MemberSettings) -> list[Penalty]:
        return [p for term in self.terms.without_lengths(model) for p in term.penalties]

    def _design(self, model: MemberSettings) -> ProcessParts:
        x = self.assembly.x
        terms = self.terms.without_lengths(model)
        self._columns |= {term: term.columns(x) for term in terms if term not in self._columns}
        columns = np.hstack([*(self._columns[term] for term in terms), self._other_columns])
        blocks: list[Any] = [[p.diagonal for p in term.penalties] for term in terms]
        diagonals = linalg.block_diag(*blocks, np.ones(self._other_columns.shape[1]))
        if model.plane_settings:
            return ProcessParts(x[:, :0], np.zeros(0, np.intp), columns, diagonals, None)
        metric = model.metric
        points = self.terms.joint.columns.coordinates(metric.matrix, metric.log_scale).apply(x)
        kernel = gaussian_kernel if VARIANTS[metric.name].surface else None
        term = view_of(self.terms.joint, metric.name).term
        return ProcessParts(points, term, columns, diagonals, kernel)

    def _process(self, model: MemberSettings) -> Process:
        design = self._design(model)
        parts = [self.terms.parts[penalty.name] for penalty in self._penalties(model)]
        process = Process.of(design, self._response, [*parts, Part("other")], self._noise)
        if model.plane_settings:
            return process
        variant = VARIANTS[model.metric.name]
        process.prior.center[1 : 1 + len(parts)] += variant.shift
        process = process._replace(log_odds=variant.log_odds)
        return variant.focus(process) if variant.focus else process

    def _linearize(self, eta: Floats, parameters: Floats) -> None:
        """Take the working response at these linear predictors as the process's response."""
        self._eta = eta
        self._parameters = parameters
        self._y, weights = self._working(eta)
        self._mean_weight = float(weights.mean())
        weights = weights / self._mean_weight
        self._response, self._spread = standardized(self._y, weights, self._unpenalized)

    def _working(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute the working response less any offset, and one weight for each label.

        It has a column for each linear predictor that the plain terms enter.
        """
        working = self._family.working(self._likelihood.labels, eta, self._parameters)
        weights = self._family.information(working)
        steps = self._of_plain_terms(working.scores) / weights[:, None]
        return self._of_plain_terms(eta) + steps - self._likelihood.offset[:, None], weights

    def _of_plain_terms(self, eta: Floats) -> Floats:
        """Give a view of the linear predictors that the plain terms enter, as a matrix."""
        return eta.reshape(len(eta), -1)[:, : self._family.label_df]

    def _run_pilot(self, others: Sequence[Term]) -> None:
        if others:
            self._add_covariance(self._pilot(), others)

    def _pilot(self) -> Posterior:
        """Fit the whole formula by REML at the prior's central lengths, and linearize there."""
        model = named_model(self.terms.joint, "terms", self._landmarks)
        settings = self._settings(model, self._process(model).mode(steps=0))
        layout = self.terms.layout(settings)
        known = settings.weights(layout.penalties)
        pilot = by_reml(self.assembly, layout, None, known, REFINING_SD)[0].posterior
        self._linearize(pilot.eta, pilot.parameters)
        return pilot

    def _add_covariance(self, pilot: Posterior, others: Sequence[Term]) -> None:
        """Add the covariance that the priors of the other terms give the labels in the pilot."""
        for term in others:
            columns = term.columns(self.assembly.x)
            columns = columns.toarray() if sparse.issparse(columns) else columns
            precision = BandFactor(term.precision(pilot.weights_of(term)))
            root = np.sqrt(np.nan_to_num(pilot.scale)) * precision.whiten(columns.T).T
            self._other_columns = np.hstack([self._other_columns, root / self._spread])

    def _search(
        self,
        model: MemberSettings,
        process: Process,
        center: Floats | None = None,
        start: Floats | None = None,
    ) -> ModelFit:
        """Find a mode from ``start``, with the prior of the normals centred at ``center``."""
        mode = process.mode(center, start)
        noise = mode.noise * process.response.variances[:, None]
        unexplained = mode.unexplained
        log_densities = np.log(unexplained / noise) - mode.residuals**2 / (noise * unexplained)
        evidence = mode.evidence - self._y.size * np.log(self._spread)
        held_out = self._held_out(self._y, mode)
        return ModelFit(model, process, mode, evidence, held_out, log_densities.sum(axis=1) / 2)

    def _held_out(self, y: Floats, mode: Mode) -> Floats:
        eta = self._eta.copy()
        fitted = y - self._spread * mode.held_out_residuals
        self._of_plain_terms(eta)[:] = fitted + self._likelihood.offset[:, None]
        return eta


class LaplaceRegression(Regression):
    """The default's models for a family that is not Gaussian, by Laplace's approximation.

    A pilot fit gives the family's parameters and the first working response, which is then renewed
    every few steps. In the evidence, the family's own likelihood replaces the working one.
    """

    def _run_pilot(self, others: Sequence[Term]) -> None:
        pilot = self._pilot()
        self._add_covariance(pilot, others)
        self.fix_noise(pilot.scale)

    def _search(
        self,
        model: MemberSettings,
        process: Process,
        center: Floats | None = None,
        start: Floats | None = None,
    ) -> ModelFit:
        eta = self._eta.copy()
        moving = self._of_plain_terms(eta)
        spread = self._spread
        for steps in WORKING_STEPS:
            y, weights = self._working(eta)
            response, _ = standardized(y, weights / self._mean_weight, self._unpenalized, spread)
            mode = process._replace(response=response).mode(center, start, steps)
            start = mode.normals
            fitted = y + self._likelihood.offset[:, None] - spread * mode.residuals
            moving += np.clip(fitted - moving, -spread, spread)
        noise = mode.noise * response.variances[:, None]
        working_misfit = np.sum(mode.residuals**2 / noise + np.log(noise)) / 2
        evidence = mode.evidence + working_misfit + self._log_likelihoods(eta).sum()
        held_out = self._held_out(y, mode)
        return ModelFit(model, process, mode, evidence, held_out, self._log_likelihoods(held_out))

    def _log_likelihoods(self, eta: Floats) -> Floats:
        return self._family.log_likelihoods(self._likelihood.labels, eta, self._parameters)


class ClassRegression(Regression):
    """The default's models for unordered classes, searched as a regression of their indicators.

    A working response with one weight a label would hide the models' differences behind its noise.
    `calibrate` finds the one multiple that takes the variances to the scale of the log odds.
    """

    log_odds_scale = LOG_ODDS_SCALE

    def _run_pilot(self, others: Sequence[Term]) -> None:
        if others:
            pilot = by_reml(self.assembly, self.assembly.layout(), None, {}, 0)[0].posterior
            self._add_covariance(pilot, others)
        response: ProcessResponse = self._response
        least_noise = INDICATOR_NOISE * np.eye(len(response.y))
        self._response = response._replace(flat=response.flat + least_noise)

    def _unit(self, mode: Mode) -> float:
        return 1 / self.log_odds_scale

    def for_labels(self, terms: PriorTerms) -> Regression:
        other = ClassRegression(terms, self._landmarks)
        other.log_odds_scale = self.log_odds_scale
        return other

    def calibrate(self, best: ModelFit) -> None:
        """Estimate the multiple by REML, with the process cut to its leading eigenfunctions."""
        settings = self.settings(best)
        names = [penalty.name for penalty in self._penalties(best.model)]
        variances = dict(zip(names, best.mode.variances, strict=False))
        variances[SURFACE.name] = best.mode.signal
        roots = []
        for term in [*self.terms.without_lengths(settings), *self.terms.surface(settings)]:
            weights = self._unit(best.mode) / np.array([variances[p.name] for p in term.penalties])
            roots.append(term.columns(self.assembly.x) / np.sqrt(term.precision(weights)[0]))
        root = np.hstack(roots)
        axes, sds, _ = np.linalg.svd(root - root.mean(axis=0), full_matrices=False)
        predictors = self._family.label_df
        leading = (axes * sds)[:, : max(LEADING_FUNCTIONS // predictors, FEWEST_LEADING)]
        penalty = Penalty("leading functions", "size", np.ones(leading.shape[1]))
        nowhere = CoordinateMap(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 0)))
        term = BasisTerm(penalty.name, nowhere, Plane(penalty.diagonal > 0), (penalty,))
        copies = [term.for_predictor(number) for number in range(predictors)]
        layout = Layout([*copies, *self.assembly.layout().terms])
        known = {penalty.name: 1.0}
        estimate, _ = by_reml(
            self.assembly, layout, None, known, LOG_ODDS_SCALE_SD, {term: leading}
        )
        self.log_odds_scale /= float(estimate.posterior.weights_of(copies[0])[0])
        fitted = zip(layout.penalties, estimate.posterior.penalties.tolist(), strict=True)
        self.other_weights = {other.name: weight for other, weight in fitted}
