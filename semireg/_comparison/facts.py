"""What a comparison says of each method's fit to all the labels."""

from typing import Any

import numpy as np

from semireg._results.result import Result

# Without a shortcut LOOCV costs a refit for each label, and a graph is the slower to refit.
MOST_REFITS, MOST_GRAPH_REFITS = 1000, 100
UNSHOWN = ("solver", "landmarks")


def measure(fit: Result) -> dict[str, Any]:
    """The fit's cells in the table; NaN for what it does not have."""
    edf = fit.edf if fit._fit.linear else fit._recipe.method.working_edf(fit._fit)
    return {
        "loocv_rmse": fit.loocv**0.5 if _affords_loocv(fit) else np.nan,
        "edf": np.nan if edf is None else edf,
        "settings": _settings(fit),
    }


def caveats(fits: dict[str, Result]) -> list[str]:
    """Notes on the cells that are approximate or empty, each naming the methods concerned."""
    found: dict[str, list[str]] = {}
    for name, fit in fits.items():
        for note in _caveats(fit):
            found.setdefault(note, []).append(name)
    return [f"{', '.join(names)}: {note}" for note, names in found.items()]


def _affords_loocv(fit: Result) -> bool:
    most = MOST_GRAPH_REFITS if fit._recipe.method.uses_unlabeled else MOST_REFITS
    return fit._fit.linear or fit.nobs <= most


def _caveats(fit: Result) -> list[str]:
    found, smoothers = [], [smoother for _, smoother in fit._fit.members]
    if fit._recipe.request.is_fixed:
        found.append(
            "the settings are fixed, so no fold retunes them. If they were picked on these "
            "labels, the CV RMSE is too low."
        )
    if not fit._fit.linear:
        has_edf = fit._recipe.method.working_edf(fit._fit) is not None
        edf = "its edf treats each interval as an exact label" if has_edf else "it has no edf"
        found.append(f"not a linear smoother, so {edf}.")
        if not _affords_loocv(fit):
            found.append("LOOCV needs a refit for each label, and is left to the fit's loocv.")
    elif not all(smoother.leverage_is_exact() for smoother in smoothers):
        found.append("edf and LOOCV are estimated from random probes.")
    elif not all(smoother.exact_loo for smoother in smoothers):
        found.append("LOOCV is approximate: it uses the shortcut resid / (1 - leverage).")
    return found


def _settings(fit: Result) -> str:
    request, members = fit._recipe.request, fit._choice.members
    leader = members[0][1]
    parts = [
        f"{name}={leader[name]:.4g}"
        for name in request.tuned(leader)
        if leader[name] or name not in ("ridge", "tangent")
    ]
    parts += [f"{name}={leader[name]}" for name in request.options if name not in UNSHOWN]
    parts.append(f"scaling={request.scaling if isinstance(request.scaling, str) else 'given'}")
    start = f"average of {len(members)}, led by " if len(members) > 1 else ""
    return start + ", ".join(parts)
