"""How far the ends of 95% intervals would move without a prior, by reweighting the draws."""

import numpy as np

from bayestobit.numerics.autodiff import Array

NOTABLE = 0.1  # of an interval's width. Reweighting understates a shift, since it adds no draws.
_TAIL = 0.025
_MOST_LOG_WEIGHT = 3.0  # from the median, so that no few draws take all the weight
# A tail counts if its draws' log weights differ from the others' by more than chance and this.
_CHANCE = 4.0  # standard errors of independent draws
_LEAST_GAP = 0.02


def end_shifts(values: Array, log_prior: Array) -> Array:
    """For each row of draws, the larger shift of its two ends, as a share of their distance."""
    shifts = np.zeros(len(values))
    log_weights = np.median(log_prior) - log_prior
    count = max(int(_TAIL * len(log_prior)), 1)
    deviations = log_weights - log_weights.mean()
    least_gap = max(_LEAST_GAP, _CHANCE * deviations.std() / np.sqrt(count))
    ascending = np.sort(deviations)
    if not max(-ascending[:count].mean(), ascending[-count:].mean()) > least_gap:
        return shifts

    ranks = np.argpartition(values, [count - 1, -count], axis=1)
    gaps = [np.abs(deviations[tail].mean(axis=1)) for tail in (ranks[:, :count], ranks[:, -count:])]
    weights = np.exp(np.clip(log_weights, -_MOST_LOG_WEIGHT, _MOST_LOG_WEIGHT))
    for row in np.flatnonzero(np.maximum(*gaps) > least_gap):
        shifts[row] = _shift(values[row], weights)
    return shifts


def _shift(draws: Array, weights: Array) -> float:
    order = np.argsort(draws)
    shares = np.array([_TAIL, 1 - _TAIL])
    low, high = draws[order[(shares * len(draws)).astype(int)]]
    cumulative = weights[order].cumsum()
    moved = draws[order[cumulative.searchsorted(shares * cumulative[-1])]]
    return float(np.abs(moved - [low, high]).max() / (high - low)) if low < high else 0.0
