"""Notes on labels that look wrong, or that the family does not suit, each with its remedy."""

from collections.abc import Iterator, Sequence

import numpy as np

from semireg._gam.fit import PenalizedFit
from semireg._inference import adequacy
from semireg._inference.rows import impossible_means
from semireg._inference.strays import Strays
from semireg._model.model import Model
from semireg._utils.markup import number
from semireg._utils.types import Ints

MOST_ROWS = 5  # that a note names


def label_notes(model: Model, strays: Sequence[Strays]) -> list[str]:
    """A mistaken label distorts the fit and the labels' range, so it silences the other notes."""
    found = [_stray_note(model, one) for one in strays]
    is_distorted = any(one.kind != "means" for one in strays)
    return found if is_distorted else [*found, *_family_notes(model)]


def named_rows(model: Model, labels: Ints) -> str:
    """Such as "row 3" or "rows 'a', 'b' and 'c'", by the caller's index."""
    names = [
        repr(name) if isinstance(name, str) else str(name).removesuffix(" 00:00:00")
        for name in model.label_index[labels[:MOST_ROWS]].tolist()
    ]
    names += [f"{len(labels) - MOST_ROWS:,} more"] * (len(labels) > MOST_ROWS)
    return f"rows {', '.join(names[:-1])} and {names[-1]}" if names[1:] else f"row {names[0]}"


def _family(model: Model, name: str) -> str:
    return f'{"" if isinstance(model.fit, PenalizedFit) else "llsr with "}family="{name}"'


def _stray_note(model: Model, strays: Strays) -> str:
    response, many = model.frame.design.response, len(strays.labels) > 1
    rows, them = named_rows(model, np.sort(strays.labels)), "them" if many else "it"
    subject = f"R{rows[1:]}"
    if strays.kind in ("totals", "means"):
        return (
            f"{subject} look{'s' * (not many)} like the column {strays.kind} of the rows above. "
            f"If so, drop {them} and fit again."
        )
    resist = ""
    if model.sample.family.resists_outliers:
        resist = f" The fit gives {them} little weight, but the LOOCV RMSE counts {them} in full."
    elif model.sample.likelihood.is_quadratic:
        resist = f" Otherwise {_family(model, 'student')} resists {them}."
    if strays.kind == "code":
        name = model.frame.design.response_variables[0]
        return (
            f"{name} is {strays.size:.12g} in {rows}, which looks like a code for a missing value. "
            f"If so, make it NaN.{resist}"
        )
    size = f"{abs(strays.size):.1f}" if abs(strays.size) < 10 else number(abs(strays.size), 2)
    others = f"the other values of {response}"
    if strays.kind == "residual":
        others = f"{'their' if many else 'its'} leave-one-out fit"
    where = "from" if many else "above" if strays.size > 0 else "below"
    verb = "are up to" if many else "is"
    return f"{subject} {verb} {size} SD {where} {others}. Check {them} for a mistake.{resist}"


def _family_notes(model: Model) -> Iterator[str]:
    response, kind = model.frame.design.response, adequacy.response_kind(model)
    outside = adequacy.out_of_range(model)
    if kind == "binary":
        beyond = f", and {_how_many(model, outside)} outside 0 to 1" if outside else ""
        yield f"{response} is 0 or 1{beyond}; try {_family(model, 'binomial')}."
    elif kind == "count":
        beyond = ""
        if outside and outside.below:
            beyond = f", and {_how_many(model, outside._replace(above=0))} negative"
        yield (
            f"{response} looks like a count{beyond}; try {_family(model, 'poisson')} or "
            '"negative_binomial".'
        )
    elif outside:
        yield _range_note(model, outside)
    if model.sample.family.is_bounded:
        yield from filter(None, [impossible_means(model, adequacy.checked_values(model))])
    if (dispersion := adequacy.overdispersion(model)) is not None:
        remedy = model.sample.family.overdispersion_remedy or "try another family"
        yield (
            f"{response} is overdispersed: its variance is {number(dispersion, 2)} times what the "
            f"family allows, so the fit is too rough and its intervals too narrow; {remedy}."
        )


def _how_many(model: Model, outside: adequacy.OutOfRange) -> str:
    count = outside.below + outside.above
    if outside.checked < model.sample.rows:
        return f"about {number(100 * count / outside.checked, 1)}% of the fitted values are"
    return "1 fitted value is" if count == 1 else f"{count:,} fitted values are"


def _range_note(model: Model, outside: adequacy.OutOfRange) -> str:
    response, top = model.frame.design.response, f"{outside.top:g}"
    if outside.above:
        where = f"outside 0 to {top}" if outside.below else f"above {top}"
        return (
            f"{_how_many(model, outside).replace('about', 'About')} {where}, though no label is. "
            f"If {response} is a share, fit its counts as cbind(yes, no) by "
            f'{_family(model, "binomial")}, or fit the share from 0 to 1 by family="beta".'
        )
    remedy = _family(model, "gamma")
    if model.sample.y.min() == 0:
        remedy = _family(model, "tweedie")
    count = _how_many(model, outside).replace("about", "About")
    return f"{count} negative, though no label is; try {remedy}."
