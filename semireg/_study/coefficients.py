"""The coefficients that a plain generalized linear model would have if every row were labeled.

Its score is linear in the response, so an unlabeled row counts at its fitted value. The fit's error
there comes from a weighted regression of the held-out residuals on the model's own columns. With an
intercept alone, that is the correction of the mean.
"""

import re
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from semireg._families import Family, Labels, read_family
from semireg._formula import Design, Reading, caller_namespace, listing, product_text, read_frame
from semireg._study.quantile import COLUMNS
from semireg._study.study import Study, excess_of
from semireg._study.table import Part, Table, twin_levels
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.types import Bools, Floats

MOST_STEPS, TOLERANCE = 40, 1e-8
LONGEST_STEP = 2.0  # in the root mean square of a linear predictor that is not the mean itself
ALIASED = 1e-9  # the share of the largest eigenvalue or singular value that counts as none
UNINFORMED = 100 * ALIASED  # so that a coefficient that the solver gave up on is caught
NUDGE = 1e-5  # of the linear predictor, for the slope of a score


class Rows(NamedTuple):
    """Rows of the plain model, in columns that are orthonormal over the table."""

    x: Floats
    offset: Floats
    y: Floats  # labels, or fitted values
    excess: Floats | float = 0.0


class Plain(NamedTuple):
    """The model whose coefficients are wanted."""

    design: Design
    family: Family
    parameters: Floats
    limits: Floats  # of a fitted value: the labels' own, on a side where the family has one
    basis: Floats  # from the orthonormal columns' coefficients to the formula's

    def rows(self, data: pd.DataFrame, y: Floats) -> tuple[Rows, Bools]:
        x, kept, _ = self.design.transform(data)
        offsets = [term.columns[0] for term in self.design.model_terms if term.role == "offset"]
        return Rows(_matrix(self.design, x) @ self.basis, x[:, offsets].sum(axis=1), y[kept]), kept

    def terms(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, its slope, and what multiplies a residual in the score."""
        mean, slope, ones = self.family.mean(eta), self.family.mean_slope(eta), np.ones(len(eta))
        weights = self.family.working(Labels(mean, mean, mean, ones, ones), eta, self.parameters)[1]
        return mean, slope, weights / np.where(slope == 0, np.inf, slope)


class Sums(NamedTuple):
    score: Floats
    information: Floats  # expected
    curvature: Floats  # observed, which differs if the link is not the canonical one
    excess: Floats  # the part of the score that no label can confirm
    rows: float


def _sums(plain: Plain, at: Floats, rows: Rows, weights: Floats | float = 1.0) -> Sums:
    eta = rows.x @ at + rows.offset
    step = NUDGE * np.maximum(np.abs(eta), NUDGE)
    (mean, slope, gain), low, high = (plain.terms(eta + side * step) for side in (0, -1, 1))
    expected = weights * gain * slope
    observed = expected - weights * (rows.y - mean) * (high[2] - low[2]) / (2 * step)
    matrices = (rows.x.T * one @ rows.x for one in (expected, observed))
    score = (weights * gain * (rows.y - mean)) @ rows.x
    return Sums(score, next(matrices), next(matrices), (gain * rows.excess) @ rows.x, len(eta))


def _rest(plain: Plain, shift: float, limits: tuple[float, float], part: Part) -> tuple[Rows, Any]:
    excess, wild = excess_of(part, fitted := part.fitted, limits)
    rows, kept = plain.rows(part.data.iloc[part.rest], np.clip(fitted + shift, *plain.limits))
    return rows._replace(excess=excess[kept]), wild


def _part_sums(plain: Plain, at: Floats, rest: Callable, part: Part) -> tuple[Sums, pd.Series]:
    rows, wild = rest(part)
    return _sums(plain, at, rows), wild


def _matrix(design: Design, x: Floats) -> Floats:
    ones = np.ones((len(x), int(design.has_intercept)))
    return np.hstack([ones, np.delete(x, list(design.auxiliary), axis=1)])


def read_plain(table: Table, formula: str, named: Any) -> tuple[Plain, list[str], Floats]:
    """The model, its coefficients' names, and where to start."""
    model, family, own = table.model, read_family(named), table.model.frame.design
    model.require_exact("estimate_coefficients()")
    if isinstance(named, str) and named not in ("gaussian", "binomial", "poisson", "gamma"):
        raise ValueError(
            "`family` must be 'gaussian', 'binomial', 'poisson', 'gamma' or a statsmodels family, "
            f"whose equations are linear in the response; got {named!r}."
        )
    if isinstance(formula, str) and re.match(r"\s*~", formula):
        formula = f"{own.parsed.response.source} {formula.strip()}"
    reading = Reading(
        seed=model.sample.seed,
        namespace=ChainMap(dict(own.functions), dict(caller_namespace())),
        binary=model.sample.family.is_binary,
    )
    data = model.frame.data if table.lazy is None else table.lazy
    read = partial(read_frame, data=data, reading=reading)
    parsed = (frame := read(formula)).design.parsed
    if parsed.joint and not parsed.intercept:  # only linear() codes its terms for that
        terms = " + ".join(map(product_text, [*parsed.joint, *parsed.linear]))
        rest = [term.source for term in parsed.specials if term.role != "linear"]
        frame = read(" + ".join([f"{parsed.response.source} ~ 0 + linear({terms})", *rest]))
    design, labels = frame.design, model.sample.labels()
    if design.response != own.response:
        raise ValueError(
            f"The formula's response is {design.response}, but the fit predicts {own.response}. "
            f"Use that, or fit {design.response} first."
        )
    for term in design.model_terms:
        if term.role not in ("joint", "linear", "offset"):
            raise ValueError(
                f"The formula must be that of a plain linear model, which has no {term.name}. "
                "Put smooths and random terms in the fit, and use poly() or bs() here."
            )
    if (bad := ~family.allows(labels.y)).any():
        raise ValueError(
            f"The {family.name} family has no mean of {labels.y[bad][0]:g}, which is one of the "
            f"labels of {own.response}. Choose another `family`."
        )
    for note in twin_levels(frame.data, design):
        warn(note)
    names = ["Intercept"] * design.has_intercept
    names += np.delete(design.columns, list(design.auxiliary)).tolist()
    x = _matrix(design, frame.x)
    scales = np.maximum(np.abs(x).max(axis=0), 1e-300)
    _, sizes, axes = np.linalg.svd(np.linalg.qr(x / scales, mode="r"))
    if len(null := axes[np.sum(sizes > ALIASED * sizes[0]) :]):
        tied = [name for name, part in zip(names, null[0], strict=True) if abs(part) > 1e-6]
        raise ValueError(f"The columns {listing(tied, 5)} are aliased. Leave one of them out.")
    basis = axes.T / scales[:, None] / sizes * np.sqrt(len(x))
    center, parameters = family.start(labels._replace(weights=np.ones(len(bad))), 0 * labels.y)
    limits = np.where(np.isinf(family.limits), family.limits, [labels.y.min(), labels.y.max()])
    plain = Plain(design, family, parameters, limits, basis)
    rows = plain.rows(table.labels, labels.y)[0]
    return plain, names, (center - rows.offset.mean()) * (x @ basis).mean(axis=0)


def _inverse(matrix: Floats) -> Floats:
    is_finite = np.isfinite(matrix).all()
    return np.asarray(np.linalg.pinv(matrix, ALIASED, True)) if is_finite else np.nan * matrix


def _solve(plain: Plain, step_at: Callable[[Floats], Floats], at: Floats) -> Floats:
    """Fisher scoring. It gives NaN if the equations have no finite root."""
    is_linear = plain.family.is_quadratic
    for _ in range(MOST_STEPS):
        with np.errstate(all="ignore"):
            size = np.linalg.norm(step := step_at(at))
        if not np.isfinite(size):
            break
        if is_linear or size <= TOLERANCE * (np.linalg.norm(at) + TOLERANCE):
            return np.asarray(at + step)
        at = at + step * (1 if plain.family.link == "identity" else min(1, LONGEST_STEP / size))
    return np.full(len(at), np.nan)


def _undetermined(plain: Plain, rows: Rows, at: Floats, used: Bools | float = 1.0) -> Bools:
    """Which coefficients these rows say nothing of: a level is absent, or its mean at a limit."""
    if np.isnan(at).any():
        return np.ones(len(at), bool)
    sizes, axes = np.linalg.eigh(_sums(plain, at, rows, np.asarray(used, float)).information)
    parts = plain.basis @ axes[:, sizes <= UNINFORMED * sizes[-1]]
    return np.asarray(np.linalg.norm(parts, axis=1) > 1e-3 * np.linalg.norm(plain.basis, axis=1))


class _Equations:
    """The scores of the labels, of the fit at the other rows, and of the correction to that."""

    def __init__(self, study: Study, plain: Plain) -> None:
        self.table, self.plain = study.table, plain
        self._rest = partial(_rest, plain, study.shift, study.limits)
        self._held = self._rest(self.table.held) if self.table.lazy is None else None
        self.labels, self._kept = plain.rows(self.table.labels, study.y)
        self.residuals = (study.y - np.clip(study.held_out, *plain.limits))[self._kept]
        self._plan = study.design.plan

    def step_alone(self, at: Floats) -> Floats:
        """Toward the weighted fit to the labels alone."""
        sums = _sums(self.plain, at, self.labels, 1 + self._plan.others[self._kept])
        return np.asarray(_inverse(sums.information) @ sums.score)

    def step(self, at: Floats) -> Floats:
        """It leaves what it has computed as attributes."""
        if self._held is None:
            parts = self.table.map(partial(_part_sums, self.plain, at, self._rest))
        else:
            parts = [(_sums(self.plain, at, self._held[0]), self._held[1])]
        self.rest = Sums(*map(sum, zip(*(sums for sums, _ in parts), strict=True)))  # type: ignore[arg-type]
        self.wild = pd.concat([wild for _, wild in parts])
        self.domain = self._plan.within(np.flatnonzero(self._kept), self.rest.rows)
        x, others = self.labels.x, self.domain.others
        self.own = _sums(self.plain, at, self.labels)
        self.means, slopes, self.gains = self.plain.terms(x @ at + self.labels.offset)
        # The weighted regression of the residuals: each label's part in its coefficients.
        self.parts = x * self.gains[:, None] @ _inverse(x.T * (others * self.gains * slopes) @ x)
        self.sd = np.sqrt(
            np.maximum(slopes / np.where(self.gains == 0, np.inf, self.gains), 1e-200)
        )
        tilt = (others * self.residuals) @ self.parts
        self.left = self.residuals - slopes * (x @ tilt)
        self.leverages = others * slopes * np.sum(x * self.parts, axis=1)
        score = self.own.score + self.rest.score + self.rest.information @ tilt
        return np.asarray(_inverse(self.own.information + self.rest.information) @ score)


def estimate_coefficients(
    study: Study, plain: Plain, names: list[str], start: Floats, alpha: float
) -> pd.DataFrame:
    found = _Equations(study, plain)
    alone = _solve(plain, found.step_alone, start)
    is_lost = _undetermined(plain, found.labels, alone)
    root = _solve(plain, found.step, start if is_lost.any() else alone)
    if np.isnan(root).any() and not is_lost.any():
        root = alone + found.step(alone)  # one step is as good, to first order, and always exists
    if np.isnan(root).any():
        raise UnavailableError(
            "The model's equations have no finite solution: the corrected responses are separated "
            "by its terms, or out of range in some level. Use fewer terms, fit with this family, "
            "or label more rows."
        )
    if plain.family.is_quadratic:  # its one step was taken from elsewhere
        found.step(root)
    domain, x = found.domain, found.labels.x
    if lost := study.sample.rows - int(domain.rows):
        study.doubt(f"Rows that lack a term of this formula ({lost:,}) are left out of it.")
    bread = _inverse(found.own.curvature + found.rest.curvature) @ plain.basis.T
    loadings = found.parts @ found.rest.information @ bread
    variance, df = domain.spread(loadings * found.sd[:, None], found.left / found.sd)
    errors = [(np.sqrt((1 + study.optimism) * variance), df)]
    if not study.finite:
        scores = x * (found.gains * (found.labels.y - found.means))[:, None]
        variance, df = domain.population(scores @ bread)
        errors.append((np.sqrt(variance), df))
    errors.append((np.abs(found.rest.excess @ bread), np.inf * df))
    if (errors[-1][0] > errors[0][0] / 2).any():
        study.doubt_wild_rows(found.wild)
    error = np.linalg.norm([one for one, _ in errors], axis=0)
    margin = np.linalg.norm([one * stats.t.isf(alpha / 2, df) for one, df in errors], axis=0)
    estimate = plain.basis @ root
    is_drawn = (domain.others > 0) | (not domain.rest)
    unsure = _undetermined(plain, found.labels, root, is_drawn & (found.leverages < 1 - 1e-6))
    estimate[_undetermined(plain, found.labels, root, is_drawn)] = np.nan
    error[unsure] = margin[unsure] = np.nan
    if unsure.any():
        study.doubt(
            f"Too few random labels bear on {listing(np.array(names)[unsure].tolist(), 5)} to give "
            "an interval, or those are all at one extreme. Label more such rows, or merge levels."
        )
    alone = np.where(is_lost, np.nan, plain.basis @ alone)
    columns = np.column_stack([estimate, error, estimate - margin, estimate + margin, alone])
    return study.annotated(pd.DataFrame(columns, pd.Index(names, name="term"), COLUMNS))
