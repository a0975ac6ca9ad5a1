"""What choosing the family gains over family="gaussian", on the hundred real tables."""

import numpy as np
import pandas as pd
from harness import main, show
from many import problems

from semireg import llsr

ALPHA = 0.05


def scores(problem, family: str | None) -> dict[str, float]:
    """Score one fit on its hidden rows. The interval score is Gneiting and Raftery's."""
    fit = llsr("y ~ .", problem.frame, family=family)
    hidden = problem.hidden
    truth = problem.truth[hidden]
    low, high = fit.get_prediction().conf_int(obs=True, alpha=ALPHA).to_numpy()[hidden].T
    outside = np.maximum(low - truth, 0) + np.maximum(truth - high, 0)
    return {
        "rmse": np.sqrt(np.mean((fit.fittedvalues[hidden] - truth) ** 2)),
        "interval score": np.mean(high - low + 2 / ALPHA * outside),
        "covered": np.mean(outside == 0),
        "negative limits": np.mean(low < 0) if problem.truth.min() >= 0 else np.nan,
        "root": fit.settings.get("family") == "square_root",
    }


def choice() -> None:
    """Ratios are geometric means over the tables, and shares are plain means."""
    rows = [
        {"table": problem.name, "family": family or "chosen"} | scores(problem, family)
        for problem in problems()
        for family in (None, "gaussian")
    ]
    means = pd.DataFrame(rows).groupby(["family", "table"]).mean()
    ratios = (means.loc["chosen"] / means.loc["gaussian"])[["rmse", "interval score"]]
    show(pd.DataFrame({"ratio": np.exp(np.log(ratios).mean()), "worst": ratios.max()}), 3)
    show(means.groupby("family")[["covered", "negative limits", "root"]].mean(), 3)


if __name__ == "__main__":
    main(__doc__, [choice])
