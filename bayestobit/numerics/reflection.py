"""Exact Hamiltonian paths of a normal vector inside a box (Pakman and Paninski, 2014).

Between the walls, each entry follows `position * cos(t) + velocity * sin(t)`. At a wall the
velocity is reflected, which adds to it a multiple of that entry's row of the covariance.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled, inlined

# For each entry. The reverse of a longer path is as long, so giving it up keeps the law.
_MOST_BOUNCES = 50


@inlined
def _time_to_wall(position: float, velocity: float, wall: float) -> float:
    """As the tangent of half the time, which solves a quadratic. The wall lies above."""
    gap = max(wall - position, 0.0)
    discriminant = velocity * velocity - gap * (wall + position)
    root = np.sqrt(max(discriminant, 0.0))
    is_rising = velocity > 0
    time = (gap if is_rising else velocity - root) / (
        velocity + root if is_rising else wall + position
    )
    return time if discriminant > 0 and (is_rising or wall + position < 0) else np.inf


@compiled
def quarter_turn(
    covariance: Array, position: Array, velocity: Array, low: Array, high: Array, impulses: Array
) -> bool:
    """Follow a vector of mean zero for the time pi / 2, and say whether that was done.

    It ends at its first `velocity` plus `covariance @ impulses`. `position` and `velocity` are
    overwritten, and the `impulses` are added to.
    """
    size = len(position)
    times = np.empty(size)
    remaining = np.pi / 2
    for _ in range(_MOST_BOUNCES * size):
        for i in range(size):
            upwards = _time_to_wall(position[i], velocity[i], high[i])
            times[i] = min(upwards, _time_to_wall(-position[i], -velocity[i], -low[i]))
        first = 0
        tangent = np.inf
        for i in range(size):
            if times[i] < tangent:
                first = i
                tangent = times[i]
        remaining -= 2 * np.arctan(tangent)
        if remaining <= 0:
            return True
        cosine = (1 - tangent * tangent) / (1 + tangent * tangent)
        sine = 2 * tangent / (1 + tangent * tangent)
        arriving = velocity[first] * cosine - position[first] * sine
        kick = -2 * arriving / covariance[first, first]
        for i in range(size):
            before = position[i]
            position[i] = before * cosine + velocity[i] * sine
            velocity[i] = velocity[i] * cosine - before * sine + kick * covariance[first, i]
        impulses[first] += kick * np.sin(remaining)
    return False
