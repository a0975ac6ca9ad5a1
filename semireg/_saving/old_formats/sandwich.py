"""The sandwich errors of formats 1 to 3, whose files with data do not hold them."""

import numpy as np

from semireg._gam.factor import NormalEquations
from semireg._gam.fit import PenalizedFit
from semireg._gam.matrix import ModelMatrix


def keep_old_sandwiches(fit: PenalizedFit) -> None:
    """Give a loaded fit the errors that it had: by label unless "cluster", and with plain df."""
    kind = fit.cov_type
    meats = []
    for posterior in fit.posteriors:
        layout = posterior.layout
        matrix = ModelMatrix(layout, fit.assembly.x)
        leverages = posterior.leverages(matrix)
        count = len(leverages)
        residual_df = max(count - leverages.sum(), 1e-10)
        shown = np.maximum(1 - leverages / layout.predictors, 1e-10)
        scores = posterior.working.scores.reshape(count, -1)
        scores = scores / shown[:, None] ** {"HC2": 0.5, "HC3": 1.0}.get(kind, 0)
        if kind == "cluster":
            groups = fit.sample.label_groups
            assert groups is not None
            clusters = groups.max() + 1
            totals = np.zeros((clusters, layout.size + 1))
            for at, rows in matrix.blocks():
                np.add.at(
                    totals[:, :-1], groups[at], rows.scaled(scores[at], layout.predictor).dense
                )
            totals *= np.sqrt(clusters / (clusters - 1) * (count - 1) / residual_df)
            noise = NormalEquations.of_rows(totals)
        else:
            squares = scores[:, :, None] * scores[:, None]
            squares *= count / residual_df if kind == "HC1" else 1
            squares += (1e-12 * squares * (layout.predictors > 1) + 1e-300) * np.eye(
                layout.predictors
            )
            noise = matrix.system(0 * scores, squares.reshape(posterior.working.weights.shape))
        bias = np.nan_to_num(posterior.scale) * posterior.precision
        bias[0] += 1e-300
        meats.append((noise.solve(bias).factor,))
    fit.row_summaries["sandwiches",] = meats
    if kind != "cluster":
        fit.row_summaries["error df",] = fit.posterior_errors.most_df
