"""Slow smooth functions as piecewise quartics, accurate to about 1e-14."""

import sys
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayestobit.numerics.autodiff import Array

_EDGE = 36.0
_STEPS = 64  # pieces per unit
_NODES = (1 - np.cos(np.pi * (np.arange(5) + 0.5) / 5)) / 2
# From this many values a job, with its successors such as effects, repays loading Numba.
_WORTH_COMPILING = 14_000_000


def _quartic(x: Any, c0: Array, c1: Array, c2: Array, c3: Array, c4: Array) -> Any:
    position = (x + _EDGE) * _STEPS
    piece = np.intp(position)
    t = position - piece
    return (((c4[piece] * t + c3[piece]) * t + c2[piece]) * t + c1[piece]) * t + c0[piece]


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
    """A fast stand-in for `exact`, which still serves arguments beyond the table."""

    def __init__(self, exact: Callable[[Array], Array]):
        self.exact = exact

    @cached_property
    def _coefficients(self) -> tuple[Array, ...]:
        starts = np.arange(-_EDGE * _STEPS, _EDGE * _STEPS + 1)
        values = self.exact((starts + _NODES[:, None]) / _STEPS)
        rises = np.linalg.solve(np.vander(_NODES, increasing=True), values - values[2])
        rises[0] += values[2]
        return tuple(np.ascontiguousarray(row) for row in rises)

    def __call__(self, x: Any) -> Array:
        evaluate = _compiled() if _compiled.cache_info().currsize else _quartic
        flat = np.asarray(x, dtype=float).ravel()
        if flat.size and flat.min() > -_EDGE and flat.max() < _EDGE:
            return evaluate(flat, *self._coefficients).reshape(np.shape(x))
        outside = ~(np.abs(flat) < _EDGE)
        out = evaluate(np.where(outside, 0.0, flat), *self._coefficients)
        out[outside] = self.exact(flat[outside])
        return out.reshape(np.shape(x))
