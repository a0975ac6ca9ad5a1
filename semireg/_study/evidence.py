"""What the labels and the fits say about the columns that one estimate names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._formula import Reading, caller_namespace, describe_rows, listing, model_frame
from semireg._formula.screening import require_no_missing_code
from semireg._study.crossfit import CrossFit, Folds, cross_predict, make_folds
from semireg._study.design import Round, SamplingDesign, combine
from semireg._study.survey import Measurement, Survey
from semireg._study.table import sides_of
from semireg._utils.exceptions import UnavailableError, warn
from semireg._utils.types import Bools, Floats, Ints

VALUES = 12  # that stand for the distribution of a number; a long table gets fewer
MOST_CASES = 4_000_000


class Cases(NamedTuple):
    """Rows of the table, each with the values that its costly columns may have."""

    survey: Survey
    rows: Ints
    chances: Floats  # rows by values
    costly: Mapping[str, Any]  # the values of each costly column, flat

    def column(self, name: str) -> Any:
        """Give any column's value in each case."""
        if name in self.costly:
            is_boolean = self.survey.measurement(name).is_boolean
            return self.costly[name] > 0.5 if is_boolean else self.costly[name]
        return self.survey.data[name].array.take(np.repeat(self.rows, self.chances.shape[1]))

    def numbers(self, name: str) -> Floats:
        """Give a numeric column as rows by values."""
        if name in self.costly:
            return self.costly[name].reshape(self.chances.shape)
        values = self.survey.measurement(name).values
        return np.broadcast_to(values[self.rows, None], self.chances.shape)

    def table(self, names: Iterable[str]) -> pd.DataFrame:
        return pd.DataFrame({name: self.column(name) for name in names}, range(self.chances.size))


@dataclass(frozen=True, eq=False)
class Evidence:
    """The design of the rows on which some costly columns are known, and a cross-fit of each."""

    survey: Survey
    rounds: Sequence[Round]
    design: SamplingDesign
    folds: Folds
    fits: Mapping[str, CrossFit]
    notes: Sequence[str]

    def observed(self, is_linear: bool) -> Cases:
        """The labeled rows. Where only their order matters, a censored label is put on its side."""
        costly = {name: fit.labels for name, fit in self.fits.items()}
        response = self.survey.response
        if response.censored and response.name in costly and not is_linear:
            is_used = np.isin(np.flatnonzero(response.is_known), self.design.labeled)
            costly[response.name] = response.censored.sides[is_used]
        labeled = self.design.labeled
        return Cases(self.survey, labeled, np.ones((len(labeled), 1)), costly)

    def expected(self, is_linear: bool, levels: Sequence[str] = (), is_tame: bool = False) -> Cases:
        """What the folds' fits expect. Several costly columns are taken to be independent.

        An equation that ``is_linear`` in a number needs only its mean, which ``is_tame`` holds near
        the labels. Columns whose ``levels`` are compared take only the values of their labels.
        """
        rows = self.folds.rows
        count = min(VALUES, MOST_CASES // len(rows)) ** (1 / np.sqrt(max(len(self.fits), 1)))
        values, chances = {}, []
        for name, fit in self.fits.items():
            if is_linear and not fit.has_classes and name not in levels:
                means = fit.predicted.clip(*fit.limits) if is_tame else fit.predicted
                values[name], of_values = means.ravel(), np.ones((len(rows), 1))
            else:
                values[name], of_values = fit.distribution(max(round(count), 2), name in levels)
            chances.append(of_values)

        choices = np.array(list(product(*(range(each.shape[1]) for each in chances))), int)
        joint = np.ones((len(rows), len(choices)))
        for name, of_values, choice in zip(self.fits, chances, choices.T, strict=True):
            joint *= of_values[:, choice]
            places = np.arange(len(rows))[:, None] * of_values.shape[1] + choice
            values[name] = values[name][places.ravel()]
        return Cases(self.survey, rows, joint, values)

    def filled(self, names: Iterable[str]) -> pd.DataFrame:
        """The whole table with each label repeated by its weight, from which a formula learns."""
        rows = np.arange(len(self.survey.data))
        is_unlabeled = ~np.isin(rows, self.design.labeled)
        stood_for = np.cumsum(self.design.weights - 1)
        steps = (np.cumsum(is_unlabeled) - 0.5) / max(is_unlabeled.sum(), 1)
        places = np.searchsorted(stood_for, steps * stood_for[-1])
        places[self.design.labeled] = np.arange(len(self.design.labeled))
        costly = {name: fit.labels[places] for name, fit in self.fits.items()}
        cases = Cases(self.survey, rows, np.ones((len(rows), 1)), costly)
        return cases.table(names).set_axis(self.survey.data.index)

    def require_cover(self, is_needed: Bools) -> None:
        """Refuse if no label stands for some of these rows."""
        is_lost = is_needed & (self.design.strata < 0)
        if not is_lost.any():
            return
        data = self.survey.data
        where = describe_rows(data.index, is_lost)
        for name in {drawn.stratified_by for drawn in self.rounds}.intersection(data.columns):
            where = f"where {name!r} is {listing(data[name][is_lost].unique().tolist(), 5)}"
        remedy = "Label some of them at random, or use by= to estimate the other parts."
        if self.design.is_drawn.any() and self.survey.is_taken[is_lost].all():
            remedy = "They were drawn in an earlier round. Record their labels."
        if not self.design.is_drawn.any():
            remedy = (
                "No label with a probability below 1 was drawn at random, and the others count "
                "only for themselves. Draw with goal='estimate', or tell fit.study() how they came."
            )
        count = self.design.counts[is_lost].sum()
        raise UnavailableError(
            f"No label stands for {count:,.0f} unlabeled rows ({where}): they had no chance of "
            f"being drawn, or none of their stratum has a label. {remedy}"
        )


def gather_evidence(survey: Survey, names: Iterable[str], n_jobs: int | None) -> Evidence:
    """Cross-fit the costly columns among ``names``. The survey keeps the fits for later."""
    names = list(dict.fromkeys(names))
    for name in names:
        if name in survey.data and f"I({name})" not in survey.call.formula:
            require_no_missing_code(name, survey.data[name])
    costly = [survey.measurement(name) for name in names if survey.is_costly(name)]
    is_known = np.all(
        [np.ones(len(survey.data), bool), *(each.is_known for each in costly)], axis=0
    )
    if not is_known.any():
        raise UnavailableError(f"No row has a value for {listing(each.name for each in costly)}.")
    key = np.packbits(is_known).tobytes()
    if key not in survey.kept:
        survey.kept[key] = _without_fits(survey, is_known)
    evidence = survey.kept[key]
    for target in costly:
        if not evidence.design.is_drawn.any():
            evidence.require_cover(~is_known)
        if (key, target.name) not in survey.kept:
            survey.kept[key, target.name] = _cross_fit(evidence, target, n_jobs)
    return replace(evidence, fits={each.name: survey.kept[key, each.name] for each in costly})


def _without_fits(survey: Survey, is_known: Bools) -> Evidence:
    rounds = [] if is_known.all() else survey.rounds
    notes = list(survey.notes)
    if survey.assumes_random and not is_known.all():
        declaration = survey.declaration(is_known)
        rounds, notes = declaration.rounds(None, None), declaration.notes
        if declaration.objection:
            raise ValueError(declaration.objection)
    design = combine(rounds, is_known, survey.population.counts)
    x = survey.predictors.x
    keys = np.zeros(len(is_known))
    keys[survey.predictors.kept] = x @ np.random.default_rng(0).normal(size=x.shape[1])
    folds = make_folds(design, np.argsort(keys, kind="stable"), survey.seed)
    if is_known.all():
        return Evidence(
            survey, rounds, design, folds, {}, ["Nothing in this estimate rests on a sample."]
        )
    return Evidence(survey, rounds, design, folds, {}, _notes(survey, rounds, design, notes))


def _notes(
    survey: Survey, rounds: Sequence[Round], design: SamplingDesign, declared: list[str]
) -> list[str]:
    """Say how the labels were drawn, and what that assumes."""
    random = [drawn for drawn in rounds if drawn.is_random]
    drawn = np.unique(np.concatenate([np.empty(0, int), *(each.rows for each in random)]))
    measured = np.isin(drawn, design.labeled).sum()
    others = len(design.labeled) - measured
    what = "groups" if any(each.groups is not None for each in random) else "rows"
    strata = dict.fromkeys(each.stratified_by for each in random if each.stratified_by)
    how = f" within each level of {' or '.join(strata)}" if strata else ""
    if len(random) > 1:
        how += f", in {len(random)} rounds"
    note = f"{measured:,} labels come from {what} drawn with known probabilities{how}."
    if others:
        note += f" The other {others:,} train the fit, and count only for themselves."
    is_assumed = any(line.startswith(("The labeled", "The chance")) for line in declared)
    notes = declared if is_assumed else [note, *declared]
    if measured < len(drawn):
        notes.append(
            f"Nonresponse: {len(drawn) - measured:,} of the {len(drawn):,} drawn rows have no "
            "label. They are taken to be like the others of their round and stratum."
        )
    if np.any(design.stratum_sizes == 1):
        notes.append("A stratum has just one label or group, so its variance is a cautious guess.")
    if not survey.population.is_whole:
        notes.append(
            f"A random {len(survey.data):,} rows stand for the Dask table's "
            f"{survey.population.counts.sum():,.0f}, and the errors allow for that."
        )
    return notes


def _cross_fit(evidence: Evidence, target: Measurement, n_jobs: int | None) -> CrossFit:
    survey, design, folds = evidence.survey, evidence.design, evidence.folds
    labels = target.values[design.labeled]
    columns = (
        np.eye(len(labels.categories))[labels.codes] if target.has_classes else labels[:, None]
    )
    needs_fit = design.is_drawn.any() and len(pd.unique(labels)) > 1
    model = survey.working_model(target) if needs_fit else None
    predicted = cross_predict(model, columns, design, folds, n_jobs, survey.call.options.progress)
    return CrossFit(labels, predicted, folds.held_out)


class Quantity:
    """A number that each row has: the response, a column, or an expression of columns."""

    def __init__(self, survey: Survey, text: Any, argument: str) -> None:
        if text is not None and not isinstance(text, str):
            raise TypeError(
                f"`{argument}` must be a column's name or an expression, as text; got "
                f"{type(text).__name__}."
            )
        self.survey = survey
        response = survey.response.name
        left = sides_of(survey.call.formula)[0]
        if text is None or (text not in survey.data and text.split() == left.split()):
            text = response
        self.name = text
        self.column = text if text == response or text in survey.data else None
        self.variables: Sequence[str] = [text]
        if self.column is None:
            self._reading = reading_for(survey)
            self._formula = f"I({text}) ~ 1"
            header = list(survey.data.columns)
            self.variables = self._reading.parse(self._formula, header).response.variables
            if not self.variables:  # its own error names the column that is meant
                model_frame(f"{text} ~ 1", survey.data, self._reading)
            if len(self.variables) == 1 and text.strip() == f"`{self.variables[0]}`":
                self.column = self.variables[0]

    @property
    def has_classes(self) -> bool:
        return self.column is not None and self.survey.measurement(self.column).has_classes

    @property
    def is_linear(self) -> bool:
        """Whether its expectation needs no more than the mean of any costly column."""
        return self.column is not None or not any(map(self.survey.is_costly, self.variables))

    def at(self, cases: Cases, evidence: Evidence) -> Floats:
        """Evaluate it as rows by values, with NaN where a column that it needs has a gap."""
        if self.column is not None and not self.has_classes:
            return cases.numbers(self.column)
        if self.column is not None:
            return self._class_numbers(cases.column(self.column)).reshape(cases.chances.shape)
        design = model_frame(self._formula, evidence.filled(self.variables), self._reading).design
        values = design.bounds(cases.table(self.variables))[0]
        return np.where(np.isfinite(values), values, np.nan).reshape(cases.chances.shape)

    def _class_numbers(self, classes: Any) -> Floats:
        if not pd.api.types.is_numeric_dtype(pd.Series(classes).astype("category").cat.categories):
            example = pd.Series(classes).dropna().iloc[0]
            raise UnavailableError(
                f"This estimate needs a numeric response, and {self.name} holds classes. Ask for "
                f"their shares, or name one, as in I({self.name} == {example!r})."
            )
        return np.asarray(pd.Series(classes).astype(float), float)


def reading_for(survey: Survey) -> Reading:
    """Read an estimate's own formula, which may use the study's functions or the caller's."""
    return Reading(namespace={**caller_namespace(), **survey.namespace}, screen=False)


def gap_notes(evidence: Evidence, names: Sequence[str]) -> list[str]:
    """Say which rows an estimate cannot cover, since they lack a cheap column that defines it."""
    survey = evidence.survey
    cheap = [
        name for name in dict.fromkeys(names) if name not in evidence.fits and name in survey.data
    ]
    gaps = survey.data[cheap].isna()
    if not gaps.to_numpy().any():
        return []
    note = (
        f"Rows that lack {listing(gaps.columns[gaps.any()])} ({gaps.any(axis=1).sum():,}) are left "
        "out of this estimate."
    )
    warn(note)
    return [note]
