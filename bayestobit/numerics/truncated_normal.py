"""Truncated standard normal draws by rejection (Robert, 1995), for compiled loops."""

import numpy as np

from bayestobit.numerics.compiled_random import exponential, normal, uniform
from bayestobit.numerics.compiling import inlined

_PLAIN_UP_TO = 0.45  # a lower limit, beyond which exponential proposals waste less than normal ones
_FURTHEST = 1e100  # a limit from which a draw could not differ


@inlined
def draw_between(low: float, high: float) -> float:
    """Either limit may be infinite. NaN limits, as an overflow gives, return NaN."""
    sign = 1.0
    if high < -low:  # mirror the range, so that `low` is the limit nearer to the bulk
        sign = -1.0
        low, high = -high, -low
    if not low < min(high, _FURTHEST):
        return sign * low
    if (high - low) * (1 + max(low, 0.0)) < 2:  # the density is nearly level
        return sign * _from_uniforms(low, high)
    if low < _PLAIN_UP_TO:
        return sign * _from_normals(low, high)
    return sign * _from_exponentials(low, high)


@inlined
def _from_uniforms(low: float, high: float) -> float:
    mode = max(low, 0.0)
    while True:
        z = low + (high - low) * uniform()
        if exponential() > (z - mode) * (z + mode) / 2:
            return z


@inlined
def _from_normals(low: float, high: float) -> float:
    while True:
        z = normal()
        if low >= 0:
            z = abs(z)
        if low < z < high:
            return z


@inlined
def _from_exponentials(low: float, high: float) -> float:
    rate = (low + np.sqrt(low * low + 4)) / 2
    while True:
        z = low + exponential() / rate
        if z <= high and not exponential() < (z - rate) ** 2 / 2:
            return z
