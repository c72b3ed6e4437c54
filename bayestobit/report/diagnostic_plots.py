"""Figures of predictive checks and prior studies."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestobit.analysis.checks import Statistics
from bayestobit.report.figures import LIGHT_GREY, add_legend, panels, plain, returned


def plot_statistics(statistics: Statistics, flagged: Sequence[bool], ax: Any = None) -> Any:
    """A histogram of each statistic over the replicates, with a line at the data's value."""
    axes = panels(ax, len(statistics.names), 4, (2.6, 2.1))
    for panel, name, observed, replicated, bad in zip(axes, *statistics, flagged, strict=True):
        replicated = replicated[np.isfinite(replicated)]
        shown = tuple(np.quantile(replicated, [0.002, 0.998]))
        bins = min(25, len(np.unique(replicated)))
        panel.hist(replicated, bins, range=shown, color=LIGHT_GREY, label="simulated")
        if np.isfinite(observed).any():
            panel.axvline(np.nanmean(observed), color="black", linewidth=2, label="data")
        panel.set_title(
            name + " (misfit)" * bool(bad), fontsize=10, fontweight="bold" if bad else None
        )
        panel.set_yticks([])
        panel.locator_params(axis="x", nbins=4)
        panel.spines["left"].set_visible(False)
    add_legend(axes, ax is None)
    return returned(axes)


def plot_widths(
    widths: Sequence[float],
    tables: Mapping[str, pd.DataFrame],
    mle: pd.DataFrame | None,
    label: str,
    ax: Any = None,
) -> Any:
    """Each effect's posterior interval (a table with a row for each width) against the width."""
    axes = panels(ax, len(tables), 3, (6.0, 4.0) if len(tables) == 1 else (3.6, 3.0))
    for panel, (effect, table) in zip(axes, tables.items(), strict=True):
        panel.fill_between(
            widths,
            table["conf_low"],
            table["conf_high"],
            color=LIGHT_GREY,
            label="95% credible interval",
        )
        panel.plot(
            widths, table["estimate"], "o-", color="black", markersize=4, label="posterior mean"
        )
        if mle is not None:
            panel.axhline(
                mle.loc[effect, "estimate"], color="black", linestyle="--", linewidth=1, label="MLE"
            )
        panel.set_xscale("log")
        panel.set_xlabel(plain(label, 40))
        panel.set_ylabel(plain(effect, 36))
    add_legend(axes, ax is None)
    return returned(axes)
