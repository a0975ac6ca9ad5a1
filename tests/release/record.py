"""Record what a release's user docs promise: their examples, and the names and arguments shown.

Run it once for each release, on a checkout of that release:

    PYTHONPATH=path/to/release python tests/release/record.py
"""

import doctest
import inspect
import json
import re
import runpy
from pathlib import Path

import semireg

PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def reference_entries(root):
    """Return each function, class and member that the API reference of a checkout lists."""
    builder = runpy.run_path(str(root / "docs" / "build_api.py"))
    entries = [entry for module in builder["MODULES"] for entry in builder["entries"](module)]
    return [member for entry in entries for member in (entry, *entry.members)]


def parameters(value):
    """Return the name, kind and default of each argument, or None if it takes none from users."""
    if not (inspect.isfunction(value) or hasattr(value, "get_params")):
        return None
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(value).parameters.values()
    ]


def interface(root):
    return {entry.name: parameters(entry.value) for entry in reference_entries(root)}


def examples(root):
    """Return the code of each page, and of each example in the API reference, as one program."""
    pages = [
        root / "README.md",
        *sorted(root.glob("docs/*.md")),
        *sorted(root.glob("vignettes/*.md")),
    ]
    programs = {}
    for page in pages:
        blocks = PYTHON_BLOCK.findall(page.read_text(encoding="utf-8"))
        programs[page.relative_to(root).as_posix()] = "".join(blocks)
    for entry in reference_entries(root):
        steps = doctest.DocTestParser().get_examples(entry.doc)
        programs[entry.name] = "".join(step.source for step in steps if not step.exc_msg)
    return {name: code for name, code in programs.items() if code}


def main():
    root = Path(semireg.__file__).parents[1]
    folder = Path(__file__).parent
    release = semireg.__version__
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in interface(root).items()]
    (folder / f"{release}_interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    programs = [f"### {name}\n{code}" for name, code in examples(root).items()]
    (folder / f"{release}_examples.txt").write_text("\n".join(programs), encoding="utf-8")


if __name__ == "__main__":
    main()
