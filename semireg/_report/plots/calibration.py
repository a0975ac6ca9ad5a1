"""`Result.plot_predictions`: the labels against their predictions from the other labels."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from semireg._core.loss import mean_square
from semireg._inference.validation import cross_validate
from semireg._model.model import Model
from semireg._report.plots.layout import finish, get_axes, name_ticks, new_figure, short_names
from semireg._report.plots.style import (
    BLACK,
    BLUE,
    REFERENCE_LINE,
    VERMILION,
    plain,
    response_label,
)
from semireg._utils.markup import number
from semireg._utils.types import Bools, Floats

MOST_POINTS = 2000
PER_BIN = 20  # labels
MOST_WRITTEN = 12  # classes, up to which a table of confusions shows its counts


def held_out_predictions(model: Model, by_group: bool = True) -> tuple[Floats, str]:
    """Give each label's prediction from the others, and a note on how they were made.

    Without ``by_group``, a family that is not Gaussian keeps the rest of the label's group.
    """
    fit = model.fit
    if not fit.has_leverage:
        folds = cross_validate(model)
        return folds.predicted.to_numpy(), f"Predictions from {folds.fold.nunique()} folds."
    is_grouped = model.sample.groups is not None
    if fit.family.is_least_squares:
        unit = "group" if is_grouped else "one"
        note = f"Leave-{unit}-out fits at the chosen settings."
        return model.sample.y - model.loo_residuals, note
    unit = "group" if is_grouped and by_group else "one"
    return fit.family.predicted(fit.held_out_eta(by_group)), f"Approximate leave-{unit}-out fits."


def plot_predictions(model: Model, ax: Axes | None) -> Axes:
    sample = model.sample
    predicted, note = held_out_predictions(model)
    ax = get_axes(ax, (5.2, 5.2))
    if sample.family.classes:
        _draw_confusion(ax, model, predicted)
        notes = [note]
    elif sample.family.is_binary and sample.trials is None:
        _draw_calibration(ax, predicted, sample.y == 1, len(predicted))
        ax.set_xlabel(f"Held-out {response_label(model)}")
        notes = [note, "Points: bins of labels, with 95% intervals."]
    else:
        notes = [note, *_draw_agreement(ax, model, predicted)]
    finish(None, ax, {}, notes)
    return ax


def _draw_agreement(ax: Axes, model: Model, predicted: Floats) -> list[str]:
    """Draw the labels against their predictions, on equal scales about the line of equality."""
    sample = model.sample
    drawn = np.sort(sample.some_labels(MOST_POINTS))
    x = predicted[drawn]
    _, lower, upper, *_ = sample.labels(drawn)
    size = 4.5 if len(drawn) < 300 else 2.5
    for name, is_kind, y, marker, color in (
        ("label", lower == upper, lower, "o", BLUE),
        ("at most", np.isneginf(lower), upper, "v", VERMILION),
        ("at least", np.isposinf(upper), lower, "^", VERMILION),
    ):
        if is_kind.any():
            ax.plot(x[is_kind], y[is_kind], marker, c=color, ms=size, mew=0, alpha=0.7, gid=name)
    is_interval = (lower < upper) & np.isfinite(upper - lower)
    if is_interval.any():
        ends = (lower[is_interval], upper[is_interval])
        ax.vlines(x[is_interval], *ends, VERMILION, alpha=0.5, gid="interval")

    both = (*ax.get_xlim(), *ax.get_ylim())
    limits = (min(both), max(both))
    ax.plot(limits, limits, **REFERENCE_LINE)
    response = response_label(model)
    ax.set(xlim=limits, ylim=limits, aspect="equal")
    ax.set(xlabel=f"Held-out prediction of {response}", ylabel=f"Labeled {response}")
    rmse = mean_square(sample.residuals(predicted), sample.weights) ** 0.5
    notes = [f"RMSE {number(rmse)}."] if sample.is_exact else ["Bars and arrowheads: intervals."]
    if len(drawn) < len(predicted):
        notes.append(f"Showing {len(drawn):,} of {len(predicted):,} labels.")
    return notes


def plot_class_diagnostics(model: Model) -> Figure:
    """Show whether the held-out chances are as often right as they say, and which classes mix."""
    chances, note = held_out_predictions(model)
    events = model.sample.y[:, None] == np.arange(chances.shape[1])
    figure, (left, right) = new_figure(2)
    _draw_calibration(left, chances.ravel(), events.ravel(), len(chances))
    _draw_confusion(right, model, chances)
    left.set_title("Calibration")
    right.set_title("Confusion")
    finish(figure, left, {}, [note, "The left panel pools the classes, with 95% intervals."])
    return figure


def _draw_calibration(ax: Axes, chances: Floats, events: Bools, labels: int) -> None:
    """Draw how often the event occurs in even bins of its chance, with Jeffreys' intervals."""
    bins = int(np.clip(labels // PER_BIN + 2, 3, 10))
    bin_numbers = np.minimum(chances * bins, bins - 1).astype(int)
    _, codes, counts = np.unique(bin_numbers, return_inverse=True, return_counts=True)
    said = np.bincount(codes, chances) / counts
    occurred = np.bincount(codes, events)
    low, high = stats.beta(occurred + 0.5, counts - occurred + 0.5).ppf([[0.025], [0.975]])
    ax.plot([0, 1], [0, 1], **REFERENCE_LINE)
    ax.vlines(said, low, high, BLUE, alpha=0.6, gid="interval")
    ax.plot(said, occurred / counts, "o", color=BLUE, ms=4, gid="share")
    ax.set(xlabel="Predicted probability", ylabel="Share of labels")


def _draw_confusion(ax: Axes, model: Model, chances: Floats) -> None:
    names = model.sample.family.classes
    table = np.zeros((len(names), len(names)), int)
    np.add.at(table, (model.sample.y.astype(int), chances.argmax(axis=1)), 1)
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", gid="confusion")
    if len(names) <= MOST_WRITTEN:
        for row, column in np.argwhere(table):
            color = "white" if shares[row, column] > 0.6 else BLACK
            ax.text(column, row, table[row, column], color=color, ha="center", va="center", size=8)
    name_ticks(ax, names)
    ax.set_yticks(range(len(names)), map(plain, short_names(names, 12)))
    ax.set(xlabel="Likeliest class", ylabel="Label")
