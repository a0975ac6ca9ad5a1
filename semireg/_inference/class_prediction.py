"""Predictions of classes: a chance for each, with its band."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from semireg._families.predictive import MANY
from semireg._inference.by_row import class_column, class_table
from semireg._inference.prediction import Prediction
from semireg._utils.checks import require_alpha, require_levels
from semireg._utils.exceptions import UnavailableError


class ClassPrediction(Prediction):
    """What would be one column has a column for each class."""

    @cached_property
    def _each(self) -> list[Prediction]:
        chosen = np.eye(len(self._model.sample.family.classes), dtype=bool)
        return [self._for(self._model.of_classes(one)) for one in chosen]

    def _table(self, columns: Any) -> pd.DataFrame:
        return class_table(self._model, columns, self._kept, self._index)

    def _by_class(self, of: Callable[[Prediction], pd.DataFrame]) -> pd.DataFrame:
        tables = list(map(of, self._each))
        own = {name: np.column_stack([one[name] for one in tables]) for name in tables[0]}
        return pd.concat({name: self._table(v[self._kept]) for name, v in own.items()}, axis=1)

    @property
    def predicted_mean(self) -> Any:
        return self._table(self._mean)

    @property
    def se_mean(self) -> Any:
        return self._by_class(lambda one: one.se_mean.to_frame())["mean_se"]

    def conf_int(
        self, obs: bool = False, alpha: float = 0.05, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        if obs and not simultaneous:
            tail = require_alpha(alpha) / 2
            return self.quantiles([tail, 1 - tail]).set_axis(["lower", "upper"], axis=1)
        return self._by_class(lambda one: one.conf_int(obs, alpha, simultaneous=simultaneous))

    def summary_frame(self, alpha: float = 0.05, *, simultaneous: bool = False) -> pd.DataFrame:
        band = self.conf_int(False, alpha, simultaneous=simultaneous)
        parts = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        parts |= {f"mean_ci_{end}": band[end] for end in ("lower", "upper")}
        return pd.concat(parts | {"extrapolated": self.extrapolated.to_frame("")}, axis=1)

    def quantiles(self, q: Any = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """The chances are averaged over the error of the first linear predictor."""
        levels, fit = require_levels(q), self._model.require_penalized("quantiles")
        if fit.family.class_kind != "ordered":
            raise UnavailableError(
                f"The classes of {self._model.frame.design.response} have no order, so a new one "
                "has no quantiles and no interval. predict() gives the chance of each."
            )
        eta, (nodes, masses) = fit.eta_at(self._x).reshape(len(self._x), -1), MANY
        error = np.outer(np.sqrt(self._variance), np.eye(eta.shape[1])[0])
        pairs = zip(nodes, masses / masses.sum(), strict=True)
        below = np.zeros(self._mean.shape)
        for node, mass in pairs:
            below += mass * fit.family.predicted(eta + node * error).cumsum(axis=1)
        codes = (np.where(np.isnan(below[:, 0]), -1, (below[:, :-1] < p).sum(1)) for p in levels)
        columns = [class_column(self._model, one, self._kept, self._index) for one in codes]
        return pd.concat(columns, axis=1, keys=levels)
