"""The law of one error given its unit's others, at other positions."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bayestobit.blocks.errors.covariance import Entries, ErrorCovariance
from bayestobit.blocks.predictors import Predictors
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.normal_box import cholesky, standardised


class Neighbours:
    """Finds the entries that inform a position: all of its unit's, or those next to it in a series.

    A series is followed on both sides as far as the first entry whose error `is_known`.
    """

    def __init__(self, errors: ErrorCovariance, entries: Entries, is_known: Array):
        order = np.lexsort((entries.positions, entries.units))
        starts = entries.units[order].searchsorted(np.arange(entries.units.max() + 2))
        self._members = [order[start:stop] for start, stop in pairwise(starts)]
        self._positions = [entries.positions[members] for members in self._members]
        self._stops = [np.flatnonzero(is_known[m] & errors.is_markov) for m in self._members]

    def of(self, unit: int, position: float) -> Array:
        members = self._members[unit]
        stops = self._stops[unit]
        before = self._positions[unit].searchsorted(position, "left")
        after = self._positions[unit].searchsorted(position, "right")
        earlier = stops[: stops.searchsorted(before)]
        later = stops[stops.searchsorted(after) :]
        first = earlier[-1] if len(earlier) else 0
        last = later[0] if len(later) else len(members)
        return np.concatenate([members[first:before], members[after : last + 1]])

    def by_size(self, units: Array, positions: Array) -> Iterator[tuple[Array, Array]]:
        """The places that have equally many, and those entries (size x places)."""
        found = [self.of(unit, position) for unit, position in zip(units, positions, strict=True)]
        alike = defaultdict(list)
        for place, members in enumerate(found):
            alike[len(members)].append(place)
        for places in alike.values():
            yield np.array(places), np.array([found[place] for place in places]).T


def given_errors(
    errors: ErrorCovariance, constants: Predictors, positions: Array, given: Array
) -> tuple[Array, Array]:
    """The mean and the SD (vectors x draws) of the error at the last of the `positions`.

    Those are size x vectors, and the errors that are `given` at the others have draws too.
    """
    size, count = positions.shape
    lags = errors.lags(positions[:, None], positions).reshape(size * size, count)
    patterns, pattern_of = np.unique(lags, axis=1, return_inverse=True)
    distinct, places = np.unique(patterns.ravel(), return_inverse=True)
    covariances = errors.at_lags(constants, distinct)[places]
    root = cholesky(covariances.reshape(size, size, patterns.shape[1], -1))
    # The slopes solve an upper triangle, which is a lower one in reverse.
    reversed_transpose = root[:-1, :-1].swapaxes(0, 1)[::-1, ::-1]
    slopes = standardised(reversed_transpose, root[-1, :-1][::-1])[::-1]
    means = np.einsum("ivd,ivd->vd", slopes[:, pattern_of], given)
    return means, root[-1, -1, pattern_of]
