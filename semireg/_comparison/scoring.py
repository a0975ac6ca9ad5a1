"""One method on one split: its error on the hidden labels, and the best that it could have had."""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from semireg._comparison.runners import Runner
from semireg._comparison.splits import Split
from semireg._core.estimator import Estimator
from semireg._core.loss import error, mse
from semireg._core.refit import refit
from semireg._core.sample import Sample
from semireg._model.fitting import require_supported
from semireg._utils.exceptions import SizeLimitError
from semireg._utils.runtime import heartbeat, single_threaded
from semireg._utils.types import Floats, Ints

OPT_ROWS = 2000  # past this many hidden labels, a sample of them picks the best candidate


class Score(NamedTuple):
    predicted: Floats
    rmse: float
    loss: float
    opt: float
    seconds: float  # without the time that ``opt`` took


def score(runner: Runner, split: Split, opt: bool) -> Score:
    runner.require_fit()
    estimator, judge, scored = runner.call.estimator, split.sample, split.scored
    sample = replace(runner.sample, lower=judge.lower, upper=judge.upper)
    require_supported(runner.call, sample, "the response")
    if len(split.kept) < estimator.labels_needed:
        raise ValueError(f"Too few labels: this search needs {estimator.labels_needed}.")
    start = perf_counter()
    choice, predicted = refit(estimator, sample, split.hidden, rows=sample.labeled[scored])
    if not np.isfinite(loss := error(judge, predicted, scored)):
        raise ValueError("Some predictions are not finite.")
    seconds = perf_counter() - start
    best = min(loss, _hindsight(estimator, choice.candidates, sample, split)) if opt else np.nan
    return Score(predicted, mse(judge, predicted, scored) ** 0.5, loss, best, seconds)


def _hindsight(
    estimator: Estimator, candidates: Sequence[Any], sample: Sample, split: Split
) -> float:
    """The lowest error of any candidate on the hidden labels."""
    hidden = split.hidden

    def loss(settings: Any, labels: Ints) -> float:
        heartbeat()
        try:
            predicted = refit(estimator, sample, hidden, settings, sample.labeled[labels]).predicted
        except SizeLimitError:  # a search may try a graph on fewer nodes than its fit needs
            return np.inf
        return found if (found := error(split.sample, predicted, labels)) < np.inf else np.inf

    if not candidates:
        return np.inf
    some = np.random.default_rng(sample.seed).permutation(split.scored)[:OPT_ROWS]
    with single_threaded():
        best = min(candidates, key=lambda settings: loss(settings, some))
    return loss(best, split.scored)
