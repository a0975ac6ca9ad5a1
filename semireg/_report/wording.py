"""How summaries and plots name the response, a column and some rows."""

from collections.abc import Mapping

import pandas as pd

from semireg._formula import units_of
from semireg._model.model import Model
from semireg._utils.types import Ints

MOST_NAMED_ROWS = 5
COORDINATES = (
    ("longitude", "latitude"),
    ("long", "lat"),
    ("lon", "lat"),
    ("lng", "lat"),
    ("easting", "northing"),
    ("east", "north"),
    ("x", "y"),
)


def with_unit(name: str, units: Mapping[str, str]) -> str:
    """A column's name, with its unit if there is one for exactly that name."""
    unit = units.get(name)
    return f"{name} ({unit})" if unit else name


def response_name(model: Model) -> str:
    """The name of what is fitted, which for classes or a binomial response is a probability."""
    design = model.frame.design
    if model.sample.family.classes:
        return f"P({design.response})"
    if not model.sample.family.is_binary:
        return with_unit(design.response, units_of(model.frame.data))
    if design.parsed.is_counts:
        return f"P({design.sides[0].expression.name})"
    return f"P({design.response} = {(design.response_levels or '01')[1]})"


def named_rows(model: Model, labels: Ints) -> str:
    """Name some labels by the caller's index, as in "row 3" or "rows 'a', 'b' and 'c'"."""
    names = [
        repr(name) if isinstance(name, str) else str(name).removesuffix(" 00:00:00")
        for name in model.label_index[labels[:MOST_NAMED_ROWS]].tolist()
    ]
    if len(labels) > MOST_NAMED_ROWS:
        names.append(f"{len(labels) - MOST_NAMED_ROWS:,} more")
    if len(names) == 1:
        return f"row {names[0]}"
    return f"rows {', '.join(names[:-1])} and {names[-1]}"


def coordinate_pair(table: pd.DataFrame) -> tuple[str, str] | None:
    """Find the two numeric columns whose names say that they are a map's, east and then north."""
    names = {str(name).lower(): str(name) for name in table.select_dtypes("number")}
    for east, north in COORDINATES:
        if east in names and north in names:
            return names[east], names[north]
    return None
