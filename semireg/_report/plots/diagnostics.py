"""`Result.plot_diagnostics`: four views of the held-out residuals, and two of their order."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from semireg._gam.fit import PenalizedFit
from semireg._inference.autocorrelation import Series, has_runs
from semireg._inference.dependence import is_serial
from semireg._inference.deviance import quantile_residuals
from semireg._inference.validation import cross_validate
from semireg._model.model import Model
from semireg._report.plots.classes import plot_class_diagnostics
from semireg._report.plots.layout import finish, get_panels
from semireg._report.plots.style import BLUE, GREY, VERMILION, plain, response_label
from semireg._utils.types import Floats

MOST_POINTS, TAIL = 2000, 50  # of a larger fit, the residuals in each tail are always drawn
NAMED, MOST_LAGS = 3, 20
PER_BIN, MOST_BINS = 15, 10


def plot_diagnostics(model: Model, autocorrelation: bool | None) -> Figure:
    if model.sample.family.classes:
        if autocorrelation:
            model.require_numbers("The residuals' autocorrelation", "Leave `autocorrelation` out.")
        return plot_class_diagnostics(model)
    if autocorrelation is None:
        autocorrelation = is_serial(model) or (model.fit.has_leverage and has_runs(model))
    sample = model.sample
    predicted, errors, notes = _held_out(model)
    response = response_label(model)
    residuals, residual = errors * np.sqrt(sample.weights), f"residual {response}"
    if isinstance(model.fit, PenalizedFit) and not model.fit.linear:
        residuals, residual = quantile_residuals(model), "quantile residual"
        notes.append("If the family suits the labels, quantile residuals are standard normal.")
    else:
        notes += ["Each is multiplied by the root of its weight."] * bool(np.ptp(sample.weights))
        if not sample.is_exact:
            notes.append("Each is the distance to its interval, so they need not look normal.")
    order = np.argsort(residuals, kind="stable")
    shown = np.ones(len(order), bool)
    if len(order) > MOST_POINTS:
        shown[order[TAIL:-TAIL]] = False
        shown[sample.some_labels(MOST_POINTS - 2 * TAIL)] = True
        notes.append(f"Showing {shown.sum():,} of {len(order):,} labels, with the most extreme.")
    quantiles = np.empty(len(order))
    quantiles[order] = stats.norm.ppf((np.arange(len(order)) + 0.5) / len(order))

    prediction, absolute = f"Predicted {response}", f"Absolute {residual}"
    residual = residual[0].upper() + residual[1:]
    views = [
        ("Bias", predicted, prediction, residuals, residual),
        ("Normality", quantiles, "Normal quantile", residuals, residual),
        ("Spread", predicted, prediction, np.abs(residuals), absolute),
        ("Agreement", predicted, prediction, sample.y, response),
    ]
    # An interpolating fit gives every label a leverage of 1, which shows nothing.
    if has_leverage := model.fit.has_leverage and np.ptp(model.fit.leverage) > 1e-6:
        views[3] = ("Influence", model.fit.leverage, "Leverage", residuals, residual)
    elif not sample.is_exact:
        views[3] = ("Agreement", predicted, prediction, predicted + errors, "Nearest value allowed")

    figure, axes = get_panels(len(views) + 2 * bool(autocorrelation), None)
    assert figure is not None
    worst = np.argsort(-np.abs(residuals), kind="stable")[:NAMED]
    worst = worst[np.abs(errors[worst]) > 1e-9 * sample.spread]
    for ax, (title, x, x_label, y, y_label) in zip(axes, views, strict=False):
        size = 4 if len(x) < 300 else 2.5
        ax.plot(x[shown], y[shown], "o", color=BLUE, ms=size, mew=0, alpha=0.6, gid="label")
        ax.set(title=title, xlabel=x_label, ylabel=y_label)
        _name_rows(ax, x[worst], y[worst], model.label_index[worst], float(np.median(x)))
    _reference(axes[0], predicted[0], 0, 0)
    low, high = np.quantile(residuals, [0.25, 0.75])
    _reference(axes[1], 0, (low + high) / 2, (high - low) / (2 * stats.norm.ppf(0.75)))
    start = views[3][1][0]
    _reference(axes[3], start, *((0, 0) if has_leverage else (start, 1)))
    if (bins := min(len(order) // PER_BIN, MOST_BINS)) > 1:
        _trend(axes[0], predicted, residuals, bins)
        _trend(axes[2], predicted, np.abs(residuals), bins)
        notes.append("Solid lines join the means of bins with equal counts.")
    if autocorrelation:
        notes.append(_draw_order(axes[4], axes[5], model))
    finish(figure, axes[0], {}, notes)
    return figure


def _draw_order(along: Axes, by_lag: Axes, model: Model) -> str:
    """The residuals in their order, and their autocorrelation beside what the model expects."""
    series = Series(model)
    residuals = series.residuals[:MOST_POINTS] / (series.residuals.std() or 1)
    along.plot(residuals, "o", color=BLUE, ms=2.5, mew=0, alpha=0.6, gid="label")
    along.set(title="Order", xlabel="Label", ylabel="Standardized residual")
    _reference(along, 0, 0, 0)
    longest = np.unique(series.groups, return_counts=True)[1].max()
    lags, found, expected, pairs = series.correlations(range(1, min(MOST_LAGS, longest // 2) + 1))
    reach = stats.norm.ppf(0.975) / np.sqrt(pairs)
    if series.term:  # by Bartlett's formula, at long lags
        reach *= np.sqrt(1 + 2 * np.cumsum(expected**2))
    by_lag.fill_between(lags, expected - reach, expected + reach, color=GREY, alpha=0.2, lw=0)
    by_lag.vlines(lags, 0, found, BLUE, linewidth=2, gid="autocorrelation")
    by_lag.plot(lags, expected, color=GREY, linestyle=":", linewidth=1)
    by_lag.set(title="Autocorrelation", xlabel="Lag, in labels", ylabel="Correlation")
    by_lag.xaxis.set_major_locator(MaxNLocator(integer=True))
    order = "the table's order" + ", within groups" * bool(np.ptp(series.groups))
    if series.term:
        order = f"order of time, and include {series.term.label}"
    return f"The last two are in {order}; grey is what the model expects, with 95% limits."


def _held_out(model: Model) -> tuple[Floats, Floats, list[str]]:
    """Each label's prediction from the others, its residual, and a note on how they were found."""
    if not (fit := model.fit).has_leverage:
        folds = cross_validate(model)
        note = f"Residuals from {folds.fold.nunique()} folds at the chosen settings."
        return folds.predicted.to_numpy(), folds.resid.to_numpy(), [note]
    if isinstance(fit, PenalizedFit) and not fit.linear:
        predicted = fit.family.mean(fit.held_out_posterior(by_group=False)[0])
        return predicted, model.sample.residuals(predicted), ["Approximate leave-one-out fits."]
    unit, errors = "one" if model.sample.groups is None else "group", model.loo_residuals
    return model.sample.y - errors, errors, [f"Leave-{unit}-out residuals at the chosen settings."]


def _reference(ax: Axes, x: float, y: float, slope: float) -> None:
    ax.axline((x, y), slope=slope, color=GREY, linestyle=":", linewidth=1)


def _trend(ax: Axes, x: Floats, y: Floats, bins: int) -> None:
    groups = np.array_split(np.argsort(x, kind="stable"), bins)
    ax.plot(*([v[group].mean() for group in groups] for v in (x, y)), color=VERMILION, gid="trend")


def _name_rows(ax: Axes, x: Floats, y: Floats, names: pd.Index, middle: float) -> None:
    """Write each row's index on the side of its point that faces the middle of the panel."""
    for across, up, name in zip(x, y, names, strict=True):
        step, side = (-4, "right") if across > middle else (4, "left")
        text = plain(str(name).removesuffix(" 00:00:00")[:24])
        note = ax.annotate(text, (across, up), (step, 0), textcoords="offset points")
        note.set(ha=side, va="center", fontsize="x-small", in_layout=False)
