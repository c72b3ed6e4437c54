"""Estimates against a variable. They come as a frame (see `frames`) with a further column `x`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from bayestobit.report.axes import Drawn, UserAxes
from bayestobit.report.plots.figures import GREY, Style, add_note, one_or_array, panels, plain
from bayestobit.report.plots.frames import MAX_PANELS, require_legible, styles_by_series

_AXIS_CHARACTERS = 70  # tick labels that need more room stand upright


def plot_curves(
    frame: pd.DataFrame,
    labels: Mapping[str, str],
    note: str,
    ax: UserAxes,
    *,
    x_label: str,
    is_discrete: bool,
    mark_zero: bool,
) -> Drawn:
    """`labels` holds the label of each panel's vertical axis."""
    parts = frame.groupby("panel", sort=False)
    series_styles = styles_by_series(frame)
    require_legible(len(parts), MAX_PANELS, "panels")
    is_single = len(parts) == 1
    axes = panels(ax, len(parts), size=(6.4, 4.2) if is_single else (3.6, 3.2))
    for panel, (key, part) in zip(axes, parts, strict=True):
        if mark_zero:
            panel.axhline(0, color=GREY, linewidth=0.7, zorder=0)
        draw_curves(panel, part, series_styles, is_discrete)
        panel.set(xlabel=plain(x_label), ylabel=plain(labels[key], 45 if is_single else 32))
    add_note(axes, ax is None, note)
    return one_or_array(axes)


def draw_curves(
    panel: Axes, frame: pd.DataFrame, series_styles: Mapping[str, Style], is_discrete: bool
) -> None:
    """Each series against `x`: a line with a band, or for levels, points with bars."""
    if is_discrete:
        _draw_at_levels(panel, frame, series_styles)
    else:
        _draw_bands(panel, frame, series_styles)


def _draw_bands(panel: Axes, frame: pd.DataFrame, series_styles: Mapping[str, Style]) -> None:
    for name, series in frame.groupby("series", sort=False):
        style = series_styles[name]
        ordered = series.sort_values("x")
        x = ordered["x"]
        low, high = ordered["conf_low"], ordered["conf_high"]
        panel.fill_between(x, low, high, color=style.colour, alpha=0.18, linewidth=0, zorder=2)
        label = plain(name) or None
        y = ordered["estimate"]
        panel.plot(x, y, color=style.colour, ls=style.dashes, label=label, zorder=3)


def _draw_at_levels(panel: Axes, frame: pd.DataFrame, series_styles: Mapping[str, Style]) -> None:
    levels = pd.Index(frame["x"].unique())
    count = len(series_styles)
    for position, (name, series) in enumerate(frame.groupby("series", sort=False)):
        style = series_styles[name]
        offset = (position - (count - 1) / 2) * 0.4 / count
        x = levels.get_indexer(series["x"]) + offset
        panel.vlines(x, series["conf_low"], series["conf_high"], style.colour, zorder=3)
        label = plain(name) or None
        panel.plot(x, series["estimate"], style.marker, color=style.colour, label=label, zorder=3)
    is_crowded = sum(len(str(level)) + 2 for level in levels) > _AXIS_CHARACTERS
    panel.set_xticks(range(len(levels)), map(plain, levels), rotation=90 if is_crowded else 0)
    panel.set_xlim(-0.5, len(levels) - 0.5)
