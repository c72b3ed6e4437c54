"""Estimates as points with intervals: forests, rankings, and the margins of a decomposition.

Each plot takes a frame (see `frames`), the axis labels of its panels, and a `note` that says what
the intervals are.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestobit.numerics.autodiff import Array
from bayestobit.report.axes import Drawn, UserAxes
from bayestobit.report.plots.curves import label_levels
from bayestobit.report.plots.figures import (
    GREY,
    LIGHT_GREY,
    PANELS_IN_A_ROW,
    Style,
    add_note,
    one_or_array,
    panels,
    plain,
    single_panel,
    styles,
)
from bayestobit.report.plots.frames import require_legible, styles_by_series
from bayestobit.report.tables import ESTIMATE_COLUMNS

_MAX_ROWS = 150
_MAX_RANKED_POINTS = 400  # more would overlap
_MAX_NAMED_RANKS = 50  # more names would overlap

# A row's reach from zero, relative to the largest in its panel.
_VANISHING = 0.005  # about the width of the line at zero
_LEGIBLE = 0.03  # about the width of a dot


def plot_forest(
    frame: pd.DataFrame, labels: Mapping[str, str], note: str, ax: UserAxes, mark_zero: bool = True
) -> Drawn:
    """A line for each row, on which the series lie a little apart."""
    if mark_zero:
        frame = _magnified(frame)
    rows = pd.Index(frame["row"].unique())
    series_styles = styles_by_series(frame)
    require_legible(len(rows), _MAX_ROWS, "rows")
    parts = frame.groupby("panel", sort=False)
    is_single = len(parts) == 1
    height = 1.2 + len(rows) * (0.2 + 0.11 * len(series_styles))
    axes = panels(ax, len(parts), size=(5.6 if is_single else 3.2, height))
    for position, (panel, (key, part)) in enumerate(zip(axes, parts, strict=True)):
        if mark_zero:
            panel.axvline(0, color=GREY, linewidth=0.7, zorder=0)
        names = part["series"].unique()
        spacing = min(0.7 / len(names), 0.22)
        offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * spacing
        for offset, name in zip(offsets, names, strict=True):
            series = part[part["series"] == name]
            y = rows.get_indexer(series["row"]) + offset
            _draw_intervals(panel, y, series, series_styles[name], name)
        _label_rows(panel, list(rows))
        panel.tick_params(labelleft=ax is not None or position % PANELS_IN_A_ROW == 0)
        panel.set_xlabel(plain(labels[key], 55 if is_single else 32))
    add_note(axes, ax is None, note)
    return one_or_array(axes)


def _magnified(frame: pd.DataFrame) -> pd.DataFrame:
    """Multiply rows that would vanish by the least power of ten that shows them, and say so.

    None gets a wider interval than the rows that stay, since it would seem the least certain.
    """
    values = frame[list(ESTIMATE_COLUMNS)]
    sizes = values.abs().max(axis=1).replace(np.inf, np.nan)
    relative_sizes = sizes / sizes.groupby(frame["panel"]).transform("max")
    # A row has one label, so it needs the same factor in every panel and series.
    row_sizes = relative_sizes.groupby(frame["row"]).transform("max")
    is_tiny = (row_sizes > 1e-12) & (row_sizes < _VANISHING)
    powers = np.ceil(np.log10(_LEGIBLE / row_sizes.where(is_tiny, _LEGIBLE)))

    widths = frame["conf_high"] - frame["conf_low"]
    widest = widths.mask(is_tiny).groupby(frame["panel"]).transform("max")
    room = (widest / widths).groupby(frame["row"]).transform("min")
    factors = 10 ** np.fmin(powers, np.floor(np.log10(room.clip(lower=1))))
    suffixes = factors.map(" (× {:,.0f})".format)
    names = frame["row"].where(factors == 1, frame["row"] + suffixes)
    return frame.assign(**values.mul(factors, axis=0), row=names)


def _label_rows(panel: Axes, rows: Sequence[str]) -> None:
    panel.set_yticks(range(len(rows)), [plain(row, 40) for row in rows])
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    panel.locator_params(axis="x", nbins=5)


def _draw_intervals(panel: Axes, y: Array, series: pd.DataFrame, style: Style, name: str) -> None:
    """Estimates without an interval are hollow, and those that the model fixes are crosses."""
    estimates = series["estimate"]
    panel.hlines(y, series["conf_low"], series["conf_high"], style.colour, linewidth=1.4)
    is_fixed = ((estimates == 0) & (series["std_error"] == 0)).to_numpy()
    has_interval = series["conf_low"].notna().to_numpy() & ~is_fixed
    lacks_interval = (series["conf_low"].isna() & estimates.notna()).to_numpy()
    dots: dict[str, Any] = {"color": style.colour, "marker": style.marker, "ls": "", "ms": 4.5}
    panel.plot(estimates[has_interval], y[has_interval], label=plain(name) or None, **dots)
    if lacks_interval.any():
        x = estimates[lacks_interval]
        panel.plot(x, y[lacks_interval], label="no interval", mfc="white", **dots)
    if is_fixed.any():
        zeros = np.zeros(is_fixed.sum())
        panel.plot(zeros, y[is_fixed], "x", color=GREY, ms=4.5, label="zero by the model's form")


def plot_ranked(
    frame: pd.DataFrame, labels: Mapping[str, str], note: str, ax: UserAxes, items: str
) -> Drawn:
    """A caterpillar plot: estimates in rising order. Very many are thinned evenly by rank.

    Few are named by their `row`. `items` says what those are.
    """
    parts = frame.groupby("panel", sort=False)
    axes = panels(ax, len(parts), size=(6.4 if len(parts) == 1 else 4.4, 4))
    for panel, (key, part) in zip(axes, parts, strict=True):
        ordered = part.dropna(subset="estimate").sort_values("estimate")
        count = min(len(ordered), _MAX_RANKED_POINTS)
        positions = np.linspace(0, len(ordered) - 1, count).round().astype(int)
        shown = ordered.iloc[positions]
        ranks = positions + 1
        panel.vlines(ranks, shown["conf_low"], shown["conf_high"], "0.7", linewidth=1)
        is_named = 0 < count <= _MAX_NAMED_RANKS
        panel.plot(ranks, shown["estimate"], ".", color="black", markersize=7 if is_named else 3)
        if shown["conf_low"].min() < 0 < shown["conf_high"].max():
            panel.axhline(0, color=GREY, linewidth=0.7, zorder=0)
        rank_label = "Rank"
        if is_named:
            label_levels(panel, list(shown["row"]), ranks)
            rank_label = plain(f"{items}, by rank") if items else rank_label
        if len(shown) < len(part):
            rank_label += f" ({len(shown):,} of {len(part):,} shown)"
        panel.set(xlabel=rank_label, ylabel=plain(labels[key], 45))
    add_note(axes, ax is None, note)
    return one_or_array(axes)


def plot_margins(frame: pd.DataFrame, label: str, note: str, ax: UserAxes) -> Axes:
    """The two margins as stacked bars, and their total with its interval."""
    parts = frame.groupby("panel")
    total = parts.get_group("total")
    intensive = parts.get_group("intensive")["estimate"].to_numpy()
    extensive = parts.get_group("extensive")["estimate"].to_numpy()
    require_legible(len(total), _MAX_ROWS, "rows")
    panel = single_panel(ax, size=(6.4, 1.3 + 0.42 * len(total)))
    y = np.arange(len(total))
    bars: dict[str, Any] = {"height": 0.6, "edgecolor": GREY, "linewidth": 0.6}
    panel.barh(y, intensive, color=LIGHT_GREY, label="intensive: change inside the limits", **bars)
    start = np.where(intensive * extensive > 0, intensive, 0)  # opposed margins both start at zero
    panel.barh(
        y,
        extensive,
        left=start,
        color="white",
        hatch="////",
        label="extensive: crossing a limit",
        **bars,
    )
    _draw_intervals(panel, y, total, styles(1)[0], "total")
    panel.axvline(0, color=GREY, linewidth=0.7)
    panel.use_sticky_edges = False
    _label_rows(panel, list(total["row"]))
    panel.set_xlabel(plain(label, 60))
    add_note([panel], ax is None, note)
    return panel
