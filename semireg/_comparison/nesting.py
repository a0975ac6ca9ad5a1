"""Which terms one formula adds to another."""

from semireg._core.model_term import ModelTerm, NamedTerm
from semireg._formula import Design


def term_key(name: str) -> frozenset[str]:
    """Under which a:b equals b:a."""
    return frozenset(name.split(":"))


def _parts(design: Design) -> list[NamedTerm]:
    names = {column: design.columns[column].partition("(")[2][:-1] for column in design.auxiliary}
    for one in design.terms:
        names |= dict.fromkeys(range(one.columns.start, one.columns.stop), one.name)
    found = []
    for term in design.model_terms:
        by = term.group if term.by is None else term.by
        own = {term_key(names[column]): names[column] for column in term.columns}
        found.append(NamedTerm(term, own, None if by is None else term_key(names[by])))
    return found


def _holds(one: NamedTerm, other: NamedTerm) -> bool:
    return one.term.predictor == other.term.predictor and one.term.rules.holds(one, other)


def added_terms(smaller: Design, larger: Design) -> list[ModelTerm]:
    if smaller.has_intercept != larger.has_intercept:
        raise ValueError(
            "Only one of the fits has an intercept, which anova does not test. Write both "
            "with it or both without, and read its test in `coefficients`."
        )
    few, many = _parts(smaller), _parts(larger)
    lost, added = (
        [part for part in own if not any(_holds(one, part) for one in others)]
        for own, others in ((few, many), (many, few))
    )
    if offsets := [part.term.name for part in (*lost, *added) if part.term.role == "offset"]:
        raise ValueError(
            f"Only one of the fits has {offsets[0]}, which has no coefficient to test. Give both "
            "the same offsets, or use compare() with a dict of the fits."
        )
    if lost and not added:
        raise ValueError("`smaller` has more terms than `larger`. Swap the two fits.")
    if lost:
        present = {key for part in many for key in part.names}
        absent = [name for part in lost for key, name in part.names.items() if key not in present]
        if lost[0].term.role != "joint" or not absent:
            absent = [part.term.name for part in lost]
        raise ValueError(
            f"The fits are not nested: `larger` lacks {', '.join(absent)}. Use compare() with a "
            "dict of the fits."
        )
    if not added:
        raise ValueError("`larger` adds no term. To compare methods or settings, use compare().")
    for part in added:
        part.term.rules.require_testable(part, few)
    return [part.term for part in added]
