"""Numbers and tables in APA 7 style: two decimals, and more where two would lose the meaning."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayestobit.report.document import Passage
from bayestobit.report.markup import Heading, Prose, joined, prose
from bayestobit.report.tables import Cell, Grid

_MOST_DECIMALS = 9
PRIOR_UNITS = "Distributions are in the units of the data, with PyMC's names and parameters."


def _first_decimal(value: float) -> int:
    """The decimal place of a number's first figure."""
    return -math.floor(math.log10(abs(value)))


def decimals(estimate: float, error: float = math.nan) -> int:
    """Enough to show the error, and two figures of it or of the estimate."""
    sizes = [abs(x) for x in (estimate, error) if math.isfinite(x) and x]
    places = [2, *([_first_decimal(max(sizes)) + 1] if sizes else [])]
    if 1e-9 * max(sizes, default=0) < error < math.inf:
        places.append(_first_decimal(error / 2))
    return max(places)


def number(value: float, places: int | None = None) -> str:
    """Only zero prints as zero."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    if not value:
        return "0"
    places = decimals(value) if places is None else places
    if not round(value, places):
        places = _first_decimal(value)
    if _first_decimal(value) > _MOST_DECIMALS - 2 or abs(value) >= 1e12:
        return (
            f"{value:.{min(max(places - _first_decimal(value), 1), 5) if abs(value) < 1 else 5}e}"
        )
    return f"{value:,.{places}f}"


def p_value(p: float) -> str:
    if math.isnan(p):
        return ""
    return "< .001" if p < 0.001 else "> .999" if p > 0.999 else f"{p:.3f}".lstrip("0")


def p_clause(p: float) -> Prose:
    text = p_value(p)
    return prose("*p* {}", text if text[0] in "<>" else f"= {text}")


def in_series(items: Sequence[object], separator: str = ", ") -> Prose:
    """With the serial comma."""
    words = [Prose.of(item) for item in items]
    if len(words) < 3:
        return joined(words, " and " if separator == ", " else separator + "and ")
    return joined([*words[:-1], prose("and {}", words[-1])], separator)


class Notation:
    """How one result's estimates are written. Each `row` is one of a summary table."""

    def __init__(self, posterior: bool, prob: float):
        self.level = f"{100 * prob:g}%"
        self.error = prose("*SD*" if posterior else "*SE*")
        self.interval = f"{self.level} {'CrI' if posterior else 'CI'}"

    def parts(self, row: Any) -> tuple[str, str, str]:
        width = row["conf_high"] - row["conf_low"]  # of a skewed interval, may be below the error
        places = decimals(
            row["estimate"], width if 0 < width < row["std_error"] else row["std_error"]
        )
        value, error, low, high = (
            number(row[k], places) for k in ("estimate", "std_error", "conf_low", "conf_high")
        )
        return value, error, f"[{low}, {high}]" if low and high else ""

    def effect(self, row: Any) -> str:
        value, _, ends = self.parts(row)
        return f"{value}, {self.interval} {ends}" if ends else f"{value} (no interval)"

    def coefficient(self, row: Any) -> Prose:
        value, error, ends = self.parts(row)
        if not ends:
            return prose("*b* = {}, with no standard error", value)
        parts = [prose("*b* = {}", value), prose("{} = {}", self.error, error)]
        for symbol in ("z", "t"):
            if math.isfinite(row.get(symbol, math.nan)):
                parts += [prose(f"*{symbol}* = {{}}", number(row[symbol], 2)), p_clause(row["p"])]
        return joined([*parts, f"{self.interval} {ends}"], ", ")

    def table(self, table: pd.DataFrame, labels: Sequence[str]) -> Grid:
        """`labels` head the index levels. Tests or diagnostics follow if the table has them."""
        more: dict[str, tuple[Cell, Any]] = {
            "z": (prose("*z*"), lambda z: number(z, 2)),
            "t": (prose("*t*"), lambda t: number(t, 2)),
            "p": (prose("*p*"), p_value),
            "ess_bulk": ("ESS", lambda size: f"{size:,.0f}" if math.isfinite(size) else ""),
            "r_hat": ("R-hat", lambda r_hat: number(r_hat, 3)),
        }
        more = {key: column for key, column in more.items() if key in table}
        names = Grid.of(table[[]]).rows
        rows = [
            [*name, *self.parts(row), *(show(row[key]) for key, (_, show) in more.items())]
            for name, row in zip(names, table.to_dict("records"), strict=True)
        ]
        header = [
            *labels,
            "Estimate",
            self.error,
            self.interval,
            *(head for head, _ in more.values()),
        ]
        return Grid(header, rows, ["left"] * len(labels) + ["right"] * (len(header) - len(labels)))


def captioned(number: int | str, title: str, grid: Grid, *notes: str | Prose) -> list[Passage]:
    note = joined([prose("*Note.*"), *notes])
    return [Heading(f"Table {number}"), Prose(((title, True),)), grid, note]
