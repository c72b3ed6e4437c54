"""Shrinking and splitting a LaTeX table until it fits the page of a standard article."""

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from bayestobit.report.latex import escape_non_ascii
from bayestobit.report.markup import DIGIT_BLANK, POINT_BLANK
from bayestobit.report.tables import Cell, Grid

_TEXT_WIDTH = 340  # points, just under that of the article class
_ROWS_ON_A_PAGE = 36  # a tabular cannot break across pages
_LONGEST_CELL = 34  # characters, in a table that is too wide


class _FontSize(NamedTuple):
    command: str
    scale: float  # the letters' width, relative to the normal size
    margin: int  # points on either side of a column


_NORMAL = _FontSize("", 1.0, 6)
_SMALL = _FontSize(r"\small", 0.925, 4)
_FOOTNOTE = _FontSize(r"\footnotesize", 0.85, 3)
_SMALLEST = _FontSize(r"\scriptsize", 0.8, 2)

# Widths are in points of Computer Modern at its normal size, and err on the wide side.
_NARROW_WIDTHS = {
    " ": 3.4,
    ".,:;[]il'!|" + POINT_BLANK: 2.8,
    "()fjrstI": 3.9,
    "0123456789*aceogz" + DIGIT_BLANK: 5.0,
}
_LOWER_CASE_WIDTH = 5.6
_CAPITAL_WIDTH = 8.0
_CODE_POINT_WIDTH = 40  # added for a character that prints as "[U+4E2D]"


def _glyph_width(character: str) -> float:
    for characters, width in _NARROW_WIDTHS.items():
        if character in characters:
            return width
    if character.islower() and character not in "mw":
        return _LOWER_CASE_WIDTH
    return _CAPITAL_WIDTH


def _cell_width(cell: Cell) -> float:
    total = 0.0
    for character in str(cell):
        total += _glyph_width(character)
        is_plain = character.isascii() or character.isspace()
        if not is_plain and "U+" in escape_non_ascii(character):
            total += _CODE_POINT_WIDTH
    return total


def _fits(grid: Grid, size: _FontSize) -> bool:
    columns = zip(grid.header, *grid.rows, strict=True)
    widths = [size.scale * max(map(_cell_width, column)) + 2 * size.margin for column in columns]
    return sum(widths) <= _TEXT_WIDTH


def _largest_size(grid: Grid) -> _FontSize:
    """The largest font in which the table fits, or else the smallest."""
    for size in (_NORMAL, _SMALL, _FOOTNOTE):
        if _fits(grid, size):
            return size
    return _SMALLEST


def _with_wrapped_cells(grid: Grid) -> Grid:
    """Long text continues in further rows."""
    rows: list[list[Cell]] = []
    footer_start = None
    for position, row in enumerate(grid.rows):
        if position == grid.footer_start:
            footer_start = len(rows)
        lines_by_cell = [
            textwrap.wrap(str(cell), _LONGEST_CELL) if len(str(cell)) > _LONGEST_CELL else [cell]
            for cell in row
        ]
        for line in itertools.zip_longest(*lines_by_cell, fillvalue=""):
            rows.append(list(line))
    return replace(grid, rows=rows, footer_start=footer_start)


def _with_columns(grid: Grid, positions: list[int]) -> Grid:
    return replace(
        grid,
        header=[grid.header[j] for j in positions],
        rows=[[row[j] for j in positions] for row in grid.rows],
        alignments=[grid.alignments[j] for j in positions],
    )


def _split_columns(grid: Grid) -> Iterator[Grid]:
    """Tables that are narrow enough, each of which repeats the rows' labels."""
    has_two_labels = list(grid.alignments[:2]) == ["left", "left"] and len(grid.alignments) > 2
    label_columns = [0, 1] if has_two_labels else [0]
    kept = list(label_columns)
    for column in range(len(label_columns), len(grid.header)):
        if kept != label_columns and not _fits(_with_columns(grid, [*kept, column]), _SMALLEST):
            yield _with_columns(grid, kept)
            kept = list(label_columns)
        kept.append(column)
    yield _with_columns(grid, kept)


def _split_rows(grid: Grid) -> Iterator[Grid]:
    """Tables that are short enough. A row without a label stays with the row above it."""
    if not grid.rows:
        yield replace(grid, footer_start=None)
    start = 0
    while start < len(grid.rows):
        stop = start + _ROWS_ON_A_PAGE
        if stop < len(grid.rows) and not str(grid.rows[stop][0]):
            stop -= 1
        footer_start = None
        if grid.footer_start is not None and start < grid.footer_start < stop:
            footer_start = grid.footer_start - start
        yield replace(grid, rows=grid.rows[start:stop], footer_start=footer_start)
        start = stop


def fit_to_page(grid: Grid, write: Callable[[Grid], str]) -> str:
    """`write` the table in the largest font that fits, and in several parts if none does."""
    if not _fits(grid, _SMALL):
        grid = _with_wrapped_cells(grid)
    size = _largest_size(grid)
    tables = [write(page) for narrow in _split_columns(grid) for page in _split_rows(narrow)]
    if size != _NORMAL:
        settings = rf"{size.command}\setlength{{\tabcolsep}}{{{size.margin}pt}}"
        tables = ["{" + settings + table + "}" for table in tables]
    return "\\nopagebreak\\smallskip\\noindent\n" + "\n\n\\medskip\\noindent\n".join(tables)
