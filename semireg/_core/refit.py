"""Hide some labels, fit again, and predict them."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from semireg._core.estimator import Choice, Estimator
from semireg._core.sample import Sample
from semireg._utils.types import Floats, Ints


class Refit(NamedTuple):
    choice: Choice
    predicted: Floats


def refit(
    estimator: Estimator,
    sample: Sample,
    hidden: Ints,
    settings: Any = None,
    rows: Ints | None = None,
    labels_only: bool = False,
) -> Refit:
    """Fit with the ``hidden`` labels unknown, and predict at ``rows``: by default at those labels.

    Without ``settings`` the estimator chooses its own. The hidden rows stay as unlabeled rows,
    unless ``labels_only`` drops every unlabeled row.
    """
    return next(refit_each(estimator, sample, hidden, [settings], rows, labels_only))


def refit_each(
    estimator: Estimator,
    sample: Sample,
    hidden: Ints,
    candidates: Iterable[Any],
    rows: Ints | None = None,
    labels_only: bool = False,
) -> Iterator[Refit]:
    """Do a ``refit`` at each of several settings, which share the work on the training sample."""
    training = sample.hiding(hidden)
    x = sample.x[sample.labeled[hidden] if rows is None else rows]
    if labels_only:
        training = training.take(training.labeled)
    for settings in candidates:
        if settings is None:
            choice, fit = estimator.estimate(training)
        else:
            choice = Choice(settings)
            fit = estimator.fit(training, settings)
        yield Refit(choice, fit.guess(x))
