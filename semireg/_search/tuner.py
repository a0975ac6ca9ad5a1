"""The search over settings that every estimator shares."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from semireg._numerics.fit import Fit
from semireg._numerics.learn import learn_metrics
from semireg._numerics.sample import Sample
from semireg._numerics.scores import FLOOR, mean_square, plausibility, steady_score, thin
from semireg._numerics.space import Space
from semireg._search.request import Request, Scaling, Settings, resolve_scaling
from semireg._types import Floats

if TYPE_CHECKING:
    from semireg._search.method import Method

PAPER_GRID = (0.01, 0.1, 1.0, 10.0, 100.0)
HALVINGS = tuple(2.0**-step for step in range(30, -1, -1))
SCORED_LABELS = 1000
MANY_SCORED = 200  # past this many labels, scores are sharp and costly, so the search is narrower
MANY_PAIRS = 10**8  # of rows and labels, past which an average has two members at most
INNER_FOLDS = 5


class Axis(NamedTuple):
    """The ascending values of one setting. The search scans ``coarse``, then climbs on all."""

    name: str
    values: tuple[float, ...]
    coarse: tuple[float, ...]
    open_below: bool = True  # whether smaller values would give a different fit
    open_above: bool = True

    @classmethod
    def logarithmic(cls, name: str, low: float, high: float, ratio: float, stride: int) -> "Axis":
        steps = np.arange(np.ceil(np.log(high / low) / np.log(ratio) - 1e-6) + 1)
        values = tuple(float(f"{value:.3g}") for value in low * ratio**steps)
        return cls(name, values, values[::stride])


class Arena(NamedTuple):
    """One metric to search in."""

    space: Space
    scaling: Scaling
    optimism: float = 0.0
    pilot_score: float = 0.0
    excess: float = 0.0


class Trial(NamedTuple):
    settings: Settings
    arena: Arena
    residuals: Floats  # held out, standardized
    measures: dict[str, float]  # mean squares in the response's units, by criterion
    score: float  # the log of the criterion, with any handicap


class Choice(NamedTuple):
    """The settings to fit with, and the record of how they were found."""

    members: list[tuple[float, Settings]]  # with their weights, the heaviest first
    tried: tuple[Settings, ...] = ()
    edges: tuple[tuple[str, str], ...] = ()  # a setting, and "smallest" or "largest"
    candidates: tuple[Settings, ...] = ()  # the full settings behind ``tried``; never saved


class Tuner:
    """Scores candidates on the same labels, and remembers each."""

    def __init__(
        self, method: "Method", sample: Sample, request: Request, advance: Callable[[int], object]
    ) -> None:
        self.method, self.given, self.request, self._advance = method, sample, request, advance
        self.sample = method.tuning_sample(sample, request)
        self.labels = self.sample.some_labels(SCORED_LABELS)
        self.trials: dict[tuple, Trial] = {}
        self._axes: dict[tuple, Sequence[Axis]] = {}

    def arenas(self) -> list[Arena]:
        """The given metric; or the standardized one, then the learned ones that stand a chance."""
        sample, scaling = self.sample, self.request.scaling
        if scaling != "learn":
            return [Arena(Space(sample, resolve_scaling(scaling, sample.predictors)), scaling)]
        learned = learn_metrics(sample.as_exact())
        chances = plausibility(np.array([one.pilot_score for one in learned]), len(self.labels))
        return [
            Arena(Space(sample, one.metric), one.metric, *one[1:])
            for one, chance in zip(learned, chances, strict=True)
            if one is learned[0] or chance > 1e-4
        ]

    def axis(self, name: str, arena: Arena) -> Axis:
        """The user's values for a setting, else the paper's, else the method's own."""
        given, search = self.request.values.get(name), self.request.search
        if given is None and search != "auto" and name in ("h", "gamma", "lam"):
            if search == "halving":
                return Axis(name, HALVINGS, (1.0,))
            given = PAPER_GRID
        if given is None:
            return self.method.lattice(name, arena.space)
        return Axis(name, given, given)

    def search(self, arena: Arena, axes: Sequence[Axis], fixed: Settings | None = None) -> Trial:
        return self.climb(self.scan(arena, axes, fixed), axes)

    def scan(self, arena: Arena, axes: Sequence[Axis], fixed: Settings | None = None) -> Trial:
        """The best of every combination of the coarse values."""
        names = [axis.name for axis in axes]
        combinations = product(*(axis.coarse for axis in axes))
        scan = [dict(zip(names, values, strict=True)) | (fixed or {}) for values in combinations]
        return best_of(self.run(arena, scan, axes))

    def climb(self, best: Trial, axes: Sequence[Axis], budget: int = 200) -> Trial:
        """Step one setting at a time while that helps. From h = gamma = 1, this is halving."""
        limit = len(self.trials) + budget
        while len(self.trials) < limit:
            steps = [
                best.settings | {axis.name: axis.values[place]}
                for axis in axes
                for step in (-1, 1)
                if (place := axis.values.index(best.settings[axis.name]) + step) >= 0
                and place < len(axis.values)
            ]
            if (found := best_of([best, *self.run(best.arena, steps, axes)])) is best:
                break
            best = found
        return best

    def run(
        self, arena: Arena, candidates: Iterable[Settings], axes: Sequence[Axis]
    ) -> list[Trial]:
        """Score the candidates that are new, and return the trials of all."""
        keyed = {}
        for candidate in candidates:
            settings = self.request.tuned(candidate)
            settings |= {**self.request.options, **candidate, "scaling": arena.scaling}
            settings = self.method.complete(self.sample, settings)
            keyed[self._key(arena, settings)] = settings
        new = {key: settings for key, settings in keyed.items() if key not in self.trials}
        measured = self._measure(arena.space, list(new.values()))
        for (key, settings), (residuals, measures) in zip(new.items(), measured, strict=True):
            value = np.nan_to_num(measures[self.request.criterion], nan=1e300, posinf=1e300)
            value = max(value, FLOOR)
            score = max(np.log(value) + arena.optimism, np.log(value + max(arena.excess, 0)))
            score += self.method.handicap(self, arena.space, settings)
            measures = {name: one * self.sample.spread**2 for name, one in measures.items()}
            self.trials[key] = Trial(settings, arena, residuals, measures, round(float(score), 7))
            self._axes[key] = axes
            self._advance(1)
        return [self.trials[key] for key in keyed]

    def _key(self, arena: Arena, settings: Settings) -> tuple:
        return (arena.space.metric.name, *self.request.tuned(settings).items())

    def _measure(
        self, space: Space, candidates: Sequence[Settings]
    ) -> Iterable[tuple[Floats, dict[str, float]]]:
        sample, labels, criterion = self.sample, self.labels, self.request.criterion
        weights = sample.weights[labels]
        if criterion == "kfold":
            for residuals in self._fold_residuals(space, candidates):
                yield residuals, {"kfold": mean_square(residuals, weights)}
            return
        held_out = self.method.assess(space, candidates, labels)
        for settings, (residuals, leverage) in zip(candidates, held_out, strict=True):
            measures = {"loocv": mean_square(residuals, weights)}
            if criterion == "steady":
                measures["steady"] = steady_score(residuals, leverage, weights)
            elif criterion == "gcv":
                smoother = self.method.build(space, settings)
                fitted = smoother.at_labels(smoother.surface(), labels)[:, 0]
                misfit = mean_square(sample.response[labels] - fitted, weights)
                measures["gcv"] = generalized_cv(misfit, float(smoother.leverage(labels).mean()))
            yield residuals, measures

    def _fold_residuals(self, space: Space, candidates: Sequence[Settings]) -> Floats:
        sample = self.sample
        residuals = np.empty((len(candidates), len(sample.labeled)))
        for fold in sample.folds(INNER_FOLDS):
            rest, scored = (
                Space(sample.hiding(fold), space.metric),
                fold[np.isin(fold, self.labels)],
            )
            for row, settings in zip(residuals, candidates, strict=True):
                fit = Fit([(1.0, self.method.build(rest, settings))])
                row[scored] = sample.misses(scored, fit.predict(sample.x[sample.labeled[scored]]))
        return residuals[:, self.labels] / sample.spread

    def chances(self) -> Floats:
        """The plausibility of each trial so far."""
        return plausibility(np.array([t.score for t in self.trials.values()]), len(self.labels))

    def choice(self) -> Choice:
        trials, criterion = list(self.trials.values()), self.request.criterion
        shares = {min(range(len(trials)), key=lambda i: trials[i].score): 1.0}
        if self.request.average:
            most = 2 if self.sample.rows * len(self.labels) > MANY_PAIRS else 4
            shares = thin(np.array([trial.residuals for trial in trials]), self.chances(), most)
        best = best_of(trials)
        edges = [
            (axis.name, side)
            for axis in self._axes[self._key(best.arena, best.settings)]
            for side, end, is_open in (
                ("smallest", axis.values[0], axis.open_below),
                ("largest", axis.values[-1], axis.open_above),
            )
            if is_open and len(axis.values) > 1 and best.settings[axis.name] == end != 0
            if (axis.name, end) != ("neighbors", 1)
        ]
        tried = tuple(
            self.request.tuned(trial.settings)
            | {"scaling": trial.arena.space.metric.name, **trial.measures}
            | {"score": float(np.exp(trial.score)) * self.sample.spread**2}
            | {"weight": shares.get(number, 0.0)}
            for number, trial in enumerate(trials)
        )
        if not np.isfinite(best.measures[criterion]):
            raise ValueError(
                f"No candidate has a finite {criterion} score: each fits every label exactly. "
                "Search wider bandwidths, or use criterion='loocv'."
            )
        members = [(share, trials[number].settings) for number, share in shares.items()]
        return Choice(members, tried, tuple(edges), tuple(trial.settings for trial in trials))


def best_of(trials: Iterable[Trial]) -> Trial:
    return min(trials, key=lambda trial: trial.score)


def generalized_cv(misfit: float, mean_leverage: float) -> float:
    return misfit / (1 - mean_leverage) ** 2 if mean_leverage < 1 - 1e-8 else np.inf
