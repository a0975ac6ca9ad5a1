"""What a saved fit holds: its data, its call, and the state that its estimator asks for."""

from typing import Any

import numpy as np

from semireg._exceptions import warn
from semireg._formula import check_portable, units_of
from semireg._model.model import Model
from semireg._storage.archive import PathLike, write_archive
from semireg._storage.values import UnsupportedValue, encode
from semireg._storage.witness import Witness
from semireg._version import __version__


def save(model: Model, path: PathLike) -> None:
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
    used = {
        *design.variables,
        *design.response_variables,
        call.options.weights,
        call.options.groups,
    }
    names = [name for name in frame.data.columns if name in used]
    state = call.estimator.state(model.fit, model.choice)
    content = {
        "release": __version__,
        "method": call.method.name,
        "formula": call.formula,
        "design_columns": list(design.columns),
        "functions": functions,
        "numpy_aliases": aliases,
        "constants": stored(constants, "the formula's constants"),
        "arguments": stored(call.keywords, "an argument"),
        **{key: stored(value, "the settings") for key, value in state.items()},
        "index": stored(frame.data.index, "the index of data"),
        "columns": [[name, stored(frame.data[name], f"column {name!r}")] for name in names],
        "units": stored(units_of(frame.data), "the units"),
        "totals": stored(frame.totals, "the row counts"),
        "witness": stored(Witness.of(model.fit), "the predictions"),
    }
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
