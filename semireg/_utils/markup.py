"""Tables of text as HTML, LaTeX and CSV, in which names and levels stay text."""

import csv
import html
import io
import math
import re
import unicodedata
from collections.abc import Sequence

Cells = Sequence[Sequence[str]]
Facts = Sequence[tuple[str, str]]  # names and their values

# In points: an article's text, a letter or digit in its footnotes, and the gap between two columns.
LATEX_WIDTH = 345
LATEX_LETTER = 4.25
LATEX_GAP = 8
_SIDES = {"l": "left", "r": "right"}
_GREEK = (
    r"A B \Gamma \Delta E Z H \Theta I K \Lambda M N \Xi O \Pi P - \Sigma T \Upsilon \Phi X \Psi "
    r"\Omega - - - - - - - \alpha \beta \gamma \delta \varepsilon \zeta \eta \theta \iota \kappa "
    r"\lambda \mu \nu \xi o \pi \rho \varsigma \sigma \tau \upsilon \varphi \chi \psi \omega"
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # a bracket or star that starts a row would be read as an argument of \\
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "\N{MINUS SIGN}": "$-$",
    }
    | {
        chr(code): f"${name}$"
        for code, name in enumerate(_GREEK.split(), ord("\N{GREEK CAPITAL LETTER ALPHA}"))
        if name != "-"
    }
)
# What pdfLaTeX lacks without a package: all but ASCII, most Latin letters and some punctuation.
_BEYOND_PDFLATEX = re.compile(
    r"(?:[^ -~¡-ž\u2013\u2014\u2018\u2019\u201c\u201d…‰€]|[«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])+"
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?%?")


def number(value: float, digits: int = 3) -> str:
    """Format a number with at least ``digits`` significant digits, in at most ten characters."""
    if math.isnan(value):
        return "NA"
    if value == 0 or not 1e-4 <= abs(value) < 1e7:
        return f"{value + 0:.{digits}g}"
    decimals = digits - 1 - int(f"{value:.{digits - 1}e}".split("e")[1])
    return f"{value:.{max(decimals, 0)}f}"


def aligned(values: Sequence[float], error: float) -> list[str]:
    """Format numbers to three digits of their standard error, so that they end at one place."""
    largest = max((abs(value) for value in values if not math.isnan(value)), default=0)
    if not 1e-6 <= error < 1e7 or not largest < min(1e7, 1e6 * error):
        return [number(value, 4 if error < 1e-3 * largest else 3) for value in values]
    digits = 3 if error >= 1e-3 else 2  # which keeps a small number within ten characters
    decimals = max(digits - 1 - int(f"{error:.{digits - 1}e}".split("e")[1]), 0)
    return ["NA" if math.isnan(value) else f"{value:z.{decimals}f}" for value in values]


def p_value(p: float) -> str:
    if math.isnan(p):
        return "NA"
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def share(explained: float) -> str:
    """Format an R-squared or the like, which has no lower limit."""
    return f"{explained:.3f}" if explained >= -10 else number(explained)


def shortened(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 3] + "..."


def to_html(text: str) -> str:
    """Escape text. A dollar sign gets its own element, so that notebooks typeset nothing."""
    return html.escape(text).replace("$", "<span>$</span>")


def to_latex(text: str) -> str:
    """Escape text for any engine. Where pdfLaTeX lacks a character, it shows the code point."""
    text = unicodedata.normalize("NFC", " ".join(text.split())).translate(_LATEX)
    text = re.sub(r"(?<=-)(?=-)|(?<=[!?])(?=`)", "{}", text)  # pairs that TeX joins into one sign
    return _BEYOND_PDFLATEX.sub(_by_engine, text)


def _by_engine(match: re.Match[str]) -> str:
    codes = "".join(f"(U+{ord(character):04X})" for character in match[0])
    if not match[0].isprintable():
        return codes
    return rf"\ifdefined\Umathchar{{}}{match[0]}\else{{}}{codes}\fi{{}}"


def csv_table(rows: Cells, delimiter: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: str) -> str:
        runs = cell.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell.strip())
        text = re.sub(r"\r\n?", "\n", cell)
        return f"'{text}" if runs else text

    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(
        map(inert, row) for row in rows
    )
    return file.getvalue().removesuffix("\n")


def html_table(rows: Cells, align: str, header: bool = False, caption: str = "") -> str:
    """Write an HTML table. ``align`` has an l or r for each column."""
    lines = ['<table class="simpletable">']
    if caption:
        lines.append(f"<caption>{to_html(caption)}</caption>")
    for place, row in enumerate(rows):
        tag = "th" if header and place == 0 else "td"
        cells = (
            f'<{tag} style="text-align:{_SIDES[side]}">{to_html(cell)}</{tag}>'
            for side, cell in zip(align, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return "\n".join([*lines, "</table>"])


def latex_table(rows: Cells, align: str, header: bool = False) -> str:
    """Write a tabular that needs no package. Long names wrap, so that it fits a page."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = LATEX_WIDTH - sum(LATEX_LETTER * width + LATEX_GAP for width in widths[1:]) - LATEX_GAP
    if widths and LATEX_LETTER * widths[0] > room > LATEX_WIDTH / 5:
        align = rf"p{{{room:.0f}pt}}{align[1:]}"
    lines = [" & ".join(map(to_latex, row)) + r" \\" for row in rows]
    if header:
        lines.insert(1, r"\hline")
    size = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{LATEX_GAP / 2:g}pt}}"
    return "\n".join(
        [rf"{size}\begin{{tabular}}{{{align}}}", r"\hline", *lines, r"\hline", r"\end{tabular}}"]
    )
