"""The classes that a saved file may hold. Each is saved as the arguments of its constructor.

A file names a class by its tag, so the class may be renamed or moved. What a tag and its
arguments mean must never change: add an argument with a default, or take a new tag.
"""

from collections.abc import Callable, Mapping
from functools import cache
from inspect import signature
from typing import Any, TypeVar

C = TypeVar("C", bound=type)
CLASSES: dict[str, type] = {}
TAGS: dict[type, str] = {}


def record(tag: str) -> Callable[[C], C]:
    """Let a class be saved under ``tag``.

    It must keep each argument of its constructor as an attribute of that name, and compute little
    from them. They may be plain values, arrays and other records. Attributes that are set later
    are saved if the class names them in ``attached``.
    """

    def register(kind: C) -> C:
        holder = CLASSES.get(tag, kind)
        if holder.__qualname__ != kind.__qualname__:
            raise ValueError(f"The tag {tag!r} already belongs to {holder.__qualname__}.")
        CLASSES[tag] = kind
        TAGS[kind] = tag
        return kind

    return register


@cache
def _arguments(kind: type) -> tuple[str, ...]:
    return tuple(signature(kind).parameters)


def parts_of(value: Any) -> dict[str, Any]:
    """Return what is saved of a record, by name."""
    kind: type = type(value)
    attached = [name for name in getattr(kind, "attached", ()) if name in vars(value)]
    return {name: getattr(value, name) for name in (*_arguments(kind), *attached)}


def rebuilt(tag: str, parts: Mapping[str, Any]) -> Any:
    """Build a record from its tag and what was saved of it."""
    if tag not in CLASSES:
        raise ImportError(
            f"The file holds a {tag!r}, which this semireg lacks. Import the module that defines "
            "it before loading, or upgrade semireg."
        )
    attached = [name for name in getattr(CLASSES[tag], "attached", ()) if name in parts]
    value = CLASSES[tag](**{name: part for name, part in parts.items() if name not in attached})
    for name in attached:
        setattr(value, name, parts[name])
    return value
