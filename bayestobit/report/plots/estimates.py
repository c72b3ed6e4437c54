"""Each kind of `Estimates.plot`: which kinds suit a table, and where its index levels go."""

import pandas as pd

from bayestobit.report.axes import Drawn, UserAxes
from bayestobit.report.captions import Captions
from bayestobit.report.plots.curves import plot_curves
from bayestobit.report.plots.densities import plot_densities
from bayestobit.report.plots.figures import MAX_SERIES
from bayestobit.report.plots.forests import plot_forest, plot_margins, plot_ranked
from bayestobit.report.plots.frames import arranged

_LONG_FOREST = 40  # with more rows, a ranking is the default
_SHORT_CURVE = 4  # with more numbers to plot against, a curve is the default


def kinds_for(index: pd.Index, captions: Captions) -> list[str]:
    """The kinds of plot that can show these estimates, the most suitable first."""
    if not len(index):
        raise ValueError("There are no estimates to plot.")
    kinds = ["forest", "density", "ranked"]
    if index.names[0] != "which":
        return ["ranked", "forest", "density"] if len(index) > _LONG_FOREST else kinds
    x_level = 2 if _holds_effects(index) else 1
    if index.nlevels > x_level:
        x = index.unique(x_level)
        if _is_numeric(x) and len(x) > _SHORT_CURVE:
            kinds.insert(0, "curve")
        else:
            kinds.append("curve")
    if captions.has_margins:
        kinds.insert(0, "margins")
    return kinds


def plot_estimates(
    table: pd.DataFrame, kind: str, captions: Captions, note: str, ax: UserAxes
) -> Drawn:
    """Draw a summary table as one of its `kinds_for`. `note` says what the intervals are."""
    index = table.index
    panel_levels = _panel_levels(index)
    other_levels = [level for level in range(index.nlevels) if level not in panel_levels]
    if kind == "margins":
        frame = arranged(table, panel=panel_levels, row=other_levels)
        return plot_margins(frame, captions.axis("total"), note, ax)
    if kind == "curve":
        return _plot_as_curves(table, other_levels, captions, note, ax)

    if kind != "ranked" and _has_few_series(index, other_levels):
        frame = arranged(table, panel=panel_levels, row=other_levels[:1], series=other_levels[1:])
    else:
        frame = arranged(table, panel=panel_levels, row=other_levels)
    labels = {key: captions.axis(key) for key in frame["panel"].unique()}
    if kind == "density":
        return plot_densities(frame, labels, note, ax)
    if kind == "ranked":
        return plot_ranked(frame, labels, note, ax)
    spans_zero = table["conf_low"].min() < 0 < table["conf_high"].max()
    mark_zero = not captions.is_ratio and (_holds_effects(index) or spans_zero)
    return plot_forest(frame, labels, note, ax, mark_zero)


def _holds_effects(index: pd.Index) -> bool:
    return list(index.names[:2]) == ["which", "variable"]


def _is_numeric(values: pd.Index | pd.Series) -> bool:
    return values.dtype.kind in "if"


def _panel_levels(index: pd.Index) -> list[int]:
    """The index levels whose values get panels of their own."""
    if index.names[-1] == "term":  # groups' effects: all levels but the groups themselves
        return [*range(index.nlevels - 2), index.nlevels - 1]
    if index.names[0] in ("which", "equation") and index.nlevels > 1:
        return [0]
    return []


def _has_few_series(index: pd.Index, other_levels: list[int]) -> bool:
    """Whether these are effects at so few values of `at` and `by` that each can be a series."""
    if not _holds_effects(index) or len(other_levels) < 2:
        return False
    return len(index.droplevel([0, 1]).unique()) <= MAX_SERIES


def _plot_as_curves(
    table: pd.DataFrame, other_levels: list[int], captions: Captions, note: str, ax: UserAxes
) -> Drawn:
    """Against the first variable of `at` or `by`. Each variable's effect has its own panels."""
    index = table.index
    holds_effects = _holds_effects(index)
    x_level, *series_levels = other_levels[1:] if holds_effects else other_levels
    frame = arranged(table, panel=[0, 1] if holds_effects else [0], series=series_levels)
    frame["x"] = index.get_level_values(x_level)
    labels = {}
    for panel, key in zip(frame["panel"], index, strict=True):
        variable = key[1] if holds_effects else ""
        labels[panel] = captions.axis(key[0], variable)
    return plot_curves(
        frame,
        labels,
        note,
        ax,
        x_label=index.names[x_level],
        is_discrete=not _is_numeric(frame["x"]) or frame["x"].nunique() < 3,
        mark_zero=holds_effects,
    )
