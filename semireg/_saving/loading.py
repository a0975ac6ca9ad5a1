"""Rebuild the record of a fit from its file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import Design, ModelFrame, Reading, Totals, restore_design
from semireg._formula.safety import require_allowed
from semireg._model.call import Call, Method
from semireg._model.frames import sample_of
from semireg._model.model import Model
from semireg._saving.archive import PathLike, reporting_damage
from semireg._saving.old_formats.files import old_fit, old_frame
from semireg._saving.old_formats.formulas import respelt
from semireg._saving.old_formats.sandwich import keep_old_sandwiches
from semireg._saving.outline import outlined_model
from semireg._saving.probes import (
    FUNCTION_PROBE,
    TOLERANCE,
    check_predictions,
    require_same_functions,
)
from semireg._utils.exceptions import warn
from semireg._utils.types import Floats
from semireg._version import __version__


def read_model(
    path: PathLike,
    saved: Mapping[str, Any],
    functions: Mapping[str, Any] | None,
    methods: Mapping[str, Method],
) -> Model:
    """Rebuild a fit from the content of its file, and check that it is the fit that was saved."""
    namespace = saved_namespace(path, saved, functions)
    with reporting_damage(path):
        name = str(saved["method"])
    if name not in methods:
        raise ValueError(
            f"{str(path)!r} holds a fit by {name!r}, which this semireg lacks. Upgrade semireg."
        )
    with reporting_damage(path):
        formula = saved.get("design", saved)["formula"]
        if not isinstance(formula, str):
            raise TypeError("the formula is not text")
        call = Call.of(methods[name], formula, saved["arguments"])
    if "outline" in saved:
        return _model_without_data(path, saved, call, namespace)
    model = _model_with_data(path, saved, call, namespace)
    if saved.get("has_old_sandwich") and model.fit.cov_type != "nonrobust":
        keep_old_sandwiches(model.require_penalized("sandwich"))
    is_same_code = saved.get("release") == __version__
    was_solved_again = not model.fit.terms
    if was_solved_again or not is_same_code:
        _check_predictions(path, saved, model)
    return model


def saved_namespace(
    path: PathLike, saved: Mapping[str, Any], functions: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Gather the names that a saved formula needs: its constants, and the user's functions."""
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError(
            "`functions` must map each name in the formula to its function, as in "
            f"functions={{'f': f}}; got {type(functions).__name__}."
        )
    given = functions or {}
    with reporting_damage(path):
        needed = list(saved["functions"])
        namespace = saved["constants"] | dict.fromkeys(saved["numpy_aliases"], np)
    absent = [name for name in needed if name not in given]
    if absent:
        example = ", ".join(f"{name!r}: {name}" for name in needed)
        raise ValueError(
            f"The formula in {str(path)!r} needs your own {', '.join(absent)}. Pass "
            f"functions={{{example}}}."
        )
    return namespace | {name: given[name] for name in needed}


def _model_without_data(
    path: PathLike, saved: Mapping[str, Any], call: Call, namespace: Mapping[str, Any]
) -> Model:
    with reporting_damage(path, ValueError):  # those say what is wrong with the formula
        design = _design(call, namespace, saved)
        probe = saved["outline"]["digests"].get(FUNCTION_PROBE)
        if probe:
            require_same_functions(design, probe["columns"], probe["x"], probe["response"])
        elif saved["functions"]:
            warn(
                f"{str(path)!r} is of format 3, and keeps nothing by which to check that "
                "`functions` are those that it was made with. Fit and save it again."
            )
    with reporting_damage(path):
        return outlined_model(call, design, saved["outline"], saved["state"])


def _model_with_data(
    path: PathLike, saved: Mapping[str, Any], call: Call, namespace: Mapping[str, Any]
) -> Model:
    holds_only_settings = saved["version"] < 3
    with reporting_damage(path):
        data = _table(saved)
    with reporting_damage(path, ValueError):
        frame = (old_frame if holds_only_settings else _frame)(call, data, namespace, saved)
    with reporting_damage(path):
        sample = sample_of(frame, call.options, call.estimator.family)
        if holds_only_settings:
            choice, fit = old_fit(call.estimator, sample, saved)
        else:
            choice, fit = call.estimator.restore(sample, saved["state"])
        return Model(call, frame, replace(choice, tried=tuple(map(dict, choice.tried))), fit)


def _check_predictions(path: PathLike, saved: Mapping[str, Any], model: Model) -> None:
    """Compare the loaded fit with the few predictions that the file keeps."""
    with reporting_damage(path):
        moves = np.abs(check_predictions(model.fit) - saved["check_predictions"])
    drift = moves.max() / model.sample.spread
    if drift <= TOLERANCE:
        return
    difference = (
        f"The fit loaded from {str(path)!r} differs from the saved one: predictions moved by as "
        f"much as {drift:.2g} SD of the response."
    )
    if saved["functions"]:
        raise ValueError(f"{difference} Pass the same `functions` that the fit was made with.")
    warn(
        f"{difference} Load it with semireg {saved['release']}, which saved it, or call update() "
        "to fit it afresh."
    )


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
    design = _design(call, namespace, saved)
    derived = dict(saved["frame"])
    derived["totals"] = derived["totals"] and Totals(*derived["totals"])
    derived["x"] = _whole_design(derived["x"], data, saved.get("copied", {}))
    if saved["functions"]:
        require_same_functions(design, data, derived["x"], saved.get("response_probe"))
    return ModelFrame(design, data, **derived)


def _whole_design(rest: Floats, data: pd.DataFrame, copied: Mapping[int, Any]) -> Floats:
    """Put back the columns of the design that the file holds only as columns of the table."""
    x = np.empty((len(rest), rest.shape[1] + len(copied)))
    x[:, np.setdiff1d(np.arange(x.shape[1]), list(copied))] = rest
    for place, name in copied.items():
        x[:, place] = data[name]
    return x
