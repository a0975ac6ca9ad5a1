"""Rebuild the record of a fit from its file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import Design, ModelFrame, Reading, Totals, restore_design
from semireg._formula.safety import require_allowed
from semireg._gam.fit import PenalizedFit
from semireg._model.call import Call, Method
from semireg._model.frames import sample_of
from semireg._model.model import Model
from semireg._saving.archive import PathLike, read_archive, reporting_damage
from semireg._saving.old_formats.files import old_fit, old_frame
from semireg._saving.old_formats.formulas import respelt
from semireg._saving.outline import outlined_model
from semireg._saving.witness import TOLERANCE, witness
from semireg._utils.exceptions import warn
from semireg._version import __version__


def read_model(
    path: PathLike, functions: Mapping[str, Any] | None, methods: Mapping[str, Method]
) -> Model:
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError(
            "`functions` must map each name in the formula to its function, as in "
            f"functions={{'f': f}}; got {type(functions).__name__}."
        )
    given, saved = functions or {}, read_archive(path)
    is_old = saved["version"] < 3
    with reporting_damage(path):
        name, arguments, needed = (
            str(saved["method"]),
            {**saved["arguments"]},
            [*saved["functions"]],
        )
        if not isinstance(formula := (saved if is_old else saved["design"])["formula"], str):
            raise TypeError("the formula is not text")
        namespace = saved["constants"] | dict.fromkeys(saved["numpy_aliases"], np)
    if name not in methods:
        raise ValueError(
            f"{str(path)!r} holds a fit by {name!r}, which this semireg lacks. Upgrade semireg."
        )
    if absent := [key for key in needed if key not in given]:
        example = ", ".join(f"{key!r}: {key}" for key in needed)
        raise ValueError(
            f"The saved formula {formula!r} needs your own {', '.join(absent)}. Pass "
            f"functions={{{example}}}."
        )
    namespace |= {key: given[key] for key in needed}
    with reporting_damage(path):
        call = Call.of(methods[name], formula, arguments)
        data = None if "outline" in saved else _table(saved)
    with reporting_damage(path, ValueError):  # those say what is wrong with the formula
        if data is None:
            design = _design(call, namespace, saved)
        else:
            frame = (old_frame if is_old else _frame)(call, data, namespace, saved)
    with reporting_damage(path):
        if data is None:
            return outlined_model(call, design, saved["outline"], saved["state"])
        estimator, release = call.estimator, saved["release"]
        sample = sample_of(frame, call.options, estimator.family)
        choice, fit = (
            old_fit(estimator, sample, saved)
            if is_old
            else estimator.restore(sample, saved["state"])
        )
        choice = replace(choice, tried=tuple(map(dict, choice.tried)))
        model = Model(call, frame, choice, fit)
        if isinstance(fit, PenalizedFit) and not (is_old or needed) and release == __version__:
            return model  # nothing was solved, and the code that evaluates it is the same
        drift = np.abs(witness(fit) - saved["witness"][-1]).max() / fit.sample.spread
    if not drift <= TOLERANCE:
        functions_too = "Pass the same `functions` that the fit was made with. " * bool(needed)
        warn(
            f"The fit loaded from {str(path)!r} differs from the saved one: predictions moved by "
            f"as much as {drift:.2g} SD of the response. {functions_too}Load it with semireg "
            f"{release}, which saved it, or call update() to fit it afresh.",
        )
    return model


def _table(saved: Mapping[str, Any]) -> pd.DataFrame:
    data = pd.DataFrame(dict(saved["columns"]), copy=False).set_axis(saved["index"])
    data.attrs["units"] = dict(saved["units"])
    return data


def _design(call: Call, namespace: Mapping[str, Any], saved: Mapping[str, Any]) -> Design:
    design = restore_design(saved["design"], namespace)
    # `update` runs the formulas as they were typed, so those must pass the allow-list too.
    reading = Reading(dispersion=call.keywords.get("dispersion"), namespace=namespace)
    try:
        typed = reading.parse(design.formula, design.header)
    except ValueError:  # the fit was first saved in format 1 or 2
        typed = reading.parse(respelt(design.formula, design.header, namespace), design.header)
    for expression in typed.expressions:
        require_allowed(expression, namespace)
    return design


def _frame(
    call: Call, data: pd.DataFrame, namespace: Mapping[str, Any], saved: Mapping[str, Any]
) -> ModelFrame:
    design, rest = _design(call, namespace, saved), dict(saved["frame"])
    rest["totals"] = rest["totals"] and Totals(*rest["totals"])
    if saved["functions"]:  # run them, so that the witness shows whether they are the same
        try:
            rest["x"] = design.transform(data)[0]
        except ValueError as error:
            raise ValueError(
                f"The saved formula {call.formula!r} now gives other columns than when it was "
                "saved. Pass the same `functions` that the fit was made with."
            ) from error
    return ModelFrame(design, data, **rest)
