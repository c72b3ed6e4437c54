"""Estimates as posterior densities, or as their normal approximations."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestobit.numerics.autodiff import Array
from bayestobit.report.axes import Drawn, UserAxes
from bayestobit.report.plots.figures import (
    GREY,
    PANELS_IN_A_ROW,
    Style,
    add_note,
    one_or_array,
    panels,
    plain,
)
from bayestobit.report.plots.frames import MAX_PANELS, require_legible, styles_by_series


def plot_densities(
    frame: pd.DataFrame, labels: Mapping[str, str], note: str, ax: UserAxes
) -> Drawn:
    """A panel for each `row` and `panel` of a frame, whose column `draws` may hold None."""
    keys = frame["panel"].unique()
    cells = [(row, key) for row in frame["row"].unique() for key in keys]
    series_styles = styles_by_series(frame)
    require_legible(len(cells), MAX_PANELS, "panels")
    is_single = len(cells) == 1
    size = (5.6, 3.4) if is_single else (3.2, 2.1)
    columns = len(keys) if len(keys) > 1 else PANELS_IN_A_ROW
    axes = panels(ax, len(cells), size, columns)
    for panel, (row, key) in zip(axes, cells, strict=True):
        part = frame[(frame["row"] == row) & (frame["panel"] == key)]
        _draw_densities(panel, part, series_styles)
        panel.set(yticks=[], ylim=(0, None))
        panel.spines["left"].set_visible(False)
        panel.set_title(plain(row, 34), fontsize="medium")
        panel.set_xlabel(plain(labels[key], 70 if is_single else 38), fontsize="small")
    add_note(axes, ax is None, note)
    return one_or_array(axes)


def _draw_densities(panel: Axes, part: pd.DataFrame, series_styles: Mapping[str, Style]) -> None:
    """Each series' density, shaded over its interval. An estimate without one gets a remark."""
    has_density = part["std_error"] > 1e-12 * part["estimate"].abs()
    for row in part[has_density].itertuples():
        x, height = _density(row.estimate, row.std_error, row.draws)
        style = series_styles[row.series]
        panel.plot(x, height, color=style.colour, ls=style.dashes, label=plain(row.series) or None)
        inside = (x >= row.conf_low) & (x <= row.conf_high)
        panel.fill_between(x, height, where=inside, color=style.colour, alpha=0.12, linewidth=0)

    remarks = []
    for row in part[~has_density].itertuples():
        remark = f"exactly {row.estimate:g}" if row.std_error >= 0 else "no standard error"
        remarks.append(f"{row.series}: {remark}" if row.series else remark)
    if part.empty:
        remarks.append("not in these models")
    if remarks:
        text = "\n".join(map(plain, remarks))
        panel.text(0.5, 0.5, text, ha="center", color=GREY, transform=panel.transAxes)

    panel.locator_params(axis="x", nbins=4)
    if not has_density.any():
        panel.set_xticks([])
        return
    left, right = panel.get_xlim()
    if left < 0 < right:
        panel.axvline(0, color=GREY, linewidth=0.7, zorder=0)


def _density(estimate: float, error: float, draws: Array | None) -> tuple[Array, Array]:
    """A grid, and on it the kernel density of the draws, or else the normal approximation."""
    if draws is None:
        z = np.linspace(-4, 4, 200)
        height = np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * error)
        return estimate + z * error, height
    from arviz_stats.base import array_stats

    # On the standard scale, the estimator's bandwidth does not depend on the units.
    z, height, _ = array_stats.kde((draws - estimate) / error, bw="silverman")
    return estimate + z * error, height / error
