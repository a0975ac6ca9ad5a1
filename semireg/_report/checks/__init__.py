"""The checks whose warnings a summary prints. Each has one rule, which its docstring states.

A check takes a fitted model and yields a sentence for each fault that it finds, with a remedy.
"""

from collections.abc import Callable, Iterable

from semireg._inference.effects import unknown_notes
from semireg._model.model import Model
from semireg._report.checks import dependence, flexibility, labels, reach

Check = Callable[[Model], Iterable[str]]

# These read the residuals or the labels' range, which a single mistaken label distorts.
RESIDUAL_CHECKS: tuple[Check, ...] = (
    labels.unsuitable_family,
    labels.impossible_fit,
    labels.overdispersion,
    dependence.alike_labels,
    dependence.varying_slopes,
    flexibility.stiff_smooths,
)
OTHER_CHECKS: tuple[Check, ...] = (
    dependence.far_origins,
    flexibility.left_out_terms,
    flexibility.exact_fit,
    flexibility.edge_of_search,
    unknown_notes,
    reach.unreached_rows,
    reach.unbalanced_labels,
    reach.wild_rows,
)


def warnings_for(model: Model) -> list[str]:
    """Run every check, and list what to worry about, with the gravest first."""
    strays = list(labels.stray_labels(model))
    checks = OTHER_CHECKS if strays else (*RESIDUAL_CHECKS, *OTHER_CHECKS)
    notes = [*model.cautions, *model.separation_notes, *model.frame.notes, *strays]
    for check in checks:
        notes += check(model)
    return notes
