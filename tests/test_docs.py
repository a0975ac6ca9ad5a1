"""The manual: its links resolve, its code runs, and its reference matches the docstrings."""

import re
import runpy
from pathlib import Path
from urllib.parse import unquote

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, *sorted(ROOT.glob("vignettes/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def programs(page):
    """Each block fenced as ``python``, padded so that a traceback gives the page's line."""
    text = read(page)
    blocks = (match for match in FENCED.finditer(text) if match[1] == "python")
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", FENCED.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", FENCED.sub("", read(page)))
    for link in map("".join, re.findall(r'\]\(([^)\s]+)[^)]*\)|(?:src|href)="([^"]+)"', text)):
        if not re.match(r"[a-z]+:", link):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            has_headings = anchor and target.suffix == ".md"
            if not target.exists() or (has_headings and anchor not in anchors(target)):
                yield link


@pytest.fixture(scope="module")
def builder():
    return runpy.run_path(str(ROOT / "docs" / "build_api.py"))


def test_everything_public_has_a_docstring(builder):
    entries = [entry for module in builder["MODULES"] for entry in builder["entries"](module)]
    public = {one.name: one.doc for entry in entries for one in (entry, *entry.members)}
    assert {"llsr", "Result.edf", "Result.predict", "make_gong", "LLSRRegressor.fit"} <= set(public)
    assert [name for name, doc in public.items() if not doc] == []


def test_the_reference_is_current(builder):
    is_current = read(builder["PAGE"]) == builder["render"]()
    assert is_current, "Run python docs/build_api.py."


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    links = "[a](page.md#a-title) [b](#other) ![c](gone.png) [d](https://example.org) `f[0](x)`"
    page.write_text(f"# A `title`\n\n{links}\n", encoding="utf-8")
    assert list(broken_links(page)) == ["#other", "gone.png"]


@pytest.mark.parametrize("page", [page for page in MANUAL if programs(page)], ids=name_of)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    namespace = {"__name__": "__main__"}
    try:
        for program in programs(page):
            exec(compile(program, str(page), "exec"), namespace)
    finally:
        plt.close("all")
