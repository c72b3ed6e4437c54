"""Pareto smoothing of many sets of importance ratios at once, with the numbers of ArviZ.

The method is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024). A tail is a row of the
largest log ratios in ascending order: its first is the threshold, and its last is 0.
"""

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import CELLS, spans

_SHORTEST_TAIL = 5
_LARGEST_LOG = 700  # of a product that neither overflows nor underflows
_PRIOR_SHAPE = 0.5  # towards which k is shrunk
_PRIOR_DRAWS = 10  # the weight of that


def tail_length(draws: int, efficiency: float) -> int:
    """How many ratios are smoothed, if the draws' relative effective size is `efficiency`."""
    length = int(3 * np.sqrt(draws / efficiency)) if draws * efficiency > 225 else draws // 5
    if length < _SHORTEST_TAIL:
        raise ValueError(f"{draws} draws are too few for Pareto smoothing. Fit with more draws.")
    return length


def rough_shape(tails: Array) -> Array:
    """Pareto k by probability-weighted moments (Hosking and Wallis, 1987), of ratios, not logs."""
    excess = tails[:, 1:] - tails[:, :1]
    count = excess.shape[1]
    mean = excess.mean(axis=1)
    weighted = excess @ np.linspace(1, 0, count) / count
    return np.where(mean > 0, 2 - mean / (mean - 2 * weighted + 1e-300), -np.inf)


def _profile_shapes(excess: Array, rates: Array) -> Array:
    """The most likely shape at each rate, which is shape / scale (both are rows x rates)."""
    sums = np.empty_like(rates)
    for rows in spans(len(rates), 2 * CELLS // (rates.shape[1] * excess.shape[1])):
        factors = np.einsum("ik,ij->kij", excess[rows], rates[rows], order="C")
        factors += 1
        sums[rows] = np.log(factors.prod(axis=0))  # one logarithm in place of hundreds
    row, column = np.nonzero(np.abs(sums) > _LARGEST_LOG)
    sums[row, column] = np.log1p(rates[row, column, None] * excess[row]).sum(axis=1)
    return sums / excess.shape[1]


def _fitted(excess: Array) -> tuple[Array, Array]:
    """The generalised Pareto shape and scale (columns) of sorted rows (Zhang and Stephens, 2009).

    The shape is NaN where a quarter of the row is tied, and infinite where the fit fails.
    """
    count = excess.shape[1]
    quartile = excess[:, [int(count / 4 - 0.5)]]
    grid_size = 30 + int(np.sqrt(count))
    grid = np.sqrt(grid_size / np.arange(0.5, grid_size)) - 1
    rates = grid / (3 * quartile) - 1 / excess[:, -1:]
    shapes = _profile_shapes(excess, rates)
    posterior = special.softmax(count * (np.log(rates / shapes) - shapes), axis=1)
    rate = np.vecdot(posterior, rates)[:, None]
    shape = _profile_shapes(excess, rate)
    shrunk = (count * shape + _PRIOR_DRAWS * _PRIOR_SHAPE) / (count + _PRIOR_DRAWS)
    shrunk[np.isnan(shrunk)] = np.inf
    shrunk[quartile <= excess[:, :1]] = np.nan
    return shrunk, shape / rate


@np.errstate(all="ignore")
def smoothed(tails: Array) -> tuple[Array, Array]:
    """The log ratios beyond the thresholds as quantiles of the fitted laws, and each Pareto k.

    A tail whose k is not finite stays as it is.
    """
    threshold = np.exp(tails[:, :1])
    shape, scale = _fitted(np.exp(tails[:, 1:]) - threshold)
    count = tails.shape[1] - 1
    exponential = -np.log1p(-np.arange(0.5, count) / count)  # the quantiles if the shape is 0
    excess = np.where(shape == 0, exponential, np.expm1(shape * exponential) / shape)
    log_ratios = np.minimum(np.log(threshold + scale * excess), 0)
    return np.where(np.isfinite(shape), log_ratios, tails[:, 1:]), shape[:, 0]
