"""The notes under a summary. Each appears only where it applies."""

from typing import TYPE_CHECKING

import numpy as np

from semireg._numerics.support import far_beyond_labels, unlabeled_outside

if TYPE_CHECKING:
    from semireg._results.result import Result


def notes(result: "Result") -> list[str]:
    method = result._recipe.method
    found = [*result._frame.notes, *_search(result), *_reach(result), *method.notes(result._fit)]
    return found + (_approximations(result) if result._fit.linear else [])


def _search(result: "Result") -> list[str]:
    choice, request = result._choice, result._recipe.request
    found = [
        f"The best {name} is the {side} value searched, at the edge of the range; a wider range "
        "may fit better."
        for name, side in choice.edges
    ]
    gammas = [settings.get("gamma") for _, settings in choice.members]
    if result.n_unlabeled and request.is_chosen("gamma") and not any(gammas):
        found.append("gamma = 0 was chosen: the unlabeled rows serve only to scale the predictors.")
    if choice.tried:
        found.append(
            "The same labels chose the settings, so the cross-validated error above understates "
            "the error on new rows. cross_validate() repeats the choice in each fold."
        )
    return found


def _reach(result: "Result") -> list[str]:
    found, sample = [], result._sample
    can_miss = any(smoother.can_miss for _, smoother in result._fit.members)
    if can_miss and (count := int(result._heights.unreached.sum())):
        found.append(
            f"No label reaches {count} of the rows, so each takes its nearest label's value; "
            "see unreached. A larger bandwidth would reach them."
        )
    if (share := unlabeled_outside(sample)) is not None:
        found.append(
            f"{share:.0%} of the unlabeled rows lie outside the labeled ones, more than chance "
            "explains. Labels may not be missing at random, and the errors above do not cover "
            "those rows."
        )
    elif far := far_beyond_labels(sample):
        columns = ", ".join(f"{name} ({count})" for name, count in list(far.items())[:5])
        found.append(
            f"Some unlabeled rows lie far beyond the labels' range, in {columns}"
            f"{' and more' * (len(far) > 5)}. Their fitted values are extrapolations: check those "
            "rows for mistyped values."
        )
    return found


def _approximations(result: "Result") -> list[str]:
    found, smoothers = [], [smoother for _, smoother in result._fit.members]
    if result.edf < result.nobs - 1e-6 and (count := int(np.sum(result.hat_diag > 0.99))):
        found.append(
            f"Leverage is above 0.99 at {count} of the labels: the fit passes through them."
        )
    if not all(smoother.exact_loo for smoother in smoothers):
        found.append(
            "LOOCV uses the shortcut resid / (1 - leverage), which is approximate for gamma "
            "above 0. cross_validate('loo') refits."
        )
    if landmarks := max(smoother.landmarks or 0 for smoother in smoothers):
        found.append(
            f"The graph holds {landmarks:,} landmarks, and other rows are fitted as new points."
        )
    if not all(smoother.leverage_is_exact() for smoother in smoothers):
        found.append("Both df, the leverages and LOOCV are estimated from random probes.")
    elif result.nobs > result._fit.exact_columns:
        found.append("The residual df is estimated from random probes.")
    return found
