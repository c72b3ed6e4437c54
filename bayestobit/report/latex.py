"""LaTeX that compiles with `booktabs` alone, and fits the page of a standard article."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from bayestobit.report.tables import Cell, Grid

_TEXT_WIDTH = 340  # points, just under that of the article class
_ROWS_ON_A_PAGE = 36
_LONGEST_CELL = 34  # characters, in a table that is too wide
# Each size's command, its letters' width relative to the normal size, and its columns' margin.
_SIZES = (
    ("", 1.0, 6),
    (r"\small", 0.925, 4),
    (r"\footnotesize", 0.85, 3),
    (r"\scriptsize", 0.8, 2),
)
_WIDTHS = {" ": 3.4, ".,:;[]il'!|\u2008": 2.8, "()fjrstI": 3.9, "0123456789\u2007*aceogz": 5.0}
_MATHEMATICS = {
    **dict(zip("≥≤≠≈±×÷−∞→←∈·√∑′", (
        r"\geq", r"\leq", r"\neq", r"\approx", r"\pm", r"\times", r"\div", "-", r"\infty",
        r"\rightarrow", r"\leftarrow", r"\in", r"\cdot", r"\surd", r"\Sigma", "'",
    ), strict=True)),
    "µ": r"\mu",
}  # fmt: skip
_KNOWN_TO_PDFLATEX = "ßæÆøØœŒłŁı¡¿£€§°©®–—‘’“”…\xa0"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"


@cache
def _rules() -> dict[int, str]:
    from tabulate import LATEX_ESCAPE_RULES

    # After a line break, a bare [ or * would be read as its argument.
    more = {"|": r"\textbar{}", "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    blanks = {"\u2007": r"\phantom{0}", "\u2008": r"\phantom{.}"}
    return str.maketrans(LATEX_ESCAPE_RULES | more | blanks)


def _beyond_ascii(character: str) -> str:
    """pdflatex stops at a character that it does not know, so it shows its code instead."""
    name, parts = unicodedata.name(character, ""), unicodedata.decomposition(character)
    if character in _MATHEMATICS:
        return rf"\ensuremath{{{_MATHEMATICS[character]}}}"
    if script := re.fullmatch(r"<(super|sub)> (003\d)", parts):
        return rf"\text{script[1]}script{{{chr(int(script[2], 16))}}}"
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", name):
        letter = greek[2].lower().replace("lamda", "lambda")
        if character in "ΓΔΘΛΞΠΣΥΦΨΩ" or ("α" <= character <= "ω" and letter != "omicron"):
            return rf"\ensuremath{{\{letter if greek[1] == 'SMALL' else letter.title()}}}"
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = base.isascii() and len(accents) == 1 and accents[0] in _ACCENTS
    if character in _KNOWN_TO_PDFLATEX or (is_accented and character < "\u0180"):
        return character
    return rf"\ifdefined\Umathcode{{}}{character}\else{{[}}U+{ord(character):04X}{{]}}\fi{{}}"


def escape_latex(text: str) -> str:
    text = re.sub(r"-(?=-)", "-{}", unicodedata.normalize("NFC", text).translate(_rules()))
    text = re.sub(r"(?:(?<![\w}-])|(?<=\{\[\}))-(?=\.?\d)", r"\\ensuremath{-}", text)
    return re.sub(r"[^\x00-\x7f]", lambda match: _beyond_ascii(match[0]), text)


def _width(cell: Cell) -> float:
    """In points of Computer Modern at its normal size, erring on the wide side."""
    total = 0.0
    for character in str(cell):
        usual = 5.6 if character.islower() and character not in "mw" else 8.0
        total += next((width for kind, width in _WIDTHS.items() if character in kind), usual)
        if not (character.isascii() or character.isspace()):
            total += 40 * ("U+" in _beyond_ascii(character))
    return total


def _fits(grid: Grid, size: tuple[str, float, int]) -> bool:
    _, scale, margin = size
    columns = zip(grid.header, *grid.rows, strict=True)
    return sum(scale * max(map(_width, column)) + 2 * margin for column in columns) <= _TEXT_WIDTH


def _with_short_cells(grid: Grid) -> Grid:
    """Long text continues in further rows."""
    rows, foot_from = list[list[Cell]](), None
    for number, row in enumerate(grid.rows):
        foot_from = len(rows) if number == grid.foot_from else foot_from
        lines = [
            textwrap.wrap(str(cell), _LONGEST_CELL) if len(str(cell)) > _LONGEST_CELL else [cell]
            for cell in row
        ]
        rows += map(list, itertools.zip_longest(*lines, fillvalue=""))
    return replace(grid, rows=rows, foot_from=foot_from)


def _columns(grid: Grid, kept: list[int]) -> Grid:
    header, sides, *rows = (
        [line[j] for j in kept] for line in (grid.header, grid.sides, *grid.rows)
    )
    return Grid(header, rows, list(map(str, sides)), grid.foot_from)


def _panels(grid: Grid) -> Iterator[Grid]:
    """Sets of columns that fit, each with the rows' labels."""
    labels = [0, 1] if list(grid.sides[:2]) == ["left", "left"] and len(grid.sides) > 2 else [0]
    kept = list(labels)
    for j in range(len(labels), len(grid.header)):
        if kept != labels and not _fits(_columns(grid, [*kept, j]), _SIZES[-1]):
            yield _columns(grid, kept)
            kept = list(labels)
        kept.append(j)
    yield _columns(grid, kept)


def _pages(grid: Grid) -> Iterator[Grid]:
    """Sets of rows that fit. A row without a label, such as an interval, stays with the last."""
    start, count = 0, len(grid.rows)
    while not start or start < count:
        stop = start + _ROWS_ON_A_PAGE
        if stop < count and not any(map(str, grid.rows[stop][:1])):
            stop -= 1
        has_foot = grid.foot_from is not None and start < grid.foot_from < stop
        foot_from = (grid.foot_from or 0) - start if has_foot else None
        yield replace(grid, rows=grid.rows[start:stop], foot_from=foot_from)
        start = stop


def fitted(grid: Grid, written: Callable[[Grid], str]) -> str:
    """In the largest size that fits; failing that, or if it is long, in several tables."""
    if not _fits(grid, _SIZES[1]):
        grid = _with_short_cells(grid)
    command, _, margin = next((size for size in _SIZES if _fits(grid, size)), _SIZES[-1])
    tables = [written(page) for panel in _panels(grid) for page in _pages(panel)]
    if command:
        tables = [f"{{{command}\\setlength{{\\tabcolsep}}{{{margin}pt}}{t}}}" for t in tables]
    return "\\nopagebreak\\smallskip\\noindent\n" + "\n\n\\medskip\\noindent\n".join(tables)
