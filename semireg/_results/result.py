"""The result of every estimator."""

from collections import ChainMap
from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from narwhals.dependencies import is_dask_dataframe

from semireg._checks import require_count
from semireg._exceptions import UnavailableError
from semireg._formula import ModelFrame, caller_namespace, read_frame, update_formula
from semireg._numerics.fit import Fit
from semireg._numerics.memory import require_memory
from semireg._numerics.runtime import progress_bar
from semireg._numerics.sample import Coding, Predictors, Sample
from semireg._numerics.scores import mean_square
from semireg._numerics.smoother import Heights
from semireg._results import saving, tidy
from semireg._results.disambiguation import disambiguate
from semireg._results.lazy import map_fit
from semireg._results.relevance import term_relevance
from semireg._search.folds import Recipe
from semireg._search.method import Method
from semireg._search.tuner import Choice, generalized_cv
from semireg._storage.archive import PathLike
from semireg._types import Floats

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

    from semireg._results.validation import CrossValidation


def sample_of(frame: ModelFrame, seed: int) -> Sample:
    design = frame.design
    sizes = [term.full.stop - term.full.start for term in design.terms]
    coding = Coding(
        design.full_coding,
        np.repeat(np.arange(len(sizes)), sizes),
        tuple(term.kind for term in design.terms),
        tuple(term.name for term in design.terms),
        design.columns,
    )
    predictors = Predictors(np.ascontiguousarray(frame.x), coding)
    seed, population = require_count("seed", seed, 0), frame.totals.complete if frame.totals else 0
    return Sample(predictors, frame.lower, frame.upper, frame.weights, seed, population)


def result_type(frame: ModelFrame) -> type["Result"]:
    from semireg._results.dask_result import DaskResult

    return DaskResult if frame.totals else Result


def estimate(method: Method, formula: str, data: Any, **arguments: Any) -> "Result":
    """What each public estimator does with its arguments."""
    return _fit_table(method, formula, data, arguments)


def _fit_table(
    method: Method, formula: str, data: Any, arguments: Mapping[str, Any], **reading: Any
) -> "Result":
    method.request(arguments)  # refuse a bad argument before reading a large table
    reading |= {name: arguments[name] for name in ("weights", "missing", "seed")}
    frame = read_frame(formula, data, **reading)
    result = result_type(frame)(method, frame, arguments)
    if frame.totals:
        result._table = data.copy()
    return result


class Result:
    """A fitted model. The estimators return it; it is not meant to be built directly.

    Quantities are computed when first used. They hold for the chosen settings as if those had
    been fixed in advance; `cross_validate` repeats the choice. One that the method does not have
    raises `UnavailableError`.

    Attributes
    ----------
    formula : str
    method : str
        The name of the estimator's function.
    nobs, n_unlabeled, n_dropped : int
        Rows with a label, rows without one, and rows that lack a predictor.
    """

    _table: Any = None  # the Dask table of a fit to one

    def __init__(
        self,
        method: Method,
        frame: ModelFrame,
        arguments: Mapping[str, Any],
        choice: Choice | None = None,
    ) -> None:
        self._frame, self._arguments = frame, dict(arguments)
        self._recipe = Recipe(method, method.request(arguments))
        self._sample = sample_of(frame, arguments.get("seed", 0))
        self._progress = arguments.get("progress")
        self.formula, self.method = frame.design.formula, method.name
        self.nobs = len(self._sample.labeled)
        self.n_unlabeled = self._sample.rows - self.nobs
        self.n_dropped = (
            frame.totals.rows if frame.totals else len(frame.kept)
        ) - self._sample.rows
        self._check_labels()
        self._choice = choice or method.choose(self._sample, self._recipe.request, self._progress)
        with progress_bar("Fitting", self._progress):
            self._fit = method.fit(self._sample, self._choice)

    def _check_labels(self) -> None:
        response = self._frame.design.response
        if not self._sample.is_exact and not self._recipe.method.takes_intervals:
            raise ValueError(
                f"{self.method} needs exact labels, and {response} holds intervals. Use llsr or "
                "interval_lwr."
            )
        if self.nobs < (needed := self._recipe.labels_needed):
            raise ValueError(
                f"Too few labels: {response!r} has {self.nobs} labeled, {self.n_unlabeled} "
                f"unlabeled and {self.n_dropped} dropped rows. This fit needs at least {needed} "
                "labels. Label more rows."
            )

    def __reduce__(self) -> tuple:
        return type(self), (self._recipe.method, self._frame, self._arguments, self._choice)

    def __repr__(self) -> str:
        formula = " ".join(self.formula.split())
        formula = formula if len(formula) <= 40 else formula[:37] + "..."
        return f"<{self.method}: {formula}; {self.nobs} labeled, {self.n_unlabeled} unlabeled>"

    def _linear(self, quantity: str) -> Fit:
        if not self._fit.linear:
            raise UnavailableError(
                f"This {self.method} fit has no {quantity}: it is not a linear smoother of exact "
                "labels. Use cross_validate() for its error."
            )
        return self._fit

    def _by_row(self, values: Any, fill: Any = np.nan) -> Any:
        """Values of the kept rows, spread over the input rows."""
        return spread_rows(values, self._frame.kept, fill)

    @property
    def _source(self) -> Any:
        return self._frame.data

    @cached_property
    def _label_index(self) -> pd.Index:
        return self._frame.data.index[np.flatnonzero(self._frame.kept)[self._sample.labeled]]

    def _by_label(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, self._label_index, name=name, copy=True)

    @cached_property
    def _heights(self) -> Heights:
        return self._fit.evaluate(self._sample.x, progress=self._progress)

    @cached_property
    def _residuals(self) -> Floats:
        sample = self._sample
        return sample.misses(slice(None), self._fit.predict(sample.x[sample.labeled]))

    @cached_property
    def _loo_residuals(self) -> Floats:
        if self._fit.linear:
            return self._fit.loo_residuals
        return self.cross_validate("loo", retune=False).resid.to_numpy()

    @cached_property
    def _coefficients(self) -> Floats:
        return self._planes(self._sample.x, self._progress)

    def _planes(self, x: Floats, progress: bool | None) -> Floats:
        heights = self._fit.evaluate(x, self._fit.leader.has_slopes, progress)
        parts = [part for part in (heights.values, heights.slopes) if part is not None]
        return np.column_stack(parts)

    @property
    def settings(self) -> dict[str, Any]:
        """Arguments that repeat this fit without a search: ``llsr(formula, df, **fit.settings)``.

        For an average they are the heaviest member's, and ``"average"`` lists the others.
        """
        (_, settings), *others = deepcopy(self._choice.members)
        if others:
            shared = ("solver", "landmarks")
            settings["average"] = [
                {"weight": weight} | {k: v for k, v in member.items() if k not in shared}
                for weight, member in others
            ]
        extras = ("weights", "seed")
        return settings | {k: self._arguments[k] for k in extras if self._arguments.get(k)}

    @property
    def search(self) -> pd.DataFrame:
        """Every candidate tried, in order, with its mean squared errors.

        ``score`` is what was minimised: the criterion, raised where a learned metric flatters
        it or a graph carries a handicap. ``weight`` is the candidate's share in the fit. A
        candidate has either ``neighbors`` or ``h``, and NaN for the other.
        """
        if self._choice.tried:
            tried = pd.DataFrame(list(self._choice.tried))
            return tried[sorted(tried, key=lambda name: name not in ("neighbors", "h"))]
        row = self._recipe.request.tuned(self.settings)
        row["scaling"] = self._fit.leader.space.metric.name
        if self._fit.linear:
            row["loocv"] = row["score"] = self.loocv
        return pd.DataFrame([row | {"weight": 1.0}])

    @property
    def fittedvalues(self) -> pd.Series:
        """The fit at each input row, unlabeled ones too; NaN where a predictor is missing."""
        return pd.Series(self._by_row(self._heights.values), self._frame.data.index, name="fitted")

    @property
    def labeled(self) -> pd.Series:
        """Whether each input row was used as a label."""
        flags = self._by_row(self._sample.is_labeled, False)
        return pd.Series(flags, self._frame.data.index, name="labeled")

    @property
    def unreached(self) -> pd.Series:
        """Whether no label reaches each input row, so that it took the nearest label's value."""
        flags = self._by_row(self._heights.unreached, False)
        return pd.Series(flags, self._frame.data.index, name="unreached")

    @property
    def resid(self) -> pd.Series:
        """Label minus fit. For an interval, the signed distance from the fit to it."""
        return self._by_label(self._residuals, "resid")

    @property
    def loo_resid(self) -> pd.Series:
        """Each label minus its fit from the other labels, at the chosen settings.

        Exact except for `llsr` with gamma above 0, which uses resid / (1 - leverage). A method
        that is not a linear smoother is refitted for each label.
        """
        return self._by_label(self._loo_residuals, "loo_resid")

    @property
    def hat_diag(self) -> pd.Series:
        """Leverages: the weight of each label in its own fitted value."""
        return self._by_label(self._linear("leverages").leverage, "hat_diag")

    @property
    def params(self) -> pd.DataFrame:
        """Each row's local plane: ``Intercept`` is its height at the row, then come its slopes.

        Slopes are per unit of each design column, and shrunk by any ridge. A method without
        local planes has only the intercept.
        """
        names = ["Intercept", *self._frame.design.columns][: self._coefficients.shape[1]]
        return pd.DataFrame(self._by_row(self._coefficients), self._frame.data.index, names)

    @property
    def relevance(self) -> pd.Series:
        """Each term's share of the distance between rows. The shares sum to 1."""
        terms = self._sample.predictors.coding.terms
        return pd.Series(term_relevance(self._fit), list(terms), name="relevance")

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: tr L, with L the smoother on the labeled rows."""
        return float(self._linear("effective degrees of freedom").leverage.sum())

    @property
    def df_resid(self) -> float:
        """Residual degrees of freedom: n - 2 tr L + tr L'L."""
        return self._linear("residual degrees of freedom").residual_df

    @property
    def scale(self) -> float:
        """The residual variance; NaN for a fit that interpolates its labels."""
        total = self.nobs * mean_square(self._residuals, self._sample.weights)
        return total / self.df_resid if self.df_resid > 1e-8 else np.nan

    @property
    def rsquared(self) -> float:
        """The share of the labels' variance that the fit explains; NaN if they are constant."""
        return self._explained(mean_square(self._residuals, self._sample.weights))

    def _explained(self, error: float) -> float:
        y, weights = self._sample.y, self._sample.weights
        variance = mean_square(y - np.average(y, weights=weights), weights)
        return 1 - error / variance if self._sample.response.any() else np.nan

    @property
    def loocv(self) -> float:
        """The mean square of `loo_resid`."""
        return mean_square(self._loo_residuals, self._sample.weights)

    @property
    def gcv(self) -> float:
        """Generalized cross-validation: the mean squared residual over (1 - edf / n)^2."""
        misfit = mean_square(self._residuals, self._sample.weights)
        return generalized_cv(misfit, self.edf / self.nobs)

    def smoother_matrix(self) -> pd.DataFrame:
        """S, all input rows by labeled rows, such that ``fittedvalues`` is ``S @ y``."""
        fit, rows = self._linear("smoother matrix"), len(self._frame.kept)
        require_memory(
            self.nobs * (2 * rows + self.nobs),
            f"The smoother matrix of {rows:,} rows by {self.nobs:,} labels",
            "Use hat_diag, edf and get_prediction(), which do not form it.",
        )
        matrix = self._by_row(fit.apply(self._sample.x, np.eye(self.nobs)))
        return pd.DataFrame(matrix, self._frame.data.index, self._label_index, copy=False)

    def predict(self, newdata: Any = None) -> pd.Series:
        """The fit at each row of ``newdata``, in order; NaN where a predictor is missing.

        No row's prediction depends on the others. More than one training range beyond that
        range, a column is held at that limit, so the fit levels off. A Dask DataFrame gives a lazy
        Dask Series.

        Examples
        --------
        >>> import pandas as pd
        >>> from semireg import llsr
        >>> df = pd.DataFrame({"x": range(8), "y": [1, 3, None, 7, None, 11, 13, None]})
        >>> llsr("y ~ x", df).predict(pd.DataFrame({"x": [2.5]})).round(6).tolist()
        [6.0]
        """
        if newdata is None:
            return self.fittedvalues
        if is_dask_dataframe(newdata):
            return map_fit(self, Result._predict, newdata, self._frame.design.variables)
        return self._predict(newdata, self._progress)

    def _predict(self, newdata: Any, progress: bool | None = False) -> pd.Series:
        x, kept, index = self._frame.design.transform(newdata)
        values = self._fit.evaluate(x, progress=progress).values
        return pd.Series(spread_rows(values, kept), index, name="fitted")

    def disambiguate(self, newdata: Any) -> pd.DataFrame:
        """For one query row of `interval_lwr`: what became of each label, in the response's units.

        ``lower`` and ``upper`` are its widened bounds, and ``response`` is the value between them
        that is nearest to the query's plane.

        Examples
        --------
        >>> from semireg import datasets, interval_lwr
        >>> df = datasets.load_mcycle()
        >>> list(interval_lwr("accel ~ times", df, lam=3).disambiguate(df.iloc[[60]]))
        ['lower', 'upper', 'response']
        """
        return disambiguate(self, newdata)

    def cross_validate(
        self, folds: int | str = 10, retune: bool = True, *, n_jobs: int | None = None
    ) -> "CrossValidation":
        """The error of real refits, each with one fold's labels hidden and its rows kept.

        Parameters
        ----------
        folds : int or "loo"
            With fewer labels than folds, each label is a fold.
        retune : bool
            Whether each refit repeats the search and learns its own metric. Without that, the
            error is optimistic for a fit whose settings were chosen on these labels.
        n_jobs : int, optional
            Processes to use, as in joblib.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> fit = llr("accel ~ times", datasets.load_mcycle(), h=0.15)
        >>> round(fit.cross_validate("loo").mse / fit.loocv, 8)
        1.0
        """
        from semireg._results.validation import cross_validate

        return cross_validate(self, folds, retune, n_jobs)

    def glance(self) -> pd.DataFrame:
        """One row of statistics, named as the attributes are; ``sigma`` is the root of `scale`.

        Those that need a linear smoother are NaN for other fits.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> fit = llr("accel ~ times", datasets.load_mcycle(), h=0.15)
        >>> fit.glance()[["method", "nobs", "edf"]].round()
          method  nobs   edf
        0    llr   133  13.0
        """
        return tidy.glance(self)

    def augment(self, newdata: Any = None) -> pd.DataFrame:
        """A copy of the data, or of ``newdata``, with the fit's columns added.

        Both get ``.fitted``, and ``.resid`` if they have the response. The fit's own data also
        gets ``.labeled``, and for a linear smoother ``.loo_resid`` and ``.hat``.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> list(llr("accel ~ times", datasets.load_mcycle(), h=0.15).augment())
        ['times', 'accel', '.fitted', '.labeled', '.resid', '.loo_resid', '.hat']
        """
        return tidy.augment(self, newdata)

    def update(self, formula: str | None = None, data: Any = None, **changes: Any) -> "Result":
        """Repeat the call with some changes, as R's ``update`` does. Any search is repeated too.

        Parameters
        ----------
        formula : str, optional
            A dot stands for the same side of the old formula, as in ``"~ . + x3"``.
        data : DataFrame, optional
            By default the table as it was when this fit was made.
        **changes
            Other arguments of the estimator.

        Examples
        --------
        >>> from semireg import datasets, llr
        >>> fit = llr("ozone ~ temp", datasets.load_airquality(), h=0.5)
        >>> fit.update("~ . + wind", h=1).formula
        'ozone ~ temp + wind'
        """
        if unknown := [name for name in changes if name not in self._arguments]:
            raise TypeError(
                f"{self.method} has no argument `{unknown[0]}`. It takes "
                f"{', '.join(self._arguments)}."
            )
        design = self._frame.design
        return _fit_table(
            self._recipe.method,
            self.formula if formula is None else update_formula(design, formula),
            self._source if data is None else data,
            self._arguments | changes,
            namespace=ChainMap(design.functions, dict(caller_namespace())),
            narrowed=formula is None,
        )

    def save(self, path: PathLike) -> None:
        """Write the fit to one file that holds no pickle, for `semireg.load`, which has an example.

        The file holds the index and the columns in use, labels included. It replaces any old
        file in one step. A warning names your own functions, which must be passed to `load`.
        """
        saving.save(self, path)

    def summary(self) -> "Summary":
        """A statsmodels summary: print it, or use ``as_html()`` and ``as_latex()``."""
        from semireg._results.summary import summarize

        with progress_bar("Summarising", self._progress):
            return summarize(self)


def spread_rows(values: Any, kept: Any, fill: Any = np.nan) -> Any:
    """A new array with ``values`` in the kept rows and ``fill`` in the others."""
    spread = np.full((len(kept), *values.shape[1:]), fill, dtype=values.dtype)
    spread[kept] = values
    return spread
