"""From a call of an estimator to its result."""

from collections.abc import Mapping
from typing import Any

from semireg._formula import ModelFrame, read_frame
from semireg._results.dask_result import DaskResult
from semireg._results.result import Result
from semireg._search.method import Method


def result_type(frame: ModelFrame) -> type[Result]:
    return DaskResult if frame.totals else Result


def estimate(method: Method, formula: str, data: Any, **arguments: Any) -> Result:
    """What each public estimator does with its arguments."""
    return fit_table(method, formula, data, arguments)


def fit_table(
    method: Method, formula: str, data: Any, arguments: Mapping[str, Any], **reading: Any
) -> Result:
    method.request(arguments)  # refuse a bad argument before reading a large table
    reading |= {name: arguments[name] for name in ("weights", "missing", "seed")}
    frame = read_frame(formula, data, **reading)
    result = result_type(frame)(method, frame, arguments)
    if frame.totals:
        result._table = data.copy()
    return result
