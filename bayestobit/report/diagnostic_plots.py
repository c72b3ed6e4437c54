"""Figures of predictive checks and prior studies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.analysis.checks import Statistics

_INK, _FILL = "#1f3b57", "#a9bfd3"


def _panels(count: int, ax: Any, columns: int, size: tuple[float, float]) -> Any:
    import matplotlib.pyplot as plt

    if ax is not None:
        if np.size(ax) != count:
            raise ValueError(f"This figure has {count} panels, but ax= holds {np.size(ax)} axes.")
        return np.ravel(ax)
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return axes


def plot_statistics(statistics: Statistics, flagged: Sequence[bool], ax: Any = None) -> Any:
    """A histogram of each statistic over the replicates, with a line at the data's value."""
    axes = _panels(len(statistics.names), ax, 4, (2.6, 2.1))
    for panel, name, observed, replicated, bad in zip(axes, *statistics, flagged, strict=True):
        replicated = replicated[np.isfinite(replicated)]
        shown = tuple(np.quantile(replicated, [0.002, 0.998]))
        bins = min(25, len(np.unique(replicated)))
        panel.hist(replicated, bins, range=shown, color=_FILL, label="simulated")
        if np.isfinite(observed).any():
            panel.axvline(np.nanmean(observed), color=_INK, linewidth=2, label="data")
        panel.set_title(
            name + " (misfit)" * bool(bad), fontsize=10, fontweight="bold" if bad else None
        )
        panel.set_yticks([])
        panel.locator_params(axis="x", nbins=4)
        panel.spines["left"].set_visible(False)
    axes[0].figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
    return axes


def plot_widths(
    widths: Sequence[float],
    tables: Mapping[str, pd.DataFrame],
    mle: pd.DataFrame | None,
    label: str,
    ax: Any = None,
) -> Any:
    """Each effect's posterior interval (a table with a row for each width) against the width."""
    axes = _panels(len(tables), ax, 3, (4.6, 3.4) if len(tables) == 1 else (3.6, 3.0))
    for panel, (effect, table) in zip(axes, tables.items(), strict=True):
        panel.fill_between(
            widths,
            table["conf_low"],
            table["conf_high"],
            color=_FILL,
            label="95% credible interval",
        )
        panel.plot(
            widths, table["estimate"], "o-", color=_INK, markersize=4, label="posterior mean"
        )
        if mle is not None:
            panel.axhline(
                mle.loc[effect, "estimate"], color="black", linestyle="--", linewidth=1, label="MLE"
            )
        panel.set_xscale("log")
        panel.set_xlabel(label, parse_math=False)
        panel.set_ylabel(effect, parse_math=False)
    axes[0].legend(frameon=False, fontsize=8)
    return axes[0] if len(axes) == 1 else axes
