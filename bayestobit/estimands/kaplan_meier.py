"""The distribution of censored values, without a model."""

import numpy as np
import pandas as pd

from bayestobit.numerics.autodiff import Array

_MOST_ITERATIONS = 10_000
_TOLERANCE = 1e-9  # of the mass that one iteration moves


def kaplan_meier(low: Array, high: Array, weights: Array) -> pd.Series:
    """The share at or below each measured value, and first that below them all.

    Each censored row hands its weight to the values that it may have had, until nothing changes.
    With one side censored that is Kaplan and Meier's (1958) estimate, and with both Turnbull's
    (1974).
    """
    exact = low == high
    values, codes = np.unique(low[exact], return_inverse=True)
    values = np.r_[-np.inf, values, np.inf]
    exact_weights = np.r_[0, np.bincount(codes, weights[exact]), 0]

    # A censored row may have had any of values[first:stop].
    censored_weights = weights[~exact]
    first = np.where(np.isinf(low), 0, values.searchsorted(low, "right"))[~exact]
    stop = np.where(np.isinf(high), len(values), values.searchsorted(high))[~exact]

    # An infinite end has mass only if some rows lie beyond all measured values.
    mass = exact_weights.astype(float)
    mass[0] = censored_weights[stop == 1].sum()
    mass[-1] = censored_weights[first == len(values) - 1].sum()
    mass /= mass.sum()
    for _ in range(_MOST_ITERATIONS):
        below = np.append(0, mass.cumsum())
        rates = censored_weights / np.maximum(below[stop] - below[first], 1e-300)
        steps = np.bincount(first, rates, len(below)) - np.bincount(stop, rates, len(below))
        previous = mass
        mass = (exact_weights + mass * steps.cumsum()[:-1]) / weights.sum()
        if np.abs(mass - previous).sum() < _TOLERANCE:
            break
    return pd.Series(mass.cumsum()[:-1], values[:-1])
