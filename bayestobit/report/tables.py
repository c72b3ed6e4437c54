"""Tables as they print."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestobit.report.markup import Prose

type Cell = str | Prose

ESTIMATE_COLUMNS = ("estimate", "std_error", "conf_low", "conf_high")
_FIXED_DECIMALS = {"ess_bulk": 0, "ess_tail": 0, "r_hat": 3, "z": 2, "t": 2}
_NUMBER = re.compile(r"(?:[-<] ?)?[\d,]*(?P<fraction>\.\d+)?")
_WORD = re.compile(r"[^\W\d]{4}")  # four letters, which "inf", "nan" and exponents do not reach


def number(value: float, digits: int = 4) -> str:
    """`digits` significant figures, without an exponent for ordinary sizes."""
    if np.isnan(value):
        return "-"
    if np.isinf(value):
        return str(value)
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    if not -5 <= magnitude < 12:
        return f"{value:.{digits - 1}e}"
    places = max(digits - 1 - magnitude, 0)
    return f"{value:.{places}f}"


def _rounded_by_error(row: Sequence[float]) -> list[str]:
    """An estimate, its error and its interval, to the decimals that give the error three figures.

    A skewed interval may need more: none of its ends rounds to the other, or to zero.
    """
    estimate, error, *ends = row
    width = abs(ends[1] - ends[0]) if len(ends) == 2 else np.inf
    precision = min(error, width) if width > 0 else error
    if not 1e-5 <= precision < 1e11:
        return [number(value) for value in row]
    places = max(2 - int(np.floor(np.log10(precision))), 0)

    def rounded(value: float) -> str:
        return f"{value:z.{places}f}" if abs(value) < 1e12 else number(value)

    texts = [rounded(estimate), rounded(error)]
    for end in ends:
        would_vanish = 0 < abs(end) < 10.0**-places
        texts.append(number(end, 2) if would_vanish else rounded(end))
    return texts


def _p_value(p: float) -> str:
    if np.isnan(p):
        return "-"
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text. An estimate and its interval show the digits that its error supports."""
    text = table.map(lambda cell: number(cell) if isinstance(cell, float) else str(cell))
    if "std_error" in table and len(table):
        names = [name for name in ESTIMATE_COLUMNS if name in table]
        text[names] = [_rounded_by_error(row) for row in table[names].to_numpy(float)]
    numeric = table.select_dtypes("number")
    for name, places in _FIXED_DECIMALS.items():
        if name in numeric:
            text[name] = [f"{x:.{places}f}" if np.isfinite(x) else "-" for x in table[name]]
    if "p" in numeric:
        text["p"] = [_p_value(p) for p in table["p"]]
    return text


def row_labels(index: pd.Index) -> list[list[str]]:
    """Each row's label in each level. An outer level is blank where it repeats the row above."""
    labels = []
    previous_key: tuple[object, ...] = ()
    for entry in index:
        key = entry if isinstance(index, pd.MultiIndex) else (entry,)
        row = [str(part) for part in key]
        for level in range(len(key) - 1):
            if key[: level + 1] == previous_key[: level + 1]:
                row[level] = ""
        labels.append(row)
        previous_key = key
    return labels


@dataclass(frozen=True)
class Grid:
    """A table of finished text."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    alignments: Sequence[str]  # "left", "right" or "center", for each column
    footer_start: int | None = None  # the row above which a rule stands

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Grid":
        """The index comes first. It and columns of words are flush left, and numbers right."""
        cells = formatted(table).to_numpy(object)
        header = ["" if name is None else str(name) for name in table.index.names]
        alignments = ["left"] * len(header)
        for name, column in zip(table.columns, cells.T, strict=True):
            header.append(" ".join(map(str, name)) if isinstance(name, tuple) else str(name))
            has_words = any(_WORD.search(cell) for cell in column)
            alignments.append("left" if has_words else "right")
        rows = [[*labels, *row] for labels, row in zip(row_labels(table.index), cells, strict=True)]
        return cls(header, rows, alignments)

    def map(self, change: Callable[[Cell], str]) -> "Grid":
        """Apply `change` to every cell, those of the header included."""
        header = [change(name) for name in self.header]
        rows = [[change(cell) for cell in row] for row in self.rows]
        return replace(self, header=header, rows=rows)

    def aligned(self, digit_blank: str, point_blank: str) -> "Grid":
        """Numbers padded on the right, so that their decimal points line up."""
        rows = [list(row) for row in self.rows]
        for position, alignment in enumerate(self.alignments):
            if alignment == "right":
                column = _padded([row[position] for row in rows], digit_blank, point_blank)
                for row, cell in zip(rows, column, strict=True):
                    row[position] = cell
        return replace(self, rows=rows)


def _padded(column: Sequence[Cell], digit_blank: str, point_blank: str) -> Sequence[Cell]:
    """The column with fractions of equal width; or as it is, unless it holds only numbers."""
    widths = []  # of each number's point and decimals
    for cell in column:
        match = _NUMBER.fullmatch(str(cell))
        if not match:
            return column
        widths.append(len(match["fraction"] or ""))
    widest = max(widths, default=0)
    padded = []
    for cell, width in zip(column, widths, strict=True):
        if width == 0 and widest > 0:
            blank = point_blank + digit_blank * (widest - 1)
        else:
            blank = digit_blank * (widest - width)
        padded.append(f"{cell}{blank}")
    return padded
