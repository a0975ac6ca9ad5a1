"""Rank methods on folds that they share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from semireg._comparison.attempts import Attempt, attempt
from semireg._comparison.comparison import Comparison
from semireg._comparison.entrants import Methods
from semireg._comparison.facts import caveats, measure
from semireg._comparison.fitted import contest_of, read_fits
from semireg._comparison.runners import Contest, Runner, enter
from semireg._core.estimator import Estimator
from semireg._core.loss import error, mse, usual_error
from semireg._core.refit import refit
from semireg._core.sample import Sample
from semireg._core.splitters import Fold, by_label, fold_numbers, make_folds, tested_labels
from semireg._geometry.metric import Scaling
from semireg._inference.paired import error_gap
from semireg._model.call import Options
from semireg._model.fitting import fit_model
from semireg._model.folds import read_folds
from semireg._model.frames import label_index
from semireg._report.heading import Heading
from semireg._result.result import Result, as_result, model_of
from semireg._utils.checks import require_count
from semireg._utils.runtime import run_jobs
from semireg._utils.types import Floats

GAP, OF_WHOLE = ("difference", "difference_se"), ("loocv_rmse", "edf", "seconds")


def compare(
    formula: str | Mapping[str, Result] | Sequence[Result],
    data: Any = None,
    *,
    methods: Methods = None,
    folds: Any = 10,
    family: Any = None,
    groups: str | None = None,
    scaling: Scaling | None = None,
    search: str = "auto",
    weights: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Rank methods by their error on the same folds, with each search repeated in every fold.

    A fold's labels are hidden and its rows are kept as unlabeled rows. A method that cannot be
    fitted, for its size or any other reason, becomes a row that gives the reason. A method that
    has no families is fitted by least squares. One that has no ``s()``, ``linear()``, offsets or
    random effects gets their variables as plain terms. Notes under the table say so.

    Parameters
    ----------
    formula : str, or dict or list of Result
        As in `llsr`. Or fitted results, which must share their labeled rows, response and
        weights, and may differ in their terms, families and groups. Each is refitted as it was
        called.
    data : DataFrame
        A pandas, polars, pyarrow or Dask table. It is never changed. Not with fitted results.
    methods : list or dict, optional
        By default `llsr`, `wkr`, `llr`, `llreg` and `interval_lwr`. Each is an estimator or its
        name; to give it arguments, use a pair such as ``("llr", {"h": 0.5})`` or a
        ``functools.partial``. A dict's keys name the rows. The paper's estimator is
        ``("llsr", {"form": "local"})``.
    folds : int, "loo", str, Series or scikit-learn splitter
        As in `Result.cross_validate`.
    family : str or statsmodels family, optional
        As in `llsr`, for its penalized form. It also names the loss that ranks the methods: a
        deviance for shares, counts (always Poisson's) and gamma, the absolute error for "student",
        and otherwise the RMSE. By default that is the methods' own loss, if they share one.
    groups : str, optional
        A column that marks dependent rows. Folds leave out whole groups, and standard errors allow
        for them. By default they are those of a random term, or the coarsest of any fitted result.
    scaling, search
        As in `llsr`, for every method that is not given its own. A `search` makes `llsr` local.
    weights, missing, seed, progress
        As in `llsr`. The weights also weigh the errors.
    n_jobs : int, optional
        Processes to use for the folds, as in joblib. Only the times depend on it.

    Returns
    -------
    Comparison
        Print it, or use its ``to_frame()``, ``plot()`` and ``fits``.

    See Also
    --------
    evaluate : The error with fewer labels than you have.

    Notes
    -----
    The standard error of a difference treats the errors of labels, or of groups, as independent.
    The folds share most of their labels, so it is somewhat too small. A verdict allows for that,
    and by Tukey's method for picking the best of several: among equally good methods, some method
    is called worse in at most about 5% of tables.

    Examples
    --------
    >>> from semireg import compare, datasets, llr
    >>> df = datasets.load_airquality()
    >>> found = compare("ozone ~ temp + wind", df, methods=["wkr", llr], search="grid")
    >>> found.to_frame()["verdict"].to_dict()
    {'WKR': 'best', 'LLR': 'tie'}
    >>> fits = {terms: llr(f"ozone ~ {terms}", df, h=1) for terms in ["wind", "temp + wind"]}
    >>> compare(fits).best
    'temp + wind'
    """
    seed = require_count("seed", seed, 0)
    shared = {"scaling": scaling, "search": search}
    if isinstance(formula, Mapping | list | tuple):
        reading = {"weights": weights, "missing": missing}
        _require_unset({"data": data, "methods": methods, **shared, **reading})
        given = read_fits(formula)
        contest = contest_of(given, family, groups, seed)
        jobs: list[tuple] = [(_measured, fit) for fit in given.values()]
    elif not isinstance(formula, str) or data is None:
        raise TypeError(
            "compare takes a formula and `data`, as in compare('y ~ x', df), or a dict of fitted "
            "results, as in compare({'a': fit_a, 'b': fit_b})."
        )
    else:
        options = Options(weights, groups, missing, seed, progress)
        contest = enter(formula, data, methods, shared, options, family)
        jobs = [(_fitted, runner, data) for runner in contest.runners.values()]

    runners, frame, judge, _ = contest
    needed = min(runner.call.estimator.labels_needed for runner in runners.values())
    parts = make_folds(read_folds(folds, frame, judge), judge, needed)
    whole = dict(zip(runners, run_jobs(attempt, jobs, "Fitting", None, progress), strict=True))
    live = {name: runner for name, runner in runners.items() if not whole[name].failure}
    return _rank(contest, whole, _cross_validate(live, parts, n_jobs, progress), parts)


def _require_unset(arguments: Mapping[str, Any]) -> None:
    defaults = {"search": "auto", "missing": "drop"}
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, str) and value == defaults.get(name)):
            raise TypeError(
                f"`{name}` does not apply to fitted results, which bring their own. Leave it "
                "out, or give a formula in their place."
            )


def _fitted(runner: Runner, data: Any) -> tuple[Result, dict[str, Any]]:
    runner.require_fit()
    return _measured(as_result(fit_model(runner.call, runner.frame), data))


def _measured(fit: Result) -> tuple[Result, dict[str, Any]]:
    return fit, measure(model_of(fit))


def _predict_fold(estimator: Estimator, sample: Sample, fold: Fold) -> Floats:
    if (left := len(sample.labeled) - len(fold.hidden)) < estimator.labels_needed:
        raise ValueError(
            f"It leaves {left} labels, and this search needs {estimator.labels_needed}."
        )
    predicted = refit(estimator, sample, fold.hidden, rows=sample.labeled[fold.tested]).predicted
    if not np.isfinite(predicted).all():
        raise ValueError("Some predictions are not finite.")
    return predicted


def _cross_validate(
    runners: Mapping[str, Runner], parts: Sequence[Fold], n_jobs: int | None, progress: bool | None
) -> dict[str, Attempt]:
    """Each method's held-out predictions, with the mean time of a fold."""
    jobs = [
        (_predict_fold, r.call.estimator, r.sample, part)
        for r in runners.values()
        for part in parts
    ]
    done = iter(run_jobs(attempt, jobs, "Comparing", n_jobs, progress))
    found = {}
    for name in runners:
        own = [next(done) for _ in parts]
        if failures := [f"In fold {i}: {one.failure}" for i, one in enumerate(own) if one.failure]:
            found[name] = Attempt(None, np.nan, failures[0])
        else:
            predicted = by_label(parts, [one.value for one in own])
            found[name] = Attempt(predicted, float(np.mean([one.seconds for one in own])))
    return found


def _rank(
    contest: Contest,
    whole: Mapping[str, Attempt],
    held_out: Mapping[str, Attempt],
    parts: Sequence[Fold],
) -> Comparison:
    runners, frame, judge, notes = contest
    _, frames, samples, _ = zip(*runners.values(), strict=True)
    heading = Heading.of([frame, *frames], [judge, *samples])
    sample = judge.hiding(np.delete(np.arange(len(judge.y)), tested_labels(parts)))
    predicted = {name: one.value for name, one in held_out.items() if not one.failure}
    errors = {name: error(sample, own) for name, own in predicted.items()}
    ranked = sorted(errors, key=errors.__getitem__)
    measures = tuple(dict.fromkeys(["rmse", heading.measure]))
    rows, margins = [], {}
    for name in [*ranked, *(name for name in runners if name not in errors)]:
        call = runners[name].call
        row: dict[str, Any] = {"name": name, "method": call.method.name, "formula": call.formula}
        row |= dict.fromkeys((*measures, *GAP), np.nan) | {"verdict": "failed"}
        row |= dict.fromkeys(OF_WHOLE, np.nan) | {"settings": ""}
        row["failure"] = whole[name].failure or held_out[name].failure
        if name in errors:
            gap = error_gap(sample, predicted[name], predicted[ranked[0]])
            row |= {"rmse": mse(sample, predicted[name]) ** 0.5, heading.measure: errors[name]}
            row |= {"difference": gap.difference, "difference_se": gap.se}
            row |= {"seconds": held_out[name].seconds, **whole[name].value[1]}
            verdict, margins[name] = (
                gap.verdict(usual_error(sample), len(ranked)),
                gap.margin(len(ranked)),
            )
            row["verdict"] = "best" if name == ranked[0] else verdict
        rows.append(row)

    index = label_index(frame, sample)
    fits = {name: whole[name].value[0] for name in ranked}
    return Comparison(
        pd.DataFrame(rows).set_index("name"),
        fits,
        heading.predictions({name: predicted[name] for name in ranked}, index),
        pd.Series(fold_numbers(parts), index, name="fold"),
        margins,
        heading,
        [*notes, *caveats({name: model_of(fit) for name, fit in fits.items()})],
    )
