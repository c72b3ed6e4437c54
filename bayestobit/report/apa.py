"""Numbers and tables in APA 7 style: two decimals, and more where two would lose the meaning."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bayestobit.diagnostics.outcome_of_test import ChiSquare
from bayestobit.report.document import Passage
from bayestobit.report.markup import Heading, Prose, italic, joined, prose
from bayestobit.report.tables import Cell, Grid, row_labels

type SummaryRow = Mapping[str, float] | pd.Series

PRIOR_UNITS = "Distributions are in the units of the data, with PyMC's names and parameters."
_LAST_PLAIN_PLACE = 7  # a number whose first figure lies further right gets an exponent
_MOST_MANTISSA_PLACES = 5


def _leading_place(value: float) -> int:
    """The decimal place of a number's first significant figure: 2 for 0.05, and -1 for 50."""
    return -math.floor(math.log10(abs(value)))


def decimals(estimate: float, error: float = math.nan) -> int:
    """Enough places to show the error, and two figures of it or of the estimate."""
    sizes = [abs(value) for value in (estimate, error) if math.isfinite(value)]
    largest = max(sizes, default=0)
    places = 2
    if largest > 0:
        places = max(places, _leading_place(largest) + 1)
    # A smaller error is only the noise of floating point.
    if 1e-9 * largest < error < math.inf:
        places = max(places, _leading_place(error / 2))
    return places


def number(value: float, places: int | None = None) -> str:
    """The value to these decimal places, or to more if it would round to zero."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return str(value)
    if value == 0:
        return "0"
    if abs(value) >= 1e12:
        return f"{value:.{_MOST_MANTISSA_PLACES}e}"
    leading_place = _leading_place(value)
    if places is None:
        places = decimals(value)
    if round(value, places) == 0:
        places = leading_place
    if leading_place > _LAST_PLAIN_PLACE:
        mantissa_places = min(max(places - leading_place, 1), _MOST_MANTISSA_PLACES)
        return f"{value:.{mantissa_places}e}"
    return f"{value:,.{places}f}"


def p_value(p: float) -> str:
    if math.isnan(p):
        return ""
    if p < 0.001:
        return "< .001"
    if p > 0.999:
        return "> .999"
    return f"{p:.3f}".lstrip("0")


def p_clause(p: float) -> Prose:
    """Such as "p = .032" or "p < .001"."""
    text = p_value(p)
    return prose("*p* {}", text if text[0] in "<>" else f"= {text}")


def test_statistic(test: ChiSquare) -> Prose:
    """Such as "F(2, 57) = 4.10"."""
    distribution, degrees, value = test.shown
    symbol = "χ²" if distribution == "chi2" else italic(distribution)
    return prose("{}({}) = {}", symbol, degrees, number(value, 2))


def test_result(test: ChiSquare) -> Prose:
    """The statistic and its p-value, with the source of an unusual one."""
    note = f" ({test.note})" if test.note else ""
    return prose("{}, {}{}", test_statistic(test), p_clause(test.p_value), note)


def in_series(items: Sequence[str | Prose], separator: str = ", ") -> Prose:
    """A list in a sentence, with the serial comma: "a, b, and c"."""
    if len(items) >= 3:
        return joined([*items[:-1], prose("and {}", items[-1])], separator)
    if separator == ", ":
        return joined(items, " and ")
    return joined(items, separator + "and ")


class _Column(NamedTuple):
    heading: Cell
    write: Callable[[float], str]


_STATISTICS = {
    "z": _Column(italic("z"), lambda z: number(z, 2)),
    "t": _Column(italic("t"), lambda t: number(t, 2)),
    "p": _Column(italic("p"), p_value),
    "ess_bulk": _Column("ESS", lambda size: f"{size:,.0f}" if math.isfinite(size) else ""),
    "r_hat": _Column("R-hat", lambda r_hat: number(r_hat, 3)),
}


class Notation:
    """How one result's estimates are written. Each `row` is a row of a summary table."""

    def __init__(self, posterior: bool, prob: float):
        self.level = f"{100 * prob:g}%"
        self.error_label = italic("SD" if posterior else "SE")
        self.interval_label = f"{self.level} {'CrI' if posterior else 'CI'}"

    def parts(self, row: SummaryRow) -> tuple[str, str, str]:
        """The estimate, its error and its interval, to the same decimals."""
        # A skewed interval may be narrower than the error, and its ends must still differ.
        width = row["conf_high"] - row["conf_low"]
        precision = width if 0 < width < row["std_error"] else row["std_error"]
        places = decimals(row["estimate"], precision)
        low = number(row["conf_low"], places)
        high = number(row["conf_high"], places)
        interval = f"[{low}, {high}]" if low and high else ""
        return number(row["estimate"], places), number(row["std_error"], places), interval

    def effect(self, row: SummaryRow) -> str:
        """Such as "0.42, 95% CI [0.30, 0.54]"."""
        estimate, _, interval = self.parts(row)
        if not interval:
            return f"{estimate} (no interval)"
        return f"{estimate}, {self.interval_label} {interval}"

    def coefficient(self, row: SummaryRow) -> Prose:
        """Such as "b = 0.42, SE = 0.06, z = 7.00, p < .001, 95% CI [0.30, 0.54]"."""
        estimate, error, interval = self.parts(row)
        if not interval:
            return prose("*b* = {}, with no standard error", estimate)
        clauses = [prose("*b* = {}", estimate), prose("{} = {}", self.error_label, error)]
        for symbol in ("z", "t"):
            if math.isfinite(row.get(symbol, math.nan)):
                clauses.append(prose("{} = {}", italic(symbol), number(row[symbol], 2)))
                clauses.append(p_clause(row["p"]))
        return joined([*clauses, f"{self.interval_label} {interval}"], ", ")

    def table(self, table: pd.DataFrame, index_headings: Sequence[str]) -> Grid:
        """A summary table. Tests or diagnostics follow the intervals, if it has them."""
        statistics = {key: column for key, column in _STATISTICS.items() if key in table}
        headings: list[Cell] = ["Estimate", self.error_label, self.interval_label]
        headings += [column.heading for column in statistics.values()]
        rows = []
        for labels, row in zip(row_labels(table.index), table.to_dict("records"), strict=True):
            statistic_cells = [column.write(row[key]) for key, column in statistics.items()]
            rows.append([*labels, *self.parts(row), *statistic_cells])
        alignments = ["left"] * len(index_headings) + ["right"] * len(headings)
        return Grid([*index_headings, *headings], rows, alignments)


def table_note(notes: Sequence[str | Prose]) -> Prose:
    """The paragraph under a table."""
    return joined([italic("Note."), *notes])


def captioned(label: int | str, title: str, grid: Grid, *notes: str | Prose) -> list[Passage]:
    """A table between its number and title, and its note."""
    return [Heading(f"Table {label}"), italic(title), grid, table_note(notes)]
