"""Slow smooth functions as piecewise quartics, accurate to about 1e-14."""

import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayestobit.numerics.autodiff import Array

EDGE = 36.0  # a table covers the arguments within this distance of zero
_PIECES_PER_UNIT = 64
_NODES = (1 - np.cos(np.pi * (np.arange(5) + 0.5) / 5)) / 2  # Chebyshev's, between 0 and 1
# A job of this many values repays loading Numba, if later calls such as effects are counted.
_WORTH_COMPILING = 14_000_000


def _quartic(x: Any, c0: Array, c1: Array, c2: Array, c3: Array, c4: Array) -> Any:
    """The value at `x`, by Horner's rule. `ck` holds each piece's coefficient of power k."""
    position = (x + EDGE) * _PIECES_PER_UNIT
    piece = np.intp(position)
    t = position - piece
    return (((c4[piece] * t + c3[piece]) * t + c2[piece]) * t + c1[piece]) * t + c0[piece]


def value_and_slope(x: float, table: Array) -> tuple[float, float]:
    """For compiled loops, from an `Interpolant.table`. The slope has about four digits fewer."""
    position = (x + EDGE) * _PIECES_PER_UNIT
    piece = np.uint32(position)
    t = position - piece
    value = table[piece, 4]
    slope = 0.0
    for power in (3, 2, 1, 0):
        slope = slope * t + value
        value = value * t + table[piece, power]
    return value, slope * _PIECES_PER_UNIT


def _quartic_loop(x: Array, c0: Array, c1: Array, c2: Array, c3: Array, c4: Array) -> Array:
    out = np.empty_like(x)
    for i in range(x.size):
        out[i] = _quartic(x[i], c0, c1, c2, c3, c4)
    return out


@cache
def _compiled() -> Callable[..., Array]:
    from bayestobit.numerics.compiling import callable_when_compiled, compiled

    callable_when_compiled(_quartic)
    return compiled(_quartic_loop)


def prepare(values: int) -> None:
    """Load Numba for a large job. Its loop gives the same bits as NumPy."""
    if values > _WORTH_COMPILING or "numba" in sys.modules:
        _compiled()


class Interpolant:
    """A fast approximation of `exact`, which still serves arguments beyond the table."""

    def __init__(self, exact: Callable[[Array], Array]):
        self.exact = exact

    @cached_property
    def _coefficients(self) -> tuple[Array, ...]:
        """For each power, the coefficients of all pieces."""
        starts = np.arange(-EDGE * _PIECES_PER_UNIT, EDGE * _PIECES_PER_UNIT + 1)
        values = self.exact((starts + _NODES[:, None]) / _PIECES_PER_UNIT)
        # Differences from the middle node are small, so solving for them loses fewer digits.
        middle = values[2]
        coefficients = np.linalg.solve(np.vander(_NODES, increasing=True), values - middle)
        coefficients[0] += middle
        return tuple(np.ascontiguousarray(row) for row in coefficients)

    @cached_property
    def table(self) -> Array:
        """The coefficients, as pieces x powers."""
        return np.column_stack(self._coefficients)

    def __call__(self, x: Any) -> Array:
        is_compiled = _compiled.cache_info().currsize > 0
        evaluate = _compiled() if is_compiled else _quartic
        flat = np.asarray(x, dtype=float).ravel()
        if flat.size and flat.min() > -EDGE and flat.max() < EDGE:
            return evaluate(flat, *self._coefficients).reshape(np.shape(x))
        outside = ~(np.abs(flat) < EDGE)  # NaN too
        out = evaluate(np.where(outside, 0.0, flat), *self._coefficients)
        out[outside] = self.exact(flat[outside])
        return out.reshape(np.shape(x))
