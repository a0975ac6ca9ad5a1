"""Local learning regularization."""

from typing import Any

from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.fields.llreg import LLReg
from semireg._result.result import Result, estimate
from semireg._utils.checks import Setting


def llreg(
    formula: str,
    data: Any,
    *,
    h: Setting = None,
    lam: Setting = None,
    neighbors: Setting = None,
    scaling: Scaling | None = None,
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Local learning regularization (Wu and Schölkopf's LL-Reg).

    Each row's fitted value is asked to agree with its label, if it has one, and with a kernel
    ridge regression on its neighbours' fitted values.

    A setting given as a number is fixed, a sequence is searched, and None is chosen.

    Parameters
    ----------
    formula, data
        As in `llsr`, with plain terms only. Rows where the response is NaN are unlabeled.
    h : float or sequence, optional
        The SD of the local predictors' Gaussian kernel, on the scaled predictors.
    lam : float or sequence, optional
        The ridge of each local predictor: it weighs that predictor's squared norm against its
        squared errors. It does not weigh the labels against the graph; those count equally.
    neighbors : int or sequence, optional
        How many other distinct rows each local predictor is fitted to. It may be given with `h`.
        Under ``search="grid"`` or ``"halving"`` the default is 10.
    scaling : {"standardize", "learn", "none"}, mapping or Metric, optional
        How distance is measured. The default is "standardize".
    criterion : {"loocv", "gcv", "steady", "kfold"}, optional
        What the search minimises. The default is "loocv".
    search : {"auto", "grid", "halving"}
        "grid" and "halving" are the LLSR paper's searches, over `h` and `lam`.
    weights, groups, missing, seed, progress
        As in `llr`.

    Returns
    -------
    Result

    Notes
    -----
    With y centred, the fit minimises ``sum_i (f_i - a_i'f)^2 + sum_labeled w_i (f_i - y_i)^2``,
    where ``a_i = (K_i + lam I)^-1 k_i`` over row i's neighbours.

    Examples
    --------
    >>> from semireg import datasets, llreg
    >>> fit = llreg("ozone ~ temp + wind", datasets.load_airquality(), h=2, lam=0.1, neighbors=10)
    >>> round(fit.cross_validate("loo").mse / fit.loocv, 8)
    1.0
    """
    smoothing = {"h": h, "lam": lam, "neighbors": neighbors}
    tuning = {"scaling": scaling, "criterion": criterion, "search": search}
    options = Options(weights, groups, missing, seed, progress)
    return estimate(Call(METHOD, formula, smoothing | tuning, options), data)


METHOD = Method(llreg, LLReg)
