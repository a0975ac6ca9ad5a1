"""Run the vignettes, and rewrite their output and figures in place.

    python vignettes/build.py [NAME ...]

A vignette's ``python`` blocks are its source. What a block prints goes in the ``text`` block below
it, and each figure it opens becomes an image below that. An image keeps its description.
"""

import argparse
import io
import re
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

FOLDER = Path(__file__).parent
PAGES = sorted(page for page in FOLDER.glob("*.md") if page.name != "README.md")
CELL = re.compile(
    r"^(?P<source>```python\n(?P<code>(?s:.*?))^```\n)"
    r"(?:\n```text\n(?s:.*?)^```\n)?"
    r"(?P<images>(?:\n!\[.*\]\(figures/.*\)\n)*)",
    re.MULTILINE,
)
DPI, COLORS = 100, 256


class Built(NamedTuple):
    text: str
    figures: dict[str, bytes]  # by path from the page
    namespace: dict[str, Any]


def small_png(figure: Figure) -> bytes:
    full, small = io.BytesIO(), io.BytesIO()
    figure.savefig(full, format="png", dpi=DPI)
    image = Image.open(full).convert("RGB").quantize(COLORS, Image.Quantize.MAXCOVERAGE)
    image.save(small, "png", optimize=True)
    return small.getvalue()


def run(page: Path) -> Built:
    """Run a page's blocks in one namespace. Nothing is written."""
    text = page.read_text(encoding="utf-8")
    figures: dict[str, bytes] = {}
    namespace: dict[str, Any] = {"__name__": "__main__"}

    def run_cell(cell: re.Match[str]) -> str:
        padding = "\n" * text.count("\n", 0, cell.start("code"))  # for a traceback's line numbers
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + cell["code"], str(page), "exec"), namespace)
        parts = [cell["source"]]
        if output := re.sub(r" +$", "", printed.getvalue(), flags=re.MULTILINE).strip("\n"):
            parts.append(f"```text\n{output}\n```\n")
        descriptions = iter(re.findall(r"!\[(.*)\]\(", cell["images"]))
        for number in plt.get_fignums():
            path = f"figures/{page.stem}-{len(figures) + 1}.png"
            figures[path] = small_png(plt.figure(number))
            parts.append(f"![{next(descriptions, 'Figure')}]({path})\n")
        plt.close("all")
        return "\n".join(parts)

    plt.switch_backend("Agg")
    plt.close("all")
    return Built(CELL.sub(run_cell, text), figures, namespace)


def rewrite(page: Path) -> None:
    built, folder = run(page), page.parent / "figures"
    folder.mkdir(exist_ok=True)
    for old in folder.glob(f"{page.stem}-[0-9]*.png"):
        old.unlink()
    for path, content in built.figures.items():
        (page.parent / path).write_bytes(content)
    page.write_text(built.text, encoding="utf-8", newline="\n")


def main() -> None:
    pages = {page.stem: page for page in PAGES}
    parser = argparse.ArgumentParser(description="Rewrite the vignettes' output and figures.")
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(pages)}; by default all")
    names = parser.parse_args().names or list(pages)
    if unknown := [name for name in names if name not in pages]:
        parser.error(f"there is no vignette {unknown[0]!r}; choose from {', '.join(pages)}")
    for name in names:
        rewrite(pages[name])
        print(f"Rewrote {pages[name].name}")


if __name__ == "__main__":
    main()
