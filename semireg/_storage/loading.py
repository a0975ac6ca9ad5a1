"""Rebuild the record of a fit from its file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from semireg._exceptions import warn
from semireg._formula import Totals, model_frame, standing_for
from semireg._model.call import Call, Method
from semireg._model.frames import sample_of
from semireg._model.model import Model
from semireg._storage.archive import PathLike, read_archive, reporting_damage
from semireg._storage.legacy.copies import without_copies
from semireg._storage.legacy.members import built_members
from semireg._storage.witness import TOLERANCE, Witness


def read_model(
    path: PathLike, functions: Mapping[str, Any] | None, methods: Mapping[str, Method]
) -> Model:
    if functions is not None and not isinstance(functions, Mapping):
        raise TypeError(
            "`functions` must map each name in the formula to its function, as in "
            f"functions={{'f': f}}; got {type(functions).__name__}."
        )
    given, saved = functions or {}, read_archive(path)
    with reporting_damage(path):
        name, formula, arguments = str(saved["method"]), saved["formula"], dict(saved["arguments"])
        data = pd.DataFrame(dict(saved["columns"])).set_axis(saved["index"])
        data.attrs["units"] = dict(saved["units"])
        totals = saved["totals"] and Totals(*saved["totals"])
        needed, columns = list(saved["functions"]), tuple(saved["design_columns"])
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
    frame = model_frame(formula, data, namespace=namespace, trusted=False, **call.reading)
    if frame.design.columns != columns:
        raise ValueError(
            f"The saved formula {formula!r} now gives other columns than when it was saved. Pass "
            "the same `functions` that the fit was made with."
        )
    if totals:
        frame = standing_for(frame, totals)
    with reporting_damage(path):
        sample = sample_of(frame, call.options, call.estimator.family)
        if saved.get("has_copies"):
            sample = without_copies(sample, weighed=not call.estimator.takes_terms)
        if saved["version"] < 3 and call.estimator.takes_terms:
            saved["members"] = built_members(sample, saved["members"])
        choice, fit = call.estimator.restore(sample, saved)
        drift, release = Witness(*saved["witness"]).drift(fit), saved["release"]
    if not drift <= TOLERANCE:
        functions_too = "Pass the same `functions` that the fit was made with. " * bool(needed)
        warn(
            f"The fit loaded from {str(path)!r} differs from the saved one: predictions moved by "
            f"as much as {drift:.2g} SD of the response. {functions_too}Load it with semireg "
            f"{release}, which saved it, or call update() to fit it afresh.",
        )
    return Model(call, frame, choice, fit)
