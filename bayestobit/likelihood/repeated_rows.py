"""Frequency weights as repeated rows, for methods that give each observation a variable."""

import numpy as np

from bayestobit.numerics.autodiff import Array

_MOST_REPEATED = 50_000  # rows; or five times the sample, if that is more


def repeated_rows(weights: Array) -> Array | None:
    """Each row as often as its weight says; None if those are fractions, or too many."""
    has_fractions = (weights % 1).any()
    if has_fractions or weights.sum() > max(_MOST_REPEATED, 5 * len(weights)):
        return None
    return np.repeat(np.arange(len(weights)), weights.astype(int))
