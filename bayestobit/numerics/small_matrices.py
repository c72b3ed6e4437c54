"""Triangular algebra in place, for compiled loops over matrices too small to repay LAPACK."""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled, inlined


@inlined
def factorise(matrix: Array, size: int) -> None:
    """Turn the lower triangle of the leading `size` rows into its Cholesky factor."""
    for j in range(size):
        for m in range(j + 1):
            total = matrix[j, m]
            for k in range(m):
                total -= matrix[j, k] * matrix[m, k]
            matrix[j, m] = np.sqrt(total) if m == j else total / matrix[m, m]


@inlined
def solve_lower(lower: Array, x: Array, size: int) -> None:
    for j in range(size):
        total = x[j]
        for k in range(j):
            total -= lower[j, k] * x[k]
        x[j] = total / lower[j, j]


@inlined
def solve_transposed(lower: Array, x: Array, size: int) -> None:
    for j in range(size - 1, -1, -1):
        total = x[j]
        for k in range(j + 1, size):
            total -= lower[k, j] * x[k]
        x[j] = total / lower[j, j]


@compiled
def invert_lower(lower: Array, inverse: Array) -> None:
    for j in range(len(lower)):
        inverse[j, j] = 1 / lower[j, j]
        for m in range(j):
            total = 0.0
            for k in range(m, j):
                total += lower[j, k] * inverse[k, m]
            inverse[j, m] = -total * inverse[j, j]


@compiled
def to_normal(precision: Array, x: Array, noise: Array, size: int) -> None:
    """Turn `x`, a normal's precision times its mean, into a draw, given standard `noise`."""
    factorise(precision, size)
    solve_lower(precision, x, size)
    for j in range(size):
        x[j] += noise[j]
    solve_transposed(precision, x, size)
