"""Compiled loops over arrays that are entries x chains, which NumPy would pass over many times."""

from collections.abc import Sequence

import numpy as np

from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.compiling import compiled


@compiled
def turn(z: Array, momentum: Array, force: Array, duration: Array, angle: Array) -> Array:
    """One step of split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014).

    The `force` acts for each chain's `duration`. Then position and momentum rotate by its `angle`,
    as they do under a standard normal. Changes `momentum` in place, and returns the new position.
    """
    moved = np.empty_like(z)
    cos, sin = np.cos(angle), np.sin(angle)
    for i in range(len(z)):
        for chain in range(len(angle)):
            position = z[i, chain]
            pushed = momentum[i, chain] + force[i, chain] * duration[chain]
            moved[i, chain] = position * cos[chain] + pushed * sin[chain]
            momentum[i, chain] = pushed * cos[chain] - position * sin[chain]
    return moved


@compiled
def _copy_columns(target: Array, source: Array, columns: Array) -> None:
    for i in range(len(target)):
        for column in columns:
            target[i, column] = source[i, column]


def restore(new: Sequence[Array], old: Sequence[Array], accepted: Array) -> None:
    """Put the `old` values back in the chains whose proposal was not `accepted`."""
    rejected = np.flatnonzero(~accepted)
    if not len(rejected):
        return
    chains = len(accepted)
    for target, source in zip(new, old, strict=True):
        _copy_columns(target.reshape(-1, chains), source.reshape(-1, chains), rejected)
