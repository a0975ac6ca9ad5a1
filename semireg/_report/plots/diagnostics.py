"""`Result.plot_diagnostics`: four views of the held-out residuals, and two of their order."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from semireg._inference.goodness import quantile_residuals
from semireg._model.model import Model
from semireg._report.checks.series import Series, has_runs, is_serial
from semireg._report.plots.calibration import held_out_predictions, plot_class_diagnostics
from semireg._report.plots.layout import finish, new_figure
from semireg._report.plots.style import BLUE, GREY, REFERENCE_LINE, VERMILION, plain, response_label
from semireg._utils.types import Bools, Floats

MOST_POINTS = 2000
TAIL = 50  # of a larger fit, so many residuals in each tail are always drawn
NAMED = 3  # the largest residuals
MOST_LAGS = 20
PER_BIN = 15
MOST_BINS = 10


class ResidualPanel(NamedTuple):
    """One panel, with a point for each label."""

    title: str
    x: Floats
    x_label: str
    y: Floats
    y_label: str
    reference: tuple[float, float] | None  # the intercept and slope of a line


def plot_diagnostics(model: Model, autocorrelation: bool | None) -> Figure:
    sample = model.sample
    if sample.family.classes:
        if autocorrelation:
            model.require_numbers("The residuals' autocorrelation", "Leave `autocorrelation` out.")
        return plot_class_diagnostics(model)
    if autocorrelation is None:
        autocorrelation = is_serial(model) or (model.fit.has_leverage and has_runs(model))

    predicted, note = held_out_predictions(model, by_group=False)
    errors = sample.residuals(predicted)
    residuals, name, notes = _residuals(model, errors)
    notes = [note, *notes]
    views = _views(model, predicted, errors, residuals, name)
    drawn = _labels_to_draw(model, residuals)
    if not drawn.all():
        notes.append(f"Showing {drawn.sum():,} of {len(drawn):,} labels, with the most extreme.")

    figure, axes = new_figure(len(views) + 2 if autocorrelation else len(views))
    worst = np.argsort(-np.abs(residuals), kind="stable")[:NAMED]
    worst = worst[np.abs(errors[worst]) > 1e-9 * sample.spread]
    for ax, view in zip(axes, views, strict=False):
        _draw_view(ax, view, drawn)
        _name_rows(ax, view.x[worst], view.y[worst], model.label_index[worst], np.median(view.x))
    bins = min(len(residuals) // PER_BIN, MOST_BINS)
    if bins > 1:
        _draw_bin_means(axes[0], views[0], bins)
        _draw_bin_means(axes[2], views[2], bins)
        notes.append("Solid lines join the means of bins with equal counts.")
    if autocorrelation:
        notes.append(_draw_order(axes[4], axes[5], model))
    finish(figure, axes[0], {}, notes)
    return figure


def _residuals(model: Model, errors: Floats) -> tuple[Floats, str, list[str]]:
    """Give residuals that are alike and normal if the model is right, their name, and notes."""
    sample = model.sample
    if not model.fit.family.is_quadratic:
        note = "If the family suits the labels, quantile residuals are standard normal."
        return quantile_residuals(model), "quantile residual", [note]
    notes = []
    if np.ptp(sample.weights):
        notes.append("Each residual is multiplied by the root of its weight.")
    if not sample.is_exact:
        notes.append("Each residual is the distance to an interval, so they need not look normal.")
    return errors * np.sqrt(sample.weights), f"residual {response_label(model)}", notes


def _views(
    model: Model, predicted: Floats, errors: Floats, residuals: Floats, name: str
) -> list[ResidualPanel]:
    fit = model.fit
    response = response_label(model)
    prediction = f"Predicted {response}"
    residual = name[0].upper() + name[1:]
    quantiles = stats.norm.ppf((stats.rankdata(residuals, "ordinal") - 0.5) / len(residuals))
    low, high = np.quantile(residuals, [0.25, 0.75])
    through_quartiles = ((low + high) / 2, (high - low) / (2 * stats.norm.ppf(0.75)))

    # An interpolating fit gives every label a leverage of 1, which shows nothing.
    if fit.has_leverage and np.ptp(fit.leverage) > 1e-6:
        last = ResidualPanel("Influence", fit.leverage, "Leverage", residuals, residual, (0, 0))
    else:
        observed = response if model.sample.is_exact else "Nearest value allowed"
        last = ResidualPanel(
            "Agreement", predicted, prediction, predicted + errors, observed, (0, 1)
        )
    return [
        ResidualPanel("Bias", predicted, prediction, residuals, residual, (0, 0)),
        ResidualPanel(
            "Normality", quantiles, "Normal quantile", residuals, residual, through_quartiles
        ),
        ResidualPanel("Spread", predicted, prediction, np.abs(residuals), f"Absolute {name}", None),
        last,
    ]


def _labels_to_draw(model: Model, residuals: Floats) -> Bools:
    """Choose the labels to draw: all of a small fit, and else a sample and both tails."""
    drawn = np.ones(len(residuals), bool)
    if len(residuals) > MOST_POINTS:
        drawn[np.argsort(residuals, kind="stable")[TAIL:-TAIL]] = False
        drawn[model.sample.some_labels(MOST_POINTS - 2 * TAIL)] = True
    return drawn


def _draw_view(ax: Axes, view: ResidualPanel, drawn: Bools) -> None:
    size = 4 if len(drawn) < 300 else 2.5
    ax.plot(view.x[drawn], view.y[drawn], "o", color=BLUE, ms=size, mew=0, alpha=0.6, gid="label")
    ax.set(title=view.title, xlabel=view.x_label, ylabel=view.y_label)
    if view.reference:
        intercept, slope = view.reference
        start = np.median(view.x)  # the axes grow to hold this point
        ax.axline((start, intercept + slope * start), slope=slope, **REFERENCE_LINE)


def _draw_bin_means(ax: Axes, view: ResidualPanel, bins: int) -> None:
    groups = np.array_split(np.argsort(view.x, kind="stable"), bins)
    x = [view.x[group].mean() for group in groups]
    y = [view.y[group].mean() for group in groups]
    ax.plot(x, y, color=VERMILION, gid="trend")


def _name_rows(ax: Axes, x: Floats, y: Floats, names: pd.Index, middle: float) -> None:
    """Write each row's index on the side of its point that faces the middle of the panel."""
    for across, up, name in zip(x, y, names, strict=True):
        step, side = (-4, "right") if across > middle else (4, "left")
        text = plain(str(name).removesuffix(" 00:00:00")[:24])
        note = ax.annotate(text, (across, up), (step, 0), textcoords="offset points")
        note.set(ha=side, va="center", fontsize="x-small", in_layout=False)


def _draw_order(along: Axes, by_lag: Axes, model: Model) -> str:
    """Draw the residuals in their order, and their autocorrelation beside the model's."""
    series = Series(model)
    residuals = series.residuals[:MOST_POINTS] / (series.residuals.std() or 1)
    along.plot(residuals, "o", color=BLUE, ms=2.5, mew=0, alpha=0.6, gid="label")
    along.set(title="Order", xlabel="Label", ylabel="Standardized residual")
    along.axhline(0, **REFERENCE_LINE)

    longest = np.unique(series.groups, return_counts=True)[1].max()
    last_lag = min(MOST_LAGS, longest // 2)
    lags, observed, expected, pairs = series.correlations(range(1, last_lag + 1))
    reach = stats.norm.ppf(0.975) / np.sqrt(pairs)
    if series.term:  # by Bartlett's formula, at long lags
        reach *= np.sqrt(1 + 2 * np.cumsum(expected**2))
    by_lag.fill_between(lags, expected - reach, expected + reach, color=GREY, alpha=0.2, lw=0)
    by_lag.vlines(lags, 0, observed, BLUE, linewidth=2, gid="autocorrelation")
    by_lag.plot(lags, expected, **REFERENCE_LINE)
    by_lag.set(title="Autocorrelation", xlabel="Lag, in labels", ylabel="Correlation")
    by_lag.xaxis.set_major_locator(MaxNLocator(integer=True))

    if series.term:
        order = f"order of time, and include {series.term.label}"
    elif np.ptp(series.groups):
        order = "the table's order, within groups"
    else:
        order = "the table's order"
    return f"The last two are in {order}; grey is what the model expects, with 95% limits."
