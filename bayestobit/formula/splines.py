"""A natural cubic spline whose roughness is the sum of its coefficients' squares."""

from typing import Any

import numpy as np
from formulaic import transforms

from bayestobit.formula.frequencies import FREQUENCIES
from bayestobit.numerics.autodiff import Array


def _cardinal(knots: Array, x: Array, derivative: int = 0) -> Array:
    """The splines that are 1 at one knot and 0 at the others, continued by straight lines."""
    from scipy.interpolate import CubicSpline

    spline, held = (
        CubicSpline(knots, np.eye(len(knots)), bc_type="natural"),
        np.clip(x, knots[0], knots[-1]),
    )
    return spline(held, derivative) + (0 if derivative else spline(held, 1) * (x - held)[:, None])


@transforms.stateful_transform
def penalised(x: Any, k: int = 10, _state: Any = None) -> Array:
    """The k - 2 columns that bend. In the fitted rows they hold no line, and have a mean
    square of 1.
    """
    x = np.asarray(x, dtype=float)
    if "shapes" not in _state:
        values = np.unique(x[np.isfinite(x)])
        if len(values) < 4 or not 3 <= k <= 200:
            raise ValueError("s() needs four distinct values or more, and k between 3 and 200")
        _state["range"] = values[0], np.ptp(values)
        values = (values - values[0]) / np.ptp(values)
        _state["knots"] = knots = np.quantile(values, np.linspace(0, 1, min(k, len(values))))
        bends, steps = _cardinal(knots, knots, 2), np.diff(knots)
        overlap = np.diag(np.append(steps, 0) + np.append(0, steps)) / 3 + np.diag(steps / 3, 1)
        roughness, shapes = np.linalg.eigh(bends.T @ (overlap + overlap.T) / 2 @ bends)
        shapes = shapes[:, 2:] / np.sqrt(np.abs(roughness[2:])) * np.sign(shapes[0, 2:])
        fitted = (x[np.isfinite(x)] - _state["range"][0]) / _state["range"][1]
        columns, line = _cardinal(knots, fitted) @ shapes, np.vander(fitted, 2)
        counts = _state.pop(FREQUENCIES, np.ones(len(x)))[np.isfinite(x), None]
        slopes = np.linalg.lstsq(line * np.sqrt(counts), columns * np.sqrt(counts))[0]
        size = np.sqrt((counts * (columns - line @ slopes) ** 2).sum() / counts.sum())
        _state["shapes"] = (shapes - np.vander(knots, 2) @ slopes) / size
    return (
        _cardinal(_state["knots"], (x - _state["range"][0]) / _state["range"][1]) @ _state["shapes"]
    )
