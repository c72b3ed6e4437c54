"""Metropolis-Hastings moves of the rows of a covariance's Cholesky factor L.

The prior is the default one: half-normal SDs with the scales `widths`, and uniform correlation
matrices. These moves read only sums over the levels, so they cost next to nothing.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import chi, exponential, normal, uniform
from bayestobit.numerics.compiling import compiled
from bayestobit.numerics.small_matrices import (
    factorise,
    invert_lower,
    solve_transposed,
    to_normal,
)

_MOVES_OF_A_ROW = 6  # which share one pass over the levels


@compiled
def _variance(row: Array, j: int) -> float:
    total = 0.0
    for m in range(j + 1):
        total += row[m] * row[m]
    return total


@compiled
def _log_prior_of_row(row: Array, j: int) -> float:
    """Flat SDs and uniform correlations, as a density of L's row j."""
    size = len(row)
    return (size - j) * np.log(abs(row[j])) - size * np.log(_variance(row, j)) / 2


@compiled
def _log_prior_of_inverse(root: Array, widths: Array) -> float:
    """The whole prior, as a density of the entries of L^-1."""
    total = 0.0
    for j in range(len(root)):
        total += _log_prior_of_row(root[j], j) - _variance(root[j], j) / (2 * widths[j] * widths[j])
        total += (len(root) + 1) * np.log(root[j, j])
    return total


@compiled
def _copy(source: Array, target: Array) -> None:
    for m in range(len(source)):
        target[m] = source[m]


@compiled
def draw_centred(root: Array, scatter: Array, count: int, widths: Array, rows: Array) -> None:
    """Given the `scatter` matrix of `count` sets of coefficients, which it overwrites.

    Each row of L^-1 is proposed from a Wishart's, by Bartlett's decomposition.
    """
    size = len(widths)
    inverse = np.zeros((size, size))
    old = np.empty(size)
    factorise(scatter, min(size, count))
    invert_lower(root, inverse)
    for j in rows:
        if j >= count:  # the scatter matrix is singular from here on
            continue
        log_prior = _log_prior_of_inverse(root, widths)
        df = max(count + j - size, 1)
        _copy(inverse[j], old)
        for m in range(j):
            inverse[j, m] = normal()
        inverse[j, j] = chi(df)
        solve_transposed(scatter, inverse[j], j + 1)
        invert_lower(inverse, root)
        log_ratio = _log_prior_of_inverse(root, widths) - log_prior
        log_ratio += (count + 1 - df) * np.log(inverse[j, j] / old[j])
        if not log_ratio > -exponential():
            _copy(old, inverse[j])
            invert_lower(inverse, root)


@compiled
def _quadratic(row: Array, j: int, precision: Array, linear: Array) -> tuple[float, float]:
    """row' precision row, and row' linear."""
    square = 0.0
    product = 0.0
    for m in range(j + 1):
        product += linear[m] * row[m]
        for k in range(j + 1):
            square += precision[m, k] * row[m] * row[k]
    return square, product


@compiled
def _stretch(row: Array, factor: float) -> None:
    for m in range(len(row)):
        row[m] *= factor


@compiled
def draw_non_centred_row(
    row: Array, j: int, products: Array, sums: Array, weight: float, width: float, change: Array
) -> None:
    """Move L's row j, given the Gram matrix and scores of its regression, and note its `change`.

    The half-normal is conjugate, and joins these two. A draw from the normal that they make suits a
    row that the data pin. Others are ruled by the prior's spike at zero, and need their length and
    their direction drawn apart.
    """
    _copy(row, change)
    for m in range(j + 1):
        sums[m] *= weight
        for k in range(j + 1):
            products[m, k] *= weight
            sums[m] += products[m, k] * row[k]
        products[m, m] += 1 / (width * width)
    for _ in range(_MOVES_OF_A_ROW if j else 1):
        kind = uniform() if j else 0.0
        if kind < 1 / 3:  # its length, whose prior is flat
            square, product = _quadratic(row, j, products, sums)
            _stretch(row, product / square + normal() / np.sqrt(square))
        else:
            _offer_row(row, j, products, sums, kind < 2 / 3)
    for m in range(len(row)):
        change[m] = row[m] - change[m]


@compiled
def _offer_row(row: Array, j: int, precision: Array, linear: Array, turns: bool) -> None:
    """If it `turns`, a new direction from the prior; otherwise a draw from the normal."""
    tried = np.zeros(len(row))
    for m in range(j + 1):
        tried[m] = normal()
    if turns:
        tried[j] = np.copysign(chi(len(row) - j + 1), tried[j])
        _stretch(tried, np.sqrt(_variance(row, j) / _variance(tried, j)))
        square, product = _quadratic(row, j, precision, linear)
        new_square, new_product = _quadratic(tried, j, precision, linear)
        log_ratio = new_product - product - (new_square - square) / 2
    else:
        noise = tried.copy()
        _copy(linear[: j + 1], tried)
        to_normal(precision.copy(), tried, noise, j + 1)
        log_ratio = _log_prior_of_row(tried, j) - _log_prior_of_row(row, j)
    if log_ratio > -exponential():
        _copy(tried, row)
