"""Turn a labeled table into one with scarce labels."""

import numpy as np
import pandas as pd

from semireg._utils.checks import require_count


def hide_labels(df: pd.DataFrame, response: str, n_labeled: int, seed: int = 0) -> pd.DataFrame:
    """Copy a table, keeping only a random ``n_labeled`` of its responses.

    Parameters
    ----------
    df : DataFrame
        The table, which is left as it is.
    response : str
        The name of a column.
    n_labeled : int
        How many responses to keep, drawn from those that are present.
    seed : int, default 0
        Decides the draw. With the same seed, a larger ``n_labeled`` keeps the same rows and more.

    Returns
    -------
    DataFrame
        The same rows and index. The response is NaN where it was hidden. If it is numeric or
        boolean, it becomes a float column.

    Examples
    --------
    >>> from semireg.datasets import load_auto_mpg
    >>> df = hide_labels(load_auto_mpg(), "mpg", 60)
    >>> len(df), int(df["mpg"].count())
    (392, 60)
    """
    if not isinstance(df, pd.DataFrame):
        raise TypeError(f"df must be a pandas DataFrame, not {type(df).__name__}.")
    matches = list(df.columns).count(response)
    if matches != 1:
        raise ValueError(
            f"response must name one column, but {matches} are named {response!r}. "
            f"The columns are {list(df.columns)}."
        )
    column = df[response].convert_dtypes()
    is_number = pd.api.types.is_numeric_dtype(column)
    n_labeled = require_count("n_labeled", n_labeled, 0)
    values = (
        pd.Series(column.to_numpy(float, na_value=np.nan), df.index) if is_number else df[response]
    )
    present = np.flatnonzero(values.notna())
    if n_labeled > len(present):
        raise ValueError(
            f"n_labeled is {n_labeled}, but only {len(present)} rows have a value of {response!r}."
        )
    kept = np.random.default_rng(seed).permutation(present)[:n_labeled]
    hidden = df.copy()
    hidden[response] = values.where(np.isin(np.arange(len(df)), kept)).array
    return hidden
