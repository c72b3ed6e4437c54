"""The distribution of censored values, without a model."""

import numpy as np
import pandas as pd

from bayestobit.numerics.autodiff import Array


def kaplan_meier(low: Array, high: Array, weights: Array) -> pd.Series:
    """The share at or below each measured value, and first that below them all.

    Each censored row hands its weight to the values that it may have had, until nothing changes.
    With one side censored that is Kaplan and Meier's estimate, and with both Turnbull's.
    """
    exact = low == high
    values, codes = np.unique(low[exact], return_inverse=True)
    values, own = np.r_[-np.inf, values, np.inf], np.r_[0, np.bincount(codes, weights[exact]), 0]
    first = np.where(np.isinf(low), 0, values.searchsorted(low, "right"))[~exact]
    stop = np.where(np.isinf(high), len(values), values.searchsorted(high))[~exact]
    mass = (
        own
        + np.r_[
            weights[~exact][stop == 1].sum(),
            0 * own[1:-1],
            weights[~exact][first == len(own) - 1].sum(),
        ]
    )
    mass /= mass.sum()
    for _ in range(10_000):
        below = np.append(0, mass.cumsum())
        rates = weights[~exact] / np.maximum(below[stop] - below[first], 1e-300)
        steps = np.bincount(first, rates, len(below)) - np.bincount(stop, rates, len(below))
        mass, old = (own + mass * steps.cumsum()[:-1]) / weights.sum(), mass
        if np.abs(mass - old).sum() < 1e-9:
            break
    return pd.Series(mass.cumsum()[:-1], values[:-1])
