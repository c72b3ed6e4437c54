"""Compiled loops that find the values near a rank, in rows that are roughly standard normal."""

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled

_CHUNK = 32  # values that are passed over together if none is wanted


@compiled
def _cut(row: Array, wanted: int, guess: float, spacing: float) -> tuple[np.float32, int]:
    """A value that has about `wanted` others below it, and how many it has."""
    low, high = -np.inf, np.inf
    cut = np.float32(guess)
    count = 0
    for _ in range(20):
        cut = np.float32(guess)
        below = np.int32(0)  # a narrow sum without a branch lets the loop use vector instructions
        for j in range(len(row)):
            below = np.int32(below + (row[j] < cut))
        count = int(below)
        if abs(count - wanted) <= 2:
            break
        if count < wanted:
            low = guess
        else:
            high = guess
        guess += (wanted - count) * spacing
        if not low < guess < high:
            guess = (low + high) / 2
    return cut, count


@compiled
def _list_between(row: Array, low: np.float32, high: np.float32, positions: Array) -> None:
    """Write into `positions` where the values from `low` and below `high` are."""
    listed = 0
    for start in range(0, len(row), _CHUNK):
        chunk = row[start : start + _CHUNK]
        hits = np.int32(0)
        for j in range(len(chunk)):
            hits = np.int32(hits + ((chunk[j] >= low) & (chunk[j] < high)))
        if not hits:
            continue
        for j in range(len(chunk)):
            if (chunk[j] >= low) & (chunk[j] < high):
                positions[listed] = start + j
                listed += 1


@compiled
def near_rank(
    scores: Array, rank: int, width: int, guess: float, spacing: float
) -> tuple[Array, Array, Array]:
    """In each row, the positions of at most `width` values that neighbour a `rank` in order.

    Unused positions are -1. With them come the count of lower values, and the two cuts that
    enclose them. `guess` and `spacing` are the typical value there and gap to the next.
    """
    positions = np.full((len(scores), width), -1)
    lower_counts = np.empty(len(scores), np.intp)
    cuts = np.empty((len(scores), 2))
    reach = width // 2 - 2  # each cut may miss by two
    for i in range(len(scores)):
        row = scores[i]
        low, below_low = _cut(row, rank + 1 - reach, guess - reach * spacing, spacing)
        high, below_high = _cut(row, rank + 1 + reach, low + 2 * reach * spacing, spacing)
        lower_counts[i] = below_low
        cuts[i, 0] = low
        cuts[i, 1] = high
        if below_high - below_low <= width:
            _list_between(row, low, high, positions[i])
    return positions, lower_counts, cuts
