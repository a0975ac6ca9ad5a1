"""A fit's values along some of its variables, with the others held still. Nothing here draws.

The slices lie on the model's reference grid, `Model.variables`, which handles every variable as
numbers: its value, its days since 1970, or the place of its level.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula import listing
from semireg._inference.bands import FittedMean
from semireg._inference.contrasts import label
from semireg._inference.multiplicity import t_limit
from semireg._inference.rows import is_unknown, spread_rows
from semireg._inference.support import outside_along, support_of
from semireg._inference.term_estimates import variance_components
from semireg._model.model import Model
from semireg._report.plots.style import axis_label, response_label
from semireg._utils.exceptions import SizeLimitError, UnavailableError
from semireg._utils.types import Bools, Floats

MOST_LABELS = 1000  # that are drawn
MOST_UNLABELED = 1500
MOST_LEVELS = 30
SWAPS = 1500  # predictions spent on ranking the variables
FADING = (0.4, 1.0)  # a fit fades as its SE grows between these shares of the labels' SD
FADE_NOTE = "Pale: the labels say little there."


class PlotVariable:
    """A variable of the reference grid, as an axis shows it.

    A number with two values is shown as a factor. A cyclic one is folded into one ``period``, which
    is by default that of the whole fit.
    """

    def __init__(self, model: Model, name: str, period: float | None = None) -> None:
        self.name = name
        self.source = model.variables[name]
        self._data = model.frame.data
        self._period = period
        self._is_duration = self._data[name].dtype.kind == "m"
        self.is_date = self.source.kind == "date" and not self._is_duration

    @cached_property
    def is_factor(self) -> bool:
        return self.source.is_factor or (not self.is_date and len(self.source.distinct) == 2)

    @property
    def level_count(self) -> int:
        return (len(self.source.levels) or 2) if self.is_factor else 0

    @property
    def is_logged(self) -> bool:
        return not self.is_factor and self.source.is_logged

    @cached_property
    def _fold(self) -> float | None:
        """The period into which the values are folded, if they cover more than one."""
        period = None if self.is_factor else self._period or self.source.cycle
        return period if period and np.ptp(self.source.values) > period else None

    @cached_property
    def values(self) -> Floats:
        if not self._fold:
            return np.asarray(self.source.values)
        start = self.source.span_in(self._fold)[0]
        return np.asarray(start + (self.source.values - start) % self._fold)

    @property
    def cycles(self) -> float:
        """How often its quickest cycle repeats over the range that is drawn."""
        return float(np.ptp(self.values) / min(filter(None, self.source.periods), default=np.inf))

    @property
    def label(self) -> str:
        text = axis_label(self.name, self._data)
        if self._is_duration and not self.source.is_factor:
            text = f"{axis_label(self.name)} (days)"
        if self._fold:
            text += f", within its cycle of {self._fold:g}{' days' if self.is_date else ''}"
        return text

    def grid(self, steps: int = 0) -> Floats:
        """Choose the commonest levels, or so many even steps over the range."""
        return np.asarray(self.source.steps(MOST_LEVELS if self.is_factor else steps, self._fold))

    def is_on(self, grid: Floats) -> Bools:
        """Mark the rows that a panel with this grid has a place for."""
        return np.isin(self.values, grid) if self.is_factor else np.ones(len(self.values), bool)

    def hidden_levels(self, most: int = MOST_LEVELS) -> list[str]:
        if self.level_count <= most:
            return []
        return [f"Showing the {most} commonest of {self.level_count:,} levels of {self.name}."]

    def column(self, numbers: Floats) -> Any:
        """Turn numbers into what matplotlib draws: the levels' names, dates in UTC, or numbers."""
        if self.is_factor:
            return [label(value) for value in self.source.index(numbers)]
        if not self.is_date:
            return numbers
        return pd.to_datetime(self.source.column(numbers), utc=True).tz_localize(None).to_numpy()

    def describe(self, number: float) -> str:
        (value,) = self.source.index(np.array([number]))
        if self.is_date:
            value = value.tz_localize(None).round("s")
        return f"{self.name} = {label(value)}"


class Slice(NamedTuple):
    """The fit along a slice. It is NaN where the formula is undefined, and so is a missing band."""

    mean: Floats
    lower: Floats
    upper: Floats
    extrapolated: Bools
    fading: Floats  # from 0 where the fit is sure, or has no band, to 1 where it knows nothing

    def of_class(self, k: int) -> "Slice":
        """Pick one class from the slice of a fit of classes, which has a column for each."""
        mean, lower, upper, outside, fading = self
        return Slice(mean[:, k], lower[:, k], upper[:, k], outside, fading[:, k])


class Slicer:
    """Slices of one fit with any random effects at 0, and the rows to draw beside them."""

    def __init__(
        self, model: Model, at: Mapping[str, Any] | None, alpha: float, simultaneous: bool = False
    ) -> None:
        self.model = model
        self.alpha = alpha
        self.simultaneous = simultaneous
        self.response = response_label(model)
        self.notes: list[str] = []

        design = model.frame.design
        not_drawn = {*design.group_variables, *design.time_variables, *design.block_variables}
        names = [name for name in design.variables if name not in not_drawn]
        self.variables = {name: PlotVariable(model, name) for name in names}
        self.given = self._read_at({} if at is None else at)
        self.random = list(variance_components(model).index) if model.fit.terms else []

        sample = model.sample
        self.labels = sample.labeled[np.sort(sample.some_labels(MOST_LABELS))]
        unlabeled = np.random.default_rng(0).permutation(np.flatnonzero(~sample.is_labeled))
        self.unlabeled = np.sort(unlabeled[:MOST_UNLABELED])
        self.thins_unlabeled = len(self.unlabeled) < model.counts.unlabeled

    def _read_at(self, at: Mapping[str, Any]) -> dict[str, float]:
        if not isinstance(at, Mapping):
            raise TypeError(f"`at` must map predictors to values, as in {{'x': 1}}; got {at!r}.")
        given = {}
        for name, value in at.items():
            if name in self.model.frame.design.group_variables:
                raise ValueError(
                    f"`at` names the group {name!r}, but the plot is for a typical group. Use "
                    f"terms={name!r} to see the groups' effects, or predict() for one group's fit."
                )
            if name not in self.variables:
                raise ValueError(
                    f"`at` names {name!r}, which is no single predictor. Choose from "
                    f"{listing(list(self.variables), 12)}."
                )
            source = self.variables[name].source
            numbers = source.numbers(value)
            if len(numbers) != 1 or np.isnan(numbers[0]):
                wanted = "one date" if source.kind == "date" else "one finite number"
                if source.is_factor:
                    wanted = f"one of {listing(source.levels, 12)}"
                raise ValueError(f"`at` must give {name!r} {wanted}; got {value!r}.")
            given[name] = int(numbers[0]) if source.is_factor else numbers[0]
        return given

    def held(self, name: str) -> float:
        """Give the value at which a variable is held."""
        return self.given.get(name, self.variables[name].source.typical)

    def thinning_notes(self) -> list[str]:
        counts = self.model.counts
        notes = []
        if len(self.labels) < counts.labeled:
            notes.append(f"Showing {len(self.labels):,} of {counts.labeled:,} labels.")
        if self.thins_unlabeled:
            notes.append(f"Showing {len(self.unlabeled):,} of {counts.unlabeled:,} unlabeled rows.")
        return notes

    @cached_property
    def has_band(self) -> bool:
        """Whether there are standard errors. If not, a note says why, in place of a warning."""
        fit = self.model.fit
        if not self.model.is_sound:
            reason = "the fit has no sound standard errors, as its summary explains"
        elif not fit.has_errors and fit.linear:
            reason = f"it needs {fit.fewest_for_errors} labels"
        elif not fit.has_errors:
            reason = "this fit is not a linear smoother of exact labels"
        else:
            try:
                return fit.errors is not None
            except SizeLimitError:
                reason = "there are too many labels to compute it"
        self.notes.append(f"No band: {reason}.")
        return False

    @property
    def coverage(self) -> str:
        percent = f"{100 * (1 - self.alpha):g}%"
        return f"{percent} simultaneous" if self.simultaneous else percent

    @cached_property
    def fitted(self) -> Floats:
        """The fit at the labels that are drawn. A serial term is a part of their residuals."""
        fit = self.model.fit
        serial = {term.label for term in fit.terms if term.is_serial}
        return fit.predict_without(self.model.sample.x[self.labels], serial)

    def holds_others(self, *varied: PlotVariable) -> bool:
        return len(varied) < len(self.model.variables)

    def moved(self, is_drawn: Bools, fits: Floats | None) -> tuple[Floats, Floats]:
        """Compute the bounds of some drawn labels, had their fitted values been ``fits``.

        Each keeps its difference from its fit, or its ratio if the mean must be positive, or its
        odds ratio if the mean is a probability. A binomial 0 or 1 therefore stays where it is.
        """
        sample = self.model.sample
        lower = sample.lower[self.labels[is_drawn]]
        upper = sample.upper[self.labels[is_drawn]]
        if fits is None:
            return lower, upper
        fitted = self.fitted[is_drawn]
        least, most = sample.family.limits
        if np.isinf(least):
            return lower + fits - fitted, upper + fits - fitted
        with np.errstate(all="ignore"):
            y = lower * fits / fitted
            if np.isfinite(most):
                y /= y + (1 - lower) * (1 - fits) / (1 - fitted)
        y = np.where((lower == least) | (lower == most), lower, y)
        return y, y

    def table(self, varied: Mapping[str, Floats]) -> pd.DataFrame:
        """Make the slice's rows, with every other predictor held."""
        count = len(next(iter(varied.values())))
        given = {name: np.full(count, value) for name, value in self.given.items()}
        return self.model.variables.held_table(given | dict(varied))

    def points(self, varied: Mapping[str, Floats]) -> tuple[Floats, Bools]:
        """Make the slice's design rows where the formula is defined, and say which those are."""
        x, defined = self._design_rows(self.table(varied))
        if not defined.any():
            raise UnavailableError(
                f"The formula is undefined all along {' and '.join(varied)} while the other "
                "predictors are held still. Hold them at other values with `at`."
            )
        return x, defined

    def _design_rows(self, table: pd.DataFrame) -> tuple[Floats, Bools]:
        """Made-up rows can fall outside, say, log(a - b). Halving the table finds which do."""
        try:
            x, kept, _ = self.model.frame.design.transform(table, random=False)
        except SizeLimitError:
            raise
        except ValueError:
            if len(table) == 1:
                return self.model.sample.x[:0], np.zeros(1, bool)
            middle = len(table) // 2
            halves = [self._design_rows(half) for half in (table[:middle], table[middle:])]
            rows, flags = zip(*halves, strict=True)
            return np.vstack(rows), np.concatenate(flags)
        is_known = ~is_unknown(self.model, x)
        return x[is_known], spread_rows(is_known, kept, False)

    def along(self, varied: Mapping[str, Floats], band: bool = True) -> Slice:
        model = self.model
        x, defined = self.points(varied)
        mean = model.fit.predict(x)
        lower, upper = np.full((2, *mean.shape), np.nan)
        fading = np.zeros(mean.shape)
        if band and self.has_band:
            ends = FittedMean(model, x, mean, new_levels=False).band(self.alpha, self.simultaneous)
            lower, upper = np.moveaxis(ends, -1, 0)
            errors = (upper - lower) / (2 * t_limit(self.alpha, model.fit.error_df))
            shares = np.nan_to_num(errors / model.sample.spread, nan=np.inf)
            fading = np.interp(shares, FADING, (0, 1))
        return Slice(
            spread_rows(mean, defined),
            spread_rows(lower, defined),
            spread_rows(upper, defined),
            spread_rows(self._outside(x, varied), defined, False),
            spread_rows(fading, defined, 0.0),
        )

    def _outside(self, x: Floats, varied: Mapping[str, Floats]) -> Bools:
        """Mark the extrapolations. Where the terms add, only the varied columns count."""
        model = self.model
        written = model.variables.term_of_column
        columns = [j for j, term in written.items() if not varied.keys().isdisjoint(term.variables)]
        joint = {
            j for term in model.fit.formula_terms if term.role == "joint" for j in term.columns
        }
        if model.fit.terms and joint.isdisjoint(columns):
            return outside_along(model.sample, x, columns)
        return self._support.excludes(x)

    @cached_property
    def _support(self) -> Any:
        return support_of(self.model.sample)

    def ranking(self) -> list[str]:
        """Rank the variables by how far the fit moves when some rows swap their values of each.

        `Result.relevance` would tie them all under any metric that was not learned.
        """
        count = len(self.variables)
        rows = self.model.sample.some_rows(int(np.clip(SWAPS // count, 8, 60)))
        rows = np.random.default_rng(0).permutation(rows)
        columns = {}
        for place, (name, variable) in enumerate(self.variables.items()):
            copies = np.tile(variable.source.values[rows], (count + 1, 1))
            copies[place + 1] = np.roll(copies[0], 1)
            columns[name] = copies.ravel()
        x, defined = self._design_rows(self.model.variables.held_table(columns))
        fits = spread_rows(self.model.fit.predict(x), defined).reshape(count + 1, -1)
        moves = np.nansum(np.abs(fits[1:] - fits[0]), axis=1)
        return [list(self.variables)[place] for place in np.argsort(-moves, kind="stable")]
