"""Time every public operation on the usual table, and at ten times each dimension in turn.

Times are CPU seconds on one thread, from one run. Each operation gets a fresh copy of the fit, so
that it pays for whatever the fit left until it was needed. One that does not apply is left blank.
"""

import pickle
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from after_fit import fitted, seconds
from harness import main, show
from problems import usual

import semireg
from semireg import Result, Study

FORMULA = "y ~ ."


def _saved_and_loaded(thing: Result | Study) -> None:
    with tempfile.TemporaryDirectory() as folder:
        thing.save(Path(folder, "file.semireg"))
        semireg.load(Path(folder, "file.semireg"))


OF_A_FIT = {
    "fitted values": lambda fit: fit.fittedvalues,
    "summary": lambda fit: str(fit.summary()),
    "bands": lambda fit: fit.get_prediction().summary_frame(),
    "slopes": lambda fit: fit.slopes(),
    "draws": lambda fit: fit.draws(count=100),
    "marginal effects": lambda fit: fit.marginal_effects(),
    "term tests": lambda fit: fit.term_tests,
    "adjusted means": lambda fit: fit.adjusted_means("f").to_frame(),
    "tidy, glance, augment": lambda fit: (fit.tidy(), fit.glance(), fit.augment()),
    "smoother matrix": lambda fit: fit.smoother_matrix(),
    "plot": lambda fit: fit.plot("x0"),
    "diagnostic plots": lambda fit: fit.plot_diagnostics(),
    "suggest_labels": lambda fit: fit.suggest_labels(10),
    "save and load": _saved_and_loaded,
    "cross_validate, 2 folds": lambda fit: fit.cross_validate(2),
    "anova, with its fit": lambda fit: semireg.anova(fit.update("~ . - x3"), fit),
}
OF_A_TABLE = {
    "fit": fitted,
    "form='paper'": lambda table: semireg.llsr(FORMULA, table, form="paper", landmarks=3000),
    "form='local'": lambda table: semireg.llsr(FORMULA, table, form="local"),
    "llr": lambda table: semireg.llr(FORMULA, table).fittedvalues,
    "llreg": lambda table: semireg.llreg(FORMULA, table),
    "interval_lwr": lambda table: semireg.interval_lwr(FORMULA, table).fittedvalues,
    "compare, 2 by 2": lambda table: semireg.compare(
        FORMULA, table, methods=["llr", "wkr"], folds=2
    ),
}
# These run in order on one study, since its later estimates reuse the first one's fits.
OF_A_STUDY = {
    "study: first estimate": lambda study: _first_estimate(study),
    "study: by a factor": lambda study: _first_estimate(study, by="f"),
    "study: quantiles": lambda study: study.quantile([0.5, 0.9]),
    "study: coefficients": lambda study: study.coefficients("y ~ x0 + x3"),
    "study: forecast": lambda study: study.forecast([len(study.data) // 2]),
    "study: save and load": _saved_and_loaded,
}


def _has_classes(table: pd.DataFrame) -> bool:
    return not pd.api.types.is_numeric_dtype(table.y)


def _first_estimate(study: Study, **options: str) -> object:
    return study.share(**options) if _has_classes(study.data) else study.mean(**options)


def _time(work: Callable, prepare: Callable) -> float:
    try:
        return seconds(work, prepare, 1)
    except semireg.UnavailableError:
        return np.nan
    finally:
        plt.close("all")


def _study_times(labels: int, **shape: int) -> dict[str, float]:
    everything = usual(labels=shape.get("rows", 2000), **shape)
    family = "multinomial" if _has_classes(everything) else "gaussian"
    study = Study(
        FORMULA, everything.assign(y=everything.y.mask(everything.index >= 0)), family=family
    )
    times = {
        "study: draw and record": _time(
            lambda study: study.record(everything.y[study.draw(labels).index]), lambda: study
        )
    }
    names = list(OF_A_STUDY)[:2] if _has_classes(everything) else OF_A_STUDY
    return times | {name: _time(OF_A_STUDY[name], lambda: study) for name in names}


@cache
def _times(labels: int = 100, **shape: int) -> pd.Series:
    table = usual(labels, **shape)
    saved = pickle.dumps(fitted(table))
    names = ["fit"] if _has_classes(table) else OF_A_TABLE
    with warnings.catch_warnings(action="ignore", category=semireg.SemiregWarning):
        times = {name: _time(OF_A_TABLE[name], lambda: table) for name in names}
        times |= {name: _time(work, lambda: pickle.loads(saved)) for name, work in OF_A_FIT.items()}
        return pd.Series(times | _study_times(labels, **shape))


def _compare(before: dict[str, int], after: dict[str, int]) -> None:
    fitted(usual(30, 100)).plot("x0")  # so that no clock counts an import
    table = pd.DataFrame({"seconds": _times(**before), "tenfold": _times(**after)})
    show(table.assign(multiple=table.tenfold / table.seconds), 2)


def labels() -> None:
    """From 100 labels to 1,000."""
    _compare({}, {"labels": 1000})


def rows() -> None:
    """From 2,000 rows to 20,000."""
    _compare({}, {"rows": 20_000})


def columns() -> None:
    """From 8 numeric columns to 80."""
    _compare({}, {"columns": 80})


def levels() -> None:
    """From a factor of 4 levels to one of 40."""
    _compare({}, {"levels": 40})


def classes() -> None:
    """From a response of 3 classes to one of 30."""
    _compare({"classes": 3}, {"classes": 30})


if __name__ == "__main__":
    main(__doc__, [labels, rows, columns, levels, classes])
