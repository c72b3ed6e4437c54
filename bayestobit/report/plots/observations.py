"""The observed outcome and its limits, drawn behind fitted curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestobit.families.family import Family
from bayestobit.formula.logarithm import Logarithm
from bayestobit.numerics.autodiff import Array
from bayestobit.report.plots.figures import DOT_GREY, GREY, LIGHT_GREY, add_legend_text

# More would overlap, and hide the curves.
_MAX_DOTS = 2_000
_MAX_BRACKETS = 300

_MANY_DOTS = 800  # from here on they are smaller
_MAX_SHARE_BINS = 12
_ROWS_IN_A_BIN = 25  # fewer would make its share noisy


class _Dots(NamedTuple):
    """The drawn rows that share a marker."""

    mask: Array
    y: Array  # of all drawn rows
    marker: str
    label: str
    face: str = DOT_GREY


def censored_labels(family: Family) -> tuple[str, str]:
    """What a legend calls the rows that are censored below, and above."""
    if family.limits:
        return "at the lower limit", "at the upper limit"
    return family.wording.piles


def constant_limits(family: Family) -> list[float]:
    """The outcome's limits that are the same in every row."""
    if family.selects_by_limits:
        return []
    limits = (family.limits.lower, family.limits.upper)
    return [limit for limit in limits if limit is not None and not isinstance(limit, str)]


def range_without_outliers(values: Array) -> tuple[float, float]:
    """The range of the values, without a few that lie so far out that they would squash a plot."""
    low, high = np.quantile(values, [0.03, 0.97])
    if high > low:
        # An outlier lies further from this central range than the range is wide.
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())


def to_axis_units(logarithm: Logarithm | None) -> Callable[[Any], Array]:
    """A function that undoes the `logarithm` of the outcome, if one is given."""
    return logarithm.undone if logarithm else np.asarray


def _x_positions(family: Family, variable: str, levels: list[Any] | None) -> Array:
    values = family.sample.frame[variable]
    return values.to_numpy(float) if levels is None else pd.Index(levels).get_indexer(values)


def draw_rows(
    panel: Axes,
    family: Family,
    variable: str,
    levels: list[Any] | None,
    grid: Array,
    logarithm: Logarithm | None,
) -> None:
    """The outcome against a variable, which has these `levels`, or else curves over this `grid`.

    Of many rows it draws a random sample, as the legend says.
    """
    low, high = family.observed.ends
    x = _x_positions(family, variable, levels)
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(np.isfinite(low) | np.isfinite(high))
    if levels is None:
        rows = _without_outliers(panel, rows, x, grid)

    is_bracket = np.isfinite(low) & np.isfinite(high) & (low < high)
    most = _MAX_BRACKETS if is_bracket.any() else _MAX_DOTS
    is_sampled = len(rows) > most
    label = "data"
    if is_sampled:
        label = f"data (a random {most:,} of {len(rows):,} rows)"
        rows = rng.choice(rows, most, replace=False)
    x = x[rows]
    if levels is not None:
        x = x + rng.uniform(-0.3, 0.3, len(x))

    in_units = to_axis_units(logarithm)
    brackets = rows[is_bracket[rows]]
    if len(brackets):
        bottom, top = in_units(low[brackets]), in_units(high[brackets])
        panel.vlines(
            x[is_bracket[rows]], bottom, top, LIGHT_GREY, lw=0.7, zorder=1, label="bracket"
        )
    weights = family.sample.weights
    usual_size = 11 if len(rows) < _MANY_DOTS else 6
    sizes = usual_size * np.clip(weights[rows] / weights.mean(), 0.2, 8)
    for dots in _kinds_of_dots(family, rows, label):
        if dots.mask.any():
            _draw_dots(panel, x[dots.mask], in_units(dots.y[dots.mask]), sizes[dots.mask], dots)
    has_exact_rows = (low[rows] == high[rows]).any()
    if is_sampled and len(brackets) and not has_exact_rows:  # so no dot has told of the sample
        add_legend_text(panel, label)
    for limit in constant_limits(family):
        panel.axhline(float(in_units(limit)), color=GREY, linewidth=0.7, zorder=0)


def _without_outliers(panel: Axes, rows: Array, x: Array, grid: Array) -> Array:
    """The `rows` that lie under the curves or are no outliers. The legend counts the others."""
    low, high = range_without_outliers(x[np.isfinite(x)])
    is_kept = (x[rows] >= min(low, grid.min())) & (x[rows] <= max(high, grid.max()))
    if not is_kept.all():
        add_legend_text(panel, f"{(~is_kept).sum():,} outlying row(s) not shown")
    return rows[is_kept]


def _kinds_of_dots(family: Family, rows: Array, label: str) -> list[_Dots]:
    """The `rows` by regime, if there are regimes; or else by whether they are censored."""
    low, high = (end[rows] for end in family.observed.ends)
    regimes = family.wording.regimes
    if regimes:
        is_treated = family.observed.event[rows]
        return [
            _Dots(~is_treated, low, "o", f"{label}, {regimes[0]}"),
            _Dots(is_treated, low, "s", f"data, {regimes[1]}", face="none"),
        ]
    below, above = censored_labels(family)
    return [
        _Dots(low == high, low, "o", label),
        _Dots(np.isinf(low), high, "v", below),
        _Dots(np.isinf(high), low, "^", above),
    ]


def _draw_dots(panel: Axes, x: Array, y: Array, sizes: Array, dots: _Dots) -> None:
    shared: dict[str, Any] = {"marker": dots.marker, "alpha": 0.8, "zorder": 1}
    panel.scatter(x, y, sizes, fc=dots.face, ec=DOT_GREY, lw=0.5, **shared)
    # The legend's dot is drawn apart, so that its size does not depend on the weights.
    panel.plot([], [], ls="", color=DOT_GREY, mfc=dots.face, ms=4, label=dots.label, **shared)


def draw_shares(panel: Axes, family: Family, variable: str, levels: list[Any] | None) -> None:
    """The observed share inside the limits, by level or in bins of equally many rows."""
    x = _x_positions(family, variable, levels)
    bins = x
    if levels is None and len(np.unique(x)) > _MAX_SHARE_BINS:
        count = int(np.clip(len(x) // _ROWS_IN_A_BIN, 2, _MAX_SHARE_BINS))
        inner_edges = np.quantile(x, np.arange(1, count) / count)
        bins = np.searchsorted(inner_edges, x)
    weights = family.sample.weights
    weighted = {"x": x * weights, "inside": family.observed.event * weights, "weight": weights}
    sums = pd.DataFrame(weighted).groupby(bins).sum()
    centres = sums["x"] / sums["weight"]
    if levels is not None:
        centres += 0.15  # beside the fitted points
    shares = sums["inside"] / sums["weight"]
    panel.plot(centres, shares, "o", color=GREY, mfc="white", label="observed share, unadjusted")
