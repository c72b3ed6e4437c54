"""Derivatives by finite differences: of each row with its own step, and of one function."""

from collections.abc import Callable

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Derivatives

type ByRow = Callable[[Array, Array], Array]  # (values, their rows) to rows x columns

_SHRINK = 32.0  # from one step to the next
_MOST_STEPS = 14
_VANISHED = 0.3  # a rise or a slope that falls below this share of its first value tends to zero


def row_slopes(function: ByRow, x: Array, size: float) -> Array:
    """The derivative (rows x columns) at `x`, whose typical distances are of the given `size`.

    At a kink, the two sides are averaged. A side on which the function jumps or is undefined does
    not count. An infinite slope gives infinity.
    """
    here = function(x, np.arange(len(x)))
    sides = np.array([_one_sided(function, x, here, sign, size) for sign in (1.0, -1.0)])
    counted = ~np.isnan(sides)
    return np.where(counted, sides, 0.0).sum(axis=0) / np.maximum(counted.sum(axis=0), 1)


def _one_sided(function: ByRow, x: Array, here: Array, sign: float, size: float) -> Array:
    """Shrink each row's step until it and its double give one slope. NaN marks a jump."""
    precision = np.finfo(here.dtype).eps
    relative_step = precision ** (1 / 3)  # balances truncation and rounding at second order
    here = here.astype(float)
    step = sign * relative_step * np.maximum(size, 1e-3 * np.abs(x))
    slopes = np.full(here.shape, np.nan)
    first_rise = np.zeros(len(x))
    first_slope = np.zeros(len(x))
    rows = np.arange(len(x))  # those whose slope is still open
    for attempt in range(_MOST_STEPS):
        h = (x[rows] + step[rows]) - x[rows]  # a step that floats can take exactly
        near = function(x[rows] + h, rows) - here[rows]
        far = function(x[rows] + 2 * h, rows) - here[rows]
        near_slope = near / h[:, None]
        far_slope = far / (2 * h[:, None])
        rise = np.abs(near).max(axis=1)
        steepest = np.abs(near_slope).max(axis=1)
        unmeasured = ~(first_rise[rows] > 0)
        first_rise[rows[unmeasured]] = rise[unmeasured]
        first_slope[rows[unmeasured]] = steepest[unmeasured]

        # Where the two slopes agree, Richardson extrapolation removes the first-order error.
        rounding = 4 * precision * np.abs(here[rows]).max(axis=1) / np.abs(h)
        disagreement = np.abs(near_slope - far_slope).max(axis=1)
        settled = disagreement <= 30 * relative_step * steepest + rounding
        slopes[rows[settled]] = (2 * near_slope - far_slope)[settled]

        # Where they never do, the function jumps, or its slope tends to zero or to infinity.
        is_smallest_step = (attempt == _MOST_STEPS - 1) | (np.abs(h) < 1e-12 * np.abs(x[rows]))
        exhausted = ~settled & is_smallest_step
        continuous = exhausted & (rise < _VANISHED * first_rise[rows])
        flattens = steepest < _VANISHED * first_slope[rows]
        slopes[rows[continuous]] = np.where(flattens[continuous, None], 0.0, np.inf)

        rows = rows[~settled & ~exhausted]
        if not len(rows):
            break
        step[rows] /= _SHRINK
    return slopes


def by_central_differences(
    function: Callable[[Array], Array], point: Array, steps: Array
) -> Derivatives:
    """The value, gradient and Hessian of a `function` that takes many points at once.

    `steps` is a diagonal matrix.
    """
    size = len(point)
    lengths = np.diag(steps)
    i, j = np.triu_indices(size, 1)
    moves = np.vstack([steps, steps[i] + steps[j]])  # along each axis, then along each pair
    values = function(point + np.vstack([np.zeros(size), moves, -moves]))
    up, down = np.split(values[1:] - values[0], 2)
    gradient = (up - down)[:size] / (2 * lengths)
    second_differences = up + down
    along_axes, along_pairs = second_differences[:size], second_differences[size:]
    hessian = np.diag(along_axes)
    hessian[i, j] = hessian[j, i] = (along_pairs - along_axes[i] - along_axes[j]) / 2
    return float(values[0]), gradient, hessian / np.outer(lengths, lengths)
