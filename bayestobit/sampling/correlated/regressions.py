"""Gibbs steps in the regression of each position's error on the earlier ones.

Flat log SDs and uniform correlations give a covariance the density of each variance to the power
of -(size + 1) / 2. A regression moves all later variances, so that this prior is far from
negligible. But it is a gamma mixture of exp(-rate * variance). Given the rates, the slopes are
normal, and the residual variance is a generalised inverse Gaussian.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import chi, exponential, normal, reseed, uniform
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.small_matrices import solve_transposed, to_normal

_WIDEST_PLATEAU = 3.0  # half of it, in the log variance; wider ones could overflow


@compiled
def draw_regressions(
    roots: Array, scatters: Array, counts: Array, first: int, is_forwards: bool, seed: int
) -> None:
    """Of the rows from `first` on, in each chain's Cholesky factor. Backwards is the reversal."""
    reseed(seed)
    size = len(counts)
    rates = np.empty(size)
    for chain in range(len(roots)):
        root = roots[chain]
        for k in range(size):
            rates[k] = chi(size + 1) ** 2 / (2 * _dot(root[k], root[k], size))
        for step in range(size - first):
            j = first + step if is_forwards else size - 1 - step
            if is_forwards:
                _draw_slopes(root, j, scatters[chain, j], rates)
            _draw_residual_variance(root, j, scatters[chain, j], counts[j], rates)
            if not is_forwards:
                _draw_slopes(root, j, scatters[chain, j], rates)


@compiled
def _dot(first: Array, second: Array, size: int) -> float:
    total = 0.0
    for m in range(size):
        total += first[m] * second[m]
    return total


@compiled
def _rate_of_row(root: Array, j: int, rates: Array) -> float:
    """The prior's rate on row j's variance, which later rows carry on."""
    total = 0.0
    for k in range(j, len(root)):
        total += rates[k] * (root[k, j] / root[j, j]) ** 2
    return total


@compiled
def _draw_slopes(root: Array, j: int, scatter: Array, rates: Array) -> None:
    size = len(root)
    variance = root[j, j] ** 2
    rate = _rate_of_row(root, j, rates)
    # Without what passes through row j, a later row keeps the part that the slopes cannot move.
    pull = np.zeros(j)
    for k in range(j + 1, size):
        carried = root[k, j] / root[j, j]
        for m in range(j):
            root[k, m] -= carried * root[j, m]
            pull[m] += rates[k] * carried * root[k, m]

    precision = np.empty((j, j))
    slopes = np.empty(j)
    noise = np.empty(j)
    for m in range(j):
        slopes[m] = scatter[j, m] / variance - 2 * _dot(root[m], pull, m + 1)
        noise[m] = normal()
        for i in range(m + 1):
            precision[m, i] = scatter[m, i] / variance + 2 * rate * _dot(root[m], root[i], i + 1)
    to_normal(precision, slopes, noise, j)

    for m in range(j):
        root[j, m] = _dot(slopes[m:], root[m:, m], j - m)
        for k in range(j + 1, size):
            root[k, m] += root[k, j] / root[j, j] * root[j, m]


@compiled
def _draw_residual_variance(root: Array, j: int, scatter: Array, count: int, rates: Array) -> None:
    size = len(root)
    weights = -root[j, : j + 1]
    solve_transposed(root, weights, j)
    weights[j] = 1
    squares = 0.0
    for m in range(j + 1):
        squares += weights[m] * _dot(scatter[m], weights, j + 1)
    rate = _rate_of_row(root, j, rates)
    log_variance = draw_log_gig(size - j - count / 2, squares / 2, rate)
    stretch = np.exp(log_variance / 2) / root[j, j]
    for k in range(j, size):
        root[k, j] *= stretch


@compiled
def draw_log_gig(power: float, below: float, above: float) -> float:
    """A draw of u, whose log density is power * u - below * exp(-u) - above * exp(u).

    That is concave, so a plateau and two tangents bound it. Bad input gives NaN.
    """
    curvature = np.sqrt(power * power + 4 * below * above)
    if not (below > 0 and above > 0 and curvature < np.inf):
        return np.nan
    # From here on u counts from the mode, at which the two exponential terms have these sizes.
    larger = (curvature + abs(power)) / 2
    smaller = below * above / larger
    falling, rising = (smaller, larger) if power > 0 else (larger, smaller)
    mode = np.log(rising / above)

    reach = min(np.sqrt(2 / curvature), _WIDEST_PLATEAU)
    left_slope = power + falling * np.exp(reach) - rising * np.exp(-reach)
    right_slope = rising * np.exp(reach) - falling * np.exp(-reach) - power
    left = -reach - _log_gig_ratio(-reach, power, falling, rising) / left_slope
    right = reach + _log_gig_ratio(reach, power, falling, rising) / right_slope
    while True:
        u = left - 1 / left_slope + uniform() * (right - left + 1 / left_slope + 1 / right_slope)
        fall = 0.0
        if not left <= u <= right:
            fall = exponential()
            u = left - fall / left_slope if u < left else right + fall / right_slope
        if _log_gig_ratio(u, power, falling, rising) + fall > -exponential():
            return mode + u


@compiled
def _log_gig_ratio(u: float, power: float, falling: float, rising: float) -> float:
    """To the density at the mode."""
    return power * u - falling * np.expm1(-u) - rising * np.expm1(u)
