"""Rank-one lattice rules for integrals over the unit cube (Dick, Kuo and Sloan, 2013)."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from bayestobit.numerics.autodiff import Array

# The rules' numbers of points, which are primes, each with a primitive root.
_PRIMITIVE_ROOTS = {7: 3, 31: 3, 127: 3, 509: 2, 2039: 7, 8191: 17}
SIZES = tuple(_PRIMITIVE_ROOTS)

_DECAY = 0.8  # of the importance of each further dimension
# Stretching the points makes a smooth integrand periodic, but its weights vary. By trial on normal
# box probabilities, it pays in few dimensions, and with so many points for each.
_MOST_STRETCHED = 4
_POINTS_PER_DIMENSION = 6


class Rule(NamedTuple):
    log_points: Array  # dimensions x points
    log_weights: Array


def _generator(size: int, dimensions: int) -> Array:
    """By the fast component-by-component construction (Nuyens and Cools, 2006)."""
    powers = np.array([pow(_PRIMITIVE_ROOTS[size], i, size) for i in range(size - 1)])
    shares = powers / size
    kernel = shares * shares - shares + 1 / 6
    spectrum = np.fft.rfft(kernel)
    products = np.ones(size - 1)
    chosen = []
    for j in range(dimensions):
        errors = np.fft.irfft(spectrum * np.fft.rfft(products).conj(), size - 1)
        best = int(np.argmax(errors < errors.min() + 1e-9))  # the first of those that tie
        chosen.append(powers[best])
        products *= 1 + _DECAY**j * np.roll(kernel, -best)
    return np.array(chosen, dtype=int)


@cache
def lattice_rule(size: int, dimensions: int, variant: int = 0) -> Rule:
    """Each `variant` has another fixed shift, so that two of them tell the error."""
    if not dimensions:
        return Rule(np.zeros((0, 1)), np.zeros(1))
    shift = np.random.default_rng([variant, dimensions]).uniform(0.01, 0.99, (dimensions, 1))
    points = (np.outer(_generator(size, dimensions), np.arange(size)) / size + shift) % 1
    if dimensions > _MOST_STRETCHED or size < _POINTS_PER_DIMENSION**dimensions:
        return Rule(np.log(np.abs(2 * points - 1)), np.full(size, -np.log(size)))
    variance = 1 + min(8 / dimensions**1.3, size / 6)
    scores = special.ndtri(points)
    log_weights = (1 - variance) * (scores * scores).sum(axis=0) / 2
    return Rule(special.log_ndtr(np.sqrt(variance) * scores), special.log_softmax(log_weights))
