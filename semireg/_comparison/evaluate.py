"""Hide labels, tune on the rest, and score on the hidden ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from semireg._comparison import scoring
from semireg._comparison.attempts import attempt
from semireg._comparison.entrants import Methods
from semireg._comparison.evaluation import Evaluation, Outcome
from semireg._comparison.runners import enter
from semireg._comparison.splits import draw_splits, learns_response
from semireg._core.loss import usual_error
from semireg._geometry.metric import Scaling
from semireg._model.call import Options
from semireg._model.frames import label_index
from semireg._report.heading import Heading
from semireg._utils.checks import require_count
from semireg._utils.memory import require_memory
from semireg._utils.runtime import run_jobs


def evaluate(
    formula: str,
    data: Any,
    *,
    n_labeled: int | Sequence[int],
    repeats: int = 10,
    methods: Methods = None,
    opt: bool = True,
    family: Any = None,
    groups: str | None = None,
    scaling: Scaling | None = None,
    search: str = "auto",
    weights: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Evaluation:
    """The error of each method with only a few of the labels, as in Rwebangira and Lafferty (2009).

    Each repeat keeps a random `n_labeled` of the labels and hides the others, whose rows stay as
    unlabeled rows. Every method is tuned and fitted on the same kept labels, and scored on the
    hidden ones. No prediction depends on a hidden value.

    Parameters
    ----------
    formula, data
        As in `llsr`. Rows that have no label to begin with are used, and not scored.
    n_labeled : int or sequence of int
        How many labels to keep. Several counts give a learning curve, and within a repeat a
        larger count keeps the same labels and more.
    repeats : int
        How many random choices of the kept labels to make.
    methods : list or dict, optional
        As in `compare`.
    opt : bool
        Whether to find OPT: the lowest error on the hidden labels among the fit and every
        candidate that its search tried. It shows what tuning lost, and no user could attain it.
        It costs a fit for each candidate.
    family : str or statsmodels family, optional
        As in `compare`.
    groups : str, optional
        A column that marks dependent rows; by default that of a random term. Labels are then kept
        a group at a time, and only groups with no kept label are scored.
    scaling, search
        As in `llsr`, for every method that is not given its own. The paper's is ``search="grid"``.
    weights, missing, seed, progress
        As in `llsr`. The weights also weigh the errors.
    n_jobs : int, optional
        Processes to use, as in joblib. Only the times depend on it.

    Returns
    -------
    Evaluation
        Print it, or use its ``to_frame()``, ``plot()`` and ``scores``.

    See Also
    --------
    compare : The error with the labels that you have.

    Examples
    --------
    >>> from semireg import datasets, evaluate
    >>> df = datasets.load_auto_mpg()
    >>> found = evaluate("mpg ~ weight", df, n_labeled=[10, 100], methods="wkr", search="grid")
    >>> found.to_frame()[["rmse", "opt"]].round().to_numpy().tolist()
    [[6.0, 5.0], [4.0, 4.0]]
    """
    counts = _counts(n_labeled)
    repeats, seed = require_count("repeats", repeats), require_count("seed", seed, 0)
    if not isinstance(opt, bool | np.bool_):
        raise TypeError(f"`opt` must be True or False; got {opt!r}.")
    options = Options(weights, groups, missing, seed, progress)
    shared = {"scaling": scaling, "search": search}
    entrants, frame, sample, notes = enter(formula, data, methods, shared, options, family)
    labels = len(sample.labeled)
    if counts[-1] >= labels:
        raise ValueError(
            f"`n_labeled` must leave some labels to score on, but it is {counts[-1]} and "
            f"{frame.design.response!r} has {labels:,} in rows with every predictor. Keep fewer, "
            "or use compare(), which needs no spare labels."
        )
    if counts[0] < (needed := min(one.call.estimator.labels_needed for one in entrants.values())):
        raise ValueError(f"`n_labeled` must be {needed} or more for a search; got {counts[0]}.")
    each = labels * (len(entrants) * (len(sample.family.classes) or 1) + 2) + 4 * len(
        sample.x
    ) * learns_response(frame)
    require_memory(
        each * len(counts) * repeats,
        f"Keeping the predictions of {len(entrants) * len(counts) * repeats:,} fits at "
        f"{labels:,} labels",
        "Use fewer `repeats`, `methods` or counts in `n_labeled`, or a sample of the rows.",
    )

    splits = draw_splits(frame, sample, counts, repeats, missing)
    heading = Heading.of([frame], [sample])
    measures = tuple(dict.fromkeys(["rmse", heading.measure, "opt", "seconds"]))
    jobs = [(scoring.score, one, split, opt) for split in splits for one in entrants.values()]
    done = iter(run_jobs(attempt, jobs, "Evaluating", n_jobs, progress))
    rows, outcomes = [], {}
    for split in splits:
        outcome = outcomes[len(split.kept), split.repeat] = Outcome(split.scored, {})
        for name, entrant in entrants.items():
            found, _, failure = next(done)
            row = {"n_labeled": len(split.kept), "repeat": split.repeat, "name": name}
            row["method"] = entrant.call.method.name
            row |= {key: np.nan if failure else getattr(found, key) for key in measures}
            rows.append(row | {"failure": failure})
            if not failure:
                outcome.predicted[name] = found.predicted

    if opt and labels - counts[0] > (most := scoring.OPT_ROWS):
        notes.append(f"OPT is approximate: at most {most:,} hidden labels picked its settings.")
    if learns_response(frame):
        notes.append(
            f"{frame.design.response} is learned from the kept labels, so the scale of the errors "
            "may differ between repeats."
        )
    index = label_index(frame, sample)
    unit = usual_error(splits[0].sample)
    return Evaluation(formula, pd.DataFrame(rows), outcomes, index, unit, heading, notes)


def _counts(n_labeled: Any) -> list[int]:
    if not (given := np.array(n_labeled, dtype=object).ravel().tolist()):
        raise ValueError("`n_labeled` must be a count of labels, or several; got none.")
    return sorted({require_count("n_labeled", count, 2) for count in given})
