"""Centres and spreads that a few outlying values cannot move."""

import numpy as np

from bayestobit.numerics.autodiff import Array

_USUAL = 3.0  # an SD of more typical distances than this, twice a normal's, comes from outliers


def median(values: Array, weights: Array | None = None) -> float:
    """The lower one, so that weights and repeated rows agree."""
    if weights is not None and np.ptp(weights) == 0:
        weights = None
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def typical_distance(
    values: Array, weights: Array | None = None, centre: float | None = None
) -> float:
    """The median distance from the `centre`, by default the median, of the values not on it.

    Leaving those out gives a dummy a distance of 1, however rare it is.
    """
    distances = np.abs(values - (median(values, weights) if centre is None else centre))
    off = distances > 0
    return median(distances[off], None if weights is None else weights[off]) if off.any() else 0.0


def _distances(matrix: Array, centre: float | None = None) -> tuple[Array, Array]:
    """Each value's distance from its column's centre, and each column's typical distance."""
    middle = np.sort(matrix, axis=0)[len(matrix) // 2] if centre is None else centre
    distances = np.abs(matrix - middle)
    halfway = (len(matrix) - 1 + (distances == 0).sum(axis=0)) // 2
    return distances, np.sort(distances, axis=0)[halfway, np.arange(matrix.shape[1])]


def may_have_outliers(
    matrix: Array, weights: Array, sd: Array, centre: float | None = None
) -> Array:
    """A quick look, on a few rows, for the columns that `without_outliers` could change."""
    totals = np.cumsum(weights)
    rows = totals.searchsorted((np.arange(400) + 0.5) / 400 * totals[-1])
    return sd > 0.7 * _USUAL * _distances(matrix[rows], centre)[1]


def without_outliers(
    values: Array, weights: Array, sd: float, centre: float | None = None
) -> tuple[float, float]:
    """The mean held near the median, and the share of the `sd` that the bulk could account for."""
    middle = median(values, weights) if centre is None else centre
    most = _USUAL * typical_distance(values, weights, middle)
    mean = np.average(values, weights=weights)
    return float(np.clip(mean, middle - most, middle + most)), min(most / sd, 1.0)


def outlyingness(matrix: Array) -> Array:
    """Each row's greatest distance from a column's median, in that column's typical distances."""
    distances, typical = _distances(matrix)
    return (distances / typical).max(axis=1, initial=0)
