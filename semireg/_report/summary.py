"""The printed summary of a fit: how well it predicts, what matters, and what to worry about."""

import numpy as np

from semireg._core.estimator import Description
from semireg._gam.fit import PenalizedFit
from semireg._inference import goodness
from semireg._inference.validation import cross_validate
from semireg._model.model import Model
from semireg._report.notes import notes
from semireg._report.penalized_facts import model_facts, quality
from semireg._report.report import Report, shortened
from semireg._report.term_tables import term_tables
from semireg._utils.markup import Cells, Facts, number, share
from semireg._utils.types import Floats

QUARTILES = ("Min", "25%", "Median", "75%", "Max")
MOST_SLOPES, MOST_CLASSES = 20, 10
SLOPE_ROWS = 20_000


def summarize(model: Model) -> Report:
    description, counts = model.description, _counts(model)
    if isinstance(fit := model.fit, PenalizedFit):
        panels = [(counts, [*model_facts(model), *_error_facts(model)]), quality(model, fit)]
        grids, remarks = term_tables(model)
    else:
        counts.append(("Predictor scaling:", description.scaling))
        counts += [("Landmarks:", str(fit.landmarks))] * bool(fit.landmarks)
        panels = [(counts, [*description.facts, *_error_facts(model)]), _quality(model)]
        grids = [_terms(model, description.bandwidths)]
        remarks = _slope_notes(model, description)
    remarks = [*notes(model, description), *remarks]
    return Report(model.description.title, model.call.formula, panels, grids, remarks)


def _counts(model: Model) -> list[tuple[str, str]]:
    frame, sample = model.frame, model.sample
    counts = [("Labeled rows:", model.counts.labeled)]
    if frame.design.is_interval:
        low, high = sample.bounds
        exact, bounded = (low == high).sum(), np.isfinite(high - low).sum()
        counts += [
            ("  exact:", exact),
            ("  bounded:", bounded - exact),
            ("  open on one side:", model.counts.labeled - bounded),
        ]
    if sample.trials is not None:
        counts.append(("  trials:", int(sample.trials[sample.labeled].sum())))
    elif sample.family.is_binary:
        counts.append(("  successes:", int(sample.y.sum())))
    if 0 < len(names := sample.family.classes) <= MOST_CLASSES:
        sizes = np.bincount(sample.y.astype(int))
        counts += [(f"  {shortened(name, 22)}:", n) for name, n in zip(names, sizes, strict=True)]
    if sample.groups is not None:
        groups = len(np.unique(sample.groups[sample.labeled]))
        counts.append((f"  groups ({shortened(str(frame.group_name), 14)}):", groups))
    counts += [
        ("Unlabeled rows:", model.counts.unlabeled),
        ("Dropped (predictor missing):", model.counts.dropped),
    ]
    counts += [("Imputed values:", sum(frame.imputed.values()))] * bool(frame.imputed)
    return [(name, str(count)) for name, count in counts]


def _error_facts(model: Model) -> Facts:
    kind = model.call.keywords.get("cov_type")
    return [] if kind in (None, "nonrobust") else [("Standard errors:", f"robust ({kind})")]


def _slope_notes(model: Model, description: Description) -> list[str]:
    found = []
    if (extra := len(model.frame.design.columns) - MOST_SLOPES) > 0:
        found.append(f"{extra} less relevant columns are not shown; see params and relevance.")
    if model.fit.has_slopes and len(model.sample.x) > SLOPE_ROWS:
        found.append(f"The slopes shown are those of {SLOPE_ROWS:,} evenly spaced rows.")
    if description.bandwidths is None and np.ptp(model.fit.relevance) > 1e-3:
        found.append(
            "Relevance is a term's share of the distance between rows, and not the size of its "
            "effect: for that, see marginal_effects()."
        )
    return found


def _quality(model: Model) -> tuple[Facts, Facts]:
    exact = model.sample.is_exact
    fitted = [("R-squared (labeled):", share(goodness.rsquared(model)))] if exact else []
    if not model.fit.has_leverage:
        held_out = cross_validate(model)
        name = f"{held_out.fold.nunique()}-fold CV RMSE:"
        edf = model.fit.edf
        left = [("Effective df:", "none" if edf is None else f"{edf:.2f}")]
        return left, [(name, number(held_out.rmse)), *fitted]
    left = [
        ("Effective df:", f"{goodness.edf(model):.2f}"),
        ("Residual df:", f"{goodness.df_resid(model):.2f}"),
        ("Residual std. error:", number(goodness.scale(model) ** 0.5)),
        ("Largest leverage:", f"{model.fit.leverage.max():.2f}"),
    ]
    right = [
        ("LOOCV RMSE:", number(goodness.loocv(model) ** 0.5)),
        ("LOOCV R-squared:", share(goodness.explained(model, goodness.loocv(model)))),
    ]
    return left, [*right, *fitted]


def _quartiles(values: Floats) -> list[str]:
    return [number(value) for value in np.quantile(values, np.linspace(0, 1, 5))]


def _terms(model: Model, widths: Floats | None) -> Cells:
    """Each column's slopes, with its term's relevance or its bandwidth; then the residuals."""
    design, fit, x = model.frame.design, model.fit, model.sample.x
    slopes = None
    if fit.has_slopes:
        rows = np.linspace(0, len(x) - 1, min(len(x), SLOPE_ROWS)).astype(int)
        slopes = fit.evaluate(x[rows], slopes=True).slopes
    relevance = dict(zip(model.sample.predictors.coding.terms, fit.relevance, strict=True))
    entries = []
    for term in design.terms:
        for column in range(term.columns.start, term.columns.stop):
            cells = [""] * 5 if slopes is None else _quartiles(slopes[:, column])
            last = f"{relevance[term.name]:.3f}" if column == term.columns.start else ""
            if widths is not None:
                last = number(widths[column]) if term.kind == "numeric" else ""
            entries.append((relevance[term.name], [design.columns[column], *cells, last]))
    shown = sorted(np.argsort([-round(e[0], 9) for e in entries], kind="stable")[:MOST_SLOPES])
    header = ["Terms" if slopes is None else "Local slopes", *QUARTILES]
    header.append("Relevance" if widths is None else "Bandwidth")
    residuals = model.residuals * (np.abs(model.residuals) > 1e-11 * model.sample.spread)
    return [header, *(entries[i][1] for i in shown), ["Residuals", *_quartiles(residuals), ""]]
