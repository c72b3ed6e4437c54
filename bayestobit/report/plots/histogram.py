"""The histogram of the outcome, in which the rows at each limit have a bar of their own."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayestobit.families.family import Family
from bayestobit.numerics.autodiff import Array
from bayestobit.report.axes import UserAxes
from bayestobit.report.plots.figures import (
    GREY,
    LIGHT_GREY,
    add_legend,
    add_legend_text,
    plain,
    single_panel,
)
from bayestobit.report.plots.observations import censored_labels, constant_limits
from bayestobit.report.plots.outliers import in_figures, range_of_outcome


def plot_outcome(family: Family, ax: UserAxes) -> Axes:
    weights = family.sample.weights
    panel = single_panel(ax, size=(6.4, 4))
    panel.set_xlabel(plain(family.outcome_name))
    panel.set_ylabel("Observations" if (weights == 1).all() else "Observations, by weight")
    panel.yaxis.set_major_formatter("{x:,.10g}")
    if family.observed.is_binary:
        _draw_binary(panel, family)
        return panel

    low, high = family.observed.ends
    is_bounded = np.isfinite(low) & np.isfinite(high)
    finite_ends = np.concatenate([low[np.isfinite(low)], high[np.isfinite(high)]])
    edges = _edges_without_outliers(family, is_bounded)
    heights = _draw_bounded(panel, family, is_bounded, edges)
    _draw_censored(panel, family, finite_ends, edges, heights)
    _draw_outliers(panel, family, edges)
    panel.use_sticky_edges = False
    panel.set_ylim(0, None)
    if not any(family.observed.counts):  # no bar shows where the limits are
        for limit in constant_limits(family):
            panel.axvline(limit, color=GREY, linewidth=0.7, zorder=0)
    add_legend([panel], ax is None)
    return panel


def _count(weights: Array, rows: Array) -> str:
    """Such as "181 (36.2%)"."""
    count = weights[rows].sum()
    return f"{count:,.0f} ({count / weights.sum():.1%})"


def _counted_label(name: str, weights: Array, rows: Array) -> str:
    return plain(f"{name}: {_count(weights, rows)}")


def _draw_binary(panel: Axes, family: Family) -> None:
    weights = family.sample.weights
    for value in (0, 1):
        rows = family.observed.value == value
        bar = panel.bar(str(value), weights[rows].sum(), 0.6, color=LIGHT_GREY, edgecolor=GREY)
        panel.bar_label(bar, [_count(weights, rows)], padding=2)
    panel.margins(y=0.1)


def _draw_bounded(panel: Axes, family: Family, is_bounded: Array, edges: Array) -> Array:
    """The exact and bracketed rows as bars, and a second regime's as an outline.

    Returns the heights that were drawn last.
    """
    observed = family.observed
    low, high = observed.ends
    weights = family.sample.weights
    regimes = family.wording.regimes
    if regimes:
        groups = {regimes[0]: ~observed.event, regimes[1]: observed.event}
    elif observed.selector:
        groups = {"selected, inside the limits" if observed.has_limits else "selected": is_bounded}
        add_legend_text(panel, _counted_label("not selected, so not seen", weights, ~observed.seen))
    elif (low[is_bounded] < high[is_bounded]).any():
        groups = {"exact, or spread over a bracket": is_bounded}
    elif family.limits:
        groups = {"inside the limits": is_bounded}
    else:
        groups = {"observed": is_bounded}

    for position, (name, rows) in enumerate(groups.items()):
        heights = _bin_heights(low[rows], high[rows], weights[rows], edges)
        label = _counted_label(name, weights, rows)
        if position == 0:
            bars: dict[str, Any] = {"align": "edge", "color": LIGHT_GREY, "ec": GREY, "lw": 0.5}
            panel.bar(edges[:-1], heights, np.diff(edges), label=label, **bars)
        else:
            panel.stairs(heights, edges, color="black", linewidth=1.5, label=label)
    return heights


def _draw_censored(
    panel: Axes, family: Family, finite_ends: Array, edges: Array, bottom: Array
) -> None:
    """A hatched bar beyond each limit. Where limits vary, they stack on bars of height `bottom`."""
    low, high = family.observed.ends
    weights = family.sample.weights
    width = min(edges[1] - edges[0], np.ptp(edges) / 12)
    for outwards, name in zip((-1, 1), censored_labels(family), strict=True):
        if outwards < 0:
            rows = np.isinf(low)
            limits = high[rows]
        else:
            rows = np.isinf(high)
            limits = low[rows]
        if not rows.any():
            continue
        bars: dict[str, Any] = {
            "align": "edge",
            "color": "white",
            "ec": "black",
            "lw": 0.8,
            "hatch": "////" if outwards < 0 else "xxxx",
            "label": _counted_label(name, weights, rows),
        }
        is_one_outermost_limit = (outwards * limits).min() >= (outwards * finite_ends).max()
        if is_one_outermost_limit:
            panel.bar(limits[0], weights[rows].sum(), outwards * width, **bars)
            continue
        # A limit on the edge of two bins counts in the outer one.
        nudged = np.clip(limits + outwards * width * 1e-6, edges[0], edges[-1])
        heights, _ = np.histogram(nudged, edges, weights=weights[rows])
        filled = heights > 0
        starts = edges[:-1][filled]
        panel.bar(starts, heights[filled], np.diff(edges)[filled], bottom[filled], **bars)
        bottom = bottom + heights


def _draw_outliers(panel: Axes, family: Family, edges: Array) -> None:
    """A black bar beyond each end of the bins, for the exact rows that lie further out."""
    low, high = family.observed.ends
    weights = family.sample.weights
    width = edges[1] - edges[0]
    for outwards, edge, word in ((-1, edges[0], "below"), (1, edges[-1], "above")):
        rows = (low == high) & (outwards * low > outwards * edge)
        if rows.any():
            furthest = outwards * (outwards * low[rows]).max()
            name = f"outliers, {word} {in_figures(edge)} and as far as {in_figures(furthest)}"
            label = _counted_label(name, weights, rows)
            x = edge + outwards * 1.5 * width
            panel.bar(x, weights[rows].sum(), width, color="black", ec="black", label=label)


def _edges_without_outliers(family: Family, is_bounded: Array) -> Array:
    """Bins that hold every limit and bracket, and the exact rows but for outliers."""
    low, high = family.observed.ends
    ends = np.concatenate([low, high])
    is_exact = np.tile(low == high, 2)
    is_finite = np.isfinite(ends)
    recorded = np.where(np.isinf(low), high, low)
    is_recorded = np.isfinite(recorded)
    first, last = range_of_outcome(
        recorded[is_recorded], (low == high)[is_recorded], ends[~is_exact]
    )
    is_inside = is_finite & (ends >= first) & (ends <= last)
    rows = is_bounded & (low >= first) & (high <= last)
    edges = _bin_edges(ends[is_inside], low[rows], high[rows])
    edges[-1] = max(edges[-1], ends[is_inside].max())  # which rounding may have left outside
    return edges


def _bin_edges(finite_ends: Array, low: Array, high: Array) -> Array:
    """Equal bins; for an outcome in whole steps, a whole number of steps in each.

    `low` and `high` are the ends of the rows that have both.
    """
    count = int(np.clip(2 * len(low) ** (1 / 3) + 5, 8, 60))  # the Rice rule, and five more
    first = finite_ends.min()
    span = np.ptp(finite_ends) or 1.0
    step = np.diff(np.unique(finite_ends)).min(initial=span)
    multiples = (finite_ends - first) / step
    if span / step > 10 * count or not np.allclose(multiples, multiples.round()):
        return np.linspace(first, first + span, count + 1)
    width = step * np.ceil(span / step / count)
    if len(low) and (low == high).all():  # edges then lie halfway between the values
        first = low.min() - step / 2
        span = np.ptp(low) + step
    return first + width * np.arange(np.ceil(span / width - 1e-9) + 1)


def _bin_heights(low: Array, high: Array, weights: Array, edges: Array) -> Array:
    """A histogram in which a bracket's weight is spread evenly over it."""
    is_bracket = low < high
    exact_heights, _ = np.histogram(low[~is_bracket], edges, weights=weights[~is_bracket])
    starts = low[is_bracket]
    widths = high[is_bracket] - starts
    bracket_weights = weights[is_bracket]
    weight_below = [bracket_weights @ np.clip((edge - starts) / widths, 0, 1) for edge in edges]
    return exact_heights + np.diff(weight_below)
