"""Maps from roughly standard normal coordinates to a model's points."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from bayestobit.maths.chart import Chart
from bayestobit.maths.jets import Array

_KNOTS = np.linspace(-4, 4, 65)
_SPACING = _KNOTS[1] - _KNOTS[0]
_PROBES = np.array([1.0, 2.0, 3.3, 5.0, 9.0, 20.0, 60.0, 300.0])
_DEEPEST = 7.0  # probes count as at most this many SDs down


@dataclass(frozen=True)
class Transport:
    """Bend each coordinate, stretch them by `axes`, and step from `centre` in the chart."""

    chart: Chart
    centre: Array
    axes: Array
    bends: Array | None = None  # each coordinate's value at the knots; linear between and beyond

    def __call__(self, standard: Array) -> tuple[Array, Array]:
        """Points, and the log Jacobian up to a constant."""
        bent, log_slopes = standard, 0.0
        if self.bends is not None:
            piece = np.clip((standard - _KNOTS[0]) // _SPACING, 0, len(_KNOTS) - 2).astype(int)
            axis = np.arange(standard.shape[1])
            slopes = (np.diff(self.bends) / _SPACING)[axis, piece]
            bent = self.bends[axis, piece] + slopes * (standard - _KNOTS[piece])
            log_slopes = np.log(slopes).sum(axis=1)
        points, log_jacobian = self.chart.move(self.centre, bent @ self.axes.T)
        return points, log_jacobian + log_slopes

    def locate(self, point: Array, root: Array) -> tuple[Array, Array]:
        """The mean and covariance, in standard coordinates, of a normal at `point`."""
        step, jacobian = self.chart.locate(self.centre, point)
        mean, root = np.linalg.solve(self.axes, step), np.linalg.solve(self.axes, jacobian @ root)
        if self.bends is not None:
            axis = np.arange(len(mean))
            piece = np.clip((self.bends < mean[:, None]).sum(axis=1) - 1, 0, len(_KNOTS) - 2)
            slopes = (np.diff(self.bends) / _SPACING)[axis, piece]
            mean = _KNOTS[piece] + (mean - self.bends[axis, piece]) / slopes
            root = root / slopes[:, None]
        return mean, root @ root.T

    def bent_to(self, log_density: Callable[[Array], Array], awkward: Array) -> Transport:
        """Turn the axes to the `awkward` directions, and bend each to the density along it.

        A long tail, as under separation, or a wall then lies along one coordinate and is undone.
        """
        turned = replace(self, axes=self.axes @ linalg.qr(awkward.T, pivoting=True)[0])
        size = len(self.centre)

        def at(standard: Array) -> Array:
            points, log_jacobian = turned(standard)
            return np.nan_to_num(log_density(points) + log_jacobian, nan=-np.inf, neginf=-np.inf)

        top, rays = at(np.zeros((1, size)))[0], np.vstack([np.eye(size), -np.eye(size)])
        probes: list[dict[float, float]] = [{0.0: 0.0} for _ in rays]
        for _ in range(len(_PROBES) + 8):
            wanted = [(ray, t) for ray, seen in enumerate(probes) if (t := _next_probe(seen))]
            if not wanted:
                break
            drops = top - at(np.array([rays[ray] * t for ray, t in wanted]))
            for (ray, t), drop in zip(wanted, drops, strict=True):
                probes[ray][t] = min(np.sqrt(2 * max(drop, 0.0)), _DEEPEST)
        return replace(
            turned, bends=np.array([_bend(probes[j], probes[j + size]) for j in range(size)])
        )


def _sorted(seen: dict[float, float]) -> tuple[Array, Array]:
    distances, depths = np.array(sorted(seen.items())).T
    return distances, depths


def _next_probe(seen: dict[float, float]) -> float | None:
    """Walk outwards until the density has vanished, and then fill in its cliffs."""
    distances, depths = _sorted(seen)
    if depths[-1] < 4 and distances[-1] < _PROBES[-1]:
        return float(_PROBES[np.searchsorted(_PROBES, distances[-1], side="right")])
    cliffs = np.diff(depths) * (depths[:-1] < 3)
    worst = np.argmax(cliffs)
    return float(distances[worst : worst + 2].mean()) if cliffs[worst] > 1.8 else None


def _bend(forward: dict[float, float], backward: dict[float, float]) -> Array:
    """The quantiles, at the knots, of the density along one axis."""
    (right, down), (left, up) = _sorted(forward), _sorted(backward)
    positions, depths = np.append(-left[:0:-1], right), np.append(up[:0:-1], down)
    fine = np.interp(np.linspace(0, len(positions) - 1, 400), np.arange(len(positions)), positions)
    middles = (fine[1:] + fine[:-1]) / 2
    mass = np.exp(-0.5 * np.interp(middles, positions, depths) ** 2) * np.diff(fine)
    mass /= mass.sum()
    mean = mass @ middles
    sd = 1.3 * np.sqrt(mass @ (middles - mean) ** 2)
    # Away from this axis a wall may stand elsewhere, so a little mass must lie beyond it.
    grid = np.union1d(fine, mean + sd * _KNOTS)
    cdf = 0.98 * np.interp(grid, fine, np.append(0, mass.cumsum())) + 0.02 * special.ndtr(
        (grid - mean) / sd
    )
    return np.interp(special.ndtr(_KNOTS), cdf, grid)
