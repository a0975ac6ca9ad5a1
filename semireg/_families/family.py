"""The contract of a family: how a label is distributed about its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from semireg._families.links import IDENTITY, Link
from semireg._utils.records import record
from semireg._utils.types import Bools, Floats

LEAST_VARIANCE = 1e-14  # of the noise, as a share of the labels' usual squared deviation
FREE_STEP = 0.01  # for derivatives by a parameter on its free scale
LARGEST_PEARSON = 1e10  # a squared working residual past this would swamp the others in a sum
MARGIN = 1e-6  # keeps a loss finite, as a share of 1 or of the smallest label above 0


class Labels(NamedTuple):
    """The labeled rows, as a likelihood sees them."""

    y: Floats  # for an interval, its midpoint or its one finite bound
    lower: Floats
    upper: Floats
    weights: Floats  # precisions, times the binomial trials
    trials: Floats

    def take(self, rows: Any) -> "Labels":
        return Labels(*(one[rows] for one in self))


@record("working problem")
class Working(NamedTuple):
    """The weighted least-squares problem that approximates a likelihood near a linear predictor.

    With several linear predictors, each label has a vector of residuals and a matrix of weights.
    """

    residuals: Floats
    weights: Floats

    @classmethod
    def of(cls, scores: Floats, information: Floats, usual: Floats) -> "Working":
        """From each label's score and information. ``usual`` is its weight times the scale.

        A label far in a tail has a score but almost no information. It is given just enough to
        keep its residual finite, which changes the path to the maximum but not the maximum.
        """
        weights = np.maximum(information, scores**2 / (LARGEST_PEARSON * usual) + 1e-300)
        return cls(scores / weights, weights)

    @property
    def scores(self) -> Floats:
        if self.weights.ndim == 1:
            return self.weights * self.residuals
        return np.einsum("ikl,il->ik", self.weights, self.residuals)

    @property
    def first(self) -> "Working":
        """That of the first linear predictor, with any others held still."""
        if self.weights.ndim == 1:
            return self
        return Working(self.scores[:, 0] / self.weights[:, 0, 0], self.weights[:, 0, 0])


class Leverages(NamedTuple):
    """Of each label in the working problem."""

    total: Floats
    penalized: Floats  # with the unpenalized coefficients taken as known

    @property
    def restricted(self) -> "Leverages":
        """With every coefficient integrated out, as in REML."""
        return Leverages(self.total, self.total)


class Loss(NamedTuple):
    """A loss for each label. The error that is reported is a power of their weighted mean."""

    name: str  # of that error
    of: Callable[[Labels, Floats], Floats]
    power: float = 1.0


class Reported(NamedTuple):
    """The linear coefficients as a reader knows them."""

    names: list[str]
    values: Floats
    slopes: Floats  # of each by the coefficients that were fitted


def _squares(labels: Labels, predicted: Floats) -> Floats:
    return (np.clip(predicted, labels.lower, labels.upper) - predicted) ** 2


SQUARED = Loss("RMSE", _squares, 0.5)


class Family(ABC):
    """A likelihood, with its linear predictors and any further parameters.

    ``eta`` has a value for each label, or a column for each of several ``predictors``, of which
    the first gives the mean. ``parameters`` are those that all labels share. If the family
    ``has_scale``, the first of them multiplies every variance, and deviances and working weights
    are in its units.
    """

    name: str
    predictors: tuple[str, ...] = ("mean",)
    shares_terms = False  # whether each further predictor has the formula's terms, or a constant
    parameter_names: tuple[str, ...] = ("scale",)
    has_scale = True
    limits = (-np.inf, np.inf)  # of the mean
    requirement = ""  # what ``outside`` asks of a label, in words
    is_quadratic = False  # so that one least-squares solve gives the fit
    is_binary = False  # so that a label is a share of its trials
    is_discrete = False  # so that a label, times any trials, is a whole number
    is_orthogonal = True  # so that errors in the parameters leave the coefficients alone
    resists_outliers = False
    overdispersion_remedy = ""  # for a family that has no parameter to take up extra variance
    spread_name = ""  # of the root of its scale, if it has `spread_scores`
    class_kind = ""  # "ordered" or "unordered", if a label is a class
    classes: tuple[str, ...] = ()  # their names, from `for_classes`

    def __init__(self, link: Link = IDENTITY) -> None:
        self.link_function, self.link = link, link.name

    @abstractmethod
    def log_likelihoods(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats: ...

    @abstractmethod
    def working(self, labels: Labels, eta: Floats, parameters: Floats) -> Working:
        """The scores over the information, and the information, which must be positive."""

    @abstractmethod
    def deviances(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        """Twice what each label's log likelihood lacks of its greatest; infinite out of range."""

    @abstractmethod
    def cdf(self, y: Floats, eta: Floats, parameters: Floats, weights: Floats) -> Floats:
        """The chance of a label of at most ``y``. ``weights`` are precisions, or binomial trials.

        For a discrete family it should rise continuously between the values that can occur.
        """

    @abstractmethod
    def sample(
        self, eta: Floats, parameters: Floats, weights: Floats, rng: np.random.Generator
    ) -> Floats:
        """A random label for each linear predictor."""

    def misfits(self, labels: Labels, eta: Floats, parameters: Floats) -> Floats:
        """What a fit minimises: the deviances, plus anything that does not depend on ``eta``."""
        return self.deviances(labels, eta, parameters)

    def spread_scores(self, labels: Labels, eta: Floats) -> tuple[Floats, Any, Any]:
        """What ``dispersion=`` needs of the log of the root of the scale, where the scale is 1.

        They are each label's score, its information, and the information between it and ``eta``.
        """
        raise NotImplementedError

    def restriction(self, covariances: Floats, weights: Floats, parameters: Floats) -> Any:
        """What integrating out the penalized terms of the mean adds to each score, if anything."""
        return None

    def information(self, working: Working) -> Floats:
        """One weight for each label, beside which the penalties on the formula's terms stand."""
        return working.first.weights

    def for_classes(self, names: Sequence[str]) -> Self:
        return self

    def shown(self, parameters: Floats) -> Floats:
        """Each linear predictor that a reader is shown, as a row that combines the fitted ones."""
        return np.eye(len(self.predictors))

    def reported(
        self, names: Sequence[Sequence[str]], values: Floats, parameters: Floats
    ) -> Reported:
        """From each linear predictor's ``names``, and all their ``values`` in that order."""
        titles = list(names[0])
        for prefix, own in zip(self.predictors[1:], names[1:], strict=True):
            titles += [f"{prefix}: {name.removeprefix(prefix + ': ')}" for name in own]
        sizes = np.repeat(self.shown(parameters).diagonal(), list(map(len, names)))
        return Reported(titles, sizes * values, np.diag(sizes))

    @property
    def loss(self) -> Loss:
        """By which predictions are judged. It must not depend on a fitted parameter."""
        return SQUARED

    def facts(self, parameters: Floats, scale: float) -> list[tuple[str, float]]:
        """Its parameters, for a summary. ``scale`` is that of a label with the mean weight."""
        values = [scale, *parameters[1:]] if self.has_scale else parameters
        return [(n.capitalize(), v) for n, v in zip(self.parameter_names, values, strict=True)]

    @property
    def has_dispersion(self) -> bool:
        """Whether anything but the mean says how much a label varies."""
        return bool(self.parameter_names or self.predictors[1:])

    @property
    def coefficient_note(self) -> str:
        """How to read what is `reported`, unless that is plain."""
        return ""

    @property
    def freedom(self) -> int:
        """The degrees of freedom in each label."""
        return len(self.predictors) if self.shares_terms else 1

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    def scale(self, parameters: Floats) -> float:
        return float(parameters[0]) if self.has_scale else 1.0

    def scales(self, eta: Floats, parameters: Floats) -> Floats:
        """Of each row, before its weight."""
        return np.full(len(eta), self.scale(parameters))

    def predicted(self, eta: Floats) -> Floats:
        """What predicts each label, from all its linear predictors."""
        return self.mean(eta if eta.ndim == 1 else eta[:, 0])

    def residuals(self, labels: Labels, predicted: Floats) -> Floats:
        """The signed distance from each prediction to its label's interval."""
        return np.clip(predicted, labels.lower, labels.upper) - predicted

    def mean(self, eta: Floats) -> Floats:
        """From the first linear predictor alone, as are the next three."""
        with np.errstate(all="ignore"):
            return self.link_function.mean(eta)

    def mean_slope(self, eta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.link_function.slope(eta)

    def has_mean(self, eta: Floats) -> Bools:
        return self.allows(self.mean(eta))

    def band(self, eta: Floats, margin: Floats) -> Floats:
        """The lower and upper mean, as two columns, within ``margin`` of the linear predictor.

        An end beyond the link's range, pole or turning point is the family's limit there.
        """
        sides, rise = np.array([-1.0, 1.0]), np.where(self.mean_slope(eta) < 0, -1, 1)[:, None]
        links = eta[:, None] + rise * sides * margin[:, None]
        ends, center = self.mean(links), self.mean(eta)[:, None]
        has_turned = sides * ends < sides * center
        has_turned |= rise * self.mean_slope(links) < 0
        ends = np.where(self.allows(ends) & ~has_turned, ends, self.limits)
        return np.where(self.allows(center) & ~np.isnan(margin)[:, None], ends, np.nan)

    def allows(self, mean: Floats) -> Bools:
        """Which means lie within the ``limits``. A link such as the inverse can give others."""
        return (self.limits[0] <= mean) & (mean <= self.limits[1])

    def outside(self, y: Floats) -> Bools:
        """Which labels this family cannot have."""
        is_fraction = np.abs(y - np.round(y)) > 1e-8 * np.abs(y)
        return ~self.allows(y) | (is_fraction & (self.is_discrete and not self.is_binary))

    def remedy(self, y: Floats) -> str:
        """What to do about labels of which some are `outside`."""
        if y.min() >= 0 and self.is_discrete:
            return "For a rate, give the count and add offset(log(exposure))"
        if y.min() == 0:
            return 'For amounts with exact zeros, use family="tweedie"'
        return "Correct those labels, or choose another `family`"

    def can_separate(self, labels: Labels) -> bool:
        """Whether some label's likelihood keeps rising, or stays level, as its fit runs off."""
        return bool((np.isin(labels.y, self.limits) | (labels.lower < labels.upper)).any())

    def places(self, labels: Labels, eta: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        """The chance of a value below each label, and of one that is at most the label."""
        weights = labels.trials if self.is_binary else labels.weights
        high = self.cdf(labels.y, eta, parameters, weights)
        if not self.is_discrete:
            return high, high
        return self.cdf(labels.y - 1 / labels.trials, eta, parameters, weights), high

    def start(self, labels: Labels, offset: Floats) -> tuple[Any, Floats]:
        """The intercept of each linear predictor, and the parameters, of a fit with no terms."""
        mean = np.average(labels.y, weights=labels.weights)
        if mean in self.limits:
            mean = abs(mean - 0.5 / labels.weights.sum())
        center = float(self.link_function(np.array([mean]))[0] - offset.mean())
        parameters = np.ones(len(self.parameter_names))
        if self.has_scale:
            parameters[0] = 1e290  # so that no weight is raised
            residuals, weights = self.working(labels, center + offset, parameters)
            parameters[0] = np.mean(weights * residuals**2) or 1.0
        return center, parameters

    def to_free(self, parameters: Floats) -> Floats:
        """The parameters on a scale without bounds, on which a step of 1 is a long one."""
        return np.log(parameters)

    def from_free(self, free: Floats) -> Floats:
        return np.exp(free)

    def next_parameters(
        self, labels: Labels, eta: Floats, parameters: Floats, leverages: Leverages
    ) -> Floats:
        """One step of an iteration whose fixed point is the estimate.

        Here it is Newton's, on the likelihood with the penalized coefficients integrated out.
        """

        def cost(trial: Floats) -> float:
            weights = self.working(labels, eta, trial).first.weights / self.scale(trial)
            spent = leverages.penalized @ np.log(weights + 1e-300) / 2
            return float(spent - self.log_likelihoods(labels, eta, trial).sum())

        slopes, curvature = self._derivatives(cost, parameters)
        sizes, axes = np.linalg.eigh(curvature)
        along = slopes @ axes
        step = axes @ (along / np.maximum(np.maximum(sizes, np.abs(along)), 1e-4))
        return self.from_free(self.to_free(parameters) - step)

    def parameter_information(
        self, labels: Labels, eta: Floats, parameters: Floats
    ) -> tuple[Floats, Floats]:
        """The scores' derivatives by each free parameter, and the information about those."""

        def scores(trial: Floats) -> Floats:
            return self.working(labels, eta, trial).scores / self.scale(trial)

        def cost(trial: Floats) -> float:
            return -float(self.log_likelihoods(labels, eta, trial).sum())

        slopes = self._derivatives(scores, parameters, mixed=False)[0]
        return slopes, self._derivatives(cost, parameters)[1]

    def weight_slopes(
        self, labels: Labels, eta: Floats, parameters: Floats, step: Floats | float
    ) -> Floats:
        """The derivative of the working weights along a small ``step`` of ``eta``, times it."""
        low, high = (
            self.working(labels, at, parameters).weights for at in (eta - step, eta + step)
        )
        return (high - low) / 2

    def _derivatives(
        self, function: Callable[[Floats], Any], parameters: Floats, mixed: bool = True
    ) -> tuple[Floats, Floats]:
        """The first two by the free parameters, from five points along each."""
        free, here = self.to_free(parameters), function(parameters)
        steps = FREE_STEP * np.eye(len(free))
        a, b, d, e = (
            np.array([function(self.from_free(free + count * step)) for step in steps])
            for count in (-2, -1, 1, 2)
        )
        second = (16 * (b + d) - a - e - 30 * here) / (12 * FREE_STEP**2)
        if mixed:
            second, bends = np.diag(second), b + d - 2 * here
            for i, j in combinations(range(len(free)), 2):
                ends = (self.from_free(free + sign * (steps[i] + steps[j])) for sign in (-1, 1))
                both = sum(map(function, ends)) - 2 * here - bends[i] - bends[j]
                second[i, j] = second[j, i] = both / (2 * FREE_STEP**2)
        return (a - 8 * b + 8 * d - e) / (12 * FREE_STEP), second


def solved(weights: Floats, scores: Floats) -> Floats:
    """The working residuals of several linear predictors."""
    return np.asarray(np.linalg.solve(weights, scores[:, :, None])[:, :, 0], float)


def trigamma(x: Floats) -> Floats:
    """By recurrence and the asymptotic series, to 1e-10. scipy's takes ten times as long."""
    far = 1 / (x + 6)
    series = np.polyval([5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6], far**2)
    return sum(1 / (x + step) ** 2 for step in range(6)) + far + far**2 / 2 + far**3 * series


def usual_square(values: Floats) -> float:
    """The median of the squared deviations that are not 0, which no one wild value can move."""
    squares = (values - np.median(values)) ** 2
    return float(np.median(squares[squares > 0])) if squares.any() else 1.0


def per_residual_df(total: Any, leverages: Leverages) -> float:
    return float(total / max(len(leverages.total) - leverages.total.sum(), 1e-3))


def pearson_scale(
    family: Family, labels: Labels, eta: Floats, parameters: Floats, leverages: Leverages
) -> Floats:
    """``parameters``, with the scale as Pearson's statistic over the residual df."""
    residuals, weights = family.working(labels, eta, parameters)
    scale = per_residual_df(weights @ residuals**2, leverages)
    return np.r_[max(scale, least_scale(family, labels)), parameters[1:]]


def least_scale(family: Family, labels: Labels) -> float:
    return float(LEAST_VARIANCE * family.start(labels, np.zeros(len(labels.y)))[1][0])


def deviance_loss(name: str, family: Family) -> Loss:
    """The deviance of a ``family`` whose link is the identity.

    A prediction that the family cannot have counts as the nearest that it can.
    """

    def of(labels: Labels, predicted: Floats) -> Floats:
        margin = MARGIN * labels.y[labels.y > 0].min(initial=1.0)
        means = predicted.clip(family.limits[0] + margin, family.limits[1] - margin)
        parameters = np.ones(len(family.parameter_names))
        return family.deviances(labels._replace(weights=np.ones(len(means))), means, parameters)

    return Loss(f"{name} deviance", of)
