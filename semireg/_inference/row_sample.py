"""Which rows an average over a large table is taken over, and the error of using only those.

The rows are spread evenly through the table, and are weighted to have the means of all rows in
the design's columns (linear calibration). An average of anything linear in those is then exact.
"""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
from scipy import linalg, sparse

from semireg._inference.averager import Cells
from semireg._inference.levels import members
from semireg._model.model import Model
from semireg._utils.types import Bools, Floats, Ints

AVERAGED_ROWS = 5000  # the most
FEWEST_ROWS = 300
FEWEST_IN_CELL = 40
WORK = 4e6  # a fit with terms averages fewer rows where rows x variables x basis would exceed this
FEWEST_POINTS = 12_000  # rows x settings; the effects of very many levels take fewer rows still
ROWS_PER_CONTROL = 10  # of a sample, for each column to which it is calibrated
RANDOM_GROUPS = 200  # into which a sample is dealt, to find the error of its average
Errors = Callable[[Floats], Floats]  # from rows by values, to values by independent errors


def usable_rows(model: Model, varied: Collection[str]) -> Bools:
    """Mark all rows but those that a linear term puts at a level with no label, unless varied."""
    lacks_label = np.zeros(len(model.sample.x), bool)
    for variable in model.variables.values():
        if variable.is_factor and variable.name not in varied:
            lacks_label |= ~variable.has_label[variable.values]
    lacks_label[lacks_label] = model.fit.is_unknown_at(model.sample.x[lacks_label])
    return ~lacks_label


def row_budget(model: Model, settings: int = 0, effort: float = 1) -> int:
    """Choose how many rows to average, for each variable's effect or for so many ``settings``."""
    fit = model.fit
    design = model.frame.design
    if not fit.terms:
        return AVERAGED_ROWS
    passes = max(len(design.effect_variables), settings / 2, 1)
    fewest = np.clip(effort * FEWEST_POINTS / max(settings, 1), FEWEST_IN_CELL, FEWEST_ROWS)
    passes *= max(len(fit.family.classes), 1)
    rows = effort * WORK / passes / max(fit.floats_per_point, len(design.columns))
    return int(min(max(rows, fewest), AVERAGED_ROWS))


def row_masses(model: Model) -> Floats:
    """Count the rows that each row of the sample stands for: many, if it is from a Dask table."""
    at_hand = len(model.sample.x) - model.counts.labeled
    return np.where(model.sample.is_labeled, 1, model.counts.unlabeled / max(1, at_hand))


def sampled_rows(
    model: Model,
    usable: Bools,
    codes: Ints | None = None,
    count: int = 1,
    most: int | None = None,
    to_fitted: bool = False,
) -> tuple[Ints, Cells]:
    """Choose about ``most`` usable rows, with their shares in the cell of each of ``count`` codes.

    With ``to_fitted`` they are calibrated to the fitted values too.
    """
    sample = model.sample
    most = most or row_budget(model)
    masses = row_masses(model)
    order = sample.some_rows(len(sample.x), usable)
    cells = [order] if codes is None else [order[at] for at in members(codes[order], count)]
    chosen = []
    shares = []
    errors = {}
    start = 0
    for code, rows in enumerate(cells):
        size = min(len(rows), max(FEWEST_IN_CELL, most * len(rows) // max(len(order), 1)))
        some = rows[((np.arange(size) + 0.5) * len(rows) / max(size, 1)).astype(int)]
        chosen.append(some)
        shares.append(masses[some] / masses[some].sum())
        if size < masses[rows].sum():
            controls = sample.x[:, _control_columns(model, size)]
            if to_fitted and model.fit.terms:
                controls = np.column_stack([controls, model.at_rows.values])
            shares[-1], errors_of = _calibrated(controls, masses, rows, some)
            errors[code] = slice(start, start + size), errors_of
        start += size
    sampling = partial(_sampling_errors, errors, count) if errors else None
    of_row = np.repeat(np.arange(count), [len(some) for some in chosen])
    return np.concatenate(chosen), Cells(of_row, np.concatenate(shares), count, sampling)


def _control_columns(model: Model, rows: int) -> list[int]:
    """Choose the columns of as many of the narrowest terms as so many rows can be weighted to."""
    design = model.frame.design
    columns: list[int] = []
    for term in sorted((range(len(design.columns))[t.columns] for t in design.terms), key=len):
        if len(columns) + len(term) <= rows / ROWS_PER_CONTROL:
            columns += term
    return columns


def _calibrated(controls: Floats, masses: Floats, rows: Ints, some: Ints) -> tuple[Floats, Errors]:
    """Weight ``some`` of the ``rows`` to the means of all, and find the errors of their averages.

    Those errors are the residuals from the controls, summed in groups with random signs.
    """
    total = masses[rows].sum()
    roots = np.sqrt(masses[some] / masses[some].sum())
    centred = controls[some] - np.bincount(rows, masses[rows], len(masses)) @ controls / total
    centred = centred[:, np.isfinite(centred).all(axis=0) & (np.ptp(centred, axis=0) > 0)]
    design = roots[:, None] * np.column_stack([np.ones(len(some)), centred / centred.std(axis=0)])
    left, sizes, right = linalg.svd(design, full_matrices=False)
    is_kept = sizes > 1e-7 * sizes[0]
    axes = left[:, is_kept]
    shares = roots * (axes @ (right[is_kept, 0] / sizes[is_kept]))

    # The rows at hand may be a sample too, whose error no calibration to them removes.
    inherited = np.sqrt(np.sum(masses[rows] ** 2 - masses[rows]) / np.sum(roots**4)) / total
    signs = np.random.default_rng(0).choice([-1, 1], len(some))
    weights = signs * roots * np.sqrt(1 - len(some) / total)
    places = np.arange(len(some)) % RANDOM_GROUPS, np.arange(len(some))
    group_sums = sparse.csr_array((weights, places), (RANDOM_GROUPS, len(some)))

    def errors(values: Floats) -> Floats:
        values = roots[:, None] * (values - roots**2 @ values)
        return (group_sums @ (values - (1 - min(inherited, 1)) * axes @ (axes.T @ values))).T

    return shares / shares.sum(), errors


def _sampling_errors(cells: dict[int, tuple[slice, Errors]], count: int, values: Floats) -> Floats:
    errors = np.zeros((count, values.shape[1], RANDOM_GROUPS))
    for code, (rows, errors_of) in cells.items():
        errors[code] = errors_of(values[rows])
    return errors
