"""What a saved fit holds: its data, its call and its chosen settings, from which it is rebuilt."""

from typing import TYPE_CHECKING, Any

import numpy as np

from semireg._exceptions import warn
from semireg._formula import check_portable, units_of
from semireg._search.request import Settings
from semireg._storage.archive import PathLike, write_archive
from semireg._storage.values import UnsupportedValue, encode
from semireg._storage.witness import Witness
from semireg._version import __version__

if TYPE_CHECKING:
    from semireg._results.result import Result


def save(result: "Result", path: PathLike) -> None:
    frame, design, choice = result._frame, result._frame.design, result._choice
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
    used = {*design.variables, *design.response_variables, result._arguments["weights"]}
    names = [name for name in frame.data.columns if name in used]
    content = {
        "release": __version__,
        "method": result.method,
        "formula": result.formula,
        "design_columns": list(design.columns),
        "functions": functions,
        "numpy_aliases": aliases,
        "constants": stored(constants, "the formula's constants"),
        "arguments": stored(result._arguments, "an argument"),
        "members": stored(_members(result), "the settings"),
        "tried": stored(choice.tried, "the search"),
        "edges": stored(choice.edges, "the search"),
        "index": stored(frame.data.index, "the index of data"),
        "columns": [[name, stored(frame.data[name], f"column {name!r}")] for name in names],
        "units": stored(units_of(frame.data), "the units"),
        "totals": stored(frame.totals, "the row counts"),
        "witness": stored(Witness.of(result._fit), "the predictions"),
    }
    write_archive(path, content, arrays)
    if functions:
        example = ", ".join(f"{name!r}: {name}" for name in functions)
        warn(
            f"The formula uses your own {', '.join(functions)}, which the file does not hold. "
            f"Load it with semireg.load(path, functions={{{example}}}).",
        )


def _members(result: "Result") -> list[tuple[float, Settings]]:
    """The chosen settings, with a count for ``landmarks="auto"``, whose meaning may change."""
    count = max(smoother.landmarks or 0 for _, smoother in result._fit.members)
    return [
        (weight, one | {"landmarks": count} if count and "landmarks" in one else one)
        for weight, one in result._choice.members
    ]


def _is_storable(value: Any) -> bool:
    try:
        encode(value, [])
    except UnsupportedValue:
        return False
    return True
