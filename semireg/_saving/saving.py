"""What a saved fit holds: its call, its design, its estimator's state, and its data or outline."""

from dataclasses import fields
from typing import Any

import numpy as np

from semireg._formula import check_portable, design_state, units_of
from semireg._model.model import Model
from semireg._saving.archive import PathLike, write_archive
from semireg._saving.outline import outline_of, without_labels
from semireg._saving.values import UnsupportedValue, encode
from semireg._saving.witness import witness
from semireg._utils.exceptions import warn
from semireg._version import __version__

APART = ("design", "data")  # the fields of a frame that are saved in forms of their own


def save(model: Model, path: PathLike, data: bool = True) -> None:
    if not isinstance(data, bool | np.bool_):
        raise TypeError(f"`data` must be True or False, not {type(data).__name__}.")
    call, frame, design = model.call, model.frame, model.frame.design
    check_portable(design)
    arrays: list[np.ndarray] = []

    def stored(value: Any, what: str) -> Any:
        try:
            return encode(value, arrays)
        except UnsupportedValue as error:
            raise TypeError(
                f"Cannot save {what}: it holds a {error}. Convert it to text, numbers or dates "
                "and fit again, or use pickle."
            ) from None

    own = design.functions
    aliases = [name for name, value in own.items() if value is np]
    constants = {name: value for name, value in own.items() if _is_storable(value)}
    functions = [name for name in own if name not in constants and name not in aliases]
    state = call.estimator.state(model.fit, model.choice)
    content = {
        "release": __version__,
        "method": call.method.name,
        "functions": functions,
        "numpy_aliases": aliases,
        "constants": stored(constants, "the formula's constants"),
        "arguments": stored(call.keywords, "an argument"),
    }
    if data:
        options = call.options
        used = {*design.variables, *design.response_variables, options.weights, options.groups}
        names = [name for name in frame.data.columns if name in used]
        rest = {
            one.name: getattr(frame, one.name) for one in fields(frame) if one.name not in APART
        }
        content |= {
            "index": stored(frame.data.index, "the index of data"),
            "columns": [[name, stored(frame.data[name], f"column {name!r}")] for name in names],
            "units": stored(units_of(frame.data), "the units"),
            "frame": stored(rest, "the labels"),
            "witness": stored([witness(model.fit)], "the predictions"),
        }
    else:
        content["outline"] = stored(outline_of(model), "the fit")
        state["posteriors"] = without_labels(state["posteriors"])
    content["design"] = stored(design_state(design), "what the formula learned")
    content["state"] = stored(state, "the fit")
    write_archive(path, content, arrays)
    if functions:
        example = ", ".join(f"{name!r}: {name}" for name in functions)
        warn(
            f"The formula uses your own {', '.join(functions)}, which the file does not hold. "
            f"Load it with semireg.load(path, functions={{{example}}}).",
        )


def _is_storable(value: Any) -> bool:
    try:
        encode(value, [])
    except UnsupportedValue:
        return False
    return True
