"""Gaussian fields, and their normalized form."""

from typing import Any

from semireg._geometry.metric import Scaling
from semireg._model.call import Call, Method, Options
from semireg._papers.fields.harmonic import Harmonic
from semireg._result.result import Result, estimate
from semireg._utils.checks import Setting


def harmonic(
    formula: str,
    data: Any,
    *,
    h: Setting = None,
    neighbors: Setting = None,
    lam: Setting = None,
    normalized: bool = False,
    scaling: Scaling | None = None,
    criterion: str | None = None,
    search: str = "auto",
    weights: str | None = None,
    groups: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Gaussian fields (Zhu, Ghahramani and Lafferty, 2003), or NLap-Reg if normalized.

    By default the fit passes through the labels, and each unlabeled row is the weighted mean of
    the other rows' fitted values.

    A setting given as a number is fixed, a sequence is searched, and None is chosen.

    Parameters
    ----------
    formula, data
        As in `llsr`, with plain terms only. Rows where the response is NaN are unlabeled.
    h : float, sequence or "auto", optional
        The SD of the Gaussian kernel that weighs each pair of rows, on the scaled predictors.
    neighbors : int or sequence, optional
        A bandwidth for each row, from the distance to its k-th nearest distinct row, itself
        included. The default unless `h` is given.
    lam : float, sequence or "auto", optional
        The weight of the graph's penalty beside that of the labels. 0 holds the labels fixed,
        and is the default unless `normalized`.
    normalized : bool
        Whether to use the normalized Laplacian.
    scaling : {"standardize", "learn", "none"}, mapping or Metric, optional
        How distance is measured. The default is "standardize".
    criterion : {"loocv", "gcv", "steady", "kfold"}, optional
        What the search minimises. The default is "loocv"; "gcv" needs `lam` above 0.
    search : {"auto", "grid", "halving"}
        "grid" and "halving" are the LLSR paper's searches, over `h` and any `lam` to be chosen.
    weights, groups, missing, seed, progress
        As in `llr`.

    Returns
    -------
    Result

    Notes
    -----
    With y centred and R the Laplacian, the fit minimises
    ``lam f'Rf + sum_labeled w_i (f_i - y_i)^2``.

    Examples
    --------
    >>> import pandas as pd
    >>> from semireg import harmonic
    >>> df = pd.DataFrame({"x": [0, 1, 2], "y": [1, None, 5]})
    >>> harmonic("y ~ x", df, h=1).fittedvalues.round(6).tolist()
    [1.0, 3.0, 5.0]
    """
    smoothing = {"h": h, "neighbors": neighbors, "lam": lam, "normalized": normalized}
    tuning = {"scaling": scaling, "criterion": criterion, "search": search}
    options = Options(weights, groups, missing, seed, progress)
    return estimate(Call(METHOD, formula, smoothing | tuning, options), data)


METHOD = Method(harmonic, Harmonic)
