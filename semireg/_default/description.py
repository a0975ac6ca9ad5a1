"""What a summary says about a penalized fit: the name of its model, and how it was smoothed."""

import textwrap
from contextlib import suppress

import numpy as np

from semireg._core.estimator import Arguments, Description
from semireg._default.settings import MOST_LANDMARKS, search_columns
from semireg._gam.columns import SHAPING_ROWS
from semireg._gam.fit import PenalizedFit
from semireg._utils.checks import require_landmarks
from semireg._utils.exceptions import UnavailableError

NOTED_WEIGHT = 0.1  # of the graph models, from which a note credits the unlabeled rows


def describe(fit: PenalizedFit, arguments: Arguments, chose_family: bool) -> Description:
    """Describe a fit that a call with these arguments made."""
    row = search_columns(fit.members[0].keywords)
    scaling = row.get("scaling", "standardized")
    if scaling not in ("standardized", "none", "given"):
        is_learned = arguments["scaling"] in (None, "learn") and arguments["penalties"] is None
        scaling = "learned" if is_learned else "given"
    has_penalties = bool(fit.members[0].keywords["penalties"])
    chosen_by = "evidence" if scaling == "learned" else "REML"
    if arguments["penalties"] is not None or not has_penalties:
        chosen_by = "the call"

    family = fit.family.name
    if family != "square_root":
        family += f" ({fit.family.link})"
    facts = [("Family, chosen:" if chose_family else "Family:", family)]
    if arguments["dispersion"] is not None:
        formula = textwrap.shorten(arguments["dispersion"], 25, placeholder=" ...")
        facts.append(("Dispersion:", formula))
    if has_penalties:
        facts.append(("Smoothing chosen by:", chosen_by))
    if fit.assembly.site_correlation:
        facts.append(("Correlation of repeats:", f"{fit.assembly.site_correlation:.2f}"))
    name = model_name(fit)
    line = f"{name}, by {chosen_by}" if has_penalties else name
    if fit.graph_weight:
        facts.append(("Weight on the LLSR penalty:", f"{fit.graph_weight:.0%}"))
        line += f", {fit.graph_weight:.0%} on the LLSR penalty"
    if len(fit.members) > 1:
        line += f", average of {len(fit.members)}"
    notes = _landmark_notes(arguments)
    if chose_family and fit.family.name == "square_root":
        notes.append(
            "The square roots of the labels were fitted, since that predicts them better. Every "
            'number is on the response\'s own scale; family="gaussian" fits the labels as they are.'
        )
    with suppress(UnavailableError):  # a fit that was saved without its rows has no summary
        notes += [*_cluster_notes(fit), *_unlabeled_notes(fit)]
    return Description(name[0].upper() + name[1:], scaling, line, row, facts, fit_notes=notes)


def model_name(fit: PenalizedFit) -> str:
    """Name the model as a statistician would cite it."""
    roles = {term.role for term in fit.formula_terms if not term.predictor}
    is_mixed = bool(fit.terms_of("random"))
    has_classes = bool(fit.family.classes) or fit.family.is_binary
    if "joint" in roles:
        name = "penalized regression with the LLSR penalty"
        if fit.graph_weight or fit.members[0].keywords.get("ridge") is None:
            name = "Gaussian process " + ("classification" if has_classes else "regression")
        return f"{name}, with random effects" if is_mixed else name
    words = [] if fit.family.is_least_squares else ["generalized"]
    words.append("additive" if "smooth" in roles else "linear")
    words.append("mixed model" if is_mixed else "model")
    return " ".join(words)


def _unlabeled_notes(fit: PenalizedFit) -> list[str]:
    """Say what the unlabeled rows did, as far as is known without a refit."""
    if fit.sample.rows == len(fit.sample.labeled):
        return []
    if fit.graph_weight >= NOTED_WEIGHT:
        return [
            "The unlabeled rows traced the shape of the data. Models that follow it, with the "
            f"penalty of Rwebangira and Lafferty, have {fit.graph_weight:.0%} of the weight; "
            "unlabeled_gain() measures the gain."
        ]
    if any(term.role in ("joint", "smooth") for term in fit.formula_terms):
        return [
            "The unlabeled rows only helped to set the scales and the basis of the smooth; "
            "unlabeled_gain() measures any gain."
        ]
    return ["The model has no smooth for the unlabeled rows to shape."]


def _cluster_notes(fit: PenalizedFit) -> list[str]:
    """Warn of rows that the fit's graph cuts off from every label."""
    if fit.graph is None:
        return []
    coordinates, basis = fit.graph
    sample = fit.sample
    clusters, labeled_clusters = (
        basis.clusters[basis.blend.nearest(coordinates.apply(sample.x[rows]))]
        for rows in (sample.some_rows(SHAPING_ROWS), sample.labeled)
    )
    share = np.mean(~np.isin(clusters, labeled_clusters))
    if not share:
        return []
    return [
        f"About {max(share, 0.01):.0%} of the rows lie in separate clusters that have no label. "
        "Their fitted values are guesses, and their bands may be too narrow: label a few of them. "
        "suggest_labels() picks rows."
    ]


def _landmark_notes(arguments: Arguments) -> list[str]:
    asked = require_landmarks(arguments["landmarks"])
    if not isinstance(asked, int) or asked <= MOST_LANDMARKS:
        return []
    return [
        f"`landmarks` is {asked:,}, but the penalized form uses at most {MOST_LANDMARKS:,}. Only "
        "form='local' takes more."
    ]
