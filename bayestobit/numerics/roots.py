"""Many searches along a line at once: for a root, or for where a condition stops holding."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np

from bayestobit.numerics.autodiff import Array

_MOST_EXPANSIONS = 60
_MOST_REFINEMENTS = 80
_SECANT_STEPS = 8  # a search that needs more has probably met a jump, which defeats the secant
_LAST_STEP = 1e-4  # of a function's width; Halley's method then errs by about its cube
_FEW_LEFT = 0.2  # the share of unfinished searches below which they go on alone


def bisect(
    holds: Callable[[Array], Array], inside: Array, outside: Array, halvings: int
) -> tuple[Array, Array]:
    """Narrow each interval to where a condition that `holds` at its `inside` end stops holding.

    Either end may be the lower. `holds` is called once for each halving, on the midpoints.
    Returns the new ends. Where the condition always or never holds, both approach one old end.
    """
    for _ in range(halvings):
        middle = (inside + outside) / 2
        is_inside = holds(middle)
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return inside, outside


@np.errstate(all="ignore")
def rising_root(
    function: Callable[[Array], Array], guess: Array, step: Array, tolerance: float = 1e-13
) -> Array:
    """Where a rising `function` stops being negative. It may jump, and may be flat.

    `step` is about as far as the `guess` may be off, and a value within `tolerance` counts as zero.
    The method is false position as modified by Anderson and Björck (1973).
    """
    # The root is sought between a and b, of which b is the newer.
    fa = function(guess)
    a = np.broadcast_to(guess, fa.shape)
    step = np.where(fa < 0, step, -step)
    b = a + step
    fb = function(b)

    # Walk on with growing steps until the sign changes.
    for _ in range(_MOST_EXPANSIONS):
        falls_short = ((fa < 0) == (fb < 0)) & ~np.isnan(fb)
        if not falls_short.any():
            break
        further = b + 3 * (b - a)
        a = np.where(falls_short, b, a)
        fa = np.where(falls_short, fb, fa)
        b = np.where(falls_short, further, b)
        fb = function(b)

    for iteration in range(_MOST_REFINEMENTS):
        is_narrow = np.abs(b - a) < 1e-12 * np.abs(step) + 1e-15 * np.abs(b)
        done = is_narrow | ~(np.abs(fb) > tolerance)  # NaN too
        if done.all():
            break
        use_secant = iteration < _SECANT_STEPS or iteration % 4 == 0
        proposal = b - fb * (b - a) / (fb - fa) if use_secant else (a + b) / 2
        new = np.where(done, b, proposal)
        value = function(new)
        crossed = (value < 0) != (fb < 0)
        # An end that is kept has its value shrunk, which draws the next secant towards it.
        shrink = 1 - value / fb
        shrink = np.where(shrink > 0.01, shrink, 0.5)
        a = np.where(crossed, b, a)
        fa = np.where(crossed, fb, fa * shrink)
        b = new
        fb = value
    return np.where(np.isnan(fb), np.nan, b)


class SmoothRise(Protocol):
    """An array of rising functions that know their derivatives."""

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """The values, with their first and second derivatives."""

    def only(self, mask: Array) -> Self:
        """The functions that the `mask` marks, in one dimension."""


@np.errstate(all="ignore")
def smooth_root(
    function: SmoothRise,
    guess: Array,
    bracket: tuple[Array, Array],
    width: Array,
    steps: int = _MOST_REFINEMENTS,
) -> Array:
    """The roots inside a `bracket` by Halley's method, which bisects where that would leave it.

    `width` is the least distance over which a function's slope changes much.
    """
    low, high = bracket
    x = np.clip(guess, low, high)
    for taken in range(1, steps + 1):
        value, slope, curvature = function(x)
        newton = value / slope
        proposal = x - newton / np.clip(1 - newton * curvature / (2 * slope), 0.5, 2)
        is_close = np.abs(newton) < _LAST_STEP * width
        low = np.where(value < 0, x, low)
        high = np.where(value < 0, high, x)
        # Later steps bisect by turns, so that none can creep.
        may_step = taken < _SECANT_STEPS or taken % 2 == 0
        is_inside = (proposal > low) & (proposal < high) & may_step
        x = np.where(is_close | is_inside, proposal, (low + high) / 2)
        x[np.isnan(value)] = np.nan
        is_open = ~is_close & (high - low > 1e-12 * width) & ~np.isnan(x)
        if not is_open.any():
            break
        if is_open.mean() < _FEW_LEFT:
            rest = function.only(is_open)
            widths = np.broadcast_to(width, x.shape)[is_open]
            ends = (low[is_open], high[is_open])
            x[is_open] = smooth_root(rest, x[is_open], ends, widths, steps - taken)
            break
    return x
