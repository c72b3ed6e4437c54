"""The entries as batches of vectors that have the same numbers of exact and of hidden ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayestobit.blocks.errors.covariance import Entries
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.parallel import spans


class Vector(NamedTuple):
    members: Array  # positions among the entries
    owner: int  # the unit whose log-likelihood it adds to
    sign: float = 1.0  # -1 for one that is only conditioned on


class Batch(NamedTuple):
    """`members` are size x vectors, with the `exact` ones first."""

    members: Array
    exact: int
    owners: Array
    signs: Array

    @property
    def hidden(self) -> int:
        return len(self.members) - self.exact

    @property
    def vectors(self) -> int:
        return len(self.owners)

    def part(self, chosen: slice | Array) -> "Batch":
        return Batch(self.members[:, chosen], self.exact, self.owners[chosen], self.signs[chosen])

    def chunks(self, size: int) -> Iterator["Batch"]:
        return (self.part(span) for span in spans(self.vectors, max(size, 1)))


def whole_units(entries: Entries, units: Array) -> Iterator[Vector]:
    """One vector for each of the `units`, which has a code for each entry."""
    order = np.lexsort((entries.positions, units))
    starts = np.flatnonzero(np.diff(units[order], prepend=-1))
    for start, stop in pairwise([*starts, len(order)]):
        yield Vector(order[start:stop], units[order[start]])


def markov_stretches(entries: Entries, series: Iterable[Vector]) -> Iterator[Vector]:
    """Each series from one exact value to the next, so that time grows in proportion to length.

    Two stretches share the value between them, whose density is therefore taken off once.
    """
    is_hidden = entries.is_hidden
    for members, owner, _ in series:
        joints = np.flatnonzero(~is_hidden[members[1:-1]]) + 1
        for first, last in pairwise([0, *joints, len(members) - 1]):
            yield Vector(members[first : last + 1], owner)
        for joint in joints:
            yield Vector(members[joint : joint + 1], owner, -1.0)


def in_batches(entries: Entries, vectors: Iterable[Vector]) -> Sequence[Batch]:
    is_hidden = entries.is_hidden
    by_size: dict[int, list[Vector]] = defaultdict(list)
    for vector in vectors:
        by_size[len(vector.members)].append(vector)
    batches = []
    for alike in by_size.values():
        members, owners, signs = map(np.array, zip(*alike, strict=True))
        exact_first = np.argsort(is_hidden[members], axis=1, kind="stable")
        members = np.take_along_axis(members, exact_first, axis=1)
        counts = np.sum(~is_hidden[members], axis=1)
        for count in np.unique(counts):
            chosen = counts == count
            batches.append(Batch(members[chosen].T, int(count), owners[chosen], signs[chosen]))
    return batches
