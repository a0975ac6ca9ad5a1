"""A study in a file: its call, its whole table with the labels so far, and its rounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from semireg._formula import units_of
from semireg._formula.safety import require_allowed
from semireg._model.call import Call, Method
from semireg._saving.archive import PathLike, reporting_damage, write_archive
from semireg._saving.loading import saved_namespace
from semireg._saving.saving import namespace_content, stored, warn_of_functions
from semireg._study.design import Round
from semireg._study.survey import Survey
from semireg._study.table import Population
from semireg._version import __version__

PLAIN_FIELDS = ("columns", "ids", "groups", "recorded", "notes", "assumes_random")


def save_survey(survey: Survey, path: PathLike) -> None:
    """Write a study. No fit is kept, since the seed repeats each."""
    _require_portable(survey)
    arrays: list[np.ndarray] = []
    call = survey.call
    data = survey.data
    columns = [[name, stored(column, f"column {name!r}", arrays)] for name, column in data.items()]
    state = {name: getattr(survey, name) for name in PLAIN_FIELDS}
    state |= {"counts": survey.population.counts, "units": units_of(data)}
    state["rounds"] = [drawn._asdict() for drawn in survey.rounds]
    content = {
        "release": __version__,
        "method": call.method.name,
        "formula": call.formula,
        **namespace_content(survey.namespace, arrays),
        "arguments": stored(call.keywords, "an argument", arrays),
        "index": stored(data.index, "the index of data", arrays),
        "columns": columns,
        "study": stored(state, "the study", arrays),
    }
    write_archive(path, content, arrays)
    warn_of_functions(content)


def read_survey(
    path: PathLike,
    saved: Mapping[str, Any],
    functions: Mapping[str, Any] | None,
    methods: Mapping[str, Method],
) -> Survey:
    namespace = saved_namespace(path, saved, functions)
    with reporting_damage(path):
        state = saved["study"]
        names, columns = zip(*saved["columns"], strict=True)
        data = pd.concat(columns, axis=1, keys=names).set_axis(saved["index"])
        if state["units"]:
            data.attrs["units"] = dict(state["units"])
        survey = Survey(
            Call.of(methods[saved["method"]], saved["formula"], saved["arguments"]),
            methods["llsr"],
            namespace,
            Population(data, state["counts"]),
            rounds=[Round(**drawn) for drawn in state["rounds"]],
            **{name: state[name] for name in PLAIN_FIELDS},
        )
    _require_portable(survey)
    return survey


def _require_portable(survey: Survey) -> None:
    """A formula from a file is not trusted, so it must pass the allow-list before it runs."""
    for operand in survey.operands:
        require_allowed(operand.expression, survey.namespace)
