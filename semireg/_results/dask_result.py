"""The result of a fit to a Dask table."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from semireg._exceptions import UnavailableError
from semireg._results.lazy import Work, map_fit
from semireg._results.result import Result
from semireg._results.rows import spread_rows


class DaskResult(Result):
    """A fit to the labels and a sample of the other rows. What covers every row stays lazy.

    A copy, a pickle or a saved file keeps the fit, but not the Dask table.
    """

    @property
    def _source(self) -> Any:
        if self._table is None:
            raise UnavailableError(
                "This fit was saved or copied without its Dask table. Pass the table: "
                "predict(data) gives the fitted values, and update(data=data) refits."
            )
        return self._table

    def _lazily(self, work: Work, more: Sequence[str] = ()) -> Any:
        return map_fit(self, work, self._source, [*self._frame.design.variables, *more])

    def _refuse(self, what: str, remedy: str) -> NoReturn:
        raise UnavailableError(
            f"{what} needs every row in memory, and this fit holds only the labels and a sample "
            f"of a Dask table. {remedy}"
        )

    @property
    def fittedvalues(self) -> Any:
        return self.predict(self._source)

    @property
    def labeled(self) -> Any:
        return self._lazily(_labeled, self._frame.design.response_variables)

    @property
    def unreached(self) -> Any:
        return self._lazily(_unreached)

    @property
    def params(self) -> Any:
        return self._lazily(_params)

    def _fitted_total(self) -> float:
        return float(self.fittedvalues.sum().compute())

    def smoother_matrix(self) -> NoReturn:
        self._refuse("smoother_matrix()", "Use hat_diag and edf, or fit to a pandas table.")

    def augment(self, newdata: Any = None) -> pd.DataFrame:
        if newdata is None:
            self._refuse("augment()", "Use data.assign(fitted=fit.fittedvalues), which is lazy.")
        return super().augment(newdata)


def _labeled(result: Result, part: pd.DataFrame) -> pd.Series:
    design = result._frame.design
    kept = design.transform(part)[1]
    known = np.isfinite(design.bounds(part[kept])).any(axis=0)
    return pd.Series(spread_rows(known, kept, False), part.index, name="labeled")


def _unreached(result: Result, part: pd.DataFrame) -> pd.Series:
    x, kept, index = result._frame.design.transform(part)
    flags = result._fit.evaluate(x).unreached
    return pd.Series(spread_rows(flags, kept, False), index, name="unreached")


def _params(result: Result, part: pd.DataFrame) -> pd.DataFrame:
    x, kept, index = result._frame.design.transform(part)
    planes = result._planes(x, False)
    names = ["Intercept", *result._frame.design.columns][: planes.shape[1]]
    return pd.DataFrame(spread_rows(planes, kept), index, names)
