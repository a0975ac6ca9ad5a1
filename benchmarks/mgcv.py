"""Fit a batch of models with R's mgcv, in one call of the Rscript that is on the PATH."""

import json
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import normal_interval

SCRIPT = Path(__file__).with_suffix(".R")


class Model(NamedTuple):
    formula: str
    rows: pd.DataFrame  # R drops those without a response
    new: pd.DataFrame  # where to predict
    family: str = "gaussian()"
    exclude: str | None = None  # a random effect to leave out of predictions, such as "s(site)"
    large: bool = False  # use bam, with discretized predictors
    mixed: str | None = None  # use gamm with these arguments, or gam if that does not converge


@dataclass
class Answer:
    """What R found. The fields that have defaults are filled in only when they are asked for."""

    link: np.ndarray
    seconds: float  # to fit and predict, without starting R or reading the tables
    peak_gib: float
    link_error: list[float] | None = None
    edf: float | None = None
    scale: float | None = None
    estimate: dict[str, float] | None = None  # by linear column, as are the two kinds of error
    std_error: dict[str, float] | None = None
    robust_error: dict[str, float] | None = None
    p_value: dict[str, float] | None = None  # by smooth term
    excluded_variance: float | None = None
    multiple: float | None = None  # of link_error, for a simultaneous 95% band

    def band(self) -> np.ndarray:
        return normal_interval(self.link, self.link_error)

    def simultaneous_band(self) -> np.ndarray:
        return self.link[:, None] + self.multiple * np.outer(self.link_error, [-1, 1])

    def prediction_interval(self) -> np.ndarray:
        variance = np.square(self.link_error) + self.scale + self.excluded_variance
        return normal_interval(self.link, np.sqrt(variance))

    def conf_int(self, column: str) -> np.ndarray:
        return normal_interval(self.estimate[column], self.std_error[column])


def _write_job(model: Model, number: int, folder: Path) -> dict:
    classes = {}
    for part, table in (("rows", model.rows), ("new", model.new)):
        table.to_csv(folder / f"{part}{number}.csv", index=False)
        numeric = table.dtypes.map(pd.api.types.is_numeric_dtype)
        classes[part] = np.where(numeric, "numeric", "factor").tolist()
    fitter, method = ("bam", "'fREML', discrete = TRUE") if model.large else ("gam", "'REML'")
    call = f"{fitter}({model.formula}, family = {model.family}, data = rows, method = {method})"
    if model.mixed:
        given = f"{model.formula}, family = {model.family}, data = rows, {model.mixed}"
        mixed = f"gamm({given}, method = 'REML', verbosePQL = FALSE)$gam"
        call = f"tryCatch({mixed}, error = function(e) {call})"
    return {"call": call, "classes": classes, "exclude": model.exclude}


def fit(
    models: Iterable[Model], inference: bool = False, simultaneous: bool = False
) -> list[Answer]:
    """Each model's fit by REML. ``inference`` adds standard errors, coefficients and tests."""
    wanted = {"inference": inference or simultaneous, "simultaneous": simultaneous}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        jobs = [_write_job(one, number, folder) | wanted for number, one in enumerate(models, 1)]
        (folder / "jobs.json").write_text(json.dumps(jobs))
        subprocess.run(["Rscript", SCRIPT, folder], check=True)
        answers = json.loads((folder / "answers.json").read_text())
        return [
            Answer(np.fromfile(folder / f"link{number}"), **answer)
            for number, answer in enumerate(answers, 1)
        ]


def fit_batches(batches: dict[Any, list[Model]], **wanted: bool) -> dict[Any, list[Answer]]:
    """`fit` for several lists of models, which still starts R only once."""
    answers = iter(fit(chain(*batches.values()), **wanted))
    return {key: list(islice(answers, len(models))) for key, models in batches.items()}
