"""The distribution function of two correlated standard normals."""

from functools import cache

import numpy as np
from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of

# Gauss-Legendre nodes that give an absolute error of about 1e-15, by the largest correlation
_NODE_COUNTS = {0.3: 6, 0.55: 9, 0.75: 12, 0.85: 16, 0.925: 20, 0.97: 28, 0.99: 36}
_FEWEST_SHARING = 8  # values for each correlation, and
_FEWEST_VALUES = 1000  # values in all, from which that rule is faster than Owen's function

_legendre = cache(special.roots_sh_legendre)


def _by_owen(h: Array, k: Array, rho: Array, sd: Array) -> Array:
    """The CDF from Owen's T function (Owen, 1956). `sd` is the root of 1 - rho^2."""
    # The formula divides by both limits.
    h = np.where(h == 0, 1e-150, h)
    k = np.where(k == 0, 1e-150, k)
    owen_h = special.owens_t(h, (k - rho * h) / (h * sd))
    owen_k = special.owens_t(k, (h - rho * k) / (k * sd))
    opposite_signs = (h < 0) != (k < 0)
    total = (special.ndtr(h) + special.ndtr(k) - opposite_signs) / 2 - (owen_h + owen_k)
    return np.clip(total, 0, 1)


def _by_angle(h: Array, k: Array, sign: Array, strength: Array, count: int) -> Array:
    """The CDF as an integral over the correlation's arcsine (Drezner and Wesolowsky, 1990).

    The correlation is `sign` times `strength`. Values of one strength share their sines.
    """
    angle = np.arcsin(strength)
    product = h * k * sign
    half_squares = (h * h + k * k) / 2
    integral = np.zeros(product.shape)
    term = np.empty(product.shape)
    for node, weight in zip(*_legendre(count), strict=True):
        sine = np.sin(angle * node)
        # In place, since this loop takes most of the time.
        np.multiply(product, sine, out=term)
        term -= half_squares
        term *= 1 / (1 - sine * sine)
        np.exp(term, out=term)
        term *= weight
        integral += term
    independent = special.ndtr(h) * special.ndtr(k)
    return np.clip(independent + integral * (angle / (2 * np.pi)) * sign, 0, 1)


def _cdf(h: Array, k: Array, rho: Array, sd: Array) -> Array:
    """By the faster of the two methods."""
    size = np.broadcast(h, k, rho).size
    if size < _FEWEST_VALUES:
        return _by_owen(h, k, rho, sd)
    strength = np.abs(rho)
    if strength.ndim == 2 and (strength == strength[0]).all():  # rows differ in their sign alone
        strength = strength[0]
    strongest = strength.max()
    counts = [count for limit, count in _NODE_COUNTS.items() if strongest <= limit]
    if not counts or _FEWEST_SHARING * strength.size > size:
        return _by_owen(h, k, rho, sd)
    return _by_angle(h, k, np.sign(rho), strength, counts[0])


def both_below(
    first: Value, second: Value, correlation: Value, known: Array | float | None = None
) -> Value:
    """The probability that one normal is below `first` and the other below `second`.

    A `known` value stands in for it, so that only its derivatives are computed.
    """
    inputs = (first, second, correlation)
    h, k, rho = map(value_of, inputs)
    variance = np.maximum(1 - rho**2, 1e-16)  # of one normal, given the other
    sd = np.sqrt(variance)
    value = _cdf(h, k, rho, sd) if known is None else known
    duals = [x for x in inputs if isinstance(x, Dual)]
    if not duals:
        return value
    u = (k - rho * h) / variance
    v = (h - rho * k) / variance
    bell_h = ad.bell(h, 1.0)
    slope_h = bell_h * special.ndtr(u * sd)
    slope_k = ad.bell(k, 1.0) * special.ndtr(v * sd) if isinstance(second, Dual) else 0.0
    is_first_order = any(dual.hess is None for dual in duals)
    if is_first_order and not isinstance(correlation, Dual):
        return ad.combine(inputs, value, (slope_h, slope_k), {})
    # The joint density is also the slope in rho (Plackett, 1954).
    density = bell_h * ad.bell(k - rho * h, sd)
    second_derivatives = {
        (0, 0): -h * slope_h - rho * density,
        (1, 1): -k * slope_k - rho * density,
        (0, 1): density,
        (0, 2): -v * density,
        (1, 2): -u * density,
        (2, 2): (rho / variance + u * v) * density,
    }
    return ad.combine(inputs, value, (slope_h, slope_k, density), second_derivatives)
