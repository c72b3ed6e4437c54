"""The distribution function of two correlated standard normals."""

import numpy as np
from scipy import special

from bayestobit.numerics import autodiff as ad
from bayestobit.numerics.autodiff import Array, Dual, Value, value_of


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


def both_below(first: Value, second: Value, correlation: Value) -> Value:
    """The probability that one normal is below `first` and the other below `second`."""
    inputs = (first, second, correlation)
    h, k, rho = map(value_of, inputs)
    variance = np.maximum(1 - rho**2, 1e-16)  # of one normal, given the other
    sd = np.sqrt(variance)
    value = _by_owen(h, k, rho, sd)
    if not any(isinstance(x, Dual) for x in inputs):
        return value
    u = (k - rho * h) / variance
    v = (h - rho * k) / variance
    slope_h = ad.bell(h, 1.0) * special.ndtr(u * sd)
    slope_k = ad.bell(k, 1.0) * special.ndtr(v * sd)
    # The joint density is also the slope in rho (Plackett, 1954).
    density = ad.bell(h, 1.0) * ad.bell(k - rho * h, sd)
    second_derivatives = {
        (0, 0): -h * slope_h - rho * density,
        (1, 1): -k * slope_k - rho * density,
        (0, 1): density,
        (0, 2): -v * density,
        (1, 2): -u * density,
        (2, 2): (rho / variance + u * v) * density,
    }
    return ad.combine(inputs, value, (slope_h, slope_k, density), second_derivatives)
