"""Write api.md from the docstrings of everything public: ``python docs/build_api.py``.

The page depends only on semireg's own source. Annotations are left out, since their text varies
with the versions of Python and NumPy, and so are members inherited from other packages.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

PAGE = Path(__file__).with_name("api.md")
MODULES = ("semireg", "semireg.datasets", "semireg.sklearn")
FIELD_SECTIONS = {"Parameters", "Attributes", "Returns", "Raises", "Warns", "See Also"}
PREFACE = """# API reference

Built from the docstrings by `python docs/build_api.py`. The tests run every example.
[Formulas and data](formulas.md) gives the rules for `formula` and `data`, and
[Terms and families](terms-and-families.md) those for smooths, random effects and likelihoods."""


class Entry(NamedTuple):
    """A public function, class or member. ``name`` is as it appears in its heading."""

    name: str
    value: Any
    members: tuple["Entry", ...] = ()

    @property
    def doc(self) -> str:
        return inspect.cleandoc(self.value.__doc__ or "")


def entries(module_name: str) -> list[Entry]:
    """A module's functions, then its classes, then its errors and warnings."""
    module = import_module(module_name)
    values = {name: getattr(module, name) for name in module.__all__}
    found = [
        Entry(name, value, tuple(members(value)) if inspect.isclass(value) else ())
        for name, value in values.items()
        if not inspect.ismodule(value)
    ]
    return sorted(found, key=lambda e: (is_error(e.value), inspect.isclass(e.value), e.name))


def is_error(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Exception)


def is_ours(value: Any) -> bool:
    return value.__module__.partition(".")[0] == "semireg"


def members(cls: type) -> Iterator[Entry]:
    """Public properties, then methods, in the order of the source."""
    found: dict[str, Any] = {}
    for base in filter(is_ours, cls.__mro__):
        for name, value in vars(base).items():
            if not name.startswith("_"):
                found.setdefault(name, getattr(value, "__func__", value))
    for name, value in found.items():
        if isinstance(value, property | cached_property):
            yield Entry(f"{cls.__name__}.{name}", value)
    for name, value in found.items():
        if inspect.isfunction(value) and is_ours(value):
            yield Entry(f"{cls.__name__}.{name}", value)


def signature(entry: Entry) -> str:
    """How to call it; empty for a property, or a class that only the package builds."""
    value = entry.value
    if not (inspect.isfunction(value) or hasattr(value, "get_params")):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
        if parameter.name != "self"
    ]
    name = entry.name.rpartition(".")[2]
    call = f"{name}{inspect.Signature(parameters)}".replace("'", '"')
    return f"```py\n{textwrap.fill(call, 88, subsequent_indent=' ' * (len(name) + 1))}\n```"


def anchor(name: str) -> str:
    return "#" + name.lower().replace(".", "")


def inline(text: str, targets: dict[str, str]) -> str:
    """One line of Markdown: literals become code, and public names in single backticks links."""

    def convert(match: re.Match[str]) -> str:
        literal, name, special = match.groups()
        if special:
            return "\\" + special
        return f"[`{name}`]({targets[name]})" if name in targets else f"`{literal or name}`"

    return re.sub(r"``(.+?)``|`([^`]+)`|([<$~|])", convert, " ".join(text.split()))


def fields(body: str, targets: dict[str, str], named: bool) -> str:
    """NumPy's ``name : type`` lines and their indented descriptions, as a list."""
    items = []
    for item in re.split(r"\n(?=\S)", body):
        head, _, description = item.partition("\n")
        names, _, kind = head.partition(" : ")
        if named or kind:
            label = ", ".join(f"`{name.strip()}`" for name in names.split(","))
            label += f" ({inline(kind, {})})" if kind else ""
        else:
            label = inline(f"`{head}`" if head in targets else head, targets)
        text, *bullets = re.split(r"^ +- ", description, flags=re.MULTILINE)
        items.append(f"- {label}" + (f": {inline(text, targets)}" if text.strip() else ""))
        items += [f"  - {inline(bullet, targets)}" for bullet in bullets]
    return "\n".join(items)


def references(body: str, targets: dict[str, str]) -> str:
    """A See Also section."""
    items = (item.partition(":") for item in re.split(r"\n(?=\S)", body))
    return "\n".join(
        "- " + inline(re.sub(r"[\w.]+", r"`\g<0>`", names).rstrip() + colon + text, targets)
        for names, colon, text in items
    )


def prose(body: str, targets: dict[str, str]) -> Iterator[str]:
    for paragraph in filter(str.strip, body.split("\n\n")):
        if paragraph.startswith(">>>"):
            yield f"```pycon\n{paragraph}\n```"
        elif paragraph.startswith(" "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            items = re.split(r"\n(?=- )", re.sub(r"::(?!\w)", ":", paragraph))
            yield "\n".join(inline(item, targets) for item in items)


def docstring(text: str, targets: dict[str, str]) -> Iterator[str]:
    opening, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    yield from prose(opening, targets)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        yield f"**{title}**"
        if title == "See Also":
            yield references(body.strip(), targets)
        elif title in FIELD_SECTIONS:
            yield fields(body.strip(), targets, named=title in ("Parameters", "Attributes"))
        else:
            yield from prose(body.rstrip(), targets)


def describe(entry: Entry, targets: dict[str, str], level: int = 3) -> Iterator[str]:
    siblings = {member.name.rpartition(".")[2]: anchor(member.name) for member in entry.members}
    scope = targets | siblings
    yield f"{'#' * level} {entry.name}"
    yield signature(entry)
    if is_error(entry.value):
        bases = " and ".join(f"`{base.__name__}`" for base in entry.value.__bases__)
        yield inline(f"A subclass of {bases}.", targets)
    is_function = inspect.isfunction(entry.value)
    arguments = inspect.signature(entry.value).parameters if is_function else ()
    yield from docstring(entry.doc, {k: v for k, v in scope.items() if k not in arguments})
    if siblings:
        yield "**Members:** " + inline(", ".join(f"`{name}`" for name in siblings), siblings)
    for member in entry.members:
        yield from describe(member, scope, level + 1)


def render() -> str:
    modules = {name: entries(name) for name in MODULES}
    targets = {
        prefix + one.name: anchor(one.name)
        for module, found in modules.items()
        for entry in found
        for one in (entry, *entry.members)
        for prefix in ("", f"{module}.")
    }
    parts = [PREFACE]
    for module, found in modules.items():
        rows = [
            f"| [`{entry.name}`]({anchor(entry.name)}) | {inline(first, {})} |"
            for entry in found
            for first in entry.doc.split("\n\n")[:1]
        ]
        parts.append("\n".join([f"| In `{module}` | Purpose |", "|---|---|", *rows]))
    for module, found in modules.items():
        parts += [f"## {module}", *docstring(Entry(module, import_module(module)).doc, targets)]
        parts += [part for entry in found for part in describe(entry, targets)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8", newline="\n")
