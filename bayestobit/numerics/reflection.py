"""Exact Hamiltonian paths of a normal vector inside a box (Pakman and Paninski, 2014).

Between the walls, each entry follows `position * cos(t) + velocity * sin(t)`. At a wall the
velocity is reflected, which adds to it a multiple of that entry's row of the covariance.
"""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiled_random import new_seed, normal, reseed
from bayestobit.numerics.compiling import compiled, inlined
from bayestobit.numerics.normal_box import Box
from bayestobit.numerics.small_matrices import invert_lower
from bayestobit.numerics.truncated_normal import draw_between

# For each entry. The reverse of a longer path is as long, so giving it up keeps the law.
_MOST_BOUNCES = 50
_ROUNDS = 5  # of a path and single draws. Each leaves a third or less of the start's bias.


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


def settled_in_boxes(box: Box, starts: Array, rng: np.random.Generator) -> Array:
    """Draws from the normals within the `box`, by short Markov chains from `starts` inside it."""

    def by_vector(array: Array, axes: int) -> Array:
        return np.ascontiguousarray(np.moveaxis(array.reshape(*array.shape[:axes], -1), -1, 0))

    values = by_vector(starts, 1).copy()
    ends = (by_vector(box.low, 1), by_vector(box.high, 1))
    _settle(by_vector(box.root, 2), *ends, values, new_seed(rng))
    return values.T.reshape(starts.shape)


@compiled
def _settle(roots: Array, low: Array, high: Array, values: Array, seed: int) -> None:
    """Paths cross a wide box whatever its correlations, and single draws serve a narrow one."""
    reseed(seed)
    size = values.shape[1]
    inverse = np.zeros((size, size))
    for i in range(len(values)):
        invert_lower(roots[i], inverse)
        covariance = roots[i] @ roots[i].T
        precision = inverse.T @ inverse
        for _ in range(_ROUNDS):
            _turn(roots[i], covariance, values[i], low[i], high[i])
            _draw_singly(precision, values[i], low[i], high[i])


@compiled
def _turn(root: Array, covariance: Array, value: Array, low: Array, high: Array) -> None:
    size = len(value)
    velocity = np.zeros(size)
    for m in range(size):
        noise = normal()
        for j in range(m, size):
            velocity[j] += root[j, m] * noise
    impulses = np.zeros(size)
    if quarter_turn(covariance, value.copy(), velocity.copy(), low, high, impulses):
        for j in range(size):
            value[j] = velocity[j]
            for m in range(size):
                value[j] += covariance[j, m] * impulses[m]


@compiled
def _draw_singly(precision: Array, value: Array, low: Array, high: Array) -> None:
    for j in range(len(value)):
        mean = value[j]
        for m in range(len(value)):
            mean -= precision[j, m] * value[m] / precision[j, j]
        sd = 1 / np.sqrt(precision[j, j])
        value[j] = mean + sd * draw_between((low[j] - mean) / sd, (high[j] - mean) / sd)
