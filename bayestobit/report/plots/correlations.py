"""Correlation matrices, with each estimate and its interval in a shaded cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestobit.blocks.covariance import Covariance
from bayestobit.families.family import Family
from bayestobit.report.axes import Drawn, UserAxes
from bayestobit.report.plots.figures import add_note, one_or_array, panels, plain

_CELL_WIDTH = 0.95  # inches
_CELL_HEIGHT = 0.55
_DARK = 0.6  # a correlation from which the text is white


class _Matrix(NamedTuple):
    title: str
    labels: list[str]
    covariance: Covariance


def _matrices(family: Family) -> Iterator[_Matrix]:
    if family.dependence:
        errors = family.dependence.covariance
        for covariance in errors.covariances:
            yield _Matrix("Correlations of the errors", list(errors.labels), covariance)
    for grouping, block in family.blocks.by_grouping.items():
        for covariance, (positions, *_) in block.components:
            if covariance.correlations:
                labels = [block.terms[position] for position in positions]
                yield _Matrix(f"Correlations of the effects of {grouping.name}", labels, covariance)


def plot_correlations(family: Family, summary: pd.DataFrame, note: str, ax: UserAxes) -> Drawn:
    """A panel for each matrix. `note` says what the intervals are."""
    matrices = list(_matrices(family))
    if not matrices:
        raise ValueError(
            "The model has no correlation matrix, as us(), Joint and (1 + x | id) have. "
            "Try parameters().plot()."
        )
    cells = max(len(matrix.labels) for matrix in matrices) - 1
    size = (max(_CELL_WIDTH * cells + 1.5, 3.6), _CELL_HEIGHT * cells + 1.5)
    axes = panels(ax, len(matrices), size)
    for panel, matrix in zip(axes, matrices, strict=True):
        _draw(panel, matrix, summary)
    add_note(axes, ax is None, note)
    return one_or_array(axes)


def _draw(panel: Axes, matrix: _Matrix, summary: pd.DataFrame) -> None:
    """The lower triangle."""
    covariance = matrix.covariance
    cells = covariance.size - 1
    shades = np.full((cells, cells), np.nan)
    for (column, row), predictor in zip(covariance.pairs, covariance.correlations, strict=True):
        estimate, low, high = summary.loc[predictor.names[0], ["estimate", "conf_low", "conf_high"]]
        shades[row - 1, column] = estimate
        interval = f"[{low:.2f}, {high:.2f}]" if np.isfinite(low) else "no interval"
        colour = "white" if abs(estimate) > _DARK else "black"
        text = f"{estimate:.2f}\n{interval}"
        panel.text(column, row - 1, text, ha="center", va="center", color=colour, size="small")
    panel.imshow(shades, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    labels = [plain(label, 12) for label in matrix.labels]
    panel.set_xticks(range(cells), labels[:-1])
    panel.set_yticks(range(cells), labels[1:])
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    panel.set_title(plain(matrix.title), size="medium")
