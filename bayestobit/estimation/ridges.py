"""Profiles: one parameter is held at a series of values, and the others are optimised.

They pass the modes along that parameter, and show the sampler where its long tails lie.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayestobit.estimation.objective import Objective, is_finite, log_mass
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.newton import Optimum, inverse_root

HOPELESS = 60.0  # a log density this far below the best mode's needs no close look

# Values of atanh(rho), out to the bound of the search. Integrated likelihoods get fewer.
_HALF_GRID = np.array([0.3, 0.65, 1.05, 1.5, 2.0, 2.6, 3.3, 4.1, 5.0])
_GRID = np.concatenate([-_HALF_GRID[::-1], [0.0], _HALF_GRID])
_COARSE_GRID = _GRID[4:-4:2]
_TOLERANCE = 0.05  # of a profile's heights, which serve only for starts and proposals
# Falls in log mass from the mode. A tail ends at the first; one that is followed to the limit
# and has not fallen by the second is taken to be endless.
_FADED = 13.0
_FALLING = 5.0


class RidgePoint(NamedTuple):
    optimum: Optimum  # with `parameter` held fixed
    parameter: int
    spacing: float  # between this point and its neighbours

    @property
    def root(self) -> Array:
        """The root of the covariance of the stretch of the ridge around this point."""
        tangent, conditional_root = _along_ridge(self.optimum, self.parameter)
        return np.column_stack([conditional_root, 0.7 * self.spacing * tangent])


class Tail(NamedTuple):
    points: list[RidgePoint]
    is_endless: bool


def _along_ridge(optimum: Optimum, index: int) -> tuple[Array, Array]:
    """How all parameters follow a fixed one, and the root of their covariance given it."""
    free = np.arange(len(optimum.point)) != index
    root = np.zeros((len(free), len(free) - 1))
    root[free] = inverse_root(optimum.curvature[np.ix_(free, free)])
    tangent = -root @ (optimum.curvature[index] @ root)
    tangent[index] = 1
    return tangent, root


def _follow(objective: Objective, last: Optimum, index: int, value: float) -> Optimum:
    """The optimum with parameter `index` held at `value`, from its neighbour `last`."""
    tangent, _ = _along_ridge(last, index)
    guess = last.point + (value - last.point[index]) * tangent
    hold = np.arange(len(guess)) == index
    optimum = objective.climb(guess, _TOLERANCE, steps=12, hold=hold)
    if optimum.converged:
        return optimum
    return objective.climb(np.where(hold, value, last.point), _TOLERANCE, steps=20, hold=hold)


def correlation_profile(objective: Objective, origin: Optimum, index: int) -> Iterator[RidgePoint]:
    """The profile over a correlation, from `origin` to each end of its range."""
    grid = _COARSE_GRID if objective.has_random_effects else _GRID
    spacing = np.gradient(grid)
    downwards = np.flatnonzero(grid < origin.point[index])[::-1]
    upwards = np.flatnonzero(grid > origin.point[index])
    for side in (downwards, upwards):
        last = origin
        skip = False
        for i in side:
            # Far below the origin, every second point will do.
            skip = not skip and last.value < origin.value - HOPELESS
            if skip:
                continue
            is_outwards = (grid[i] - last.point[index]) * grid[i] > 0
            last = _follow(objective, last, index, grid[i])
            if not is_finite(last):
                break
            yield RidgePoint(last, index, spacing[i])
            if last.value < origin.value - 10 * HOPELESS and abs(grid[i]) > 1.4 and is_outwards:
                break


def tail_profile(objective: Objective, origin: Optimum, index: int, sign: int) -> Tail:
    """The profile from `origin` in the direction `sign`, until the posterior mass has faded."""
    family = objective.family
    low, high = family.layout.bounds
    root = inverse_root(origin.curvature)
    top = log_mass(family, origin, root)
    sd = float(np.linalg.norm(root[index]))
    if family.layout.mask(lambda p: p.role == "location")[index]:  # it may run off ever faster
        step = 1.7 * sd
        growth = 1.5
        longest_step = np.inf
        reach = 1e3 * sd
    else:  # steps in a logarithm must stay short
        step = 1.7 * min(sd, 0.8)
        growth = 1.15
        longest_step = 1.5
        reach = 14.0
    points: list[RidgePoint] = []
    last = origin
    while low[index] < last.point[index] < high[index]:
        reached = last.point[index]
        last = _follow(objective, last, index, reached + sign * step)
        is_at_wall = (last.point[index] - reached) * sign < 0.01 * step  # of a prior's support
        if is_at_wall or not is_finite(last):
            break
        points.append(RidgePoint(last, index, step))
        fall = top - log_mass(family, last, points[-1].root)
        if fall > _FADED or abs(last.point[index] - origin.point[index]) > reach:
            return Tail(points, is_endless=fall < _FALLING)
        step = min(step * growth, longest_step)
    return Tail(points, is_endless=False)


def near_local_maxima(profile: list[RidgePoint], origin: Optimum, index: int) -> Iterator[Array]:
    """A start next to each place where the profile turns down, by its heights or its slopes."""
    optima = [origin, *(point.optimum for point in profile)]
    optima.sort(key=lambda optimum: optimum.point[index])
    heights = [-np.inf, *(optimum.value for optimum in optima), -np.inf]
    slopes = [optimum.gradient @ _along_ridge(optimum, index)[0] for optimum in optima]
    for i, optimum in enumerate(optima):
        if optimum is origin:
            continue
        if heights[i] < optimum.value > heights[i + 2]:
            yield optimum.point
        elif i + 1 < len(optima) and optima[i + 1] is not origin and slopes[i] > 0 > slopes[i + 1]:
            yield (optimum.point + optima[i + 1].point) / 2
