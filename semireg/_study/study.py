"""What every estimate starts from: the design, held-out predictions, and the fit at the rest.

A mean, share, quantile or coefficient solves an equation that is a sum over all rows. A labeled row
adds its own term, and an unlabeled one adds what the fit expects of it. The fit's error over the
unlabeled rows is estimated from the labels' held-out residuals, weighted by the design. This is
the model-assisted estimator of survey sampling, and cross-fitted prediction-powered inference.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._core.splitters import GivenFolds
from semireg._formula import Design, twin_notes
from semireg._gam.fit import PenalizedFit
from semireg._gam.latent import LatentValues
from semireg._inference.levels import members
from semireg._inference.validation import PROBED_ROWS, Retuned
from semireg._study.choosing import curve_features, standard_columns
from semireg._study.design import read_design
from semireg._study.sampling import Domain, sums_by
from semireg._study.table import Part, Table
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.markup import number
from semireg._utils.types import Floats

BINS = 500  # the fitted values of more rows than four times this are pooled into so many bins
ROW_FOLDS = 10
# Each effective df of a fit with smooths adds this many labels' worth to the variance of a new
# error. It was set on the tables of benchmarks/study.py.
TUNING_PRICE = 2.0
MOST_LOPSIDED = 3.0  # few independent samples pass this, and a convenient one gets a warning


class Rest(NamedTuple):
    """The unlabeled rows of one level, some of them pooled."""

    fitted: Floats
    counts: Floats
    excess: float  # the total by which fitted values pass anything that the labels could confirm

    def mean(self, values: Floats) -> Any:
        return self.counts @ values / (self.counts.sum() or 1)


def _scale_notes(design: Design) -> list[str]:
    """What is estimated, where that is not simply the numbers in a column."""
    name = design.response
    if levels := design.response_levels:
        return [f"The response is 1 where {name} is {levels[1]!r}."] * design.seen.binary
    if design.parsed.is_counts:
        return ["The response is each row's share of successes. Every row counts once."]
    is_bare = all(side.column or not side.variables for side in design.parsed.bounds)
    return [] if is_bare else [f"The estimate is on the scale of {name}."]


class Study:
    """A fit, with the design by which its labels were drawn."""

    def __init__(
        self, table: Table, retuned: Retuned, probability: Any, strata: str | None, finite: bool
    ) -> None:
        if not isinstance(finite, bool | np.bool_):
            raise TypeError(f"`finite` must be True or False; got {finite!r}.")
        self.table, self.model, self.sample = table, table.model, table.model.sample
        self.finite, self.latent = finite, self._latent_values()
        self.design = read_design(table, probability, strata)
        self.notes = [*self.design.notes, *_scale_notes(self.model.frame.design)]
        self.doubts: list[str] = []
        if not finite:
            self.notes.append("The interval is for the population from which the table was drawn.")
        for doubt in self.design.doubts:
            self.doubt(doubt)
        self.y = self.latent.means if self.latent else self.sample.y
        self.held_out, self.shift = self._held_out(retuned)

    def doubt(self, message: str) -> None:
        if message not in self.doubts:
            self.doubts.append(message)
            warn(message)

    def _latent_values(self) -> LatentValues | None:
        """Of a censored response, which needs a likelihood that determines them."""
        model = self.model
        if model.sample.is_exact or not isinstance(model.fit, PenalizedFit):
            model.require_exact("In a local fit, an estimate over all rows")
            return None
        if model.cautions:
            raise UnavailableError(f"Nothing can be estimated over all rows. {model.cautions[0]}")
        return LatentValues(model.fit)

    def _held_out(self, retuned: Retuned) -> tuple[Floats, float]:
        """Each label's prediction without it, and how far the fits behind those are from this one.

        A label is left out as an unlabeled row is: alone, or with its whole group.
        """
        fit, sample, groups = self.model.fit, self.sample, self.sample.groups
        if not self.model.counts.unlabeled:
            return self.y, 0.0
        if not isinstance(fit, PenalizedFit):
            if groups is None or self.design.is_clustered:
                refits = retuned()
            else:
                folds = GivenFolds.numbered(np.argsort(sample.shuffled) % ROW_FOLDS)
                probed = sample.some_rows(PROBED_ROWS, ~sample.is_labeled)
                refits = self.model.held_out(folds, also=probed)
            shift = np.mean(refits.at_rows - fit.predict(sample.x[refits.rows]))
            return refits.predicted, float(shift)
        held, alone = fit.family.mean(fit.held_out_link), 0.0
        if groups is not None:
            reached = np.isin(groups[~sample.is_labeled], groups[sample.labeled])
            alone = reached.mean() if self.design.is_clustered else 1.0
        if alone:
            held = held + alone * (fit.family.mean(fit.held_out_posterior(False)[0]) - held)
        return held, 0.0

    @property
    def is_smooth(self) -> bool:
        return any(term.role in ("joint", "smooth") for term in self.sample.predictors.terms)

    @cached_property
    def optimism(self) -> float:
        """The share by which new squared errors exceed the held-out ones.

        The labels chose the smoothing, so leave-one-out errors hide some of the structure that the
        fit has missed. Refits that choose their own smoothing hide none.
        """
        fit = self.model.fit
        is_tuned = isinstance(fit, PenalizedFit) and self.is_smooth and self.model.counts.unlabeled
        return TUNING_PRICE * float(fit.leverage.mean()) if is_tuned else 0.0

    def lopsidedness(self) -> float:
        """The squared error with which the labels give the rest's means of smooth functions.

        It is about 1 if they were drawn independently, and far less if they were spread.
        """
        sample, plan, some = self.sample, self.design.plan, self.sample.some_labels(PROBED_ROWS)
        others = sample.some_rows(PROBED_ROWS, ~sample.is_labeled)
        x = sample.x[np.r_[sample.labeled[some], others]]
        own, rest = np.split(curve_features(standard_columns(sample.predictors, x)), [len(some)])
        misses = sums_by(plan.units[some], plan.others[some, None] * (own - rest.mean(axis=0)))
        ratio = np.sum(misses.sum(axis=0) ** 2) / (np.sum(misses**2) or 1)
        return float(min(ratio, MOST_LOPSIDED))

    @cached_property
    def limits(self) -> tuple[float, float]:
        """One range beyond the labels' range. No residual says anything of a fit out there."""
        low, high = self.y.min(), self.y.max()
        return (2 * low - high, 2 * high - low) if high > low else (-np.inf, np.inf)

    def levels(self, by: str | None) -> tuple[pd.Index, Iterator[tuple[Domain, Rest]]]:
        """The names of the levels of ``by``, and the labels and the other rows of each."""
        design, sample = self.model.frame.design, self.sample
        if self.latent and by is not None and by not in design.variables:
            self.doubt(
                f"The censored labels are filled in by a fit that ignores {by!r}, which pulls its "
                "levels together. Add it to the formula."
            )
        edges = np.empty(0)
        if sample.rows > 4 * BINS:
            some = self.model.fit.predict(sample.x[sample.some_rows(4 * BINS)])
            edges = np.quantile(some, (1 - np.cos(np.linspace(0, np.pi, BINS))) / 2)
        parts = self.table.map(partial(_pooled, by, edges, self.limits))
        pooled = pd.concat([one for one, _ in parts])
        self._wild = pd.concat([one for _, one in parts])
        names, labels, codes = self.table.levels(by, "by", pooled["level"])
        for note in twin_notes(by or "", [*names]):
            self.doubt(note)
        fitted, counts, excess = pooled[["fitted", "count", "excess"]].to_numpy(float).T
        domains = (
            (
                self.design.plan.within(own, counts[at].sum()),
                Rest(fitted[at] + self.shift, counts[at], excess[at].sum()),
            )
            for own, at in zip(members(labels, len(names)), members(codes, len(names)), strict=True)
        )
        return names, domains

    def doubt_wild_rows(self, wild: pd.Series | None = None) -> None:
        """``wild`` holds the fitted values that pass the `limits`: by default those of `levels`."""
        wild = self._wild if wild is None else wild
        worst = int(np.argmax(np.abs(wild.to_numpy() - self.y.mean())))
        others = f", and the fit is far out at {len(wild) - 1:,} more" * (len(wild) > 1)
        self.doubt(
            f"The fitted value of row {wild.index[[worst]].tolist()[0]!r} is "
            f"{number(wild.iloc[worst])}, where the labels run from {number(self.y.min())} to "
            f"{number(self.y.max())}{others}. No label can confirm that, so the interval is "
            "widened. Check the row for a mistyped value, or label it."
        )

    def annotated(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame.attrs["notes"] = [*self.notes, *self.doubts]
        return frame


def excess_of(part: Part, fitted: Floats, limits: tuple[float, float]) -> tuple[Floats, pd.Series]:
    """How far each unlabeled row's fit passes the limits, and the fit at the rows where it does."""
    index = part.data.index[part.rest]
    if (bad := ~np.isfinite(fitted)).any():
        raise UnavailableError(
            f"The fit has no finite value at row {index[bad].tolist()[0]!r}. Check that row for a "
            "mistyped value, or use a link that stays in range."
        )
    excess = fitted - fitted.clip(*limits)
    return excess, pd.Series(fitted[excess != 0], index[excess != 0])


def _pooled(
    by: str | None, edges: Floats, limits: tuple[float, float], part: Part
) -> tuple[pd.DataFrame, pd.Series]:
    excess, wild = excess_of(part, fitted := part.fitted, limits)
    level = part.at_rest(by, "by")
    rows = pd.DataFrame({"level": level, "fitted": fitted, "count": 1.0, "excess": np.abs(excess)})
    if len(edges):
        bins = rows.assign(bin=np.searchsorted(edges, fitted))
        rows = bins.groupby(["level", "bin"], dropna=False, observed=True, as_index=False).sum()
        rows["fitted"] /= rows["count"]
    return rows, wild
