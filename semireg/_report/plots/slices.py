"""A fit's values along some of its variables, with the others held still. Nothing here draws.

Every variable is handled as numbers: its value, its days since 1970, or the place of its level.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from semireg._formula.columns import plain_levels
from semireg._formula.wording import listing
from semireg._gam.fit import PenalizedFit
from semireg._inference.averaging import cycle_of, is_logged, joint_terms, periods_of, span_of
from semireg._inference.multiplicity import t_limit
from semireg._inference.prediction import Prediction
from semireg._inference.random_terms import variance_components
from semireg._inference.rows import fitted_rows, in_empty_cell, spread_rows
from semireg._inference.validation import retuned_fits
from semireg._model.model import Model
from semireg._report.plots.style import axis_label, response_label
from semireg._utils.exceptions import SizeLimitError, UnavailableError
from semireg._utils.types import Bools, Floats

MOST_LABELS, MOST_UNLABELED = 1000, 1500  # that are drawn
MOST_LEVELS = 30
SWAPS = 1500  # predictions spent on ranking the variables
SURE, UNKNOWN = 0.4, 1.0  # a fit fades as its SE grows between these shares of the labels' SD
TOO_FAR = 0.15  # from every label, as a share of the ranges of a surface
FADE_NOTE = "Pale: the labels say little there."
MICROSECONDS = 86_400e6  # in a day


@dataclass(frozen=True, eq=False)
class PlotVariable:
    """One raw column, at the rows that the fit kept."""

    name: str
    label: str
    kind: str
    levels: list[Any]
    values: Floats
    zone: Any = None
    is_logged: bool = False  # whether the formula reads only its logarithm
    cycle: tuple[float, float] | None = None  # into which its values are folded
    turns: float = 0.0  # of its quickest cycle, over the range that is drawn

    @property
    def is_factor(self) -> bool:
        return self.kind == "factor"

    @property
    def is_count(self) -> bool:
        return not (self.values % 1).any()

    @property
    def typical(self) -> float:
        """The commonest level, or a median that occurs in the data."""
        if self.is_factor:
            return float(np.bincount(self.values.astype(int)).argmax())
        return float(np.quantile(self.values, 0.5, method="lower"))

    def grid(self, size: int) -> Floats:
        """The commonest levels, or even steps over the range. Counts step by whole numbers."""
        if self.is_factor:
            commonest = np.argsort(-np.bincount(self.values.astype(int)), kind="stable")
            return np.sort(commonest[:MOST_LEVELS]).astype(float)
        spaced = np.geomspace if self.is_logged else np.linspace
        low, high = self.cycle or (self.values.min(), self.values.max())
        steps = spaced(low, high, size)
        return np.unique(steps.round() if self.is_count else steps)

    def column(self, values: Floats) -> Any:
        """Numbers as the column's own kind of value, for new data and for a date axis."""
        if self.is_factor:
            return pd.Series(self.levels, dtype=object).to_numpy()[values.astype(int)]
        if self.kind == "date":
            return np.round(values * MICROSECONDS).astype("int64").astype("datetime64[us]")
        return values

    def describe(self, value: float) -> str:
        (shown,) = self.column(np.array([value]))
        if self.kind == "date":
            local = pd.Timestamp(shown, tz="UTC").tz_convert(self.zone).tz_localize(None)
            shown = str(local.round("s")).removesuffix(" 00:00:00")
        return f"{self.name} = {f'{shown:.6g}' if self.kind == 'numeric' else shown}"


class Slice(NamedTuple):
    """NaN where the formula is undefined. The band is NaN too if the fit has none."""

    mean: Floats
    lower: Floats
    upper: Floats
    extrapolated: Bools
    doubt: Floats  # from 0 where the fit is sure, or has no band, to 1 where it knows nothing

    def of_class(self, k: int) -> "Slice":
        """Pick one class from the slice of a fit of classes, which has a column for each."""
        mean, lower, upper, outside, doubt = self
        return Slice(mean[:, k], lower[:, k], upper[:, k], outside, doubt[:, k])


class Slicer:
    """Slices of one fit with any random effects at 0, and the rows to draw beside them."""

    def __init__(
        self, model: Model, at: Mapping[str, Any] | None, alpha: float, simultaneous: bool = False
    ) -> None:
        self.model, self.alpha, self.simultaneous = model, alpha, simultaneous
        frame, sample = model.frame, model.sample
        self._design = frame.design
        self.response = response_label(model)
        names = [
            name
            for name in self._design.variables
            if name not in (*self._design.group_variables, *self._design.time_variables)
        ]
        self.variables = {name: self._variable(name) for name in names}
        is_penalized = isinstance(model.fit, PenalizedFit)
        self.random = list(variance_components(model).index) if is_penalized else []
        self.held = {name: variable.typical for name, variable in self.variables.items()}
        self.given = self._read_at({} if at is None else at)
        self.held |= self.given
        self.labels = sample.labeled[np.sort(sample.some_labels(MOST_LABELS))]
        unlabeled = np.flatnonzero(~sample.is_labeled)
        self.unlabeled = np.sort(np.random.default_rng(0).permutation(unlabeled)[:MOST_UNLABELED])
        self.notes: list[str] = []
        for shown, total, what in (
            (len(self.labels), model.counts.labeled, "labels"),
            (len(self.unlabeled), model.counts.unlabeled, "unlabeled rows"),
        ):
            if shown < total:
                self.notes.append(f"Showing {shown:,} of {total:,} {what}.")

    def _variable(self, name: str) -> PlotVariable:
        frame, design = self.model.frame, self._design
        table = frame.data[[name]][frame.kept]
        kind, levels = design.variable_kinds[name], design.levels.get(name, [])
        values = self._numbers(name, table, levels)
        if kind == "numeric" and len(distinct := pd.unique(values)) == 2:  # a 0/1 column
            kind, levels = "factor", plain_levels(pd.Index(np.sort(distinct)))
            values = self._numbers(name, table, levels)
        label = axis_label(name, frame.data)
        if frame.data[name].dtype.kind == "m" and name not in design.levels:
            label = f"{axis_label(name)} (days)"
        found = PlotVariable(name, label, kind, levels, values, design.zones.get(name))
        if levels:
            return found
        if (period := cycle_of(self.model, name)) and np.ptp(values) > period:
            low, high = span_of(self.model, name)
            label += f", within its cycle of {period:g}{' days' * (kind == 'date')}"
            values = low + (values - low) % period
            found = replace(found, label=label, values=values, cycle=(low, high))
        turns = np.ptp(values) / min(filter(None, periods_of(self.model, name)), default=np.inf)
        return replace(found, is_logged=is_logged(self.model, name), turns=turns)

    def _numbers(self, name: str, table: pd.DataFrame, levels: list[Any]) -> Floats:
        column = self._design.read(table, [name])[0][name]
        if not levels:
            return np.where(column.missing, np.nan, column.values)
        places = {level: place for place, level in enumerate(levels)}
        codes, found = pd.factorize(column.values)
        return np.array([*(places.get(level, np.nan) for level in found), np.nan])[codes]

    def _read_at(self, at: Mapping[str, Any]) -> dict[str, float]:
        if not isinstance(at, Mapping):
            raise TypeError(f"`at` must map predictors to values, as in {{'x': 1}}; got {at!r}.")
        given = {}
        for name, value in at.items():
            if name in self._design.group_variables:
                raise ValueError(
                    f"`at` names the group {name!r}, but the plot is for a typical group. Use "
                    f"terms={name!r} to see the groups' effects, or predict() for one group's fit."
                )
            if (variable := self.variables.get(name)) is None:
                raise ValueError(
                    f"`at` names {name!r}, which is not a predictor. Choose from "
                    f"{listing(list(self.variables), 12)}."
                )
            try:
                (given[name],) = self._numbers(name, pd.DataFrame({name: [value]}), variable.levels)
            except ValueError:
                given[name] = np.nan
            if not np.isfinite(given[name]):
                wanted = "one date" if variable.kind == "date" else "one finite number"
                wanted = f"one of {listing(variable.levels, 12)}" if variable.is_factor else wanted
                raise ValueError(f"`at` must give {name!r} {wanted}; got {value!r}.")
        return given

    @cached_property
    def has_band(self) -> bool:
        """Whether there are standard errors. If not, a note says why, in place of a warning."""
        if not self.model.is_sound:
            reason = "the fit has no sound standard errors, as its summary explains"
        elif not (fit := self.model.fit).has_errors:
            reason = "this fit is not a linear smoother of exact labels"
            reason = f"it needs {fit.fewest_for_errors} labels" if fit.linear else reason
        else:
            try:
                return fit.errors is not None
            except SizeLimitError:
                reason = "there are too many labels to compute it"
        self.notes.append(f"No band: {reason}.")
        return False

    @property
    def coverage(self) -> str:
        return f"{100 * (1 - self.alpha):g}%" + " simultaneous" * self.simultaneous

    @cached_property
    def fitted(self) -> Floats:
        """The fit at the labels that are drawn. A serial term is a part of their residuals."""
        fit, x = self.model.fit, self.model.sample.x[self.labels]
        if not isinstance(fit, PenalizedFit):
            return fit.predict(x)
        serial = {term.label for term in fit.coefficients if term.is_serial}
        return (
            fit.family.mean(fit.link_values(x) - sum(fit.term_values(one, x) for one in serial))
            if serial
            else fit.predict(x)
        )

    def holds_others(self, *varied: PlotVariable) -> bool:
        return len(varied) < len(self.variables) or bool(self.random)

    def moved(self, own: Bools, fits: Floats | None) -> tuple[Floats, Floats]:
        """The bounds of some drawn labels, had their fitted values been ``fits``.

        Each keeps its difference from its fit, or its ratio if the mean must be positive, or its
        odds ratio if the mean is a probability. A binomial 0 or 1 therefore stays where it is.
        """
        sample, rows = self.model.sample, self.labels[own]
        lower, upper = sample.lower[rows], sample.upper[rows]
        if fits is None:
            return lower, upper
        fitted, (least, most) = self.fitted[own], sample.family.limits
        if np.isinf(least):
            return lower + fits - fitted, upper + fits - fitted
        with np.errstate(all="ignore"):
            y = lower * fits / fitted
            if np.isfinite(most):
                y /= y + (1 - lower) * (1 - fits) / (1 - fitted)
        y = np.where((lower == least) | (lower == most), lower, y)
        return y, y

    def rows(self, varied: Mapping[str, Floats]) -> tuple[pd.DataFrame, Bools]:
        """The rows at these values at which the formula is defined, and which those are."""
        size = len(next(iter(varied.values())))
        table = self._table({name: np.full(size, v) for name, v in self.held.items()} | {**varied})
        if not (defined := self._defined(table)).any():
            raise UnavailableError(
                f"The formula is undefined all along {' and '.join(varied)} while the other "
                "predictors are held still. Hold them at other values with `at`."
            )
        return table[defined], defined

    def along(self, varied: Mapping[str, Floats], band: bool = True) -> Slice:
        table, defined = self.rows(varied)
        found = Prediction(self.model, table, partial(retuned_fits, self.model, None), False)
        mean = found.predicted_mean.to_numpy()
        lower, upper = np.full((2, *mean.shape), np.nan)
        doubt = np.zeros((len(defined), *mean.shape[1:]))
        if band and self.has_band:
            ends = found.conf_int(alpha=self.alpha, simultaneous=self.simultaneous)
            lower, upper = ends["lower"].to_numpy(), ends["upper"].to_numpy()
            errors = (upper - lower) / (2 * t_limit(self.alpha, self.model.fit.error_df))
            shares = np.nan_to_num(errors / self.model.sample.spread, nan=UNKNOWN)
            doubt[defined] = np.interp(shares, (SURE, UNKNOWN), (0, 1))
        mean, lower, upper = (spread_rows(values, defined) for values in (mean, lower, upper))
        joint = {name for term in joint_terms(self.model) for name in term.variables}
        if isinstance(self.model.fit, PenalizedFit) and joint.isdisjoint(varied):
            outside = self._beyond_labels(varied) & defined
        else:
            outside = spread_rows(found.extrapolated.to_numpy(), defined, False)
        return Slice(mean, lower, upper, outside, doubt)

    def _beyond_labels(self, varied: Mapping[str, Floats]) -> Bools:
        """In these variables alone: where terms add, the values of the others do not matter.

        That is past the range of the labels that share a point's levels, or far from all of them.
        """
        variables, rows = [self.variables[name] for name in varied], self.model.sample.labeled
        points, labels = (
            np.column_stack([*varied.values()]),
            np.column_stack([one.values[rows] for one in variables]),
        )
        is_factor = np.array([one.is_factor for one in variables])
        has_ends = np.array(
            [not (one.is_factor or cycle_of(self.model, one.name)) for one in variables]
        )
        outside = np.ones(len(points), bool)
        for levels in np.unique(points[:, is_factor], axis=0):
            at, own = (np.all(one[:, is_factor] == levels, axis=1) for one in (points, labels))
            if own.any():
                here, seen = points[at][:, has_ends], labels[own][:, has_ends]
                low, high = seen.min(axis=0), seen.max(axis=0)
                slack, spans = 1e-9 * (high - low), np.where(high > low, high - low, 1)
                outside[at] = np.any((here < low - slack) | (here > high + slack), axis=1)
                if has_ends.sum() > 1:
                    outside[at] |= KDTree(seen / spans).query(here / spans)[0] > TOO_FAR
        return outside

    def ranking(self) -> list[str]:
        """The variables, by how far the fit moves when some rows swap their values of each.

        `Result.relevance` would tie them all under any metric that was not learned.
        """
        count = len(self.variables)
        rows = self.model.sample.some_rows(int(np.clip(SWAPS // count, 8, 60)))
        rows = rows[np.random.default_rng(0).permutation(len(rows))]
        columns = {}
        for place, (name, variable) in enumerate(self.variables.items()):
            blocks = np.tile(variable.values[rows], (count + 1, 1))
            blocks[place + 1] = np.roll(blocks[0], 1)
            columns[name] = blocks.ravel()
        table = self._table(columns)
        defined = self._defined(table)
        fits = spread_rows(
            fitted_rows(self.model, table[defined], random=False).to_numpy(), defined
        )
        before, *after = fits.reshape(count + 1, -1)
        moves = dict(zip(self.variables, np.nansum(np.abs(after - before), axis=1), strict=True))
        return sorted(moves, key=lambda name: -moves[name])

    def _table(self, numbers: Mapping[str, Floats]) -> pd.DataFrame:
        table = pd.DataFrame({name: self.variables[name].column(v) for name, v in numbers.items()})
        for name in self._design.zones.keys() & numbers.keys():
            table[name] = table[name].dt.tz_localize("UTC")
        return table

    def _defined(self, table: pd.DataFrame) -> Bools:
        """The rows that the formula accepts: made-up ones can fall outside, say, log(a - b)."""
        try:
            x, kept, _ = self._design.transform(table, random=False)
            return spread_rows(~in_empty_cell(self.model, x), kept, False)
        except SizeLimitError:
            raise
        except ValueError:
            if (half := len(table) // 2) == 0:
                return np.zeros(1, bool)
            return np.r_[self._defined(table.iloc[:half]), self._defined(table.iloc[half:])]
