"""Many positive definite systems at once, whose matrices are known only by their products."""

from collections.abc import Callable

import numpy as np

from bayestobit.numerics.autodiff import Array

type Product = Callable[[Array], Array]


def solve_by_conjugate_gradients(
    times: Product,
    roughly_solve: Product,
    right: Array,
    tolerance: float = 1e-12,
    most_steps: int = 500,
) -> Array:
    """The x (entries x systems) for which `times(x)` is `right` (Hestenes and Stiefel, 1952).

    `roughly_solve` preconditions them. It stops at a squared relative residual of `tolerance`.
    """
    solution = np.zeros_like(right)
    residual = right.copy()
    direction = roughly_solve(right)
    size = np.vecdot(residual.T, direction.T)
    small = tolerance * size
    for _ in range(most_steps):
        is_open = size > small
        if not is_open.any():
            break
        product = times(direction)
        length = _ratio(size, np.vecdot(direction.T, product.T), is_open)
        solution += length * direction
        residual -= length * product
        preconditioned = roughly_solve(residual)
        previous_size = size
        size = np.vecdot(residual.T, preconditioned.T)
        direction = preconditioned + _ratio(size, previous_size, is_open) * direction
    return solution


def _ratio(numerator: Array, denominator: Array, is_open: Array) -> Array:
    """It is zero for the systems that are solved."""
    return np.divide(numerator, denominator, out=np.zeros(len(is_open)), where=is_open)
