"""The search for a smoother's settings, by the error of held-out predictions.

It scans a coarse grid of the settings, and then steps along one setting at a time while that
helps. The LLSR paper's two searches are special cases: its grid is a scan with no finer values,
and its halving is a descent from 1 on the powers of one half.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, Generic, NamedTuple

import numpy as np

from semireg._core.estimator import Choice
from semireg._core.loss import FLOOR, mean_square, plausibility
from semireg._core.refit import refit_each
from semireg._core.sample import Sample
from semireg._core.scores import generalized_cv, steady_score, thin
from semireg._core.splitters import RandomFolds
from semireg._default.learned_metrics import learn_metrics
from semireg._geometry.metric import Scaling, resolve_scaling
from semireg._papers.estimator import SmootherEstimator
from semireg._papers.settings import AUTO, Members, S
from semireg._papers.smoother import LeaveOneOut
from semireg._papers.space import Space
from semireg._utils.runtime import progress_bar, single_threaded
from semireg._utils.types import Floats, Ints

PAPER_SETTINGS = ("h", "gamma", "lam")  # those that "grid" and "halving" search
PAPER_GRID = (0.01, 0.1, 1.0, 10.0, 100.0)
HALVINGS = tuple(2.0**-step for step in range(30, -1, -1))
SCORED_LABELS = 1000  # more would add little to a score but time
MOST_DESCENT_TRIALS = 200  # bounds the time of one descent
MANY_PAIRS = 10**8  # of rows and labels, past which an average has two members at most
INNER_FOLDS = RandomFolds(5)


class Axis(NamedTuple):
    """The ascending values of one setting. The scan takes ``coarse``, and the descent all."""

    name: str
    values: tuple[float, ...]
    coarse: tuple[float, ...]
    open_below: bool = True  # whether smaller values would give a different fit
    open_above: bool = True


def log_axis(name: str, low: float, high: float, ratio: float, stride: int = 1) -> Axis:
    """Go from ``low`` to ``high`` by a constant ratio, to three digits."""
    steps = np.arange(np.ceil(np.log(high / low) / np.log(ratio) - 1e-6) + 1)
    values = tuple(float(f"{value:.3g}") for value in low * ratio**steps)
    return Axis(name, values, values[::stride])


class CandidateMetric(NamedTuple):
    """One metric to search in."""

    space: Space
    scaling: Scaling  # the argument that asks for it
    optimism: float = 0.0  # what its learning from the labels takes off the log of a score
    pilot_score: float = 0.0  # how badly a Gaussian process fits in it


class ScoredCandidate(NamedTuple, Generic[S]):
    """One candidate, and how well it predicted the labels."""

    settings: S
    metric: CandidateMetric
    axes: Sequence[Axis]  # along which it was found
    residuals: Floats  # held out, and standardized
    measures: dict[str, float]  # mean squares in the response's units, by criterion
    score: float  # the log of the criterion, with any handicap


class SearchedEstimator(SmootherEstimator[S]):
    """An estimator whose settings a `Search` chooses. Its methods here guide that search."""

    @abstractmethod
    def axis(self, name: str, space: Space) -> Axis:
        """List the values that the automatic search may try for one setting."""

    def explore(self, search: "Search[S]") -> None:
        """Try candidates. By default, every setting is searched in every metric."""
        for metric in search.metrics():
            search.minimise(metric, search.axes(metric))

    def complete(self, sample: Sample, settings: S) -> S:
        """Fill in the options that the call left to the estimator."""
        return settings

    def shortcuts(self, sample: Sample) -> dict[str, Any]:
        """Name any quicker options that the search uses in place of the final fit's."""
        return {}

    def tuning_sample(self, sample: Sample) -> Sample:
        """Give the sample on which candidates are scored."""
        return sample

    def assess(self, space: Space, candidates: Sequence[S], labels: Ints) -> Iterable[LeaveOneOut]:
        """Leave each label out under each candidate. A method may share work between them."""
        return (self.build(space, settings).leave_one_out(labels) for settings in candidates)

    def handicap(self, sample: Sample, space: Space, settings: S) -> float:
        """Say what to add to the log of a candidate's score, for risks that it cannot see."""
        return 0.0

    def choose(self, sample: Sample, progress: bool | None = False) -> Choice[Members[S]]:
        if self.is_fixed:
            first_weight = 1 - sum(weight for weight, _ in self.others)
            members = [(first_weight, self.asked), *self.others]
            return Choice(tuple((w, self.complete(sample, member)) for w, member in members))
        with progress_bar("Searching", progress, unit="fit") as advance, single_threaded():
            search = Search(self, sample, advance)
            self.explore(search)
            return search.choice()


class Search(Generic[S]):
    """Scores candidates on the same labels, and remembers each."""

    def __init__(
        self, estimator: SearchedEstimator[S], sample: Sample, advance: Callable[[int], object]
    ) -> None:
        self.estimator = estimator
        self.criterion = estimator.criterion_for(sample)
        self.sample = estimator.tuning_sample(sample)
        self.labels = self.sample.some_labels(SCORED_LABELS)
        self.trials: dict[tuple, ScoredCandidate[S]] = {}
        self._given_sample = sample
        self._shortcuts = estimator.shortcuts(sample)
        self._advance = advance
        self._independent = len(np.unique(self.sample.shuffled_units[self.labels]))  # or groups

    def metrics(self) -> list[CandidateMetric]:
        """List the given metric; or the standardized one, then the plausible learned ones."""
        sample = self.sample
        scaling = self.estimator.asked.scaling
        if scaling != "learn":
            space = Space(sample, resolve_scaling(scaling, sample.predictors))
            return [CandidateMetric(space, scaling)]
        metrics = [
            CandidateMetric(Space(sample, metric), metric, optimism, pilot_score)
            for metric, optimism, pilot_score in learn_metrics(sample.as_exact())
        ]
        scores = np.array([metric.pilot_score for metric in metrics])
        is_plausible = plausibility(scores, self._independent) > 1e-4
        return [metric for place, metric in enumerate(metrics) if place == 0 or is_plausible[place]]

    def axes(self, metric: CandidateMetric, fixed: Iterable[str] = ()) -> list[Axis]:
        """Give the axis of each tunable setting that is not ``fixed``."""
        return [self.axis(name, metric) for name in self.estimator.asked.tuned if name not in fixed]

    def axis(self, name: str, metric: CandidateMetric) -> Axis:
        """Give the user's values of a setting, else the paper's, else the method's own."""
        values = getattr(self.estimator.asked, name)
        if values == AUTO:
            if self.estimator.search == "auto" or name not in PAPER_SETTINGS:
                return self.estimator.axis(name, metric.space)
            if self.estimator.search == "halving":
                return Axis(name, HALVINGS, (1.0,))
            values = PAPER_GRID
        values = values if isinstance(values, tuple) else (values,)
        return Axis(name, values, values)

    def candidate(self, metric: CandidateMetric, **values: Any) -> S:
        return replace(self.estimator.asked, scaling=metric.scaling, **self._shortcuts, **values)

    def minimise(
        self, metric: CandidateMetric, axes: Sequence[Axis], **fixed: Any
    ) -> ScoredCandidate[S]:
        """Scan every combination of the coarse values, and then descend from the best."""
        names = [axis.name for axis in axes]
        scan = [
            self.candidate(metric, **dict(zip(names, values, strict=True)), **fixed)
            for values in product(*(axis.coarse for axis in axes))
        ]
        best = _best_of(self.run(metric, scan, axes))
        limit = len(self.trials) + MOST_DESCENT_TRIALS
        while len(self.trials) < limit:
            previous = best
            best = _best_of([best, *self.run(metric, _steps(best.settings, axes), axes)])
            if best is previous:
                break
        return best

    def run(
        self, metric: CandidateMetric, candidates: Iterable[S], axes: Sequence[Axis]
    ) -> list[ScoredCandidate[S]]:
        """Score the candidates that are new, and return the trials of all."""
        keyed = {}
        for candidate in candidates:
            settings = self.estimator.complete(self.sample, candidate)
            keyed[metric.space.metric.name, *settings.tuned.items()] = settings
        new = {key: settings for key, settings in keyed.items() if key not in self.trials}
        measured = self._measure(metric.space, list(new.values()))
        for (key, settings), (residuals, measures) in zip(new.items(), measured, strict=True):
            value = np.nan_to_num(measures[self.criterion], nan=1e300, posinf=1e300)
            score = np.log(max(value, FLOOR)) + metric.optimism
            score += self.estimator.handicap(self._given_sample, metric.space, settings)
            score = round(float(score), 7)  # so that rounding cannot choose between equals
            measures = {name: square * self.sample.spread**2 for name, square in measures.items()}
            self.trials[key] = ScoredCandidate(settings, metric, axes, residuals, measures, score)
            self._advance(1)
        return [self.trials[key] for key in keyed]

    def _measure(
        self, space: Space, candidates: Sequence[S]
    ) -> Iterator[tuple[Floats, dict[str, float]]]:
        """Yield each candidate's held-out residuals, and its value of the criteria."""
        labels = self.labels
        weights = self.sample.weights[labels]
        if self.criterion == "kfold":
            for residuals in self._fold_residuals(candidates):
                yield residuals, {"kfold": mean_square(residuals, weights)}
            return
        held_out = self.estimator.assess(space, candidates, labels)
        if self.sample.label_groups is not None:
            groups = self.sample.label_groups[labels]
            by_fold = self._fold_residuals(candidates)
            for residuals, (_, leverage) in zip(by_fold, held_out, strict=True):
                of_group = np.bincount(groups, leverage).astype(float)[groups]
                steady = steady_score(residuals, of_group, weights, self._independent)
                yield residuals, {"kfold": mean_square(residuals, weights), "steady": steady}
            return
        for settings, (residuals, leverage) in zip(candidates, held_out, strict=True):
            measures = {"loocv": mean_square(residuals, weights)}
            if self.criterion == "steady":
                measures["steady"] = steady_score(residuals, leverage, weights)
            elif self.criterion == "gcv":
                smoother = self.estimator.build(space, settings)
                fitted = smoother.at_labels(smoother.surface(), labels)[:, 0]
                misfit = mean_square(self.sample.response[labels] - fitted, weights)
                measures["gcv"] = generalized_cv(misfit, float(smoother.leverage(labels).mean()))
            yield residuals, measures

    def _fold_residuals(self, candidates: Sequence[S]) -> Floats:
        """Refit each candidate without each fold, and return candidates by scored labels."""
        sample = self.sample
        singly = [((1.0, settings),) for settings in candidates]
        predicted = np.empty((len(candidates), len(sample.labeled)))
        for fold, _ in INNER_FOLDS.split(sample):
            scored = fold[np.isin(fold, self.labels)]
            refits = refit_each(self.estimator, sample, fold, singly, sample.labeled[scored])
            for row, refit in zip(predicted, refits, strict=True):
                row[scored] = refit.predicted
        return sample.residuals(predicted[:, self.labels], self.labels) / sample.spread

    def choice(self) -> Choice[Members[S]]:
        """Take the best trial, or an average of the good ones, with the record of all."""
        trials = list(self.trials.values())
        scores = np.array([trial.score for trial in trials])
        best = _best_of(trials)
        if not np.isfinite(best.measures[self.criterion]):
            raise ValueError(
                f"No candidate has a finite {self.criterion} score: each fits every label exactly. "
                "Search wider bandwidths, or use criterion='loocv'."
            )
        shares = {int(scores.argmin()): 1.0}
        if self.estimator.average:
            most = 2 if self.sample.rows * len(self.labels) > MANY_PAIRS else 4
            residuals = np.array([trial.residuals for trial in trials])
            shares = thin(residuals, plausibility(scores, self._independent), most)
        final = {name: getattr(self.estimator.asked, name) for name in self._shortcuts}
        members = [(share, replace(trials[i].settings, **final)) for i, share in shares.items()]
        tried = [
            trial.settings.tuned
            | {"scaling": trial.metric.space.metric.name, **trial.measures}
            | {"score": float(np.exp(trial.score)) * self.sample.spread**2}
            | {"weight": shares.get(number, 0.0)}
            for number, trial in enumerate(trials)
        ]
        candidates = [((1.0, trial.settings),) for trial in trials]
        return Choice(tuple(members), tuple(tried), tuple(_edges(best)), tuple(candidates))


def _best_of(trials: Iterable[ScoredCandidate[S]]) -> ScoredCandidate[S]:
    return min(trials, key=lambda trial: trial.score)


def _steps(settings: S, axes: Sequence[Axis]) -> Iterator[S]:
    """Yield the settings that lie one step away along one axis."""
    for axis in axes:
        place = axis.values.index(getattr(settings, axis.name))
        for neighbor in (place - 1, place + 1):
            if 0 <= neighbor < len(axis.values):
                change: dict[str, Any] = {axis.name: axis.values[neighbor]}
                yield replace(settings, **change)


def _edges(best: ScoredCandidate[S]) -> Iterator[tuple[str, str]]:
    """Yield each setting whose best value is an end of its axis, beyond which a better may lie."""
    for axis in best.axes:
        value = getattr(best.settings, axis.name)
        least_possible = 1 if axis.name == "neighbors" else 0
        if len(axis.values) == 1 or value == least_possible:
            continue
        if axis.open_below and value == axis.values[0]:
            yield axis.name, "smallest"
        if axis.open_above and value == axis.values[-1]:
            yield axis.name, "largest"
