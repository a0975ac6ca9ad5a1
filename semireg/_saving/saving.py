"""What a saved fit holds: its call, its design, its estimator's state, and its data or outline."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from semireg._formula import ModelFrame, check_portable, design_state, units_of
from semireg._model.model import Model
from semireg._saving.archive import PathLike, write_archive
from semireg._saving.outline import outline_of, without_labels
from semireg._saving.probes import check_predictions, response_probe
from semireg._saving.values import UnsupportedValue, encode
from semireg._study.declared import PROBABILITY
from semireg._utils.exceptions import warn
from semireg._version import __version__


def save(model: Model, path: PathLike, data: bool = True) -> None:
    """Write a fit to a file, with its table or without."""
    if not isinstance(data, bool | np.bool_):
        raise TypeError(f"`data` must be True or False, not {type(data).__name__}.")
    call = model.call
    design = model.frame.design
    check_portable(design)
    arrays: list[np.ndarray] = []
    content = {"release": __version__, "method": call.method.name}
    content |= namespace_content(design.functions, arrays)
    content["arguments"] = stored(call.keywords, "an argument", arrays)
    state = call.estimator.state(model.fit, model.choice)
    if data:
        content |= _data_content(model, arrays)
    else:
        content["outline"] = stored(outline_of(model), "the fit", arrays)
        state["posteriors"] = without_labels(state["posteriors"])
    content["design"] = stored(design_state(design), "what the formula learned", arrays)
    content["state"] = stored(state, "the fit", arrays)
    write_archive(path, content, arrays)
    warn_of_functions(content)


def stored(value: Any, what: str, arrays: list[np.ndarray]) -> Any:
    """Encode a value, or refuse with a message that says ``what`` cannot be saved."""
    try:
        return encode(value, arrays)
    except UnsupportedValue as error:
        raise TypeError(
            f"Cannot save {what}: it holds a {error}. Convert it to text, numbers or dates and fit "
            "again, or use pickle."
        ) from None


def namespace_content(namespace: Mapping[str, Any], arrays: list[np.ndarray]) -> dict[str, Any]:
    """Sort the caller's names that a formula uses. Constants are saved, and functions named."""
    aliases = [name for name, value in namespace.items() if value is np]
    constants = {name: value for name, value in namespace.items() if _is_storable(value)}
    return {
        "functions": [name for name in namespace if name not in constants and name not in aliases],
        "numpy_aliases": aliases,
        "constants": encode(constants, arrays),
    }


def warn_of_functions(content: Mapping[str, Any]) -> None:
    functions = content["functions"]
    if functions:
        example = ", ".join(f"{name!r}: {name}" for name in functions)
        warn(
            f"The formula uses your own {', '.join(functions)}, which the file does not hold. "
            f"Load it with semireg.load(path, functions={{{example}}}).",
        )


def _data_content(model: Model, arrays: list[np.ndarray]) -> dict[str, Any]:
    """Encode the columns that the fit uses, the arrays made from them, and a few predictions."""
    frame = model.frame
    options = model.call.options
    design = frame.design
    used = {*design.variables, *design.response_variables, options.weights, options.groups}
    used.add(PROBABILITY)  # by which estimates know how the labels were drawn
    names = [name for name in frame.data.columns if name in used]
    derived = {field.name: getattr(frame, field.name) for field in fields(ModelFrame)}
    del derived["design"], derived["data"]
    copied = _copied_columns(frame, names)
    derived["x"] = np.delete(frame.x, list(copied), axis=1)
    return {
        "index": stored(frame.data.index, "the index of data", arrays),
        "columns": [[name, stored(frame.data[name], f"column {name!r}", arrays)] for name in names],
        "units": stored(units_of(frame.data), "the units", arrays),
        "frame": stored(derived, "the labels", arrays),
        "copied": encode(copied, arrays),
        "response_probe": encode(response_probe(design) if design.functions else None, arrays),
        "check_predictions": encode(check_predictions(model.fit), arrays),
    }


def _copied_columns(frame: ModelFrame, names: list[Any]) -> dict[int, Any]:
    """Find the columns of the design that are just a column of the table, and name that column."""
    dtypes = frame.data.dtypes[names].items()
    numbers = {
        name for name, dtype in dtypes if isinstance(dtype, np.dtype) and dtype.kind in "fiu"
    }
    return {
        place: name
        for place, name in enumerate(frame.design.columns)
        if name in numbers and np.array_equal(frame.data[name], frame.x[:, place])
    }


def _is_storable(value: Any) -> bool:
    try:
        encode(value, [])
    except UnsupportedValue:
        return False
    return True
