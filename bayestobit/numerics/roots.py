"""Roots of many rising functions at once."""

from collections.abc import Callable

import numpy as np

from bayestobit.numerics.autodiff import Array


@np.errstate(all="ignore")
def rising_root(
    function: Callable[[Array], Array], guess: Array, step: Array, tolerance: float = 1e-13
) -> Array:
    """The least value at which `function` is not negative. It may jump, and may be flat.

    `step` is about as far as the `guess` may be off, and a value within `tolerance` counts as zero.
    The method is Anderson and Björck's.
    """
    a, fa = guess, function(guess)
    a, step = np.broadcast_to(a, fa.shape), np.where(fa < 0, step, -step)
    b = a + step
    fb = function(b)
    for _ in range(60):
        if not (short := ((fa < 0) == (fb < 0)) & ~np.isnan(fb)).any():
            break
        a, fa, b = (
            np.where(short, b, a),
            np.where(short, fb, fa),
            np.where(short, b + 3 * (b - a), b),
        )
        fb = function(b)
    for count in range(80):
        done = (np.abs(b - a) < 1e-12 * np.abs(step) + 1e-15 * np.abs(b)) | ~(
            np.abs(fb) > tolerance
        )
        if done.all():
            break
        halve = count > 7 and count % 4  # a jump defeats the secant
        new = np.where(done, b, (a + b) / 2 if halve else b - fb * (b - a) / (fb - fa))
        value = function(new)
        crossed, shrink = (value < 0) != (fb < 0), 1 - value / fb
        a, fa = (
            np.where(crossed, b, a),
            np.where(crossed, fb, fa * np.where(shrink > 0.01, shrink, 0.5)),
        )
        b, fb = new, value
    return np.where(np.isnan(fb), np.nan, b)
