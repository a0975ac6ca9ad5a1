"""A search over a lattice of settings, scored by cross-validation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Generic, NamedTuple

import numpy as np

from semireg._core.estimator import Arguments, Choice
from semireg._core.loss import FLOOR, mean_square, plausibility
from semireg._core.refit import refit_each
from semireg._core.sample import Sample
from semireg._core.scores import generalized_cv, steady_score, thin
from semireg._core.splitters import RandomFolds
from semireg._default.learned_metrics import learn_metrics
from semireg._geometry.metric import Scaling, resolve_scaling
from semireg._papers.search.request import Request
from semireg._papers.search.settings import Axis, C, Members
from semireg._papers.search.smoothing import SmootherEstimator
from semireg._papers.space import Space
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Floats

PAPER_GRID = (0.01, 0.1, 1.0, 10.0, 100.0)
HALVINGS = tuple(2.0**-step for step in range(30, -1, -1))
SCORED_LABELS = 1000
MOST_STEPS = 200  # candidates in one climb, which bounds its time
MANY_PAIRS = 10**8  # of rows and labels, past which an average has two members at most
INNER_FOLDS = RandomFolds(5)


class CandidateMetric(NamedTuple):
    """One metric to search in."""

    space: Space
    scaling: Scaling
    optimism: float = 0.0
    pilot_score: float = 0.0


class Trial(NamedTuple, Generic[C]):
    """One candidate, and how well it predicted the labels."""

    settings: C
    metric: CandidateMetric
    residuals: Floats  # held out, standardized
    measures: dict[str, float]  # mean squares in the response's units, by criterion
    score: float  # the log of the criterion, with any handicap


class Tuner(Generic[C]):
    """Scores candidates on the same labels, and remembers each."""

    def __init__(
        self,
        estimator: SmootherEstimator[C],
        sample: Sample,
        request: Request[C],
        advance: Callable[[int], object],
    ) -> None:
        self.estimator, self.given, self._advance = estimator, sample, advance
        self.request = replace(request, criterion=request.criterion_for(sample))
        self.sample = estimator.tuning_sample(sample)
        self.labels = self.sample.some_labels(SCORED_LABELS)
        self._independent = len(np.unique(self.sample.turns[self.labels]))  # labels, or groups
        self.trials: dict[tuple, Trial[C]] = {}
        self._axes: dict[tuple, Sequence[Axis]] = {}

    def metrics(self) -> list[CandidateMetric]:
        """The given metric; or the standardized one, then the learned ones that stand a chance."""
        sample, scaling = self.sample, self.request.scaling
        if scaling != "learn":
            return [
                CandidateMetric(Space(sample, resolve_scaling(scaling, sample.predictors)), scaling)
            ]
        learned = learn_metrics(sample.as_exact())
        chances = plausibility(np.array([one.pilot_score for one in learned]), self._independent)
        return [
            CandidateMetric(Space(sample, one.metric), one.metric, *one[1:])
            for one, chance in zip(learned, chances, strict=True)
            if one is learned[0] or chance > 1e-4
        ]

    def axis(self, name: str, metric: CandidateMetric) -> Axis:
        """The user's values for a setting, else the paper's, else the method's own."""
        given, search = self.request.values.get(name), self.request.search
        if given is None and search != "auto" and name in self.request.kind.on_paper_grid:
            if search == "halving":
                return Axis(name, HALVINGS, (1.0,))
            given = PAPER_GRID
        if given is None:
            return self.estimator.lattice(name, metric.space)
        return Axis(name, given, given)

    def search(
        self, metric: CandidateMetric, axes: Sequence[Axis], fixed: Arguments | None = None
    ) -> Trial[C]:
        """Scan every combination of the coarse values, then climb from the best."""
        names = [axis.name for axis in axes]
        combinations = product(*(axis.coarse for axis in axes))
        points = ({**dict(zip(names, one, strict=True)), **(fixed or {})} for one in combinations)
        scan = [self.request.settings(point, metric.scaling) for point in points]
        return self._climb(best_of(self.run(metric, scan, axes)), axes)

    def _climb(self, best: Trial[C], axes: Sequence[Axis]) -> Trial[C]:
        """Step one setting at a time while that helps. On ``HALVINGS``, this is halving."""
        limit = len(self.trials) + MOST_STEPS
        while len(self.trials) < limit:
            steps = [
                best.settings.with_value(axis.name, axis.values[place])
                for axis in axes
                for step in (-1, 1)
                if (place := axis.values.index(getattr(best.settings, axis.name)) + step) >= 0
                and place < len(axis.values)
            ]
            if (found := best_of([best, *self.run(best.metric, steps, axes)])) is best:
                break
            best = found
        return best

    def run(
        self, metric: CandidateMetric, candidates: Iterable[C], axes: Sequence[Axis]
    ) -> list[Trial[C]]:
        """Score the candidates that are new, and return the trials of all."""
        keyed = {}
        for candidate in candidates:
            settings = self.estimator.complete(self.sample, candidate)
            keyed[self._key(metric, settings)] = settings
        new = {key: settings for key, settings in keyed.items() if key not in self.trials}
        measured = self._measure(metric.space, list(new.values()))
        for (key, settings), (residuals, measures) in zip(new.items(), measured, strict=True):
            value = np.nan_to_num(measures[self.request.criterion], nan=1e300, posinf=1e300)
            value = max(value, FLOOR)
            score = np.log(value) + metric.optimism
            score += self.estimator.handicap(self.given, metric.space, settings)
            measures = {name: one * self.sample.spread**2 for name, one in measures.items()}
            self.trials[key] = Trial(settings, metric, residuals, measures, round(float(score), 7))
            self._axes[key] = axes
            self._advance(1)
        return [self.trials[key] for key in keyed]

    def _key(self, metric: CandidateMetric, settings: C) -> tuple:
        return (metric.space.metric.name, *self.request.tuned(settings).items())

    def _measure(
        self, space: Space, candidates: Sequence[C]
    ) -> Iterable[tuple[Floats, dict[str, float]]]:
        sample, labels, criterion = self.sample, self.labels, self.request.criterion
        weights = sample.weights[labels]
        if criterion == "kfold":
            for residuals in self._fold_residuals(candidates):
                yield residuals, {"kfold": mean_square(residuals, weights)}
            return
        held_out = self.estimator.assess(space, candidates, labels)
        if (groups := sample.label_groups) is not None:
            pairs = zip(self._fold_residuals(candidates), held_out, strict=True)
            for residuals, (_, leverage) in pairs:
                joint = np.bincount(groups[labels], leverage).astype(float)[groups[labels]]
                steady = steady_score(residuals, joint, weights, self._independent)
                yield residuals, {"kfold": mean_square(residuals, weights), "steady": steady}
            return
        for settings, (residuals, leverage) in zip(candidates, held_out, strict=True):
            measures = {"loocv": mean_square(residuals, weights)}
            if criterion == "steady":
                measures["steady"] = steady_score(residuals, leverage, weights)
            elif criterion == "gcv":
                smoother = self.estimator.build(space, settings)
                fitted = smoother.at_labels(smoother.surface(), labels)[:, 0]
                misfit = mean_square(sample.response[labels] - fitted, weights)
                measures["gcv"] = generalized_cv(misfit, float(smoother.leverage(labels).mean()))
            yield residuals, measures

    def _fold_residuals(self, candidates: Sequence[C]) -> Floats:
        sample, alone = self.sample, [((1.0, settings),) for settings in candidates]
        predicted = np.empty((len(candidates), len(sample.labeled)))
        for fold, _ in INNER_FOLDS.split(sample):
            scored = fold[np.isin(fold, self.labels)]
            found = refit_each(self.estimator, sample, fold, alone, sample.labeled[scored])
            for row, one in zip(predicted, found, strict=True):
                row[scored] = one.predicted
        return sample.residuals(predicted[:, self.labels], self.labels) / sample.spread

    def chances(self) -> Floats:
        """The plausibility of each trial so far."""
        return plausibility(np.array([t.score for t in self.trials.values()]), self._independent)

    def choice(self) -> Choice[Members[C]]:
        trials, criterion = list(self.trials.values()), self.request.criterion
        shares = {min(range(len(trials)), key=lambda i: trials[i].score): 1.0}
        if self.request.average:
            most = 2 if self.sample.rows * len(self.labels) > MANY_PAIRS else 4
            shares = thin(np.array([trial.residuals for trial in trials]), self.chances(), most)
        best = best_of(trials)
        edges = [
            (axis.name, side)
            for axis in self._axes[self._key(best.metric, best.settings)]
            for side, end, is_open in (
                ("smallest", axis.values[0], axis.open_below),
                ("largest", axis.values[-1], axis.open_above),
            )
            if is_open and len(axis.values) > 1 and getattr(best.settings, axis.name) == end
            if end != best.settings.least.get(axis.name, 0)
        ]
        tried = tuple(
            self.request.tuned(trial.settings)
            | {"scaling": trial.metric.space.metric.name, **trial.measures}
            | {"score": float(np.exp(trial.score)) * self.sample.spread**2}
            | {"weight": shares.get(number, 0.0)}
            for number, trial in enumerate(trials)
        )
        if not np.isfinite(best.measures[criterion]):
            raise ValueError(
                f"No candidate has a finite {criterion} score: each fits every label exactly. "
                "Search wider bandwidths, or use criterion='loocv'."
            )
        members = tuple((share, trials[number].settings) for number, share in shares.items())
        return Choice(members, tried, tuple(edges), tuple(((1.0, t.settings),) for t in trials))


def best_of(trials: Iterable[Trial[C]]) -> Trial[C]:
    return min(trials, key=lambda trial: trial.score)


class TunedEstimator(SmootherEstimator[C]):
    """An estimator whose settings a ``Tuner`` chooses."""

    def explore(self, tuner: Tuner[C]) -> None:
        """Try candidates. By default, every setting is searched in every metric."""
        for metric in tuner.metrics():
            tuner.search(metric, [tuner.axis(name, metric) for name in tuner.request.values])

    def choose(self, sample: Sample, progress: bool | None = False) -> Choice[Members[C]]:
        return self.tune(sample, self.request, progress)

    def tune(
        self, sample: Sample, request: Request[C], progress: bool | None
    ) -> Choice[Members[C]]:
        if request.is_fixed:
            rest = 1 - sum(weight for weight, _ in request.others)
            members = [(rest, request.fixed()), *request.others]
            return Choice(tuple((weight, self.complete(sample, one)) for weight, one in members))
        with progress_bar("Searching", progress, unit="fit") as advance, single_threaded():
            tuner = Tuner(self, sample, request, advance)
            self.explore(tuner)
            return tuner.choice()
