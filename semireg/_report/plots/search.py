"""`Result.plot_search`: the candidates' scores against each setting."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from semireg._inference.validation import cross_validate
from semireg._model.model import Model
from semireg._report.plots.layout import Keys, finish, get_panels, name_ticks
from semireg._report.plots.style import BLACK, axis_label, series_style
from semireg._report.tidy import search_table
from semireg._utils.checks import require_choice
from semireg._utils.types import Floats

MEASURES = ("loocv", "steady", "gcv", "kfold", "score", "weight")
WORST_SHOWN = 2.0  # times the best score, unless that would hide half of the candidates
MOST_TICKS = 5
EVIDENCE_NOTE = "The score comes from each model's marginal likelihood, and lower is better."


def plot_search(model: Model, setting: str | None, ax: Axes | None) -> Axes | Figure:
    table = search_table(model)
    by_evidence = bool(model.fit.terms)
    settings = [name for name in table.columns if name not in MEASURES]
    if setting is None:
        varied = [name for name in settings if table[name].nunique(dropna=False) > 1]
        names = (_asked_for(model, varied) if by_evidence else varied) or settings[:1]
    else:
        names = [require_choice("setting", setting, settings)]
    figure, axes = get_panels(len(names), ax, f"Choose one, as in setting={names[0]!r}.")

    notes = [] if len(table) > 1 else [_no_search(model)]
    if "score" not in table:
        table["score"] = cross_validate(model).mse
        notes.append("The score is from cross_validate().")
    table["root"] = np.sqrt(table["score"])
    scores = table["root"][table["root"] < 1e100]  # a failed candidate has a huge score
    best = scores.min()
    top = min(scores.max(), max(WORST_SHOWN * best, scores.quantile(0.5, interpolation="higher")))
    hidden = len(table) - int((scores <= top).sum())
    if hidden:
        notes.append(f"{hidden} of {len(table)} candidates scored worse than the top of the scale.")
    if len(table) > 1:
        notes.append(
            EVIDENCE_NOTE if by_evidence else "Lines join the best candidates at each value."
        )

    keys: Keys = {}
    response = axis_label(model.frame.design.response, model.frame.data)
    for name, panel in zip(names, axes, strict=True):
        keys |= _draw(panel, table[table[name].notna()], name, top, by_evidence)
        panel.set(xlabel=name, ylabel="Root score" if by_evidence else f"Root score, {response}")
        if top > best:
            panel.set_ylim(best - 0.08 * (top - best), top + 0.05 * (top - best))
    return finish(figure, axes[0], keys, notes)


def _asked_for(model: Model, varied: list[str]) -> list[str]:
    """The penalized form tries models. Its other settings follow, unless the call lists some."""
    given = model.call.arguments
    return [name for name in varied if name == "scaling" or np.size(given[name]) > 1]


def _no_search(model: Model) -> str:
    if not model.fit.terms or model.call.estimator.is_fixed:
        return "The settings were fixed, so there was no search."
    is_smoothed = any(term.penalties for term in model.fit.terms)
    how = "REML estimated its smoothing" if is_smoothed else "it has no smoothing"
    return f"There was no search: the formula gives one model, and {how}."


def _draw(ax: Axes, table: pd.DataFrame, name: str, top: float, by_evidence: bool) -> Keys:
    table = table.assign(place=_place(ax, table[name]), root=table["root"].clip(upper=10 * top))
    families = {"candidate": table}
    if "gamma" in table and not by_evidence:
        # `neighbors` counts only labels at gamma = 0, and every row above it.
        families = {"gamma = 0": table[table["gamma"] == 0], "gamma > 0": table[table["gamma"] > 0]}
    keys: Keys = {}
    for number, (family, rows) in enumerate(families.items()):
        if len(rows):
            style = series_style(number)
            lowest = rows.groupby("place")["root"].min()
            ax.plot(rows["place"], rows["root"], ls="", ms=3, alpha=0.3, gid="tried", **style)
            line = "" if name == "scaling" or by_evidence else "-"
            (keys[family],) = ax.plot(lowest.index, lowest, ls=line, ms=4, gid="best", **style)
    used = table[table["weight"] > 0]
    if len(used):
        keys["in the fit"] = ax.scatter(
            used["place"], used["root"], 130, "none", edgecolors=BLACK, zorder=3, gid="chosen"
        )
    return keys


def _place(ax: Axes, values: pd.Series) -> Floats:
    """Label the x axis, and place the values on it: on a log scale, with 0 apart at its left."""
    if values.name in ("scaling", "tangent") or values.nunique() == 1:
        codes, distinct = pd.factorize(values, sort=values.name != "scaling")
        name_ticks(ax, [name if isinstance(name, str) else f"{name:g}" for name in distinct])
        return codes.astype(float)
    numbers = values.to_numpy(float)
    tried = np.unique(numbers[numbers > 0])
    logs = np.log10(tried)
    gap = np.ptp(logs) / MOST_TICKS or 1.0
    ticks = {logs[0] - 1.2 * gap: "0"} if (numbers == 0).any() else {}
    for log, value in zip(logs, tried, strict=True):
        if log >= max(ticks, default=-np.inf) + gap:
            ticks[log] = f"{value:.3g}" if value < 1000 else f"{value:.0f}"
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize="small")
    return np.where(numbers > 0, np.log10(np.maximum(numbers, tried[0])), min(ticks))
