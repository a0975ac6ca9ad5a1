"""The mean response, or the share of rows in a range, over all rows or by the level of a column."""

import textwrap
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from semireg._core.sample import Sample
from semireg._study.chances import Chances
from semireg._study.sampling import Domain
from semireg._study.study import Rest, Study
from semireg._utils.exceptions import UnavailableError
from semireg._utils.markup import number
from semireg._utils.types import Floats


@dataclass(frozen=True, repr=False)
class MeanEstimate:
    """A mean or a share over a fit's rows, from `Result.estimate_mean` or `Result.estimate_share`.

    It prints with what it assumes about how the labels were drawn.

    Attributes
    ----------
    estimate, std_error, conf_low, conf_high : float
        From the labels and the fitted values together.
    labels_only, labels_only_std_error : float
        The mean of the labels, weighted by the design, as an estimate of the same quantity.
    alpha : float
        One minus the coverage of the interval.
    """

    estimate: float
    std_error: float
    conf_low: float
    conf_high: float
    labels_only: float
    labels_only_std_error: float
    alpha: float

    _title, _notes = "Mean over all rows", ""  # not fields, so that a table of these has numbers

    def __repr__(self) -> str:
        ratio = abs(self.estimate) / self.std_error if self.std_error > 0 else 1000
        digits = int(np.clip(np.log10(np.fmax(ratio, 1)) + 2.5, 3, 12))
        mean, low, high, plain = (
            number(value, digits)
            for value in (self.estimate, self.conf_low, self.conf_high, self.labels_only)
        )
        lines = [
            f"{self._title}: {mean} (SE {number(self.std_error, 2)}; "
            f"{100 * (1 - self.alpha):g}% interval {low} to {high})",
            f"{'Labels alone:':{len(self._title) + 1}} {plain} "
            f"(SE {number(self.labels_only_std_error, 2)})",
        ]
        return "\n".join([*lines, *(textwrap.fill(note, 78) for note in self._notes.splitlines())])


class Range(NamedTuple):
    """A response from 0 to ``top``, whose variance vanishes where its mean reaches either end."""

    top: float  # 1 for a share, and otherwise infinite
    is_whole: bool

    def variance(self, mean: float) -> float:
        return mean * (1 - mean / self.top)


SHARE = Range(1.0, True)


class Interval(NamedTuple):
    estimate: float
    std_error: float
    low: float
    high: float

    def widened(self, error: float, reach: float) -> "Interval":
        """With an independent error, which adds ``reach`` times itself to a margin of 0."""
        low, high = (np.hypot(end - self.estimate, reach * error) for end in (self.low, self.high))
        ends = self.estimate - low, self.estimate + high
        return Interval(self.estimate, float(np.hypot(self.std_error, error)), *ends)


UNKNOWN = Interval(np.nan, np.nan, np.nan, np.nan)


class Target(NamedTuple):
    """The mean of ``values`` over a domain, of which the labels' are known."""

    domain: Domain
    values: Floats
    bounds: Range | None
    alpha: float
    finite: bool

    def assisted(self, expected: float, held_out: Floats, allowance: float = 1.0) -> Interval:
        """``expected`` is the fit's mean over the rest, and ``held_out`` its values at labels."""
        domain, values = self.domain, self.values
        if domain.rest and not domain.drawn:
            return UNKNOWN
        rest = self._rest(expected, values - held_out, allowance) if domain.rest else (0, 0, 0, 0)
        estimate, error, low, high = np.multiply(rest, domain.rest / domain.rows).tolist()
        known = float(values.sum() / domain.rows)
        found = Interval(known + estimate, error, known + low, known + high)
        if self.finite:
            return found
        variance, df = domain.population((values - found.estimate)[:, None] / domain.rows)
        return found.widened(variance[0] ** 0.5, stats.t.isf(self.alpha / 2, df[0]))

    def unassisted(self) -> Interval:
        mean = self.domain.of_rest(self.values)
        return self.assisted(mean, np.full(len(self.values), mean))

    def _rest(self, expected: float, residuals: Floats, allowance: float) -> Interval:
        """The mean of the unlabeled rows. One label or one group cannot correct the fit."""
        domain, bounds, correction = self.domain, self.bounds, self.domain.of_rest(residuals)
        loadings = np.full((len(residuals), 1), 1 / domain.rest)
        (variance,), (df,) = domain.spread(loadings, residuals - correction)
        estimate = expected + correction * (domain.drawn > 1)
        reach, variance = stats.t.isf(self.alpha / 2, df), allowance * variance
        if bounds is not None:
            estimate = float(np.clip(estimate, 0, bounds.top))
        if bounds is None or np.isnan(variance):
            margin = reach * variance**0.5
            return Interval(estimate, variance**0.5, estimate - margin, estimate + margin)
        # Wilson's interval, with as many effective labels as would give the variance that is seen.
        spread = bounds.variance(domain.of_rest(self.values))
        spread, count = spread * (spread > 1e-12), np.count_nonzero(domain.others)
        plain = domain.others @ (domain.others + 1) / domain.rest**2
        per_label = variance / spread if spread else plain * count / domain.drawn
        if bounds.is_whole and spread:
            # A rare kind of miss may be absent from the labels: the margin of the rule of three.
            unmet = (np.log(self.alpha) / stats.norm.isf(self.alpha / 2)) ** 2 / count
            per_label = max(per_label, plain * min(1, unmet / spread))
        k = reach**2 * per_label
        center = (estimate + k / 2) / (1 + k / bounds.top)
        margin = np.sqrt(k * bounds.variance(estimate) + k**2 / 4) / (1 + k / bounds.top)
        error = np.sqrt(per_label * (spread or bounds.variance(center)))
        ends = np.clip([center - margin, center + margin], [0, estimate], [estimate, bounds.top])
        return Interval(estimate, float(error), *ends)

    def result(self, found: Interval, alone: Interval) -> MeanEstimate:
        limits = (-np.inf, np.inf) if self.bounds is None else (0, self.bounds.top)
        low, high = np.clip(found[2:], *limits).tolist()
        return MeanEstimate(*found[:2], low, high, *alone[:2], self.alpha)


def _range_of(sample: Sample) -> Range | None:
    """The family's. Without one, labels that are whole and reach down to 0 or 1 show it."""
    y, (low, high) = sample.y, sample.family.limits
    is_whole = bool((y == y.round()).all())
    if low == 0:
        return Range(high, is_whole and not sample.family.has_scale)
    if is_whole and sample.is_exact and y.min() in (0, 1):
        return Range(1.0 if y.max() <= 1 else np.inf, True)
    return None


def estimate_mean(study: Study, alpha: float, by: str | None) -> MeanEstimate | pd.DataFrame:
    (names, levels), bounds = study.levels(by), _range_of(study.sample)
    # As for a share, the interval of whole numbers has its own room for errors that were not seen.
    optimism = 0.0 if bounds and bounds.is_whole else study.optimism
    if optimism and by is None:  # over the whole table, a spread sample cancels what is hidden
        optimism *= study.lopsidedness()
    found, is_wild, allowance = [], False, 1 + optimism
    for domain, rest in levels:
        target = Target(domain, study.y[domain.labels], bounds, alpha, study.finite)
        mean = target.assisted(rest.mean(rest.fitted), study.held_out[domain.labels], allowance)
        alone, reach = target.unassisted(), stats.t.isf(alpha / 2, max(len(domain.labels) - 1, 1))
        if study.latent:
            added = _censoring_error(study, domain)
            mean, alone = (
                UNKNOWN if np.isnan(added) else m.widened(added, reach) for m in (mean, alone)
            )
        if doubtful := rest.excess / domain.rows:
            is_wild |= doubtful > mean.std_error / 2
            mean = mean.widened(doubtful, reach)
        found.append(target.result(mean, alone))
    if is_wild:
        study.doubt_wild_rows()
    return _report(study, found, names, "Mean over all rows")


def _censoring_error(study: Study, domain: Domain) -> float:
    """What Rubin's rule adds to a mean that took each censored label to be its expected value.

    The true values would vary more than those do, and their own mean is in doubt.
    """
    latent, labels, weights = study.latent, domain.labels, 1 + domain.others
    if latent is None or not latent.is_bounded(labels):
        return np.nan
    within = (domain.others * weights) @ latent.variances[labels] / domain.rows**2
    return float(
        np.sqrt(
            within
            + latent.variance_of_sum(labels) * weights @ weights / len(labels) / domain.rows**2
        )
    )


def _report(study: Study, found: list[MeanEstimate], names: pd.Index, title: str) -> Any:
    if names.name is not None:
        return study.annotated(pd.DataFrame(map(asdict, found), names))
    vars(found[0]).update(_title=title, _notes="\n".join([*study.notes, *study.doubts]))
    return found[0]


def require_sides_known(study: Study, low: float, high: float, what: str) -> None:
    """Refuse if some censored label may lie on either side of a value in this range."""
    known = study.sample.labels()
    if (unsure := (known.lower < high) & (known.upper > low) & (known.lower < known.upper)).any():
        raise UnavailableError(
            f"{what} lies within the intervals of {unsure.sum():,} censored labels, which may be "
            "on either side of it. Ask about a value outside them, or use estimate_mean()."
        )


def sides_of(sample: Sample) -> Floats:
    """A number strictly within each label's interval, or the label itself."""
    known = sample.labels()
    inward = np.where(
        np.isinf(known.lower), -np.inf, np.where(np.isinf(known.upper), np.inf, known.y)
    )
    return np.nextafter(known.y, inward)


def share_between(
    study: Study, chances: Chances, domain: Domain, rest: Rest, limits: Floats, alpha: float
) -> tuple[Target, Interval]:
    """Of the rows above the first limit and at most at the second."""
    y, held_out = sides_of(study.sample)[domain.labels], study.held_out[domain.labels]
    target = Target(domain, ((y > limits[0]) & (y <= limits[1])) * 1.0, SHARE, alpha, study.finite)
    expected, held = (np.diff(chances.at_most(f, limits))[:, 0] for f in (rest.fitted, held_out))
    return target, target.assisted(rest.mean(expected), held)


def read_limits(above: Any, below: Any) -> dict[str, float]:
    limits = {name: v for name, v in (("above", above), ("below", below)) if v is not None}
    for name, value in limits.items():
        if isinstance(value, bool) or not isinstance(value, Real) or not np.isfinite(float(value)):
            raise TypeError(f"`{name}` must be one finite number; got {value!r}.")
    if not limits:
        raise ValueError(
            "Give `above`, `below` or both. The share of a 0/1 response is its estimate_mean()."
        )
    if len(limits) == 2 and above >= below:
        raise ValueError(f"No value is above {above:g} and below {below:g}. Give each by itself.")
    return {name: float(value) for name, value in limits.items()}


def estimate_share(
    study: Study, given: dict[str, float], alpha: float, by: str | None
) -> MeanEstimate | pd.DataFrame:
    for name, value in given.items():
        require_sides_known(study, value, value, f"`{name}`")
    top = np.nextafter(given["below"], -np.inf) if "below" in given else np.inf
    limits = np.array([given.get("above", -np.inf), top])
    (names, levels), chances, found = study.levels(by), Chances(study), []
    for domain, rest in levels:
        target, share = share_between(study, chances, domain, rest, limits, alpha)
        found.append(target.result(share, target.unassisted()))
    sides = " and ".join(f"{name} {value:g}" for name, value in given.items())
    return _report(study, found, names, f"Share with {study.model.frame.design.response} {sides}")
