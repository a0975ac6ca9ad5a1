"""The table of tables."""

from collections.abc import Callable

import pandas as pd

from semireg.datasets import _real, _simulated

_RESPONSES: dict[Callable[[], pd.DataFrame], str | None] = {
    _real.load_airquality: "ozone",
    _real.load_alligators: "weight",
    _real.load_auto_mpg: "mpg",
    _real.load_breast_cancer: "malignant",
    _real.load_chickweight: "weight",
    _real.load_grouseticks: "ticks",
    _real.load_mcycle: "accel",
    _real.load_meuse: "zinc",
    _real.load_meuse_grid: None,
    _real.load_oats: "yield",
    _real.load_schools: "score",
    _real.load_tecator: "fat",
    _real.load_video_frames: "frame",
    _simulated.make_gong: "y",
    _simulated.make_spiral: "y",
    _simulated.make_swiss_roll: "y",
}


def list_datasets() -> pd.DataFrame:
    """List the real and simulated tables.

    Returns
    -------
    DataFrame
        Indexed by the name of the function that gives each table, with its numbers of ``rows`` and
        ``columns``, its usual ``response``, how many rows are ``labeled``, and a ``description``.
        Simulated tables are shown at their default sizes.

    Examples
    --------
    >>> list_datasets().loc[["load_airquality", "make_gong"], "labeled"].tolist()
    [116, 80]
    """
    records = []
    for source, response in _RESPONSES.items():
        df = source()
        labeled = df[response].count() if response else 0
        description = (source.__doc__ or "").partition("\n")[0]
        records.append((source.__name__, *df.shape, response, labeled, description))
    columns = ["function", "rows", "columns", "response", "labeled", "description"]
    return pd.DataFrame(records, columns=columns).set_index("function")
