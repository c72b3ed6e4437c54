"""Draws of the hidden entries, given the exact ones and the parameters."""

import numpy as np

from bayestobit.likelihood.correlated.law import Conditioned, JointLaw
from bayestobit.likelihood.correlated.vectors import Batch
from bayestobit.numerics.autodiff import Array
from bayestobit.numerics.distributions import NORMAL
from bayestobit.numerics.normal_box import Box, standardised, times


def _in_turn(box: Box, rng: np.random.Generator) -> Array:
    """Each standard normal within its limits given the earlier ones, which ignores the later."""
    z = np.empty(box.high.shape)
    for j in range(len(z)):
        (shift,) = times(box.root[j : j + 1, :j], z[:j])
        low, high = ((end[j] - shift) / box.root[j, j] for end in (box.low, box.high))
        z[j] = NORMAL.draw_between(rng, low, high)
    return z


def completed(given: Conditioned, rng: np.random.Generator) -> Array:
    """The standard normals behind all of the vectors' entries (size x vectors x draws)."""
    box = given.box
    z = _in_turn(box, rng)
    if len(z) > 1:
        from bayestobit.numerics.reflection import settled_in_boxes  # which loads Numba

        z = standardised(box.root, settled_in_boxes(box, times(box.root, z), rng))
    return np.concatenate([given.standard, z])


def drawn_errors(
    law: JointLaw, batch: Batch, means: Array, table: Array, rng: np.random.Generator
) -> Array:
    """How far the batch's entries lie from their `means` (size x vectors x draws)."""
    given = law.conditioned(batch, means, table)
    return times(given.root, completed(given, rng)) * law.mirrors[batch.members, None]
