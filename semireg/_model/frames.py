"""From the model frame, which has the user's rows, to the sample, which has only arrays."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from semireg._core.predictors import Indicators, Predictors
from semireg._core.sample import Sample
from semireg._families import GAUSSIAN, Family
from semireg._formula import ModelFrame, read_frame
from semireg._model.call import Call, Options
from semireg._utils.checks import require_count


class RowCounts(NamedTuple):
    labeled: int
    unlabeled: int
    dropped: int  # for want of a predictor


def read_data(call: Call, data: Any, **changes: Any) -> ModelFrame:
    return read_frame(call.formula, data, replace(call.reading, **changes))


def sample_of(frame: ModelFrame, options: Options, family: Family = GAUSSIAN) -> Sample:
    design = frame.design
    family = family.for_classes(design.response_levels or ())
    sizes = [term.full.stop - term.full.start for term in design.terms]
    coding = Indicators(
        design.full_coding,
        np.repeat(np.arange(len(sizes)), sizes),
        tuple(term.kind for term in design.terms),
        tuple(term.name for term in design.terms),
        design.columns,
        frozenset(term.name for term in design.blocks),
    )
    x = np.ascontiguousarray(frame.x)
    predictors = Predictors(x, coding, design.model_terms, design.has_intercept)
    seed = require_count("seed", options.seed, 0)
    population = frame.totals.complete if frame.totals else 0
    labels = frame.lower, frame.upper, frame.weights
    is_plain = _is_plain(frame, options)
    return Sample(
        predictors, *labels, seed, population, family, frame.trials, frame.groups, is_plain
    )


def _is_plain(frame: ModelFrame, options: Options) -> bool:
    """Say whether the formula, as it was written, has a bare response and only plain terms."""
    design = frame.design
    roles = [term.role for term in design.model_terms]
    if options.groups is not None and "random" in roles:
        roles.remove("random")
    return roles == ["joint"] and design.response_variables == (design.response,)


def row_counts(frame: ModelFrame, sample: Sample) -> RowCounts:
    total = frame.totals.rows if frame.totals else len(frame.kept)
    return RowCounts(len(sample.labeled), sample.rows - len(sample.labeled), total - sample.rows)


def label_index(frame: ModelFrame, sample: Sample) -> pd.Index:
    return frame.data.index[np.flatnonzero(frame.kept)[sample.labeled]]
