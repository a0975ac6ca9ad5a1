"""Each method of a comparison with the data as it reads them, and the labels that judge them."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from semireg._comparison.entrants import Methods, read_methods
from semireg._core.estimator import Arguments
from semireg._core.sample import Sample
from semireg._families import GAUSSIAN, Family, read_family
from semireg._formula import ModelFrame, Reading, plain_formula, read_frame
from semireg._model.call import Call, Options
from semireg._model.fitting import require_in_range
from semireg._model.frames import sample_of


class Runner(NamedTuple):
    """A method with its data. Runners may differ in their terms and their unlabeled rows."""

    call: Call
    frame: ModelFrame
    sample: Sample
    failure: str = ""  # why it cannot take part; its data are then not its own

    def require_fit(self) -> None:
        if self.failure:
            raise ValueError(self.failure)


class Contest(NamedTuple):
    runners: dict[str, Runner]
    frame: ModelFrame
    judge: Sample  # the labels that all share, with the groups of the folds and the loss's family
    notes: list[str]


def judging_family(given: Any, families: Iterable[Family]) -> tuple[Family, list[str]]:
    """The one whose loss ranks the methods, and any note on that."""
    by_loss = {family.loss.name: family for family in families}
    classes = [one for one in by_loss.values() if one.class_kind]
    if given is not None and bool(read_family(given).class_kind) < bool(classes):
        raise ValueError("A fit of classes is judged by their probabilities. Leave `family` out.")
    if given is not None or classes:
        return classes[0] if given is None else read_family(given), []
    if len(by_loss) == 1:
        return by_loss.popitem()[1], []
    return GAUSSIAN, [
        "The families differ, so RMSE ranks the methods. `family` names another loss."
    ]


def enter(
    formula: str, data: Any, methods: Methods, shared: Arguments, options: Options, family: Any
) -> Contest:
    """A method that takes only plain terms gets the formula's variables as plain terms."""
    calls = read_methods(methods, formula, {**shared, **options._asdict()}, family)
    families = [call.estimator.family for call in calls.values()]
    judged, notes = judging_family(family, families)
    frames: dict[tuple, ModelFrame] = {}

    def read(text: str, reading: Reading) -> ModelFrame:
        if reading.groups is None:
            reading = replace(reading, random_groups=False)
        if (text, reading) not in frames:
            frames[text, reading] = read_frame(text, data, reading)
        return frames[text, reading]

    common = Reading(
        weights=options.weights,
        groups=options.groups,
        missing=options.missing,
        seed=options.seed,
        binary=any(family.is_binary for family in (judged, *families)),
        classes=judged.class_kind,
    )
    frame = read(formula, common)
    judge, design = sample_of(frame, options, judged), frame.design
    for one in (judged, *families):
        require_in_range(frame, replace(judge, family=one))
    samples = {frame: judge}

    def runner(call: Call) -> Runner:
        estimator, binary = call.estimator, call.estimator.family.is_binary
        if design.parsed.is_counts and not binary:
            raise ValueError(f"It has no binomial family, which {design.response} needs.")
        if judged.class_kind and not estimator.family.class_kind:
            raise ValueError(f"It has no family for classes, which {design.response} holds.")
        is_numeric = not (binary or judged.class_kind)
        call = replace(call, formula=plain_formula(design, is_numeric, not estimator.takes_terms))
        if not estimator.takes_terms and frame.group_name in design.header:
            call = replace(call, options=options._replace(groups=frame.group_name))
        own = read(call.formula, replace(call.reading, random_groups=estimator.takes_terms))
        if not np.array_equal(own.kept, frame.kept):
            raise ValueError("It would use other rows. Drop those that lack an offset.")
        if own not in samples:
            samples[own] = sample_of(own, options)
        named = estimator.family.for_classes(judge.family.classes)
        sample = replace(samples[own], family=named, groups=judge.groups)
        return Runner(call, own, sample)

    runners, left_out = {}, {}
    for name, call in calls.items():
        try:
            runners[name] = runner(call)
        except ValueError as error:
            left_out[name] = Runner(call, frame, judge, str(error))
    if methods is None and runners:
        notes += by_note({name: [f"left out. {one.failure}"] for name, one in left_out.items()})
    else:
        runners |= left_out
    notes += by_note({name: _changes(one, frame, judged) for name, one in runners.items()})
    return Contest(runners, frame, judge, notes)


def _changes(runner: Runner, frame: ModelFrame, family: Family) -> list[str]:
    """How a method departs from what the formula and the family ask."""
    found, changes = [], {term.rules.if_local for term in frame.design.parsed.specials}
    if runner.failure or runner.call.estimator.takes_terms:
        return []
    if changes:
        whole = "fitted as one smooth of the formula's variables, for want of separate terms."
        found.append(" ".join([whole, *sorted(filter(None, changes))]))
    if not family.is_quadratic:
        found.append(
            f"fitted by least squares, for want of the {family.name} family."
            + " A prediction out of range is scored at the range's edge." * (family.limits[0] == 0)
        )
    return found


def by_note(notes: dict[str, list[str]]) -> list[str]:
    """Each distinct note once, after the names of the methods that it concerns."""
    found: dict[str, list[str]] = {}
    for name, own in notes.items():
        for note in own:
            found.setdefault(note, []).append(name)
    return [f"{', '.join(names)}: {note}" for note, names in found.items()]
