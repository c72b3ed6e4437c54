"""Find the modes of a likelihood or posterior, and its ridges along each correlation."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayestobit.families.base import Family
from bayestobit.families.likelihood import Likelihood
from bayestobit.families.panel import Panel
from bayestobit.maths.jets import Array
from bayestobit.maths.newton import Derivatives, Optimum, inverse_root, maximise

# Values of atanh(rho) at which the other parameters are optimised.
_GRID = np.array([0.0, 0.3, 0.65, 1.05, 1.5, 2.0, 2.6, 3.3, 4.1, 5.0])
_GRID = np.concatenate([-_GRID[:0:-1], _GRID])
_HOPELESS = 60.0  # this far below the best mode, a sparser grid will do


class RidgePoint(NamedTuple):
    optimum: Optimum  # with `parameter` held fixed
    parameter: int
    spacing: float


class Landscape(NamedTuple):
    likelihood: Likelihood  # accurate at the modes
    modes: list[Optimum]  # highest first
    ridge: list[RidgePoint]


def distance(optimum: Optimum, point: Array) -> float:
    """In standard deviations of the normal approximation at `optimum`."""
    step = point - optimum.point
    return float(np.sqrt(abs(step @ optimum.curvature @ step)))


def along_ridge(optimum: Optimum, index: int) -> tuple[Array, Array]:
    """How all parameters follow a fixed one, and the root of their covariance given it."""
    free = np.arange(len(optimum.point)) != index
    root = np.zeros((len(free), len(free) - 1))
    root[free] = inverse_root(optimum.curvature[np.ix_(free, free)])
    tangent = -root @ (optimum.curvature[index] @ root)
    tangent[index] = 1
    return tangent, root


def explore(
    family: Family,
    start: Array,
    penalty: Callable[[Array], Derivatives] | None = None,
    fixed: Array | None = None,
    tolerance: float = 1e-13,
) -> Landscape:
    """Maximise the log-likelihood plus `penalty`, holding the `fixed` parameters at `start`."""
    held = np.zeros(len(start), dtype=bool) if fixed is None else fixed

    def climb(
        likelihood: Likelihood, point: Array, within: float, hold: Array = held, steps: int = 200
    ) -> Optimum:
        def derivatives(at: Array) -> Derivatives:
            extra = penalty(at) if penalty else (0.0, 0.0, 0.0)
            if not np.isfinite(extra[0]):
                return -np.inf, at, at
            value, gradient, hessian = likelihood.derivatives(at)
            return value + extra[0], gradient + extra[1], hessian + extra[2]

        point = np.where(held, start, point)
        return maximise(derivatives, point, family.chart, family.layout.bounds, hold, within, steps)

    likelihood, grouped = family.likelihood, isinstance(family, Panel)
    best = climb(likelihood, start, 0.05 if grouped else tolerance, steps=30 if grouped else 200)
    modes, ridge = [best], []
    for predictor, at in family.layout:
        if predictor.role == "rho" and not held[at.start] and np.isfinite(best.value):
            hold = held | (np.arange(len(start)) == at.start)
            grid = _GRID[4:-4:2] if grouped else _GRID
            profile = list(
                _profile(
                    partial(climb, likelihood, within=0.2, hold=hold, steps=12),
                    best,
                    at.start,
                    grid,
                )
            )
            ridge += profile
            for summit in _summits(profile, best, at.start):
                mode = climb(likelihood, summit, 0.05 if grouped else tolerance)
                if mode.converged and all(distance(known, mode.point) > 0.5 for known in modes):
                    modes.append(mode)
            best = max(modes, key=lambda mode: mode.value)
    for _ in range(5 * grouped):
        likelihood = likelihood.tuned(
            best.point[None], max(tolerance, 1e-8) if penalty is None else 1e-5
        )
        modes = [climb(likelihood, mode.point, max(tolerance, 1e-11)) for mode in modes]
        previous, best = best, max(modes, key=lambda mode: mode.value)
        if distance(best, previous.point) < 0.5:
            break
    return Landscape(likelihood, sorted(modes, key=lambda mode: -mode.value), ridge)


def _profile(
    climb: Callable[[Array], Optimum], best: Optimum, index: int, grid: Array
) -> Iterator[RidgePoint]:
    spacing = np.gradient(grid)
    for side in (
        np.flatnonzero(grid < best.point[index])[::-1],
        np.flatnonzero(grid > best.point[index]),
    ):
        last, skip = best, False
        for i in side:
            skip = not skip and last.value < best.value - _HOPELESS
            if skip:
                continue
            step = grid[i] - last.point[index]
            guess = last.point + step * along_ridge(last, index)[0]
            last = climb(guess)
            if not np.isfinite(last.value):
                break
            yield RidgePoint(last, index, spacing[i])
            if (
                last.value < best.value - 10 * _HOPELESS
                and abs(grid[i]) > 1.4
                and step * grid[i] > 0
            ):
                break


def _summits(profile: list[RidgePoint], best: Optimum, index: int) -> Iterator[Array]:
    points = sorted([best, *(p.optimum for p in profile)], key=lambda p: p.point[index])
    heights = [-np.inf, *(p.value for p in points), -np.inf]
    for i, point in enumerate(points):
        if point is not best and heights[i] < point.value > heights[i + 2]:
            yield point.point
