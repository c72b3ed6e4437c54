"""Centres and spreads that a few outlying values cannot move."""

import numpy as np

from bayestobit.numerics.autodiff import Array

# An SD of more typical distances than this, which is twice a normal's, comes from outliers.
_LARGEST_USUAL_SD = 3.0
_SCREENED_ROWS = 400


def median(values: Array, weights: Array | None = None) -> float:
    """The lower median, so that weights and repeated rows agree."""
    if weights is not None and np.ptp(weights) == 0:
        weights = None
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def typical_distance(
    values: Array, weights: Array | None = None, centre: float | None = None
) -> float:
    """The median distance from the `centre`, by default the median, of the values not on it.

    Leaving those out gives a dummy a distance of 1, however rare it is.
    """
    if centre is None:
        centre = median(values, weights)
    distances = np.abs(values - centre)
    off_centre = distances > 0
    if not off_centre.any():
        return 0.0
    return median(distances[off_centre], None if weights is None else weights[off_centre])


def _distances(matrix: Array, centre: float | None = None) -> tuple[Array, Array]:
    """Each value's distance from its column's centre, and each column's typical distance."""
    centres = np.sort(matrix, axis=0)[len(matrix) // 2] if centre is None else centre
    distances = np.abs(matrix - centres)
    on_centre = (distances == 0).sum(axis=0)
    median_rank = (len(matrix) - 1 + on_centre) // 2  # of the other distances
    return distances, np.sort(distances, axis=0)[median_rank, np.arange(matrix.shape[1])]


def evenly_by_weight(weights: Array, count: int) -> Array:
    """A systematic sample: `count` positions at equal steps of the cumulative weight."""
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])


def may_have_outliers(
    matrix: Array, weights: Array, sd: Array, centre: float | None = None
) -> Array:
    """A quick look, on a few rows, for the columns that `without_outliers` could change."""
    rows = evenly_by_weight(weights, _SCREENED_ROWS)
    _, typical = _distances(matrix[rows], centre)
    return sd > 0.7 * _LARGEST_USUAL_SD * typical  # with a margin for the sample's error


def without_outliers(
    values: Array, weights: Array, sd: float, centre: float | None = None
) -> tuple[float, float]:
    """The mean held near the median, and the share of the `sd` that the bulk could account for."""
    if centre is None:
        centre = median(values, weights)
    largest_sd = _LARGEST_USUAL_SD * typical_distance(values, weights, centre)
    mean = np.average(values, weights=weights)
    held_mean = float(np.clip(mean, centre - largest_sd, centre + largest_sd))
    return held_mean, min(largest_sd / sd, 1.0)
