"""`llsr` for scikit-learn. Needs the extra: ``pip install "semireg[sklearn]"``."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from semireg._geometry.metric import Scaling
from semireg._methods.llsr import llsr
from semireg._papers.search.request import Setting
from semireg._result.result import Result, model_of
from semireg._utils.exceptions import warn
from semireg._utils.types import Bools, Floats

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.metrics import accuracy_score, get_scorer, r2_score
    from sklearn.utils import _safe_indexing
    from sklearn.utils.metadata_routing import get_routing_for_object
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        assert_all_finite,
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )
except ImportError as error:
    raise ImportError(
        'semireg.sklearn needs scikit-learn 1.6 or later: pip install "semireg[sklearn]".'
    ) from error

__all__ = ["LLSRClassifier", "LLSRRegressor", "labeled_scorer"]


class LLSRRegressor(RegressorMixin, BaseEstimator):
    """Local linear semi-supervised regression. NaN in ``y`` marks an unlabeled row.

    It fits one smooth of all the columns, which are named as in a DataFrame ``X``, or ``x0``,
    ``x1``, and so on. `score` uses the labeled rows, so ``GridSearchCV`` works as it is; for
    another measure, give it ``scoring=labeled_scorer(...)``.

    Parameters
    ----------
    form, family
        As in `semireg.llsr`. Without `form`, a smoothing argument such as `h` or `gamma` chooses
        the local form. To search over one in the penalized form, pass ``form="penalized"``.
    h, neighbors, gamma, ridge, tangent, kernel, scaling, average, penalties
        As in `semireg.llsr`.
    solver, landmarks, criterion, search, seed
        As in `semireg.llsr`.

    Attributes
    ----------
    result_ : Result
        The fit, with its summary and the rest.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    Examples
    --------
    >>> from semireg import datasets
    >>> air = datasets.load_airquality()
    >>> model = LLSRRegressor(h=0.5, gamma=0.1).fit(air[["temp", "wind"]], air["ozone"])
    >>> model.result_.nobs, model.result_.n_unlabeled
    (116, 37)
    """

    result_: Result

    def __init__(
        self,
        *,
        form: str | None = None,
        family: Any = "gaussian",
        h: Setting = None,
        neighbors: Setting = None,
        gamma: Setting = None,
        ridge: Setting = None,
        tangent: Setting = None,
        kernel: str | None = None,
        scaling: Scaling | None = None,
        average: bool | Sequence[Mapping[str, Any]] | None = None,
        penalties: Mapping[str, float] | None = None,
        solver: str = "auto",
        landmarks: int | str | None = "auto",
        criterion: str | None = None,
        search: str = "auto",
        seed: int = 0,
    ) -> None:
        self.h, self.neighbors, self.gamma, self.ridge = h, neighbors, gamma, ridge
        self.tangent, self.kernel, self.scaling, self.average = tangent, kernel, scaling, average
        self.solver, self.landmarks, self.criterion = solver, landmarks, criterion
        self.search, self.seed = search, seed
        self.form, self.family, self.penalties = form, family, penalties

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Fit to all rows of ``X``, of which at least three need a label.

        ``weights`` are the labels' precisions, of which only the ratios matter. They do not count
        repeated rows, as scikit-learn's ``sample_weight`` does, and so have another name.
        """
        if hasattr(self, "result_"):
            del self.result_  # a refit that fails must not leave the old fit behind
        if y is None:
            raise ValueError("LLSRRegressor requires y to be passed, but the target y is None.")
        table = _table(self, X, ensure_min_samples=2)
        self.result_ = _fit(table, _target(y), weights, **self.get_params())
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    def predict(self, X: Any) -> Floats:
        """The fit at each row of ``X``."""
        check_is_fitted(self)
        return self.result_.predict(_table(self, X, reset=False)).to_numpy(copy=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R-squared on the rows that have a label."""
        check_consistent_length(X, y, sample_weight)
        y, known = _labels(self, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(r2_score(y, self.predict(X)[known], sample_weight=weights))


class LLSRClassifier(ClassifierMixin, BaseEstimator):
    """`semireg.llsr` for classes. NaN or None in ``y`` marks an unlabeled row.

    Two classes get the binomial family, and more get the multinomial. scikit-learn's stratified
    folds refuse NaN: give a search ``cv=KFold(...)``, or mark the unlabeled rows with -1.

    Parameters
    ----------
    unlabeled : optional
        A further value that marks unlabeled rows, such as scikit-learn's usual -1. Without it, -1
        is a class like any other.
    h, neighbors, gamma, ridge, scaling, average, landmarks, seed
        As in the penalized form of `semireg.llsr`.

    Attributes
    ----------
    classes_ : ndarray
    result_ : Result
        The fit that predicts. Its response is each class's position in `classes_`.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    Examples
    --------
    >>> from semireg import datasets
    >>> air = datasets.load_airquality()
    >>> smog = (air["ozone"] > 50).map({True: "high", False: "low"}).where(air["ozone"].notna())
    >>> model = LLSRClassifier().fit(air[["temp", "wind"]], smog)
    >>> model.classes_.tolist(), model.predict_proba(air[["temp", "wind"]]).shape
    (['high', 'low'], (153, 2))
    """

    result_: Result

    def __init__(
        self,
        *,
        unlabeled: Any = None,
        h: Setting = None,
        neighbors: Setting = None,
        gamma: Setting = None,
        ridge: Setting = None,
        scaling: Scaling | None = None,
        average: bool | None = None,
        landmarks: int | str | None = "auto",
        seed: int = 0,
    ) -> None:
        self.unlabeled, self.h, self.neighbors, self.gamma = unlabeled, h, neighbors, gamma
        self.ridge, self.scaling, self.average = ridge, scaling, average
        self.landmarks, self.seed = landmarks, seed

    def fit(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Fit to all rows of ``X``. ``weights`` multiply the labels' log likelihoods."""
        if hasattr(self, "result_"):
            del self.result_  # a refit that fails must not leave the old fit behind
        if y is None:
            raise ValueError("LLSRClassifier requires y to be passed, but the target y is None.")
        table = _table(self, X, ensure_min_samples=2)
        y, known = _classes(y, self.unlabeled)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        if len(classes := np.unique(y)) < 2:
            raise ValueError(
                f"LLSRClassifier needs labels of two classes or more, and `y` has {len(classes)} "
                "class. Label more rows."
            )
        if classes.dtype.kind in "if" and classes[0] == -1 and len(classes) > 2:
            warn("-1 in `y` is taken as a class. If it marks unlabeled rows, pass unlabeled=-1.")
        settings = self.get_params() | {"form": "penalized"}
        settings["family"] = "binomial" if len(classes) == 2 else "multinomial"
        del settings["unlabeled"]
        codes = np.full(len(known), np.nan)
        codes[known] = np.searchsorted(classes, y)
        self.result_, self.classes_ = _fit(table, codes, weights, **settings), classes
        self._against_rest = [self.result_] * (len(classes) == 2)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "result_")

    @property
    def results_(self) -> list[Result]:
        """A binomial fit of each class against the rest; with two classes, only ``result_``.

        With more, they are fitted when first asked for, and play no part in the predictions.
        """
        fit = self.result_
        if not self._against_rest:
            data, name = (frame := model_of(fit).frame).data, frame.design.response
            events = ((data[name] == k).where(fit.labeled) for k in range(len(self.classes_)))
            tables = (data.assign(**{name: one.astype(float)}) for one in events)
            self._against_rest = [fit.update(data=one, family="binomial") for one in tables]
        return self._against_rest

    def decision_function(self, X: Any) -> Floats:
        """The log odds of each class against the rest; with two classes, those of the second."""
        check_is_fitted(self)
        odds = self.result_.predict(_table(self, X, reset=False), which="linear").to_numpy(
            copy=True
        )
        if odds.ndim == 1:
            return odds
        logs = np.column_stack([np.zeros(len(odds)), odds])
        rests = (np.delete(logs, k, axis=1) for k in range(logs.shape[1]))
        return logs - np.column_stack([special.logsumexp(one, axis=1) for one in rests])

    def _log_odds(self, X: Any) -> Floats:
        odds = self.decision_function(X)
        return np.column_stack([-odds, odds]) if odds.ndim == 1 else odds

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in the order of ``classes_``."""
        return special.expit(self._log_odds(X))

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row."""
        likeliest = self._log_odds(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        check_consistent_length(X, y, sample_weight)
        y, known = _labels(self, y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(accuracy_score(y, self.predict(X)[known], sample_weight=weights))


def _table(estimator: Any, X: Any, **checks: Any) -> pd.DataFrame:
    x = validate_data(estimator, X, dtype=float, **checks)
    numbered = [f"x{i}" for i in range(x.shape[1])]
    return pd.DataFrame(x, columns=getattr(estimator, "feature_names_in_", numbered))


def _fit(table: pd.DataFrame, y: Floats, weights: Any, **settings: Any) -> Result:
    check_consistent_length(table, y, weights)
    table, precision = table.copy(deep=False), None
    table[response := _unused("y", table)] = y
    if weights is not None:
        table[precision := _unused("weights", table)] = column_or_1d(weights)
    return llsr(f"{response} ~ .", table, weights=precision, progress=False, **settings)


def labeled_scorer(scoring: str | Callable[..., float]) -> Callable[..., float]:
    """A scikit-learn scorer that skips the rows that have no label.

    It takes ``sample_weight`` if ``scoring`` does. With metadata routing, ask for the weights with
    ``set_score_request(sample_weight=True)``, on either scorer.

    Parameters
    ----------
    scoring : str or callable
        A scorer or its name, such as ``"neg_root_mean_squared_error"``.

    Examples
    --------
    >>> from sklearn.model_selection import cross_val_score
    >>> from semireg import datasets
    >>> air, scorer = datasets.load_airquality(), labeled_scorer("neg_mean_absolute_error")
    >>> model = LLSRRegressor(h=1, gamma=0.1)
    >>> cross_val_score(model, air[["temp"]], air["ozone"], scoring=scorer).shape
    (5,)
    """
    return _LabeledScorer(get_scorer(scoring))


class _LabeledScorer:
    def __init__(self, scorer: Any) -> None:
        self._scorer = scorer

    def __repr__(self) -> str:
        return f"labeled_scorer({self._scorer!r})"

    def __call__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any = None, **metadata: Any
    ) -> float:
        check_consistent_length(X, y, sample_weight)
        y, known = _labels(estimator, y)
        if sample_weight is not None:
            metadata["sample_weight"] = sample_weight
        for name, value in metadata.items():
            if np.shape(value)[:1] == known.shape:
                metadata[name] = _safe_indexing(value, known)
        return self._scorer(estimator, _safe_indexing(X, known), y, **metadata)

    def set_score_request(self, **requests: Any) -> Self:
        self._scorer.set_score_request(**requests)
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self._scorer)

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this of a scorer when metadata routing is off."""
        own = getattr(self._scorer, "_accept_sample_weight", None)
        return own() if own else "sample_weight" in signature(self._scorer).parameters


def _target(y: Any) -> Floats:
    y = check_array(y, dtype=float, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
    return column_or_1d(y, warn=True)


def _classes(y: Any, unlabeled: Any) -> tuple[Any, Bools]:
    """The classes of the labeled rows, and which rows those are."""
    if isinstance(y, list | tuple | pd.Series):  # NumPy would make a NaN among texts the text "nan"
        y = np.array(y if isinstance(y, list | tuple) else y.tolist(), dtype=object)
    y = column_or_1d(y, warn=True)
    known = ~pd.isna(y)
    known[known] = y[known] != unlabeled
    is_plain = y.dtype != object or all(isinstance(one, str) for one in y[known])
    return y[known] if is_plain else np.array(y[known].tolist()), known


def _labels(estimator: Any, y: Any) -> tuple[Any, Bools]:
    if is_classifier(estimator):
        parameters = estimator.get_params().items()
        marks = (value for name, value in parameters if name.split("__")[-1] == "unlabeled")
        y, known = _classes(y, next(marks, None))
    else:
        known = ~np.isnan(y := _target(y))
        y = y[known]
    if not known.any():
        raise ValueError(
            "`y` has no labeled row to score. Use folds that each hold some labels, such as "
            "those of StratifiedKFold().split(X, pandas.isna(y))."
        )
    return y, known


def _unused(name: str, table: pd.DataFrame) -> str:
    return _unused(name + "_", table) if name in table else name
