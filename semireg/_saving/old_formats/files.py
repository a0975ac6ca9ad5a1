"""The frame and the fit of a file that holds only data and settings."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from semireg._core.estimator import Choice, Estimator
from semireg._core.fit import Fit
from semireg._core.sample import Sample
from semireg._formula import ModelFrame, Totals, standing_for
from semireg._model.call import Call
from semireg._saving.old_formats.copies import without_copies
from semireg._saving.old_formats.formulas import released_frame
from semireg._saving.old_formats.members import built_members


def old_frame(
    call: Call, data: pd.DataFrame, namespace: Mapping[str, Any], saved: Mapping[str, Any]
) -> ModelFrame:
    frame = released_frame(call.formula, data, replace(call.reading, namespace=namespace))
    if frame.design.columns != tuple(saved["design_columns"]):
        raise ValueError(
            f"The saved formula {call.formula!r} now gives other columns than when it was saved. "
            "Pass the same `functions` that the fit was made with."
        )
    return standing_for(frame, Totals(*saved["totals"])) if saved["totals"] else frame


def old_fit(estimator: Estimator, sample: Sample, saved: Mapping[str, Any]) -> tuple[Choice, Fit]:
    if saved.get("has_copies"):
        sample = without_copies(sample, weighed=not estimator.takes_terms)
    if not estimator.takes_terms:
        return estimator.restore(sample, saved)
    members = built_members(sample, saved["members"])
    choice = Choice(members, saved["tried"], converged=saved["converged"])
    return choice, estimator.fit(sample, members)
