"""Errors and intervals when rows are not independent, as with repeated measurements."""

from functools import partial
from typing import NamedTuple

import mgcv
import numpy as np
import pandas as pd
from harness import by_key, each, held, interval_scores, main, rms, show_means

from semireg import Result, llr, llsr

SUBJECTS, VISITS, NEW_SUBJECTS, EFFECT = 30, 4, 200, 0.5


class Study(NamedTuple):
    frame: pd.DataFrame
    new: pd.DataFrame  # with responses that the fit does not see


def _subjects(rng: np.random.Generator, names: list[str], visits: int) -> pd.DataFrame:
    """Each subject has its own level and treatment, and a predictor that moves a little."""
    own = np.repeat(np.arange(len(names)), visits)
    a = rng.normal(size=len(names))[own] + rng.normal(0, 0.3, len(own))
    noise = rng.normal(0, 0.5, len(names))[own] + rng.normal(0, 0.3, len(own))
    table = pd.DataFrame({"subject": np.array(names)[own], "a": a, "treated": own % 2})
    return table.assign(y=np.sin(2 * a) + EFFECT * table.treated + noise)


def repeated_measurements(seed: int) -> Study:
    rng, names = np.random.default_rng(seed), [f"s{i}" for i in range(SUBJECTS + NEW_SUBJECTS)]
    return Study(_subjects(rng, names[:SUBJECTS], VISITS), _subjects(rng, names[SUBJECTS:], 1))


def _new_row_scores(fit: Result, new: pd.DataFrame) -> dict[str, float]:
    prediction = fit.get_prediction(new)
    errors = {"RMSE": rms(prediction.predicted_mean - new.y), "LOOCV RMSE": fit.loocv**0.5}
    return errors | interval_scores(prediction.conf_int(obs=True), new.y)


def _mgcv_scores(answer: mgcv.Answer, new: pd.DataFrame) -> dict[str, float]:
    scores = interval_scores(answer.prediction_interval(), new.y)
    return {"RMSE": rms(answer.link - new.y)} | scores


def _grouped_scores(formula: str, groups: str | None, study: Study) -> dict[str, float]:
    fit = llsr(formula, study.frame, groups=groups)
    effects = fit.coefficients if "s(" in formula else fit.marginal_effects()
    ends = effects.loc["treated", ["conf_low", "conf_high"]]
    return _new_row_scores(fit, study.new) | {"effect's coverage": held(ends, EFFECT)}


def groups(runs: int = 150) -> None:
    """Thirty subjects seen four times, scored on new subjects; and their treatment's 95% interval.

    The joint smooth and the fit that ignores the groups get a third of the runs.
    """
    studies, found = list(map(repeated_measurements, range(runs))), {}
    fewer = studies[: max(2, runs // 3)]
    for formula, column, own in (
        ("y ~ s(a) + treated", "subject", studies),
        ("y ~ a + treated", "subject", fewer),
        ("y ~ s(a) + treated", None, fewer),
    ):
        found[f"{formula}, groups={column}"] = each(partial(_grouped_scores, formula, column), own)
    # mgcv needs a known subject in the new rows, though its effect is then left out.
    formula = "y ~ s(a) + treated + s(subject, bs = 're')"
    models = (
        mgcv.Model(formula, frame, new.assign(subject="s0"), exclude="s(subject)")
        for frame, new in studies
    )
    found["mgcv, random subjects"] = [
        _mgcv_scores(answer, new) | {"effect's coverage": held(answer.conf_int("treated"), EFFECT)}
        for answer, (_, new) in zip(mgcv.fit(models, inference=True), studies, strict=True)
    ]
    show_means(found)


def _known_and_new(case: tuple[str, int, int]) -> dict[str, float]:
    method, count, seed = case
    rng, names = np.random.default_rng(seed), [f"s{i}" for i in range(count + NEW_SUBJECTS)]
    visits, new = _subjects(rng, names[:count], VISITS + 1), _subjects(rng, names[count:], 1)
    later = visits.groupby("subject").tail(1)
    if method == "llr":
        fit = llr("y ~ a + treated", visits.drop(later.index), h="auto", groups="subject")
    else:
        fit = llsr("y ~ s(a) + treated", visits.drop(later.index), groups="subject")
    effects = fit.marginal_effects() if method == "llr" else fit.coefficients
    found = {"effect's coverage": held(effects.loc["treated", ["conf_low", "conf_high"]], EFFECT)}
    for name, rows in (("new", new), ("known", later)):
        scores = interval_scores(fit.get_prediction(rows).conf_int(obs=True), rows.y)
        found |= {f"{name}: {key}": value for key, value in scores.items()}
    return found


def few_groups(runs: int = 200) -> None:
    """Intervals for new subjects and for known ones' next visit. llr gets a tenth of the runs."""
    cases = [("llsr", 8, runs), ("llsr", 30, runs // 2), ("llr", 30, runs // 10)]
    show_means(
        {
            f"{method}, {count} subjects": each(
                _known_and_new, [(method, count, seed) for seed in range(max(own, 2))]
            )
            for method, count, own in cases
        }
    )


def _fold_errors(study: Study) -> dict[str, dict]:
    frame = study.frame.assign(batch=np.arange(len(study.frame)) // VISITS % 5)
    fit = llsr("y ~ s(a) + treated", frame)
    actual = rms(fit.predict(study.new) - study.new.y)
    return {
        f"folds={folds!r}": {"over new subjects' RMSE": fit.cross_validate(folds).rmse / actual}
        for folds in ("batch", 5)
    }


def folds(runs: int = 20) -> None:
    """Cross-validated RMSE from five batches of whole subjects, and from five random folds."""
    show_means(by_key(each(_fold_errors, map(repeated_measurements, range(runs)))))


if __name__ == "__main__":
    main(__doc__, [groups, few_groups, folds])
