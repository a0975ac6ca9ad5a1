"""Local linear regression."""

from collections.abc import Mapping, Sequence
from typing import Any

from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.local_estimators import LLR
from semireg._result.result import Result, estimate
from semireg._utils.checks import Setting


def llr(
    formula: str,
    data: Any,
    *,
    h: Setting = None,
    neighbors: Setting = None,
    ridge: Setting = None,
    kernel: str | None = None,
    scaling: Scaling | None = None,
    average: bool | Sequence[Mapping[str, Any]] | None = None,
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Local linear regression: at each point, a plane fitted to the labels by kernel weights.

    This is the local form of `llsr` with ``gamma=0``. Unlabeled rows serve only to scale the
    predictors, and get fitted values.

    A setting given as a number is fixed, a sequence is searched, and None is chosen.

    Parameters
    ----------
    formula, data
        As in `llsr`, with plain terms only.
    h, neighbors, ridge, kernel, scaling, average, criterion, search
        As in the local form of `llsr`.
    weights, missing, seed, progress
        As in `llsr`.
    groups : str, optional
        A column that marks dependent rows, such as those of one subject. The search and
        cross-validation leave out whole groups. No random effect is fitted.

    Returns
    -------
    Result

    Examples
    --------
    >>> from semireg import datasets, llr
    >>> fit = llr("accel ~ times", datasets.load_mcycle(), h=2, scaling="none")
    >>> round(fit.edf)
    13
    """
    smoothing = {"h": h, "neighbors": neighbors, "ridge": ridge, "kernel": kernel}
    tuning = {"scaling": scaling, "average": average, "criterion": criterion, "search": search}
    options = Options(weights, groups, missing, seed, progress)
    return estimate(Call(METHOD, formula, smoothing | tuning, options), data)


METHOD = Method(llr, LLR)
