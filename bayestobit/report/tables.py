"""Tables as they print."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestobit.report.markup import Prose

type Cell = str | Prose

_NUMBER = re.compile(r"(?:[-<] ?)?[\d,]*(\.\d+)?")


def number(value: float, digits: int = 4) -> str:
    """`digits` significant figures, without an exponent for ordinary sizes."""
    if not np.isfinite(value):
        return "-" if np.isnan(value) else str(value)
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    if not -5 <= magnitude < 12:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - magnitude, 0)}f}"


def _beside_errors(row: Sequence[float]) -> list[str]:
    """An estimate, its error and its interval, to the decimals that give the error three figures.

    A skewed interval may need more: none of its ends rounds to the other, or to zero.
    """
    _, error, *ends = row
    width = abs(ends[1] - ends[0]) if len(ends) == 2 else np.inf
    size = min(error, width) if width > 0 else error
    if not 1e-5 <= size < 1e11:
        return list(map(number, row))
    places = max(2 - int(np.floor(np.log10(size))), 0)
    texts = [f"{value:z.{places}f}" if abs(value) < 1e12 else number(value) for value in row]
    lost = [i >= 2 and 0 < abs(value) < 10.0**-places for i, value in enumerate(row)]
    return [number(v, 2) if small else t for v, t, small in zip(row, texts, lost, strict=True)]


def formatted(table: pd.DataFrame) -> pd.DataFrame:
    """Numbers as text. An estimate and its interval show the digits that its error supports."""
    text = table.map(lambda cell: number(cell) if isinstance(cell, float) else str(cell))
    if "std_error" in table and len(table):
        names = [
            name for name in ("estimate", "std_error", "conf_low", "conf_high") if name in table
        ]
        text[names] = [_beside_errors(row) for row in table[names].to_numpy(float)]
    numeric = table.select_dtypes("number")
    for name, pattern in {
        "ess_bulk": "{:.0f}",
        "ess_tail": "{:.0f}",
        "r_hat": "{:.3f}",
        "z": "{:.2f}",
        "t": "{:.2f}",
    }.items():
        if name in numeric:
            text[name] = [pattern.format(v) if np.isfinite(v) else "-" for v in table[name]]
    if "p" in numeric:
        text["p"] = [
            "-" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}" for p in table["p"]
        ]
    return text


@dataclass(frozen=True)
class Grid:
    """A table of finished text. The `sides` say where each column is flush."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    sides: Sequence[str]
    foot_from: int | None = None  # the row above which a rule stands

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Grid":
        """The index comes first, without repeats in its outer levels."""
        keys = [key if isinstance(table.index, pd.MultiIndex) else (key,) for key in table.index]
        labels = [
            [
                ""
                if i and level < len(key) - 1 and key[: level + 1] == keys[i - 1][: level + 1]
                else str(part)
                for level, part in enumerate(key)
            ]
            for i, key in enumerate(keys)
        ]
        cells = formatted(table).to_numpy(object)
        words = [any(re.search(r"[^\W\d]{4}", cell) for cell in column) for column in cells.T]
        names = ["" if name is None else str(name) for name in table.index.names]
        return cls(
            names + [" ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in table],
            [[*label, *row] for label, row in zip(labels, cells, strict=True)],
            ["left"] * len(names) + ["left" if wordy else "right" for wordy in words],
        )

    def map(self, change: Callable[[Cell], str]) -> "Grid":
        rows = [[change(cell) for cell in row] for row in self.rows]
        return Grid([change(name) for name in self.header], rows, self.sides, self.foot_from)

    def aligned(self, digit: str, point: str) -> "Grid":
        """Numbers padded on the right, so that their decimal points line up."""
        rows = [list(row) for row in self.rows]
        for j in (j for j, side in enumerate(self.sides) if side == "right"):
            found = [_NUMBER.fullmatch(str(row[j])) for row in rows]
            if not all(found):
                continue
            tails = [len(match[1] or "") for match in found if match]
            widest = max(tails, default=0)
            for row, tail in zip(rows, tails, strict=True):
                blank = (
                    digit * (widest - tail) if tail else point * bool(widest) + digit * (widest - 1)
                )
                row[j] = f"{row[j]}{blank}"
        return replace(self, rows=rows)
